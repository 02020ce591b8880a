//! Bytes that change on disk, and a disk that fills.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use super::machine::{Machine, ROOMY};
use super::{LANE, Queue};
use crate::journal::disk::{Disk, Folder};
use crate::journal::engine::Engine;
use crate::journal::error::Failure;
use crate::journal::log_files::{LogFile, LogFiles};
use crate::journal::sizes::Sizes;
use crate::journal::{Damage, IdSet, Journal, NotSynced, Read, Report, block, check, checkpoint, pager};

const MESSAGES: u64 = 1000;

fn sizes() -> Sizes {
    Sizes { reserve: 1, ..Sizes::new(64 << 20, 64 << 20) }
}

/// A killed node whose one queue has all its messages in one file of `folder`.
fn node_with_messages_in(folder: Folder) -> Machine {
    let machine = Machine::new(0);
    let (journal, _) = Journal::on(&machine, sizes()).unwrap();
    let queue = Queue::declare(&journal);
    journal.run_commit();
    queue.publish(MESSAGES, 1024);
    journal.run_commit();
    // This commit proves that the one before it was synced.
    Queue::declare(&journal);
    journal.run_commit();
    if folder == Folder::Segments {
        journal.run_checkpoint();
    }
    machine
}

fn edit(machine: &Machine, folder: Folder, change: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut state = machine.state();
    let ((_, name), &inode) = state.names.iter().find(|((own, _), _)| *own == folder).unwrap();
    let name = name.clone();
    change(&mut state.inodes[inode].cached);
    name
}

fn inspect(machine: &Machine) -> Report {
    check::inspect(&Engine::new(Box::new(machine.clone()), Box::new(machine.clone()), sizes())).unwrap()
}

fn read_all(machine: &Machine) -> IdSet {
    let (journal, _) = Journal::on(machine, sizes()).unwrap();
    let found = Queue::open(&journal, 1).read_all(|| _ = journal.run_loads());
    journal.run_checkpoint();
    found
}

fn starts_of_blocks(bytes: &[u8]) -> Vec<usize> {
    memchr::memmem::find_iter(bytes, b"\xF0LEV").collect()
}

#[test]
fn damage_costs_one_page_and_is_counted_and_kept() {
    for (case, folder, block, offset) in [
        ("a body in the first page", Folder::Segments, 0, 500),
        ("a header in a segment", Folder::Segments, 3, 10),
        ("the last page", Folder::Segments, 8, 500),
        ("a body in the log", Folder::Log, 2, 500),
        ("a header in the log", Folder::Log, 2, 10),
        ("a record's head in the log", Folder::Log, 2, block::HEADER),
        ("the queue's last block in the log", Folder::Log, 5, 500),
    ] {
        let machine = node_with_messages_in(folder);
        let name = edit(&machine, folder, |bytes| {
            let at = starts_of_blocks(bytes)[block] + offset;
            bytes[at] ^= 0x40;
        });
        let (report, found) = (inspect(&machine), read_all(&machine));
        let messages = MESSAGES - found.len();
        assert!((1..=300).contains(&messages) && found.ranges().count() <= 2, "{case}: {found:?}");
        let segment = (folder == Folder::Segments).then(|| format!("segments/{name}"));
        assert_eq!(report.damage.last(), Some(&Damage::Messages { queue: 1, messages, segment }), "{case}");
        assert_eq!(report.messages.values().sum::<u64>(), found.len(), "{case}");
        assert_eq!(machine.state().kept_aside, [name], "{case}");
        assert_eq!((inspect(&machine).damage, read_all(&machine)), (Vec::new(), found), "{case}: once is enough");
    }
}

#[test]
fn a_segment_that_is_cut_short_or_gone_costs_only_what_is_missing() {
    let machine = node_with_messages_in(Folder::Segments);
    let name = edit(&machine, Folder::Segments, |bytes| bytes.truncate(bytes.len() - 1));
    assert!((MESSAGES - 300..MESSAGES).contains(&read_all(&machine).len()));
    machine.remove(Folder::Segments, &name).unwrap();
    assert_eq!((inspect(&machine).messages.values().sum::<u64>(), read_all(&machine).len()), (0, 0));
}

