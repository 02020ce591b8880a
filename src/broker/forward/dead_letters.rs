//! Moves a queue's pending dead letters to its dead-letter exchange: on a lone node a page at a time, and in a
//! cluster in batches of pages, of which several are under way.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::future::poll_fn;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;

use super::death::Death;
use crate::broker::batch::QueueOutcome;
use crate::broker::queue::{InFlight, Locked, MOST_AWAITED, Mover, Queue};
use crate::broker::trace::TraceEventRef;
use crate::broker::{Batch, Broker, Outcome, TraceKind, delay};
use crate::journal::{Id, LaneId};
use crate::message::Millis;
use crate::metrics::{DropReason, Drops};
use crate::queue::{Obstacle, Page, Settings, Settlement, Span};

/// How long a dead letter that cannot leave waits before it is offered again: doubling, from the one to the other.
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(5);
/// An offer ends at this many dead letters, and in a cluster at about this size.
const OFFER_COUNT: u64 = 4096;
const OFFER_SIZE: usize = 1 << 20;
/// How many offers may be under way.
const PIPELINE: usize = 4;

/// Dead letters on their way out, with their queue's settings and epoch.
struct Offer {
    pages: Vec<Page>,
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
        } else if let Some(offer) = poll_fn(|context| mover.begin(&queue, OFFER_SIZE, context)).await {
            mover.hand_over(&broker, &queue, offer, &mut served).await;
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
        state.rules.dead_letters().map(|letters| letters.obstacle.is_some() || state.is_winding_down())
    }
}

impl Mover {
    /// For a lone node. Returns false if there was nothing to offer.
    fn move_page(&self, broker: &Broker, queue: &Arc<Queue>, context: &mut Context<'_>) -> Poll<bool> {
        let _moving = self.moving.lock();
        let Some(offer) = ready!(self.begin(queue, 0, context)) else { return Poll::Ready(false) };
        let mut drops = Drops::default();
        let result = offer.commit(broker, queue, &mut drops);
        self.finish(queue, &offer, result, drops);
        Poll::Ready(true)
    }

