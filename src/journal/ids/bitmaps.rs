//! The scattered part of a set of ids: a bit for each id, in aligned blocks.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::{Buf, BufMut};

const WORDS: usize = 16;
/// How many ids a bitmap covers.
pub const BLOCK: u64 = 64 * WORDS as u64;

/// Each under the first id of its block. None is empty.
#[derive(Clone, Debug, Default)]
pub struct Bitmaps(BTreeMap<u64, Box<Bitmap>>);

#[derive(Clone, Debug, Default)]
struct Bitmap {
    words: [u64; WORDS],
    ones: u64,
}

/// The positions that `ids` have in the block that starts at `first`.
fn bits(first: u64, ids: &Range<u64>) -> Range<u64> {
    ids.start.saturating_sub(first).min(BLOCK)..ids.end.saturating_sub(first).min(BLOCK)
}

/// The index of each word that holds some of `bits`, with a mask of those.
fn masks(bits: Range<u64>) -> impl Iterator<Item = (usize, u64)> {
    (bits.start / 64..bits.end.div_ceil(64)).map(move |word| {
        let (below, above) = (bits.start.saturating_sub(64 * word), (64 * word + 64).saturating_sub(bits.end));
        (word as usize, u64::MAX << below & u64::MAX >> above)
    })
}

impl Bitmap {
    fn find(&self, bits: Range<u64>, value: bool) -> Option<u64> {
        masks(bits).find_map(|(index, mask)| {
            let found = mask & if value { self.words[index] } else { !self.words[index] };
            (found != 0).then(|| 64 * index as u64 + u64::from(found.trailing_zeros()))
        })
    }

    fn first_within(&self, first: u64, ids: &Range<u64>) -> Option<Range<u64>> {
        let bits = bits(first, ids);
        let start = self.find(bits.clone(), true)?;
        Some(first + start..first + self.find(start..bits.end, false).unwrap_or(bits.end))
    }
}

impl Bitmaps {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn blocks(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.keys().map(|&first| first..first + BLOCK)
    }

    fn overlapping(&self, ids: Range<u64>) -> impl Iterator<Item = (u64, &Bitmap)> {
        let firsts = if ids.is_empty() { 0..0 } else { ids.start - ids.start % BLOCK..ids.end };
        self.0.range(firsts).map(|(&first, bitmap)| (first, &**bitmap))
    }

    /// The first block with a bitmap that `ids` reach into.
    pub fn first_block(&self, ids: Range<u64>) -> Option<Range<u64>> {
        self.overlapping(ids).next().map(|(first, _)| first..first + BLOCK)
    }

    /// It ends with its block, at the latest.
    pub fn first_within(&self, ids: Range<u64>) -> Option<Range<u64>> {
        self.overlapping(ids.clone()).find_map(|(first, bitmap)| bitmap.first_within(first, &ids))
    }

    pub fn count_within(&self, ids: Range<u64>) -> u64 {
        let count = |(first, bitmap): (u64, &Bitmap)| match bits(first, &ids) {
            Range { start: 0, end: BLOCK } => bitmap.ones,
            bits => masks(bits).map(|(index, mask)| u64::from((bitmap.words[index] & mask).count_ones())).sum(),
        };
        self.overlapping(ids.clone()).map(count).sum()
    }

    /// Sets or clears those of `ids` that are in the block that starts at `first`. Returns how many that changed.
    pub fn set(&mut self, first: u64, ids: Range<u64>, value: bool) -> u64 {
        let (bitmap, mut changed) = (self.0.entry(first).or_default(), 0);
        for (index, mask) in masks(bits(first, &ids)) {
            let word = &mut bitmap.words[index];
            let flips = mask & if value { !*word } else { *word };
            *word ^= flips;
            changed += u64::from(flips.count_ones());
        }
        bitmap.ones = if value { bitmap.ones + changed } else { bitmap.ones - changed };
        changed
    }

    /// Removes a bitmap that is full or nearly empty, and returns its ids.
    pub fn take_if_plain(&mut self, first: u64) -> Option<Vec<Range<u64>>> {
        self.0.get(&first).filter(|bitmap| bitmap.ones <= 2 || bitmap.ones == BLOCK)?;
        let (bitmap, mut rest) = (self.0.remove(&first)?, first..first + BLOCK);
        Some(std::iter::from_fn(|| bitmap.first_within(first, &rest).inspect(|part| rest.start = part.end)).collect())
    }

    pub fn append(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.0.len() as u64);
        for (&first, bitmap) in &self.0 {
            out.put_u64_le(first);
            bitmap.words.iter().for_each(|&word| out.put_u64_le(word));
        }
    }

    pub fn decode(input: &mut &[u8]) -> Option<Self> {
        let mut bitmaps = Self::default();
        for _ in 0..input.try_get_u64_le().ok()? {
            let (first, mut bitmap) = (input.try_get_u64_le().ok()?, Box::<Bitmap>::default());
            for word in &mut bitmap.words {
                *word = input.try_get_u64_le().ok()?;
                bitmap.ones += u64::from(word.count_ones());
            }
            if bitmap.ones == 0 || !first.is_multiple_of(BLOCK) || first.checked_add(BLOCK).is_none() {
                return None;
            }
            bitmaps.0.insert(first, bitmap);
        }
        Some(bitmaps)
    }
}