#[test]
fn a_torn_tail_is_cut_and_is_not_damage() {
    let machine = node_with_messages_in(Folder::Log);
    edit(&machine, Folder::Log, |bytes| {
        let last = *starts_of_blocks(bytes).last().unwrap();
        bytes[last + block::HEADER] ^= 1;
    });
    let report = inspect(&machine);
    assert_eq!((report.definitions.len(), report.damage), (1, Vec::new()));
    assert_eq!(read_all(&machine).len(), MESSAGES);
    assert_eq!(machine.state().kept_aside, [""; 0]);
}

#[test]
fn a_queue_whose_definition_is_lost_is_counted_too() {
    let machine = node_with_messages_in(Folder::Log);
    edit(&machine, Folder::Log, |bytes| bytes[block::HEADER + 1] ^= 1);
    assert_eq!(inspect(&machine).damage[1..], [Damage::Messages { queue: 1, messages: MESSAGES, segment: None }]);
}

#[test]
fn no_damage_to_any_file_panics_or_alters_a_message() {
    for seed in 0..300 {
        let (machine, mut random) = (Machine::new(seed), fastrand::Rng::with_seed(seed));
        let sizes = Sizes { log_file: 2000, log_block: 300, segment: 1000, inline: 100, ..sizes() };
        let (journal, _) = Journal::on(&machine, sizes).unwrap();
        let queue = Queue::declare(&journal);
        for round in 0..12 {
            queue.publish(3, 40);
            if round < 6 { journal.run_checkpoint() } else { journal.run_commit() }
        }
        let mut state = machine.state();
        // sled's recovery from damage to its own files is not simulated.
        let manifest = *state.names.iter().find(|((folder, _), _)| *folder == Folder::Manifest).unwrap().1;
        let files =
            state.inodes.iter_mut().enumerate().filter(|(index, inode)| *index != manifest && inode.cached.len() > 1);
        for (_, inode) in files {
            let (bytes, at) = (inode.cached.len(), random.usize(..inode.cached.len()));
            match random.u8(..5) {
                0 => inode.cached.truncate(at),
                1 => random.fill(&mut inode.cached[at..bytes.min(at + 100)]),
                2 => inode.cached.copy_within(at.., random.usize(..=at)),
                _ => {}
            }
        }
        drop(state);
        let readable = inspect(&machine).messages.values().sum::<u64>();
        let (journal, _) = Journal::on(&machine, sizes).unwrap();
        let found = Queue::open(&journal, 1).read_all(|| _ = journal.run_loads());
        assert!(found.len() <= readable, "seed {seed}");
        journal.run_checkpoint();
    }
}

#[test]
fn a_full_disk_pauses_publishers_lets_consumers_drain_and_passes() {
    for (case, restart) in [("running", false), ("restarted when full", true)] {
        let machine = Machine::new(0);
        let sizes = Sizes { manifest_headroom: 10_000, ..Sizes::new(200_000, 8 << 20) };
        machine.state().capacity = 8 << 20;
        let (mut journal, _) = Journal::on(&machine, sizes).unwrap();
        let (mut queue, mut published) = (Queue::declare(&journal), 0);
        let work = |journal: &Journal| {
            let engine = &journal.engine;
            let steps = [engine.commit(), pager::spill(engine).map(drop), checkpoint::run(engine).map_err(Into::into)];
            steps.iter().filter_map(|step| step.as_ref().err()).for_each(|error| {
                assert!(engine.reserve.release_if_full(&*engine.disk, error), "{case}: {error}");
            });
        };
        while !journal.congested() {
            queue.publish(100, 1000);
            published += 100;
            work(&journal);
        }
        assert!(journal.engine.reserve.is_spent() && published > 5000, "{case}: paused after {published}");
        if restart {
            journal = Journal::on(&machine, sizes).unwrap().0;
            queue = Queue::open(&journal, queue.id);
        }
        assert_eq!(queue.read_all(|| _ = journal.run_loads()).len(), published, "{case}");
        for first in (0..published).step_by(500) {
            queue.store.lock().settle(LANE, first..first + 500, 500 * 1000);
            work(&journal);
        }
        assert!(!journal.congested(), "{case}");
        assert_eq!(machine.list(Folder::Top).unwrap(), ["reserve"], "{case}");
    }
}

