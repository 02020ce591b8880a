//! A channel's deliveries that await a settlement, by delivery tag. Neighbours share one run.

mod packed;

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Batch, Consumer, InFlight, Settlement};
use crate::exception::{Exception, ReplyCode};
use crate::message::Millis;
use packed::Packed;

/// Up to this many runs, each holds messages of one size, so that splitting it keeps a queue's byte count exact.
/// It is above any prefetch count. Beyond it memory stays flat, and a queue measures the parts that come back.
const EXACT_RUNS: usize = 1 << 16;
/// Runs are packed when there are more than this, which no prefetch count allows.
const LOOSE_RUNS: usize = if cfg!(test) { 12 } else { 1 << 16 };
/// The same while some are packed already.
const LOOSE_BESIDE_PACKED: usize = if cfg!(test) { 4 } else { 1 << 12 };
/// A settlement on packed runs reaches their queues so many runs at a time.
const RUNS_PER_BATCH: usize = 4096;
/// Deliveries pause at this many runs: a channel's worst case, when none of its messages are neighbours.
const MAX_RUNS: usize = 1 << 20;
/// Deliveries this close in time may share a run.
const TIME_SLACK: u64 = 100;

/// Deliveries with consecutive tags, which are also neighbours in their queue.
pub struct Taken {
    first_tag: u64,
    pub held: InFlight,
    /// Not before their delivery, if a timeout held for them then.
    pub since: Option<Millis>,
}

impl Taken {
    fn end_tag(&self) -> u64 {
        self.first_tag + self.held.span.count()
    }

    fn split_front(&mut self, count: u64) -> Self {
        self.first_tag += count;
        Self { first_tag: self.first_tag - count, held: self.held.split_front(count), since: self.since }
    }
}

/// Settlements that reach their queues some thousands at a time.
#[derive(Default)]
struct InParts {
    batch: Batch,
    runs: usize,
}

impl InParts {
    fn settle(&mut self, held: InFlight, settlement: Settlement) {
        self.batch.settle(held, settlement);
        self.runs += 1;
        if self.runs.is_multiple_of(RUNS_PER_BATCH) {
            self.batch.flush();
        }
    }
}

#[derive(Default)]
pub struct Unacked {
    /// Each under a tag that is not after its first and is after every earlier run, so acks in order change no key.
    runs: BTreeMap<u64, Taken>,
    /// These are older than `runs`, but for any that a rollback has put back.
    packed: Option<Box<Packed>>,
    count: u64,
}

impl Unacked {
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The oldest tags, in order. They may end before the newest.
    #[inline]
    pub fn tags(&self) -> impl Iterator<Item = u64> {
        let packed = self.packed.as_ref().map(|packed| {
            let first_loose = self.runs.values().next().map_or(u64::MAX, |run| run.first_tag);
            packed.tags.within(0..first_loose).next().unwrap_or_default()
        });
        let loose = self.runs.values().take_while(|_| self.packed.is_none());
        packed.into_iter().chain(loose.map(|run| run.first_tag..run.end_tag())).flatten()
    }

    fn all_runs(&self) -> usize {
        self.runs.len() + self.packed.as_ref().map_or(0, |packed| packed.runs())
    }

    pub fn is_full(&self) -> bool {
        self.all_runs() >= MAX_RUNS
    }

    /// Whether messages of different sizes may now be added as one.
    pub fn averages_sizes(&self) -> bool {
        self.all_runs() >= EXACT_RUNS
    }

    /// Adds deliveries whose tags, from `first_tag` on, are higher than any before.
    pub fn push(&mut self, first_tag: u64, held: InFlight, since: Option<Millis>) {
        let averages = self.averages_sizes();
        if let Some(last) = self.runs.values_mut().next_back()
            && last.end_tag() == first_tag
            && last.held.is_followed_by(&held)
            && (averages || last.held.span.mean_size() == held.span.mean_size())
            && since <= last.since
            && since.is_some() == last.since.is_some()
        {
            self.count += held.span.count();
            return last.held.span.absorb(&held.span);
        }
        self.restore(Taken { first_tag, held, since: since.map(|since| since.plus(TIME_SLACK)) });
        self.pack_if_many();
    }

