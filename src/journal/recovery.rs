//! Starts from the last checkpoint and replays the log. Its time follows the length of the log, not of the queues.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::disk::{Disk, Folder};
use super::engine::Engine;
use super::error::Error;
use super::format::{FORMAT, Id};
use super::log_files::LogFile;
use super::manifest::{Key, Manifest};
use super::pages::shared;
use super::queue_store::{Contents, QueueStore};
use super::replay::{Definitions, Replay};
use super::sizes::Sizes;
use super::snapshot::{Checkpoint, LaneSnapshot};
use super::{checkpoint, pager, segment};

/// What a data directory holds, apart from the queue stores, which go into the engine.
pub struct Found {
    pub checkpoint: Checkpoint,
    pub definitions: Definitions,
    pub log_files: Vec<LogFile>,
    /// The index of the first log file to replay.
    pub first_file: usize,
    next_log_file: u64,
    segments: BTreeSet<u64>,
    clean: bool,
}

pub fn recover(
    disk: Box<dyn Disk>,
    manifest: Box<dyn Manifest>,
    sizes: Sizes,
) -> Result<(Arc<Engine>, Definitions), Error> {
    let engine = Arc::new(Engine::new(disk, manifest, sizes));
    let disk = &*engine.disk;
    let Found { checkpoint, definitions, mut log_files, first_file, next_log_file, segments, clean } = survey(&engine)?;
    sort_segments(&engine, segments)?;

    let mut replay = Replay::new(&engine, definitions, checkpoint.first_block);
    let mut spilling = true;
    // Without room for the pages it is better to start over the budget, and let consumers drain, than not at all.
    replay.run(&log_files[first_file..], || {
        spilling = spilling && with_room(&engine, || pager::spill(&engine)).is_ok()
    })?;
    replay.secure_last_commit()?;
    for (damaged, blocks) in &replay.damaged {
        tracing::error!(file = damaged.name(), blocks, "the log is damaged; the file is kept aside");
        if let Err(error) = disk.keep_aside(Folder::Log, &damaged.name()) {
            tracing::warn!(%error, file = damaged.name(), "cannot keep a damaged file aside");
        }
        log_files.iter_mut().for_each(|file| file.damaged |= file.number == damaged.number);
    }
    engine.damaged.store(!replay.damaged.is_empty(), Relaxed);
    if let Some(torn) = replay.torn {
        tracing::warn!(file = torn.name(), "the log ends in an unfinished commit, which is cut off");
    }
    for (id, messages) in replay.lost() {
        match replay.definitions.contains_key(&id) {
            // Reported once the queue's name is known.
            true => engine.queue_store(id).lock(&engine).contents.lost = messages,
            false => tracing::error!(id, messages, "a queue was lost to damage in the log"),
        }
    }
    let (definitions, next_block) = (replay.definitions, replay.next_block);
    settle_queue_stores(&engine, &definitions, clean && next_block == checkpoint.first_block);

    engine.had_crashed.get_or_init(|| !clean && !log_files.is_empty());
    if !log_files.is_empty() {
        engine.collect_soon();
    }
    engine.log_files.lock().resume(log_files, next_log_file, next_block);
    // A new file ends the clean state before any message is delivered, and cuts off a torn tail.
    with_room(&engine, || engine.log_files.lock().start_file(disk, &engine.reserve))?;
    engine.reserve.restore(disk)?;
    Ok((engine, definitions))
}

/// Reads the manifest and lists the files, without changing anything.
pub fn survey(engine: &Engine) -> Result<Found, Error> {
    let (checkpoint, definitions) = load_manifest(engine)?;
    let log_files = LogFile::list(&*engine.disk)?;
    let next_log_file = log_files.last().map_or(0, |last| last.number.saturating_add(1)).max(checkpoint.next_log_file);
    let clean = checkpoint.clean && next_log_file == checkpoint.next_log_file;
    let segments: BTreeSet<_> =
        engine.disk.list(Folder::Segments)?.iter().filter_map(|name| segment::number(name)).collect();
    let new = log_files.is_empty() && segments.is_empty() && checkpoint == Checkpoint::default();
    let block = checkpoint.first_block;
    let first_file =
        (log_files.iter().rposition(|file| file.first_block <= block)).or((new || clean).then_some(0)).ok_or_else(
            || Error::Inconsistent(format!("the manifest needs the log from block {block}, which is not there")),
        )?;
    Ok(Found { checkpoint, definitions, log_files, first_file, next_log_file, segments, clean })
}

