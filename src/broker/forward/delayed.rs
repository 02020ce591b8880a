//! Moves a delayed exchange's messages on: to their next lane or, once they are due, through the exchange.
//! A message that one of its queues cannot take stays, for that queue alone, and is [offered again](super::overdue).

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::num::NonZeroU64;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::oneshot;

use crate::broker::batch::QueueOutcome;
use crate::broker::queue::{InFlight, Queue};
use crate::broker::vhost::Hop;
use crate::broker::{Batch, Broker, Envelope, Exchange, Vhost, delay};
use crate::message::{Entry, Message, Millis};
use crate::metrics::{ClientTraffic, DropReason, Stat, Tally};
use crate::queue::{Leaver, Overdue, Recipient, Settlement};

/// How many milliseconds more a message waits if a plugin fails to route it, or it is over its queue's whole limit.
const RETRY: u64 = 5000;
/// A queue on another node that has not answered for this long no longer holds up later messages,
const SLOW: Duration = Duration::from_millis(250);
/// unless this many batches are waiting for such queues already.
const MOST_STRAGGLERS: usize = 64;
/// The pause after a move that failed although every queue had room, as when the disk has none.
const PAUSE: Duration = Duration::from_millis(100);

/// A delayed exchange's queue, for as long as this node serves it under one epoch.
#[derive(Clone)]
pub struct Source {
    pub broker: Arc<Broker>,
    pub queue: Arc<Queue>,
    pub epoch: u64,
}

/// A message, or one queue's copy of it, that has yet to be passed on.
#[derive(Clone)]
struct Owed<'a> {
    entry: Entry<'a>,
    due: Millis,
    next: Next,
}

#[derive(Clone)]
enum Next {
    /// Back into the wheel until then, and from now on for one queue alone if that is given.
    Wait(Millis, Option<Arc<Queue>>),
    Route,
    Offer(Arc<Queue>),
    /// Into the lane with this number, to wait for the queue.
    LineUp(Arc<Queue>, u16),
}

/// Has each [`Owed`] message under its index.
#[derive(Default)]
struct Staged {
    batch: Batch,
    /// How many reach no queue.
    unrouted: u64,
    /// The names of the queues that the others reach. Only a cluster needs them.
    targets: BTreeSet<String>,
}

/// Runs for as long as there are messages to move.
pub async fn run(source: Source) {
    while let Some(leavers) = poll_fn(|context| source.next_leavers(context)).await {
        source.broker.outlast_pause().await;
        if source.broker.is_clustered() {
            // As a task of its own, since it may be left behind.
            let ((go_on, may_go_on), source) = (oneshot::channel(), source.clone());
            tokio::spawn(async move { source.pass_on(&leavers, Some(go_on)).await });
            _ = may_go_on.await;
        } else {
            source.pass_on(&leavers, None).await;
        }
        source.broker.journal.room().await;
        tokio::task::yield_now().await;
    }
}

impl Source {
    fn next_leavers(&self, context: &mut Context<'_>) -> Poll<Option<Vec<Leaver>>> {
        self.queue.run(|locked| {
            let (state, turn) = (&mut *locked.state, &mut locked.turn);
            let Some(wheel) = state.rules.wheel_mut().filter(|_| state.epoch == self.epoch) else {
                return Poll::Ready(None);
            };
            let stopped = wheel.common.consumers.halted || !self.broker.is_serving();
            let leavers = if stopped { Vec::new() } else { wheel.take_leavers(&mut turn.lanes, turn.now) };
            wheel.common.unacked += leavers.len() as u64;
            if leavers.is_empty() && turn.lanes.is_loading() {
                turn.lanes.wake_on_load(context.waker());
                return Poll::Pending;
            }
            wheel.moving = !leavers.is_empty();
            Poll::Ready(wheel.moving.then_some(leavers))
        })
    }

    /// `None` once the queue has been deleted or given up.
    fn with_overdue<T>(&self, act: impl FnOnce(&mut Overdue) -> T) -> Option<T> {
        let state = &mut *self.queue.state.lock();
        state.rules.wheel_mut().filter(|_| state.epoch == self.epoch).map(|one| act(&mut one.overdue))
    }

