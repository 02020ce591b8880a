//! The three threads that do all of the journal's I/O, so that none happens on a client's task.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use super::checkpoint::{self, Failure};
use super::engine::Engine;
use super::pager;
use super::signal::Signal;

/// How long a thread leaves a failing disk alone.
const RETRY: Duration = Duration::from_millis(500);
/// `EX_IOERR` of sysexits.h.
const EXIT_IO_ERROR: i32 = 74;

struct Job {
    name: &'static str,
    due: fn(&Engine) -> &Signal,
    step: fn(&Engine) -> io::Result<()>,
}

static JOBS: [Job; 3] = [
    Job { name: "log", due: |engine| &engine.log.commit_due, step: Engine::commit },
    Job { name: "pager", due: |engine| &engine.pager_due, step: page },
    Job { name: "checkpoint", due: |engine| &engine.checkpoint_due, step: checkpoint },
];

pub struct Threads(Mutex<Vec<JoinHandle<()>>>);

impl Threads {
    pub fn start(engine: &Arc<Engine>) -> io::Result<Self> {
        engine.reserve.restore(&*engine.disk)?;
        if engine.reserve.is_spent() {
            engine.checkpoint_due.now();
        }
        let spawn = |job: &'static Job| {
            let engine = engine.clone();
            thread::Builder::new().name(job.name.into()).spawn(move || job.run(&engine))
        };
        Ok(Self(Mutex::new(JOBS.iter().map(spawn).collect::<io::Result<_>>()?)))
    }

    pub fn stop(&self, engine: &Engine) {
        JOBS.iter().for_each(|job| (job.due)(engine).stop());
        self.0.lock().drain(..).for_each(|thread| _ = thread.join());
    }
}

impl Job {
    fn run(&self, engine: &Engine) {
        let (due, mut failing) = ((self.due)(engine), false);
        while due.wait() {
            match (self.step)(engine) {
                Ok(()) if std::mem::take(&mut failing) => tracing::info!(job = self.name, "the disk works again"),
                Ok(()) => {}
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::error!(job = self.name, %error, "the disk failed; trying again until it works");
                    }
                    engine.reserve.release_if_full(&*engine.disk, &error);
                    due.retry_after(RETRY);
                }
            }
            if engine.reserve.is_spent() {
                engine.checkpoint_due.within(RETRY);
            }
        }
    }
}

/// Goes on until no page is wanted and memory is within its budget. A disk that takes no writes is still read.
fn page(engine: &Engine) -> io::Result<()> {
    loop {
        let spilled = pager::spill(engine);
        if !pager::load_next(engine)? {
            match spilled {
                Ok(()) if engine.memory() > engine.sizes.page_memory => {}
                Ok(()) => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }
}

fn checkpoint(engine: &Engine) -> io::Result<()> {
    match checkpoint::run(engine) {
        Ok(()) => {}
        Err(Failure::Retry(error)) => return Err(error),
        Err(Failure::Fatal(error)) => {
            tracing::error!(%error, "cannot write a checkpoint; stopping, so that the next start recovers from the log");
            std::process::exit(EXIT_IO_ERROR);
        }
    }
    if engine.reserve.is_spent() {
        engine.reserve.restore(&*engine.disk)?;
        engine.room.notify_waiters();
    }
    Ok(())
}
