//! How long a requeued message waits before it is delivered again.

use super::arguments::MAX_TTL;
use crate::message::Millis;
use crate::queue::delivery::Settlement;

/// `x-delayed-retry-type`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RetryType {
    Disabled,
    All,
    Failed,
    Returned,
}

/// The `x-delayed-retry` arguments. Times are in milliseconds.
#[derive(Clone, Debug, PartialEq)]
pub struct Backoff {
    pub kind: RetryType,
    pub min: u64,
    pub max: u64,
    /// Without one the wait grows linearly.
    pub multiplier: Option<f64>,
}

impl Default for Backoff {
    fn default() -> Self {
        Self { kind: RetryType::All, min: 1000, max: MAX_TTL as u64, multiplier: None }
    }
}

impl Backoff {
    /// When a message that has come back `count` times may go out again, unless that is at once.
    pub fn due(&self, now: Millis, settlement: Settlement, count: u32) -> Option<Millis> {
        let waits = match self.kind {
            RetryType::Disabled => false,
            RetryType::All => true,
            RetryType::Failed => settlement == Settlement::Requeue,
            RetryType::Returned => settlement == Settlement::Return,
        };
        waits.then(|| self.due_after(now, count))?
    }

    /// The same, whatever the settlement was.
    pub fn due_after(&self, now: Millis, count: u32) -> Option<Millis> {
        let factor = self.multiplier.map_or(count.into(), |multiplier| multiplier.powf(f64::from(count) - 1.0));
        let wait = ((self.min as f64 * factor) as u64).min(self.max);
        // Messages that fail at about the same time share a due time, and so one range in memory and on disk.
        let grain = (wait / 128).clamp(1, 1000);
        // The clock has left out a part of this millisecond.
        (wait > 0).then(|| Millis(now.plus(wait + 1).0.next_multiple_of(grain)))
    }
}
