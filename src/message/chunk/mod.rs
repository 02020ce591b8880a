//! A chunk of the stream protocol: many messages in one entry, stored as they go to the socket.
//!
//! The entry takes an id for each message. Its body is the [items](Item), and its properties are these:
//!
//! | Bytes | Field, little-endian |
//! | --- | --- |
//! | 4, 2, 4 | Numbers of messages and of items; the body's CRC-32 |
//! | 1, 8 | Flags; the publishing id that has to come before it, if flagged |
//! | 1 + n | The publisher's name |
//! | 4 + n | If it has one, the items' publishing ids, in runs: the first (8) and their number (2) |
//! | 4 + n | The filter values, each once (2 + n) |
//! | the rest | If there are any, each item's place among them (2), counted from 1 |
//!
//! A chunk without messages is never stored. In place of that id it carries an offset or a publisher's highest id, to
//! be stored under its name.

mod builder;
mod item;
#[cfg(test)]
mod tests;
mod unpack;

use bytes::{Buf, Bytes};

use super::{Entry, Millis};

pub use builder::ChunkBuilder;
pub use item::Item;
pub use unpack::{MAX_UNCOMPRESSED, UNREADABLE, Unpacked, each_message};

/// The header or annotation with a message's filter value.
pub const FILTER_VALUE: &str = "x-stream-filter-value";

const HAS_COMPRESSED: u8 = 1;
const HAS_UNFILTERED: u8 = 2;
const HAS_PREVIOUS: u8 = 4;
const IS_SEQUENCE: u8 = 8;
const IS_COPY: u8 = 16;

#[derive(Clone, Copy, Debug)]
pub struct Chunk<'a> {
    pub stream: &'a [u8],
    pub messages: u32,
    pub item_count: u16,
    pub crc: u32,
    flags: u8,
    previous: u64,
    /// Empty for a publisher that is not deduplicated.
    pub name: &'a [u8],
    ids: &'a [u8],
    values: &'a [u8],
    value_places: &'a [u8],
    pub data: &'a [u8],
}

/// A chunk as a reader gets it.
#[derive(Debug)]
pub struct Outgoing {
    pub first: u64,
    pub messages: u32,
    pub item_count: u16,
    pub crc: u32,
    pub time: Millis,
    pub data: Bytes,
}

/// Neighbouring items of a chunk.
#[derive(Debug, PartialEq)]
pub struct Excerpt<'a> {
    /// How many of the chunk's messages come before them.
    pub skipped: u32,
    pub messages: u32,
    pub item_count: u16,
    pub crc: u32,
    pub data: &'a [u8],
}

impl<'a> Entry<'a> {
    /// It takes the same time whatever the chunk's size.
    #[inline]
    pub fn chunk(&self) -> Option<Chunk<'a>> {
        self.chunk_parts().and_then(|parts| Chunk::decode(parts.routing_key, parts.properties, parts.body.bytes()))
    }
}

impl<'a> Chunk<'a> {
    fn decode(stream: &'a [u8], mut head: &'a [u8], data: &'a [u8]) -> Option<Self> {
        let (messages, item_count) = (head.try_get_u32_le().ok()?, head.try_get_u16_le().ok()?);
        let (crc, flags, previous) =
            (head.try_get_u32_le().ok()?, head.try_get_u8().ok()?, head.try_get_u64_le().ok()?);
        let mut sized = |width| {
            let size = head.try_get_uint_le(width).ok()?;
            head.split_off(..size as usize)
        };
        let (name, ids, values) = (sized(1)?, sized(4)?, sized(4)?);
        Some(Self { stream, messages, item_count, crc, flags, previous, name, ids, values, value_places: head, data })
    }

    pub fn items(&self) -> impl Iterator<Item = Item<'a>> + use<'a> {
        let mut rest = self.data;
        std::iter::from_fn(move || Item::take(&mut rest))
    }

    pub fn has_compressed(&self) -> bool {
        self.flags & HAS_COMPRESSED != 0
    }

