//! What a group's leader does: it takes the queues over, and appends their records to the log.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use openraft::ServerState;
use openraft::async_runtime::WatchReceiver;
use openraft::impls::ProgressResponder;
use openraft::type_config::alias::CommittedLeaderIdOf;
use tokio::task::unconstrained;
use tokio::time::Instant;

use super::group::{Group, STALLED, wind_down};
use super::layout::{NodeId, Site};
use super::member::{LeaderEpoch, Member, random};
use super::placements::Placed;
use super::proxy::{Chunk, ProposalQueue};
use super::raft::Types;
use super::raft_types::Proposal;
use super::replica::Replica;
use super::{followers, upkeep};

/// While so many entries await their commit, records gather into the next one.
const IN_FLIGHT: usize = 4;
/// They gather too while so many bytes of shared bodies do, so that a wide fanout sends its body in few entries.
const SHARED_IN_FLIGHT: usize = 2 << 20;
const RETRY: Duration = Duration::from_millis(50);
/// How long a successor has to get itself elected.
const TRANSFER: Duration = Duration::from_secs(2);

impl Group {
    /// `replica` is `None` for the definitions.
    pub async fn lead_when_elected(self: Arc<Self>, member: Arc<Member>, replica: Option<Arc<Replica>>) {
        let mut server = self.raft.server_metrics();
        while let Ok(elected) = server.wait_until(|now| now.state == ServerState::Leader).await {
            let deposed = server.wait_until(|now| now.state != ServerState::Leader || now.vote != elected.vote);
            let successor = tokio::select! {
                _ = deposed => None,
                successor = self.lead(&member, replica.as_deref(), *elected.vote.leader_id()) => successor,
            };
            if successor.is_none() && member.state.lock().epochs.contains_key(&self.id) {
                tracing::warn!(group = self.id, "lost a group's majority; messages under way may be repeated");
            }
            member.set_epoch(&mut member.state.lock(), self.id, None);
            if let Some(successor) = successor {
                _ = self.raft.trigger().transfer_leader(successor).await;
                let mut replaced = pin!(server.wait_until(|now| now.vote != elected.vote));
                if member.broker.timeout(TRANSFER, &mut replaced).await.is_err() {
                    // Only openraft's own timer gets a leader out of a transfer that has failed.
                    self.raft.runtime_config().elect(true);
                    _ = replaced.await;
                    self.raft.runtime_config().elect(false);
                }
            }
            // A leader that has lost its majority fails at once.
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Returns when a write has failed, or else with the node that should lead instead.
    async fn lead(
        &self,
        member: &Arc<Member>,
        replica: Option<&Replica>,
        leader: CommittedLeaderIdOf<Types>,
    ) -> Option<NodeId> {
        let followers = followers::of_group(member, self.id);
        let proposal_queue = Arc::new(ProposalQueue::new(member.queue_groups.clone(), followers));
        let serve = async {
            // Once this is applied, so is all that any earlier leader committed.
            proposal_queue.commit(&[]).await.ok()?;
            let epoch = LeaderEpoch { term: leader.term, token: random(), proposal_queue: proposal_queue.clone() };
            match replica {
                Some(replica) => replica.begin_epoch(epoch),
                None => member.set_epoch(&mut member.state.lock(), self.id, Some(epoch)),
            }
            let successor = upkeep::await_successor(member, self).await;
            let is_own = |one: &&Placed| one.placement.site == Site::Group(self.id);
            let queues: Vec<_> =
                member.state.lock().placements.all().filter(is_own).map(|one| one.queue.clone()).collect();
            wind_down(&member.broker, &queues).await;
            _ = member.broker.timeout(STALLED, proposal_queue.commit(&[])).await;
            Some(successor)
        };
        tokio::select! {
            successor = serve => successor,
            _ = self.append_chunks(member, &proposal_queue, leader) => None,
        }
    }

    /// Ends at the first failure, since ids that were given out would otherwise be missing from the log.
    async fn append_chunks(
        &self,
        member: &Member,
        proposal_queue: &ProposalQueue,
        leader: CommittedLeaderIdOf<Types>,
    ) -> Option<()> {
        let (mut in_flight, mut shared_bytes) = (FuturesOrdered::new(), 0);
        loop {
            tokio::select! {
                chunk = proposal_queue.next(), if in_flight.len() < IN_FLIGHT && shared_bytes < SHARED_IN_FLIGHT => {
                    let Chunk { records, bodies, claims, waiters, .. } = chunk;
                    let shared: usize = bodies.iter().map(|body| body.len()).sum();
                    let committed = self.append(member, member.proposal(records, bodies).ok()?, leader).await?;
                    drop(claims);
                    shared_bytes += shared;
                    let began = Instant::now();
                    let committed = committed.map(move |is| is.then_some((waiters, shared, began)));
                    in_flight.push_back(member.broker.timeout(STALLED, committed));
                }
                Some(committed) = in_flight.next() => {
                    let (waiters, shared, began) = committed.ok()??;
                    *self.commit_latency.lock() = Some(began.elapsed());
                    shared_bytes -= shared;
                    waiters.into_iter().for_each(|waiter| _ = waiter.send(()));
                }
            }
        }
    }

    /// Returns once the entry is in the log, with a future that tells whether it has been committed.
    ///
    /// A leader refuses entries while its lease has lapsed, which a slow sync is enough for. Giving the queues up then
    /// would repeat all that is under way, and add to the load, so it insists while a majority is in reach.
    async fn append(
        &self,
        member: &Member,
        proposal: Proposal,
        leader: CommittedLeaderIdOf<Types>,
    ) -> Option<impl Future<Output = bool> + use<>> {
        let began = Instant::now();
        loop {
            let (responder, outcome) = ProgressResponder::complete_only();
            self.raft.write(proposal.clone()).with_leader(leader).responder(responder).await.ok()?;
            // Raft has dealt with the entry once it answers anything later.
            self.raft.with_raft_state(|_| ()).await.ok()?;
            let mut outcome = unconstrained(outcome.map(|outcome| matches!(outcome, Ok(Ok(_)))));
            match (&mut outcome).now_or_never() {
                None => return Some(outcome.left_future()),
                Some(true) => return Some(std::future::ready(true).right_future()),
                Some(false)
                    if began.elapsed() < member.broker.extended(STALLED)
                        && member.reaches_majority(&member.state.lock(), self.id) => {}
                Some(false) => return None,
            }
            tokio::time::sleep(RETRY).await;
        }
    }
}
