//! Segment files: the pages of one lane, in order, each a block.
//!
//! A page's fields are its first id, the id after its last, its number of messages, and its queue and lane.

use std::io::{self, ErrorKind};
use std::ops::Range;

use super::block;
use super::disk::{Disk, File, Folder};
use super::engine::Engine;
use super::{Id, IdSet, LaneId};
use crate::message::{Entries, Entry, LARGE_BODY, Stamp};

/// A page ends at either of these. They bound what damage costs, and the walk to a message within its page.
pub const PAGE_BYTES: usize = 120 * 1024;
pub const PAGE_MESSAGES: u64 = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Segment {
    pub number: u64,
    pub salt: u32,
    pub ids: Range<u64>,
    pub first_stamp: Stamp,
    pub messages: u64,
    pub size: u64,
    /// How much of the file is known to be on disk.
    pub synced: u64,
    /// Whether pages may still be added.
    pub open: bool,
    /// A sync has failed, so the file must be copied before a checkpoint can rely on it.
    pub suspect: bool,
    /// How many of its messages were unsettled at the last collection.
    pub live_before: u64,
    /// An id, and an offset before which no page holds that id or a later one: where the last read ended.
    pub bookmark: (u64, u64),
}

pub fn name(number: u64) -> String {
    format!("{number:016x}.seg")
}

pub fn number(name: &str) -> Option<u64> {
    u64::from_str_radix(name.strip_suffix(".seg")?, 16).ok().filter(|&number| self::name(number) == name)
}

/// Reads a segment's sound pages. A damaged one shows as a gap in the ids.
pub struct Reader {
    file: Box<dyn File>,
    segment: Segment,
    pub offset: u64,
}

impl Reader {
    /// Starts at or before the page that holds `id`.
    pub fn open(disk: &dyn Disk, segment: &Segment, id: u64) -> io::Result<Self> {
        let offset = if segment.bookmark.0 <= id { segment.bookmark.1 } else { 0 };
        Ok(Self { file: disk.open(Folder::Segments, &name(segment.number))?, segment: segment.clone(), offset })
    }

    /// The next page whose ids are `wanted`. The others are stepped over unread.
    pub fn next(&mut self, wanted: impl Fn(Range<u64>) -> bool) -> io::Result<Option<(Range<u64>, Entries)>> {
        let mut blocks = block::Reader::new(&*self.file, self.segment.salt, self.offset, self.segment.size)?;
        while let Some(header) = blocks.next_header()? {
            let [first, end, ..] = header.fields;
            if wanted(first..end)
                && let (payload, true) = blocks.payload(&header)?
                && let Some(entries) = Entries::from_disk(payload)
                && entries.ids() == (first..end)
                && (self.segment.ids.start <= first && end <= self.segment.ids.end)
            {
                self.offset = blocks.offset;
                return Ok(Some((first..end, entries)));
            }
        }
        Ok(None)
    }
}

/// Hands every sound page that holds a `live` message to `each`, and returns the messages that were not found.
pub fn read_all(
    disk: &dyn Disk,
    segment: &Segment,
    live: &IdSet,
    mut each: impl FnMut(&Entries) -> io::Result<()>,
) -> io::Result<IdSet> {
    let mut missing: IdSet = live.within(segment.ids.clone()).collect();
    let mut reader = match Reader::open(disk, segment, 0) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(missing),
        reader => reader?,
    };
    while let Some((ids, entries)) = reader.next(|ids| live.overlaps(ids))? {
        each(&entries)?;
        missing.remove(ids);
    }
    Ok(missing)
}

/// Packs messages into pages, and pages into segments.
pub struct Writer<'a> {
    engine: &'a Engine,
    owner: [u64; 2],
    /// Those written to so far. The first may have been there before.
    segments: Vec<Segment>,
    file: Option<Box<dyn File>>,
    /// Files that are deleted unless the writer finishes.
    created: Vec<u64>,
    page: Page,
}

#[derive(Default)]
struct Page {
    /// Room for the header, then the entries.
    bytes: Vec<u8>,
    ids: Range<u64>,
    first_stamp: Stamp,
    messages: u64,
}

impl<'a> Writer<'a> {
    /// Carries on in `last` if it is given and has room.
    pub fn new(engine: &'a Engine, queue: Id, lane: LaneId, last: Option<Segment>) -> Self {
        let (owner, segments) = ([queue, lane.0.into()], last.into_iter().collect());
        Self { engine, owner, segments, file: None, created: Vec::new(), page: Page::default() }
    }

    /// Adds those of `entries` that are `live`.
    pub fn add(&mut self, entries: &Entries, live: &IdSet) -> io::Result<()> {
        for entry in entries.iter().filter(|entry| live.contains(entry.id())) {
            let alone = entry.body_size() as usize >= LARGE_BODY;
            if alone || self.page.messages == PAGE_MESSAGES || self.page.bytes.len() + entry.size() > PAGE_BYTES {
                self.end_page()?;
            }
            self.page.push(&entry);
            if alone {
                self.end_page()?;
            }
        }
        Ok(())
    }

    fn end_page(&mut self) -> io::Result<()> {
        let Page { bytes, ids, first_stamp, messages } = &mut self.page;
        if *messages == 0 {
            return Ok(());
        }
        let disk = &*self.engine.disk;
        self.engine.reserve.admit(disk, bytes.len() as u64)?;
        let mut segment = match self.segments.pop_if(|last| last.size < self.engine.sizes.segment) {
            Some(last) => last,
            None => {
                let (number, salt) = (self.engine.new_segment_number(), disk.new_salt()?);
                self.created.push(number);
                self.file = Some(disk.create(Folder::Segments, &name(number))?);
                Segment { number, salt, ids: ids.clone(), first_stamp: *first_stamp, open: true, ..Segment::default() }
            }
        };
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(disk.open(Folder::Segments, &name(segment.number))?),
        };
        let fields = [ids.start, ids.end, *messages, self.owner[0], self.owner[1]];
        let header = block::header(segment.salt, fields, [&bytes[block::HEADER..]]);
        bytes[..block::HEADER].copy_from_slice(&header);
        file.write(bytes, segment.size)?;
        segment.size += bytes.len() as u64;
        segment.messages += std::mem::take(messages);
        segment.ids.end = ids.end;
        self.segments.push(segment);
        bytes.clear();
        Ok(())
    }

    /// The segments as they now stand, not yet synced.
    pub fn finish(mut self) -> io::Result<Vec<Segment>> {
        self.end_page()?;
        self.created.clear();
        Ok(std::mem::take(&mut self.segments))
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        for &number in &self.created {
            if self.engine.disk.remove(Folder::Segments, &name(number)).is_err() {
                self.engine.changes.lock().settled.push(number);
            }
        }
    }
}

impl Page {
    fn push(&mut self, entry: &Entry<'_>) {
        if self.messages == 0 {
            self.bytes.resize(block::HEADER, 0);
            (self.ids.start, self.first_stamp) = (entry.id(), entry.stamp());
        }
        entry.copy_whole(&mut self.bytes);
        self.ids.end = entry.id() + 1;
        self.messages += 1;
    }
}
