//! Reads the log from a checkpoint on and applies it to the queue stores, telling damage from a torn tail.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::disk::{File, Folder};
use super::engine::Engine;
use super::log_files::LogFile;
use super::record::Record;
use super::{Id, IdSet, LaneId, block, log_block};

pub type Definitions = BTreeMap<Id, Bytes>;

pub struct Replay<'a> {
    engine: &'a Engine,
    pub definitions: Definitions,
    pub next_block: u64,
    /// Files that lack blocks which had been synced, and how many.
    pub damaged: Vec<(LogFile, u64)>,
    /// The file that ends in a commit which the crash left unfinished.
    pub torn: Option<LogFile>,
    lost: BTreeMap<(Id, LaneId), IdSet>,
    /// Where the blocks lie that were applied although nothing proves them synced.
    last_commit: Option<(LogFile, Range<u64>)>,
}

impl<'a> Replay<'a> {
    pub fn new(engine: &'a Engine, definitions: Definitions, next_block: u64) -> Self {
        let (damaged, torn, lost, last_commit) = Default::default();
        Self { engine, definitions, next_block, damaged, torn, lost, last_commit }
    }

    /// Writes nothing. `after_block` is the caller's chance to keep pages within their budget.
    pub fn run(&mut self, files: &[LogFile], mut after_block: impl FnMut()) -> io::Result<()> {
        for (index, &file) in files.iter().enumerate() {
            // A later file starts where this one was last synced, and holds again whatever came after that.
            self.read_file(file, files.get(index + 1).map(|later| later.first_block), &mut after_block)?;
        }
        Ok(())
    }

    fn read_file(&mut self, log_file: LogFile, end: Option<u64>, after_block: &mut impl FnMut()) -> io::Result<()> {
        let file = self.engine.disk.open(Folder::Log, &log_file.name())?;
        let synced = end.map_or_else(|| last_synced(&*file, &log_file), Ok)?;
        let mut blocks = block::Reader::new(&*file, log_file.salt, 0, u64::MAX)?;
        let mut missing = synced.saturating_sub(self.next_block);
        while end.is_none_or(|end| self.next_block < end)
            && let Some(header) = blocks.next_header()?
        {
            let [number, ..] = header.fields;
            if number < self.next_block {
                continue;
            } else if end.is_some_and(|end| number >= end) {
                break;
            }
            if number.min(synced) > self.next_block && self.damaged.last().is_none_or(|(last, _)| *last != log_file) {
                self.damaged.push((log_file, 0));
            }
            let (payload, sound) = blocks.payload(&header)?;
            let (records, whole) = log_block::decode(&payload, &self.engine.bodies);
            let sound = sound && whole;
            if number >= synced && (!sound || number > self.next_block.max(synced)) {
                self.torn = Some(log_file);
                break;
            } else if !sound {
                records.iter().for_each(|record| self.count_as_lost(record));
                continue;
            } else if number >= synced {
                let start = blocks.offset - header.size - block::HEADER as u64;
                self.last_commit.get_or_insert((log_file, start..start)).1.end = blocks.offset;
            } else {
                missing -= 1;
            }
            self.next_block = number.saturating_add(1);
            self.engine.log_length.fetch_add(header.size, Relaxed);
            records.into_iter().for_each(|record| self.apply(record));
            after_block();
        }
        self.next_block = self.next_block.max(synced);
        if missing > 0 {
            self.damaged.pop_if(|(last, _)| *last == log_file);
            self.damaged.push((log_file, missing));
        }
        Ok(())
    }

    /// The last commit is relied on from now on, but a killed process may not have synced it. If its sync failed, the
    /// kernel holds it as if it were written, so it takes another write for a sync to mean anything.
    pub fn secure_last_commit(&self) -> io::Result<()> {
        let Some((log_file, place)) = &self.last_commit else { return Ok(()) };
        let file = self.engine.disk.open(Folder::Log, &log_file.name())?;
        file.copy_to(&*file, place.clone())?;
        file.sync()
    }

    /// How many unsettled messages each queue has lost to damage.
    pub fn lost(&self) -> BTreeMap<Id, u64> {
        let mut queues = BTreeMap::new();
        for (&(queue, _), ids) in self.lost.iter().filter(|(_, ids)| !ids.is_empty()) {
            *queues.entry(queue).or_default() += ids.len();
        }
        queues
    }

