//! What a queue does with its messages. The time comes in with each turn, and what should happen goes out as
//! effects, so nothing here reads a clock, takes a lock, or touches a socket or a disk.

mod aside;
mod dead_letters;
mod dispatch;
mod groups;
mod intake;
mod overdue;
mod ready;
mod recount;
mod retry;
mod roster;
mod schedule;
mod stream;
mod window;

use std::sync::Arc;

use super::inbox::Event;
use super::observe::Note;
use super::span::Span;
use super::{Consumer, Delivery, QueueType, Settings, Settlement};
use crate::journal::{LaneId, Lanes, Returns};
use crate::message::Millis;
use crate::metrics::{DropReason, Drops};
use dead_letters::DeadLetters;
pub use dead_letters::{DeathMark, Obstacle, Page};
use dispatch::Taker;
use groups::Groups;
pub use intake::Admission;
pub use overdue::{Overdue, Recipient};
use ready::{Order, Ready};
use retry::Retries;
pub use retry::{Backoff, RetryType};
use roster::Roster;
pub use schedule::Leaver;
use schedule::Schedule;
pub use stream::Offset;
use stream::Stream;
pub use window::{Deduplication, Window};

/// One visit to a queue.
pub struct Turn<'a> {
    pub now: Millis,
    pub lanes: Lanes<'a>,
    pub effects: Vec<Event>,
    /// `None` unless somebody is watching.
    pub notes: Option<Vec<Note>>,
}

impl Turn<'_> {
    /// For messages that somebody else has served until now.
    pub fn mark_all_delivered(&mut self) {
        let ends: Vec<_> = self.lanes.summaries().map(|lane| (lane.id, lane.next)).collect();
        ends.into_iter().for_each(|(lane, end)| self.lanes.mark_delivered(lane, end));
    }

    fn is_dead(&mut self, span: &Span) -> bool {
        self.lanes.summary(span.lane).returns.get(&span.ids.start).is_some_and(|one| one.count > DeathMark::MAX_COUNT)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

impl From<Reason> for DropReason {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::Rejected => Self::Rejected,
            Reason::Expired => Self::Expired,
            Reason::MaxLength => Self::MaxLength,
            Reason::DeliveryLimit => Self::DeliveryLimit,
        }
    }
}

pub struct Rules {
    pub settings: Settings,
    pub ready: Ready,
    pub roster: Roster,
    pub unacked: u64,
    pub dead_letters: Option<Box<DeadLetters>>,
    /// Whether the caller knows that no dead letter would reach a queue.
    pub lacks_dead_letter_route: bool,
    /// What has been dropped since the caller last took this.
    pub drops: Option<Box<Drops>>,
    pub stream: Stream,
    /// A queue that does not use one of these has none.
    retries: Option<Box<Retries>>,
    groups: Option<Box<Groups>>,
    pub window: Option<Box<Window>>,
    pub schedule: Option<Box<Schedule>>,
    /// Whether those have been brought into line with the settings.
    adapted: bool,
    /// When the head expires. Zero if the head has changed since it was last looked at.
    head_expires: Millis,
    /// Whether any message may have a time to live of its own.
    expiring: bool,
    last_used: Millis,
    /// In a quorum queue, how many messages of high priority have gone out in a row.
    high_streak: u8,
    /// Whether messages over the limit wait for their page to be dropped. Nobody may take them meanwhile.
    shedding: bool,
}

impl Rules {
    /// Takes up whatever the lanes already hold.
    pub fn new(settings: Settings, lanes: &mut Lanes<'_>, now: Millis) -> Self {
        let expiring = lanes.summaries().any(|lane| lane.expiring);
        let mut ready = Ready::recover(lanes);
        Self {
            dead_letters: DeadLetters::recover(lanes, &mut ready),
            ready,
            stream: Stream::recover(lanes),
            schedule: settings.delays.then(|| Schedule::recover(lanes).into()),
            expiring,
            last_used: now,
            ..Self::idle(settings)
        }
    }

