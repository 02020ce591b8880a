//! Consumers that share one credit, and their deliveries that await a settlement.
//!
//! An AMQP channel or session and an MQTT connection each have one. STOMP has one for each subscription, since its
//! cumulative acks cover only that.

use std::ops::Range;
use std::sync::Arc;

use super::channel::{OpenChannel, Source};
use super::connection::OpenConnection;
use super::registry::{Connection, Holder, Inquiry};
use crate::broker::{
    Batch, Consumer, ConsumerSpec, Credit, Delivery, InFlight, LinkCredit, Settlement, Taken, Unacked,
};
use crate::exception::{Exception, ReplyCode};
use crate::message::{Millis, Table};
use crate::metrics::Stat;

pub struct Subscriber {
    /// In order of tag. A tree would take a whole node for the usual single one.
    consumers: Vec<Arc<Consumer>>,
    /// Those among them that take direct replies.
    replies: Vec<Arc<Consumer>>,
    unacked: Unacked,
    credit: Arc<Credit>,
    /// The client's limit on unacked deliveries, for all of these consumers together.
    limit: Option<u64>,
    /// Whether the client takes no deliveries for now, whatever their credit.
    is_held: bool,
    times_out: bool,
    /// Not after the earliest deadline for a settlement.
    next_deadline: Option<Millis>,
}

#[derive(Default)]
pub struct ConsumeRequest {
    pub tag: String,
    pub no_ack: bool,
    /// Whether it waits for the subscriber's credit even though it takes none, as under AMQP's global prefetch.
    pub no_ack_waits: bool,
    pub exclusive: bool,
    /// The consumer's own limit on unacked deliveries; 0 for none.
    pub prefetch: u16,
    pub arguments: Table,
    /// Whether it is given only as many messages as [its flows](crate::broker::Queue::set_flow) allow.
    pub has_link_credit: bool,
}

/// A delivery has waited too long for its settlement.
pub struct Overdue {
    /// `None` if it was fetched with a get.
    pub consumer: Option<Arc<Consumer>>,
    pub exception: Exception,
}

impl Default for Subscriber {
    fn default() -> Self {
        Self {
            consumers: Vec::new(),
            replies: Vec::new(),
            unacked: Unacked::default(),
            credit: Arc::new(Credit::new(Credit::NO_LIMIT)),
            limit: None,
            is_held: false,
            times_out: true,
            next_deadline: None,
        }
    }
}

impl Subscriber {
    /// For a protocol whose clients may take any time to acknowledge.
    pub fn without_timeout() -> Self {
        Self { times_out: false, ..Self::default() }
    }

    pub fn set_credit(&mut self, limit: Option<u64>) {
        self.limit = limit;
        self.resume();
    }

    pub fn hold(&mut self, is_held: bool) {
        if std::mem::replace(&mut self.is_held, is_held) != is_held {
            self.resume();
        }
    }

    /// Lets waiting consumers use the credit that there is now. It follows each flush of settlements.
    pub fn resume(&self) {
        self.credit.set_limit(if self.is_full() || self.is_held { 0 } else { self.limit.unwrap_or(Credit::NO_LIMIT) });
        self.credit.resume();
    }

    /// Whether no more unacked deliveries can be kept track of.
    pub fn is_full(&self) -> bool {
        self.unacked.is_full()
    }

    pub fn consumers(&self) -> &[Arc<Consumer>] {
        &self.consumers
    }

    fn position(&self, tag: &str) -> Result<usize, usize> {
        self.consumers.binary_search_by_key(&tag, |consumer| &consumer.spec.tag)
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.position(tag).is_ok()
    }

    /// Events still come for a consumer that has ended, and a new one may have its tag by then.
    pub fn has(&self, consumer: &Arc<Consumer>) -> bool {
        self.position(&consumer.spec.tag).is_ok_and(|index| Arc::ptr_eq(&self.consumers[index], consumer))
    }

    /// Where this client's direct replies are to be sent.
    pub fn reply_queue(&self) -> Option<&str> {
        self.replies.first().map(|consumer| consumer.queue.spec.name.as_str())
    }

    /// Fails if the channel may have no more consumers.
    pub fn check_room(client: &OpenConnection, channel: &OpenChannel) -> Result<(), Exception> {
        match client.limits.max_consumers {
            most if channel.consumers < most => Ok(()),
            most => {
                Err(ReplyCode::NotAllowed.because(format_args!("reached maximum ({most}) of consumers per channel")))
            }
        }
    }

