//! Messages that come from another broker's queue, and go straight into this one.

use std::sync::Arc;

use crate::broker::queue::{Counts, Queue};
use crate::broker::{Batch, Outcome};
use crate::exception::Exception;
use crate::message::Message;
use crate::queue::QueueType;

impl Queue {
    /// How many more messages, and bytes, it takes before it refuses any or drops its oldest: `u64::MAX` where it has
    /// no limit. Asking counts as use.
    pub async fn room(self: &Arc<Self>) -> Result<(u64, u64), Exception> {
        Ok(self.room_beside(&self.touch().await?))
    }

    pub(super) fn room_beside(&self, counts: &Counts) -> (u64, u64) {
        let state = self.state.lock();
        let settings = state.rules.settings();
        let left = |limit: Option<u64>, used| {
            // A stream's limit is how much of its past it keeps.
            limit.filter(|_| self.kind != QueueType::Stream).map_or(u64::MAX, |limit| limit.saturating_sub(used))
        };
        let used = (counts.messages() - counts.unacked, counts.bytes - counts.unacked_bytes());
        (left(settings.max_length, used.0), left(settings.max_bytes, used.1))
    }

    /// After how many milliseconds without use it is deleted.
    pub fn expires(&self) -> Option<u64> {
        self.state.lock().rules.settings().expires
    }

    /// No exchange sees them, so they keep their own exchange and keys.
    pub fn receive<'m>(self: &Arc<Self>, messages: impl Iterator<Item = Message<'m>>) -> Outcome {
        let mut batch = Batch::default();
        messages.for_each(|message| batch.put(self, &message));
        batch.flush()
    }
}
