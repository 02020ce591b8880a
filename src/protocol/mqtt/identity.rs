//! How a session recognises a message that it has sent at QoS 2, when its queue brings that message again.

use serde::{Deserialize, Serialize};

use crate::message::{Entry, Message};

/// An entry's id is not enough: each priority counts from 0, so does a queue that is declared again, and a crash gives
/// the ids of unsynced messages to new ones. The stamp tells those apart, and the checksum does so even if the clock
/// has gone back. All three are the same on every replica.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Identity {
    /// The id, the stamp and the checksum.
    Full(u64, u64, u32),
    /// As data format 1 stores it.
    IdOnly(u64),
}

pub fn checksum(message: &Message<'_>) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    [message.routing_key, message.properties, message.body.bytes()].iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

impl Identity {
    pub fn of(entry: &Entry<'_>) -> Self {
        Self::Full(entry.id(), entry.stamp().0, checksum(&entry.message()))
    }

    pub fn id(self) -> u64 {
        let (Self::Full(id, ..) | Self::IdOnly(id)) = self;
        id
    }

    /// Whether this stored identity names the message that the queue has just given out.
    pub fn names(self, message: Self, redelivered: bool) -> bool {
        match self {
            Self::Full(..) => self == message,
            Self::IdOnly(id) => redelivered && id == message.id(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{Body, Stamp};

    fn identity(id: u64, stamp: u64, body: &[u8]) -> Identity {
        let (mut encoded, mut stored) = (Vec::new(), Vec::new());
        Entry::encode(&Message { body: Body::Borrowed(body), ..Message::default() }, &mut encoded);
        Entry::new(&encoded, None).copy_as(id, Stamp(stamp), &mut stored);
        Identity::of(&Entry::new(&stored, None))
    }

    #[test]
    fn a_stored_identity_names_only_its_own_message() {
        let full = serde_json::to_string(&identity(7, u64::MAX, b"a")).unwrap();
        for (case, stored, message, redelivered, expected) in [
            ("the same", &*full, identity(7, u64::MAX, b"a"), false, true),
            ("another lane or queue", &full, identity(7, 1, b"a"), true, false),
            ("an id and a stamp that a crash has freed", &full, identity(7, u64::MAX, b"b"), true, false),
            ("format 1", "7", identity(7, 1, b"a"), true, true),
            ("format 1, and never delivered", "7", identity(7, 1, b"a"), false, false),
        ] {
            let stored: Identity = serde_json::from_str(stored).unwrap();
            assert_eq!(stored.names(message, redelivered), expected, "{case}");
        }
    }
}
