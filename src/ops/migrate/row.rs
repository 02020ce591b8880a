//! One queue of the source: what is known of it, and what has become of its messages.

use std::time::Duration;

use serde_json::{Value, json};

use super::copied::{Copied, Uncopied};
use super::source::Depth;
use crate::broker::Queue;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Kind {
    #[default]
    Queue,
    /// Its last consumer's leaving would delete it.
    AutoDelete,
    /// RabbitMQ refuses a get from a quorum queue that has a single active consumer.
    SingleActive,
    Stream,
    Unmovable,
}

/// A queue as the source's management API lists it.
#[derive(Clone, Default)]
pub struct Totals {
    /// The node that serves it.
    pub node: String,
    /// Its state, unless it works.
    pub bad_state: Option<String>,
    /// With those that are neither ready nor unacked.
    pub messages: Option<u64>,
    pub ready: u64,
    pub unacked: u64,
    /// Of a stream in a RabbitMQ that speaks the stream protocol.
    pub segments: Option<u64>,
}

#[derive(Default)]
pub struct Row {
    pub vhost: String,
    pub name: String,
    pub kind: Kind,
    /// A quorum queue of RabbitMQ's, which answers 0 without a leader and is counted only now and then.
    pub is_raft: bool,
    /// What it may hold that is neither ready nor unacked.
    pub withholds: Vec<&'static str>,
    /// At the source.
    pub durable: bool,
    /// Whether the queue here outlasts a restart, and after how many idle milliseconds it is deleted. Until there is
    /// one, these say what the import will make it.
    pub stored: bool,
    pub expires: Option<u64>,
    /// What a passive declare has last said.
    pub depth: Depth,
    /// Whether it has given a message since the source last counted it.
    pub is_stale: bool,
    /// How many there were at the start, and how many stay as of the last count. `None` is unknown.
    pub found: Option<u64>,
    pub left: Option<u64>,
    /// Of those that stay.
    pub ready: u64,
    pub unacked: u64,
    /// Of a stream, in offsets.
    pub length: u64,
    pub copied: Copied,
    pub uncopied: Uncopied,
    pub moved: u64,
    pub notes: Vec<String>,
    /// Why it was given up.
    pub failure: Option<String>,
}

impl Row {
    pub fn key(&self) -> (String, String) {
        (self.vhost.clone(), self.name.clone())
    }

    pub fn fail(&mut self, why: impl ToString) {
        self.failure.get_or_insert_with(|| why.to_string());
    }

    /// RabbitMQ tells a stream's length only to a passive declare, and in its statistics.
    pub fn needs_statistics(&self) -> bool {
        self.kind == Kind::Stream && self.depth == Depth::Refused
    }

    /// `listed` is `None` if the management API does not have the queue.
    pub fn count(&mut self, listed: Option<&Totals>) {
        let declared = if let Depth::Ready(count) = self.depth { Some(count) } else { None };
        (self.left, self.ready, self.unacked) = (None, declared.unwrap_or(0), 0);
        match listed {
            None if self.depth == Depth::Missing || self.kind == Kind::Unmovable => self.left = Some(0),
            None => {}
            Some(Totals { bad_state: Some(state), .. }) => {
                self.fail(format_args!("its state there is '{state}', so what it holds is unknown"));
            }
            Some(listed) if self.kind == Kind::Stream => {
                let has_copied = !self.copied.offsets.is_empty();
                // A node that cannot reach the stream's leader answers 0.
                let length = declared.or(listed.messages).filter(|&length| length > 0 || !has_copied);
                (self.length, self.ready) = (length.unwrap_or(0), 0);
                self.uncopied = self.copied.uncopied(self.length, listed.segments);
                self.left = length.map(|_| self.uncopied.inside.saturating_add(self.uncopied.at_ends));
                // The first count may have been too early for the latest messages, and includes snapshots.
                self.found = length.map(|length| length.saturating_sub(self.uncopied.snapshots)).or(self.found);
            }
            Some(listed) => {
                (self.ready, self.unacked) = (self.ready.max(listed.ready), listed.unacked);
                let left = listed.messages.map(|all| all.max(self.ready));
                self.left = left.filter(|&left| left > 0 || !self.is_stale);
            }
        }
    }

    /// An import leaves a queue that exists as it is, and that may keep messages less well than the source does.
    pub fn compare_with(&mut self, target: &Queue) {
        (self.stored, self.expires) = (target.spec.is_stored(), target.expires());
        if self.durable && !self.stored && (self.ready > 0 || self.kind == Kind::Stream) {
            self.fail("it is durable there, but transient or exclusive here; delete it here, and run again");
        }
    }

    /// Names what stays, but for messages that are ready.
    fn what_stays(&self, is_dry_run: bool) -> Vec<String> {
        let Some(left) = self.left else {
            return Vec::from_iter(self.failure.is_none().then(|| "the source has not shown what it holds".into()));
        };
        let mut parts = Vec::new();
        let mut add = |count: u64, what: &str| parts.extend((count > 0).then(|| format!("{count} {what}")));
        match self.kind {
            Kind::Unmovable => {}
            Kind::Stream if is_dry_run || self.failure.is_some() => {}
            Kind::Stream if self.copied.messages.is_some() => add(left, "offsets have come since it was copied"),
            Kind::Stream => {
                let undelivered = "compressed sub-batches or consumers' stored offsets, which AMQP does not deliver";
                add(self.uncopied.inside, &format!("offsets hold {undelivered}"));
                add(self.uncopied.at_ends, &format!("offsets at its ends hold new messages, or {undelivered}"));
            }
            _ => {
                add(self.unacked, "not acked by its consumers");
                let held = if self.withholds.is_empty() {
                    "messages that are not ready".into()
                } else {
                    self.withholds.join(" or ")
                };
                add(left.saturating_sub(self.ready).saturating_sub(self.unacked), &format!("held there as {held}"));
            }
        }
        parts
    }

    pub fn describe(mut self, is_dry_run: bool) -> Value {
        let (stays, empty) = (self.what_stays(is_dry_run), self.left == Some(0));
        let mut notes = Vec::from_iter(self.failure.iter().cloned().chain(stays).chain(self.notes));
        if self.kind != Kind::Unmovable && (self.moved > 0 || self.left > Some(0)) {
            let is_transient = !self.durable && !self.stored;
            notes.extend(is_transient.then(|| "it is not durable, so a restart here loses its messages".into()));
            notes.extend(self.expires.map(|time| {
                let time = humantime::format_duration(Duration::from_millis(time));
                format!("it expires here, with its messages, once it has been unused for {time}")
            }));
        }
        // A stream keeps what it has given, and what cannot be moved has figures only if it holds anything.
        match self.kind {
            Kind::Stream if empty || is_dry_run => self.left = None,
            Kind::Unmovable if empty => (self.found, self.left) = (self.found.filter(|&found| found > 0), None),
            _ => {}
        }
        json!({
            "vhost": self.vhost, "name": self.name, "found": self.found, "moved": self.moved, "left": self.left,
            "done": empty && self.failure.is_none(), "failed": self.failure.is_some(), "note": notes.join("; "),
        })
    }
}
