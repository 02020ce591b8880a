//! This node's proposals to the definitions' group that have no outcome yet.

use parking_lot::Mutex;
use std::sync::Arc;
use tokio::sync::{mpsc, oneshot, watch};

use super::once::Proposer;
use crate::broker::{Applied, Change};
use crate::events::Actor;
use crate::exception::Exception;

/// A change that nobody waits for, and whom it is for.
pub type Deferred = (Change, Option<Arc<Actor>>);

pub struct Proposals {
    pub proposer: Proposer,
    pub waiting: Mutex<foldhash::HashMap<u64, oneshot::Sender<Result<Applied, Exception>>>>,
    /// The changes that nobody waits for, each of which deletes something. So the definitions bound their number.
    pub soon: mpsc::UnboundedSender<Deferred>,
    /// How many of those have been asked for, and how many dealt with.
    pub counts: watch::Sender<(u64, u64)>,
}

impl Proposals {
    pub fn new(proposer_id: u64) -> (Self, mpsc::UnboundedReceiver<Deferred>) {
        let (soon, changes) = mpsc::unbounded_channel();
        (
            Self {
                proposer: Proposer::new(proposer_id),
                waiting: Mutex::default(),
                soon,
                counts: watch::Sender::default(),
            },
            changes,
        )
    }

    pub fn resolve(&self, nonce: u64, outcome: Result<Applied, Exception>) {
        self.waiting.lock().remove(&nonce).map(|waiter| waiter.send(outcome));
    }
}
