//! A lane: messages with rising ids, in pages that are in RAM, in segments, or in both. No I/O happens here.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::ids::{IdSet, ReturnMap, Returns};
use super::segment::{PAGE_BYTES, PAGE_MESSAGES, Segment};
use crate::message::{Entries, Entry, Millis, Stamp};

/// What a page costs in RAM beyond its content.
const PAGE_OVERHEAD: usize = 256;
/// How many evictions pass over a page whose reader has yet to come for it. Otherwise a message larger than the
/// budget would be loaded and dropped for ever.
const SPARED_EVICTIONS: u8 = 100;
/// A tail that has gained this much becomes a page, which the log shares instead of copying it.
const WORTH_A_PAGE: usize = 16 * 1024;
/// In place of the size of settled messages, if it is not known exactly.
pub const UNKNOWN_SIZE: u64 = u64::MAX;

/// Names a lane within its queue. Persistent and transient messages never share a lane, so a restart drops the
/// transient ones without looking at them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LaneId(pub(super) u32);

impl LaneId {
    pub const fn new(priority: u8, durable: bool) -> Self {
        Self((priority as u32) << 1 | durable as u32)
    }

    /// Its entries are the ids that a queue has seen.
    pub const MESSAGE_IDS: Self = Self::numbered(0, true);
    /// Its entries are what consumers have added to messages of other lanes.
    pub const ANNOTATIONS: Self = Self::numbered(u16::MAX, true);
    /// Its entries are a stream's stored offsets, and its publishers' highest ids.
    pub const TRACKING: Self = Self::numbered(u16::MAX - 1, true);

    /// A lane with no priority, whose entries do not simply wait for a consumer. Its number says what it is for.
    pub const fn numbered(number: u16, durable: bool) -> Self {
        Self((number as u32 + 1) << 9 | durable as u32)
    }

    pub fn to_bits(self) -> u32 {
        self.0
    }

    pub fn from_bits(bits: u32) -> Self {
        Self(bits)
    }

    pub fn holds_messages(self) -> bool {
        ![Self::MESSAGE_IDS, Self::ANNOTATIONS, Self::TRACKING].contains(&self)
    }

    #[inline]
    pub fn number(self) -> Option<u16> {
        (self.0 >> 9).checked_sub(1).map(|number| number as u16)
    }

    pub fn priority(self) -> u8 {
        (self.0 >> 1) as u8
    }

    pub fn made_durable(self) -> Self {
        Self(self.0 | 1)
    }

    pub fn durable(self) -> bool {
        self.0 & 1 == 1
    }
}

/// All that is known about a lane's messages without reading them. A checkpoint stores exactly this.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LaneSummary {
    pub id: LaneId,
    /// The id that the next message will get.
    pub next: u64,
    pub last_stamp: Stamp,
    /// The messages that are not settled, and the size of their bodies.
    pub live: IdSet,
    pub live_bytes: u64,
    /// Whether that size is an estimate, because messages of unknown size were settled.
    pub estimated: bool,
    /// Messages before this id have been delivered before, or may have been.
    pub delivered: u64,
    /// Only in queues that count them.
    pub returns: ReturnMap,
    /// Whether any message may have a time to live of its own.
    pub expiring: bool,
}

pub enum Read {
    /// The entry that holds the id, and those after it in its page, settled or not.
    Page(Entries),
    /// It is on disk and has been requested.
    Loading,
    /// It is settled or was lost to damage, and so is everything before this id.
    GoneUntil(u64),
}

struct Page {
    end: u64,
    entries: Entries,
    cost: usize,
    /// The id last read and its offset, since the next read is rarely far behind it.
    bookmark: (u64, usize),
    spared_evictions: u8,
}

/// The page that is being filled.
#[derive(Default)]
struct Tail {
    bytes: Vec<u8>,
    first: u64,
    /// How many of the bytes have been handed to the log.
    logged: usize,
}

#[derive(Default)]
pub struct Lane {
    pub summary: LaneSummary,
    /// Ids from here to `next` are appended but not yet in the summary's set, which is updated once per batch.
    unlisted: u64,
    pub segments: VecDeque<Segment>,
    /// Every live message before this id is in a segment.
    pub written: u64,
    /// The pages in RAM, under their first ids. They are boxed since a tree has room for eleven, and most lanes have one.
    pages: BTreeMap<u64, Box<Page>>,
    pages_cost: usize,
    tail: Tail,
    last_read: u64,
    /// The id and stamp of the first live message, when it was last asked for.
    oldest: Option<(u64, Stamp)>,
    /// Appended entries that the log has yet to be given.
    pub unlogged: Vec<Entries>,
}

