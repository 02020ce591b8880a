//! A consumer, and the arguments that it may have.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::{Credit, Event, Inbox, Queue};
use crate::broker::SessionId;
use crate::events::Actor;
use crate::exception::{Exception, ReplyCode};
use crate::filter::{self, StreamFilter};
use crate::message::{Millis, Table, Value};
use crate::metrics::Meter;
use crate::queue::{LinkCredit, Membership, Offset, QueueType, Room, Settings, Terms, arguments};

/// The arguments with a [`Membership`]. They count only with link credit, whose protocols choose the arguments themselves.
pub const GROUP: &str = "x-stream-group";
pub const PARTITION: &str = "x-stream-partition";

/// A consumer as its client asks for it.
pub struct ConsumerSpec {
    pub tag: String,
    pub session: SessionId,
    pub channel: u16,
    /// `None` for another node's consumer.
    pub actor: Option<Arc<Actor>>,
    pub no_ack: bool,
    pub exclusive: bool,
    /// How many deliveries may await a settlement; 0 for any number.
    pub prefetch: u16,
    pub arguments: Table,
    pub inbox: Arc<Inbox>,
    /// Counts the deliveries that await a settlement, for all of the channel's consumers.
    pub channel_credit: Arc<Credit>,
    /// Whether the client has put a limit on that.
    pub global_prefetch: bool,
    /// What it starts with, if it is an AMQP 1.0 link.
    pub link_credit: Option<LinkCredit>,
}

pub struct Consumer {
    /// Later consumers have higher ids.
    pub(crate) id: u64,
    pub spec: ConsumerSpec,
    pub queue: Arc<Queue>,
    pub(super) priority: i64,
    timeout: Option<u64>,
    pub(crate) offset: Offset,
    pub(super) filter: Option<Box<StreamFilter>>,
    pub delivered: Meter,
    /// These two change only under the queue's lock.
    settled: AtomicU64,
    last_progress: AtomicU64,
    pub(crate) membership: Option<Box<Membership>>,
    /// For a link on a queue with a single active consumer, and for a group's member: whether it was last told that it is
    /// the active one.
    told_active: Option<Mutex<Option<bool>>>,
    pub(super) remote: bool,
    /// For another node's consumer: its proxy's session, and its id on its own node.
    pub(crate) remote_key: Option<(u64, u64)>,
}

impl Consumer {
    /// Whether the queue is served elsewhere, so that it has yet to [admit](super::Event::Admitted) a new consumer.
    pub fn is_remote(&self) -> bool {
        self.remote
    }

    /// How many milliseconds a delivery may await its settlement, if the consumer or its queue says.
    pub fn timeout(&self) -> Option<u64> {
        self.timeout.or_else(|| self.queue.consumer_timeout())
    }

    #[inline]
    pub(crate) fn count_delivered(&self, now: Millis, count: u64) {
        if self.unacked() == 0 {
            self.last_progress.store(now.0, Relaxed);
        }
        self.delivered.add(now, count as i64);
    }

    #[inline]
    pub(super) fn count_settled(&self, now: Millis, count: u64) {
        self.spec.channel_credit.release(count);
        self.settled.store(self.settled.load(Relaxed) + count, Relaxed);
        self.last_progress.store(now.0, Relaxed);
    }

    /// How many of its deliveries await a settlement.
    #[inline]
    pub fn unacked(&self) -> u64 {
        if self.spec.no_ack { 0 } else { (self.delivered.total() as u64).saturating_sub(self.settled.load(Relaxed)) }
    }

    /// When it last settled a message, or held none.
    pub fn last_progress(&self) -> Millis {
        Millis(self.last_progress.load(Relaxed))
    }

    /// Sends [`Event::Active`], if the consumer wants it and it is news.
    pub(crate) fn tell_active(self: &Arc<Self>, is_active: bool) {
        if self.told_active.as_ref().is_some_and(|told| told.lock().replace(is_active) != Some(is_active)) {
            self.spec.inbox.push(Event::Active(self.clone(), is_active));
        }
    }

    pub(super) fn waits_in_group(&self) -> bool {
        self.membership.is_some() && self.told_active.as_ref().is_some_and(|told| *told.lock() != Some(true))
    }

