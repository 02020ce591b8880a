//! The placement table: where each queue is served.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use dashmap::DashMap;

use super::layout::{GroupId, Placement, Site};
use super::proxy::PlacementId;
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

/// A conditional deletion that this node runs.
#[derive(Clone, Copy, PartialEq)]
pub struct Deletion {
    pub mark: u64,
    /// The incarnation or leader epoch under which this node serves the queue.
    pub by: u64,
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

    pub fn groups(&self) -> impl Iterator<Item = GroupId> + use<> {
        let own = if let Site::Group(group) = self.site { Some(group) } else { None };
        self.moving.map(|moving| moving.group).into_iter().chain(own)
    }
}

impl PlacementTable {
    /// A crash may have come between a queue's definition and its placement. The command is then applied again.
    pub fn restore(broker: &Broker) -> io::Result<Self> {
        let (mut placements, mut orphans) = (Self::default(), BTreeSet::from_iter(broker.metadata_keys(KEY_PREFIX)));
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

    /// The queues that have a deletion mark.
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

    /// Returns the metadata write that persists this placement.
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
        let write = MetadataWrite::new(metadata_key(&queue), &placement);
        self.placed.insert(queue.id, Placed { queue, placement, fenced_by });
        write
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
