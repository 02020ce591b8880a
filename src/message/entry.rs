//! The form that a message has in a queue's page, in the log and in a segment: the same in all three,
//! so that moving between them is a copy and never a conversion.
//!
//! | Bytes | Field, little-endian |
//! | --- | --- |
//! | 4, 4 | Size of the whole entry; size of the body |
//! | 8, 8 | Id in its lane; stamp |
//! | 1, 1, 1, 1 | Flags and format; priority; sizes of the exchange and the routing key |
//! | 8, if flagged | Time to live |
//! | 4, if flagged | Deaths |
//! | 8, if flagged | Due time |
//! | 4 + n, if flagged | BCC keys |
//! | the rest | Exchange, routing key, properties, body |
//!
//! The [`Format`] says how the properties and the body are encoded. In its place the tag may say that the entry is a
//! [chunk](super::chunk) of many messages.

use std::num::NonZeroU64;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::format::Format;
use super::{Body, LARGE_BODY, Message, Stamp};

/// No id or total on a disk comes near this. Refusing those that do keeps sums of them from overflowing.
pub const MAX_COUNT: u64 = 1 << 60;
const HEADER: usize = 28;
const PERSISTENT: u8 = 1;
const HAS_TTL: u8 = 2;
const HAS_BCC: u8 = 4;
const HAS_DEATHS: u8 = 8;
const MOVED: u8 = 16;
const HAS_DUE: u8 = 32;
/// The top two bits of the flags are the format's tag.
const FORMAT_SHIFT: u8 = 6;
const CHUNK: u8 = 2;

/// One encoded message. A large body lies outside `bytes`, so that queues can share it.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    bytes: &'a [u8],
    large_body: Option<&'a Bytes>,
}

impl<'a> Entry<'a> {
    /// Appends `message` to `out`, without an id as yet. A large body is returned instead of being copied.
    pub fn encode(message: &Message<'_>, out: &mut Vec<u8>) -> Option<Bytes> {
        Self::encode_apart(message, out);
        let large_body = message.body.share();
        if large_body.is_none() {
            out.extend_from_slice(message.body.bytes());
        }
        large_body
    }

    /// Appends all but the body, whatever its size. The caller keeps that as the entry's large body.
    #[inline]
    pub fn encode_apart(message: &Message<'_>, out: &mut Vec<u8>) {
        let (start, body) = (out.len(), message.body.bytes());
        let flag = |set: bool, flag: u8| if set { flag } else { 0 };
        let mut header = [0; HEADER];
        header[4..8].copy_from_slice(&(body.len() as u32).to_le_bytes());
        header[24] = flag(message.persistent, PERSISTENT)
            | flag(message.ttl.is_some(), HAS_TTL)
            | flag(message.deaths > 0, HAS_DEATHS)
            | flag(message.moved, MOVED)
            | flag(message.due.is_some(), HAS_DUE)
            | flag(!message.bcc.is_empty(), HAS_BCC)
            | (message.format as u8) << FORMAT_SHIFT;
        header[25..].copy_from_slice(&[
            message.priority,
            message.exchange.len() as u8,
            message.routing_key.len() as u8,
        ]);
        out.extend_from_slice(&header);
        if let Some(ttl) = message.ttl {
            out.extend_from_slice(&ttl.to_le_bytes());
        }
        if message.deaths > 0 {
            out.extend_from_slice(&message.deaths.to_le_bytes());
        }
        if let Some(due) = message.due {
            out.extend_from_slice(&due.get().to_le_bytes());
        }
        if !message.bcc.is_empty() {
            out.extend_from_slice(&(message.bcc.len() as u32).to_le_bytes());
            out.extend_from_slice(message.bcc);
        }
        out.extend_from_slice(message.exchange);
        out.extend_from_slice(message.routing_key);
        out.extend_from_slice(message.properties);
        let size = (out.len() - start + body.len()) as u32;
        out[start..start + 4].copy_from_slice(&size.to_le_bytes());
    }

