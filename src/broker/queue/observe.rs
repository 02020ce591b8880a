//! What a queue tells those who list it, measure it or trace it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::locked::State;
use super::{Consumer, Queue};
use crate::broker::trace::TraceEventRef;
use crate::message::{Entry, Millis};
use crate::metrics::{Drops, Reading, Readings, Stat};
use crate::queue::{Delivery, Kept, Obstacle, Overdue, Reason, Rules, Trace, TraceKind};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub ready: u64,
    pub unacked: u64,
    /// Those that wait for a retry or, in a delayed exchange's queue, until they are due.
    pub delayed: u64,
    /// Those of the delayed ones that are due, and wait for a queue that is full or out of reach.
    pub overdue: u64,
    /// Those that have died and have yet to reach their dead-letter exchange, and what keeps them if anything does.
    pub dead_letters: u64,
    pub obstacle: Option<Obstacle>,
    /// Those of the ready ones that wait for an earlier message of their group.
    pub parked: u64,
    /// The ids in the deduplication window, and the repeats dropped since the queue was started on its node.
    pub ids: u64,
    pub duplicates: u64,
    pub consumers: usize,
    /// Those that have left, and are kept for a rewind. They are in no other count.
    pub kept: u64,
    pub kept_bytes: u64,
    /// The sizes of bodies. `bytes` is of all that the queue holds.
    pub ready_bytes: u64,
    pub delayed_bytes: u64,
    pub dead_letter_bytes: u64,
    pub bytes: u64,
    pub persistent_bytes: u64,
    pub persistent: u64,
    /// The bytes of messages that are in RAM.
    pub memory: usize,
    /// When a message last came or went, or else when the queue was made or recovered.
    pub last_active: Millis,
    /// Whether the next message would go to a consumer at once.
    pub has_ready_consumer: bool,
}

impl Counts {
    pub fn messages(&self) -> u64 {
        self.ready + self.unacked + self.delayed + self.dead_letters
    }

    pub fn unacked_bytes(&self) -> u64 {
        self.bytes.saturating_sub(self.ready_bytes + self.delayed_bytes + self.dead_letter_bytes)
    }
}

impl Queue {
    /// A stream's message counts only once it is on disk, and so can be read.
    pub fn counts(&self) -> Counts {
        let state = self.state.lock();
        let mut counts = self.counts_of(&state);
        if let Rules::Stream(stream) = &state.rules {
            let hidden = stream.hidden(|position| self.is_synced(position));
            counts.ready = counts.ready.saturating_sub(hidden);
            counts.persistent = counts.persistent.saturating_sub(hidden);
        }
        counts
    }

    /// The same with all of a stream's messages, for whoever would drop them or walk through them.
    pub(in crate::broker) fn stored_counts(&self) -> Counts {
        self.counts_of(&self.state.lock())
    }

    fn counts_of(&self, state: &State) -> Counts {
        if let Some(report) = state.serving.report() {
            return Counts { memory: self.store.memory(), ..report.counts };
        }
        let (rules, (ready, ready_bytes)) = (&state.rules, state.rules.backlog());
        let (ids, duplicates) =
            rules.common().id_cache.as_ref().map_or((0, 0), |window| (window.len(), window.duplicates));
        let mut lanes = self.store.lock();
        let (delayed, delayed_bytes) = rules.delayed(&mut lanes);
        let (dead_letters, dead_letter_bytes) = rules.pending_dead_letters();
        let mut counts = Counts {
            ready,
            unacked: rules.with_consumers(),
            delayed,
            delayed_bytes,
            dead_letters,
            dead_letter_bytes,
            obstacle: rules.dead_letters().and_then(|letters| letters.obstacle),
            parked: ready - rules.ready(),
            ids,
            duplicates,
            consumers: rules.common().consumers.len(),
            ready_bytes,
            memory: self.store.memory(),
            last_active: state.last_active,
            has_ready_consumer: rules.common().consumers.any_ready(),
            ..Counts::default()
        };
        for lane in lanes.summaries().filter(|lane| lane.id.holds_messages()) {
            let kept = rules.kept().and_then(|kept| kept.lane(lane.id));
            let (kept, kept_bytes) = kept.map_or((0, 0), |kept| (kept.ids.len(), kept.bytes.min(lane.live_bytes)));
            (counts.kept, counts.kept_bytes) = (counts.kept + kept, counts.kept_bytes + kept_bytes);
            counts.bytes += lane.live_bytes - kept_bytes;
            if Overdue::owns(lane.id) {
                counts.overdue += lane.live.len();
            }
            if lane.id.durable() {
                counts.persistent += lane.live.len().saturating_sub(kept);
                counts.persistent_bytes += lane.live_bytes - kept_bytes;
            }
        }
        counts
    }

    /// What it has dropped on the node that serves it, since that node started.
    pub fn drops(&self) -> Drops {
        let state = self.state.lock();
        state.serving.report().map_or(&state.drops, |report| &report.drops).as_deref().copied().unwrap_or_default()
    }

    pub fn traffic(&self, now: Millis) -> Readings {
        match self.state.lock().serving.report() {
            Some(report) => report.traffic.as_deref().copied().unwrap_or_default(),
            None => self.traffic.read(now),
        }
    }

