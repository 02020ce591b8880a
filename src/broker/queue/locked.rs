//! A locked queue, and the call that runs its rules and carries out what they decide.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::MutexGuard;
use tokio::task::AbortHandle;
use tokio_util::sync::CancellationToken;

use super::mover::Mover;
use super::repeats::Repeats;
use super::role::{QueueProxy, Serving};
use super::services::Services;
use super::{Condition, Consumer, Event, InFlight, Queue, synced_at_last};
use crate::broker::Effective;
use crate::broker::incoming::{Incoming, Sender};
use crate::journal::{Lanes, Position};
use crate::message::{Entry, Millis, Table};
use crate::metrics::{Drops, Stat};
use crate::queue::{Rules, Settings, Settlement, Span, Turn};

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
    pub rules: Rules<Consumer>,
    pub arguments: Table,
    pub former_arguments: Vec<Table>,
    pub policy: Option<Box<Effective>>,
    pub life: Life,
    /// The condition under which it is being deleted, or has been.
    pub fence: Option<Condition>,
    /// Once anybody has watched for its deletion.
    pub deleted: Option<CancellationToken>,
    /// Once anybody has watched its demand.
    pub demand: Option<tokio::sync::watch::Sender<bool>>,
    timer: Option<(Millis, AbortHandle)>,
    /// While a task moves dead letters.
    pub mover: Option<Arc<Mover>>,
    /// What the queue has dropped on this node.
    pub drops: Option<Box<Drops>>,
    pub warned_of_cycle: bool,
    /// Whether its history has yet to be told of a change.
    pub is_changed: bool,
    pub repeats: Option<Box<Repeats>>,
    /// Where all that has been done to the queue is durable.
    pub logged: Position,
    /// For a stream, whether a task is waiting for that.
    awaiting_sync: bool,
    pub incoming: Incoming,
    pub last_active: Millis,

    pub serving: Serving,
    /// Changes whenever the queue is given up. Settlements from before then count no more.
    pub epoch: u64,
}

impl State {
    pub fn new(rules: Rules<Consumer>, now: Millis) -> Self {
        Self {
            rules,
            arguments: Table::default(),
            former_arguments: Vec::new(),
            policy: None,
            life: Life::Open,
            fence: None,
            deleted: None,
            demand: None,
            timer: None,
            mover: None,
            drops: None,
            warned_of_cycle: false,
            is_changed: false,
            repeats: None,
            logged: Position::default(),
            awaiting_sync: false,
            incoming: Incoming::default(),
            last_active: now,
            serving: Serving::ALONE,
            epoch: 0,
        }
    }

    /// Until the cluster has said where the queue is served.
    pub fn idle(settings: Settings, proxy: Box<dyn QueueProxy>, now: Millis) -> Self {
        let serving = Serving::Elsewhere { proxy, report: None };
        Self { serving, ..Self::new(Rules::idle(settings), now) }
    }

    pub fn is_open(&self) -> bool {
        self.life == Life::Open
    }

    /// Whether it is about to be handed over.
    pub fn is_winding_down(&self) -> bool {
        self.is_open() && self.rules.common().consumers.halted
    }

    pub fn is_served_here(&self) -> bool {
        matches!(self.serving, Serving::Here { .. })
    }
}

/// Only [`Queue::run`] and its like make one.
pub struct Locked<'a> {
    pub queue: &'a Arc<Queue>,
    // Before the state, so that the lanes' records are logged while the queue is still locked.
    pub turn: Turn<'a, Consumer>,
    pub state: MutexGuard<'a, State>,
}

impl<'a> Locked<'a> {
    pub fn is_open(&self) -> bool {
        self.state.is_open()
    }

    pub fn is_serving(&self) -> bool {
        self.is_open() && self.state.is_served_here()
    }

    #[inline]
    pub fn proxy(&mut self) -> Option<&mut dyn QueueProxy> {
        let open = self.is_open();
        self.state.serving.proxy_mut().filter(|_| open)
    }

    pub fn now(&self) -> Millis {
        self.turn.now
    }