    /// Whether any item lacks a filter value.
    fn has_unfiltered(&self) -> bool {
        self.flags & HAS_UNFILTERED != 0
    }

    fn filter_values(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut rest = self.values;
        std::iter::from_fn(move || {
            let size = rest.try_get_u16_le().ok()?;
            rest.split_off(..size.into())
        })
    }

    /// Each item, with its filter value or else an empty one.
    fn items_with_values(&self) -> impl Iterator<Item = (Item<'a>, &'a [u8])> + use<'a> {
        let (values, mut places) = (Vec::from_iter(self.filter_values()), self.value_places);
        self.items().map(move |item| {
            let place = places.try_get_u16_le().ok().and_then(|place| place.checked_sub(1));
            (item, place.and_then(|place| values.get(usize::from(place)).copied()).unwrap_or_default())
        })
    }

    pub fn whole(&self) -> Excerpt<'a> {
        Excerpt { skipped: 0, messages: self.messages, item_count: self.item_count, crc: self.crc, data: self.data }
    }

    /// From the first item with a wanted filter value to the last. Those between stay, since offsets have no gaps.
    pub fn trimmed(&self, is_wanted: impl Fn(&[u8]) -> bool) -> Option<Excerpt<'a>> {
        let wanted = self.filter_values().chain(self.has_unfiltered().then_some(&[][..])).map(&is_wanted);
        match wanted.fold((false, true), |(any, all), one| (any || one, all && one)) {
            (_, all) if all || self.is_copy() => return Some(self.whole()),
            (false, _) => return None,
            _ => {}
        }
        // Each place is in messages, items and bytes.
        let (mut place, mut start, mut end) = ((0, 0, 0), None, (0, 0, 0));
        for (item, value) in self.items_with_values().take(self.item_count.into()) {
            let next = (place.0 + u32::from(item.messages), place.1 + 1, place.2 + item.encoded.len());
            if is_wanted(value) {
                (start, end) = (start.or(Some(place)), next);
            }
            place = next;
        }
        let (skipped, items, bytes) = start?;
        let data = &self.data[bytes..end.2];
        Some(Excerpt {
            skipped,
            messages: end.0 - skipped,
            item_count: end.1 - items,
            crc: crc32fast::hash(data),
            data,
        })
    }

    fn id_runs(&self) -> impl DoubleEndedIterator<Item = std::ops::RangeInclusive<u64>> + use<'a> {
        self.ids.chunks_exact(10).map(|mut run| {
            let first = run.get_u64_le();
            first..=first.saturating_add(u64::from(run.get_u16_le()).saturating_sub(1))
        })
    }

    /// The first and the last, if its publisher has a name. They rise.
    pub fn publishing_ids(&self) -> Option<(u64, u64)> {
        Some((*self.id_runs().next()?.start(), *self.id_runs().next_back()?.end()))
    }

    /// The highest id that its publisher had sent before it. If the stream lacks that, it would never take it after this.
    pub fn previous_id(&self) -> Option<u64> {
        (self.flags & HAS_PREVIOUS != 0).then_some(self.previous)
    }

    /// The offset that it carries in place of messages.
    pub fn offset_to_store(&self) -> Option<u64> {
        (self.messages == 0 && self.flags & IS_SEQUENCE == 0).then_some(self.previous)
    }

    pub fn sequence_to_store(&self) -> Option<u64> {
        (self.flags & IS_SEQUENCE != 0).then_some(self.previous)
    }

    /// Whether it comes from another broker, which does not say what filter values its items have.
    fn is_copy(&self) -> bool {
        self.flags & IS_COPY != 0
    }

    /// The same without the items up to that publishing id.
    pub fn after(&self, id: u64) -> ChunkBuilder {
        let mut builder = if self.is_copy() {
            ChunkBuilder::copy(self.name)
        } else {
            ChunkBuilder::new(self.name, self.previous_id())
        };
        for (own, (item, value)) in self.id_runs().flatten().zip(self.items_with_values()).filter(|(own, _)| *own > id)
        {
            builder.add(own, value, item);
        }
        builder
    }
}
