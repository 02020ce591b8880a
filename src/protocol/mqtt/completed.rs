//! The messages that a client has received at QoS 2, for as long as their queue may bring them again. It does so when
//! an ack is lost with the queue's leader, or when an earlier connection could not make that ack.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::identity::Identity;
use crate::message::Millis;

/// How many milliseconds an ack may take to reach the queue's leader.
const ACK_TRAVEL: u64 = 2000;

/// Oldest first, each with the time of its last ack.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Completed(VecDeque<(Identity, Millis)>);

impl Completed {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Keeps the `most` newest.
    pub fn push(&mut self, message: Identity, most: usize) {
        self.0.push_back((message, Millis::now()));
        self.0.drain(..self.0.len().saturating_sub(most));
    }

    /// Returns whether this is one of them, which is then about to be acked again.
    pub fn renew(&mut self, message: Identity, redelivered: bool) -> bool {
        let place = self.0.iter().position(|(earlier, _)| earlier.names(message, redelivered));
        let found = place.and_then(|place| self.0.remove(place));
        self.0.extend(found.map(|_| (message, Millis::now())));
        found.is_some()
    }

    /// The queue has given out, for the first time, a message that arrived at this time. So the acks that reached it
    /// before are committed, and what it had to bring again has come.
    #[inline]
    pub fn forget_before(&mut self, arrival: Millis) {
        while self.0.pop_front_if(|(_, acked)| acked.plus(ACK_TRAVEL) < arrival).is_some() {}
    }

    /// An id alone may name another message by the next connection.
    pub fn forget_bare_ids(&mut self) {
        self.0.retain(|(message, _)| matches!(message, Identity::Full(..)));
    }
}
