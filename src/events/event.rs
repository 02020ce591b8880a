//! One thing that has happened. Its JSON is the same in the log's files and in the API.

use std::borrow::Cow;
use std::fmt::Display;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::actor::Actor;

const MAX_REASON: usize = 1000;

/// Each has its own share of the log, so that a storm of one kind pushes out no other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    /// Somebody has deleted, purged or moved something.
    Removals,
    Changes,
    /// Queues that come and go with their clients, and what follows from another change.
    Temporary,
    Connections,
    Logins,
    Node,
}

impl Class {
    pub(super) const ALL: [Self; 6] =
        [Self::Removals, Self::Changes, Self::Temporary, Self::Connections, Self::Logins, Self::Node];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Removals => "removals",
            Self::Changes => "changes",
            Self::Temporary => "temporary",
            Self::Connections => "connections",
            Self::Logins => "logins",
            Self::Node => "node",
        }
    }

    /// Whether its events are synced, and written before whoever has caused them is answered.
    pub(super) fn is_awaited(self) -> bool {
        matches!(self, Self::Removals | Self::Changes | Self::Node)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Event {
    /// RFC 3339 in UTC, with milliseconds. It comes first, so that a search can skip a line without parsing it.
    pub time: String,
    /// The same on each node that has the event.
    pub id: String,
    /// RabbitMQ's routing key, where it has one.
    pub kind: Cow<'static, str>,
    pub node: String,
    pub vhost: Option<String>,
    pub name: Option<String>,
    pub user: Option<String>,
    pub address: Option<String>,
    /// `None` if the broker has acted by itself.
    pub protocol: Option<String>,
    /// How many it has affected. `None` if that does not apply, or is not known.
    pub messages: Option<u64>,
    pub reason: Option<String>,
    /// Under the names of RabbitMQ's headers.
    pub details: Map<String, Value>,
}

impl Event {
    pub fn new(kind: &'static str) -> Self {
        Self { kind: kind.into(), ..Self::default() }
    }

    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    pub fn of(self, vhost: &str, name: impl Into<String>) -> Self {
        Self { vhost: Some(vhost.into()), ..self.named(name) }
    }

    pub fn by(self, actor: Option<&Actor>) -> Self {
        let Some(Actor { user, address, protocol, .. }) = actor.cloned() else { return self };
        Self { user, address, protocol: Some(protocol), ..self }
    }

    pub fn affecting(self, messages: impl Into<Option<u64>>) -> Self {
        Self { messages: messages.into(), ..self }
    }

    pub fn because(self, reason: impl Display) -> Self {
        Self { reason: Some(reason.to_string().chars().take(MAX_REASON).collect()), ..self }
    }

    /// Adds the fields of an object.
    pub fn with(mut self, details: Value) -> Self {
        if let Value::Object(details) = details {
            self.details.extend(details);
        }
        self
    }
}
