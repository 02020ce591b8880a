//! Whether a queue's consumers would take messages that another broker has.

use std::sync::Arc;

use tokio::sync::watch;

use super::{Locked, Queue};

impl Queue {
    /// True while this node serves the queue, nothing is ready, and a consumer has room. One with a negative priority
    /// does not count: it is another broker's link, and a pair of queues would pass messages to and fro.
    pub fn watch_demand(self: &Arc<Self>) -> watch::Receiver<bool> {
        self.run(|queue| queue.state.demand.get_or_insert_default().subscribe())
    }
}

impl Locked<'_> {
    pub(super) fn announce_demand(&self) {
        let rules = &self.state.rules;
        let has_room = rules.common().consumers.best_ready_priority().is_some_and(|priority| priority >= 0);
        let is_wanting = self.is_serving() && has_room && rules.ready() == 0;
        let update = |demand: &mut bool| std::mem::replace(demand, is_wanting) != is_wanting;
        self.state.demand.iter().for_each(|demand| _ = demand.send_if_modified(update));
    }
}
