//! A limit on memory that several parts of a connection draw on.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// In bytes. Clones count together.
#[derive(Clone)]
pub struct Quota {
    limit: usize,
    used: Arc<AtomicUsize>,
}

/// A part of a quota, which is given back when it is dropped.
pub struct Reservation {
    quota: Quota,
    size: usize,
}

impl Quota {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: Arc::default() }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    #[inline]
    pub fn is_exceeded(&self) -> bool {
        self.used() > self.limit
    }

    /// It starts empty.
    pub fn reserve(&self) -> Reservation {
        Reservation { quota: self.clone(), size: 0 }
    }
}

impl Reservation {
    pub(super) fn size(&self) -> usize {
        self.size
    }

    pub(super) fn resize(&mut self, size: usize) {
        self.quota.used.fetch_add(size.wrapping_sub(std::mem::replace(&mut self.size, size)), Relaxed);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}
