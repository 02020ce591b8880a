//! A queue's handle on its messages.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;

use super::engine::Engine;
use super::format::Id;
use super::lanes::Lanes;
use super::queue_store::QueueStore;

pub struct Store {
    pub(super) engine: Arc<Engine>,
    pub(super) queue_store: Arc<QueueStore>,
}

impl Store {
    pub(super) fn open(engine: &Arc<Engine>, id: Id, label: String) -> Self {
        let store = Self { queue_store: engine.queue_store(id), engine: engine.clone() };
        let label = store.queue_store.label.get_or_init(|| label);
        let lost = std::mem::take(&mut store.lock().contents.lost);
        if lost > 0 {
            tracing::error!(queue = label, messages = lost, "messages were lost to damage in the log");
        }
        store
    }

    pub fn lock(&self) -> Lanes<'_> {
        self.queue_store.lock(&self.engine)
    }

    /// Marks a body that is about to go to several queues. They must be given the result.
    pub fn share(&self, body: Bytes) -> Bytes {
        self.engine.bodies.share(body)
    }

    pub fn is_shared(&self, body: &Bytes) -> bool {
        self.engine.bodies.is_shared(body)
    }

    /// The bytes of messages that are in RAM.
    pub fn memory(&self) -> usize {
        self.queue_store.memory.load(Ordering::Relaxed)
    }

    /// The same for a sum over stores, which counts a shared body once. `counted` gathers the bodies' addresses.
    pub fn memory_beyond(&self, counted: &mut HashSet<usize>) -> usize {
        let (locked, mut memory) = (self.lock(), 0);
        for lane in locked.contents.lanes.iter() {
            let repeated = lane.large_bodies().filter(|body| !counted.insert(body.as_ptr().addr()));
            memory += lane.memory().saturating_sub(repeated.map(<[u8]>::len).sum());
        }
        memory
    }
}
