//! The descriptors of segments that have unsynced writes.
//!
//! Linux reports a failed background write to the descriptors that are open at the time. With none open it may evict
//! the inode and forget the error, and a sync through a new descriptor then succeeds. So a segment stays open from a
//! write until the sync that covers it.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::disk::File;

pub struct Descriptor {
    pub file: Box<dyn File>,
    /// Held from the first time that it is kept.
    permit: Option<OwnedSemaphorePermit>,
}

impl Descriptor {
    pub fn new(file: Box<dyn File>) -> Self {
        Self { file, permit: None }
    }

    /// Whether it has writes from before it was last taken.
    pub fn was_kept(&self) -> bool {
        self.permit.is_some()
    }
}

pub struct Descriptors {
    by_segment: Mutex<BTreeMap<u64, Descriptor>>,
    permits: Arc<Semaphore>,
}

impl Descriptors {
    pub fn new(limit: usize) -> Self {
        Self { by_segment: Mutex::default(), permits: Arc::new(Semaphore::new(limit)) }
    }

    /// `None` if the segment has no unsynced writes, or a checkpoint is syncing them.
    pub fn take(&self, segment: u64) -> Option<Descriptor> {
        self.by_segment.lock().remove(&segment)
    }

    /// Keeps a descriptor that has been written through. At the limit, it is synced and closed instead.
    pub fn keep(&self, segment: u64, mut descriptor: Descriptor) -> io::Result<()> {
        descriptor.permit = descriptor.permit.or_else(|| self.permits.clone().try_acquire_owned().ok());
        if descriptor.permit.is_none() {
            return descriptor.file.sync();
        }
        // One that was put back meanwhile is older, and so hears of every error that this one would.
        self.by_segment.lock().entry(segment).or_insert(descriptor);
        Ok(())
    }

    /// For a checkpoint that took a descriptor and failed before it synced it.
    pub fn put_back(&self, segment: u64, descriptor: Descriptor) {
        self.by_segment.lock().insert(segment, descriptor);
    }
}
