//! The state machine of a group of queues: it applies records, and materialises them once they have had time to be settled.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::layout::{GroupId, NodeId};
use super::member::Member;
use super::net::{Call, Link};
use super::raft::{Applied, Content, Log, Proposal};
use crate::broker::remote::{Cursors, PlacementId};
use crate::broker::{Position, Queue};
use crate::journal::{Id, Mark, Record};

/// Records are materialised once so many bytes, and a half more, have come after them.
const SOFT: usize = 2 << 20;
/// What an entry counts for beyond its records.
const OVERHEAD: usize = 1024;
/// How much of a queue is copied at a time.
pub const CHUNK: usize = 512 * 1024;

pub struct Replica {
    member: Arc<Member>,
    group: GroupId,
    log: Log,
    soft: Mutex<Soft>,
    /// Told when the log can let go of something.
    materialised: Arc<Notify>,
}

#[derive(Default)]
struct Soft {
    /// Each entry, the journal's mark after it, and its size.
    entries: VecDeque<(Applied, Mark, usize)>,
    bytes: usize,
    queues: BTreeMap<Id, Arc<Queue>>,
    /// The mark at the last look for idleness.
    seen: Option<Mark>,
}

impl Member {
    /// Returns the queues that the records were for. Those of a placement id that is no more are dropped.
    /// `writer` is the group whose log they come from, and the node that wrote them there.
    async fn apply_records(
        &self,
        Proposal { after, mut bytes }: Proposal,
        writer: Option<(GroupId, NodeId)>,
    ) -> io::Result<Vec<Arc<Queue>>> {
        self.await_definitions(after).await?;
        let mut records = std::iter::from_fn(|| Record::decode(&mut bytes)).peekable();
        let mut queues = Vec::new();
        while let Some(placement_id) = records.peek().map(Record::id) {
            let mut run = std::iter::from_fn(|| records.next_if(|record| record.id() == placement_id));
            // Under the lock, or the queue might move away and be cleared in between.
            let state = &mut *self.state.lock();
            // These may be the first that a leader hears of its successor. It would take them for its own, and confirm
            // messages that they have replaced.
            if let Some((group, _)) = writer.filter(|&(_, node)| node != self.identity.id) {
                self.set_epoch(state, group, None);
            }
            if let Some(queue) = state.placements.at(placement_id) {
                queues.push_mut(queue).apply(&mut run);
            }
            // Also those that the queue has no use for, as when it is the one being copied.
            run.for_each(drop);
        }
        if bytes.is_empty() { Ok(queues) } else { Err(io::Error::other("a record is malformed")) }
    }

    fn queues_in(&self, group: GroupId) -> Vec<(PlacementId, Arc<Queue>)> {
        self.state
            .lock()
            .placements
            .all()
            .filter_map(|one| Some((one.placement.id_in(group)?, one.queue.clone())))
            .collect()
    }

    /// Begins a snapshot, which only a replica that knows that it is a follower can take.
    pub fn cursors(&self, group: GroupId) -> io::Result<BTreeMap<PlacementId, Cursors>> {
        self.group(group)?;
        if self.state.lock().epochs.contains_key(&group) {
            return Err(io::Error::other("this node leads that group"));
        }
        Ok(self.queues_in(group).into_iter().map(|(placement_id, queue)| (placement_id, queue.cursors())).collect())
    }

    /// Takes a part of a snapshot. All that it says is committed, so it holds even if the rest never comes.
    pub async fn merge(&self, proposal: Proposal) -> io::Result<()> {
        let queues = self.apply_records(proposal, None).await?;
        queues.iter().for_each(|queue| _ = queue.materialise(self.broker.journal.mark()));
        self.broker.journal.room().await;
        Ok(())
    }

    /// Fails after damage, when a copy would pass the loss on.
    pub fn proposal(&self, records: Vec<u8>) -> io::Result<Proposal> {
        match self.broker.journal.is_damaged() {
            true => Err(io::Error::other("this replica is damaged")),
            false => Ok(Proposal { after: *self.definitions.borrow(), bytes: records.into() }),
        }
    }

