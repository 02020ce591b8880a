//! What has happened to a queue, a vhost or the node during one step. It is stored as it stands here.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::message::Millis;
use crate::metrics::{Readings, Stat};

/// In the order of a row's counts.
pub const COUNTED: [Stat; 11] = [
    Stat::Publish,
    Stat::Deliver,
    Stat::DeliverNoAck,
    Stat::Get,
    Stat::GetNoAck,
    Stat::GetEmpty,
    Stat::Redeliver,
    Stat::Ack,
    Stat::Confirm,
    Stat::ReturnUnroutable,
    Stat::DropUnroutable,
];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Node,
    Vhost(String),
    Queue { vhost: String, name: String },
}

impl Subject {
    /// The same on every node, and for a later queue of that name.
    pub fn key(&self) -> u64 {
        let name = serde_json::to_vec(self).unwrap_or_default();
        Sha256::digest(name).first_chunk().copied().map_or(0, u64::from_le_bytes)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Levels {
    pub ready: u64,
    pub unacked: u64,
    /// Delayed messages and pending dead letters.
    pub deferred: u64,
    /// When the oldest message arrived.
    pub oldest: Option<Millis>,
}

impl Levels {
    pub fn new(readings: &Readings, oldest: Option<Millis>) -> Self {
        let [ready, unacked, deferred] =
            [Stat::Ready, Stat::Unacked, Stat::Deferred].map(|stat| readings[stat].total.max(0) as u64);
        Self { ready, unacked, deferred, oldest }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            ready: self.ready.saturating_add(other.ready),
            unacked: self.unacked.saturating_add(other.unacked),
            deferred: self.deferred.saturating_add(other.deferred),
            oldest: self.oldest.into_iter().chain(other.oldest).min(),
        }
    }

    pub fn messages(&self) -> u64 {
        self.ready.saturating_add(self.unacked).saturating_add(self.deferred)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub counts: [u64; COUNTED.len()],
    /// `None` in the first row after the subject has come to this process.
    pub before: Option<Levels>,
    pub after: Levels,
}

impl Row {
    pub fn is_change(&self) -> bool {
        self.counts.iter().any(|&count| count > 0) || self.before != Some(self.after)
    }

    /// Makes it cover a later row too.
    pub fn absorb(&mut self, later: Self) {
        self.counts.iter_mut().zip(later.counts).for_each(|(own, more)| *own = own.saturating_add(more));
        self.after = later.after;
    }
}
