//! What operators are shown of the cluster, as this node sees it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::layout::{DEFINITIONS, GroupId, Site};
use super::lifecycle::Cluster;
use super::member::{Member, State};
use crate::broker::Queue;

pub struct View {
    pub nodes: Vec<NodeView>,
    pub definitions: Arc<GroupView>,
    pub groups: Vec<Arc<GroupView>>,
    /// Of the protocol between nodes: the one that the cluster uses, and the newest that each member offers.
    pub version: u32,
    pub offered_versions: BTreeMap<String, u32>,
    /// The names and addresses of the peers that serve clients apart from this cluster.
    pub apart: Vec<(String, String)>,
    /// By the queue's id.
    queues: foldhash::HashMap<u64, QueueView>,
}

pub struct NodeView {
    pub name: String,
    pub address: String,
    pub ram: bool,
    pub drained: bool,
    /// Whether it can be reached from here.
    pub running: bool,
}

pub struct GroupView {
    pub id: GroupId,
    pub queues: usize,
    pub leader: Option<String>,
    pub term: Option<u64>,
    pub replicas: Vec<ReplicaView>,
}

pub struct ReplicaView {
    pub node: String,
    pub online: bool,
    pub votes: bool,
    /// How many entries of the log it lacks, if the leader has said.
    pub lag: Option<u64>,
    /// Whether the leader has said that it needs no snapshot and lacks few bytes, and its disk has room.
    pub caught_up: bool,
}

pub enum QueueView {
    /// The one node that has it.
    Home(String),
    Replicated(Arc<GroupView>),
}

impl View {
    pub fn of(&self, queue: &Queue) -> Option<&QueueView> {
        self.queues.get(&queue.id)
    }

    pub fn node(&self, name: &str) -> Option<&NodeView> {
        self.nodes.iter().find(|node| node.name == name)
    }

    pub fn is_running(&self, name: &str) -> bool {
        self.node(name).is_some_and(|node| node.running)
    }

    /// The definitions' group, and the groups that have queues.
    pub fn groups_in_use(&self) -> impl Iterator<Item = &Arc<GroupView>> {
        std::iter::once(&self.definitions).chain(self.groups.iter().filter(|group| group.queues > 0))
    }

    /// The most entries that the node lacks of any log.
    pub fn lag_of(&self, node: &str) -> Option<u64> {
        self.groups_in_use().filter_map(|group| group.replica(node)?.lag).max()
    }
}

impl GroupView {
    pub fn replica(&self, node: &str) -> Option<&ReplicaView> {
        self.replicas.iter().find(|replica| replica.node == node)
    }

    pub fn has_majority(&self) -> bool {
        self.has_majority_among(|_| true)
    }

    /// Whether it has a majority, and without that node would have none that has caught up.
    pub fn depends_on(&self, node: &str) -> bool {
        self.has_majority() && !self.has_majority_among(|replica| replica.node != node && replica.caught_up)
    }

    fn has_majority_among(&self, counts: impl Fn(&ReplicaView) -> bool) -> bool {
        let voters = self.replicas.iter().filter(|replica| replica.votes);
        2 * voters.clone().filter(|replica| replica.online && counts(replica)).count() > voters.count()
    }
}

impl Member {
    fn outline(&self, state: &State) -> View {
        let nodes = state.layout.nodes.iter().map(|node| NodeView {
            name: node.name.clone(),
            address: node.address.clone(),
            ram: node.ram,
            drained: node.drained,
            running: self.can_reach(state, node.id),
        });
        View {
            nodes: nodes.collect(),
            definitions: self.group_view(state, DEFINITIONS),
            groups: state.layout.groups.keys().map(|&id| self.group_view(state, id)).collect(),
            version: state.layout.version,
            offered_versions: state.layout.nodes.iter().map(|node| (node.name.clone(), node.version)).collect(),
            apart: state.apart.clone(),
            queues: Default::default(),
        }
    }

    fn group_view(&self, state: &State, id: GroupId) -> Arc<GroupView> {
        let (progress, nodes) = (self.progress(state, id), state.layout.members(id));
        let leader = progress.as_ref().and_then(|(leader, _)| nodes.iter().find(|node| node.id == *leader));
        let replicas = nodes.iter().map(|node| {
            let known = progress.as_ref().and_then(|(_, all)| all.replicas.iter().find(|(id, ..)| *id == node.id));
            let votes = known.map_or(progress.is_none() && !node.ram, |&(_, votes, _)| votes);
            ReplicaView {
                node: node.name.clone(),
                online: self.can_reach(state, node.id),
                votes,
                lag: known.map(|&(.., lag)| lag),
                caught_up: progress.as_ref().is_some_and(|(_, all)| state.has_caught_up(all, node.id)),
            }
        });
        let (leader, term) =
            (leader.map(|node| node.name.clone()), progress.as_ref().map(|(_, progress)| progress.term));
        Arc::new(GroupView { id, queues: state.placements.load(id), leader, term, replicas: replicas.collect() })
    }
}

impl Cluster {
    /// The nodes and the groups, which costs the same however many queues there are.
    /// `None` while the node is alone or stopped.
    pub fn outline(&self) -> Option<View> {
        let member = self.member()?;
        Some(member.outline(&member.state.lock()))
    }

    /// The same, with the place of each queue.
    pub fn view(&self) -> Option<View> {
        let member = self.member()?;
        let state = &*member.state.lock();
        let view = member.outline(state);
        let queues = state.placements.all().filter_map(|placed| {
            let place = match &placed.placement.site {
                Site::Node(name) => QueueView::Home(name.clone()),
                Site::Group(id) => QueueView::Replicated(view.groups.iter().find(|group| group.id == *id)?.clone()),
            };
            Some((placed.queue.id, place))
        });
        Some(View { queues: queues.collect(), ..view })
    }

    /// The names of the other members that can be reached.
    pub fn others_in_reach(&self) -> Vec<String> {
        let Some(member) = self.member() else { return Vec::new() };
        let state = member.state.lock();
        state.layout.nodes.iter().filter(|node| state.link(node.id).is_some()).map(|node| node.name.clone()).collect()
    }
}
