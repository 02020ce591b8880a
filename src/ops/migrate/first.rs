//! Tells a first migration, which brings users and permissions, from one onto a node in use, which must not.
//!
//! A first migration is one from a source onto a node that has never had a queue. It may take several runs, vhost by
//! vhost or after a crash, so the node keeps a record of what it has imported. Each user and each vhost comes once.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::broker::{Broker, MetadataWrite};
use crate::ops::definitions::Additions;

/// What the first migration from one source has imported.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FirstMigration {
    users: BTreeSet<String>,
    vhosts: BTreeSet<String>,
    /// The vhosts of an import that has begun and not ended. Their queues are no sign of use.
    begun: BTreeSet<String>,
    /// Whether a run for all vhosts has imported its definitions.
    is_over: bool,
}

fn key(source: &str) -> String {
    // As JSON, since a key cannot have a line feed.
    format!("first migration/{}", Value::from(source))
}

fn entries<'a>(definitions: &'a Value, section: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    definitions[section].as_array().into_iter().flatten()
}

fn names<'a>(definitions: &'a Value, section: &str) -> impl Iterator<Item = String> + use<'a> {
    entries(definitions, section).filter_map(|entry| entry["name"].as_str().map(Into::into))
}

impl FirstMigration {
    /// `None` if the node is in use.
    pub fn find(broker: &Broker, source: &str) -> Result<Option<Self>> {
        let first = broker.metadata::<Self>(&key(source))?.or_else(|| (!broker.has_had_queues()).then(Self::default));
        Ok(first.filter(|first| !first.is_over))
    }

    /// The vhosts of these definitions that are still to come, and the users that come with them or with no vhost.
    pub fn additions(&self, broker: &Broker, definitions: &Value) -> Additions {
        let has_queues = |name: &str| broker.vhost(name).is_ok_and(|vhost| !vhost.queues().is_empty());
        let is_to_come =
            |name: &String| !self.vhosts.contains(name) && (self.begun.contains(name) || !has_queues(name));
        let vhosts = BTreeSet::from_iter(names(definitions, "vhosts").filter(is_to_come));
        let (mut coming, mut staying) = (BTreeSet::new(), BTreeSet::new());
        for permission in entries(definitions, "permissions") {
            let comes = permission["vhost"].as_str().is_some_and(|vhost| vhosts.contains(vhost));
            if comes { &mut coming } else { &mut staying }.extend(permission["user"].as_str());
        }
        let comes =
            |user: &String| !self.users.contains(user) && (coming.contains(&**user) || !staying.contains(&**user));
        Additions { users: names(definitions, "users").filter(comes).collect(), vhosts }
    }

    /// Comes before the import.
    pub async fn begin(&mut self, broker: &Broker, source: &str, additions: &Additions) -> Result<()> {
        self.begun.extend(additions.vhosts.iter().cloned());
        self.store(broker, source).await
    }

    /// Comes after the import of these definitions, which are `all` of the source's or those of some vhosts.
    pub async fn end(mut self, broker: &Broker, source: &str, definitions: &Value, all: bool) -> Result<()> {
        self.users.extend(names(definitions, "users"));
        self.vhosts.extend(names(definitions, "vhosts"));
        self.begun.retain(|vhost| !self.vhosts.contains(vhost));
        if all { Self { is_over: true, ..Self::default() } } else { self }.store(broker, source).await
    }

    async fn store(&self, broker: &Broker, source: &str) -> Result<()> {
        Ok(broker.synced(broker.write_metadata([MetadataWrite::new(key(source), self)])).await?)
    }
}
