//! A group's log. Its entries are messages in a lane of the journal, so they share the commit log and its syncs with
//! all else, and go to disk under the one budget for memory. The vote and the markers are local metadata beside them.
//!
//! An entry is one message: its properties are the entry without its proposal's content, and its body is the proposal's
//! bytes. Each shared body is an earlier message without properties, which later entries may name too.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::future::poll_fn;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, VoteOf};
use openraft::{EntryPayload, LogState, RaftLogReader};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::{LogId, Types};
use crate::broker::{Broker, MetadataWrite, Position};
use crate::cluster::raft_types::{self as own, Applied, Proposal};
use crate::journal::{LaneId, Lanes, Read, Store};
use crate::message::{Body, Entries, Entry, Message, Millis};

/// How much is sent to a follower at once.
const BATCH: u64 = 1 << 20;
/// What an entry counts for beyond its size, in the time that a follower needs for it.
const OVERHEAD: u64 = 1024;

#[derive(Clone)]
pub struct Log(Arc<Shared>);

struct Shared {
    broker: Arc<Broker>,
    name: String,
    store: Store,
    lane: LaneId,
    state: Mutex<State>,
    flushes: mpsc::UnboundedSender<(Position, IOFlushed<Types>)>,
}

#[derive(Default, Serialize, Deserialize)]
struct Markers {
    vote: Option<own::Vote>,
    purged: Option<own::LogId>,
    /// The entries whose effects are in the journal.
    applied: Applied,
}

#[derive(Default)]
struct State {
    markers: Markers,
    slots: VecDeque<Slot>,
    bytes: u64,
    /// The shared bodies of the last entry that had any, with their ids in the lane, until that entry is materialised.
    recent_bodies: Vec<(Bytes, u64)>,
    recent_index: u64,
}

#[derive(Clone, Copy)]
struct Slot {
    log_id: LogId,
    /// In the lane, which never uses an id twice.
    id: u64,
    /// The lowest id that the entry needs: its own, or a shared body's.
    first_id: u64,
    size: u64,
}

#[derive(Serialize, Deserialize)]
struct StoredProposal {
    after: u64,
    /// Each shared body's id in the lane, and its size. Format 1 has an empty sequence here.
    bodies: Vec<(u64, u64)>,
}

impl Slot {
    fn new(entry: &own::Entry<StoredProposal>, id: u64, bytes: usize) -> Self {
        let bodies = || entry.proposal().into_iter().flat_map(|proposal| &proposal.bodies);
        Self {
            log_id: entry.log_id.into(),
            id,
            first_id: bodies().map(|&(id, _)| id).fold(id, u64::min),
            size: bytes as u64 + bodies().map(|&(_, size)| size).sum::<u64>(),
        }
    }
}

fn first_message(page: &Entries) -> Message<'_> {
    page.iter().next().map(|entry| entry.message()).unwrap_or_default()
}

impl Log {
    /// A RAM node's log is not `stored`.
    pub async fn open(broker: &Arc<Broker>, name: String, stored: bool) -> io::Result<Self> {
        match Self::open_readable(broker, name, stored).await? {
            (log, 0) => Ok(log),
            _ => Err(io::Error::other("an entry has been lost to damage")),
        }
    }

    /// Shows `take` each proposal that can still be read of a log that is not open, in order.
    pub async fn salvage(broker: &Arc<Broker>, name: String, mut take: impl FnMut(Proposal)) -> io::Result<()> {
        let (log, _) = Self::open_readable(broker, name, true).await?;
        let slots = Vec::from_iter(log.0.state.lock().within(..));
        for slot in slots {
            if let Some(EntryPayload::Normal(proposal)) = log.read(slot.id).await?.map(|entry| entry.payload) {
                take(proposal);
            }
        }
        Ok(())
    }

