//! Changes to key-value entries and to retained messages. They take the path of definitions, so that every node
//! applies them in one order. MQTT's sessions and retained messages are then kept in their vhost.

use std::io;
use std::ops::Bound;
use std::sync::atomic::Ordering::Relaxed;

use super::Edit;
use crate::broker::definition::Definitions;
use crate::broker::record::{Amendment, KeyValue, Kind, RETAINED_PREFIX, TAKEN_OVER, UPSTREAM_QUEUE_PREFIX};
use crate::broker::retained::{PinnedRetained, RetainedMessage};
use crate::broker::{AppliedEvent, Broker, Definition, Excess, Key, Queue, Vhost};
use crate::exception::{Exception, ReplyCode};

fn key(vhost: &str, name: &str) -> Key {
    Key::Record { vhost: vhost.into(), name: name.into() }
}

fn as_record(definition: &Definition) -> Option<&KeyValue> {
    if let Definition::Record(record) = definition { Some(record) } else { None }
}

impl Definitions {
    fn find_record(&self, vhost: &str, name: &str) -> Option<&KeyValue> {
        self.keyed.get(&key(vhost, name)).and_then(|(_, found)| as_record(found))
    }
}

impl Edit<'_> {
    pub(super) fn amend(&mut self, vhost: &Vhost, name: &str, amendment: &Amendment) -> Result<(), Exception> {
        let current = vhost.sessions.get(name);
        let held_by = current.as_ref().and_then(|current| current.holder);
        let record =
            |holder, durable, value| KeyValue { vhost: vhost.name.clone(), name: name.into(), holder, durable, value };
        self.durable = false;
        match amendment {
            Amendment::Claim(holder) => {
                let (durable, value) = current.map(|old| (old.durable, old.value)).unwrap_or_default();
                self.put_record(&record(Some(*holder), durable, value))?;
                held_by.inspect(|&old| self.broker.observers.notify(AppliedEvent::TakenOver(old)));
            }
            Amendment::Put { holder, .. } | Amendment::Remove { holder } if *holder != held_by => {
                return Err(ReplyCode::ResourceLocked.because(TAKEN_OVER));
            }
            Amendment::Put { holder, durable, value } => self.put_record(&record(*holder, *durable, value.clone()))?,
            Amendment::Remove { .. } => self.remove_record(&vhost.name, name),
            Amendment::Adopt { from, to, value } => {
                let current = current.filter(|_| held_by == Some(*from));
                let current = current.ok_or_else(|| ReplyCode::ResourceLocked.because(TAKEN_OVER))?;
                self.put_record(&KeyValue { holder: Some(*to), value: value.clone(), ..current })?;
            }
            Amendment::Discard(value) => {
                if self.definitions.find_record(&vhost.name, name).is_some_and(|found| found.value == *value) {
                    self.remove_record(&vhost.name, name);
                }
            }
        }
        Ok(())
    }

    /// Even if it changes nothing, the reply waits for the disk: another client's same change may not be there yet.
    pub(super) fn retain(&mut self, vhost: &Vhost, topic: &str, message: Option<&RetainedMessage>) {
        self.definitions.position = self.definitions.position.max(vhost.retained.put(topic, message));
    }

    /// For one that comes whole: from a backup, a snapshot or the journal.
    pub(super) fn declare_record(&mut self, record: &KeyValue) -> Result<(), Exception> {
        if matches!(Kind::of(&record.name), Kind::Session) {
            self.broker.sessions_orphaned.notify_one();
        }
        self.put_record(record)
    }

    pub(super) fn put_record(&mut self, record: &KeyValue) -> Result<(), Exception> {
        let vhost = self.broker.vhost(&record.vhost)?;
        match Kind::of(&record.name) {
            Kind::Retained { topic } => {
                let message = serde_json::from_str(&record.value).inspect_err(|error| {
                    tracing::error!(vhost = vhost.name, topic, %error, "skipping a retained message that cannot be read")
                });
                self.retain(&vhost, topic, message.ok().as_ref());
                // Data format 1 has it as a definition, which goes now that the lane has it.
                self.removed.extend(self.restoring);
            }
            Kind::Session => {
                let definition = self.prepare_record(record);
                let mut sessions = vhost.sessions.0.lock();
                let id = self.record(&definition, sessions.get(&record.name).map(|&(id, _)| id))?;
                sessions.insert(record.name.clone(), (id, record.clone()));
            }
            Kind::Definition => {
                let definition = self.prepare_record(record);
                let id = self.record(&definition, self.definitions.keyed.get(&record.key()).map(|&(id, _)| id))?;
                self.definitions.keyed.insert(record.key(), (id, definition));
                Excess::queue_of(record)
                    .and_then(|name| vhost.queue(name).ok())
                    .inspect(|queue| queue.keep_excess(record));
                if record.name.starts_with(UPSTREAM_QUEUE_PREFIX) {
                    self.broker.observers.notify(AppliedEvent::Set(&record.key()));
                }
            }
        }
        Ok(())
    }

    /// An entry that is not to be stored must not leave a stored one behind.
    fn prepare_record(&mut self, record: &KeyValue) -> Definition {
        if !self.keeps(record.durable) {
            self.remove_record(&record.vhost, &record.name);
        }
        self.durable = record.durable;
        Definition::Record(record.clone())
    }

    /// In a snapshot, and so on the disk of a node that has joined a cluster, the entry comes before its queue.
    pub(super) fn recover_excess(&self, queue: &Queue) {
        let found = self.definitions.find_record(&queue.vhost, &Excess::record_name(&queue.spec.name));
        found.inspect(|record| queue.keep_excess(record));
    }

    pub(super) fn remove_record(&mut self, vhost: &str, name: &str) {
        let Ok(host) = self.broker.vhost(vhost) else { return };
        let removed = match Kind::of(name) {
            Kind::Retained { topic } => return self.retain(&host, topic, None),
            Kind::Session => host.sessions.0.lock().remove(name).map(|(id, session)| (id, session.durable)),
            Kind::Definition => {
                let removed = self.definitions.keyed.remove(&key(vhost, name));
                removed.and_then(|(id, definition)| Some((id, as_record(&definition)?.durable)))
            }
        };
        if let Some((id, durable)) = removed {
            self.forget(id, durable);
            if name.starts_with(UPSTREAM_QUEUE_PREFIX) {
                self.broker.observers.notify(AppliedEvent::Removed(&key(vhost, name)));
            }
        }
    }

    pub(super) fn remove_sessions(&mut self, vhost: &Vhost) {
        let sessions = std::mem::take(&mut *vhost.sessions.0.lock());
        sessions.into_values().for_each(|(id, session)| self.forget(id, session.durable));
    }
}

