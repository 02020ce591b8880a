//! The journal on a simulated machine: in memory, without threads, and as unreliable as a test wants it.

mod machine;

use std::collections::BTreeMap;

use bytes::Bytes;

use super::sizes::Sizes;
use super::threads::Threads;
use super::{Error, Id, Journal, checkpoint, pager, recovery};
use machine::Machine;

/// For unit tests of what stands on the journal. Nothing happens unless the test takes a step.
impl Journal {
    pub(crate) fn in_memory(page_memory: usize) -> Self {
        Self::on(&Machine::new(0), Sizes::new(page_memory, 0)).unwrap().0
    }

    fn on(machine: &Machine, sizes: Sizes) -> Result<(Self, BTreeMap<Id, Bytes>), Error> {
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

#[test]
fn a_message_goes_to_disk_and_comes_back_step_by_step() {
    use super::{LaneId, Read};
    use crate::message::{Body, Entry, Message, Millis};

    let (journal, lane, mut bytes) = (Journal::in_memory(0), LaneId::new(0, true), Vec::new());
    let message = Message { body: Body::Borrowed(b"hello"), ..Message::default() };
    let store = journal.store(journal.new_id(), "q".into());
    Entry::encode(&message, &mut bytes);
    store.lock().append(lane, &Entry::new(&bytes, None), Millis(1), 0);
    journal.run_commit();
    journal.run_spill();
    journal.run_checkpoint();
    assert!(matches!(store.lock().read(lane, 0), Read::Loading));
    assert!(journal.run_loads());
    // Far over a budget of nothing, the page still waits for its reader.
    journal.run_spill();
    let Read::Page(page) = store.lock().read(lane, 0) else { panic!("the page did not come") };
    assert_eq!(page.iter().next().unwrap().message(), message);
    journal.run_spill();
    assert_eq!(store.memory(), 0);
}
