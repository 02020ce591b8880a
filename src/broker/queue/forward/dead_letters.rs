//! Moves a queue's pending dead letters to its dead-letter exchange, a page at a time.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::future::poll_fn;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::death::Death;
use crate::broker::batch::Share;
use crate::broker::queue::rules::{Obstacle, Page};
use crate::broker::queue::{InFlight, Locked, Queue, Settings, Settlement};
use crate::broker::trace::TraceEventRef;
use crate::broker::{Batch, Broker, Outcome, TraceKind, delay};
use crate::journal::{Id, LaneId};
use crate::message::Millis;
use crate::metrics::{DropReason, Drops};

/// How long a dead letter that cannot leave waits before it is offered again: doubling, from the one to the other.
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(5);
/// A client's request waits for at most this many dead letters, and in a cluster for at most this long.
const MOST_AWAITED: u64 = 1024;
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// What the task that moves a queue's dead letters shares with the queue.
#[derive(Default)]
pub struct Mover {
    /// On a lone node, held from taking a page until it is settled, since a request may move pages too.
    moving: Mutex<()>,
    /// How many dead letters have left. A failure adds enough to end every wait.
    progress: watch::Sender<u64>,
    /// Ends the pause before a retry.
    pub retry: Notify,
}

/// Dead letters on their way out, with their queue's settings and epoch.
struct Offer {
    page: Page,
    settings: Settings,
    epoch: u64,
}

/// Which dead letters have gone to which queues. They are offered again only to the others.
type Served = BTreeSet<(LaneId, u64, Id)>;

/// Runs for as long as the queue has pending dead letters.
pub async fn run(broker: Arc<Broker>, queue: Arc<Queue>, mover: Arc<Mover>) {
    let (mut pause, mut served) = (FIRST_RETRY, Served::default());
    loop {
        let retry = mover.retry.notified();
        let Some(is_stuck) = queue.lock(Millis::now()).is_stuck_unless_done() else { return };
        if is_stuck {
            _ = tokio::time::timeout(pause, retry).await;
        }
        pause = if is_stuck { LAST_RETRY.min(2 * pause) } else { FIRST_RETRY };
        broker.outlast_pause().await;
        if !broker.is_clustered() {
            poll_fn(|context| mover.move_page(&broker, &queue, context)).await;
        } else if let Some(offer) = poll_fn(|context| Offer::begin(&queue, context)).await {
            let mut drops = Drops::default();
            let result = offer.hand_over(&broker, &queue, &mut served, &mut drops).await;
            mover.finish(&queue, &offer, result, drops);
        }
        // A queue that expires a backlog is a publisher like any other.
        broker.journal.room().await;
        tokio::task::coop::consume_budget().await;
    }
}

impl Locked<'_> {
    /// `None` if no dead letter is left, and the task must then end.
    fn is_stuck_unless_done(&mut self) -> Option<bool> {
        let state = &mut *self.state;
        state.rules.dead_letters.take_if(|letters| letters.size().0 == 0 && !letters.is_offering());
        state.mover.take_if(|_| state.rules.dead_letters.is_none());
        state.rules.dead_letters.as_ref().map(|letters| letters.obstacle.is_some())
    }
}

impl Queue {
    /// The mover, and the progress at which the dead letters that are pending now will have left. `None` if they are
    /// stuck or too many to wait for.
    fn dead_letters_under_way(&self) -> Option<(Arc<Mover>, u64)> {
        let state = self.state.lock();
        let (mover, letters) = (state.mover.as_ref()?, state.rules.dead_letters.as_ref()?);
        let (count, _) = letters.size();
        let goal = *mover.progress.borrow() + count;
        (letters.obstacle.is_none() && (1..=MOST_AWAITED).contains(&count)).then(|| (mover.clone(), goal))
    }

    /// Resolves once the dead letters that are pending now have left, or have failed to. `None` if there is no wait.
    pub(in crate::broker::queue) fn dead_letters_moved(&self) -> Option<impl Future<Output = ()> + use<>> {
        let (mover, goal) = self.dead_letters_under_way()?;
        let mut progress = mover.progress.subscribe();
        Some(async move { _ = tokio::time::timeout(LONGEST_WAIT, progress.wait_for(|&moved| moved >= goal)).await })
    }

