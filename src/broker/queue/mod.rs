//! A queue: its rules behind a lock, and the handle through which protocols reach it.

mod annotate;
mod browse;
mod consumer;
mod delivery;
mod demand;
mod depths;
mod excess;
mod filtering;
mod flow;
mod forecast;
mod inbox;
mod locked;
mod mover;
mod observe;
mod placement;
mod queries;
mod reader;
mod receipt;
mod repeats;
mod rewind;
mod role;
mod services;
mod streaming;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::trace::Tracer;
use super::{Effective, delay};
use crate::exception::{Exception, ReplyCode, Resource};
use crate::journal::{Id, Journal, Position, Store};
use crate::message::{Millis, Table, Value};
use crate::metrics::{Stat, Traffic};
use crate::queue::{Delivery, QueueSpec, QueueType, Rules, Settings};
use locked::{Life, State};
use reader::Tip;

pub use browse::{Among, Filter, Found, Walk};
pub use consumer::{Consumer, ConsumerSpec, GROUP, PARTITION};
pub use delivery::InFlight;
pub use depths::{Depths, Freshness};
pub use forecast::{Losses, NewLimits};
pub use inbox::{Credit, Event, Inbox, WINDOW};
pub(crate) use locked::Locked;
pub(super) use mover::{MOST_AWAITED, Mover};
pub use observe::Counts;
pub use queries::{Query, Reply, Report, Response};
pub use reader::Reader;
pub(crate) use receipt::Unsent;
pub use receipt::{Receipt, Refusal};
pub use role::{NewProxy, QueueProxy, QueueServer, Serving};
pub(super) use services::{Services, synced_at_last};
pub use streaming::Bounds;

pub struct Queue {
    /// On this node.
    pub id: Id,
    pub vhost: String,
    pub spec: QueueSpec<()>,
    pub kind: QueueType,
    pub(crate) services: Weak<dyn Services>,
    pub(crate) store: Store,
    /// The setting, or 0 for none, where a delivery can read it without the lock.
    consumer_timeout: AtomicU64,
    /// When that last ceased to be 0.
    consumer_timeout_since: AtomicU64,
    pub(crate) state: Mutex<State>,
    pub(crate) traffic: Traffic,
    pub(super) tracer: Arc<Tracer>,
    /// For a stream.
    tip: Option<watch::Sender<Tip>>,
}

/// When a queue may be deleted. One that goes by itself gives its id, in case another has taken its name.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Condition {
    Asked {
        if_unused: bool,
        if_empty: bool,
    },
    Abandoned(Id),
    Expired(Id),
    /// The node that serves it has found its condition met, and has [fenced](Queue::fence) it.
    Fenced {
        if_empty: bool,
    },
    /// As `Asked`, and it has at most this many messages, the unacked ones included.
    AtMost {
        messages: u64,
        if_unused: bool,
        if_empty: bool,
    },
}

impl Condition {
    pub const ALWAYS: Self = Self::Asked { if_unused: false, if_empty: false };

    /// Such a deletion loses no message that it has not counted, so a publish that comes too late for it is refused.
    pub fn counts_messages(self) -> bool {
        matches!(self, Self::Asked { if_empty: true, .. } | Self::Fenced { if_empty: true } | Self::AtMost { .. })
    }
}

/// The answer to a get.
pub struct Got {
    pub delivery: Delivery,
    /// How many messages are still ready.
    pub left: u64,
}

impl Queue {
    /// Takes up any messages that the journal has under `id`.
    pub(super) fn new(
        services: Weak<dyn Services>,
        journal: &Journal,
        id: Id,
        (vhost, tracer): (&str, &Arc<Tracer>),
        spec: QueueSpec,
        settings: Settings,
    ) -> Arc<Self> {
        let (store, kind) = (journal.store(id, Resource::queue(vhost, &spec.name).to_string()), settings.kind);
        let consumer_timeout = settings.consumer_timeout.unwrap_or(0).into();
        let (now, traffic) = (Millis::now(), Traffic::default());
        let mut state = match services.upgrade().filter(|services| services.is_clustered()) {
            Some(services) => State::idle(settings, services.new_proxy(), now),
            None => State::new(Rules::new(settings, &mut store.lock(), now), now),
        };
        let fixed = spec.with((), Vec::new());
        (state.arguments, state.former_arguments) = (spec.arguments, spec.former);
        // What was recovered has not just arrived.
        traffic.set(Millis(0), Stat::Ready, state.rules.ready());
        let deferred = state.rules.delayed(&mut store.lock()).0 + state.rules.pending_dead_letters().0;
        traffic.set(Millis(0), Stat::Deferred, deferred);
        let queue = Arc::new(Self {
            id,
            vhost: vhost.into(),
            spec: fixed,
            kind,
            services,
            store,
            consumer_timeout,
            consumer_timeout_since: 0.into(),
            state: Mutex::new(state),
            traffic,
            tracer: tracer.clone(),
            tip: (kind == QueueType::Stream).then(watch::Sender::default),
        });
        if queue.active_services().is_some() {
            queue.touch_here();
        }
        queue
    }

