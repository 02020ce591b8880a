//! The times that the journal holds. They are on the broker clock, but a backup has them on the wall clock, since the
//! node that restores it has a broker clock of its own.

use super::record::Record;
use crate::message::{Clock, Millis, Stamp};

impl Record {
    pub fn on_wall_clock(&self) -> Self {
        let skew = Clock::skew();
        self.clone().with_times(|stamp| stamp.on_wall_clock(skew), -skew)
    }

    pub fn on_broker_clock(self) -> Self {
        let (skew, now) = (Clock::skew(), Millis::now());
        self.with_times(|stamp| stamp.on_broker_clock(skew, now), skew)
    }

    fn with_times(mut self, stamp: impl Fn(Stamp) -> Stamp, shift: i64) -> Self {
        // 0 stands for no due time.
        let due = |due: u64| if due == 0 { 0 } else { due.saturating_add_signed(shift).max(1) };
        match &mut self {
            Self::Enqueue { entries, .. } => *entries = entries.with_times(stamp, due),
            Self::Return { returns, .. } => returns.due.0 = due(returns.due.0),
            _ => {}
        }
        self
    }
}
