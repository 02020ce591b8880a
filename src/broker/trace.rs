//! Following a vhost's messages: as events for those who watch, and as copies through RabbitMQ's firehose.
//! While neither is on, the cost is one load of a flag.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::RwLock;
use tokio::sync::mpsc;

use crate::exception::{Exception, ReplyCode};
use crate::message::{Entries, Message, Millis, Table};
use crate::queue::TraceKind;
use crate::routing::{Query, Router, router};

pub const TRACE_EXCHANGE: &str = "amq.rabbitmq.trace";
/// A watcher that is this many events behind loses the next ones.
const BACKLOG: usize = 2048;
const MAX_WATCHERS: usize = 16;
/// How much of a body an event shows.
const EXCERPT: usize = 256;
/// How many queues an event names, since one message may reach thousands.
const NAMED_QUEUES: usize = 16;

#[derive(Debug)]
pub struct TraceEvent {
    pub what: TraceKind,
    pub time: Millis,
    /// Those that a published message reached, or the one in which this happened. A dead letter's new ones follow.
    pub queues: Vec<String>,
    pub more_queues: usize,
    /// `None` where the messages are only on disk, and then `count` may be more than 1.
    pub message: Option<Excerpt>,
    pub count: u64,
    pub consumer: Option<String>,
    pub reason: Option<&'static str>,
}

#[derive(Debug)]
pub struct Excerpt {
    pub exchange: String,
    pub routing_key: String,
    pub message_id: Option<String>,
    pub size: usize,
    /// The start of the body.
    pub body: Vec<u8>,
}

/// An event before anyone has been found to want it.
#[derive(Clone, Copy)]
pub struct TraceEventRef<'a> {
    pub what: TraceKind,
    pub queues: &'a [&'a str],
    pub message: Option<&'a Message<'a>>,
    pub count: u64,
    pub consumer: Option<&'a str>,
    pub reason: Option<&'static str>,
}

impl<'a> TraceEventRef<'a> {
    pub fn of(what: TraceKind, message: &'a Message<'a>, queues: &'a [&'a str]) -> Self {
        Self { what, queues, message: Some(message), count: 1, consumer: None, reason: None }
    }

    fn event(&self) -> TraceEvent {
        let excerpt = |message: &Message<'_>| {
            let payload = message.payload();
            Excerpt {
                exchange: String::from_utf8_lossy(message.exchange).into(),
                routing_key: String::from_utf8_lossy(message.routing_key).into(),
                message_id: message.message_id().map(|id| String::from_utf8_lossy(&id[..id.len().min(EXCERPT)]).into()),
                size: payload.len(),
                body: payload.iter().take(EXCERPT).copied().collect(),
            }
        };
        TraceEvent {
            what: self.what,
            time: Millis::now(),
            queues: self.queues.iter().take(NAMED_QUEUES).map(|&name| name.into()).collect(),
            more_queues: self.queues.len().saturating_sub(NAMED_QUEUES),
            message: self.message.map(excerpt),
            count: self.count,
            consumer: self.consumer.map(Into::into),
            reason: self.reason,
        }
    }
}

/// Only events that meet all that is given.
#[derive(Default)]
pub struct TraceFilter {
    /// The one that the message was published to.
    pub exchange: Option<String>,
    pub queue: Option<String>,
    /// A pattern, as in a topic binding.
    pub routing_key: Option<String>,
}

struct Watcher {
    filter: TraceFilter,
    keys: Option<Box<dyn Router<()>>>,
    events: mpsc::Sender<TraceEvent>,
    lost: AtomicU64,
}

impl Watcher {
    fn follows(&self, queues: &[&str]) -> bool {
        self.filter.queue.as_deref().is_none_or(|name| queues.contains(&name))
    }

    fn wants(&self, message: Option<&Message<'_>>) -> bool {
        let matches = |keys: &dyn Router<()>, message: &Message<'_>| {
            let mut matched = false;
            _ = keys.route(&Query { key: message.routing_key, ..Query::default() }, &mut |_| matched = true);
            matched
        };
        self.filter.exchange.as_ref().is_none_or(|name| message.is_some_and(|one| one.exchange == name.as_bytes()))
            && self.keys.as_deref().is_none_or(|keys| message.is_some_and(|one| matches(keys, one)))
    }

    fn is_full(&self) -> bool {
        self.events.capacity() == 0
    }

    fn offer(&self, event_ref: &TraceEventRef<'_>) {
        if self.wants(event_ref.message) && (self.is_full() || self.events.try_send(event_ref.event()).is_err()) {
            self.lost.fetch_add(event_ref.count, Relaxed);
        }
    }
}

/// Where a vhost and its queues find out whether anybody follows them.
#[derive(Default)]
pub struct Tracer {
    pub firehose: AtomicBool,
    watched: AtomicBool,
    watchers: RwLock<Vec<Arc<Watcher>>>,
}

impl Tracer {
    #[inline]
    pub fn is_watched(&self) -> bool {
        self.watched.load(Relaxed)
    }

    pub fn tell(&self, event_ref: &TraceEventRef<'_>) {
        self.watchers.read().iter().filter(|one| one.follows(event_ref.queues)).for_each(|one| one.offer(event_ref));
    }

    /// `all` stands for these messages together. They are read only for a watcher that has room, or that filters them.
    pub fn tell_each(&self, all: &TraceEventRef<'_>, entries: &Entries) {
        for watcher in self.watchers.read().iter().filter(|watcher| watcher.follows(all.queues)) {
            if watcher.is_full() && watcher.wants(None) {
                watcher.lost.fetch_add(all.count, Relaxed);
            } else {
                entries.iter().for_each(|entry| {
                    let message = (!entry.is_chunk()).then(|| entry.message());
                    watcher.offer(&TraceEventRef { message: message.as_ref(), count: entry.messages(), ..*all })
                });
            }
        }
    }

    pub fn watch(self: &Arc<Self>, filter: TraceFilter) -> Result<Watch, Exception> {
        let keys = filter.routing_key.as_ref().and_then(|pattern| {
            let mut keys = router("topic")?;
            keys.bind(0, pattern, &Table::default(), ());
            Some(keys)
        });
        let mut watchers = self.watchers.write();
        if watchers.len() >= MAX_WATCHERS {
            let text = format!("a vhost is traced by at most {MAX_WATCHERS} watchers at once");
            return Err(ReplyCode::PreconditionFailed.because(text));
        }
        let (sender, events) = mpsc::channel(BACKLOG);
        let watcher = Arc::new(Watcher { filter, keys, events: sender, lost: 0.into() });
        watchers.push(watcher.clone());
        self.watched.store(true, Relaxed);
        Ok(Watch { tracer: self.clone(), watcher, events })
    }
}

/// A place among a vhost's watchers, until it is dropped.
pub struct Watch {
    tracer: Arc<Tracer>,
    watcher: Arc<Watcher>,
    pub events: mpsc::Receiver<TraceEvent>,
}

impl Watch {
    /// How many events there was no room for since this was last asked.
    pub fn take_lost(&self) -> u64 {
        self.watcher.lost.swap(0, Relaxed)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut watchers = self.tracer.watchers.write();
        watchers.retain(|other| !Arc::ptr_eq(other, &self.watcher));
        self.tracer.watched.store(!watchers.is_empty(), Relaxed);
    }
}
