//! Shovels: AMQP clients inside the node, each of which moves messages from one broker's queue to another broker.

mod bookmark;
mod client;
mod connect;
pub mod declare;
mod in_flight;
mod incoming;
mod lease;
mod pump;
mod rewrite;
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
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use client::{CLOSE_TIMEOUT, Client, Closed};
pub use connect::{dial, open};
pub use incoming::{Assembly, Incoming, STREAM_OFFSET};
pub use settings::Settings;
pub use socket::Socket;
pub use status::{State, Status};
pub use uri::{Tls, Uri};

use crate::broker::{AppliedEvent, Broker, Definition, Key};
use crate::client::Connections;
use crate::cluster::{Cluster, NodeView};
use crate::protocol::amqp;
use connect::Connector;
use status::Shovel;

/// How often a cluster's node that has shovels checks which nodes it can reach.
const REVIEW_EVERY: Duration = Duration::from_secs(1);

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
        let connector = Arc::new(Connector { broker: broker.clone(), connections, amqp: amqp.into() });
        Arc::new(Self { broker, connector, changed, running: Mutex::default() })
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

    fn review(&self, defined: Vec<Definition>, nodes: Option<Vec<NodeView>>, workers: &mut Workers) {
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

/// The node that runs a shovel. Nodes that can reach each other choose alike, and a node's coming or going moves only
/// its own share. Those that are cut off from most of the cluster leave it to the others.
fn runner<'a>(shovel: &Key, nodes: &'a [NodeView]) -> Option<&'a String> {
    let reachable = nodes.iter().filter(|node| node.running);
    let rank = |node: &&NodeView| (!node.drained, Sha256::digest(format!("{shovel} {}", node.name)).to_vec());
    let enough = 2 * reachable.clone().count() >= nodes.len();
    reachable.max_by_key(rank).filter(|_| enough).map(|node| &node.name)
}
