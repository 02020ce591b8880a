//! A stream: each consumer reads the one lane from a place of its own. Only age and size remove messages.

use std::collections::VecDeque;

use super::common::{Admission, Common};
use super::consumers::{Consumer, Cursor, Member};
use super::delivery::{Annotation, Delivery, Settlement};
use super::ready::{Order, Ready};
use super::selection::{Candidates, Filtering, Selection};
use super::span::{Sizing, Span};
use super::spec::arguments::{Settings, interval};
use super::spec::excess::Size;
use super::tracking::{Tracked, Tracking};
use super::turn::{Reason, Turn};
use crate::journal::{LaneId, Lanes, Position, Read, Record};
use crate::message::{Entries, Entry, Millis, Value};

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

pub const STREAM_LANE: LaneId = LaneId::new(0, true);

pub struct Stream<C> {
    pub common: Common<C>,
    pub retained: Ready,
    /// When the oldest message expires. Zero if that has to be looked up.
    head_expires: Millis,
    /// The id after the last message, and the first id of the last batch or chunk.
    pub end: u64,
    pub last_batch: u64,
    pub tracking: Option<Box<Tracking>>,
    /// Consumers see only what is on disk, so a crash cannot give an offset that they saw to another message.
    pub synced: u64,
    /// Later ends, oldest first, each with the position at which it is on disk.
    unsynced: VecDeque<(Position, u64)>,
    /// For the caller to take and filter. Each comes back through [`Stream::take_selection`].
    pub candidates: Vec<Candidates<C>>,
}

impl<C: Consumer> Stream<C> {
    pub fn recover(common: Common<C>, lanes: &mut Lanes<'_>) -> Self {
        let end = lanes.summaries().find(|lane| lane.id == STREAM_LANE).map_or(0, |lane| lane.next);
        let (retained, last_batch) = (Ready::recover(lanes), end.saturating_sub(1));
        let (tracking, candidates) = (Tracking::unread(lanes), Vec::new());
        let (head_expires, unsynced) = (Millis(0), VecDeque::new());
        Self { common, retained, head_expires, end, last_batch, tracking, synced: end, unsynced, candidates }
    }

    /// Notes that all messages so far are on disk at `logged`, and shows consumers those that are by now.
    pub fn reveal(&mut self, lanes: &mut Lanes<'_>, logged: Position, is_synced: impl Fn(Position) -> bool) {
        let end = lanes.summary(STREAM_LANE).next;
        if end > self.unsynced.back().map_or(self.synced, |&(_, end)| end) {
            self.unsynced.push_back((logged, end));
        }
        while let Some((_, end)) = self.unsynced.pop_front_if(|(position, _)| is_synced(*position)) {
            self.synced = end;
        }
    }

    /// Where all of its messages are on disk, unless consumers can see them all.
    pub fn awaited_position(&self) -> Option<Position> {
        self.unsynced.back().map(|&(position, _)| position)
    }

    /// How many of its messages consumers could not see if the rules ran now.
    pub fn hidden(&self, is_synced: impl Fn(Position) -> bool) -> u64 {
        let safe = self.unsynced.iter().take_while(|&&(position, _)| is_synced(position)).last();
        let visible = safe.map_or(self.synced, |&(_, end)| end);
        self.retained.within(STREAM_LANE, visible..self.end.max(visible)).map(|ids| ids.end - ids.start).sum()
    }

    pub fn configure(&mut self, settings: Settings) {
        self.common.configure(settings);
        self.head_expires = Millis(0);
    }

