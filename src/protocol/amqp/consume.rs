//! Consuming: consumers, gets, deliveries, and the client's settlements on them.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;

use super::channel::{Channel, Mode, Next};
use super::declare::queue_name;
use super::link::Link;
use super::output::MAX_REPLIES;
use super::wait::{Getting, Wait};
use crate::broker::{Consumer, ConsumerSpec, Credit, Delivery, Got, Queue, REPLY_TO, Settlement, generated_name};
use crate::exception::{Exception, ReplyCode};
use crate::message::{Message, Millis, RawTable};
use crate::metrics::Stat;
use crate::wire::{Method, ack_frame};

/// The milliseconds that a delivery may await its settlement: what its consumer or queue says, or else the node.
fn timeout(own: Option<u64>, link: &Link) -> Option<u64> {
    own.or(link.settings.consumer_timeout.map(|timeout| timeout.as_millis() as u64))
}

impl Channel {
    pub(super) fn qos(&mut self, count: u16, global: bool, link: &mut Link) {
        (self.prefetch, self.global_prefetch) = if global { (self.prefetch, count) } else { (count, 0) };
        self.reply(link, Method::BasicQosOk {});
        self.update_credit();
    }

    /// Lets consumers that wait for this channel have what room there is now.
    pub(super) fn update_credit(&self) {
        self.gate.set_limit(match self.global_prefetch {
            _ if self.unacked.is_full() => 0,
            0 => Credit::NO_LIMIT,
            count => count.into(),
        });
        self.gate.resume();
    }

    pub(super) fn consume(
        &mut self,
        queue: &str,
        tag: &str,
        (no_ack, exclusive): (bool, bool),
        arguments: RawTable<'_>,
        link: &Link,
    ) -> Result<Arc<Consumer>, Exception> {
        if self.consumers.contains_key(tag) {
            return Err(ReplyCode::NotAllowed.because(format_args!("attempt to reuse consumer tag '{tag}'")));
        }
        let most = link.settings.consumer_max_per_channel;
        if self.consumers.len() >= most {
            return Err(
                ReplyCode::NotAllowed.because(format_args!("reached maximum ({most}) of consumers per channel"))
            );
        }
        let tag = if tag.is_empty() { generated_name("amq.ctag-")? } else { tag.into() };
        let spec = ConsumerSpec {
            tag: tag.clone(),
            session: link.session.id,
            channel: self.number,
            no_ack,
            exclusive,
            prefetch: self.prefetch,
            arguments: arguments.decode(),
            inbox: link.inbox.clone(),
            channel_credit: self.gate.clone(),
            global_prefetch: self.global_prefetch > 0,
        };
        let consumer = match queue {
            REPLY_TO if self.replies.is_some() => {
                return Err(ReplyCode::PreconditionFailed.because("reply consumer already set"));
            }
            REPLY_TO if !no_ack => {
                return Err(ReplyCode::PreconditionFailed.because("reply consumer cannot acknowledge"));
            }
            REPLY_TO => {
                let queue = link.session.broker.open_reply_queue(&link.session.vhost)?;
                let consumer = queue
                    .consume(spec)
                    .inspect_err(|_| link.session.broker.close_reply_queue(&link.session.vhost, &queue))?;
                self.replies.insert(consumer).clone()
            }
            _ => link.session.readable_queue(&queue_name(queue, self.last_queue.as_deref())?)?.consume(spec)?,
        };
        self.consumers.insert(tag, consumer.clone());
        Ok(consumer)
    }

    pub fn admitted(&mut self, consumer: &Arc<Consumer>, admission: &Result<(), Exception>, link: &mut Link) {
        let is_awaited = self.consumers.get(&consumer.spec.tag).is_some_and(|own| Arc::ptr_eq(own, consumer));
        let Some(Wait::Consume { no_wait, refusal }) = self.wait.as_mut().filter(|_| is_awaited) else { return };
        let no_wait = *no_wait;
        *refusal = admission.clone().err();
        if admission.is_ok() {
            self.wait = None;
            self.reply_unless(no_wait, link, Method::BasicConsumeOk { consumer_tag: &consumer.spec.tag });
        }
    }