    /// Also returns how many messages of its lane have turned out to be damaged.
    async fn open_readable(broker: &Arc<Broker>, name: String, stored: bool) -> io::Result<(Self, usize)> {
        let markers: Markers = broker.metadata(&name)?.unwrap_or_default();
        broker.write_metadata([MetadataWrite::new(&name, &markers).stored(stored)]);
        let store = broker.store_of_metadata(&name).ok_or(io::ErrorKind::NotFound)?;
        store.lock().set_replica();
        let (flushes, waiting) = mpsc::unbounded_channel();
        tokio::spawn(report_flushes(broker.clone(), waiting));
        let (lane, state) = (LaneId::new(0, stored), Mutex::new(State { markers, ..State::default() }));
        let log = Self(Arc::new(Shared { broker: broker.clone(), name, store, lane, state, flushes }));

        let ids: Vec<_> = log.0.store.lock().summary(lane).live.ranges().collect();
        let mut lost = 0;
        for id in ids.into_iter().flatten() {
            let Some(page) = log.page(id).await else {
                lost += 1;
                continue;
            };
            let Message { properties, body, .. } = first_message(&page);
            if !properties.is_empty() {
                let entry = postcard::from_bytes(properties).map_err(io::Error::other)?;
                log.0.state.lock().push(Slot::new(&entry, id, body.bytes().len()));
            }
        }
        // A crash may have come between the marker and the purge.
        log.drop_purged(&mut log.0.state.lock());
        Ok((log, lost))
    }

    /// Removes a log that is not open.
    pub fn delete(broker: &Broker, name: &str) {
        let store = broker.store_of_metadata(name);
        broker.write_metadata([MetadataWrite::removal(name)]);
        store.inspect(|store| store.lock().discard());
    }

    pub fn applied(&self) -> Applied {
        self.0.state.lock().markers.applied.clone()
    }

    /// Stores how far the log is applied. The effects must have been logged already, or be among the `writes`.
    pub fn keep_applied(&self, applied: Applied, writes: Vec<MetadataWrite>) -> Position {
        let mut state = self.0.state.lock();
        if applied.count() > state.recent_index {
            state.recent_bodies.clear();
        }
        state.markers.applied = applied;
        self.keep(&state, writes)
    }

    fn keep(&self, state: &State, writes: Vec<MetadataWrite>) -> Position {
        let own = MetadataWrite::new(&self.0.name, &state.markers).stored(self.0.lane.durable());
        self.0.broker.write_metadata(writes.into_iter().chain([own]))
    }

    /// How many entries it holds, and their size.
    pub fn extent(&self) -> (usize, u64) {
        let state = self.0.state.lock();
        (state.slots.len(), state.bytes)
    }

    /// Whether it still has the entries with these indexes, and they come to no more than `bytes`.
    pub fn holds_within(&self, indexes: Range<u64>, bytes: u64) -> bool {
        let state = self.0.state.lock();
        let is_purged = !indexes.is_empty() && state.markers.purged.is_some_and(|last| last.index >= indexes.start);
        !is_purged
            && state.within(indexes).try_fold(bytes, |left, slot| left.checked_sub(slot.size + OVERHEAD)).is_some()
    }

    /// The page that starts with this message, unless it has been removed.
    async fn page(&self, id: u64) -> Option<Entries> {
        poll_fn(|context| {
            let mut lanes = self.0.store.lock();
            match lanes.read(self.0.lane, id) {
                Read::Page(entries) => Poll::Ready(Some(entries)),
                Read::GoneUntil(_) => Poll::Ready(None),
                Read::Loading => {
                    lanes.wake_on_load(context.waker());
                    Poll::Pending
                }
            }
        })
        .await
    }

    /// `None` if the entry has been removed.
    async fn read(&self, id: u64) -> io::Result<Option<EntryOf<Types>>> {
        let Some(page) = self.page(id).await else { return Ok(None) };
        let Message { properties, body, .. } = first_message(&page);
        let entry: own::Entry<StoredProposal> = postcard::from_bytes(properties).map_err(io::Error::other)?;
        let (bytes, mut bodies) = (body.to_bytes(), Vec::new());
        for &(id, _) in entry.proposal().map_or(&[][..], |proposal| &proposal.bodies) {
            let Some(page) = self.page(id).await else { return Ok(None) };
            bodies.push(self.0.broker.journal.intern(first_message(&page).body.to_bytes()));
        }
        entry.map(|StoredProposal { after, .. }| Proposal { after, bytes, bodies }).into_openraft().map(Some)
    }

