//! A shovel's place in a stream. An ack takes nothing out of a stream, so the shovel has to remember what it has moved.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::message::Value;

/// The most unconfirmed offsets that are stored.
const MAX_STORED: usize = 1000;

/// Where to start while no offset is known.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Start {
    /// Where `src-consumer-args` says.
    #[default]
    AsDefined,
    /// The Unix time at which the shovel first consumed. AMQP does not tell which offset `next` stands for.
    Since(u64),
    First,
    NotStream,
}

/// Of a message's body, if that has been read. It tells a stream from another of the same name.
pub type Checksum = Option<u32>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    pub start: Start,
    /// The highest offset that the destination has confirmed.
    confirmed: Option<(u64, Checksum)>,
    /// Delivered, and not yet confirmed.
    unconfirmed: BTreeMap<u64, Checksum>,
}

impl Bookmark {
    pub fn new(start: Start) -> Self {
        Self { start, ..Self::default() }
    }

    /// The first unconfirmed message, or else the last confirmed one. Reading it again shows that the stream is the same.
    pub fn resume_at(&self) -> Option<(u64, Checksum)> {
        let oldest = self.unconfirmed.first_key_value().map(|(&offset, &checksum)| (offset, checksum));
        oldest.into_iter().chain(self.confirmed).min()
    }

    /// The `x-stream-offset` to consume with, in place of the defined one.
    pub fn argument(&self) -> Option<Value> {
        match (self.resume_at(), self.start) {
            (Some((offset, _)), _) => Some(Value::I64(offset as i64)),
            (None, Start::Since(seconds)) => Some(Value::Timestamp(seconds)),
            (None, Start::First) => Some("first".into()),
            (None, Start::AsDefined | Start::NotStream) => None,
        }
    }

    pub fn is_confirmed(&self, offset: u64) -> bool {
        self.confirmed.is_some_and(|(highest, _)| offset <= highest) && !self.unconfirmed.contains_key(&offset)
    }

    pub fn deliver(&mut self, offset: u64, checksum: Checksum) {
        self.unconfirmed.insert(offset, checksum);
    }

    pub fn confirm(&mut self, offset: u64) {
        self.confirmed = self.confirmed.max(self.unconfirmed.remove_entry(&offset));
    }

    /// The stream's retention has removed everything before this offset.
    pub fn forget_before(&mut self, offset: u64) {
        self.unconfirmed = self.unconfirmed.split_off(&offset);
    }

    /// A copy of bounded size. Resuming from it may repeat messages, but skips none.
    pub fn abridged(&self) -> Self {
        let highest = self.confirmed.map_or(0, |(offset, _)| offset);
        let is_short = self.unconfirmed.range(..highest).nth(MAX_STORED).is_none();
        let kept = self.unconfirmed.iter().enumerate();
        let kept = kept.take_while(|&(index, (&offset, _))| index == 0 || is_short && offset < highest);
        Self {
            start: self.start,
            confirmed: self.confirmed.filter(|_| is_short),
            unconfirmed: kept.map(|(_, (&offset, &checksum))| (offset, checksum)).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_bookmark_skips_no_unconfirmed_message() {
        for seed in 0..50 {
            let (mut random, mut bookmark) = (fastrand::Rng::with_seed(seed), Bookmark::default());
            let (count, percent) = (random.u64(1..3000), [0, 50, 99, 100][seed as usize % 4]);
            (0..count).for_each(|offset| bookmark.deliver(offset, None));
            let (confirmed, unconfirmed): (Vec<_>, Vec<_>) = (0..count).partition(|_| random.u8(..100) < percent);
            confirmed.iter().for_each(|&offset| bookmark.confirm(offset));
            let stored = bookmark.abridged();
            let (start, _) = stored.resume_at().unwrap();
            assert!(stored.unconfirmed.len() <= MAX_STORED, "seed {seed}");
            assert!(unconfirmed.iter().all(|&offset| offset >= start && !stored.is_confirmed(offset)), "seed {seed}");
            let repeats = confirmed.iter().any(|&offset| !stored.is_confirmed(offset));
            assert!(!repeats || unconfirmed.len() > MAX_STORED, "seed {seed}");
        }
    }
}
