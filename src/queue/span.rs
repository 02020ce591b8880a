//! Runs of neighbouring messages.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::journal::{LaneId, Lanes, Record, Rows};
use crate::message::Entry;

/// Neighbouring messages of one lane, without their content.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub lane: LaneId,
    pub ids: Range<u64>,
    /// The size of their bodies.
    pub bytes: u64,
    pub sizing: Sizing,
}

/// What a span's bytes tell of its messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Sizing {
    /// They are of one size, so the size of any part is known too.
    Equal,
    /// Only the sum is known.
    Mixed,
    Estimated,
}

impl Span {
    pub fn of(lane: LaneId, entry: &Entry<'_>) -> Self {
        Self::one(lane, entry.id(), entry.body_size().into())
    }

    pub fn one(lane: LaneId, id: u64, bytes: u64) -> Self {
        Self { lane, ids: id..id + 1, bytes, sizing: Sizing::Equal }
    }

    /// No messages yet, for those from `id` on to be added.
    pub fn starting_at(lane: LaneId, id: u64) -> Self {
        Self { lane, ids: id..id, bytes: 0, sizing: Sizing::Mixed }
    }

    pub fn estimated(lane: LaneId, ids: Range<u64>, mean_size: u64) -> Self {
        Self { lane, bytes: mean_size * (ids.end - ids.start), ids, sizing: Sizing::Estimated }
    }

    /// Those of its messages that have these ids. The bytes are shared out evenly.
    pub fn part(&self, ids: Range<u64>) -> Self {
        if ids == self.ids {
            return self.clone();
        }
        let sizing = if self.sizing == Sizing::Equal { Sizing::Equal } else { Sizing::Estimated };
        Self { sizing, ..Self::estimated(self.lane, ids, self.mean_size()) }
    }

    /// Removes the messages for good.
    #[inline]
    pub fn settle(&self, lanes: &mut Lanes<'_>) {
        let bytes = if self.sizing == Sizing::Estimated { Record::UNKNOWN_SIZE } else { self.bytes };
        lanes.settle(self.lane, self.ids.clone(), bytes);
    }

    /// Its form in [`Rows`].
    pub fn to_row(&self) -> [u64; 4] {
        [u64::from(self.lane.to_bits()) << 2 | self.sizing as u64, self.ids.start, self.count(), self.bytes]
    }

    pub fn from_row([lane, start, count, bytes]: [u64; 4]) -> Self {
        let sizing = [Sizing::Equal, Sizing::Mixed].get(lane as usize & 3).copied().unwrap_or(Sizing::Estimated);
        Self { lane: LaneId::from_bits((lane >> 2) as u32), ids: start..start.saturating_add(count), bytes, sizing }
    }

    pub fn count(&self) -> u64 {
        self.ids.end - self.ids.start
    }

    pub fn mean_size(&self) -> u64 {
        self.bytes / self.count().max(1)
    }

    pub fn is_followed_by(&self, next: &Self) -> bool {
        self.lane == next.lane && self.ids.end == next.ids.start
    }

    pub fn absorb(&mut self, next: &Self) {
        let is_same_size =
            u128::from(self.bytes) * u128::from(next.count()) == u128::from(next.bytes) * u128::from(self.count());
        self.sizing = self.sizing.max(next.sizing).max(if is_same_size { Sizing::Equal } else { Sizing::Mixed });
        self.ids.end = next.ids.end;
        self.bytes += next.bytes;
    }

    pub fn split_front(&mut self, count: u64) -> Self {
        let front = self.part(self.ids.start..self.ids.start + count);
        (self.ids.start, self.bytes, self.sizing) = (front.ids.end, self.bytes - front.bytes, front.sizing);
        front
    }
}

/// A list of spans, at a few bytes for each.
#[derive(Default)]
pub struct Spans {
    rows: Rows<4>,
    /// It is packed once the next does not continue it.
    last: Option<Span>,
    messages: u64,
}

impl Spans {
    pub fn messages(&self) -> u64 {
        self.messages
    }

    /// Neighbours of one size become one span.
    pub fn push(&mut self, span: Span) {
        self.messages += span.count();
        match &mut self.last {
            Some(last) if last.is_followed_by(&span) && last.mean_size() == span.mean_size() => last.absorb(&span),
            last => last.replace(span).into_iter().for_each(|done| self.rows.push(done.to_row())),
        }
    }

    pub fn drain(self) -> impl Iterator<Item = Span> {
        Rows::read(self.rows.into_bytes()).map(Span::from_row).chain(self.last)
    }
}

impl Extend<Span> for Spans {
    fn extend<I: IntoIterator<Item = Span>>(&mut self, spans: I) {
        spans.into_iter().for_each(|span| self.push(span));
    }
}
