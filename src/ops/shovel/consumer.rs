//! A shovel's source in AMQP 0-9-1.

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::timeout_at;

use super::bookmark::{Bookmark, Checksum, Start};
use super::client::{Client, Closed};
use super::incoming::{Assembly, Incoming, STREAM_OFFSET};
use super::resume;
use super::settings::{AckMode, Intake, Settings};
use super::uri::Uri;
use crate::exception::ReplyCode;
use crate::message::{Millis, Value};
use crate::wire::{FrameKind, Method};

pub struct Consumer<'a> {
    pub client: Client,
    settings: &'a Settings,
    bookmark: &'a watch::Sender<Bookmark>,
    assembly: Assembly,
    max_message_size: usize,
    queue: String,
    prefetch: u16,
    /// Whether the consumer has a prefetch count of 1, only to keep the queue in use.
    is_standby: bool,
    /// Whether the consumer is to be cancelled as soon as it has started.
    is_brief: bool,
    /// How many prefetch counts have yet to be answered.
    awaited_qos: u8,
    /// How many consumers it has started.
    consumers: u64,
    /// How many refused messages belong to consumers before this one.
    refused_before: u64,
    /// Unknown until a message has come. A message that was once in a stream may make a queue look like one.
    is_stream: Option<bool>,
    /// Whether it reads a stream from the bookmark, and so passes over what has been confirmed.
    is_resumed: bool,
    next_offset: Option<u64>,
    /// The message that was read to check the bookmark.
    first: Option<Incoming>,
    intake: Option<Intake>,
    /// Whether it has a consumer, or will once the broker has answered.
    is_consuming: bool,
    /// Whether that answer is still to come. RabbitMQ hangs if a cancel overtakes a quorum queue's consume.
    is_switching: bool,
}

impl<'a> Consumer<'a> {
    pub fn new(
        (client, uri): (Client, &Uri),
        settings: &'a Settings,
        bookmark: &'a watch::Sender<Bookmark>,
        max_message_size: usize,
    ) -> Self {
        let may_be_stream =
            settings.source.queue.is_some() && settings.ack_mode != AckMode::NoAck && settings.link.is_none();
        Self {
            intake: settings.link.as_ref().map(|link| (link.new_intake)(uri, client.cluster_name.as_deref())),
            is_consuming: false,
            is_switching: false,
            client,
            settings,
            bookmark,
            assembly: Assembly::default(),
            max_message_size,
            queue: String::new(),
            prefetch: 0,
            is_standby: false,
            is_brief: false,
            awaited_qos: 0,
            consumers: 0,
            refused_before: 0,
            is_stream: (!may_be_stream).then_some(false),
            is_resumed: false,
            next_offset: None,
            first: None,
        }
    }

    /// `remaining` is how many messages the shovel has yet to move.
    pub async fn consume(&mut self, queue: String, remaining: Option<u64>, is_standby: bool) -> Result<()> {
        let defined = Some(self.settings.prefetch).filter(|&count| count > 0);
        let prefetch = defined.into_iter().chain(remaining.and_then(|count| count.try_into().ok())).min();
        (self.queue, self.prefetch, self.is_standby) = (queue, prefetch.unwrap_or(0), is_standby);
        let (bookmark, now) = (self.bookmark.borrow().clone(), Millis::now().seconds());
        if self.settings.link.as_ref().is_some_and(|link| link.demand.is_some()) {
            self.consumers = 1;
            return self
                .client
                .call(Method::BasicQos { prefetch_size: 0, prefetch_count: self.prefetch, global: false })
                .await;
        }
        let offset = bookmark.argument().filter(|_| self.is_stream.is_none());
        match self.subscribe(offset.clone()).await {
            Err(error) if offset.is_some() && refuses_offset(&error) => {
                self.client.open_channel().await?;
                self.subscribe(None).await?;
                self.note_not_stream();
            }
            subscribed => subscribed?,
        }
        if is_standby {
            self.set_next_prefetch(self.prefetch);
        }
        let defined = self.settings.consumer_arguments.get(STREAM_OFFSET);
        let starts_at_end = defined.is_none_or(|offset| offset.as_str() == Some("next"));
        match bookmark.resume_at() {
            _ if self.is_stream.is_some() => {}
            Some(place) => self.check_bookmark(place).await?,
            None if starts_at_end && bookmark.start == Start::AsDefined => self.restart_at(Start::Since(now)),
            None => {}
        }
        Ok(())
    }

