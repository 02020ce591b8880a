//! Segment files: the pages of one lane, in order, each a block.
//!
//! A page's fields are its first id, the id after its last, its number of messages, and its queue and lane. A message
//! with a shared body is a page of its own, with 0 as the number: a [`Reference`], then the entry without its body.

use std::io::{self, ErrorKind};
use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};

use super::block;
use super::bodies::{self, Loaded};
use super::descriptors::Descriptor;
use super::disk::{File, Folder};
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
    /// The shared bodies that its pages refer to, and their size.
    pub bodies: IdSet,
    pub body_bytes: u64,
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

impl Segment {
    /// The disk space that it keeps in use.
    pub fn weight(&self) -> u64 {
        self.size + self.body_bytes
    }
}

/// A shared body's id, and where it was first written. Only the id lasts, since the body may be copied elsewhere.
#[derive(Clone, Copy, Debug)]
pub struct Reference {
    pub id: u64,
    pub segment: u64,
    pub offset: u64,
}

impl Reference {
    fn encode(self, out: &mut Vec<u8>) {
        [self.id, self.segment, self.offset].into_iter().for_each(|number| out.put_u64_le(number));
    }

    fn decode(input: &mut Bytes) -> Option<Self> {
        let mut number = || input.try_get_u64_le().ok();
        Some(Self { id: number()?, segment: number()?, offset: number()? })
    }
}

pub fn name(number: u64) -> String {
    format!("{number:016x}.seg")
}

pub fn number(name: &str) -> Option<u64> {
    u64::from_str_radix(name.strip_suffix(".seg")?, 16).ok().filter(|&number| self::name(number) == name)
}

/// Reads a segment's sound pages. A damaged one shows as a gap in the ids.
pub struct Reader<'a> {
    engine: &'a Engine,
    file: Box<dyn File>,
    segment: &'a Segment,
    pub offset: u64,
    /// The number of the segment that a gap is due to: this one, unless a shared body was damaged.
    pub at_fault: u64,
}

impl<'a> Reader<'a> {
    /// Starts at or before the page that holds `id`.
    pub fn open(engine: &'a Engine, segment: &'a Segment, id: u64) -> io::Result<Self> {
        let offset = if segment.bookmark.0 <= id { segment.bookmark.1 } else { 0 };
        let file = engine.disk.open(Folder::Segments, &name(segment.number))?;
        Ok(Self { engine, file, segment, offset, at_fault: segment.number })
    }

    /// The next page whose ids are `wanted`. The others are stepped over unread.
    pub fn next(&mut self, wanted: impl Fn(Range<u64>) -> bool) -> io::Result<Option<(Range<u64>, Entries)>> {
        let mut blocks = block::Reader::new(&*self.file, self.segment.salt, self.offset, self.segment.size)?;
        while let Some(header) = blocks.next_header()? {
            let [first, end, messages, ..] = header.fields;
            if !wanted(first..end) || first < self.segment.ids.start || self.segment.ids.end < end {
                continue;
            }
            let (mut payload, true) = blocks.payload(&header)? else { continue };
            let entries = if messages > 0 {
                Entries::from_disk(payload)
            } else {
                let reference = Reference::decode(&mut payload).filter(|to| self.segment.bodies.contains(to.id));
                match reference.map(|reference| bodies::load(self.engine, reference)).transpose()? {
                    Some(Loaded::Body(body)) => Entries::from_disk_apart(payload, body),
                    Some(Loaded::Damaged(segment)) => {
                        self.at_fault = segment;
                        None
                    }
                    Some(Loaded::Settled) | None => None,
                }
            };
            if let Some(entries) = entries.filter(|entries| entries.ids() == (first..end)) {
                self.offset = blocks.offset;
                return Ok(Some((first..end, entries)));
            }
        }
        Ok(None)
    }
}

/// Messages that could not be read, and the number of the segment that is at fault.
pub struct Missing {
    pub ids: IdSet,
    pub segment: u64,
}

/// Hands every sound page that holds a `live` message to `each`.
pub fn read_all(
    engine: &Engine,
    segment: &Segment,
    live: &IdSet,
    mut each: impl FnMut(&Entries) -> io::Result<()>,
) -> io::Result<Missing> {
    let mut missing: IdSet = live.within(segment.ids.clone()).collect();
    let mut reader = match Reader::open(engine, segment, 0) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Ok(Missing { ids: missing, segment: segment.number });
        }
        reader => reader?,
    };
    while let Some((ids, entries)) = reader.next(|ids| live.overlaps(ids))? {
        each(&entries)?;
        missing.remove(ids);
    }
    Ok(Missing { ids: missing, segment: reader.at_fault })
}

/// Packs messages into pages, and pages into segments.
pub struct Writer<'a> {
    engine: &'a Engine,
    queue: Id,
    lane: LaneId,
    /// Those written to so far. The first may have been there before.
    segments: Vec<Segment>,
    /// The last of them, under its number.
    file: Option<(u64, Descriptor)>,
    /// Files that are deleted unless the writer finishes.
    created: Vec<u64>,
    page: Page,
}