    /// Lets the dead letters that are pending now leave, so that a declare, a purge or a delete comes after the
    /// rejections before it.
    pub async fn flush_dead_letters(self: &Arc<Self>) {
        let Some(broker) = self.broker.upgrade().filter(|broker| broker.is_serving()) else { return };
        if broker.is_clustered() {
            OptionFuture::from(self.dead_letters_moved()).await;
        } else if let Some((mover, goal)) = self.dead_letters_under_way().filter(|_| !broker.is_paused()) {
            let context = &mut Context::from_waker(Waker::noop());
            let is_reached = || *mover.progress.borrow() >= goal;
            while !is_reached() && mover.move_page(&broker, self, context) == Poll::Ready(true) {}
        }
    }
}

impl Mover {
    /// For a lone node. Returns false if there was nothing to offer.
    fn move_page(&self, broker: &Broker, queue: &Arc<Queue>, context: &mut Context<'_>) -> Poll<bool> {
        let _moving = self.moving.lock();
        let Some(offer) = ready!(Offer::begin(queue, context)) else { return Poll::Ready(false) };
        let mut drops = Drops::default();
        let result = offer.commit(broker, queue, &mut drops);
        self.finish(queue, &offer, result, drops);
        Poll::Ready(true)
    }

    fn finish(&self, queue: &Arc<Queue>, offer: &Offer, mut result: Result<(), Obstacle>, drops: Drops) {
        let (mut locked, span) = (queue.lock(Millis::now()), &offer.page.span);
        let (now, is_open, is_current) = (locked.now(), locked.is_open(), locked.state.epoch == offer.epoch);
        let rules = &mut locked.state.rules;
        if let Some(letters) = rules.dead_letters.as_mut().filter(|_| is_current) {
            match result {
                // A deleted queue settles nothing by itself.
                Ok(()) if !is_open => _ = letters.remove(span),
                // The disk had no room for the move.
                Ok(()) if letters.holds(span.lane, span.ids.start) => result = Err(Obstacle::TargetFull),
                _ => {}
            }
            letters.end_offer(result.err());
            if !is_open {
                rules.drop_stuck_dead_letters(now);
            }
        }
        // A lone node's move happens whole or not at all.
        if result.is_ok() || result == Err(Obstacle::Unreachable) {
            drops.by_reason().for_each(|(reason, count)| rules.count_drops(now, reason, count));
        }
        let is_first_cycle =
            drops[DropReason::Cycle] > 0 && !std::mem::replace(&mut locked.state.warned_of_cycle, true);
        drop(locked);
        self.progress.send_modify(|moved| *moved += if result.is_ok() { span.count() } else { MOST_AWAITED });
        if is_first_cycle {
            tracing::warn!(queue = %queue.resource(), "dropping dead letters that would cycle with no rejection");
        }
    }
}

impl Offer {
    fn begin(queue: &Arc<Queue>, context: &mut Context<'_>) -> Poll<Option<Self>> {
        let Locked { state, turn, .. } = &mut queue.lock(Millis::now());
        let (epoch, rules) = (state.epoch, &mut state.rules);
        let Some(letters) = rules.dead_letters.as_mut().filter(|one| !one.is_offering()) else {
            return Poll::Ready(None);
        };
        // One that must wait for its target should not hold copies of others back, or repeat them.
        let page = letters.begin_offer(&mut turn.lanes, if rules.settings.at_least_once { 1 } else { u64::MAX });
        if page.is_pending() {
            turn.lanes.wake_on_load(context.waker());
        }
        page.map(|page| page.map(|page| Self { page, settings: rules.settings.clone(), epoch }))
    }

    fn settle(&self, queue: &Arc<Queue>, batch: &mut Batch) {
        let (span, epoch) = (self.page.span.clone(), self.epoch);
        batch.settle(InFlight { queue: queue.clone(), consumer: None, span, epoch }, Settlement::Moved);
    }

    /// On a lone node the move is one atomic record.
    fn commit(&self, broker: &Broker, queue: &Arc<Queue>, drops: &mut Drops) -> Result<(), Obstacle> {
        let mut batch = self.route(broker, queue, &Served::default(), drops)?;
        self.settle(queue, &mut batch);
        let outcome = if self.settings.at_least_once { batch.commit_unless_refused() } else { Some(batch.commit()) };
        drops.add(Millis::now(), DropReason::TargetFull, outcome.ok_or(Obstacle::TargetFull)?.refused.len() as u64);
        Ok(())
    }

