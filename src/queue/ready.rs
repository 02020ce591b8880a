//! The messages that wait for a consumer, as ranges of ids in each lane, and which of them is the queue's head.

use std::cmp::Reverse;
use std::ops::Range;

use super::recount::Recount;
use super::span::{Sizing, Span, Spans};
use crate::journal::{IdSet, LaneId, Lanes, Read};
use crate::message::{Entries, Stamp};

#[derive(Default)]
struct Lane {
    id: LaneId,
    /// Requeued and recovered messages, which all come before the fresh ones.
    older: IdSet,
    fresh: Range<u64>,
    bytes: u64,
    /// For as long as `bytes` is an estimate.
    recount: Option<Box<Recount>>,
    /// The id and stamp of the first message when it was last read. With this, comparing lanes needs no page.
    head: Option<(u64, Stamp)>,
}

impl Lane {
    fn first(&self) -> Option<Range<u64>> {
        self.older.first().or_else(|| (!self.fresh.is_empty()).then(|| self.fresh.clone()))
    }

    fn len(&self) -> u64 {
        self.older.len() + (self.fresh.end - self.fresh.start)
    }

    /// Comes before `bytes` changes by the span.
    #[inline]
    fn recount_for(&mut self, span: &Span) -> Option<&mut Recount> {
        if span.sizing == Sizing::Estimated && self.recount.is_none() {
            self.recount = Some(Recount::from_exact(self.bytes).into());
        }
        self.recount.as_deref_mut()
    }

    /// Returns false while it waits for a page.
    fn measure(&mut self, lanes: &mut Lanes<'_>) -> bool {
        while let Some(recount) = &mut self.recount {
            let Some(id) = recount.wanted() else {
                (self.bytes, self.recount) = (recount.counted, None);
                break;
            };
            let gone_until = match lanes.read(self.id, id) {
                Read::Loading => return false,
                Read::GoneUntil(next) => next,
                Read::Page(page) => {
                    recount.count(&page);
                    id
                }
            };
            if recount.wanted() == Some(id) && !recount.skip(id..gone_until.max(id + 1)) {
                **recount = Recount::of_all(self.older.ranges().chain([self.fresh.clone()]).collect());
            }
        }
        true
    }

    fn stamp(&self) -> Option<Stamp> {
        self.head.filter(|&(id, _)| self.first().is_some_and(|ids| ids.start == id)).map(|(_, stamp)| stamp)
    }
}

/// Which lanes the head is chosen from. Among those, the oldest message is first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Priority,
    /// The lowest priority has a turn.
    Lowest,
    Arrival,
    Lane(LaneId),
}

/// The first messages of the queue, as far as one page has them.
pub struct Head {
    pub lane: LaneId,
    pub entries: Entries,
    /// Only these are ready, and only those stamped before `until` are ahead of all other lanes.
    pub ids: Range<u64>,
    pub until: Stamp,
    /// Whether they have never been delivered, although later ones have.
    pub unseen: bool,
}

#[derive(Default)]
pub struct Ready {
    /// Those that are not empty, highest priority first.
    lanes: Vec<Lane>,
    pub len: u64,
    pub bytes: u64,
    /// Whether that may be an estimate.
    estimated: bool,
}

impl Ready {
    pub fn recover(lanes: &mut Lanes<'_>) -> Self {
        let mut ready = Self::default();
        for summary in lanes.summaries().filter(|summary| summary.id.number().is_none() && !summary.live.is_empty()) {
            let lane = ready.lane(summary.id);
            (lane.older, lane.bytes) = (summary.live.clone(), summary.live_bytes);
            lane.recount = summary.estimated.then(|| Recount::of_all(summary.live.clone()).into());
            ready.estimated |= summary.estimated;
            ready.len += summary.live.len();
            ready.bytes += summary.live_bytes;
        }
        ready
    }

