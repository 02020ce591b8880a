//! Messages that a queue has given out, and the settlement that comes back.

use serde::{Deserialize, Serialize};

use super::span::Span;
use crate::message::amqp10::Facts;
use crate::message::{Converted, Entries, Entry, Message};

/// About what a delivery's frames add to a message.
const FRAMING: u64 = 32;

/// Messages that a queue has given out together.
#[derive(Debug, Serialize, Deserialize)]
pub struct Delivery {
    pub entries: Entries,
    pub span: Span,
    pub redelivered: bool,
    pub annotation: Annotation,
    /// Under which of the queue's roles, or which proxy session, they were given out.
    #[serde(skip)]
    pub epoch: u64,
}

/// A header that the queue adds on the way out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Annotation {
    None,
    /// How often it has come back, and how many of those times without having failed.
    DeliveryCount {
        count: u32,
        released: u32,
    },
    StreamOffset,
}

impl Delivery {
    /// One of its messages for a client of AMQP 0-9-1, or of a protocol that goes by that one's properties.
    #[inline(always)]
    pub fn to_amqp091<'a>(&self, entry: &Entry<'a>, converted: &'a mut Converted) -> Message<'a> {
        let added = match self.annotation {
            Annotation::None => None,
            Annotation::DeliveryCount { count, .. } => Some(("x-delivery-count", count.into())),
            Annotation::StreamOffset => Some(("x-stream-offset", entry.id() as i64)),
        };
        entry.message().to_amqp091(added, converted)
    }

    /// What a client of AMQP 1.0 is told with one of its messages.
    #[inline]
    pub fn facts(&self, entry: &Entry<'_>) -> Facts {
        let (returns, released) = match self.annotation {
            Annotation::DeliveryCount { count, released } => (count, released),
            Annotation::None | Annotation::StreamOffset => (0, 0),
        };
        Facts {
            redelivered: self.redelivered,
            delivery_count: returns.saturating_sub(released),
            returns,
            stream_offset: (self.annotation == Annotation::StreamOffset).then(|| entry.id()),
        }
    }

    pub fn count(&self) -> u64 {
        self.span.count()
    }

    pub fn split_front(&mut self, count: u64) -> Self {
        let front = self.entries.iter().take(count as usize);
        let (size, bytes) =
            front.fold((0, 0), |(size, bytes), one| (size + one.span(), bytes + u64::from(one.body_size())));
        let span = Span { ids: self.span.ids.start..self.span.ids.start + count, bytes, ..self.span };
        (self.span.ids.start, self.span.bytes) = (span.ids.end, self.span.bytes.saturating_sub(bytes));
        let entries = self.entries.slice(0..size);
        self.entries = self.entries.slice(size..self.entries.parts()[0].len());
        Self { entries, span, ..*self }
    }

    /// What the delivery has taken from its connection's window.
    pub fn weight(&self) -> u64 {
        self.entries.size() as u64 + FRAMING * self.span.count()
    }

    pub fn weight_of(entry: &Entry<'_>) -> u64 {
        entry.size() as u64 + FRAMING
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Settlement {
    Ack,
    /// Its delivery has failed: it was rejected, or its channel has closed.
    Requeue,
    /// The consumer gives it back, as with a nack.
    Return,
    /// Dead-letter it, or drop it.
    Reject,
    /// It has been moved to another queue, which no client did.
    Moved,
    /// It goes back without having reached a consumer, so no delivery limit counts it and no retry delays it.
    Unseen,
}
