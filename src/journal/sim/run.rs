//! One seed: a few lives of a process, each ended by a crash or a stop, and each recovery checked against the model.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use super::clients::Clients;
use super::machine::{Machine, ROOMY, SyncOf};
use crate::journal::checkpoint;
use crate::journal::disk::{Disk, Folder};
use crate::journal::error::Failure;
use crate::journal::sizes::Sizes;
use crate::journal::{Error, Journal, Store, pager, startup};

const LIVES: usize = 4;

/// A running process. A thread's step may begin while another thread waits for the disk.
struct Process {
    machine: Machine,
    journal: Journal,
    clients: Arc<Mutex<Clients>>,
    /// Each is held while that thread is in a step.
    pager: Mutex<()>,
    checkpointer: Mutex<()>,
}

impl Process {
    fn roll(&self, sides: u8) -> u8 {
        self.clients.lock().desk.random.u8(..sides)
    }

    /// Lets a client or a thread act, unless it would have to wait for a lock.
    fn step(&self) {
        if self.machine.state().dead {
            return;
        }
        let engine = &*self.journal.engine;
        let log_is_free = !engine.log_files.is_locked();
        let queue_stores_are_free =
            || engine.queue_stores.lock().values().all(|queue_store| !queue_store.writing.is_locked());
        let result = match self.roll(20) {
            0..3 if log_is_free => engine.commit(),
            3..5 if queue_stores_are_free()
                && let Some(_busy) = self.pager.try_lock() =>
            {
                // A checkpoint would wait for the queue store that is being written.
                let _excluded = self.checkpointer.try_lock();
                pager::spill(engine).map(drop)
            }
            5..7 if let Some(_busy) = self.pager.try_lock() => {
                let mut stalled = Vec::new();
                pager::load_next(engine, &mut stalled).map(drop).inspect_err(|_| engine.loads.lock().extend(stalled))
            }
            7..9 if log_is_free && let Some(_busy) = self.checkpointer.try_lock() => {
                let result = checkpoint::run(engine);
                self.machine.state().dead |= matches!(result, Err(Failure::Fatal(_)));
                result.map_err(Into::into)
            }
            _ => {
                self.clients.lock().act(&self.journal);
                Ok(())
            }
        };
        if let Err(error) = result {
            engine.reserve.release_if_full(&*engine.disk, &error);
        }
        self.clients.lock().desk.model.confirm(&self.journal);
    }
}

/// A safeguard that a run goes without, to show that the simulation would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Without {
    Sync(SyncOf),
    RewriteOfManifest,
}

struct Run {
    without: Option<Without>,
    random: Rng,
    machine: Machine,
    sizes: Sizes,
    clients: Arc<Mutex<Clients>>,
    /// Whether the last process stopped in order, and no start has been tried since.
    clean: bool,
}

impl Run {
    fn new(seed: u64, without: Option<Without>) -> Self {
        let (mut random, mut clients) = (Rng::with_seed(seed), Clients::default());
        (clients.desk.random, clients.desk.large_bodies) = (random.fork(), random.u8(..10) == 0);
        let machine = Machine::new(random.u64(..));
        if let Some(Without::Sync(ignored)) = without {
            machine.state().ignored = Some(ignored);
        }
        let sizes = Sizes {
            page_memory: random.usize(..4000),
            log_file: random.u64(200..3000),
            log_block: random.usize(..600),
            segment: random.u64(100..2000),
            checkpoint: random.u64(500..4000),
            inline: random.usize(..500),
            all_inline: random.usize(..1000),
            manifest_headroom: 100,
            reserve: 2000,
            descriptors: random.usize(..8),
            ..Sizes::new(0, 0)
        };
        Self { without, random, machine, sizes, clients: Arc::new(Mutex::new(clients)), clean: false }
    }

    /// Chooses what is wrong with the disk from now on, and when the process dies.
    fn invite_trouble(&mut self, operations: u32) {
        let (random, mut state) = (&mut self.random, self.machine.state());
        state.dies_in = (random.u8(..4) > 0).then(|| random.u32(..operations));
        state.failure_odds = (random.u8(..3) == 0).then(|| random.u32(4..60));
        state.syncs_fail = random.u8(..4) == 0;
        state.capacity = if random.u8(..4) == 0 { state.used() + random.u64(..5000) } else { ROOMY };
    }

    fn heal(&self) {
        let mut state = self.machine.state();
        (state.dies_in, state.dead, state.capacity) = (None, false, ROOMY);
        (state.failure_odds, state.syncs_fail) = (None, false);
    }

    /// After a kill, what was not synced stays at risk until a later power cut.
    fn end_process(&mut self) {
        self.heal();
        if self.random.bool() {
            self.machine.state().cut_power();
        }
    }