    /// Whether any of these would be refused.
    pub fn would_overflow<'e>(&mut self, entries: impl Iterator<Item = Entry<'e>>) -> bool {
        self.first_refused(entries).is_some()
    }

    /// The index of the first of these that would be refused. A proxy cannot tell.
    pub fn first_refused<'e>(&mut self, mut entries: impl Iterator<Item = Entry<'e>>) -> Option<usize> {
        if self.state.serving.proxy().is_some() {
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
    pub fn check_dead_letter_route(&mut self) {
        let (queue, Some(rules)) = (self.queue, self.state.rules.work_mut()) else { return };
        let settings = &rules.common.settings;
        let matters = settings.at_least_once && (settings.max_length.is_some() || settings.max_bytes.is_some());
        let lacks_route = |exchange: &str| {
            let key = settings.dead_letter_routing_key.as_deref();
            queue.services.upgrade().is_some_and(|services| services.routes_nothing(&queue.vhost, exchange, key))
        };
        rules.lacks_dead_letter_route = matters && settings.dead_letter_exchange.as_deref().is_some_and(lacks_route);
    }

    pub fn refuses_publishes(&self) -> bool {
        self.is_held() || self.state.fence.is_some_and(Condition::counts_messages)
    }

    /// A deleted queue takes messages and drops them, as if it had been deleted a moment later, unless the deletion
    /// counted its messages.
    pub fn enqueue<'e>(
        &mut self,
        entries: impl ExactSizeIterator<Item = Entry<'e>>,
        bytes: usize,
        refused: impl FnMut(usize),
    ) {
        if self.refuses_publishes() {
            (0..entries.len()).for_each(refused);
        } else if self.is_serving() && entries.len() > 0 {
            let mut messages = 0;
            self.check_dead_letter_route();
            self.state.rules.enqueue(&mut self.turn, entries.inspect(|one| messages += one.messages()), bytes, refused);
            self.queue.traffic.add(self.turn.now, Stat::Publish, messages);
        }
    }

    #[inline]
    pub fn count_incoming(&mut self, source: &Arc<Sender>, count: u64) {
        self.state.incoming.add(self.turn.now, source, count);
        self.state.last_active = self.turn.now;
    }

    /// The caller resumes the channel's credit afterwards.
    pub fn settle(&mut self, settlements: impl ExactSizeIterator<Item = (InFlight, Settlement)>) {
        if settlements.len() == 0 {
            return;
        }
        let mut forwarded = Vec::new();
        for (held, settlement) in settlements {
            held.consumer.iter().for_each(|consumer| consumer.count_settled(self.turn.now, held.count()));
            if self.state.repeats.is_some() || matches!(settlement, Settlement::Requeue | Settlement::Return) {
                self.note_repeat(&held, settlement);
            }
            if self.state.serving.proxy().is_some() && settlement != Settlement::Moved {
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

    #[cold]
    fn note_repeat(&mut self, held: &InFlight, settlement: Settlement) {
        if !self.state.repeats.get_or_insert_default().note(self.turn.now, held, settlement) {
            self.state.repeats = None;
        }
    }

    #[inline]
    pub fn settle_here(&mut self, consumer: Option<&Consumer>, span: Span, settlement: Settlement) {
        self.queue.traffic.add(self.turn.now, Stat::Ack, if settlement == Settlement::Ack { span.count() } else { 0 });
        self.state.last_active = self.turn.now;
        self.state.rules.settle(&mut self.turn, consumer, span, settlement);
    }

    /// Comes before the changes are logged.
    #[inline]
    fn replicate(&self) {
        self.state.serving.server().inspect(|server| server.replicate(self.turn.lanes.changes()));
    }

    /// Logs what has been done to the queue, and returns where it is durable.
    pub fn log(&mut self) -> Position {
        Self::log_all(std::slice::from_mut(self), false)
    }

    /// Logs what has been done to these queues, and returns where it is durable.
    pub fn log_all(queues: &mut [Self], atomic: bool) -> Position {
        queues.iter().for_each(Self::replicate);
        // An id is stored with its message, and a duplicate is confirmed no sooner than its original.
        let deduplicating = queues.iter().filter(|queue| queue.state.rules.deduplicates());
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
        task: impl FnOnce(Arc<dyn Services>, Arc<Queue>) -> F,
    ) -> Option<AbortHandle> {
        let services = self.queue.active_services()?;
        Some(services.runtime().spawn(task(services.clone(), self.queue.clone())).abort_handle())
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
        let (queue, epoch) = (self.queue, self.state.epoch);
        let Some(wheel) = self.state.rules.wheel_mut().filter(|wheel| !wheel.common.consumers.halted) else { return };
        let Some(services) = queue.active_services() else { return };
        for lane in wheel.overdue.unattended.drain(..) {
            services.clone().start_moving_overdue(queue.clone(), epoch, lane);
        }
        if wheel.next_due().is_some_and(|due| due <= self.turn.now) {
            wheel.moving = true;
            services.start_moving_due(queue.clone(), epoch);
        }
    }

    #[inline]
    fn move_dead_letters(&mut self) {
        match (&self.state.mover, self.state.rules.dead_letters()) {
            (None, None) => {}
            (None, Some(_)) => {
                if let Some(services) = self.queue.active_services() {
                    services.start_dead_lettering(self.queue.clone(), self.state.mover.insert(Arc::default()).clone());
                }
            }
            (Some(_), Some(letters)) if letters.obstacle.is_some() || self.state.is_winding_down() => {}
            (Some(mover), _) => mover.retry.notify_waiters(),
        }
    }

    /// Brings the queue's depths up to date, and adds what its rules have dropped to its own and the node's counts.
    #[inline]
    pub fn record_figures(&mut self, now: Millis) {
        let Self { queue, state, turn } = self;
        let rules = &mut state.rules;
        queue.traffic.set(now, Stat::Ready, rules.backlog().0);
        queue.traffic.set(now, Stat::Unacked, rules.with_consumers());
        queue.traffic.set(now, Stat::Deferred, rules.delayed(&mut turn.lanes).0 + rules.pending_dead_letters().0);
        if let Some(drops) = rules.common_mut().drops.take() {
            queue.services.upgrade().inspect(|services| services.count_drops(rules.settings(), *drops));
            **state.drops.get_or_insert_default() += *drops;
        }
        if !state.is_changed {
            state.is_changed = true;
            queue.services.upgrade().inspect(|services| services.note_change(queue));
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

impl<'a> Locked<'a> {
    #[inline]
    fn begin(queue: &'a Arc<Queue>, now: Millis) -> Self {
        let state = queue.state.lock();
        let (lanes, traces) = (queue.store.lock(), queue.tracer.is_watched().then(Vec::new));
        let mut locked = Self { queue, turn: Turn { now, lanes, deliveries: Vec::new(), traces }, state };
        locked.provide_id_cache();
        locked.provide_annotations();
        locked.provide_tracking();
        locked
    }

    /// Runs the rules, and then delivers, replicates, and starts the timer and the tasks that they ask for.
    fn finish(mut self) {
        if self.is_serving() {
            self.provide_id_cache();
            self.provide_annotations();
            self.provide_tracking();
            if let State { rules: Rules::Stream(stream), logged, .. } = &mut *self.state {
                stream.reveal(&mut self.turn.lanes, *logged, |position| self.queue.is_synced(position));
            }
            self.state.rules.advance(&mut self.turn);
            self.replicate();
            if self.turn.lanes.is_loading() {
                self.turn.lanes.wake_on_load(&Waker::from(self.queue.clone()));
            }
            self.announce_active();
            self.move_delayed();
            self.start_filtering();
            self.set_timer();
            if matches!(&self.state.rules, Rules::Stream(stream) if stream.synced < stream.end)
                && !self.state.awaiting_sync
            {
                self.state.awaiting_sync = self.spawn(reveal_synced).is_some();
            }
        }
        if let Some(tip) = &self.queue.tip {
            self.announce_groups();
            self.move_tip(tip);
        }
        if self.state.rules.settings().excess.is_some() {
            self.review_excess();
        }
        self.record_figures(self.turn.now);
        if let Some(traces) = self.turn.traces.take() {
            self.queue.tell(traces);
        }
        self.deliver();
        if self.state.rules.common().consumers.any_asking() && self.is_serving() {
            self.answer_flows();
        }
        if self.state.demand.is_some() {
            self.announce_demand();
        }
        self.move_dead_letters();
        if self.state.life == Life::Forgotten && self.state.mover.is_none() {
            self.state.life = Life::Discarded;
            self.replace_timer(None);
            self.turn.lanes.discard();
        }
    }

    /// Tells links whether they are the single active consumer, and lets the proxies list theirs as active or waiting.
    #[inline]
    pub fn announce_active(&mut self) {
        let State { rules, serving, .. } = &mut *self.state;
        if !rules.settings().single_active_consumer {
            return;
        }
        let consumers = &mut rules.common_mut().consumers;
        if let Some(server) = serving.server_mut() {
            server.announce_active(consumers.single_active().and_then(|consumer| consumer.remote_key));
        }
        if std::mem::take(&mut consumers.has_elected) {
            let local = consumers.consumers().filter(|(consumer, _)| consumer.remote_key.is_none());
            local.for_each(|(consumer, is_active)| consumer.tell_active(is_active));
        }
    }

    /// Under the lock, so that two threads' deliveries cannot pass each other.
    #[inline]
    fn deliver(&mut self) {
        let (queue, now) = (self.queue, self.turn.now);
        for (consumer, mut delivery) in self.turn.deliveries.drain(..) {
            let how = if consumer.spec.no_ack { Stat::DeliverNoAck } else { Stat::Deliver };
            queue.count_delivery(now, how, &delivery, Some(&consumer));
            (delivery.epoch, self.state.last_active) = (self.state.epoch, now);
            let Some(remote_key) = consumer.remote_key else {
                consumer.spec.inbox.clone().push(Event::Deliver(consumer, delivery));
                continue;
            };
            if let Some(server) = self.state.serving.server_mut() {
                server.deliver(queue, remote_key, delivery);
            }
        }
    }

    /// Reads the deduplication ids of a queue that has just started here. No publish can be decided without them, so
    /// this waits for the disk.
    #[inline]
    fn provide_id_cache(&mut self) {
        if self.state.rules.common().lacks_id_cache(self.turn.now) && self.is_serving() {
            let cache = self.state.rules.common_mut().id_cache.get_or_insert_default();
            let has_failed_before = cache.reread_at.is_some();
            if let Some(error) = cache.read(&mut self.turn.lanes, self.turn.now).err().filter(|_| !has_failed_before) {
                let queue = self.queue.resource();
                tracing::error!(%error, %queue, "cannot read the deduplication ids; new ids are refused until it works");
            }
        }
    }

    /// Has the queue stand still, to be filled from a backup.
    pub fn hold(&mut self) {
        if self.state.serving.proxy().is_none() {
            self.state.serving = Serving::Restoring;
            self.replace_timer(None);
        }
    }

    pub fn is_held(&self) -> bool {
        self.is_open() && matches!(self.state.serving, Serving::Restoring)
    }

    pub fn release(&mut self) {
        let Self { queue, state, turn } = self;
        // Any of them may have been delivered since the backup was made.
        turn.mark_all_delivered();
        let consumers = std::mem::take(&mut state.rules.common_mut().consumers);
        state.rules = Rules::new(state.rules.settings().clone(), &mut turn.lanes, turn.now);
        state.rules.common_mut().consumers = consumers;
        state.serving = Serving::ALONE;
        queue.traffic.set(Millis(0), Stat::Ready, state.rules.ready());
    }
}

impl Queue {
    /// Locks the queue for `act`, and then runs its rules and carries out what they decide.
    pub(crate) fn run<T>(self: &Arc<Self>, act: impl FnOnce(&mut Locked<'_>) -> T) -> T {
        self.run_at(Millis::now(), act)
    }

    #[inline]
    pub(in crate::broker) fn run_at<T>(self: &Arc<Self>, now: Millis, act: impl FnOnce(&mut Locked<'_>) -> T) -> T {
        let mut locked = Locked::begin(self, now);
        let result = act(&mut locked);
        locked.finish();
        result
    }

    /// The same for several queues at once, which must be in the order of their ids.
    pub(in crate::broker) fn run_all<T>(
        queues: &[Arc<Self>],
        now: Millis,
        act: impl FnOnce(&mut [Locked<'_>]) -> T,
    ) -> T {
        let mut locked = Vec::from_iter(queues.iter().map(|queue| Locked::begin(queue, now)));
        let result = act(&mut locked);
        locked.into_iter().for_each(Locked::finish);
        result
    }

    /// Whether messages that were taken out under this epoch are still the taker's to settle.
    pub(in crate::broker) fn is_held_under(&self, epoch: u64) -> bool {
        let state = self.state.lock();
        state.is_open() && state.epoch == epoch
    }

    /// For when the broker clock has been set. It counts as use, so that the jump expires no queue.
    pub(in crate::broker) fn restart_timer(self: &Arc<Self>) {
        self.run(|locked| {
            locked.touch();
            locked.replace_timer(None);
        });
    }

    fn on_timer(self: &Arc<Self>, due: Millis) {
        // An expired queue's timer stays in place until it has been deleted, so that no new one is set.
        let is_expired = self.run(|queue| {
            let is_expired = queue.state.rules.expires_at().is_some_and(|expires| expires <= queue.turn.now);
            queue.state.timer.take_if(|(set, _)| *set == due && !is_expired);
            is_expired
        });
        if !is_expired {
            return;
        }
        self.delete_itself(Condition::Expired(self.id));
        self.run(|queue| {
            if queue.is_serving() && self.services.upgrade().is_some_and(|services| services.is_clustered()) {
                // The deletion takes a moment to be agreed.
                queue.start_timer(due, Duration::from_millis(500));
            } else {
                queue.state.timer.take_if(|(set, _)| *set == due);
            }
        });
    }
}

/// Runs a stream's rules once its new messages are on disk, which shows them to its consumers.
async fn reveal_synced(services: Arc<dyn Services>, queue: Arc<Queue>) {
    let position = queue.state.lock().logged;
    synced_at_last(services.journal(), position).await;
    queue.run(|queue| queue.state.awaiting_sync = false);
}
