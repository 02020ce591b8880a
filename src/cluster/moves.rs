//! Moves a queue to the replicas or leader it wants, with its messages: copy while it runs, fence, copy the rest, switch.
//!
//! The node that serves the queue does this. If that node or its leadership ends midway, the next to serve the queue
//! first starts the move again under a new placement id, so that a switch that is still on its way can no longer succeed.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;

use super::command::Command;
use super::group::wind_down;
use super::layout::{GroupId, Move, Site};
use super::member::{Member, State};
use super::net::Call;
use super::placements::Placed;
use super::propose::MAJORITY_TIMEOUT;
use super::proxy::{Chunk, Cursors, HUGE_BODY, Role};
use super::raft_types::Proposal;
use crate::broker::{Queue, Replicas};

/// How much of a queue is copied at a time.
const CHUNK: usize = 512 * 1024;
const AT_ONCE: usize = 16;
/// After this many rounds the queue is fenced even though publishers keep ahead of the copy.
const ROUNDS: usize = 4;

pub async fn run(member: Arc<Member>) {
    loop {
        let misplaced: Vec<_> = {
            let state = member.state.lock();
            let misplaced = state.placements.all().filter(|placed| member.destination(&state, placed).is_some());
            misplaced.map(|placed| placed.queue.clone()).collect()
        };
        let moves = futures_util::stream::iter(misplaced).map(|queue| {
            let member = member.clone();
            async move {
                let moved = member.move_queue(&queue).await;
                moved
                    .inspect_err(
                        |error| tracing::warn!(queue = %queue.resource(), %error, "cannot move a queue for now"),
                    )
                    .is_ok()
            }
        });
        match moves.buffer_unordered(AT_ONCE).fold(true, async |all, one| all && one).await {
            true => tokio::select! {
                () = member.misplaced.notified() => {}
                () = member.broker.policies_applied.notified() => {}
            },
            false => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    }
}

impl Member {
    /// If this node is to move the queue: under which incarnation or leader epoch, and to what replicas.
    fn destination(&self, state: &State, Placed { queue, placement, .. }: &Placed) -> Option<(u64, Replicas)> {
        let (by, _) = self.authority(state, placement).filter(|_| placement.may_move())?;
        // A queue that has been replicated stays in a group, if only of one.
        let current = match placement.site {
            Site::Node(_) => None,
            Site::Group(group) => Some(&state.layout.groups.get(&group)?.replicas),
        };
        let wanted =
            queue.replicas().or((current.is_some() || placement.moving.is_some()).then_some(Replicas::Count(1)))?;
        let is_leaving = placement.moving.is_some() || placement.bound_for.is_some();
        (is_leaving || current != Some(&wanted)).then_some((by, wanted))
    }

    async fn move_queue(&self, queue: &Arc<Queue>) -> io::Result<()> {
        // It may have waited long for its turn, and a move that a former leader begins stops the queue for a while.
        let planned = {
            let state = self.state.lock();
            state
                .placements
                .of(queue)
                .and_then(|placed| Some((placed.placement.placement_id, self.destination(&state, placed)?)))
        };
        let Some((placement_id, (by, replicas))) = planned else { return Ok(()) };
        self.propose(&Command::Move { placement_id, replicas, by, origin: self.origin() })
            .await
            .map_err(io::Error::other)?;
        let (moving, mut copied) = (self.own_move(queue, by)?.0, Cursors::default());
        for _ in 0..ROUNDS {
            if self.copy(queue, moving, &mut copied, false).await? < CHUNK {
                break;
            }
        }

        wind_down(&self.broker, std::slice::from_ref(queue)).await;
        {
            let state = &mut *self.state.lock();
            state.placements.fence(queue, by);
            state.placements.of(queue).inspect(|placed| self.assign(state, placed));
        }
        // Whoever serves the queue next must know of the move: a later leader by this entry, and this node by its disk.
        match self.own_move(queue, by)?.1 {
            Role::Leader(proposal_queue, _) => {
                self.broker.timeout(MAJORITY_TIMEOUT, proposal_queue.commit(&[])).await?.map_err(io::Error::other)?
            }
            _ => self.broker.synced_at_last(self.broker.journal.end()).await,
        }
        self.copy(queue, moving, &mut copied, true).await?;
        self.propose(&Command::Switch(moving.placement_id)).await.map_err(io::Error::other)?;
        tracing::info!(queue = %queue.resource(), group = moving.group, "a queue has moved");
        Ok(())
    }

    fn own_move(&self, queue: &Queue, by: u64) -> io::Result<(Move, Role)> {
        let state = self.state.lock();
        let own = state.placements.of(queue).and_then(|Placed { placement, .. }| {
            let (_, role) = self.authority(&state, placement).filter(|&(token, _)| token == by)?;
            Some((placement.moving.filter(|moving| moving.by == by)?, role))
        });
        own.ok_or_else(|| io::Error::other("it is no longer served here"))
    }

    /// Copies what the queue has now beyond `from`, and returns the size of that.
    async fn copy(&self, queue: &Arc<Queue>, moving: Move, from: &mut Cursors, is_last: bool) -> io::Result<usize> {
        let (until, mut size, mut more) = (queue.cursors(), 0, true);
        while more {
            let mut part = Chunk::default();
            while more && part.size() < CHUNK {
                more = queue.copy_page(moving.placement_id, (from, &until), &mut part).await;
            }
            if !more && is_last {
                queue.copy_rest(moving.placement_id, &until, &mut part);
            }
            size += part.size();
            self.own_move(queue, moving.by)?;
            self.send_to_group(moving.group, self.proposal(part.records, part.bodies)?).await?;
        }
        Ok(size)
    }

    async fn send_to_group(&self, group: GroupId, proposal: Proposal) -> io::Result<()> {
        self.wait_until(MAJORITY_TIMEOUT, |state| self.leader(state, group).is_some()).await;
        let link = {
            let state = self.state.lock();
            state
                .link(self.leader(&state, group).ok_or_else(|| io::Error::other("its new group has no leader"))?)
                .cloned()
        };
        match link {
            Some(link) => link.call(Call::AppendCopy(group, proposal)).await,
            None => self.append_copy(group, proposal).await,
        }
    }

    pub async fn append_copy(&self, group: GroupId, proposal: Proposal) -> io::Result<()> {
        let _claim = self.broker.journal.claim(proposal.size()).ok_or(io::ErrorKind::StorageFull)?;
        let Proposal { after, bytes, bodies } = proposal;
        let chunk = Chunk { records: bytes.into(), bodies, ..Chunk::default() };
        self.broker.timeout(MAJORITY_TIMEOUT, self.await_definitions(after)).await??;
        let proposal_queue = self.state.lock().epochs.get(&group).map(|epoch| epoch.proposal_queue.clone());
        let proposal_queue = proposal_queue.ok_or_else(|| io::Error::other("its new group's leader has changed"))?;
        let huge = Vec::from_iter(chunk.bodies.iter().filter(|body| body.len() >= HUGE_BODY));
        let _kept = proposal_queue.followers.send_ahead(&huge).await;
        let committed = proposal_queue.commit_copy(chunk);
        // Or the wait would outlast a leader that steps down.
        drop(proposal_queue);
        self.broker.timeout(MAJORITY_TIMEOUT, committed).await?.map_err(io::Error::other)
    }
}
