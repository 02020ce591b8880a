//! Pending dead letters: messages that have died, and stay in their lanes until their move is made.
//!
//! Each is marked as dead where its lane keeps delivery counts. So the mark is logged, replicated and backed up as they
//! are, and after a restart or a change of leader a dead letter is still one.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::task::{Poll, ready};

use serde::{Deserialize, Serialize};

use super::WorkQueue;
use crate::journal::{IdSet, LaneId, Lanes, Read, Returns};
use crate::message::{Entries, Stamp};
use crate::metrics::DropReason;
use crate::queue::consumers::Consumer;
use crate::queue::kept::{Departure, KeptMark};
use crate::queue::ready::{Head, Order, Ready};
use crate::queue::span::{Span, Spans};
use crate::queue::spec::arguments::Overflow;
use crate::queue::turn::{Reason, Turn};

/// The order of death is kept for this many runs of messages, 512 KiB. Later ones leave in their order of arrival.
const MAX_ORDERED: usize = if cfg!(test) { 8 } else { 16_384 };

/// Why the first pending dead letter cannot leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Obstacle {
    /// The queue no longer has a dead-letter exchange.
    NoExchange,
    NoRoute,
    TargetFull,
    Unreachable,
    PluginFailed,
}

/// What a lane stores about a dead letter in place of its delivery count: a flag in the top bit, and the reason.
#[derive(Clone, Copy)]
pub struct DeathMark(pub Reason);

impl DeathMark {
    /// No live message's delivery count is higher.
    pub const MAX_COUNT: u32 = u32::MAX >> 1;
    const REASONS: [Reason; 4] = [Reason::Rejected, Reason::Expired, Reason::MaxLength, Reason::DeliveryLimit];

    pub fn encode(self) -> Returns {
        let reason = Self::REASONS.iter().position(|&reason| reason == self.0).unwrap_or(0) as u32;
        Returns { count: !Self::MAX_COUNT | reason, ..Returns::default() }
    }

    /// `None` for a live message's delivery count, and for a kept message's mark.
    pub fn decode(count: u32) -> Option<Self> {
        (count > Self::MAX_COUNT && !KeptMark::is_mark(count))
            .then_some(Self(Self::REASONS[count as usize % Self::REASONS.len()]))
    }
}

/// Neighbours that died for one reason.
pub struct Page {
    pub span: Span,
    pub entries: Entries,
    pub reason: Reason,
}

/// Those that are being offered to other queues. They are still pending.
#[derive(Default)]
struct Offered {
    /// Each lane that has any, with the id after the highest.
    lanes: BTreeMap<LaneId, (IdSet, u64)>,
    /// So many runs at the front of the order of death have no others.
    runs: usize,
}

impl Offered {
    /// The first run among `ids` that is not being offered.
    fn first_gap(&self, lane: LaneId, ids: Range<u64>) -> Option<Range<u64>> {
        match self.lanes.get(&lane) {
            Some((offered, _)) => offered.gaps(ids).next(),
            None => Some(ids),
        }
    }

    fn contains(&self, lane: LaneId, id: u64) -> bool {
        self.lanes.get(&lane).is_some_and(|(offered, _)| offered.contains(id))
    }
}

#[derive(Default)]
pub struct DeadLetters {
    pub(super) pending: Ready,
    /// The first to die, in that order. Some of them may have left `pending`.
    order: VecDeque<Span>,
    /// Whether some are missing from `order`. No later ones may then be added to it.
    unordered: bool,
    offered: Offered,
    /// What the last offer met.
    pub obstacle: Option<Obstacle>,
    /// Whether any offer has failed since there were last none pending.
    backed_up: bool,
}

impl DeadLetters {
    /// Takes the marked messages out of `ready`.
    pub(super) fn recover(lanes: &mut Lanes<'_>, ready: &mut Ready) -> Option<Box<Self>> {
        let mut pending = Ready::default();
        for summary in lanes.summaries() {
            let mean_size = summary.live_bytes / summary.live.len().max(1);
            let marked = summary.returns.iter().filter(|(_, returns)| DeathMark::decode(returns.count).is_some());
            for ids in marked.flat_map(|(ids, _)| summary.live.within(ids)) {
                let parts = ready.extract(&Span::estimated(summary.id, ids, mean_size));
                parts.into_iter().for_each(|part| pending.put_back(part));
            }
        }
        (pending.len > 0).then(|| Box::new(Self { pending, unordered: true, backed_up: true, ..Self::default() }))
    }

    /// How many there are, and the size of their bodies.
    pub fn size(&self) -> (u64, u64) {
        (self.pending.len, self.pending.bytes)
    }

    pub fn holds(&self, lane: LaneId, id: u64) -> bool {
        self.pending.first_within(lane, id..id + 1).is_some()
    }

