//! A classic or quorum queue: each message goes to one consumer, and leaves once it is settled.

pub mod annotations;
pub mod dead_letters;
mod deferred;
mod dispatch;
mod groups;
mod intake;
mod retry;
mod rewind;

use super::common::Common;
use super::consumers::Consumer;
use super::delivery::{Delivery, Settlement};
use super::kept::{Departure, Kept, KeptMark};
use super::ready::{Order, Ready};
use super::span::{Span, Spans};
use super::spec::QueueType;
use super::spec::arguments::Settings;
use super::turn::{Reason, Turn};
use crate::journal::{LaneId, Lanes, Returns};
use crate::message::Millis;
use crate::metrics::DropReason;
use annotations::Annotations;
use dead_letters::{DeadLetters, DeathMark};
use dispatch::Taker;
use groups::Groups;
use retry::Retries;

pub struct WorkQueue<C> {
    pub common: Common<C>,
    pub ready: Ready,
    pub dead_letters: Option<Box<DeadLetters>>,
    pub annotations: Option<Box<Annotations>>,
    /// Whether the caller knows that no dead letter would reach a queue.
    pub lacks_dead_letter_route: bool,
    /// A queue that does not use one of these has none.
    retries: Option<Box<Retries>>,
    groups: Option<Box<Groups>>,
    kept: Option<Box<Kept>>,
    /// Whether those have been brought into line with the settings.
    adapted: bool,
    /// When the head expires. Zero if the head has changed since it was last looked at.
    head_expires: Millis,
    /// Whether any message may have a time to live of its own.
    expiring: bool,
    /// In a quorum queue, how many messages of high priority have gone out in a row.
    high_streak: u8,
    /// Whether messages over the limit wait for their page to be dropped. Nobody may take them meanwhile.
    shedding: bool,
}

impl<C: Consumer> WorkQueue<C> {
    /// Takes up whatever the lanes already hold.
    pub fn recover(common: Common<C>, lanes: &mut Lanes<'_>) -> Self {
        let expiring = lanes.summaries().any(|lane| lane.expiring);
        let (mut ready, kept) = (Ready::recover(lanes), Kept::recover(lanes));
        kept.iter().flat_map(|kept| &kept.lanes).for_each(|lane| ready.leave_out(lane.id, &lane.ids, lane.bytes));
        let (dead_letters, annotations) = (DeadLetters::recover(lanes, &mut ready), Annotations::unread(lanes));
        Self { dead_letters, annotations, ready, kept, expiring, ..Self::empty(common) }
    }

    pub fn empty(common: Common<C>) -> Self {
        Self {
            common,
            ready: Ready::default(),
            dead_letters: None,
            annotations: None,
            lacks_dead_letter_route: false,
            retries: None,
            groups: None,
            kept: None,
            adapted: false,
            head_expires: Millis(0),
            expiring: false,
            high_streak: 0,
            shedding: false,
        }
    }

    /// The new settings hold for the messages that are already here too.
    pub fn configure(&mut self, settings: Settings) {
        self.common.configure(settings);
        (self.head_expires, self.adapted) = (Millis(0), false);
        self.groups.iter_mut().for_each(|groups| groups.expires = Millis(0));
        self.kept.iter_mut().for_each(|kept| kept.next_release = Millis(0));
        // They may have given stuck dead letters a way out.
        self.dead_letters.iter_mut().for_each(|letters| letters.obstacle = None);
    }

    /// Does whatever can be done now: expires, delivers, and drops what is over the limit.
    pub fn advance(&mut self, turn: &mut Turn<'_, C>) {
        if !self.adapted {
            self.recover_retries(turn);
        }
        self.advance_clock(turn);
        if self.kept.is_some() {
            self.release_kept(turn);
        }
        if self.measure(&mut turn.lanes) && self.common.unacked == 0 {
            self.correct_lane_sizes(&mut turn.lanes);
        }
        self.run(turn, Order::Priority, Taker::Consumers);
        if self.dead_letters.is_some() {
            self.trim_dead_letters(turn);
        }
        if self.annotations.is_some() {
            let left = self.common.unacked + self.backlog().0 + self.retrying().0 + self.pending_dead_letters().0;
            self.sweep_annotations(&mut turn.lanes, left == 0);
        }
    }

