//! Consuming: consumers, gets, deliveries, and the client's settlements on them.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::channel::{Channel, Mode, Next};
use super::declare::queue_name;
use super::link::Link;
use super::output::MAX_REPLIES;
use super::unconverted::Scratch;
use super::wait::Wait;
use crate::auth::Access;
use crate::broker::{Consumer, Delivery, Got, Queue, REPLY_TO, Settlement, generated_name};
use crate::client::{ConsumeRequest, Operation, Request, Source};
use crate::exception::{Exception, ReplyCode};
use crate::message::{Entry, Message, RawTable};
use crate::metrics::Stat;
use crate::wire::{Method, ack_frame, repeat_deliver_frame};

impl Channel {
    pub(super) fn qos(&mut self, count: u16, global: bool, link: &mut Link) {
        (self.prefetch, self.global_prefetch) = if global { (self.prefetch, count) } else { (count, 0) };
        self.reply(link, Method::BasicQosOk {});
        self.subscriber.set_credit((self.global_prefetch > 0).then_some(self.global_prefetch.into()));
    }

    pub(super) fn fetch_rights(&self, method: &Method<'_>, link: &Link) -> Option<Request<()>> {
        let queue = match *method {
            Method::BasicConsume { queue: REPLY_TO, .. } => return None,
            Method::BasicConsume { queue, .. } | Method::BasicGet { queue, .. } if link.client.session.asks() => queue,
            _ => return None,
        };
        let name = queue_name(queue, self.last_queue.as_deref()).ok()?;
        link.client.session.fetch_rights(Operation::Queue(Access::Read, &name))
    }

    /// Each consumer that needs a permission, and its queue's name.
    pub(super) fn consumed_queues(&self) -> impl Iterator<Item = (&Arc<Consumer>, &str)> {
        let all = self.subscriber.consumers().iter().map(|consumer| (consumer, consumer.queue.spec.name.as_str()));
        all.filter(|&(_, queue)| Some(queue) != self.subscriber.reply_queue())
    }

    pub(super) fn consume(
        &mut self,
        queue: &str,
        tag: &str,
        (no_ack, exclusive): (bool, bool),
        arguments: RawTable<'_>,
        link: &Link,
    ) -> Result<Arc<Consumer>, Exception> {
        let tag = if tag.is_empty() { generated_name("amq.ctag-")? } else { tag.into() };
        // A reply that waited for credit might be the one that the client needs before it acks.
        let no_ack_waits = queue != REPLY_TO;
        let request = ConsumeRequest {
            tag,
            no_ack,
            no_ack_waits,
            exclusive,
            prefetch: self.prefetch,
            arguments: arguments.decode(),
            has_link_credit: false,
        };
        if queue == REPLY_TO {
            return self.subscriber.consume_replies(&link.client, &mut self.open, request);
        }
        self.subscriber.consume(&link.client, &mut self.open, &queue_name(queue, self.last_queue.as_deref())?, request)
    }

    pub fn admitted(&mut self, consumer: &Arc<Consumer>, admission: &Result<(), Exception>, link: &mut Link) {
        let is_awaited = self.subscriber.has(consumer);
        let Some(Wait::Consume { no_wait, refusal }) = self.wait.as_mut().filter(|_| is_awaited) else { return };
        let no_wait = *no_wait;
        *refusal = admission.clone().err();
        if admission.is_ok() {
            self.wait = None;
            self.reply_unless(no_wait, link, Method::BasicConsumeOk { consumer_tag: &consumer.spec.tag });
        }
    }

    /// The consumer's queue has been deleted.
    pub fn cancelled(&mut self, consumer: &Arc<Consumer>, link: &mut Link) {
        if self.subscriber.remove(&link.client, &mut self.open, consumer)
            && link.client.info().can("consumer_cancel_notify")
        {
            // If this channel deleted the queue, clients expect to hear that first.
            let output = match &mut self.wait {
                Some(Wait::Reply(_, after, _)) => after,
                _ => &mut link.output,
            };
            output.method(self.number, Method::BasicCancel { consumer_tag: &consumer.spec.tag, no_wait: true });
        }
    }