    pub fn enqueue<'e>(
        &mut self,
        turn: &mut Turn<'_, C>,
        entries: impl Iterator<Item = Entry<'e>>,
        mut coming: usize,
        mut refused: impl FnMut(usize),
    ) {
        self.common.advance_clock(turn);
        for (index, entry) in entries.enumerate() {
            let cut = self.without_repeats(&entry);
            let entry = cut.iter().flat_map(Entries::iter).next().unwrap_or(entry);
            match self.admit(turn, &entry) {
                Admission::Taken => self.retain(turn.lanes.append(STREAM_LANE, &entry, turn.now, coming), &entry),
                Admission::Duplicate => {}
                Admission::Refused | Admission::DeadLettered => refused(index),
            }
            coming = coming.saturating_sub(entry.span());
        }
        self.common.store_ids(turn);
        if let Some(tracking) = &mut self.tracking {
            tracking.store(|entry| Some(turn.lanes.append(Tracking::LANE, entry, turn.now, 0)));
        }
    }

    /// What is new of a chunk that its publisher has sent in part before. It takes the chunk's place.
    #[inline]
    pub fn without_repeats(&self, entry: &Entry<'_>) -> Option<Entries> {
        let (tracking, chunk) = (self.tracking.as_ref()?, entry.chunk()?);
        let ((first, last), highest) = (chunk.publishing_ids()?, tracking.get(Tracked::Sequence, chunk.name)?);
        (first..last).contains(&highest).then(|| chunk.after(highest).finish(chunk.stream))
    }

    #[inline]
    pub fn admit(&mut self, turn: &mut Turn<'_, C>, entry: &Entry<'_>) -> Admission {
        let Some(chunk) = entry.chunk() else { return self.common.admit(turn, STREAM_LANE, entry, Admission::Taken) };
        match chunk.name {
            [] if chunk.messages > 0 => Admission::Taken,
            _ => self.tracking.get_or_insert_default().admit(&chunk),
        }
    }

    pub fn take_committed(&mut self, turn: &mut Turn<'_, C>, record: Record, mut each: impl FnMut(LaneId, &Entry<'_>)) {
        self.common.advance_clock(turn);
        turn.lanes.apply(record, |lane, entry| {
            each(lane, entry);
            if lane == STREAM_LANE {
                self.retain(entry.id(), entry);
            } else if let Some(tracking) = self.tracking.as_mut().filter(|_| lane == Tracking::LANE) {
                tracking.note_entry(entry.id(), entry);
            }
        });
    }

    #[inline]
    fn retain(&mut self, id: u64, entry: &Entry<'_>) {
        if self.retained.push_run(STREAM_LANE, id, entry.messages(), entry.body_size().into()) {
            self.head_expires = Millis(0);
        }
        if entry.is_chunk() {
            self.last_batch = id;
        }
    }

    pub fn advance(&mut self, turn: &mut Turn<'_, C>) {
        self.common.advance_clock(turn);
        if self.retained.measure(&mut turn.lanes)
            && turn.lanes.summaries().any(|lane| lane.estimated && lane.id == STREAM_LANE)
        {
            turn.lanes.correct_size(STREAM_LANE, self.retained.bytes);
        }
        self.tracking.iter_mut().for_each(|tracking| tracking.settle_outdated(&mut turn.lanes));
        self.trim(turn);
        self.serve(turn);
    }

    /// Drops the messages that are too old, and then the oldest for as long as the stream is too large.
    fn trim(&mut self, turn: &mut Turn<'_, C>) {
        while self.retained.len > 0 {
            let settings = &self.common.settings;
            let mut left = Size { length: self.retained.len, bytes: self.retained.sure_bytes() };
            let may_expire = settings.message_ttl.is_some() && self.head_expires <= turn.now;
            if !may_expire && !left.exceeds(settings.capacity()) {
                return;
            }
            self.head_expires = Millis(0);
            let Some(head) = self.retained.head(&mut turn.lanes, Order::Arrival) else { return };
            let (mut span, mut shared_reason) = (Span::starting_at(STREAM_LANE, head.ids.start), None);
            for entry in head.entries.run_within(head.ids.clone()) {
                let deadline = settings.deadline(&entry);
                if deadline > turn.now && !left.exceeds(settings.capacity()) {
                    self.head_expires = deadline;
                    break;
                }
                let reason = if deadline <= turn.now { Reason::Expired } else { Reason::MaxLength };
                if *shared_reason.get_or_insert(reason) != reason {
                    break;
                }
                span.absorb(&Span {
                    ids: entry.id()..entry.end(),
                    sizing: Sizing::Mixed,
                    ..Span::of(STREAM_LANE, &entry)
                });
                left.remove(&entry);
            }
            let Some(reason) = shared_reason else { return };
            self.retained.remove(&span);
            turn.note_death(&span, reason);
            self.common.count_drops(turn.now, reason.into(), span.count());
            span.settle(&mut turn.lanes);
        }
    }

    /// An unknown head is being fetched, and its arrival runs the rules.
    pub fn next_due(&self) -> Option<Millis> {
        Some(self.head_expires).filter(|&at| self.retained.len > 0 && at != Millis(0) && at != Millis::NEVER)
    }

    /// A settlement gives credit, and removes nothing.
    pub fn settle(&mut self, turn: &mut Turn<'_, C>, consumer: Option<&C>, span: &Span, settlement: Settlement) {
        self.common.unacked = self.common.unacked.saturating_sub(span.count());
        if let Some(consumer) = consumer {
            self.common.consumers.credit(consumer.terms().id, span.count());
        }
        turn.note_settlement(span, settlement);
    }

    pub fn cursor(&self, lanes: &mut Lanes<'_>, offset: Offset) -> Cursor {
        let (next, since) = match offset {
            Offset::Id(id) => (id, Millis(0)),
            Offset::Last => (self.last_batch, Millis(0)),
            Offset::Next => (self.end, Millis(0)),
            Offset::Time(time) => (lanes.seek(STREAM_LANE, time), time),
        };
        Cursor { next, since, filtering: Filtering::Idle }
    }

    pub fn take_selection(&mut self, consumer: u64, selection: Selection) {
        if let Some(Member { cursor, .. }) = self.common.consumers.member(consumer)
            && matches!(cursor.filtering, Filtering::Awaited)
        {
            cursor.filtering = Filtering::Selected(Box::new(selection));
        }
    }

    fn serve(&mut self, turn: &mut Turn<'_, C>) {
        let end = turn.lanes.summary(STREAM_LANE).next;
        if end > self.end {
            self.last_batch = self.last_batch.max(std::mem::replace(&mut self.end, end));
        }
        for id in self.common.consumers.ready() {
            self.serve_consumer(turn, id);
        }
        self.common.consumers.drop_unready();
    }

    /// Until it is at the end, or has to wait for credit, for a page or for its filter.
    fn serve_consumer(&mut self, turn: &mut Turn<'_, C>, id: u64) {
        while let Some(Member { consumer, cursor, .. }) = self.common.consumers.member(id) {
            let until = cursor.filtering.skip(&mut cursor.next).unwrap_or(self.synced);
            if cursor.next >= self.synced || matches!(cursor.filtering, Filtering::Awaited) {
                return;
            }
            let unpacked = cursor.filtering.unpacked_from(cursor.next);
            let needs_filter = consumer.is_filtered() && matches!(cursor.filtering, Filtering::Idle);
            match unpacked.map_or_else(|| turn.lanes.read(STREAM_LANE, cursor.next), Read::Page) {
                Read::GoneUntil(next) => cursor.next = next,
                Read::Page(page) if needs_filter || page.iter().next().is_some_and(|first| first.is_chunk()) => {
                    cursor.filtering = Filtering::Awaited;
                    self.candidates.push(Candidates { consumer: consumer.clone(), page, ids: cursor.next..until });
                }
                Read::Page(page) if self.serve_page(turn, id, &page, until) => {}
                Read::Page(_) | Read::Loading => return,
            }
        }
    }

    /// Gives out the messages before `until`. Returns whether the consumer can take more.
    fn serve_page(&mut self, turn: &mut Turn<'_, C>, id: u64, entries: &Entries, until: u64) -> bool {
        let Common { consumers, unacked, .. } = &mut self.common;
        let Some(&Cursor { next, since, .. }) = consumers.member(id).map(|member| &member.cursor) else { return false };
        let (mut span, mut offsets, mut ready) = (Span::starting_at(STREAM_LANE, next), 0..0, true);
        for entry in entries.iter().take_while(|entry| entry.id() < until && !entry.is_chunk()) {
            if entry.stamp().time() < since {
                (span.ids, offsets) =
                    (entry.id() + 1..entry.id() + 1, offsets.end + entry.span()..offsets.end + entry.span());
                continue;
            } else if !ready || entry.id() != span.ids.end {
                break;
            }
            let admitted;
            (admitted, ready) = consumers.offer(id, &entry);
            if admitted {
                span.ids.end += 1;
                offsets.end += entry.span();
            }
        }
        let Some(member) = consumers.member(id) else { return false };
        // An id that its page lacks is stepped over.
        member.cursor.next = span.ids.end.max(next + u64::from(ready));
        if span.count() > 0 {
            *unacked += if member.consumer.terms().no_ack { 0 } else { span.count() };
            let (entries, annotation) = (entries.slice(offsets), Annotation::StreamOffset);
            let delivery = Delivery { entries, span, redelivered: false, annotation, epoch: 0 };
            turn.deliveries.push((member.consumer.clone(), delivery));
        }
        ready
    }
}
