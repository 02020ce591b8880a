//! Puts a delivered message together from its frames.

use anyhow::{Context, Result, bail};

use crate::wire::{ContentHeader, FrameKind, Method};

#[derive(Default)]
pub struct Incoming {
    pub tag: u64,
    pub exchange: Vec<u8>,
    pub routing_key: Vec<u8>,
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
    /// If so, the body has been read past.
    pub too_large: Option<TooLarge>,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("message size {size} is larger than configured max size {most}")]
pub struct TooLarge {
    size: u64,
    most: usize,
}

impl Incoming {
    /// The memory that it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.exchange.len() + self.routing_key.len() + self.properties.len() + self.body.len()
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
                message.too_large = (size > most as u64).then_some(TooLarge { size, most });
                (message.properties, *awaited) = (properties.into(), Some(size));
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
        Ok(self.0.take_if(|(_, awaited)| *awaited == Some(0)).map(|(message, _)| message))
    }
}

fn announced(method: Method<'_>) -> Result<Incoming> {
    match method {
        Method::BasicDeliver { delivery_tag: tag, exchange, routing_key, .. }
        | Method::BasicGetOk { delivery_tag: tag, exchange, routing_key, .. } => {
            Ok(Incoming { tag, exchange: exchange.into(), routing_key: routing_key.into(), ..Incoming::default() })
        }
        Method::BasicReturn { .. } => Ok(Incoming::default()),
        Method::BasicCancel { .. } => bail!("the queue is gone"),
        other => bail!("the broker sent an unexpected {}", other.name()),
    }
}
