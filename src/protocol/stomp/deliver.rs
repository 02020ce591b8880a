//! `MESSAGE`, and the client's settlements on it.

use std::sync::Arc;

use super::connection::{CHANNEL, Connection, Version};
use super::frame::Frame;
use super::refusal::Refusal;
use super::subscribe::{Ack, Subscription};
use super::{Settings, destination, headers};
use crate::broker::{Batch, Consumer, Credit, Delivery, Event, InFlight, Settlement, Taken, Unacked};
use crate::exception::{Exception, ReplyCode};
use crate::message::{Millis, Properties};
use crate::metrics::Stat;

/// An `ACK` or a `NACK`.
pub struct Judgement {
    subscription: String,
    tag: u64,
    pub settlement: Settlement,
}

impl Judgement {
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.subscription.len()
    }
}

impl Subscription {
    /// The milliseconds that a delivery may await its settlement.
    fn timeout(&self, settings: &Settings) -> Option<u64> {
        self.consumer.timeout().or(settings.consumer_timeout.map(|timeout| timeout.as_millis() as u64))
    }

    /// Deliveries pause while no more of them can be kept track of.
    fn update_credit(&self) {
        let gate = &self.consumer.spec.channel_credit;
        gate.set_limit(if self.unacked.is_full() { 0 } else { Credit::NO_LIMIT });
        gate.resume();
    }
}