impl Broker {
    /// One of those that are definitions.
    pub fn record(&self, vhost: &str, name: &str) -> Option<KeyValue> {
        self.definitions.lock().find_record(vhost, name).cloned()
    }

    /// Those of them whose names start with `prefix`, in order of name.
    pub fn records(&self, vhost: &str, prefix: &str) -> Vec<KeyValue> {
        let keyed = &self.definitions.lock().keyed;
        let following = keyed.range((Bound::Included(key(vhost, prefix)), Bound::Unbounded));
        let following = following.map_while(|(_, (_, definition))| as_record(definition));
        following.take_while(|one| one.vhost == vhost && one.name.starts_with(prefix)).cloned().collect()
    }

    /// Whether there is a definition, a session or a retained message under this name.
    pub fn has_record(&self, vhost: &str, name: &str) -> bool {
        self.vhost(vhost).is_ok_and(|host| match Kind::of(name) {
            Kind::Retained { topic } => host.retained.weight(topic).is_some(),
            Kind::Session => host.sessions.get(name).is_some(),
            Kind::Definition => self.record(vhost, name).is_some(),
        })
    }

    /// Whether the retained messages of all vhosts may grow by `bytes` and stay within `limit`.
    pub fn has_room_to_retain(&self, bytes: usize, limit: usize) -> bool {
        let fits = || bytes == 0 || self.retained_weight.load(Relaxed) + bytes <= limit;
        fits() || {
            self.vhosts().iter().for_each(|vhost| vhost.retained.drop_expired());
            fits()
        }
    }

    pub fn pin_retained(&self) -> Vec<PinnedRetained> {
        self.vhosts().iter().map(|vhost| vhost.retained.pin(&self.journal, &vhost.name)).collect()
    }

    /// Every retained message, for a cluster's snapshot. It blocks on the disk.
    pub fn retained_messages(&self) -> io::Result<Vec<Definition>> {
        let mut all = Vec::new();
        for pinned in self.pin_retained() {
            pinned.read(|record| {
                all.push(Definition::Record(record));
                Ok(())
            })?;
        }
        Ok(all)
    }

    pub(super) fn retained_keys(&self) -> Vec<Key> {
        let mut keys = Vec::new();
        for vhost in self.vhosts() {
            vhost.retained.scan("", None, |topic, _| {
                keys.push(key(&vhost.name, &format!("{RETAINED_PREFIX}{topic}")));
                true
            });
        }
        keys
    }
}
