//! A store as it was at one moment, to be read at leisure. Pages never change and segments only grow, so that takes no
//! more than sharing the pages that are not written yet, and keeping the segments from being deleted.

use std::io;
use std::sync::Arc;

use super::engine::Engine;
use super::format::Id;
use super::ids::IdSet;
use super::lane::LaneId;
use super::lanes::Lanes;
use super::pages;
use super::record::Record;
use super::segment::{self, Segment};
use crate::message::Entries;

pub struct Pinned {
    engine: Arc<Engine>,
    queue: Id,
    lanes: Vec<Lane>,
    /// What follows the messages: where each lane ends, and which messages have come back.
    rest: Vec<Record>,
}

struct Lane {
    id: LaneId,
    live: IdSet,
    segments: Vec<Segment>,
    unwritten: Vec<Entries>,
}

impl Pinned {
    pub(super) fn new(engine: &Arc<Engine>, store: &mut Lanes<'_>) -> Self {
        let ends = store.cursors();
        let rest = store.copy_rest(&ends);
        let lanes = store.contents.lanes.iter_mut().filter(|lane| !lane.summary.live.is_empty()).map(|lane| Lane {
            id: lane.summary.id,
            live: lane.summary.live.clone(),
            segments: lane.segments.clone().into(),
            unwritten: lane.unwritten(),
        });
        let pinned = Self { engine: engine.clone(), queue: store.queue_store.id, lanes: lanes.collect(), rest };
        let pins = &mut *engine.pins.lock();
        pinned.segments().for_each(|number| *pins.entry(number).or_default() += 1);
        pinned
    }

    fn segments(&self) -> impl Iterator<Item = u64> {
        self.lanes.iter().flat_map(|lane| &lane.segments).map(|segment| segment.number)
    }

    pub fn messages(&self) -> u64 {
        self.lanes.iter().filter(|lane| lane.id.holds_messages()).map(|lane| lane.live.len()).sum()
    }

    /// How many of its messages have a count of returns that is `chosen`.
    pub fn messages_with(&self, chosen: impl Fn(u32) -> bool) -> u64 {
        let count = |record| {
            let Record::Return { lane, ids, returns, .. } = record else { return None };
            let lane =
                self.lanes.iter().find(|one| one.id == lane && lane.holds_messages() && chosen(returns.count))?;
            Some(lane.live.within(ids).map(|run| run.end - run.start).sum::<u64>())
        };
        self.rest.iter().cloned().flat_map(Record::unpack).filter_map(count).sum()
    }

    /// Hands `each` the records that fill an empty store alike. It blocks.
    pub fn read(&self, mut each: impl FnMut(&Record) -> io::Result<()>) -> io::Result<()> {
        for lane in &self.lanes {
            let mut copy = |page: &Entries| {
                let record = |entries| Record::Enqueue { queue: self.queue, lane: lane.id, entries };
                live_runs(page, &lane.live).into_iter().try_for_each(|entries| each(&record(entries)))
            };
            for segment in &lane.segments {
                let missing = pages::read_all(&self.engine, segment, &lane.live, &mut copy)?;
                if !missing.ids.is_empty() {
                    let (file, lost) = (segment::name(missing.segment), missing.ids.len());
                    return Err(io::Error::other(format!("segments/{file} is damaged, and lacks {lost} messages")));
                }
            }
            lane.unwritten.iter().try_for_each(copy)?;
        }
        let rest = self.rest.iter().cloned().flat_map(Record::unpack);
        rest.filter(|record| !matches!(record, Record::Settle { .. })).try_for_each(|record| each(&record))
    }
}

/// The ids in a record have no gaps.
fn live_runs(page: &Entries, live: &IdSet) -> Vec<Entries> {
    let (mut runs, mut offset, mut next) = (Vec::<std::ops::Range<usize>>::new(), 0, 0);
    for entry in page.iter() {
        if live.contains(entry.id()) {
            let start = runs.pop_if(|_| entry.id() == next).map_or(offset, |run| run.start);
            runs.push(start..offset + entry.span());
            next = entry.end();
        }
        offset += entry.span();
    }
    runs.into_iter().map(|run| page.slice(run)).collect()
}

impl Drop for Pinned {
    fn drop(&mut self) {
        for number in self.segments() {
            let pins = &mut *self.engine.pins.lock();
            if let Some(others @ 1..) = pins.remove(&number).map(|count| count - 1) {
                pins.insert(number, others);
            }
            // It may have been settled meanwhile.
            self.engine.collect_soon();
        }
    }
}
