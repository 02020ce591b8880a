//! A node's event log. Recording an event never waits for the disk: a blocking thread writes it a moment later.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};

use super::event::{Class, Event};
use super::files::Files;
use super::query::Query;
use crate::message::Millis;

const CLASSES: usize = Class::ALL.len();
/// Of each class, in bytes. Later events are only counted.
const MAX_UNWRITTEN: usize = 8 << 20;
/// A longer line loses its details.
const MAX_LINE: usize = 8 << 10;
/// How many events may wait for the event exchange.
const MAX_UNPUBLISHED: usize = 65_536;
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);
/// Between a write and its sync, and between attempts to write to a disk that fails.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Limits {
    pub max_size: u64,
    pub max_age: Duration,
}

pub struct EventLog {
    node: String,
    /// Makes the ids of this node's own events. It starts at random.
    serial: AtomicU64,
    /// A broker without one keeps no events.
    store: OnceLock<Arc<Store>>,
    is_watched: AtomicBool,
    watcher: Mutex<Option<Watcher>>,
}

struct Watcher {
    name: String,
    events: mpsc::Sender<Event>,
    is_behind: bool,
}

struct Store {
    runtime: Handle,
    max_age: Duration,
    unwritten: Mutex<Unwritten>,
    /// Held for the whole of a write, which keeps the lines in order.
    files: Mutex<Vec<Files>>,
    /// How many of the awaited events have been written, or have failed to be.
    written: watch::Sender<u64>,
}

#[derive(Default)]
struct Unwritten {
    lines: [Vec<u8>; CLASSES],
    awaited: u64,
    missed: u64,
    is_being_written: bool,
    is_sync_due: bool,
    is_failing: bool,
}

impl EventLog {
    pub fn new(node: String) -> Self {
        let serial = (getrandom::u64().unwrap_or_else(|_| Millis::now().0 << 20) >> 1).into();
        Self { node, serial, store: OnceLock::new(), is_watched: false.into(), watcher: Mutex::default() }
    }

    /// From now on events are kept in this directory.
    pub fn open(&self, directory: &Path, Limits { max_size, max_age }: Limits, runtime: Handle) -> io::Result<()> {
        fs::create_dir_all(directory)?;
        let open = |class: &Class| Files::open(directory, class.name(), max_size / CLASSES as u64, max_age);
        let files = Mutex::new(Class::ALL.iter().map(open).collect::<Result<_, _>>()?);
        let store = Store { runtime, max_age, unwritten: Mutex::default(), files, written: watch::Sender::new(0) };
        self.store.get_or_init(|| store.into());
        Ok(())
    }

    /// For what has happened on this node.
    pub fn record(&self, class: Class, event: Event) {
        let event = self.stamped(event);
        self.keep(class, &event);
        self.pass_on(event);
    }

    /// For a change that every node applies. `place` is its cluster and its place in that cluster's log. The watcher is
    /// told only on the node that `is_own`.
    pub fn record_agreed(&self, class: Class, event: Event, (cluster, index): (u64, u64), node: &str, is_own: bool) {
        let identity = json!([cluster, event.kind, event.vhost, event.name, event.details]).to_string();
        let digest = Sha256::digest(identity).first_chunk().copied().map_or(0, u64::from_be_bytes);
        let event = Event { id: format!("{index:012x}{digest:016x}"), node: node.into(), ..self.stamped(event) };
        self.keep(class, &event);
        if is_own {
            self.pass_on(event);
        }
    }

    /// For what is too common to be kept. Only the watcher is told.
    #[inline]
    pub fn announce(&self, event: impl FnOnce() -> Event) {
        if self.is_watched.load(Relaxed) {
            self.pass_on(self.stamped(event()));
        }
    }

    fn stamped(&self, event: Event) -> Event {
        let id = format!("{:016x}", self.serial.fetch_add(1, Relaxed));
        Event { time: Millis::now().to_rfc3339(), id, node: self.node.clone(), ..event }
    }

    fn keep(&self, class: Class, event: &Event) {
        let Some(store) = self.store.get() else { return };
        let missed = std::mem::take(&mut store.unwritten.lock().missed);
        if missed > 0 {
            let note = Event::new("events.missed").because(format_args!("the disk has not taken {missed} events"));
            store.add(Class::Node, &self.stamped(note), missed);
        }
        store.add(class, event, 1);
    }

    fn pass_on(&self, event: Event) {
        if !self.is_watched.load(Relaxed) {
            return;
        }
        if let Some(Watcher { events, is_behind, .. }) = &mut *self.watcher.lock() {
            let is_full = events.try_send(event).is_err();
            if is_full && !*is_behind {
                tracing::warn!("the event exchange is behind, and misses events");
            }
            *is_behind = is_full || *is_behind && events.capacity() < MAX_UNPUBLISHED / 2;
        }
    }

    /// Every event from now on, until another watcher comes.
    pub fn watch(&self, name: &str) -> mpsc::Receiver<Event> {
        let (events, received) = mpsc::channel(MAX_UNPUBLISHED);
        *self.watcher.lock() = Some(Watcher { name: name.into(), events, is_behind: false });
        self.is_watched.store(true, Relaxed);
        received
    }

    pub fn unwatch(&self, name: &str) {
        if self.watcher.lock().take_if(|watcher| watcher.name == name).is_some() {
            self.is_watched.store(false, Relaxed);
        }
    }

