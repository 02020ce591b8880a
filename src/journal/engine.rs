//! The state that the journal's handles and threads share. It starts no thread, so a test can run each step itself.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::bodies::Bodies;
use super::descriptors::Descriptors;
use super::disk::Disk;
use super::format::Id;
use super::log::{Log, NotSynced, Position};
use super::log_files::LogFiles;
use super::manifest::Manifest;
use super::queue_store::{Contents, QueueStore, SHARED_BODIES};
use super::record::Record;
use super::reserve::Reserve;
use super::signal::Signal;
use super::sizes::Sizes;
use super::snapshot::Checkpoint;
use super::sync_times::SyncTimes;

/// How long freed disk space and changed definitions wait for a checkpoint.
const COLLECT_AFTER: Duration = Duration::from_secs(2);
/// What a commit may take beyond its records: headers, whole blocks of the file system, and a new file's entry.
const LOG_SLACK: usize = 64 << 10;

/// No definition has this id. Something is stored under it for as long as damage is remembered.
pub const DAMAGE: Id = 0;

/// What the next checkpoint has to store or delete.
#[derive(Default)]
pub struct Changes {
    pub definitions: BTreeMap<Id, Option<Bytes>>,
    pub queue_stores: Vec<Arc<QueueStore>>,
    /// Segments that nothing needs once the log is synced.
    pub settled: Vec<u64>,
    /// Segments that have been copied, and are needed until the manifest lists the copies.
    pub replaced: Vec<u64>,
}

pub struct Engine {
    pub sizes: Sizes,
    /// Whether the last process ended without a clean stop.
    pub had_crashed: std::sync::OnceLock<bool>,
    pub manifest: Box<dyn Manifest>,
    // After the manifest, so that the directory's lock is the last thing to go.
    pub disk: Box<dyn Disk>,
    pub reserve: Reserve,
    pub descriptors: Descriptors,
    pub bodies: Bodies,

    pub log: Arc<Log>,
    pub log_files: Mutex<LogFiles>,
    /// The bytes of log that a restart would replay.
    pub log_length: AtomicU64,
    /// The bytes of log that large batches are about to append.
    pub claimed: AtomicUsize,
    pub sync_times: Mutex<SyncTimes>,

    pub queue_stores: Mutex<foldhash::HashMap<Id, Arc<QueueStore>>>,
    pub next_id: AtomicU64,
    pub next_segment: AtomicU64,
    /// How many records from other nodes have been applied.
    pub applied: AtomicU64,
    pub damaged: AtomicBool,

    /// The bytes of pages in RAM.
    memory: AtomicUsize,
    /// The queue stores that have had pages in RAM since the pager last looked, so that idle ones cost it nothing.
    pub holders: Mutex<BTreeMap<Id, Arc<QueueStore>>>,
    /// Those whose new pages are to go to disk, whatever room the budget has.
    pub backlogs: Mutex<BTreeMap<Id, Arc<QueueStore>>>,
    pub loads: Mutex<VecDeque<Arc<QueueStore>>>,
    pub pager_due: Signal,

    pub changes: Mutex<Changes>,
    /// The segments that are not to be deleted yet, and how many readers each has.
    pub pins: Mutex<BTreeMap<u64, usize>>,
    /// The checkpoint that the manifest holds.
    pub last_checkpoint: Mutex<Checkpoint>,
    pub inline_bytes: AtomicUsize,
    pub checkpoint_due: Signal,
    pub collection_asked: AtomicBool,

    /// Notified whenever congestion may have ended.
    pub room: Notify,
}

impl Engine {
    pub fn new(disk: Box<dyn Disk>, manifest: Box<dyn Manifest>, sizes: Sizes) -> Self {
        Self {
            sizes,
            had_crashed: Default::default(),
            manifest,
            disk,
            reserve: Reserve::new(&sizes),
            descriptors: Descriptors::new(sizes.descriptors),
            bodies: Bodies::default(),
            log: Arc::default(),
            log_files: Mutex::new(LogFiles::new(&sizes)),
            log_length: AtomicU64::new(0),
            claimed: AtomicUsize::new(0),
            sync_times: Mutex::default(),
            queue_stores: Mutex::default(),
            next_id: AtomicU64::new(1),
            next_segment: AtomicU64::new(0),
            applied: AtomicU64::new(0),
            damaged: AtomicBool::new(false),
            memory: AtomicUsize::new(0),
            holders: Mutex::default(),
            backlogs: Mutex::default(),
            loads: Mutex::default(),
            pager_due: Signal::default(),
            changes: Mutex::default(),
            pins: Mutex::default(),
            last_checkpoint: Mutex::default(),
            inline_bytes: AtomicUsize::new(0),
            checkpoint_due: Signal::default(),
            collection_asked: AtomicBool::new(false),
            room: Notify::new(),
        }
    }

    /// Recovery may have left pages over their budget, a long log or a full disk.
    pub fn wake_after_recovery(&self) {
        self.pager_due.now();
        if self.congested() {
            self.checkpoint_due.now();
        }
    }