    pub fn consume(
        &mut self,
        client: &OpenConnection,
        channel: &mut OpenChannel,
        queue: &str,
        request: ConsumeRequest,
    ) -> Result<Arc<Consumer>, Exception> {
        self.add(client, channel, request, |spec| client.session.readable_queue(queue)?.consume(spec))
    }

    /// Direct reply-to: the consumer gets a hidden queue of its own.
    pub fn consume_replies(
        &mut self,
        client: &OpenConnection,
        channel: &mut OpenChannel,
        request: ConsumeRequest,
    ) -> Result<Arc<Consumer>, Exception> {
        let (broker, vhost) = (&client.session.broker, &client.session.vhost);
        // A link is told its queue's address, so it need not be the only one.
        let is_second = !self.replies.is_empty() && !request.has_link_credit;
        let consumer = self.add(client, channel, request, |spec| {
            if is_second {
                return Err(ReplyCode::PreconditionFailed.because("reply consumer already set"));
            } else if !spec.no_ack {
                return Err(ReplyCode::PreconditionFailed.because("reply consumer cannot acknowledge"));
            }
            let queue = broker.open_reply_queue(vhost)?;
            queue.consume(spec).inspect_err(|_| broker.close_reply_queue(vhost, &queue))
        })?;
        self.replies.push(consumer.clone());
        Ok(consumer)
    }

    fn add(
        &mut self,
        client: &OpenConnection,
        channel: &mut OpenChannel,
        ConsumeRequest { tag, no_ack, no_ack_waits, exclusive, prefetch, arguments, has_link_credit }: ConsumeRequest,
        start: impl FnOnce(ConsumerSpec) -> Result<Arc<Consumer>, Exception>,
    ) -> Result<Arc<Consumer>, Exception> {
        let Err(index) = self.position(&tag) else {
            return Err(ReplyCode::NotAllowed.because(format_args!("attempt to reuse consumer tag '{tag}'")));
        };
        Self::check_room(client, channel)?;
        let consumer = start(ConsumerSpec {
            tag,
            session: client.session.id,
            channel: channel.number(),
            actor: Some(client.listed().actor()),
            no_ack,
            exclusive,
            prefetch,
            arguments,
            inbox: client.inbox.clone(),
            channel_credit: if no_ack && !no_ack_waits {
                Arc::new(Credit::new(Credit::NO_LIMIT))
            } else {
                self.credit.clone()
            },
            global_prefetch: self.limit.is_some(),
            link_credit: has_link_credit.then(LinkCredit::default),
        })?;
        self.consumers.insert(index, consumer.clone());
        client.session.broker.events.announce(|| client.listed().consumer_event("consumer.created", &consumer));
        channel.consumers += 1;
        Ok(consumer)
    }

    /// Ends a consumer. What it has been given stays unacked.
    pub fn cancel(&mut self, client: &OpenConnection, channel: &mut OpenChannel, tag: &str) {
        let Ok(index) = self.position(tag) else { return };
        let consumer = self.consumers.remove(index);
        channel.consumers -= 1;
        consumer.queue.cancel(&consumer);
        client.session.broker.events.announce(|| client.listed().consumer_event("consumer.deleted", &consumer));
        if self.replies.extract_if(.., |replies| Arc::ptr_eq(replies, &consumer)).next().is_some() {
            client.session.broker.close_reply_queue(&client.session.vhost, &consumer.queue);
        }
    }

    /// The consumer's queue is gone. Returns whether the consumer was one of these.
    pub fn remove(&mut self, client: &OpenConnection, channel: &mut OpenChannel, consumer: &Arc<Consumer>) -> bool {
        let Some(index) = self.position(&consumer.spec.tag).ok().filter(|_| self.has(consumer)) else { return false };
        self.consumers.remove(index);
        channel.consumers -= 1;
        client.session.broker.events.announce(|| client.listed().consumer_event("consumer.deleted", consumer));
        true
    }

    /// Stops new deliveries. All subscribers that are about to close pause first, or one's messages would be
    /// requeued to the next. What is in the inbox by then must still be [tracked](Self::track).
    pub fn pause(&self) {
        self.consumers.iter().for_each(|consumer| consumer.queue.pause(consumer));
    }

    /// Requeues what is unacked, and ends the consumers. The connection's batch must hold no publish.
    pub fn close(&mut self, client: &mut OpenConnection, channel: &mut OpenChannel) {
        self.settle_all(channel, Settlement::Requeue, &mut client.batch);
        // Before the consumers leave, so that a single active consumer's successor starts with these.
        client.flush();
        while let Some(last) = self.consumers.last().cloned() {
            self.cancel(client, channel, &last.spec.tag);
        }
    }

