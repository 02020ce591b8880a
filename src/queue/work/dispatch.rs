//! What becomes of the messages at a queue's head: each expires, is delivered, is dropped, or stays.

use super::WorkQueue;
use super::groups::Standing;
use crate::journal::Returns;
use crate::message::{Entries, Millis};
use crate::queue::consumers::{Consumer, Room};
use crate::queue::delivery::{Annotation, Delivery};
use crate::queue::kept::Departure;
use crate::queue::ready::{Head, Order};
use crate::queue::span::Span;
use crate::queue::spec::QueueType;
use crate::queue::turn::{Reason, Turn};

/// Who may have the head.
pub(super) enum Taker<'a> {
    Consumers,
    Get { no_ack: bool, got: &'a mut Option<Delivery> },
    Nobody,
}

/// What becomes of a message at the head. Neighbours with the same fate are dealt with as one.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Deliver { consumer: Option<u64>, redelivered: bool, annotation: Annotation },
    Die(Reason),
}

impl<C: Consumer> WorkQueue<C> {
    pub(super) fn run(&mut self, turn: &mut Turn<'_, C>, order: Order, taker: Taker<'_>) {
        self.serve_head(turn, order, taker);
        if self.groups.is_some() && order == Order::Priority {
            self.thin_parked(turn);
        }
    }

    fn serve_head(&mut self, turn: &mut Turn<'_, C>, order: Order, mut taker: Taker<'_>) {
        while self.ready.len > 0 {
            self.shedding = self.shedding && self.is_over_limit();
            let wanted = match &taker {
                Taker::Consumers => self.common.consumers.any_ready(),
                Taker::Get { got, .. } => got.is_none(),
                Taker::Nobody => false,
            };
            let may_expire = self.may_expire() && self.head_expires <= turn.now;
            if !wanted && (order == Order::Arrival || !may_expire && !self.is_over_limit()) {
                return;
            }
            // A quorum queue gives two turns to high priority, and then one to the rest.
            let shared = self.common.settings.kind == QueueType::Quorum
                && order == Order::Priority
                && self.ready.has_several_priorities();
            let low_turn = shared && self.high_streak >= 2;
            self.head_expires = Millis(0);
            let Some(mut head) = self.ready.head(&mut turn.lanes, if low_turn { Order::Lowest } else { order }) else {
                self.shedding |= !wanted && self.is_over_limit();
                return;
            };
            // A message that leaves may put the next of its group ahead of its neighbours.
            if shared || self.groups.is_some() {
                head.ids.end = head.ids.start + 1;
            }
            if wanted && (self.groups.is_some() || self.common.settings.backoff.is_some()) {
                match self.screen(turn, &mut head) {
                    Standing::Free { unseen } => head.unseen = unseen,
                    Standing::Parked => continue,
                    Standing::Blocked if self.take_from(turn, &head, order, &mut Taker::Nobody) => continue,
                    Standing::Blocked if self.pass_blocked_head(turn, order, &mut taker) => continue,
                    Standing::Blocked => return,
                }
            }
            if self.take_from(turn, &head, order, &mut taker) && shared {
                self.high_streak = if low_turn { 0 } else { self.high_streak + 1 };
            }
        }
        self.expiring &= self.common.unacked + self.backlog().0 + self.retrying().0 > 0;
        self.shedding = false;
    }

    /// The head waits for parked messages to go, and they may wait for one of another priority. So a message that has
    /// its group's turn goes ahead. Returns whether one did.
    #[cold]
    fn pass_blocked_head(&mut self, turn: &mut Turn<'_, C>, order: Order, taker: &mut Taker<'_>) -> bool {
        let lane = self.groups.as_ref().and_then(|groups| groups.lane_with_turn(&self.ready));
        let Some(mut head) = lane.and_then(|lane| self.ready.head(&mut turn.lanes, Order::Lane(lane))) else {
            return false;
        };
        head.ids.end = head.ids.start + 1;
        let head_expires = self.head_expires;
        let left = match self.screen(turn, &mut head) {
            Standing::Free { unseen } => self.take_from(turn, &Head { unseen, ..head }, order, taker),
            Standing::Parked => true,
            Standing::Blocked => false,
        };
        if !left {
            self.head_expires = head_expires;
        }
        left
    }

    pub(super) fn may_expire(&self) -> bool {
        self.common.settings.message_ttl.is_some() || self.expiring
    }

    /// Where no message can have a fate of its own, the only ready consumer takes its credit once for all that it has
    /// room for. Returns whether any left.
    fn deliver_run(&mut self, turn: &mut Turn<'_, C>, head: &Head) -> bool {
        let taker = self.common.consumers.only_ready().filter(|_| !self.may_expire() && !self.shedding);
        let Some((consumer, room)) = taker.filter(|(_, room)| room.deliveries > 1) else { return false };
        let summary = turn.lanes.summary(head.lane);
        if !summary.returns.is_empty() {
            return false;
        }
        let redelivered = !head.unseen && head.ids.start < summary.delivered;
        let end = if redelivered { head.ids.end.min(summary.delivered) } else { head.ids.end };
        let (mut span, mut run, mut size) = (Span::starting_at(head.lane, head.ids.start), Room::default(), 0);
        for entry in head.entries.iter() {
            let is_next = entry.id() == span.ids.end && entry.id() < end && entry.stamp() <= head.until;
            if !is_next || run.deliveries == room.deliveries || run.weight >= room.weight {
                break;
            }
            (span.ids.end, span.bytes) = (span.ids.end + 1, span.bytes + u64::from(entry.body_size()));
            run = Room { deliveries: run.deliveries + 1, weight: run.weight + Delivery::weight_of(&entry) };
            size += entry.span();
        }
        if run.deliveries == 0 || !self.common.consumers.assign_run(consumer, run) {
            return false;
        }
        let fate = Fate::Deliver { consumer: Some(consumer), redelivered, annotation: Annotation::None };
        self.carry_out(turn, fate, span, || head.entries.slice(0..size), &mut Taker::Consumers);
        true
    }

