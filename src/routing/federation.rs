//! The type `x-federation-upstream`, through which a federation link fills its queue. It is a fanout that holds back
//! what has travelled far enough, or has come from where it would go.

use super::direct::Fanout;
use super::router::{Failed, Query, Router, Rule, text_argument};
use crate::exception::{Exception, Resource};
use crate::journal::Id;
use crate::message::{RawTable, RawValue, Table, Value};

/// The header that lists the links which a message has crossed, the last one first.
pub const RECEIVED_FROM: &str = "x-received-from";
pub const MAX_HOPS: &str = "x-max-hops";
const CLUSTER: &str = "x-downstream-name";
const VHOST: &str = "x-downstream-vhost";

/// Where a link leads, and how far its messages may travel.
#[derive(Clone)]
pub struct Downstream {
    pub cluster: String,
    pub vhost: String,
    pub max_hops: i64,
}

impl Downstream {
    pub fn arguments(&self) -> Table {
        let (cluster, vhost) = (self.cluster.as_str().into(), self.vhost.as_str().into());
        Table::from_iter([(MAX_HOPS, Value::I64(self.max_hops)), (CLUSTER, cluster), (VHOST, vhost)])
    }

    pub fn admits(&self, headers: RawTable<'_>) -> bool {
        let Some(hops) = headers.get(RECEIVED_FROM.as_bytes()).and_then(RawValue::as_array) else { return true };
        let is_own = |hop: RawTable<'_>| {
            let has = |key: &[u8], text: &str| hop.get(key).and_then(RawValue::as_string) == Some(text.as_bytes());
            has(b"cluster-name", &self.cluster) && has(b"vhost", &self.vhost)
        };
        (RawValue::items(hops).count() as i64) < self.max_hops
            && !RawValue::items(hops).filter_map(RawValue::as_table).any(is_own)
    }
}

pub struct ToDownstream<T>(Downstream, Fanout<T>);

impl<T> ToDownstream<T> {
    pub fn new(of: Resource<'_>, arguments: &Table) -> Result<Self, Exception> {
        let max_hops = arguments.get(MAX_HOPS).and_then(Value::as_integer);
        let downstream = Downstream {
            max_hops: max_hops.ok_or_else(|| of.invalid_argument(MAX_HOPS, "it must be given, as an integer"))?,
            cluster: text_argument(of, arguments, CLUSTER)?.unwrap_or_default(),
            vhost: text_argument(of, arguments, VHOST)?.unwrap_or_default(),
        };
        Ok(Self(downstream, Fanout(Default::default())))
    }
}

impl<T: Send + Sync> Router<T> for ToDownstream<T> {
    fn rule(&self) -> Rule {
        Rule::Fanout
    }

    fn bind(&mut self, id: Id, key: &str, arguments: &Table, target: T) {
        self.1.bind(id, key, arguments, target);
    }

    fn unbind(&mut self, id: Id, key: &str) {
        self.1.unbind(id, key);
    }

    fn route(&self, query: &Query<'_>, visit: &mut dyn FnMut((&Id, &T))) -> Result<(), Failed> {
        if self.0.admits(query.headers) { self.1.route(query, visit) } else { Ok(()) }
    }

    fn reads_every_key(&self) -> bool {
        false
    }

    fn follows_key(&self) -> bool {
        false
    }
}
