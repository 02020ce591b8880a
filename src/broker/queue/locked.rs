//! A locked queue. Letting go of it carries out what its rules have decided.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::MutexGuard;
use tokio::task::AbortHandle;

use super::forward::dead_letters::{self, Mover};
use super::forward::delayed::{self, Source};
use super::forward::overdue;
use super::remote::{Proxy, Report, Serving, Visit};
use super::rules::{Rules, Turn};
use super::span::Span;
use super::{Condition, Consumer, Event, InFlight, Queue, Settings, Settlement};
use crate::broker::exchange::Incoming;
use crate::broker::{Broker, Effective, Exchange};
use crate::journal::{Lanes, Position};
use crate::message::{Entry, Millis, Table};
use crate::metrics::{Drops, Stat};

/// A timer looks again at least this often, since it does not run while the machine is suspended.
const LONGEST_SLEEP: u64 = 600_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Life {
    Open,
    /// Deleted, but the journal has not been told yet.
    Closed,
    /// The journal knows. The messages go once the last dead letter has left.
    Forgotten,
    Discarded,
}

pub struct State {
    pub rules: Rules,
    pub arguments: Table,
    pub former_arguments: Vec<Table>,
    pub policy: Option<Box<Effective>>,
    pub life: Life,
    /// The condition under which it is being deleted, or has been.
    pub fence: Option<Condition>,
    timer: Option<(Millis, AbortHandle)>,
    /// While a task moves dead letters.
    pub mover: Option<Arc<Mover>>,
    /// What the queue has dropped on this node.
    pub drops: Option<Box<Drops>>,
    pub warned_of_cycle: bool,
    /// Where all that has been done to the queue is durable.
    pub logged: Position,
    /// For a stream, whether a task is waiting for that.
    awaiting_sync: bool,
    pub incoming: Incoming,
    pub last_active: Millis,

    pub serving: Serving,
    /// Changes whenever the queue is given up. Settlements from before then count no more.
    pub epoch: u64,
    pub winding_down: bool,
    /// Where this node's clients go, unless they can use the rules directly.
    pub proxy: Option<Box<Proxy>>,
    /// The proxies that come here.
    pub visits: BTreeMap<u64, Visit>,
    pub report: Option<Box<Report>>,
}

impl State {
    pub fn new(rules: Rules, now: Millis) -> Self {
        Self {
            rules,
            arguments: Table::default(),
            former_arguments: Vec::new(),
            policy: None,
            life: Life::Open,
            fence: None,
            timer: None,
            mover: None,
            drops: None,
            warned_of_cycle: false,
            logged: Position::default(),
            awaiting_sync: false,
            incoming: Incoming::default(),
            last_active: now,
            serving: Serving::Alone,
            epoch: 0,
            winding_down: false,
            proxy: None,
            visits: BTreeMap::new(),
            report: None,
        }
    }

    /// Until the cluster has said where the queue is served.
    pub fn idle(settings: Settings, now: Millis) -> Self {
        Self { serving: Serving::Idle, proxy: Some(Box::default()), ..Self::new(Rules::idle(settings), now) }
    }

    pub fn is_open(&self) -> bool {
        self.life == Life::Open
    }
}

pub struct Locked<'a> {
    pub queue: &'a Arc<Queue>,
    // Before the state, so that the lanes' records are logged while the queue is still locked.
    pub(super) turn: Turn<'a>,
    pub(super) state: MutexGuard<'a, State>,
}

impl<'a> Locked<'a> {
    pub(super) fn is_open(&self) -> bool {
        self.state.is_open()
    }

    pub(super) fn is_serving(&self) -> bool {
        self.is_open() && !matches!(self.state.serving, Serving::Idle)
    }

    #[inline]
    pub fn proxy(&mut self) -> Option<&mut Proxy> {
        let open = self.is_open();
        self.state.proxy.as_deref_mut().filter(|_| open)
    }

    pub fn now(&self) -> Millis {
        self.turn.now
    }