    /// Decides the fate of one message after another, until one has to stay. Returns whether any left.
    fn take_from(&mut self, turn: &mut Turn<'_, C>, head: &Head, order: Order, taker: &mut Taker<'_>) -> bool {
        let annotated = self.annotations.as_ref().map(|annotations| annotations.apply_to_head(head));
        let head = annotated.as_ref().unwrap_or(head);
        if matches!(taker, Taker::Consumers) && annotated.is_none() && self.deliver_run(turn, head) {
            return true;
        }
        let (mut length, mut bytes) = (self.ready.len, self.ready.sure_bytes());
        let summary = turn.lanes.summary(head.lane);
        let (delivered, any_returns) = (if head.unseen { 0 } else { summary.delivered }, !summary.returns.is_empty());
        let mut span = Span::starting_at(head.lane, head.ids.start);
        let (mut shared_fate, mut offsets, mut asking) = (None, 0..0, matches!(taker, Taker::Get { got: None, .. }));
        for entry in head.entries.iter() {
            let id = entry.id();
            if id != span.ids.end || id == head.ids.end || entry.stamp() > head.until {
                break;
            }
            let (deadline, redelivered) = (self.common.settings.deadline(&entry), id < delivered);
            // On its deadline a new message may still go to a consumer: that is what a time to live of 0 means.
            let stale = deadline < turn.now || deadline == turn.now && redelivered;
            let receiver = match taker {
                _ if self.shedding && self.must_drop(length, bytes) => None,
                Taker::Consumers if !stale => self.common.consumers.assign(&entry).map(Some),
                Taker::Get { .. } if deadline > turn.now => std::mem::take(&mut asking).then_some(None),
                _ => None,
            };
            let fate = match receiver {
                Some(consumer) => {
                    let returns = if any_returns { turn.lanes.summary(head.lane).returns.get(&id) } else { None };
                    let annotation = match returns {
                        Some(Returns { count: count @ 1.., released, .. }) => {
                            Annotation::DeliveryCount { count, released }
                        }
                        _ => Annotation::None,
                    };
                    Fate::Deliver { consumer, redelivered, annotation }
                }
                None if deadline <= turn.now => Fate::Die(Reason::Expired),
                None if order == Order::Arrival => break,
                None if self.must_drop(length, bytes) => Fate::Die(Reason::MaxLength),
                None => {
                    self.head_expires = deadline;
                    break;
                }
            };
            if let Some(earlier) = shared_fate.replace(fate).filter(|&earlier| earlier != fate) {
                let done = span.split_front(span.count());
                self.carry_out(turn, earlier, done, || head.entries.slice(offsets.clone()), taker);
                offsets.start = offsets.end;
            }
            let size = u64::from(entry.body_size());
            (span.ids.end, span.bytes, offsets.end) = (id + 1, span.bytes + size, offsets.end + entry.span());
            (length, bytes) = (length - 1, bytes.saturating_sub(size));
        }
        shared_fate.map(|fate| self.carry_out(turn, fate, span, || head.entries.slice(offsets), taker)).is_some()
    }

    fn carry_out(
        &mut self,
        turn: &mut Turn<'_, C>,
        fate: Fate,
        span: Span,
        entries: impl FnOnce() -> Entries,
        taker: &mut Taker<'_>,
    ) {
        self.ready.remove(&span);
        let (consumer, redelivered, annotation) = match fate {
            Fate::Die(reason) => return self.dead_letter(turn, span, reason),
            Fate::Deliver { consumer, redelivered, annotation } => (consumer, redelivered, annotation),
        };
        let consumer = consumer.and_then(|id| self.common.consumers.member(id)).map(|member| member.consumer.clone());
        if consumer
            .as_ref()
            .map_or(matches!(taker, Taker::Get { no_ack: true, .. }), |consumer| consumer.terms().no_ack)
        {
            self.keep_or_settle(turn, span.clone(), Departure::ByRule);
            self.pass_turns_on(&span);
        } else {
            self.groups.iter_mut().for_each(|groups| groups.mark_seen(&span));
            turn.lanes.mark_delivered(span.lane, span.ids.end);
            self.common.unacked += span.count();
        }
        let delivery = Delivery { entries: entries(), span, redelivered, annotation, epoch: 0 };
        match (consumer, taker) {
            (Some(consumer), _) => turn.deliveries.push((consumer, delivery)),
            (None, Taker::Get { got, .. }) => **got = Some(delivery),
            (None, _) => {}
        }
    }
}
