//! Subscriptions. Each reads this node's copy of its stream, and takes a credit for each chunk.
//!
//! It is also one of the stream's consumers, which the rules never give a message. That lists it, tells it of the
//! stream's deletion, and makes it a member of its group.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::sleep;

use super::connection::Connection;
use crate::auth::Access;
use crate::broker::{Consumer, Event, GROUP, Offset, PARTITION, Reader};
use crate::client::{ConsumeRequest, SubscriptionRecord};
use crate::exception::{Exception, ReplyCode};
use crate::filter;
use crate::message::chunk::Outgoing;
use crate::message::{Millis, Table, Value};
use crate::metrics::Stat;
use crate::wire::stream::{ChunkHeader, Code, Pairs, Start, key, put_frame};

/// No chunk is added to an output of this size.
const WINDOW: usize = 512 * 1024;
/// A smaller chunk is copied, which costs less than a slice of its own in the write.
const SHARED: usize = 4096;
/// Programs count on having the response to a subscribe before its first chunk comes, in a later read.
const FIRST_CHUNK_AFTER: Duration = Duration::from_millis(5);
/// In milliseconds. A member that does not answer holds up its group.
const UPDATE_TIMEOUT: u64 = 60_000;

pub struct Subscription {
    pub record: Arc<SubscriptionRecord>,
    consumer: Arc<Consumer>,
    start: Start,
    reading: Reading,
    /// For a member of a group: whether it was last told that it is the active one.
    is_chosen: bool,
    /// The correlation id of that update, and by when it has to be answered.
    awaited: Option<(u32, Millis)>,
}

#[derive(Default)]
enum Reading {
    #[default]
    Stopped,
    Ready(Box<Reader>),
    Filling(BoxFuture<'static, Option<Box<Reader>>>),
}

impl Subscription {
    fn read_from(&mut self, start: Start) {
        let offset = match start {
            Start::First => Offset::Id(0),
            Start::Offset(offset) => Offset::Id(offset),
            Start::Last => Offset::Last,
            Start::None | Start::Next => Offset::Next,
            Start::Timestamp(time) => match u64::try_from(time).unwrap_or(0) {
                // So a client whose clock is ahead misses nothing.
                time if time > Millis::now().unix_millis() => Offset::Next,
                time => Offset::Time(Millis::from_unix_millis(time)),
            },
        };
        if let Some(reader) = Reader::new(self.consumer.clone(), offset) {
            self.record.position.store(reader.position(), Relaxed);
            self.record.is_active.store(true, Relaxed);
            self.reading = Reading::Filling(sleep(FIRST_CHUNK_AFTER).map(|()| Some(Box::new(reader))).boxed());
        }
    }

