//! What the journal keeps for one queue. Its [`Store`](super::Store) and the journal's threads share it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use parking_lot::Mutex;

use super::format::Id;
use super::lane::{Lane, LaneId, LaneSummary};
use crate::message::{Entries, Stamp};

/// No queue has this id.
pub const SHARED_BODIES: Id = 0;

#[derive(Default)]
pub struct QueueStore {
    pub id: Id,
    pub label: OnceLock<String>,
    pub contents: Mutex<Contents>,
    /// Held while adding to or removing from the lanes' last segments.
    pub writing: Mutex<()>,
    /// What the lanes have in RAM, as last counted into the node's total.
    pub memory: AtomicUsize,
}

#[derive(Default)]
pub struct Contents {
    /// In order of id.
    pub lanes: Vec<Lane>,
    pub last_stamp: Stamp,
    /// Whether the next checkpoint has this queue store on its list.
    pub dirty: bool,
    /// Whether the manifest has anything under this id, and how many bytes of that are messages.
    pub in_manifest: Option<usize>,
    pub discarded: bool,
    /// Whether the pager has this queue store on its list.
    pub paged: bool,
    pub was_read: bool,
    /// Whether the next change in the memory of its pages comes with a read.
    pub is_being_read: bool,
    /// By how many bytes its pages have grown since the last read.
    pub unread: usize,
    /// Messages whose pages have been asked for, and who wants to know when they come.
    pub wanted: Vec<(LaneId, u64)>,
    pub waiters: Vec<Waker>,
    /// Messages that recovery found missing from the log.
    pub lost: u64,
    /// Whether other nodes have these messages too.
    pub replica: bool,
    /// Oldest first.
    pub unmaterialised: VecDeque<Unmaterialised>,
}

impl Contents {
    pub fn lane(&mut self, id: LaneId) -> Option<&mut Lane> {
        let index = self.lanes.binary_search_by_key(&id, |lane| lane.summary.id).ok()?;
        self.lanes.get_mut(index)
    }

    #[inline]
    pub fn lane_or_new(&mut self, id: LaneId) -> &mut Lane {
        let index = self.index_or_new(id);
        &mut self.lanes[index]
    }

    #[inline]
    pub fn note_read(&mut self) {
        (self.was_read, self.is_being_read, self.unread) = (true, true, 0);
    }

    /// Notes a change in the memory of its pages. Returns whether they have grown by `most` with no reader in sight:
    /// none has ever come, or it is still busy with what is on disk. A replica's are soon settled without a read.
    pub fn is_backlog_after(&mut self, before: usize, after: usize, most: usize) -> bool {
        /// Each lane has a file of its own, so a store with hundreds, such as a delay wheel's, waits for more.
        const PER_LANE: usize = 128 << 10;
        // One large message may exceed `most`, though a reader has just taken it or asked for it.
        if std::mem::take(&mut self.is_being_read) {
            return false;
        }
        self.unread = (self.unread + after).saturating_sub(before);
        let is_backlog = self.unread > most.max(self.lanes.len().saturating_sub(1) * PER_LANE)
            && !self.replica
            && (!self.was_read || self.lanes.iter().any(|lane| !lane.segments.is_empty()));
        if is_backlog {
            self.unread = 0;
        }
        is_backlog
    }

    #[inline]
    pub fn index_or_new(&mut self, id: LaneId) -> usize {
        self.lanes.binary_search_by_key(&id, |lane| lane.summary.id).unwrap_or_else(|index| {
            self.lanes.reserve_exact(1);
            self.lanes.insert(index, Lane::new(LaneSummary { id, ..LaneSummary::default() }, Default::default()));
            index
        })
    }
}

impl QueueStore {
    pub fn new(id: Id, contents: Contents) -> Arc<Self> {
        Arc::new(Self { id, contents: Mutex::new(contents), ..Self::default() })
    }

    pub fn label(&self) -> &str {
        self.label.get().map_or(if self.id == SHARED_BODIES { "shared bodies" } else { "a queue" }, String::as_str)
    }
}

/// A record from another node that has been applied, and not yet logged.
pub struct Unmaterialised {
    pub mark: Mark,
    pub lane: LaneId,
    pub ids: Range<u64>,
    /// `None` if the ids were skipped.
    pub entries: Option<Entries>,
}

/// A moment in the order in which this process applies records.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Mark(pub(super) u64);
