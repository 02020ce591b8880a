//! Requeued messages that wait out their back-off.

use std::collections::BTreeMap;

use crate::message::Millis;
use crate::queue::ready::Ready;
use crate::queue::span::{Span, Spans};

#[derive(Default)]
pub struct Retries {
    pub waiting: Ready,
    /// An operator may have taken some of these out of `waiting`.
    due: BTreeMap<Millis, Spans>,
}

impl Retries {
    pub fn add(&mut self, span: Span, due: Millis) {
        self.waiting.put_back(span.clone());
        self.due.entry(due).or_default().push(span);
    }

    pub fn next_due(&self) -> Option<Millis> {
        self.due.keys().next().copied()
    }

    /// Returns whether any was due.
    pub fn release(&mut self, now: Millis, ready: &mut Ready) -> bool {
        let before = self.due.len();
        while let Some(first) = self.due.first_entry().filter(|first| *first.key() <= now) {
            for span in first.remove().drain() {
                self.waiting.extract(&span).into_iter().for_each(|part| ready.put_back(part));
            }
        }
        self.due.len() < before
    }
}
