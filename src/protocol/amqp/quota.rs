//! Shares of something limited, which go back by themselves when they are dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Clones count together.
#[derive(Clone, Debug)]
pub struct Quota {
    pub(super) limit: usize,
    used: Arc<AtomicUsize>,
}

pub struct Share {
    quota: Quota,
    size: usize,
}

impl Quota {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: Arc::default() }
    }

    pub(super) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// An empty share.
    pub(super) fn share(&self) -> Share {
        Share { quota: self.clone(), size: 0 }
    }
}

impl Share {
    /// Returns whether all shares together are within the limit. If they are not, this one is to be dropped.
    #[must_use]
    pub fn resize(&mut self, size: usize) -> bool {
        let change = size.wrapping_sub(std::mem::replace(&mut self.size, size));
        self.quota.used.fetch_add(change, Relaxed).wrapping_add(change) <= self.quota.limit
    }

    pub fn is_alone(&self) -> bool {
        self.quota.used() == self.size
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        _ = self.resize(0);
    }
}
