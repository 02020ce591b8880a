//! The limits at which a queue drops its oldest messages. A restore may raise them, so that the queue keeps what it
//! was restored with.

use serde::{Deserialize, Serialize};

use super::arguments::{Overflow, Settings};
use crate::journal::Lanes;
use crate::message::Entry;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Excess {
    length: RaisedLimit,
    bytes: RaisedLimit,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct RaisedLimit {
    /// The queue's limit at the restore. An operator who sets a lower one means it.
    limit: u64,
    restored: u64,
}

impl RaisedLimit {
    fn applied_to(self, limit: u64) -> u64 {
        if limit >= self.limit { limit.max(self.restored) } else { limit }
    }
}

impl Excess {
    /// `None` if what is `stored` is within the `limits`.
    pub fn new(stored: Size, limits: Size) -> Option<Self> {
        stored.exceeds(limits).then_some(Self {
            length: RaisedLimit { limit: limits.length, restored: stored.length },
            bytes: RaisedLimit { limit: limits.bytes, restored: stored.bytes },
        })
    }
}

/// A number of messages, and the size of their bodies.
#[derive(Clone, Copy, Default)]
pub struct Size {
    pub length: u64,
    pub bytes: u64,
}

impl Size {
    pub fn stored(lanes: &mut Lanes<'_>) -> Self {
        let lanes = lanes.summaries().filter(|lane| lane.id.holds_messages());
        let (length, bytes) = lanes.fold((0, 0), |sum, lane| (sum.0 + lane.live.len(), sum.1 + lane.live_bytes));
        Self { length, bytes }
    }

    pub fn remove(&mut self, entry: &Entry<'_>) {
        self.length = self.length.saturating_sub(entry.messages());
        self.bytes = self.bytes.saturating_sub(entry.body_size().into());
    }

    #[inline]
    pub fn exceeds(self, most: Self) -> bool {
        self.length > most.length || self.bytes > most.bytes
    }
}

impl Settings {
    /// The limits that make the queue drop messages, or the largest numbers if it has none.
    #[inline]
    pub fn drop_head_limits(&self) -> Size {
        let limit = |most: Option<u64>| most.filter(|_| self.overflow == Overflow::DropHead).unwrap_or(u64::MAX);
        Size { length: limit(self.max_length), bytes: limit(self.max_bytes) }
    }

    /// How much the queue holds before it drops its oldest messages.
    #[inline]
    pub fn capacity(&self) -> Size {
        let limits = self.drop_head_limits();
        self.excess.as_ref().map_or(limits, |excess| Size {
            length: excess.length.applied_to(limits.length),
            bytes: excess.bytes.applied_to(limits.bytes),
        })
    }
}
