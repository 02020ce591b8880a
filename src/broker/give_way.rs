//! Messages that are kept for a rewind give way before the disk alarm would block publishers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::monitor::Reclaim;
use super::queue::Queue;
use super::state::Broker;
use crate::events::{Class, Event};
use crate::message::Millis;

/// With this much room above the limit, nothing gives way.
const AMPLE_ROOM: u64 = 2 << 30;
/// Below that, kept messages may take this many times the room that is left.
const RATIO: u64 = 3;
/// In milliseconds: between two looks at the queues, and until the disk has back what they have let go.
const INTERVAL: u64 = 250;
const FREED_WITHIN: u64 = 3000;

impl Broker {
    /// Whether there is too little even without the kept messages. Until those have gone, publishers only wait as they do
    /// for a disk that is behind.
    pub(super) fn is_short_of_disk(&self, free: u64, limit: u64) -> bool {
        // With publishers held back, the log would never grow long enough for its checkpoint.
        if free < limit {
            self.journal.shorten_log();
        }
        let state = &mut *self.monitor.reclaim.lock();
        let reclaimable = self.reclaim_kept(state, free, limit);
        // An alarm stays until the room is there. Only an alarm holds back the publishers on other nodes.
        let is_short = free.saturating_add(if self.monitor.own.borrow().disk { 0 } else { reclaimable }) < limit
            || self.is_clustered() && free < limit / 2;
        let is_pausing = free < limit && !is_short;
        match (std::mem::replace(&mut state.is_pausing, is_pausing), is_pausing) {
            (false, true) => _ = self.monitor.pauses.fetch_add(1, Relaxed),
            (true, false) => _ = self.monitor.pauses.fetch_sub(1, Relaxed),
            _ => {}
        }
        if is_pausing || !state.released.is_empty() {
            self.watch_resources();
        }
        is_short
    }

    /// Has queues give way if the disk is short. Returns how many bytes it has yet to get back from them, or can.
    fn reclaim_kept(&self, state: &mut Reclaim, free: u64, limit: u64) -> u64 {
        let now = Millis::now();
        state.released.retain(|&(time, _)| now < time.plus(FREED_WITHIN));
        let coming: u64 = state.released.iter().map(|(_, bytes)| bytes).sum();
        if free >= limit.saturating_add(AMPLE_ROOM) {
            return 0;
        } else if now < state.looked_at.plus(INTERVAL) {
            return state.kept + coming;
        }
        let queues = self.vhosts().into_iter().flat_map(|vhost| vhost.queues());
        let keeping = Vec::from_iter(queues.map(|queue| (queue.kept_on_disk(), queue)).filter(|&(bytes, _)| bytes > 0));
        let kept = keeping.iter().map(|(bytes, _)| bytes).sum();
        (state.looked_at, state.kept) = (now, kept);
        if kept > (free + coming).saturating_sub(limit) * RATIO {
            // One busy queue must not cost the others what little they keep.
            let mean = kept / keeping.len() as u64;
            for (bytes, queue) in keeping.into_iter().filter(|&(bytes, _)| bytes >= mean) {
                state.kept -= bytes / 2;
                state.released.push((now, bytes / 2));
                self.runtime.spawn(give_way(queue));
            }
        }
        kept + coming
    }
}

async fn give_way(queue: Arc<Queue>) {
    if let (Ok(count @ 1..), Some(services)) = (queue.give_way().await, queue.services.upgrade()) {
        let event = Event::new("queue.rewind.shortened").of(&queue.vhost, &queue.spec.name).affecting(count);
        services.events().record(Class::Node, event.because("the disk is short of room"));
    }
}