    /// For a queue that another node serves.
    pub fn idle(settings: Settings) -> Self {
        Self {
            settings,
            ready: Ready::default(),
            roster: Roster::default(),
            unacked: 0,
            dead_letters: None,
            lacks_dead_letter_route: false,
            drops: None,
            stream: Stream::default(),
            retries: None,
            groups: None,
            window: None,
            schedule: None,
            adapted: false,
            head_expires: Millis(0),
            expiring: false,
            last_used: Millis(0),
            high_streak: 0,
            shedding: false,
        }
    }

    /// The new settings hold for the messages that are already here too.
    pub fn configure(&mut self, settings: Settings) {
        let settings = Settings { excess: self.settings.excess.take(), ..settings };
        (self.settings, self.head_expires, self.adapted) = (settings, Millis(0), false);
        self.groups.iter_mut().for_each(|groups| groups.expires = Millis(0));
        // They may have given stuck dead letters a way out.
        self.dead_letters.iter_mut().for_each(|letters| letters.obstacle = None);
    }

    pub fn is_stream(&self) -> bool {
        self.settings.kind == QueueType::Stream
    }

    /// Does whatever can be done now: expires, delivers, and drops what is over the limit.
    pub fn advance(&mut self, turn: &mut Turn<'_>) {
        if !self.adapted {
            self.recover_retries(turn);
        }
        self.keep_time(turn);
        if self.measure(&mut turn.lanes) && (self.unacked == 0 || self.is_stream()) {
            self.correct_lane_sizes(&mut turn.lanes);
        }
        self.run(turn, Order::Priority, Taker::Consumers);
        if self.is_stream() {
            self.stream.serve(turn, &mut self.roster, &mut self.unacked);
        }
        if self.dead_letters.is_some() {
            self.trim_dead_letters(turn);
        }
    }

    /// `None` if the queue has nothing to give, or its head is being fetched from disk.
    pub fn get(&mut self, turn: &mut Turn<'_>, no_ack: bool) -> Option<Delivery> {
        self.touch(turn.now);
        self.keep_time(turn);
        let mut got = None;
        self.run(turn, Order::Priority, Taker::Get { no_ack, got: &mut got });
        got
    }

    fn kill(&mut self, turn: &mut Turn<'_>, span: Span, reason: Reason) {
        turn.note_death(&span, reason);
        self.pass_turns_on(&span);
        if self.settings.dead_letter_exchange.is_some() {
            return self.dead_letters.get_or_insert_default().add(&mut turn.lanes, span, reason);
        }
        self.count_drops(turn.now, reason.into(), span.count());
        span.settle(&mut turn.lanes);
    }

    pub fn count_drops(&mut self, now: Millis, reason: DropReason, count: u64) {
        if count > 0 {
            self.drops.get_or_insert_default().add(now, reason, count);
        }
    }

    /// Takes the settlement on delivered messages.
    pub fn settle(&mut self, turn: &mut Turn<'_>, consumer: Option<&Consumer>, span: Span, settlement: Settlement) {
        if let Some(letters) = self.dead_letters.as_mut().filter(|letters| letters.is_offered(&span)) {
            // Some may have been purged meanwhile. After any other settlement they stay pending.
            let moved = if settlement == Settlement::Moved { letters.remove(&span) } else { Vec::new() };
            return moved.into_iter().for_each(|part| part.settle(&mut turn.lanes));
        }
        self.unacked = self.unacked.saturating_sub(span.count());
        if let Some(consumer) = consumer {
            self.roster.credit(consumer.id, span.count());
        }
        turn.note_settlement(&span, settlement);
        match settlement {
            _ if self.is_stream() => {}
            Settlement::Ack | Settlement::Moved => self.remove(turn, span),
            Settlement::Reject => self.kill(turn, span, Reason::Rejected),
            Settlement::Requeue | Settlement::Return => self.requeue(turn, span, settlement),
            Settlement::Unseen if turn.is_dead(&span) => self.dead_letters.get_or_insert_default().put_back(span),
            Settlement::Unseen => {
                self.head_expires = Millis(0);
                self.ready.put_back(span);
            }
        }
    }

