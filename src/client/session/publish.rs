//! Routes a session's messages.

use super::Session;
use crate::auth::Access;
use crate::broker::{Batch, Envelope, Outcome, Queue};
use crate::exception::Exception;

impl Session {
    /// Routes a message into `batch`, and returns how many queues it reaches.
    #[inline]
    pub fn publish(&self, batch: &mut Batch, envelope: &Envelope<'_>) -> Result<usize, Exception> {
        self.route(batch, envelope, |_| true)
    }

    /// The same for a repeat, which goes only to those of its queues that have these names.
    pub fn repeat(&self, batch: &mut Batch, envelope: &Envelope<'_>, names: &[String]) -> Result<usize, Exception> {
        batch.forget_route();
        let reached = self.route(batch, envelope, |queue| names.contains(&queue.spec.name));
        batch.forget_route();
        reached
    }

    #[inline]
    fn route(
        &self,
        batch: &mut Batch,
        envelope: &Envelope<'_>,
        wanted: impl Fn(&Queue) -> bool,
    ) -> Result<usize, Exception> {
        let name = envelope.message.exchange;
        if !batch.route.starts_at(name) {
            let exchange = self.writable_exchange(&String::from_utf8_lossy(name))?;
            batch.route.topics = self.topics(Access::Write, &exchange);
            batch.route.start_at(Some(exchange));
        }
        if let Some(topics) = batch.route.topics.as_ref().filter(|_| !batch.route.serves(envelope)) {
            self.check_topics(Access::Write, topics, name, envelope.routing_keys())?;
        }
        if let Some(claimed) = envelope.user_id {
            self.check_user_id(claimed)?;
        }
        let mut reached = batch.publish(&self.vhost, envelope, wanted);
        if reached == 0 && name.is_empty() {
            reached = self.broker.relay_reply(&self.vhost, batch, &envelope.message).into();
        }
        if self.vhost.tracer.is_watched() || self.vhost.is_tracing() {
            self.trace_publish(batch, envelope);
        }
        Ok(reached)
    }

    /// Resolves once each of a batch's messages is either safe or among the refused.
    pub async fn stored(&self, outcome: Outcome) -> Result<Outcome, Exception> {
        outcome.stored(&self.broker).await
    }
}
