//! Shovels: AMQP clients inside the node, each of which moves messages from one broker's queue to another broker.

mod bookmark;
mod client;
mod connect;
pub mod declare;
mod flight;
mod incoming;
mod lease;
mod pump;
mod rewrite;
mod settings;
mod source;
mod store;
mod uri;
mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use client::{Client, Closed, GOODBYE};
pub use connect::open;
pub use incoming::{Assembly, Incoming, STREAM_OFFSET};
pub use settings::Settings;
pub use uri::{Tls, Uri};

use crate::broker::{AppliedEvent, Broker, Definition, Key, ShovelSpec};
use crate::client::Connections;
use crate::cluster::{Cluster, NodeView};
use crate::protocol::amqp;
use bookmark::Bookmark;
use flight::Flight;

/// How often a cluster's node that has shovels looks at which nodes it can reach.
const REVIEW_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq)]
pub enum State {
    Starting,
    Running,
    /// With the reason. It stays so until an attempt succeeds.
    Terminated(String),
}

#[derive(Clone)]
pub struct Status {
    pub state: State,
    pub since: SystemTime,
    /// The source's and the destination's, without their logins.
    pub uris: [String; 2],
    pub forwarded: u64,
    /// Of the forwarded, those that reached no queue.
    pub unroutable: u64,
    /// Taken from the source, and not yet confirmed.
    pub pending: u64,
    /// Of the pending, those that the destination will not take or that are too large for this node.
    pub refused: u64,
    /// Why the last one was refused.
    pub refusal: String,
    /// Until it deletes itself.
    pub remaining: Option<u64>,
    /// Whether the destination has an alarm, or nacks messages.
    pub blocked: bool,
}

/// One that this node runs.
struct Shovel {
    vhost: String,
    spec: ShovelSpec,
    status: Mutex<Status>,
    bookmark: watch::Sender<Bookmark>,
    /// Set before it is stopped, if that is because its definition is gone.
    is_deleted: AtomicBool,
}

impl Shovel {
    fn new(vhost: String, spec: ShovelSpec) -> Self {
        let status = Status {
            state: State::Starting,
            since: SystemTime::now(),
            uris: Default::default(),
            forwarded: 0,
            unroutable: 0,
            pending: 0,
            refused: 0,
            refusal: String::new(),
            remaining: None,
            blocked: false,
        };
        let bookmark = watch::Sender::new(Bookmark::default());
        Self { vhost, spec, status: Mutex::new(status), bookmark, is_deleted: AtomicBool::new(false) }
    }

    /// The same failure again is no news.
    fn enter(&self, state: State) {
        let (status, shovel, vhost) = (&mut *self.status.lock(), &self.spec.name, &self.vhost);
        match &state {
            _ if status.state == state => return,
            State::Terminated(reason) => tracing::warn!(shovel, vhost, reason, "a shovel has failed"),
            _ => tracing::info!(shovel, vhost, "a shovel is running"),
        }
        (status.state, status.since) = (state, SystemTime::now());
    }

    fn report(&self, flight: &Flight, has_alarm: bool) {
        let status = &mut *self.status.lock();
        (status.pending, status.refused) = (flight.count(), flight.refused());
        status.blocked = has_alarm || flight.has_nacked();
    }

    fn count_forwarded(&self) {
        let status = &mut *self.status.lock();
        status.forwarded += 1;
        status.remaining = status.remaining.map(|left| left.saturating_sub(1));
    }

    fn count_unroutable(&self) {
        let (status, shovel, vhost) = (&mut *self.status.lock(), &self.spec.name, &self.vhost);
        status.unroutable += 1;
        if status.unroutable == 1 {
            tracing::warn!(shovel, vhost, "a shovel's destination has routed a message to no queue");
        }
    }

    /// Only the first of the messages that are set aside together is logged.
    fn note_refusal(&self, reason: String) {
        let (status, shovel, vhost) = (&mut *self.status.lock(), &self.spec.name, &self.vhost);
        if status.refused == 0 {
            tracing::warn!(shovel, vhost, reason, "a shovel has set a message aside");
        }
        status.refusal = reason;
    }

    /// Whether it has moved all that it was to move.
    fn is_finished(&self) -> bool {
        self.status.lock().remaining == Some(0)
    }
}

/// Each shovel's latest task. It starts only when the one before has ended, and so has saved its bookmark.
type Workers = BTreeMap<Key, JoinHandle<()>>;

/// Keeps this node running the shovels that fall to it.
pub struct Shovels {
    broker: Arc<Broker>,
    connections: Arc<Connections>,
    /// Told when a shovel has been set or removed.
    changed: Arc<Notify>,
    amqp: Arc<amqp::Settings>,
    /// One stops when it is taken out.
    running: Mutex<BTreeMap<Key, (Arc<Shovel>, DropGuard)>>,
}

impl Shovels {
    pub fn new(connections: Arc<Connections>, amqp: amqp::Settings) -> Arc<Self> {
        // A timeout would requeue what a shovel holds for its destination, which counts towards a delivery limit.
        let amqp = amqp::Settings { consumer_timeout: None, ..amqp };
        let (broker, changed) = (connections.broker.clone(), Arc::new(Notify::new()));
        let notify = changed.clone();
        broker.observe(move |event| {
            if let AppliedEvent::Set(Key::Shovel { .. }) | AppliedEvent::Removed(Key::Shovel { .. }) = event {
                notify.notify_one();
            }
        });
        Arc::new(Self { broker, connections, changed, amqp: amqp.into(), running: Mutex::default() })
    }

    /// `None` unless it runs on this node.
    pub fn status(&self, key: &Key) -> Option<Status> {
        self.running.lock().get(key).map(|(shovel, _)| shovel.status.lock().clone())
    }

    /// The vhost, name and status of each shovel that runs on this node.
    pub fn statuses(&self) -> Vec<(String, String, Status)> {
        let describe = |shovel: &Shovel| (shovel.vhost.clone(), shovel.spec.name.clone(), shovel.status.lock().clone());
        self.running.lock().values().map(|(shovel, _)| describe(shovel)).collect()
    }

    /// Returns after `stop`, once every shovel has closed its connections.
    pub async fn run(self: Arc<Self>, cluster: Option<Arc<Cluster>>, stop: CancellationToken) {
        let mut workers = Workers::new();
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
        join_all(workers.into_values()).await;
    }

    fn review(self: &Arc<Self>, defined: Vec<Definition>, nodes: Option<Vec<NodeView>>, workers: &mut Workers) {
        let is_own = |key: &Key| match &nodes {
            Some(nodes) => runner(key, nodes) == Some(&self.broker.node_name),
            None => !self.broker.is_clustered(),
        };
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
                let (shovel, stop) = (Arc::new(Shovel::new(vhost, spec)), CancellationToken::new());
                let (previous, work) = (workers.remove(&key), worker::run(self.clone(), shovel.clone(), stop.clone()));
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

/// The node that runs a shovel. Nodes that can reach each other choose alike, and a node's coming or going moves only
/// its own share. Those that are cut off from most of the cluster leave it to the others.
fn runner<'a>(shovel: &Key, nodes: &'a [NodeView]) -> Option<&'a String> {
    let reachable = nodes.iter().filter(|node| node.running);
    let rank = |node: &&NodeView| (!node.drained, Sha256::digest(format!("{shovel} {}", node.name)).to_vec());
    let enough = 2 * reachable.clone().count() >= nodes.len();
    reachable.max_by_key(rank).filter(|_| enough).map(|node| &node.name)
}
