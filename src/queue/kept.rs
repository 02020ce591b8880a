//! Messages that have left a queue, and are kept for a rewind.
//!
//! They stay in their lanes. Each is marked where its lane keeps delivery counts, so the mark is logged, replicated and
//! backed up as those are. Messages that leave in the same period share one mark, which is all the memory they take.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::span::{Sizing, Span};
use crate::journal::{IdSet, LaneId, LaneSummary, Lanes, Record, Returns};
use crate::message::Millis;

/// In milliseconds.
const SHORTEST_PERIOD: u64 = 100;
/// Under steady traffic a window has this many periods, and after a pause this many more may be of the shortest.
const PERIODS: u64 = 4096;
const SHORT_PERIODS: u64 = 1024;
/// Messages are let go this often in a window.
const RELEASES: u64 = 64;
/// How many milliseconds they stay without a window. After a start, a queue's policies may still be on their way.
const GRACE: u64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Departure {
    /// It was acked, rejected, expired or dropped.
    ByRule,
    /// It was purged or deleted.
    ByOperator,
}

/// What a lane stores in place of a kept message's delivery count.
#[derive(Clone, Debug, PartialEq)]
pub struct KeptMark {
    pub how: Departure,
    /// It has left within this.
    pub period: Range<Millis>,
}

impl KeptMark {
    const FLAGS: u32 = 0b11 << 30;

    fn encode(&self) -> Returns {
        let Range { start, end } = self.period;
        Returns { count: Self::FLAGS | self.how as u32, released: (end.0 - start.0) as u32, due: start }
    }

    pub fn is_mark(count: u32) -> bool {
        count >= Self::FLAGS
    }

    pub fn decode(Returns { count, released, due }: Returns) -> Option<Self> {
        let how = if count & 1 == Departure::ByOperator as u32 { Departure::ByOperator } else { Departure::ByRule };
        Self::is_mark(count).then(|| Self { how, period: due..due.plus(released.into()) })
    }

    /// The runs of kept messages among `ids`.
    pub fn within(lane: &LaneSummary, ids: Range<u64>) -> impl Iterator<Item = (Range<u64>, Self)> {
        let marked = lane.returns.overlapping(&ids).filter_map(|(run, returns)| Some((run, Self::decode(returns)?)));
        marked.flat_map(move |(run, mark)| {
            lane.live.within(run.start.max(ids.start)..run.end.min(ids.end)).map(move |ids| (ids, mark.clone()))
        })
    }

    /// How many a lane has, and about how large their bodies are. For a replica, which runs no rules.
    pub fn measure(lane: &LaneSummary) -> (u64, u64) {
        let count: u64 = Self::within(lane, 0..u64::MAX).map(|(ids, _)| ids.end - ids.start).sum();
        (count, share(lane.live_bytes, count, lane.live.len()))
    }
}

fn share(bytes: u64, part: u64, whole: u64) -> u64 {
    (u128::from(bytes) * u128::from(part.min(whole)) / u128::from(whole.max(1))) as u64
}

#[derive(Default)]
pub struct KeptLane {
    pub id: LaneId,
    pub ids: IdSet,
    /// The lane's size less this is exactly that of its other messages, unless this `is_guessed`.
    pub bytes: u64,
    pub is_guessed: bool,
}

#[derive(Default)]
pub struct Kept {
    pub lanes: Vec<KeptLane>,
    period: Range<Millis>,
    /// Each period moves this on by its share of the window. Short ones are allowed while it is not far ahead.
    paid_until: Millis,
    pub next_release: Millis,
    without_window_since: Option<Millis>,
}

impl Kept {
    pub fn recover(lanes: &mut Lanes<'_>) -> Option<Box<Self>> {
        let kept = |lane: &LaneSummary| {
            let ids = IdSet::from_iter(KeptMark::within(lane, 0..u64::MAX).map(|(ids, _)| ids));
            let bytes = share(lane.live_bytes, ids.len(), lane.live.len());
            (!ids.is_empty()).then_some(KeptLane { id: lane.id, ids, bytes, is_guessed: true })
        };
        let lanes = Vec::from_iter(lanes.summaries().filter_map(kept));
        (!lanes.is_empty()).then(|| Box::new(Self { lanes, ..Self::default() }))
    }

    pub fn lane(&self, id: LaneId) -> Option<&KeptLane> {
        self.lanes.iter().find(|lane| lane.id == id)
    }

    fn lane_or_new(&mut self, id: LaneId) -> &mut KeptLane {
        let index = self.lanes.iter().position(|lane| lane.id == id).unwrap_or_else(|| {
            self.lanes.push(KeptLane { id, ..KeptLane::default() });
            self.lanes.len() - 1
        });
        &mut self.lanes[index]
    }

    /// How many there are, and about how large their bodies are.
    pub fn size(&self) -> (u64, u64) {
        self.lanes.iter().fold((0, 0), |(count, bytes), lane| (count + lane.ids.len(), bytes + lane.bytes))
    }

