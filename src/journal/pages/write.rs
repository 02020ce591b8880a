//! Writes pages to segments.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::shared;
use crate::journal::block;
use crate::journal::descriptors::Descriptor;
use crate::journal::disk::Folder;
use crate::journal::engine::Engine;
use crate::journal::format::Id;
use crate::journal::ids::IdSet;
use crate::journal::lane::{Lane, LaneId};
use crate::journal::queue_store::{QueueStore, SHARED_BODIES};
use crate::journal::segment::{self, PAGE_BYTES, PAGE_MESSAGES, Reference, Segment};
use crate::message::{Entries, Entry, LARGE_BODY, Stamp};

/// A lane's messages that no segment holds, taken under the lock to be written without it.
pub struct Unwritten {
    pub lane: LaneId,
    pub pages: Vec<Entries>,
    pub live: IdSet,
    end: u64,
    last_segment: Option<Segment>,
}

impl Unwritten {
    /// The queue store's `writing` lock must be held from here to the end of `write`.
    pub fn take(lane: &mut Lane) -> Self {
        let end = lane.summary.next;
        Self {
            lane: lane.summary.id,
            pages: lane.unwritten(),
            live: lane.summary.live.within(lane.written..end).collect(),
            end,
            last_segment: lane.segments.back().filter(|last| last.open).cloned(),
        }
    }

    pub fn write(self, engine: &Engine, queue_store: &Arc<QueueStore>) -> io::Result<()> {
        // Storing a shared body comes through here again.
        let _referring = engine.bodies.referring.read_recursive();
        let mut writer = Writer::new(engine, queue_store.id, self.lane, self.last_segment);
        let added = self.pages.iter().try_for_each(|page| writer.add(page, &self.live));
        let result = added.and_then(|()| writer.finish());
        let mut lanes = queue_store.lock(engine);
        let lane = lanes.contents.lane_or_new(self.lane);
        let segments = result.inspect_err(|_| lane.segments.iter_mut().for_each(|segment| segment.open = false))?;
        for new in segments {
            match lane.segments.back_mut().filter(|last| last.number == new.number) {
                // Other fields may have changed meanwhile.
                Some(last) => {
                    (last.ids, last.messages, last.size) = (new.ids, new.messages, new.size);
                    (last.bodies, last.body_bytes) = (new.bodies, new.body_bytes);
                }
                None => {
                    // Most lanes never have a second, and a push alone would make room for four.
                    if lane.segments.is_empty() {
                        lane.segments.reserve_exact(1);
                    }
                    lane.segments.push_back(new);
                }
            }
        }
        lane.written = self.end;
        // Messages that were settled during the write found no segment to collect.
        if lane.summary.live.count_within(self.live.first().map_or(self.end, |ids| ids.start)..self.end)
            < self.live.len()
        {
            lanes.mark_dirty();
            engine.collect_soon();
        }
        Ok(())
    }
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
                Some(body) if self.queue != SHARED_BODIES => shared::store(self.engine, body)?,
                _ => None,
            };
            let alone = reference.is_some() || entry.body_size() as usize >= LARGE_BODY;
            if alone || self.page.messages >= PAGE_MESSAGES || self.page.bytes.len() + entry.size() > PAGE_BYTES {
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
                None => (segment.number, Descriptor::new(disk.open(Folder::Segments, &segment::name(segment.number))?)),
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
        self.file = Some((number, Descriptor::new(self.engine.disk.create(Folder::Segments, &segment::name(number))?)));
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
            if remove_segment(self.engine, number).is_err() {
                self.engine.changes.lock().settled.push(number);
            }
        }
    }
}

/// Closes the file too, or its space would not come back.
pub fn remove_segment(engine: &Engine, number: u64) -> io::Result<()> {
    drop(engine.descriptors.take(number));
    engine.disk.remove(Folder::Segments, &segment::name(number))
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
        self.ids.end = entry.end();
        self.messages += entry.messages();
    }
}
