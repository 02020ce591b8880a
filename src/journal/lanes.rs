//! A queue's store while it is locked. Every change to a durable lane becomes a record in the log.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;

use parking_lot::MutexGuard;

use super::engine::Engine;
use super::ids::Returns;
use super::lane::{Lane, LaneId, LaneSummary, Read};
use super::log::Position;
use super::queue_store::{Contents, QueueStore};
use super::record::Record;
use super::{packed, segment};
use crate::message::{Entries, Entry, Millis, Stamp};

impl QueueStore {
    pub fn lock<'a>(self: &'a Arc<Self>, engine: &'a Engine) -> Lanes<'a> {
        Lanes { engine, queue_store: self, contents: self.contents.lock(), records: Vec::new() }
    }
}

/// A locked store. Its records go to the log before the lock is let go, which keeps them in order.
pub struct Lanes<'a> {
    pub(super) engine: &'a Engine,
    pub(super) queue_store: &'a Arc<QueueStore>,
    pub(super) contents: MutexGuard<'a, Contents>,
    /// Records other than enqueues, which wait in their lanes.
    pub(super) records: Vec<Record>,
}

/// Adds messages that arrive together to one lane.
pub struct Appender<'a> {
    lane: &'a mut Lane,
    last_stamp: &'a mut Stamp,
    now: Millis,
}

impl Appender<'_> {
    #[inline]
    pub fn next_id(&self) -> u64 {
        self.lane.summary.next
    }

    #[inline(always)]
    pub fn append(&mut self, entry: &Entry<'_>, coming: usize) {
        *self.last_stamp = self.last_stamp.next(self.now);
        self.lane.append(entry, *self.last_stamp, coming);
    }
}

