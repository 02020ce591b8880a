//! Federation: links that bring an upstream broker's messages to the exchanges and queues that policies name.

mod bindings;
mod cleanup;
mod former;
mod headers;
mod link;
mod plan;
mod record;
mod upstream;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

pub use cleanup::Leftover;
pub use link::Link;
pub use upstream::{QUEUES, check, is_remote};

use super::shovel::{Connector, REVIEW_EVERY, runs_here};
use crate::broker::{AppliedEvent, Key, Target, UPSTREAM_QUEUE_PREFIX};
use crate::cluster::{Cluster, NodeView};
use cleanup::Cleanups;
use plan::{LinkKey, LinkSpec, Plan};
use record::Stored;

/// Planning visits every queue of a federated vhost, so it then pauses for this many times as long as that took.
const PAUSE_FACTOR: u32 = 20;

/// Each link's latest task. It starts only when the one before has ended.
type Workers = BTreeMap<LinkKey, JoinHandle<()>>;

/// Keeps this node running the links that are its own.
pub struct Federation {
    connector: Arc<Connector>,
    changed: Arc<Notify>,
    /// Whether any vhost has federation, so that its queues and exchanges matter.
    is_in_use: Arc<AtomicBool>,
    /// Removing an entry stops its link.
    running: Mutex<BTreeMap<LinkKey, (Arc<Link>, DropGuard)>>,
    idle_policies: Mutex<Vec<(String, String)>>,
    cleanups: Mutex<Cleanups>,
}

impl Federation {
    pub fn new(connector: Arc<Connector>) -> Arc<Self> {
        let (changed, is_in_use) = (Arc::new(Notify::new()), Arc::new(AtomicBool::new(false)));
        let (notify, in_use) = (changed.clone(), is_in_use.clone());
        connector.broker.observe(move |event| {
            let matters = match event {
                AppliedEvent::Set(Key::Record { name, .. }) | AppliedEvent::Removed(Key::Record { name, .. }) => {
                    name.starts_with(UPSTREAM_QUEUE_PREFIX)
                }
                AppliedEvent::Set(key) | AppliedEvent::Removed(key) => {
                    matches!(key, Key::Upstream { .. } | Key::Policy { .. } | Key::GlobalParameter(_))
                }
                AppliedEvent::Topology | AppliedEvent::PoliciesApplied => in_use.load(SeqCst),
                _ => false,
            };
            if matters {
                notify.notify_one();
            }
        });
        let cleanups = Mutex::new(Cleanups::new(connector.clone(), changed.clone()));
        Arc::new(Self {
            connector,
            changed,
            is_in_use,
            running: Mutex::default(),
            idle_policies: Mutex::default(),
            cleanups,
        })
    }

    /// Those that run on this node.
    pub fn links(&self) -> Vec<Arc<Link>> {
        self.running.lock().values().map(|(link, _)| link.clone()).collect()
    }

    /// See [`Plan::idle_policies`].
    pub fn idle_policies(&self) -> Vec<(String, String)> {
        self.idle_policies.lock().clone()
    }

    pub fn restart(&self, link: &Link) {
        self.running.lock().remove(&link.key);
        self.changed.notify_one();
    }

    /// The former queues upstream that this node has failed to delete so far.
    pub fn leftovers(&self) -> Vec<Leftover> {
        self.cleanups.lock().leftovers()
    }

    /// Returns after `stop`, once every link has closed its connections.
    pub async fn run(self: Arc<Self>, cluster: Option<Arc<Cluster>>, stop: CancellationToken) {
        let (mut workers, mut links, mut is_outdated) = (Workers::new(), BTreeMap::new(), true);
        let cleaning = TaskTracker::new();
        while !stop.is_cancelled() {
            let (began, this) = (Instant::now(), self.clone());
            // The records are read first, so that the plan is no older than any of them.
            let read = move || (Stored::all(&this.connector.broker), this.plan());
            if is_outdated && let Ok((records, plan)) = spawn_blocking(read).await {
                (links, *self.idle_policies.lock()) = (plan.links, plan.idle_policies);
                self.cleanups.lock().set_records(records);
            }
            let watched = cluster.as_ref().filter(|_| !links.is_empty() || !self.cleanups.lock().is_empty());
            self.review(&links, watched.and_then(|cluster| Some(cluster.outline()?.nodes)), &mut workers, &cleaning);
            let changed = async {
                sleep((began.elapsed() * PAUSE_FACTOR).min(REVIEW_EVERY / 2)).await;
                self.changed.notified().await;
            };
            is_outdated = tokio::select! {
                () = changed => true,
                () = sleep(REVIEW_EVERY), if watched.is_some() => false,
                () = stop.cancelled() => false,
            };
        }
        self.running.lock().clear();
        self.cleanups.lock().clear();
        cleaning.close();
        join(join_all(workers.into_values()), cleaning.wait()).await;
    }

    fn plan(&self) -> Plan {
        let defined = plan::definitions(&self.connector.broker);
        // Before the queues are visited, so that none that comes meanwhile is missed.
        self.is_in_use.store(!defined.is_empty(), SeqCst);
        Plan::new(&self.connector.broker, defined)
    }

    fn review(
        &self,
        links: &BTreeMap<LinkKey, LinkSpec>,
        nodes: Option<Vec<NodeView>>,
        workers: &mut Workers,
        cleaning: &TaskTracker,
    ) {
        let is_assigned = |key: &LinkKey| runs_here(&self.connector.broker, nodes.as_deref(), &key.id());
        // A queue's link has to know of its consumers, as only the node that serves it does.
        let is_own = |(key, spec): &(&LinkKey, &LinkSpec)| match &spec.target {
            Target::Queue(queue) => queue.is_served_here(),
            Target::Exchange(_) => is_assigned(key),
        };
        let own = Vec::from_iter(links.iter().filter(is_own));
        workers.retain(|_, worker| !worker.is_finished());
        let running = &mut *self.running.lock();
        let mut before = std::mem::take(running);
        for (key, spec) in own {
            let kept = before.remove(key).filter(|(link, _)| link.spec.is_like(spec));
            let start = || self.start(Link::new(key.clone(), spec.clone()), workers);
            running.insert(key.clone(), kept.unwrap_or_else(start));
        }
        let find = |key: &LinkKey| running.get(key).map(|(link, _)| link.clone());
        self.cleanups.lock().review(links, find, is_assigned, cleaning);
    }

    fn start(&self, link: Link, workers: &mut Workers) -> (Arc<Link>, DropGuard) {
        let (link, stop) = (Arc::new(link), CancellationToken::new());
        let previous = workers.remove(&link.key);
        let task = tokio::spawn({
            let (link, stop, connector) = (link.clone(), stop.clone(), self.connector.clone());
            async move {
                join_all(previous).await;
                link.run(&connector, &stop).await;
            }
        });
        workers.insert(link.key.clone(), task);
        (link, stop.drop_guard())
    }
}
