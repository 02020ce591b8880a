//! The state machine of a group of queues: it applies records, and materialises them once they have had time to be settled.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::layout::GroupId;
use super::member::{LeaderEpoch, Member};
use super::placements::QueueIndex;
use super::raft::{Content, Log};
use super::raft_types::{Applied, Proposal};
use crate::broker::{Position, Queue};
use crate::journal::{Id, Mark, Record};

/// An entry is materialised once this many bytes have come after it. That is checked at every half of this.
const LAG: usize = 2 << 20;
/// What an entry counts for beyond its records.
const OVERHEAD: usize = 1024;
/// How often a snapshot that is being installed asks again for room on the disk.
const ROOM_POLL: Duration = Duration::from_millis(500);

pub struct Replica {
    member: Arc<Member>,
    group: GroupId,
    log: Log,
    /// Whether this node may be leading the group. It is locked while an entry is applied, and before the member's state.
    may_lead: Mutex<bool>,
    pending: Mutex<Pending>,
    /// Notified when the log can let go of something.
    materialised: Arc<Notify>,
}

/// The entries that have been applied, and not yet materialised.
#[derive(Default)]
struct Pending {
    entries: VecDeque<PendingEntry>,
    bytes: usize,
    queues: BTreeMap<Id, Arc<Queue>>,
    /// The shared bodies of the last entry that had any.
    bodies: Vec<Bytes>,
    /// The journal's mark at the last periodic check.
    checked: Option<Mark>,
    /// Whether the disk had no room at the last attempt. Only the periodic check tries again.
    lacks_room: bool,
}

struct PendingEntry {
    applied: Applied,
    /// The journal's mark after it.
    mark: Mark,
    /// Without the bodies that it repeats.
    size: usize,
    has_bodies: bool,
    /// Whether it has a body of the entry before. The two are materialised together, so that the body is logged once.
    repeats: bool,
}

impl Pending {
    fn push(&mut self, applied: Applied, mark: Mark, Proposal { bytes, bodies, .. }: Proposal) {
        let is_repeat = |body: &Bytes| self.bodies.iter().any(|earlier| std::ptr::eq(&**earlier, &**body));
        let new_bodies: usize = bodies.iter().filter(|body| !is_repeat(body)).map(Bytes::len).sum();
        let (size, repeats) = (OVERHEAD + bytes.len() + new_bodies, bodies.iter().any(is_repeat));
        self.entries.push_back(PendingEntry { applied, mark, size, has_bodies: !bodies.is_empty(), repeats });
        self.bytes += size;
        if !bodies.is_empty() {
            self.bodies = bodies;
        }
    }

    /// How many of the oldest entries have more than `lag` bytes after them.
    fn older_than(&self, lag: usize) -> usize {
        let mut after = self.bytes;
        let is_old = |entry: &&PendingEntry| {
            after -= entry.size;
            after > lag
        };
        self.entries.iter().take_while(is_old).count()
    }
}

impl Proposal {
    /// Takes the next of its records off `rest`.
    fn next_record(&self, rest: &mut Bytes) -> Option<Record> {
        Record::decode_with(rest, |index, _| self.bodies.get(index).cloned())
    }

    /// For a group of queues. It ends early if a record is malformed.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        let mut rest = self.bytes.clone();
        std::iter::from_fn(move || self.next_record(&mut rest))
    }
}

impl QueueIndex {
    /// Returns the queues that the records were for. Those of a placement id that no longer exists are dropped.
    pub fn apply(&self, proposal: &Proposal) -> io::Result<Vec<Arc<Queue>>> {
        let (mut rest, mut queues) = (proposal.bytes.clone(), Vec::new());
        let mut records = std::iter::from_fn(|| proposal.next_record(&mut rest)).peekable();
        while let Some(placement_id) = records.peek().map(Record::id) {
            let mut run = std::iter::from_fn(|| records.next_if(|record| record.id() == placement_id));
            self.with(placement_id, |queue| queues.push_mut(queue.clone()).apply(&mut run));
            // Also those that the queue has no use for, as when it is the one being copied.
            run.for_each(drop);
        }
        if rest.is_empty() { Ok(queues) } else { Err(io::Error::other("a record is malformed")) }
    }
}

impl Member {
    /// Fails after damage, when a copy would pass the loss on.
    pub fn proposal(&self, records: Vec<u8>, bodies: Vec<Bytes>) -> io::Result<Proposal> {
        match self.broker.journal.is_damaged() {
            true => Err(io::Error::other("this replica is damaged")),
            false => Ok(Proposal { after: *self.definitions.borrow(), bytes: records.into(), bodies }),
        }
    }
}

