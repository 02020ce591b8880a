//! The messages that a shovel holds, and which of them to publish next. It has no socket and no clock.
//!
//! Giving a message back to the source counts towards its delivery limit, so one is kept here through any failure of
//! the destination. A broker that will not take a message closes the channel without saying which it was. So a
//! message that may be the cause is published alone, and if it is, it is deferred.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::hash::BuildHasher;
use std::ops::RangeInclusive;
use std::time::Duration;

use tokio::time::Instant;

use super::incoming::Incoming;
use crate::message::amqp10::Head;
use crate::message::{Format, Properties};

/// The source is not read while this much is held. As much again is kept of what has been deferred.
const MAX_BYTES: usize = 8 << 20;
/// How many accepted kinds of message are remembered.
const MAX_KINDS: usize = 1 << 16;
/// A nacked message is offered again after this. For one that is deferred, it doubles each time.
const RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(60);
/// How often refused messages may go back to the source in vain: half of a quorum queue's usual delivery limit.
const MAX_REQUEUES: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AtSource {
    Unacked,
    /// Only the shovel has it.
    Gone,
    /// The source will deliver it again. This copy shows when the destination takes messages.
    Requeued,
}

/// A message that has been taken from the source, and not yet confirmed.
pub struct Pending {
    pub message: Incoming,
    pub at_source: AtSource,
    /// A hash of what brokers most often refuse a message for: its user, its exchange, and its rough size.
    kind: u64,
    /// It was unconfirmed when the channel was closed.
    suspect: bool,
    /// How often it has been deferred.
    refusals: u32,
}

#[derive(Default)]
pub struct InFlight {
    quota: Option<Quota>,
    /// Beyond the quota. They are needed only if others are refused.
    surplus: VecDeque<Pending>,
    waiting: VecDeque<Pending>,
    /// By the destination's tag.
    unconfirmed: BTreeMap<u64, Pending>,
    last_tag: u64,
    /// Whether the unconfirmed message must be answered before another is published.
    alone: bool,
    accepted_kinds: HashSet<u64>,
    nacked: Vec<Pending>,
    offer_nacked_at: Option<Instant>,
    /// By the time of the next offer, and a number that tells equal times apart.
    deferred: BTreeMap<(Instant, u64), Pending>,
    /// A refusal costs a channel, so only one of those is offered each second, unless the last was accepted.
    pause_until: Option<Instant>,
    /// Of the messages that have never been refused, and of those that have.
    good: Load,
    refused: Load,
    /// Refused messages that there was no room for. They stay unacked at the source.
    abandoned: u64,
    /// Whether the destination has nacked a message or failed since it last accepted one.
    stalled: bool,
    /// How often the source has taken refused messages back since the destination last accepted one.
    requeues_in_vain: u32,
}

/// For a shovel that deletes itself.
#[derive(Clone, Copy)]
pub struct Quota {
    /// How many more messages may be moved.
    pub remaining: u64,
    /// Whether a refused message keeps its place among those, instead of giving it to a later one.
    pub counts_refused: bool,
}

#[derive(Default)]
struct Load {
    count: u64,
    bytes: usize,
}

impl InFlight {
    /// How many messages are held, refused ones too.
    pub fn count(&self) -> u64 {
        self.good.count + self.refused()
    }

    pub fn refused(&self) -> u64 {
        self.refused.count + self.abandoned
    }

    pub fn has_room(&self) -> bool {
        self.good.bytes < MAX_BYTES
    }

    pub fn has_nacked(&self) -> bool {
        !self.nacked.is_empty()
    }

    /// Whether the destination has answered for every message that is not waiting for a retry.
    pub fn is_answered(&self) -> bool {
        self.waiting.is_empty() && self.unconfirmed.is_empty()
    }

