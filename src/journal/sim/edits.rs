//! Recovery from files that a fuzzer has edited. It may refuse or lose messages, but neither panic nor hang.

use super::machine::Machine;
use super::model::Letter;
use super::{LANE, Queue};
use crate::journal::disk::Folder;
use crate::journal::engine::Engine;
use crate::journal::log_files::LogFile;
use crate::journal::manifest::Manifest;
use crate::journal::sizes::Sizes;
use crate::journal::snapshot::LaneSnapshot;
use crate::journal::{Journal, Read, block, check, checkpoint, manifest::Key, pager, segment};

fn sizes() -> Sizes {
    Sizes { log_file: 4096, log_block: 256, segment: 400, inline: 200, reserve: 1, ..Sizes::new(0, 0) }
}

/// A killed node with messages in segments, in the manifest and in the log, and records of every kind.
fn killed_node() -> Machine {
    let machine = Machine::new(0);
    let (journal, _) = Journal::on(&machine, sizes()).unwrap();
    let (long, short, deleted) = (Queue::declare(&journal), Queue::declare(&journal), Queue::declare(&journal));
    for round in 0..4 {
        long.publish(6, 10);
        long.store.lock().settle(LANE, round * 6 + 1..round * 6 + 3, 20);
        long.store.lock().set_returns(LANE, round * 6..round * 6 + 1, Letter::returned(2));
        short.publish(1, 3);
        if round < 3 { journal.run_checkpoint() } else { journal.run_commit() }
    }
    journal.define(vec![(deleted.id, None)]);
    Queue::declare(&journal).publish(2, 5);
    journal.run_commit();
    machine
}

/// Each edit is a target, two bytes of offset, a length, and that many bytes to write there. If the first byte of
/// `input` is odd the checksums are then made to fit, and the manifest, which has sled's, is a target too.
pub fn recover_from_edits(input: &[u8]) {
    let Some((&mode, mut edits)) = input.split_first() else { return };
    let (machine, forged) = (killed_node(), mode % 2 == 1);
    let (files, mut manifest) = (salted_files(&machine), Vec::from_iter(machine.load().unwrap()));
    let targets = files.len() + if forged { manifest.len() } else { 0 };
    while let Some((&[target, high, low, length], rest)) = edits.split_first_chunk() {
        let new;
        (new, edits) = rest.split_at(usize::from(length % 32).min(rest.len()));
        let (target, offset) = (usize::from(target) % targets, u16::from_be_bytes([high, low]).into());
        match files.get(target) {
            Some(&(inode, salt)) => {
                let bytes = &mut machine.state().inodes[inode].cached;
                overwrite(bytes, offset, new);
                if forged {
                    reseal(bytes, salt);
                }
            }
            None => overwrite(&mut manifest[target - files.len()].1, offset, new),
        }
    }
    machine.commit(manifest.into_iter().map(|(key, value)| (key, Some(value))).collect()).unwrap();

    _ = check::inspect(&Engine::new(Box::new(machine.clone()), Box::new(machine.clone()), sizes()));
    // The second life reads what the first has made of it.
    for _ in 0..2 {
        let Ok((journal, definitions)) = Journal::on(&machine, sizes()) else { return };
        for queue in definitions.keys().map(|&id| Queue::open(&journal, id)) {
            if forged {
                walk(&journal, &queue)
            } else {
                _ = queue.read_all(|| _ = journal.run_loads())
            }
            queue.publish(1, 10);
        }
        _ = pager::spill(&journal.engine);
        _ = checkpoint::run(&journal.engine);
    }
}

/// The inodes of the log's files and the segments, each with its salt.
fn salted_files(machine: &Machine) -> Vec<(usize, u32)> {
    let mut names: Vec<_> =
        LogFile::list(machine).unwrap().iter().map(|log| (Folder::Log, log.name(), log.salt)).collect();
    for (_, value) in machine.load().unwrap().iter().filter(|(key, _)| matches!(key, Key::Queue(_))) {
        let segments = LaneSnapshot::decode(&mut &value[..]).into_iter().flat_map(|lane| lane.segments);
        names.extend(segments.map(|one| (Folder::Segments, segment::name(one.number), one.salt)));
    }
    names.into_iter().map(|(folder, name, salt)| (machine.state().names[&(folder, name)], salt)).collect()
}

/// With nothing to write, it cuts the rest off.
fn overwrite(bytes: &mut Vec<u8>, offset: usize, new: &[u8]) {
    let offset = offset % bytes.len().max(1);
    bytes.iter_mut().skip(offset).zip(new).for_each(|(old, new)| *old = *new);
    if new.is_empty() {
        bytes.truncate(offset);
    }
}

fn reseal(bytes: &mut [u8], salt: u32) {
    for start in memchr::memmem::find_iter(bytes, b"\xF0LEV").collect::<Vec<_>>() {
        let Some((header, rest)) = bytes[start..].split_first_chunk_mut::<{ block::HEADER }>() else { return };
        let number = |index: usize| u64::from_le_bytes(header.as_chunks().0[index + 1]);
        *header = block::header(salt, std::array::from_fn(number), [&rest[..rest.len().min(number(5) as usize)]]);
    }
}

/// Reads what the queue claims to hold, as a consumer would, and settles every other message.
fn walk(journal: &Journal, queue: &Queue) {
    let lanes: Vec<_> = queue.store.lock().summaries().map(|summary| summary.id).collect();
    for lane in lanes {
        let (mut id, mut loads) = (0, 0);
        while id < queue.store.lock().summary(lane).next {
            let read = queue.store.lock().read(lane, id);
            match read {
                Read::Page(page) => {
                    let entry = page.iter().next().filter(|entry| entry.id() == id).expect("a page starts as asked");
                    if id % 2 == 0 {
                        queue.store.lock().settle(lane, id..id + 1, entry.message().body.bytes().len() as u64);
                    }
                    id += 1;
                }
                Read::GoneUntil(later) => id = later,
                Read::Loading => {
                    loads += 1;
                    assert!(journal.run_loads() && loads < 1000, "message {id} never comes");
                }
            }
        }
    }
}

/// Among these edits is a page with a good checksum that lacks a message which the manifest lists.
#[test]
fn edited_files_never_panic_or_hang() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        recover_from_edits(&std::iter::repeat_with(|| random.u8(..)).take(8).collect::<Vec<_>>());
    }
}

#[test]
fn many_listed_messages_that_no_file_holds_are_given_up_at_once() {
    recover_from_edits(b"\x07n\xe1\x01\n##'\0\x90\0\0\0\x17?&\0\x90\x90\x90\x90");
}
