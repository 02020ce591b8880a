//! openraft, on the journal and on the links between nodes.

mod convert;
mod log;
mod machine;
mod network;
#[cfg(test)]
mod tests;

use openraft::type_config::alias::LogIdOf;
use openraft::{BasicNode, SnapshotPolicy};

use super::raft_types::Proposal;

pub use log::Log;
pub use machine::{Content, Machine};
pub use network::{Network, Transport};

openraft::declare_raft_types!(
    /// An entry's response says why it changed nothing, if it was refused.
    pub Types: D = Proposal, R = Option<String>, Node = BasicNode
);

pub type Raft = openraft::Raft<Types, Machine>;
type LogId = LogIdOf<Types>;

pub fn config() -> openraft::Config {
    openraft::Config {
        // A follower waits out the leader's lease, which is the longer timeout, and then its own: 1.4 to 1.7 seconds.
        heartbeat_interval: 200,
        election_timeout_min: 550,
        election_timeout_max: 850,
        enable_pre_vote: Some(true),
        // A leader that restarts waits for an election timeout like any other node, and so deposes no successor.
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