    pub fn push(&mut self, message: Incoming, at_source: AtSource) {
        let user = match message.format {
            Format::Amqp091 => Properties::decode(&message.properties).and_then(|properties| properties.user_id),
            Format::Amqp10 => Head::stored(&message.properties).properties().user_id.as_binary(),
        };
        let kind = self.accepted_kinds.hasher().hash_one((user, &message.exchange, message.body.len().checked_ilog2()));
        let entry = Pending { message, at_source, kind, suspect: false, refusals: 0 };
        self.add(&entry);
        if self.quota.is_some() {
            self.surplus.push_back(entry);
            self.admit();
        } else {
            self.waiting.push_back(entry);
        }
    }

    pub fn set_quota(&mut self, quota: Option<Quota>) {
        self.quota = quota;
        self.admit();
    }

    fn admit(&mut self) {
        let Some(Quota { remaining, counts_refused }) = self.quota else { return };
        let reserved = if counts_refused { self.deferred.len() as u64 + self.abandoned } else { 0 };
        let room = remaining.saturating_sub(self.in_line() + reserved).min(self.surplus.len() as u64);
        self.waiting.extend(self.surplus.drain(..room as usize));
    }

    /// How many messages will be moved if the destination takes all that it is offered.
    fn in_line(&self) -> u64 {
        (self.waiting.len() + self.unconfirmed.len() + self.nacked.len()) as u64
    }

    /// Counts a message that cannot be held.
    pub fn abandon(&mut self) {
        self.abandoned += 1;
    }

    /// The caller must publish it.
    pub fn next_to_publish(&mut self) -> Option<&mut Pending> {
        let next = self.waiting.front()?;
        let goes_alone = next.suspect || !self.accepted_kinds.contains(&next.kind);
        if (goes_alone || self.alone) && !self.unconfirmed.is_empty() {
            return None;
        }
        (self.alone, self.last_tag) = (goes_alone, self.last_tag + 1);
        Some(self.unconfirmed.entry(self.last_tag).or_insert(self.waiting.pop_front()?))
    }

    /// Defers the message that [`InFlight::next_to_publish`] has just given, which cannot be sent.
    pub fn withdraw(&mut self, now: Instant) {
        if let Some(entry) = self.unconfirmed.remove(&self.last_tag) {
            self.last_tag -= 1;
            self.defer(entry, now);
            self.admit();
        }
    }

    /// Returns the messages that have now been moved.
    pub fn acked(&mut self, tags: RangeInclusive<u64>) -> Vec<Pending> {
        let mut entries = self.answered(tags);
        entries.iter().for_each(|entry| self.subtract(entry));
        (self.stalled, self.requeues_in_vain) = (false, 0);
        self.pause_until.take_if(|_| entries.iter().any(|entry| entry.refusals > 0));
        entries.retain(|entry| entry.at_source != AtSource::Requeued);
        entries
    }

    pub fn nacked(&mut self, tags: RangeInclusive<u64>, now: Instant) {
        let entries = self.answered(tags);
        self.nacked.extend(entries);
        self.offer_nacked_at.get_or_insert(now + RETRY);
        self.stalled = true;
    }

    fn answered(&mut self, tags: RangeInclusive<u64>) -> Vec<Pending> {
        if self.accepted_kinds.len() >= MAX_KINDS {
            self.accepted_kinds.clear();
        }
        let answered = self.unconfirmed.extract_if(tags, |_, _| true);
        let entries = Vec::from_iter(answered.map(|(_, entry)| Pending { suspect: false, ..entry }));
        self.accepted_kinds.extend(entries.iter().map(|entry| entry.kind));
        entries
    }

    pub fn has_unconfirmed(&self) -> bool {
        !self.unconfirmed.is_empty()
    }

    /// The destination has closed the channel for one of the unconfirmed messages. Returns whether it is known which.
    pub fn channel_closed(&mut self, now: Instant) -> bool {
        self.unconfirmed.values_mut().for_each(|entry| entry.suspect = true);
        let cause = if self.unconfirmed.len() == 1 { self.unconfirmed.pop_first() } else { None };
        self.take_back_unconfirmed();
        cause.map(|(_, entry)| self.defer(entry, now)).is_some()
    }