    pub fn new_id(&self) -> Id {
        self.next_id.fetch_add(1, Relaxed)
    }

    pub fn new_segment_number(&self) -> u64 {
        self.next_segment.fetch_add(1, Relaxed)
    }

    pub fn define(&self, edits: Vec<(Id, Option<Bytes>)>) -> Position {
        // Held across the append, so that a checkpoint has only edits that its sync of the log will cover.
        let mut changes = self.changes.lock();
        changes.definitions.extend(edits.iter().cloned());
        self.collect_soon();
        let record = |(id, value)| match value {
            Some(value) => Record::Define { id, value },
            None => Record::Undefine { id },
        };
        self.log.append(edits.into_iter().map(record), true)
    }

    pub fn remember_damage(&self) {
        self.damaged.store(true, Relaxed);
        self.define(vec![(DAMAGE, Some(Default::default()))]);
    }

    /// Writes and syncs every record that has been appended, and wakes those who wait for them.
    pub fn commit(&self) -> io::Result<()> {
        let mut files = self.log_files.lock();
        let position = self.begin_commit(&mut files);
        self.finish_commit(&mut files, position)
    }

    pub fn begin_commit(&self, files: &mut LogFiles) -> Position {
        self.sync_times.lock().began = Some(Instant::now());
        self.log.take(&mut files.records)
    }

    pub fn finish_commit(&self, files: &mut LogFiles, position: Position) -> io::Result<()> {
        let mut result = files.commit(&*self.disk, &self.reserve);
        if result.as_ref().is_err_and(|error| self.reserve.release_if_full(&*self.disk, error)) {
            _ = self.reserve.make_room(&*self.disk, (files.pending_size() + LOG_SLACK) as u64);
            result = files.commit(&*self.disk, &self.reserve);
        }
        // First, so that whoever has a confirm finds its sync counted.
        let mut times = self.sync_times.lock();
        if let (Some(began), Ok(1..)) = (times.began.take(), &result) {
            times.add(began.elapsed());
        }
        drop(times);
        self.log.finish(position, result.as_ref().map(drop).map_err(|_| NotSynced));
        // A failure abandons a file, and only a checkpoint gives it back.
        let bytes = result.inspect_err(|_| self.collect_soon())? as u64;
        let before = self.log_length.fetch_add(bytes, Relaxed);
        if (before + 1..=before + bytes).contains(&self.sizes.checkpoint) {
            self.checkpoint_due.now();
        }
        self.room.notify_waiters();
        Ok(())
    }

    pub fn queue_store(&self, id: Id) -> Arc<QueueStore> {
        self.queue_stores.lock().entry(id).or_insert_with(|| QueueStore::new(id, Contents::default())).clone()
    }

    /// In order of id, without the store of the shared bodies.
    pub fn all_queue_stores(&self) -> Vec<Arc<QueueStore>> {
        let mut queue_stores: Vec<_> =
            self.queue_stores.lock().values().filter(|one| one.id != SHARED_BODIES).cloned().collect();
        queue_stores.sort_unstable_by_key(|queue_store| queue_store.id);
        queue_stores
    }

    pub fn forget(&self, id: Id) {
        self.queue_stores.lock().remove(&id);
        self.holders.lock().remove(&id);
    }

    pub fn mark_dirty(&self, queue_store: Arc<QueueStore>) {
        self.changes.lock().queue_stores.push(queue_store);
    }

    pub fn collect_soon(&self) {
        if !self.collection_asked.load(Relaxed) && !self.collection_asked.swap(true, Relaxed) {
            self.checkpoint_due.within(COLLECT_AFTER);
        }
    }

    pub fn request_load(&self, queue_store: Arc<QueueStore>) {
        self.loads.lock().push_back(queue_store);
        self.pager_due.now();
    }

    pub fn memory(&self) -> usize {
        self.memory.load(Relaxed)
    }

    /// Notes that a queue store's pages have gone from `before` to `after` bytes.
    pub fn count_memory(&self, before: usize, after: usize) {
        let change = after.wrapping_sub(before);
        let old = self.memory.fetch_add(change, Relaxed);
        let (new, pause) = (old.wrapping_add(change), self.pause_at());
        if old <= self.sizes.page_memory && new > self.sizes.page_memory {
            self.pager_due.now();
        } else if old > pause && new <= pause {
            self.room.notify_waiters();
        }
    }

    /// The pager starts at the budget, and publishers pause only if it falls this far behind.
    fn pause_at(&self) -> usize {
        self.sizes.page_memory + self.sizes.page_memory / 8
    }

    pub fn congested(&self) -> bool {
        self.memory() > self.pause_at()
            || self.log.unsynced_bytes() > self.sizes.unsynced
            || self.log_length.load(Relaxed) > 4 * self.sizes.checkpoint
            || self.reserve.is_spent()
    }
}