    pub fn is_offering(&self) -> bool {
        !self.offered.lanes.is_empty()
    }

    pub(super) fn add(&mut self, lanes: &mut Lanes<'_>, span: Span, reason: Reason) {
        lanes.set_returns(span.lane, span.ids.clone(), DeathMark(reason).encode());
        self.unordered |= self.order.len() >= MAX_ORDERED;
        match self.order.back_mut() {
            _ if self.unordered => {}
            Some(last) if last.is_followed_by(&span) => {
                last.absorb(&span);
                self.offered.runs = self.offered.runs.min(self.order.len() - 1);
            }
            _ => self.order.push_back(span.clone()),
        }
        self.pending.put_back(span);
    }

    /// Takes out those of `span` that are pending, and returns them.
    pub fn remove(&mut self, span: &Span) -> Vec<Span> {
        let parts = self.pending.extract(span);
        self.reset_if_empty();
        parts
    }

    /// For an operator. Returns false if the message is not pending, or is being offered.
    pub(super) fn take_out(&mut self, span: &Span) -> bool {
        !self.is_offered(span) && !self.remove(span).is_empty()
    }

    /// Undoes [`DeadLetters::take_out`].
    pub(super) fn put_back(&mut self, span: Span) {
        self.pending.put_back(span);
    }

    /// Empties the `chosen` lanes, and returns what was in them.
    pub(super) fn purge(&mut self, chosen: impl Fn(LaneId) -> bool) -> Spans {
        let spans = self.pending.take(chosen);
        self.reset_if_empty();
        spans
    }

    fn reset_if_empty(&mut self) {
        if self.pending.len == 0 {
            let offered = Offered { runs: 0, ..std::mem::take(&mut self.offered) };
            *self = Self { offered, ..Self::default() };
        }
    }

    pub(super) fn is_offered(&self, span: &Span) -> bool {
        self.offered.contains(span.lane, span.ids.start)
    }

    /// Up to `most` of the next that are not being offered yet. [`DeadLetters::end_offer`] must follow. Pending while
    /// they are fetched from disk.
    pub fn begin_offer(&mut self, lanes: &mut Lanes<'_>, most: u64) -> Poll<Option<Page>> {
        let page = ready!(self.front(lanes, |count, _| count < most));
        if let Some(Page { span, .. }) = &page {
            let (offered, end) = self.offered.lanes.entry(span.lane).or_default();
            offered.insert(span.ids.clone());
            *end = span.ids.end.max(*end);
        }
        Poll::Ready(page)
    }

    pub fn end_offer(&mut self, pages: &[Page], obstacle: Option<Obstacle>) {
        for Page { span, .. } in pages {
            self.offered.lanes.entry(span.lane).and_modify(|(offered, _)| _ = offered.remove(span.ids.clone()));
        }
        self.offered.lanes.retain(|_, (offered, _)| !offered.is_empty());
        self.offered.runs = 0;
        self.obstacle = obstacle.filter(|_| self.pending.len > 0);
        self.backed_up |= self.obstacle.is_some();
    }

    /// The first one, and those behind it in its page for as long as `more` holds of the count and size so far.
    fn front(&mut self, lanes: &mut Lanes<'_>, more: impl Fn(u64, u64) -> bool) -> Poll<Option<Page>> {
        loop {
            let Some(Head { lane, entries, ids, until, .. }) = ready!(self.head(lanes)) else {
                return Poll::Ready(None);
            };
            let marked = lanes.summary(lane).returns.overlapping(&ids).next().filter(|(run, _)| run.start <= ids.start);
            let (end, reason) = marked
                .and_then(|(marked, returns)| Some((marked.end.min(ids.end), DeathMark::decode(returns.count)?.0)))
                .unwrap_or((ids.start + 1, Reason::Rejected));
            let (mut span, mut size) = (Span::starting_at(lane, ids.start), 0);
            for (id, entry) in (ids.start..end).zip(entries.iter()) {
                let is_wanted = size == 0 || entry.stamp() <= until && more(span.count(), span.bytes);
                if id != entry.id() || !is_wanted || !self.holds(lane, id) {
                    break;
                }
                span.absorb(&Span::of(lane, &entry));
                size += entry.span();
            }
            if size > 0 {
                return Poll::Ready(Some(Page { span, entries: entries.slice(0..size), reason }));
            }
            // The journal has reported it as lost to damage.
            self.remove(&Span::estimated(lane, ids.start..ids.start + 1, 0));
        }
    }

    /// The first run among `ids` that is pending, and is not being offered.
    fn first_free(&self, lane: LaneId, ids: Range<u64>) -> Option<Range<u64>> {
        self.pending.within(lane, ids).find_map(|run| self.offered.first_gap(lane, run))
    }

