//! The replica that serves a replicated queue. It gives each message its id, and offers it to the others as a record.
//! The message joins the queue, here as there, only when that record comes back committed. Settlements hold here at
//! once: if the others never hear of one, a message is repeated, and none is lost.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use super::server::{Caller, Server};
use super::{EventKind, PlacementId};
use crate::broker::{Locked, Position, Queue};
use crate::journal::{Claim, IdSet, LaneId, Lanes, Mark, Record, Store};
use crate::message::{Entries, Entry, Millis, Stamp};
use crate::metrics::Stat;
use crate::queue::{Admission, DeathMark, IdCache, Reason, Tracking};

/// A chunk is closed at this size.
const CHUNK: usize = 256 * 1024;
/// How long settlements wait for a publish whose entry and sync they can share.
const SETTLEMENT_DELAY: Duration = Duration::from_millis(2);
/// From this many bytes of log on, a publish makes sure that the disk has room for it.
const LARGE_PUBLISH: usize = 64 * 1024;
/// A body of this size is sent to the followers before its entry, which would otherwise hold up the group's log.
pub const HUGE_BODY: usize = 4 << 20;

/// The other replicas of a group.
pub trait Followers: Send + Sync {
    /// Starts at once, and resolves when enough of them for a commit have the bodies. They keep those for as long as
    /// the result lives.
    fn send_ahead(&self, bodies: &[&Bytes]) -> BoxFuture<'static, Box<dyn Send>>;
}

/// The records that the leaders of some queues offer, in order.
pub struct ProposalQueue {
    chunks: Mutex<VecDeque<Chunk>>,
    due: Notify,
    /// How many groups of queues run on this node. Each of them may have to log a shared body.
    groups: Arc<AtomicUsize>,
    pub followers: Box<dyn Followers>,
}

/// What becomes one entry of a group's log.
#[derive(Default)]
pub struct Chunk {
    pub records: Vec<u8>,
    /// The bodies that are huge, or that several queues share. Records name them by their index.
    pub bodies: Vec<Bytes>,
    /// Room on the disk, to be held until the entry is in the log.
    pub claims: Vec<Claim>,
    /// To be told once it is committed.
    pub waiters: Vec<oneshot::Sender<()>>,
    /// Whether somebody waits for its commit.
    pub is_urgent: bool,
}

impl Chunk {
    pub fn size(&self) -> usize {
        self.records.len() + self.bodies.iter().map(Bytes::len).sum::<usize>()
    }

    fn index_of(&self, body: &Bytes) -> Option<usize> {
        self.bodies.iter().position(|own| std::ptr::eq(&**own, &**body))
    }

    pub fn has_body(&self, body: &Bytes) -> bool {
        self.index_of(body).is_some()
    }

    /// Once its bodies have filled it, it still takes records that bring no others.
    fn has_room_for(&self, shared: &[&Bytes]) -> bool {
        self.records.len() < CHUNK && (shared.iter().all(|body| self.has_body(body)) || self.size() < CHUNK)
    }

    pub fn add(&mut self, placement_id: PlacementId, record: &Record, is_shared: impl Fn(&Bytes) -> bool) {
        let Some(body) = record.large_body().filter(|body| body.len() >= HUGE_BODY || is_shared(body)) else {
            return record.encode_as(placement_id, &mut self.records);
        };
        let index = self.index_of(body).unwrap_or_else(|| {
            self.bodies.push(body.clone());
            self.bodies.len() - 1
        });
        record.encode_apart(placement_id, index, &mut self.records);
    }
}

impl ProposalQueue {
    pub fn new(groups: Arc<AtomicUsize>, followers: Box<dyn Followers>) -> Self {
        Self { chunks: Mutex::default(), due: Notify::new(), groups, followers }
    }

    /// `shared` are the shared bodies of the records that `write` adds.
    fn write(&self, shared: &[&Bytes], write: impl FnOnce(&mut Chunk)) {
        let mut chunks = self.chunks.lock();
        let last = chunks.pop_back_if(|last| last.has_room_for(shared));
        let (is_new, mut chunk) = (last.is_none(), last.unwrap_or_default());
        write(&mut chunk);
        if is_new || chunk.is_urgent {
            self.due.notify_one();
        }
        chunks.push_back(chunk);
    }