    #[inline]
    fn remove(&mut self, turn: &mut Turn<'_>, span: Span) {
        self.pass_turns_on(&span);
        span.settle(&mut turn.lanes);
    }

    fn requeue(&mut self, turn: &mut Turn<'_>, mut span: Span, settlement: Settlement) {
        self.head_expires = Millis(0);
        if !self.settings.counts_returns() {
            return self.ready.put_back(span);
        }
        while span.count() > 0 {
            let counted = turn.lanes.summary(span.lane).returns.overlapping(&span.ids).next();
            let (end, before) = match counted {
                Some((ids, returns)) if ids.start <= span.ids.start => (ids.end.min(span.ids.end), returns.count),
                Some((ids, _)) => (ids.start, 0),
                None => (span.ids.end, 0),
            };
            let (part, count) = (span.split_front(end - span.ids.start), before.min(DeathMark::MAX_COUNT - 1) + 1);
            if self.settings.delivery_limit.is_some_and(|limit| count > limit) {
                self.kill(turn, part, Reason::DeliveryLimit);
                continue;
            }
            let due = self.settings.backoff.as_ref().and_then(|backoff| backoff.due(turn.now, settlement, count));
            turn.lanes.set_returns(part.lane, part.ids.clone(), Returns { count, due: due.unwrap_or_default() });
            match due {
                Some(due) => self.retries.get_or_insert_default().add(part, due),
                None => self.ready.put_back(part),
            }
        }
    }

    /// After a restart or a change of leader, sets aside those that still wait for a retry, before a limit drops them as
    /// ready ones. In a group each must first take its turn, and so is set aside only at the head.
    #[cold]
    fn recover_retries(&mut self, turn: &mut Turn<'_>) {
        let Some(backoff) = self.settings.backoff.as_ref().filter(|_| self.settings.group_header.is_none()) else {
            return;
        };
        let now = turn.now;
        for lane in turn.lanes.summaries() {
            let mean_size = lane.live_bytes / lane.live.len().max(1);
            for (run, returns) in lane.returns.iter().filter(|(_, returns)| returns.due > now) {
                // The head deals with a time that is later than the settings allow.
                let latest = [Settlement::Requeue, Settlement::Return]
                    .map(|settlement| backoff.due(now, settlement, returns.count));
                if latest.into_iter().max().flatten().is_some_and(|latest| returns.due <= latest) {
                    let span = |ids| Span::estimated(lane.id, ids, mean_size);
                    for part in lane.live.within(run).flat_map(|ids| self.ready.extract(&span(ids))) {
                        self.retries.get_or_insert_default().add(part, returns.due);
                    }
                }
            }
        }
    }

    /// Drops what requeues have put over the limit, before any consumer can have it.
    pub fn trim(&mut self, turn: &mut Turn<'_>) {
        if self.settings.kind == QueueType::Classic && self.is_over_limit() {
            self.run(turn, Order::Priority, Taker::Nobody);
        }
    }

    /// Removes all that no consumer has, and returns how many those were.
    pub fn purge(&mut self, turn: &mut Turn<'_>) -> u64 {
        let scheduled = self.schedule.as_mut().map_or(0, |schedule| schedule.purge(&mut turn.lanes));
        let count = self.purge_lanes(turn, |_| true) + scheduled;
        turn.note_purge(count);
        count
    }

    pub fn purge_transient(&mut self, turn: &mut Turn<'_>) {
        self.purge_lanes(turn, |lane| !lane.durable());
        // The window is read again from its lane, which has no ids of transient messages.
        (self.window, self.adapted) = (None, false);
    }

    fn purge_lanes(&mut self, turn: &mut Turn<'_>, chosen: fn(LaneId) -> bool) -> u64 {
        self.head_expires = Millis(0);
        let mut spans = self.ready.take(chosen);
        spans.extend(self.groups.iter_mut().flat_map(|groups| groups.unpark_all(chosen).drain()));
        spans.extend(self.retries.iter_mut().flat_map(|retries| retries.waiting.take(chosen).drain()));
        spans.extend(self.dead_letters.iter_mut().flat_map(|letters| letters.purge(chosen).drain()));
        let count = spans.messages();
        spans.drain().for_each(|span| self.remove(turn, span));
        count
    }

