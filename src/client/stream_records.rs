//! What listings say of a stream connection's publishers and subscriptions. The connection counts here as it works.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use crate::broker::Queue;
use crate::metrics::Meter;

/// As listings name it.
pub const STREAM_PROTOCOL: &str = "stream";

/// By the ids that the client has chosen.
#[derive(Clone, Default)]
pub struct StreamRecords {
    pub publishers: BTreeMap<u8, Arc<PublisherRecord>>,
    pub subscriptions: BTreeMap<u8, Arc<SubscriptionRecord>>,
}

pub struct PublisherRecord {
    pub stream: Arc<Queue>,
    /// Empty if it is not deduplicated.
    pub name: String,
    /// These count publishing ids, of which a sub-batch has one.
    pub published: Meter,
    pub confirmed: Meter,
    pub errored: Meter,
}

pub struct SubscriptionRecord {
    pub stream: Arc<Queue>,
    pub properties: BTreeMap<String, String>,
    /// For a single active consumer: its group, and the stream's place in its super stream.
    pub group: Option<String>,
    pub partition: Option<u64>,
    pub consumed: Meter,
    /// In chunks.
    pub credit: AtomicU32,
    /// Whether it reads, and the offset that it reads next.
    pub is_active: AtomicBool,
    pub position: AtomicU64,
}

impl SubscriptionRecord {
    /// How many messages it has yet to be sent. `None` while it does not read.
    pub fn lag(&self) -> Option<u64> {
        let (is_active, position) = (self.is_active.load(Relaxed), self.position.load(Relaxed));
        let readable = self.stream.readable().filter(|_| is_active)?;
        Some(readable.end.saturating_sub(position.max(readable.start)))
    }
}