    /// Offers records that are encoded already. The answer comes once they, and all before them, are committed.
    pub fn commit(&self, records: &[u8]) -> oneshot::Receiver<()> {
        let (done, answer) = oneshot::channel();
        self.write(&[], |chunk| {
            chunk.records.extend_from_slice(records);
            chunk.waiters.push(done);
            chunk.is_urgent = true;
        });
        answer
    }

    /// The same for a part of a queue that is moving here.
    pub fn commit_copy(&self, mut chunk: Chunk) -> oneshot::Receiver<()> {
        if chunk.bodies.is_empty() {
            return self.commit(&chunk.records);
        }
        let (done, answer) = oneshot::channel();
        chunk.waiters.push(done);
        chunk.is_urgent = true;
        self.chunks.lock().push_back(chunk);
        self.due.notify_one();
        answer
    }

    /// The room that a publish needs. It is logged twice: as an entry of the group's log, and when it is materialised.
    fn room_for(&self, entries: &[Entry<'_>], shared: &[&Bytes]) -> usize {
        let mut bytes: usize = entries.iter().map(Entry::size).sum();
        if !shared.is_empty() {
            let (chunks, groups) = (self.chunks.lock(), self.groups.load(Relaxed));
            for body in shared {
                let is_claimed = chunks.back().is_some_and(|last| last.has_body(body));
                bytes = bytes.saturating_sub(body.len()) + if is_claimed { 0 } else { groups * body.len() };
            }
        }
        2 * bytes
    }

    pub async fn next(&self) -> Chunk {
        let mut deadline = None;
        loop {
            let is_overdue = deadline.is_some_and(|deadline| deadline <= Instant::now());
            let is_waiting = {
                let mut chunks = self.chunks.lock();
                let is_due = is_overdue || chunks.len() > 1;
                if let Some(chunk) = chunks.pop_front_if(|first| is_due || first.is_urgent) {
                    return chunk;
                }
                !chunks.is_empty()
            };
            if is_waiting {
                let deadline = *deadline.get_or_insert_with(|| Instant::now() + SETTLEMENT_DELAY);
                _ = timeout_at(deadline, self.due.notified()).await;
            } else {
                self.due.notified().await;
            }
        }
    }
}

pub struct QueueLeader {
    pub(super) proposal_queue: Arc<ProposalQueue>,
    pub(super) placement_id: PlacementId,
    /// The id after the last that was offered, in the lanes that have had one.
    next: Vec<(LaneId, u64)>,
    stamp: Stamp,
    /// How many messages have been offered, and how many of them have come back.
    offered: u64,
    committed: u64,
    /// Those on their way that will be ready, and the size of their bodies.
    coming: (u64, u64),
    /// Those on their way only to be dead-lettered.
    dead_on_arrival: Vec<(LaneId, IdSet)>,
    /// Each publish without an answer: the count that completes it, and the messages that were refused.
    publishes: VecDeque<(u64, Caller, Vec<u32>)>,
}

impl QueueLeader {
    pub(super) fn new(proposal_queue: Arc<ProposalQueue>, placement_id: PlacementId, stamp: Stamp) -> Self {
        let (next, dead_on_arrival, publishes) = (Vec::new(), Vec::new(), VecDeque::new());
        Self {
            proposal_queue,
            placement_id,
            next,
            stamp,
            offered: 0,
            committed: 0,
            coming: (0, 0),
            dead_on_arrival,
            publishes,
        }
    }

    pub(super) fn all_answered(&self) -> bool {
        self.publishes.is_empty()
    }

    /// How many messages are on their way into the queue.
    pub fn uncommitted(&self) -> u64 {
        self.coming.0
    }

    pub fn offer(&self, records: &[Record]) {
        if !records.is_empty() {
            self.proposal_queue.write(&[], |chunk| {
                records.iter().for_each(|record| record.encode_as(self.placement_id, &mut chunk.records))
            });
        }
    }

    /// Returns the entry's id.
    pub(super) fn offer_entry(&mut self, lanes: &mut Lanes<'_>, now: Millis, lane: LaneId, entry: &Entry<'_>) -> u64 {
        let mut proposal = Proposal { lead: self, now, records: Vec::new(), encoded: Vec::new(), runs: Vec::new() };
        let id = proposal.add(lanes, lane, entry);
        proposal.make_records();
        proposal.lead.offer_publish(&proposal.records, &[], None);
        id
    }

