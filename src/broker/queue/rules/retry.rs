//! Requeued messages that wait out their back-off.

use std::collections::BTreeMap;

use super::ready::Ready;
use crate::broker::queue::span::{Span, Spans};
use crate::broker::queue::{MAX_TTL, Settlement};
use crate::message::Millis;

/// `x-delayed-retry-type`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RetryType {
    Disabled,
    All,
    Failed,
    Returned,
}

/// The `x-delayed-retry` arguments. Times are in milliseconds.
#[derive(Clone, Debug, PartialEq)]
pub struct Backoff {
    pub kind: RetryType,
    pub min: u64,
    pub max: u64,
    /// Without one the wait grows linearly.
    pub multiplier: Option<f64>,
}

impl Default for Backoff {
    fn default() -> Self {
        Self { kind: RetryType::All, min: 1000, max: MAX_TTL as u64, multiplier: None }
    }
}

impl Backoff {
    /// When a message that has come back `count` times may go out again, unless that is at once.
    pub fn due(&self, now: Millis, settlement: Settlement, count: u32) -> Option<Millis> {
        let waits = match self.kind {
            RetryType::Disabled => false,
            RetryType::All => true,
            RetryType::Failed => settlement == Settlement::Requeue,
            RetryType::Returned => settlement == Settlement::Return,
        };
        waits.then(|| self.due_after(now, count))?
    }

    /// The same, whatever the settlement was.
    pub fn due_after(&self, now: Millis, count: u32) -> Option<Millis> {
        let factor = self.multiplier.map_or(count.into(), |multiplier| multiplier.powf(f64::from(count) - 1.0));
        let wait = ((self.min as f64 * factor) as u64).min(self.max);
        // Messages that fail at about the same time share a due time, and so one range in memory and on disk.
        let grain = (wait / 128).clamp(1, 1000);
        // The clock has left out a part of this millisecond.
        (wait > 0).then(|| Millis(now.plus(wait + 1).0.next_multiple_of(grain)))
    }
}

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
