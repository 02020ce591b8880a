//! What this node knows of the others: which can be reached, who leads what, and who has an alarm.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::{LeaderEpoch, Member, State};
use crate::cluster::layout::{GroupId, NodeId};
use crate::cluster::net::{Link, Links, Progress, Status};
use crate::resources::Alarms;

pub struct Peer {
    pub address: String,
    pub links: Option<Links>,
    /// When the link was last made or lost. `None` until the first attempt has ended.
    pub since: Option<Instant>,
    pub status: Status,
    /// Of the control link, as last measured.
    pub round_trip: Duration,
    /// When the layout or Raft last asked for it.
    pub wanted: Instant,
    pub is_dialled: bool,
}

impl Member {
    /// Has the node dialled, unless it is this one or is known already.
    pub fn add_peer<'a>(&self, state: &'a mut State, id: NodeId, address: &str) -> Option<&'a mut Peer> {
        if id == self.identity.id {
            return None;
        }
        let peer = state.peers.entry(id).or_insert_with(|| {
            self.peer_added.notify_one();
            Peer {
                address: address.into(),
                links: None,
                since: None,
                status: Status::default(),
                round_trip: Duration::ZERO,
                wanted: Instant::now(),
                is_dialled: false,
            }
        });
        peer.wanted = Instant::now();
        Some(peer)
    }

    pub fn can_reach(&self, state: &State, id: NodeId) -> bool {
        id == self.identity.id || state.link(id).is_some()
    }

    pub fn reaches_majority(&self, state: &State, group: GroupId) -> bool {
        let voters = state.layout.members(group).into_iter().filter(|node| !node.ram);
        2 * voters.clone().filter(|node| self.can_reach(state, node.id)).count() > voters.count()
    }

    /// Of those that say that they lead the group, the one that was elected last.
    pub fn leader(&self, state: &State, group: GroupId) -> Option<NodeId> {
        let own = state.epochs.get(&group).map(|epoch| (epoch.term, self.identity.id));
        let others = state.peers.iter().filter_map(|(&id, peer)| Some((peer.status.of(group)?.term, id)));
        others.chain(own).max().map(|(_, id)| id)
    }

    /// How the group's replicas are doing, as its leader last said.
    pub fn progress(&self, state: &State, group: GroupId) -> Option<(NodeId, Progress)> {
        let leader = self.leader(state, group)?;
        let progress = match state.peers.get(&leader) {
            Some(peer) => peer.status.of(group)?.clone(),
            None => state.groups.get(&group)?.progress(state.epochs.get(&group)?.term),
        };
        Some((leader, progress))
    }

    /// What this node tells the others.
    pub fn own_status(&self, state: &State) -> Status {
        let progress = |(id, epoch): (_, &LeaderEpoch)| Some(state.groups.get(id)?.progress(epoch.term));
        Status {
            leading: state.epochs.iter().filter_map(progress).collect(),
            definitions: *self.definitions.borrow(),
            members: state.layout.nodes.iter().map(|node| node.id).collect(),
            lacks_room: state.groups.values().filter(|one| one.lacks_room.load(Relaxed)).map(|one| one.id).collect(),
            alarms: *self.broker.own_alarms().borrow(),
            sync_latency: self.broker.sync_latency(),
        }
    }

    /// A member that is out of reach has an empty status, so its alarm holds nobody back.
    pub fn apply_alarms(&self, state: &State) {
        let members = state.layout.nodes.iter().filter_map(|node| state.peers.get(&node.id));
        self.broker.set_alarms_of_others(members.map(|peer| peer.status.alarms).fold(Alarms::default(), Alarms::or));
    }

    pub fn apply_latency(&self, state: &State) {
        let linked = state.peers.values().filter(|peer| peer.links.is_some());
        let sync = linked.clone().map(|peer| peer.status.sync_latency).max().unwrap_or_default();
        self.broker.set_latency_of_others(sync, linked.map(|peer| peer.round_trip).max().unwrap_or_default());
    }
}

impl State {
    /// Whether another node says that it is refusing the group's messages.
    pub fn lacks_room(&self, group: GroupId, id: NodeId) -> bool {
        self.peers.get(&id).is_some_and(|peer| peer.status.lacks_room.contains(&group))
    }

    /// Whether the group could rely on that replica within a moment.
    pub fn has_caught_up(&self, progress: &Progress, id: NodeId) -> bool {
        progress.close.contains(&id) && !self.lacks_room(progress.group, id)
    }

    /// The data link.
    pub fn link(&self, id: NodeId) -> Option<&Arc<Link>> {
        self.peers.get(&id)?.links.as_ref().map(|links| &links.data)
    }

    /// To the members that can be reached.
    pub fn links(&self) -> Vec<Arc<Link>> {
        self.layout.nodes.iter().filter_map(|node| self.link(node.id)).cloned().collect()
    }
}

impl Status {
    fn of(&self, group: GroupId) -> Option<&Progress> {
        self.leading.iter().find(|one| one.group == group)
    }
}
