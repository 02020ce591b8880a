//! The three threads that do all of the journal's I/O, so that none happens on a client's task.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::engine::Engine;
use super::error::Failure;
use super::{checkpoint, pager};

/// How long a thread leaves a failing disk alone.
pub const RETRY: Duration = Duration::from_millis(500);
/// How long the pager waits for readers to take pages that it would like to drop.
const READER_PAUSE: Duration = Duration::from_millis(1);
/// `EX_IOERR` of sysexits.h.
const EXIT_IO_ERROR: i32 = 74;

#[derive(Default)]
pub struct Threads(Mutex<Vec<JoinHandle<()>>>);

impl Threads {
    pub fn start(engine: &Arc<Engine>) -> io::Result<Self> {
        engine.wake_after_recovery();
        let threads = Self::default();
        for (name, job) in [("log", commit as fn(&Engine)), ("pager", page), ("checkpoint", checkpoint)] {
            let shared = engine.clone();
            let spawned = thread::Builder::new().name(name.into()).spawn(move || job(&shared));
            let thread = spawned.inspect_err(|_| threads.stop(engine))?;
            threads.0.lock().push(thread);
        }
        Ok(threads)
    }

    pub fn stop(&self, engine: &Engine) {
        [&engine.log.commit_due, &engine.pager_due, &engine.checkpoint_due].iter().for_each(|due| due.stop());
        self.0.lock().drain(..).for_each(|thread| _ = thread.join());
    }
}

/// How one kind of work has been going, so that a lasting failure is logged once.
pub struct Health {
    job: &'static str,
    retry_at: Option<Instant>,
}

impl Health {
    pub fn new(job: &'static str) -> Self {
        Self { job, retry_at: None }
    }

    pub fn record<T>(&mut self, engine: &Engine, result: io::Result<T>) -> Option<T> {
        match &result {
            Ok(_) if self.retry_at.take().is_some() => tracing::info!(job = self.job, "the disk works again"),
            Ok(_) => {}
            Err(error) => {
                if self.retry_at.replace(Instant::now() + RETRY).is_none() {
                    tracing::error!(job = self.job, %error, "the disk failed; trying again until it works");
                }
                engine.reserve.release_if_full(&*engine.disk, error);
            }
        }
        // Nothing announces that disk space has been freed, so the checkpoint thread polls.
        if engine.reserve.is_spent() {
            engine.checkpoint_due.within(RETRY);
            // A replica waits for room only until the disk turns out to be full.
            engine.room.notify_waiters();
        }
        result.ok()
    }

    /// How long the last failure is still to be left alone.
    pub fn rest(&self) -> Option<Duration> {
        self.retry_at?.checked_duration_since(Instant::now())
    }
}

fn commit(engine: &Engine) {
    let (due, mut health) = (&engine.log.commit_due, Health::new("commit"));
    while due.wait() {
        if health.record(engine, engine.commit()).is_none() {
            due.retry_after(RETRY);
        }
    }
}

/// A disk that takes no writes is still read, and a page that cannot be read holds up only its own queue.
fn page(engine: &Engine) {
    let (due, mut stalled) = (&engine.pager_due, Vec::new());
    let (mut writes, mut reads) = (Health::new("write pages"), Health::new("read pages"));
    while due.wait() {
        if writes.rest().is_some() {
            pager::evict(engine);
        } else if writes.record(engine, pager::spill(engine)) == Some(true) {
            due.retry_after(READER_PAUSE);
            continue;
        }
        if reads.rest().is_none() {
            engine.loads.lock().extend(stalled.drain(..));
        }
        let loaded = pager::load_next(engine, &mut stalled);
        let idle = matches!(loaded, Ok(false));
        if loaded.is_err() || idle && stalled.is_empty() {
            reads.record(engine, loaded);
        }
        if !idle {
            due.now();
        } else if engine.memory() > engine.sizes.page_memory {
            due.within(writes.rest().unwrap_or_default());
        }
        if !stalled.is_empty() {
            due.within(reads.rest().unwrap_or_default());
        }
    }
}

fn checkpoint(engine: &Engine) {
    let (due, mut health) = (&engine.checkpoint_due, Health::new("checkpoint"));
    while due.wait() {
        let result = checkpoint::run(engine);
        if let Err(Failure::Fatal(error)) = &result {
            tracing::error!(%error, "cannot write a checkpoint; stopping, so that the next start recovers from the log");
            std::process::exit(EXIT_IO_ERROR);
        }
        if health.record(engine, result.map_err(io::Error::from)).is_none() {
            due.retry_after(RETRY);
        }
    }
}
