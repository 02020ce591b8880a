//! Keeps events on disk. Adding one never waits for the disk: a blocking thread writes it a moment later.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::event::{Class, Event};
use super::files::Files;
use super::query::Query;
use crate::message::Millis;

const CLASSES: usize = Class::ALL.len();
/// Of each class, in bytes. Later events are only counted.
const MAX_UNWRITTEN: usize = 8 << 20;
/// A longer line loses its details.
const MAX_LINE: usize = 8 << 10;
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);
/// Between a write and its sync, and between attempts to write to a disk that fails.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Limits {
    pub max_size: u64,
    pub max_age: Duration,
}

pub struct Store {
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

impl Store {
    pub fn open(directory: &Path, Limits { max_size, max_age }: Limits, runtime: Handle) -> io::Result<Self> {
        fs::create_dir_all(directory)?;
        let open = |class: &Class| Files::open(directory, class.name(), max_size / CLASSES as u64, max_age);
        let files = Mutex::new(Class::ALL.iter().map(open).collect::<Result<_, _>>()?);
        Ok(Self { runtime, max_age, unwritten: Mutex::default(), files, written: watch::Sender::new(0) })
    }

    /// How many events it has had no room for since the last call.
    pub fn take_missed(&self) -> u64 {
        std::mem::take(&mut self.unwritten.lock().missed)
    }

    pub async fn await_written(&self) {
        let awaited = self.unwritten.lock().awaited;
        if *self.written.borrow() < awaited {
            let mut written = self.written.subscribe();
            _ = tokio::time::timeout(WRITE_TIMEOUT, written.wait_for(|&count| count >= awaited)).await.is_ok();
        }
    }

    pub fn read(&self, query: &Query, is_visible: impl Fn(&Event) -> bool) -> io::Result<Vec<Event>> {
        let oldest = Millis(Millis::now().0.saturating_sub(self.max_age.as_millis() as u64)).to_rfc3339();
        let is_wanted = |event: &Event| event.time >= oldest && is_visible(event);
        let mut all = Vec::new();
        for class in 0..CLASSES {
            let (paths, unwritten) = {
                let files = self.files.lock();
                (files[class].since(query.start()), self.unwritten.lock().lines[class].clone())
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

    /// The event stands for `count`, if it is missed.
    pub fn add(self: &Arc<Self>, class: Class, event: &Event, count: u64) {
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
    pub fn write(&self) {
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

    pub fn sync(&self) {
        self.unwritten.lock().is_sync_due = false;
        let paths = Vec::from_iter(self.files.lock().iter_mut().flat_map(Files::take_unsynced));
        for path in paths.iter().map(|path| &**path).chain(paths.first().and_then(|path| path.parent())) {
            // A file may have been pushed out, and the next write reports a disk that fails.
            _ = File::open(path).and_then(|file| file.sync_data());
        }
    }
}
