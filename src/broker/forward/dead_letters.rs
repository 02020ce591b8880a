//! Moves a queue's pending dead letters to its dead-letter exchange, a page at a time.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::future::poll_fn;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use super::death::Death;
use crate::broker::batch::QueueOutcome;
use crate::broker::queue::{InFlight, Locked, MOST_AWAITED, Mover, Queue};
use crate::broker::trace::TraceEventRef;
use crate::broker::{Batch, Broker, Outcome, TraceKind, delay};
use crate::journal::{Id, LaneId};
use crate::message::Millis;
use crate::metrics::{DropReason, Drops};
use crate::queue::{Obstacle, Page, Settings, Settlement};

/// How long a dead letter that cannot leave waits before it is offered again: doubling, from the one to the other.
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(5);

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
        let Some(is_stuck) = queue.run(|queue| queue.is_stuck_unless_done()) else { return };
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

/// For a lone node: moves dead letters until the mover's progress is `goal`, or one has to wait.
pub fn move_now(broker: &Broker, queue: &Arc<Queue>, mover: &Mover, goal: u64) {
    let context = &mut Context::from_waker(Waker::noop());
    let is_reached = || *mover.progress.borrow() >= goal;
    while !broker.is_paused() && !is_reached() && mover.move_page(broker, queue, context) == Poll::Ready(true) {}
}

impl Locked<'_> {
    /// `None` if no dead letter is left, and the task must then end.
    fn is_stuck_unless_done(&mut self) -> Option<bool> {
        let state = &mut *self.state;
        if let Some(queue) = state.rules.work_mut() {
            queue.dead_letters.take_if(|letters| letters.size().0 == 0 && !letters.is_offering());
        }
        state.mover.take_if(|_| state.rules.dead_letters().is_none());
        state.rules.dead_letters().map(|letters| letters.obstacle.is_some())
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
        let span = &offer.page.span;
        let is_first_cycle = queue.run(|locked| {
            let (now, is_open, is_current) = (locked.now(), locked.is_open(), locked.state.epoch == offer.epoch);
            if let Some(rules) = locked.state.rules.work_mut().filter(|_| is_current)
                && let Some(letters) = &mut rules.dead_letters
            {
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
                drops
                    .by_reason()
                    .for_each(|(reason, count)| locked.state.rules.common_mut().count_drops(now, reason, count));
            }
            drops[DropReason::Cycle] > 0 && !std::mem::replace(&mut locked.state.warned_of_cycle, true)
        });
        self.progress.send_modify(|moved| *moved += if result.is_ok() { span.count() } else { MOST_AWAITED });
        if is_first_cycle {
            tracing::warn!(queue = %queue.resource(), "dropping dead letters that would cycle with no rejection");
        }
    }
}

impl Offer {
    fn begin(queue: &Arc<Queue>, context: &mut Context<'_>) -> Poll<Option<Self>> {
        queue.run(|Locked { state, turn, .. }| {
            let (epoch, rules) = (state.epoch, &mut state.rules);
            // One that must wait for its target should not hold copies of others back, or repeat them.
            let most = if rules.settings().at_least_once { 1 } else { u64::MAX };
            let Some(letters) = rules.dead_letters_mut().filter(|one| !one.is_offering()) else {
                return Poll::Ready(None);
            };
            let page = letters.begin_offer(&mut turn.lanes, most);
            if page.is_pending() {
                turn.lanes.wake_on_load(context.waker());
            }
            page.map(|page| page.map(|page| Self { page, settings: rules.settings().clone(), epoch }))
        })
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
        for QueueOutcome { queue: target, numbers, outcome } in batch.hand_over(broker, insist).await {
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
