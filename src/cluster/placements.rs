//! Each queue's placement, and what follows from it for this node: its role, and where its proxy goes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use dashmap::DashMap;

use super::layout::{GroupId, NodeId, Placement, Site};
use super::member::{Member, State};
use crate::broker::remote::{Location, PlacementId, Role};
use crate::broker::{Broker, MetadataWrite, Queue};
use crate::journal::Id;

const KEY_PREFIX: &str = "queue/";

#[derive(Clone)]
pub struct Placed {
    pub queue: Arc<Queue>,
    pub placement: Placement,
    /// The incarnation or leader epoch that has stopped serving it, to finish its move.
    pub fenced_by: Option<u64>,
}

/// The queues by placement id, for traffic, which must not wait for the member's state. A queue that is moving has two.
#[derive(Clone, Default)]
pub struct QueueIndex(Arc<DashMap<PlacementId, Arc<Queue>, foldhash::fast::RandomState>>);

impl QueueIndex {
    pub fn get(&self, placement_id: PlacementId) -> Option<Arc<Queue>> {
        self.with(placement_id, Arc::clone)
    }

    /// The queue keeps this placement id until `work` returns, so it cannot move away and be cleared meanwhile.
    pub fn with<T>(&self, placement_id: PlacementId, work: impl FnOnce(&Arc<Queue>) -> T) -> Option<T> {
        self.0.get(&placement_id).map(|queue| work(&queue))
    }
}

#[derive(Default)]
pub struct PlacementTable {
    /// By the queue's id on this node.
    placed: BTreeMap<Id, Placed>,
    pub index: QueueIndex,
    loads: BTreeMap<GroupId, usize>,
    marked: BTreeSet<Id>,
}

pub fn metadata_key(queue: &Queue) -> String {
    format!("{KEY_PREFIX}{}", queue.id)
}

impl Placement {
    /// Its placement id in that group, if it is there or is moving there.
    pub fn id_in(&self, group: GroupId) -> Option<PlacementId> {
        let moving = self.moving.filter(|moving| moving.group == group).map(|moving| moving.placement_id);
        (self.site == Site::Group(group)).then_some(self.placement_id).or(moving)
    }

    pub fn placement_ids(&self) -> impl Iterator<Item = PlacementId> + use<> {
        self.moving.map(|moving| moving.placement_id).into_iter().chain([self.placement_id])
    }

    fn groups(&self) -> impl Iterator<Item = GroupId> + use<> {
        let own = if let Site::Group(group) = self.site { Some(group) } else { None };
        self.moving.map(|moving| moving.group).into_iter().chain(own)
    }
}

impl PlacementTable {
    /// A crash may have come between a queue and its note. The edit is then applied again, and mends that.
    pub fn restore(broker: &Broker) -> io::Result<Self> {
        let (mut placements, mut orphans) =
            (Self::default(), foldhash::HashSet::from_iter(broker.metadata_keys(KEY_PREFIX)));
        for queue in broker.vhosts().iter().flat_map(|vhost| vhost.queues()) {
            if let Some(placement) = broker.metadata(&metadata_key(&queue))? {
                orphans.remove(&metadata_key(&queue));
                placements.place(queue, placement);
            }
        }
        broker.write_metadata(orphans.into_iter().map(MetadataWrite::removal));
        Ok(placements)
    }

    pub fn all(&self) -> impl Iterator<Item = &Placed> {
        self.placed.values()
    }

    /// Those with a deletion mark.
    pub fn marked(&self) -> impl Iterator<Item = &Placed> {
        self.marked.iter().filter_map(|id| self.placed.get(id))
    }

    pub fn of(&self, queue: &Queue) -> Option<&Placed> {
        self.placed.get(&queue.id)
    }

    pub fn find(&self, placement_id: PlacementId) -> Option<&Placed> {
        self.placed.get(&self.index.with(placement_id, |queue| queue.id)?)
    }

    /// How many queues the group has.
    pub fn load(&self, group: GroupId) -> usize {
        self.loads.get(&group).copied().unwrap_or(0)
    }

    /// Returns the note that makes it last.
    pub fn place(&mut self, queue: Arc<Queue>, placement: Placement) -> MetadataWrite {
        let fenced_by = self
            .of(&queue)
            .filter(|old| old.placement.placement_id == placement.placement_id)
            .and_then(|old| old.fenced_by);
        // An id that stays must never be missing from the index, or records for it would be dropped.
        self.remove_except(&queue, |old| placement.placement_ids().any(|new| new == old));
        placement.placement_ids().for_each(|placement_id| _ = self.index.0.insert(placement_id, queue.clone()));
        placement.groups().for_each(|group| *self.loads.entry(group).or_default() += 1);
        self.marked.extend(placement.deletion_mark.map(|_| queue.id));
        let note = MetadataWrite::new(metadata_key(&queue), &placement);
        self.placed.insert(queue.id, Placed { queue, placement, fenced_by });
        note
    }

    pub fn remove(&mut self, queue: &Queue) -> MetadataWrite {
        self.remove_except(queue, |_| false);
        MetadataWrite::removal(metadata_key(queue))
    }

    fn remove_except(&mut self, queue: &Queue, stays: impl Fn(PlacementId) -> bool) {
        if let Some(Placed { placement, .. }) = self.placed.remove(&queue.id) {
            placement.placement_ids().filter(|&id| !stays(id)).for_each(|id| _ = self.index.0.remove(&id));
            placement.groups().for_each(|group| _ = self.loads.entry(group).and_modify(|load| *load -= 1));
        }
        self.marked.remove(&queue.id);
    }

    pub fn fence(&mut self, queue: &Queue, by: u64) {
        self.placed.entry(queue.id).and_modify(|placed| placed.fenced_by = Some(by));
    }
}

impl Member {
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
                && placement.moving.is_none_or(|moving| moving.by == token)
                && !state.has_foreign_mark(placed, token)
        };
        queue.assume(self.authority(state, placement).filter(may_serve).map_or(Role::Idle, |(_, role)| role));
        queue.redirect(self.location(state, placement));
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
