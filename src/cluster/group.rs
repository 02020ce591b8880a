//! One Raft group on this node, and what its leader does: it takes the queues over, and carries their records.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use openraft::async_runtime::WatchReceiver;
use openraft::impls::ProgressResponder;
use openraft::type_config::alias::CommittedLeaderIdOf;
use openraft::{LogIdOptionExt, ServerState};
use tokio::sync::Notify;
use tokio::task::unconstrained;
use tokio::time::timeout;

use super::definitions::Definitions;
use super::layout::{DEFINITIONS, GroupId, NodeId, Site};
use super::member::{LeaderEpoch, Member, State, random};
use super::net::{Link, Links, Progress};
use super::placements::Placed;
use super::raft::{self, Content, Log, Machine, Network, Raft, Transport, Types};
use super::raft_types::Proposal;
use super::replica::Replica;
use super::upkeep;
use crate::broker::Queue;
use crate::broker::remote::{Chunk, ProposalQueue};

pub const LOG_PREFIX: &str = "log/";
/// While so many entries await their commit, records gather into the next one.
const IN_FLIGHT: usize = 4;
/// They gather too while so many bytes of shared bodies do, so that a wide fanout sends its body in few entries.
const SHARED_IN_FLIGHT: usize = 2 << 20;
/// A leader gives up when an entry has waited this long for its commit, or its queues would fill its memory.
pub const STALLED: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(50);
/// How long consumers have to finish before their queue is handed over all the same.
const WIND_DOWN: Duration = Duration::from_secs(1);

pub struct Group {
    pub id: GroupId,
    pub raft: Raft,
    pub log: Log,
    /// `None` for the definitions.
    pub replica: Option<Arc<Replica>>,
    pub materialised: Arc<Notify>,
    pub sender: Arc<Sender>,
}

/// A group's way to the other nodes.
pub struct Sender {
    member: Arc<Member>,
    group: GroupId,
    /// How many snapshots are on their way.
    pub snapshots: AtomicUsize,
}

struct Sending<'a>(&'a AtomicUsize);

impl Drop for Sending<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Transport for Sender {
    fn links(&self, node: NodeId, address: &str) -> Option<Links> {
        self.member.meet(&mut self.member.state.lock(), node, address)?.links.clone()
    }

    fn send_messages<'a>(&'a self, link: &'a Link) -> BoxFuture<'a, io::Result<()>> {
        if self.group == DEFINITIONS {
            return std::future::ready(Ok(())).boxed();
        }
        self.snapshots.fetch_add(1, Relaxed);
        let sending = Sending(&self.snapshots);
        self.member.send_snapshot(self.group, link).inspect(move |_| drop(sending)).boxed()
    }
}

