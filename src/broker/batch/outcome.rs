//! What has become of a batch's messages, and the wait until they are safe.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use crate::broker::queue::Queue;
use crate::broker::{Broker, Receipt, Refusal};
use crate::exception::Exception;
use crate::journal::Position;

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// Where the batch is durable.
    pub position: Position,
    /// The numbers, rising, of the messages that a full queue refused, or that a plugin failed to route.
    pub refused: Vec<u32>,
    /// Which queue has refused which of them.
    pub refusals: Vec<Refusal>,
    /// Whether any of those was refused because its queue could not be reached.
    pub unreachable: bool,
    /// Whether a plugin failed for any of those.
    pub plugin_failed: bool,
    /// For the messages that have gone to other nodes. Until it is ready, more may turn out to be refused.
    pub receipt: Option<Arc<Receipt>>,
}

/// What has become of one queue's part of a batch.
pub struct QueueOutcome {
    /// `None` for the messages that a plugin failed to route.
    pub queue: Option<Arc<Queue>>,
    pub numbers: Vec<u32>,
    pub outcome: Outcome,
}

impl Outcome {
    /// Ready once `refused` is complete.
    pub fn poll_receipt(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let Some(receipt) = &self.receipt else { return Poll::Ready(()) };
        let (refusals, unreachable) = std::task::ready!(receipt.poll(context));
        self.refused.extend(refusals.iter().flat_map(|refusal| &refusal.numbers));
        self.refusals.extend(refusals);
        *self = Self { receipt: None, unreachable, ..std::mem::take(self) }.sorted();
        Poll::Ready(())
    }

    /// Resolves once every message is either safe or among the refused.
    pub async fn stored(mut self, broker: &Broker) -> Result<Self, Exception> {
        broker.confirm_hold.apply_to(&mut self.receipt);
        broker.synced(self.position).await?;
        poll_fn(|context| self.poll_receipt(context)).await;
        Ok(self)
    }

    /// The same, however long the disk fails first. The queues have the messages all that time, so offering them again
    /// would double them.
    pub(super) async fn stored_at_last(&mut self, broker: &Broker) {
        broker.confirm_hold.apply_to(&mut self.receipt);
        broker.synced_at_last(self.position).await;
        poll_fn(|context| self.poll_receipt(context)).await;
    }

    pub(super) fn sorted(mut self) -> Self {
        self.refused.sort_unstable();
        self.refused.dedup();
        self
    }
}
