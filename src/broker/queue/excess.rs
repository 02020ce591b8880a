//! A restored queue that is over its length limit keeps its messages: until it is back within that limit, what it was
//! restored with serves as its limit. That is stored as a record, so it outlasts a restart and reaches every replica.

use super::{Locked, Queue};
use crate::broker::KeyValue;
use crate::queue::{Excess, Size};

/// A record's name is this and the queue's.
const PREFIX: &str = "restored-excess/";

impl Excess {
    pub fn record_name(queue: &str) -> String {
        format!("{PREFIX}{queue}")
    }

    /// The name of the queue, if this is a record of an excess.
    pub fn queue_of(record: &KeyValue) -> Option<&str> {
        record.name.strip_prefix(PREFIX)
    }

    fn record(&self, queue: &Queue) -> KeyValue {
        // It is plain data, which always has a JSON form.
        let value = serde_json::to_string(self).unwrap_or_default().into();
        let (vhost, name) = (queue.vhost.clone(), Self::record_name(&queue.spec.name));
        KeyValue { vhost, name, holder: None, durable: queue.spec.is_stored(), value }
    }
}

impl Queue {
    /// For a queue that has been filled with so much: the record that lets it keep all of that, if it needs one.
    pub fn excess(&self, stored: Size) -> Option<KeyValue> {
        let limits = self.state.lock().rules.settings().drop_head_limits();
        Excess::new(stored, limits).map(|excess| excess.record(self))
    }

    pub(in crate::broker) fn keep_excess(&self, record: &KeyValue) {
        self.state.lock().rules.common_mut().settings.excess = serde_json::from_str(&record.value).ok();
    }
}

impl Locked<'_> {
    /// Ends the excess once the queue is within its limits, or has been deleted.
    #[cold]
    pub(super) fn review_excess(&mut self) {
        // During recovery the policies, and so the limits, may not be there yet.
        let Some(services) = self.queue.active_services() else { return };
        let limits = self.state.rules.settings().drop_head_limits();
        let mut held = Size::stored(&mut self.turn.lanes);
        for kept in self.state.rules.kept().into_iter().flat_map(|kept| &kept.lanes) {
            held.length = held.length.saturating_sub(kept.ids.len());
            // A guess might end it too early, and that would drop messages.
            held.bytes = held.bytes.saturating_sub(if kept.is_guessed { 0 } else { kept.bytes });
        }
        let has_ended = !self.is_open() || self.is_serving() && !held.exceeds(limits);
        if let Some(excess) = self.state.rules.common_mut().settings.excess.take_if(|_| has_ended) {
            services.discard_soon(excess.record(self.queue));
        }
    }
}
