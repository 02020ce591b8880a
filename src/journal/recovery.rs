//! Starts from the last checkpoint and replays the log. Its time follows the length of the log, not of the queues.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::catalog::{Catalog, Key};
use super::disk::{Disk, Folder};
use super::engine::{Engine, Sizes};
use super::log_files::LogFile;
use super::record::Record;
use super::snapshot::{Checkpoint, LaneSnapshot};
use super::store::{Contents, Shelf};
use super::{Error, FORMAT, Id, block, pager, segment};

type Definitions = BTreeMap<Id, Bytes>;

pub fn recover(
    disk: Box<dyn Disk>,
    catalog: Box<dyn Catalog>,
    sizes: Sizes,
) -> Result<(Arc<Engine>, Definitions), Error> {
    let engine = Arc::new(Engine::new(disk, catalog, sizes));
    let mut recovery = Recovery { engine: &engine, definitions: Definitions::new() };
    let checkpoint = recovery.load_catalog()?;
    let mut files = LogFile::list(&*engine.disk)?;
    let next_log_file = files.last().map_or(0, |last| last.number + 1).max(checkpoint.next_log_file);
    let clean = checkpoint.clean && next_log_file == checkpoint.next_log_file;
    let first_file = files.iter().rposition(|file| file.first_block <= checkpoint.first_block);
    let segments: Vec<_> =
        engine.disk.list(Folder::Segments)?.iter().filter_map(|name| segment::number(name)).collect();
    let new = files.is_empty() && segments.is_empty() && checkpoint == Checkpoint::default();
    if first_file.is_none() && !new && !clean {
        let block = checkpoint.first_block;
        return Err(Error::Inconsistent(format!("the catalog needs the log from block {block}, which is not there")));
    }

    recovery.sort_segments(segments)?;
    let mut next_block = checkpoint.first_block;
    if !clean {
        next_block = recovery.replay(&mut files[first_file.unwrap_or(0)..], next_block)?;
    }
    recovery.settle_shelves(clean);

    let mut log_files = engine.log_files.lock();
    log_files.resume(files, next_log_file, next_block);
    // A new file ends the clean state before any message is delivered, and cuts off a torn tail.
    if let Err(error) = log_files.start_file(&*engine.disk) {
        if !engine.reserve.release_if_full(&*engine.disk, &error) {
            return Err(error.into());
        }
        log_files.start_file(&*engine.disk)?;
    }
    drop(log_files);
    if !new {
        engine.collect_soon();
    }
    let definitions = recovery.definitions;
    Ok((engine, definitions))
}

struct Recovery<'a> {
    engine: &'a Engine,
    definitions: Definitions,
}

