//! Messages that come in: whether each is taken, and into which lane.

use super::dispatch::Taker;
use super::ready::Order;
use super::schedule::Schedule;
use super::stream::Stream;
use super::window::{Novelty, Window};
use super::{Reason, Rules, Turn};
use crate::broker::queue::QueueType;
use crate::broker::queue::excess::Size;
use crate::broker::queue::span::Span;
use crate::broker::queue::spec::arguments::Overflow;
use crate::journal::{LaneId, Record};
use crate::message::{Entry, Millis};
use crate::metrics::DropReason;

#[derive(Clone, Copy, PartialEq)]
pub enum Admission {
    Taken,
    /// Confirmed and dropped.
    Duplicate,
    Refused,
    /// Refused, but stored to be dead-lettered.
    Doomed,
}

impl Admission {
    pub fn is_refused(self) -> bool {
        matches!(self, Self::Refused | Self::Doomed)
    }

    pub fn is_stored(self) -> bool {
        matches!(self, Self::Taken | Self::Doomed)
    }
}

/// Whether the message's source keeps it if it is refused: an operator has redriven it, or it comes with the time at
/// which it was due here.
fn is_offered_again(entry: &Entry<'_>) -> bool {
    entry.is_redriven() || entry.message().due.is_some()
}

impl Rules {
    /// Adds messages, which come to about `coming` bytes, and tells `refused` the index of each that does not fit.
    pub fn enqueue<'e>(
        &mut self,
        turn: &mut Turn<'_>,
        entries: impl Iterator<Item = Entry<'e>>,
        mut coming: usize,
        mut refused: impl FnMut(usize),
    ) {
        self.keep_time(turn);
        // A waiting consumer would have had each message as it came, before any of a higher priority.
        let mut order = if self.ready.len == 0 { Order::Arrival } else { Order::Priority };
        let limited = self.settings.max_length.is_some() || self.settings.max_bytes.is_some();
        let choosy = limited || self.window.is_some();
        for (index, entry) in entries.enumerate() {
            let (lane, bytes) = (self.lane_for(&entry, turn.now), u64::from(entry.body_size()));
            if limited && self.is_full(&entry, (0, 0)) {
                self.catch_up(turn, &mut order);
            }
            let admission = if choosy { self.admit(turn, lane, &entry, (0, 0)) } else { Admission::Taken };
            if admission.is_refused() {
                refused(index);
            }
            if admission.is_stored() {
                // Neighbours seldom share a lane of a schedule, and each would set room aside for all.
                let id = turn.lanes.append(lane, &entry, turn.now, if self.schedule.is_some() { 0 } else { coming });
                if admission == Admission::Doomed {
                    self.kill(turn, Span::one(lane, id, bytes), Reason::MaxLength);
                } else {
                    self.line_up(lane, id, &entry, turn.now);
                }
            }
            coming = coming.saturating_sub(entry.span());
        }
        if let Some(window) = &mut self.window {
            window.store(|ids| turn.lanes.append(Window::LANE, ids, turn.now, 0));
        }
        self.catch_up(turn, &mut order);
    }

    /// Decides about a message for `lane`, with this many, of this size, on their way in. Its id is remembered if it
    /// is taken, and the caller then has the window [store](Window::store) it.
    pub fn admit(&mut self, turn: &mut Turn<'_>, lane: LaneId, entry: &Entry<'_>, coming: (u64, u64)) -> Admission {
        let admission = self.decide(turn, lane, entry, coming);
        // What the broker itself has brought stays where it was, or is counted there.
        if admission == Admission::Refused && !is_offered_again(entry) && !entry.message().moved {
            self.count_drops(turn.now, DropReason::Refused, 1);
        }
        admission
    }

    fn decide(&mut self, turn: &mut Turn<'_>, lane: LaneId, entry: &Entry<'_>, coming: (u64, u64)) -> Admission {
        let overflows = self.overflows(entry, coming);
        let dies = overflows
            && self.settings.overflow == Overflow::RejectPublishDlx
            && !is_offered_again(entry)
            && !self.is_backed_up();
        let refusal = if dies { Admission::Doomed } else { Admission::Refused };
        let Some(window) = &mut self.window else { return if overflows { refusal } else { Admission::Taken } };
        match window.screen(entry) {
            Novelty::Duplicate => {
                window.duplicates += 1;
                turn.note_duplicate(entry);
                Admission::Duplicate
            }
            Novelty::Full => Admission::Refused,
            Novelty::New(_) if overflows => refusal,
            Novelty::New(id) => {
                id.into_iter().for_each(|id| window.remember(id, turn.now, lane.durable()));
                Admission::Taken
            }
        }
    }

    #[inline]
    fn line_up(&mut self, lane: LaneId, id: u64, entry: &Entry<'_>, arrival: Millis) {
        if let Some(schedule) = &mut self.schedule {
            return schedule.push(lane, entry, arrival);
        }
        if self.ready.push(lane, id, entry.body_size().into()) {
            self.head_expires = Millis(0);
        }
        self.expiring |= entry.ttl().is_some();
    }

    /// Adds messages that a majority of replicas has. Those that are `doomed` did not fit when they were published.
    pub fn take_committed(
        &mut self,
        turn: &mut Turn<'_>,
        record: Record,
        mut doomed: impl FnMut(LaneId, &Entry<'_>) -> bool,
    ) {
        self.keep_time(turn);
        let mut refused = Vec::new();
        turn.lanes.apply(record, |lane, entry| match doomed(lane, entry) {
            true => refused.push(Span::of(lane, entry)),
            false if lane == Window::LANE => {}
            false => self.line_up(lane, entry.id(), entry, entry.stamp().time()),
        });
        refused.into_iter().for_each(|span| self.kill(turn, span, Reason::MaxLength));
        // As if each had come alone, a waiting consumer has it before one of a higher priority that came later.
        self.run(turn, Order::Priority, Taker::Consumers);
    }

    fn catch_up(&mut self, turn: &mut Turn<'_>, order: &mut Order) {
        if *order == Order::Arrival && self.ready.has_several_priorities() {
            self.run(turn, Order::Arrival, Taker::Consumers);
        }
        self.run(turn, Order::Priority, Taker::Consumers);
        *order = if self.ready.len == 0 { Order::Arrival } else { Order::Priority };
    }

    #[inline]
    pub fn lane_for(&self, entry: &Entry<'_>, now: Millis) -> LaneId {
        let settings = &self.settings;
        match settings.kind {
            _ if settings.delays => Schedule::lane_for(entry, now, settings.stored),
            QueueType::Classic => {
                LaneId::new(entry.priority().min(settings.max_priority), settings.stored && entry.persistent())
            }
            QueueType::Quorum => LaneId::new((entry.priority() > 4).into(), true),
            QueueType::Stream => Stream::LANE,
        }
    }

    #[inline]
    fn exceeds(&self, length: u64, bytes: u64) -> bool {
        self.settings.max_length.is_some_and(|max| length > max)
            || self.settings.max_bytes.is_some_and(|max| bytes > max)
    }

    /// With this many messages, of this size, on their way in.
    fn is_full(&self, entry: &Entry<'_>, coming: (u64, u64)) -> bool {
        let parts =
            [self.backlog(), self.retrying(), self.limited_dead_letters(), coming, (1, entry.body_size().into())];
        self.exceeds(parts.iter().map(|part| part.0).sum(), parts.iter().map(|part| part.1).sum())
    }

    /// A redriven message pushes no other out: it can stay where it is.
    fn overflows(&self, entry: &Entry<'_>, coming: (u64, u64)) -> bool {
        (self.refuses_at_limit() || entry.is_redriven() && !self.is_stream()) && self.is_full(entry, coming)
    }

    fn refuses_at_limit(&self) -> bool {
        self.settings.overflow != Overflow::DropHead || self.is_backed_up()
    }

    /// Whether the message would be refused, if each of those on their way in had an id of its own.
    pub fn would_refuse(&self, entry: &Entry<'_>, coming: (u64, u64)) -> bool {
        let lacks_room = |window: &Window| match window.screen(entry) {
            Novelty::Full => true,
            Novelty::New(Some(_)) => window.len() + coming.0 >= window.settings.max_ids,
            Novelty::New(None) | Novelty::Duplicate => false,
        };
        self.overflows(entry, coming) || self.window.as_deref().is_some_and(lacks_room)
    }

    /// Whether the message would be refused even if the queue were empty.
    pub fn never_takes(&self, entry: &Entry<'_>) -> bool {
        self.refuses_at_limit() && self.exceeds(1, entry.body_size().into())
    }

    #[inline]
    pub(super) fn is_over_limit(&self) -> bool {
        self.must_drop(self.ready.len, self.ready.sure_bytes())
    }

    /// `bytes` must be no estimate.
    #[inline]
    pub(super) fn must_drop(&self, length: u64, bytes: u64) -> bool {
        Size { length, bytes }.exceeds(self.settings.capacity())
    }
}