/// Stops deliveries, and returns once nothing is under way in these queues, or they have had their time.
pub async fn wind_down(queues: &[Arc<Queue>]) {
    let quiet = async {
        while queues.iter().filter(|queue| !queue.wind_down()).count() > 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    if timeout(WIND_DOWN, quiet).await.is_err() {
        tracing::warn!("handing queues over with messages under way, which may be repeated");
    }
}

impl Member {
    pub fn set_epoch(&self, state: &mut State, group: GroupId, epoch: Option<LeaderEpoch>) {
        match epoch {
            Some(epoch) => {
                tracing::info!(group, term = epoch.term, "leading a group");
                state.epochs.insert(group, epoch);
            }
            None if state.epochs.remove(&group).is_none() => return,
            None => tracing::info!(group, "no longer leading a group"),
        }
        self.assign_all(state);
        self.news.send_replace(());
        self.misplaced.notify_one();
    }
}

impl Group {
    pub async fn start(member: &Arc<Member>, id: GroupId) -> io::Result<()> {
        let log = Log::open(&member.broker, format!("{LOG_PREFIX}{id}"), !member.identity.ram).await?;
        let materialised = Arc::new(Notify::new());
        let replica =
            (id != DEFINITIONS).then(|| Arc::new(Replica::new(member.clone(), id, log.clone(), materialised.clone())));
        let content: Arc<dyn Content> = match &replica {
            Some(replica) => replica.clone(),
            None => {
                member.definitions.send_replace(log.applied().count());
                Arc::new(Definitions { member: member.clone(), log: log.clone() })
            }
        };
        let sender = Arc::new(Sender { member: member.clone(), group: id, snapshots: 0.into() });
        let (network, machine) = (Network { transport: sender.clone(), group: id }, Machine::new(log.clone(), content));
        let config = Arc::new(raft::config().validate().map_err(io::Error::other)?);
        let raft =
            Raft::new(member.identity.id, config, network, log.clone(), machine).await.map_err(io::Error::other)?;
        let group = Arc::new(Self { id, raft, log, replica, materialised, sender });
        member.state.lock().groups.insert(id, group.clone());
        member.queue_groups.fetch_add(usize::from(id != DEFINITIONS), Relaxed);
        member.changed.send_replace(());
        member.spawn(|member| group.clone().lead_when_elected(member));
        member.spawn(|member| upkeep::found(member, group.clone()));
        member.spawn(|member| upkeep::follow_layout(member, group.clone()));
        member.spawn(|_| upkeep::trim_log(group));
        Ok(())
    }

    pub fn progress(&self, term: u64) -> Progress {
        let watched = self.raft.metrics();
        let metrics = watched.borrow_watched();
        let (end, membership) =
            (metrics.last_log_index.map_or(0, |index| index + 1), metrics.membership_config.membership());
        let replicas = metrics.replication.iter().flatten().map(|(&id, matched)| {
            (id, membership.voter_ids().any(|voter| voter == id), end.saturating_sub(matched.next_index()))
        });
        Progress { group: self.id, term, replicas: replicas.collect() }
    }

    async fn lead_when_elected(self: Arc<Self>, member: Arc<Member>) {
        let mut server = self.raft.server_metrics();
        while let Ok(elected) = server.wait_until(|now| now.state == ServerState::Leader).await {
            let deposed = server.wait_until(|now| now.state != ServerState::Leader || now.vote != elected.vote);
            let successor = tokio::select! {
                _ = deposed => None,
                successor = self.lead(&member, *elected.vote.leader_id()) => successor,
            };
            if successor.is_none() && member.state.lock().epochs.contains_key(&self.id) {
                tracing::warn!(group = self.id, "lost a group's majority; messages under way may be repeated");
            }
            member.set_epoch(&mut member.state.lock(), self.id, None);
            if let Some(successor) = successor {
                _ = self.raft.trigger().transfer_leader(successor).await;
                _ = timeout(Duration::from_secs(2), server.wait_until(|now| now.vote != elected.vote)).await;
            }
            // A leader that has lost its majority fails at once.
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Returns when a write has failed, or else with the node that should lead instead.
    async fn lead(&self, member: &Member, leader: CommittedLeaderIdOf<Types>) -> Option<NodeId> {
        let proposal_queue = Arc::new(ProposalQueue::new(member.queue_groups.clone()));
        let serve = async {
            // Once this is applied, so is all that any earlier leader committed.
            proposal_queue.commit(&[]).await.ok()?;
            let epoch = LeaderEpoch { term: leader.term, token: random(), proposal_queue: proposal_queue.clone() };
            match &self.replica {
                Some(replica) => replica.begin_epoch(epoch),
                None => member.set_epoch(&mut member.state.lock(), self.id, Some(epoch)),
            }
            let successor = upkeep::await_successor(member, self).await;
            let is_own = |one: &&Placed| one.placement.site == Site::Group(self.id);
            let queues: Vec<_> =
                member.state.lock().placements.all().filter(is_own).map(|one| one.queue.clone()).collect();
            wind_down(&queues).await;
            _ = timeout(WIND_DOWN, proposal_queue.commit(&[])).await;
            Some(successor)
        };
        tokio::select! {
            successor = serve => successor,
            _ = self.carry(member, &proposal_queue, leader) => None,
        }
    }

    /// Ends at the first failure, since ids that were given out would otherwise be missing from the log.
    async fn carry(
        &self,
        member: &Member,
        proposal_queue: &ProposalQueue,
        leader: CommittedLeaderIdOf<Types>,
    ) -> Option<()> {
        let (mut in_flight, mut shared_bytes) = (FuturesOrdered::new(), 0);
        loop {
            tokio::select! {
                chunk = proposal_queue.next(), if in_flight.len() < IN_FLIGHT && shared_bytes < SHARED_IN_FLIGHT => {
                    let Chunk { records, bodies, claims, waiters } = chunk;
                    let shared: usize = bodies.iter().map(|body| body.len()).sum();
                    let committed = self.append(member, Proposal { bodies, ..member.proposal(records).ok()? }, leader).await?;
                    drop(claims);
                    shared_bytes += shared;
                    in_flight.push_back(timeout(STALLED, committed.map(move |is| is.then_some((waiters, shared)))));
                }
                Some(committed) = in_flight.next() => {
                    let (waiters, shared) = committed.ok()??;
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
                Some(false) if began.elapsed() < STALLED && member.reaches_majority(&member.state.lock(), self.id) => {}
                Some(false) => return None,
            }
            tokio::time::sleep(RETRY).await;
        }
    }
}
