//! The backup file: a magic, a version, and then frames. The first lists the contents, and the last marks the end.
//!
//! | Bytes | Field of a frame, little-endian |
//! | --- | --- |
//! | 4, 4, 4 | Kind; the queue's index in the contents, or a body's number; size of the payload |
//! | 4 | CRC-32 of the payload |
//! | 4 | CRC-32 of the header so far, starting from that of the frame before |
//!
//! The checksums form a chain, so a frame that is missing, repeated or out of place fails like a damaged one.

mod decode;
mod file;

use bytes::{BufMut, Bytes};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use decode::{Decoder, Fault};
pub use file::{Reader, chunks};

use crate::journal::{LaneId, Record};

const MAGIC: &[u8; 16] = b"\xF0leveret backup\n";
/// It changes with the form of a record, an entry or a definition.
const VERSION: u32 = 2;
/// Format 1 differs only in having no shared bodies.
const OLDEST_VERSION: u32 = 1;
const HEADER: usize = 20;
/// Twice the largest message that a node can be set to take.
const MAX_PAYLOAD: usize = 1 << 30;
const CONTENTS: u32 = 1;
const RECORDS: u32 = 2;
const END: u32 = 3;
const FAILURE: u32 = 4;
const BODY: u32 = 5;
const SHARING: u32 = 6;

#[derive(Clone, Serialize, Deserialize)]
pub struct Contents {
    /// In milliseconds since 1970.
    pub taken: u64,
    pub node: String,
    /// A list, each as the journal stores it.
    pub definitions: Box<RawValue>,
    pub queues: Vec<Listed>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Listed {
    pub vhost: String,
    pub name: String,
    pub messages: u64,
}

impl Contents {
    pub fn messages(&self) -> u64 {
        self.queues.iter().fold(0, |sum, queue| sum.saturating_add(queue.messages))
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

fn messages_of(record: &Record) -> u64 {
    match record {
        Record::Enqueue { lane, entries, .. } if lane.holds_messages() => entries.iter().count() as u64,
        _ => 0,
    }
}

fn link(before: u32, header: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(before);
    hasher.update(header);
    hasher.finalize()
}

#[derive(Default)]
pub struct Encoder {
    /// The last header's checksum.
    chain: Option<u32>,
}

impl Encoder {
    /// What the file gains by this frame.
    pub fn encode(&mut self, frame: Frame) -> [Bytes; 2] {
        let (kind, queue, payload) = match frame {
            // It is plain data, which always has a JSON form.
            Frame::Contents(contents) => (CONTENTS, 0, serde_json::to_vec(&contents).unwrap_or_default().into()),
            Frame::Records(queue, records) => (RECORDS, queue, records),
            Frame::Body(number, body) => (BODY, number, body),
            Frame::Sharing(queue, Sharing { body, lane, entry }) => {
                (SHARING, queue, [&body.to_le_bytes()[..], &lane.to_bits().to_le_bytes(), &entry].concat().into())
            }
            Frame::End => (END, 0, Bytes::new()),
            Frame::Failure(cause) => (FAILURE, 0, cause.into()),
        };
        let mut head = if self.chain.is_none() { [&MAGIC[..], &VERSION.to_le_bytes()].concat() } else { Vec::new() };
        let start = head.len();
        [kind, queue, payload.len() as u32, crc32fast::hash(&payload)].into_iter().for_each(|n| head.put_u32_le(n));
        let own = link(self.chain.unwrap_or(0), &head[start..]);
        head.put_u32_le(*self.chain.insert(own));
        [head.into(), payload]
    }
}