    /// For a recovered lane that has messages which are not the queue's any more. The rest are counted anew.
    pub fn leave_out(&mut self, id: LaneId, ids: &IdSet, guessed_bytes: u64) {
        let lane = self.lane(id);
        let (count, bytes) = (ids.ranges().map(|ids| lane.older.remove(ids)).sum::<u64>(), lane.bytes);
        lane.bytes = if lane.len() == 0 { 0 } else { bytes.saturating_sub(guessed_bytes) };
        lane.recount = Some(Recount::of_all(lane.older.clone()).into());
        let freed = bytes - lane.bytes;
        (self.len, self.bytes, self.estimated) = (self.len - count, self.bytes - freed, true);
        self.lanes.retain(|lane| lane.len() > 0);
    }

    /// The size that a limit may drop messages for: 0 until it is known exactly.
    #[inline]
    pub fn sure_bytes(&self) -> u64 {
        if self.estimated { 0 } else { self.bytes }
    }

    pub fn bytes_in(&self, lane: LaneId) -> u64 {
        self.lanes.iter().find(|one| one.id == lane).map_or(0, |lane| lane.bytes)
    }

    /// Reads the messages whose sizes are estimates. Returns false while it waits for a page.
    #[inline]
    pub fn measure(&mut self, lanes: &mut Lanes<'_>) -> bool {
        if self.estimated {
            self.estimated = !self.lanes.iter_mut().all(|lane| lane.measure(lanes));
            self.bytes = self.lanes.iter().map(|lane| lane.bytes).sum();
        }
        !self.estimated
    }

    /// Takes the sizes from a page whose messages may be about to leave, and could not be read then.
    #[inline]
    pub fn measure_page(&mut self, lane: LaneId, page: &Entries) {
        if self.estimated {
            let recounts = self.lanes.iter_mut().filter(|one| one.id == lane).flat_map(|lane| &mut lane.recount);
            recounts.for_each(|recount| recount.count(page));
        }
    }

    #[inline]
    fn lane(&mut self, id: LaneId) -> &mut Lane {
        let index = self.lanes.binary_search_by_key(&Reverse(id), |lane| Reverse(lane.id)).unwrap_or_else(|index| {
            self.lanes.reserve_exact(1);
            self.lanes.insert(index, Lane { id, ..Lane::default() });
            index
        });
        &mut self.lanes[index]
    }

    /// Adds a new message, and returns whether it is the first of its lane.
    #[inline]
    pub fn push(&mut self, lane: LaneId, id: u64, bytes: u64) -> bool {
        self.push_run(lane, id, 1, bytes)
    }

    /// The same for `count` messages from `id` on.
    #[inline]
    pub fn push_run(&mut self, lane: LaneId, id: u64, count: u64, bytes: u64) -> bool {
        (self.len, self.bytes) = (self.len + count, self.bytes + bytes);
        let lane = self.lane(lane);
        if lane.fresh.end != id {
            lane.older.insert(std::mem::replace(&mut lane.fresh, id..id));
        }
        lane.fresh.end += count;
        if let Some(recount) = &mut lane.recount {
            recount.counted += bytes;
        }
        lane.bytes += bytes;
        lane.len() == count
    }

    pub fn put_back(&mut self, span: Span) {
        (self.len, self.bytes) = (self.len + span.count(), self.bytes + span.bytes);
        self.estimated |= span.sizing == Sizing::Estimated;
        let lane = self.lane(span.lane);
        lane.recount_for(&span).into_iter().for_each(|recount| recount.add(&span));
        lane.older.insert(span.ids);
        lane.bytes += span.bytes;
    }

    /// Takes out messages that were the first of their lane.
    pub fn remove(&mut self, span: &Span) {
        self.estimated |= span.sizing == Sizing::Estimated;
        let lane = self.lane(span.lane);
        lane.recount_for(span).into_iter().for_each(|recount| recount.remove(span));
        let (len, bytes) = (lane.len(), lane.bytes);
        lane.older.remove(span.ids.clone());
        lane.fresh.start = lane.fresh.start.max(span.ids.end).min(lane.fresh.end);
        let left = lane.len();
        lane.bytes = if left == 0 { 0 } else { bytes.saturating_sub(span.bytes) };
        let freed = bytes - lane.bytes;
        (self.len, self.bytes) = (self.len - (len - left), self.bytes - freed);
        if left == 0 {
            self.lanes.retain(|lane| lane.id != span.lane);
        }
    }

