//! Keeps pages within their budget by writing them to segments, and brings them back when they are asked for.

use std::cmp::Reverse;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::disk::Folder;
use super::engine::Engine;
use super::lane::LaneId;
use super::pages::{self, Unwritten};
use super::queue_store::QueueStore;
use super::segment::{self, Segment};
use crate::message::Entries;

/// How much is read ahead of a consumer, and spared when its queue is evicted, while memory allows.
const READ_AHEAD: usize = 512 * 1024;

/// Writes backlogs out. If pages are then over their budget, frees an eighth of it, from the queues that hold the most.
/// Returns whether it fell short because of pages that readers are about to take.
pub fn spill(engine: &Engine) -> io::Result<bool> {
    let mut result = Ok(());
    // Even on a failing disk, pages that are already written can go.
    let spared = free_memory(engine, |queue_store| {
        if result.is_ok() {
            result = write_all(engine, queue_store);
        }
    });
    result.map(|()| spared && engine.memory() > engine.sizes.page_memory)
}

/// Like `spill`, but without writing.
pub fn evict(engine: &Engine) {
    free_memory(engine, |_| {});
}

fn free_memory(engine: &Engine, mut write: impl FnMut(&Arc<QueueStore>)) -> bool {
    let backlogs = std::mem::take(&mut *engine.backlogs.lock());
    for queue_store in backlogs.values() {
        write(queue_store);
        queue_store.lock(engine).contents.lanes.iter_mut().for_each(|lane| _ = lane.evict(READ_AHEAD));
    }
    let budget = engine.sizes.page_memory;
    if engine.memory() <= budget {
        return false;
    }
    let mut queue_stores: Vec<_> = engine.holders.lock().values().cloned().collect();
    queue_stores.retain(|queue_store| queue_store.memory.load(Relaxed) > 0 || !remove_holder(engine, queue_store));
    queue_stores.sort_by_cached_key(|queue_store| Reverse(queue_store.memory.load(Relaxed)));
    let (share, mut spared) = (budget / 2 / queue_stores.len().max(1), false);
    for queue_store in queue_stores.iter().take_while(|_| engine.memory() > budget - budget / 8) {
        write(queue_store);
        let lanes = &mut queue_store.lock(engine).contents.lanes;
        let keep = (share / lanes.len().max(1)).min(2 * READ_AHEAD);
        lanes.iter_mut().for_each(|lane| spared |= lane.evict(keep));
    }
    spared
}

/// Takes a queue store off the list of holders if it still has no pages, and returns whether it did.
fn remove_holder(engine: &Engine, queue_store: &Arc<QueueStore>) -> bool {
    let mut lanes = queue_store.lock(engine);
    lanes.contents.paged = queue_store.memory.load(Relaxed) > 0;
    !lanes.contents.paged && engine.holders.lock().remove(&queue_store.id).is_some()
}

fn write_all(engine: &Engine, queue_store: &Arc<QueueStore>) -> io::Result<()> {
    let _writing = queue_store.writing.lock();
    let unwritten: Vec<_> = queue_store.lock(engine).contents.lanes.iter_mut().map(Unwritten::take).collect();
    unwritten.into_iter().try_for_each(|lane| lane.write(engine, queue_store))
}

/// Serves one request for a page, and returns whether there was one. If it fails, its queue store goes to `stalled`.
pub fn load_next(engine: &Engine, stalled: &mut Vec<Arc<QueueStore>>) -> io::Result<bool> {
    let Some(queue_store) = engine.loads.lock().pop_front() else { return Ok(false) };
    let wanted = queue_store.lock(engine).contents.wanted.first().copied();
    if let Some((lane, id)) = wanted {
        load(engine, &queue_store, lane, id).inspect_err(|_| stalled.push(queue_store.clone()))?;
    }
    let mut lanes = queue_store.lock(engine);
    lanes.contents.wanted.retain(|other| Some(*other) != wanted);
    if lanes.is_loading() {
        engine.loads.lock().push_back(queue_store.clone());
    }
    let waiters = std::mem::take(&mut lanes.contents.waiters);
    drop(lanes);
    waiters.into_iter().for_each(std::task::Waker::wake);
    Ok(true)
}

fn load(engine: &Engine, queue_store: &Arc<QueueStore>, lane_id: LaneId, id: u64) -> io::Result<()> {
    let mut lanes = queue_store.lock(engine);
    let lane = lanes.contents.lane_or_new(lane_id);
    if !lane.summary.live.contains(id) || !lane.is_only_on_disk(id) {
        return Ok(());
    }
    let Some(segment) = lane.segment_from(id).cloned() else {
        let end = lane.next_in_memory(id);
        lanes.lose(lane_id, id..end, None);
        return Ok(());
    };
    drop(lanes);

    let roomy = engine.memory() < engine.sizes.page_memory / 2;
    let (pages, offset, damaged) = match read_pages(engine, &segment, id, if roomy { READ_AHEAD } else { 0 }) {
        Err(error) if error.kind() == ErrorKind::NotFound => (Vec::new(), 0, segment.number),
        // Any other error may pass, and is no reason to give messages up.
        read => read?,
    };

    let mut lanes = queue_store.lock(engine);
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
    lanes.contents.note_read();
    if found > id {
        lanes.lose(lane_id, id..found, Some(damaged));
        drop(lanes);
        keep_aside(engine, damaged);
    }
    Ok(())
}

type Pages = Vec<(Range<u64>, Entries)>;

/// Also returns the offset after the pages, and the segment that is at fault if one is missing.
fn read_pages(engine: &Engine, segment: &Segment, id: u64, ahead: usize) -> io::Result<(Pages, u64, u64)> {
    let mut reader = pages::Reader::open(engine, segment, id)?;
    let (mut pages, mut size) = (Vec::new(), 0);
    while size <= ahead
        && let Some((ids, entries)) = reader.next(|ids| ids.end > id)?
    {
        size += entries.size();
        pages.push((ids, entries));
    }
    Ok((pages, reader.offset, reader.at_fault))
}

pub fn keep_aside(engine: &Engine, segment: u64) {
    if let Err(error) = engine.disk.keep_aside(Folder::Segments, &segment::name(segment)) {
        tracing::warn!(%error, file = segment::name(segment), "cannot keep a damaged file aside");
    }
}
