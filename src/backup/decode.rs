//! Takes a backup apart as its bytes come, and checks all that can be checked without a node.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use bytes::{Buf, Bytes, BytesMut};

use super::format::{
    BODY, CONTENTS, END, FAILURE, HEADER, MAGIC, MAX_PAYLOAD, OLDEST_VERSION, RECORDS, RETAINED, SHARING, VERSION,
};
use super::format::{Contents, Frame, Sharing, chained_checksum};
use crate::journal::{LaneId, Record};
use crate::message::{Entry, LARGE_BODY};

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("it is not a leveret backup")]
    Foreign,
    #[error("it has format {0}, but this leveret reads formats {OLDEST_VERSION} to {VERSION}")]
    Version(u32),
    #[error("it is cut short after {0} bytes")]
    Truncated(u64),
    #[error("it is damaged in the frame at byte {0}: {1}")]
    Damaged(u64, &'static str),
    #[error("the node could not finish it: {0}")]
    Unfinished(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Default)]
pub struct Decoder {
    input: BytesMut,
    /// Of the input's first byte.
    offset: u64,
    chain: u32,
    /// How many messages each queue has yet to show, once the contents have come.
    awaited: Option<Vec<u64>>,
    /// The offset and size of each shared body so far, by number.
    bodies: BTreeMap<u32, (u64, u32)>,
    ended: bool,
    /// Those so far, and those that the contents promise.
    pub messages: u64,
    pub total: u64,
}

impl Decoder {
    pub fn push(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
    }

    /// `None` if it takes more bytes.
    pub fn frame(&mut self) -> Result<Option<Frame>, Fault> {
        if self.offset == 0 && !self.take_start()? {
            return Ok(None);
        }
        let offset = self.offset;
        let damaged = |what| Fault::Damaged(offset, what);
        if self.ended && !self.input.is_empty() {
            return Err(damaged("something follows the end"));
        }
        let Some(mut header) = self.input.get(..HEADER) else { return Ok(None) };
        let expected = chained_checksum(self.chain, &header[..HEADER - 4]);
        let [kind, queue, size, checksum, own] = std::array::from_fn(|_| header.get_u32_le());
        if own != expected {
            return Err(damaged("its header's checksum is wrong"));
        } else if size as usize > MAX_PAYLOAD {
            return Err(damaged("it is too large"));
        } else if self.input.len() - HEADER < size as usize {
            return Ok(None);
        }
        self.input.advance(HEADER);
        let payload = self.input.split_to(size as usize).freeze();
        if crc32fast::hash(&payload) != checksum {
            return Err(damaged("its checksum is wrong"));
        }
        (self.chain, self.offset) = (own, offset + (HEADER + payload.len()) as u64);
        if kind == FAILURE {
            return Err(Fault::Unfinished(String::from_utf8_lossy(&payload).into()));
        }
        self.check(kind, queue, payload).map(Some).map_err(damaged)
    }

    /// Where in the file the shared body with this number stands, and its size.
    pub fn body(&self, number: u32) -> Option<(u64, u32)> {
        self.bodies.get(&number).copied()
    }

    /// Says whether what has been pushed and taken is a whole backup.
    pub fn finish(&self) -> Result<(), Fault> {
        if self.ended { Ok(()) } else { Err(Fault::Truncated(self.offset + self.input.len() as u64)) }
    }

    /// Returns whether the magic and the version have come.
    fn take_start(&mut self) -> Result<bool, Fault> {
        if self.input.iter().zip(MAGIC).any(|(found, expected)| found != expected) {
            return Err(Fault::Foreign);
        } else if self.input.len() < MAGIC.len() + 4 {
            return Ok(false);
        }
        self.input.advance(MAGIC.len());
        self.offset = MAGIC.len() as u64 + 4;
        match self.input.get_u32_le() {
            OLDEST_VERSION..=VERSION => Ok(true),
            other => Err(Fault::Version(other)),
        }
    }

    fn check(&mut self, kind: u32, queue: u32, mut payload: Bytes) -> Result<Frame, &'static str> {
        match (kind, &mut self.awaited) {
            (CONTENTS, None) => {
                let contents: Contents = serde_json::from_slice(&payload).map_err(|_| "its contents are malformed")?;
                let mut names = BTreeSet::new();
                if !contents.queues.iter().all(|queue| names.insert((&queue.vhost, &queue.name))) {
                    return Err("a queue is listed twice");
                }
                self.awaited = Some(contents.queues.iter().map(|queue| queue.messages).collect());
                self.total = contents.messages();
                Ok(Frame::Contents(contents))
            }
            (RECORDS, Some(awaited)) => {
                let (left, mut records) =
                    (awaited.get_mut(queue as usize).ok_or("it names no queue")?, payload.clone());
                while !records.is_empty() {
                    let record = Record::decode(&mut records).ok_or("a record is malformed")?;
                    let messages = messages_of(&record);
                    *left = left.checked_sub(messages).ok_or("a queue has more messages than are listed")?;
                    self.messages += messages;
                }
                Ok(Frame::Records(queue, payload))
            }
            (BODY, Some(_)) => {
                let place = (self.offset - payload.len() as u64, payload.len() as u32);
                if payload.len() < LARGE_BODY || self.bodies.insert(queue, place).is_some() {
                    return Err("a shared body is too small, or is there twice");
                }
                Ok(Frame::Body(queue, payload))
            }
            (SHARING, Some(awaited)) => {
                let left = awaited.get_mut(queue as usize).ok_or("it names no queue")?;
                let mut number = || payload.try_get_u32_le().map_err(|_| "a message is malformed");
                let (body, lane) = (number()?, LaneId::from_bits(number()?));
                let &(_, size) = self.bodies.get(&body).ok_or("it names no shared body")?;
                if !lane.holds_messages() || !Entry::fits_body(&payload, size as usize) {
                    return Err("a message is malformed");
                }
                *left = left.checked_sub(1).ok_or("a queue has more messages than are listed")?;
                self.messages += 1;
                Ok(Frame::Sharing(queue, Sharing { body, lane, entry: payload }))
            }
            (RETAINED, Some(_)) => Ok(Frame::Retained(payload)),
            (END, Some(_)) if self.messages < self.total => Err("a queue has fewer messages than are listed"),
            (END, Some(_)) => {
                self.ended = true;
                Ok(Frame::End)
            }
            _ => Err("its kind is unknown or out of place"),
        }
    }
}

fn messages_of(record: &Record) -> u64 {
    match record {
        Record::Enqueue { lane, entries, .. } if lane.holds_messages() => {
            entries.iter().map(|one| one.messages()).sum()
        }
        _ => 0,
    }
}