    /// What has come from each exchange, by its name.
    pub fn incoming(&self, now: Millis) -> Vec<(String, Reading)> {
        self.state.lock().incoming.read(now)
    }

    /// When the oldest message arrived, delivered or not. If that one is only on disk, the first answer may be too
    /// early: it is then the time of its file's first message.
    pub fn oldest(&self) -> Option<Millis> {
        let state = self.state.lock();
        match state.serving.report() {
            Some(report) => report.oldest,
            None => {
                let first = |lane: &_| Kept::first_other(state.rules.kept(), lane, 0..u64::MAX);
                self.store.lock().oldest(first).map(|stamp| stamp.time())
            }
        }
    }

    /// The `timestamp` property of that message. It is unknown until [`Queue::oldest`] has had its page loaded.
    pub fn head_timestamp(&self) -> Option<u64> {
        let state = self.state.lock();
        if let Some(report) = state.serving.report() {
            return report.head_timestamp;
        }
        let mut lanes = self.store.lock();
        let consumed = lanes.summaries().filter(|lane| lane.id.number().is_none());
        let heads = Vec::from_iter(
            consumed.filter_map(|lane| Some((lane.id, Kept::first_other(state.rules.kept(), lane, 0..u64::MAX)?))),
        );
        let heads: Vec<_> = heads.into_iter().map(|(lane, id)| lanes.peek(lane, id..id + 1)).collect::<Option<_>>()?;
        let oldest = heads.iter().filter_map(|head| head.iter().next()).min_by_key(|entry| entry.stamp())?;
        oldest.message().timestamp()
    }

    /// Has its next change noted for its history. Returns whether it is served here.
    pub fn clear_changed(&self) -> bool {
        let mut state = self.state.lock();
        state.is_changed &= !state.is_open();
        state.is_served_here()
    }

    /// Its dead-letter exchange, and the routing key if it sets one.
    pub fn dead_letter_route(&self) -> Option<(String, Option<String>)> {
        let state = self.state.lock();
        let settings = state.rules.settings();
        Some((settings.dead_letter_exchange.clone()?, settings.dead_letter_routing_key.clone()))
    }

    /// Its dead-letter exchange, if it is certain that no dead letter would reach a queue through it.
    pub fn dead_end(&self) -> Option<String> {
        let (state, services) = (self.state.lock(), self.services.upgrade()?);
        let (settings, key) = (state.rules.settings(), state.rules.settings().dead_letter_routing_key.as_deref());
        settings.dead_letter_exchange.clone().filter(|exchange| services.routes_nothing(&self.vhost, exchange, key))
    }

    /// How often a message may come back, by the queue's type, arguments and policies.
    pub fn delivery_limit(&self) -> Option<u32> {
        self.state.lock().rules.settings().delivery_limit
    }

    /// Each consumer on this node, and whether it is active.
    pub fn consumers(&self) -> Vec<(Arc<Consumer>, bool)> {
        let state = self.state.lock();
        let own = state.rules.common().consumers.consumers().filter(|(consumer, _)| consumer.remote_key.is_none());
        let attached = state.serving.proxy().into_iter().flat_map(|proxy| proxy.consumers());
        let attached =
            attached.map(|(consumer, active)| (consumer, active || !state.rules.settings().single_active_consumer));
        own.chain(attached).map(|(consumer, active)| (consumer.clone(), active && !consumer.waits_in_group())).collect()
    }

    /// `consumer` is `None` for a get.
    #[inline]
    pub(super) fn count_delivery(&self, now: Millis, how: Stat, delivery: &Delivery, consumer: Option<&Consumer>) {
        self.traffic.add(now, how, delivery.count());
        self.traffic.add(now, Stat::Redeliver, if delivery.redelivered { delivery.count() } else { 0 });
        consumer.inspect(|consumer| consumer.count_delivered(now, delivery.count()));
        if self.tracer.is_watched() {
            let consumer = consumer.map(|consumer| consumer.spec.tag.as_str());
            let (what, queues, count) = (TraceKind::Delivered, &[self.spec.name.as_str()], delivery.count());
            self.tracer.tell_each(
                &TraceEventRef { what, queues, message: None, count, consumer, reason: None },
                &delivery.entries,
            );
        }
    }

    #[cold]
    pub(in crate::broker) fn tell_refusal(&self, entry: &Entry<'_>) {
        if self.tracer.is_watched() && !entry.is_chunk() {
            let (message, queues, reason) =
                (entry.message(), [self.spec.name.as_str()], Some(Reason::MaxLength.name()));
            self.tracer.tell(&TraceEventRef { reason, ..TraceEventRef::of(TraceKind::Rejected, &message, &queues) });
        }
    }

    #[cold]
    pub(super) fn tell(&self, traces: Vec<Trace>) {
        let queues = &[self.spec.name.as_str()];
        for Trace { what, reason, entries, count } in traces {
            let all = TraceEventRef { what, queues, message: None, count, consumer: None, reason };
            match &entries {
                Some(entries) => self.tracer.tell_each(&all, entries),
                None => self.tracer.tell(&all),
            }
        }
    }
}
