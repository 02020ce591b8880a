//! About when a channel's deliveries were made. A time for each would keep neighbours from sharing one run.

use crate::message::Millis;

/// In milliseconds.
const SHORTEST_PERIOD: u64 = 1000;
const MOST_PERIODS: usize = 256;

/// Each period's last delivery tag, and its start.
#[derive(Default)]
pub struct DeliveryTimes(Vec<(u64, Millis)>);

impl DeliveryTimes {
    #[inline]
    pub fn note(&mut self, now: Millis, last_tag: u64, unacked: u64) {
        match self.0.last_mut() {
            _ if unacked == 0 => self.0.clear(),
            Some((tag, start)) if *tag == last_tag || now < start.plus(SHORTEST_PERIOD) => *tag = last_tag,
            _ => self.begin_period(now, last_tag),
        }
    }

    fn begin_period(&mut self, now: Millis, last_tag: u64) {
        if self.0.len() == MOST_PERIODS {
            // Of neighbours, the two that are shortest for their age become one.
            let share = |at: &usize| {
                (self.0[at + 2].1.0 - self.0[*at].1.0) * 1024 / now.0.saturating_sub(self.0[*at].1.0).max(1)
            };
            let at = (0..MOST_PERIODS - 2).min_by_key(share).unwrap_or(0);
            self.0[at].0 = self.0.remove(at + 1).0;
        }
        self.0.push((last_tag, self.0.last().map_or(now, |&(_, start)| now.max(start))));
    }

    pub fn of(&self, tag: u64) -> Option<Millis> {
        self.0.get(self.0.partition_point(|&(last, _)| last < tag)).map(|&(_, start)| start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_is_right_to_a_tenth_after_a_day_of_traffic() {
        let mut times = DeliveryTimes::default();
        (1..=20_000).for_each(|tag| times.note(Millis(tag * 4000), tag, 1));
        for tag in [1, 5000, 19_000, 19_990, 20_000] {
            let (age, found) = ((20_000 - tag) * 4000, 80_000_000 - times.of(tag).unwrap().0);
            assert!((age..=age + age / 10).contains(&found), "{tag}: {found}");
        }
    }
}