    /// As it would be declared now.
    pub fn declared(&self) -> QueueSpec {
        let state = self.state.lock();
        self.spec.with(state.arguments.clone(), state.former_arguments.clone())
    }

    /// Its own, without the policies'.
    pub fn arguments(&self) -> Table {
        self.state.lock().arguments.clone()
    }

    /// Its own and the policies', as they hold.
    pub fn effective_arguments(&self) -> Table {
        self.policy().merged(&self.arguments(), self.kind)
    }

    pub fn argument(&self, key: &str) -> Option<Value> {
        self.state.lock().arguments.get(key).cloned()
    }

    /// Takes up the arguments of `spec`, which have been checked.
    pub(super) fn alter(self: &Arc<Self>, spec: QueueSpec) {
        let mut state = self.state.lock();
        (state.arguments, state.former_arguments) = (spec.arguments, spec.former);
        let policy = state.policy.clone();
        drop(state);
        self.configure(policy);
    }

    /// Takes up the policies that now apply. A limit meant for other queues must not drop delayed messages.
    pub(super) fn follow(self: &Arc<Self>, policy: Option<Box<Effective>>) {
        if self.state.lock().policy != policy && delay::exchange_of(&self.spec.name).is_none() {
            self.configure(policy);
            self.announce_policy();
        }
    }

    fn announce_policy(&self) {
        let Some(services) = self.active_services().filter(|_| self.is_served_here()) else { return };
        services.events().announce(|| {
            let Effective { policy, operator_policy, definition } = self.policy();
            let kind = if policy.is_some() || operator_policy.is_some() {
                "queue.policy.updated"
            } else {
                "queue.policy.cleared"
            };
            let details = serde_json::json!({
                "policy": policy, "operator_policy": operator_policy, "definition": definition,
                "type": format!("rabbit_{}_queue", self.kind.name()),
            });
            crate::events::Event::new(kind).of(&self.vhost, &self.spec.name).with(details)
        });
    }

    fn configure(self: &Arc<Self>, policy: Option<Box<Effective>>) {
        let own = self.arguments();
        let arguments = policy.as_ref().map(|policy| policy.merged(&own, self.kind)).unwrap_or(own);
        match Settings::new(&self.spec.with(arguments, Vec::new()), self.resource()) {
            Ok(settings) => {
                self.set_consumer_timeout(settings.consumer_timeout);
                self.run(|Locked { state, turn, .. }| {
                    // As in RabbitMQ. Otherwise a new expiry would delete an idle queue at once, with its messages.
                    if settings.expires != state.rules.settings().expires {
                        state.rules.common_mut().touch(turn.now);
                    }
                    state.policy = policy;
                    state.rules.configure(settings);
                });
            }
            Err(error) => tracing::error!(%error, "cannot apply a policy"),
        }
    }

    pub fn policy(&self) -> Effective {
        self.state.lock().policy.as_deref().cloned().unwrap_or_default()
    }

