//! A running shovel, as its task and those who watch it share it.

use std::sync::atomic::AtomicBool;
use std::time::SystemTime;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::bookmark::Bookmark;
use super::in_flight::InFlight;
use crate::broker::ShovelSpec;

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

/// One that this node runs.
pub struct Shovel {
    pub vhost: String,
    pub spec: ShovelSpec,
    pub status: Mutex<Status>,
    pub bookmark: watch::Sender<Bookmark>,
    /// Set before it is stopped, if that is because its definition is gone.
    pub is_deleted: AtomicBool,
}

impl Shovel {
    pub fn new(vhost: String, spec: ShovelSpec) -> Self {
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
        let bookmark = watch::Sender::new(Bookmark::default());
        Self { vhost, spec, status: Mutex::new(status), bookmark, is_deleted: AtomicBool::new(false) }
    }

    /// The same failure again is no news.
    pub fn enter(&self, state: State) {
        let (status, shovel, vhost) = (&mut *self.status.lock(), &self.spec.name, &self.vhost);
        match &state {
            _ if status.state == state => return,
            State::Terminated(reason) => tracing::warn!(shovel, vhost, reason, "a shovel has failed"),
            _ => tracing::info!(shovel, vhost, "a shovel is running"),
        }
        (status.state, status.since) = (state, SystemTime::now());
    }

    pub fn report(&self, in_flight: &InFlight, has_alarm: bool) {
        let status = &mut *self.status.lock();
        (status.pending, status.refused) = (in_flight.count(), in_flight.refused());
        status.blocked = has_alarm || in_flight.has_nacked();
    }

    pub fn count_forwarded(&self) {
        let status = &mut *self.status.lock();
        status.forwarded += 1;
        status.remaining = status.remaining.map(|left| left.saturating_sub(1));
    }

    pub fn count_unroutable(&self) {
        let (status, shovel, vhost) = (&mut *self.status.lock(), &self.spec.name, &self.vhost);
        status.unroutable += 1;
        if status.unroutable == 1 {
            tracing::warn!(shovel, vhost, "a shovel's destination has routed a message to no queue");
        }
    }

    /// Only the first of the messages that are deferred together is logged.
    pub fn note_refusal(&self, reason: String) {
        let (status, shovel, vhost) = (&mut *self.status.lock(), &self.spec.name, &self.vhost);
        if status.refused == 0 {
            tracing::warn!(shovel, vhost, reason, "a shovel has deferred a refused message");
        }
        status.refusal = reason;
    }

    /// Whether it has moved all that it was to move.
    pub fn is_finished(&self) -> bool {
        self.status.lock().remaining == Some(0)
    }
}