    async fn subscribe(&mut self, offset: Option<Value>) -> Result<()> {
        let prefetch_count = if self.is_standby { 1 } else { self.prefetch };
        self.client.call(Method::BasicQos { prefetch_size: 0, prefetch_count, global: false }).await?;
        self.consumers += 1;
        self.start_consumer(offset, false);
        self.client.reply(|method| matches!(method, Method::BasicConsumeOk { .. }).then_some(())).await
    }

    fn tag(&self, consumer: u64) -> String {
        match &self.settings.link {
            None => format!("shovel-{consumer}"),
            Some(link) if consumer == 1 => link.consumer_tag.clone(),
            Some(link) => format!("{}-{consumer}", link.consumer_tag),
        }
    }

    /// Starts or cancels the consumer. What it has been sent stays unacked, so nothing counts towards a delivery limit.
    pub fn set_demand(&mut self, is_wanted: bool) {
        let is_wanted = is_wanted && !self.is_brief;
        if is_wanted != self.is_consuming && !self.is_switching {
            (self.is_consuming, self.is_switching, self.is_brief) = (is_wanted, true, false);
            match is_wanted {
                true => self.start_consumer(None, false),
                false => {
                    self.client.send(Method::BasicCancel { consumer_tag: &self.tag(self.consumers), no_wait: false })
                }
            }
        }
    }

    /// Keeps the queue from expiring during a pause, at the cost of taking one message. RabbitMQ counts nothing but a
    /// consumer as use of a quorum queue.
    pub fn consume_briefly(&mut self) {
        if !self.is_consuming && !self.is_switching {
            (self.is_switching, self.is_brief) = (true, true);
            self.set_next_prefetch(1);
            self.start_consumer(None, false);
            self.set_next_prefetch(self.prefetch);
        }
    }

    fn set_next_prefetch(&mut self, prefetch_count: u16) {
        self.awaited_qos = self.awaited_qos.saturating_add(1);
        self.client.send(Method::BasicQos { prefetch_size: 0, prefetch_count, global: false });
    }

    fn start_consumer(&mut self, offset: Option<Value>, no_wait: bool) {
        let mut arguments = self.settings.consumer_arguments.clone();
        if let Some(offset) = offset {
            arguments.insert(STREAM_OFFSET, offset);
        }
        self.is_consuming = true;
        self.client.send(Method::BasicConsume {
            ticket: 0,
            queue: &self.queue,
            consumer_tag: &self.tag(self.consumers),
            no_local: false,
            no_ack: self.settings.ack_mode == AckMode::NoAck,
            exclusive: false,
            no_wait,
            arguments: arguments.to_raw(&mut Vec::new()),
        });
    }

    async fn check_bookmark(&mut self, place: (u64, Checksum)) -> Result<()> {
        self.next_offset = Some(place.0);
        self.first = self.await_message().await?;
        // A broker without streams ignores the argument, and its messages have no offset.
        if self.first.as_ref().is_none_or(|message| message.offset.is_some()) {
            resume::check(self.bookmark, place, self.first.as_ref())?;
            self.is_resumed = true;
        }
        Ok(())
    }

    async fn await_message(&mut self) -> Result<Option<Incoming>> {
        let deadline = resume::deadline(&self.settings.source);
        loop {
            if let Some(message) = self.read_message()? {
                return Ok(Some(message));
            } else if self.assembly.is_under_way() {
                self.client.transfer(true).await?;
            } else if timeout_at(deadline, self.client.transfer(true)).await.ok().transpose()?.is_none() {
                return Ok(None);
            }
        }
    }

