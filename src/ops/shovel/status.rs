//! A running shovel, as its task and those who watch it share it.

use std::sync::atomic::AtomicBool;
use std::time::SystemTime;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::bookmark::Bookmark;
use super::in_flight::InFlight;
use crate::broker::ParameterSpec;

#[derive(Clone, PartialEq)]
pub enum State {
    Starting,
    Running,
    /// With the reason. It stays so until an attempt succeeds.
    Terminated(String),
}

#[derive(Clone)]
pub struct Status {
    pub state: State,
    pub since: SystemTime,
    /// The source's and the destination's, without their logins.
    pub uris: [String; 2],
    pub forwarded: u64,
    /// Of the forwarded, those that reached no queue.
    pub unroutable: u64,
    /// Taken from the source, and not yet confirmed.
    pub pending: u64,
    /// Of the pending, those that the destination will not take or that are too large for this node.
    pub refused: u64,
    /// Why the last one was refused.
    pub refusal: String,
    /// Until it deletes itself.
    pub remaining: Option<u64>,
    /// Whether the destination has an alarm, or nacks messages.
    pub blocked: bool,
}

impl Status {
    /// When its state last changed, as RabbitMQ's listings write it.
    pub fn timestamp(&self) -> String {
        humantime::format_rfc3339_seconds(self.since).to_string().replace('T', " ").replace('Z', "")
    }

    /// Why it has failed, or has deferred messages.
    pub fn trouble(&self) -> Option<&str> {
        match &self.state {
            State::Terminated(reason) => Some(reason),
            _ => (self.refused > 0).then_some(&self.refusal),
        }
    }
}

pub enum Kind {
    /// A parameter.
    Dynamic,
    /// From the node's config.
    Static,
    /// The part of a federation link that moves messages.
    Link { connection_name: String, trusts_user_id: bool },
}

/// One that this node runs.
pub struct Shovel {
    pub kind: Kind,
    pub vhost: String,
    pub spec: ParameterSpec,
    pub status: Mutex<Status>,
    pub bookmark: watch::Sender<Bookmark>,
    /// Notified when [`Status::remaining`] has changed.
    pub counted: Notify,
    /// Whether both ends are open.
    pub is_moving: watch::Sender<bool>,
    /// Set before it is stopped, if that is because its definition is gone.
    pub is_deleted: AtomicBool,
}

impl Shovel {
    pub fn new(kind: Kind, vhost: String, spec: ParameterSpec) -> Self {
        let status = Status {
            state: State::Starting,
            since: SystemTime::now(),
            uris: Default::default(),
            forwarded: 0,
            unroutable: 0,
            pending: 0,
            refused: 0,
            refusal: String::new(),
            remaining: None,
            blocked: false,
        };
        let (bookmark, counted, is_moving, is_deleted) = Default::default();
        Self { kind, vhost, spec, status: Mutex::new(status), bookmark, counted, is_moving, is_deleted }
    }

    pub fn is_link(&self) -> bool {
        matches!(self.kind, Kind::Link { .. })
    }

    pub fn noun(&self) -> &'static str {
        if self.is_link() { "federation link" } else { "shovel" }
    }

    pub fn connection_name(&self) -> String {
        match &self.kind {
            Kind::Link { connection_name, .. } => connection_name.clone(),
            _ => format!("Shovel {}", self.spec.name),
        }
    }

    /// The log's fields `shovel` and `link`, of which it has one.
    fn names(&self) -> (Option<&str>, Option<&str>) {
        let name = Some(self.spec.name.as_str());
        if self.is_link() { (None, name) } else { (name, None) }
    }

    /// The same failure again is no news.
    pub fn enter(&self, state: State) {
        let (status, (shovel, link), vhost) = (&mut *self.status.lock(), self.names(), &self.vhost);
        match &state {
            _ if status.state == state => return,
            State::Terminated(reason) => tracing::warn!(shovel, link, vhost, reason, "a {} has failed", self.noun()),
            _ => tracing::info!(shovel, link, vhost, "a {} is running", self.noun()),
        }
        (status.state, status.since) = (state, SystemTime::now());
    }

    pub fn report(&self, in_flight: &InFlight, has_alarm: bool) {
        let status = &mut *self.status.lock();
        (status.pending, status.refused) = (in_flight.count(), in_flight.refused());
        status.blocked = has_alarm || in_flight.has_nacked();
    }

    pub fn count_forwarded(&self, count: u64) {
        let status = &mut *self.status.lock();
        status.forwarded += count;
        if let Some(left) = &mut status.remaining {
            *left = left.saturating_sub(count);
            self.counted.notify_one();
        }
    }

    pub fn count_unroutable(&self) {
        let (status, shovel, vhost) = (&mut *self.status.lock(), &self.spec.name, &self.vhost);
        status.unroutable += 1;
        // A link's are those that were on their way when their binding went.
        if status.unroutable == 1 && !self.is_link() {
            tracing::warn!(shovel, vhost, "a shovel's destination has routed a message to no queue");
        }
    }

    /// Only the first of the messages that are deferred together is logged.
    pub fn note_refusal(&self, reason: String) {
        let (status, (shovel, link), vhost) = (&mut *self.status.lock(), self.names(), &self.vhost);
        if status.refused == 0 {
            tracing::warn!(shovel, link, vhost, reason, "a {} has deferred a refused message", self.noun());
        }
        status.refusal = reason;
    }

    /// Whether it has moved all that it was to move.
    pub fn is_finished(&self) -> bool {
        self.status.lock().remaining == Some(0)
    }
}