    pub fn resource(&self) -> Resource<'_> {
        Resource::queue(&self.vhost, &self.spec.name)
    }

    /// `None` unless the broker serves clients.
    fn active_services(&self) -> Option<Arc<dyn Services>> {
        self.services.upgrade().filter(|services| services.is_serving())
    }

    pub(super) fn unless_stream(&self, method: &str) -> Result<(), Exception> {
        if self.kind == QueueType::Stream {
            let of = self.resource();
            return Err(ReplyCode::NotImplemented.because(format_args!("{method} not supported by stream queues {of}")));
        }
        Ok(())
    }

    /// How many milliseconds a delivery may await its settlement, if the queue says.
    pub fn consumer_timeout(&self) -> Option<u64> {
        Some(self.consumer_timeout.load(SeqCst)).filter(|&timeout| timeout > 0)
    }

    pub fn consumer_timeout_since(&self) -> Millis {
        Millis(self.consumer_timeout_since.load(SeqCst))
    }

    fn set_consumer_timeout(&self, timeout: Option<u64>) {
        let before = self.consumer_timeout();
        if timeout == before {
            return;
        } else if before.is_none() {
            self.consumer_timeout_since.store(Millis::now().0, SeqCst);
        }
        self.consumer_timeout.store(timeout.unwrap_or(0), SeqCst);
        for (consumer, _) in self.consumers() {
            consumer.spec.inbox.clone().push(Event::TimeoutChanged(consumer));
        }
    }

    pub(super) fn touch_here(self: &Arc<Self>) {
        self.run(|queue| queue.touch());
    }

    pub(crate) fn touch_unless_deleted(self: &Arc<Self>) -> Result<Counts, Exception> {
        self.run(|queue| queue.check_open().map(|()| queue.touch()))?;
        Ok(self.counts())
    }

    pub(crate) fn purge_here(self: &Arc<Self>, at_most: Option<u64>) -> Result<(u64, Position), Exception> {
        self.unless_stream("queue.purge")?;
        self.run(|queue| {
            queue.check_open()?;
            if let Some(most) = at_most {
                let rules = &queue.state.rules;
                let delayed = rules.delayed(&mut queue.turn.lanes).0;
                self.check_at_most(rules.backlog().0 + delayed + rules.pending_dead_letters().0, most)?;
            }
            Ok((queue.state.rules.purge(&mut queue.turn), queue.log()))
        })
    }

    fn check_at_most(&self, messages: u64, most: u64) -> Result<(), Exception> {
        if messages <= most {
            return Ok(());
        }
        let of = self.resource();
        Err(ReplyCode::PreconditionFailed
            .because(format_args!("{of} would lose more messages than {most}: {messages}")))
    }

    pub(super) fn purge_transient(self: &Arc<Self>) {
        self.run(|queue| queue.state.rules.purge_transient(&mut queue.turn));
    }

    /// Deliveries may reach the consumer's inbox before this returns.
    pub fn consume(self: &Arc<Self>, spec: ConsumerSpec) -> Result<Arc<Consumer>, Exception> {
        delay::check_not_internal(self.resource())?;
        self.run(|queue| queue.consume(spec, None))
    }

    /// Gives the consumer nothing more, but lets it keep its place while its deliveries are requeued.
    pub fn pause(&self, consumer: &Consumer) {
        let state = &mut *self.state.lock();
        match state.serving.proxy_mut() {
            Some(proxy) => proxy.pause(consumer.id),
            None => state.rules.common_mut().consumers.pause(consumer.id),
        }
    }

    fn resume(self: &Arc<Self>, consumer: &Consumer) {
        self.run(|queue| match queue.proxy().filter(|_| consumer.remote_key.is_none()) {
            Some(proxy) => proxy.resume(consumer.id),
            None => queue.state.rules.common_mut().consumers.resume(consumer.id),
        });
    }

    /// Nothing more reaches the consumer's inbox after this.
    pub fn cancel(self: &Arc<Self>, consumer: &Consumer) {
        let was_last = self.run(|queue| {
            if let Some(proxy) = queue.proxy().filter(|_| consumer.remote_key.is_none()) {
                proxy.cancel(consumer.id);
                return false;
            }
            queue.state.rules.remove_consumer(queue.turn.now, consumer)
        });
        if was_last && self.spec.auto_delete {
            self.delete_itself(Condition::Abandoned(self.id));
        }
    }

    pub(crate) fn delete_itself(&self, condition: Condition) {
        if let Some(services) = self.active_services() {
            services.delete_soon(self, condition);
        }
    }

    /// If the condition is met, keeps it so: until the fence is lifted, the queue answers clients as if it were gone.
    /// Returns how many messages are waiting, or `None` if the queue is wanted after all or is not served here.
    pub fn fence(self: &Arc<Self>, condition: Condition) -> Result<Option<u64>, Exception> {
        self.run(|locked| {
            let messages = if locked.is_serving() { locked.may_delete(condition)? } else { None };
            if messages.is_some() {
                locked.state.fence = Some(condition);
            }
            Ok(messages)
        })
    }

    pub fn lift_fence(&self) {
        let mut state = self.state.lock();
        if state.is_open() {
            state.fence = None;
        }
    }

    /// The first half of deleting. Returns how many messages were waiting, or `None` if the queue is wanted after all.
    pub(super) fn close(self: &Arc<Self>, condition: Condition) -> Result<Option<u64>, Exception> {
        self.run(|locked| {
            let Some(messages) = locked.may_delete(condition)? else { return Ok(None) };
            let Locked { state, turn, .. } = &mut *locked;
            (state.life, state.fence, state.is_changed) = (Life::Closed, Some(condition), true);
            state.deleted.take().inspect(|deleted| deleted.cancel());
            // A remote consumer's own node learns of the deletion as this one did.
            for consumer in state.rules.close(turn).into_iter().filter(|consumer| consumer.remote_key.is_none()) {
                consumer.spec.inbox.clone().push(Event::Cancelled(consumer));
            }
            state.serving.server_mut().into_iter().for_each(|server| server.end_sessions());
            state.serving.proxy_mut().into_iter().for_each(|proxy| proxy.close(self, condition.counts_messages()));
            Ok(Some(messages))
        })
    }

    /// The second half, once the journal has the deletion.
    pub(super) fn discard(self: &Arc<Self>) {
        self.run(|queue| queue.state.life = Life::Forgotten);
    }
}

