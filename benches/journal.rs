//! The journal on a real disk, under `target/tmp`: synced appends, a backlog's way out and back, and recovery.

use std::path::Path;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{fs, hint};

use bytes::Bytes;
use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use leveret::journal::{Id, Journal, LaneId, Position, Read, Store};
use leveret::message::{Body, Entry, Message, Millis};
use tempfile::TempDir;
use tokio::runtime::{self, Runtime};

const PAGE_MEMORY: usize = 16 << 20;
const DURABLE: LaneId = LaneId::new(0, true);
const TRANSIENT: LaneId = LaneId::new(0, false);
const BATCH: u64 = 500;

struct Node {
    journal: Journal,
    queue: Id,
    store: Store,
    runtime: Runtime,
    directory: TempDir,
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn new_directory() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

impl Node {
    fn new() -> Self {
        let directory = new_directory();
        let (journal, _) = Journal::open(directory.path(), PAGE_MEMORY).unwrap();
        let queue = journal.new_id();
        journal.define(vec![(queue, Some(Bytes::from("queue")))]);
        let store = journal.store(queue, "queue".into());
        Self { journal, queue, store, runtime: runtime::Builder::new_current_thread().build().unwrap(), directory }
    }

    fn publish(&self, lane: LaneId, count: u64, size: usize) -> Position {
        let (body, mut bytes) = (vec![7; size], Vec::new());
        let message = Message { routing_key: b"queue", body: Body::Borrowed(&body), ..Message::default() };
        let large_body = Entry::encode(&message, &mut bytes);
        let (entry, mut position) = (Entry::new(&bytes, large_body.as_ref()), Position::default());
        for done in (0..count).step_by(BATCH as usize) {
            self.runtime.block_on(self.journal.room());
            let mut lanes = self.store.lock();
            for left in (1..=BATCH.min(count - done)).rev() {
                lanes.append(lane, &entry, Millis(1), left as usize * bytes.len());
            }
            position = lanes.log();
        }
        position
    }

    fn sync(&self, position: Position) {
        self.runtime.block_on(self.journal.synced(position)).unwrap();
    }

    /// Reads and settles every message, and returns how many there were.
    fn drain(&self, lane: LaneId) -> u64 {
        let (waker, mut count) = (Waker::from(Arc::new(Unpark(thread::current()))), 0);
        loop {
            let mut lanes = self.store.lock();
            let Some(first) = lanes.summary(lane).live.first().map(|ids| ids.start) else { return count };
            if let Read::Page(page) = lanes.read(lane, first) {
                let sizes = page.iter().map(|entry| hint::black_box(entry.message()).body.bytes().len() as u64);
                let (messages, bytes) = sizes.fold((0, 0), |(messages, bytes), size| (messages + 1, bytes + size));
                lanes.settle(lane, first..first + messages, bytes);
                count += messages;
            } else {
                lanes.wake_on_load(&waker);
                drop(lanes);
                thread::park();
            }
        }
    }
}

/// Messages are consumed as soon as they are confirmed, so each is written once.
fn append_and_commit(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("append and commit");
    for (count, size) in [(1, 1024), (BATCH, 16), (BATCH, 1024)] {
        let node = Node::new();
        group.throughput(Throughput::Elements(count)).bench_function(format!("{count} x {size} B"), |bencher| {
            bencher.iter(|| {
                node.sync(node.publish(DURABLE, count, size));
                assert_eq!(node.drain(DURABLE), count);
            });
        });
    }
}

/// Backlogs of several times the budget. They are read back from the kernel's cache, unless RAM is short.
fn spill_and_read_back(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("spill and read back");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    for (name, lane, count, size) in [
        ("transient", TRANSIENT, 2_000_000, 16),
        ("transient", TRANSIENT, 100_000, 1024),
        ("durable", DURABLE, 100_000, 1024),
    ] {
        let node = Node::new();
        group.throughput(Throughput::Elements(count)).bench_function(format!("{name} {size} B"), |bencher| {
            bencher.iter(|| {
                node.sync(node.publish(lane, count, size));
                assert_eq!(node.drain(lane), count);
            });
        });
    }
}

fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy_tree(&from, &to);
        } else {
            fs::copy(from, &to).unwrap();
            fs::File::open(to).unwrap().sync_all().unwrap();
        }
    }
}

/// A start after a crash, with just under the 64 MiB of log that bring on a checkpoint.
fn recovery(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("recovery");
    group.sample_size(10).sampling_mode(SamplingMode::Flat).measurement_time(Duration::from_secs(2));
    for (count, size) in [(1_200_000, 16), (58_000, 1024)] {
        let node = Node::new();
        node.sync(node.publish(DURABLE, count, size));
        let Node { journal, queue, directory: crashed, .. } = node;
        drop(journal);
        group.throughput(Throughput::Elements(count)).bench_function(format!("{count} x {size} B"), |bencher| {
            let recover = |_| {
                let directory = new_directory();
                copy_tree(crashed.path(), directory.path());
                let start = Instant::now();
                let (journal, _) = Journal::open(directory.path(), PAGE_MEMORY).unwrap();
                let time = start.elapsed();
                assert_eq!(journal.store(queue, "queue".into()).lock().summary(DURABLE).live.len(), count);
                time
            };
            bencher.iter_custom(|rounds| (0..rounds).map(recover).sum());
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(3));
    targets = append_and_commit, spill_and_read_back, recovery
}
criterion_main!(benches);
