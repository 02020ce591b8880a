//! All queues as they are at one moment, and restoring them from such a copy.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::queue::{Locked, Queue};
use super::{Broker, Definition, MetadataWrite, Position};
use crate::journal::{Id, IdSet, LaneId, Pinned, Record};
use crate::message::Millis;
use crate::queue::{Excess, KeptMark, Size};
use crate::routing::Destination;

/// The ids of the queues that are being filled. A start that finds it empties them.
const KEY: &str = "restoring";

pub struct Snapshot {
    pub definitions: Vec<Definition>,
    /// Those that this node serves.
    pub queues: Vec<(Arc<Queue>, Pinned)>,
}

impl Broker {
    /// Whatever changes several queues holds them all, so with every queue held no such change is half made.
    pub fn snapshot(&self) -> Snapshot {
        let definitions = self.definitions.lock();
        let mut queues = self.shared_queues();
        queues.sort_unstable_by_key(|queue| queue.id);
        let mut held: Vec<_> = queues.iter().map(|queue| (queue, queue.state.lock(), queue.store.lock())).collect();
        let served = held.iter_mut().filter(|(_, state, _)| state.is_served_here());
        let pinned = served.map(|(queue, _, store)| (Arc::clone(queue), self.journal.pin(store))).collect();
        drop(held);
        Snapshot {
            definitions: lasting(self.list(&definitions).into_iter().map(|(_, one)| one).collect()),
            queues: pinned,
        }
    }

    /// Those of all vhosts that are not exclusive.
    pub fn shared_queues(&self) -> Vec<Arc<Queue>> {
        self.vhosts().iter().flat_map(|vhost| vhost.queues()).filter(|queue| queue.spec.owner.is_none()).collect()
    }

    /// What a backup holds of the definitions.
    pub fn lasting_definitions(&self) -> Vec<Definition> {
        lasting(self.all_definitions())
    }

    /// The ids of the queues that a lone node's restore is filling, or was filling when the node was killed.
    pub fn half_restored(&self) -> BTreeSet<Id> {
        self.metadata(KEY).ok().flatten().unwrap_or_default()
    }

    /// For a start, before any queue runs.
    pub(in crate::broker) fn undo_broken_restore(self: &Arc<Self>) {
        if let Ok(Some(ids)) = self.metadata::<BTreeSet<Id>>(KEY) {
            tracing::warn!("a restore was interrupted, so its queues are emptied; run it again");
            let queues: Vec<_> = self.shared_queues().into_iter().filter(|queue| ids.contains(&queue.id)).collect();
            queues.iter().for_each(|queue| queue.run(|queue| queue.hold()));
            drop(QueueRestore { broker: self.clone(), queues, complete: false });
        }
    }
}

/// Without what ends with its connection, and what the next restore works out anew.
fn lasting(mut definitions: Vec<Definition>) -> Vec<Definition> {
    let mut exclusive = BTreeSet::new();
    // A queue comes before its bindings.
    definitions.retain(|definition| match definition {
        Definition::Queue { vhost, spec } if spec.owner.is_some() => {
            exclusive.insert((vhost.clone(), Destination::Queue(spec.name.clone())));
            false
        }
        Definition::Binding { vhost, spec } => !exclusive.contains(&(vhost.clone(), spec.destination.clone())),
        Definition::Record(record) if record.name.starts_with(super::UPSTREAM_QUEUE_PREFIX) => false,
        Definition::Record(record) => record.durable && Excess::queue_of(record).is_none(),
        Definition::Seeded => false,
        _ => true,
    });
    definitions
}

impl Queue {
    /// Whether it has ever had a message.
    pub fn is_used(&self) -> bool {
        self.store.lock().summaries().any(|lane| lane.next > 0)
    }

    /// Any message of a backup may have been delivered since that was made.
    pub fn mark_all_delivered(self: &Arc<Self>) {
        self.run(|locked| locked.turn.mark_all_delivered());
    }

    /// Takes records, whose times are on the broker clock. `None` unless it is still [being filled](QueueRestore).
    pub fn fill(self: &Arc<Self>, records: Vec<Record>) -> Option<()> {
        self.run(|locked| {
            let services = self.services.upgrade().filter(|_| locked.is_held())?;
            records.into_iter().for_each(|record| locked.turn.lanes.apply(record, |_, _| {}));
            locked.turn.lanes.materialise(services.journal().mark());
            Some(())
        })
    }
}

/// The messages that a restore has given one queue.
#[derive(Clone, Default)]
pub struct Restored {
    pub size: Size,
    /// How many are past their deadline.
    pub expired: u64,
    /// These are kept for a rewind, and count for neither.
    kept: BTreeMap<LaneId, IdSet>,
}

impl Restored {
    /// Marks follow their messages, so this must see all of the queue's records before any is [added](Restored::add).
    pub fn note_kept(&mut self, record: Record) {
        for record in record.unpack() {
            if let Record::Return { lane, ids, returns, .. } = record
                && KeptMark::is_mark(returns.count)
            {
                self.kept.entry(lane).or_default().insert(ids);
            }
        }
    }

    pub fn add(&mut self, queue: &Queue, records: &[Record]) {
        let (state, now) = (queue.state.lock(), Millis::now());
        let settings = state.rules.settings();
        for record in records {
            let Record::Enqueue { lane, entries, .. } = record else { continue };
            let kept = self.kept.get(lane);
            let is_kept = |id| kept.is_some_and(|kept| kept.contains(id));
            for entry in entries.iter().filter(|entry| lane.holds_messages() && !is_kept(entry.id())) {
                self.size.length += entry.messages();
                self.size.bytes += u64::from(entry.body_size());
                if !settings.delays && settings.deadline(&entry) <= now {
                    self.expired += entry.messages();
                }
            }
        }
    }
}

/// Queues of a lone node that stand still while they are filled. Dropping this lets them run, and first empties them
/// unless it has been completed. That may block.
pub struct QueueRestore {
    broker: Arc<Broker>,
    queues: Vec<Arc<Queue>>,
    complete: bool,
}

impl QueueRestore {
    /// Fails with a queue that has had a message.
    pub fn begin(broker: &Arc<Broker>, queues: impl Iterator<Item = Arc<Queue>>) -> Result<Self, Arc<Queue>> {
        let mut restoring = Self { broker: broker.clone(), queues: Vec::new(), complete: false };
        for queue in queues {
            queue.run(|locked| {
                if locked.turn.lanes.summaries().any(|lane| lane.next > 0) {
                    return Err(queue.clone());
                }
                locked.hold();
                Ok(())
            })?;
            restoring.queues.push(queue);
        }
        broker
            .write_metadata([MetadataWrite::new(KEY, &Vec::from_iter(restoring.queues.iter().map(|queue| queue.id)))]);
        Ok(restoring)
    }

    /// From the position that this returns, a crash keeps the messages.
    pub fn complete(&mut self) -> Position {
        self.complete = true;
        self.broker.write_metadata([MetadataWrite::removal(KEY)])
    }
}

impl Drop for QueueRestore {
    fn drop(&mut self) {
        if !self.complete {
            let held = self.queues.iter().filter(|queue| queue.run(|queue| queue.is_held()));
            held.for_each(|queue| queue.store.clear());
            self.broker.write_metadata([MetadataWrite::removal(KEY)]);
        }
        // All at once, or one might dead-letter to another that still refuses messages.
        self.queues.sort_unstable_by_key(|queue| queue.id);
        Queue::run_all(&self.queues, Millis::now(), |locked| {
            locked.iter_mut().filter(|queue| queue.is_held()).for_each(Locked::release);
        });
    }
}