    /// Sends what the follower at the end of `link` lacks.
    pub async fn send_snapshot(&self, group: GroupId, link: &Link) -> io::Result<()> {
        let (mut theirs, mut records): (BTreeMap<PlacementId, Cursors>, _) =
            (link.call(Call::Cursors(group)).await?, Vec::new());
        for (placement_id, queue) in self.queues_in(group) {
            let (mut from, until, mut more) = (theirs.remove(&placement_id).unwrap_or_default(), queue.cursors(), true);
            while more {
                more = queue.copy_page(placement_id, (&mut from, &until), &mut records).await;
                if !more {
                    queue.copy_rest(placement_id, &until, &mut records);
                }
                if records.len() >= CHUNK {
                    link.call::<()>(Call::Merge(self.proposal(std::mem::take(&mut records))?)).await?;
                }
            }
            // A queue that has left meanwhile may have been cleared, and its copy would say that all is settled.
            if self.state.lock().placements.find(placement_id).is_none() {
                return Err(io::Error::other("a queue has moved during the snapshot"));
            }
        }
        link.call(Call::Merge(self.proposal(records)?)).await
    }
}

impl Replica {
    pub fn new(member: Arc<Member>, group: GroupId, log: Log, materialised: Arc<Notify>) -> Self {
        Self { member, group, log, soft: Mutex::default(), materialised }
    }

    /// Materialises what has been soft since this was last called.
    pub fn materialise_old(&self) {
        let soft = &mut *self.soft.lock();
        let seen = soft.seen.replace(self.member.broker.journal.mark());
        self.materialise(soft, |_, mark| Some(mark) <= seen);
    }

    /// Materialises the oldest entries, for as long as they are `chosen` given the bytes that are soft.
    fn materialise(&self, soft: &mut Soft, chosen: impl Fn(usize, Mark) -> bool) -> Option<Position> {
        let mut last = None;
        while let Some((applied, mark, size)) = soft.entries.pop_front_if(|(_, mark, _)| chosen(soft.bytes, *mark)) {
            (soft.bytes, last) = (soft.bytes - size, Some((applied, mark)));
        }
        let (applied, mark) = last?;
        soft.queues.retain(|_, queue| queue.materialise(mark));
        self.materialised.notify_one();
        Some(self.log.keep_applied(applied, Vec::new()))
    }

    fn note(&self, soft: &mut Soft, applied: Applied, size: usize) {
        soft.entries.push_back((applied, self.member.broker.journal.mark(), size));
        soft.bytes += size;
    }
}

impl Content for Replica {
    fn apply(&self, applied: Applied, proposal: Option<Proposal>) -> BoxFuture<'_, io::Result<Option<String>>> {
        async move {
            let proposal = proposal.unwrap_or_default();
            let size = proposal.bytes.len() + OVERHEAD;
            let writer = applied.last.map(|last| (self.group, last.leader_id.node_id));
            let queues = self.member.apply_records(proposal, writer).await?;
            {
                let soft = &mut *self.soft.lock();
                soft.queues.extend(queues.into_iter().map(|queue| (queue.id, queue)));
                self.note(soft, applied, size);
                if soft.bytes > SOFT + SOFT / 2 {
                    self.materialise(soft, |bytes, _| bytes > SOFT);
                }
            }
            // A replica that is catching up is a publisher like any other.
            self.member.broker.journal.room_unless_full().await;
            Ok(None)
        }
        .boxed()
    }

    fn image(&self) -> io::Result<Bytes> {
        Ok(Bytes::new())
    }

    /// The messages have been merged already.
    fn install(&self, applied: Applied, _: Bytes) -> BoxFuture<'_, io::Result<()>> {
        let soft = &mut *self.soft.lock();
        self.note(soft, applied, 0);
        let position = self.materialise(soft, |_, _| true).unwrap_or_default();
        self.member.broker.synced_at_last(position).map(Ok).boxed()
    }
}
