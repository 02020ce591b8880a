//! Turns queues' records into a backup's frames, in which a shared body stands once.

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;

use crate::backup::{Frame, Sharing};
use crate::broker::PinnedRetained;
use crate::journal::{Journal, Pinned, Record};

/// A frame of records is closed at this size.
const FRAME_SIZE: usize = 256 * 1024;
/// How many shared bodies a node remembers. Any further one is written with each of its messages.
pub const MAX_SHARED_BODIES: u32 = 1 << 19;

pub struct Framer<'a, S> {
    journal: &'a Journal,
    send: S,
    /// Encoded, and not yet sent.
    records: Vec<u8>,
    /// The numbers of the shared bodies that have been sent, by their ids in the journal.
    stored: BTreeMap<u64, u32>,
    /// Those that had no id yet, by address. Holding the buffer keeps another from getting that address.
    unstored: BTreeMap<(usize, usize), (u32, Bytes)>,
}

impl<'a, S: FnMut(Frame) -> io::Result<()>> Framer<'a, S> {
    pub fn new(journal: &'a Journal, send: S) -> Self {
        Self { journal, send, records: Vec::new(), stored: BTreeMap::new(), unstored: BTreeMap::new() }
    }

    /// Sends all of the queue with this index. It blocks.
    pub fn copy(&mut self, index: u32, queue: &Pinned) -> io::Result<()> {
        queue.read(|record| self.add(index, record.on_wall_clock()))?;
        self.flush(index)
    }

    /// Sends all of a vhost's retained messages. It blocks.
    pub fn copy_retained(&mut self, retained: &PinnedRetained) -> io::Result<()> {
        let (mut messages, mut size) = (Vec::new(), 0);
        let mut send = |messages: Vec<_>| (self.send)(Frame::Retained(serde_json::to_vec(&messages)?.into()));
        retained.read(|message| {
            size += message.name.len() + message.value.len();
            messages.push(message);
            if size < FRAME_SIZE {
                return Ok(());
            }
            size = 0;
            send(std::mem::take(&mut messages))
        })?;
        if messages.is_empty() { Ok(()) } else { send(messages) }
    }

    fn add(&mut self, index: u32, record: Record) -> io::Result<()> {
        if let Record::Enqueue { lane, entries, .. } = &record
            && let Some(body) = entries.large_body()
            && let Some(body) = self.number(body)?
        {
            self.flush(index)?;
            let entry = Bytes::copy_from_slice(entries.parts()[0]);
            return (self.send)(Frame::Sharing(index, Sharing { body, lane: *lane, entry }));
        }
        record.encode_as(0, &mut self.records);
        if self.records.len() < FRAME_SIZE { Ok(()) } else { self.flush(index) }
    }

    /// The number of a shared body, which is sent when it is first met.
    fn number(&mut self, body: &Bytes) -> io::Result<Option<u32>> {
        let Some(stored) = self.journal.find_shared(body) else { return Ok(None) };
        let address = (body.as_ptr().addr(), body.len());
        let by_address = self.unstored.get(&address).map(|&(number, _)| number);
        let known = by_address.or_else(|| self.stored.get(&stored?.id).copied());
        let number = (self.stored.len() + self.unstored.len()) as u32;
        if known.is_some() || number == MAX_SHARED_BODIES {
            return Ok(known);
        }
        match stored {
            Some(reference) => _ = self.stored.insert(reference.id, number),
            None => _ = self.unstored.insert(address, (number, body.clone())),
        }
        (self.send)(Frame::Body(number, body.clone())).map(|()| Some(number))
    }

    fn flush(&mut self, index: u32) -> io::Result<()> {
        if self.records.is_empty() {
            return Ok(());
        }
        (self.send)(Frame::Records(index, std::mem::take(&mut self.records).into()))
    }
}