impl Recovery<'_> {
    fn load_catalog(&mut self) -> Result<Checkpoint, Error> {
        let mut checkpoint = Checkpoint::default();
        for (key, value) in self.engine.catalog.load()? {
            let unreadable = || Error::Inconsistent(format!("the catalog's entry {key:?} cannot be read"));
            match key {
                Key::Checkpoint => checkpoint = Checkpoint::decode(&value).ok_or_else(unreadable)?,
                Key::Definition(id) => _ = self.definitions.insert(id, value.into()),
                Key::Queue(id) => self.load_shelf(id, &value).ok_or_else(unreadable)?,
            }
            if checkpoint.format != u64::from(FORMAT) {
                return Err(Error::NewerFormat(checkpoint.format as u32));
            }
        }
        self.engine.next_id.store(checkpoint.next_id, Relaxed);
        Ok(checkpoint)
    }

    fn load_shelf(&self, id: Id, mut value: &[u8]) -> Option<()> {
        let (mut contents, mut inline_bytes) = (Contents::default(), 0);
        while !value.is_empty() {
            let snapshot = LaneSnapshot::decode(&mut value)?;
            inline_bytes += snapshot.inline.len();
            contents.lanes.push(snapshot.into_lane()?);
        }
        contents.in_catalog = Some(inline_bytes);
        self.engine.inline_bytes.fetch_add(inline_bytes, Relaxed);
        self.engine.shelves.lock().insert(id, Shelf::new(id, contents));
        Some(())
    }

    /// Cuts listed segments back to their listed size, and leaves the others to the next checkpoint to delete.
    fn sort_segments(&self, present: Vec<u64>) -> Result<(), Error> {
        let mut next = present.iter().max().map_or(0, |last| last + 1);
        let mut unlisted = BTreeSet::from_iter(present);
        for shelf in self.engine.all_shelves() {
            for listed in shelf.lock(self.engine).contents.lanes.iter().flat_map(|lane| &lane.segments) {
                next = next.max(listed.number + 1);
                // A missing file is reported, with what it cost, when its messages are wanted.
                if unlisted.remove(&listed.number) {
                    let file = self.engine.disk.open(Folder::Segments, &segment::name(listed.number))?;
                    if file.size()? > listed.size {
                        file.truncate(listed.size)?;
                    }
                }
            }
        }
        self.engine.next_segment.store(next, Relaxed);
        self.engine.changes.lock().garbage.extend(unlisted);
        Ok(())
    }

    /// Applies the blocks from `next` on, and returns the number after the last one.
    fn replay(&mut self, files: &mut [LogFile], mut next: u64) -> Result<u64, Error> {
        let disk = &*self.engine.disk;
        for index in 0..files.len() {
            // A later file starts where this one was last synced, and holds again whatever came after that.
            let end = files.get(index + 1).map(|later| later.first_block);
            let log_file = &mut files[index];
            let file = disk.open(Folder::Log, &log_file.name())?;
            // A killed process may have written blocks that it never synced. From now on they are relied on.
            file.sync()?;
            let synced = end.map_or_else(|| last_synced(&*file, log_file), Ok)?;
            let mut blocks = block::Reader::new(&*file, log_file.salt, 0, u64::MAX)?;
            let mut damaged = 0;
            while end.is_none_or(|end| next < end)
                && let Some(header) = blocks.next_header()?
            {
                let [number, ..] = header.fields;
                if end.is_some_and(|end| number >= end) || number > next.max(synced) {
                    break;
                } else if number >= next
                    && let Some(records) = blocks.payload(&header)?.and_then(decode_all)
                {
                    damaged += number - next;
                    next = number + 1;
                    self.engine.log_length.fetch_add(header.size, Relaxed);
                    records.into_iter().for_each(|record| self.apply(record));
                    pager::spill(self.engine).or_else(|error| self.spill_from_reserve(error))?;
                }
            }
            damaged += synced.saturating_sub(next);
            next = next.max(synced);
            if damaged > 0 {
                tracing::error!(file = log_file.name(), blocks = damaged, "the log is damaged; the file is kept aside");
                disk.keep_aside(Folder::Log, &log_file.name())?;
                log_file.damaged = true;
            }
        }
        Ok(next)
    }

    fn spill_from_reserve(&self, error: std::io::Error) -> std::io::Result<()> {
        if self.engine.reserve.release_if_full(&*self.engine.disk, &error) {
            pager::spill(self.engine)
        } else {
            Err(error)
        }
    }

    fn apply(&mut self, record: Record) {
        let engine = self.engine;
        let (queue, lane) = match record {
            Record::Define { id, value } => {
                engine.next_id.fetch_max(id.saturating_add(1), Relaxed);
                engine.changes.lock().definitions.insert(id, Some(value.clone()));
                self.definitions.insert(id, value);
                return;
            }
            Record::Undefine { id } => {
                engine.changes.lock().definitions.insert(id, None);
                self.definitions.remove(&id);
                return;
            }
            Record::Enqueue { queue, lane, .. }
            | Record::Settle { queue, lane, .. }
            | Record::Return { queue, lane, .. } => (queue, lane),
        };
        if !self.definitions.contains_key(&queue) {
            return;
        }
        let shelf = engine.shelf(queue);
        let mut lanes = shelf.lock(engine);
        lanes.mark_dirty();
        let (lane, mut lost) = (lanes.contents.lane_or_new(lane), 0);
        match record {
            Record::Enqueue { entries, .. } => {
                let known = lane.summary.next;
                for entry in entries.iter().filter(|entry| entry.id() >= known) {
                    lost += lane.restore(&entry, entries.size());
                }
            }
            Record::Settle { ids, bytes, .. } => _ = lane.settle(ids, bytes),
            Record::Return { ids, count, .. } => {
                let summary = &mut lane.summary;
                summary.live.within(ids).for_each(|live| summary.returns.insert(live, count));
            }
            Record::Define { .. } | Record::Undefine { .. } => {}
        }
        lanes.contents.lost += lost;
    }

    /// Drops what belongs to no definition. After a crash, any message may have been delivered.
    fn settle_shelves(&self, clean: bool) {
        for shelf in self.engine.all_shelves() {
            let mut lanes = shelf.lock(self.engine);
            lanes.contents.last_stamp = lanes.summaries().map(|lane| lane.last_stamp).max().unwrap_or_default();
            if !self.definitions.contains_key(&shelf.id) {
                lanes.discard();
                lanes.mark_dirty();
            } else if !clean {
                lanes.contents.lanes.iter_mut().for_each(|lane| lane.summary.delivered = lane.summary.next);
            }
        }
    }
}

/// The block before which the newest file proves everything synced. A bad block before it is damage; a bad block
/// after it is a write that the crash tore, and that nobody was told about.
fn last_synced(file: &dyn super::disk::File, log_file: &LogFile) -> std::io::Result<u64> {
    let mut blocks = block::Reader::new(file, log_file.salt, 0, u64::MAX)?;
    let mut synced = log_file.first_block;
    while let Some(header) = blocks.next_header()? {
        synced = synced.max(header.fields[1]);
    }
    Ok(synced)
}

fn decode_all(mut payload: Bytes) -> Option<Vec<Record>> {
    let mut records = Vec::new();
    while !payload.is_empty() {
        records.push(Record::decode(&mut payload)?);
    }
    Some(records)
}