    /// Resolves once the events that matter would survive the end of the process, or the disk has had its time.
    pub async fn written(&self) {
        let Some(store) = self.store.get() else { return };
        let awaited = store.unwritten.lock().awaited;
        if *store.written.borrow() < awaited {
            let mut written = store.written.subscribe();
            _ = tokio::time::timeout(WRITE_TIMEOUT, written.wait_for(|&count| count >= awaited)).await.is_ok();
        }
    }

    /// Writes and syncs all, for a stop. It blocks.
    pub fn close(&self) {
        if let Some(store) = self.store.get() {
            store.write();
            store.sync();
        }
    }

    /// More than the query's limit if there are more, in no order. It blocks.
    pub fn read(&self, query: &Query, is_visible: impl Fn(&Event) -> bool) -> io::Result<Vec<Event>> {
        let Some(store) = self.store.get() else {
            return Err(io::Error::other("this node could not open its event log"));
        };
        let oldest = Millis(Millis::now().0.saturating_sub(store.max_age.as_millis() as u64)).to_rfc3339();
        let is_wanted = |event: &Event| event.time >= oldest && is_visible(event);
        let mut all = Vec::new();
        for class in 0..CLASSES {
            let (paths, unwritten) = {
                let files = store.files.lock();
                (files[class].since(query.start()), store.unwritten.lock().lines[class].clone())
            };
            let mut found = Vec::new();
            for lines in [Ok(unwritten)].into_iter().chain(paths.iter().map(fs::read)) {
                let lines = match lines {
                    // It has just been pushed out.
                    Err(error) if error.kind() == io::ErrorKind::NotFound => break,
                    lines => lines?,
                };
                // Twice as many, since lines that were being written are met twice.
                let room = 2 * (query.limit + 1) - found.len();
                found.extend(query.search(&lines).filter(is_wanted).take(room));
                if found.len() == 2 * (query.limit + 1) {
                    break;
                }
            }
            all.append(&mut found);
        }
        Ok(all)
    }
}

impl Store {
    /// The event stands for `count`, if it is missed.
    fn add(self: &Arc<Self>, class: Class, event: &Event, count: u64) {
        let encode = |event: &Event| serde_json::to_vec(event).unwrap_or_default();
        let mut line = encode(event);
        if line.len() > MAX_LINE {
            line = encode(&Event { details: Default::default(), ..event.clone() }.with(json!({"truncated": true})));
        }
        line.push(b'\n');
        let unwritten = &mut *self.unwritten.lock();
        if unwritten.lines[class as usize].len() > MAX_UNWRITTEN
            || unwritten.is_failing && event.kind == "events.missed"
        {
            return unwritten.missed += count;
        }
        unwritten.lines[class as usize].append(&mut line);
        unwritten.awaited += u64::from(class.is_awaited() && !unwritten.is_failing);
        if !std::mem::replace(&mut unwritten.is_being_written, true) {
            let store = self.clone();
            self.runtime.spawn_blocking(move || store.write_until_done());
        }
    }

    fn write_until_done(self: Arc<Self>) {
        loop {
            let awaited = *self.written.borrow();
            self.write();
            let unwritten = &mut *self.unwritten.lock();
            if *self.written.borrow() > awaited && !std::mem::replace(&mut unwritten.is_sync_due, true) {
                self.after_pause(|store| store.sync());
            }
            if unwritten.is_failing {
                return self.after_pause(Self::write_until_done);
            } else if unwritten.lines.iter().all(Vec::is_empty) {
                return unwritten.is_being_written = false;
            }
        }
    }

    fn after_pause(self: &Arc<Self>, work: fn(Arc<Self>)) {
        let store = self.clone();
        self.runtime.spawn(async move {
            tokio::time::sleep(PAUSE).await;
            tokio::task::spawn_blocking(move || work(store));
        });
    }

    /// What fails stays for the next attempt.
    fn write(&self) {
        let mut files = self.files.lock();
        let (mut lines, awaited) = {
            let mut unwritten = self.unwritten.lock();
            (std::mem::take(&mut unwritten.lines), unwritten.awaited)
        };
        let error = files.iter_mut().zip(&mut lines).filter_map(|(files, lines)| files.append(lines).err()).last();
        let unwritten = &mut *self.unwritten.lock();
        for (mut left, newer) in lines.into_iter().zip(&mut unwritten.lines).filter(|(left, _)| !left.is_empty()) {
            left.append(newer);
            *newer = left;
        }
        if let Some(error) = error.as_ref().filter(|_| !unwritten.is_failing) {
            tracing::warn!(%error, "cannot write the event log; new events wait in memory");
        }
        unwritten.is_failing = error.is_some();
        self.written.send_replace(if error.is_some() { unwritten.awaited } else { awaited });
    }

    fn sync(&self) {
        self.unwritten.lock().is_sync_due = false;
        let paths = Vec::from_iter(self.files.lock().iter_mut().flat_map(Files::take_unsynced));
        for path in paths.iter().map(|path| &**path).chain(paths.first().and_then(|path| path.parent())) {
            // A file may have been pushed out, and the next write reports a disk that fails.
            _ = File::open(path).and_then(|file| file.sync_data());
        }
    }
}