    /// Entries need no time, and may come before this node has the cluster's clock.
    fn add(&self, lanes: &mut Lanes<'_>, encoded: &[u8], large_body: Option<&Bytes>) -> u64 {
        lanes.append(self.0.lane, &Entry::new(encoded, large_body), Millis(0), encoded.len())
    }

    /// Adds those that the last entry with shared bodies did not have. Returns the id and size of each.
    fn add_bodies(&self, state: &mut State, lanes: &mut Lanes<'_>, bodies: Vec<Bytes>) -> Vec<(u64, u64)> {
        let earlier = std::mem::take(&mut state.recent_bodies);
        for body in bodies {
            let known = earlier.iter().find(|(known, _)| std::ptr::eq(&**known, &*body)).map(|&(_, id)| id);
            let id = known.unwrap_or_else(|| {
                let mut head = Vec::new();
                Entry::encode_apart(&Message { body: Body::Shared(&body), ..Message::default() }, &mut head);
                self.add(lanes, &head, Some(&body))
            });
            state.recent_bodies.push((body, id));
        }
        state.recent_bodies.iter().map(|(body, id)| (*id, body.len() as u64)).collect()
    }

    async fn read_slots(&self, slots: Vec<Slot>) -> io::Result<Vec<EntryOf<Types>>> {
        let mut entries = Vec::with_capacity(slots.len());
        for slot in slots {
            match self.read(slot.id).await? {
                Some(entry) => entries.push(entry),
                None if self.0.broker.journal.is_damaged() => {
                    return Err(io::Error::other("an entry has been lost to damage"));
                }
                // A purge or a truncation has come in between, and the caller gets what it has left.
                None if Some(slot.log_id) <= self.0.state.lock().purged() => entries.clear(),
                None => break,
            }
        }
        Ok(entries)
    }

    fn drop_purged(&self, state: &mut State) {
        let end = state.markers.purged.map_or(0, |purged| purged.index + 1);
        let bytes = state.slots.drain(..state.place_of(end)).map(|slot| slot.size).sum();
        self.remove(state, 0..state.slots.iter().map(|slot| slot.first_id).min().unwrap_or(u64::MAX), bytes);
    }

    /// Removes the messages of slots that are gone, and that came to `bytes`.
    fn remove(&self, state: &mut State, ids: Range<u64>, bytes: u64) {
        state.bytes -= bytes;
        state.recent_bodies.retain(|(_, id)| !ids.contains(id));
        self.0.store.lock().settle(self.0.lane, ids, bytes);
    }
}

impl State {
    fn purged(&self) -> Option<LogId> {
        self.markers.purged.map(Into::into)
    }

    fn push(&mut self, slot: Slot) {
        // Entries that were truncated come back if damage has cost the record of that.
        while let Some(replaced) = self.slots.pop_back_if(|last| last.log_id.index >= slot.log_id.index) {
            self.bytes -= replaced.size;
        }
        self.bytes += slot.size;
        self.slots.push_back(slot);
    }

    /// The position among the slots of the first entry with this index or a higher one.
    fn place_of(&self, index: u64) -> usize {
        self.slots.partition_point(|slot| slot.log_id.index < index)
    }

    fn within(&self, range: impl RangeBounds<u64>) -> impl Iterator<Item = Slot> {
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index + 1,
            Bound::Unbounded => 0,
        };
        self.slots.range(self.place_of(start)..).copied().take_while(move |slot| range.contains(&slot.log_id.index))
    }
}

