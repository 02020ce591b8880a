//! How slow the cluster's disks and links are. Timeouts grow with that, so that they need no setting.

use std::pin::pin;
use std::time::Duration;

use tokio::time::error::Elapsed;
use tokio::time::{Instant, timeout};

use super::Broker;

/// A disk that takes longer for a commit is not slow but broken, and nothing is gained by waiting for it.
const LONGEST_SYNC: Duration = Duration::from_secs(20);
/// How many syncs and round trips a wait allows for. An election and the first commit after it take four, and the
/// commit that is waited for two more. Each may first have to wait for the sync before it.
const STEPS: u32 = 12;
/// How often a wait that has been extended looks at the latency again.
const RECHECK: Duration = Duration::from_secs(1);

impl Broker {
    /// How long this node's next sync should take.
    pub fn sync_latency(&self) -> Duration {
        Some(self.sync_times().expected()).filter(|&time| time < LONGEST_SYNC).unwrap_or_default()
    }

    /// Takes the slowest sync and the longest round trip of the other nodes that can be reached.
    pub fn set_latency_of_others(&self, sync: Duration, round_trip: Duration) {
        *self.latency_of_others.lock() = (sync.min(LONGEST_SYNC), round_trip);
    }

    /// The slowest sync of any node in reach, and the longest round trip.
    pub fn latency(&self) -> Duration {
        let (sync, round_trip) = *self.latency_of_others.lock();
        sync.max(self.sync_latency()) + round_trip
    }

    /// What `limit`, which suits fast disks and links, comes to at present.
    pub fn extended(&self, limit: Duration) -> Duration {
        limit.saturating_add(STEPS * self.latency())
    }

    /// A timeout that is [extended](Self::extended), also by what becomes slow meanwhile.
    pub async fn timeout<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Result<T, Elapsed> {
        let (began, mut work, mut left) = (Instant::now(), pin!(work), limit);
        loop {
            let result = timeout(left, &mut work).await;
            if result.is_ok() {
                return result;
            }
            left = self.extended(limit).saturating_sub(began.elapsed()).min(RECHECK);
            if left.is_zero() {
                return result;
            }
        }
    }
}
