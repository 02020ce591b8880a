//! A channel's delivery tags, and what listings say of it. A protocol without channels opens one for each connection.

use std::sync::Arc;

use parking_lot::Mutex;

use super::links::SessionRecord;
use super::registry::{ChannelRecord, ChannelReport};
use super::session::Session;
use super::stream_records::StreamRecords;
use crate::broker::{Batch, Consumer, Delivery, Envelope, Queue};
use crate::exception::Exception;
use crate::message::Millis;
use crate::metrics::{Stat, Tally};

pub struct OpenChannel {
    number: u16,
    /// What it has done since its last report.
    pub tally: Tally,
    pub(super) last_tag: u64,
    /// These two are sums over its subscribers.
    pub(super) consumers: usize,
    pub(super) unacked: u64,
    record: Arc<Mutex<ChannelRecord>>,
}

/// Where a delivery comes from.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub queue: &'a Arc<Queue>,
    /// `None` for a get.
    pub consumer: Option<&'a Arc<Consumer>>,
    pub no_ack: bool,
}

impl<'a> Source<'a> {
    pub fn consumer(consumer: &'a Arc<Consumer>) -> Self {
        Self { queue: &consumer.queue, consumer: Some(consumer), no_ack: consumer.spec.no_ack }
    }
}

impl OpenChannel {
    pub(super) fn new(number: u16, record: Arc<Mutex<ChannelRecord>>) -> Self {
        Self { number, tally: Tally::default(), last_tag: 0, consumers: 0, unacked: 0, record }
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    /// The tag that the next delivery will have.
    pub fn next_tag(&self) -> u64 {
        self.last_tag + 1
    }

    /// Uses up a tag, for a delivery that comes from no queue.
    pub fn skip_tag(&mut self) {
        self.last_tag += 1;
    }

    /// Routes a message into `batch`, and returns how many queues it reaches.
    #[inline]
    pub fn publish(
        &mut self,
        session: &Session,
        batch: &mut Batch,
        envelope: &mut Envelope<'_>,
        mandatory: bool,
    ) -> Result<usize, Exception> {
        envelope.channel = self.number;
        let reached = session.publish(batch, envelope)?;
        self.tally.published(envelope.message.body.bytes().len(), reached, mandatory);
        Ok(reached)
    }

    /// Follows [`Self::publish`] with messages that differ from that one only in their bodies, and so need no checks.
    /// It takes none of them unless they are sure to go the same way.
    #[inline]
    pub fn publish_alike<'b>(&mut self, session: &Session, batch: &mut Batch, bodies: impl Iterator<Item = &'b [u8]>) {
        if batch.can_publish_alike() && !session.vhost.tracer.is_watched() && !session.vhost.is_tracing() {
            let before = batch.published();
            let reached = batch.publish_alike(bodies.inspect(|body| self.tally.count_size(body.len())));
            let count = u64::from(batch.published() - before);
            self.tally.add(Stat::Publish, count);
            self.tally.add(Stat::Routed, count * reached as u64);
        }
    }

    /// Counts and traces `count` of a delivery's messages, from the one at `offset` on, as sent to the client.
    #[inline]
    pub fn count_sent(
        &mut self,
        session: &Session,
        source: Source<'_>,
        delivery: &Delivery,
        offset: usize,
        count: u64,
    ) {
        let stat = match (source.consumer, source.no_ack) {
            (Some(_), false) => Stat::Deliver,
            (Some(_), true) => Stat::DeliverNoAck,
            (None, false) => Stat::Get,
            (None, true) => Stat::GetNoAck,
        };
        self.tally.delivered(stat, count, delivery.redelivered);
        if session.vhost.is_tracing() {
            for entry in delivery.entries.iter_from(offset).take(count as usize) {
                session.trace_delivery(self.number, source.queue, &entry.message(), delivery.redelivered);
            }
        }
    }

    /// Brings the listings up to date. The protocol gives all but the time and the counts of consumers and unacked
    /// messages.
    pub fn report(&mut self, report: ChannelReport) {
        let (mut record, time) = (self.record.lock(), Millis::now());
        record.report = ChannelReport { consumers: self.consumers, unacked: self.unacked, time, ..report };
        record.delivery_times.note(time, self.last_tag, self.unacked);
        record.traffic.record(&mut self.tally);
    }

    /// Brings up to date what listings say of an AMQP 1.0 session.
    pub fn report_session(&self, change: impl FnOnce(&mut SessionRecord)) {
        let mut record = self.record.lock();
        let session = record.session.get_or_insert_default();
        session.outgoing_unsettled_deliveries = self.unacked;
        change(session);
    }

    /// The same for a connection of the stream protocol.
    pub fn report_streams(&self, change: impl FnOnce(&mut StreamRecords)) {
        change(self.record.lock().streams.get_or_insert_default());
    }

    pub fn stream_records(&self) -> StreamRecords {
        self.record.lock().streams.as_deref().cloned().unwrap_or_default()
    }
}
