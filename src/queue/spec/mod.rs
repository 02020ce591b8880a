//! A queue as it is declared.

pub mod arguments;
pub mod backoff;
pub mod delay;
pub mod equivalence;
pub mod excess;
pub mod mqtt;
pub mod replicas;
pub mod session_id;

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::exception::{Exception, Resource};
use crate::message::{Table, Value};
use equivalence::{same_argument, same_flag};
use session_id::SessionId;

/// How many earlier sets of arguments a declare may still name.
const REMEMBERED: usize = 8;

/// A live queue has this without the arguments, which can change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QueueSpec<Arguments = Table> {
    pub name: String,
    /// Whether the broker chose the name, which may then start with `amq.`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub server_named: bool,
    pub durable: bool,
    pub auto_delete: bool,
    /// The session that has an exclusive queue to itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<SessionId>,
    pub arguments: Arguments,
    /// Those that it had before it was altered, newest first.
    #[serde(default = "Vec::new", skip_serializing_if = "Vec::is_empty")]
    pub former: Vec<Arguments>,
}

/// A change to a live queue's arguments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alteration {
    pub set: Table,
    pub unset: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QueueType {
    #[default]
    Classic,
    Quorum,
    Stream,
}

impl QueueType {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Classic, Self::Quorum, Self::Stream].into_iter().find(|kind| kind.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Stream => "stream",
        }
    }
}

/// As RabbitMQ's errors name it.
impl fmt::Display for QueueType {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "rabbit_{}_queue", self.name())
    }
}

impl<Arguments> QueueSpec<Arguments> {
    /// An exclusive queue ends with its connection, so there is no point in storing it.
    pub fn is_stored(&self) -> bool {
        self.durable && self.owner.is_none()
    }

    pub fn with<Other>(&self, arguments: Other, former: Vec<Other>) -> QueueSpec<Other> {
        let Self { server_named, durable, auto_delete, owner, .. } = *self;
        QueueSpec { name: self.name.clone(), server_named, durable, auto_delete, owner, arguments, former }
    }
}

impl QueueSpec {
    /// The values are checked when the result is declared.
    pub fn altered(&self, Alteration { set, unset }: &Alteration, of: Resource<'_>) -> Result<Self, Exception> {
        let set = set.iter().map(|(key, value)| (String::from_utf8_lossy(key), Some(value)));
        let mut arguments = self.arguments.clone();
        for (key, value) in unset.iter().map(|key| (key.into(), None)).chain(set) {
            let same = |old: &Value| value.is_some_and(|value| value.equivalent(old));
            if value.is_none() && !arguments::is_known(&key) && arguments.remove(&key).is_some() {
                continue;
            } else if !arguments.get(&key).is_some_and(same) {
                arguments::check_alterable(&key).map_err(|why| of.invalid_argument(&key, why))?;
                match value {
                    Some(value) => arguments.insert(&key, value.clone()),
                    None => _ = arguments.remove(&key),
                }
            }
        }
        let former = [&self.arguments].into_iter().chain(&self.former).filter(|&old| *old != arguments);
        let former = former.take(REMEMBERED).cloned().collect();
        Ok(self.with(arguments, former))
    }

    pub fn kind(&self, of: Resource<'_>) -> Result<QueueType, Exception> {
        const KEY: &str = "x-queue-type";
        let Some(value) = self.arguments.get(KEY) else { return Ok(QueueType::Classic) };
        let name = arguments::text(value).map_err(|why| of.invalid_argument(KEY, why))?;
        QueueType::named(name)
            .ok_or_else(|| of.invalid_argument(KEY, format_args!("\"unsupported queue type '{name}'\"")))
    }

    pub fn check_equivalent(&self, current: &Self, of: Resource<'_>) -> Result<(), Exception> {
        if self.owner != current.owner {
            return Err(of.locked());
        }
        if self.owner.is_none() {
            same_flag(of, "durable", self.durable, current.durable)?;
        }
        same_flag(of, "auto_delete", self.auto_delete, current.auto_delete)?;
        let kind = current.kind(of)?;
        same_flag(of, "x-queue-type", self.kind(of)?.name(), kind.name())?;
        let same = |other| arguments::compared(kind).try_for_each(|key| same_argument(of, key, &self.arguments, other));
        if current.former.iter().any(|former| same(former).is_ok()) { Ok(()) } else { same(&current.arguments) }
    }
}