    /// Returns false if an exclusive consumer is in the way, or this one cannot be one.
    pub fn add_consumer(&mut self, turn: &mut Turn<'_>, consumer: &Arc<Consumer>) -> bool {
        let exclusive = consumer.spec.exclusive && self.settings.kind == QueueType::Classic;
        if self.roster.exclusive || exclusive && (!self.roster.is_empty() || self.settings.single_active_consumer) {
            return false;
        }
        self.roster.exclusive = exclusive;
        let cursor =
            if self.is_stream() { self.stream.cursor(&mut turn.lanes, consumer.offset) } else { Default::default() };
        self.roster.add(consumer.clone(), cursor, &self.settings);
        true
    }

    /// Returns whether that was the last consumer.
    pub fn remove_consumer(&mut self, now: Millis, consumer: &Consumer) -> bool {
        self.touch(now);
        self.roster.remove(consumer.id, &self.settings) && self.roster.is_empty()
    }

    /// Cancels the consumers and forgets the waiting messages, without a record of either. Dead letters that are on
    /// their way still leave.
    pub fn close(&mut self, turn: &mut Turn<'_>) {
        let waiting = self.backlog().0 + self.delayed(&mut turn.lanes).0;
        self.count_drops(turn.now, DropReason::QueueDeleted, waiting);
        self.drop_stuck_dead_letters(turn.now);
        let mut roster = std::mem::take(&mut self.roster);
        let consumers: Vec<_> = roster.consumers().map(|(consumer, _)| consumer.clone()).collect();
        for consumer in consumers {
            roster.pause(consumer.id);
            turn.effects.push(Event::Cancelled(consumer));
        }
        self.ready = Ready::default();
        (self.retries, self.groups, self.window, self.schedule) = (None, None, None, None);
    }

    /// For a queue that has been deleted.
    pub fn drop_stuck_dead_letters(&mut self, now: Millis) {
        let stuck = self.dead_letters.take_if(|letters| letters.obstacle.is_some());
        self.count_drops(now, DropReason::QueueDeleted, stuck.map_or(0, |letters| letters.size().0));
    }

    /// How many messages wait for a retry or until they are due, and the size of their bodies.
    #[inline]
    pub fn delayed(&self, lanes: &mut Lanes<'_>) -> (u64, u64) {
        if self.schedule.is_none() {
            return self.retrying();
        }
        lanes.summaries().fold((0, 0), |(count, bytes), lane| (count + lane.live.len(), bytes + lane.live_bytes))
    }

    /// A delayed exchange's queue has no consumers. What it is passing on still counts as delayed.
    #[inline]
    pub fn with_consumers(&self) -> u64 {
        if self.schedule.is_some() { 0 } else { self.unacked }
    }

    /// Counts as use, for `x-expires`.
    pub fn touch(&mut self, now: Millis) {
        self.last_used = now;
    }

    /// When the queue will have been unused for too long. It stays until its dead letters have left.
    pub fn expires_at(&self) -> Option<Millis> {
        self.settings
            .expires
            .filter(|_| self.roster.is_empty() && self.dead_letters.is_none())
            .map(|expires| self.last_used.plus(expires))
    }

    /// When something will be due if nothing else happens.
    pub fn next_due(&self) -> Option<Millis> {
        // An unknown head is being fetched, and its arrival is a turn of its own.
        let head = |len, at| Some(at).filter(|&at| len > 0 && at != Millis(0) && at != Millis::NEVER);
        let times = [
            head(self.ready.len, self.head_expires),
            self.expires_at(),
            self.groups.as_ref().and_then(|groups| head(groups.parked.len, groups.expires)),
            self.retries.as_ref().and_then(|retries| retries.next_due()),
            self.window.as_ref().and_then(|window| window.next_due()),
            self.schedule.as_ref().and_then(|schedule| schedule.next_due()).filter(|_| !self.roster.halted),
        ];
        times.into_iter().flatten().min()
    }
}
