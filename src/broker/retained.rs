//! A vhost's retained messages, one for each topic. They are entries in a lane of the journal, under the vhost's id,
//! so only an index by topic stays in memory.

use std::collections::BTreeMap;
use std::io;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use super::envelope::Envelope;
use super::record::{KeyValue, RETAINED_PREFIX};
use crate::journal::{Journal, LaneId, Lanes, Pinned, Position, Read, Record, Store};
use crate::message::{Body, Entries, Entry, Message, Millis, Properties, StoredTime};

/// What a message counts for beyond its topic, properties and payload. It is more than its place in the index takes.
const OVERHEAD: usize = 256;
const NEVER: Millis = Millis(u64::MAX);
/// Between two looks for expired messages, each of which goes through the whole index.
const SHORTEST_SLEEP: Duration = Duration::from_secs(1);
const LONGEST_SLEEP: Duration = Duration::from_secs(86_400);

/// A message as it travels to other nodes and into a backup.
#[derive(Clone, Serialize, Deserialize)]
pub struct RetainedMessage {
    pub at: StoredTime,
    pub content: Content,
}

/// A message's properties, in wire form, and its payload.
#[derive(Clone, Serialize, Deserialize)]
pub struct Content {
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub properties: Vec<u8>,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub payload: Vec<u8>,
}

fn weight(topic: &[u8], properties: &[u8], payload_size: usize) -> usize {
    OVERHEAD + topic.len() + properties.len() + payload_size
}

impl Content {
    /// What it adds to the size of the node's retained messages.
    pub fn weight(&self, topic: &str) -> usize {
        weight(topic.as_bytes(), &self.properties, self.payload.len())
    }

    fn message(&self) -> Option<Message<'_>> {
        let (encoded, decoded) = (&self.properties[..], Properties::decode(&self.properties)?);
        let (body, mut unchanged) = (Body::Borrowed(&self.payload), Vec::new());
        let Message { persistent, ttl, .. } =
            Envelope::new((&[], &[]), (encoded, &decoded), body, &mut unchanged).ok()?.message;
        Some(Message { properties: encoded, body, persistent, ttl, ..Message::default() })
    }
}

impl RetainedMessage {
    fn of(entry: &Entry<'_>) -> Self {
        let Message { properties, body, ttl: left, .. } = entry.message();
        let content = Content { properties: properties.into(), payload: body.bytes().into() };
        // It may have come from another node or a backup with a part of its time to live spent.
        let whole = content.message().and_then(|message| message.ttl);
        let spent = whole.zip(left).map_or(0, |(whole, left)| whole.saturating_sub(left));
        Self { at: StoredTime(Millis(entry.stamp().time().0.saturating_sub(spent))), content }
    }
}

impl std::fmt::Debug for RetainedMessage {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "a retained message of {} bytes", self.content.payload.len())
    }
}

fn to_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

pub struct Retained {
    store: Store,
    /// It is not durable on a RAM node.
    lane: LaneId,
    /// Locked before the store.
    index: Mutex<Index>,
    runtime: Handle,
}

struct Index {
    slots: BTreeMap<Arc<str>, Slot>,
    /// Not after the earliest deadline.
    next_deadline: Millis,
    /// The task that drops expired messages, and the deadline that it waits for.
    timer: Option<(Millis, AbortHandle)>,
    /// The weight of the messages of all vhosts.
    node_weight: Arc<AtomicUsize>,
}

struct Slot {
    id: u64,
    deadline: Millis,
    body_size: u32,
    weight: u32,
}

impl Index {
    /// Returns the slot that it replaces.
    fn insert(&mut self, entry: &Entry<'_>, id: u64, stored_at: Millis) -> Option<Slot> {
        let Message { routing_key: topic, properties, ttl, .. } = entry.message();
        let (deadline, body_size) = (ttl.map_or(NEVER, |ttl| stored_at.plus(ttl)), entry.body_size());
        let weight = weight(topic, properties, body_size as usize);
        self.node_weight.fetch_add(weight, Relaxed);
        self.next_deadline = self.next_deadline.min(deadline);
        self.slots
            .insert(String::from_utf8_lossy(topic).into(), Slot { id, deadline, body_size, weight: weight as u32 })
    }

    fn release(&self, slot: &Slot, lanes: &mut Lanes<'_>, lane: LaneId) {
        self.node_weight.fetch_sub(slot.weight as usize, Relaxed);
        lanes.settle(lane, slot.id..slot.id + 1, slot.body_size.into());
    }
}

impl Retained {
    /// Reads what the store has, so it blocks unless the vhost is new.
    pub(super) fn open(
        store: Store,
        durable: bool,
        node_weight: Arc<AtomicUsize>,
        runtime: Handle,
    ) -> io::Result<Arc<Self>> {
        let (lane, mut replaced, mut lanes) = (LaneId::new(0, durable), Vec::new(), store.lock());
        let mut index = Index { slots: BTreeMap::new(), next_deadline: NEVER, timer: None, node_weight };
        lanes.read_all(lane, |entry| replaced.extend(index.insert(entry, entry.id(), entry.stamp().time())))?;
        // A crash may have come between a message's record and the removal of the one before.
        replaced.iter().for_each(|slot| index.release(slot, &mut lanes, lane));
        drop(lanes);
        let retained = Arc::new(Self { store, lane, index: Mutex::new(index), runtime });
        retained.set_timer(&mut retained.index.lock());
        Ok(retained)
    }

    /// From here on, damage to a message makes this node fetch them all from the others again.
    pub(super) fn set_replica(&self) {
        self.store.lock().set_replica();
    }