    /// Tracks a delivery, and counts it as sent. Returns the tag of its first message.
    #[inline]
    pub fn deliver(
        &mut self,
        client: &mut OpenConnection,
        channel: &mut OpenChannel,
        source: Source<'_>,
        delivery: &Delivery,
    ) -> u64 {
        channel.count_sent(&client.session, source, delivery, 0, delivery.count());
        self.track(client, channel, source, delivery)
    }

    /// Gives a delivery's messages their tags, and keeps them until they are settled. Returns the first tag.
    pub fn track(
        &mut self,
        client: &mut OpenConnection,
        channel: &mut OpenChannel,
        source: Source<'_>,
        delivery: &Delivery,
    ) -> u64 {
        let first_tag = channel.last_tag + 1;
        channel.last_tag += delivery.count();
        if source.no_ack {
            return first_tag;
        }
        // Without a timeout the time is not kept, so that deliveries stay one run however slowly they come.
        let timed = self.timeout(client, source).map(|timeout| (Millis::now(), timeout));
        let mut tag = first_tag;
        for run in delivery.in_flight(source.queue, source.consumer, self.unacked.averages_sizes()) {
            let count = run.count();
            self.unacked.push(tag, run, timed.map(|(now, _)| now));
            tag += count;
        }
        channel.unacked += delivery.count();
        self.check_by(client, timed.map(|(now, timeout)| now.plus(timeout)));
        if self.is_full() {
            self.resume();
        }
        first_tag
    }

    /// The oldest unacked tags, in order. They may end before the newest.
    #[inline]
    pub fn oldest_tags(&self) -> impl Iterator<Item = u64> {
        self.unacked.tags()
    }

    /// Settles the delivery with this tag, and with `multiple` all before it. Tag 0 with `multiple` is all of them.
    #[inline]
    pub fn settle(
        &mut self,
        channel: &mut OpenChannel,
        (tag, multiple): (u64, bool),
        settlement: Settlement,
        batch: &mut Batch,
    ) -> Result<(), Exception> {
        let count = self.untrack(channel, |unacked| unacked.settle(tag, multiple, settlement, batch))?;
        if settlement == Settlement::Ack {
            channel.tally.add(Stat::Ack, count);
        }
        Ok(())
    }

    pub fn settle_all(&mut self, channel: &mut OpenChannel, settlement: Settlement, batch: &mut Batch) {
        // Only an unknown tag fails.
        _ = self.settle(channel, (0, true), settlement, batch);
    }

    /// Settles those of `tags` that await it. `before` sees each run of them first.
    pub fn settle_range(
        &mut self,
        channel: &mut OpenChannel,
        (tags, settlement): (Range<u64>, Settlement),
        batch: &mut Batch,
        before: impl FnMut(&InFlight),
    ) {
        let count = self.untrack(channel, |unacked| {
            unacked.settle_range(tags, settlement, batch, before);
            Ok(())
        });
        if let (Ok(count), Settlement::Ack) = (count, settlement) {
            channel.tally.add(Stat::Ack, count);
        }
    }

    /// Settles all that one consumer has been given, and ends it. The connection's batch must hold no publish.
    pub fn close_one(
        &mut self,
        client: &mut OpenConnection,
        channel: &mut OpenChannel,
        consumer: &Consumer,
        settlement: Settlement,
    ) {
        for tags in self.unacked.tags_of(consumer) {
            self.settle_range(channel, (tags, settlement), &mut client.batch, |_| {});
        }
        client.flush();
        self.cancel(client, channel, &consumer.spec.tag);
    }

    /// Hands `sink` what [`Self::settle`] would settle.
    pub(super) fn take(
        &mut self,
        channel: &mut OpenChannel,
        (tag, multiple): (u64, bool),
        sink: impl FnMut(Taken),
    ) -> Result<(), Exception> {
        self.untrack(channel, |unacked| unacked.take(tag, multiple, sink)).map(drop)
    }

    /// Returns how many deliveries `remove` has taken out.
    #[inline]
    fn untrack(
        &mut self,
        channel: &mut OpenChannel,
        remove: impl FnOnce(&mut Unacked) -> Result<(), Exception>,
    ) -> Result<u64, Exception> {
        let (before, was_full) = (self.unacked.count(), self.is_full());
        remove(&mut self.unacked)?;
        let count = before - self.unacked.count();
        channel.unacked -= count;
        if was_full {
            self.resume();
        }
        Ok(count)
    }

