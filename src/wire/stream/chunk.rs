//! Messages as they are published, and as they are delivered.

use super::field::{Field, take_string};
use super::frame::{key, put_start};
use crate::message::chunk::Item;

/// The first byte of a chunk: the magic number 5, and the version 0.
const MAGIC: u8 = 0x50;

/// The items of a publish frame, which are known to be whole.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Published<'a, const HAS_FILTERS: bool> {
    pub count: u32,
    pub encoded: &'a [u8],
}

impl<'a, const HAS_FILTERS: bool> Published<'a, HAS_FILTERS> {
    #[inline]
    fn take_one(input: &mut &'a [u8]) -> Option<(u64, &'a [u8], Item<'a>)> {
        Some((u64::take(input)?, if HAS_FILTERS { take_string(input)? } else { &[] }, Item::take(input)?))
    }

    /// Each with its publishing id and its filter value, which is empty if it has none.
    #[inline]
    pub fn items(mut self) -> impl Iterator<Item = (u64, &'a [u8], Item<'a>)> {
        std::iter::from_fn(move || Self::take_one(&mut self.encoded))
    }
}

impl<'a, const HAS_FILTERS: bool> Field<'a> for Published<'a, HAS_FILTERS> {
    /// It takes the rest of the frame, so that no message behind a wrong count goes unnoticed.
    fn take(input: &mut &'a [u8]) -> Option<Self> {
        let (count, encoded) = (u32::take(input)?, *input);
        (0..count).try_for_each(|_| Self::take_one(input).map(drop))?;
        input.is_empty().then_some(Self { count, encoded })
    }

    fn put(&self, out: &mut Vec<u8>) {
        self.count.put(out);
        out.extend_from_slice(self.encoded);
    }
}

/// What comes before a delivered chunk's items.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ChunkHeader {
    pub items: u16,
    pub messages: u32,
    /// In milliseconds since 1970.
    pub time: u64,
    pub first: u64,
    /// These two are of the items.
    pub crc: u32,
    pub size: u32,
}

impl ChunkHeader {
    /// Starts a deliver frame, to which the caller appends the items. With `committed` it has version 2.
    pub fn put_delivery(&self, out: &mut Vec<u8>, subscription: u8, committed: Option<u64>) {
        put_start(out, (key::DELIVER, 1 + u16::from(committed.is_some())), self.size as usize, |out| {
            subscription.put(out);
            committed.inspect(|offset| offset.put(out));
            self.put(out);
        });
    }
}

/// Its type is always that of messages, and its epoch 1. It has no trailer and no Bloom filter.
impl Field<'_> for ChunkHeader {
    fn take(input: &mut &[u8]) -> Option<Self> {
        let (MAGIC, 0u8, items, messages) = Field::take(input)? else { return None };
        let (time, _epoch, first): (_, u64, _) = Field::take(input)?;
        let (crc, size, _sizes_of_what_is_not_sent): (_, _, u64) = Field::take(input)?;
        Some(Self { items, messages, time, first, crc, size })
    }

    fn put(&self, out: &mut Vec<u8>) {
        let Self { items, messages, time, first, crc, size } = *self;
        ((MAGIC, 0u8, items, messages), (time, 1u64, first), (crc, size, 0u64)).put(out);
    }
}