    /// Like [`QueueLeader::offer`], but with no delay, and the `shared` bodies stand apart from the records.
    fn offer_publish(&self, records: &[Record], shared: &[&Bytes], claim: Option<Claim>) {
        if records.is_empty() {
            return;
        }
        self.proposal_queue.write(shared, |chunk| {
            chunk.claims.extend(claim);
            chunk.is_urgent = true;
            let is_shared = |body: &Bytes| shared.iter().any(|one| std::ptr::eq(&***one, &**body));
            records.iter().for_each(|record| chunk.add(self.placement_id, record, is_shared));
        });
    }

    fn answer_committed(&mut self) {
        while let Some((_, caller, refused)) = self.publishes.pop_front_if(|(count, ..)| *count <= self.committed) {
            caller.send_when_safe(Position::default(), EventKind::Published(refused));
        }
    }
}

fn of_lane<T>(list: &mut Vec<(LaneId, T)>, lane: LaneId, new: impl FnOnce() -> T) -> &mut T {
    let index = list.iter().position(|(other, _)| *other == lane).unwrap_or(list.len());
    if index == list.len() {
        list.push((lane, new()));
    }
    &mut list[index].1
}

/// The records of one publish, as they are being made.
struct Proposal<'a> {
    lead: &'a mut QueueLeader,
    now: Millis,
    records: Vec<Record>,
    /// The entries that are in no record yet. They share one buffer, however often their lane changes.
    encoded: Vec<u8>,
    /// The parts of it that become records, each with its large body.
    runs: Vec<(LaneId, Range<usize>, Option<Bytes>)>,
}

impl Proposal<'_> {
    /// Returns the entry's id.
    fn add(&mut self, lanes: &mut Lanes<'_>, lane: LaneId, entry: &Entry<'_>) -> u64 {
        let lead = &mut *self.lead;
        let next = of_lane(&mut lead.next, lane, || lanes.summary(lane).next);
        let (id, start) = (*next, self.encoded.len());
        (*next, lead.stamp, lead.offered) = (id + entry.messages(), lead.stamp.next(self.now), lead.offered + 1);
        entry.copy_as(id, lead.stamp, &mut self.encoded);
        match self.runs.last_mut() {
            Some((same, bytes, None)) if *same == lane && entry.large_body().is_none() => {
                bytes.end = self.encoded.len()
            }
            _ => self.runs.push((lane, start..self.encoded.len(), entry.large_body().cloned())),
        }
        id
    }

    fn make_records(&mut self) {
        let (queue, encoded) = (self.lead.placement_id, Bytes::from(std::mem::take(&mut self.encoded)));
        for (lane, bytes, large_body) in self.runs.drain(..) {
            self.records.push(Record::Enqueue { queue, lane, entries: Entries::new(encoded.slice(bytes), large_body) });
        }
    }
}

