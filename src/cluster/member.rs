//! A node while it takes part in its cluster: what it knows of the others, and the tasks that keep that true.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::deletion::{self, Deletion};
use super::group::Group;
use super::layout::{DEFINITIONS, GroupId, Layout, Node, NodeId, Origin};
use super::net::Hello;
use super::once::{self, Outcomes};
use super::peers::Peer;
use super::placements::{PlacementTable, QueueIndex};
use super::propose::Proposals;
use super::{disk_watch, moves, upkeep};
use crate::broker::Broker;
use crate::broker::remote::{Host, Line, Location, ProposalQueue, Role};
use crate::journal::Id;
use crate::resources::Alarms;
use crate::trust::Trust;

pub const LAYOUT_KEY: &str = "layout";

/// Who this node is in which cluster.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Identity {
    pub cluster: u64,
    pub id: NodeId,
    pub first_id: NodeId,
    pub ram: bool,
}

impl Identity {
    pub fn node(self, name: &str, address: &str) -> Node {
        let Self { id, first_id, ram, .. } = self;
        Node { name: name.into(), id, first_id, address: address.into(), ram, drained: false }
    }
}

pub struct Member {
    pub broker: Arc<Broker>,
    pub trust: Trust,
    pub identity: Identity,
    pub address: String,
    /// Another each time that the node's app starts.
    pub incarnation: u64,
    pub state: Mutex<State>,
    pub queues: QueueIndex,
    /// How many groups of queues run here.
    pub queue_groups: Arc<AtomicUsize>,
    /// How many entries of the definitions' log have been applied.
    pub definitions: watch::Sender<u64>,
    /// Told when the layout, a link or a leader has changed.
    pub changed: watch::Sender<()>,
    /// Told when the others should have this node's status at once.
    pub news: watch::Sender<()>,
    pub proposals: Proposals,
    /// Told when some queue may not be where it should be.
    pub misplaced: Notify,
    /// Told when a queue may have a deletion mark that nobody acts on.
    pub marks_changed: Notify,
    /// Told when another node has dialled this one, and so can probably be reached.
    pub dialled: Notify,
    /// To this node's own queues, which are spread over them: one for each of the runtime's threads.
    pub loopbacks: Vec<Line>,
    /// Cancelled once the cluster knows that this node has started, and the node has caught up with its definitions.
    pub returned: CancellationToken,
    /// Cancelled once the node knows that it has been forgotten.
    pub expelled: CancellationToken,
    /// Whether the node is about to stop, and so would rather not lead.
    pub leaving: AtomicBool,
    pub disk_fails: watch::Sender<bool>,
    pub stop: CancellationToken,
    pub tasks: TaskTracker,
}

