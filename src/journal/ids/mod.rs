//! Sets of message ids, and what is known of their members, in little memory however scattered the ids are.

mod bitmaps;
mod returns;
mod rows;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::{Buf, BufMut};

use bitmaps::{BLOCK, Bitmaps};
pub use returns::{ReturnMap, Returns};
pub use rows::Rows;

/// A set of so few ranges has no use for bitmaps.
const FEW_RANGES: usize = 16;
/// So many ranges take about as much memory as the bitmap of their block.
const RANGES_PER_BITMAP: usize = 6;

/// A set of message ids. Neighbours are held as one range, and a block in which they are scattered as a bitmap.
#[derive(Clone, Debug, Default)]
pub struct IdSet {
    /// Each range's start under its end, so that taking ids from the front of a range changes no key.
    starts: BTreeMap<u64, u64>,
    /// No range reaches into a block that has a bitmap.
    bitmaps: Option<Box<Bitmaps>>,
    len: u64,
}

impl IdSet {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn first(&self) -> Option<Range<u64>> {
        match &self.bitmaps {
            None => self.starts.first_key_value().map(|(&end, &start)| start..end),
            Some(_) => self.first_within(0..u64::MAX),
        }
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.within(0..u64::MAX)
    }

    /// The parts of `ids` that are in the set. No two of them touch.
    pub fn within(&self, mut ids: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        std::iter::from_fn(move || self.first_within(ids.clone()).inspect(|part| ids.start = part.end))
    }

    /// The parts of `ids` that are not in the set.
    pub fn gaps(&self, ids: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let mut start = ids.start;
        (self.within(ids.clone()).chain(std::iter::once(ids.end..ids.end)))
            .map(move |part| std::mem::replace(&mut start, part.end)..part.start)
            .filter(|gap| !gap.is_empty())
    }

    #[inline]
    fn first_within(&self, ids: Range<u64>) -> Option<Range<u64>> {
        let Some(bitmaps) = &self.bitmaps else { return self.ranges_within(ids).next() };
        let piece = |ids: Range<u64>| {
            let range = self.ranges_within(ids.clone()).next();
            bitmaps.first_within(ids.start..range.as_ref().map_or(ids.end, |range| range.start)).or(range)
        };
        let mut part = piece(ids.clone())?;
        while part.end.is_multiple_of(BLOCK)
            && let Some(next) = piece(part.end..ids.end).filter(|next| next.start == part.end)
        {
            part.end = next.end;
        }
        Some(part)
    }

    /// Leaves the bitmaps out.
    #[inline]
    fn ranges_within(&self, ids: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        (self.starts.range(ids.start.saturating_add(1)..))
            .map(move |(&end, &start)| start.max(ids.start)..end.min(ids.end))
            .take_while(|part| !part.is_empty())
    }

    pub fn count_within(&self, ids: Range<u64>) -> u64 {
        let in_bitmaps = self.bitmaps.as_ref().map_or(0, |bitmaps| bitmaps.count_within(ids.clone()));
        in_bitmaps + self.ranges_within(ids).map(|part| part.end - part.start).sum::<u64>()
    }

    pub fn overlaps(&self, ids: Range<u64>) -> bool {
        self.ranges_within(ids.clone()).next().is_some()
            || self.bitmaps.as_ref().is_some_and(|bitmaps| bitmaps.first_within(ids).is_some())
    }

    pub fn contains(&self, id: u64) -> bool {
        self.overlaps(id..id.saturating_add(1))
    }

    pub fn insert(&mut self, ids: Range<u64>) {
        if ids.is_empty() {
            return;
        }
        let (start, ranges) = (ids.start, self.starts.len());
        if self.bitmaps.is_some() {
            self.insert_beside_bitmaps(ids);
        } else {
            self.insert_range(ids);
        }
        if self.starts.len() > ranges.max(FEW_RANGES) {
            self.make_bitmap_if_scattered(start);
        }
    }

    fn insert_range(&mut self, mut ids: Range<u64>) {
        while let Some((&end, &start)) = self.starts.range(ids.start..).next()
            && start <= ids.end
        {
            self.starts.remove(&end);
            self.len -= end - start;
            ids = start.min(ids.start)..end.max(ids.end);
        }
        self.starts.insert(ids.end, ids.start);
        self.len += ids.end - ids.start;
    }

