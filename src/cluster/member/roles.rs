//! What follows for this node from each queue's placement: the queue's role here, and where its proxy goes.

use serde_json::json;

use super::{LeaderEpoch, Member, State};
use crate::broker::mqtt;
use crate::cluster::layout::{DEFINITIONS, GroupId, NodeId, Placement, Site};
use crate::cluster::placements::{Deletion, Placed};
use crate::cluster::proxy::{Location, Role};
use crate::events::{Class, Event};

impl Member {
    pub fn set_epoch(&self, state: &mut State, group: GroupId, epoch: Option<LeaderEpoch>) {
        match epoch {
            Some(epoch) => {
                tracing::info!(group, term = epoch.term, "leading a group");
                let queues = state.placements.load(group);
                let name = if group == DEFINITIONS { "definitions".into() } else { format!("group {group}") };
                let event =
                    Event::new("leader.elected").named(name).with(json!({"term": epoch.term, "queues": queues}));
                self.broker.events.record(Class::Node, event);
                state.epochs.insert(group, epoch);
            }
            None if state.epochs.remove(&group).is_none() => return,
            None => tracing::info!(group, "no longer leading a group"),
        }
        self.assign_all(state);
        self.status_changed.send_replace(());
        self.misplaced.notify_one();
    }

    pub fn layout_changed(&self, state: &mut State) {
        for node in state.layout.nodes.clone() {
            self.add_peer(state, node.id, &node.address);
        }
        state.placements.all().for_each(|placed| self.keep_or_clear(state, placed));
        self.broker.sessions_orphaned.notify_one();
        self.assign_all(state);
    }

    /// Updates every queue's role and location, after a link or a leader has changed.
    pub fn assign_all(&self, state: &State) {
        state.placements.all().for_each(|placed| self.assign(state, placed));
        self.apply_alarms(state);
        self.apply_latency(state);
        self.changed.send_replace(());
    }

    /// If this node is the queue's home or leads its group: the incarnation or leader epoch, and the role that it gives.
    pub fn authority(&self, state: &State, placement: &Placement) -> Option<(u64, Role)> {
        match &placement.site {
            Site::Node(name) => (name == self.name()).then_some((self.incarnation, Role::Alone)),
            Site::Group(group) => state
                .epochs
                .get(group)
                .map(|epoch| (epoch.token, Role::Leader(epoch.proposal_queue.clone(), placement.placement_id))),
        }
    }

    pub fn assign(&self, state: &State, placed @ Placed { queue, placement, fenced_by }: &Placed) {
        let may_serve = |&(token, _): &(u64, Role)| {
            *fenced_by != Some(token)
                && placement.restore.is_none()
                && placement.moving.is_none_or(|moving| moving.by == token)
                && !state.has_foreign_mark(placed, token)
        };
        queue.assume(self.authority(state, placement).filter(may_serve).map_or(Role::Idle, |(_, role)| role));
        let location = self.location(state, placement);
        // MQTT's publishers would repeat a refused message to every subscriber, though a clean session's queue is
        // deleted soon after its node is lost.
        queue.redirect(if mqtt::is_subscription(&queue.spec.name) { location.without_refusals() } else { location });
    }

    /// The node that serves the queues at this site.
    pub fn server(&self, state: &State, site: &Site) -> Option<NodeId> {
        match site {
            Site::Node(name) if name == self.name() => Some(self.identity.id),
            Site::Node(name) => state.layout.node(name).map(|node| node.id),
            Site::Group(group) => self.leader(state, *group),
        }
    }

    fn location(&self, state: &State, Placement { placement_id, site, .. }: &Placement) -> Location {
        let Some(node) = self.server(state, site) else { return Location::Unknown };
        let line = match node == self.identity.id {
            true => self.loopbacks.get(*placement_id as usize % self.loopbacks.len()),
            false => state.link(node).map(|link| &link.line),
        };
        match (line, site) {
            (Some(line), _) => Location::At {
                line: line.clone(),
                placement_id: *placement_id,
                replicated: matches!(site, Site::Group(_)),
            },
            (None, Site::Node(name)) if state.peers.get(&node).is_some_and(|peer| peer.since.is_some()) => {
                Location::Down(name.clone())
            }
            (None, _) => Location::Unknown,
        }
    }

    /// Lets go of the messages of a queue that has moved away from this node.
    pub fn keep_or_clear(&self, state: &State, Placed { queue, placement, .. }: &Placed) {
        if placement.groups().any(|group| state.layout.is_member(group, self.name())) {
            queue.keep_copy(true);
        } else if placement.site != Site::Node(self.name().into()) && state.layout.node(self.name()).is_some() {
            queue.assume(Role::Idle);
            queue.keep_copy(false);
        }
    }
}

impl State {
    /// Whether the queue has the mark of a deletion that this node does not run under `by`.
    pub fn has_foreign_mark(&self, Placed { queue, placement, .. }: &Placed, by: u64) -> bool {
        placement.deletion_mark.is_some_and(|mark| self.deletions.get(&queue.id) != Some(&Deletion { mark, by }))
    }
}
