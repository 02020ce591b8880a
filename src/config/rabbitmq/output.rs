//! leveret's settings as they take shape, and what the log is to say of the rest.

use toml::{Table, Value};

use super::entry::Entry;
use crate::config::{Config, Error, Note};

#[derive(Default)]
pub struct Output {
    pub table: Table,
    pub notes: Vec<Note>,
}

impl Output {
    /// Checks the value at once, so that an error can name the entry that it has come from.
    pub fn set(&mut self, from: &Entry, key: &str, value: impl Into<Value>) -> Result<(), Error> {
        let (value, mut alone) = (value.into(), Self::default());
        alone.put(key, value.clone());
        alone.table.try_into::<Config>().map_err(|error| from.error(error.message()))?;
        self.put(key, value);
        Ok(())
    }

    /// `key` is a name such as `amqp.listen` or `auth.http.method`.
    pub fn put(&mut self, key: &str, value: impl Into<Value>) {
        let mut words = key.split('.');
        let last = words.next_back().unwrap_or(key);
        let section = words
            .try_fold(&mut self.table, |outer, word| outer.entry(word).or_insert(Table::new().into()).as_table_mut());
        if let Some(section) = section {
            section.insert(last.into(), value.into());
        }
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        let mut words = key.split('.');
        let first = self.table.get(words.next()?)?;
        words.try_fold(first, |section, word| section.get(word))
    }

    pub fn note_meaningless(&mut self, entry: &Entry) {
        self.notes.push(Note::meaningless(format_args!("{}: {}", entry.origin, entry.key)));
    }

    pub fn note_missing(&mut self, entry: &Entry) {
        self.notes.push(Note::warning(format!("{}: {} is not supported, and is ignored", entry.origin, entry.key)));
    }
}