impl Replica {
    pub fn new(member: Arc<Member>, group: GroupId, log: Log, materialised: Arc<Notify>) -> Self {
        Self { member, group, log, may_lead: Mutex::new(false), pending: Mutex::default(), materialised }
    }

    /// Takes the group's queues over, between two entries.
    pub fn begin_epoch(&self, epoch: LeaderEpoch) {
        let mut may_lead = self.may_lead.lock();
        *may_lead = true;
        self.member.set_epoch(&mut self.member.state.lock(), self.group, Some(epoch));
    }

    fn apply_entry(&self, applied: Applied, proposal: Proposal) -> io::Result<()> {
        let (member, mut may_lead) = (&self.member, self.may_lead.lock());
        // This may be the first that a leader hears of its successor. It would take the records for its own, and confirm
        // messages that they have replaced.
        if *may_lead && applied.last.is_some_and(|last| last.leader_id.node_id != member.identity.id) {
            member.set_epoch(&mut member.state.lock(), self.group, None);
            *may_lead = false;
        }
        let queues = member.queues.apply(&proposal)?;
        drop(may_lead);

        let pending = &mut *self.pending.lock();
        pending.queues.extend(queues.into_iter().map(|queue| (queue.id, queue)));
        pending.push(applied, member.broker.journal.mark(), proposal);
        if !pending.lacks_room && pending.older_than(LAG + LAG / 2) > 0 {
            self.materialise(pending, pending.older_than(LAG));
        }
        Ok(())
    }

    /// Materialises the entries that were applied before this was last called.
    pub fn materialise_old(&self) {
        let pending = &mut *self.pending.lock();
        let checked = pending.checked.replace(self.member.broker.journal.mark());
        self.materialise(pending, pending.entries.partition_point(|entry| Some(entry.mark) <= checked));
    }

    /// Materialises the oldest `count` entries. Returns `None` if that is none, or the disk has no room for them.
    fn materialise(&self, pending: &mut Pending, count: usize) -> Option<Position> {
        let last = count.checked_sub(1)? + pending.entries.range(count..).take_while(|entry| entry.repeats).count();
        let PendingEntry { applied, mark, .. } = pending.entries.get(last)?;
        let (applied, left) = (applied.clone(), Queue::materialise_all(pending.queues.values(), *mark));
        pending.lacks_room = left.is_none();
        let mut left = left?.into_iter();
        pending.queues.retain(|_, _| left.next().unwrap_or(true));
        pending.bytes -= pending.entries.drain(..=last).map(|entry| entry.size).sum::<usize>();
        if !pending.entries.iter().any(|entry| entry.has_bodies) {
            pending.bodies.clear();
        }
        self.materialised.notify_one();
        Some(self.log.keep_applied(applied, Vec::new()))
    }

    /// Returns where every entry that has been applied is durable, unless the disk has no room for them.
    pub fn materialise_everything(&self) -> Option<Position> {
        let pending = &mut *self.pending.lock();
        match pending.entries.len() {
            0 => Some(self.member.broker.journal.end()),
            count => self.materialise(pending, count),
        }
    }
}

impl Content for Replica {
    fn apply(&self, applied: Applied, proposal: Option<Proposal>) -> BoxFuture<'_, io::Result<Option<String>>> {
        async move {
            let proposal = proposal.unwrap_or_default();
            self.member.await_definitions(proposal.after).await?;
            self.apply_entry(applied, proposal)?;
            // A replica that is catching up is a publisher like any other.
            self.member.broker.journal.room_unless_full().await;
            Ok(None)
        }
        .boxed()
    }

    fn snapshot(&self) -> io::Result<Bytes> {
        Ok(Bytes::new())
    }

    /// The messages have been merged already.
    fn install(&self, applied: Applied, _: Bytes) -> BoxFuture<'_, io::Result<()>> {
        async move {
            let Member { broker, stop, .. } = &*self.member;
            self.pending.lock().push(applied, broker.journal.mark(), Proposal::default());
            loop {
                if let Some(position) = self.materialise_everything() {
                    broker.synced_at_last(position).await;
                    self.member.set_lacks_room(self.group, false);
                    return Ok(());
                }
                let paused = stop.run_until_cancelled(tokio::time::sleep(ROOM_POLL)).await;
                paused.ok_or_else(|| io::Error::other("the node is stopping"))?;
            }
        }
        .boxed()
    }
}
