//! A client's subscriptions, and the queues and bindings that they are.

use serde::{Deserialize, Serialize};

use super::topic;
use crate::broker::BindingSpec;
use crate::broker::mqtt::QUEUE_PREFIX;
use crate::message::{Table, Value};
use crate::routing::Destination;

/// What leaves room for the rest of a queue's name.
pub const MAX_CLIENT_ID: usize = 255 - QUEUE_PREFIX.len() - "qos0".len();
pub const MAX_SHARED_FILTER: usize = 255 - QUEUE_PREFIX.len();

/// A binding's arguments.
const FILTER: &str = "x-mqtt-filter";
const QOS: &str = "x-mqtt-qos";
const NO_LOCAL: &str = "x-mqtt-no-local";
const RETAIN_AS_PUBLISHED: &str = "x-mqtt-retain-as-published";
const ID: &str = "x-mqtt-subscription-id";
const MEMBER: &str = "x-mqtt-member";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Options {
    pub qos: u8,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub id: Option<u32>,
}

/// One for subscriptions at QoS 0, and one for the others.
pub fn own_queue(client_id: &str, qos: u8) -> String {
    format!("{QUEUE_PREFIX}{client_id}qos{}", qos.min(1))
}

/// The members of a shared subscription have one between them.
pub fn queue(client_id: &str, filter: &str, qos: u8) -> String {
    if topic::shared(filter).is_some() { format!("{QUEUE_PREFIX}{filter}") } else { own_queue(client_id, qos) }
}

/// Each member binds a shared queue for itself, so that the last one to leave can tell.
pub fn binding(exchange: &str, client_id: &str, filter: &str, options: Options) -> BindingSpec {
    let arguments = match topic::shared(filter) {
        Some(_) => Table::from_iter([(MEMBER, client_id.into())]),
        None => {
            let all = [
                (FILTER, Some(filter.into())),
                (QOS, Some(Value::I64(options.qos.into()))),
                (NO_LOCAL, options.no_local.then_some(Value::Bool(true))),
                (RETAIN_AS_PUBLISHED, options.retain_as_published.then_some(Value::Bool(true))),
                (ID, options.id.map(|id| Value::I64(id.into()))),
            ];
            all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
        }
    };
    BindingSpec {
        source: exchange.into(),
        destination: Destination::Queue(queue(client_id, filter, options.qos)),
        routing_key: topic::key(topic::shared(filter).unwrap_or(filter)),
        arguments,
    }
}

/// The subscription that a binding to one of a client's own queues stands for.
pub fn of_binding(exchange: &str, spec: &BindingSpec) -> Option<(String, Options)> {
    let (arguments, number) = (&spec.arguments, |name| spec.arguments.get(name).and_then(Value::as_integer));
    let filter = match arguments.get(FILTER) {
        Some(filter) => filter.as_str()?.to_owned(),
        // An operator has made it, or an import of RabbitMQ's definitions.
        None => topic::key(&spec.routing_key).replace('*', "+"),
    };
    let by_queue = matches!(&spec.destination, Destination::Queue(name) if name.ends_with('1'));
    let options = Options {
        qos: if by_queue { 1 + u8::from(number(QOS) == Some(2)) } else { 0 },
        no_local: arguments.get(NO_LOCAL).is_some(),
        retain_as_published: arguments.get(RETAIN_AS_PUBLISHED).is_some(),
        id: number(ID).filter(|id| (1..1 << 28).contains(id)).map(|id| id as u32),
    };
    let is_own = spec.source == exchange && topic::check_filter(&filter).is_ok() && topic::shared(&filter).is_none();
    is_own.then_some((filter, options))
}

/// The ones that are not shared. Routing has found the queue, but not which of them a message is for.
#[derive(Default)]
pub struct Subscriptions {
    /// Those with wildcards first, and each kind in order. A tree would take a whole node for the usual single one.
    all: Vec<(Box<str>, Options)>,
    wild: usize,
    no_local: usize,
}

impl Subscriptions {
    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn any_no_local(&self) -> bool {
        self.no_local > 0
    }

    /// Where the filter is, or would be.
    fn place(&self, filter: &str) -> Result<usize, usize> {
        let kind = if topic::is_name(filter) { self.wild..self.all.len() } else { 0..self.wild };
        let found = self.all[kind.clone()].binary_search_by_key(&filter, |(other, _)| other);
        found.map(|place| kind.start + place).map_err(|place| kind.start + place)
    }

    pub fn get(&self, filter: &str) -> Option<Options> {
        self.place(filter).ok().map(|place| self.all[place].1)
    }

    pub fn insert(&mut self, filter: &str, options: Options) {
        self.remove(filter);
        let (Ok(place) | Err(place)) = self.place(filter);
        self.all.reserve_exact(self.all.is_empty().into());
        self.all.insert(place, (filter.into(), options));
        self.wild += usize::from(!topic::is_name(filter));
        self.no_local += usize::from(options.no_local);
    }

    pub fn remove(&mut self, filter: &str) {
        if let Ok(place) = self.place(filter) {
            self.no_local -= usize::from(self.all.remove(place).1.no_local);
            self.wild -= usize::from(place < self.wild);
        }
    }

    pub fn matching(&self, topic: &str) -> impl Iterator<Item = Options> {
        let wild = self.all[..self.wild].iter().filter(move |(filter, _)| topic::matches(filter, topic));
        self.get(topic).into_iter().chain(wild.map(|(_, options)| *options))
    }
}
