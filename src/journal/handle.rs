//! The journal as the broker has it: an engine and its threads.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::claim::Claim;
use super::disk::{self, Disk, Folder};
use super::engine::{DAMAGE, Engine};
use super::error::Error;
use super::format::Id;
use super::lanes::Lanes;
use super::log::{Position, Synced};
use super::pages::shared::{self, Loaded};
use super::pin::Pinned;
use super::queue_store::Mark;
use super::segment::Reference;
use super::sizes::Sizes;
use super::store::Store;
use super::sync_times::SyncTimes;
use super::threads::Threads;
use super::{checkpoint, manifest, recovery, startup};
use crate::message::{Millis, Stamp};

pub struct Journal {
    pub(super) engine: Arc<Engine>,
    pub(super) threads: Threads,
}

impl Journal {
    /// Whether the last process ended without a clean stop.
    pub fn had_crashed(&self) -> bool {
        self.engine.had_crashed.get() == Some(&true)
    }

    /// Opens or creates the journal in `directory`, and returns it with the definitions that it holds.
    /// `page_memory` is how many bytes of messages all queues together may keep in RAM.
    pub fn open(directory: &Path, page_memory: usize) -> Result<(Self, BTreeMap<Id, Bytes>), Error> {
        let open = || {
            let disk = disk::Directory::open(directory)?;
            let sizes = Sizes::new(page_memory, disk.space()?.total);
            startup::prepare(&disk, &sizes)?;
            let manifest = manifest::Sled::open(&directory.join(Folder::Manifest.name()))?;
            Self::start(Box::new(disk), Box::new(manifest), sizes)
        };
        open().map_err(|error: Error| error.in_directory(directory))
    }

    pub(super) fn start(
        disk: Box<dyn Disk>,
        manifest: Box<dyn manifest::Manifest>,
        sizes: Sizes,
    ) -> Result<(Self, BTreeMap<Id, Bytes>), Error> {
        let (engine, mut definitions) = recovery::recover(disk, manifest, sizes)?;
        if definitions.remove(&DAMAGE).is_some() || engine.damaged.load(Relaxed) {
            engine.remember_damage();
        }
        Ok((Self { threads: Threads::start(&engine)?, engine }, definitions))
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

    /// The position after all that has been logged.
    pub fn end(&self) -> Position {
        self.engine.log.end()
    }

    /// Resolves once everything up to `position` is on disk. Polling it is what asks for a commit.
    pub fn synced(&self, position: Position) -> Synced {
        self.engine.log.synced(position)
    }

    pub fn is_synced(&self, position: Position) -> bool {
        self.engine.log.is_synced(position)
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

    /// Asks for a checkpoint if that would give files of the log back.
    pub fn shorten_log(&self) {
        if self.engine.log_length.load(Relaxed) > self.engine.sizes.log_file {
            self.engine.collect_soon();
        }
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

    pub fn is_shared(&self, body: &Bytes) -> bool {
        self.engine.bodies.is_shared(body)
    }

    /// For a shared body from another node, which may arrive several times. Equal bodies become one buffer.
    pub fn intern(&self, body: Bytes) -> Bytes {
        self.engine.bodies.intern(body)
    }

    /// Like [`Store::share`].
    pub fn share(&self, body: Bytes) -> Bytes {
        self.engine.bodies.share(body)
    }

    /// `None` for a body that is not shared, and otherwise where it is stored, if it has been.
    pub fn find_shared(&self, body: &Bytes) -> Option<Option<Reference>> {
        self.is_shared(body).then(|| self.engine.bodies.reference(body))
    }

    /// Shares a body among queues that get it at different times, without keeping it in RAM in between. `stored`
    /// remembers it from one call to the next. `read` supplies it unless the journal still has it. It blocks.
    pub fn share_stored(
        &self,
        stored: &mut Option<Reference>,
        read: impl FnOnce() -> io::Result<Bytes>,
    ) -> io::Result<Bytes> {
        let body = match stored.map(|reference| shared::load(&self.engine, reference)).transpose()? {
            Some(Loaded::Body(body)) => body,
            _ => self.share(read()?),
        };
        let _referring = self.engine.bodies.referring.read_recursive();
        *stored = shared::store(&self.engine, &body)?;
        Ok(body)
    }

    /// Like [`Store::claim`].
    pub fn claim(&self, bytes: usize) -> Option<Claim> {
        Claim::new(&self.engine, bytes)
    }

    /// The mark after every record from another node that has been applied.
    pub fn mark(&self) -> Mark {
        Mark(self.engine.applied.load(Relaxed))
    }

    /// Whether a part of the log, or of a replica, has been lost. This outlasts a restart, until it is forgotten.
    pub fn is_damaged(&self) -> bool {
        self.engine.damaged.load(Relaxed)
    }

    pub fn forget_damage(&self) {
        if self.engine.damaged.swap(false, Relaxed) {
            self.define(vec![(DAMAGE, None)]);
        }
    }

    /// The latest time on the broker clock at which a message has come, settled or not.
    pub fn last_arrival(&self) -> Millis {
        let stamps = self
            .engine
            .all_queue_stores()
            .into_iter()
            .map(|queue_store| queue_store.lock(&self.engine).contents.last_stamp);
        stamps.filter(|stamp| !stamp.is_wall_time()).map(Stamp::time).max().unwrap_or_default()
    }

    pub fn pin(&self, store: &mut Lanes<'_>) -> Pinned {
        Pinned::new(&self.engine, store)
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