impl Locked<'_> {
    fn touch(&mut self) {
        self.state.rules.common_mut().touch(self.turn.now);
    }

    fn check_open(&self) -> Result<(), Exception> {
        if self.state.fence.is_none() { Ok(()) } else { Err(self.queue.resource().not_found()) }
    }

    /// Pending while the head is fetched from disk.
    pub fn poll_get(&mut self, no_ack: bool, context: &mut Context<'_>) -> Poll<Result<Option<Got>, Exception>> {
        self.queue.unless_stream("basic.get").and_then(|()| self.check_open())?;
        let Locked { queue, state, turn } = self;
        let mut got = state.rules.get(turn, no_ack);
        match &mut got {
            None if state.rules.ready() > 0 && turn.lanes.is_loading() => {
                turn.lanes.wake_on_load(context.waker());
                return Poll::Pending;
            }
            None => queue.traffic.add(turn.now, Stat::GetEmpty, 1),
            Some(got) => {
                got.epoch = state.epoch;
                queue.count_delivery(turn.now, if no_ack { Stat::GetNoAck } else { Stat::Get }, got, None);
            }
        }
        state.last_active = turn.now;
        Poll::Ready(Ok(got.map(|delivery| Got { delivery, left: state.rules.backlog().0 })))
    }

    pub fn consume(&mut self, spec: ConsumerSpec, remote_key: Option<(u64, u64)>) -> Result<Arc<Consumer>, Exception> {
        self.check_open()?;
        let Locked { queue, state, turn } = self;
        let mut consumer = Consumer::new(queue, state.rules.settings(), spec, turn.now)?;
        (consumer.remote_key, consumer.remote) = (remote_key, remote_key.is_none() && state.serving.proxy().is_some());
        let consumer = Arc::new(consumer);
        if let Some(proxy) = state.serving.proxy_mut().filter(|_| consumer.remote) {
            proxy.consume(queue, consumer.clone());
        } else if !state.rules.add_consumer(turn, &consumer, consumer.offset) {
            return Err(ReplyCode::AccessRefused.because(format_args!("{} in exclusive use", queue.resource())));
        }
        Ok(consumer)
    }

    pub fn may_delete(&self, condition: Condition) -> Result<Option<u64>, Exception> {
        let (rules, of, own) = (&self.state.rules, self.queue.resource(), self.queue.id);
        let refuse = |why| Err(ReplyCode::PreconditionFailed.because(format_args!("{of} {why}")));
        let uncommitted = self.state.serving.server().map_or(0, |server| server.uncommitted());
        let waiting = rules.backlog().0 + rules.retrying().0 + rules.pending_dead_letters().0;
        match condition {
            Condition::Asked { if_empty: true, .. } | Condition::AtMost { if_empty: true, .. }
                if waiting + uncommitted > 0 =>
            {
                return refuse("not empty");
            }
            Condition::Asked { if_unused: true, .. } | Condition::AtMost { if_unused: true, .. }
                if !rules.common().consumers.is_empty() =>
            {
                return refuse("in use");
            }
            Condition::AtMost { messages, .. } => {
                self.queue.check_at_most(waiting + uncommitted + rules.with_consumers(), messages)?;
            }
            Condition::Asked { .. } | Condition::Fenced { .. } => {}
            Condition::Abandoned(id) if id == own && rules.common().consumers.is_empty() => {}
            Condition::Expired(id) if id == own && rules.expires_at().is_some_and(|at| at <= self.turn.now) => {}
            Condition::Abandoned(_) | Condition::Expired(_) => return Ok(None),
        }
        Ok(Some(waiting))
    }
}

/// The journal wakes a queue when a page that it asked for has come.
impl Wake for Queue {
    fn wake(self: Arc<Self>) {
        self.run(|_| {});
    }
}
