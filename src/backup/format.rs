//! The frames of a backup, and the numbers that stand for them in the file.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::exception::Resource;
use crate::journal::LaneId;

pub const MAGIC: &[u8; 16] = b"\xF0leveret backup\n";
/// It changes with the form of a record, an entry or a definition.
pub const VERSION: u32 = 2;
/// Format 1 differs only in having no shared bodies, and in having the retained messages among its definitions.
pub const OLDEST_VERSION: u32 = 1;
pub const HEADER: usize = 20;
/// Twice the largest message that a node can be set to take.
pub const MAX_PAYLOAD: usize = 1 << 30;
pub const CONTENTS: u32 = 1;
pub const RECORDS: u32 = 2;
pub const END: u32 = 3;
pub const FAILURE: u32 = 4;
pub const BODY: u32 = 5;
pub const SHARING: u32 = 6;
pub const RETAINED: u32 = 7;

#[derive(Clone, Serialize, Deserialize)]
pub struct Contents {
    /// In milliseconds since 1970.
    pub taken: u64,
    pub node: String,
    /// A list, each as the journal stores it.
    pub definitions: Box<RawValue>,
    pub queues: Vec<Listed>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<Missing>,
}

/// A queue that is among the definitions, but whose messages the stopped node had no copy of.
#[derive(Clone, Serialize, Deserialize)]
pub struct Missing {
    pub vhost: String,
    pub name: String,
    pub reason: String,
}

impl fmt::Display for Missing {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "the backup lacks the messages of {}: {}", Resource::queue(&self.vhost, &self.name), self.reason)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Listed {
    pub vhost: String,
    pub name: String,
    pub messages: u64,
    /// How many of those have left the queue, and are kept for a rewind.
    #[serde(default)]
    pub kept: u64,
}

impl Contents {
    pub fn messages(&self) -> u64 {
        self.queues.iter().fold(0, |sum, queue| sum.saturating_add(queue.messages))
    }

    pub fn kept(&self) -> u64 {
        self.queues.iter().fold(0, |sum, queue| sum.saturating_add(queue.kept))
    }
}

pub enum Frame {
    Contents(Contents),
    /// The journal's, for the queue with this index. The ids in them that would name a queue are 0.
    Records(u32, Bytes),
    /// A large body that several messages may have, under a number that is unique in the file.
    Body(u32, Bytes),
    /// A message with such a body, for the queue with this index.
    Sharing(u32, Sharing),
    /// Some of MQTT's retained messages, as a JSON list of key-value entries.
    Retained(Bytes),
    End,
    /// In place of the end: why the backup could not be finished.
    Failure(String),
}

/// A message whose body stands earlier in the file.
pub struct Sharing {
    /// The body's number.
    pub body: u32,
    pub lane: LaneId,
    /// The message's entry without the body.
    pub entry: Bytes,
}

/// The checksum of a header, continued from that of the header before.
pub fn chained_checksum(before: u32, header: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(before);
    hasher.update(header);
    hasher.finalize()
}