impl Lane {
    pub fn new(summary: LaneSummary, segments: VecDeque<Segment>) -> Self {
        let written = segments.back().map_or(0, |last| last.ids.end);
        Self { unlisted: summary.next, summary, segments, written, ..Self::default() }
    }

    pub fn memory(&self) -> usize {
        self.pages_cost + self.tail.bytes.capacity()
    }

    /// The part of its memory that other lanes may share.
    pub fn large_bodies(&self) -> impl Iterator<Item = &[u8]> {
        self.pages.values().map(|page| page.entries.parts()[1]).filter(|body| !body.is_empty())
    }

    /// Adds an entry under the next id. `coming` is how many bytes may follow at once, this entry included.
    #[inline(always)]
    pub fn append(&mut self, entry: &Entry<'_>, stamp: Stamp, coming: usize) {
        let (id, Tail { bytes, first, .. }) = (self.summary.next, &self.tail);
        let ends_page = id - first >= PAGE_MESSAGES || bytes.len() + entry.span() > PAGE_BYTES;
        let ends_page = ends_page || entry.large_body().is_some();
        if ends_page || bytes.is_empty() || bytes.capacity() - bytes.len() < entry.span() {
            self.make_room(entry, ends_page, coming);
        }
        entry.copy_as(id, stamp, &mut self.tail.bytes);
        self.summary.next += entry.messages().max(1);
        self.summary.last_stamp = stamp;
        self.summary.live_bytes += u64::from(entry.body_size());
        self.summary.expiring |= entry.ttl().is_some();
        if let Some(body) = entry.large_body() {
            self.seal(Some(body.clone()));
        }
    }

    #[inline(never)]
    fn make_room(&mut self, entry: &Entry<'_>, ends_page: bool, coming: usize) {
        let (id, span) = (self.summary.next, entry.span());
        if ends_page {
            self.seal(None);
        }
        let Tail { bytes, first, .. } = &mut self.tail;
        if bytes.is_empty() {
            *first = id;
        }
        if bytes.capacity() - bytes.len() < span {
            let room = (span * (PAGE_MESSAGES - (id - *first)) as usize).min(PAGE_BYTES - bytes.len());
            let wanted = if entry.large_body().is_some() { span } else { coming.max(bytes.len()) };
            bytes.reserve_exact(wanted.min(room).max(span));
        }
    }

    /// Moves `next` on to `id`, and returns the ids that are left out.
    pub fn skip_to(&mut self, id: u64) -> Range<u64> {
        let skipped = self.summary.next..id;
        if !skipped.is_empty() {
            self.seal(None);
            self.list();
            (self.summary.next, self.unlisted) = (id, id);
        }
        skipped
    }

    /// Puts back the next message, which the log has already.
    pub fn restore(&mut self, entry: &Entry<'_>, coming: usize) {
        self.append(entry, entry.stamp(), coming);
        self.tail.logged = self.tail.bytes.len();
        self.unlogged.clear();
    }

    /// Notes how often those of `ids` that are live have come back.
    pub fn set_returns(&mut self, ids: Range<u64>, returns: Returns) {
        self.list();
        let summary = &mut self.summary;
        summary.returns.set(ids.start..ids.end.min(summary.next), returns, &summary.live);
    }

    /// Brings the summary's set of ids up to date.
    #[inline]
    pub fn list(&mut self) {
        self.summary.live.insert(self.unlisted..self.summary.next);
        self.unlisted = self.summary.next;
    }

    /// Moves what the tail has gained to `unlogged`.
    pub fn log_tail(&mut self) {
        let Tail { bytes, logged, .. } = &mut self.tail;
        if self.summary.id.durable() && bytes.len() - *logged >= WORTH_A_PAGE {
            self.seal(None);
        } else if self.summary.id.durable() && *logged < bytes.len() {
            self.unlogged.push(Entries::new(Bytes::copy_from_slice(&bytes[*logged..]), None));
            *logged = bytes.len();
        }
    }

