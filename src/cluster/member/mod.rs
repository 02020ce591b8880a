//! A node while it takes part in its cluster: the state that its tasks share.

mod peers;
mod roles;

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::group::Group;
use super::last_known::LastKnown;
use super::layout::{GroupId, Layout, Node, NodeId, Origin};
use super::net::Hello;
use super::once::Outcomes;
use super::placements::{Deletion, PlacementTable, QueueIndex};
use super::proposals::Proposals;
use super::proxy::{Line, ProposalQueue};
use crate::broker::Broker;
use crate::events::Actor;
use crate::journal::Id;
use crate::trust::Dial;
use peers::Peer;

pub const LAYOUT_KEY: &str = "layout";

/// Who this node is in which cluster.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Identity {
    pub cluster: u64,
    pub id: NodeId,
    pub first_id: NodeId,
    pub ram: bool,
    /// The newest version of the protocol that it offers, which its settings say at each start.
    #[serde(skip)]
    pub version: u32,
}

impl Identity {
    pub fn node(self, name: &str, address: &str) -> Node {
        let Self { id, first_id, ram, version, .. } = self;
        Node {
            name: name.into(),
            id,
            first_id,
            address: address.into(),
            ram,
            drained: false,
            is_joining: false,
            version,
        }
    }
}

pub struct Member {
    pub broker: Arc<Broker>,
    pub trust: Arc<dyn Dial>,
    pub identity: Identity,
    pub address: String,
    /// Random, and new at each `start_app`.
    pub incarnation: u64,
    pub state: Mutex<State>,
    pub queues: QueueIndex,
    /// How many groups of queues run here.
    pub queue_groups: Arc<AtomicUsize>,
    /// How many entries of the definitions' log have been applied.
    pub definitions: watch::Sender<u64>,
    /// Notified when the layout, a link or a leader has changed.
    pub changed: watch::Sender<()>,
    /// Notified when the others should have this node's status at once.
    pub status_changed: watch::Sender<()>,
    pub proposals: Proposals,
    /// Notified when some queue may not be where it should be.
    pub misplaced: Notify,
    /// Notified when a queue may have a deletion mark that nobody acts on.
    pub marks_changed: Notify,
    /// Notified when another node has dialled this one, and so can probably be reached.
    pub dialled: Notify,
    pub peer_added: Notify,
    /// To this node's own queues, which are spread over them: one for each of the runtime's threads.
    pub loopbacks: Vec<Line>,
    /// Cancelled once the cluster knows that this node has started, and the node has caught up with its definitions.
    pub returned: CancellationToken,
    /// Cancelled once the node knows that it has been forgotten.
    pub expelled: CancellationToken,
    /// Why, if it has been turned away instead, and so must stop at once.
    pub dismissal: OnceLock<String>,
    /// Whether the node is about to stop, and so would rather not lead.
    pub leaving: AtomicBool,
    pub disk_fails: watch::Sender<bool>,
    pub stop: CancellationToken,
    pub tasks: TaskTracker,
}

/// Messages do not pass through this lock. No queue takes it, so queues may be locked under it.
pub struct State {
    pub layout: Layout,
    pub placements: PlacementTable,
    pub peers: BTreeMap<NodeId, Peer>,
    /// The groups that run here.
    pub groups: BTreeMap<GroupId, Arc<Group>>,
    pub epochs: BTreeMap<GroupId, LeaderEpoch>,
    /// When an operator last asked for the groups to go back to their preferred leaders.
    pub recalled: Option<Instant>,
    /// The conditional deletions that this node runs, by queue.
    pub deletions: BTreeMap<Id, Deletion>,
    pub outcomes: Outcomes,
    pub last_known: LastKnown,
    /// The names and addresses of the peers that serve clients apart from this cluster.
    pub apart: Vec<(String, String)>,
}

/// A time for which this node leads a group.
#[derive(Clone)]
pub struct LeaderEpoch {
    pub term: u64,
    pub token: u64,
    pub proposal_queue: Arc<ProposalQueue>,
}

pub fn random() -> u64 {
    // Safe as a number in JSON. Without randomness the node would not have got this far.
    getrandom::u64().unwrap_or_default() >> 11
}

impl Member {
    /// The task ends with the member.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(self: &Arc<Self>, task: impl FnOnce(Arc<Self>) -> F) {
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(task(self.clone())));
    }

    pub fn name(&self) -> &str {
        &self.broker.node_name
    }

    pub fn node(&self) -> Node {
        self.identity.node(self.name(), &self.address)
    }

    pub fn hello(&self) -> Hello {
        let layout = &self.state.lock().layout;
        Hello {
            name: self.name().into(),
            address: self.address.clone(),
            membership: Some((self.identity.cluster, self.identity.id)),
            version: self.identity.version,
            cluster_version: layout.version,
            superseded: layout.superseded.clone(),
        }
    }

    pub fn origin(&self) -> Origin {
        let state = self.state.lock();
        let unreachable = state.layout.nodes.iter().filter(|node| !self.can_reach(&state, node.id));
        Origin {
            name: self.name().into(),
            incarnation: self.incarnation,
            actor: Actor::current(),
            unreachable: unreachable.map(|node| node.name.clone()).collect(),
            leaderless: state.layout.groups.keys().copied().filter(|&id| self.leader(&state, id).is_none()).collect(),
        }
    }

    pub fn group(&self, id: GroupId) -> io::Result<Arc<Group>> {
        self.state
            .lock()
            .groups
            .get(&id)
            .cloned()
            .ok_or_else(|| io::Error::other(format!("group {id} does not run here")))
    }

    /// Resolves once so many entries of the definitions' log have been applied.
    pub async fn await_definitions(&self, count: u64) -> io::Result<()> {
        let mut applied = self.definitions.subscribe();
        match self.stop.run_until_cancelled(async { applied.wait_for(|&applied| applied >= count).await.is_ok() }).await
        {
            Some(true) => Ok(()),
            _ => Err(io::Error::other("the node is stopping")),
        }
    }

    /// Rechecks on each change, and polls every 20 ms for state that sends no notification. Returns false after `limit`,
    /// which slow disks and links extend.
    pub async fn wait_until(&self, limit: Duration, mut done: impl FnMut(&State) -> bool) -> bool {
        let mut changed = self.changed.subscribe();
        let wait = async {
            while !done(&self.state.lock()) {
                _ = tokio::time::timeout(Duration::from_millis(20), changed.changed()).await;
            }
        };
        self.broker.timeout(limit, wait).await.is_ok()
    }
}