    fn defer(&mut self, mut entry: Pending, now: Instant) {
        self.accepted_kinds.remove(&entry.kind);
        self.subtract(&entry);
        if entry.refusals == 0 && entry.at_source == AtSource::Requeued {
            return;
        } else if entry.refusals == 0 && self.refused.bytes >= MAX_BYTES {
            return self.abandon();
        }
        let delay = RETRY.saturating_mul(2u32.saturating_pow(entry.refusals)).min(MAX_RETRY);
        entry.refusals = entry.refusals.saturating_add(1);
        self.add(&entry);
        let mut key = (now + delay, 0);
        while self.deferred.contains_key(&key) {
            key.1 += 1;
        }
        self.deferred.insert(key, entry);
    }

    pub fn destination_lost(&mut self) {
        self.take_back_unconfirmed();
        self.accepted_kinds.clear();
        self.stalled = true;
    }

    /// The next channel counts its tags from 1.
    fn take_back_unconfirmed(&mut self) {
        std::mem::take(&mut self.unconfirmed).into_values().rev().for_each(|entry| self.waiting.push_front(entry));
        self.last_tag = 0;
    }

    /// `requeues` says whether the source will deliver again what was unacked.
    ///
    /// A source takes its messages back from a consumer that holds them for long. If the shovel simply took them
    /// again, they would use up their delivery limit. So while the destination takes nothing, one copy is kept, and
    /// the caller consumes no more until [`InFlight::has_requeued`] is false.
    pub fn source_lost(&mut self, requeues: bool) {
        self.requeues_in_vain += u32::from(self.refused() > 1);
        let after = if requeues { AtSource::Requeued } else { AtSource::Gone };
        self.surplus.iter_mut().for_each(|entry| entry.at_source = after);
        if requeues {
            std::mem::take(&mut self.surplus).iter().for_each(|entry| self.subtract(entry));
        }
        let mut held = Vec::from_iter(std::mem::take(&mut self.nacked).into_iter().chain(self.waiting.drain(..)));
        held.extend(std::mem::take(&mut self.deferred).into_values());
        for entry in held.iter_mut().chain(self.unconfirmed.values_mut()) {
            if entry.at_source == AtSource::Unacked {
                entry.at_source = after;
            }
        }
        let mut has_copy = false;
        for entry in held {
            let serves_as_probe =
                if entry.refusals == 0 { self.stalled } else { self.requeues_in_vain >= MAX_REQUEUES };
            if entry.at_source == AtSource::Gone || serves_as_probe && !std::mem::replace(&mut has_copy, true) {
                self.waiting.push_back(entry);
            } else {
                self.subtract(&entry);
            }
        }
        // Otherwise one that is refused again would be kept, and would keep the shovel from its source.
        if self.requeues_in_vain < MAX_REQUEUES {
            let mut unconfirmed = std::mem::take(&mut self.unconfirmed);
            for entry in unconfirmed.values_mut().filter(|entry| entry.at_source == AtSource::Requeued) {
                self.subtract(entry);
                entry.refusals = 0;
                self.add(entry);
            }
            self.unconfirmed = unconfirmed;
        }
        (self.abandoned, self.offer_nacked_at) = (0, None);
    }

    pub fn has_requeued(&self) -> bool {
        let queued = self.waiting.iter().chain(&self.nacked);
        let mut all = self.unconfirmed.values().chain(queued).chain(self.deferred.values());
        all.any(|entry| entry.at_source == AtSource::Requeued)
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.offer_nacked_at.into_iter().chain(self.offer_deferred_at()).min()
    }

    fn offer_deferred_at(&self) -> Option<Instant> {
        let &(due, _) = self.deferred.keys().next()?;
        Some(self.pause_until.map_or(due, |until| until.max(due)))
    }