    /// Appends the entry at `earlier` in `out` once more, with another body. Neither body is large.
    #[inline]
    pub fn encode_like(earlier: Range<usize>, body: &[u8], out: &mut Vec<u8>) {
        let (start, body_size) = (out.len(), Entry::new(&out[earlier.clone()], None).body_size() as usize);
        out.extend_from_within(earlier.start..earlier.end - body_size);
        out.extend_from_slice(body);
        let sizes = (out.len() - start) as u64 | (body.len() as u64) << 32;
        out[start..start + 8].copy_from_slice(&sizes.to_le_bytes());
    }

    pub(super) fn encode_chunk(stream: &[u8], head: &[u8], data: &Bytes) -> Entries {
        let (body, mut bytes) = (Body::Shared(data), Vec::new());
        let parts = Message { routing_key: stream, properties: head, body, persistent: true, ..Message::default() };
        let large_body = Self::encode(&parts, &mut bytes);
        bytes[24] |= CHUNK << FORMAT_SHIFT;
        Entries::new(bytes.into(), large_body)
    }

    /// Views what one call of [`Entry::encode`] wrote and returned.
    pub fn new(bytes: &'a [u8], large_body: Option<&'a Bytes>) -> Self {
        Self { bytes, large_body }
    }

    /// Whether `bytes` are a sound entry that lacks only a body of this size.
    pub fn fits_body(bytes: &[u8], body_size: usize) -> bool {
        let no_body = Bytes::new();
        let entry = Entry::new(bytes, Some(&no_body));
        let fits = entry.body_size() as usize == body_size && entry.size() == bytes.len() + body_size;
        fits && entry.id() < MAX_COUNT && entry.is_sound()
    }

    /// Appends a copy under a new id and stamp, again without its large body.
    #[inline]
    pub fn copy_as(&self, id: u64, stamp: Stamp, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(self.bytes);
        Self::set_place(&mut out[start..], id, stamp);
    }

    #[inline]
    pub(super) fn set_place(encoded: &mut [u8], id: u64, stamp: Stamp) {
        encoded[8..16].copy_from_slice(&id.to_le_bytes());
        encoded[16..24].copy_from_slice(&stamp.0.to_le_bytes());
    }