    pub(super) fn find_queue(&self, name: &str) -> Option<Arc<Queue>> {
        self.broker.vhost(&self.queue.vhost).and_then(|vhost| vhost.queue(name)).ok()
    }

    fn exchange(&self) -> Option<(Arc<Vhost>, Arc<Exchange>)> {
        let vhost = self.broker.vhost(&self.queue.vhost).ok()?;
        let exchange = vhost.exchange(delay::exchange_of(&self.queue.spec.name)?).ok()?;
        Some((vhost, exchange))
    }

    pub(super) fn settle<'a>(&self, batch: &mut Batch, leavers: impl IntoIterator<Item = &'a Leaver>) {
        for Leaver { span, .. } in leavers {
            let held = InFlight { queue: self.queue.clone(), consumer: None, span: span.clone(), epoch: self.epoch };
            batch.settle(held, Settlement::Moved);
        }
    }

    /// Settles the messages once each is in its queues or stored here anew. `go_on` is dropped as soon as later
    /// messages need wait no longer.
    pub(super) async fn pass_on(&self, leavers: &[Leaver], go_on: Option<oneshot::Sender<()>>) {
        let mut owed = Vec::from_iter(leavers.iter().filter_map(|leaver| self.first_step(leaver)));
        self.count_drops(DropReason::QueueDeleted, (leavers.len() - owed.len()) as u64);
        if self.with_overdue(|overdue| overdue.is_empty()) == Some(false) {
            self.route_apart(&mut owed);
            self.defer(&mut owed, |target| self.with_overdue(|all| all.waits_for(&target.spec.name)) == Some(true));
        }
        match self.broker.is_clustered() {
            true => self.hand_over(leavers, owed, go_on).await,
            false => self.commit(leavers, owed).await,
        }
    }

    /// `None` if the one queue that it is for has been deleted.
    fn first_step<'a>(&self, leaver: &'a Leaver) -> Option<Owed<'a>> {
        let entry = leaver.entry();
        let next = match Recipient::of(&entry) {
            recipient if leaver.due > Millis::now() && recipient.is_none_or(|one| one.lane.is_none()) => {
                Next::Wait(leaver.due, None)
            }
            Some(recipient) => Next::Offer(self.find_queue(recipient.queue)?),
            None => Next::Route,
        };
        Some(Owed { entry, due: leaver.due, next })
    }

    /// On a lone node the whole move is one atomic record.
    async fn commit(&self, leavers: &[Leaver], mut owed: Vec<Owed<'_>>) {
        for attempt in 0_u64.. {
            let Staged { mut batch, unrouted, .. } = self.stage(&owed);
            self.settle(&mut batch, leavers);
            if batch.commit_unless_refused().is_some() {
                return self.count_unroutable(unrouted);
            } else if attempt > 0 {
                tokio::time::sleep(PAUSE).await;
            }
            if !self.queue.is_held_under(self.epoch) {
                return;
            }
            self.route_apart(&mut owed);
            let mut offers = BTreeMap::<_, (_, Vec<_>)>::new();
            for Owed { entry, next, .. } in &owed {
                if let Next::Offer(target) = next {
                    offers.entry(target.id).or_insert_with(|| (target.clone(), Vec::new())).1.push(*entry);
                }
            }
            offers.retain(|_, (target, entries)| target.run(|queue| queue.would_overflow(entries.drain(..))));
            self.defer(&mut owed, |target| offers.contains_key(&target.id));
        }
    }

    /// In a cluster the messages are settled once every copy is safe.
    async fn hand_over(&self, leavers: &[Leaver], mut owed: Vec<Owed<'_>>, mut go_on: Option<oneshot::Sender<()>>) {
        let mut slow = Vec::new();
        while !owed.is_empty() {
            let Staged { batch, mut unrouted, targets } = self.stage(&owed);
            let mut handing_over = pin!(batch.hand_over(&self.broker, false));
            let outcomes = loop {
                match tokio::time::timeout(SLOW, &mut handing_over).await {
                    Ok(outcomes) => break outcomes,
                    Err(_) if go_on.is_some() => slow = self.wait_for_slow(&targets),
                    Err(_) => {}
                }
                go_on.take_if(|_| !slow.is_empty());
            };
            let mut left = Vec::new();
            for QueueOutcome { queue: target, outcome, .. } in outcomes {
                for one in outcome.refused.iter().filter_map(|&number| owed.get(number as usize).cloned()) {
                    let next = match &target {
                        Some(target) if target.id == self.queue.id => one.next.clone(),
                        Some(target) => self.deferred(&one.entry, target),
                        None => Next::Wait(Millis::now().plus(RETRY), None),
                    };
                    unrouted -= u64::from(target.is_none()).min(unrouted);
                    left.push(Owed { next, ..one });
                }
            }
            self.count_unroutable(unrouted);
            if !self.queue.is_held_under(self.epoch) {
                return;
            }
            owed = left;
        }
        let mut batch = Batch::default();
        self.settle(&mut batch, leavers);
        batch.commit();
        self.with_overdue(|overdue| {
            overdue.stragglers -= usize::from(!slow.is_empty()).min(overdue.stragglers);
            slow.iter().for_each(|name| overdue.release(name));
        });
    }

    /// Has later messages line up for those of the `targets` that are slow to answer, and returns those.
    fn wait_for_slow(&self, targets: &BTreeSet<String>) -> Vec<String> {
        let is_slow = |name: &&String| self.find_queue(name).is_some_and(|target| target.has_kept_waiting(SLOW));
        let slow = Vec::from_iter(targets.iter().filter(is_slow).cloned());
        let wait = |overdue: &mut Overdue| {
            if slow.is_empty() || overdue.stragglers >= MOST_STRAGGLERS {
                return Vec::new();
            }
            overdue.stragglers += 1;
            slow.iter().for_each(|name| _ = overdue.number_for(name));
            slow
        };
        self.with_overdue(wait).unwrap_or_default()
    }

    /// Keeps back the copies for the `chosen` queues.
    fn defer(&self, owed: &mut [Owed<'_>], chosen: impl Fn(&Queue) -> bool) {
        for one in owed {
            if let Next::Offer(target) = &one.next
                && chosen(target)
            {
                one.next = self.deferred(&one.entry, target);
            }
        }
    }

    fn deferred(&self, entry: &Entry<'_>, target: &Arc<Queue>) -> Next {
        // One that can never fit must not stand in the way of those that can.
        let lines_up = !target.never_takes(entry);
        match lines_up.then(|| self.with_overdue(|overdue| overdue.number_for(&target.spec.name))).flatten() {
            Some(number) => Next::LineUp(target.clone(), number),
            None => Next::Wait(Millis::now().plus(RETRY), Some(target.clone())),
        }
    }

    /// Replaces each message that is to be routed by a copy for each of its queues, so that some can be kept back.
    fn route_apart(&self, owed: &mut Vec<Owed<'_>>) {
        let exchange = self.exchange();
        for one in std::mem::take(owed) {
            if !matches!(one.next, Next::Route) {
                owed.push(one);
                continue;
            }
            let Some(targets) = exchange.as_ref().and_then(|(vhost, exchange)| route(vhost, exchange, &one)) else {
                owed.push(Owed { next: Next::Wait(Millis::now().plus(RETRY), None), ..one });
                continue;
            };
            self.count_unroutable(targets.is_empty().into());
            owed.extend(targets.into_iter().map(|target| Owed { next: Next::Offer(target), ..one.clone() }));
        }
    }

    fn stage(&self, owed: &[Owed<'_>]) -> Staged {
        let (mut staged, exchange) = (Staged::default(), self.exchange());
        let Staged { batch, unrouted, targets } = &mut staged;
        exchange.iter().for_each(|(_, exchange)| batch.route.resume_at(exchange.clone()));
        let is_clustered = self.broker.is_clustered();
        let mut note = |name: &str| {
            if is_clustered && !targets.contains(name) {
                targets.insert(name.to_owned());
            }
        };
        for Owed { entry, due, next } in owed {
            let message = entry.message();
            let (until, target, lane) = match (next, &exchange) {
                (Next::Route, Some((vhost, _))) => {
                    let properties = spent(&message);
                    let envelope = Envelope::stored(as_due(&message, &properties, *due));
                    *unrouted += u64::from(batch.publish(vhost, &envelope, |_| true) == 0);
                    batch.last_reached().for_each(&mut note);
                    continue;
                }
                (Next::Offer(target), _) => {
                    offer(batch, target, entry, *due);
                    note(&target.spec.name);
                    continue;
                }
                // The exchange is being deleted, and this queue with it.
                (Next::Route, None) => (Millis::now().plus(RETRY), None, None),
                (Next::Wait(until, target), _) => (*until, target.as_ref(), None),
                (Next::LineUp(target, number), _) => (*due, Some(target), Some(*number)),
            };
            let recipient = target.map(|target| Recipient { queue: &target.spec.name, lane }.encode());
            let bcc = recipient.as_deref().unwrap_or(message.bcc);
            batch.put(&self.queue, &Message { bcc, due: NonZeroU64::new(until.0), ..message });
        }
        staged
    }

    /// The exchange has counted them already. No connection is there to count them for the vhost and the node.
    fn count_unroutable(&self, count: u64) {
        if count > 0
            && let Ok(vhost) = self.broker.vhost(&self.queue.vhost)
        {
            let (mut tally, mut traffic) = (Tally::default(), ClientTraffic::default());
            tally.add(Stat::DropUnroutable, count);
            traffic.record(&mut tally);
            vhost.past_traffic.lock().absorb(Millis::now(), &traffic);
            self.broker.delayed_traffic.lock().get_or_insert_default().absorb(Millis::now(), &traffic);
            self.count_drops(DropReason::Unroutable, count);
        }
    }

    fn count_drops(&self, reason: DropReason, count: u64) {
        if count > 0 {
            self.queue.run(|queue| queue.state.rules.common_mut().count_drops(queue.turn.now, reason, count));
        }
    }
}

impl Queue {
    pub(super) fn never_takes(&self, entry: &Entry<'_>) -> bool {
        self.state.lock().rules.work().is_some_and(|queue| queue.never_takes(entry))
    }
}

/// The queues that a message reaches, with its way counted as a batch would count it. `None` if a plugin fails.
fn route(vhost: &Vhost, exchange: &Arc<Exchange>, Owed { entry, due, .. }: &Owed<'_>) -> Option<Vec<Arc<Queue>>> {
    let (message, now) = (entry.message(), Millis::now());
    let (properties, mut hops, mut reached) =
        (spent(&message), vec![Hop::new(exchange.clone(), None)], BTreeMap::new());
    let mut visit = |target: &Arc<Queue>, hop| _ = reached.entry(target.id).or_insert_with(|| (target.clone(), hop));
    vhost.route((&mut hops, 0), &Envelope::stored(as_due(&message, &properties, *due)), &mut visit).ok()?;

    exchange.traffic.add(now, Stat::Routed, reached.len() as u64);
    exchange.traffic.add(now, Stat::DropUnroutable, reached.is_empty().into());
    for (onward, from) in hops.iter().filter_map(|hop| Some((&hop.exchange, hop.from?))) {
        onward.traffic.add(now, Stat::Publish, 1);
        onward.incoming.lock().add(now, &hops[from].exchange.sender, 1);
    }
    for (target, hop) in reached.values() {
        hops[*hop].exchange.traffic.add(now, Stat::Routed, (*hop > 0).into());
        target.state.lock().incoming.add(now, &hops[*hop].exchange.sender, 1);
    }
    Some(reached.into_values().map(|(target, _)| target).collect())
}

/// Adds a due message for one queue.
pub(super) fn offer(batch: &mut Batch, target: &Arc<Queue>, entry: &Entry<'_>, due: Millis) {
    let message = entry.message();
    let bcc = if Recipient::of(entry).is_some() { &[] } else { message.bcc };
    batch.put(target, &Message { bcc, ..as_due(&message, &spent(&message), due) });
}

/// With a due time, a full queue only refuses it, and does not dead-letter it as well.
fn as_due<'a>(message: &Message<'a>, properties: &'a [u8], due: Millis) -> Message<'a> {
    Message { properties, due: NonZeroU64::new(due.0), ..*message }
}

/// The properties with `x-delay` negated, which tells consumers of the delay and keeps it from being served again.
fn spent(message: &Message<'_>) -> Vec<u8> {
    let delay = message.header(delay::HEADER).and_then(delay::delay).unwrap_or(0);
    message.with_number(delay::HEADER, -i64::try_from(delay).unwrap_or(i64::MAX))
}
