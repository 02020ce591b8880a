//! Deletes a queue in a cluster. Only the node that serves a queue knows whether it is empty or unused, so that node
//! runs a conditional deletion:
//!
//! 1. It commits a mark on the queue's placement. No other node serves a marked queue.
//! 2. It makes sure that whoever could serve the queue next knows of the mark.
//! 3. It checks the condition and, if that is met, fences the queue, so that it stays met.
//! 4. It commits the deletion, or the removal of the mark. Either holds only while the mark is there.
//!
//! A node that finds another's mark on a queue that it should serve has it removed.

use std::io;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::command::Command;
use super::layout::Placement;
use super::member::{Member, random};
use super::net::Call;
use super::placements::{Deletion, Placed};
use super::propose::{Failure, MAJORITY_TIMEOUT, RETRY};
use super::proxy::PlacementId;
use crate::broker::{Applied, Change, Condition, Queue};
use crate::events::Actor;
use crate::exception::{Exception, ReplyCode};

/// How many messages the deleted queue had. `None` if it is wanted after all.
pub type Decision = Result<Option<u64>, Exception>;

/// Removes the marks that keep this node from serving its queues.
pub async fn remove_foreign_marks(member: Arc<Member>) {
    let mut changed = member.changed.subscribe();
    loop {
        let removals: Vec<_> = {
            let state = &*member.state.lock();
            let removal = |placed: &Placed| {
                let Placement { placement_id, deletion_mark, .. } = placed.placement;
                member.authority(state, &placed.placement).filter(|&(by, _)| state.has_foreign_mark(placed, by))?;
                Some(Command::Unmark { placement_id, mark: deletion_mark? })
            };
            state.placements.marked().filter_map(removal).collect()
        };
        if removals.is_empty() {
            tokio::select! { _ = changed.changed() => {}, () = member.marks_changed.notified() => {} }
        } else {
            join_all(removals.iter().map(|removal| member.propose(removal))).await;
            sleep(RETRY).await;
        }
    }
}

impl Member {
    pub async fn delete_queue(
        self: &Arc<Self>,
        vhost: String,
        name: String,
        condition: Condition,
    ) -> Result<Applied, Exception> {
        let Ok(queue) = self.broker.vhost(&vhost)?.queue(&name) else { return Ok(Applied::default()) };
        if condition != Condition::ALWAYS {
            let messages = self.delete_if(&queue, condition).await?;
            return Ok(Applied { changed: messages.is_some(), messages: messages.unwrap_or(0), ..Applied::default() });
        }
        let creation_id = self.placement(&queue).map(|placement| placement.creation_id);
        // A queue that is out of reach can be deleted all the same.
        let messages = queue.may_delete(condition).await.ok().flatten().unwrap_or(0);
        let applied = self.propose_change(Change::DeleteQueue { vhost, name, condition }, creation_id).await?;
        Ok(Applied { messages, ..applied })
    }

    fn placement(&self, queue: &Queue) -> Option<Placement> {
        self.state.lock().placements.of(queue).map(|placed| placed.placement.clone())
    }

    async fn delete_if(self: &Arc<Self>, queue: &Arc<Queue>, condition: Condition) -> Decision {
        let began = Instant::now();
        loop {
            // This follows the publishes and acks of this node's clients, and spares a queue that is in use the mark.
            let allowed = queue.may_delete(condition).await;
            // An attempt whose answer was lost may have succeeded.
            let Some(placement) = self.placement(queue) else { return Ok(Some(0)) };
            if allowed?.is_none() {
                return Ok(None);
            }
            let link = {
                let state = self.state.lock();
                self.server(&state, &placement.site).and_then(|node| state.link(node)).cloned()
            };
            let attempt = match link {
                Some(link) => link.call(Call::Delete(placement.placement_id, condition, Actor::current())).await,
                None => self.delete_here(placement.placement_id, condition).await,
            };
            match attempt {
                Ok(decision) => return decision,
                Err(_) if began.elapsed() < self.broker.extended(MAJORITY_TIMEOUT) => sleep(RETRY).await,
                Err(cause) => return Err(ReplyCode::InternalError.because(cause)),
            }
        }
    }

    /// Fails if it is to be tried again.
    pub async fn delete_here(
        self: &Arc<Self>,
        placement_id: PlacementId,
        condition: Condition,
    ) -> io::Result<Decision> {
        let (queue, deletion) = {
            let state = &mut *self.state.lock();
            let served = |placed: &Placed| Some((placed.queue.clone(), self.authority(state, &placed.placement)?.0));
            let (queue, by) = state.placements.find(placement_id).and_then(served).ok_or_else(moved)?;
            if state.deletions.contains_key(&queue.id) {
                return Err(io::Error::other("another deletion of the queue is waiting for a majority"));
            }
            let deletion = Deletion { mark: random(), by };
            state.deletions.insert(queue.id, deletion);
            (queue, deletion)
        };
        let ((done, decision), actor) = (oneshot::channel(), Actor::current());
        // On a task of its own, since the fence must stay until the outcome is known, whether or not anybody waits.
        self.spawn(async move |member| {
            let decision = Actor::scope(actor, member.run_deletion(&queue, placement_id, deletion, condition)).await;
            queue.lift_fence();
            member.state.lock().deletions.remove(&queue.id);
            member.marks_changed.notify_one();
            _ = done.send(decision);
        });
        self.broker
            .timeout(MAJORITY_TIMEOUT, decision)
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or_else(|| io::Error::other(Failure::NoMajority))?
    }

    async fn run_deletion(
        &self,
        queue: &Arc<Queue>,
        placement_id: PlacementId,
        deletion @ Deletion { mark, .. }: Deletion,
        condition: Condition,
    ) -> io::Result<Decision> {
        // A leader that does not know that it has been deposed must not stop its successor with a mark.
        queue.stored().await.map_err(io::Error::other)?;
        let count = self.commit(&Command::Mark { placement_id, mark }).await.map_err(io::Error::other)?;
        self.await_definitions(count).await?;
        let decision = self.decide(queue, deletion, condition).await;
        let deletes = matches!(decision, Ok(Ok(Some(_))));
        while let Some(Placement { placement_id, .. }) =
            self.placement(queue).filter(|now| now.deletion_mark == Some(mark))
        {
            let command = match deletes {
                true => Command::Delete {
                    placement_id,
                    mark,
                    if_empty: condition.counts_messages(),
                    origin: self.origin(),
                    met: Some(condition),
                },
                false => Command::Unmark { placement_id, mark },
            };
            if self.propose(&command).await.is_err() {
                sleep(RETRY).await;
            }
        }
        if deletes && self.placement(queue).is_some() { Err(moved()) } else { decision }
    }

    async fn decide(
        &self,
        queue: &Arc<Queue>,
        Deletion { by, .. }: Deletion,
        condition: Condition,
    ) -> io::Result<Decision> {
        // A later leader applies this commit, and so the mark, before it serves. A restart finds the mark on disk.
        queue.stored().await.map_err(io::Error::other)?;
        if queue.spec.is_stored() {
            self.broker.synced(self.broker.journal.end()).await.map_err(io::Error::other)?;
        }
        let state = self.state.lock();
        let authority = state.placements.of(queue).and_then(|placed| self.authority(&state, &placed.placement));
        authority.filter(|&(token, _)| token == by && queue.is_served_here()).ok_or_else(moved)?;
        Ok(queue.fence(condition))
    }
}

fn moved() -> io::Error {
    io::Error::other("the queue keeps changing nodes")
}