    /// `None` if the queue has nothing to give, or its head is being fetched from disk.
    pub fn get(&mut self, turn: &mut Turn<'_, C>, no_ack: bool) -> Option<Delivery> {
        self.common.touch(turn.now);
        self.advance_clock(turn);
        let mut got = None;
        self.run(turn, Order::Priority, Taker::Get { no_ack, got: &mut got });
        got
    }

    fn dead_letter(&mut self, turn: &mut Turn<'_, C>, span: Span, reason: Reason) {
        turn.note_death(&span, reason);
        self.pass_turns_on(&span);
        if self.common.settings.dead_letter_exchange.is_some() {
            self.common.drops.get_or_insert_default().add_dead_letters(reason.into(), span.count());
            return self.dead_letters.get_or_insert_default().add(&mut turn.lanes, span, reason);
        }
        self.common.count_drops(turn.now, reason.into(), span.count());
        self.keep_or_settle(turn, span, Departure::ByRule);
    }

    /// Takes the settlement on delivered messages.
    pub fn settle(&mut self, turn: &mut Turn<'_, C>, consumer: Option<&C>, span: Span, settlement: Settlement) {
        if let Some(letters) = self.dead_letters.as_mut().filter(|letters| letters.is_offered(&span)) {
            // Some may have been purged meanwhile. After any other settlement they stay pending.
            let moved = if settlement == Settlement::Moved { letters.remove(&span) } else { Vec::new() };
            self.common.drops.get_or_insert_default().passed_on += moved.iter().map(Span::count).sum::<u64>();
            return moved.into_iter().for_each(|part| self.keep_or_settle(turn, part, Departure::ByRule));
        }
        self.common.unacked = self.common.unacked.saturating_sub(span.count());
        if let Some(consumer) = consumer {
            self.common.consumers.credit(consumer.terms().id, span.count());
        }
        turn.note_settlement(&span, settlement);
        match settlement {
            Settlement::Ack => self.remove(turn, span, Departure::ByRule),
            // It lives on in another queue.
            Settlement::Moved => self.remove_for_good(turn, span),
            Settlement::Reject => self.dead_letter(turn, span, Reason::Rejected),
            Settlement::Requeue | Settlement::Return => self.requeue(turn, span, settlement),
            Settlement::Unseen => {
                match turn.lanes.summary(span.lane).returns.get(&span.ids.start).unwrap_or_default().count {
                    mark if KeptMark::is_mark(mark) => self.kept.get_or_insert_default().put_back(span),
                    mark if mark > DeathMark::MAX_COUNT => self.dead_letters.get_or_insert_default().put_back(span),
                    _ => {
                        // To a trace it is a return like any other.
                        turn.note_settlement(&span, Settlement::Return);
                        self.head_expires = Millis(0);
                        self.ready.put_back(span);
                    }
                }
            }
        }
    }

    #[inline]
    fn remove(&mut self, turn: &mut Turn<'_, C>, span: Span, how: Departure) {
        self.pass_turns_on(&span);
        self.keep_or_settle(turn, span, how);
    }

    fn remove_for_good(&mut self, turn: &mut Turn<'_, C>, span: Span) {
        self.pass_turns_on(&span);
        span.settle(&mut turn.lanes);
    }

    fn requeue(&mut self, turn: &mut Turn<'_, C>, mut span: Span, settlement: Settlement) {
        self.head_expires = Millis(0);
        if !self.common.settings.counts_returns() {
            return self.ready.put_back(span);
        }
        while span.count() > 0 {
            let counted = turn.lanes.summary(span.lane).returns.overlapping(&span.ids).next();
            let (end, before) = match counted {
                Some((ids, returns)) if ids.start <= span.ids.start => (ids.end.min(span.ids.end), returns),
                Some((ids, _)) => (ids.start, Returns::default()),
                None => (span.ids.end, Returns::default()),
            };
            let (part, count) =
                (span.split_front(end - span.ids.start), before.count.min(DeathMark::MAX_COUNT - 1) + 1);
            let released = before.released.min(count - 1) + u32::from(settlement == Settlement::Return);
            if self.common.settings.delivery_limit.is_some_and(|limit| count > limit) {
                self.dead_letter(turn, part, Reason::DeliveryLimit);
                continue;
            }
            let due =
                self.common.settings.backoff.as_ref().and_then(|backoff| backoff.due(turn.now, settlement, count));
            turn.lanes.set_returns(
                part.lane,
                part.ids.clone(),
                Returns { count, released, due: due.unwrap_or_default() },
            );
            match due {
                Some(due) => self.retries.get_or_insert_default().add(part, due),
                None => self.ready.put_back(part),
            }
        }
    }

