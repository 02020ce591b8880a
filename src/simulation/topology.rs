//! The queues and exchanges of a run: one of each feature, side by side.

use serde_json::{Value as Json, json};

use crate::broker::{ApplyTo, Change, Definition, PolicySpec};
use crate::message::{Table, Value};

/// The ways that a message can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    /// In order within its group, though consumers requeue some.
    Grouped,
    /// Published again until it is confirmed. Nothing consumes it.
    Deduplicated,
    /// To a stream, and to a classic queue that policies move around.
    FannedOut,
    /// Rejected, and dead-lettered at least once.
    Rejected,
    /// Dead-lettered at least once when its time is up.
    Expired,
    Delayed,
    /// Moved to another queue by a transaction.
    Transacted,
    /// To a classic queue on the first node, until a policy replicates it.
    Classic,
}

pub const GROUP_HEADER: &str = "group";
/// The queues that keep all their messages.
pub const UNCONSUMED: [&str; 2] = ["unique", "stream"];

impl Route {
    pub const ALL: [Self; 8] = [
        Self::Grouped,
        Self::Deduplicated,
        Self::FannedOut,
        Self::Rejected,
        Self::Expired,
        Self::Delayed,
        Self::Transacted,
        Self::Classic,
    ];

    /// The exchange and the routing key.
    pub fn start(self) -> (&'static str, &'static str) {
        match self {
            Self::Grouped => ("", "grouped"),
            Self::Deduplicated => ("", "unique"),
            Self::FannedOut => ("amq.fanout", ""),
            Self::Rejected => ("", "work"),
            Self::Expired => ("", "brief"),
            Self::Delayed => ("later", ""),
            Self::Transacted => ("", "inbox"),
            Self::Classic => ("", "classic"),
        }
    }

    /// The queues in which its messages have to turn up.
    pub fn ends(self) -> &'static [&'static str] {
        match self {
            Self::Grouped => &["grouped"],
            Self::Deduplicated => &["unique"],
            Self::FannedOut => &["stream", "mirrored"],
            Self::Rejected | Self::Expired => &["dead"],
            Self::Delayed => &["due"],
            Self::Transacted => &["outbox"],
            Self::Classic => &["classic"],
        }
    }
}

/// With more returns than a run can cause.
pub fn quorum<'a>(arguments: impl IntoIterator<Item = (&'a str, Value)>) -> Table {
    let common = [("x-queue-type", "quorum".into()), ("x-delivery-limit", Value::I64(100_000))];
    common.into_iter().chain(arguments).collect()
}

/// Each with its arguments.
pub fn queues() -> Vec<(&'static str, Table)> {
    let dead_letters = [
        ("x-dead-letter-exchange", "".into()),
        ("x-dead-letter-routing-key", "dead".into()),
        ("x-dead-letter-strategy", "at-least-once".into()),
        ("x-overflow", "reject-publish".into()),
    ];
    vec![
        ("grouped", quorum([("x-group-header", GROUP_HEADER.into())])),
        ("unique", quorum([("x-deduplication-window", Value::I64(86_400_000))])),
        ("stream", Table::from_iter([("x-queue-type", Value::from("stream"))])),
        ("work", quorum(dead_letters.clone())),
        ("brief", quorum(dead_letters.into_iter().chain([("x-message-ttl", Value::I64(400))]))),
        ("dead", quorum([])),
        ("inbox", quorum([])),
        ("outbox", quorum([])),
        ("due", quorum([("x-delayed-retry-min", Value::I64(200))])),
        ("mirrored", Table::from_iter([("x-max-priority", Value::I64(2))])),
        ("classic", Table::default()),
    ]
}

/// From an exchange to a queue.
pub const BINDINGS: [(&str, &str); 3] = [("amq.fanout", "stream"), ("amq.fanout", "mirrored"), ("later", "due")];

/// The policy that gives a classic queue so many replicas.
pub fn mirror(queue: &str, replicas: u64) -> Change {
    let Json::Object(definition) = json!({ "ha-mode": "exactly", "ha-params": replicas }) else { unreachable!() };
    let (name, pattern) = (queue.into(), format!("^{queue}$"));
    let spec = PolicySpec { name, operator: false, pattern, apply_to: ApplyTo::Queues, priority: 0, definition };
    Change::Declare(Definition::Policy { vhost: "/".into(), spec })
}