    /// Lines up the messages whose time has come.
    pub fn retry(&mut self, now: Instant) {
        if self.offer_nacked_at.take_if(|due| *due <= now).is_some() {
            self.nacked.drain(..).rev().for_each(|entry| self.waiting.push_front(entry));
        }
        if self.offer_deferred_at().is_some_and(|due| due <= now) {
            if self.quota.is_none_or(|quota| self.in_line() < quota.remaining) {
                self.waiting.extend(self.deferred.pop_first().map(|(_, entry)| entry));
            }
            self.pause_until = Some(now + RETRY);
        }
    }

    fn load_of(&mut self, entry: &Pending) -> &mut Load {
        if entry.refusals == 0 { &mut self.good } else { &mut self.refused }
    }

    fn add(&mut self, entry: &Pending) {
        let load = self.load_of(entry);
        (load.count, load.bytes) = (load.count + 1, load.bytes + entry.message.size());
    }

    fn subtract(&mut self, entry: &Pending) {
        let load = self.load_of(entry);
        (load.count, load.bytes) = (load.count - 1, load.bytes - entry.message.size());
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn holding(tags: impl IntoIterator<Item = u64>) -> InFlight {
        let mut in_flight = InFlight::default();
        tags.into_iter().for_each(|tag| in_flight.push(Incoming { tag, ..Incoming::default() }, AtSource::Unacked));
        in_flight
    }

    #[test]
    fn every_good_message_is_moved_once_whatever_fails_at_the_destination() {
        for seed in 0..200 {
            let (mut random, mut now) = (fastrand::Rng::with_seed(seed), Instant::now());
            let bad = BTreeSet::from_iter((0..random.usize(..5)).map(|_| random.u64(..40)));
            let (mut in_flight, mut moved) = (holding(0..40), Vec::new());
            for _ in 0..400 {
                let mut has_bad = false;
                while let Some(entry) = in_flight.next_to_publish() {
                    has_bad |= bad.contains(&entry.message.tag);
                }
                match random.u8(..8) {
                    0 => in_flight.destination_lost(),
                    _ if has_bad => _ = in_flight.channel_closed(now),
                    1 => in_flight.nacked(0..=u64::MAX, now),
                    _ => moved.extend(in_flight.acked(0..=u64::MAX).iter().map(|entry| entry.message.tag)),
                }
                now += RETRY / 4;
                in_flight.retry(now);
            }
            moved.sort_unstable();
            assert!(moved.into_iter().eq((0..40).filter(|tag| !bad.contains(tag))), "seed {seed}");
            assert_eq!([in_flight.count(), in_flight.refused()], [bad.len() as u64; 2], "seed {seed}");
        }
    }

    #[test]
    fn a_destination_that_refuses_everything_does_not_use_up_the_delivery_limit() {
        let (mut in_flight, mut deliveries) = (InFlight::default(), 0);
        while !in_flight.has_requeued() && deliveries < 20 {
            deliveries += 1;
            (0..3).for_each(|tag| in_flight.push(Incoming { tag, ..Incoming::default() }, AtSource::Unacked));
            while in_flight.next_to_publish().is_some() {
                assert!(in_flight.channel_closed(Instant::now()));
            }
            in_flight.source_lost(true);
        }
        assert_eq!((deliveries, in_flight.count()), (MAX_REQUEUES, 1));
        assert!(
            in_flight.next_to_publish().is_some() && in_flight.acked(1..=1).is_empty() && !in_flight.has_requeued()
        );
    }

    #[test]
    fn one_bad_message_never_keeps_a_shovel_from_its_source() {
        let (mut in_flight, mut now) = (InFlight::default(), Instant::now());
        for _ in 0..30 {
            in_flight.push(Incoming::default(), AtSource::Unacked);
            assert!(in_flight.next_to_publish().is_some() && in_flight.channel_closed(now));
            now += RETRY;
            in_flight.retry(now);
            assert!(in_flight.next_to_publish().is_some());
            in_flight.source_lost(true);
            assert!(in_flight.channel_closed(now) && !in_flight.has_requeued());
        }
    }
}
