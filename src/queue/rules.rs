//! One face for the three kinds of rules.

use std::sync::Arc;

use super::common::{Admission, Common};
use super::consumers::{Consumer, Cursor, Supply};
use super::delivery::{Delivery, Settlement};
use super::kept::Kept;
use super::link_credit::Answer;
use super::span::Span;
use super::spec::QueueType;
use super::spec::arguments::Settings;
use super::stream::{Offset, STREAM_LANE, Stream};
use super::tracking::Tracking;
use super::turn::Turn;
use super::wheel::{self, Wheel};
use super::work::WorkQueue;
use super::work::dead_letters::DeadLetters;
use crate::journal::{LaneId, Lanes, Record};
use crate::message::{Entries, Entry, Millis};
use crate::metrics::DropReason;

pub enum Rules<C> {
    Work(WorkQueue<C>),
    Stream(Stream<C>),
    Wheel(Wheel<C>),
}

impl<C: Consumer> Rules<C> {
    /// Takes up whatever the lanes already hold.
    pub fn new(settings: Settings, lanes: &mut Lanes<'_>, now: Millis) -> Self {
        let common = Common::new(settings, now);
        if common.settings.delays {
            Self::Wheel(Wheel::recover(common, lanes))
        } else if common.settings.kind == QueueType::Stream {
            Self::Stream(Stream::recover(common, lanes))
        } else {
            Self::Work(WorkQueue::recover(common, lanes))
        }
    }

    /// Rules with no messages, for a queue of any kind that is not served here.
    pub fn idle(settings: Settings) -> Self {
        Self::Work(WorkQueue::empty(Common::new(settings, Millis(0))))
    }

    #[inline]
    pub fn common(&self) -> &Common<C> {
        match self {
            Self::Work(queue) => &queue.common,
            Self::Stream(stream) => &stream.common,
            Self::Wheel(wheel) => &wheel.common,
        }
    }