    /// In a cluster the messages are settled once every target has them.
    async fn hand_over(
        &self,
        broker: &Broker,
        queue: &Arc<Queue>,
        served: &mut Served,
        drops: &mut Drops,
    ) -> Result<(), Obstacle> {
        let (lane, first, insist) = (self.page.span.lane, self.page.span.ids.start, self.settings.at_least_once);
        served.retain(|&(its_lane, id, _)| its_lane == lane && id >= first);
        let (mut unrouted, mut result) = (Drops::default(), Ok(()));
        let batch = self.route(broker, queue, served, &mut unrouted)?;
        for Share { queue: target, numbers, outcome } in batch.hand_over(broker, insist).await {
            let (Some(target), Outcome { refused, unreachable, .. }) = (target, outcome) else { continue };
            let is_owed = unreachable || insist && !refused.is_empty();
            match is_owed {
                true => result = Err(if unreachable { Obstacle::Unreachable } else { Obstacle::TargetFull }),
                false => drops.add(Millis::now(), DropReason::TargetFull, refused.len() as u64),
            }
            let done = numbers.into_iter().filter(|number| !is_owed || refused.binary_search(number).is_err());
            served.extend(done.map(|number| (lane, first + u64::from(number), target.id)));
        }
        result?;
        // Only now, since every attempt routes them again.
        *drops += unrouted;
        served.retain(|&(_, id, _)| id >= self.page.span.ids.end);
        let mut batch = Batch::default();
        self.settle(queue, &mut batch);
        batch.commit();
        Ok(())
    }

    /// Adds to `drops` those that have nowhere to go.
    fn route(&self, broker: &Broker, queue: &Queue, served: &Served, drops: &mut Drops) -> Result<Batch, Obstacle> {
        let (Page { span, entries, reason }, settings, now) = (&self.page, &self.settings, Millis::now());
        let exchange = settings.dead_letter_exchange.as_deref().ok_or(Obstacle::NoExchange)?;
        let vhost = broker.vhost(&queue.vhost).map_err(|_| Obstacle::NoRoute)?;
        let routing_key = settings.dead_letter_routing_key.as_deref();
        let death = Death { queue: &queue.spec.name, reason: *reason, time: now, exchange, routing_key };
        let (mut batch, exchange) = (Batch::default(), vhost.exchange(exchange).ok());
        for (id, message) in entries.iter().map(|entry| (entry.id(), entry.message())) {
            let (letter, cycles, was_served) = (death.of(&message), Cell::new(false), Cell::new(false));
            let mut envelope = letter.envelope(&death, &message);
            // With a due time, a full queue only refuses it. A delayed exchange must work out its own.
            let is_kept = settings.at_least_once && message.header(delay::HEADER).is_none();
            envelope.message.due = NonZeroU64::new(now.0).filter(|_| is_kept);
            // Anew for each message, since each has its own cycles.
            batch.route.start_at(exchange.clone());
            let reached = batch.publish(&vhost, &envelope, |target| {
                let (is_cycle, has_it) =
                    (letter.would_cycle(&target.spec.name), served.contains(&(span.lane, id, target.id)));
                cycles.set(cycles.get() || is_cycle);
                was_served.set(was_served.get() || has_it);
                !is_cycle && !has_it
            });
            let is_unroutable = reached == 0 && !cycles.get() && !was_served.get();
            // A plugin that fails has not said that they have nowhere to go.
            if batch.has_failed() {
                return Err(Obstacle::PluginFailed);
            } else if is_unroutable && settings.at_least_once {
                return Err(Obstacle::NoRoute);
            }
            drops.add(now, DropReason::Unroutable, is_unroutable.into());
            drops.add(now, DropReason::Cycle, cycles.get().into());
            if queue.tracer.is_watched() && (reached > 0 || !was_served.get()) {
                let queues: Vec<_> = [queue.spec.name.as_str()].into_iter().chain(batch.last_reached()).collect();
                let event_ref = TraceEventRef::of(TraceKind::DeadLettered, &message, &queues);
                queue.tracer.tell(&TraceEventRef { reason: Some(reason.name()), ..event_ref });
            }
        }
        Ok(batch)
    }
}
