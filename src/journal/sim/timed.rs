//! The simulated disk under a whole node: it takes time, and does the work of the journal's threads step by step.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use tokio::time::Instant;

use super::machine::{Machine, ROOMY};
use crate::journal::error::Failure;
use crate::journal::sizes::Sizes;
use crate::journal::threads::{Health, RETRY};
use crate::journal::{Error, Id, Journal, Position, checkpoint, pager};

pub struct TimedDisk {
    machine: Machine,
    sizes: Sizes,
    pub sync_time: Duration,
    commit: Option<Commit>,
    health: Health,
    pager_health: Health,
}

struct Commit {
    position: Position,
    began: Instant,
    then_checkpoint: bool,
}

impl TimedDisk {
    /// Its files are small, so that a short run pages, checkpoints and reuses the log.
    pub fn new(random: &mut Rng) -> Self {
        let file = random.u64(32 << 10..128 << 10);
        let sizes = Sizes {
            log_file: file,
            segment: file,
            checkpoint: 2 * file,
            inline: random.usize(..4000),
            manifest_headroom: 1000,
            reserve: 8 * file,
            descriptors: 64,
            ..Sizes::new(random.usize(64 << 10..1 << 20), 0)
        };
        let machine = Machine::new(random.u64(..));
        Self {
            machine,
            sizes,
            sync_time: Duration::ZERO,
            commit: None,
            health: Health::new("commit"),
            pager_health: Health::new("pages"),
        }
    }

    pub fn open(&mut self) -> Result<(Journal, BTreeMap<Id, Bytes>), Error> {
        (self.health, self.pager_health) = (Health::new("commit"), Health::new("pages"));
        let (journal, definitions) = Journal::on(&self.machine, self.sizes)?;
        journal.engine.wake_after_recovery();
        Ok((journal, definitions))
    }

    /// Does what is due. Returns false if the process would exit.
    pub fn step(&mut self, Journal { engine, .. }: &Journal) -> bool {
        if self.pager_health.rest().is_none() && engine.pager_due.take_due() {
            self.pager_health.record(engine, pager::spill(engine));
            let mut stalled = Vec::new();
            while self.pager_health.record(engine, pager::load_next(engine, &mut stalled)) == Some(true) {}
            engine.loads.lock().extend(stalled);
            if engine.memory() > engine.sizes.page_memory || !engine.loads.lock().is_empty() {
                engine.pager_due.now();
            }
        }
        if self.commit.is_none() && self.health.rest().is_none() {
            let then_checkpoint = engine.checkpoint_due.take_due();
            if engine.log.commit_due.take_due() || then_checkpoint {
                let position = engine.begin_commit(&mut engine.log_files.lock());
                self.commit = Some(Commit { position, began: Instant::now(), then_checkpoint });
            }
        }
        let Some(commit) = self.commit.take_if(|commit| commit.began.elapsed() >= self.sync_time) else { return true };
        let result = engine.finish_commit(&mut engine.log_files.lock(), commit.position);
        if self.health.record(engine, result).is_none() {
            engine.log.commit_due.within(RETRY);
        }
        match commit.then_checkpoint.then(|| checkpoint::run(engine)) {
            Some(Err(Failure::Fatal(_))) => return false,
            Some(Err(failure)) => {
                self.health.record::<()>(engine, Err(failure.into()));
                engine.checkpoint_due.within(RETRY);
            }
            Some(Ok(_)) | None => {}
        }
        true
    }

    /// The process dies, somewhere in the commit that is under way. Nothing reaches the disk until it is repaired.
    pub fn kill(&mut self, Journal { engine, .. }: &Journal, random: &mut Rng) {
        if let Some(commit) = self.commit.take() {
            self.machine.state().dies_in = Some(random.u32(..3));
            _ = engine.finish_commit(&mut engine.log_files.lock(), commit.position);
        }
        self.machine.state().dead = true;
    }

    pub fn cut_power(&self) {
        self.machine.state().cut_power();
    }

    /// Leaves room for so many more bytes.
    pub fn fill(&self, room: u64) {
        let mut state = self.machine.state();
        state.capacity = state.used() + room;
    }

    /// One operation in so many fails.
    pub fn fail(&self, odds: u32) {
        self.machine.state().failure_odds = Some(odds);
    }

    pub fn repair(&self) {
        let mut state = self.machine.state();
        (state.dies_in, state.dead, state.failure_odds, state.capacity) = (None, false, None, ROOMY);
    }
}
