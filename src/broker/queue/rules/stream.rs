//! A stream's consumers: each reads the one lane from a place of its own, and takes nothing out of it.

use super::Turn;
use super::roster::Roster;
use crate::broker::queue::delivery::Annotation;
use crate::broker::queue::span::Span;
use crate::broker::queue::spec::arguments::interval;
use crate::broker::queue::{Delivery, Event};
use crate::journal::{LaneId, Lanes, Read};
use crate::message::{Entries, Millis, Value};

/// Where a consumer starts: `x-stream-offset`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Offset {
    Id(u64),
    /// The messages that were published together last.
    Last,
    Next,
    Time(Millis),
}

impl Offset {
    pub fn new(value: &Value, now: Millis) -> Result<Self, String> {
        let offset = match (value, value.as_str()) {
            (_, Some("first")) => Some(Self::Id(0)),
            (_, Some("last")) => Some(Self::Last),
            (_, Some("next")) => Some(Self::Next),
            (_, Some(ago)) => interval(ago).map(|ago| Self::Time(Millis(now.0.saturating_sub(ago)))),
            // A time still to come means the end, so that a client whose clock is ahead misses nothing.
            (Value::Timestamp(seconds), _) if *seconds > now.seconds() => Some(Self::Next),
            (Value::Timestamp(seconds), _) => Some(Self::Time(Millis::from_unix_millis(seconds * 1000))),
            _ => value.as_integer().map(|id| Self::Id(id.try_into().unwrap_or(0))),
        };
        offset.ok_or_else(|| "expected first, last, next, a number, a timestamp or an interval such as 1h".into())
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    pub next: u64,
    /// Earlier messages are stepped over.
    since: Millis,
}

#[derive(Default)]
pub struct Stream {
    /// The id after the last message, and the first id of the last batch.
    pub end: u64,
    last_batch: u64,
    /// Consumers see only what is on disk, so a crash cannot give an offset that they saw to another message.
    pub synced: u64,
}

impl Stream {
    pub const LANE: LaneId = LaneId::new(0, true);

    pub fn recover(lanes: &mut Lanes<'_>) -> Self {
        let end = lanes.summaries().find(|lane| lane.id == Self::LANE).map_or(0, |lane| lane.next);
        Self { end, last_batch: end.saturating_sub(1), synced: end }
    }

    pub fn cursor(&self, lanes: &mut Lanes<'_>, offset: Offset) -> Cursor {
        let (next, since) = match offset {
            Offset::Id(id) => (id, Millis(0)),
            Offset::Last => (self.last_batch, Millis(0)),
            Offset::Next => (self.end, Millis(0)),
            Offset::Time(time) => (lanes.seek(Self::LANE, time), time),
        };
        Cursor { next, since }
    }

    pub fn serve(&mut self, turn: &mut Turn<'_>, roster: &mut Roster, unacked: &mut u64) {
        let end = turn.lanes.summary(Self::LANE).next;
        if end > self.end {
            self.last_batch = std::mem::replace(&mut self.end, end);
        }
        for id in roster.ready() {
            while let Some(member) = roster.member(id).filter(|member| member.cursor.next < self.synced) {
                match turn.lanes.read(Self::LANE, member.cursor.next) {
                    Read::GoneUntil(next) => member.cursor.next = next,
                    Read::Page(entries) if self.serve_page(turn, roster, id, &entries, unacked) => {}
                    Read::Page(_) | Read::Loading => break,
                }
            }
        }
        roster.drop_unready();
    }

    /// Returns whether the consumer can take more.
    fn serve_page(
        &self,
        turn: &mut Turn<'_>,
        roster: &mut Roster,
        id: u64,
        entries: &Entries,
        unacked: &mut u64,
    ) -> bool {
        let Some(Cursor { next, since }) = roster.member(id).map(|member| member.cursor) else { return false };
        let (mut span, mut offsets, mut ready) = (Span::starting_at(Self::LANE, next), 0..0, true);
        for entry in entries.iter().take_while(|entry| entry.id() < self.synced) {
            if entry.stamp().time() < since {
                (span.ids, offsets) =
                    (entry.id() + 1..entry.id() + 1, offsets.end + entry.span()..offsets.end + entry.span());
                continue;
            } else if !ready || entry.id() != span.ids.end {
                break;
            }
            let admitted;
            (admitted, ready) = roster.offer(id, &entry);
            if admitted {
                span.ids.end += 1;
                offsets.end += entry.span();
            }
        }
        let Some(member) = roster.member(id) else { return false };
        // An id that its page lacks is stepped over.
        member.cursor.next = span.ids.end.max(next + u64::from(ready));
        if span.count() > 0 {
            *unacked += span.count();
            let (entries, annotation) = (entries.slice(offsets), Annotation::StreamOffset);
            let delivery = Delivery { entries, span, redelivered: false, annotation, epoch: 0 };
            turn.effects.push(Event::Deliver(member.consumer.clone(), delivery));
        }
        ready
    }
}
