//! Stores the state that the log has led to, so that the log can be dropped.
//!
//! The order is what makes it safe: sync the log; sync segments and their folder; commit the manifest; only then delete.
//! Only segments that are wholly settled go sooner, once the log says so: a full disk needs them gone to get any further.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::disk::Folder;
use super::engine::{Changes, Engine};
use super::error::Failure;
use super::lane::Lane;
use super::manifest::{Key, Writes};
use super::pages::{self, Unwritten, shared};
use super::queue_store::{QueueStore, SHARED_BODIES};
use super::snapshot::{Checkpoint, LaneSnapshot};
use super::unsynced::{Unsynced, sync_segments};
use super::{collect, segment};

pub fn run(engine: &Engine) -> Result<(), Failure> {
    checkpoint(engine, false)?;
    if engine.reserve.is_spent() {
        engine.reserve.restore(&*engine.disk)?;
        engine.room.notify_waiters();
    }
    Ok(())
}

/// The checkpoint of a clean stop, which also stores which messages have been delivered.
pub fn run_last(engine: &Engine) -> Result<(), Failure> {
    engine.commit()?;
    for queue_store in engine.all_queue_stores() {
        let mut lanes = queue_store.lock(engine);
        if lanes.summaries().any(|lane| lane.id.durable() && lane.delivered > 0 && !lane.live.is_empty()) {
            lanes.mark_dirty();
        }
    }
    checkpoint(engine, true)
}

fn checkpoint(engine: &Engine, clean: bool) -> Result<(), Failure> {
    engine.collection_asked.store(false, Relaxed);
    // Read before the changes are taken, so that they include all that the log holds before this block.
    let (first_block, log_length) = (engine.log_files.lock().next_block, engine.log_length.load(Relaxed));
    let mut changes = std::mem::take(&mut *engine.changes.lock());
    if let Err(failure) = store(engine, &mut changes, first_block, clean) {
        put_back(engine, changes);
        return Err(failure);
    }

    let busy = log_length >= engine.sizes.checkpoint;
    let spares =
        if engine.reserve.is_spent() || !busy { 1 } else { 2 * engine.sizes.checkpoint / engine.sizes.log_file };
    let surplus = engine.log_files.lock().trim(first_block, spares as usize);
    if engine.log_length.fetch_sub(log_length, Relaxed) - log_length >= engine.sizes.checkpoint {
        engine.checkpoint_due.now();
    } else if busy {
        // If the traffic ends here, one more round gives the spare files back.
        engine.collect_soon();
    }
    engine.room.notify_waiters();
    delete_segments(engine, changes.replaced);
    surplus.iter().for_each(|file| _ = is_gone(engine.disk.remove(Folder::Log, &file.name()), &file.name()));
    Ok(())
}

/// A segment that is pinned, or cannot be deleted, is left to the next checkpoint.
pub fn delete_segments(engine: &Engine, mut numbers: Vec<u64>) {
    let is_pinned = |number| engine.pins.lock().contains_key(&number);
    numbers
        .retain(|&number| is_pinned(number) || !is_gone(pages::remove_segment(engine, number), &segment::name(number)));
    engine.changes.lock().settled.append(&mut numbers);
}

/// Logs a failed deletion. The next start finds that file again.
fn is_gone(removed: io::Result<()>, name: &str) -> bool {
    let error = removed.err().filter(|error| error.kind() != ErrorKind::NotFound);
    error.inspect(|error| tracing::warn!(%error, name, "cannot delete a file")).is_none()
}