    /// Turns the tail into a page, which can be shared because it no longer changes.
    fn seal(&mut self, large_body: Option<Bytes>) {
        if self.tail.bytes.is_empty() {
            return;
        }
        let Tail { bytes, first, logged } = std::mem::take(&mut self.tail);
        let (size, spare) = (bytes.len(), bytes.capacity() - bytes.len());
        let entries = Entries::new(bytes.into(), large_body);
        if self.summary.id.durable() && logged < size {
            self.unlogged.push(entries.slice(logged..size));
        }
        self.add_page(first..self.summary.next, entries, spare);
    }

    pub fn add_page(&mut self, ids: Range<u64>, entries: Entries, spare: usize) {
        let cost = entries.size() + spare + PAGE_OVERHEAD;
        self.pages_cost += cost;
        let page = Page { end: ids.end, entries, cost, bookmark: (0, 0), spared_evictions: 0 };
        self.pages.insert(ids.start, page.into());
    }

    /// Takes in a page from disk, where pages may be cut differently than they were in RAM.
    pub fn add_loaded_page(&mut self, ids: Range<u64>, entries: Entries) {
        if self.summary.live.overlaps(ids.clone()) {
            self.drop_pages(ids.clone(), |_, _| true);
            self.add_page(ids.clone(), entries, 0);
            if let Some(page) = self.pages.get_mut(&ids.start).filter(|_| ids.contains(&self.last_read)) {
                page.spared_evictions = SPARED_EVICTIONS;
            }
        }
    }

    /// Of the pages that overlap `ids`, drops those that are `unwanted` given the live messages.
    fn drop_pages(&mut self, ids: Range<u64>, unwanted: impl Fn(&IdSet, Range<u64>) -> bool) {
        let mut before = ids.end;
        while let Some((&first, page)) = self.pages.range(..before).next_back()
            && page.end > ids.start
        {
            before = first;
            if unwanted(&self.summary.live, first..page.end) {
                self.pages_cost -= page.cost;
                self.pages.remove(&first);
            }
        }
        if self.pages.is_empty() {
            self.pages = BTreeMap::new();
        }
    }

    /// Also returns an id whose page should be fetched: this one, or the next that a reader will want.
    pub fn read(&mut self, id: u64) -> (Read, Option<u64>) {
        self.list();
        match self.next_live(id) {
            Some(live) if live == id => self.last_read = id,
            later => return (Read::GoneUntil(later.unwrap_or(self.summary.next)), None),
        }
        if id >= self.tail.first {
            self.seal(None);
        }
        let Some((_, page)) = self.pages.range_mut(..=id).next_back().filter(|(_, page)| id < page.end) else {
            return (Read::Loading, Some(id));
        };
        page.spared_evictions = 0;
        let start = if page.bookmark.0 <= id { page.bookmark.1 } else { 0 };
        let skipped = page.entries.iter_from(start).take_while(|entry| entry.end() <= id);
        page.bookmark = (id, start + skipped.map(|entry| entry.span()).sum::<usize>());
        let (entries, end) = (page.entries.slice(page.bookmark.1..page.entries.parts()[0].len()), page.end);
        let ahead =
            if end < self.written { self.next_live(end).filter(|&next| self.is_only_on_disk(next)) } else { None };
        (Read::Page(entries), ahead)
    }

    /// The messages from the first of `ids` on that one page in RAM has. Nothing is fetched.
    pub fn peek(&mut self, ids: Range<u64>) -> Option<Entries> {
        if ids.end > self.tail.first {
            self.seal(None);
        }
        let (_, page) = self.pages.range(..=ids.start).next_back()?;
        let offset = |id| page.entries.iter().take_while(|entry| entry.id() < id).map(|entry| entry.span()).sum();
        Some(offset(ids.start)..offset(ids.end))
            .filter(|bytes| !bytes.is_empty())
            .map(|bytes| page.entries.slice(bytes))
    }

    /// The page in RAM that holds `id` and those that follow it without a gap, until they come to `bytes`.
    pub fn share_pages(&mut self, mut id: u64, bytes: usize) -> Vec<Entries> {
        let (mut pages, mut size) = (Vec::new(), 0);
        while size < bytes {
            if id >= self.tail.first {
                self.seal(None);
            }
            let Some((_, page)) = self.pages.range(..=id).next_back().filter(|(_, page)| id < page.end) else { break };
            (id, size) = (page.end, size + page.cost);
            pages.push(page.entries.clone());
        }
        pages
    }

