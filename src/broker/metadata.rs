//! What the parts above the broker keep in its journal: values under names, which belong to this node alone.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::journal::{Id, Journal, Position};

/// Which optional parts the operator has switched on or off. Like the settings, it outlasts a reset.
pub const SWITCHES_KEY: &str = "switches";
/// A stored value is this, its name, a line feed, and its value as JSON.
const PREFIX: &[u8] = b"#";

#[derive(Default)]
pub(super) struct Metadata(BTreeMap<String, Kept>);

struct Kept {
    id: Id,
    value: Bytes,
    stored: bool,
}

/// A new value for a name, or its removal.
pub struct MetadataWrite {
    name: String,
    value: Option<Bytes>,
    stored: bool,
}

impl MetadataWrite {
    pub fn new(name: impl Into<String>, value: &impl Serialize) -> Self {
        // Metadata are plain data, which always has a JSON form.
        Self { name: name.into(), value: serde_json::to_vec(value).ok().map(Bytes::from), stored: true }
    }

    pub fn removal(name: impl Into<String>) -> Self {
        Self { name: name.into(), value: None, stored: false }
    }

    /// One that is not stored lasts until the process ends.
    pub fn stored(self, stored: bool) -> Self {
        Self { stored, ..self }
    }
}

impl Metadata {
    /// Returns whether `stored` was metadata.
    pub fn restore(&mut self, id: Id, stored: &Bytes) -> bool {
        let Some(end) = memchr::memchr(b'\n', stored).filter(|_| stored.starts_with(PREFIX)) else { return false };
        let name = String::from_utf8_lossy(&stored[PREFIX.len()..end]).into();
        self.0.insert(name, Kept { id, value: stored.slice(end + 1..), stored: true });
        true
    }

    pub fn get<T: DeserializeOwned>(&self, name: &str) -> serde_json::Result<Option<T>> {
        self.0.get(name).map(|kept| serde_json::from_slice(&kept.value)).transpose()
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub fn id(&self, name: &str) -> Option<Id> {
        self.0.get(name).map(|kept| kept.id)
    }

    pub fn write(&mut self, journal: &Journal, writes: impl IntoIterator<Item = MetadataWrite>) -> Position {
        let (kept, mut edits) = (&mut self.0, Vec::new());
        for MetadataWrite { name, value, stored } in writes {
            let old = kept.remove(&name);
            let id = old.as_ref().map_or_else(|| journal.new_id(), |old| old.id);
            match &value {
                Some(value) if stored => {
                    edits.push((id, Some([PREFIX, name.as_bytes(), b"\n", value].concat().into())))
                }
                _ => edits.extend(old.filter(|old| old.stored).map(|_| (id, None))),
            }
            kept.extend(value.map(|value| (name, Kept { id, value, stored })));
        }
        if edits.is_empty() { Position::default() } else { journal.define(edits) }
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }
}
