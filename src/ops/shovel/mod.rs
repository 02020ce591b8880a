//! Shovels: AMQP clients inside the node, each of which moves messages from one broker's queue to another broker.

mod bookmark;
mod client;
mod connect;
mod consumer;
mod declaration;
pub mod declare;
mod destination;
mod in_flight;
mod incoming;
mod keys;
mod lease;
mod pump;
mod receiver;
mod resume;
mod rewrite;
mod runner;
pub mod sections;
mod sender;
pub mod session;
mod settings;
mod socket;
mod source;
mod status;
mod store;
mod uri;
mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use client::{CLOSE_TIMEOUT, Client, Closed, FRAME_MAX};
pub use connect::{Connector, dial, open, open_with};
pub use incoming::{Assembly, Incoming, STREAM_OFFSET};
pub use keys::Keys;
pub use runner::{REVIEW_EVERY, runs_here};
pub use settings::{AckMode, End, ForLink, Intake, PREFETCH, RECONNECT_DELAY, Settings};
pub use socket::Socket;
pub use status::{Kind, Shovel, State, Status};
pub use store::StoredPlace;
pub use uri::{Tls, Uri};
pub use worker::{keeping_alive, move_messages};

use crate::broker::{AppliedEvent, Broker, Definition, Key, ParameterSpec};
use crate::cluster::{Cluster, NodeView};

/// Each shovel's latest task. It starts only when the one before has ended, and so has saved its bookmark.
type Workers = BTreeMap<Key, JoinHandle<()>>;

/// Keeps this node running the shovels that are assigned to it.
pub struct Shovels {
    broker: Arc<Broker>,
    connector: Arc<Connector>,
    /// Notified when a shovel has been set or removed.
    changed: Arc<Notify>,
    /// Removing an entry stops its shovel.
    running: Mutex<BTreeMap<Key, (Arc<Shovel>, DropGuard)>>,
    /// Those of the config, which every node runs for itself.
    statics: Vec<Arc<Shovel>>,
}

impl Shovels {
    /// `statics` are definitions by name, and count as being in `vhost`.
    pub fn new(
        connector: Arc<Connector>,
        vhost: &str,
        statics: impl Iterator<Item = (String, serde_json::Value)>,
    ) -> Arc<Self> {
        let spec = |(name, value)| ParameterSpec { name, value, user: None, restarts: 0 };
        let statics = statics.map(|one| Shovel::new(Kind::Static, vhost.into(), spec(one)).into()).collect();
        let (broker, changed) = (connector.broker.clone(), Arc::new(Notify::new()));
        let notify = changed.clone();
        broker.observe(move |event| {
            if let AppliedEvent::Set(Key::Shovel { .. }) | AppliedEvent::Removed(Key::Shovel { .. }) = event {
                notify.notify_one();
            }
        });
        Arc::new(Self { broker, connector, changed, running: Mutex::default(), statics })
    }

    /// Those that run on this node.
    pub fn all(&self) -> Vec<Arc<Shovel>> {
        self.running.lock().values().map(|(shovel, _)| shovel).chain(&self.statics).cloned().collect()
    }

    /// Returns after `stop`, once every shovel has closed its connections.
    pub async fn run(self: Arc<Self>, cluster: Option<Arc<Cluster>>, stop: CancellationToken) {
        let start =
            |shovel: &Arc<Shovel>| tokio::spawn(worker::run(self.connector.clone(), shovel.clone(), stop.clone()));
        let (mut workers, statics) = (Workers::new(), Vec::from_iter(self.statics.iter().map(start)));
        while !stop.is_cancelled() {
            let defined = self.broker.definitions(|key| matches!(key, Key::Shovel { .. }));
            let watched = cluster.as_ref().filter(|_| !defined.is_empty());
            self.review(defined, watched.and_then(|cluster| Some(cluster.outline()?.nodes)), &mut workers);
            tokio::select! {
                () = self.changed.notified() => {}
                () = tokio::time::sleep(REVIEW_EVERY), if watched.is_some() => {}
                () = stop.cancelled() => {}
            }
        }
        self.running.lock().clear();
        join_all(workers.into_values().chain(statics)).await;
    }

    fn review(&self, defined: Vec<Definition>, nodes: Option<Vec<NodeView>>, workers: &mut Workers) {
        let is_own = |key: &Key| runs_here(&self.broker, nodes.as_deref(), key);
        let running = &mut *self.running.lock();
        let mut before = std::mem::take(running);
        let keys = BTreeSet::from_iter(defined.iter().filter_map(Definition::key));
        before.iter().for_each(|(key, (shovel, _))| shovel.is_deleted.store(!keys.contains(key), SeqCst));
        workers.retain(|_, worker| !worker.is_finished());
        for definition in defined {
            let (Some(key), Definition::Shovel { vhost, spec }) = (definition.key().filter(is_own), definition) else {
                continue;
            };
            let kept = before.remove(&key).filter(|(shovel, _)| shovel.spec == spec);
            let start = || {
                let (shovel, stop) = (Arc::new(Shovel::new(Kind::Dynamic, vhost, spec)), CancellationToken::new());
                let (previous, work) =
                    (workers.remove(&key), worker::run(self.connector.clone(), shovel.clone(), stop.clone()));
                let worker = tokio::spawn(async move {
                    join_all(previous).await;
                    work.await;
                });
                workers.insert(key.clone(), worker);
                (shovel, stop.drop_guard())
            };
            let entry = kept.unwrap_or_else(start);
            running.insert(key, entry);
        }
    }
}
