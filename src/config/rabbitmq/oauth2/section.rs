//! Groups of keys that inherit from one another, and the tables that they become.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::mem::take;

use serde::de::DeserializeOwned;
use toml::{Table, Value};

use crate::config::Error;
use crate::config::rabbitmq::entry::{Entries, Entry};

/// Entries, each with the words that its key has after the part that they share.
pub type Below<'a> = Vec<(Vec<String>, &'a Entry)>;

/// The keys under some prefixes, of which the first that has a key decides.
#[derive(Clone)]
pub struct Section<'a> {
    entries: &'a Entries,
    prefixes: Vec<String>,
}

impl<'a> Section<'a> {
    pub fn new(entries: &'a Entries, prefixes: impl IntoIterator<Item = String>) -> Self {
        Self { entries, prefixes: prefixes.into_iter().collect() }
    }

    pub fn take(&self, key: &str) -> Option<&'a Entry> {
        self.prefixes.iter().find_map(|prefix| self.entries.take(&format!("{prefix}.{key}")))
    }

    pub fn take_within(&self, key: &str) -> Below<'a> {
        let mut each = self.prefixes.iter().map(|prefix| {
            let start = format!("{prefix}.{key}");
            let rest = |entry: &Entry| split(entry.key.get(start.len() + 1..).unwrap_or_default());
            Vec::from_iter(self.entries.take_within(&start).into_iter().map(|entry| (rest(entry), entry)))
        });
        each.find(|found| !found.is_empty()).unwrap_or_default()
    }
}

/// At each dot without a backslash before it. There is at least one word.
fn split(key: &str) -> Vec<String> {
    let (mut words, mut word) = (Vec::new(), String::new());
    for part in key.split('.') {
        match part.strip_suffix('\\') {
            Some(start) => word.extend([start, "."]),
            None => words.push(take(&mut word) + part),
        }
    }
    if words.is_empty() { vec![word] } else { words }
}

/// For each `PREFIX.NAME`, its `id` or else its name, and the start of its keys.
pub fn named(entries: &Entries, prefix: &str) -> Vec<(String, String)> {
    let below = entries.all().filter_map(|entry| entry.key.strip_prefix(prefix)?.strip_prefix('.'));
    let names = BTreeSet::from_iter(below.map(|rest| split(rest).swap_remove(0)));
    let each = names.into_iter().map(|name| {
        let start = format!("{prefix}.{}", name.replace('.', r"\."));
        (entries.take(&format!("{start}.id")).map_or(name, |id| id.value.clone()), start)
    });
    each.collect()
}

/// The table of a `T`. Each value is checked at once, so that an error can name the entry that it has come from.
#[derive(Default)]
pub struct Written<T> {
    pub table: Table,
    kind: PhantomData<T>,
}

impl<T: DeserializeOwned> Written<T> {
    pub fn set(&mut self, from: &Entry, key: &str, value: impl Into<Value>) -> Result<(), Error> {
        let alone = Table::from_iter([(key.to_owned(), value.into())]);
        alone.clone().try_into::<T>().map_err(|error| from.error(error.message()))?;
        self.table.extend(alone);
        Ok(())
    }

    pub fn text(&mut self, key: &str, from: Option<&Entry>) -> Result<(), Error> {
        from.map_or(Ok(()), |entry| self.set(entry, key, entry.value.as_str()))
    }

    pub fn list(&mut self, key: &str, from: Below<'_>) -> Result<(), Error> {
        from.iter().try_for_each(|(_, entry)| self.set(entry, key, vec![entry.value.as_str()]))?;
        let values = Vec::from_iter(from.iter().map(|(_, entry)| entry.value.as_str()));
        from.first().map_or(Ok(()), |(_, entry)| self.set(entry, key, values))
    }

    pub fn map(&mut self, key: &str, from: Below<'_>) -> Result<(), Error> {
        let values = Table::from_iter(from.iter().map(|(name, entry)| (name.join("."), entry.value.as_str().into())));
        from.first().map_or(Ok(()), |(_, entry)| self.set(entry, key, values))
    }
}
