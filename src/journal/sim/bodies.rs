//! One body in many queues.

use super::machine::Machine;
use super::model::Letter;
use super::{LANE, Queue};
use crate::journal::disk::{Disk, Folder};
use crate::journal::engine::Engine;
use crate::journal::sizes::Sizes;
use crate::journal::{Damage, Journal, Lanes, Read, check};

const SIZE: usize = 100_000;
const QUEUES: usize = 20;

fn sizes() -> Sizes {
    Sizes { reserve: 1, ..Sizes::new(0, 0) }
}

/// Gives each of the queues the message with that number.
fn fan_out(queues: &[Queue], serial: u64) {
    let letter = Letter { serial, size: SIZE, returns: 0 };
    let body = queues[0].store.share(letter.body().into());
    let mut locked: Vec<_> = queues.iter().map(|queue| queue.store.lock()).collect();
    locked.iter_mut().for_each(|lanes| _ = letter.append_sharing(&body, lanes, LANE));
    Lanes::log_together(&mut locked);
}

fn start(machine: &Machine) -> (Journal, Vec<Queue>) {
    let (journal, definitions) = Journal::on(machine, sizes()).unwrap();
    let queues = match definitions.is_empty() {
        true => (0..QUEUES).map(|_| Queue::declare(&journal)).collect(),
        false => definitions.keys().map(|&id| Queue::open(&journal, id)).collect(),
    };
    (journal, queues)
}

/// How many times the files of `folder` hold that message's body.
fn copies(machine: &Machine, folder: Folder, serial: u64) -> usize {
    let (state, body) = (machine.state(), Letter { serial, size: SIZE, returns: 0 }.body());
    let files = state.names.iter().filter(|((own, _), _)| *own == folder);
    files.map(|(_, &inode)| memchr::memmem::find_iter(&state.inodes[inode].cached, &body).count()).sum()
}

#[test]
fn a_body_is_logged_stored_and_read_back_once_also_across_crashes() {
    let machine = Machine::new(0);
    let (journal, queues) = start(&machine);
    (0..2).for_each(|serial| fan_out(&queues, serial));
    journal.run_commit();
    assert_eq!(copies(&machine, Folder::Log, 1), 1);

    for _from in ["the log", "segments"] {
        machine.state().cut_power();
        let (journal, queues) = start(&machine);
        journal.run_checkpoint();
        journal.run_spill();
        assert_eq!(copies(&machine, Folder::Segments, 1), 1);
        let read = |queue: &Queue| loop {
            let read = queue.store.lock().read(LANE, 1);
            match read {
                Read::Page(page) => return page.large_body().unwrap().clone(),
                _ => assert!(journal.run_loads()),
            }
        };
        let bodies: Vec<_> = queues.iter().map(read).collect();
        assert!(bodies.iter().all(|body| body.as_ptr() == bodies[0].as_ptr()));
        assert!(queues.iter().all(|queue| queue.read_all(|| _ = journal.run_loads()).len() == 2));
    }
}

#[test]
fn a_body_stays_until_its_last_queue_is_done_and_keeps_no_other() {
    let machine = Machine::new(0);
    let (journal, queues) = start(&machine);
    (0..10).for_each(|serial| fan_out(&queues, serial));
    journal.run_checkpoint();
    journal.run_spill();
    queues[1..].iter().for_each(|queue| queue.store.lock().settle(LANE, 0..10, 10 * SIZE as u64));
    [0..4, 5..10].into_iter().for_each(|ids| queues[0].store.lock().settle(LANE, ids, 0));
    (0..5).for_each(|_| journal.run_checkpoint());
    assert_eq!([3, 4, 5].map(|serial| copies(&machine, Folder::Segments, serial)), [0, 1, 0]);
    assert_eq!(queues[0].read_all(|| _ = journal.run_loads()).first(), Some(4..5));

    queues[0].store.lock().settle(LANE, 4..5, 0);
    journal.run_checkpoint();
    assert_eq!(machine.list(Folder::Segments).unwrap(), [""; 0]);
}

#[test]
fn a_backup_reads_a_body_that_is_settled_meanwhile() {
    let machine = Machine::new(0);
    let (journal, queues) = start(&machine);
    fan_out(&queues, 0);
    journal.run_checkpoint();
    journal.run_spill();
    let (pinned, mut size) = (journal.pin(&mut queues[0].store.lock()), 0);
    queues.iter().for_each(|queue| queue.store.lock().settle(LANE, 0..1, SIZE as u64));
    journal.run_checkpoint();
    let add = |record: &crate::journal::Record| {
        size += record.size();
        Ok(())
    };
    pinned.read(add).unwrap();
    assert!(size > SIZE);
    drop(pinned);
    journal.run_checkpoint();
    assert_eq!(machine.list(Folder::Segments).unwrap(), [""; 0]);
}

#[test]
fn a_damaged_body_costs_each_queue_that_message_and_its_own_file_is_named() {
    let machine = Machine::new(0);
    let (journal, queues) = start(&machine);
    (0..2).for_each(|serial| fan_out(&queues, serial));
    journal.run_checkpoint();
    let name = {
        let state = &mut *machine.state();
        let segments = state.names.iter().filter(|((folder, _), _)| *folder == Folder::Segments);
        let ((_, name), &inode) = segments.max_by_key(|&(_, &inode)| state.inodes[inode].cached.len()).unwrap();
        state.inodes[inode].cached[500] ^= 1;
        name.clone()
    };
    let report = check::inspect(&Engine::new(Box::new(machine.clone()), Box::new(machine.clone()), sizes())).unwrap();
    let lost =
        |queue: &Queue| Damage::Messages { queue: queue.id, messages: 1, segment: Some(format!("segments/{name}")) };
    assert_eq!(report.damage, Vec::from_iter(queues.iter().map(lost)));
    let (journal, queues) = start(&machine);
    assert!(queues.iter().all(|queue| queue.read_all(|| _ = journal.run_loads()).first() == Some(1..2)));
    assert_eq!(machine.state().kept_aside, [name.as_str(); QUEUES]);
}