    /// The stamp of the queue's first message in this lane, unless that is only on disk.
    pub fn stamp_of_first(&mut self, id: u64) -> Option<Stamp> {
        if self.oldest.is_none_or(|(known, _)| known != id) {
            self.oldest = self.peek(id..id + 1).and_then(|entries| Some((id, entries.iter().next()?.stamp())));
        }
        self.oldest.map(|(_, stamp)| stamp)
    }

    fn next_live(&self, from: u64) -> Option<u64> {
        self.summary.live.within(from..u64::MAX).next().map(|ids| ids.start)
    }

    /// The first id after this one that is in RAM, or else the lane's end.
    pub fn next_in_memory(&self, id: u64) -> u64 {
        let after_pages = if self.tail.bytes.is_empty() { self.summary.next } else { self.tail.first };
        self.pages.range(id + 1..).next().map_or(after_pages, |(&first, _)| first)
    }

    pub fn is_only_on_disk(&self, id: u64) -> bool {
        let in_tail = !self.tail.bytes.is_empty() && id >= self.tail.first;
        !in_tail && self.pages.range(..=id).next_back().is_none_or(|(_, page)| page.end <= id)
    }

    /// Returns how many of the messages were live. `bytes` may be [`UNKNOWN_SIZE`].
    pub fn settle(&mut self, ids: Range<u64>, bytes: u64) -> u64 {
        self.list();
        let summary = &mut self.summary;
        let settled = summary.live.remove(ids.clone());
        if settled == 0 {
            return 0;
        }
        summary.estimated |= bytes == UNKNOWN_SIZE || bytes > 0 && settled < ids.end - ids.start;
        let bytes =
            if bytes == UNKNOWN_SIZE { summary.live_bytes / (summary.live.len() + settled) * settled } else { bytes };
        summary.live_bytes = summary.live_bytes.saturating_sub(bytes);
        if !summary.returns.is_empty() {
            summary.returns.forget(ids.clone(), &summary.live);
        }
        if summary.live.is_empty() {
            (summary.live_bytes, summary.estimated, summary.expiring) = (0, false, false);
        }
        if !self.tail.bytes.is_empty() && !summary.live.overlaps(self.tail.first..summary.next) {
            self.log_tail();
            self.tail = Tail::default();
        }
        self.drop_pages(ids, |live, page| !live.overlaps(page));
        settled
    }

    /// The pages that no segment holds yet. With them everything before `next` would be written.
    pub fn unwritten(&mut self) -> Vec<Entries> {
        self.seal(None);
        self.pages.range(self.written..).map(|(_, page)| page.entries.clone()).collect()
    }

    /// Drops the pages that can be read again, except for `keep` bytes from where the lane was last read.
    /// Returns whether a page was spared only because its reader is on the way.
    pub fn evict(&mut self, mut keep: usize) -> bool {
        let (mut freed, mut spared) = (0, false);
        self.pages.retain(|_, page| {
            let ahead = page.end > self.last_read;
            let needed = page.end > self.written || ahead && page.cost <= keep;
            let awaited = !needed && page.spared_evictions > 0;
            page.spared_evictions -= u8::from(awaited);
            spared |= awaited;
            keep = keep.saturating_sub(if ahead { page.cost } else { 0 });
            freed += if needed || awaited { 0 } else { page.cost };
            needed || awaited
        });
        self.pages_cost -= freed;
        spared
    }

    /// Drops every page from RAM, whether or not a segment holds it.
    pub fn forget_pages(&mut self) {
        (self.pages, self.pages_cost, self.tail) = Default::default();
    }

    /// The segment that holds `id`, or else the first after it.
    pub fn segment_from(&mut self, id: u64) -> Option<&mut Segment> {
        let index = self.segments.partition_point(|segment| segment.ids.end <= id);
        self.segments.get_mut(index)
    }

    /// An id that is not after the first message to arrive at `time` or later, and not far before it.
    pub fn seek(&self, time: Millis) -> u64 {
        let on_disk =
            self.segments.iter().rfind(|segment| segment.first_stamp.time() < time).map(|found| found.ids.start);
        let starts_before = |page: &Page| page.entries.iter().next().is_some_and(|first| first.stamp().time() < time);
        let in_memory = self.pages.iter().rfind(|(_, page)| starts_before(page)).map(|(&first, _)| first);
        on_disk.max(in_memory).unwrap_or(0)
    }
}
