//! From the queues, and from the retained messages, to the client.

use std::sync::Arc;
use std::task::Context;

use super::Connection;
use super::in_flight::Origin;
use crate::broker::{Consumer, Delivery, Event, Settlement};
use crate::client::Source;
use crate::message::{Entry, Message, Millis};
use crate::protocol::mqtt::at_most_once::Lane;
use crate::protocol::mqtt::codec::{Version, property, put_length};
use crate::protocol::mqtt::fault::{Fault, Reason};
use crate::protocol::mqtt::identity::{Identity, checksum};
use crate::protocol::mqtt::message::Reading;
use crate::protocol::mqtt::retained::{Progress, Search, Unacknowledged};
use crate::protocol::mqtt::subscriptions::Options;
use crate::protocol::mqtt::topic;

/// No more is made into packets while the socket has this much to take.
const HIGH_WATER: usize = 128 * 1024;

/// What is to be sent once the client has room.
pub enum Waiting {
    Delivery(Run),
    Retained(Search, Options),
    /// A retained message that an earlier connection has sent with this packet id.
    Unacknowledged(u16),
}

pub struct Run {
    consumer: Arc<Consumer>,
    delivery: Delivery,
    /// Where the next message starts, and its tag if it needs a settlement.
    offset: usize,
    tag: Option<u64>,
}

/// A topic and the subscriptions that it matches. The next message usually has the same.
#[derive(Default)]
struct Matches {
    /// The message's exchange and routing key, and its consumer.
    of: Option<(Vec<u8>, Vec<u8>, Arc<Consumer>)>,
    /// Empty if no topic has that routing key.
    topic: String,
    subscriptions: Vec<Options>,
}

/// One message on its way out.
struct Outgoing<'a> {
    topic: &'a str,
    message: &'a Message<'a>,
    /// In milliseconds.
    age: u64,
    subscriptions: &'a [Options],
    origin: Origin,
    /// `None` for a retained message.
    entry: Option<&'a Entry<'a>>,
    /// `None` unless it is from a durable queue.
    lane: Option<Lane>,
    redelivered: bool,
    from_retained: bool,
    /// The packet id of a retained message that is sent again.
    earlier_id: Option<u16>,
}

impl Connection {
    /// Returns whether anything happened.
    pub(super) fn deliver(&mut self, context: &mut Context<'_>) -> Result<bool, Fault> {
        let mut advanced = self.collect(|_| false)?;
        let mut matches = Matches::default();
        while let Some(mut first) = self.waiting.pop_front() {
            let progress = match &mut first {
                Waiting::Delivery(run) => self.send_run(run, &mut matches, &mut advanced),
                Waiting::Retained(search, options) => self.send_retained(search, *options, &mut advanced, context),
                Waiting::Unacknowledged(id) => self.resend_retained(*id, context),
            };
            advanced |= progress != Progress::Stalled;
            if progress != Progress::Done {
                self.waiting.push_front(first);
                break;
            } else if let Waiting::Delivery(run) = first {
                self.client.count_unwritten(run.delivery.weight(), 0);
            }
        }
        Ok(advanced)
    }

    /// Empties the inbox. Returns whether there was anything in it. A consumer that `is_ending` may lose its queue.
    fn collect(&mut self, is_ending: impl Fn(&Consumer) -> bool) -> Result<bool, Fault> {
        let events = self.client.inbox.take();
        let mut collected = Ok(!events.is_empty());
        for event in events {
            match event {
                Event::Deliver(consumer, delivery) => {
                    let source = Source::consumer(&consumer);
                    let first_tag = self.subscriber.track(&mut self.client, &mut self.channel, source, &delivery);
                    let tag = (!consumer.spec.no_ack).then_some(first_tag);
                    self.waiting.push_back(Waiting::Delivery(Run { consumer, delivery, offset: 0, tag }));
                }
                _ if !self.subscriber.has(event.consumer()) || is_ending(event.consumer()) => {}
                Event::Admitted(_, Ok(())) | Event::TimeoutChanged(_) | Event::Answered(..) | Event::Active(..) => {}
                Event::Admitted(_, Err(refusal)) => collected = Err(refusal.into()),
                Event::Cancelled(consumer) => {
                    collected =
                        Err(Reason::Administrative.because(format_args!("{} is gone", consumer.queue.resource())))
                }
            }
        }
        collected
    }

