//! Puts a delivered message together from its frames.

use anyhow::{Context, Result, bail};

use crate::message::amqp10::{Head, Sections};
use crate::message::{Body, Format, Message, Value};
use crate::wire::{ContentHeader, FrameKind, Method};

/// The header in which a stream gives a message's offset, and the consumer's argument that says where to start.
pub const STREAM_OFFSET: &str = "x-stream-offset";

#[derive(Default)]
pub struct Incoming {
    pub tag: u64,
    pub exchange: Vec<u8>,
    pub routing_key: Vec<u8>,
    pub redelivered: bool,
    pub format: Format,
    /// In wire form. Empty if they were too large.
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
    /// If so, the body has been discarded.
    pub too_large: Option<TooLarge>,
    /// In the stream that it comes from. A shovel fills it in.
    pub offset: Option<u64>,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum TooLarge {
    #[error("message size {size} is larger than configured max size {most}")]
    Body { size: u64, most: usize },
    #[error("a message's properties are larger than 1 MiB")]
    Properties,
    #[error("a message's sections are malformed, or too large to read")]
    Sections,
}

impl Incoming {
    /// The memory that it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.exchange.len() + self.routing_key.len() + self.properties.len() + self.body.len()
    }

    pub fn stream_offset(&self) -> Option<u64> {
        self.header(STREAM_OFFSET)?.as_integer()?.try_into().ok()
    }

    /// In AMQP 1.0, an annotation or else an application property.
    pub fn header(&self, name: &str) -> Option<Value> {
        Some(self.message().header(name)?.decode())
    }

    /// In AMQP 0-9-1 it lacks its persistence, priority and time to live, which are in its properties.
    pub fn message(&self) -> Message<'_> {
        let Self { format, exchange, routing_key, properties, body, .. } = self;
        let mut message = Message {
            format: *format,
            exchange,
            routing_key,
            properties,
            body: Body::Borrowed(body),
            ..Message::default()
        };
        if *format == Format::Amqp10 {
            let header = Head::stored(properties).header;
            (message.persistent, message.priority) = (header.durable, header.effective_priority());
            message.ttl = header.ttl.map(u64::from);
        }
        message
    }

    /// Of the body, unless that has been discarded.
    pub fn checksum(&self) -> Option<u32> {
        self.too_large.is_none().then(|| crc32fast::hash(&self.body))
    }
}

/// The message whose frames are still coming, and how much of its body is to come once its header has.
#[derive(Default)]
pub struct Assembly(Option<(Incoming, Option<u64>)>);

impl Assembly {
    pub fn is_under_way(&self) -> bool {
        self.0.is_some()
    }

    /// Returns the message that this frame completes.
    pub fn take(&mut self, kind: FrameKind, payload: &[u8], most: usize) -> Result<Option<Incoming>> {
        match (kind, &mut self.0) {
            (FrameKind::Method, None) => self.0 = Some((announced(Method::decode(payload)?)?, None)),
            (FrameKind::Header, Some((message, awaited @ None))) => {
                let ContentHeader { body_size: size, properties, .. } =
                    ContentHeader::decode(payload).context("a content header is cut short")?;
                message.too_large = if properties.is_empty() {
                    Some(TooLarge::Properties)
                } else {
                    (size > most as u64).then_some(TooLarge::Body { size, most })
                };
                let head = properties.strip_prefix(ContentHeader::AMQP10);
                message.format = if head.is_some() { Format::Amqp10 } else { Format::Amqp091 };
                (message.properties, *awaited) = (head.unwrap_or(properties).into(), Some(size));
            }
            (FrameKind::Body, Some((message, Some(awaited)))) => {
                *awaited =
                    awaited.checked_sub(payload.len() as u64).context("a body is longer than its header says")?;
                if message.too_large.is_none() {
                    message.body.extend_from_slice(payload);
                }
            }
            _ => bail!("a message's frames are out of order"),
        }
        Ok(self.0.take_if(|(_, awaited)| *awaited == Some(0)).map(|(message, _)| checked(message)))
    }
}

/// A head is read as if it were sound, so the sections of an AMQP 1.0 message are checked once, here.
fn checked(mut message: Incoming) -> Incoming {
    if message.format == Format::Amqp10 && message.too_large.is_none() {
        let payload = [&message.properties[..], &message.body[..]].concat();
        if !Sections::decode(&payload).is_ok_and(|sections| sections.stored_body.len() == message.body.len()) {
            (message.too_large, message.body) = (Some(TooLarge::Sections), Vec::new());
        }
    }
    message
}

fn announced(method: Method<'_>) -> Result<Incoming> {
    match method {
        Method::BasicDeliver { delivery_tag: tag, redelivered, exchange, routing_key, .. }
        | Method::BasicGetOk { delivery_tag: tag, redelivered, exchange, routing_key, .. } => {
            let (exchange, routing_key) = (exchange.into(), routing_key.into());
            Ok(Incoming { tag, redelivered, exchange, routing_key, ..Incoming::default() })
        }
        Method::BasicReturn { .. } => Ok(Incoming::default()),
        Method::BasicCancel { .. } => bail!("the queue is gone"),
        other => bail!("the broker sent an unexpected {}", other.name()),
    }
}
