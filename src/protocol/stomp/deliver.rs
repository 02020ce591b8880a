//! `MESSAGE`, and the client's settlements on it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::connection::{Connection, Version};
use super::frame::Frame;
use super::refusal::Refusal;
use super::subscribe::{Ack, Subscription};
use super::{destination, headers};
use crate::broker::{Consumer, Delivery, Event, Settlement};
use crate::client::{Source, Subscriber};
use crate::message::{Converted, Properties};

/// An `ACK` or a `NACK`.
pub struct Acknowledgement {
    subscription: String,
    tag: u64,
    pub settlement: Settlement,
}

impl Acknowledgement {
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.subscription.len()
    }

    /// Its subscriber, its tag there, and whether it is for the earlier tags too.
    pub fn find<'a>(
        &self,
        subscriptions: &'a mut BTreeMap<String, Box<Subscription>>,
        session: &str,
    ) -> Result<(&'a mut Subscriber, (u64, bool)), Refusal> {
        let subscription = subscriptions.get_mut(&self.subscription).ok_or_else(|| {
            let id = format!("{}@@{session}@@{}", self.subscription, self.tag);
            Refusal::new("Subscription not found", format_args!("Message with id \"{id}\" has no subscription"))
        })?;
        Ok((&mut subscription.subscriber, (self.tag, subscription.ack == Ack::Client)))
    }
}

impl Connection {
    /// Turns what the queues have sent into frames. Returns whether there was anything.
    pub(super) fn deliver(&mut self) -> bool {
        let (events, mut admissions) = (self.client.inbox.take(), Vec::new());
        for event in &events {
            match event {
                Event::Deliver(consumer, delivery) => self.write_messages(consumer, delivery),
                Event::Admitted(_, admission) => admissions.push(admission.clone()),
                Event::TimeoutChanged(consumer) => {
                    let own = self.subscriptions.get_mut(&consumer.spec.tag);
                    own.into_iter().for_each(|own| own.subscriber.timeout_changed(&mut self.client));
                }
                Event::Cancelled(consumer) => self.cancelled(consumer),
                Event::Answered(..) | Event::Active(..) => {}
            }
        }
        // Only now, since a refusal closes the connection, which must know of every delivery to give it back.
        for admission in admissions {
            self.admitting = self.admitting.saturating_sub(1);
            self.conclude(admission.map_err(Refusal::from));
        }
        !events.is_empty()
    }

    fn write_messages(&mut self, consumer: &Arc<Consumer>, delivery: &Delivery) {
        let own = self.subscriptions.get_mut(&consumer.spec.tag).filter(|own| own.subscriber.has(consumer));
        let Some(subscription) = own else {
            self.client.count_unwritten(delivery.weight(), 0);
            let runs = delivery.in_flight(&consumer.queue, Some(consumer), false).filter(|_| !consumer.spec.no_ack);
            return runs.for_each(|run| self.client.batch.settle(run, Settlement::Unseen));
        };
        let (before, acks, source) =
            (self.output.bytes.len(), subscription.ack != Ack::Auto, Source::consumer(consumer));
        let first_tag = subscription.subscriber.deliver(&mut self.client, &mut self.channel, source, delivery);
        self.output.bytes.reserve(delivery.weight() as usize);
        for (tag, entry) in (first_tag..).zip(delivery.entries.iter()) {
            let converted = &mut Converted::default();
            let message = delivery.to_amqp091(&entry, converted);
            let id = format!("{}@@{}@@{tag}", consumer.spec.tag, self.name);
            let properties = Properties::decode(message.properties).unwrap_or_default();
            self.output.frame("MESSAGE", message.body.bytes(), |frame| {
                if let Some(id) = &subscription.id {
                    frame.header("subscription", id);
                }
                frame.header("destination", destination::of_address(message.exchange, message.routing_key));
                frame
                    .header("message-id", &id)
                    .header("redelivered", if delivery.redelivered { "true" } else { "false" });
                if acks && self.version == Version::V12 {
                    frame.header("ack", &id);
                }
                headers::write_properties(frame, &properties);
            });
        }
        self.client.count_unwritten(delivery.weight(), self.output.bytes.len() - before);
    }

    /// The subscription's queue has been deleted.
    fn cancelled(&mut self, consumer: &Arc<Consumer>) {
        let tag = &consumer.spec.tag;
        let Some(own) = self.subscriptions.get_mut(tag).filter(|own| own.subscriber.has(consumer)) else { return };
        own.subscriber.remove(&self.client, &mut self.channel, consumer);
        own.subscriber.settle_all(&mut self.channel, Settlement::Requeue, &mut self.client.batch);
        let id = self.subscriptions.remove(tag).and_then(|ended| ended.id);
        self.reply_queues.remove(tag);
        let id = id.as_deref().unwrap_or(tag);
        let detail =
            format!("The server has canceled a subscription.\nNo more messages will be delivered for \"{id}\".\n");
        self.output.frame("ERROR", detail.as_bytes(), |frame| {
            frame.header("message", "Server cancelled subscription").header("subscription", id);
            frame.header("content-type", "text/plain");
        });
    }

    pub(super) fn settle(&mut self, frame: &Frame, settlement: Settlement) -> Result<(), Refusal> {
        let (command, header) = (frame.name(), if self.version == Version::V12 { "id" } else { "message-id" });
        let id = frame.text(header)?.ok_or_else(|| {
            Refusal::new("Missing header", format_args!("\"{command}\" must include the \"{header}\" header\n"))
        })?;
        let mut parts = id.rsplitn(3, "@@");
        let (tag, session, subscription) = (parts.next().and_then(|tag| tag.parse().ok()), parts.next(), parts.next());
        // One from an earlier connection would name some other message here.
        let (Some(tag @ 1..), true, Some(subscription)) = (tag, session == Some(&self.name), subscription) else {
            let detail = format!("\"{command}\" must include a valid \"{header}\" header\n");
            return Err(Refusal::new("Invalid header", detail));
        };
        let acknowledgement = Acknowledgement { subscription: subscription.into(), tag, settlement };
        if let Some(name) = frame.text("transaction")? {
            return self.transactions.get(name)?.add_acknowledgement(&self.client, acknowledgement);
        }
        let (subscriber, tags) = acknowledgement.find(&mut self.subscriptions, &self.name)?;
        Ok(subscriber.settle(&mut self.channel, tags, settlement, &mut self.client.batch)?)
    }
}