    fn start(&mut self) -> Journal {
        loop {
            if self.without == Some(Without::RewriteOfManifest) {
                startup::note_clean_stop(&self.machine);
            }
            let troubled = self.random.u8(..3) == 0;
            if troubled {
                self.invite_trouble(40);
            }
            let started = Journal::on(&self.machine, self.sizes);
            let dead = self.machine.state().dead;
            match started {
                Ok((journal, definitions)) if !dead => {
                    self.heal();
                    self.clients.lock().reconnect(&journal, definitions, self.clean);
                    assert_eq!(self.machine.state().kept_aside, [""; 0], "broken promise: a crash looks like damage");
                    return journal;
                }
                Ok(_) => {}
                Err(Error::Io(error)) if troubled && !error.to_string().contains("corruption") => {}
                Err(error) => panic!("broken promise: no start: {error}"),
            }
            self.clean = false;
            self.end_process();
        }
    }

    fn live(&mut self) {
        let (journal, machine, clients) = (self.start(), self.machine.clone(), self.clients.clone());
        let process =
            Arc::new(Process { machine, journal, clients, pager: Mutex::new(()), checkpointer: Mutex::new(()) });
        let (other, odds) = (Arc::downgrade(&process), self.random.u8(2..20));
        *self.machine.meanwhile.lock() = Some(Arc::new(move || {
            other.upgrade().filter(|process| process.roll(odds) == 0).inspect(|process| process.step());
        }));
        for _ in 0..self.random.u8(..4) {
            self.invite_trouble(200);
            (0..self.random.u8(..40)).for_each(|_| process.step());
        }
        self.clean = self.random.u8(..3) == 0 && !self.machine.state().dead && self.stop(&process);
        let mut clients = self.clients.lock();
        clients.desk.model.confirm(&process.journal);
        assert!(!self.clean || clients.desk.model.is_all_confirmed(), "a clean stop stores everything");
        assert_eq!(process.journal.engine.memory(), clients.stores.values().map(Store::memory).sum::<usize>());
        clients.stores.clear();
        drop((clients, process));
        self.end_process();
    }

    /// Returns whether the stop was clean. Now and then a client is still at work, which must lose nothing either.
    fn stop(&mut self, process: &Arc<Process>) -> bool {
        let (other, raced) = (Arc::downgrade(process), self.random.u8(..4) == 0);
        *self.machine.meanwhile.lock() = Some(Arc::new(move || {
            other.upgrade().filter(|process| raced && process.roll(4) == 0).inspect(|process| {
                process.clients.lock().transact();
            });
        }));
        process.journal.close().is_ok() && !raced
    }

    /// Once everything is settled, the memory and the disk must come back.
    fn drain(&mut self) {
        let journal = self.start();
        for store in self.clients.lock().stores.values() {
            let mut lanes = store.lock();
            let all: Vec<_> = lanes.summaries().map(|lane| (lane.id, lane.live_bytes)).collect();
            all.into_iter().for_each(|(lane, bytes)| lanes.settle(lane, 0..u64::MAX, bytes));
        }
        (0..3).for_each(|_| journal.run_checkpoint());
        assert_eq!(self.machine.list(Folder::Segments).unwrap(), [""; 0]);
        assert!(self.machine.list(Folder::Log).unwrap().len() <= 2);
        assert_eq!((journal.engine.memory(), journal.congested()), (0, false));
    }
}

/// Returns what went wrong.
fn simulate(seed: u64, without: Option<Without>) -> Result<(), String> {
    let mut run = Run::new(seed, without);
    let lives = AssertUnwindSafe(|| {
        (0..LIVES).for_each(|_| run.live());
        run.drain();
    });
    panic::catch_unwind(lives).map_err(|panic| match panic.downcast::<String>() {
        Ok(text) => *text,
        Err(panic) => panic.downcast_ref::<&str>().map_or_else(String::new, ToString::to_string),
    })
}

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

#[test]
fn no_crash_or_failure_breaks_a_promise() {
    let first = setting("SIMULATION_FIRST_SEED", 0);
    for seed in first..first + setting("SIMULATION_SEEDS", 400) {
        assert!(simulate(seed, None).is_ok(), "to repeat this, set SIMULATION_FIRST_SEED={seed}");
    }
}

#[test]
fn the_simulation_notices_each_sync_that_is_left_out() {
    let of_folder = |folder| [SyncOf::Files(folder), SyncOf::Entries(folder)];
    for ignored in [Folder::Log, Folder::Segments, Folder::Manifest].into_iter().flat_map(of_folder) {
        let broken =
            |seed| simulate(seed, Some(Without::Sync(ignored))).is_err_and(|text| text.contains("broken promise"));
        assert!((0..200).any(broken), "nothing was lost without {ignored:?}");
    }
}

#[test]
fn the_simulation_notices_a_manifest_that_is_trusted_after_a_failed_sync() {
    let corrupt =
        |seed| simulate(seed, Some(Without::RewriteOfManifest)).is_err_and(|text| text.contains("corruption"));
    assert!((0..400).any(corrupt));
}
