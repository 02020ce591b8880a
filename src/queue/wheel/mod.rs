//! The delay wheel: the messages of a delayed exchange, which wait on disk with nothing in memory for each.
//!
//! Each lane holds its messages for one fixed time, so they leave it in the order in which they came, and only its
//! head needs watching. The times are those with two significant digits. A message takes the longest that does not make
//! it late, and then another for what is left: 30 minutes is one lane, and 3,654,321 ms is three.

pub mod overdue;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::num::NonZeroU64;
use std::task::Poll;

use super::common::Common;
use super::span::Span;
use super::spec::delay::{HEADER, delay};
use super::turn::Turn;
use crate::journal::{LaneId, Lanes, Read, Record};
use crate::message::{Entries, Entry, Millis};
use overdue::{Overdue, Recipient};

/// The shortest time that a lane holds messages for. One that is due within this of that time leaves when it is due,
/// so it may keep those behind it waiting for twice as long.
const TICK: u64 = 10;
/// About how many bytes of messages leave together.
const BATCH: usize = 256 * 1024;

struct Track {
    /// The messages before this id have left, or are leaving.
    next: u64,
    /// When the head leaves. Zero if that has to be looked up.
    leaves: Millis,
}

/// A message that has served its lane's time.
pub struct Leaver {
    pub span: Span,
    /// That message alone.
    pub entries: Entries,
    pub due: Millis,
}

impl Leaver {
    pub fn entry(&self) -> Entry<'_> {
        self.entries.iter().next().unwrap_or(Entry::new(&[], None))
    }
}

pub struct Wheel<C> {
    /// It has no consumers. `unacked` counts the messages that are being passed on.
    pub common: Common<C>,
    tracks: BTreeMap<LaneId, Track>,
    earliest: Millis,
    /// Whether a task is moving messages on.
    pub moving: bool,
    pub overdue: Overdue,
}

pub fn due(entry: &Entry<'_>, arrival: Millis) -> Millis {
    let message = entry.message();
    // The clock has left out a part of the millisecond in which it came.
    let first = || arrival.plus(message.header(HEADER).and_then(delay).unwrap_or(0)).plus(1);
    match message.due.map(NonZeroU64::get).map(Millis) {
        // Data format 1 may have it from a wall clock that was ahead.
        Some(due) if entry.stamp().is_wall_time() => due.min(first()),
        due => due.unwrap_or_else(first),
    }
}

/// A lane's number is a hundred times a power of ten, plus the two digits.
fn hold(lane: LaneId) -> u64 {
    let number = lane.number().unwrap_or(0);
    10_u64.saturating_pow((number / 100).into()).saturating_mul(u64::from(number % 100) * TICK)
}

/// When the message leaves its lane, and when it is due.
fn times(lane: LaneId, entry: &Entry<'_>, arrival: Millis) -> (Millis, Millis) {
    let (served, due) = (arrival.plus(hold(lane)), due(entry, arrival));
    (if due <= served.plus(TICK) { due } else { served }, due)
}

impl<C> Wheel<C> {
    pub fn recover(common: Common<C>, lanes: &mut Lanes<'_>) -> Self {
        let (mut tracks, mut overdue) = (BTreeMap::new(), Overdue::default());
        for lane in lanes.summaries() {
            if !Overdue::owns(lane.id) {
                tracks.insert(lane.id, Track { next: 0, leaves: Millis(0) });
            } else if !lane.live.is_empty() {
                overdue.mark_in_use(lane.id);
            }
        }
        Self { common, tracks, earliest: Millis(0), moving: false, overdue }
    }

    pub fn lane_for(&self, entry: &Entry<'_>, now: Millis) -> LaneId {
        let durable = self.common.settings.stored;
        if let Some(number) = Recipient::of(entry).and_then(|recipient| recipient.lane) {
            return LaneId::numbered(number, durable);
        }
        let ticks = due(entry, now).0.saturating_sub(now.0) / TICK + 1;
        let power = ticks.ilog10().saturating_sub(1);
        LaneId::numbered((u64::from(power) * 100 + ticks / 10_u64.pow(power)) as u16, durable)
    }