    #[inline]
    pub fn common_mut(&mut self) -> &mut Common<C> {
        match self {
            Self::Work(queue) => &mut queue.common,
            Self::Stream(stream) => &mut stream.common,
            Self::Wheel(wheel) => &mut wheel.common,
        }
    }

    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.common().settings
    }

    #[inline]
    pub fn work(&self) -> Option<&WorkQueue<C>> {
        if let Self::Work(queue) = self { Some(queue) } else { None }
    }

    #[inline]
    pub fn work_mut(&mut self) -> Option<&mut WorkQueue<C>> {
        if let Self::Work(queue) = self { Some(queue) } else { None }
    }

    #[inline]
    pub fn wheel_mut(&mut self) -> Option<&mut Wheel<C>> {
        if let Self::Wheel(wheel) = self { Some(wheel) } else { None }
    }

    #[inline]
    pub fn tracking_mut(&mut self) -> Option<&mut Tracking> {
        if let Self::Stream(stream) = self { stream.tracking.as_deref_mut() } else { None }
    }

    /// By message id, or by publishers' names.
    #[inline]
    pub fn deduplicates(&self) -> bool {
        self.common().id_cache.is_some() || matches!(self, Self::Stream(stream) if stream.tracking.is_some())
    }

    /// For a leader, before [`Rules::admit`]: what takes the place of a chunk that is partly a repeat.
    #[inline]
    pub fn without_repeats(&self, entry: &Entry<'_>) -> Option<Entries> {
        if let Self::Stream(stream) = self { stream.without_repeats(entry) } else { None }
    }

    #[inline]
    pub fn dead_letters(&self) -> Option<&DeadLetters> {
        self.work()?.dead_letters.as_deref()
    }

    pub fn dead_letters_mut(&mut self) -> Option<&mut DeadLetters> {
        self.work_mut()?.dead_letters.as_deref_mut()
    }

    #[inline]
    pub fn kept(&self) -> Option<&Kept> {
        self.work()?.kept()
    }

    /// The new settings hold for the messages that are already here too.
    pub fn configure(&mut self, settings: Settings) {
        match self {
            Self::Work(queue) => queue.configure(settings),
            Self::Stream(stream) => stream.configure(settings),
            Self::Wheel(wheel) => wheel.common.configure(settings),
        }
    }

    /// Adds messages, which come to about `coming` bytes, and tells `refused` the index of each that does not fit.
    pub fn enqueue<'e>(
        &mut self,
        turn: &mut Turn<'_, C>,
        entries: impl Iterator<Item = Entry<'e>>,
        coming: usize,
        refused: impl FnMut(usize),
    ) {
        match self {
            Self::Work(queue) => queue.enqueue(turn, entries, coming, refused),
            Self::Stream(stream) => stream.enqueue(turn, entries, coming, refused),
            Self::Wheel(wheel) => wheel.enqueue(turn, entries),
        }
    }

    /// Comes before [`Rules::admit`].
    pub fn advance_clock(&mut self, turn: &mut Turn<'_, C>) {
        match self {
            Self::Work(queue) => queue.advance_clock(turn),
            Self::Stream(stream) => stream.common.advance_clock(turn),
            Self::Wheel(_) => {}
        }
    }

    #[inline]
    pub fn lane_for(&self, entry: &Entry<'_>, now: Millis) -> LaneId {
        match self {
            Self::Work(queue) => queue.lane_for(entry),
            Self::Stream(_) => STREAM_LANE,
            Self::Wheel(wheel) => wheel.lane_for(entry, now),
        }
    }

    /// For a leader: decides about a message for `lane`, with this many, of this size, on their way in.
    pub fn admit(&mut self, turn: &mut Turn<'_, C>, lane: LaneId, entry: &Entry<'_>, coming: (u64, u64)) -> Admission {
        match self {
            Self::Work(queue) => queue.admit(turn, lane, entry, coming),
            Self::Stream(stream) => stream.admit(turn, entry),
            Self::Wheel(_) => Admission::Taken,
        }
    }

    /// Adds messages that a majority of replicas has. `was_refused` is asked about each that is new.
    pub fn take_committed(
        &mut self,
        turn: &mut Turn<'_, C>,
        record: Record,
        mut was_refused: impl FnMut(LaneId, &Entry<'_>) -> bool,
    ) {
        match self {
            Self::Work(queue) => queue.take_committed(turn, record, was_refused),
            Self::Stream(stream) => stream.take_committed(turn, record, |lane, entry| _ = was_refused(lane, entry)),
            Self::Wheel(wheel) => wheel.take_committed(turn, record, |lane, entry| _ = was_refused(lane, entry)),
        }
    }

    /// Whether the message would be refused, with this many, of this size, on their way in.
    pub fn would_refuse(&self, entry: &Entry<'_>, coming: (u64, u64)) -> bool {
        self.work().is_some_and(|queue| queue.overflows(entry, coming))
            || self.common().lacks_room_for_id(entry, coming.0)
    }

    /// Does whatever can be done now: expires, delivers, and drops what is over the limit.
    #[inline]
    pub fn advance(&mut self, turn: &mut Turn<'_, C>) {
        match self {
            Self::Work(queue) => queue.advance(turn),
            Self::Stream(stream) => stream.advance(turn),
            Self::Wheel(_) => {}
        }
    }

    /// When something will be due if nothing else happens.
    pub fn next_due(&self) -> Option<Millis> {
        let own = match self {
            Self::Work(queue) => queue.next_due(),
            Self::Stream(stream) => stream.next_due(),
            Self::Wheel(wheel) => wheel.next_due(),
        };
        own.into_iter().chain(self.common().id_cache.as_ref().and_then(|window| window.next_due())).min()
    }

    /// When the queue will have been unused for too long.
    pub fn expires_at(&self) -> Option<Millis> {
        self.work()?.expires_at()
    }

    /// `None` if the queue has nothing to give, or its head is being fetched from disk.
    pub fn get(&mut self, turn: &mut Turn<'_, C>, no_ack: bool) -> Option<Delivery> {
        self.work_mut()?.get(turn, no_ack)
    }

    #[inline]
    pub fn settle(&mut self, turn: &mut Turn<'_, C>, consumer: Option<&C>, span: Span, settlement: Settlement) {
        match self {
            Self::Work(queue) => queue.settle(turn, consumer, span, settlement),
            Self::Stream(stream) => stream.settle(turn, consumer, &span, settlement),
            Self::Wheel(wheel) => wheel.remove(turn, &span),
        }
    }

    /// Drops what requeues have put over the limit, before any consumer can have it.
    pub fn trim(&mut self, turn: &mut Turn<'_, C>) {
        if let Self::Work(queue) = self {
            queue.trim(turn);
        }
    }

    /// Removes all that no consumer has, and returns how many those were. A stream keeps its messages.
    pub fn purge(&mut self, turn: &mut Turn<'_, C>) -> u64 {
        let count = match self {
            Self::Work(queue) => queue.purge(turn),
            Self::Stream(_) => 0,
            Self::Wheel(wheel) => wheel.purge(&mut turn.lanes),
        };
        turn.note_purge(count);
        count
    }

    pub fn purge_transient(&mut self, turn: &mut Turn<'_, C>) {
        if let Self::Work(queue) = self {
            queue.purge_transient(turn);
        }
    }

    /// Returns false if an exclusive consumer is in the way, or this one cannot be one. Only a stream reads `offset`.
    pub fn add_consumer(&mut self, turn: &mut Turn<'_, C>, consumer: &Arc<C>, offset: Offset) -> bool {
        let cursor = match self {
            Self::Stream(stream) => stream.cursor(&mut turn.lanes, offset),
            Self::Work(_) | Self::Wheel(_) => Cursor::default(),
        };
        let Common { settings, consumers, .. } = self.common_mut();
        let exclusive = consumer.terms().exclusive && settings.kind == QueueType::Classic;
        if consumers.exclusive || exclusive && (!consumers.is_empty() || settings.single_active_consumer) {
            return false;
        }
        consumers.exclusive = exclusive;
        consumers.add(consumer.clone(), cursor, settings);
        true
    }

    /// Comes after [`Rules::advance`]. `is_loading` says whether that has asked for a page.
    pub fn answer_flows(&mut self, is_loading: bool) -> Vec<(Arc<C>, Answer)> {
        let supply = match self {
            Self::Stream(stream) => Supply::Stream { end: stream.end },
            Self::Work(_) | Self::Wheel(_) => Supply::Work { ready: self.ready(), is_loading },
        };
        self.common_mut().consumers.answer_flows(supply)
    }

    /// Returns whether that was the last consumer.
    pub fn remove_consumer(&mut self, now: Millis, consumer: &C) -> bool {
        let common = self.common_mut();
        common.touch(now);
        common.consumers.remove(consumer.terms().id, &common.settings) && common.consumers.is_empty()
    }

    /// Forgets the waiting messages without a record, and returns the consumers, which are cancelled. Dead letters that
    /// are on their way still leave.
    pub fn close(&mut self, turn: &mut Turn<'_, C>) -> Vec<Arc<C>> {
        let waiting = self.backlog().0 + self.delayed(&mut turn.lanes).0;
        let common = self.common_mut();
        common.count_drops(turn.now, DropReason::QueueDeleted, waiting);
        common.id_cache = None;
        let consumers = std::mem::take(&mut common.consumers).disband(common.settings.kind);
        if let Self::Work(queue) = self {
            queue.close(turn.now);
        } else {
            let common = std::mem::replace(self.common_mut(), Common::new(Settings::default(), turn.now));
            *self = Self::Work(WorkQueue::empty(common));
        }
        consumers.into_iter().map(|member| member.consumer).collect()
    }

    /// How many messages a consumer could have next, leaving out those that are parked behind their groups.
    #[inline]
    pub fn ready(&self) -> u64 {
        self.work().map_or_else(|| self.backlog().0, |queue| queue.ready.len)
    }

    /// How many messages are ready or parked, and the size of their bodies.
    #[inline]
    pub fn backlog(&self) -> (u64, u64) {
        match self {
            Self::Work(queue) => queue.backlog(),
            Self::Stream(stream) => (stream.retained.len, stream.retained.bytes),
            Self::Wheel(_) => (0, 0),
        }
    }

    /// The same for those that wait for a retry.
    pub fn retrying(&self) -> (u64, u64) {
        self.work().map_or((0, 0), WorkQueue::retrying)
    }

    /// The same for those that wait for a retry or until they are due.
    #[inline]
    pub fn delayed(&self, lanes: &mut Lanes<'_>) -> (u64, u64) {
        if !matches!(self, Self::Wheel(_)) {
            return self.retrying();
        }
        lanes.summaries().fold((0, 0), |(count, bytes), lane| (count + lane.live.len(), bytes + lane.live_bytes))
    }

    #[inline]
    pub fn pending_dead_letters(&self) -> (u64, u64) {
        self.work().map_or((0, 0), WorkQueue::pending_dead_letters)
    }

    /// What a wheel is passing on still counts as delayed.
    #[inline]
    pub fn with_consumers(&self) -> u64 {
        if matches!(self, Self::Wheel(_)) { 0 } else { self.common().unacked }
    }

    /// Whether a message that is stored is neither with a consumer nor being passed on.
    pub fn has_waiting(&self, lane: LaneId, id: u64) -> bool {
        match self {
            Self::Work(queue) => queue.has_waiting(lane, id),
            Self::Stream(_) => true,
            Self::Wheel(wheel) => wheel.holds(lane, id),
        }
    }

    /// When a stored message is due, if this is a wheel.
    pub fn due(&self, entry: &Entry<'_>) -> Option<Millis> {
        matches!(self, Self::Wheel(_)).then(|| wheel::due(entry, entry.stamp().time()))
    }

    /// For messages that an operator has [taken out](Rules::take_out) to delete them.
    pub fn delete_taken(&mut self, turn: &mut Turn<'_, C>, span: Span) {
        match self {
            Self::Work(queue) => queue.delete_taken(turn, span),
            Self::Stream(_) | Self::Wheel(_) => self.settle(turn, None, span, Settlement::Moved),
        }
    }

    /// Takes a waiting message out from wherever it is, and counts it as unacknowledged. Returns whether it was there.
    pub fn take_out(&mut self, lane: LaneId, entry: &Entry<'_>) -> bool {
        match self {
            Self::Work(queue) => queue.take_out(lane, entry),
            Self::Stream(_) => false,
            Self::Wheel(wheel) => {
                let found = wheel.holds(lane, entry.id());
                wheel.common.unacked += u64::from(found);
                found
            }
        }
    }
}