/// No queue takes this lock, so queues may be locked under it.
pub struct State {
    pub layout: Layout,
    pub placements: PlacementTable,
    pub peers: BTreeMap<NodeId, Peer>,
    /// Those that run here.
    pub groups: BTreeMap<GroupId, Arc<Group>>,
    pub epochs: BTreeMap<GroupId, LeaderEpoch>,
    /// When an operator last asked for the groups to go back to their preferred leaders.
    pub recalled: Option<Instant>,
    /// The conditional deletions that this node runs, by queue.
    pub deletions: BTreeMap<Id, Deletion>,
    pub outcomes: Outcomes,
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
    pub async fn start(
        broker: &Arc<Broker>,
        trust: Trust,
        identity: Identity,
        address: String,
        incarnation: u64,
    ) -> io::Result<Arc<Self>> {
        let layout: Layout = broker.metadata(LAYOUT_KEY)?.ok_or_else(|| io::Error::other("the layout is missing"))?;
        let placements = PlacementTable::restore(broker)?;
        let threads = tokio::runtime::Handle::current().metrics().num_workers();
        let (loopbacks, requests): (Vec<_>, Vec<_>) = (0..threads).map(|_| Line::new()).unzip();
        let (proposals, soon) = Proposals::new();
        let state = State {
            layout,
            placements,
            peers: BTreeMap::new(),
            groups: BTreeMap::new(),
            epochs: BTreeMap::new(),
            recalled: None,
            deletions: BTreeMap::new(),
            outcomes: broker.metadata(once::KEY)?.unwrap_or_default(),
        };
        let member = Arc::new(Self {
            broker: broker.clone(),
            trust,
            identity,
            address,
            incarnation,
            queues: state.placements.index.clone(),
            queue_groups: Arc::default(),
            state: Mutex::new(state),
            definitions: watch::Sender::new(0),
            changed: watch::Sender::new(()),
            news: watch::Sender::new(()),
            proposals,
            misplaced: Notify::new(),
            marks_changed: Notify::new(),
            dialled: Notify::new(),
            loopbacks,
            returned: CancellationToken::new(),
            expelled: CancellationToken::new(),
            leaving: false.into(),
            disk_fails: watch::Sender::new(false),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        for (line, mut requests) in member.loopbacks.iter().cloned().zip(requests) {
            member.spawn(async move |member| {
                let (mut host, mut notices) = Host::new(member.broker.clone());
                loop {
                    tokio::select! {
                        Some(request) = requests.recv() => host.receive(request, |id| member.queues.get(id)),
                        Some(notice) = notices.recv() => line.receive(notice),
                    }
                }
            });
        }
        member.layout_changed(&mut member.state.lock());
        if let Err(error) = Group::start(&member, DEFINITIONS).await {
            member.shut_down().await;
            return Err(error);
        }
        member.spawn(upkeep::run_groups);
        member.spawn(upkeep::announce_return);
        member.spawn(upkeep::clear_up_after_the_lost);
        member.spawn(moves::run);
        member.spawn(deletion::remove_foreign_marks);
        member.spawn(disk_watch::run);
        member.spawn(Self::announce_alarms);
        member.spawn(|member| member.propose_in_turn(soon));
        broker.set_peers(Some(Arc::new(member.clone())));
        Ok(member)
    }

    /// Afterwards no queue is served here.
    pub async fn shut_down(self: &Arc<Self>) {
        self.broker.set_peers(None);
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        let groups = std::mem::take(&mut self.state.lock().groups);
        for group in groups.into_values() {
            _ = group.raft.shutdown().await;
        }
        for placed in self.state.lock().placements.all() {
            placed.queue.assume(Role::Idle);
            placed.queue.lift_fence();
            placed.queue.redirect(Location::Unknown);
        }
        self.loopbacks.iter().for_each(Line::end_visits);
        self.broker.set_alarms_of_others(Alarms::default());
    }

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
        let membership = Some((self.identity.cluster, self.identity.id));
        Hello { name: self.name().into(), address: self.address.clone(), membership }
    }

    pub fn origin(&self) -> Origin {
        let state = self.state.lock();
        let unreachable = state.layout.nodes.iter().filter(|node| !self.can_reach(&state, node.id));
        Origin {
            name: self.name().into(),
            incarnation: self.incarnation,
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

    pub fn layout_changed(self: &Arc<Self>, state: &mut State) {
        for node in state.layout.nodes.clone() {
            self.meet(state, node.id, &node.address);
        }
        state.placements.all().for_each(|placed| self.keep_or_clear(state, placed));
        self.assign_all(state);
    }

    /// Comes after a link or a leader has changed.
    pub fn assign_all(&self, state: &State) {
        state.placements.all().for_each(|placed| self.assign(state, placed));
        self.heed_alarms(state);
        self.changed.send_replace(());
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

    /// Looks whenever something has changed, and now and then for what tells nobody. Returns false after `patience`.
    pub async fn wait_until(&self, patience: Duration, mut done: impl FnMut(&State) -> bool) -> bool {
        let mut changed = self.changed.subscribe();
        let wait = async {
            while !done(&self.state.lock()) {
                _ = tokio::time::timeout(Duration::from_millis(20), changed.changed()).await;
            }
        };
        tokio::time::timeout(patience, wait).await.is_ok()
    }
}
