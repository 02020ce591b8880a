//! Makes a chunk of what a publisher sends.

use bytes::{BufMut, Bytes};

use super::{HAS_COMPRESSED, HAS_PREVIOUS, HAS_UNFILTERED, IS_COPY, IS_SEQUENCE, Item};
use crate::message::{Entries, Entry};

/// A chunk is closed at this size, so that a reader's credit stands for a bounded amount.
const FULL: usize = 256 * 1024;

#[derive(Default)]
pub struct ChunkBuilder {
    name: Box<[u8]>,
    flags: u8,
    previous: u64,
    messages: u32,
    items: u16,
    data: Vec<u8>,
    id_runs: Vec<(u64, u16)>,
    values: Vec<u8>,
    place_of_value: foldhash::HashMap<Box<[u8]>, u16>,
    /// Empty until an item has a value.
    value_places: Vec<u16>,
}

impl ChunkBuilder {
    /// `name` has at most 255 bytes. See [`Chunk::previous_id`](super::Chunk::previous_id).
    pub fn new(name: &[u8], previous_id: Option<u64>) -> Self {
        let flags = if previous_id.is_some() { HAS_PREVIOUS } else { 0 };
        Self { name: name.into(), flags, previous: previous_id.unwrap_or(0), ..Self::default() }
    }

    pub fn offset_to_store(name: &[u8], offset: u64) -> Self {
        Self::new(name, Some(offset))
    }

    pub fn sequence_to_store(name: &[u8], id: u64) -> Self {
        Self { flags: IS_SEQUENCE, ..Self::new(name, Some(id)) }
    }

    /// For items from another broker, which does not say what filter values they have.
    pub fn copy(name: &[u8]) -> Self {
        Self { flags: IS_COPY, ..Self::new(name, None) }
    }

    /// Makes room for about this many bytes.
    pub fn reserve(&mut self, bytes: usize) {
        self.data.reserve(bytes.min(FULL));
    }

    pub fn messages(&self) -> u32 {
        self.messages
    }

    pub fn size(&self) -> usize {
        self.data.len() + self.values.len()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.items == u16::MAX || self.size() >= FULL
    }

    /// It must have fewer than 65,535 items. A named publisher's ids must rise. An empty filter value is none.
    #[inline]
    pub fn add(&mut self, id: u64, filter_value: &[u8], item: Item<'_>) {
        self.data.extend_from_slice(item.encoded);
        if item.is_compressed() {
            self.flags |= HAS_COMPRESSED;
        }
        match self.id_runs.last_mut() {
            Some((first, count)) if id.wrapping_sub(*first) == u64::from(*count) => *count += 1,
            _ if self.name.is_empty() => {}
            _ => self.id_runs.push((id, 1)),
        }
        if filter_value.is_empty() {
            self.flags |= HAS_UNFILTERED;
        } else {
            self.add_value(filter_value);
        }
        self.messages += u32::from(item.messages);
        self.items += 1;
    }

    fn add_value(&mut self, value: &[u8]) {
        let place = self.place_of_value.get(value).copied().unwrap_or_else(|| {
            self.values.put_u16_le(value.len() as u16);
            self.values.extend_from_slice(value);
            let place = self.place_of_value.len() as u16 + 1;
            self.place_of_value.insert(value.into(), place);
            place
        });
        self.value_places.resize(self.items.into(), 0);
        self.value_places.push(place);
    }

    /// One entry, without an id as yet. Its messages will have `stream` as their routing key.
    pub fn finish(mut self, stream: &[u8]) -> Entries {
        let mut head = Vec::with_capacity(64 + self.name.len() + self.values.len());
        head.put_u32_le(self.messages);
        head.put_u16_le(self.items);
        head.put_u32_le(crc32fast::hash(&self.data));
        head.put_u8(self.flags);
        head.put_u64_le(self.previous);
        head.put_u8(self.name.len() as u8);
        head.extend_from_slice(&self.name);
        head.put_u32_le(10 * self.id_runs.len() as u32);
        for (first, count) in self.id_runs {
            head.put_u64_le(first);
            head.put_u16_le(count);
        }
        head.put_u32_le(self.values.len() as u32);
        head.extend_from_slice(&self.values);
        self.value_places.into_iter().for_each(|place| head.put_u16_le(place));
        // The journal counts a body by its length.
        self.data.shrink_to_fit();
        Entry::encode_chunk(stream, &head, &Bytes::from(self.data))
    }
}
