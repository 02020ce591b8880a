//! How far a restore or a migration has come.

use std::sync::atomic::AtomicU64;

/// In messages.
#[derive(Default)]
pub struct Progress {
    pub done: AtomicU64,
    pub total: AtomicU64,
}
