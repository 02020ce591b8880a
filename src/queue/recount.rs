//! Makes the size of a set of messages exact again, after some have joined or left it with an estimated size.
//! Only the pages of those messages are read, unless they are gone by then.

use super::span::{Sizing, Span};
use crate::journal::IdSet;
use crate::message::Entries;

/// For the messages of one lane.
#[derive(Default)]
pub struct Recount {
    /// The exact size of the set without `missing` and with `surplus`.
    pub counted: u64,
    missing: IdSet,
    surplus: IdSet,
}

impl Recount {
    /// For a set whose size has been exact until now.
    pub fn from_exact(counted: u64) -> Self {
        Self { counted, ..Self::default() }
    }

    /// For a set of whose size nothing is known.
    pub fn of_all(missing: IdSet) -> Self {
        Self { missing, ..Self::default() }
    }

    pub fn add(&mut self, span: &Span) {
        if span.sizing == Sizing::Estimated || self.surplus.overlaps(span.ids.clone()) {
            self.missing.insert(span.ids.clone());
        } else {
            self.counted += span.bytes;
        }
    }

    pub fn remove(&mut self, span: &Span) {
        if span.sizing != Sizing::Estimated && !self.missing.overlaps(span.ids.clone()) {
            self.counted = self.counted.saturating_sub(span.bytes);
            return;
        }
        self.missing.gaps(span.ids.clone()).for_each(|counted| self.surplus.insert(counted));
        self.missing.remove(span.ids.clone());
    }

    /// The id whose page is wanted next. `None` once the count is exact.
    pub fn wanted(&self) -> Option<u64> {
        self.surplus.first().or_else(|| self.missing.first()).map(|ids| ids.start)
    }

    pub fn count(&mut self, page: &Entries) {
        let ids = page.ids();
        if !self.missing.overlaps(ids.clone()) && !self.surplus.overlaps(ids) {
            return;
        }
        for entry in page.iter() {
            let (ids, size) = (entry.id()..entry.end(), u64::from(entry.body_size()));
            self.counted += size * self.missing.remove(ids.clone()).min(1);
            self.counted = self.counted.saturating_sub(size * self.surplus.remove(ids).min(1));
        }
    }

    /// These can no longer be read. Returns false if that leaves the count wrong for good.
    pub fn skip(&mut self, gone: std::ops::Range<u64>) -> bool {
        self.missing.remove(gone.clone());
        !self.surplus.overlaps(gone)
    }
}
