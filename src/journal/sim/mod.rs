//! The journal on a simulated machine: in memory, without threads, and as unreliable as a test wants it.

#[cfg(test)]
mod bodies;
#[cfg(test)]
mod clients;
#[cfg(test)]
mod damage;
mod edits;
mod machine;
mod manifest;
mod model;
#[cfg(test)]
mod real;
#[cfg(test)]
mod replicas;
#[cfg(test)]
mod run;
#[cfg(test)]
mod timed;

use std::collections::BTreeMap;

use bytes::Bytes;

use super::sizes::Sizes;
use super::threads::Threads;
use super::{Error, Id, IdSet, Journal, LaneId, Position, Store, checkpoint, pager, recovery, startup};
pub use edits::recover_from_edits;
use machine::Machine;
use model::Letter;
#[cfg(test)]
pub use timed::TimedDisk;

/// For unit tests of what stands on the journal. Nothing happens unless the test takes a step.
impl Journal {
    pub(crate) fn in_memory(page_memory: usize) -> Self {
        Self::on(&Machine::new(0), Sizes::new(page_memory, 0)).unwrap().0
    }

    fn on(machine: &Machine, sizes: Sizes) -> Result<(Self, BTreeMap<Id, Bytes>), Error> {
        startup::prepare(machine, &sizes)?;
        let (engine, definitions) = recovery::recover(Box::new(machine.clone()), Box::new(machine.clone()), sizes)?;
        Ok((Self { engine, threads: Threads::default() }, definitions))
    }

    /// Syncs the log, which resolves every `Synced` so far.
    pub(crate) fn run_commit(&self) {
        self.engine.commit().unwrap();
    }

    /// Moves pages over the budget to disk. With a budget of 0 that is all of them, but for any that a reader awaits.
    pub(crate) fn run_spill(&self) {
        pager::spill(&self.engine).unwrap();
    }

    /// Brings every page that has been asked for and wakes its readers. Returns whether there was any.
    pub(crate) fn run_loads(&self) -> bool {
        std::iter::from_fn(|| pager::load_next(&self.engine, &mut Vec::new()).unwrap().then_some(())).count() > 0
    }

    pub(crate) fn run_checkpoint(&self) {
        checkpoint::run(&self.engine).unwrap();
    }
}

/// A durable queue with one lane, whose messages have their ids as serial numbers.
struct Queue {
    id: Id,
    store: Store,
}

const LANE: LaneId = LaneId::new(0, true);

impl Queue {
    fn declare(journal: &Journal) -> Self {
        let id = journal.new_id();
        journal.define(vec![(id, Some(Bytes::new()))]);
        Self::open(journal, id)
    }

    fn open(journal: &Journal, id: Id) -> Self {
        Self { id, store: journal.store(id, "orders".into()) }
    }

    fn publish(&self, count: u64, size: usize) -> Position {
        let mut lanes = self.store.lock();
        let next = lanes.summary(LANE).next;
        (next..next + count).for_each(|serial| _ = Letter { serial, size, returns: 0 }.append(&mut lanes, LANE));
        lanes.log()
    }

    /// The messages that can be read, each checked. `wait` is called for a page that is on its way.
    fn read_all(&self, wait: impl Fn()) -> IdSet {
        let (mut id, mut found) = (0, IdSet::default());
        loop {
            let mut lanes = self.store.lock();
            let Some(live) = lanes.summary(LANE).live.within(id..u64::MAX).next() else { return found };
            if let Some(letter) = Letter::read(&mut lanes, LANE, live.start) {
                assert_eq!(letter.serial, live.start);
                id = live.start + 1;
                found.insert(live.start..id);
            } else {
                drop(lanes);
                wait();
            }
        }
    }
}

#[test]
fn a_page_far_over_the_budget_waits_for_its_reader_but_not_for_ever() {
    let journal = Journal::in_memory(0);
    let queue = Queue::declare(&journal);
    queue.publish(1, 100);
    journal.run_commit();
    journal.run_spill();
    for (spills, kept) in [(200, false), (3, true)] {
        assert_eq!(Letter::read(&mut queue.store.lock(), LANE, 0), None);
        assert!(journal.run_loads());
        (0..spills).for_each(|_| journal.run_spill());
        assert_eq!(queue.store.memory() > 0, kept);
    }
    assert_eq!(queue.read_all(|| panic!("the page was dropped")).len(), 1);
    journal.run_spill();
    assert_eq!(queue.store.memory(), 0);
}

#[test]
fn the_disk_comes_back_although_a_message_in_each_segment_stays_unsettled() {
    let machine = Machine::new(0);
    let (journal, _) = Journal::on(&machine, Sizes::new(0, 0)).unwrap();
    let (queue, empty) = (Queue::declare(&journal), machine.state().used());
    for _ in 0..50 {
        queue.publish(100, 1000);
        journal.run_checkpoint();
    }
    assert!(machine.state().used() > empty + 5_000_000);
    (0..5000).step_by(200).for_each(|kept| queue.store.lock().settle(LANE, kept + 1..kept + 200, 199_000));
    // The first sees that the segments are being drained, the second that this has stopped.
    (0..2).for_each(|_| journal.run_checkpoint());
    assert!(machine.state().used() < empty + 400_000, "{} bytes", machine.state().used());
    journal.run_spill();
    assert!(queue.read_all(|| _ = journal.run_loads()).ranges().flatten().eq((0..5000).step_by(200)));
}