impl Locked<'_> {
    pub(super) fn propose(&mut self, entries: &[Entry<'_>], caller: Caller) {
        self.check_dead_letter_route();
        let refuses_all = self.refuses_publishes();
        let (state, turn) = (&mut *self.state, &mut self.turn);
        // A leader that is handing over lets the proxy send these to the next.
        let Some(Server { lead: Some(lead), winding_down: false, .. }) = Server::of(&mut state.serving) else { return };
        let store = &self.queue.store;
        let shared = Vec::from_iter(entries.iter().filter_map(Entry::large_body).filter(|body| store.is_shared(body)));
        let bytes = lead.proposal_queue.room_for(entries, &shared);
        let claim = (bytes >= LARGE_PUBLISH).then(|| store.claim(bytes));
        let lacks_room = matches!(claim, Some(None));
        if lacks_room {
            let (queue, messages) = (self.queue.resource(), entries.len());
            tracing::error!(%queue, messages, "refusing publishes that the disk has no room for");
        }
        if refuses_all || lacks_room {
            lead.publishes.push_back((lead.offered, caller, (0..entries.len() as u32).collect()));
            return lead.answer_committed();
        }
        let (rules, mut refused, mut marks) = (&mut state.rules, Vec::new(), Vec::new());
        let encoded = Vec::with_capacity(entries.iter().map(Entry::span).sum());
        let mut proposal = Proposal { lead, now: turn.now, records: Vec::new(), encoded, runs: Vec::new() };
        self.queue.traffic.add(turn.now, Stat::Publish, entries.iter().map(Entry::messages).sum());
        rules.advance_clock(turn);
        for (index, entry) in entries.iter().enumerate() {
            let cut = rules.without_repeats(entry);
            let entry = &cut.iter().flat_map(Entries::iter).next().unwrap_or(*entry);
            let lane = rules.lane_for(entry, turn.now).made_durable();
            let admission = rules.admit(turn, lane, entry, proposal.lead.coming);
            refused.extend(admission.is_refused().then_some(index as u32));
            if admission.is_stored() {
                let id = proposal.add(&mut turn.lanes, lane, entry);
                let QueueLeader { coming, dead_on_arrival, placement_id, .. } = &mut *proposal.lead;
                match admission {
                    Admission::DeadLettered => {
                        of_lane(dead_on_arrival, lane, IdSet::default).insert(id..id + 1);
                        let returns = DeathMark(Reason::MaxLength).encode();
                        marks.push(Record::Return { queue: *placement_id, lane, ids: id..id + 1, returns });
                    }
                    _ => *coming = (coming.0 + entry.messages(), coming.1 + u64::from(entry.body_size())),
                }
            }
        }
        proposal.make_records();
        // Committed with their messages, so that no later leader takes a refused message for a ready one.
        proposal.records.append(&mut marks);
        if let Some(window) = &mut rules.common_mut().id_cache {
            window.store(|ids| proposal.add(&mut turn.lanes, IdCache::LANE, ids));
            proposal.make_records();
        }
        if let Some(tracking) = rules.tracking_mut() {
            tracking.store(|entry| {
                proposal.add(&mut turn.lanes, Tracking::LANE, entry);
                None
            });
            proposal.make_records();
        }
        let Proposal { lead, records, .. } = proposal;
        lead.offer_publish(&records, &shared, claim.flatten());
        // So a duplicate is answered after its original.
        lead.publishes.push_back((lead.offered, caller, refused));
        lead.answer_committed();
    }
}

impl Queue {
    /// Applies records that are committed. They stay out of this node's log until they are [materialised](Self::materialise).
    pub fn apply(self: &Arc<Self>, records: impl Iterator<Item = Record>) {
        self.run(|Locked { state, turn, .. }| {
            let state = &mut **state;
            if !state.is_open() {
                return;
            }
            match Server::of(&mut state.serving) {
                None => records.for_each(|record| turn.lanes.apply(record, |_, _| {})),
                // It is being copied from here.
                Some(Server { lead: None, .. }) => {}
                Some(Server { lead: Some(lead), .. }) => {
                    for record in records.filter(|record| matches!(record, Record::Enqueue { .. })) {
                        let dead_on_arrival = |lane, entry: &Entry<'_>| {
                            let ids = entry.id()..entry.id() + 1;
                            let dead_on_arrival = lead
                                .dead_on_arrival
                                .iter_mut()
                                .any(|(other, set)| *other == lane && set.remove(ids.clone()) > 0);
                            let (count, bytes) = if dead_on_arrival || !lane.holds_messages() {
                                (0, 0)
                            } else {
                                (entry.messages(), u64::from(entry.body_size()))
                            };
                            lead.coming = (lead.coming.0.saturating_sub(count), lead.coming.1.saturating_sub(bytes));
                            lead.committed += 1;
                            dead_on_arrival
                        };
                        state.rules.take_committed(turn, record, dead_on_arrival);
                    }
                    lead.answer_committed();
                }
            }
        });
    }

    /// Logs what was applied before `mark`. Returns whether anything later is left.
    pub fn materialise(&self, mark: Mark) -> bool {
        self.store.lock().materialise(mark)
    }

    /// The same for several queues, in order of id: see [`Store::materialise_all`].
    pub fn materialise_all<'q>(queues: impl Iterator<Item = &'q Arc<Self>>, mark: Mark) -> Option<Vec<bool>> {
        Store::materialise_all(&Vec::from_iter(queues.map(|queue| &queue.store)), mark)
    }
}
