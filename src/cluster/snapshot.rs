//! Brings a follower's queues up to date where the log no longer reaches. The follower says where its queues end, and the
//! leader sends the rest as records.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::layout::GroupId;
use super::member::Member;
use super::net::{Call, Link};
use super::proxy::{Chunk, Cursors, PlacementId};
use super::raft_types::Proposal;
use crate::broker::Queue;
use crate::journal::Record;

/// A part is sent once it has this size.
const PART: usize = 512 * 1024;

/// One queue of a snapshot.
struct QueueCopy {
    placement_id: PlacementId,
    queue: Arc<Queue>,
    from: Cursors,
    until: Cursors,
}

impl Member {
    fn queues_in(&self, group: GroupId) -> Vec<(PlacementId, Arc<Queue>)> {
        let state = self.state.lock();
        state.placements.all().filter_map(|one| Some((one.placement.id_in(group)?, one.queue.clone()))).collect()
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
    pub async fn merge(&self, group: GroupId, mut proposal: Proposal) -> io::Result<()> {
        self.await_definitions(proposal.after).await?;
        let journal = &self.broker.journal;
        // Settlements are always taken, since they are what makes room.
        if !proposal.records().any(|record| matches!(record, Record::Enqueue { .. } | Record::Skip { .. })) {
            return self.queues.apply(&proposal).map(drop);
        }
        let bytes = proposal.size();
        if proposal.has_messages() && journal.claim(bytes).is_none() {
            drop(proposal);
            return Err(self.refuse_for_lack_of_room(group, bytes).await);
        }
        proposal.bodies = proposal.bodies.into_iter().map(|body| journal.intern(body)).collect();
        let queues = BTreeMap::from_iter(self.queues.apply(&proposal)?.into_iter().map(|queue| (queue.id, queue)));
        if Queue::materialise_all(queues.values(), journal.mark()).is_none() {
            return Err(self.refuse_for_lack_of_room(group, bytes).await);
        }
        self.set_lacks_room(group, false);
        journal.room_unless_full().await;
        Ok(())
    }

    /// Sends what the follower at the end of `link` lacks.
    pub async fn send_snapshot(&self, group: GroupId, link: &Link) -> io::Result<()> {
        let mut theirs: BTreeMap<PlacementId, Cursors> = link.call(Call::Cursors(group)).await?;
        let begin = |(placement_id, queue): (_, Arc<Queue>)| {
            let (from, until) = (theirs.remove(&placement_id).unwrap_or_default(), queue.cursors());
            QueueCopy { placement_id, queue, from, until }
        };
        let mut copies = Vec::from_iter(self.queues_in(group).into_iter().map(begin));
        let mut parts = Parts { member: self, group, link, next: Chunk::default() };

        // First, since a follower whose disk is full can take nothing else until it has these.
        for copy in &copies {
            copy.queue.copy_settlements(copy.placement_id, &copy.from, &mut parts.next);
            self.check_in_place(copy)?;
            parts.send_if(parts.next.size() >= PART).await?;
        }
        parts.send_if(parts.next.size() > 0).await?;

        // A page from each queue in turn, so that the queues of a fanout have their shared body in one part.
        while !copies.is_empty() {
            for mut copy in std::mem::take(&mut copies) {
                let Some(page) = copy.queue.next_page(&mut copy.from, &copy.until).await else {
                    parts.send_if(parts.next.records.len() >= PART).await?;
                    copy.queue.copy_rest(copy.placement_id, &copy.until, &mut parts.next);
                    self.check_in_place(&copy)?;
                    continue;
                };
                let is_repeat = page.large_body().is_some_and(|body| parts.next.has_body(body));
                parts.send_if(if is_repeat { parts.next.records.len() } else { parts.next.size() } >= PART).await?;
                parts.next.add(copy.placement_id, &page, |body| self.broker.journal.is_shared(body));
                self.check_in_place(&copy)?;
                copies.push(copy);
            }
        }
        parts.send_if(true).await
    }

    /// A queue that has left meanwhile may have been cleared, and its copy would say that all is settled.
    fn check_in_place(&self, copy: &QueueCopy) -> io::Result<()> {
        let found = self.queues.with(copy.placement_id, |_| ());
        found.ok_or_else(|| io::Error::other("a queue has moved during the snapshot"))
    }
}

struct Parts<'a> {
    member: &'a Member,
    group: GroupId,
    link: &'a Link,
    next: Chunk,
}

impl Parts<'_> {
    /// One at a time: a part that follows a refused one would leave a gap, which counts as settled.
    async fn send_if(&mut self, is_due: bool) -> io::Result<()> {
        if is_due {
            let Chunk { records, bodies, .. } = std::mem::take(&mut self.next);
            self.link.call::<()>(Call::Merge(self.group, self.member.proposal(records, bodies)?)).await?;
        }
        Ok(())
    }
}