    #[inline]
    fn pack_if_many(&mut self) {
        if self.runs.len() > if self.packed.is_some() { LOOSE_BESIDE_PACKED } else { LOOSE_RUNS } {
            self.pack();
        }
    }

    #[cold]
    fn pack(&mut self) {
        let packed = self.packed.get_or_insert_default();
        let end = packed.end_tag();
        let newer = self.runs.iter().rev().take_while(|(_, run)| run.first_tag >= end).last().map(|(&key, _)| key);
        newer.into_iter().flat_map(|key| self.runs.split_off(&key).into_values()).for_each(|run| packed.push(run));
    }

    /// Puts back what was taken, as a rollback does.
    pub fn restore(&mut self, taken: Taken) {
        // The run that this was taken from may still stand under one of its tags.
        if let Some((&key, later)) = self.runs.range(..taken.end_tag()).next_back()
            && later.first_tag > taken.first_tag
            && let Some(later) = self.runs.remove(&key)
        {
            self.runs.insert(later.first_tag, later);
        }
        self.count += taken.held.span.count();
        self.runs.insert(taken.first_tag, taken);
    }

    /// Gives a settlement on what [`Unacked::take`] would take. It goes into `batch`, unless that would hold very many runs.
    #[inline]
    pub fn settle(
        &mut self,
        tag: u64,
        multiple: bool,
        settlement: Settlement,
        batch: &mut Batch,
    ) -> Result<(), Exception> {
        if multiple && self.packed.is_some() {
            return self.settle_at_once(tag, settlement);
        }
        self.take(tag, multiple, |taken| batch.settle(taken.held, settlement))
    }

    /// The same for every delivery.
    pub fn settle_all(&mut self, settlement: Settlement, batch: &mut Batch) {
        // Only an unknown tag fails.
        _ = self.settle(0, true, settlement, batch);
    }

    #[cold]
    fn settle_at_once(&mut self, tag: u64, settlement: Settlement) -> Result<(), Exception> {
        let mut parts = InParts::default();
        self.take(tag, true, |taken| parts.settle(taken.held, settlement))?;
        parts.batch.flush();
        Ok(())
    }

    /// Like [`Unacked::settle`], for those of `tags` that are here. `before` sees each run first.
    pub fn settle_range(
        &mut self,
        tags: Range<u64>,
        settlement: Settlement,
        batch: &mut Batch,
        mut before: impl FnMut(&InFlight),
    ) {
        let mut parts = self.packed.as_ref().filter(|_| tags.end - tags.start > 1).map(|_| Box::<InParts>::default());
        self.take_range(tags, |Taken { held, .. }| {
            before(&held);
            match &mut parts {
                Some(parts) => parts.settle(held, settlement),
                None => batch.settle(held, settlement),
            }
        });
        parts.map(|mut parts| parts.batch.flush());
    }

    pub(super) fn take_range(&mut self, tags: Range<u64>, mut sink: impl FnMut(Taken)) {
        let mut sink = |taken: Taken| {
            self.count -= taken.held.count();
            sink(taken);
        };
        if let Some(packed) = &mut self.packed {
            packed.take(tags.clone(), &mut sink);
            self.packed.take_if(|packed| packed.tags.is_empty());
        }
        let mut from = self.runs.range(..=tags.start).next_back().map_or(tags.start, |(&key, _)| key);
        while let Some((&key, run)) = self.runs.range_mut(from..tags.end).next() {
            from = key + 1;
            if run.end_tag().min(tags.end) <= run.first_tag.max(tags.start) {
                continue;
            }
            let before = (run.first_tag < tags.start).then(|| run.split_front(tags.start - run.first_tag));
            let taken = (tags.end < run.end_tag()).then(|| run.split_front(tags.end - run.first_tag));
            taken.or_else(|| self.runs.remove(&key)).into_iter().for_each(&mut sink);
            if let Some(before) = before
                && let Some(after) = self.runs.insert(key, before)
            {
                self.runs.insert(after.first_tag, after);
            }
        }
        self.pack_if_many();
    }

