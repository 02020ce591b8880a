//! Confirms, by whatever name. Each waits until its batch is safe, on this node's disk or on other nodes, and they
//! come out in the order of their batches.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll};

use futures_util::FutureExt;

use super::connection::OpenConnection;
use super::quota::Reservation;
use super::session::Session;
use crate::broker::{Outcome, Position, Synced};
use crate::exception::Exception;

/// What a batch counts for beyond its replies.
const BATCH_OVERHEAD: usize = 256;

/// `T` is what a protocol needs to answer one batch.
pub struct Confirms<T> {
    pending: VecDeque<Pending<T>>,
    /// Whether the journal has yet to be asked for the newest position.
    has_new_position: bool,
    memory: Reservation,
}

struct Pending<T> {
    replies: T,
    outcome: Outcome,
    /// `None` if nothing of the batch goes to this node's disk.
    synced: Option<Synced>,
    size: usize,
}

pub struct Decided<T> {
    pub replies: T,
    /// It lists every refused message.
    pub outcome: Outcome,
    /// If this has failed, none of the messages may be confirmed.
    pub synced: Result<(), Exception>,
}

impl<T> Confirms<T> {
    pub fn new(client: &OpenConnection) -> Self {
        Self { pending: VecDeque::new(), has_new_position: false, memory: client.throttle.confirms.reserve() }
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// `size` is the memory that `replies` takes. The connection's publishes pause while too much waits here.
    pub fn push(&mut self, session: &Session, replies: T, size: usize, mut outcome: Outcome) {
        session.broker.confirm_hold.apply_to(&mut outcome.receipt);
        let synced = (outcome.position != Position::default()).then(|| session.broker.synced(outcome.position));
        let size = size + BATCH_OVERHEAD;
        self.has_new_position |= synced.is_some();
        self.memory.resize(self.memory.size() + size);
        self.pending.push_back(Pending { replies, outcome, synced, size });
    }

    /// The oldest batch, if it had nothing to wait for.
    pub fn next_if_decided(&mut self) -> Option<Decided<T>> {
        self.pending.front().filter(|first| first.synced.is_none() && first.outcome.receipt.is_none())?;
        self.pop(Ok(()))
    }

    /// The oldest batch, if it is decided. Otherwise the task is woken when it is.
    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Option<Decided<T>> {
        let first = self.pending.front_mut()?;
        if let (Poll::Ready(synced), Poll::Ready(())) =
            (first.poll_synced(context), first.outcome.poll_receipt(context))
        {
            return self.pop(synced);
        }
        // Asking for the newest too lets the next commit start the moment that this one ends.
        if std::mem::take(&mut self.has_new_position)
            && let Some(newest) = self.pending.iter_mut().rfind(|pending| pending.synced.is_some())
        {
            _ = newest.poll_synced(context);
        }
        None
    }

    fn pop(&mut self, synced: Result<(), Exception>) -> Option<Decided<T>> {
        let Pending { replies, outcome, size, .. } = self.pending.pop_front()?;
        self.memory.resize(self.memory.size() - size);
        Some(Decided { replies, outcome, synced })
    }

    /// Gives up on all of them.
    pub fn drain(&mut self) -> impl Iterator<Item = T> {
        self.memory.resize(0);
        self.pending.drain(..).map(|pending| pending.replies)
    }

    /// Waits until a change of definitions that is made now cannot outlast the messages of the `chosen` batches.
    /// `revise` is told the outcome of each, or `None` if its sync has failed. They stay in line.
    pub async fn await_outcomes(
        &mut self,
        session: &Session,
        chosen: impl Fn(&T) -> bool,
        mut revise: impl FnMut(&mut T, Option<&Outcome>),
    ) {
        for pending in self.pending.iter_mut().filter(|pending| chosen(&pending.replies)) {
            poll_fn(|context| pending.outcome.poll_receipt(context)).await;
            // On a lone node the change follows the messages in one log.
            let failed =
                session.broker.is_clustered() && poll_fn(|context| pending.poll_synced(context)).await.is_err();
            revise(&mut pending.replies, (!failed).then_some(&pending.outcome));
        }
    }

    /// Frees what an idle connection does not need.
    pub fn shrink(&mut self) {
        if self.pending.is_empty() {
            self.pending = VecDeque::new();
        }
    }
}

impl<T> Pending<T> {
    fn poll_synced(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Exception>> {
        self.synced.as_mut().map_or(Poll::Ready(Ok(())), |synced| synced.poll_unpin(context).map_err(Into::into))
    }
}