    pub fn enqueue<'e>(&mut self, turn: &mut Turn<'_, C>, entries: impl Iterator<Item = Entry<'e>>) {
        for entry in entries {
            let lane = self.lane_for(&entry, turn.now);
            // Neighbours seldom share a lane, so none sets room aside for the rest.
            turn.lanes.append(lane, &entry, turn.now, 0);
            self.push(lane, &entry, turn.now);
        }
    }

    pub fn take_committed(&mut self, turn: &mut Turn<'_, C>, record: Record, mut each: impl FnMut(LaneId, &Entry<'_>)) {
        turn.lanes.apply(record, |lane, entry| {
            each(lane, entry);
            self.push(lane, entry, entry.stamp().time());
        });
    }

    /// For messages that have been passed on or deleted.
    pub fn remove(&mut self, turn: &mut Turn<'_, C>, span: &Span) {
        self.common.unacked = self.common.unacked.saturating_sub(span.count());
        span.settle(&mut turn.lanes);
    }

    fn push(&mut self, lane: LaneId, entry: &Entry<'_>, arrival: Millis) {
        if Overdue::owns(lane) {
            return self.overdue.mark_in_use(lane);
        }
        let track = self.tracks.entry(lane).or_insert(Track { next: 0, leaves: Millis::NEVER });
        if track.leaves == Millis::NEVER {
            (track.leaves, _) = times(lane, entry, arrival);
            self.earliest = self.earliest.min(track.leaves);
        }
    }

    pub fn holds(&self, lane: LaneId, id: u64) -> bool {
        Overdue::owns(lane) || self.tracks.get(&lane).is_some_and(|track| id >= track.next)
    }

    pub fn next_due(&self) -> Option<Millis> {
        Some(self.earliest)
            .filter(|&earliest| !self.moving && !self.common.consumers.halted && earliest != Millis::NEVER)
    }

    /// Removes all that are not leaving already, and returns how many those were.
    pub fn purge(&mut self, lanes: &mut Lanes<'_>) -> u64 {
        let mut count = self.overdue.purge(lanes);
        for (&lane, track) in &mut self.tracks {
            let summary = lanes.summary(lane);
            let (ids, bytes) = (track.next..summary.next, summary.live_bytes);
            count += summary.live.count_within(ids.clone());
            *track = Track { next: ids.end, leaves: Millis::NEVER };
            lanes.settle(lane, ids, bytes);
        }
        self.earliest = Millis::NEVER;
        count
    }

    /// Takes messages that leave their lanes by `now`, in that order, as far as they are in memory.
    pub fn take_leavers(&mut self, lanes: &mut Lanes<'_>, now: Millis) -> Vec<Leaver> {
        let overdue = self.tracks.iter().filter(|(_, track)| track.leaves <= now);
        let mut heads: BinaryHeap<_> = overdue.map(|(&lane, track)| Reverse((track.leaves, lane))).collect();
        let (mut leavers, mut size) = (Vec::new(), 0);
        while size < BATCH
            && let Some(Reverse((_, lane))) = heads.pop()
            && let Some(track) = self.tracks.get_mut(&lane)
            && let Poll::Ready(head) = track.head(lanes, lane)
        {
            let Some(leaver) = head.filter(|_| track.leaves <= now) else { continue };
            if heads.peek().is_none_or(|Reverse((other, _))| track.leaves <= *other) {
                *track = Track { next: leaver.span.ids.end, leaves: Millis(0) };
                size += leaver.entries.size();
                leavers.push(leaver);
            }
            heads.push(Reverse((track.leaves, lane)));
        }
        self.earliest = self.tracks.values().map(|track| track.leaves).min().unwrap_or(Millis::NEVER);
        leavers
    }
}

impl Track {
    /// Also notes when it leaves. Pending while it is fetched from disk.
    fn head(&mut self, lanes: &mut Lanes<'_>, lane: LaneId) -> Poll<Option<Leaver>> {
        while self.next < lanes.summary(lane).next {
            match lanes.read(lane, self.next) {
                Read::Loading => return Poll::Pending,
                Read::GoneUntil(next) => self.next = next.max(self.next + 1),
                Read::Page(page) => {
                    let Some(entry) = page.iter().next() else {
                        self.next += 1;
                        continue;
                    };
                    let due;
                    let (span, entries) = (Span::of(lane, &entry), page.slice(0..entry.span()));
                    (self.leaves, due) = times(lane, &entry, entry.stamp().time());
                    return Poll::Ready(Some(Leaver { span, entries, due }));
                }
            }
        }
        self.leaves = Millis::NEVER;
        Poll::Ready(None)
    }
}
