//! Messages that come in: whether each is taken, and into which lane.

use super::WorkQueue;
use super::annotations::Annotations;
use super::dispatch::Taker;
use crate::journal::{LaneId, Record};
use crate::message::{Entry, Millis};
use crate::queue::common::{Admission, is_offered_again};
use crate::queue::consumers::Consumer;
use crate::queue::deduplication::IdCache;
use crate::queue::ready::Order;
use crate::queue::span::Span;
use crate::queue::spec::QueueType;
use crate::queue::spec::arguments::Overflow;
use crate::queue::spec::excess::Size;
use crate::queue::turn::{Reason, Turn};

impl<C: Consumer> WorkQueue<C> {
    /// Adds messages, which come to about `coming` bytes, and tells `refused` the index of each that does not fit.
    pub fn enqueue<'e>(
        &mut self,
        turn: &mut Turn<'_, C>,
        entries: impl Iterator<Item = Entry<'e>>,
        mut coming: usize,
        mut refused: impl FnMut(usize),
    ) {
        self.advance_clock(turn);
        // A waiting consumer would have had each message as it came, before any of a higher priority.
        let mut order = if self.ready.len == 0 { Order::Arrival } else { Order::Priority };
        let limited = self.common.settings.max_length.is_some() || self.common.settings.max_bytes.is_some();
        let needs_admission = limited || self.common.id_cache.is_some();
        if !needs_admission {
            self.take_all(turn, entries, coming);
            return self.dispatch_now(turn, &mut order);
        }
        for (index, entry) in entries.enumerate() {
            let (lane, bytes) = (self.lane_for(&entry), u64::from(entry.body_size()));
            if limited && self.is_full(&entry, (0, 0)) {
                self.dispatch_now(turn, &mut order);
            }
            let admission = self.admit(turn, lane, &entry, (0, 0));
            if admission.is_refused() {
                refused(index);
            }
            if admission.is_stored() {
                let id = turn.lanes.append(lane, &entry, turn.now, coming);
                if admission == Admission::DeadLettered {
                    self.dead_letter(turn, Span::one(lane, id, bytes), Reason::MaxLength);
                } else {
                    self.push_ready(lane, id, &entry);
                }
            }
            coming = coming.saturating_sub(entry.span());
        }
        self.common.store_ids(turn);
        self.dispatch_now(turn, &mut order);
    }

    /// Neighbours that go to the same lane are added as one run.
    fn take_all<'e>(
        &mut self,
        turn: &mut Turn<'_, C>,
        mut entries: impl Iterator<Item = Entry<'e>>,
        mut coming: usize,
    ) {
        let mut next = entries.next();
        while let Some(first) = &next {
            let (lane, mut bytes, mut expiring) = (self.lane_for(first), 0, false);
            let mut appender = turn.lanes.appender(lane, turn.now);
            let start = appender.next_id();
            while let Some(entry) = next.filter(|entry| self.lane_for(entry) == lane) {
                appender.append(&entry, coming);
                (bytes, expiring) = (bytes + u64::from(entry.body_size()), expiring || entry.ttl().is_some());
                (coming, next) = (coming.saturating_sub(entry.span()), entries.next());
            }
            if self.ready.push_run(lane, start, appender.next_id() - start, bytes) {
                self.head_expires = Millis(0);
            }
            self.expiring |= expiring;
        }
    }

    /// Decides about a message for `lane`, with this many, of this size, on their way in.
    pub fn admit(&mut self, turn: &mut Turn<'_, C>, lane: LaneId, entry: &Entry<'_>, coming: (u64, u64)) -> Admission {
        let dead_letters_refused = self.common.settings.overflow == Overflow::RejectPublishDlx;
        let by_limits = match self.overflows(entry, coming) {
            false => Admission::Taken,
            true if dead_letters_refused && !is_offered_again(entry) && !self.is_backed_up() => Admission::DeadLettered,
            true => Admission::Refused,
        };
        self.common.admit(turn, lane, entry, by_limits)
    }

    #[inline]
    fn push_ready(&mut self, lane: LaneId, id: u64, entry: &Entry<'_>) {
        if self.ready.push(lane, id, entry.body_size().into()) {
            self.head_expires = Millis(0);
        }
        self.expiring |= entry.ttl().is_some();
    }

    /// Adds messages that a majority of replicas has. One that `was_refused` at its publish is dead-lettered.
    pub fn take_committed(
        &mut self,
        turn: &mut Turn<'_, C>,
        record: Record,
        mut was_refused: impl FnMut(LaneId, &Entry<'_>) -> bool,
    ) {
        self.advance_clock(turn);
        let mut refused = Vec::new();
        turn.lanes.apply(record, |lane, entry| match was_refused(lane, entry) {
            true => refused.push(Span::of(lane, entry)),
            false if lane == IdCache::LANE => {}
            // So that a sweep finds it, even if its message has gone.
            false if lane == Annotations::LANE => _ = self.annotations.get_or_insert_default(),
            false => self.push_ready(lane, entry.id(), entry),
        });
        refused.into_iter().for_each(|span| self.dead_letter(turn, span, Reason::MaxLength));
        // As if each had come alone, a waiting consumer has it before one of a higher priority that came later.
        self.run(turn, Order::Priority, Taker::Consumers);
    }

    fn dispatch_now(&mut self, turn: &mut Turn<'_, C>, order: &mut Order) {
        if *order == Order::Arrival && self.ready.has_several_priorities() {
            self.run(turn, Order::Arrival, Taker::Consumers);
        }
        self.run(turn, Order::Priority, Taker::Consumers);
        *order = if self.ready.len == 0 { Order::Arrival } else { Order::Priority };
    }

    #[inline]
    pub fn lane_for(&self, entry: &Entry<'_>) -> LaneId {
        let settings = &self.common.settings;
        if settings.kind == QueueType::Quorum {
            LaneId::new((entry.priority() > 4).into(), true)
        } else {
            LaneId::new(entry.priority().min(settings.max_priority), settings.stored && entry.persistent())
        }
    }

    #[inline]
    fn exceeds(&self, length: u64, bytes: u64) -> bool {
        self.common.settings.max_length.is_some_and(|max| length > max)
            || self.common.settings.max_bytes.is_some_and(|max| bytes > max)
    }

    /// With this many messages, of this size, on their way in.
    fn is_full(&self, entry: &Entry<'_>, coming: (u64, u64)) -> bool {
        let parts =
            [self.backlog(), self.retrying(), self.limited_dead_letters(), coming, (1, entry.body_size().into())];
        self.exceeds(parts.iter().map(|part| part.0).sum(), parts.iter().map(|part| part.1).sum())
    }

    /// A redriven message pushes no other out: it can stay where it is.
    pub fn overflows(&self, entry: &Entry<'_>, coming: (u64, u64)) -> bool {
        (self.refuses_at_limit() || entry.is_redriven()) && self.is_full(entry, coming)
    }

    fn refuses_at_limit(&self) -> bool {
        self.common.settings.overflow != Overflow::DropHead || self.is_backed_up()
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
        Size { length, bytes }.exceeds(self.common.settings.capacity())
    }
}
