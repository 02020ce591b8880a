//! What a queue keeps for a rewind.

use std::sync::Arc;

use super::queries::{Query, Response, unanswered};
use super::{Locked, Queue};
use crate::exception::Exception;
use crate::queue::KeptMark;

/// About what a message takes on disk beside its body.
const OVERHEAD: u64 = 64;

impl Queue {
    /// In milliseconds.
    pub fn rewind_window(&self) -> Option<u64> {
        self.state.lock().rules.settings().rewind_window
    }

    /// About how many bytes this node keeps, whether or not it serves the queue.
    pub(in crate::broker) fn kept_on_disk(&self) -> u64 {
        if self.rewind_window().is_none() {
            return 0;
        }
        let measured = self.store.lock().summaries().map(KeptMark::measure).collect::<Vec<_>>();
        measured.into_iter().map(|(count, bytes)| bytes + count * OVERHEAD).sum()
    }

    /// Lets go of the older half of what is kept, and returns how many messages those were.
    pub(in crate::broker) async fn give_way(self: &Arc<Self>) -> Result<u64, Exception> {
        match self.ask_and_wait(Query::GiveWay).await? {
            None => Ok(self.give_way_here()),
            Some(Response::Messages(Some(count))) => Ok(count),
            Some(_) => Err(unanswered()),
        }
    }

    pub(crate) fn give_way_here(self: &Arc<Self>) -> u64 {
        self.run(|Locked { state, turn, .. }| state.rules.work_mut().map_or(0, |rules| rules.give_way(&mut turn.lanes)))
    }
}
