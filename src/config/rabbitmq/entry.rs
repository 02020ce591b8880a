//! RabbitMQ's settings as they were given: by their names in `rabbitmq.conf`, whichever source they came from.

use std::cell::Cell;
use std::fmt::{self, Display};
use std::path::{self, Path, PathBuf};
use std::str::FromStr;

use crate::config::Error;

/// What a value starts with if RabbitMQ would decrypt it.
pub const ENCRYPTED: &str = "encrypted:";

#[derive(Clone)]
pub enum Origin {
    Line(PathBuf, usize),
    Variable(String),
}

impl Origin {
    pub fn error(&self, reason: impl Display) -> Error {
        Error::Wrong(format!("{self}: {reason}"))
    }
}

impl Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(file, line) => write!(out, "{}, line {line}", file.display()),
            Self::Variable(name) => out.write_str(name),
        }
    }
}

/// No error quotes the value, which may be a password.
pub struct Entry {
    pub key: String,
    pub value: String,
    pub origin: Origin,
    /// Whether it has been acted on. What is left at the end must be in the table of keys.
    taken: Cell<bool>,
}

impl Entry {
    pub fn new(key: impl Into<String>, value: impl Into<String>, origin: Origin) -> Self {
        Self { key: key.into(), value: value.into(), origin, taken: Cell::new(false) }
    }

    pub fn error(&self, reason: impl Display) -> Error {
        self.origin.error(format_args!("{}: {reason}", self.key))
    }

    pub fn is(&self, word: &str) -> bool {
        self.value.eq_ignore_ascii_case(word)
    }

    pub fn flag(&self) -> Result<bool, Error> {
        self.choice(&[("true", true), ("false", false), ("on", true), ("off", false)])
            .map_err(|_| self.error("expected true or false"))
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Error> {
        choices.iter().find(|(word, _)| self.is(word)).map(|&(_, chosen)| chosen).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
            self.error(format_args!("expected {}", words.join(" or ")))
        })
    }

    pub fn parse<T: FromStr>(&self, expected: &str) -> Result<T, Error> {
        self.value.parse().map_err(|_| self.error(format_args!("expected {expected}")))
    }

    pub fn number(&self) -> Result<i64, Error> {
        let number = self.value.parse().ok().filter(|&number| number >= 0);
        number.ok_or_else(|| self.error("expected a whole number"))
    }

    /// A relative one starts at its file's folder.
    pub fn path(&self) -> String {
        let folder = match &self.origin {
            Origin::Line(file, _) => file.with_file_name(""),
            Origin::Variable(_) => PathBuf::new(),
        };
        absolute(&folder.join(&self.value))
    }

    /// What follows `prefix` and a dot in the key.
    pub fn name_under(&self, prefix: &str) -> Option<String> {
        Some(self.key.strip_prefix(prefix)?.strip_prefix('.')?.replace(r"\.", "."))
    }

    pub fn is_within(&self, prefix: &str) -> bool {
        self.key == prefix || self.name_under(prefix).is_some()
    }

    fn take(&self) -> &Self {
        self.taken.set(true);
        self
    }
}

pub fn absolute(path: &Path) -> String {
    path::absolute(path).as_deref().unwrap_or(path).to_string_lossy().into()
}

/// In the order in which they were read.
#[derive(Default)]
pub struct Entries(Vec<Entry>);

impl Entries {
    /// The last one with a key wins.
    pub fn add(&mut self, entry: Entry) {
        self.0.retain(|earlier| earlier.key != entry.key);
        self.0.push(entry);
    }

    pub fn remove_within(&mut self, prefix: &str) {
        self.0.retain(|entry| !entry.is_within(prefix));
    }

    /// What is given under `other` counts for `key`, unless anything is given under that.
    pub fn fall_back(&mut self, key: &str, other: &str) {
        if self.0.iter().any(|entry| entry.is_within(key)) {
            self.remove_within(other);
        }
        for entry in self.0.iter_mut().filter(|entry| entry.is_within(other)) {
            entry.key.replace_range(..other.len(), key);
        }
    }

    pub fn peek(&self, key: &str) -> Option<&Entry> {
        self.0.iter().find(|entry| entry.key == key)
    }

    /// The caller answers for the entry: it acts on it, or has made sure that it changes nothing.
    pub fn take(&self, key: &str) -> Option<&Entry> {
        self.peek(key).map(Entry::take)
    }

    /// Takes the key and all below it.
    pub fn take_within(&self, prefix: &str) -> Vec<&Entry> {
        self.0.iter().filter(|entry| entry.is_within(prefix)).map(Entry::take).collect()
    }

    pub fn take_flag(&self, key: &str) -> Result<Option<bool>, Error> {
        self.take(key).map(Entry::flag).transpose()
    }

    pub fn all(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter()
    }

    pub fn left(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().filter(|entry| !entry.taken.get())
    }
}
