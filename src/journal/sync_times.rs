//! How long the log's commits take, from their first write to the end of their sync.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Copy, Debug, Default)]
pub struct SyncTimes {
    /// How many took up to each of the bounds and more than the one before. The last has the rest.
    pub buckets: [u64; Self::BOUNDS.len() + 1],
    pub sum: Duration,
    /// The longest of the last few.
    pub recent: Duration,
    /// When the one under way began.
    pub(super) began: Option<Instant>,
}

impl SyncTimes {
    /// In seconds.
    pub const BOUNDS: [f64; 12] = [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0];

    pub(super) fn add(&mut self, time: Duration) {
        self.buckets[Self::BOUNDS.partition_point(|&bound| bound < time.as_secs_f64())] += 1;
        self.sum += time;
        self.recent = time.max(self.recent * 3 / 4);
    }

    /// What to expect of the next. A disk that has just become slow shows in the commit that is under way.
    pub fn expected(&self) -> Duration {
        self.began.map_or(self.recent, |began| began.elapsed().max(self.recent))
    }
}
