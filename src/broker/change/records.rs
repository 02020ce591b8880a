//! Records: values that a protocol keeps in a vhost, such as MQTT's sessions and retained messages. They are
//! definitions, so every node has them, but they are neither listed nor exported.

use std::ops::Bound;
use std::sync::Arc;

use super::Edit;
use crate::broker::record::{Amendment, Record, TAKEN_OVER};
use crate::broker::request::Change;
use crate::broker::{AppliedEvent, Broker, Definition, Excess, Key, Queue};
use crate::exception::{Exception, ReplyCode};

fn key(vhost: &str, name: &str) -> Key {
    Key::Record { vhost: vhost.into(), name: name.into() }
}

fn as_record(definition: &Definition) -> Option<&Record> {
    if let Definition::Record(record) = definition { Some(record) } else { None }
}

impl Edit<'_> {
    pub(super) fn amend(&mut self, vhost: &str, name: &str, amendment: &Amendment) -> Result<(), Exception> {
        let key = key(vhost, name);
        let current = self.definitions.keyed.get(&key).and_then(|(_, definition)| as_record(definition));
        let record = |holder, durable, value| Record { vhost: vhost.into(), name: name.into(), holder, durable, value };
        let held_by = current.and_then(|current| current.holder);
        // Another client's removal of the same record may not be on disk yet.
        self.durable = matches!(amendment, Amendment::Remove { holder: None });
        match amendment {
            Amendment::Claim(holder) => {
                let (durable, value) = current.map(|old| (old.durable, old.value.clone())).unwrap_or_default();
                self.put_record(&record(Some(*holder), durable, value))?;
                held_by.inspect(|&old| self.broker.observers.notify(AppliedEvent::TakenOver(old)));
            }
            Amendment::Put { holder, .. } | Amendment::Remove { holder } if *holder != held_by => {
                return Err(ReplyCode::ResourceLocked.because(TAKEN_OVER));
            }
            Amendment::Put { holder, durable, value } => self.put_record(&record(*holder, *durable, value.clone()))?,
            Amendment::Discard(value) if current.is_none_or(|current| current.value != *value) => {}
            Amendment::Remove { .. } | Amendment::Discard(_) => self.remove_record(&key),
        }
        Ok(())
    }

    pub(super) fn put_record(&mut self, record: &Record) -> Result<(), Exception> {
        let vhost = self.broker.vhost(&record.vhost)?;
        let (key, definition) = (record.key(), Definition::Record(record.clone()));
        if !self.keeps(record.durable) {
            self.remove_record(&key);
        }
        self.durable = record.durable;
        let id = self.record(&definition, self.definitions.keyed.get(&key).map(|&(id, _)| id))?;
        let old = self.definitions.keyed.insert(key, (id, definition));
        self.definitions.unheld_bytes += record.weight();
        self.definitions.unheld_bytes -= old.as_ref().and_then(|(_, old)| as_record(old)).map_or(0, Record::weight);
        Excess::queue_of(record).and_then(|name| vhost.queue(name).ok()).inspect(|queue| queue.keep_excess(record));
        Ok(())
    }

    /// In an image, and so on the disk of a node that has joined a cluster, the record comes before its queue.
    pub(super) fn recover_excess(&self, queue: &Queue) {
        let found = self.definitions.keyed.get(&key(&queue.vhost, &Excess::record_name(&queue.spec.name)));
        found.and_then(|(_, definition)| as_record(definition)).inspect(|record| queue.keep_excess(record));
    }

    pub(super) fn remove_record(&mut self, key: &Key) {
        if let Some((id, Definition::Record(record))) = self.definitions.keyed.remove(key) {
            self.definitions.unheld_bytes -= record.weight();
            self.forget(id, record.durable);
        }
    }
}

impl Broker {
    pub fn record(&self, vhost: &str, name: &str) -> Option<Record> {
        self.definitions.lock().keyed.get(&key(vhost, name)).and_then(|(_, found)| as_record(found)).cloned()
    }

    /// The next few records whose names start with `prefix`, in order of name.
    pub fn records(&self, vhost: &str, prefix: &str, after: Option<&str>, most: usize) -> Vec<Record> {
        let start = after.map_or_else(|| Bound::Included(key(vhost, prefix)), |name| Bound::Excluded(key(vhost, name)));
        let keyed = &self.definitions.lock().keyed;
        let following = keyed.range((start, Bound::Unbounded)).map_while(|(_, (_, definition))| as_record(definition));
        following.take_while(|one| one.vhost == vhost && one.name.starts_with(prefix)).take(most).cloned().collect()
    }

    /// About how much memory the records without a holder take, in all vhosts.
    pub fn unheld_record_bytes(&self) -> usize {
        self.definitions.lock().unheld_bytes
    }

    /// Has a record that is of no more use removed, unless it changes first. It does not block.
    pub fn discard_record(self: &Arc<Self>, Record { vhost, name, value, .. }: Record) {
        self.apply_soon(Change::Amend { vhost, name, amendment: Amendment::Discard(value) });
    }
}
