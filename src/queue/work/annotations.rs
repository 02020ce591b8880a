//! The annotations that AMQP 1.0 consumers have given to messages with the outcome `modified`.
//!
//! A stored message never changes, so they are kept in a lane of their own, and merged in as the message leaves. That
//! lane is logged, replicated and backed up as any other is.

use std::collections::{BTreeMap, BTreeSet};

use super::WorkQueue;
use crate::journal::{LaneId, Lanes, Record};
use crate::message::amqp10::{Map, Value, Writer};
use crate::message::{Body, Entries, Entry, Message};
use crate::queue::kept::KeptMark;
use crate::queue::ready::Head;
use crate::queue::span::Span;

/// For one message, and for a queue. They are all in memory.
const MAX_SIZE: usize = 16 * 1024;
const MAX_TOTAL: usize = 16 << 20;
/// What one message's count for beyond their encoded size.
const OVERHEAD: usize = 96;

struct Stored {
    /// In [`Annotations::LANE`].
    id: u64,
    /// An encoded map.
    map: Box<[u8]>,
}

#[derive(Default)]
pub struct Annotations {
    /// Some of the messages may have gone since the last sweep.
    by_message: BTreeMap<(LaneId, u64), Stored>,
    size: usize,
    turns_since_sweep: usize,
    /// Reading them may wait for the disk, so the caller does it, with [`Annotations::recover`].
    pub is_unread: bool,
    /// Whether the caller has said that some did not fit.
    pub has_warned: bool,
}

fn decode(encoded: &[u8]) -> Map<'_> {
    Value::decode(encoded).ok().and_then(|(value, _)| value.as_map()).unwrap_or_default()
}

fn merge(earlier: Map<'_>, later: Map<'_>) -> Vec<u8> {
    let (all, mut out) = (BTreeMap::from_iter(earlier.modifications().chain(later.modifications())), Vec::new());
    Writer::new(&mut out).map(|map| all.into_iter().for_each(|(key, value)| _ = map.symbol(key).put(value)));
    out
}

impl Annotations {
    /// Each entry's body is a message's lane and id, and then the map.
    pub const LANE: LaneId = LaneId::ANNOTATIONS;

    pub(super) fn unread(lanes: &mut Lanes<'_>) -> Option<Box<Self>> {
        let any = lanes.summaries().any(|lane| lane.id == Self::LANE && !lane.live.is_empty());
        any.then(|| Box::new(Self { is_unread: true, ..Self::default() }))
    }

    /// Takes up one of the lane's entries. They come in order, and a later one has all that an earlier one had.
    pub fn recover(&mut self, entry: &Entry<'_>) {
        let Some((lane, rest)) = entry.message().body.bytes().split_first_chunk() else { return };
        let Some((id, map)) = rest.split_first_chunk() else { return };
        let message = (LaneId::from_bits(u32::from_le_bytes(*lane)), u64::from_le_bytes(*id));
        self.insert(message, Stored { id: entry.id(), map: map.into() });
    }

    fn insert(&mut self, message: (LaneId, u64), stored: Stored) {
        self.size += stored.map.len() + OVERHEAD;
        self.size -= self.by_message.insert(message, stored).map_or(0, |earlier| earlier.map.len() + OVERHEAD);
    }

    /// Adds an encoded map to each of the messages. `append` stores an entry in the lane, and returns its id.
    /// Returns false if that would pass a limit.
    pub fn add(&mut self, span: &Span, added: &[u8], mut append: impl FnMut(&Entry<'_>) -> u64) -> bool {
        let added = decode(added);
        span.ids.clone().all(|id| {
            let earlier = self.by_message.get(&(span.lane, id)).map_or(&[][..], |earlier| &earlier.map);
            let map = merge(decode(earlier), added);
            if map.len() > MAX_SIZE || self.size + map.len() > MAX_TOTAL + earlier.len() {
                return false;
            }
            let (body, mut entry) =
                ([&span.lane.to_bits().to_le_bytes()[..], &id.to_le_bytes(), &map].concat(), Vec::new());
            Entry::encode(&Message { body: Body::Borrowed(&body), persistent: true, ..Message::default() }, &mut entry);
            self.insert((span.lane, id), Stored { id: append(&Entry::new(&entry, None)), map: map.into() });
            true
        })
    }

    /// A copy of the entries with their annotations, if any of them has some.
    pub fn apply(&self, lane: LaneId, entries: &Entries) -> Option<Entries> {
        let ids = entries.ids();
        self.by_message.range((lane, ids.start)..(lane, ids.end)).next()?;
        let mut bytes = Vec::new();
        for entry in entries.iter() {
            let Some(Stored { map, .. }) = self.by_message.get(&(lane, entry.id())) else {
                entry.copy_as(entry.id(), entry.stamp(), &mut bytes);
                continue;
            };
            let (message, mut encoded) = (entry.message(), Vec::new());
            Entry::encode_apart(
                &Message { properties: &message.with_annotations(decode(map)), ..message },
                &mut encoded,
            );
            if entry.large_body().is_none() {
                encoded.extend_from_slice(message.body.bytes());
            }
            Entry::new(&encoded, entry.large_body()).copy_as(entry.id(), entry.stamp(), &mut bytes);
        }
        Some(Entries::new(bytes.into(), entries.large_body().cloned()))
    }

    /// The head's first message alone if it has annotations, and otherwise those before the first that has.
    #[cold]
    pub(super) fn apply_to_head(&self, head: &Head) -> Head {
        let (lane, start) = (head.lane, head.ids.start);
        let next =
            self.by_message.range((lane, start)..(lane, head.ids.end)).next().map_or(head.ids.end, |(key, _)| key.1);
        let first = head.entries.iter().next().filter(|_| next == start);
        match first.and_then(|first| self.apply(lane, &head.entries.slice(0..first.span()))) {
            Some(entries) => Head { entries, ids: start..start + 1, ..*head },
            None => Head { entries: head.entries.clone(), ids: start..next.max(start + 1), ..*head },
        }
    }

    /// Forgets those of messages that have gone, and settles every entry that is no longer needed.
    fn sweep(&mut self, lanes: &mut Lanes<'_>) {
        self.by_message.retain(|&(lane, id), _| {
            let summary = lanes.summary(lane);
            // A kept message must take no memory, nor the room for those of waiting ones.
            summary.live.contains(id) && !summary.returns.get(&id).is_some_and(|one| KeptMark::is_mark(one.count))
        });
        self.size = self.by_message.values().map(|stored| stored.map.len() + OVERHEAD).sum();
        let (needed, mut from) = (BTreeSet::from_iter(self.by_message.values().map(|stored| stored.id)), 0);
        for id in needed.into_iter().chain([u64::MAX]) {
            if from < id.min(lanes.summary(Self::LANE).next) {
                lanes.settle(Self::LANE, from..id, Record::UNKNOWN_SIZE);
            }
            from = id.saturating_add(1);
        }
        self.turns_since_sweep = 0;
    }
}

impl<C> WorkQueue<C> {
    /// A sweep looks at them all, so there is one in as many turns as there are annotated messages, or as the queue runs empty.
    #[cold]
    pub(super) fn sweep_annotations(&mut self, lanes: &mut Lanes<'_>, is_empty: bool) {
        let Some(annotations) = self.annotations.as_mut().filter(|annotations| !annotations.is_unread) else { return };
        annotations.turns_since_sweep += 1;
        if is_empty || annotations.turns_since_sweep > annotations.by_message.len() {
            annotations.sweep(lanes);
        }
        self.annotations.take_if(|annotations| annotations.by_message.is_empty());
    }
}
