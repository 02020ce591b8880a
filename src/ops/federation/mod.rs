//! Federation: links that bring an upstream broker's messages to the exchanges and queues that policies name.

mod bindings;
mod former;
mod headers;
mod link;
mod plan;
mod upstream;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use link::Link;
pub use upstream::{QUEUES, check};

use super::shovel::{Connector, REVIEW_EVERY, runs_here};
use crate::broker::{AppliedEvent, Key, Target};
use crate::cluster::{Cluster, NodeView};
use former::FormerQueue;
use plan::{LinkKey, LinkSpec, Plan};

/// A link that is defined again within this time keeps its queue upstream.
const GRACE: Duration = Duration::from_secs(1);
/// Planning visits every queue of a federated vhost, so it then pauses for this many times as long as that took.
const PAUSE_FACTOR: u32 = 20;
/// How many former queues of one link may wait to be retired.
const MAX_FORMER: usize = 16;

/// The URI and the name of each queue upstream that some link is to use.
type QueuesInUse = BTreeSet<(String, String)>;

/// A link's latest task. It starts only when the one before has ended.
struct Worker {
    task: JoinHandle<()>,
    link: Arc<Link>,
    is_removed: Arc<AtomicBool>,
    former: Vec<Arc<FormerQueue>>,
}

impl Worker {
    /// What the link that replaces it has to retire, the latest first.
    fn former_queues(&self, in_use: &QueuesInUse) -> Vec<Arc<FormerQueue>> {
        let own = FormerQueue::of(self.link.clone()).map(Arc::new);
        let mut all = Vec::from_iter(own.into_iter().chain(self.former.iter().cloned()));
        spare(&all, in_use);
        all.retain(|queue| !queue.done.is_cancelled());
        all.truncate(MAX_FORMER);
        all
    }
}

fn spare(former: &[Arc<FormerQueue>], in_use: &QueuesInUse) {
    former.iter().filter(|queue| in_use.contains(&queue.place)).for_each(|queue| queue.done.cancel());
}

/// Keeps this node running the links that are its own.
pub struct Federation {
    connector: Arc<Connector>,
    changed: Arc<Notify>,
    /// Whether any vhost has federation, so that its queues and exchanges matter.
    is_in_use: Arc<AtomicBool>,
    /// Removing an entry stops its link.
    running: Mutex<BTreeMap<LinkKey, (Arc<Link>, DropGuard)>>,
    idle_policies: Mutex<Vec<(String, String)>>,
}

impl Federation {
    pub fn new(connector: Arc<Connector>) -> Arc<Self> {
        let (changed, is_in_use) = (Arc::new(Notify::new()), Arc::new(AtomicBool::new(false)));
        let (notify, in_use) = (changed.clone(), is_in_use.clone());
        connector.broker.observe(move |event| {
            let matters = match event {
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
        Arc::new(Self { connector, changed, is_in_use, running: Mutex::default(), idle_policies: Mutex::default() })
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

    /// Returns after `stop`, once every link has closed its connections.
    pub async fn run(self: Arc<Self>, cluster: Option<Arc<Cluster>>, stop: CancellationToken) {
        let (mut workers, mut links, mut is_outdated) = (BTreeMap::new(), BTreeMap::new(), true);
        while !stop.is_cancelled() {
            let (began, this) = (Instant::now(), self.clone());
            if is_outdated && let Ok(plan) = spawn_blocking(move || this.plan()).await {
                (links, *self.idle_policies.lock()) = (plan.links, plan.idle_policies);
            }
            let watched = cluster.as_ref().filter(|_| !links.is_empty());
            self.review(&links, watched.and_then(|cluster| Some(cluster.outline()?.nodes)), &mut workers, &stop);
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
        join_all(workers.into_values().map(|worker| worker.task)).await;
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
        workers: &mut BTreeMap<LinkKey, Worker>,
        stop: &CancellationToken,
    ) {
        // A queue's link has to know of its consumers, as only the node that serves it does.
        let is_own = |(key, spec): &(&LinkKey, &LinkSpec)| match &spec.target {
            Target::Queue(queue) => queue.is_served_here(),
            Target::Exchange(_) => runs_here(&self.connector.broker, nodes.as_deref(), &key.id()),
        };
        let own = Vec::from_iter(links.iter().filter(is_own));
        let queues_in_use = QueuesInUse::from_iter(links.iter().filter_map(|(key, spec)| spec.upstream_queue(key)));
        workers.retain(|_, worker| !worker.task.is_finished());
        for (key, Worker { link, is_removed, former, .. }) in workers.iter() {
            spare(former, &queues_in_use);
            let is_unused = |queue| !queues_in_use.contains(&queue);
            is_removed.store(!links.contains_key(key) && link.upstream_queue().is_some_and(is_unused), SeqCst);
        }
        let running = &mut *self.running.lock();
        let mut before = std::mem::take(running);
        for (key, spec) in own {
            let kept = before.remove(key).filter(|(link, _)| link.spec.is_like(spec));
            let start = || self.start(Link::new(key.clone(), spec.clone()), workers, &queues_in_use, stop);
            running.insert(key.clone(), kept.unwrap_or_else(start));
        }
    }

    fn start(
        &self,
        link: Link,
        workers: &mut BTreeMap<LinkKey, Worker>,
        queues_in_use: &QueuesInUse,
        node_stops: &CancellationToken,
    ) -> (Arc<Link>, DropGuard) {
        let (link, stop, is_removed) = (Arc::new(link), CancellationToken::new(), Arc::new(AtomicBool::new(false)));
        let former = workers.get(&link.key).map(|worker| worker.former_queues(queues_in_use)).unwrap_or_default();
        let previous = workers.remove(&link.key).map(|worker| worker.task);
        let task = tokio::spawn({
            let (link, stop, is_removed) = (link.clone(), stop.clone(), is_removed.clone());
            let (connector, node_stops, former) = (self.connector.clone(), node_stops.clone(), former.clone());
            async move {
                join_all(previous).await;
                let retire = join_all(former.iter().map(|queue| queue.retire(&link, &connector, &stop)));
                join(link.run(&connector, &stop), retire).await;
                stop.cancelled().await;
                if is_removed.load(SeqCst) {
                    node_stops.run_until_cancelled(sleep(GRACE)).await;
                }
                if is_removed.load(SeqCst) {
                    node_stops.run_until_cancelled(link.remove_upstream(&connector)).await;
                    for queue in &former {
                        node_stops.run_until_cancelled(queue.remove(&connector)).await;
                    }
                }
            }
        });
        workers.insert(link.key.clone(), Worker { task, link: link.clone(), is_removed, former });
        (link, stop.drop_guard())
    }
}