#[test]
fn a_commit_that_fails_is_reported_as_failed_and_written_later() {
    let machine = Machine::new(0);
    let (journal, _) = Journal::on(&machine, Sizes { log_file: 100, ..sizes() }).unwrap();
    let queue = Queue::declare(&journal);
    let position = queue.publish(10, 1000);
    let outcome = || pin!(journal.synced(position)).poll(&mut Context::from_waker(Waker::noop()));
    assert_eq!(outcome(), Poll::Pending);
    machine.state().capacity = 0;
    assert!(journal.engine.commit().is_err());
    assert_eq!(outcome(), Poll::Ready(Err(NotSynced)));
    machine.state().capacity = ROOMY;
    journal.run_commit();
    assert_eq!(outcome(), Poll::Ready(Ok(())));
    machine.state().cut_power();
    assert_eq!(read_all(&machine).len(), 10);
}

#[test]
fn a_page_that_a_failed_sync_has_cost_is_recovered_from_the_log() {
    let machine = Machine::new(0);
    let (journal, _) = Journal::on(&machine, Sizes { page_memory: 0, ..sizes() }).unwrap();
    let queue = Queue::declare(&journal);
    queue.publish(10, 1000);
    journal.run_commit();
    journal.run_spill();
    queue.store.lock().contents.lanes[0].segments[0].suspect = true;
    edit(&machine, Folder::Segments, |bytes| bytes.fill(0));

    assert!(matches!(queue.store.lock().read(LANE, 0), Read::Loading));
    assert!(pager::load_next(&journal.engine, &mut Vec::new()).is_err());
    assert!(matches!(checkpoint::run(&journal.engine), Err(Failure::Fatal(_))));
    assert_eq!(read_all(&machine).len(), 10);
}

#[test]
fn a_failed_background_write_of_a_segment_is_heard_of_by_the_checkpoint() {
    let machine = Machine::new(0);
    let (journal, _) = Journal::on(&machine, Sizes { page_memory: 0, ..sizes() }).unwrap();
    Queue::declare(&journal).publish(100, 1000);
    journal.run_commit();
    journal.run_spill();
    let mut state = machine.state();
    let inode = *state.names.iter().find(|((folder, _), _)| *folder == Folder::Segments).unwrap().1;
    state.inodes[inode].fail_write_back(&mut fastrand::Rng::with_seed(0));
    drop(state);

    assert!(matches!(checkpoint::run(&journal.engine), Err(Failure::Retry(_))));
    journal.run_checkpoint();
    machine.state().cut_power();
    assert_eq!(read_all(&machine).len(), 100);
}

#[test]
fn a_log_file_is_kept_until_the_name_of_the_next_is_on_disk() {
    let machine = Machine::new(0);
    let (journal, _) = Journal::on(&machine, sizes()).unwrap();
    let (engine, mut files) = (&journal.engine, LogFiles::new(&sizes()));
    files.resume(LogFile::list(&machine).unwrap(), 1, 5);
    machine.state().capacity = 0;
    assert!(files.start_file(&machine, &engine.reserve).is_err());
    assert_eq!((machine.list(Folder::Log).unwrap().len(), files.trim(5, 0)), (2, Vec::new()));
    machine.state().capacity = ROOMY;
    files.start_file(&machine, &engine.reserve).unwrap();
    assert_eq!(files.trim(5, 0).len(), 1);
}
