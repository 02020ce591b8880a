//! What a session has sent at QoS 0. A durable queue brings such a message again if its ack is lost with a node.
//!
//! The queue's redelivered flag is not enough, since a new leader sets it on a whole backlog that nobody has seen.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::broker::Broker;
use crate::journal::LaneId;
use crate::message::{Entry, Millis, StoredTime};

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
    /// When a connection was last found to have ended without saving its runs.
    lost_at: Option<StoredTime>,
    /// The other node that the session was last taken from, and when. Its connection counts as lost only while that
    /// node cannot be reached. Otherwise it has acked all that it sent.
    taken_from: Option<(String, StoredTime)>,
}

impl AtMostOnce {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.lost_at.is_none() && self.taken_from.is_none()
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

    /// The session's last connection, on `node`, has not saved what it sent.
    pub fn note_unsaved_end(&mut self, broker: &Broker, node: &str) {
        let now = StoredTime(Millis::now());
        if broker.reaches_other_node(node) {
            self.taken_from = Some((node.into(), now));
        } else {
            self.lost_at = Some(now);
        }
    }

    /// For a message that its queue has flagged as redelivered.
    #[cold]
    pub fn may_have_sent(&self, broker: &Broker, lane: Lane, entry: &Entry<'_>) -> bool {
        let (id, stamp) = (entry.id(), entry.stamp());
        let is_before = |StoredTime(time): StoredTime| stamp.time() <= time;
        self.runs.iter().any(|run| run.lane == lane && run.ids.contains(&id) && stamp.0 <= run.last_stamp)
            || self.lost_at.is_some_and(is_before)
            || self.taken_from.as_ref().is_some_and(|(node, at)| is_before(*at) && !broker.reaches_other_node(node))
    }
}