    /// After a restart or a change of leader, sets aside those that still wait for a retry, before a limit drops them as
    /// ready ones. In a group each must first take its turn, and so is set aside only at the head.
    #[cold]
    fn recover_retries(&mut self, turn: &mut Turn<'_, C>) {
        let Some(backoff) =
            self.common.settings.backoff.as_ref().filter(|_| self.common.settings.group_header.is_none())
        else {
            return;
        };
        let now = turn.now;
        for lane in turn.lanes.summaries() {
            let mean_size = lane.live_bytes / lane.live.len().max(1);
            for (run, returns) in lane.returns.iter().filter(|(_, one)| one.due > now && !KeptMark::is_mark(one.count))
            {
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
    pub fn trim(&mut self, turn: &mut Turn<'_, C>) {
        if self.common.settings.kind == QueueType::Classic && self.is_over_limit() {
            self.run(turn, Order::Priority, Taker::Nobody);
        }
    }

    /// Removes all that no consumer has, and returns how many those were.
    pub fn purge(&mut self, turn: &mut Turn<'_, C>) -> u64 {
        let spans = self.take_waiting(|_| true);
        let count = spans.messages();
        spans.drain().for_each(|span| self.remove(turn, span, Departure::ByOperator));
        count
    }

    /// Lets go of all that would not outlast a restart.
    pub fn purge_transient(&mut self, turn: &mut Turn<'_, C>) {
        self.take_waiting(|lane| !lane.durable()).drain().for_each(|span| self.remove_for_good(turn, span));
        self.kept.iter_mut().for_each(|kept| _ = kept.release(&mut turn.lanes, |lane, _| !lane.durable()));
        self.common.forget_transient_ids();
    }

    fn take_waiting(&mut self, chosen: fn(LaneId) -> bool) -> Spans {
        self.head_expires = Millis(0);
        let mut spans = self.ready.take(chosen);
        spans.extend(self.groups.iter_mut().flat_map(|groups| groups.unpark_all(chosen).drain()));
        spans.extend(self.retries.iter_mut().flat_map(|retries| retries.waiting.take(chosen).drain()));
        spans.extend(self.dead_letters.iter_mut().flat_map(|letters| letters.purge(chosen).drain()));
        spans
    }

    /// Forgets the waiting messages. Dead letters that are on their way still leave.
    pub fn close(&mut self, now: Millis) {
        self.drop_stuck_dead_letters(now);
        (self.ready, self.retries, self.groups, self.kept) = (Ready::default(), None, None, None);
        self.common.settings.rewind_window = None;
    }

    /// For a queue that has been deleted.
    pub fn drop_stuck_dead_letters(&mut self, now: Millis) {
        let stuck = self.dead_letters.take_if(|letters| letters.obstacle.is_some());
        self.common.count_drops(now, DropReason::QueueDeleted, stuck.map_or(0, |letters| letters.size().0));
    }

    /// When the queue will have been unused for too long. It stays until its dead letters have left.
    pub fn expires_at(&self) -> Option<Millis> {
        self.common
            .settings
            .expires
            .filter(|_| self.common.consumers.is_empty() && self.dead_letters.is_none())
            .map(|expires| self.common.last_used.plus(expires))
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
            // With none left, it may only be waiting for an exact size.
            self.kept.as_ref().filter(|kept| kept.size().0 > 0).map(|kept| kept.next_release),
        ];
        times.into_iter().flatten().min()
    }
}
