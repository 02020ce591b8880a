//! A shovel's consumer.

use anyhow::Result;

use super::client::Client;
use super::incoming::{Assembly, Incoming};
use super::settings::{AckMode, Settings};
use crate::message::Properties;
use crate::wire::Method;

pub struct Source {
    pub client: Client,
    assembly: Assembly,
    max_message_size: usize,
    queue: String,
    /// How many consumers it has started.
    consumers: u64,
    /// How many refused messages belong to consumers before this one.
    refused_before: u64,
    /// Unknown until a message has come.
    is_stream: Option<bool>,
}

fn tag(consumer: u64) -> String {
    format!("shovel-{consumer}")
}

impl Source {
    pub fn new(client: Client, max_message_size: usize) -> Self {
        let (assembly, queue) = (Assembly::default(), String::new());
        Self { client, assembly, max_message_size, queue, consumers: 0, refused_before: 0, is_stream: None }
    }

    /// `most` is how many messages the shovel has yet to move.
    pub async fn consume(&mut self, queue: String, settings: &Settings, most: Option<u64>) -> Result<()> {
        let limits = [Some(settings.prefetch).filter(|&count| count > 0), most.and_then(|most| most.try_into().ok())];
        let prefetch_count = limits.into_iter().flatten().min().unwrap_or(0);
        self.client.call(Method::BasicQos { prefetch_size: 0, prefetch_count, global: false }).await?;
        self.queue = queue;
        self.start_consumer(settings, false);
        self.client.reply(|method| matches!(method, Method::BasicConsumeOk { .. }).then_some(())).await
    }

    fn start_consumer(&mut self, settings: &Settings, no_wait: bool) {
        self.consumers += 1;
        self.client.send(Method::BasicConsume {
            ticket: 0,
            queue: &self.queue,
            consumer_tag: &tag(self.consumers),
            no_local: false,
            no_ack: settings.ack_mode == AckMode::NoAck,
            exclusive: false,
            no_wait,
            arguments: settings.consumer_arguments.to_raw(&mut Vec::new()),
        });
    }

    /// Refused messages stay unacked and use up the prefetch count, so at half of it a new consumer takes over.
    /// It starts before the old one ends, or an auto-delete queue would go. In a stream it would not start where
    /// the old one is.
    pub fn make_room_beside(&mut self, refused: u64, settings: &Settings) {
        self.refused_before = self.refused_before.min(refused);
        let is_crowded = settings.prefetch > 0 && 2 * (refused - self.refused_before) >= settings.prefetch.into();
        if is_crowded && self.is_stream == Some(false) {
            self.refused_before = refused;
            self.start_consumer(settings, true);
            self.client.send(Method::BasicCancel { consumer_tag: &tag(self.consumers - 1), no_wait: true });
        }
    }

    /// The next of the messages that have been read.
    pub fn take_message(&mut self) -> Result<Option<Incoming>> {
        while let Some((kind, payload)) = self.client.take_frame()? {
            if let Some(message) = self.assembly.take(kind, &payload, self.max_message_size)? {
                if self.is_stream != Some(false) {
                    let headers = Properties::decode(&message.properties).and_then(|properties| properties.headers);
                    self.is_stream = Some(headers.is_some_and(|headers| headers.get(b"x-stream-offset").is_some()));
                }
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    pub fn ack(&mut self, delivery_tag: u64) {
        self.client.send(Method::BasicAck { delivery_tag, multiple: false });
    }
}
