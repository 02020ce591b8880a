//! Records in, durability out; pages back on request.
//!
//! A change goes to the commit log first. From time to time a checkpoint puts the state that the log has led to
//! into the catalog (sled) and into segment files, after which that part of the log is dropped. Queues keep running
//! during a checkpoint, so it may hold more than the log before it; replaying a record twice is therefore harmless.

mod block;
mod bodies;
mod catalog;
mod check;
mod checkpoint;
mod claim;
mod collect;
mod copy;
mod descriptors;
mod disk;
mod engine;
mod ids;
mod lane;
mod log;
mod log_block;
mod log_files;
mod packed;
mod pager;
mod pin;
mod record;
mod recovery;
mod replay;
mod replica;
mod reserve;
mod segment;
mod signal;
#[cfg(any(test, fuzzing))]
#[cfg_attr(not(test), allow(unused))]
mod sim;
mod sizes;
mod snapshot;
mod startup;
mod store;
mod sync_times;
mod threads;
mod times;
mod unsynced;

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

pub use check::{Damage, Report, check};
pub use claim::Claim;
pub use copy::Cursors;
pub use ids::{IdSet, Returns, Rows};
pub use lane::{LaneId, LaneSummary, Read};
pub use log::{NotSynced, Position, Synced};
pub use pin::Pinned;
pub use record::Record;
pub use replica::Mark;
pub use segment::Reference;
#[cfg(fuzzing)]
pub use sim::recover_from_edits;
pub use sizes::segment_descriptors;
pub use store::{Lanes, Store};
pub use sync_times::SyncTimes;

use disk::{Disk, Folder};
use engine::Engine;
use sizes::Sizes;
use threads::Threads;

/// The version of the data directory's format, which every file carries too.
const FORMAT: u32 = 2;
/// Each format so far has only added to the one before, so older files are read as they are.
const READABLE_FORMATS: RangeInclusive<u32> = 1..=FORMAT;

/// Names a definition. A queue's messages are stored under the id of its definition.
pub type Id = u64;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the data directory {} is in use by another process", .0.display())]
    InUse(PathBuf),
    #[error("the data has format {0}, but this leveret reads formats up to {FORMAT}; nothing was changed")]
    NewerFormat(u32),
    #[error("the data is inconsistent, and nothing was deleted: {0}")]
    Inconsistent(String),
    #[error("cannot use the data directory {}: {}", .0.display(), .1)]
    Directory(PathBuf, io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    fn in_directory(self, directory: &Path) -> Self {
        match self {
            Self::Io(error) => Self::Directory(directory.into(), error),
            other => other,
        }
    }
}

pub struct Journal {
    engine: Arc<Engine>,
    threads: Threads,
}

impl Journal {
    /// Opens or creates the journal in `directory`, and returns it with the definitions that it holds.
    /// `page_memory` is how many bytes of messages all queues together may keep in RAM.
    pub fn open(directory: &Path, page_memory: usize) -> Result<(Self, BTreeMap<Id, Bytes>), Error> {
        let open = || {
            let disk = disk::Directory::open(directory)?;
            let sizes = Sizes::new(page_memory, disk.space()?.total);
            startup::prepare(&disk, &sizes)?;
            let catalog = catalog::Sled::open(&directory.join(Folder::Catalog.name()))?;
            let (engine, mut definitions) = recovery::recover(Box::new(disk), Box::new(catalog), sizes)?;
            if definitions.remove(&replica::DAMAGE).is_some() || engine.damaged.load(Relaxed) {
                engine.remember_damage();
            }
            Ok((Self { threads: Threads::start(&engine)?, engine }, definitions))
        };
        open().map_err(|error: Error| error.in_directory(directory))
    }

    /// An id that no stored definition has ever had.
    pub fn new_id(&self) -> Id {
        self.engine.new_id()
    }

    /// Stores or, given `None`, removes definitions: all of them or none.
    pub fn define(&self, edits: Vec<(Id, Option<Bytes>)>) -> Position {
        self.engine.define(edits)
    }

    /// The messages of a queue, which `label` names in reports. Durable lanes need `id` to be defined.
    pub fn store(&self, id: Id, label: String) -> Store {
        Store::open(&self.engine, id, label)
    }

    /// After all that has been logged.
    pub fn end(&self) -> Position {
        self.engine.log.end()
    }

    /// Resolves once everything up to `position` is on disk. Polling it is what asks for a commit.
    pub fn synced(&self, position: Position) -> Synced {
        self.engine.log.synced(position)
    }

    /// Whether messages arrive faster than the disk takes them, so that publishers should pause.
    pub fn congested(&self) -> bool {
        self.engine.congested()
    }

    /// Whether the disk has filled, and the reserve has not been won back yet.
    pub fn is_full(&self) -> bool {
        self.engine.reserve.is_spent()
    }

    pub fn sync_times(&self) -> SyncTimes {
        *self.engine.sync_times.lock()
    }

    pub fn free_space(&self) -> io::Result<u64> {
        Ok(self.engine.disk.space()?.free)
    }

    /// The free space that the journal needs to keep going: for the log until a checkpoint, and for that checkpoint.
    pub fn working_space(&self) -> u64 {
        2 * self.engine.sizes.checkpoint
    }

    /// Resolves once the journal is not congested.
    pub async fn room(&self) {
        self.until(|| !self.congested()).await;
    }

    /// For a replica, which must go on when the disk is full: only the records that it takes can make room.
    pub async fn room_unless_full(&self) {
        self.until(|| !self.congested() || self.is_full()).await;
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        loop {
            let changed = self.engine.room.notified();
            if holds() {
                return;
            }
            changed.await;
        }
    }

    /// Stops the threads and writes a last checkpoint. Nothing that is changed afterwards is stored.
    pub fn close(&self) -> io::Result<()> {
        self.threads.stop(&self.engine);
        checkpoint::run_last(&self.engine)?;
        startup::note_clean_stop(&*self.engine.disk);
        Ok(())
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.threads.stop(&self.engine);
    }
}
