//! What the clients have been told and have seen.

use std::collections::BTreeMap;
use std::time::Duration;

use super::topology::Route;
use crate::host::simulated_time;

/// A message's index among those that were sent.
pub type MessageId = usize;

/// Nodes set their clocks by each other's, to within a round trip.
const CLOCK_ERROR: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Ledger {
    pub sent: Vec<Sent>,
    /// By queue, in the order in which consumers got them.
    pub delivered: BTreeMap<&'static str, Vec<MessageId>>,
    /// What the stream's reader has got, by offset.
    pub streamed: Vec<MessageId>,
    /// The queues that come and go. Each has whether it must exist, or `None` if no answer has said.
    pub passing: Vec<Option<bool>>,
    pub nacks: usize,
    /// How many publishers have connected.
    pub connections: usize,
}

#[derive(Debug)]
pub struct Sent {
    pub route: Route,
    pub node: usize,
    /// It is also the message's group.
    pub connection: usize,
    pub at: Duration,
    pub confirmed: Option<Duration>,
}

pub fn now() -> Duration {
    simulated_time().unwrap()
}

/// A few are large enough to be shared between queues.
pub fn body(id: MessageId) -> Vec<u8> {
    let size = match id % 61 {
        0 => 33_000,
        1..8 => 2000,
        _ => 24,
    };
    id.to_le_bytes().repeat(size / size_of::<MessageId>())
}

pub fn delay(id: MessageId) -> Duration {
    Duration::from_millis(1 + id as u64 * 997 % 3000)
}

/// Fails if the body has been altered.
pub fn id_of(found: &[u8]) -> MessageId {
    let id = found.first_chunk().map(|&bytes| MessageId::from_le_bytes(bytes)).filter(|&id| body(id) == found);
    id.expect("a message has been altered")
}

impl Ledger {
    pub fn send(&mut self, route: Route, node: usize, connection: usize) -> MessageId {
        self.sent.push(Sent { route, node, connection, at: now(), confirmed: None });
        self.sent.len() - 1
    }

    pub fn deliver(&mut self, queue: &'static str, id: MessageId) {
        let Sent { route, at, .. } = self.sent[id];
        assert!(route != Route::Delayed || now() + CLOCK_ERROR >= at + delay(id), "message {id} has come early");
        self.delivered.entry(queue).or_default().push(id);
    }

    pub fn confirmed(&self) -> impl Iterator<Item = (MessageId, &Sent)> {
        self.sent.iter().enumerate().filter(|(_, sent)| sent.confirmed.is_some())
    }

    /// Whether a message that was sent this way at `time` or later has been confirmed.
    pub fn flows_since(&self, time: Duration, node: usize, route: Route) -> bool {
        let mut recent = self.sent.iter().rev().take_while(|sent| sent.at >= time);
        recent.any(|sent| (sent.node, sent.route) == (node, route) && sent.confirmed.is_some())
    }
}