    /// Appends the whole entry, as it is stored on disk.
    pub fn copy_whole(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.bytes);
        out.extend_from_slice(self.large_body.map_or(&[], |body| body));
    }

    #[inline]
    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        self.bytes.get(at..).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; N])
    }

    /// The size of the whole entry, body included.
    #[inline]
    pub fn size(&self) -> usize {
        u32::from_le_bytes(self.field(0)) as usize
    }

    /// How many bytes this entry takes among its neighbours.
    #[inline]
    pub fn span(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn body_size(&self) -> u32 {
        u32::from_le_bytes(self.field(4))
    }

    #[inline]
    pub fn id(&self) -> u64 {
        u64::from_le_bytes(self.field(8))
    }

    /// The id after its own, or after those of a chunk's messages.
    #[inline]
    pub fn end(&self) -> u64 {
        self.id() + self.messages().max(1)
    }

    /// One, unless it is a chunk.
    #[inline]
    pub fn messages(&self) -> u64 {
        if self.is_chunk() {
            u32::from_le_bytes(self.field(HEADER + usize::from(self.field::<1>(27)[0]))).into()
        } else {
            1
        }
    }

    #[inline]
    pub fn is_chunk(&self) -> bool {
        self.field::<1>(24)[0] >> FORMAT_SHIFT == CHUNK
    }

    #[inline]
    pub(super) fn chunk_parts(&self) -> Option<Message<'a>> {
        if self.is_chunk() { self.decode_as(Format::default()) } else { None }
    }

    fn is_sound(&self) -> bool {
        self.chunk_parts().map_or_else(|| self.decode().is_some(), |_| self.messages() > 0)
    }

    #[inline]
    pub fn stamp(&self) -> Stamp {
        Stamp(u64::from_le_bytes(self.field(16)))
    }

    #[inline]
    fn has(&self, flag: u8) -> bool {
        self.field::<1>(24)[0] & flag != 0
    }

    /// Whether both are known to have the same exchange and routing key, without decoding either.
    #[inline(always)]
    pub fn has_address_of(&self, other: &Self) -> bool {
        let [exchange, key] = self.field(26);
        let address = HEADER..HEADER + usize::from(exchange) + usize::from(key);
        let is_plain = |entry: &Self| !entry.has(HAS_TTL | HAS_DEATHS | HAS_DUE | HAS_BCC);
        is_plain(self)
            && is_plain(other)
            && other.field(26) == [exchange, key]
            && self.bytes.get(address.clone()) == other.bytes.get(address)
    }

    /// Whether an operator has moved it out of another queue.
    #[inline]
    pub fn is_redriven(&self) -> bool {
        self.has(MOVED) && !self.has(HAS_DEATHS)
    }

    #[inline]
    pub fn persistent(&self) -> bool {
        self.has(PERSISTENT)
    }

    #[inline]
    pub fn priority(&self) -> u8 {
        self.field::<1>(25)[0]
    }

    #[inline]
    pub fn ttl(&self) -> Option<u64> {
        self.has(HAS_TTL).then(|| u64::from_le_bytes(self.field(HEADER)))
    }

    pub fn large_body(&self) -> Option<&'a Bytes> {
        self.large_body
    }

    /// An empty one for a chunk.
    #[inline(always)]
    pub fn message(&self) -> Message<'a> {
        self.decode().unwrap_or_default()
    }

    #[inline(always)]
    fn decode(&self) -> Option<Message<'a>> {
        self.decode_as(Format::from_tag(self.field::<1>(24)[0] >> FORMAT_SHIFT)?)
    }

    #[inline(always)]
    fn decode_as(&self, format: Format) -> Option<Message<'a>> {
        let (header, mut rest) = self.bytes.split_first_chunk::<HEADER>()?;
        let (mut bcc, mut deaths, mut due): (&[u8], _, _) = (&[], 0, None);
        if self.has(HAS_TTL) {
            rest = rest.get(8..)?;
        }
        if self.has(HAS_DEATHS) {
            let (count, after) = rest.split_first_chunk()?;
            (deaths, rest) = (u32::from_le_bytes(*count), after);
        }
        if self.has(HAS_DUE) {
            let (time, after) = rest.split_first_chunk()?;
            (due, rest) = (NonZeroU64::new(u64::from_le_bytes(*time)), after);
        }
        if self.has(HAS_BCC) {
            let (size, after) = rest.split_first_chunk()?;
            (bcc, rest) = after.split_at_checked(u32::from_le_bytes(*size) as usize)?;
        }
        let (exchange, rest) = rest.split_at_checked(header[26].into())?;
        let (routing_key, rest) = rest.split_at_checked(header[27].into())?;
        let (properties, body) = match self.large_body {
            Some(body) => (rest, Body::Shared(body)),
            None => {
                let (properties, body) = rest.split_at(rest.len().checked_sub(self.body_size() as usize)?);
                (properties, Body::Borrowed(body))
            }
        };
        let (persistent, priority, ttl, moved) = (self.persistent(), self.priority(), self.ttl(), self.has(MOVED));
        Some(Message {
            format,
            exchange,
            routing_key,
            bcc,
            properties,
            body,
            persistent,
            priority,
            ttl,
            deaths,
            moved,
            due,
        })
    }
}

/// Entries side by side, in order of id: a page or a part of one. A large message is always alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entries {
    bytes: Bytes,
    large_body: Option<Bytes>,
}

impl Entries {
    pub fn new(bytes: Bytes, large_body: Option<Bytes>) -> Self {
        Self { bytes, large_body }
    }

