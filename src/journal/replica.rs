//! Lanes that are filled by records from other nodes.
//!
//! Such a record is safe in a replicated log already, so it is applied without being logged. Before that log lets go of
//! it, it is materialised: logged here if its messages are still wanted. So one that is consumed promptly is written once.
//! Ids come with the records, and applying one twice does nothing.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::bodies::address;
use super::lane::LaneId;
use super::lanes::Lanes;
use super::queue_store::{Mark, Unmaterialised};
use super::record::Record;
use super::store::Store;
use crate::message::{Entries, Entry};

impl Lanes<'_> {
    /// From here on, damage to these messages is remembered: see [`Journal::is_damaged`].
    pub fn set_replica(&mut self) {
        self.contents.replica = true;
    }

    /// The settlements and returns that have yet to be logged. After damage they may be losses, and are kept back.
    pub fn changes(&self) -> &[Record] {
        if self.engine.damaged.load(Relaxed) { &[] } else { &self.records }
    }

    /// Applies a record, whichever queue it names, and shows `added` each message that is new.
    pub fn apply(&mut self, record: Record, mut added: impl FnMut(LaneId, &Entry<'_>)) {
        match record {
            Record::Enqueue { lane: id, entries, .. } => {
                let lane = self.contents.lane_or_new(id);
                let (known, mut coming) = (lane.summary.next, entries.size());
                let first = entries.iter().next().map_or(known, |first| first.id());
                for entry in entries.iter().filter(|entry| entry.id() >= known) {
                    lane.skip_to(entry.id());
                    lane.restore(&entry, coming);
                    coming = coming.saturating_sub(entry.size());
                    added(id, &entry);
                }
                let (next, stamp) = (lane.summary.next, lane.summary.last_stamp);
                self.contents.last_stamp = self.contents.last_stamp.max(stamp);
                if next > known {
                    self.defer_logging(id, first..next, Some(entries));
                }
            }
            Record::Skip { lane, next, .. } => {
                let skipped = self.contents.lane_or_new(lane).skip_to(next);
                self.defer_logging(lane, skipped, None);
            }
            Record::Settle { lane, ids, bytes, .. } => self.settle(lane, ids, bytes),
            Record::Return { lane, ids, returns, .. } => self.set_returns(lane, ids, returns),
            Record::Packed { .. } => record.unpack().for_each(|record| self.apply_without_messages(record)),
            Record::Define { .. } | Record::Undefine { .. } | Record::Clear { .. } => {}
        }
    }

    fn apply_without_messages(&mut self, record: Record) {
        self.apply(record, |_, _| {});
    }

    fn defer_logging(&mut self, lane: LaneId, ids: Range<u64>, entries: Option<Entries>) {
        if lane.durable() && !ids.is_empty() && !self.contents.discarded {
            let mark = Mark(self.engine.applied.fetch_add(1, Relaxed));
            self.contents.unmaterialised.push_back(Unmaterialised { mark, lane, ids, entries });
            self.mark_dirty();
        }
    }

    /// Logs what was applied before `mark`. Returns whether anything later is left.
    pub fn materialise(&mut self, mark: Mark) -> bool {
        while let Some(oldest) = self.contents.unmaterialised.pop_front_if(|oldest| oldest.mark < mark) {
            self.materialise_one(oldest);
        }
        let left = &mut self.contents.unmaterialised;
        left.shrink_to(2 * left.len());
        !left.is_empty()
    }

    /// The messages that materialising up to `mark` would log.
    fn live_before(&mut self, mark: Mark) -> impl Iterator<Item = &Entries> {
        self.contents.lanes.iter_mut().for_each(|lane| lane.list());
        let contents = &*self.contents;
        let is_live = move |one: &&Unmaterialised| {
            let found = contents.lanes.binary_search_by_key(&one.lane, |lane| lane.summary.id);
            found.is_ok_and(|index| contents.lanes[index].summary.live.overlaps(one.ids.clone()))
        };
        contents
            .unmaterialised
            .iter()
            .take_while(move |one| one.mark < mark)
            .filter(is_live)
            .flat_map(|one| &one.entries)
    }

    fn materialise_one(&mut self, Unmaterialised { lane, ids, entries, .. }: Unmaterialised) {
        let (queue, wanted) = (self.queue_store.id, entries.filter(|_| self.summary(lane).live.overlaps(ids.clone())));
        self.records.pop_if(|last| matches!(last, Record::Skip { lane: same, .. } if *same == lane));
        self.records.push(Record::Skip { queue, lane, next: if wanted.is_some() { ids.start } else { ids.end } });
        let Some(entries) = wanted else { return };
        // Their settlements and returns so far were logged before this enqueue, so a replay needs them again after it.
        let (summary, mut gone) = (self.summary(lane), Vec::<(Range<u64>, u64)>::new());
        if summary.live.count_within(ids.clone()) < ids.end - ids.start {
            for entry in entries.iter().filter(|entry| !summary.live.contains(entry.id())) {
                let (start, bytes) = gone
                    .pop_if(|(run, _)| run.end == entry.id())
                    .map_or((entry.id(), 0), |(run, sum)| (run.start, sum));
                gone.push((start..entry.end(), bytes + u64::from(entry.body_size())));
            }
        }
        let returns = summary.returns.overlapping(&ids).map(|(run, returns)| Record::Return {
            queue,
            lane,
            ids: run.start.max(ids.start)..run.end.min(ids.end),
            returns,
        });
        let since: Vec<_> =
            gone.into_iter().map(|(ids, bytes)| Record::Settle { queue, lane, ids, bytes }).chain(returns).collect();
        self.records.push(Record::Enqueue { queue, lane, entries });
        self.records.extend(since);
    }

    /// Drops the lanes themselves. The queue store's `writing` lock must be held, unless nothing else runs yet.
    pub(super) fn drop_lanes(&mut self) {
        let lanes = std::mem::take(&mut self.contents.lanes);
        self.contents.unmaterialised.clear();
        self.mark_dirty();
        let segments = lanes.iter().flat_map(|lane| &lane.segments).map(|segment| segment.number);
        self.engine.changes.lock().replaced.extend(segments);
        self.engine.collect_soon();
    }
}

impl Store {
    /// Materialises several stores in one append, so that a body that they share is logged once. They must be in order
    /// of id. Returns whether each has anything later left, or `None` if the disk has no room and nothing was done.
    pub fn materialise_all(stores: &[&Self], mark: Mark) -> Option<Vec<bool>> {
        let mut locked: Vec<_> = stores.iter().map(|store| store.lock()).collect();
        let (mut bytes, mut bodies, mut has_repeats) = (0, foldhash::HashSet::default(), false);
        for lanes in &mut locked {
            for entries in lanes.live_before(mark) {
                let repeated = entries.large_body().filter(|body| !bodies.insert(address(body)));
                bytes += entries.size() - repeated.map_or(0, |body| body.len());
                has_repeats |= repeated.is_some();
            }
        }
        let _claim = match stores.first() {
            Some(store) if bytes > 0 => Some(store.claim(bytes)?),
            _ => None,
        };
        let left = locked.iter_mut().map(|lanes| lanes.materialise(mark)).collect();
        Lanes::append_records(&mut locked, has_repeats);
        Some(left)
    }

    /// Forgets the messages and their ids too, so that the store can be filled again from the start. It may block.
    pub fn clear(&self) {
        let _writing = self.queue_store.writing.lock();
        let mut lanes = self.lock();
        if lanes.summaries().any(|lane| lane.next > 0) {
            lanes.drop_lanes();
            lanes.records.push(Record::Clear { queue: self.queue_store.id });
        }
    }
}
