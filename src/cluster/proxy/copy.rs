//! A queue's messages, encoded for another placement id or another node.

use std::future::poll_fn;

use super::{Chunk, PlacementId};
use crate::broker::Queue;
pub use crate::journal::Cursors;
use crate::journal::Record;

impl Queue {
    /// Where this node's copy ends.
    pub fn cursors(&self) -> Cursors {
        self.store.lock().cursors()
    }

    /// Adds a page of the live messages between `from` and `until` to `out`. Returns false if there are no more.
    pub async fn copy_page(
        &self,
        placement_id: PlacementId,
        (from, until): (&mut Cursors, &Cursors),
        out: &mut Chunk,
    ) -> bool {
        let record = self.next_page(from, until).await;
        record.inspect(|record| out.add(placement_id, record, |body| self.store.is_shared(body))).is_some()
    }

    /// The next page of the live messages between `from` and `until`.
    pub async fn next_page(&self, from: &mut Cursors, until: &Cursors) -> Option<Record> {
        poll_fn(|context| self.store.lock().copy_page(from, until, context)).await
    }

    /// Adds the settlements of the messages that a copy which ends at `theirs` may still have.
    pub fn copy_settlements(&self, placement_id: PlacementId, theirs: &Cursors, out: &mut Chunk) {
        let records = self.store.lock().copy_settlements(theirs);
        records.iter().for_each(|record| record.encode_as(placement_id, &mut out.records));
    }

    /// Ends a copy that has reached `until`.
    pub fn copy_rest(&self, placement_id: PlacementId, until: &Cursors, out: &mut Chunk) {
        self.store.lock().copy_rest(until).iter().for_each(|record| record.encode_as(placement_id, &mut out.records));
    }
}