    /// Makes deliveries unacked again, which a transaction had settled before it was rolled back.
    pub fn restore(&mut self, client: &mut OpenConnection, channel: &mut OpenChannel, taken: Taken) {
        channel.unacked += taken.held.count();
        self.check_by(client, self.deadline(client, &taken.held, taken.since));
        self.unacked.restore(taken);
    }

    /// In milliseconds: what the consumer or its queue says, or else the node.
    fn timeout(&self, client: &OpenConnection, source: Source<'_>) -> Option<u64> {
        if !self.times_out {
            return None;
        }
        let own = source.consumer.map_or_else(|| source.queue.consumer_timeout(), |consumer| consumer.timeout());
        own.or(client.limits.consumer_timeout.map(|timeout| timeout.as_millis() as u64))
    }

    /// By the timeout as it is now. A delivery that was made without one counts from when its queue got one.
    fn deadline(&self, client: &OpenConnection, held: &InFlight, since: Option<Millis>) -> Option<Millis> {
        let timeout =
            self.timeout(client, Source { queue: &held.queue, consumer: held.consumer.as_ref(), no_ack: false })?;
        Some(since.unwrap_or_else(|| held.queue.consumer_timeout_since()).plus(timeout))
    }

    /// Has [`Self::check_timeout`] called no later than that.
    fn check_by(&mut self, client: &mut OpenConnection, deadline: Option<Millis>) {
        self.next_deadline = self.next_deadline.into_iter().chain(deadline).min();
        client.ack_deadline = client.ack_deadline.into_iter().chain(self.next_deadline).min();
    }

    /// A queue has another timeout, which holds for what it has delivered already.
    pub fn timeout_changed(&mut self, client: &mut OpenConnection) {
        self.check_by(client, Some(Millis::now()));
    }

    /// Fails if a delivery has waited too long for its settlement.
    pub fn check_timeout(&mut self, client: &mut OpenConnection, channel: &OpenChannel) -> Result<(), Exception> {
        self.find_overdue(client, channel).map_or(Ok(()), |overdue| Err(overdue.exception))
    }

    /// The same, for a protocol that then ends only that consumer. It calls [`Self::timeout_changed`] afterwards.
    pub fn find_overdue(&mut self, client: &mut OpenConnection, channel: &OpenChannel) -> Option<Overdue> {
        let now = Millis::now();
        let earliest = match self.next_deadline.take_if(|deadline| *deadline <= now) {
            Some(_) => self.unacked.earliest(|held, since| self.deadline(client, held, since)),
            None => None,
        };
        let Some((_, InFlight { queue, consumer, .. })) = earliest.filter(|&(deadline, _)| deadline <= now) else {
            let next = earliest.map(|(deadline, _)| deadline);
            self.check_by(client, next);
            return None;
        };
        let source = Source { queue, consumer: consumer.as_ref(), no_ack: false };
        let (number, timeout) = (channel.number(), self.timeout(client, source).unwrap_or_default());
        let exception = ReplyCode::PreconditionFailed.because(format_args!(
            "delivery acknowledgement on channel {number} timed out. Timeout value used: {timeout} ms. \
             This timeout value can be configured, see consumers doc guide to learn more"
        ));
        Some(Overdue { consumer: consumer.clone(), exception })
    }

    /// Tells those who have asked which messages the connection holds. Each subscriber comes with its channel.
    #[cold]
    pub fn answer_inquiries(connection: &Connection, subscribers: &[(u16, &Self)]) {
        for Inquiry { queue, wanted, reply } in std::mem::take(&mut *connection.inquiries.lock()) {
            let mut holders = Vec::new();
            for &(channel, subscriber) in subscribers {
                for (held, ids, first_tag) in subscriber.unacked.held().filter(|(held, ..)| held.queue.id == queue) {
                    let [start, end] =
                        [ids.start, ids.end].map(|id| wanted.partition_point(|&place| place < (held.span.lane, id)));
                    holders.extend(wanted[start..end].iter().map(|&place| Holder {
                        place,
                        channel,
                        consumer_tag: held.consumer.as_ref().map(|consumer| consumer.spec.tag.clone()),
                        since: connection.delivered_at(channel, first_tag + (place.1 - ids.start)),
                    }));
                }
            }
            _ = reply.send(holders);
        }
    }

    /// Frees what an idle connection does not need.
    pub fn shrink(&mut self) {
        if self.unacked.count() == 0 {
            (self.unacked, self.next_deadline) = (Unacked::default(), None);
        }
    }
}