    fn apply(&mut self, record: Record) {
        let engine = self.engine;
        let (queue, lane_id) = match record {
            Record::Define { id, value } => {
                engine.next_id.fetch_max(id.saturating_add(1), Relaxed);
                engine.changes.lock().definitions.insert(id, Some(value.clone()));
                self.definitions.insert(id, value);
                return;
            }
            Record::Undefine { id } => {
                engine.changes.lock().definitions.insert(id, None);
                self.definitions.remove(&id);
                self.lost.extract_if((id, LaneId(0))..=(id, LaneId(u32::MAX)), |_, _| true).for_each(drop);
                return;
            }
            Record::Enqueue { queue, lane, .. }
            | Record::Settle { queue, lane, .. }
            | Record::Return { queue, lane, .. }
            | Record::Skip { queue, lane, .. } => (queue, lane),
            Record::Clear { queue } if self.definitions.contains_key(&queue) => {
                return engine.queue_store(queue).lock(engine).drop_lanes();
            }
            Record::Clear { .. } => return,
            Record::Packed { .. } => return record.unpack().for_each(|record| self.apply(record)),
        };
        if let (Record::Settle { ids, .. }, Some(lost)) = (&record, self.lost.get_mut(&(queue, lane_id))) {
            lost.remove(ids.clone());
        }
        if !self.definitions.contains_key(&queue) {
            // Either the checkpoint is ahead of the queue's deletion, or its definition was in a damaged block.
            engine.next_id.fetch_max(queue.saturating_add(1), Relaxed);
            if let (Record::Enqueue { entries, .. }, false) = (&record, self.damaged.is_empty()) {
                self.lose(queue, lane_id, entries.ids());
            }
            return;
        }
        let queue_store = engine.queue_store(queue);
        let mut lanes = queue_store.lock(engine);
        lanes.mark_dirty();
        let lane = lanes.contents.lane_or_new(lane_id);
        match record {
            Record::Enqueue { entries, .. } => {
                let known = lane.summary.next;
                for entry in entries.iter().filter(|entry| entry.id() >= known) {
                    self.lose(queue, lane_id, lane.skip_to(entry.id()));
                    lane.restore(&entry, entries.size());
                }
            }
            Record::Settle { ids, bytes, .. } => _ = lane.settle(ids, bytes),
            Record::Return { ids, returns, .. } => lane.set_returns(ids, returns),
            Record::Skip { next, .. } => _ = lane.skip_to(next),
            Record::Define { .. } | Record::Undefine { .. } | Record::Clear { .. } | Record::Packed { .. } => {}
        }
    }

    /// A loss shows as a gap before a lane's next record. In case there is none, a damaged record is believed as far as
    /// it carries on exactly where its lane ends. It is only counted, never delivered.
    fn count_as_lost(&mut self, record: &Record) {
        let &Record::Enqueue { queue, lane: lane_id, ref entries } = record else { return };
        if self.definitions.contains_key(&queue) {
            let queue_store = self.engine.queue_store(queue);
            let mut lanes = queue_store.lock(self.engine);
            let next = lanes.contents.lane(lane_id).map_or(0, |lane| lane.summary.next);
            let lost = self.lost.entry((queue, lane_id)).or_default();
            let start = lost.within(next..u64::MAX).next().map_or(next, |ids| ids.end);
            lost.insert(start..entries.run_within(start..u64::MAX).last().map_or(start, |last| last.end()));
        }
    }

    fn lose(&mut self, queue: Id, lane: LaneId, ids: Range<u64>) {
        if !ids.is_empty() {
            self.lost.entry((queue, lane)).or_default().insert(ids);
        }
    }
}

/// The block before which the newest file proves everything synced. A bad block before it is damage; a bad block
/// after it is a write that the crash tore, and that nobody was told about.
fn last_synced(file: &dyn File, log_file: &LogFile) -> io::Result<u64> {
    let mut blocks = block::Reader::new(file, log_file.salt, 0, u64::MAX)?;
    let mut synced = log_file.first_block;
    while let Some(header) = blocks.next_header()? {
        synced = synced.max(header.fields[1]);
    }
    Ok(synced)
}