    fn insert_beside_bitmaps(&mut self, mut ids: Range<u64>) {
        while let Some(bitmaps) = &mut self.bitmaps
            && let Some(block) = bitmaps.first_block(ids.clone())
        {
            self.len += bitmaps.set(block.start, ids.clone(), true);
            self.drop_bitmap_if_plain(block.start);
            if ids.start < block.start {
                self.insert_range(ids.start..block.start);
            }
            ids.start = block.end;
        }
        if !ids.is_empty() {
            self.insert_range(ids);
        }
    }

    /// Returns how many of `ids` were there.
    pub fn remove(&mut self, ids: Range<u64>) -> u64 {
        let (before, ranges) = (self.len, self.starts.len());
        self.remove_range(ids.clone());
        if self.starts.len() > ranges.max(FEW_RANGES) {
            self.make_bitmap_if_scattered(ids.start);
        }
        let mut rest = ids;
        while let Some(bitmaps) = &mut self.bitmaps
            && let Some(block) = bitmaps.first_block(rest.clone())
        {
            self.len -= bitmaps.set(block.start, rest.clone(), false);
            self.drop_bitmap_if_plain(block.start);
            rest.start = block.end;
        }
        if self.len == 0 {
            // An emptied tree keeps its root, and a node has many idle queues.
            self.starts = BTreeMap::new();
        }
        before - self.len
    }

    #[inline]
    fn remove_range(&mut self, ids: Range<u64>) {
        while !ids.is_empty()
            && let Some((&end, slot)) = self.starts.range_mut(ids.start + 1..).next()
            && *slot < ids.end
        {
            let start = std::mem::replace(slot, ids.end);
            self.len -= end.min(ids.end) - start.max(ids.start);
            if end <= ids.end {
                self.starts.remove(&end);
            }
            if start < ids.start {
                self.starts.insert(ids.start, start);
            }
            if end >= ids.end {
                break;
            }
        }
    }

    fn make_bitmap_if_scattered(&mut self, id: u64) {
        let first = id - id % BLOCK;
        let Some(block) = first.checked_add(BLOCK).map(|end| first..end) else { return };
        if self.ranges_within(block.clone()).nth(RANGES_PER_BITMAP - 1).is_none() {
            return;
        }
        let parts: Vec<_> = self.ranges_within(block.clone()).collect();
        self.remove_range(block);
        let bitmaps = self.bitmaps.get_or_insert_default();
        self.len += parts.into_iter().map(|part| bitmaps.set(first, part, true)).sum::<u64>();
    }

    fn drop_bitmap_if_plain(&mut self, first: u64) {
        let Some(parts) = self.bitmaps.as_mut().and_then(|bitmaps| bitmaps.take_if_plain(first)) else { return };
        self.bitmaps.take_if(|bitmaps| bitmaps.is_empty());
        for part in parts {
            self.len -= part.end - part.start;
            self.insert_range(part);
        }
    }

    /// The ranges and then the bitmaps, each after their number.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.starts.len() as u64);
        self.starts.iter().flat_map(|(&end, &start)| [start, end]).for_each(|id| out.put_u64_le(id));
        self.bitmaps.as_deref().unwrap_or(&Bitmaps::default()).encode(out);
    }

    /// Fails unless every id is before `end`. Data format 1 has no bitmaps.
    pub fn decode(input: &mut &[u8], format: u32, end: u64) -> Option<Self> {
        let mut set = Self::default();
        for _ in 0..input.try_get_u64_le().ok()? {
            set.insert(Some(input.try_get_u64_le().ok()?..input.try_get_u64_le().ok()?).filter(|ids| !ids.is_empty())?);
        }
        if format > 1 {
            set.add_bitmaps(Bitmaps::decode(input)?)?;
        }
        (!set.overlaps(end..u64::MAX)).then_some(set)
    }

    /// Fails if the set has ids in one of their blocks.
    fn add_bitmaps(&mut self, new: Bitmaps) -> Option<()> {
        if new.blocks().any(|block| self.overlaps(block)) {
            return None;
        }
        self.len += new.count_within(0..u64::MAX);
        if !new.is_empty() {
            self.bitmaps.get_or_insert_default().append(new);
        }
        Some(())
    }
}

impl PartialEq for IdSet {
    fn eq(&self, other: &Self) -> bool {
        self.ranges().eq(other.ranges())
    }
}

impl FromIterator<Range<u64>> for IdSet {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut set = Self::default();
        ranges.into_iter().for_each(|ids| set.insert(ids));
        set
    }
}
