//! The steps of a [restore](super::restore) in the definitions' log, and what each does to a queue's placement.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::layout::{Layout, Origin, Placement, RestoreMark, Site};
use super::proxy::PlacementId;
use crate::broker::{Change, Queue};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RestoreStep {
    /// Declares a queue or a delayed exchange. A queue that is new has the mark before anybody can publish to it.
    Declare {
        change: Box<Change>,
        origin: Origin,
    },
    /// Marks the queues with these creation ids, whether or not another restore has marked them.
    Hold {
        node: String,
        queues: BTreeSet<PlacementId>,
    },
    /// Empties the marked queues, and places them as their policies now ask.
    Empty {
        origin: Origin,
    },
    /// Removes the marks, if all of this many queues still have them.
    Complete {
        queues: usize,
    },
    Abort,
}

impl Placement {
    pub fn is_marked_by(&self, restore: u64) -> bool {
        self.restore.as_ref().is_some_and(|mark| mark.id == restore)
    }

    /// Whether all that it holds has come from a restore that has not completed.
    pub fn is_being_filled(&self) -> bool {
        self.restore.as_ref().is_some_and(|mark| mark.is_filling)
    }

    /// Whether it waits for a restore through that node, and another could serve it. One that is on that node itself
    /// keeps its mark, by which the next restore knows that no client has used it.
    pub fn waits_for_restore_by(&self, node: &str) -> bool {
        self.restore.as_ref().is_some_and(|mark| mark.node == node) && self.site != Site::Node(node.into())
    }

    /// Under a restore's mark, only a move that has begun goes on.
    pub fn may_move(&self) -> bool {
        self.restore.is_none() || self.moving.is_some()
    }

    pub fn held(self, id: u64, node: &str) -> Self {
        Self { restore: Some(RestoreMark { id, node: node.into(), is_filling: self.is_being_filled() }), ..self }
    }

    /// Under a new placement id, so that records that are still on their way are dropped.
    pub fn emptied(self, layout: &mut Layout) -> Self {
        let restore = self.restore.map(|mark| RestoreMark { is_filling: true, ..mark });
        Self { placement_id: layout.new_number(), generation: self.generation + 1, moving: None, restore, ..self }
    }

    /// Without the mark, and without whatever the restore has put in.
    pub fn aborted(self, layout: &mut Layout) -> Self {
        Self { restore: None, ..if self.is_being_filled() { self.emptied(layout) } else { self } }
    }

    /// Whether an empty queue may stay where it is, to be filled through `origin`.
    pub fn suits(&self, queue: &Queue, layout: &Layout, origin: &Origin) -> bool {
        match (&self.site, queue.replicas()) {
            (Site::Node(home), wanted) => wanted.is_none() && !origin.unreachable.contains(home),
            (Site::Group(group), Some(wanted)) => {
                layout.groups.get(group).is_some_and(|group| group.replicas == wanted)
            }
            (Site::Group(_), None) => true,
        }
    }
}
