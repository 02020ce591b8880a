//! How often each of a lane's messages has come back.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::{Buf, BufMut};

use super::{IdSet, Rows};
use crate::message::Millis;

/// A change rewrites its chunk, so this trades time for memory.
const CHUNK_RUNS: usize = 32;

/// How often a message has come back from a consumer, and when it may next go out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Returns {
    /// With the top bit set, the queue's mark of a pending dead letter or of a kept message instead.
    pub count: u32,
    /// How many of those times the consumer only gave it back, and its delivery did not fail.
    pub released: u32,
    pub due: Millis,
}

impl Returns {
    /// The two counts, as they are stored.
    pub(in crate::journal) fn counts(self) -> u64 {
        u64::from(self.released) << 32 | u64::from(self.count)
    }

    pub(in crate::journal) fn from_counts(counts: u64, due: Millis) -> Self {
        Self { count: counts as u32, released: (counts >> 32) as u32, due }
    }
}

type Run = (Range<u64>, Returns);

/// Runs of ids with the same [`Returns`]. A run may span settled messages, so that acks between its messages do not
/// split it, but it has at least one that is live.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReturnMap {
    /// Packed runs, under the end of the last.
    chunks: BTreeMap<u64, Box<[u8]>>,
}

fn pack(runs: &[Run]) -> Box<[u8]> {
    let row = |(ids, returns): &Run| [ids.start, ids.end - ids.start, returns.counts(), returns.due.0];
    runs.iter().map(row).collect::<Rows<4>>().into_bytes()
}

fn unpack(chunk: &[u8]) -> impl Iterator<Item = Run> {
    Rows::read(chunk)
        .map(|[start, len, count, due]| (start..start.saturating_add(len), Returns::from_counts(count, Millis(due))))
}

impl ReturnMap {
    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Run> {
        self.chunks.values().flat_map(|chunk| unpack(chunk))
    }

    /// The whole of each run that has some of `ids`.
    pub fn overlapping(&self, ids: &Range<u64>) -> impl Iterator<Item = Run> + use<'_> {
        let Range { start, end } = *ids;
        (self.chunks.range(start.saturating_add(1)..).flat_map(|(_, chunk)| unpack(chunk)))
            .skip_while(move |(run, _)| run.end <= start)
            .take_while(move |(run, _)| run.start < end)
    }

    /// For a live message.
    pub fn get(&self, &id: &u64) -> Option<Returns> {
        self.overlapping(&(id..id.saturating_add(1))).next().map(|(_, returns)| returns)
    }

    pub fn set(&mut self, ids: Range<u64>, returns: Returns, live: &IdSet) {
        if !live.overlaps(ids.clone()) {
            return;
        }
        self.edit(&ids, |runs| {
            let overlapped = overlapped(runs, &ids);
            let (old, has_live) = (&runs[overlapped.clone()], |(ids, _): &Run| live.overlaps(ids.clone()));
            let before = old.first().map(|(run, returns)| (run.start..ids.start, *returns)).filter(has_live);
            let after = old.last().map(|(run, returns)| (ids.end..run.end, *returns)).filter(has_live);
            let index = overlapped.start + usize::from(before.is_some());
            runs.splice(overlapped, before.into_iter().chain([(ids.clone(), returns)]).chain(after));
            join_to_previous(runs, index + 1, live);
            join_to_previous(runs, index, live);
        });
    }

    /// Comes after `ids` have left `live`.
    pub fn forget(&mut self, ids: Range<u64>, live: &IdSet) {
        let is_settled = |(run, _): &Run| !live.overlaps(run.clone());
        if self.overlapping(&ids).any(|run| is_settled(&run)) {
            self.edit(&ids, |runs| runs.extract_if(overlapped(runs, &ids), |run| is_settled(run)).for_each(drop));
        }
        if self.chunks.is_empty() {
            // An emptied tree keeps its root.
            self.chunks = BTreeMap::new();
        }
    }

    /// Lets `change` work on the runs in and around `ids`. It must leave none of those that lie wholly within `ids`.
    fn edit(&mut self, ids: &Range<u64>, change: impl FnOnce(&mut Vec<Run>)) {
        let first = self.chunks.range(ids.start.saturating_add(1)..).next().or(self.chunks.last_key_value());
        let first = first.map_or(0, |(&end, _)| end);
        let last = self.chunks.range(ids.end..).next().or(self.chunks.last_key_value()).map_or(0, |(&end, _)| end);
        let mut runs = Vec::with_capacity(CHUNK_RUNS + 2);
        for (end, chunk) in self.chunks.extract_if(first..=last, |_, _| true) {
            if end == first || end == last {
                runs.extend(unpack(&chunk));
            }
        }
        change(&mut runs);
        // Or settling would leave many chunks with a run or two.
        if (1..CHUNK_RUNS / 4).contains(&runs.len())
            && let Some((_, next)) = self.chunks.extract_if(last.., |_, _| true).next()
        {
            runs.extend(unpack(&next));
        }
        // Runs mostly come in order, so at the end chunks are filled. Elsewhere they are left room to grow.
        let even = runs.len().div_ceil(runs.len().div_ceil(CHUNK_RUNS).max(1)).max(1);
        self.store(&runs, if ids.start >= last { CHUNK_RUNS } else { even });
    }

    fn store(&mut self, runs: &[Run], per_chunk: usize) {
        for chunk in runs.chunks(per_chunk) {
            self.chunks.extend(chunk.last().map(|(last, _)| (last.end, pack(chunk))));
        }
    }

    /// The number of chunks, and then each after its size.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.chunks.len() as u64);
        for chunk in self.chunks.values() {
            out.put_u16_le(chunk.len() as u16);
            out.extend_from_slice(chunk);
        }
    }

    /// Data format 1 has four numbers for a run in place of each chunk.
    pub fn decode(input: &mut &[u8], format: u32) -> Option<Self> {
        let (mut map, mut runs, mut end) = (Self::default(), Vec::new(), 0);
        for _ in 0..input.try_get_u64_le().ok()? {
            let checked = runs.len();
            if format == 1 {
                let mut number = || input.try_get_u64_le().ok();
                runs.push((
                    number()?..number()?,
                    Returns { count: number()?.try_into().ok()?, released: 0, due: Millis(number()?) },
                ));
            } else {
                let size = input.try_get_u16_le().ok()?;
                runs.extend(unpack(input.split_off(..size.into())?));
            }
            for (ids, _) in &runs[checked..] {
                end = (end <= ids.start && !ids.is_empty()).then_some(ids.end)?;
            }
            if format > 1 || runs.len() == CHUNK_RUNS {
                map.store(&std::mem::take(&mut runs), CHUNK_RUNS);
            }
        }
        map.store(&runs, CHUNK_RUNS);
        Some(map)
    }
}

/// The indices of the runs that have some of `ids`.
fn overlapped(runs: &[Run], ids: &Range<u64>) -> Range<usize> {
    runs.partition_point(|(run, _)| run.end <= ids.start)..runs.partition_point(|(run, _)| run.start < ids.end)
}

/// Makes one run of two that are alike, unless a live message lies between them.
fn join_to_previous(runs: &mut Vec<Run>, index: usize, live: &IdSet) {
    if let Some([previous, run]) = index.checked_sub(1).and_then(|previous| runs.get_mut(previous..=index))
        && previous.1 == run.1
        && !live.overlaps(previous.0.end..run.0.start)
    {
        previous.0.end = run.0.end;
        runs.remove(index);
    }
}
