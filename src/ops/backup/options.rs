//! What a restore is asked to do.

use std::collections::BTreeSet;

#[derive(Default)]
pub struct Options {
    pub dry_run: bool,
    pub skip_used: bool,
    /// Whether a node in use is given the backup's users, permissions, limits and shovels.
    pub with_access: bool,
    /// `None` for the whole backup.
    pub only: Option<NamedQueues>,
}

impl Options {
    pub fn wants(&self, vhost: &str, queue: &str) -> bool {
        self.only.as_ref().is_none_or(|only| only.has(vhost, queue))
    }
}

pub struct NamedQueues {
    pub vhost: String,
    pub names: BTreeSet<String>,
}

impl NamedQueues {
    pub fn has(&self, vhost: &str, name: &str) -> bool {
        vhost == self.vhost && self.names.contains(name)
    }
}
