//! Which of two nodes' broker clocks the other follows. Replicas share stamps, so they must share a clock.

use serde::{Deserialize, Serialize};

use crate::message::Millis;

/// Clocks that are this close, in milliseconds, are left alone.
const TOLERANCE: u64 = 10;
/// Clocks that were set within this many milliseconds of each other are equally old.
const SAME_AGE: u64 = 60_000;

/// Where a clock has its time from. A node that follows another takes this over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin {
    /// When it was last set by a wall clock, which is at the first start after a boot.
    pub set_at: Millis,
    /// When the last message had come before that.
    pub not_before: Millis,
    pub first_start: Millis,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ClockReading {
    pub now: Millis,
    pub origin: Origin,
}

impl ClockReading {
    fn age(&self) -> u64 {
        self.now.0.saturating_sub(self.origin.set_at.0)
    }

    /// `theirs` may be up to `delay` milliseconds old.
    pub fn yields_to(&self, theirs: &Self, delay: u64) -> bool {
        if self.origin == theirs.origin {
            // This one has run slow, or its virtual machine was paused.
            self.now.plus(TOLERANCE) < theirs.now
        } else if self.now < theirs.origin.not_before {
            true
        } else if theirs.now.plus(delay) < self.origin.not_before {
            false
        } else if self.age().abs_diff(theirs.age()) > SAME_AGE {
            // The one that has run for longer owes less to a wall clock.
            self.age() < theirs.age()
        } else {
            // The earlier one makes nothing early.
            theirs.origin < self.origin
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: u64 = 3_600_000;
    const NOW: u64 = 500_000 * HOUR;

    fn clock(now: u64, age: u64, not_before: u64) -> ClockReading {
        let origin = Origin { set_at: Millis(now - age), not_before: Millis(not_before), first_start: Millis(0) };
        ClockReading { now: Millis(now), origin }
    }

    #[test]
    fn of_two_clocks_just_the_worse_one_yields() {
        for (case, better, worse) in [
            ("rebooted, and ahead", clock(NOW, HOUR, 0), clock(NOW + HOUR, 0, 0)),
            ("rebooted, and behind", clock(NOW, HOUR, 0), clock(NOW - 2 * HOUR, 0, 0)),
            ("both rebooted, and one is ahead", clock(NOW, 0, 0), clock(NOW + HOUR, 5000, 0)),
            ("older, but behind the other's messages", clock(NOW, 0, NOW - 1), clock(NOW - HOUR, HOUR, 0)),
            ("paused", clock(NOW, HOUR, 0), clock(NOW - 500, HOUR - 500, 0)),
        ] {
            assert!(worse.yields_to(&better, 1) && !better.yields_to(&worse, 1), "{case}");
        }
        assert!(!clock(NOW, HOUR, 0).yields_to(&clock(NOW + 5, HOUR + 5, 0), 1));
    }
}
