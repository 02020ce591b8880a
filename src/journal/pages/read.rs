//! Reads pages from segments.

use std::io::{self, ErrorKind};
use std::ops::Range;

use super::shared::{self, Loaded};
use crate::journal::block;
use crate::journal::disk::{File, Folder};
use crate::journal::engine::Engine;
use crate::journal::ids::IdSet;
use crate::journal::lane::LaneId;
use crate::journal::lanes::Lanes;
use crate::journal::segment::{self, Reference, Segment};
use crate::message::{Entries, Entry};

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
        let file = engine.disk.open(Folder::Segments, &segment::name(segment.number))?;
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
                match reference.map(|reference| shared::load(self.engine, reference)).transpose()? {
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

impl Lanes<'_> {
    /// Shows `each` every live entry of a lane, in order. It blocks on the disk, so it is for a queue that is starting.
    pub fn read_all(&mut self, lane_id: LaneId, mut each: impl FnMut(&Entry<'_>)) -> io::Result<()> {
        let Some(lane) = self.contents.lane(lane_id) else { return Ok(()) };
        lane.list();
        let (unwritten, live) = (lane.unwritten(), &lane.summary.live);
        let mut show = |page: &Entries| {
            page.iter().filter(|entry| live.contains(entry.id())).for_each(|entry| each(&entry));
            Ok(())
        };
        let read = lane.segments.iter().map(|one| match read_all(self.engine, one, live, &mut show)? {
            // The log still has them. The checkpoint that finds them missing sees to a recovery.
            missing if one.suspect && !missing.ids.is_empty() => {
                Err(io::Error::other("a page was lost by a failed sync"))
            }
            missing => Ok(missing),
        });
        let gaps = read.collect::<io::Result<Vec<_>>>()?;
        unwritten.iter().try_for_each(show)?;
        for Missing { ids, segment } in gaps {
            ids.within(0..u64::MAX).for_each(|run| self.lose(lane_id, run, Some(segment)));
        }
        Ok(())
    }
}