    pub fn within(&self, lane: LaneId, ids: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        self.lanes.iter().filter(move |one| one.id == lane).flat_map(move |Lane { older, fresh, .. }| {
            let fresh = fresh.start.max(ids.start)..fresh.end.min(ids.end);
            older.within(ids.clone()).chain((!fresh.is_empty()).then_some(fresh))
        })
    }

    pub fn first_within(&self, lane: LaneId, ids: Range<u64>) -> Option<u64> {
        self.within(lane, ids).next().map(|ids| ids.start)
    }

    /// Takes out those of `span` that are here, wherever in their lane, and returns them.
    pub fn extract(&mut self, span: &Span) -> Vec<Span> {
        let parts: Vec<_> = self.within(span.lane, span.ids.clone()).map(|ids| span.part(ids)).collect();
        for part in &parts {
            let Lane { older, fresh, .. } = self.lane(part.lane);
            let start = part.ids.start.clamp(fresh.start, fresh.end);
            older.insert(std::mem::replace(&mut fresh.start, start)..start);
            self.remove(part);
        }
        parts
    }

    /// Empties the `chosen` lanes, and returns what was in them.
    pub fn take(&mut self, chosen: impl Fn(LaneId) -> bool) -> Spans {
        let mut spans = Spans::default();
        for Lane { id, mut older, fresh, mut bytes, recount, .. } in self.lanes.extract_if(.., |lane| chosen(lane.id)) {
            older.insert(fresh);
            (self.len, self.bytes) = (self.len - older.len(), self.bytes - bytes);
            // They are settled together, so the first may carry the bytes of all.
            let sizing = if recount.is_some() { Sizing::Estimated } else { Sizing::Mixed };
            spans.extend(older.ranges().map(|ids| Span { lane: id, ids, bytes: std::mem::take(&mut bytes), sizing }));
        }
        spans
    }

    /// The first message of each lane, highest priority first.
    pub fn firsts(&self) -> impl Iterator<Item = (LaneId, u64)> {
        self.lanes.iter().filter_map(|lane| Some((lane.id, lane.first()?.start)))
    }

    pub fn has_several_priorities(&self) -> bool {
        self.lanes.first().map(|lane| lane.id.priority()) != self.lanes.last().map(|lane| lane.id.priority())
    }

    /// `None` if the queue is empty or its head is being fetched from disk.
    pub fn head(&mut self, lanes: &mut Lanes<'_>, order: Order) -> Option<Head> {
        loop {
            let priority = match order {
                Order::Priority => Some(self.lanes.first()?.id.priority()),
                Order::Lowest => Some(self.lanes.last()?.id.priority()),
                Order::Arrival | Order::Lane(_) => None,
            };
            let rivals = self.lanes.iter().filter(|lane| match order {
                Order::Lane(only) => lane.id == only,
                _ => priority.is_none_or(|wanted| lane.id.priority() == wanted),
            });
            // A lane whose stamp is unknown sorts first, and is read to learn it.
            let chosen = rivals.clone().min_by_key(|lane| lane.stamp())?;
            let until = rivals.filter(|lane| lane.id != chosen.id).map(Lane::stamp).min();
            let (lane, ids) = (chosen.id, chosen.first()?);
            let gone_until = match lanes.read(lane, ids.start) {
                Read::Loading => return None,
                Read::GoneUntil(end) => end,
                Read::Page(entries) => {
                    let first =
                        entries.iter().next().filter(|first| first.id() == ids.start).map(|first| first.stamp());
                    if let Some(stamp) = first {
                        self.measure_page(lane, &entries);
                        self.lane(lane).head = Some((ids.start, stamp));
                        match until.unwrap_or(Some(Stamp::MAX)) {
                            Some(until) if stamp <= until => {
                                return Some(Head { lane, entries, ids, until, unseen: false });
                            }
                            _ => continue,
                        }
                    }
                    0
                }
            };
            // The journal has reported these as lost to damage.
            let ids = ids.start..gone_until.clamp(ids.start + 1, ids.end);
            self.remove(&Span::estimated(lane, ids, self.bytes / self.len));
        }
    }
}
