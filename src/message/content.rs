//! A message and its body, borrowed from where they lie.

use std::num::NonZeroU64;

use bytes::Bytes;

use super::format::Format;

/// From this size on a body is shared between queues and sockets instead of being copied.
pub const LARGE_BODY: usize = 32 * 1024;

/// A message as it is published or delivered, borrowed from a socket's buffer or a queue's page.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Message<'a> {
    pub format: Format,
    /// At most 255 bytes, like the routing key.
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    /// The items of the `BCC` header, which route the message but are never delivered.
    pub bcc: &'a [u8],
    /// In wire form, and known to be well formed. In AMQP 1.0 they are all that comes before `body`.
    pub properties: &'a [u8],
    pub body: Body<'a>,
    pub persistent: bool,
    pub priority: u8,
    /// The `expiration` property or the header's `ttl`, in milliseconds.
    pub ttl: Option<u64>,
    /// How many leading items of `x-death` or `x-opt-deaths` date from after the client published it. Only those can show a cycle.
    pub deaths: u32,
    /// Whether the broker has brought it from another queue, so that it is no publisher's repeat.
    pub moved: bool,
    /// For a delayed message on its way from one lane to the next.
    pub due: Option<NonZeroU64>,
}

#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    Borrowed(&'a [u8]),
    Shared(&'a Bytes),
}

impl<'a> Body<'a> {
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }

    /// A reference to the body that outlives its buffer, if it is large enough to be worth one.
    pub fn share(self) -> Option<Bytes> {
        (self.bytes().len() >= LARGE_BODY).then(|| self.to_bytes())
    }

    pub fn to_bytes(self) -> Bytes {
        match self {
            Self::Borrowed(bytes) => Bytes::copy_from_slice(bytes),
            Self::Shared(bytes) => bytes.clone(),
        }
    }
}

impl Default for Body<'_> {
    fn default() -> Self {
        Self::Borrowed(&[])
    }
}

impl PartialEq for Body<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.bytes() == other.bytes()
    }
}