/// A replica whose disk is behind answers late, which slows its leader down.
async fn report_flushes(broker: Arc<Broker>, mut waiting: mpsc::UnboundedReceiver<(Position, IOFlushed<Types>)>) {
    while let Some((position, flushed)) = waiting.recv().await {
        broker.synced_at_last(position).await;
        broker.journal.room_unless_full().await;
        flushed.io_completed(Ok(()));
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let slots = self.0.state.lock().within(range).collect();
        self.read_slots(slots).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<EntryOf<Types>>> {
        let mut sum = 0;
        let fits = |slot: &Slot| {
            sum += slot.size;
            sum - slot.size < BATCH
        };
        let slots = self.0.state.lock().within(start..end).take_while(fits).collect();
        self.read_slots(slots).await
    }

    /// openraft applies what this gives, so a missing entry is an error even at either end of the range.
    async fn entries_stream<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> impl Stream<Item = io::Result<EntryOf<Types>>> + Send {
        let (slots, log): (Vec<_>, _) = (self.0.state.lock().within(range).collect(), &*self);
        let read = move |slot: Slot| async move {
            log.read(slot.id).await?.ok_or_else(|| io::Error::other("a committed entry is gone"))
        };
        stream::iter(slots).then(read)
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.0.state.lock().markers.vote.map(Into::into))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let state = self.0.state.lock();
        let last_purged_log_id = state.purged();
        Ok(LogState {
            last_purged_log_id,
            last_log_id: state.slots.back().map(|slot| slot.log_id).or(last_purged_log_id),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        let (earlier, position) = {
            let mut state = self.0.state.lock();
            (state.markers.vote.replace((*vote).into()), self.keep(&state, Vec::new()))
        };
        // That the candidate has won is no promise, and reaches the disk before its entries do. Raft stands still during
        // this call, so a second sync would hold up the new leader's heartbeats.
        if earlier.is_none_or(|earlier| VoteOf::<Types>::from(earlier).leader_id != vote.leader_id) {
            self.0.broker.synced_at_last(position).await;
        }
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>, IntoIter: Send> + Send,
    {
        // Before the locks, since it takes a checksum of each new body.
        let intern = |proposal: Proposal| {
            let bodies = proposal.bodies.into_iter().map(|body| self.0.broker.journal.intern(body)).collect();
            Proposal { bodies, ..proposal }
        };
        let entries = Vec::from_iter(entries.into_iter().map(|entry| own::Entry::of(entry).map(intern)));
        let (mut state, mut encoded) = (self.0.state.lock(), Vec::new());
        let mut lanes = self.0.store.lock();
        for entry in entries {
            // As the message's body, a large proposal is shared instead of being copied.
            let (index, mut body) = (entry.log_id.index, Bytes::new());
            let entry = entry.map(|Proposal { after, bytes, bodies }| {
                body = bytes;
                if bodies.is_empty() {
                    return StoredProposal { after, bodies: Vec::new() };
                }
                state.recent_index = index;
                StoredProposal { after, bodies: self.add_bodies(&mut state, &mut lanes, bodies) }
            });
            let properties = &postcard::to_stdvec(&entry).map_err(io::Error::other)?;
            encoded.clear();
            let large_body =
                Entry::encode(&Message { properties, body: Body::Shared(&body), ..Message::default() }, &mut encoded);
            let id = self.add(&mut lanes, &encoded, large_body.as_ref());
            state.push(Slot::new(&entry, id, body.len()));
        }
        self.0.broker.watch_resources();
        self.0.flushes.send((lanes.log(), flushed)).map_err(|_| io::Error::other("the node is stopping"))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let state = &mut *self.0.state.lock();
        let kept = state.place_of(last.map_or(0, |last| last.index + 1));
        let bytes = state.slots.drain(kept..).map(|slot| slot.size).sum();
        self.remove(state, state.slots.back().map_or(0, |last| last.id + 1)..u64::MAX, bytes);
        Ok(())
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let state = &mut *self.0.state.lock();
        state.markers.purged = Some(last.into());
        self.keep(state, Vec::new());
        self.drop_purged(state);
        Ok(())
    }
}
