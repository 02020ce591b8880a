//! Notices a message that comes back again and again, also in a queue that counts no deliveries.

use std::sync::Arc;

use super::{InFlight, Queue};
use crate::events::Actor;
use crate::journal::LaneId;
use crate::message::Millis;
use crate::queue::Settlement;

const CANDIDATES: usize = 8;
/// A message that has not come back for this many milliseconds is forgotten.
const FORGOTTEN_AFTER: u64 = 60_000;

#[derive(Clone)]
pub struct Repeat {
    lane: LaneId,
    id: u64,
    /// How often this node's clients have given it back.
    pub count: u64,
    pub last: Millis,
    /// The tag of the last consumer, and its connection. `None` after a get.
    pub consumer: Option<(String, Option<Arc<Actor>>)>,
}

#[derive(Default)]
pub struct Repeats(Vec<Repeat>);

impl Repeats {
    /// Returns whether any candidate is left.
    pub(super) fn note(&mut self, now: Millis, held: &InFlight, settlement: Settlement) -> bool {
        let is_meant = |one: &Repeat| one.lane == held.span.lane && held.span.ids.contains(&one.id);
        let is_back = matches!(settlement, Settlement::Requeue | Settlement::Return);
        let is_gone = !is_back && settlement != Settlement::Unseen;
        self.0.retain(|one| now < one.last.plus(FORGOTTEN_AFTER) && !(is_gone && is_meant(one)));
        if is_back && !self.0.iter().any(is_meant) {
            // The newest of those with the lowest count makes room, so that the others get the time to come back.
            if self.0.len() == CANDIDATES {
                let least = (0..CANDIDATES).rev().min_by_key(|&index| self.0[index].count);
                least.into_iter().for_each(|index| drop(self.0.remove(index)));
            }
            self.0.push(Repeat { lane: held.span.lane, id: held.span.ids.start, count: 0, last: now, consumer: None });
        }
        for one in self.0.iter_mut().filter(|one| is_back && is_meant(one)) {
            (one.count, one.last) = (one.count + 1, now);
            if one.count > 1 {
                one.consumer = held.consumer.as_ref().map(|one| (one.spec.tag.clone(), one.spec.actor.clone()));
            }
        }
        !self.0.is_empty()
    }
}

impl Queue {
    /// The message that this node's clients have lately given back most often.
    pub fn worst_repeat(&self) -> Option<Repeat> {
        self.state.lock().repeats.as_ref()?.0.iter().max_by_key(|one| one.count).cloned()
    }
}
