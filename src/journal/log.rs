//! The commit log's queue: records wait here for the next commit, and tasks wait here for their records.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;

use super::log_block::Pending;
use super::record::Record;
use super::signal::Signal;
use crate::exception::{Exception, ReplyCode};

/// How long records that nobody waits for, such as acks, may wait for the next commit.
const COMMIT_DELAY: Duration = Duration::from_millis(20);
/// So many bytes are worth a commit of their own.
const FULL_COMMIT: usize = 1 << 20;

/// A point in this process's log. The default is before everything, and so always synced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(u64);

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("the broker could not write to its disk")]
pub struct NotSynced;

impl From<NotSynced> for Exception {
    fn from(error: NotSynced) -> Self {
        ReplyCode::InternalError.because(error)
    }
}

#[derive(Default)]
pub struct Log {
    state: Mutex<State>,
    synced: AtomicU64,
    unsynced_bytes: AtomicUsize,
    pub commit_due: Signal,
}

#[derive(Default)]
struct State {
    records: Vec<Pending>,
    bytes: usize,
    /// The bytes that the writer has taken and not yet synced.
    taken_bytes: usize,
    appended: Position,
    /// The end of what the writer has taken, and of what it last failed to write.
    taken: Position,
    failed: Position,
    waiters: Vec<(Position, Waker)>,
}

impl Log {
    /// If `atomic`, a crash keeps all of the records or none.
    pub fn append(&self, records: impl ExactSizeIterator<Item = Record>, atomic: bool) -> Position {
        let last = records.len().saturating_sub(1);
        let mut state = self.state.lock();
        let before = state.bytes;
        let mut bodies = foldhash::HashSet::default();
        for (index, record) in records.enumerate() {
            let pending = Pending::new(record, !atomic || index == last);
            let repeated = pending.body().filter(|&body| !bodies.insert(body)).map_or(0, |(_, length)| length);
            state.bytes += pending.record.size() - repeated;
            state.records.push(pending);
        }
        state.appended.0 += 1;
        let (position, after) = (state.appended, state.bytes);
        self.unsynced_bytes.fetch_add(after - before, Ordering::Relaxed);
        drop(state);
        if before < FULL_COMMIT && after >= FULL_COMMIT {
            self.commit_due.now();
        } else if before == 0 {
            self.commit_due.within(COMMIT_DELAY);
        }
        position
    }

    pub fn end(&self) -> Position {
        self.state.lock().appended
    }

    pub fn unsynced_bytes(&self) -> usize {
        self.unsynced_bytes.load(Ordering::Relaxed)
    }

    pub fn is_synced(&self, position: Position) -> bool {
        self.synced.load(Ordering::Acquire) >= position.0
    }

    pub fn synced(self: &Arc<Self>, position: Position) -> Synced {
        Synced { log: self.clone(), position, waiting: None }
    }

    /// Hands every waiting record to the writer, and returns the position after them.
    pub fn take(&self, records: &mut Vec<Pending>) -> Position {
        let mut state = self.state.lock();
        if records.is_empty() {
            std::mem::swap(records, &mut state.records);
        } else {
            records.append(&mut state.records);
        }
        state.taken_bytes += std::mem::take(&mut state.bytes);
        state.taken = state.appended;
        state.taken
    }

    /// Reports how the commit up to `position` went.
    pub fn finish(&self, position: Position, outcome: Result<(), NotSynced>) {
        let mut state = self.state.lock();
        match outcome {
            Ok(()) => {
                self.synced.store(position.0, Ordering::Release);
                self.unsynced_bytes.fetch_sub(std::mem::take(&mut state.taken_bytes), Ordering::Relaxed);
            }
            Err(NotSynced) => state.failed = position,
        }
        let due: Vec<_> = state.waiters.extract_if(.., |(awaited, _)| *awaited <= position).collect();
        drop(state);
        due.into_iter().for_each(|(_, waker)| waker.wake());
    }
}

/// Resolves once a position is on disk, or its commit has failed.
pub struct Synced {
    log: Arc<Log>,
    position: Position,
    waiting: Option<Waker>,
}

impl Synced {
    fn reached(&self) -> bool {
        self.log.is_synced(self.position)
    }
}

impl Future for Synced {
    type Output = Result<(), NotSynced>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        if this.reached() {
            return Poll::Ready(Ok(()));
        }
        let mut state = this.log.state.lock();
        if this.reached() {
            return Poll::Ready(Ok(()));
        } else if state.failed >= this.position {
            return Poll::Ready(Err(NotSynced));
        }
        if !this.waiting.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
            state.waiters.push((this.position, this.waiting.insert(context.waker().clone()).clone()));
            let untaken = this.position > state.taken;
            drop(state);
            if untaken {
                this.log.commit_due.now();
            }
        }
        Poll::Pending
    }
}
