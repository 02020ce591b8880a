//! A restored queue that is over its length limit keeps its messages: until it is back within that limit, what it was
//! restored with serves as its limit. That is stored as a record, so it outlasts a restart and reaches every replica.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::spec::arguments::Overflow;
use super::{Locked, Queue, Settings};
use crate::broker::Record;
use crate::journal::Lanes;
use crate::message::Entry;

/// A record's name is this and the queue's.
const PREFIX: &str = "restored-excess/";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Excess {
    length: RaisedLimit,
    bytes: RaisedLimit,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct RaisedLimit {
    /// The queue's limit at the restore. An operator who sets a lower one means it.
    limit: u64,
    restored: u64,
}

impl RaisedLimit {
    fn applied_to(self, limit: u64) -> u64 {
        if limit >= self.limit { limit.max(self.restored) } else { limit }
    }
}

impl Excess {
    pub fn record_name(queue: &str) -> String {
        format!("{PREFIX}{queue}")
    }

    /// The name of the queue, if this is a record of an excess.
    pub fn queue_of(record: &Record) -> Option<&str> {
        record.name.strip_prefix(PREFIX)
    }

    fn record(&self, queue: &Queue) -> Record {
        // It is plain data, which always has a JSON form.
        let value = serde_json::to_string(self).unwrap_or_default().into();
        let (vhost, name) = (queue.vhost.clone(), Self::record_name(&queue.spec.name));
        Record { vhost, name, holder: None, durable: queue.spec.is_stored(), value }
    }
}

/// A number of messages, and the size of their bodies.
#[derive(Clone, Copy)]
pub(super) struct Size {
    pub length: u64,
    pub bytes: u64,
}

impl Size {
    fn stored(lanes: &mut Lanes<'_>) -> Self {
        let lanes = lanes.summaries().filter(|lane| lane.id.holds_messages());
        let (length, bytes) = lanes.fold((0, 0), |sum, lane| (sum.0 + lane.live.len(), sum.1 + lane.live_bytes));
        Self { length, bytes }
    }

    pub fn remove(&mut self, entry: &Entry<'_>) {
        self.length = self.length.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(entry.body_size().into());
    }

    #[inline]
    pub fn exceeds(self, most: Self) -> bool {
        self.length > most.length || self.bytes > most.bytes
    }
}

impl Settings {
    /// The limits that make the queue drop messages, or the largest numbers if it has none.
    #[inline]
    fn drop_head_limits(&self) -> Size {
        let limit = |most: Option<u64>| most.filter(|_| self.overflow == Overflow::DropHead).unwrap_or(u64::MAX);
        Size { length: limit(self.max_length), bytes: limit(self.max_bytes) }
    }

    /// How much the queue holds before it drops its oldest messages.
    #[inline]
    pub(super) fn capacity(&self) -> Size {
        let limits = self.drop_head_limits();
        self.excess.as_ref().map_or(limits, |excess| Size {
            length: excess.length.applied_to(limits.length),
            bytes: excess.bytes.applied_to(limits.bytes),
        })
    }
}

impl Queue {
    /// For a queue that has been filled: the record that lets it keep all its messages, if it needs one.
    pub fn excess(&self) -> Option<Record> {
        let (state, mut lanes) = (self.state.lock(), self.store.lock());
        let (stored, limits) = (Size::stored(&mut lanes), state.rules.settings.drop_head_limits());
        let excess = Excess {
            length: RaisedLimit { limit: limits.length, restored: stored.length },
            bytes: RaisedLimit { limit: limits.bytes, restored: stored.bytes },
        };
        stored.exceeds(limits).then(|| excess.record(self))
    }

    pub(in crate::broker) fn keep_excess(&self, record: &Record) {
        self.state.lock().rules.settings.excess = serde_json::from_str(&record.value).ok();
    }
}

impl Locked<'_> {
    /// Ends the excess once the queue is within its limits, or has been deleted.
    #[cold]
    pub(super) fn review_excess(&mut self) {
        // During recovery the policies, and so the limits, may not be there yet.
        let Some(broker) = self.queue.broker.upgrade().filter(|broker| broker.is_serving()) else { return };
        let limits = self.state.rules.settings.drop_head_limits();
        let has_ended = !self.is_open() || self.is_serving() && !Size::stored(&mut self.turn.lanes).exceeds(limits);
        if let Some(excess) = self.state.rules.settings.excess.take_if(|_| has_ended) {
            // On a task of its own, since the lock on definitions comes before a queue's.
            let record = excess.record(self.queue);
            Arc::clone(&broker).runtime.spawn(async move { broker.discard_record(record) });
        }
    }
}