    fn send_run(&mut self, run: &mut Run, matches: &mut Matches, advanced: &mut bool) -> Progress {
        let Run { consumer, delivery, offset, tag } = run;
        let (now, before, mut properties) = (Millis::now(), *offset, Vec::new());
        // The queue for QoS 0 has ids of its own, and its messages get no packet ids.
        let is_own = !consumer.spec.no_ack && !consumer.spec.tag.starts_with(topic::SHARE);
        let redelivered = delivery.redelivered;
        let lane = consumer.queue.spec.durable.then(|| Lane::new(&consumer.queue.spec.name, delivery.span.lane));
        let (mut sent, mut progress) = (0, Progress::Done);
        if self.output.bytes.len() < HIGH_WATER {
            self.output.bytes.reserve((delivery.entries.size() - *offset).min(HIGH_WATER));
        }
        for entry in delivery.entries.iter_from(*offset) {
            let message = entry.message();
            self.find_matches(matches, consumer, &message);
            let outgoing = Outgoing {
                topic: &matches.topic,
                message: &message,
                age: now.0.saturating_sub(entry.stamp().time().0),
                subscriptions: &matches.subscriptions,
                origin: Origin { tag: *tag, message: (is_own && message.persistent).then(|| entry.id()) },
                entry: Some(&entry),
                lane,
                redelivered,
                from_retained: false,
                earlier_id: None,
            };
            if !self.send(&outgoing, &mut properties) {
                progress = Progress::Stalled;
                break;
            }
            (*offset, *tag, sent) = (*offset + entry.span(), tag.map(|tag| tag + 1), sent + 1);
        }
        self.channel.count_sent(&self.client.session, Source::consumer(consumer), delivery, before, sent);
        *advanced |= *offset > before;
        progress
    }

    #[inline]
    fn find_matches(&self, matches: &mut Matches, consumer: &Arc<Consumer>, message: &Message<'_>) {
        let &Message { exchange, routing_key, .. } = message;
        if matches.of.as_ref().is_some_and(|of| of.1 == routing_key && of.0 == exchange && Arc::ptr_eq(&of.2, consumer))
        {
            return;
        }
        let Matches { of, topic, subscriptions } = matches;
        let (mut last_exchange, mut last_key) = of.take().map(|of| (of.0, of.1)).unwrap_or_default();
        exchange.clone_into(&mut last_exchange);
        routing_key.clone_into(&mut last_key);
        *of = Some((last_exchange, last_key, consumer.clone()));
        subscriptions.clear();
        *topic = topic::from_key(routing_key).unwrap_or_default();
        if topic.is_empty() {
            return;
        }
        // The exchange knows nothing of topics with `$`, and takes a `*` in a filter for a wildcard.
        let (tag, no_ack, by_filter) =
            (&consumer.spec.tag, consumer.spec.no_ack, exchange == topic::exchange(&self.client.session).as_bytes());
        if let Some(filter) = topic::shared(tag) {
            subscriptions.extend(self.state.shares.get(tag).filter(|_| !by_filter || topic::matches(filter, topic)));
            return;
        }
        subscriptions.extend(self.subscriptions.matching(topic).filter(|options| (options.qos == 0) == no_ack));
        if subscriptions.is_empty() && !by_filter {
            subscriptions.push(Options { qos: (!no_ack).into(), ..Options::default() });
        } else if subscriptions.is_empty() {
            // The subscription has moved to the other queue since this was routed, by a change of its QoS.
            subscriptions.extend(self.subscriptions.matching(topic).map(|options| Options { qos: 0, ..options }));
        }
    }

    fn send_retained(
        &mut self,
        search: &mut Search,
        options: Options,
        advanced: &mut bool,
        context: &mut Context<'_>,
    ) -> Progress {
        let (vhost, mut properties) = (self.client.session.vhost.clone(), Vec::new());
        search.step(&vhost, context, |entry| {
            let sent = self.send_one_retained(entry, options, None, &mut properties);
            *advanced |= sent;
            sent
        })
    }

    /// Returns false if the client has no room.
    pub(super) fn send_one_retained(
        &mut self,
        entry: &Entry<'_>,
        options: Options,
        earlier_id: Option<u16>,
        properties: &mut Vec<u8>,
    ) -> bool {
        let message = &entry.message();
        let outgoing = Outgoing {
            topic: &String::from_utf8_lossy(message.routing_key),
            message,
            age: Millis::now().0.saturating_sub(entry.stamp().time().0),
            subscriptions: &[options],
            origin: Origin::default(),
            entry: None,
            lane: None,
            redelivered: earlier_id.is_some(),
            from_retained: true,
            earlier_id,
        };
        self.send(&outgoing, properties)
    }