fn store(engine: &Engine, changes: &mut Changes, first_block: u64, clean: bool) -> Result<(), Failure> {
    changes.queue_stores.retain(|queue_store| queue_store.id != SHARED_BODIES);
    changes
        .queue_stores
        .iter()
        .for_each(|queue_store| collect::drop_settled(engine, queue_store, &mut changes.settled));
    let bodies = shared::queue_store(engine);
    if let Some(bodies) = &bodies {
        shared::collect(engine, bodies);
        collect::drop_settled(engine, bodies, &mut changes.settled);
    }
    if !changes.settled.is_empty() {
        engine.commit()?;
        delete_segments(engine, std::mem::take(&mut changes.settled));
    }

    let definitions = changes.definitions.iter();
    let mut writes: Writes =
        definitions.map(|(&id, value)| (Key::Definition(id), value.as_deref().map(Vec::from))).collect();
    let mut unsynced = Vec::new();
    // Shared bodies are repaired before a queue's rewrite reads them, and gathered after every queue has stored its own.
    bodies.map_or(Ok(()), |bodies| collect::rewrite(engine, &bodies, &mut changes.replaced))?;
    for queue_store in &changes.queue_stores {
        collect::rewrite(engine, queue_store, &mut changes.replaced)?;
        gather(engine, queue_store, &mut writes, &mut unsynced)?;
    }
    shared::queue_store(engine).map_or(Ok(()), |bodies| gather(engine, &bodies, &mut writes, &mut unsynced))?;

    // The queue stores were taken at different moments. The log has the other half of any change that was caught midway.
    engine.commit()?;
    sync_segments(&mut unsynced)?;
    if !unsynced.is_empty() {
        engine.disk.sync_folder(Folder::Segments)?;
    }
    let (next_id, next_log_file) = (engine.next_id.load(Relaxed), engine.log_files.lock().next_number());
    let checkpoint = Checkpoint { first_block, next_id, next_log_file, clean, ..Checkpoint::default() };
    if writes.is_empty() && !clean && first_block == engine.last_checkpoint.lock().first_block {
        return Ok(());
    }
    // sled cannot carry on after a failed write, so it is not led into one.
    let size: usize = writes.iter().filter_map(|(_, value)| value.as_ref()).map(Vec::len).sum();
    let room = 2 * size as u64 + engine.manifest.overhead(&writes) + engine.sizes.manifest_headroom;
    if !engine.reserve.make_room(&*engine.disk, room)? {
        return Err(io::Error::from(ErrorKind::StorageFull).into());
    }
    writes.push((Key::Checkpoint, Some(checkpoint.encode())));
    engine.manifest.commit(writes).map_err(Failure::Fatal)?;
    *engine.last_checkpoint.lock() = checkpoint;
    unsynced.iter().for_each(|one| one.update(|listed| listed.synced = one.segment.size));
    Ok(())
}

/// Adds the queue store's value to `writes`, and the segments that it relies on to `unsynced`.
fn gather<'a>(
    engine: &'a Engine,
    queue_store: &Arc<QueueStore>,
    writes: &mut Writes,
    unsynced: &mut Vec<Unsynced<'a>>,
) -> io::Result<()> {
    let _writing = queue_store.writing.lock();
    let mut lanes = queue_store.lock(engine);
    let contents = &mut *lanes.contents;
    let (discarded, stored) = (contents.discarded, contents.in_manifest);
    let durable = contents.lanes.iter_mut().filter(|lane| lane.summary.id.durable() && !discarded);
    // sled takes several times their size in memory for messages, and spares no sync to a lane that needs one anyway.
    let growing = |lane: &Lane| lane.segments.back().is_some_and(|last| last.open && last.synced < last.size);
    let taken: Vec<_> = durable.map(|lane| (lane.summary.clone(), growing(lane), Unwritten::take(lane))).collect();
    drop(lanes);
    if taken.is_empty() && stored.is_none() {
        return Ok(());
    }

    let inline_elsewhere = engine.inline_bytes.load(Relaxed) - stored.unwrap_or(0);
    let mut room = engine.sizes.inline.min(engine.sizes.all_inline.saturating_sub(inline_elsewhere));
    let (mut value, mut inline_bytes) = (Vec::new(), 0);
    for (summary, growing, unwritten) in taken {
        let live =
            || unwritten.pages.iter().flat_map(|page| page.iter()).filter(|one| unwritten.live.contains(one.id()));
        let mut inline = Vec::new();
        if !growing && let Some(left) = live().try_fold(room, |room, entry| room.checked_sub(entry.size())) {
            live().for_each(|entry| entry.copy_whole(&mut inline));
            (room, inline_bytes) = (left, inline_bytes + inline.len());
        } else {
            unwritten.write(engine, queue_store)?;
        }
        let segments = Vec::from(queue_store.lock(engine).contents.lane_or_new(summary.id).segments.clone());
        unsynced.extend(
            segments.iter().filter(|one| one.synced < one.size).map(|one| Unsynced::take(engine, queue_store, one)),
        );
        LaneSnapshot { summary, segments, inline }.encode(&mut value);
    }
    engine.inline_bytes.store(inline_elsewhere + inline_bytes, Relaxed);
    queue_store.lock(engine).contents.in_manifest = Some(inline_bytes);
    writes.push((Key::Queue(queue_store.id), (!discarded).then_some(value)));
    Ok(())
}

/// Leaves the work of a failed checkpoint to the next one.
fn put_back(engine: &Engine, failed: Changes) {
    for queue_store in failed.queue_stores {
        let mut lanes = queue_store.lock(engine);
        lanes.contents.dirty = false;
        lanes.mark_dirty();
    }
    let mut changes = engine.changes.lock();
    changes.queue_stores.sort_by_key(|queue_store| queue_store.id);
    changes.queue_stores.dedup_by_key(|queue_store| queue_store.id);
    changes.settled.extend(failed.settled);
    changes.replaced.extend(failed.replaced);
    for (id, value) in failed.definitions {
        changes.definitions.entry(id).or_insert(value);
    }
}
