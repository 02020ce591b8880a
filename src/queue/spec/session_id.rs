//! Names a client's session, which may own a queue.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

/// Never used twice while the process lives. Each process starts somewhere else, so it serves throughout a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SessionId(pub u64);

impl SessionId {
    pub fn unique() -> Self {
        static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| (getrandom::u64().unwrap_or_default() >> 12).into());
        Self(NEXT.fetch_add(1, Relaxed))
    }
}