    pub(super) fn cancel(&mut self, tag: &str, link: &Link) {
        let Some(consumer) = self.consumers.remove(tag) else { return };
        consumer.queue.cancel(&consumer);
        if self.replies.take_if(|replies| Arc::ptr_eq(replies, &consumer)).is_some() {
            link.session.broker.close_reply_queue(&link.session.vhost, &consumer.queue);
        }
    }

    /// The consumer's queue has been deleted.
    pub fn cancelled(&mut self, consumer: &Arc<Consumer>, link: &mut Link) {
        let consumer_tag = &consumer.spec.tag;
        if self.consumers.get(consumer_tag).is_some_and(|own| Arc::ptr_eq(own, consumer)) {
            self.consumers.remove(consumer_tag);
            if link.client.can("consumer_cancel_notify") {
                // If this channel deleted the queue, clients expect to hear that first.
                let output = match &mut self.wait {
                    Some(Wait::Reply(_, after, _)) => after,
                    _ => &mut link.output,
                };
                output.method(self.number, Method::BasicCancel { consumer_tag, no_wait: true });
            }
        }
    }

    /// About how much of the output buffer a delivery takes.
    pub fn output_size(consumer: &Consumer, delivery: &Delivery) -> usize {
        delivery.entries.parts()[0].len() + delivery.count() as usize * (consumer.spec.tag.len() + 32)
    }

