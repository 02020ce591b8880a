//! The message and the field table. Nothing here does I/O.

mod entry;
pub(crate) mod json;
mod properties;
mod stamp;
mod table;
#[cfg(test)]
pub(crate) mod tests;
mod time;

use std::num::NonZeroU64;

use bytes::Bytes;

pub use entry::{Entries, Entry, MAX_COUNT};
pub use properties::Properties;
pub use stamp::Stamp;
pub use table::{MAX_NESTING, RawTable, RawValue, Table, Value};
pub use time::{Clock, Millis, StoredTime};

/// From this size on a body is shared between queues and sockets instead of being copied.
pub const LARGE_BODY: usize = 32 * 1024;

/// A message as it is published or delivered, borrowed from a socket's buffer or a queue's page.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Message<'a> {
    /// At most 255 bytes, like the routing key.
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    /// The items of the `BCC` header, which route the message but are never delivered.
    pub bcc: &'a [u8],
    /// In wire form, and known to be well formed.
    pub properties: &'a [u8],
    pub body: Body<'a>,
    pub persistent: bool,
    pub priority: u8,
    /// The `expiration` property, in milliseconds.
    pub ttl: Option<u64>,
    /// How many leading items of `x-death` date from after the client published it. Only those can show a cycle.
    pub deaths: u32,
    /// Whether the broker has brought it from another queue, so that it is no publisher's repeat.
    pub moved: bool,
    /// For a delayed message on its way from one lane to the next.
    pub due: Option<NonZeroU64>,
}

impl<'a> Message<'a> {
    pub fn header(&self, name: &str) -> Option<RawValue<'a>> {
        Properties::decode(self.properties)?.headers?.get(name.as_bytes())
    }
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

/// Writes a short string. Callers keep to 255 bytes; a longer one is cut so that the frame stays readable.
#[inline]
pub(crate) fn put_short(out: &mut Vec<u8>, bytes: &[u8]) {
    let bytes = &bytes[..bytes.len().min(255)];
    out.push(bytes.len() as u8);
    out.extend_from_slice(bytes);
}

/// Writes whatever `content` adds, after its length as four bytes.
pub(crate) fn put_long(out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    let at = out.len();
    out.extend_from_slice(&[0; 4]);
    content(out);
    let length = (out.len() - at - 4) as u32;
    out[at..at + 4].copy_from_slice(&length.to_be_bytes());
}

/// A parser's result. Callers know what they were reading, so the error needs no detail.
pub(crate) type Parsed<'a, T> = nom::IResult<&'a [u8], T, ()>;

#[inline]
pub(crate) fn short(input: &[u8]) -> Parsed<'_, &[u8]> {
    let (input, length) = nom::number::complete::u8(input)?;
    take(input, length.into())
}

#[inline]
pub(crate) fn long(input: &[u8]) -> Parsed<'_, &[u8]> {
    let (input, length) = nom::number::complete::be_u32(input)?;
    take(input, length as usize)
}

#[inline]
fn take(input: &[u8], length: usize) -> Parsed<'_, &[u8]> {
    input.split_at_checked(length).map(|(taken, rest)| (rest, taken)).ok_or(nom::Err::Error(()))
}