    fn restart_at(&self, start: Start) {
        self.bookmark.send_replace(Bookmark::new(start));
    }

    fn note_not_stream(&mut self) {
        self.is_stream = Some(false);
        self.restart_at(Start::NotStream);
    }

    /// Replaces a standby consumer, or one that has lost half of its prefetch count to refused messages, which stay
    /// unacked. The new one starts before the old one ends, or an auto-delete queue would go.
    pub fn renew(&mut self, refused: u64) {
        self.refused_before = self.refused_before.min(refused);
        let is_crowded = self.prefetch > 0 && 2 * (refused - self.refused_before) >= self.prefetch.into();
        let is_due = match self.is_stream {
            None => false,
            // Any other consumer of a stream may have more messages on their way.
            Some(true) => self.is_standby,
            Some(false) => self.is_standby || is_crowded,
        };
        if is_due && self.is_consuming && !self.is_switching && self.settings.ack_mode != AckMode::NoAck {
            self.consumers += 1;
            (self.refused_before, self.is_standby) = (refused, false);
            let offset = self.next_offset.filter(|_| self.is_stream == Some(true));
            self.start_consumer(offset.map(|offset| Value::I64(offset as i64)), true);
            self.client.send(Method::BasicCancel { consumer_tag: &self.tag(self.consumers - 1), no_wait: true });
        }
    }

    /// The next message to move, of those that have been read.
    pub fn take_message(&mut self) -> Result<Option<Incoming>> {
        while let Some(mut message) = self.first.take().map_or_else(|| self.read_message(), |first| Ok(Some(first)))? {
            if message.too_large.is_none() && self.intake.as_ref().is_some_and(|intake| !intake(&mut message)) {
                self.ack(message.tag);
                continue;
            }
            match message.offset {
                Some(offset) if self.is_resumed && self.bookmark.borrow().is_confirmed(offset) => {
                    self.ack(message.tag);
                    continue;
                }
                Some(offset) => self.bookmark.send_modify(|bookmark| bookmark.deliver(offset, message.checksum())),
                None => {}
            }
            return Ok(Some(message));
        }
        Ok(None)
    }

    fn read_message(&mut self) -> Result<Option<Incoming>> {
        while let Some((kind, payload)) = self.client.take_frame()? {
            if self.awaited_qos > 0 && kind == FrameKind::Method && Method::decode(&payload)? == (Method::BasicQosOk {})
            {
                self.awaited_qos -= 1;
            } else if self.is_switching
                && kind == FrameKind::Method
                && matches!(Method::decode(&payload)?, Method::BasicConsumeOk { .. } | Method::BasicCancelOk { .. })
            {
                self.is_switching = false;
            } else if let Some(mut message) = self.assembly.take(kind, &payload, self.max_message_size)? {
                if self.is_stream != Some(false) {
                    self.find_offset(&mut message);
                }
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    fn find_offset(&mut self, message: &mut Incoming) {
        // Headers that were too large to read say nothing either way.
        let has_properties = !message.properties.is_empty();
        message.offset = if has_properties { message.stream_offset() } else { self.next_offset };
        match message.offset {
            Some(offset) => (self.is_stream, self.next_offset) = (Some(true), Some(offset.saturating_add(1))),
            None if has_properties => self.note_not_stream(),
            None => {}
        }
    }

    pub fn ack(&mut self, delivery_tag: u64) {
        if self.settings.ack_mode != AckMode::NoAck {
            self.client.send(Method::BasicAck { delivery_tag, multiple: false });
        }
    }
}

fn refuses_offset(error: &anyhow::Error) -> bool {
    Closed::channel_with(error, ReplyCode::PreconditionFailed) && error.to_string().contains(STREAM_OFFSET)
}