    /// Ranges that have all of a consumer's tags, and no other's.
    pub fn tags_of(&self, consumer: &Consumer) -> Vec<Range<u64>> {
        let is_own = |held: &InFlight| held.consumer.as_ref().is_some_and(|other| other.id == consumer.id);
        let loose = self.runs.values().map(|run| (run.first_tag..run.end_tag(), &run.held));
        let (mut ranges, mut follows_own) = (Vec::<Range<u64>>::new(), false);
        for (tags, held) in self.packed.iter().flat_map(|packed| packed.sources()).chain(loose) {
            match ranges.last_mut() {
                _ if !is_own(held) => {}
                Some(last) if follows_own && last.end <= tags.start => last.end = tags.end,
                _ => ranges.push(tags),
            }
            follows_own = is_own(held);
        }
        ranges
    }

    /// Takes the delivery with this tag, and with `multiple` all before it. Tag 0 with `multiple` is all of them.
    #[inline]
    pub fn take(&mut self, tag: u64, multiple: bool, mut sink: impl FnMut(Taken)) -> Result<(), Exception> {
        if self.packed.is_some() && self.take_packed(tag, multiple, &mut sink) {
            return Ok(());
        }
        let mut sink = |taken: Taken| {
            self.count -= taken.held.span.count();
            sink(taken);
        };
        if multiple && tag == 0 {
            std::mem::take(&mut self.runs).into_values().for_each(sink);
            return Ok(());
        }
        let found =
            self.runs.range_mut(..=tag).next_back().filter(|(_, run)| (run.first_tag..run.end_tag()).contains(&tag));
        let Some((&key, run)) = found else {
            return Err(ReplyCode::PreconditionFailed.because(format_args!("unknown delivery tag {tag}")));
        };
        let before = (!multiple && tag > run.first_tag).then(|| run.split_front(tag - run.first_tag));
        let taken = if tag + 1 < run.end_tag() { Some(run.split_front(tag + 1 - run.first_tag)) } else { None };
        let taken = taken.or_else(|| self.runs.remove(&key));
        if let Some(before) = before
            && let Some(after) = self.runs.insert(key, before)
        {
            self.runs.insert(after.first_tag, after);
        }
        while multiple && let Some(earlier) = self.runs.first_entry().filter(|first| *first.key() < key) {
            sink(earlier.remove());
        }
        taken.into_iter().for_each(sink);
        self.pack_if_many();
        Ok(())
    }

    /// The part of [`Unacked::take`] that concerns packed runs. Returns whether that was all of it.
    #[cold]
    fn take_packed(&mut self, tag: u64, multiple: bool, sink: &mut dyn FnMut(Taken)) -> bool {
        let Some(packed) = &mut self.packed else { return false };
        let is_packed = packed.tags.contains(tag);
        let is_loose =
            self.runs.range(..=tag).next_back().is_some_and(|(_, run)| (run.first_tag..run.end_tag()).contains(&tag));
        let tags = match multiple {
            true if tag == 0 => 0..u64::MAX,
            true if is_packed || is_loose => 0..tag + 1,
            false if is_packed => tag..tag + 1,
            _ => return false,
        };
        let mut sink = |taken: Taken| {
            self.count -= taken.held.count();
            sink(taken);
        };
        packed.take(tags, &mut sink);
        while multiple
            && is_packed
            && let Some(restored) = self.runs.first_entry().filter(|first| first.get().first_tag < tag)
        {
            sink(restored.remove());
        }
        self.packed.take_if(|packed| packed.tags.is_empty());
        is_packed
    }

    /// Each run's source, its ids and its first tag.
    pub fn held(&self) -> impl Iterator<Item = (&InFlight, Range<u64>, u64)> {
        let loose = self.runs.values().map(|run| (&run.held, run.held.span.ids.clone(), run.first_tag));
        loose.chain(self.packed.iter().flat_map(|packed| packed.held()))
    }

    /// The earliest of the deadlines that `deadline` gives for a run and its [time](Taken::since), and that run.
    pub fn earliest(
        &self,
        deadline: impl Fn(&InFlight, Option<Millis>) -> Option<Millis>,
    ) -> Option<(Millis, &InFlight)> {
        let loose = self.runs.values().map(|run| (&run.held, run.since));
        let all = loose.chain(self.packed.iter().flat_map(|packed| packed.times()));
        all.filter_map(|(held, since)| Some((deadline(held, since)?, held))).min_by_key(|&(deadline, _)| deadline)
    }
}