    fn set_timer(self: &Arc<Self>, index: &mut Index) {
        let due = index.next_deadline;
        if due >= index.timer.as_ref().map_or(NEVER, |(set_for, _)| *set_for) {
            return;
        }
        let wait = Duration::from_millis(due.0.saturating_sub(Millis::now().0)).clamp(SHORTEST_SLEEP, LONGEST_SLEEP);
        let retained = Arc::downgrade(self);
        let task = self.runtime.spawn(async move {
            tokio::time::sleep(wait).await;
            let Some(retained) = retained.upgrade() else { return };
            retained.drop_expired();
            let mut index = retained.index.lock();
            index.timer = None;
            retained.set_timer(&mut index);
        });
        index.timer.replace((due, task.abort_handle())).inspect(|(_, earlier)| earlier.abort());
    }

    /// Replaces the topic's message, or with `None` removes it. Returns where that is durable.
    pub(super) fn put(self: &Arc<Self>, topic: &str, new: Option<&RetainedMessage>) -> Position {
        let (now, mut encoded) = (Millis::now(), Vec::new());
        let message = new.filter(|_| topic.len() <= 255).and_then(|RetainedMessage { at: StoredTime(at), content }| {
            let message = content.message()?;
            // The entry's time to live counts from its own stamp.
            let ttl = message.ttl.map(|ttl| at.plus(ttl).0.saturating_sub(now.0));
            Some(Message { routing_key: topic.as_bytes(), ttl, ..message })
        });
        let large_body = message.and_then(|message| Entry::encode(&message, &mut encoded));
        let (mut index, mut lanes) = (self.index.lock(), self.store.lock());
        let old = if message.is_some() {
            let entry = Entry::new(&encoded, large_body.as_ref());
            index.insert(&entry, lanes.append(self.lane, &entry, now, encoded.len()), now)
        } else {
            index.slots.remove(topic)
        };
        old.inspect(|slot| index.release(slot, &mut lanes, self.lane));
        self.set_timer(&mut index);
        lanes.log()
    }

    /// Each node drops its own, since nobody can see them any more.
    pub(super) fn drop_expired(&self) {
        let (mut index, now) = (self.index.lock(), Millis::now());
        if index.next_deadline <= now {
            let expired = Vec::from_iter(index.slots.extract_if(.., |_, slot| slot.deadline <= now));
            let mut lanes = self.store.lock();
            expired.iter().for_each(|(_, slot)| index.release(slot, &mut lanes, self.lane));
            index.next_deadline = index.slots.values().map(|slot| slot.deadline).min().unwrap_or(NEVER);
        }
    }

    /// The vhost's definition must have been removed first.
    pub(super) fn discard(&self) {
        let mut index = self.index.lock();
        let weight = std::mem::take(&mut index.slots).values().map(|slot| slot.weight as usize).sum();
        index.node_weight.fetch_sub(weight, Relaxed);
        self.store.lock().discard();
    }

    pub fn count(&self) -> usize {
        self.drop_expired();
        self.index.lock().slots.len()
    }

    /// `None` if the topic has no message.
    pub fn weight(&self, topic: &str) -> Option<usize> {
        self.index.lock().slots.get(topic).map(|slot| slot.weight as usize)
    }

    /// Shows `visit` the topics that start with `prefix` and come `after` one, in order, each with its message's id.
    /// Returns the topic at which `visit` has returned false.
    pub fn scan(
        &self,
        prefix: &str,
        after: Option<&str>,
        mut visit: impl FnMut(&Arc<str>, u64) -> bool,
    ) -> Option<Arc<str>> {
        let (index, start) = (self.index.lock(), after.map_or(Bound::Included(prefix), Bound::Excluded));
        let following = index.slots.range::<str, _>((start, Bound::Unbounded));
        let mut within = following.take_while(|(topic, _)| topic.starts_with(prefix));
        within.find(|(topic, slot)| !visit(topic, slot.id)).map(|(topic, _)| topic.clone())
    }

    /// The topic's message is the first entry. `None` if it has none, or that has expired.
    pub fn poll_read(&self, topic: &str, context: &mut Context<'_>) -> Poll<Option<Entries>> {
        let mut index = self.index.lock();
        let Some(slot) = index.slots.get(topic).filter(|slot| slot.deadline > Millis::now()) else {
            return Poll::Ready(None);
        };
        let mut lanes = self.store.lock();
        match lanes.read(self.lane, slot.id) {
            Read::Page(entries) => Poll::Ready(Some(entries)),
            Read::Loading => {
                lanes.wake_on_load(context.waker());
                Poll::Pending
            }
            // The journal has reported it as lost to damage.
            Read::GoneUntil(_) => {
                index.slots.remove(topic).inspect(|slot| index.release(slot, &mut lanes, self.lane));
                Poll::Ready(None)
            }
        }
    }

    pub(super) fn pin(&self, journal: &Journal, vhost: &str) -> PinnedRetained {
        PinnedRetained { vhost: vhost.into(), pinned: journal.pin(&mut self.store.lock()) }
    }
}

/// A vhost's retained messages as they were at one moment.
pub struct PinnedRetained {
    vhost: String,
    pinned: Pinned,
}

impl PinnedRetained {
    /// Hands `each` every message, as a backup or a snapshot has it. It blocks on the disk, and holds no lock.
    pub fn read(&self, mut each: impl FnMut(KeyValue) -> io::Result<()>) -> io::Result<()> {
        self.pinned.read(|record| {
            let Record::Enqueue { entries, .. } = record else { return Ok(()) };
            entries.iter().try_for_each(|entry| {
                let name = format!("{RETAINED_PREFIX}{}", String::from_utf8_lossy(entry.message().routing_key));
                let value = serde_json::to_string(&RetainedMessage::of(&entry))?.into();
                each(KeyValue { vhost: self.vhost.clone(), name, holder: None, durable: true, value })
            })
        })
    }
}