    /// `None` if they turn out to have been lost to damage.
    fn read(&mut self, lanes: &mut Lanes<'_>, lane: LaneId, ids: Range<u64>) -> Poll<Option<Head>> {
        match lanes.read(lane, ids.start) {
            Read::Loading => Poll::Pending,
            Read::GoneUntil(next) => {
                self.remove(&Span::estimated(lane, ids.start..next.max(ids.start + 1), 0));
                Poll::Ready(None)
            }
            Read::Page(entries) => {
                self.pending.measure_page(lane, &entries);
                Poll::Ready(Some(Head { lane, entries, ids, until: Stamp::MAX, unseen: false }))
            }
        }
    }

    /// The first that are not being offered.
    fn head(&mut self, lanes: &mut Lanes<'_>) -> Poll<Option<Head>> {
        while let Some(Span { lane, ids, .. }) = self.order.get(self.offered.runs).cloned() {
            if let Some(ids) = self.first_free(lane, ids.clone()) {
                if let Some(head) = ready!(self.read(lanes, lane, ids)) {
                    return Poll::Ready(Some(head));
                }
            } else if self.offered.runs == 0 && self.pending.first_within(lane, ids).is_none() {
                self.order.pop_front();
            } else {
                self.offered.runs += 1;
            }
        }
        if self.is_offering() {
            return self.next_by_arrival(lanes);
        }
        match self.pending.head(lanes, Order::Arrival) {
            None if self.pending.len > 0 => Poll::Pending,
            head => Poll::Ready(head),
        }
    }

    /// Like [`Ready::head`], but past those that are being offered.
    fn next_by_arrival(&mut self, lanes: &mut Lanes<'_>) -> Poll<Option<Head>> {
        let mut heads = Vec::new();
        for (lane, first) in Vec::from_iter(self.pending.firsts()) {
            let offered = self.offered.lanes.get(&lane).filter(|(offered, _)| offered.contains(first));
            let from = offered.map_or(first, |&(_, end)| end);
            while let Some(ids) = self.first_free(lane, from..u64::MAX) {
                if let Some(head) = ready!(self.read(lanes, lane, ids)) {
                    heads.push(head);
                    break;
                }
            }
        }
        let stamp = |head: &Head| head.entries.iter().next().map_or(Stamp::MAX, |first| first.stamp());
        heads.sort_by_key(stamp);
        let until = heads.get(1).map_or(Stamp::MAX, stamp);
        Poll::Ready(heads.into_iter().next().map(|head| Head { until, ..head }))
    }
}

impl<C: Consumer> WorkQueue<C> {
    /// How many dead letters are pending, and the size of their bodies.
    #[inline]
    pub fn pending_dead_letters(&self) -> (u64, u64) {
        self.dead_letters.as_ref().map_or((0, 0), |letters| letters.size())
    }

    /// Whether dead letters that cannot leave make the queue refuse publishes at its limit. Dropping its head would
    /// only add to them.
    #[inline]
    pub(super) fn is_backed_up(&self) -> bool {
        (self.lacks_dead_letter_route || self.dead_letters.as_ref().is_some_and(|letters| letters.backed_up))
            && !self.may_drop_dead_letters()
    }

    /// Those that count towards the limit. Ones that are only passing through must not get a publish refused, except
    /// under the settings with which RabbitMQ counts them too.
    pub(super) fn limited_dead_letters(&self) -> (u64, u64) {
        let always = self.common.settings.at_least_once && self.common.settings.overflow == Overflow::RejectPublish;
        if always || self.is_backed_up() { self.pending_dead_letters() } else { (0, 0) }
    }

    fn may_drop_dead_letters(&self) -> bool {
        self.common.settings.overflow == Overflow::DropHead && !self.common.settings.at_least_once
    }

    /// A queue that never refuses keeps no more stuck dead letters than its limit, and drops the oldest.
    #[cold]
    pub(super) fn trim_dead_letters(&mut self, turn: &mut Turn<'_, C>) {
        let Some(mut letters) = self.dead_letters.take() else { return };
        // The oldest go, even if they are being offered.
        let offered = std::mem::take(&mut letters.offered).lanes;
        while letters.obstacle.is_some() && self.may_drop_dead_letters() {
            let (length, size) = (letters.pending.len, letters.pending.sure_bytes());
            let is_over = |count: u64, bytes: u64| self.must_drop(length - count, size.saturating_sub(bytes));
            let oldest = is_over(0, 0).then(|| letters.front(&mut turn.lanes, is_over));
            let Some(Poll::Ready(Some(Page { span, .. }))) = oldest else { break };
            letters.remove(&span);
            turn.note_drop(&span, DropReason::PendingLimit.name());
            self.common.count_drops(turn.now, DropReason::PendingLimit, span.count());
            self.keep_or_settle(turn, span, Departure::ByRule);
        }
        letters.offered = Offered { lanes: offered, runs: 0 };
        self.dead_letters = Some(letters);
    }
}
