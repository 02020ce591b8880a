//! What is stored of the broker clock, and where it resumes after a reboot.

use serde::{Deserialize, Serialize};

use super::NOTABLE;
use super::peers::Origin;
use crate::message::Millis;

/// For so many milliseconds after a step, a reboot may bring the wall clock back as it was before.
const RECENT: u64 = 3_600_000;
const MOST_STEPS: usize = 8;

#[derive(Serialize, Deserialize)]
pub struct Saved {
    pub boot: Option<String>,
    /// See [`Clock::at_boot`](crate::message::Clock::at_boot).
    pub at_boot: i64,
    /// When this was stored.
    pub time: Millis,
    pub skew: i64,
    /// The time of each recent step of the wall clock, and the skew before it.
    steps: Vec<(Millis, i64)>,
    pub origin: Origin,
}

impl Saved {
    /// Only the wall clock, which reads `unix`, tells how long the machine was down. Of the skews that it may have now,
    /// this takes the one that makes that time shortest, so that a doubt makes deadlines late and not early.
    pub fn after_boot(before: Option<Self>, boot: Option<String>, unix: u64, last_arrival: Millis) -> Self {
        let Some(before) = before else {
            let time = Millis(unix).max(last_arrival);
            let origin = Origin { set_at: time, not_before: last_arrival, first_start: time };
            return Self { boot, at_boot: 0, time, skew: 0, steps: Vec::new(), origin };
        };
        let last_seen = before.time.max(last_arrival);
        let recent = before.steps.iter().filter(|(time, _)| time.plus(RECENT) > last_seen).map(|&(_, skew)| skew);
        let times = recent.chain([before.skew, 0]).map(|skew| Millis(unix.saturating_add_signed(skew)));
        let time = times.filter(|&time| time >= last_seen).min().unwrap_or(last_seen);
        Self { boot, time, origin: Origin { set_at: time, not_before: last_arrival, ..before.origin }, ..before }
    }

    pub fn update(&mut self, at_boot: i64, now: Millis, skew: i64) {
        self.steps.retain(|(time, _)| time.plus(RECENT) > now);
        if skew.abs_diff(self.skew) >= NOTABLE {
            // The oldest stays, as it tells how the wall clock was before all of them.
            self.steps.truncate(MOST_STEPS - 1);
            self.steps.push((now, self.skew));
        }
        (self.at_boot, self.time, self.skew) = (at_boot, now, skew);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: i64 = 60_000;
    const DAY: i64 = 1440 * MINUTE;
    const STOP: i64 = 20_000 * DAY;

    #[test]
    fn downtime_counts_after_a_reboot_and_no_step_makes_it_longer() {
        // The wall clock is right at first. Each step is how long before the stop, and its error from then on.
        for (case, steps, down, error_at_start, counted) in [
            ("no step", vec![], 5 * DAY, 0, 5 * DAY),
            ("ahead, and it stays so", vec![(MINUTE, DAY)], MINUTE, DAY, MINUTE),
            ("behind, and it stays so", vec![(MINUTE, -DAY)], MINUTE, -DAY, MINUTE),
            ("ahead, and the reboot puts it right", vec![(MINUTE, DAY)], MINUTE, 0, MINUTE),
            ("behind, and the reboot puts it right", vec![(MINUTE, -DAY)], MINUTE, 0, MINUTE),
            ("behind for long, and then put right", vec![(DAY, -DAY)], MINUTE, 0, MINUTE),
            ("the reboot undoes the last step", vec![(DAY, DAY), (MINUTE, -DAY)], MINUTE, DAY, MINUTE),
            ("a step is forgotten in time", vec![(2 * DAY, DAY), (DAY, 0)], 5 * DAY, 0, 5 * DAY),
            ("the reboot sets it back", vec![], MINUTE, -DAY, 0),
        ] {
            let mut saved = Saved::after_boot(None, None, (STOP - 10 * DAY) as u64, Millis(0));
            steps.iter().for_each(|&(ago, error)| saved.update(0, Millis((STOP - ago) as u64), -error));
            let resumed =
                Saved::after_boot(Some(saved), None, (STOP + down + error_at_start) as u64, Millis(STOP as u64));
            assert_eq!(resumed.time.0 as i64 - STOP, counted, "{case}");
        }
    }
}
