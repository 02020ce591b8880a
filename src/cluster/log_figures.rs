//! How far this node's Raft logs have come, for the metrics.

use std::time::Duration;

use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;

use super::group::Group;
use super::layout::GroupId;
use super::lifecycle::Cluster;

/// Each index counts the entries up to there, so it is 0 while there is none.
#[derive(Clone, Copy)]
pub struct LogFigures {
    pub group: GroupId,
    pub written: u64,
    pub committed: u64,
    pub applied: u64,
    /// The log has dropped these.
    pub purged: u64,
    /// Of the last entry of messages that this node proposed.
    pub commit_latency: Option<Duration>,
}

impl LogFigures {
    fn of(group: &Group) -> Self {
        let (commit_latency, watched) = (*group.commit_latency.lock(), group.raft.metrics());
        let metrics = watched.borrow_watched();
        Self {
            group: group.id,
            written: metrics.last_log_index.map_or(0, |index| index + 1),
            committed: metrics.local_committed.next_index(),
            applied: metrics.last_applied.next_index(),
            purged: metrics.purged.next_index(),
            commit_latency,
        }
    }
}

impl Cluster {
    /// For each group that this node is in.
    pub fn log_figures(&self) -> Vec<LogFigures> {
        let Some(member) = self.member() else { return Vec::new() };
        let groups = Vec::from_iter(member.state.lock().groups.values().cloned());
        groups.iter().map(|group| LogFigures::of(group)).collect()
    }
}
