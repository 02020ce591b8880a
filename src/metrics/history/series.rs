//! One subject's history, and its values at any time.

use serde::{Deserialize, Serialize};

use super::row::{Levels, Row};
use crate::message::Millis;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub end: Millis,
    /// In milliseconds.
    pub length: u64,
    pub row: Row,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Series {
    /// Oldest first.
    pub(super) steps: Vec<Step>,
    /// What holds if there are no steps.
    pub(super) current: Option<Levels>,
}

impl Series {
    /// For a queue that several nodes have served in turn.
    pub fn merge(&mut self, other: Self) {
        self.current = self.current.or(other.current);
        self.steps.extend(other.steps);
        self.steps.sort_by_key(|step| step.end);
    }

    /// `None` if they are not known.
    pub fn levels_at(&self, time: Millis) -> Option<Levels> {
        match self.steps.partition_point(|step| step.end <= time) {
            0 => self.steps.first().map_or(self.current, |first| first.row.before),
            passed => Some(self.steps[passed - 1].row.after),
        }
    }

    /// How much `count` has come to by each of these times, which rise. A long step is taken to have had an even rate.
    pub fn totals(&self, times: &[Millis], count: impl Fn(&Row) -> u64) -> Vec<u64> {
        let (mut steps, mut total) = (self.steps.iter().peekable(), 0u64);
        let total_at = |&time: &Millis| {
            while let Some(passed) = steps.next_if(|step| step.end <= time) {
                total = total.saturating_add(count(&passed.row));
            }
            let part = |step: &&Step| {
                let share = step.length.saturating_sub(step.end.0 - time.0) as f64 / step.length.max(1) as f64;
                (count(&step.row) as f64 * share) as u64
            };
            total.saturating_add(steps.peek().map_or(0, part))
        };
        times.iter().map(total_at).collect()
    }
}