    /// In a cluster the messages are settled once every target has them. Further offers follow the `first` for as long
    /// as any is under way, and none has failed.
    async fn hand_over(&self, broker: &Broker, queue: &Arc<Queue>, first: Offer, served: &mut Served) {
        let (mut under_way, mut next, mut may_add) = (FuturesOrdered::new(), Some(first), true);
        loop {
            if let Some(offer) = next.take() {
                let mut unrouted = Drops::default();
                let outcomes = match offer.route(broker, queue, served, &mut unrouted) {
                    Ok(batch) => {
                        // Or a later offer might be taken while this one is refused.
                        may_add &= !batch.meets_limit();
                        Ok(batch.begin_hand_over(broker, offer.settings.at_least_once).await)
                    }
                    Err(obstacle) => Err(obstacle),
                };
                may_add &= outcomes.is_ok();
                under_way.push_back(async move {
                    match outcomes {
                        Ok(outcomes) => (offer, Ok(outcomes.await), unrouted),
                        Err(obstacle) => (offer, Err(obstacle), unrouted),
                    }
                });
            } else {
                let has_room = may_add && (1..PIPELINE).contains(&under_way.len());
                let done = tokio::select! {
                    biased;
                    done = under_way.next() => Some(done),
                    () = self.retry.notified(), if has_room => None,
                };
                match done {
                    Some(Some((offer, outcomes, unrouted))) => {
                        let mut drops = Drops::default();
                        let result = outcomes.and_then(|outcomes| offer.conclude(queue, outcomes, served, &mut drops));
                        if result.is_ok() {
                            // Only now, since every attempt routes them again.
                            drops += unrouted;
                        }
                        may_add &= result.is_ok();
                        self.finish(queue, &offer, result, drops);
                        forget_those_gone(queue, served);
                    }
                    Some(None) => return,
                    None => {}
                }
            }
            may_add &= self.limit.lock().is_none() && !broker.is_paused() && !broker.journal.congested();
            if may_add
                && under_way.len() < PIPELINE
                && let Poll::Ready(offer) = self.begin(queue, OFFER_SIZE, &mut Context::from_waker(Waker::noop()))
            {
                next = offer;
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Takes pages until they come to more than `size`. A queue that is about to be handed over gives none.
    fn begin(&self, queue: &Arc<Queue>, size: usize, context: &mut Context<'_>) -> Poll<Option<Offer>> {
        let mut room = self.limit.lock().unwrap_or(OFFER_COUNT);
        queue.run(|Locked { state, turn, .. }| {
            let (epoch, is_winding_down) = (state.epoch, state.is_winding_down());
            let rules = &mut state.rules;
            let Some(letters) = rules.dead_letters_mut().filter(|_| !is_winding_down) else { return Poll::Ready(None) };
            let (mut pages, mut bytes) = (Vec::new(), 0);
            while room > 0 && bytes <= size {
                match letters.begin_offer(&mut turn.lanes, room) {
                    Poll::Ready(Some(page)) => {
                        (room, bytes) = (room - page.span.count(), bytes + page.entries.size());
                        pages.push(page);
                    }
                    Poll::Pending if pages.is_empty() => {
                        turn.lanes.wake_on_load(context.waker());
                        return Poll::Pending;
                    }
                    Poll::Ready(None) | Poll::Pending => break,
                }
            }
            if let Some(annotations) = rules.work().and_then(|queue| queue.annotations.as_ref()) {
                for Page { span, entries, .. } in &mut pages {
                    annotations.apply(span.lane, entries).into_iter().for_each(|annotated| *entries = annotated);
                }
            }
            Poll::Ready((!pages.is_empty()).then(|| Offer { pages, settings: rules.settings().clone(), epoch }))
        })
    }

    /// An offer of several that fails does not show which of them is stuck. So the next has only the first, and those
    /// after it grow again.
    fn finish(&self, queue: &Arc<Queue>, offer: &Offer, mut result: Result<(), Obstacle>, drops: Drops) {
        let count: u64 = offer.spans().map(Span::count).sum();
        // These two are costly to meet, so the next offer waits even then.
        let is_costly = |why| matches!(why, Obstacle::Unreachable | Obstacle::PluginFailed);
        let stuck_at = |result: Result<(), Obstacle>| result.err().filter(|&why| count == 1 || is_costly(why));
        let is_first_cycle = queue.run(|locked| {
            let (now, is_open, is_current) = (locked.now(), locked.is_open(), locked.state.epoch == offer.epoch);
            if let Some(rules) = locked.state.rules.work_mut().filter(|_| is_current)
                && let Some(letters) = &mut rules.dead_letters
            {
                match result {
                    // A deleted queue settles nothing by itself.
                    Ok(()) if !is_open => offer.spans().for_each(|span| _ = letters.remove(span)),
                    // The disk had no room for the move.
                    Ok(()) if offer.spans().any(|span| letters.holds(span.lane, span.ids.start)) => {
                        result = Err(Obstacle::TargetFull)
                    }
                    _ => {}
                }
                letters.end_offer(&offer.pages, stuck_at(result));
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
        let limit = &mut *self.limit.lock();
        *limit =
            if result.is_ok() { limit.map(|limit| 2 * limit).filter(|&limit| limit < OFFER_COUNT) } else { Some(1) };
        if result.is_ok() || stuck_at(result).is_some() {
            self.progress.send_modify(|moved| *moved += if result.is_ok() { count } else { MOST_AWAITED });
        }
        if is_first_cycle {
            tracing::warn!(queue = %queue.resource(), "dropping dead letters that would cycle with no rejection");
        }
    }
}

fn forget_those_gone(queue: &Queue, served: &mut Served) {
    if !served.is_empty() {
        let state = queue.state.lock();
        served.retain(|&(lane, id, _)| state.rules.dead_letters().is_some_and(|letters| letters.holds(lane, id)));
    }
}

impl Offer {
    fn spans(&self) -> impl Iterator<Item = &Span> {
        self.pages.iter().map(|page| &page.span)
    }

    fn settle(&self, queue: &Arc<Queue>, batch: &mut Batch) {
        for span in self.spans().cloned() {
            batch.settle(InFlight { queue: queue.clone(), consumer: None, span, epoch: self.epoch }, Settlement::Moved);
        }
    }

    /// On a lone node the move is one atomic record.
    fn commit(&self, broker: &Broker, queue: &Arc<Queue>, drops: &mut Drops) -> Result<(), Obstacle> {
        let mut batch = self.route(broker, queue, &Served::default(), drops)?;
        self.settle(queue, &mut batch);
        let outcome = if self.settings.at_least_once { batch.commit_unless_refused() } else { Some(batch.commit()) };
        drops.add(Millis::now(), DropReason::TargetFull, outcome.ok_or(Obstacle::TargetFull)?.refused.len() as u64);
        Ok(())
    }

    /// Settles the messages if no target is still owed any, and otherwise notes who has which.
    fn conclude(
        &self,
        queue: &Arc<Queue>,
        outcomes: Vec<QueueOutcome>,
        served: &mut Served,
        drops: &mut Drops,
    ) -> Result<(), Obstacle> {
        let is_owed = |one: &Outcome| one.unreachable || self.settings.at_least_once && !one.refused.is_empty();
        let mut result = Ok(());
        for QueueOutcome { outcome, .. } in &outcomes {
            match is_owed(outcome) {
                true if outcome.unreachable => result = Err(Obstacle::Unreachable),
                true => result = result.and(Err(Obstacle::TargetFull)),
                false => drops.add(Millis::now(), DropReason::TargetFull, outcome.refused.len() as u64),
            }
        }
        if result.is_ok() {
            let mut batch = Batch::default();
            self.settle(queue, &mut batch);
            batch.commit();
            return result;
        }
        let letters = Vec::from_iter(self.spans().flat_map(|span| span.ids.clone().map(|id| (span.lane, id))));
        for QueueOutcome { queue: target, numbers, outcome } in outcomes {
            let Some(target) = target else { continue };
            let is_done = |number: &u32| !is_owed(&outcome) || outcome.refused.binary_search(number).is_err();
            let done = numbers.into_iter().filter(is_done).filter_map(|number| letters.get(number as usize));
            served.extend(done.map(|&(lane, id)| (lane, id, target.id)));
        }
        result
    }

    /// Adds to `drops` those that have nowhere to go.
    fn route(&self, broker: &Broker, queue: &Queue, served: &Served, drops: &mut Drops) -> Result<Batch, Obstacle> {
        let (settings, now) = (&self.settings, Millis::now());
        let exchange_name = settings.dead_letter_exchange.as_deref().ok_or(Obstacle::NoExchange)?;
        let vhost = broker.vhost(&queue.vhost).map_err(|_| Obstacle::NoRoute)?;
        let routing_key = settings.dead_letter_routing_key.as_deref();
        let (mut batch, exchange) = (Batch::default(), vhost.exchange(exchange_name).ok());
        let entries = self.pages.iter().flat_map(|page| page.entries.iter().map(move |entry| (page, entry)));
        for (&Page { ref span, reason, .. }, entry) in entries {
            let death = Death { queue: &queue.spec.name, reason, time: now, exchange: exchange_name, routing_key };
            let (id, message) = (entry.id(), entry.message());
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