    /// The next chunk, with the id of the newest that is safe. `None` if this node can no longer serve the stream.
    fn poll_chunk(&mut self, context: &mut Context<'_>) -> Poll<Option<(Outgoing, u64)>> {
        while self.record.credit.load(Relaxed) > 0 {
            match std::mem::take(&mut self.reading) {
                Reading::Stopped => break,
                Reading::Ready(mut reader) => {
                    let chunk = reader.next_chunk();
                    self.record.position.store(reader.position(), Relaxed);
                    let Some(chunk) = chunk else {
                        self.reading = Reading::Filling(reader.fill().boxed());
                        continue;
                    };
                    reader.count_sent(chunk.messages.into());
                    self.record.consumed.add(Millis::now(), chunk.messages.into());
                    self.record.credit.fetch_sub(1, Relaxed);
                    let committed = reader.last_safe().max(chunk.first);
                    self.reading = Reading::Ready(reader);
                    return Poll::Ready(Some((chunk, committed)));
                }
                Reading::Filling(mut filling) => match filling.poll_unpin(context) {
                    Poll::Ready(Some(reader)) => self.reading = Reading::Ready(reader),
                    Poll::Ready(None) => return Poll::Ready(None),
                    Poll::Pending => {
                        self.reading = Reading::Filling(filling);
                        break;
                    }
                },
            }
        }
        Poll::Pending
    }
}

fn filter_arguments(properties: &BTreeMap<String, String>) -> Table {
    let values = properties.iter().filter(|(key, _)| key.starts_with("filter."));
    match Vec::from_iter(values.map(|(_, value)| Value::from(value.as_str()))) {
        values if values.is_empty() => Table::default(),
        values => {
            let unfiltered = properties.get("match-unfiltered").is_some_and(|flag| flag == "true");
            Table::from_iter([
                (filter::VALUES, Value::Array(values)),
                (filter::MATCH_UNFILTERED, Value::Bool(unfiltered)),
            ])
        }
    }
}

impl Connection {
    pub(super) fn subscribe(&mut self, id: u8, stream: &str, from: (Start, u16), given: Pairs<'_>) -> Result<(), Code> {
        let session = &self.client.session;
        let found = session.check_queue(Access::Read, stream).and_then(|()| session.find_stream(stream));
        if found.map_err(|refusal| self.refusal(&refusal))?.readable().is_none() {
            return Err(Code::STREAM_NOT_AVAILABLE);
        } else if self.subscriptions.contains_key(&id) {
            return Err(Code::SUBSCRIPTION_ID_ALREADY_EXISTS);
        }
        let properties = given.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        let subscription = self.consume(id, stream, from, properties).map_err(|refusal| self.refusal(&refusal))?;
        self.channel.report_streams(|listed| _ = listed.subscriptions.insert(id, subscription.record.clone()));
        self.subscriptions.insert(id, subscription);
        Ok(())
    }

    fn consume(
        &mut self,
        id: u8,
        stream: &str,
        (start, credit): (Start, u16),
        properties: BTreeMap<String, String>,
    ) -> Result<Subscription, Exception> {
        let (mut arguments, mut group, mut partition) = (filter_arguments(&properties), None, None);
        if properties.get("single-active-consumer").is_some_and(|flag| flag == "true") {
            let name = properties.get("name").filter(|name| (1..=super::publish::MAX_NAME).contains(&name.len()));
            let why = "a single active consumer needs a name of 1 to 255 bytes";
            let name = group.insert(name.ok_or_else(|| ReplyCode::PreconditionFailed.because(why))?.clone());
            arguments.insert(GROUP, name.as_str().into());
            let partitions = properties.get("super-stream").and_then(|name| self.client.session.partitions(name).ok());
            partition = partitions.and_then(|all| all.iter().position(|one| one == stream)).map(|place| place as u64);
            partition.inspect(|&place| arguments.insert(PARTITION, Value::I64(place as i64)));
        }
        let tag = format!("stream.subid-{id}");
        let request = ConsumeRequest { tag, no_ack: true, arguments, has_link_credit: true, ..Default::default() };
        let consumer = self.subscriber.consume(&self.client, &mut self.channel, stream, request)?;
        let ((consumed, is_active, position), credit) = (Default::default(), u32::from(credit).into());
        let stream = consumer.queue.clone();
        let record = SubscriptionRecord { stream, properties, group, partition, consumed, credit, is_active, position };
        let (record, reading) = (Arc::new(record), Reading::Stopped);
        let mut subscription = Subscription { record, consumer, start, reading, is_chosen: false, awaited: None };
        if subscription.record.group.is_none() {
            subscription.read_from(start);
        }
        Ok(subscription)
    }

    pub(super) fn unsubscribe(&mut self, id: u8) -> Option<()> {
        let Subscription { consumer, .. } = self.subscriptions.remove(&id)?;
        self.subscriber.cancel(&self.client, &mut self.channel, &consumer.spec.tag);
        self.channel.report_streams(|listed| _ = listed.subscriptions.remove(&id));
        Some(())
    }

    pub(super) fn add_credit(&mut self, key: u16, id: u8, more: u16) {
        match self.subscriptions.get(&id).map(|one| &one.record.credit) {
            Some(credit) => credit.store(credit.load(Relaxed).saturating_add(more.into()), Relaxed),
            None => put_frame(self.output.buffer(), key | key::RESPONSE, (Code::SUBSCRIPTION_ID_DOES_NOT_EXIST, id)),
        }
    }

