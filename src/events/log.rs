//! A node's event log: it stamps each event, and hands it to the store and to the event exchange.

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::event::{Class, Event};
use super::query::Query;
use super::store::{Limits, Store};
use crate::message::Millis;

/// How many events may wait for the event exchange.
const MAX_UNPUBLISHED: usize = 65_536;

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

impl EventLog {
    pub fn new(node: String) -> Self {
        let serial = (getrandom::u64().unwrap_or_else(|_| Millis::now().0 << 20) >> 1).into();
        Self { node, serial, store: OnceLock::new(), is_watched: false.into(), watcher: Mutex::default() }
    }

    /// From now on events are kept in this directory.
    pub fn open(&self, directory: &Path, limits: Limits, runtime: Handle) -> io::Result<()> {
        let store = Store::open(directory, limits, runtime)?;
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
        let missed = store.take_missed();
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
        if let Some(store) = self.store.get() {
            store.await_written().await;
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
        let store = self.store.get().ok_or_else(|| io::Error::other("this node could not open its event log"))?;
        store.read(query, is_visible)
    }
}