#[derive(Default)]
struct Page {
    /// Room for the header, then the payload.
    bytes: Vec<u8>,
    ids: Range<u64>,
    first_stamp: Stamp,
    messages: u64,
    /// The id and size of its shared body.
    body: Option<(u64, u64)>,
}

impl<'a> Writer<'a> {
    /// Carries on in `last` if it is given and has room.
    pub fn new(engine: &'a Engine, queue: Id, lane: LaneId, last: Option<Segment>) -> Self {
        let segments = last.into_iter().collect();
        Self { engine, queue, lane, segments, file: None, created: Vec::new(), page: Page::default() }
    }

    /// Adds those of `entries` that are `live`.
    pub fn add(&mut self, entries: &Entries, live: &IdSet) -> io::Result<()> {
        for entry in entries.iter().filter(|entry| live.contains(entry.id())) {
            let reference = match entry.large_body() {
                Some(body) if self.queue != bodies::SHELF => bodies::store(self.engine, body)?,
                _ => None,
            };
            let alone = reference.is_some() || entry.body_size() as usize >= LARGE_BODY;
            if alone || self.page.messages == PAGE_MESSAGES || self.page.bytes.len() + entry.size() > PAGE_BYTES {
                self.end_page()?;
            }
            self.page.push(&entry, reference);
            if alone {
                self.end_page()?;
            }
        }
        Ok(())
    }

    fn end_page(&mut self) -> io::Result<()> {
        if self.page.messages == 0 {
            return Ok(());
        }
        let Engine { disk, reserve, descriptors, sizes, .. } = self.engine;
        reserve.admit(&**disk, self.page.bytes.len() as u64)?;
        let mut segment = match self.segments.pop_if(|last| last.weight() < sizes.segment) {
            Some(last) => last,
            None => self.new_segment()?,
        };
        let (_, descriptor) = match &self.file {
            Some(open) => open,
            None => self.file.insert(match descriptors.take(segment.number) {
                Some(kept) => (segment.number, kept),
                None => (segment.number, Descriptor::new(disk.open(Folder::Segments, &name(segment.number))?)),
            }),
        };
        let Page { bytes, ids, messages, body, .. } = &mut self.page;
        let fields = [ids.start, ids.end, if body.is_some() { 0 } else { *messages }, self.queue, self.lane.0.into()];
        let header = block::header(segment.salt, fields, [&bytes[block::HEADER..]]);
        bytes[..block::HEADER].copy_from_slice(&header);
        descriptor.file.write(bytes, segment.size)?;
        segment.size += bytes.len() as u64;
        segment.messages += std::mem::take(messages);
        segment.ids.end = ids.end;
        if let Some((id, size)) = body.take() {
            segment.bodies.insert(id..id + 1);
            segment.body_bytes += size;
        }
        self.segments.push(segment);
        bytes.clear();
        Ok(())
    }

    fn new_segment(&mut self) -> io::Result<Segment> {
        self.leave_file()?;
        let (number, salt) = (self.engine.new_segment_number(), self.engine.disk.new_salt()?);
        self.created.push(number);
        self.file = Some((number, Descriptor::new(self.engine.disk.create(Folder::Segments, &name(number))?)));
        let (ids, first_stamp) = (self.page.ids.clone(), self.page.first_stamp);
        Ok(Segment { number, salt, ids, first_stamp, open: true, ..Segment::default() })
    }

    /// A transient lane's segment is never synced, and so is simply closed.
    fn leave_file(&mut self) -> io::Result<()> {
        let open = self.file.take().filter(|_| self.lane.durable());
        open.map_or(Ok(()), |(number, descriptor)| self.engine.descriptors.keep(number, descriptor))
    }

    /// The segments as they now stand, not yet synced.
    pub fn finish(mut self) -> io::Result<Vec<Segment>> {
        self.end_page()?;
        self.leave_file()?;
        self.created.clear();
        Ok(std::mem::take(&mut self.segments))
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        // The writes before this writer's still need their sync.
        self.file.take_if(|(_, descriptor)| !descriptor.was_kept());
        _ = self.leave_file();
        for &number in &self.created {
            if remove(self.engine, number).is_err() {
                self.engine.changes.lock().settled.push(number);
            }
        }
    }
}

/// Closes the file too, or its space would not come back.
pub fn remove(engine: &Engine, number: u64) -> io::Result<()> {
    drop(engine.descriptors.take(number));
    engine.disk.remove(Folder::Segments, &name(number))
}

impl Page {
    fn push(&mut self, entry: &Entry<'_>, reference: Option<Reference>) {
        if self.messages == 0 {
            self.bytes.resize(block::HEADER, 0);
            (self.ids.start, self.first_stamp) = (entry.id(), entry.stamp());
        }
        match reference {
            Some(reference) => {
                reference.encode(&mut self.bytes);
                entry.copy_as(entry.id(), entry.stamp(), &mut self.bytes);
                self.body = Some((reference.id, entry.body_size().into()));
            }
            None => entry.copy_whole(&mut self.bytes),
        }
        self.ids.end = entry.id() + 1;
        self.messages += 1;
    }
}