    /// Returns whether anything has happened.
    pub(super) fn poll_subscriptions(&mut self, context: &mut Context<'_>) -> bool {
        let events = self.client.inbox.take();
        let mut advanced = !events.is_empty();
        events.into_iter().for_each(|event| self.take_event(event));
        // They take turns, a chunk at a time, until none has one.
        let mut idle = 0;
        while idle < self.subscriptions.len() && self.output.len() < WINDOW {
            let next = self.subscriptions.range(self.next_to_deliver..).chain(&self.subscriptions).next();
            let Some(id) = next.map(|(&id, _)| id) else { break };
            self.next_to_deliver = id.wrapping_add(1);
            let has_moved = self.deliver(id, context);
            (idle, advanced) = if has_moved { (0, true) } else { (idle + 1, advanced) };
        }
        advanced
    }

    fn deliver(&mut self, id: u8, context: &mut Context<'_>) -> bool {
        let Some(subscription) = self.subscriptions.get_mut(&id) else { return false };
        let Poll::Ready(next) = subscription.poll_chunk(context) else { return false };
        let Some((Outgoing { first, messages, item_count, crc, time, data }, committed)) = next else {
            let stream = subscription.record.stream.clone();
            self.lose_stream(&stream);
            return true;
        };
        let (time, size) = (time.unix_millis(), data.len() as u32);
        let header = ChunkHeader { items: item_count, messages, time, first, crc, size };
        header.put_delivery(self.output.buffer(), id, self.takes_deliver_v2.then_some(committed));
        if data.len() < SHARED {
            self.output.buffer().extend_from_slice(&data);
        } else {
            self.output.share(data);
        }
        self.channel.tally.delivered(Stat::DeliverNoAck, messages.into(), false);
        true
    }

    fn take_event(&mut self, event: Event) {
        let mut all = self.subscriptions.iter_mut();
        let Some((&id, subscription)) = all.find(|(_, one)| Arc::ptr_eq(&one.consumer, event.consumer())) else {
            return;
        };
        match event {
            Event::Cancelled(consumer) | Event::Admitted(consumer, Err(_)) => self.lose_stream(&consumer.queue),
            Event::Active(_, is_chosen) if is_chosen != subscription.is_chosen => {
                self.correlation_id = self.correlation_id.wrapping_add(1);
                let deadline = Millis::now().plus(UPDATE_TIMEOUT);
                (subscription.is_chosen, subscription.awaited) = (is_chosen, Some((self.correlation_id, deadline)));
                subscription.reading = Reading::Stopped;
                subscription.record.is_active.store(false, Relaxed);
                self.client.ack_deadline.get_or_insert(deadline);
                put_frame(self.output.buffer(), key::CONSUMER_UPDATE, (self.correlation_id, id, u8::from(is_chosen)));
            }
            _ => {}
        }
    }

    /// The answer to an update that a later one has replaced counts for nothing.
    pub(super) fn take_update_response(&mut self, correlation_id: u32, start: Start) {
        let is_asker = |one: &&mut Subscription| one.awaited.is_some_and(|(id, _)| id == correlation_id);
        let Some(subscription) = self.subscriptions.values_mut().find(is_asker) else { return };
        subscription.awaited = None;
        if subscription.is_chosen {
            subscription.read_from(if start == Start::None { subscription.start } else { start });
        } else {
            subscription.consumer.queue.step_down(&subscription.consumer);
        }
    }

    pub(super) fn check_update_timeouts(&mut self) {
        match self.subscriptions.values().filter_map(|one| Some(one.awaited?.1)).min() {
            Some(deadline) if deadline <= Millis::now() => {
                self.close(Code::PRECONDITION_FAILED, "a consumer update has had no answer for 60 s");
            }
            next => self.client.ack_deadline = next,
        }
    }
}
