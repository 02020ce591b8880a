//! What the simulated machine stands in for: sled, the threads and a real directory.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use tempfile::{TempDir, tempdir};

use super::machine::Machine;
use super::{LANE, Queue};
use crate::journal::check::copy_tree;
use crate::journal::disk::{Disk, Folder};
use crate::journal::manifest::{Key, Manifest, Sled};
use crate::journal::sizes::Sizes;
use crate::journal::threads::Threads;
use crate::journal::{Error, Journal, check, checkpoint, recovery};

fn copy_of(directory: &Path) -> TempDir {
    let copy = tempdir().unwrap();
    copy_tree(directory, copy.path()).unwrap();
    copy
}

fn on(machine: &Machine, manifest: Sled) -> Result<Journal, Error> {
    let sizes = Sizes { log_file: 2000, reserve: 1, ..Sizes::new(1 << 20, 0) };
    let (engine, _) = recovery::recover(Box::new(machine.clone()), Box::new(manifest), sizes)?;
    Ok(Journal { engine, threads: Threads::default() })
}

#[test]
fn the_log_is_dropped_only_once_the_files_of_sled_are_synced() {
    for (case, fsync_fails) in [("the new checkpoint", false), ("the checkpoint before", true)] {
        // `lasting` gets a copy of each file of sled's as it is synced: it is what a power cut would leave.
        let (machine, live, lasting) = (Machine::new(0), tempdir().unwrap(), tempdir().unwrap());
        let (failing, from, to) = (Arc::new(AtomicBool::new(false)), live.path().to_owned(), lasting.path().to_owned());
        let (disk, fails, log_at_sync) = (machine.clone(), failing.clone(), Arc::new(parking_lot::Mutex::new(vec![])));
        let seen = log_at_sync.clone();
        let fsync = move |path: &Path| {
            *seen.lock() = disk.list(Folder::Log)?;
            match path.strip_prefix(&from) {
                _ if fails.load(Relaxed) => Err(io::Error::other("no power")),
                Ok(name) if path.is_file() => fs::copy(path, to.join(name)).map(drop),
                _ => Ok(()),
            }
        };
        let journal = on(&machine, Sled::open_with(live.path(), Box::new(fsync)).unwrap()).unwrap();
        let queue = Queue::declare(&journal);
        queue.publish(5, 100);
        journal.run_checkpoint();
        for _ in 0..10 {
            queue.publish(5, 300);
            journal.run_commit();
        }
        let log = machine.list(Folder::Log).unwrap();
        failing.store(fsync_fails, Relaxed);
        assert_eq!(checkpoint::run(&journal.engine).is_err(), fsync_fails, "{case}");
        assert_eq!(*log_at_sync.lock(), log, "{case}");
        assert_eq!(machine.list(Folder::Log).unwrap() == log, fsync_fails, "{case}");

        machine.state().cut_power();
        let journal = on(&machine, Sled::open(lasting.path()).unwrap()).unwrap();
        assert_eq!(Queue::open(&journal, queue.id).read_all(|| _ = journal.run_loads()).len(), 55, "{case}");
    }
}

#[test]
fn a_manifest_older_than_the_log_is_refused_and_nothing_is_deleted() {
    let (machine, live) = (Machine::new(0), tempdir().unwrap());
    let journal = on(&machine, Sled::open(live.path()).unwrap()).unwrap();
    let queue = Queue::declare(&journal);
    journal.run_checkpoint();
    let old = copy_of(live.path());
    for _ in 0..10 {
        queue.publish(100, 1000);
        journal.run_checkpoint();
    }
    let files = machine.state().names.clone();
    assert!(matches!(on(&machine, Sled::open(old.path()).unwrap()), Err(Error::Inconsistent(_))));
    assert_eq!(machine.state().names, files);
}

