//! The depths that this node has last heard of for each queue. They outlast a restart.

use std::collections::BTreeMap;

use crate::broker::{Broker, Depths};
use crate::journal::Id;

pub const KEY: &str = "depths";

#[derive(Default)]
pub struct LastKnown {
    /// By the queue's id on this node.
    depths: BTreeMap<Id, Depths>,
    is_changed: bool,
    /// Whether a change should be stored at once, since nobody may tell this node again.
    pub is_urgent: bool,
}

impl LastKnown {
    /// Figures that cannot be read are unknown, which is no reason not to start.
    pub fn restore(broker: &Broker) -> Self {
        Self { depths: broker.metadata(KEY).ok().flatten().unwrap_or_default(), ..Self::default() }
    }

    pub fn of(&self, queue: Id) -> Option<Depths> {
        self.depths.get(&queue).copied()
    }

    /// Returns whether that is news.
    pub fn set(&mut self, queue: Id, depths: Depths) -> bool {
        let is_new = self.depths.insert(queue, depths) != Some(depths);
        self.is_changed |= is_new;
        is_new
    }

    /// Forgets all but the `queues`, and returns the rest to be stored under [`KEY`], unless nothing has changed.
    pub fn take_changes(&mut self, queues: impl Iterator<Item = Id>) -> Option<BTreeMap<Id, Depths>> {
        self.is_urgent = false;
        std::mem::take(&mut self.is_changed).then(|| {
            self.depths = queues.filter_map(|queue| Some((queue, self.of(queue)?))).collect();
            self.depths.clone()
        })
    }
}