    /// Copies entries, which come to about `bytes`, into as few runs as will hold them. Their ids mean nothing.
    pub fn gather<'a>(entries: impl Iterator<Item = Entry<'a>>, mut bytes: usize) -> Vec<Self> {
        let (mut runs, mut run) = (Vec::new(), Vec::new());
        for entry in entries {
            if entry.large_body.is_some() {
                runs.extend((!run.is_empty()).then(|| Self::new(std::mem::take(&mut run).into(), None)));
                runs.push(Self::new(Bytes::copy_from_slice(entry.bytes), entry.large_body.cloned()));
            } else {
                run.reserve_exact(std::mem::take(&mut bytes));
                run.extend_from_slice(entry.bytes);
            }
        }
        runs.extend((!run.is_empty()).then(|| Self::new(run.into(), None)));
        runs
    }

    /// Checks bytes that came from a disk: at least one entry, all whole, their ids rising.
    pub fn from_disk(bytes: Bytes) -> Option<Self> {
        let mut entries = Self { bytes, large_body: None };
        let (mut spanned, mut least) = (0, 0);
        for entry in entries.iter() {
            if !entry.is_sound() || !(least..MAX_COUNT).contains(&entry.id()) || entry.size() != entry.span() {
                return None;
            }
            (spanned, least) = (spanned + entry.span(), entry.end());
        }
        let first = entries.iter().next().filter(|_| spanned == entries.bytes.len())?;
        let body_size = first.body_size() as usize;
        if first.span() == spanned && body_size >= LARGE_BODY {
            entries.large_body = Some(entries.bytes.split_off(spanned - body_size));
        }
        Some(entries)
    }

    /// Checks one entry that came from a disk without its body, and joins the two.
    pub fn from_disk_apart(bytes: Bytes, body: Bytes) -> Option<Self> {
        Entry::fits_body(&bytes, body.len()).then_some(Self { bytes, large_body: Some(body) })
    }

    pub fn large_body(&self) -> Option<&Bytes> {
        self.large_body.as_ref()
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Entry<'_>> {
        self.iter_from(0)
    }

    /// Starts at `offset`, which is a sum of spans.
    #[inline]
    pub fn iter_from(&self, offset: usize) -> impl Iterator<Item = Entry<'_>> {
        let mut rest = self.bytes.get(offset..).unwrap_or_default();
        std::iter::from_fn(move || {
            let size = u32::from_le_bytes(*rest.first_chunk()?) as usize;
            let bytes;
            (bytes, rest) = rest.split_at(size.max(HEADER).min(rest.len()));
            Some(Entry { bytes, large_body: self.large_body.as_ref() })
        })
    }

    /// The entries that follow each other without a gap from the first of `ids`, and start within them.
    pub fn run_within(&self, mut ids: Range<u64>) -> impl Iterator<Item = Entry<'_>> {
        self.iter()
            .take_while(move |entry| !ids.is_empty() && std::mem::replace(&mut ids.start, entry.end()) == entry.id())
    }

    /// From the first id to after the last. It walks the entries.
    pub fn ids(&self) -> Range<u64> {
        self.iter().next().map_or(0, |first| first.id())..self.iter().last().map_or(0, |last| last.end())
    }

    /// The entries between two sums of spans.
    pub fn slice(&self, spans: Range<usize>) -> Self {
        Self { bytes: self.bytes.slice(spans), large_body: self.large_body.clone() }
    }

    /// A part of one of its entries' bodies, without a copy.
    pub fn share(&self, part: &[u8]) -> Bytes {
        self.large_body.as_ref().unwrap_or(&self.bytes).slice_ref(part)
    }

    /// A copy in which the stamps and the due times have been passed through these.
    pub fn with_times(&self, stamp: impl Fn(Stamp) -> Stamp, due: impl Fn(u64) -> u64) -> Self {
        let mut bytes = Vec::with_capacity(self.bytes.len());
        for entry in self.iter() {
            let at = HEADER + if entry.has(HAS_TTL) { 8 } else { 0 } + if entry.has(HAS_DEATHS) { 4 } else { 0 };
            let start = bytes.len();
            entry.copy_as(entry.id(), stamp(entry.stamp()), &mut bytes);
            if let Some(field) = bytes.get_mut(start + at..start + at + 8).filter(|_| entry.has(HAS_DUE)) {
                field.copy_from_slice(&due(u64::from_le_bytes(entry.field(at))).to_le_bytes());
            }
        }
        Self { bytes: bytes.into(), large_body: self.large_body.clone() }
    }

    /// The form on disk is these two, one after the other.
    pub fn parts(&self) -> [&[u8]; 2] {
        [&self.bytes, self.large_body.as_ref().map_or(&[], |body| body)]
    }

    pub fn size(&self) -> usize {
        self.parts().iter().map(|part| part.len()).sum()
    }
}