    /// Whether any of these would be refused.
    pub fn would_overflow<'e>(&mut self, entries: impl Iterator<Item = Entry<'e>>) -> bool {
        self.first_refused(entries).is_some()
    }

    /// The index of the first of these that would be refused. A proxy cannot tell.
    pub(super) fn first_refused<'e>(&mut self, mut entries: impl Iterator<Item = Entry<'e>>) -> Option<usize> {
        if self.state.proxy.is_some() {
            return None;
        }
        self.check_dead_letter_route();
        let mut coming = (0, 0);
        entries.position(|entry| {
            let before = coming;
            coming = (coming.0 + 1, coming.1 + u64::from(entry.body_size()));
            self.refuses_publishes() || self.state.rules.would_refuse(&entry, before)
        })
    }

    /// Comes before messages are admitted, since a batch of any size is in before its first dead letter is offered.
    #[inline]
    pub(super) fn check_dead_letter_route(&mut self) {
        let (queue, rules) = (self.queue, &mut self.state.rules);
        let settings = &rules.settings;
        let matters = settings.at_least_once && (settings.max_length.is_some() || settings.max_bytes.is_some());
        let lacks_route = |exchange: &str| {
            let vhost = queue.broker.upgrade().and_then(|broker| broker.vhost(&queue.vhost).ok());
            vhost.is_some_and(|vhost| vhost.routes_nothing(exchange, settings.dead_letter_routing_key.as_deref()))
        };
        rules.lacks_dead_letter_route = matters && settings.dead_letter_exchange.as_deref().is_some_and(lacks_route);
    }

    pub(super) fn refuses_publishes(&self) -> bool {
        self.is_held() || self.state.fence.is_some_and(Condition::is_if_empty)
    }

    /// A deleted queue takes messages and drops them, as if it had been deleted a moment later, unless it had to be
    /// empty.
    pub fn enqueue<'e>(
        &mut self,
        entries: impl ExactSizeIterator<Item = Entry<'e>>,
        bytes: usize,
        refused: impl FnMut(usize),
    ) {
        if self.refuses_publishes() {
            (0..entries.len()).for_each(refused);
        } else if self.is_serving() && entries.len() > 0 {
            self.queue.traffic.add(self.turn.now, Stat::Publish, entries.len() as u64);
            self.check_dead_letter_route();
            self.state.rules.enqueue(&mut self.turn, entries, bytes, refused);
        }
    }

    #[inline]
    pub fn count_incoming(&mut self, source: &Arc<Exchange>, count: u64) {
        self.state.incoming.add(self.turn.now, source, count);
        self.state.last_active = self.turn.now;
    }

    /// The caller resumes the channel's gate afterwards.
    pub fn settle(&mut self, settlements: impl ExactSizeIterator<Item = (InFlight, Settlement)>) {
        if settlements.len() == 0 {
            return;
        }
        let mut forwarded = Vec::new();
        for (held, settlement) in settlements {
            held.consumer.iter().for_each(|consumer| consumer.spec.channel_credit.release(held.count()));
            if self.state.proxy.is_some() && settlement != Settlement::Moved {
                forwarded.push((held, settlement));
            } else if self.is_serving() && held.epoch == self.state.epoch {
                self.settle_here(held.consumer.as_deref(), held.span, settlement);
            }
        }
        if let Some(proxy) = self.proxy().filter(|_| !forwarded.is_empty()) {
            proxy.settle(forwarded);
        }
        if self.is_serving() {
            self.state.rules.trim(&mut self.turn);
            self.state.rules.advance(&mut self.turn);
        }
    }

    #[inline]
    pub(super) fn settle_here(&mut self, consumer: Option<&Consumer>, span: Span, settlement: Settlement) {
        self.queue.traffic.add(self.turn.now, Stat::Ack, if settlement == Settlement::Ack { span.count() } else { 0 });
        self.state.last_active = self.turn.now;
        self.state.rules.settle(&mut self.turn, consumer, span, settlement);
    }

    /// Comes before the changes are logged.
    #[inline]
    fn replicate(&self) {
        self.state.serving.lead().inspect(|lead| lead.offer(self.turn.lanes.changes()));
    }

    /// Logs what has been done to these queues, and returns where it is durable.
    pub fn log(queues: &mut [Self], atomic: bool) -> Position {
        queues.iter().for_each(Self::replicate);
        // An id is stored with its message, and a duplicate is confirmed no sooner than its original.
        let deduplicating = queues.iter().filter(|queue| queue.state.rules.window.is_some());
        let earlier = deduplicating.map(|queue| queue.state.logged).max();
        let (atomic, earlier) = (atomic || earlier.is_some(), earlier.unwrap_or_default());
        let lanes = queues.iter_mut().map(|queue| &mut queue.turn.lanes);
        let position =
            if atomic { Lanes::log_together(lanes) } else { lanes.map(Lanes::log).max().unwrap_or_default() };
        queues.iter_mut().for_each(|queue| queue.state.logged = queue.state.logged.max(position));
        position.max(earlier)
    }

    fn spawn<F: Future<Output = ()> + Send + 'static>(
        &self,
        task: impl FnOnce(Arc<Broker>, Arc<Queue>) -> F,
    ) -> Option<AbortHandle> {
        let broker = self.queue.broker.upgrade().filter(|broker| broker.is_serving())?;
        Some(broker.runtime.clone().spawn(task(broker, self.queue.clone())).abort_handle())
    }

    /// A timer that is too early is left alone, so busy queues do not set one for every message.
    fn set_timer(&mut self) {
        let Some(due) = self.state.rules.next_due() else { return };
        if self.state.timer.as_ref().is_none_or(|(set, _)| due < *set) {
            let pause = Duration::from_millis(due.0.saturating_sub(self.turn.now.0).min(LONGEST_SLEEP));
            self.start_timer(due, pause);
        }
    }

    #[inline]
    fn move_delayed(&mut self) {
        let (epoch, rules) = (self.state.epoch, &mut self.state.rules);
        let Some(schedule) = rules.schedule.as_mut().filter(|_| !rules.roster.halted) else { return };
        let is_due = schedule.next_due().is_some_and(|due| due <= self.turn.now);
        if !is_due && schedule.overdue.unattended.is_empty() {
            return;
        }
        let Some(broker) = self.queue.broker.upgrade().filter(|broker| broker.is_serving()) else { return };
        let source = Source { broker, queue: self.queue.clone(), epoch };
        for lane in schedule.overdue.unattended.drain(..) {
            source.broker.runtime.spawn(overdue::run(source.clone(), lane));
        }
        if is_due {
            schedule.moving = true;
            source.broker.runtime.spawn(delayed::run(source.clone()));
        }
    }

    #[inline]
    fn move_dead_letters(&mut self) {
        match (&self.state.mover, &self.state.rules.dead_letters) {
            (None, None) => {}
            (None, Some(_)) => {
                let mover = Arc::new(Mover::default());
                let task = self.spawn(|broker, queue| dead_letters::run(broker, queue, mover.clone()));
                self.state.mover = task.map(|_| mover);
            }
            (Some(_), Some(letters)) if letters.obstacle.is_some() => {}
            (Some(mover), _) => mover.retry.notify_waiters(),
        }
    }

    /// Brings the queue's depths up to date, and adds what its rules have dropped to its own and the node's counts.
    #[inline]
    pub(super) fn record_figures(&mut self, now: Millis) {
        let Self { queue, state, turn } = self;
        let rules = &mut state.rules;
        queue.traffic.set(now, Stat::Ready, rules.backlog().0);
        queue.traffic.set(now, Stat::Unacked, rules.with_consumers());
        queue.traffic.set(now, Stat::Deferred, rules.delayed(&mut turn.lanes).0 + rules.pending_dead_letters().0);
        if let Some(drops) = rules.drops.take() {
            **state.drops.get_or_insert_default() += *drops;
            queue.broker.upgrade().inspect(|broker| *broker.drops.lock() += *drops);
        }
    }

    fn start_timer(&mut self, due: Millis, pause: Duration) {
        let timer = self.spawn(|_, queue| async move {
            tokio::time::sleep(pause).await;
            queue.on_timer(due);
        });
        self.replace_timer(timer.map(|timer| (due, timer)));
    }

    pub(super) fn replace_timer(&mut self, timer: Option<(Millis, AbortHandle)>) {
        std::mem::replace(&mut self.state.timer, timer).into_iter().for_each(|(_, old)| old.abort());
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        if self.is_serving() {
            self.state.rules.advance(&mut self.turn);
            self.replicate();
            if self.turn.lanes.is_loading() {
                self.turn.lanes.wake_on_load(&Waker::from(self.queue.clone()));
            }
            self.announce_active();
            self.move_delayed();
            self.set_timer();
            let rules = &self.state.rules;
            if rules.stream.synced < rules.stream.end && rules.is_stream() && !self.state.awaiting_sync {
                self.state.awaiting_sync = self.spawn(reveal_synced).is_some();
            }
        }
        if self.state.rules.settings.excess.is_some() {
            self.review_excess();
        }
        let (queue, now) = (self.queue, self.turn.now);
        self.record_figures(now);
        if let Some(notes) = self.turn.notes.take() {
            queue.tell(notes);
        }
        // Still under the lock, so that two threads' deliveries cannot pass each other.
        for mut event in self.turn.effects.drain(..) {
            if let Event::Deliver(consumer, delivery) = &mut event {
                let how = if consumer.spec.no_ack { Stat::DeliverNoAck } else { Stat::Deliver };
                queue.count_delivery(now, how, delivery, Some(consumer));
                (delivery.epoch, self.state.last_active) = (self.state.epoch, now);
            }
            match (event.consumer().guest, event) {
                (None, event) => event.consumer().spec.inbox.clone().push(event),
                (Some((visit, key)), Event::Deliver(_, delivery)) => {
                    if let Some(visit) = self.state.visits.get_mut(&visit) {
                        visit.deliver(queue, key, delivery);
                    }
                }
                // Its own node learns of the deletion as this one did.
                (Some(_), _) => {}
            }
        }
        self.move_dead_letters();
        if self.state.life == Life::Forgotten && self.state.mover.is_none() {
            self.state.life = Life::Discarded;
            self.replace_timer(None);
            self.turn.lanes.discard();
        }
    }
}