    pub fn deliver(&mut self, consumer: &Arc<Consumer>, delivery: &Delivery, link: &mut Link) {
        if !consumer.spec.no_ack {
            self.track_unacked(delivery, &consumer.queue, Some(consumer), timeout(consumer.timeout(), link));
        }
        let how = if consumer.spec.no_ack { Stat::DeliverNoAck } else { Stat::Deliver };
        self.count_delivery(how, &consumer.queue, delivery, link);
        let (consumer_tag, redelivered) = (&consumer.spec.tag, delivery.redelivered);
        for entry in delivery.entries.iter() {
            self.last_tag += 1;
            let (Message { exchange, routing_key, properties, body, .. }, delivery_tag) =
                (entry.message(), self.last_tag);
            link.output.method(
                self.number,
                Method::BasicDeliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key },
            );
            if !link.output.content(self.number, delivery.annotated(&entry).as_deref().unwrap_or(properties), body) {
                link.report_trimming(Some(&consumer.queue.spec.name));
            }
        }
    }

    #[inline]
    fn count_delivery(&mut self, how: Stat, queue: &Queue, delivery: &Delivery, link: &Link) {
        self.tally.delivered(how, delivery.count(), delivery.redelivered);
        if link.session.vhost.is_tracing() {
            for entry in delivery.entries.iter() {
                link.session.trace_delivery(self.number, queue, &entry.message(), delivery.redelivered);
            }
        }
    }

    /// Comes before the delivery's tags are counted.
    fn track_unacked(
        &mut self,
        delivery: &Delivery,
        queue: &Arc<Queue>,
        consumer: Option<&Arc<Consumer>>,
        timeout: Option<u64>,
    ) {
        let (mut tag, deadline) = (self.last_tag + 1, timeout.map(|timeout| Millis::now().plus(timeout)));
        for held in delivery.in_flight(queue, consumer, self.unacked.averages_sizes()) {
            let count = held.count();
            self.unacked.push(tag, held, deadline);
            tag += count;
        }
        if self.unacked.is_full() {
            self.update_credit();
        }
    }

    pub(super) fn get(&mut self, queue: &str, no_ack: bool, link: &Link) -> Result<Next<'static>, Exception> {
        let queue = link.session.readable_queue(&queue_name(queue, self.last_queue.as_deref())?)?;
        if !no_ack && self.unacked.is_full() {
            return Err(ReplyCode::PreconditionFailed.because("too many unacknowledged messages on this channel"));
        }
        let asked = queue.clone();
        self.wait = Some(Wait::Get { queue, no_ack, answer: async move { asked.get(no_ack).await }.boxed() });
        Ok(Next::Wait)
    }

    pub(super) fn poll_get(
        &mut self,
        (queue, no_ack, mut answer): (Arc<Queue>, bool, Getting),
        link: &mut Link,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        // Or a client that does not read could have a large message waiting for each of its channels.
        let got = if link.output.len() > MAX_REPLIES { Poll::Pending } else { answer.poll_unpin(context)? };
        match got {
            Poll::Pending => self.wait = Some(Wait::Get { queue, no_ack, answer }),
            Poll::Ready(None) => {
                self.tally.add(Stat::GetEmpty, 1);
                self.reply(link, Method::BasicGetEmpty { reserved: b"" });
            }
            Poll::Ready(Some(Got { delivery, left })) => {
                if !no_ack {
                    self.track_unacked(&delivery, &queue, None, timeout(queue.consumer_timeout(), link));
                }
                self.count_delivery(if no_ack { Stat::GetNoAck } else { Stat::Get }, &queue, &delivery, link);
                self.last_tag += 1;
                let (delivery_tag, redelivered, messages) =
                    (self.last_tag, delivery.redelivered, left.try_into().unwrap_or(u32::MAX));
                for entry in delivery.entries.iter() {
                    let Message { exchange, routing_key, properties, body, .. } = entry.message();
                    self.reply(link, Method::BasicGetOk { delivery_tag, redelivered, exchange, routing_key, messages });
                    let annotated = delivery.annotated(&entry);
                    if !link.output.content(self.number, annotated.as_deref().unwrap_or(properties), body) {
                        link.report_trimming(Some(&queue.spec.name));
                    }
                }
            }
        }
        Ok(())
    }

    /// Most clients ack one delivery after another. From the oldest on, such acks come to one with `multiple`, whose
    /// tag this returns.
    #[inline]
    pub(super) fn take_following_acks(&self, first: u64, rest: &mut &[u8]) -> Option<u64> {
        let (mut last, mut oldest) = (first, self.unacked.tags());
        oldest.next().filter(|&tag| tag == first)?;
        while let Some(after) = rest.strip_prefix(&ack_frame(self.number, last + 1))
            && oldest.next() == Some(last + 1)
        {
            (last, *rest) = (last + 1, after);
        }
        Some(last)
    }

    #[inline]
    pub(super) fn settle(
        &mut self,
        tag: u64,
        multiple: bool,
        settlement: Settlement,
        link: &mut Link,
    ) -> Result<(), Exception> {
        if let Mode::Transaction(transaction) = &mut self.mode {
            self.unacked.take(tag, multiple, |taken| transaction.settlements.push((taken, settlement)))?;
            return transaction.check_size(link);
        }
        let (before, batch) = (self.unacked.count(), self.join_batch(link));
        self.unacked.settle(tag, multiple, settlement, batch)?;
        self.tally.add(Stat::Ack, if settlement == Settlement::Ack { before - self.unacked.count() } else { 0 });
        Ok(())
    }

    /// The reason to close the channel, if a delivery has waited too long for its settlement.
    pub fn overdue(&mut self, now: Millis, link: &Link) -> Option<Exception> {
        self.unacked.next_deadline().filter(|&deadline| deadline <= now)?;
        let held = self.unacked.overdue(now)?;
        let own = held.consumer.as_ref().map_or_else(|| held.queue.consumer_timeout(), |consumer| consumer.timeout());
        let (number, timeout) = (self.number, timeout(own, link).unwrap_or_default());
        Some(ReplyCode::PreconditionFailed.because(format_args!(
            "delivery acknowledgement on channel {number} timed out. Timeout value used: {timeout} ms. \
             This timeout value can be configured, see consumers doc guide to learn more"
        )))
    }
}
