//! Room in the log for a large batch, made sure of before any queue takes it.
//!
//! The log is written in order. A record that the disk has no room for would hold up all that follow it, and among
//! those are the acks and deletions that would make room.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::engine::Engine;
use super::store::Store;

/// Held until the batch's records have been appended, from when the log counts them itself.
pub struct Claim {
    engine: Arc<Engine>,
    bytes: usize,
}

impl Store {
    /// `None` if the disk has no room for `bytes` more of log, beside all that is on its way there.
    pub fn claim(&self, bytes: usize) -> Option<Claim> {
        Claim::new(&self.engine, bytes)
    }
}

impl Claim {
    pub(super) fn new(engine: &Arc<Engine>, bytes: usize) -> Option<Self> {
        let claim = Self { engine: engine.clone(), bytes };
        let Engine { claimed, log, reserve, disk, .. } = &**engine;
        let pending = claimed.fetch_add(bytes, Relaxed) + bytes + log.unsynced_bytes();
        reserve.could_log(&**disk, pending as u64).then_some(claim)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.engine.claimed.fetch_sub(self.bytes, Relaxed);
    }
}
