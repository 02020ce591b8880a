//! When a node stands for election.
//!
//! openraft's own timer is fixed, so it either fails over late or cuts short an election that waits for slow disks.
//! This one is short when the leader or the candidate is out of reach, and otherwise grows with the latency.

use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{Instant, ServerState};
use tokio::time::sleep;

use super::group::Group;
use super::member::{Member, random};
use super::raft::LEASE;

/// How long a candidate has where disks and links are fast.
const CANDIDACY: Duration = Duration::from_millis(500);
/// A candidate and then its voters each sync once, and may first have to wait for the sync before.
const STEPS: u32 = 4;
/// Up to so many milliseconds are added, so that two nodes seldom stand at once.
const JITTER: u64 = 250;
/// A drained node leaves the others this head start, since it would only have to hand the group over again.
const HEAD_START: Duration = Duration::from_millis(300);
/// The pause after a pre-vote, and the longest before a node looks again at a leader that has fallen silent.
const RETRY: Duration = Duration::from_millis(200);

pub async fn run(member: Arc<Member>, group: Arc<Group>) {
    let (mut server, own) = (group.raft.server_metrics(), member.identity.id);
    while server.wait_until(|now| now.state != ServerState::Leader).await.is_ok() {
        // From Raft itself and not from its metrics, which stand still while it syncs a vote.
        let state = group.raft.with_raft_state(|now| (*now.vote_ref(), now.vote_last_modified(), now.server_state));
        let Ok((vote, heard, role)) = state.await else { return };
        let jitter = Duration::from_millis(random() % JITTER);
        let (chosen, is_candidate) = (vote.leader_id.node_id, role == ServerState::Candidate);
        let voters = Vec::from_iter(server.borrow_watched().membership_config.membership().voter_ids());
        let is_only_voter = voters == [own];

        let least = match vote.committed {
            _ if is_only_voter && !is_candidate => Duration::ZERO,
            true => LEASE + jitter,
            false => CANDIDACY + jitter,
        };
        let is_at_work = if chosen == own { is_candidate } else { member.can_reach(&member.state.lock(), chosen) };
        let mut most = if is_at_work { least + STEPS * member.broker.latency() } else { least };
        if gives_way(&member, &voters) {
            most += HEAD_START + STEPS * member.broker.latency();
        }
        let waited = heard.map_or(Duration::MAX, |heard| heard.elapsed());
        if waited < most {
            sleep(if waited < least { least - waited } else { RETRY.min(most - waited) }).await;
        } else {
            // A pre-vote first, so that a node that cannot win disturbs nobody.
            _ = group.raft.trigger().elect(true).await;
            sleep(RETRY + jitter).await;
        }
    }
}

/// Whether this node is drained, and reaches a voter that is not.
fn gives_way(member: &Member, voters: &[u64]) -> bool {
    let state = member.state.lock();
    let is_drained = |id| state.layout.nodes.iter().any(|node| node.id == id && node.drained);
    is_drained(member.identity.id) && voters.iter().any(|&id| !is_drained(id) && member.can_reach(&state, id))
}
