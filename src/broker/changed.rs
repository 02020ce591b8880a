//! The queues that have changed since their history was last recorded.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::queue::Queue;
use crate::journal::Id;

#[derive(Default)]
pub struct ChangedQueues {
    /// `None` while nobody follows them. A queue that has been deleted cannot be upgraded.
    queues: Mutex<Option<BTreeMap<Id, Weak<Queue>>>>,
    pub(super) any: Notify,
}

impl ChangedQueues {
    pub(super) fn add(&self, id: Id, queue: Weak<Queue>) {
        if let Some(queues) = &mut *self.queues.lock() {
            queues.insert(id, queue);
            self.any.notify_one();
        }
    }

    /// At first all count as changed.
    pub(super) fn follow(&self, all: impl FnOnce() -> Vec<Arc<Queue>>) {
        self.queues.lock().get_or_insert_default();
        let all = all();
        if let Some(queues) = &mut *self.queues.lock() {
            all.iter().for_each(|queue| _ = queues.entry(queue.id).or_insert_with(|| Arc::downgrade(queue)));
        }
    }

    pub(super) fn take(&self) -> BTreeMap<Id, Weak<Queue>> {
        // Whatever has asked for this is dealt with now.
        self.any.notified().now_or_never();
        self.queues.lock().as_mut().map(std::mem::take).unwrap_or_default()
    }
}