impl Lanes<'_> {
    pub fn summaries(&mut self) -> impl Iterator<Item = &LaneSummary> {
        self.contents.lanes.iter_mut().map(|lane| {
            lane.list();
            &lane.summary
        })
    }

    pub fn summary(&mut self, lane: LaneId) -> &LaneSummary {
        let lane = self.contents.lane_or_new(lane);
        lane.list();
        &lane.summary
    }

    /// Adds a message and returns its id. `coming` is how many bytes may follow at once, this entry included.
    #[inline]
    pub fn append(&mut self, lane: LaneId, entry: &Entry<'_>, now: Millis, coming: usize) -> u64 {
        let mut appender = self.appender(lane, now);
        let id = appender.next_id();
        appender.append(entry, coming);
        id
    }

    #[inline]
    pub fn appender(&mut self, lane: LaneId, now: Millis) -> Appender<'_> {
        let index = self.contents.index_or_new(lane);
        let Contents { lanes, last_stamp, .. } = &mut *self.contents;
        Appender { lane: &mut lanes[index], last_stamp, now }
    }

    pub fn read(&mut self, lane: LaneId, id: u64) -> Read {
        self.contents.note_read();
        let (read, wanted) = self.contents.lane_or_new(lane).read(id);
        wanted.into_iter().for_each(|id| self.request_page(lane, id));
        if let Read::Page(entries) = &read
            && let Some(found) = entries.iter().next().map(|entry| entry.id()).filter(|&found| found > id)
        {
            self.lose(lane, id..found, None);
            return Read::GoneUntil(found);
        }
        read
    }

    fn request_page(&mut self, lane: LaneId, id: u64) {
        if !self.contents.wanted.contains(&(lane, id)) {
            self.contents.wanted.push((lane, id));
            if self.contents.wanted.len() == 1 {
                self.engine.request_load(self.queue_store.clone());
            }
        }
    }

    /// The messages from the first of `ids` on that one page in RAM has. Nothing is fetched.
    pub fn peek(&mut self, lane: LaneId, ids: Range<u64>) -> Option<Entries> {
        self.contents.lane(lane)?.peek(ids)
    }

    /// The oldest stamp among the `first` messages of the lanes that consumers take from. If one is only on disk, its
    /// page is requested, and its segment's first stamp is used meanwhile.
    pub fn oldest(&mut self, first: impl Fn(&LaneSummary) -> Option<u64>) -> Option<Stamp> {
        let lanes = 0..self.contents.lanes.len();
        let stamp = |index: usize| {
            let lane = &mut self.contents.lanes[index];
            lane.list();
            let id = lane.summary.id.number().is_none().then(|| first(&lane.summary))??;
            if let Some(stamp) = lane.stamp_of_first(id) {
                return Some(stamp);
            }
            let (lane_id, stamp) = (lane.summary.id, lane.segment_from(id)?.first_stamp);
            self.request_page(lane_id, id);
            Some(stamp)
        };
        lanes.filter_map(stamp).min()
    }

    /// Whether a read has requested a page that has not come yet.
    pub fn is_loading(&self) -> bool {
        !self.contents.wanted.is_empty()
    }

    /// Has `waker` woken, once, when the next page comes.
    pub fn wake_on_load(&mut self, waker: &Waker) {
        if !self.contents.waiters.iter().any(|other| other.will_wake(waker)) {
            self.contents.waiters.push(waker.clone());
        }
    }

    /// An id from which to look for the first message that arrived at `time` or later.
    pub fn seek(&mut self, lane: LaneId, time: Millis) -> u64 {
        self.contents.lane_or_new(lane).seek(time)
    }

    /// Notes that the messages before `end` have been delivered. Only a clean stop stores this.
    pub fn mark_delivered(&mut self, lane: LaneId, end: u64) {
        let summary = &mut self.contents.lane_or_new(lane).summary;
        summary.delivered = summary.delivered.max(end);
    }

    /// Removes messages for good. `bytes` is the size of their bodies.
    pub fn settle(&mut self, lane: LaneId, ids: Range<u64>, bytes: u64) {
        let Some(found) = self.contents.lane(lane) else { return };
        // Replayed over a later checkpoint, a record must not reach messages that came after it.
        let ids = ids.start..ids.end.min(found.summary.next);
        if found.settle(ids.clone(), bytes) == 0 {
            return;
        }
        if !found.segments.is_empty() {
            self.mark_dirty();
            self.engine.collect_soon();
        }
        match self.records.last_mut() {
            _ if !lane.durable() => {}
            Some(Record::Settle { lane: same, ids: run, bytes: sum, .. }) if *same == lane && run.end == ids.start => {
                (run.end, *sum) = (ids.end, sum.saturating_add(bytes));
            }
            _ => packed::push(&mut self.records, Record::Settle { queue: self.queue_store.id, lane, ids, bytes }),
        }
    }

    /// Gives up those of `ids` that are live, because their page cannot be read.
    pub(super) fn lose(&mut self, lane_id: LaneId, ids: Range<u64>, segment: Option<u64>) {
        let messages = self.summary(lane_id).live.count_within(ids.clone());
        if messages > 0 {
            if self.contents.replica {
                self.engine.remember_damage();
            }
            self.settle(lane_id, ids, Record::UNKNOWN_SIZE);
            let file = segment.map(segment::name);
            tracing::error!(queue = self.queue_store.label(), messages, file, "messages were lost to a damaged page");
        }
    }

    /// Replaces an [estimate](LaneSummary::estimated). Nothing is logged, since replay would only bring the estimate back.
    pub fn correct_size(&mut self, lane: LaneId, bytes: u64) {
        let summary = &mut self.contents.lane_or_new(lane).summary;
        (summary.live_bytes, summary.estimated) = (bytes, false);
        if lane.durable() {
            self.mark_dirty();
        }
    }

    pub fn set_returns(&mut self, lane: LaneId, ids: Range<u64>, returns: Returns) {
        let Some(found) = self.contents.lane(lane) else { return };
        let ids = ids.start..ids.end.min(found.summary.next);
        found.set_returns(ids.clone(), returns);
        if lane.durable() && !ids.is_empty() {
            packed::push(&mut self.records, Record::Return { queue: self.queue_store.id, lane, ids, returns });
        }
    }

    /// Drops every message without a record: the queue's definition must have been removed first.
    pub fn discard(&mut self) {
        self.contents.discarded = true;
        self.contents.unmaterialised.clear();
        self.drop_messages();
        self.engine.forget(self.queue_store.id);
        if self.contents.lanes.iter().any(|lane| lane.summary.id.durable() || !lane.segments.is_empty()) {
            self.mark_dirty();
            self.engine.collect_soon();
        }
    }

    fn drop_messages(&mut self) {
        for lane in &mut self.contents.lanes {
            lane.settle(0..u64::MAX, 0);
        }
    }

    pub(super) fn mark_dirty(&mut self) {
        if !std::mem::replace(&mut self.contents.dirty, true) {
            self.engine.mark_dirty(self.queue_store.clone());
        }
    }

    fn take_records(&mut self, records: &mut Vec<Record>) {
        let (queue, before) = (self.queue_store.id, records.len());
        for lane in &mut self.contents.lanes {
            lane.list();
            lane.log_tail();
            let id = lane.summary.id;
            records.extend(lane.unlogged.drain(..).map(|entries| Record::Enqueue { queue, lane: id, entries }));
        }
        records.append(&mut self.records);
        if records.len() > before {
            self.mark_dirty();
        }
    }

    /// Logs the changes so far, and returns the position at which they are durable.
    pub fn log(&mut self) -> Position {
        Self::append_records([self], false)
    }

    /// Logs the changes to several stores as one: a crash keeps them all or none.
    pub fn log_together<'a>(stores: impl IntoIterator<Item = &'a mut Self>) -> Position
    where
        Self: 'a,
    {
        Self::append_records(stores, true)
    }

    pub(super) fn append_records<'a>(stores: impl IntoIterator<Item = &'a mut Self>, atomic: bool) -> Position
    where
        Self: 'a,
    {
        let (mut records, mut engine) = (Vec::new(), None);
        for store in stores {
            store.take_records(&mut records);
            engine = Some(store.engine);
        }
        match engine {
            Some(engine) if !records.is_empty() => engine.log.append(records.into_iter(), atomic),
            _ => Position::default(),
        }
    }
}

impl Drop for Lanes<'_> {
    fn drop(&mut self) {
        // The pager no longer knows this queue store, so a publish that raced the delete would hold its memory for good.
        if self.contents.discarded {
            self.drop_messages();
        }
        self.log();
        let memory = self.contents.lanes.iter().map(Lane::memory).sum();
        let before = self.queue_store.memory.load(Ordering::Relaxed);
        if memory > 0 && !std::mem::replace(&mut self.contents.paged, true) {
            self.engine.holders.lock().insert(self.queue_store.id, self.queue_store.clone());
        }
        if memory != before {
            self.queue_store.memory.store(memory, Ordering::Relaxed);
            self.engine.count_memory(before, memory);
            if self.contents.is_backlog_after(before, memory, self.engine.sizes.unread) {
                self.engine.backlogs.lock().insert(self.queue_store.id, self.queue_store.clone());
                self.engine.pager_due.now();
            }
        }
    }
}
