//! The deliveries of a channel that holds very many runs, at a few bytes for each run.
//!
//! A packed run is never split or changed. A settlement only takes its tags out of a set.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Taken;
use crate::broker::InFlight;
use crate::journal::{IdSet, Rows};
use crate::message::Millis;
use crate::queue::Span;

/// A settlement reads through its block, so this trades time for memory.
const BLOCK_RUNS: u64 = 64;

#[derive(Default)]
pub struct Packed {
    /// Each under the tag after its last. It goes when none of its tags is left.
    blocks: BTreeMap<u64, Block>,
    /// Those that still await a settlement.
    pub tags: IdSet,
    runs: u64,
}

#[derive(Default)]
struct Block {
    first_tag: u64,
    /// The queues, lanes and consumers that the runs came from. The ids here mean nothing.
    sources: Vec<InFlight>,
    rows: Rows<6>,
    runs: u64,
}

struct Run<'a> {
    tags: Range<u64>,
    source: &'a InFlight,
    first_id: u64,
    bytes: u64,
    since: Option<Millis>,
}

impl Block {
    fn push(&mut self, Taken { first_tag, held, since }: Taken) {
        let (first_id, count, bytes) = (held.span.ids.start, held.count(), held.span.bytes);
        let is_same = |source: &InFlight| source.has_same_source(&held) && source.span.sizing == held.span.sizing;
        let source = self.sources.iter().position(is_same).unwrap_or_else(|| {
            self.sources.push(held);
            self.sources.len() - 1
        });
        self.rows.push([first_tag, count, source as u64, first_id, bytes, since.map_or(0, |since| since.0)]);
        self.runs += 1;
        if self.runs == BLOCK_RUNS {
            self.rows.shrink_to_fit();
            self.sources.shrink_to_fit();
        }
    }

    fn runs(&self) -> impl Iterator<Item = Run<'_>> {
        self.rows.iter().map(|[first_tag, count, source, first_id, bytes, since]| Run {
            tags: first_tag..first_tag + count,
            source: &self.sources[source as usize],
            first_id,
            bytes,
            since: (since > 0).then_some(Millis(since)),
        })
    }
}

impl Run<'_> {
    fn part(&self, tags: Range<u64>) -> Taken {
        let id = |tag| self.first_id + (tag - self.tags.start);
        let whole = Span { ids: self.first_id..id(self.tags.end), bytes: self.bytes, ..self.source.span };
        let held = self.source.with_span(whole.part(id(tags.start)..id(tags.end)));
        Taken { first_tag: tags.start, held, since: self.since }
    }
}

impl Packed {
    /// Not fewer than the runs that still have a delivery.
    pub fn runs(&self) -> usize {
        self.runs.min(self.tags.len()) as usize
    }

    /// After the last tag.
    pub fn end_tag(&self) -> u64 {
        self.blocks.last_key_value().map_or(0, |(&end, _)| end)
    }

    /// Adds a run whose tags are higher than any here.
    pub fn push(&mut self, run: Taken) {
        let open = self.blocks.last_entry().filter(|last| last.get().runs < BLOCK_RUNS).map(|last| last.remove());
        let (mut block, end) = (open.unwrap_or(Block { first_tag: run.first_tag, ..Block::default() }), run.end_tag());
        self.tags.insert(run.first_tag..end);
        self.runs += 1;
        block.push(run);
        self.blocks.insert(end, block);
    }

    /// Takes those of `tags` that are here, oldest first.
    pub fn take(&mut self, mut tags: Range<u64>, mut sink: impl FnMut(Taken)) {
        while !tags.is_empty()
            && let Some((&end, block)) = self.blocks.range(tags.start + 1..).next()
        {
            let runs = block.runs().skip_while(|run| run.tags.end <= tags.start);
            for run in runs.take_while(|run| run.tags.start < tags.end) {
                let wanted = run.tags.start.max(tags.start)..run.tags.end.min(tags.end);
                self.tags.within(wanted).for_each(|part| sink(run.part(part)));
            }
            self.tags.remove(tags.start..end.min(tags.end));
            if !self.tags.overlaps(block.first_tag..end) {
                self.runs -= block.runs;
                self.blocks.remove(&end);
            }
            tags.start = end;
        }
    }

    /// The tags and the source of each run, in order.
    pub fn sources(&self) -> impl Iterator<Item = (Range<u64>, &InFlight)> {
        self.blocks.values().flat_map(Block::runs).map(|run| (run.tags, run.source))
    }

    /// The source, the ids and the first tag of each part of a run that is still here.
    pub fn held(&self) -> impl Iterator<Item = (&InFlight, Range<u64>, u64)> {
        self.blocks.values().flat_map(Block::runs).flat_map(|Run { tags, source, first_id, .. }| {
            let id = move |tag| first_id + (tag - tags.start);
            self.tags.within(tags.start..tags.end).map(move |part| (source, id(part.start)..id(part.end), part.start))
        })
    }

    /// The source and the time of each run that still has a delivery.
    pub fn times(&self) -> impl Iterator<Item = (&InFlight, Option<Millis>)> {
        let runs = self.blocks.values().flat_map(Block::runs);
        runs.filter(|run| self.tags.overlaps(run.tags.clone())).map(|run| (run.source, run.since))
    }
}
