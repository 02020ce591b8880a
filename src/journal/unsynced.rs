//! The segments that a checkpoint has to sync before the manifest lists them.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::thread;

use super::descriptors::Descriptor;
use super::disk::Folder;
use super::engine::Engine;
use super::queue_store::QueueStore;
use super::segment::{self, Segment};

/// Dropped without a sync, it leaves that to the next checkpoint.
pub struct Unsynced<'a> {
    engine: &'a Engine,
    queue_store: Arc<QueueStore>,
    pub segment: Segment,
    /// `None` once its writes are synced.
    descriptor: Option<Descriptor>,
}

impl<'a> Unsynced<'a> {
    /// The queue store's `writing` lock must be held, so that no writer has the descriptor.
    pub fn take(engine: &'a Engine, queue_store: &Arc<QueueStore>, segment: &Segment) -> Self {
        let descriptor = engine.descriptors.take(segment.number);
        Self { engine, queue_store: queue_store.clone(), segment: segment.clone(), descriptor }
    }

    fn sync(&mut self) -> io::Result<()> {
        // A file that somebody has deleted would sync without complaint.
        let synced = match self.engine.disk.open(Folder::Segments, &segment::name(self.segment.number)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(error),
            Err(error) => return Err(error),
            Ok(_) => self.descriptor.take().map_or(Ok(()), |descriptor| descriptor.file.sync()),
        };
        // The kernel reports a lost write once. A second sync would succeed and mean nothing.
        synced.inspect_err(|_| self.update(|listed| listed.suspect = true))
    }

    /// Changes the segment in its lane's list, if it is still there.
    pub fn update(&self, update: impl Fn(&mut Segment)) {
        let Segment { number, ids, .. } = &self.segment;
        for lane in &mut self.queue_store.lock(self.engine).contents.lanes {
            lane.segment_from(ids.start).filter(|listed| listed.number == *number).map(&update);
        }
    }
}

impl Drop for Unsynced<'_> {
    fn drop(&mut self) {
        if let Some(descriptor) = self.descriptor.take() {
            self.engine.descriptors.put_back(self.segment.number, descriptor);
        }
    }
}

/// Syncs that wait at the same time share the file system's commit and the device's flush.
pub fn sync_segments(unsynced: &mut [Unsynced<'_>]) -> io::Result<()> {
    const MOST_THREADS: usize = 16;
    const LEAST_SHARE: usize = 32;
    let sync = |share: &mut [Unsynced<'_>]| share.iter_mut().try_for_each(Unsynced::sync);
    let share_size = unsynced.len().div_ceil(MOST_THREADS).max(LEAST_SHARE);
    let mut shares = unsynced.chunks_mut(share_size);
    let own = shares.next().unwrap_or_default();
    thread::scope(|scope| {
        let others = shares.map(|share| thread::Builder::new().spawn_scoped(scope, move || sync(share)));
        let others = others.collect::<io::Result<Vec<_>>>()?;
        sync(own)?;
        others.into_iter().try_for_each(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
