//! What a session has sent at QoS 0. A durable queue brings such a message again if its ack is lost with a node.
//!
//! The queue's redelivered flag is not enough, since a new leader sets it on a whole backlog that nobody has seen.
//! What a connection had not saved when its own node failed is sent again, since it may be a confirmed message.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::journal::LaneId;
use crate::message::Entry;

/// Messages at a higher QoS or for other members of a share end a run, so this is three full windows of the default size.
const MAX_RUNS: usize = 384;

/// A lane of one of the session's queues.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Lane(u32, LaneId);

impl Lane {
    pub fn new(queue: &str, lane: LaneId) -> Self {
        Self(crc32fast::hash(queue.as_bytes()), lane)
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Run {
    lane: Lane,
    ids: Range<u64>,
    /// A later message with one of these ids, as in a queue that was declared again, has a higher stamp.
    last_stamp: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AtMostOnce {
    /// The one that has grown last is at the back.
    runs: VecDeque<Run>,
}

impl AtMostOnce {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    #[inline]
    pub fn note_sent(&mut self, lane: Lane, entry: &Entry<'_>) {
        let (id, last_stamp) = (entry.id(), entry.stamp().0);
        let place = self.runs.iter().rposition(|run| run.lane == lane).filter(|&place| self.runs[place].ids.end == id);
        let start = place.and_then(|place| self.runs.remove(place)).map_or(id, |run| run.ids.start);
        if self.runs.len() >= MAX_RUNS {
            self.runs.pop_front();
        }
        self.runs.push_back(Run { lane, ids: start..id + 1, last_stamp });
    }

    /// For a message that its queue has flagged as redelivered.
    #[cold]
    pub fn has_sent(&self, lane: Lane, entry: &Entry<'_>) -> bool {
        self.runs
            .iter()
            .any(|run| run.lane == lane && run.ids.contains(&entry.id()) && entry.stamp().0 <= run.last_stamp)
    }
}