impl Connection {
    /// Turns what the queues have sent into frames. Returns whether there was anything.
    pub(super) fn deliver(&mut self) -> bool {
        let (events, mut admissions) = (self.inbox.take(), Vec::new());
        for event in &events {
            match event {
                Event::Deliver(consumer, delivery) => self.write_messages(consumer, delivery),
                Event::Admitted(_, admission) => admissions.push(admission.clone()),
                Event::Cancelled(consumer) => self.cancelled(consumer),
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
        self.delivering.0 += delivery.weight();
        let own = self.subscriptions.get_mut(&consumer.spec.tag).filter(|own| Arc::ptr_eq(&own.consumer, consumer));
        let Some(subscription) = own else {
            let held = delivery.in_flight(&consumer.queue, Some(consumer), false).filter(|_| !consumer.spec.no_ack);
            return held.for_each(|held| self.batch.settle(held, Settlement::Unseen));
        };
        let (before, acks) = (self.output.len(), subscription.ack != Ack::Auto);
        if acks {
            let deadline = subscription.timeout(&self.settings).map(|timeout| Millis::now().plus(timeout));
            let mut tag = self.last_tag + 1;
            for held in delivery.in_flight(&consumer.queue, Some(consumer), subscription.unacked.averages_sizes()) {
                let count = held.count();
                subscription.unacked.push(tag, held, deadline);
                tag += count;
            }
            self.unacked += delivery.count();
            self.ack_deadline = self.ack_deadline.into_iter().chain(subscription.unacked.next_deadline()).min();
            if subscription.unacked.is_full() {
                subscription.update_credit();
            }
        }
        let how = if acks { Stat::Deliver } else { Stat::DeliverNoAck };
        self.tally.delivered(how, delivery.count(), delivery.redelivered);
        for entry in delivery.entries.iter() {
            self.last_tag += 1;
            let (message, annotated) = (entry.message(), delivery.annotated(&entry));
            if self.session.vhost.is_tracing() {
                self.session.trace_delivery(CHANNEL, &consumer.queue, &message, delivery.redelivered);
            }
            let id = format!("{}@@{}@@{}", consumer.spec.tag, self.name, self.last_tag);
            let properties = Properties::decode(annotated.as_deref().unwrap_or(message.properties)).unwrap_or_default();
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
        self.delivering.1 += self.output.len() - before;
    }

    /// The subscription's queue has been deleted.
    fn cancelled(&mut self, consumer: &Arc<Consumer>) {
        let tag = &consumer.spec.tag;
        let is_own = self.subscriptions.get(tag).is_some_and(|own| Arc::ptr_eq(&own.consumer, consumer));
        let Some(Subscription { id, mut unacked, .. }) = is_own.then(|| self.subscriptions.remove(tag)).flatten()
        else {
            return;
        };
        self.unacked -= unacked.count();
        unacked.settle_all(Settlement::Requeue, &mut self.batch);
        self.reply_queues.remove(tag);
        let id = id.as_deref().unwrap_or(tag);
        let detail =
            format!("The server has canceled a subscription.\nNo more messages will be delivered for \"{id}\".\n");
        self.output.frame("ERROR", detail.as_bytes(), |frame| {
            frame.header("message", "Server cancelled subscription").header("subscription", id);
            frame.header("content-type", "text/plain");
        });
    }

    pub(super) fn judge(&mut self, frame: &Frame, settlement: Settlement) -> Result<(), Refusal> {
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
        let judgement = Judgement { subscription: subscription.into(), tag, settlement };
        if let Some(name) = frame.text("transaction")? {
            return self.transactions.extend(name, self.settings.max_transaction_size, |transaction| {
                transaction.judgements.push(judgement);
                Ok(())
            });
        }
        let count =
            self.with_judged(&judgement, |unacked, multiple, batch| unacked.settle(tag, multiple, settlement, batch))?;
        self.unacked -= count;
        self.tally.add(Stat::Ack, if settlement == Settlement::Ack { count } else { 0 });
        Ok(())
    }

    /// What `sink` gets has to be settled or [restored](Self::restore).
    pub(super) fn take_judged(&mut self, judgement: &Judgement, sink: impl FnMut(Taken)) -> Result<(), Refusal> {
        self.with_judged(judgement, |unacked, multiple, _| unacked.take(judgement.tag, multiple, sink)).map(drop)
    }

    /// Tells `take` whether the subscription's acks are cumulative, and returns how many deliveries it took.
    fn with_judged(
        &mut self,
        Judgement { subscription: name, tag, .. }: &Judgement,
        take: impl FnOnce(&mut Unacked, bool, &mut Batch) -> Result<(), Exception>,
    ) -> Result<u64, Refusal> {
        let subscription = self.subscriptions.get_mut(name).ok_or_else(|| {
            let id = format!("{name}@@{}@@{tag}", self.name);
            Refusal::new("Subscription not found", format_args!("Message with id \"{id}\" has no subscription"))
        })?;
        let (was_full, before) = (subscription.unacked.is_full(), subscription.unacked.count());
        take(&mut subscription.unacked, subscription.ack == Ack::Client, &mut self.batch)?;
        if was_full {
            subscription.update_credit();
        }
        Ok(before - subscription.unacked.count())
    }

    pub(super) fn restore(&mut self, judgement: &Judgement, taken: Taken) {
        if let Some(subscription) = self.subscriptions.get_mut(&judgement.subscription) {
            subscription.unacked.restore(taken);
        }
    }

    pub(super) fn count_settlement(&mut self, Taken { held, .. }: Taken, settlement: Settlement) -> InFlight {
        self.unacked -= held.count();
        self.tally.add(Stat::Ack, if settlement == Settlement::Ack { held.count() } else { 0 });
        held
    }

    /// Closes the connection if a delivery has waited too long for its settlement.
    pub fn check_ack_timeout(&mut self, now: Millis) {
        let overdue = self.subscriptions.values_mut().find_map(|one| {
            one.unacked.next_deadline().filter(|&deadline| deadline <= now)?;
            one.unacked.overdue(now)?;
            one.timeout(&self.settings)
        });
        self.ack_deadline = self.subscriptions.values().filter_map(|one| one.unacked.next_deadline()).min();
        if let Some(timeout) = overdue {
            let text =
                format!("delivery acknowledgement on channel {CHANNEL} timed out. Timeout value used: {timeout} ms.");
            self.fail(ReplyCode::PreconditionFailed.because(text).into());
        }
    }
}