    /// About how much of the output buffer a delivery takes.
    pub fn output_size(consumer: &Consumer, delivery: &Delivery) -> usize {
        delivery.entries.parts()[0].len() + delivery.count() as usize * (consumer.spec.tag.len() + 32)
    }

    pub fn deliver(&mut self, consumer: &Arc<Consumer>, delivery: &Delivery, link: &mut Link) {
        let first_tag = self.subscriber.deliver(&mut link.client, &mut self.open, Source::consumer(consumer), delivery);
        let (consumer_tag, redelivered) = (&consumer.spec.tag, delivery.redelivered);
        let mut scratch = Scratch::default();
        // The last method frame that was encoded, and the entry that it was for.
        let mut model: Option<(Range<usize>, Entry<'_>)> = None;
        for (delivery_tag, entry) in (first_tag..).zip(delivery.entries.iter()) {
            let Message { exchange, routing_key, properties, body, .. } = scratch.message(delivery, &entry, link);
            let out = link.output.bytes.buffer();
            match &model {
                Some((frame, earlier)) if earlier.has_address_of(&entry) => {
                    repeat_deliver_frame(frame.clone(), consumer_tag, delivery_tag, out);
                }
                _ => {
                    let start = out.len();
                    Method::BasicDeliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key }
                        .encode_frame(self.number, out);
                    model = Some((start..out.len(), entry));
                }
            }
            if !link.output.content(self.number, properties, body) {
                link.report_trimming(Some(&consumer.queue.spec.name));
            }
        }
    }

    pub(super) fn get(&mut self, queue: &str, no_ack: bool, link: &Link) -> Result<Next<'static>, Exception> {
        let queue = link.client.session.readable_queue(&queue_name(queue, self.last_queue.as_deref())?)?;
        if !no_ack && self.subscriber.is_full() {
            return Err(ReplyCode::PreconditionFailed.because("too many unacknowledged messages on this channel"));
        }
        let asked = queue.clone();
        self.wait = Some(Wait::Get { queue, no_ack, answer: Request::new(async move { asked.get(no_ack).await }) });
        Ok(Next::Wait)
    }

    pub(super) fn poll_get(
        &mut self,
        (queue, no_ack, mut answer): (Arc<Queue>, bool, Request<Option<Got>>),
        link: &mut Link,
        context: &mut Context<'_>,
    ) -> Result<(), Exception> {
        // Or a client that does not read could have a large message waiting for each of its channels.
        let got = if link.output.bytes.len() > MAX_REPLIES { Poll::Pending } else { answer.poll(context)? };
        match got {
            Poll::Pending => self.wait = Some(Wait::Get { queue, no_ack, answer }),
            Poll::Ready(None) => {
                self.open.tally.add(Stat::GetEmpty, 1);
                self.reply(link, Method::BasicGetEmpty { reserved: b"" });
            }
            Poll::Ready(Some(Got { delivery, left })) => {
                let source = Source { queue: &queue, consumer: None, no_ack };
                let delivery_tag = self.subscriber.deliver(&mut link.client, &mut self.open, source, &delivery);
                let (redelivered, messages) = (delivery.redelivered, left.try_into().unwrap_or(u32::MAX));
                for entry in delivery.entries.iter() {
                    let mut scratch = Scratch::default();
                    let Message { exchange, routing_key, properties, body, .. } =
                        scratch.message(&delivery, &entry, link);
                    self.reply(link, Method::BasicGetOk { delivery_tag, redelivered, exchange, routing_key, messages });
                    if !link.output.content(self.number, properties, body) {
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
        let (mut last, mut oldest) = (first, self.subscriber.oldest_tags());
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
        if let Mode::Tx(mode) = &mut self.mode {
            mode.transaction.settle(&mut self.subscriber, &mut self.open, (tag, multiple), settlement)?;
            return mode.check_size(link);
        }
        self.join_batch(link);
        self.subscriber.settle(&mut self.open, (tag, multiple), settlement, &mut link.client.batch)
    }
}
