//! Publishes and settlements that wait for a commit, and then take effect together.

use super::channel::OpenChannel;
use super::connection::OpenConnection;
use super::quota::Reservation;
use super::subscriber::Subscriber;
use crate::broker::{Batch, Envelope, Outcome, Settlement, Taken};
use crate::exception::{Exception, ReplyCode};
use crate::metrics::Stat;

pub struct Transaction {
    batch: Batch,
    settlements: Vec<(Taken, Settlement)>,
    memory: Reservation,
}

impl Transaction {
    pub fn new(client: &OpenConnection) -> Self {
        Self { batch: Batch::default(), settlements: Vec::new(), memory: client.reserve_memory() }
    }

    /// How many messages it has, which is also the number of the next.
    pub fn published(&self) -> u32 {
        self.batch.published()
    }

    pub fn settlements(&self) -> usize {
        self.settlements.len()
    }

    /// Returns how many queues the message will reach.
    pub fn publish(
        &mut self,
        client: &OpenConnection,
        channel: &mut OpenChannel,
        envelope: &mut Envelope<'_>,
        mandatory: bool,
    ) -> Result<usize, Exception> {
        self.batch.forget_route();
        channel.publish(&client.session, &mut self.batch, envelope, mandatory)
    }

    /// Takes the deliveries that [`Subscriber::settle`] would, and settles them at the commit.
    pub fn settle(
        &mut self,
        subscriber: &mut Subscriber,
        channel: &mut OpenChannel,
        tags: (u64, bool),
        settlement: Settlement,
    ) -> Result<(), Exception> {
        subscriber.take(channel, tags, |taken| self.settlements.push((taken, settlement)))
    }

    /// Follows each addition. `extra` is what the protocol keeps for the transaction. One message alone always fits.
    pub fn check_size(&mut self, client: &OpenConnection, extra: usize) -> Result<(), Exception> {
        let size = self.batch.size() + size_of_val(&self.settlements[..]) + extra;
        let is_one_message =
            self.published() == 1 && self.settlements.is_empty() && self.batch.size() > self.memory.size();
        let most = client.limits.max_transaction_size;
        if size > most && !is_one_message {
            let text = format!("transaction size {size} is larger than configured max size {most}");
            return Err(ReplyCode::PreconditionFailed.because(text));
        }
        client.resize(&mut self.memory, size, is_one_message)
    }

    pub fn commit(self, client: &mut OpenConnection, channel: &mut OpenChannel) -> Outcome {
        let mut batch = self.batch;
        for (Taken { held, .. }, settlement) in self.settlements {
            if settlement == Settlement::Ack {
                channel.tally.add(Stat::Ack, held.count());
            }
            batch.settle(held, settlement);
        }
        let outcome = batch.commit_transaction(&client.session.broker);
        client.throttle.count_forwarded(&outcome);
        outcome
    }

    /// Drops the messages. The caller [restores](Subscriber::restore) the deliveries that this returns.
    pub fn roll_back(self) -> impl Iterator<Item = Taken> {
        self.settlements.into_iter().map(|(taken, _)| taken)
    }
}
