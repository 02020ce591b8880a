//! What every type of exchange has in common.

use serde::{Deserialize, Serialize};

use crate::exception::{Exception, ReplyCode, Resource};
use crate::journal::Id;
use crate::message::{RawTable, Table};

/// Where a binding leads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Destination {
    Queue(String),
    Exchange(String),
}

/// A binding's target, for the routers that choose by its name.
pub trait Named: Send + Sync + 'static {
    fn destination(&self) -> Destination;
}

/// What a message is routed by.
#[derive(Clone, Copy, Default)]
pub struct Query<'a> {
    pub key: &'a [u8],
    pub headers: RawTable<'a>,
    /// Encoded.
    pub properties: &'a [u8],
}

/// A plugin gave no answer, so the message goes nowhere. The log has the reason.
#[derive(Debug)]
pub struct Failed;

/// How a router chooses among its bindings.
#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Direct,
    Fanout,
    Topic,
    Headers,
    Hash,
    Random,
    Plugin,
}

/// `T` is what a binding leads to.
pub trait Router<T>: Send + Sync {
    fn rule(&self) -> Rule;

    /// Refuses a binding that this type cannot make sense of.
    fn check(&self, _key: &str, _arguments: &Table) -> Result<(), Exception> {
        Ok(())
    }

    fn bind(&mut self, id: Id, key: &str, arguments: &Table, target: T);

    fn unbind(&mut self, id: Id, key: &str);

    /// Visits every binding that matches, some perhaps twice.
    fn route(&self, query: &Query<'_>, visit: &mut dyn FnMut((&Id, &T))) -> Result<(), Failed>;

    /// The same for a message that is not sent: it leaves no mark, and a failure comes with its reason.
    fn rehearse(&self, query: &Query<'_>, visit: &mut dyn FnMut((&Id, &T))) -> Result<(), String> {
        self.route(query, visit).map_err(|Failed| "it gave no answer".into())
    }

    /// If not, a message's `CC` and `BCC` keys count for nothing.
    fn reads_every_key(&self) -> bool {
        true
    }

    /// Whether the key alone decides, so that the next message with that key may take the same route.
    fn follows_key(&self) -> bool {
        true
    }
}

pub const CONSISTENT_HASH: &str = "x-consistent-hash";
pub const DELAYED: &str = "x-delayed-message";
pub const FEDERATION_UPSTREAM: &str = "x-federation-upstream";
pub const RANDOM: &str = "x-random";
/// The types of exchange that need no plugin.
pub const KINDS: [&str; 8] =
    ["direct", "fanout", "headers", "topic", CONSISTENT_HASH, RANDOM, DELAYED, FEDERATION_UPSTREAM];

pub fn text_argument(of: Resource<'_>, arguments: &Table, key: &str) -> Result<Option<String>, Exception> {
    let Some(value) = arguments.get(key) else { return Ok(None) };
    let kind = value.type_name();
    let invalid =
        || ReplyCode::PreconditionFailed.because(format_args!("invalid type '{kind}' for arg '{key}' in {of}"));
    Ok(Some(value.as_str().ok_or_else(invalid)?.into()))
}
