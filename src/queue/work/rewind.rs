//! How messages leave a queue that may keep them for a rewind.

use super::WorkQueue;
use crate::journal::{LaneId, Lanes};
use crate::message::Entry;
use crate::queue::consumers::Consumer;
use crate::queue::kept::{Departure, Kept};
use crate::queue::span::Span;
use crate::queue::turn::Turn;

impl<C: Consumer> WorkQueue<C> {
    /// For messages that are no longer the queue's.
    #[inline]
    pub(super) fn keep_or_settle(&mut self, turn: &mut Turn<'_, C>, span: Span, how: Departure) {
        match self.common.settings.rewind_window {
            None => span.settle(&mut turn.lanes),
            Some(window) => self.kept.get_or_insert_default().add(&mut turn.lanes, span, how, turn.now, window),
        }
    }

    #[cold]
    pub(super) fn release_kept(&mut self, turn: &mut Turn<'_, C>) {
        if let Some(kept) = self.kept.as_mut().filter(|kept| kept.next_release <= turn.now) {
            kept.release_old(&mut turn.lanes, turn.now, self.common.settings.rewind_window);
        }
        self.kept.iter_mut().for_each(|kept| kept.lanes.retain(|lane| !lane.ids.is_empty() || lane.is_guessed));
        self.kept.take_if(|kept| kept.lanes.is_empty());
    }

    /// Lets go of the older half of what is kept, and returns how many messages those were.
    pub fn give_way(&mut self, lanes: &mut Lanes<'_>) -> u64 {
        self.kept.as_mut().map_or(0, |kept| kept.release_half(lanes))
    }

    /// Takes a kept message out, and counts it as unacknowledged. Returns whether it was there.
    pub fn take_out_kept(&mut self, lane: LaneId, entry: &Entry<'_>) -> bool {
        let found = self.kept.as_mut().is_some_and(|kept| kept.take_out(&Span::of(lane, entry)));
        self.common.unacked += u64::from(found);
        found
    }

    /// For messages that an operator has taken out to delete them.
    pub fn delete_taken(&mut self, turn: &mut Turn<'_, C>, span: Span) {
        self.common.unacked = self.common.unacked.saturating_sub(span.count());
        self.remove(turn, span, Departure::ByOperator);
    }

    pub fn kept(&self) -> Option<&Kept> {
        self.kept.as_deref()
    }
}
