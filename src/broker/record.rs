//! A value that is kept with the definitions, and the ways to change it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Key, SessionId};

/// Why a connection is closed when another claims its record.
pub const TAKEN_OVER: &str = "another connection has taken over the session";

/// About what a record takes in memory beside its name and value.
const OVERHEAD: usize = 512;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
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
    /// Removes the record if it still has this value.
    Discard(Arc<str>),
}

impl Record {
    pub(in crate::broker) fn key(&self) -> Key {
        Key::Record { vhost: self.vhost.clone(), name: self.name.clone() }
    }

    /// What it adds to [`Broker::unheld_record_bytes`](super::Broker::unheld_record_bytes).
    pub fn weight(&self) -> usize {
        if self.holder.is_some() { 0 } else { OVERHEAD + 2 * self.name.len() + self.value.len() }
    }
}