    /// The first of a lane's messages among `ids` that is not kept.
    pub fn first_other(kept: Option<&Self>, lane: &LaneSummary, ids: Range<u64>) -> Option<u64> {
        let first = |ids| lane.live.within(ids).next().map(|run| run.start);
        match kept.and_then(|kept| kept.lane(lane.id)) {
            Some(kept) => kept.ids.gaps(ids).find_map(first),
            None => first(ids),
        }
    }

    pub fn add(&mut self, lanes: &mut Lanes<'_>, span: Span, how: Departure, now: Millis, window: u64) {
        if !self.period.contains(&now) {
            let long = (window / PERIODS).max(SHORTEST_PERIOD);
            self.paid_until = self.paid_until.max(now).plus(long);
            let is_short = self.paid_until < now.plus(SHORT_PERIODS * long);
            self.period = now..now.plus(if is_short { SHORTEST_PERIOD } else { long });
        }
        lanes.set_returns(span.lane, span.ids.clone(), KeptMark { how, period: self.period.clone() }.encode());
        self.put_back(span);
    }

    /// Undoes [`Kept::take_out`].
    pub fn put_back(&mut self, span: Span) {
        let lane = self.lane_or_new(span.lane);
        lane.is_guessed |= span.sizing == Sizing::Estimated;
        lane.bytes += span.bytes;
        lane.ids.insert(span.ids);
    }

    /// For a rewind. Returns whether the message was here.
    pub fn take_out(&mut self, span: &Span) -> bool {
        let lane = self.lane_or_new(span.lane);
        let found = lane.ids.remove(span.ids.clone()) > 0;
        if found {
            lane.is_guessed = true;
            lane.bytes = lane.bytes.saturating_sub(span.bytes);
        }
        found
    }

    /// Lets go of those that have been kept for long enough.
    pub fn release_old(&mut self, lanes: &mut Lanes<'_>, now: Millis, window: Option<u64>) {
        let Some(window) = window else {
            self.next_release = self.without_window_since.get_or_insert(now).plus(GRACE);
            let is_over = self.next_release <= now;
            self.release(lanes, |_, _| is_over);
            return;
        };
        let mut earliest = now.plus(window);
        self.release(lanes, |_, mark| {
            let until = mark.period.end.plus(window);
            earliest = if until > now { earliest.min(until) } else { earliest };
            until <= now
        });
        self.without_window_since = None;
        self.next_release = earliest.max(now.plus((window / RELEASES).max(SHORTEST_PERIOD)));
    }

    /// Lets go of the older half. Returns how many those were.
    pub fn release_half(&mut self, lanes: &mut Lanes<'_>) -> u64 {
        let mut runs = Vec::new();
        for lane in lanes.summaries() {
            runs.extend(
                KeptMark::within(lane, 0..u64::MAX).map(|(ids, mark)| (mark.period.start, ids.end - ids.start)),
            );
        }
        runs.sort_unstable();
        let half = self.size().0.div_ceil(2);
        let mut left = half;
        let last = runs.into_iter().find(|&(_, count)| {
            left = left.saturating_sub(count);
            left == 0
        });
        let last = last.map_or(Millis::NEVER, |(start, _)| start);
        let older = self.release(lanes, |_, mark| mark.period.start < last);
        // One period may have them all, as after a purge.
        older + self.release_at_most(lanes, half.saturating_sub(older), |_, mark| mark.period.start == last)
    }

    /// Returns how many were `chosen`.
    pub fn release(&mut self, lanes: &mut Lanes<'_>, chosen: impl FnMut(LaneId, &KeptMark) -> bool) -> u64 {
        self.release_at_most(lanes, u64::MAX, chosen)
    }

    fn release_at_most(
        &mut self,
        lanes: &mut Lanes<'_>,
        most: u64,
        mut chosen: impl FnMut(LaneId, &KeptMark) -> bool,
    ) -> u64 {
        let mut released = 0;
        for KeptLane { id, ids: kept, bytes, .. } in &mut self.lanes {
            let summary = lanes.summary(*id);
            // The journal has reported these as lost to damage.
            let lost = Vec::from_iter(kept.ranges().flat_map(|ids| summary.live.gaps(ids)));
            lost.into_iter().for_each(|ids| _ = kept.remove(ids));
            let marked = KeptMark::within(summary, 0..u64::MAX).filter(|(_, mark)| chosen(*id, mark));
            let going = IdSet::from_iter(marked.flat_map(|(ids, _)| kept.within(ids)));
            for ids in going.ranges() {
                let ids = ids.start..ids.end.min(ids.start.saturating_add(most - released));
                if ids.is_empty() {
                    break;
                }
                let size = share(*bytes, ids.end - ids.start, kept.len());
                (*bytes, released) = (*bytes - size, released + kept.remove(ids.clone()));
                // With the last, each replica learns that its lane's size has been guessed at.
                lanes.settle(*id, ids, if kept.is_empty() { Record::UNKNOWN_SIZE } else { size });
            }
        }
        released
    }
}
