//! Keeps pages within their budget by writing them to segments, and brings them back when they are asked for.

use std::cmp::Reverse;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::disk::Folder;
use super::engine::Engine;
use super::lane::Lane;
use super::segment::{self, Segment};
use super::store::{Lanes, Shelf};
use super::{IdSet, LaneId};
use crate::message::Entries;

/// How much is read ahead of a consumer, and spared when its queue is evicted, while memory allows.
const READ_AHEAD: usize = 512 * 1024;

/// A lane's messages that no segment holds, taken under the lock to be written without it.
pub struct Unwritten {
    pub lane: LaneId,
    pub pages: Vec<Entries>,
    pub live: IdSet,
    end: u64,
    last_segment: Option<Segment>,
}

impl Unwritten {
    /// The shelf's `writing` lock must be held from here to the end of `write`.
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

    pub fn write(self, engine: &Engine, shelf: &Arc<Shelf>) -> io::Result<()> {
        // Storing a shared body comes through here again.
        let _referring = engine.bodies.referring.read_recursive();
        let mut writer = segment::Writer::new(engine, shelf.id, self.lane, self.last_segment);
        let added = self.pages.iter().try_for_each(|page| writer.add(page, &self.live));
        let result = added.and_then(|()| writer.finish());
        let mut lanes = shelf.lock(engine);
        let lane = lanes.contents.lane_or_new(self.lane);
        let segments = result.inspect_err(|_| lane.segments.iter_mut().for_each(|segment| segment.open = false))?;
        for new in segments {
            match lane.segments.back_mut().filter(|last| last.number == new.number) {
                // Other fields may have changed meanwhile.
                Some(last) => {
                    (last.ids, last.messages, last.size) = (new.ids, new.messages, new.size);
                    (last.bodies, last.body_bytes) = (new.bodies, new.body_bytes);
                }
                None => lane.segments.push_back(new),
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

/// If pages are over their budget, frees an eighth of it, from the queues that hold the most.
/// Returns whether it fell short because of pages that readers are about to take.
pub fn spill(engine: &Engine) -> io::Result<bool> {
    let mut result = Ok(());
    // Even on a failing disk, pages that are already written can go.
    let spared = free_memory(engine, |shelf| {
        if result.is_ok() {
            result = write_all(engine, shelf);
        }
    });
    result.map(|()| spared && engine.memory() > engine.sizes.page_memory)
}

/// Like `spill`, but without writing.
pub fn evict(engine: &Engine) {
    free_memory(engine, |_| {});
}

fn free_memory(engine: &Engine, mut write: impl FnMut(&Arc<Shelf>)) -> bool {
    let budget = engine.sizes.page_memory;
    if engine.memory() <= budget {
        return false;
    }
    let mut shelves: Vec<_> = engine.holders.lock().values().cloned().collect();
    shelves.retain(|shelf| shelf.memory.load(Relaxed) > 0 || !strike_off(engine, shelf));
    shelves.sort_by_cached_key(|shelf| Reverse(shelf.memory.load(Relaxed)));
    let (share, mut spared) = (budget / 2 / shelves.len().max(1), false);
    for shelf in shelves.iter().take_while(|_| engine.memory() > budget - budget / 8) {
        write(shelf);
        let lanes = &mut shelf.lock(engine).contents.lanes;
        let keep = (share / lanes.len().max(1)).min(2 * READ_AHEAD);
        lanes.iter_mut().for_each(|lane| spared |= lane.evict(keep));
    }
    spared
}

/// Returns whether the shelf was still without pages.
fn strike_off(engine: &Engine, shelf: &Arc<Shelf>) -> bool {
    let mut lanes = shelf.lock(engine);
    lanes.contents.paged = shelf.memory.load(Relaxed) > 0;
    !lanes.contents.paged && engine.holders.lock().remove(&shelf.id).is_some()
}

fn write_all(engine: &Engine, shelf: &Arc<Shelf>) -> io::Result<()> {
    let _writing = shelf.writing.lock();
    let unwritten: Vec<_> = shelf.lock(engine).contents.lanes.iter_mut().map(Unwritten::take).collect();
    unwritten.into_iter().try_for_each(|lane| lane.write(engine, shelf))
}

/// Serves one request for a page, and returns whether there was one. If it fails, its shelf goes to `stalled`.
pub fn load_next(engine: &Engine, stalled: &mut Vec<Arc<Shelf>>) -> io::Result<bool> {
    let Some(shelf) = engine.loads.lock().pop_front() else { return Ok(false) };
    let wanted = shelf.lock(engine).contents.wanted.first().copied();
    if let Some((lane, id)) = wanted {
        load(engine, &shelf, lane, id).inspect_err(|_| stalled.push(shelf.clone()))?;
    }
    let mut lanes = shelf.lock(engine);
    lanes.contents.wanted.retain(|other| Some(*other) != wanted);
    if lanes.is_loading() {
        engine.loads.lock().push_back(shelf.clone());
    }
    let waiters = std::mem::take(&mut lanes.contents.waiters);
    drop(lanes);
    waiters.into_iter().for_each(std::task::Waker::wake);
    Ok(true)
}

fn load(engine: &Engine, shelf: &Arc<Shelf>, lane_id: LaneId, id: u64) -> io::Result<()> {
    let mut lanes = shelf.lock(engine);
    let lane = lanes.contents.lane_or_new(lane_id);
    if !lane.summary.live.contains(id) || !lane.is_only_on_disk(id) {
        return Ok(());
    }
    let Some(segment) = lane.segment_from(id).cloned() else {
        let end = lane.next_in_memory(id);
        lose(&mut lanes, shelf, lane_id, id..end, None);
        return Ok(());
    };
    drop(lanes);

    let roomy = engine.memory() < engine.sizes.page_memory / 2;
    let (pages, offset, damaged) = match read_pages(engine, &segment, id, if roomy { READ_AHEAD } else { 0 }) {
        Err(error) if error.kind() == ErrorKind::NotFound => (Vec::new(), 0, segment.number),
        // Any other error may pass, and is no reason to give messages up.
        read => read?,
    };

    let mut lanes = shelf.lock(engine);
    let lane = lanes.contents.lane_or_new(lane_id);
    // If the segment has been rewritten meanwhile, the reader will ask again.
    let Some(listed) = lane.segment_from(id).filter(|listed| listed.number == segment.number) else { return Ok(()) };
    let found = pages.first().map_or(segment.ids.end, |(ids, _)| ids.start);
    if found > id && listed.suspect {
        // The log still has these messages. The checkpoint that finds them missing sees to a recovery.
        return Err(io::Error::other("a page was lost by a failed sync"));
    }
    listed.bookmark = pages.last().map_or((0, 0), |(ids, _)| (ids.end, offset));
    pages.into_iter().for_each(|(ids, entries)| lane.add_loaded_page(ids, entries));
    if found > id {
        lose(&mut lanes, shelf, lane_id, id..found, Some(damaged));
        drop(lanes);
        keep_aside(engine, damaged);
    }
    Ok(())
}

type Pages = Vec<(Range<u64>, Entries)>;

/// Also returns the offset after the pages, and the segment that is at fault if one is missing.
fn read_pages(engine: &Engine, segment: &Segment, id: u64, ahead: usize) -> io::Result<(Pages, u64, u64)> {
    let mut reader = segment::Reader::open(engine, segment, id)?;
    let (mut pages, mut size) = (Vec::new(), 0);
    while size <= ahead
        && let Some((ids, entries)) = reader.next(|ids| ids.end > id)?
    {
        size += entries.size();
        pages.push((ids, entries));
    }
    Ok((pages, reader.offset, reader.at_fault))
}

/// Gives up those of `ids` that are live, because their page cannot be read.
pub fn lose(lanes: &mut Lanes<'_>, shelf: &Shelf, lane_id: LaneId, ids: Range<u64>, segment: Option<u64>) {
    let messages = lanes.summary(lane_id).live.count_within(ids.clone());
    if messages > 0 {
        if lanes.contents.replica {
            lanes.engine.remember_damage();
        }
        lanes.settle(lane_id, ids, super::lane::UNKNOWN_SIZE);
        let file = segment.map(segment::name);
        tracing::error!(queue = shelf.label(), messages, file, "messages were lost to a damaged page");
    }
}

pub fn keep_aside(engine: &Engine, segment: u64) {
    if let Err(error) = engine.disk.keep_aside(Folder::Segments, &segment::name(segment)) {
        tracing::warn!(%error, file = segment::name(segment), "cannot keep a damaged file aside");
    }
}
