//! A store's messages as records, for a replica that is behind or a queue that moves. The queue keeps running, so the
//! copy may be ahead of the moment at which it began. Records can be applied twice, so that does no harm.

use std::task::{Context, Poll};

use serde::{Deserialize, Serialize};

use super::{LaneId, Lanes, Read, Record, packed};

/// For each lane, the id before which a copy has all that it needs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cursors(Vec<(LaneId, u64)>);

impl Cursors {
    pub fn of(&self, lane: LaneId) -> u64 {
        self.0.iter().find(|(other, _)| *other == lane).map_or(0, |&(_, next)| next)
    }

    pub fn set(&mut self, lane: LaneId, next: u64) {
        self.0.retain(|(other, _)| *other != lane);
        self.0.push((lane, next));
    }

    /// In each lane, whichever has come less far.
    pub fn min(&self, other: &Self) -> Self {
        Self(self.0.iter().map(|&(lane, next)| (lane, next.min(other.of(lane)))).collect())
    }
}

impl Lanes<'_> {
    /// Where these lanes end.
    pub fn cursors(&mut self) -> Cursors {
        Cursors(self.summaries().map(|lane| (lane.id, lane.next)).collect())
    }

    /// The next run of live messages between `from` and `until`, if there is one.
    pub fn copy_page(
        &mut self,
        from: &mut Cursors,
        until: &Cursors,
        context: &mut Context<'_>,
    ) -> Poll<Option<Record>> {
        for &(lane, end) in &until.0 {
            while let Some(ids) = { self.summary(lane).live.within(from.of(lane)..end).next() } {
                match self.read(lane, ids.start) {
                    Read::Loading => {
                        self.wake_on_load(context.waker());
                        return Poll::Pending;
                    }
                    Read::GoneUntil(next) => from.set(lane, next.max(ids.start + 1)),
                    Read::Page(page) => {
                        let run = page.run_within(ids.clone());
                        let (end, size) = run.fold((ids.start + 1, 0), |(_, size), one| (one.end(), size + one.span()));
                        from.set(lane, end);
                        if size > 0 {
                            let (queue, entries) = (self.queue_store.id, page.slice(0..size));
                            return Poll::Ready(Some(Record::Enqueue { queue, lane, entries }));
                        }
                    }
                }
            }
        }
        Poll::Ready(None)
    }

    /// Says which messages are gone among those that a copy with these cursors has been given.
    pub fn copy_settlements(&mut self, theirs: &Cursors) -> Vec<Record> {
        let (queue, mut records) = (self.queue_store.id, Vec::new());
        for summary in self.summaries() {
            let lane = summary.id;
            for ids in summary.live.gaps(0..summary.next.min(theirs.of(lane))) {
                packed::push(&mut records, Record::Settle { queue, lane, ids, bytes: Record::UNKNOWN_SIZE });
            }
        }
        records
    }

    /// Ends a copy that has reached `until`: says which messages are gone, and how often the others have come back.
    pub fn copy_rest(&mut self, until: &Cursors) -> Vec<Record> {
        let (queue, mut records) = (self.queue_store.id, Vec::new());
        for &(lane, next) in &until.0 {
            let summary = self.summary(lane);
            records.push(Record::Skip { queue, lane, next });
            let gone =
                summary.live.gaps(0..next).map(|ids| Record::Settle { queue, lane, ids, bytes: Record::UNKNOWN_SIZE });
            let returned = summary.returns.iter().map(|(ids, returns)| Record::Return { queue, lane, ids, returns });
            gone.chain(returned).for_each(|record| packed::push(&mut records, record));
        }
        records
    }
}
