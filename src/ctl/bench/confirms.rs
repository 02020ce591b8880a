//! The messages of one publisher that await their confirms.

use std::collections::VecDeque;
use std::ops::Range;

use super::meter::Stamp;

#[derive(Default)]
pub struct Confirms {
    /// 0 if they are off.
    most: usize,
    /// From the oldest that is awaited; `None` for one that has been answered out of order.
    awaited: VecDeque<Option<Stamp>>,
    /// How many came before those.
    settled: u64,
    pub acked: Vec<Stamp>,
    pub nacked: u64,
}

impl Confirms {
    pub fn new(most: usize) -> Self {
        Self { most, ..Self::default() }
    }

    pub fn has_room(&self) -> bool {
        self.most == 0 || self.awaited.len() < self.most
    }

    pub fn expect(&mut self, stamp: Stamp) {
        if self.most > 0 {
            self.awaited.push_back(Some(stamp));
        }
    }

    /// Tags count from 1.
    pub fn settle(&mut self, tag: u64, multiple: bool, is_ack: bool) {
        self.settle_range(if multiple { 0 } else { tag.saturating_sub(1) }..tag, is_ack);
    }

    /// The first message has the number 0.
    pub fn settle_range(&mut self, numbers: Range<u64>, is_ack: bool) {
        let index = |number: u64| number.saturating_sub(self.settled).min(self.awaited.len() as u64) as usize;
        let (start, end) = (index(numbers.start), index(numbers.end));
        let stamps = self.awaited.range_mut(start.min(end)..end).filter_map(Option::take);
        if is_ack {
            self.acked.extend(stamps);
        } else {
            self.nacked += stamps.count() as u64;
        }
        while self.awaited.pop_front_if(|stamp| stamp.is_none()).is_some() {
            self.settled += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn confirms_may_come_out_of_turn_and_twice() {
        let mut confirms = Confirms { most: 4, ..Confirms::default() };
        (1..=4).for_each(|stamp| confirms.expect(stamp));
        confirms.settle(3, false, true);
        confirms.settle(2, false, false);
        assert!(!confirms.has_room());
        confirms.settle(3, true, true);
        confirms.settle(1, false, true);
        assert_eq!((confirms.has_room(), &confirms.acked[..], confirms.nacked), (true, &[3, 1][..], 1));
    }
}
