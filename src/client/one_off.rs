//! Publishing and getting without a connection, as over HTTP.

use std::sync::Arc;

use super::channel::{OpenChannel, Source};
use super::session::Session;
use crate::broker::{BackPressure, Batch, Envelope, Got, InFlight, Outcome, Position, Queue, Settlement};
use crate::exception::Exception;
use crate::metrics::{ClientTraffic, Stat};
use crate::resources::Alarms;

/// It is in no listing. What it has done is added to the node's totals when it is dropped.
pub struct OneOff {
    session: Session,
    protocol: &'static str,
    channel: OpenChannel,
    unacked: Vec<InFlight>,
}

impl OneOff {
    pub fn new(session: Session, protocol: &'static str) -> Self {
        Self { session, protocol, channel: OpenChannel::new(0, Arc::default()), unacked: Vec::new() }
    }

    /// Waits while the disk is behind. An alarm may last for hours, so that is returned at once.
    pub async fn wait_for_room(&self) -> Result<(), Alarms> {
        let broker = &self.session.broker;
        broker.watch_resources();
        loop {
            match broker.pressure() {
                None => return Ok(()),
                Some(BackPressure::Alarm(alarms)) => return Err(alarms),
                Some(BackPressure::Congestion) => broker.outlast(BackPressure::Congestion).await,
            }
        }
    }

    /// Returns whether the message has reached a queue, and the outcome to [confirm](Self::confirm).
    pub async fn publish(&mut self, envelope: &mut Envelope<'_>) -> Result<(bool, Outcome), Exception> {
        let mut batch = Batch::default();
        if let Some(request) = self.session.fetch_publish_rights(&batch, envelope) {
            request.await?;
        }
        let reached = self.channel.publish(&self.session, &mut batch, envelope, true)?;
        self.channel.tally.add(Stat::PublishConfirming, 1);
        let outcome = batch.flush();
        self.session.broker.watch_resources();
        Ok((reached > 0, outcome))
    }

    /// Resolves once the message is either safe or among the refused.
    pub async fn confirm(&mut self, outcome: Outcome) -> Result<Outcome, Exception> {
        let outcome = self.session.stored(outcome).await?;
        self.channel.tally.add(Stat::Confirm, outcome.refused.is_empty().into());
        Ok(outcome)
    }

    /// The message stays unacked until [`Self::settle`].
    pub async fn get(&mut self, queue: &Arc<Queue>) -> Result<Option<Got>, Exception> {
        let got = queue.get(false).await?;
        match &got {
            None => self.channel.tally.add(Stat::GetEmpty, 1),
            Some(Got { delivery, .. }) => {
                let source = Source { queue, consumer: None, no_ack: false };
                self.channel.count_sent(&self.session, source, delivery, 0, delivery.count());
                self.unacked.extend(delivery.in_flight(queue, None, false));
            }
        }
        Ok(got)
    }

    /// Settles all that it has got, and returns where that is durable.
    pub fn settle(mut self, settlement: Settlement) -> Position {
        if settlement == Settlement::Ack {
            self.channel.tally.add(Stat::Ack, self.unacked.len() as u64);
        }
        let mut batch = Batch::default();
        self.unacked.drain(..).for_each(|run| batch.settle(run, settlement));
        batch.flush().position
    }
}

impl Drop for OneOff {
    fn drop(&mut self) {
        let mut traffic = ClientTraffic::default();
        traffic.record(&mut self.channel.tally);
        self.session.connections.retire(&self.session.vhost, self.protocol, &traffic);
    }
}