    pub(in crate::broker) fn new(
        queue: &Arc<Queue>,
        settings: &Settings,
        spec: ConsumerSpec,
        now: Millis,
    ) -> Result<Self, Exception> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (of, kind) = (queue.resource(), settings.kind);
        let precondition = |text: String| Err(ReplyCode::PreconditionFailed.because(text));
        let unsupported = |text: String| Err(ReplyCode::NotImplemented.because(text));
        let is_link = spec.link_credit.is_some();
        match kind {
            QueueType::Stream if spec.no_ack && !is_link => {
                return unsupported(format!("automatic acknowledgement not supported by stream {of}"));
            }
            QueueType::Stream if spec.prefetch == 0 && !is_link => {
                return precondition(format!("consumer prefetch count is not set for stream {of}"));
            }
            QueueType::Stream | QueueType::Quorum if spec.global_prefetch => {
                return unsupported(format!("{of} does not support global qos"));
            }
            QueueType::Classic | QueueType::Quorum if spec.arguments.get("x-stream-offset").is_some() => {
                return precondition(format!("invalid arg 'x-stream-offset' for {of} of queue type {kind}"));
            }
            QueueType::Classic | QueueType::Quorum if spec.arguments.get(filter::SQL).is_some() => {
                return Err(of.invalid_argument(filter::SQL, "only a stream has filters"));
            }
            _ => {}
        }
        let read = Arguments(queue, &spec.arguments);
        let filter = if kind == QueueType::Stream { StreamFilter::new(&spec.arguments) } else { Ok(None) };
        let group = spec.arguments.get(GROUP).and_then(Value::as_str).filter(|_| is_link && kind == QueueType::Stream);
        let partition = spec.arguments.get(PARTITION).and_then(|place| place.as_integer()?.try_into().ok());
        Ok(Self {
            id: NEXT.fetch_add(1, Relaxed),
            priority: read.argument("x-priority", arguments::integer)?.unwrap_or(0),
            timeout: read.argument("x-consumer-timeout", |value| arguments::number(value, 1, i64::MAX))?,
            offset: read.argument("x-stream-offset", |value| Offset::new(value, now))?.unwrap_or(Offset::Next),
            filter: filter.map_err(|bad| of.invalid_argument(bad.key, bad.why))?.map(Box::new),
            delivered: Meter::default(),
            settled: 0.into(),
            last_progress: now.0.into(),
            membership: group.map(|group| Box::new(Membership { group: group.into(), partition })),
            told_active: (is_link && settings.single_active_consumer || group.is_some()).then(Mutex::default),
            remote: false,
            remote_key: None,
            queue: queue.clone(),
            spec,
        })
    }
}

impl crate::queue::Consumer for Consumer {
    #[inline]
    fn terms(&self) -> Terms {
        let ConsumerSpec { prefetch, no_ack, exclusive, .. } = self.spec;
        Terms { id: self.id, priority: self.priority, prefetch, no_ack, exclusive }
    }

    fn link_credit(&self) -> Option<LinkCredit> {
        self.spec.link_credit
    }

    #[inline]
    fn take_credit(self: &Arc<Self>, weight: u64) -> bool {
        let spec = &self.spec;
        // As in RabbitMQ, a no-ack consumer takes none of the channel's credit, but waits while there is none.
        let admits = if spec.no_ack { Credit::admits } else { Credit::admits_one };
        let admitted = spec.inbox.window.admits(self) && admits(&spec.channel_credit, self);
        if admitted {
            spec.inbox.window.charge(weight);
        }
        admitted
    }

    #[inline]
    fn room(&self) -> Room {
        let left = self.spec.channel_credit.left();
        Room {
            deliveries: if self.spec.no_ack && left > 0 { u64::MAX } else { left },
            weight: self.spec.inbox.window.left(),
        }
    }

    #[inline]
    fn take_room(&self, taken: Room) -> bool {
        let is_taken = self.spec.no_ack || self.spec.channel_credit.take(taken.deliveries);
        if is_taken {
            self.spec.inbox.window.charge(taken.weight);
        }
        is_taken
    }

    fn stop_waiting(&self) {
        self.spec.channel_credit.forget(self);
        self.spec.inbox.window.forget(self);
    }

    fn is_filtered(&self) -> bool {
        self.filter.is_some()
    }

    fn membership(&self) -> Option<&Membership> {
        self.membership.as_deref()
    }
}

struct Arguments<'a>(&'a Queue, &'a Table);

impl Arguments<'_> {
    fn argument<T>(&self, key: &str, read: impl Fn(&Value) -> Result<T, String>) -> Result<Option<T>, Exception> {
        self.1.get(key).map(read).transpose().map_err(|why| self.0.resource().invalid_argument(key, why))
    }
}
