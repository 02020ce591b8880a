//! openraft, on the journal and on the links between nodes.

mod convert;
mod log;
mod machine;
mod network;
mod replay;
#[cfg(test)]
mod tests;

use std::time::Duration;

use openraft::type_config::alias::LogIdOf;
use openraft::{BasicNode, SnapshotPolicy};

use super::raft_types::Proposal;

pub use log::Log;
pub use machine::{Content, Machine};
pub use network::{Network, Transport};
pub use replay::Replay;

openraft::declare_raft_types!(
    /// An entry's response says why it changed nothing, if it was refused.
    pub Types: D = Proposal, R = Option<String>, Node = BasicNode
);

pub type Raft = openraft::Raft<Types, Machine>;
type LogId = LogIdOf<Types>;

/// A follower votes for no other until it has not heard from its leader for this long, and a leader takes entries for as
/// long after a heartbeat that a majority has answered. One heartbeat is under way at a time, so this has to outlast two
/// round trips of 500 ms and the pause between heartbeats.
pub const LEASE: Duration = Duration::from_millis(1400);

pub fn config() -> openraft::Config {
    openraft::Config {
        heartbeat_interval: 200,
        // `elections` decides when to stand, so these two only give the lease.
        enable_elect: false,
        election_timeout_min: LEASE.as_millis() as u64 - 1,
        election_timeout_max: LEASE.as_millis() as u64,
        enable_pre_vote: Some(true),
        // A leader that restarts stands for election like any other node, and so deposes no successor.
        enable_leader_restore: Some(false),
        backoff: Some("100ms".into()),
        // A group decides for itself what it can let go of, by bytes and by its followers' progress.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        // A follower whose last commit was damaged cannot tell it from one that was torn.
        allow_log_reversion: Some(true),
        ..openraft::Config::default()
    }
}
