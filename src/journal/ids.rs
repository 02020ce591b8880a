use std::collections::BTreeMap;
use std::ops::Range;

/// A set of message ids, held as ranges: its size follows how scattered the ids are, not how many.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct IdSet {
    /// Each range's start under its end, so that taking ids from the front of a range changes no key.
    starts: BTreeMap<u64, u64>,
    len: u64,
}

impl IdSet {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn first(&self) -> Option<Range<u64>> {
        self.starts.first_key_value().map(|(&end, &start)| start..end)
    }

    pub fn ranges(&self) -> impl ExactSizeIterator<Item = Range<u64>> {
        self.starts.iter().map(|(&end, &start)| start..end)
    }

    /// The parts of `ids` that are in the set.
    pub fn within(&self, ids: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        (self.starts.range(ids.start.saturating_add(1)..))
            .map(move |(&end, &start)| start.max(ids.start)..end.min(ids.end))
            .take_while(|part| !part.is_empty())
    }

    pub fn count_within(&self, ids: Range<u64>) -> u64 {
        self.within(ids).map(|part| part.end - part.start).sum()
    }

    pub fn overlaps(&self, ids: Range<u64>) -> bool {
        self.within(ids).next().is_some()
    }

    pub fn contains(&self, id: u64) -> bool {
        self.overlaps(id..id.saturating_add(1))
    }

    pub fn insert(&mut self, mut ids: Range<u64>) {
        if ids.is_empty() {
            return;
        }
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

    /// Returns how many of `ids` were there.
    pub fn remove(&mut self, ids: Range<u64>) -> u64 {
        let before = self.len;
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
        if self.len == 0 {
            // An emptied tree keeps its root, and a node has many idle queues.
            self.starts = BTreeMap::new();
        }
        before - self.len
    }
}

impl FromIterator<Range<u64>> for IdSet {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut set = Self::default();
        ranges.into_iter().for_each(|ids| set.insert(ids));
        set
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_set_of_single_ids() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut set, mut naive) = (IdSet::default(), BTreeSet::new());
            for _ in 0..60 {
                let start = random.u64(..50);
                let ids = start..start + random.u64(..9);
                let present = naive.range(ids.clone()).count() as u64;
                assert_eq!(set.count_within(ids.clone()), present, "seed {seed}");
                if random.bool() {
                    set.insert(ids.clone());
                    naive.extend(ids);
                } else {
                    assert_eq!(set.remove(ids.clone()), present, "seed {seed}");
                    naive.retain(|id| !ids.contains(id));
                }
                assert!(set.ranges().flatten().eq(naive.iter().copied()), "seed {seed}");
                assert!(set.ranges().all(|range| !naive.contains(&range.end)), "seed {seed}: ranges touch");
                assert_eq!(set.len(), naive.len() as u64, "seed {seed}");
            }
        }
    }
}
