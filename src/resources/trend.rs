//! Whether the free space of a disk falls steadily.

use std::collections::VecDeque;

use crate::message::Millis;

/// In milliseconds: between two samples, and the least and the most that they span.
const INTERVAL: u64 = 2500;
const SHORTEST: u64 = 30_000;
const LONGEST: u64 = 45_000;
/// It must fall in each of so many parts of that time, so that one large file is no trend.
const PARTS: usize = 3;

#[derive(Default)]
pub struct Trend(VecDeque<(Millis, u64)>);

pub struct Decline {
    pub bytes: u64,
    /// In bytes a second.
    pub rate: f64,
}

impl Trend {
    pub fn add(&mut self, now: Millis, free: u64) {
        if self.0.back().is_none_or(|(last, _)| last.plus(INTERVAL) <= now) {
            self.0.retain(|(time, _)| time.plus(LONGEST) >= now);
            self.0.push_back((now, free));
        }
    }

    pub fn decline(&self) -> Option<Decline> {
        let (&(start, first), &(end, last)) = (self.0.front()?, self.0.back()?);
        let free_at = |part: usize| self.0[part * (self.0.len() - 1) / PARTS].1;
        let is_steady = start.plus(SHORTEST) <= end && (0..PARTS).all(|part| free_at(part) > free_at(part + 1));
        is_steady
            .then(|| Decline { bytes: first - last, rate: (first - last) as f64 * 1000.0 / (end.0 - start.0) as f64 })
    }
}
