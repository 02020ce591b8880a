use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::journal::{LaneId, Rows};
use crate::message::Entry;

/// Neighbouring messages of one lane, without their content.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub lane: LaneId,
    pub ids: Range<u64>,
    /// The size of their bodies.
    pub bytes: u64,
}

impl Span {
    pub fn of(lane: LaneId, entry: &Entry<'_>) -> Self {
        Self { lane, ids: entry.id()..entry.id() + 1, bytes: entry.body_size().into() }
    }

    /// Its form in [`Rows`].
    pub fn to_row(&self) -> [u64; 4] {
        [self.lane.to_bits().into(), self.ids.start, self.count(), self.bytes]
    }

    pub fn from_row([lane, start, count, bytes]: [u64; 4]) -> Self {
        Self { lane: LaneId::from_bits(lane as u32), ids: start..start.saturating_add(count), bytes }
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
        self.ids.end = next.ids.end;
        self.bytes += next.bytes;
    }

    /// The bytes are shared out evenly.
    pub fn split_front(&mut self, count: u64) -> Self {
        let bytes = if count == self.count() { self.bytes } else { self.mean_size() * count };
        let front = Self { lane: self.lane, ids: self.ids.start..self.ids.start + count, bytes };
        (self.ids.start, self.bytes) = (front.ids.end, self.bytes - bytes);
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