    /// Returns false if the client has no room. A message that it does not want, or cannot be sent, is done.
    #[inline]
    fn send(&mut self, outgoing: &Outgoing<'_>, properties: &mut Vec<u8>) -> bool {
        let &Outgoing { topic, message, age, subscriptions, origin, entry, redelivered, from_retained, .. } = outgoing;
        if self.output.bytes.len() >= HIGH_WATER {
            return false;
        } else if topic.is_empty() {
            self.reject(outgoing, "its routing key is not a topic");
            return true;
        }
        properties.clear();
        let exchange = topic::exchange(&self.client.session);
        let reading =
            Reading::of(message, age, exchange, (self.output.version == Version::V5).then_some(&mut *properties));
        let is_local =
            !from_retained && reading.publisher.is_some_and(|id| id == self.client.session.client_id().as_bytes());
        let (mut granted, mut retain) = (None, from_retained);
        for options in subscriptions.iter().filter(|options| !(options.no_local && is_local)) {
            granted = granted.max(Some(options.qos));
            retain |= options.retain_as_published && reading.retain;
            if let Some(id) = options.id {
                properties.push(property::SUBSCRIPTION_ID);
                put_length(properties, id as usize);
            }
        }
        let identity = entry.filter(|_| reading.qos == 2 && origin.message.is_some() && self.state.lasting);
        let identity = identity.map(Identity::of);
        let was_received = identity.is_some_and(|message| self.was_received(message, redelivered));
        if let Some(entry) =
            entry.filter(|_| !redelivered && origin.message.is_some() && !self.state.completed.is_empty())
        {
            self.state.completed.forget_before(entry.stamp().time());
        }
        if let Some(qos) = granted.map(|granted| granted.min(reading.qos)).filter(|_| !was_received) {
            if qos == 0 && !self.claim_only_sending(outgoing) {
                self.settle(origin, Settlement::Ack);
                return true;
            }
            let id = match outgoing.earlier_id {
                _ if qos == 0 => Some(0),
                Some(id) => self.in_flight.has_room().then_some(id),
                None => self.packet_id(origin, identity, redelivered),
            };
            let Some(id) = id else { return false };
            let flags = u8::from(redelivered && qos > 0) << 3 | qos << 1 | u8::from(retain);
            if !self.output.publish(flags, topic, id, properties, &message.payload()) {
                self.reject(outgoing, "it is larger than the client's Maximum Packet Size");
                return true;
            } else if qos > 0 {
                self.await_answer(id, qos, origin, identity);
                if from_retained && !redelivered && self.state.lasting {
                    let (topic, checksum, options) = (topic.into(), checksum(message), subscriptions[0]);
                    self.state.retained.push(Unacknowledged { packet_id: id, topic, checksum, options });
                    self.unsaved = true;
                }
                return true;
            }
        }
        self.settle(origin, Settlement::Ack);
        true
    }

    /// Notes a message as sent at QoS 0. Returns false, and counts it as dropped, if it has been sent before.
    #[inline]
    fn claim_only_sending(&mut self, outgoing: &Outgoing<'_>) -> bool {
        let Some((lane, entry)) = outgoing.lane.zip(outgoing.entry) else { return true };
        let (sent, broker) = (&mut self.state.at_most_once, &self.client.session.broker);
        if outgoing.redelivered && sent.has_sent(lane, entry) {
            broker.churn.mqtt_repeats_dropped.add(Millis::now(), 1);
            return false;
        }
        sent.note_sent(lane, entry);
        true
    }

    /// A message that cannot be sent is rejected, so that its queue's dead-letter exchange gets it.
    #[cold]
    fn reject(&mut self, outgoing: &Outgoing<'_>, reason: &str) {
        self.settle(outgoing.origin, Settlement::Reject);
        self.client.session.broker.churn.mqtt_unsendable.add(Millis::now(), 1);
        if !std::mem::replace(&mut self.warned_of_unsendable, true) {
            let (client_id, key) =
                (self.client.session.client_id(), String::from_utf8_lossy(outgoing.message.routing_key));
            tracing::warn!(client_id, routing_key = &*key, reason, "cannot send a message to an MQTT client");
        }
    }

    /// Pauses these consumers, and puts what the client has not been sent of theirs in the batch, to be given back.
    pub(super) fn stop_deliveries(&mut self, chosen: impl Fn(&Consumer) -> bool) -> Result<(), Fault> {
        self.flush();
        let stopping = self.subscriber.consumers().iter().filter(|consumer| chosen(consumer));
        stopping.for_each(|consumer| consumer.queue.pause(consumer));
        let collected = self.collect(&chosen);
        for waiting in std::mem::take(&mut self.waiting) {
            match waiting {
                Waiting::Delivery(Run { consumer, delivery, offset, tag }) if chosen(&consumer) => {
                    for (tag, _) in tag.into_iter().flat_map(|first| first..).zip(delivery.entries.iter_from(offset)) {
                        self.settle(Origin { tag: Some(tag), message: None }, Settlement::Unseen);
                    }
                    self.client.count_unwritten(delivery.weight(), 0);
                }
                other => self.waiting.push_back(other),
            }
        }
        collected.map(drop)
    }
}
