//! Key-value entries in a vhost. Every node has them, but they are neither listed nor exported.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Key, SessionId};
use crate::journal::Id;

/// Why a connection is closed when another claims its session.
pub const TAKEN_OVER: &str = "another connection has taken over the session";
/// An entry with such a name is an MQTT session, and the rest of the name is its client id.
pub const SESSION_PREFIX: &str = "mqtt-session/";
/// An entry with such a name is the progress of the shovel with the rest of the name, and goes with that shovel.
pub const SHOVEL_PREFIX: &str = "shovel/";
/// An entry with such a name is a queue that a federation link has made upstream. Observers hear when one is set or
/// removed. A backup has none, since a restored copy must not delete the queues of the original.
pub const UPSTREAM_QUEUE_PREFIX: &str = "federation-queue/";
/// A retained message has this form only in a backup and in a cluster's snapshot, and in data format 1.
pub(super) const RETAINED_PREFIX: &str = "mqtt-retained/";

/// What an entry is, which its name says. Each kind is kept in a place of its own.
pub(super) enum Kind<'a> {
    Retained { topic: &'a str },
    Session,
    Definition,
}

impl<'a> Kind<'a> {
    pub fn of(name: &'a str) -> Self {
        match name.strip_prefix(RETAINED_PREFIX) {
            Some(topic) => Self::Retained { topic },
            None if name.starts_with(SESSION_PREFIX) => Self::Session,
            None => Self::Definition,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyValue {
    pub vhost: String,
    pub name: String,
    /// The last connection to have claimed it, which alone may change it.
    pub holder: Option<SessionId>,
    pub durable: bool,
    pub value: Arc<str>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Amendment {
    /// Makes this the holder, and closes the one before on whichever node it is. The value stays, or starts empty.
    Claim(SessionId),
    /// This and the next are refused unless they name the holder.
    Put {
        holder: Option<SessionId>,
        durable: bool,
        value: Arc<str>,
    },
    Remove {
        holder: Option<SessionId>,
    },
    /// Removes an entry that is a definition, if it still has this value.
    Discard(Arc<str>),
    /// Changes the holder and the value, and is refused unless it names the present one.
    Adopt {
        from: SessionId,
        to: SessionId,
        value: Arc<str>,
    },
}

impl KeyValue {
    pub(in crate::broker) fn key(&self) -> Key {
        Key::Record { vhost: self.vhost.clone(), name: self.name.clone() }
    }
}

/// A vhost's MQTT sessions by name, each with its id in the journal.
#[derive(Default)]
pub struct Sessions(pub(super) Mutex<BTreeMap<String, (Id, KeyValue)>>);

impl Sessions {
    pub fn get(&self, name: &str) -> Option<KeyValue> {
        self.0.lock().get(name).map(|(_, session)| session.clone())
    }

    pub fn all(&self) -> Vec<KeyValue> {
        self.0.lock().values().map(|(_, session)| session.clone()).collect()
    }
}