impl Queue {
    /// Whether messages that were taken out under this epoch are still the taker's to settle.
    pub(super) fn is_held_under(&self, epoch: u64) -> bool {
        let state = self.state.lock();
        state.is_open() && state.epoch == epoch
    }

    /// For when the broker clock has been set. It counts as use, so that the jump expires no queue.
    pub(in crate::broker) fn restart_timer(self: &Arc<Self>) {
        let mut locked = self.lock(Millis::now());
        locked.state.rules.touch(locked.turn.now);
        locked.replace_timer(None);
    }

    fn on_timer(self: &Arc<Self>, due: Millis) {
        let mut locked = self.lock(Millis::now());
        if locked.state.rules.expires_at().is_some_and(|expires| expires <= locked.turn.now) {
            // The timer stays in place meanwhile, so that letting go sets no new one.
            drop(locked);
            self.delete_itself(Condition::Expired(self.id));
            locked = self.lock(Millis::now());
            if locked.is_serving() && self.broker.upgrade().is_some_and(|broker| broker.is_clustered()) {
                // The deletion takes a moment to be agreed.
                return locked.start_timer(due, Duration::from_millis(500));
            }
        }
        locked.state.timer.take_if(|(set, _)| *set == due);
    }
}

/// Shows a stream's consumers its new messages, once they are on disk.
async fn reveal_synced(broker: Arc<Broker>, queue: Arc<Queue>) {
    let (end, position) = {
        let state = queue.state.lock();
        (state.rules.stream.end, state.logged)
    };
    broker.synced_at_last(position).await;
    let mut locked = queue.lock(Millis::now());
    (locked.state.rules.stream.synced, locked.state.awaiting_sync) = (end.max(locked.state.rules.stream.synced), false);
}
