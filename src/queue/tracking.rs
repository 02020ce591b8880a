//! What a stream remembers by name: each named publisher's highest id, and the offsets that consumers have stored.
//!
//! Each name's value is an entry in a lane of its own, so it is replicated, copied and recovered as messages are. A
//! publisher's is in the same atomic record as its messages.

use std::io;

use lru::LruCache;
use serde::{Deserialize, Serialize};

use super::common::Admission;
use crate::journal::{LaneId, Lanes};
use crate::message::chunk::Chunk;
use crate::message::{Body, Entry, Message, Millis};

/// Of each kind. Beyond that, the name that has gone unwritten for longest is forgotten.
pub const MAX_NAMES: usize = 65_536;
/// How long a disk that has failed a read is left alone.
const REREAD: u64 = 500;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Tracked {
    Sequence = 0,
    Offset = 1,
}

#[derive(Default)]
struct Slot {
    value: u64,
    is_unstored: bool,
    /// The newest entry that the lane has for this name.
    entry: Option<u64>,
}

pub struct Tracking {
    /// By kind.
    slots: [LruCache<Box<[u8]>, Slot>; 2],
    unstored: Vec<(Tracked, Box<[u8]>)>,
    /// Entries that are to be settled.
    outdated: Vec<u64>,
    /// From when on the caller is to [read](Tracking::read) the lane. Until then nothing with a name is accepted.
    pub read_at: Option<Millis>,
    /// How many names have been forgotten, and how many that was when the caller last said so.
    pub forgotten: u64,
    pub warned_at: Option<u64>,
}

impl Default for Tracking {
    fn default() -> Self {
        let slots = [LruCache::unbounded(), LruCache::unbounded()];
        Self { slots, unstored: Vec::new(), outdated: Vec::new(), read_at: None, forgotten: 0, warned_at: None }
    }
}

/// An entry has its kind as the priority, its name as the routing key, and its value as the body.
fn decode<'a>(entry: &Entry<'a>) -> Option<(Tracked, &'a [u8], u64)> {
    let message = entry.message();
    let kind = *[Tracked::Sequence, Tracked::Offset].get(usize::from(message.priority))?;
    Some((kind, message.routing_key, u64::from_le_bytes(message.body.bytes().try_into().ok()?)))
}

impl Tracking {
    pub const LANE: LaneId = LaneId::TRACKING;

    pub(super) fn unread(lanes: &mut Lanes<'_>) -> Option<Box<Self>> {
        let any = lanes.summaries().any(|lane| lane.id == Self::LANE && !lane.live.is_empty());
        any.then(|| Box::new(Self { read_at: Some(Millis(0)), ..Self::default() }))
    }

    /// It waits for the disk.
    pub fn read(&mut self, lanes: &mut Lanes<'_>, now: Millis) -> io::Result<()> {
        let mut read = Self::default();
        self.read_at = Some(now.plus(REREAD));
        lanes.read_all(Self::LANE, |entry| {
            if let Some((kind, name, value)) = decode(entry) {
                read.slot(kind, name).value = value;
                read.note_entry(entry.id(), entry);
            }
        })?;
        *self = read;
        Ok(())
    }

    pub fn get(&self, kind: Tracked, name: &[u8]) -> Option<u64> {
        self.slots[kind as usize].peek(name).map(|slot| slot.value)
    }

    pub fn all(&self, kind: Tracked) -> impl Iterator<Item = (&[u8], u64)> {
        self.slots[kind as usize].iter().map(|(name, slot)| (&**name, slot.value))
    }

    fn slot(&mut self, kind: Tracked, name: &[u8]) -> &mut Slot {
        let slots = &mut self.slots[kind as usize];
        if slots.len() >= MAX_NAMES && !slots.contains(name) {
            self.outdated.extend(slots.pop_lru().and_then(|(_, slot)| slot.entry));
            self.forgotten += 1;
        }
        slots.get_or_insert_mut(name.into(), Slot::default)
    }

    fn set(&mut self, kind: Tracked, name: &[u8], value: u64) {
        let slot = self.slot(kind, name);
        slot.value = value;
        if !std::mem::replace(&mut slot.is_unstored, true) {
            self.unstored.push((kind, name.into()));
        }
    }

    /// Decides about a chunk with a name. The caller then has the changes [stored](Tracking::store).
    pub(super) fn admit(&mut self, chunk: &Chunk<'_>) -> Admission {
        if self.read_at.is_some() {
            return Admission::Refused;
        } else if let Some(offset) = chunk.offset_to_store() {
            self.set(Tracked::Offset, chunk.name, offset);
            return Admission::Duplicate;
        } else if let Some(id) = chunk.sequence_to_store() {
            self.set(Tracked::Sequence, chunk.name, id.max(self.get(Tracked::Sequence, chunk.name).unwrap_or(0)));
            return Admission::Duplicate;
        }
        let (highest, last) = (self.get(Tracked::Sequence, chunk.name), chunk.publishing_ids().map(|(_, last)| last));
        match last.filter(|_| last > highest) {
            None => Admission::Duplicate,
            // Its publisher will repeat the chunk before it, which would then be taken for a duplicate.
            Some(_) if chunk.previous_id() > highest => Admission::Refused,
            Some(last) => {
                self.set(Tracked::Sequence, chunk.name, last);
                Admission::Taken
            }
        }
    }

    /// Hands `append` an entry for each name that has changed. That returns its id if the lane has it at once. Otherwise
    /// the caller [notes](Tracking::note_entry) it when it has been committed.
    pub fn store(&mut self, mut append: impl FnMut(&Entry<'_>) -> Option<u64>) {
        for (kind, name) in std::mem::take(&mut self.unstored) {
            let Some(slot) = self.slots[kind as usize].peek_mut(&name) else { continue };
            slot.is_unstored = false;
            let (value, mut encoded) = (slot.value.to_le_bytes(), Vec::new());
            let message = Message {
                priority: kind as u8,
                routing_key: &name,
                body: Body::Borrowed(&value),
                ..Message::default()
            };
            Entry::encode(&message, &mut encoded);
            let entry = Entry::new(&encoded, None);
            append(&entry).into_iter().for_each(|id| self.note_entry(id, &entry));
        }
    }

    /// The lane has this entry, so the name's earlier one can go.
    pub(super) fn note_entry(&mut self, id: u64, entry: &Entry<'_>) {
        let slot = decode(entry).and_then(|(kind, name, _)| self.slots[kind as usize].peek_mut(name));
        self.outdated.extend(slot.map_or(Some(id), |slot| slot.entry.replace(id)));
    }

    pub(super) fn settle_outdated(&mut self, lanes: &mut Lanes<'_>) {
        for id in std::mem::take(&mut self.outdated) {
            lanes.settle(Self::LANE, id..id + 1, size_of::<u64>() as u64);
        }
    }
}
