//! A follower refuses messages that its disk has no room for, since they would hold up the records that could make room.
//!
//! Its status says so. The leader then keeps no log for it, and sends snapshots, which leave out what has been settled
//! meanwhile. So it catches up once its disk has room, or the queues have been drained.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::layout::{DEFINITIONS, GroupId};
use super::member::Member;
use super::raft_types::{AppendRequest, AppendResponse, Entry, Proposal};
use crate::journal::Record;

/// A smaller entry is never refused while its commit may depend on this node. The disk's reserve is there for it.
const LARGE_ENTRY: usize = 1 << 20;
/// How long a refusal is held back, since the leader tries again at once.
const PAUSE: Duration = Duration::from_secs(1);

impl Proposal {
    pub fn has_messages(&self) -> bool {
        self.records().any(|record| matches!(record, Record::Enqueue { .. }))
    }
}

impl Member {
    pub async fn append(&self, id: GroupId, request: AppendRequest) -> io::Result<AppendResponse> {
        let committed = request.committed.map_or(0, |last| last.index + 1);
        let can_wait = |entry: &&Entry| {
            id != DEFINITIONS && entry.log_id.index < committed
                || entry.proposal().is_some_and(|proposal| proposal.size() >= LARGE_ENTRY)
        };
        let optional = || request.entries.iter().filter(can_wait).filter_map(Entry::proposal);
        let bytes: usize = optional().map(Proposal::size).sum();
        let claim = (bytes > 0).then(|| self.broker.journal.claim(bytes));
        if matches!(claim, Some(None)) && optional().any(|one| one.size() >= LARGE_ENTRY || one.has_messages()) {
            drop(request);
            return Err(self.refuse_for_lack_of_room(id, bytes).await);
        }
        let (group, has_entries) = (self.group(id)?, !request.entries.is_empty());
        let response =
            AppendResponse::of(group.raft.append_entries(request.into_openraft()?).await.map_err(io::Error::other)?);
        if has_entries && matches!(response, AppendResponse::Matched(_)) && group.lacks_room.load(Relaxed) {
            self.set_lacks_room(id, false);
        }
        Ok(response)
    }

    pub async fn refuse_for_lack_of_room(&self, group: GroupId, bytes: usize) -> io::Error {
        if self.set_lacks_room(group, true) {
            tracing::error!(
                group,
                bytes,
                "the disk has no room for an entry of a group's log; this replica falls behind"
            );
        }
        tokio::time::sleep(PAUSE).await;
        io::ErrorKind::StorageFull.into()
    }

    /// Returns whether that is news.
    pub fn set_lacks_room(&self, group: GroupId, lacks_room: bool) -> bool {
        let is_news = self.group(group).is_ok_and(|group| group.lacks_room.swap(lacks_room, Relaxed) != lacks_room);
        if is_news {
            self.status_changed.send_replace(());
        }
        is_news
    }
}
