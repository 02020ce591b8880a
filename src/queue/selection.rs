//! How a stream serves a consumer that has a filter, or has come to a chunk.
//!
//! A filter may be slow and may pass over millions of messages, and a chunk may have to be decompressed. So the rules do
//! neither. They hand their caller one page of [`Candidates`] at a time, and deliver from the [`Selection`] that comes back.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::message::Entries;

/// Messages that a consumer's filter has yet to see.
pub struct Candidates<C> {
    pub consumer: Arc<C>,
    pub page: Entries,
    /// The page starts with the first of these, and any of its messages after them are not on disk yet.
    pub ids: Range<u64>,
}

/// What a filter has made of the messages before `end`.
#[derive(Debug)]
pub struct Selection {
    matches: VecDeque<Range<u64>>,
    pub end: u64,
    /// The messages, if they have come out of chunks.
    pub unpacked: VecDeque<Entries>,
}

impl Selection {
    /// It covers the first candidate even if the page lacks that, so that the consumer gets on.
    pub fn of<C>(candidates: &Candidates<C>) -> Self {
        Self { matches: VecDeque::new(), end: candidates.ids.start + 1, unpacked: VecDeque::new() }
    }

    /// The ids come in rising order.
    pub fn add(&mut self, id: u64, is_match: bool) {
        self.end = id + 1;
        match self.matches.back_mut() {
            _ if !is_match => {}
            Some(last) if last.end == id => last.end += 1,
            _ => self.matches.push_back(id..id + 1),
        }
    }
}

/// Where a consumer stands with its filter.
#[derive(Debug, Default)]
pub enum Filtering {
    /// Its next message has not been handed to the caller.
    #[default]
    Idle,
    Awaited,
    Selected(Box<Selection>),
}

impl Filtering {
    /// Moves `next` over the messages that are known not to match. Returns the end of the matches that start there.
    pub(super) fn skip(&mut self, next: &mut u64) -> Option<u64> {
        let Self::Selected(selection) = self else { return None };
        while selection.matches.pop_front_if(|ids| ids.end <= *next).is_some() {}
        let matches = selection.matches.front().cloned();
        *next = matches.as_ref().map_or(selection.end, |ids| ids.start).max(*next);
        if matches.is_none() {
            *self = Self::Idle;
        }
        matches.map(|ids| ids.end)
    }

    /// The unpacked messages from `next` on, as far as they lie side by side. Earlier ones are dropped.
    pub(super) fn unpacked_from(&mut self, next: u64) -> Option<Entries> {
        let Self::Selected(selection) = self else { return None };
        loop {
            let run = selection.unpacked.front_mut()?;
            let passed = run.iter().take_while(|entry| entry.id() < next).map(|entry| entry.span()).sum();
            if passed < run.parts()[0].len() {
                *run = run.slice(passed..run.parts()[0].len());
                return Some(run.clone());
            }
            selection.unpacked.pop_front();
        }
    }
}