fn load_manifest(engine: &Engine) -> Result<(Checkpoint, Definitions), Error> {
    let (mut checkpoint, mut definitions) = (Checkpoint::default(), Definitions::new());
    for (key, value) in engine.manifest.load()? {
        let unreadable = || Error::Inconsistent(format!("the manifest's entry {key:?} cannot be read"));
        match key {
            Key::Checkpoint => checkpoint = Checkpoint::decode(&value).ok_or_else(unreadable)?,
            Key::Definition(id) => _ = definitions.insert(id, value.into()),
            Key::Queue(id) => load_queue_store(engine, id, &value).ok_or_else(unreadable)?,
        }
        if checkpoint.format > u64::from(FORMAT) {
            return Err(Error::NewerFormat(checkpoint.format as u32));
        }
    }
    engine.next_id.store(checkpoint.next_id, Relaxed);
    *engine.last_checkpoint.lock() = checkpoint;
    Ok((checkpoint, definitions))
}

fn load_queue_store(engine: &Engine, id: Id, mut value: &[u8]) -> Option<()> {
    let (mut contents, mut inline_bytes) = (Contents::default(), 0);
    while !value.is_empty() {
        let snapshot = LaneSnapshot::decode(&mut value)?;
        inline_bytes += snapshot.inline.len();
        contents.lanes.push(snapshot.into_lane()?);
    }
    contents.in_manifest = Some(inline_bytes);
    engine.inline_bytes.fetch_add(inline_bytes, Relaxed);
    engine.queue_stores.lock().insert(id, QueueStore::new(id, contents));
    Some(())
}

/// Cuts listed segments back to their listed size, and leaves the others to the next checkpoint to delete.
fn sort_segments(engine: &Engine, mut unlisted: BTreeSet<u64>) -> io::Result<()> {
    let mut last = unlisted.last().copied();
    for queue_store in engine.all_queue_stores().into_iter().chain(shared::queue_store(engine)) {
        for listed in queue_store.lock(engine).contents.lanes.iter().flat_map(|lane| &lane.segments) {
            last = last.max(Some(listed.number));
            // A missing file is reported, with what it cost, when its messages are wanted.
            if unlisted.remove(&listed.number) {
                let file = engine.disk.open(Folder::Segments, &segment::name(listed.number))?;
                if file.size()? > listed.size {
                    file.truncate(listed.size)?;
                }
            }
        }
    }
    engine.next_segment.store(last.map_or(0, |last| last.wrapping_add(1)), Relaxed);
    engine.changes.lock().settled.extend(unlisted);
    Ok(())
}

/// On a full disk, gives `write` a second try with the room of the reserve and of the unlisted segments.
fn with_room<T>(engine: &Engine, write: impl Fn() -> io::Result<T>) -> io::Result<T> {
    write().or_else(|error| {
        if !engine.reserve.release_if_full(&*engine.disk, &error) {
            return Err(error);
        }
        let unlisted = std::mem::take(&mut engine.changes.lock().settled);
        checkpoint::delete_segments(engine, unlisted);
        write()
    })
}

/// Drops what belongs to no definition. After a crash, any message may have been delivered.
fn settle_queue_stores(engine: &Engine, definitions: &Definitions, clean: bool) {
    for queue_store in engine.all_queue_stores() {
        let mut lanes = queue_store.lock(engine);
        lanes.contents.last_stamp = lanes.summaries().map(|lane| lane.last_stamp).max().unwrap_or_default();
        if !definitions.contains_key(&queue_store.id) {
            lanes.discard();
            lanes.mark_dirty();
        } else if !clean {
            lanes.contents.lanes.iter_mut().for_each(|lane| lane.summary.delivered = lane.summary.next);
        }
    }
}