#[test]
fn sled_gives_back_values_of_any_length() {
    let directory = tempdir().unwrap();
    let manifest = Sled::open(directory.path()).unwrap();
    for length in [Some(10_000), Some(4096), Some(0), Some(300_000), None] {
        let value = length.map(|length| (0..length).map(|at| (at % 251) as u8).collect::<Vec<_>>());
        manifest.commit(vec![(Key::Queue(7), value.clone())]).unwrap();
        assert_eq!(manifest.load().unwrap(), BTreeMap::from_iter(value.map(|value| (Key::Queue(7), value))));
    }
}

fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "{what} did not happen");
        thread::sleep(Duration::from_micros(200));
    }
}

#[test]
fn the_threads_page_and_collect_for_queues_that_run_side_by_side() {
    const BUDGET: usize = 256 << 10;
    let directory = tempdir().unwrap();
    let (journal, _) = Journal::open(directory.path(), BUDGET).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    thread::scope(|scope| {
        for (batch, size) in [(200, 16), (50, 1000), (3, 40_000), (1, 2 * BUDGET)] {
            let (journal, runtime) = (&journal, &runtime);
            scope.spawn(move || {
                let queue = Queue::declare(journal);
                for _ in 0..20 {
                    runtime.block_on(journal.room());
                    runtime.block_on(journal.synced(queue.publish(batch, size))).unwrap();
                }
                let found = queue.read_all(|| wait_until("a load", || !queue.store.lock().is_loading()));
                assert_eq!(found.len(), 20 * batch);
                queue.store.lock().settle(LANE, 0..20 * batch, 20 * batch * size as u64);
            });
        }
    });
    wait_until("collection", || fs::read_dir(directory.path().join("segments")).unwrap().count() == 0);
    assert_eq!(journal.engine.memory(), 0);
}

#[test]
fn only_a_start_after_a_crash_writes_the_manifest_afresh() {
    for clean in [true, false] {
        let directory = tempdir().unwrap();
        let (journal, _) = Journal::open(directory.path(), 1 << 20).unwrap();
        let id = Queue::declare(&journal).id;
        journal.run_checkpoint();
        if clean {
            journal.close().unwrap();
        }
        drop(journal);

        // Kept open, so that no new file gets its inode.
        let (path, inode) = (directory.path().join("catalog/db"), |file: fs::Metadata| file.ino());
        let old = fs::File::open(&path).unwrap();
        wait_until("the end of sled's lock", || old.try_lock().is_ok() && old.unlock().is_ok());
        let (_journal, definitions) = Journal::open(directory.path(), 1 << 20).unwrap();
        assert!(definitions.contains_key(&id));
        assert_eq!(inode(path.metadata().unwrap()) == inode(old.metadata().unwrap()), clean);
    }
}

/// Each file's size and time of change.
fn listing(directory: &Path) -> BTreeMap<PathBuf, (u64, std::time::SystemTime)> {
    let mut files = BTreeMap::new();
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        let about = path.metadata().unwrap();
        files.extend(if about.is_dir() { listing(&path) } else { BTreeMap::new() });
        files.insert(path, (about.len(), about.modified().unwrap()));
    }
    files
}

#[test]
fn a_check_and_a_refused_start_change_nothing() {
    let directory = tempdir().unwrap();
    let path = directory.path();
    assert!(matches!(check(path), Err(Error::Directory(..))));
    let (journal, _) = Journal::open(path, 1 << 20).unwrap();
    Queue::declare(&journal).publish(500, 1000);
    assert!(matches!(check(path), Err(Error::InUse(_))));
    assert!(matches!(Journal::open(path, 0), Err(Error::InUse(_))));
    journal.close().unwrap();
    drop(journal);

    let before = listing(path);
    let report = check(path).unwrap();
    assert_eq!((report.definitions.len(), report.messages.values().sum(), report.damage), (1, 500_u64, Vec::new()));
    assert_eq!(listing(path), before);

    fs::write(path.join("format"), "3\n").unwrap();
    let before = listing(path);
    assert!(matches!(check(path), Err(Error::NewerFormat(3))));
    assert!(matches!(Journal::open(path, 0), Err(Error::NewerFormat(3))));
    assert_eq!(listing(path), before);
}
