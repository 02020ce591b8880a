//! Access is all that decides who may do what. A restore or a migration must not bring back what has been withdrawn.

use std::collections::BTreeSet;

use crate::broker::{Broker, Definition, Key};
use crate::text::Printable;

/// Which access an import may change, and what it has left out.
#[derive(Default)]
pub struct Access {
    /// `None` if it may change all.
    only: Option<Additions>,
    left_out: BTreeSet<Key>,
}

/// The access that may be added. None that the node has is changed.
#[derive(Default)]
pub struct Additions {
    pub users: BTreeSet<String>,
    /// With their permissions, shovels and upstreams.
    pub vhosts: BTreeSet<String>,
}

impl Access {
    pub fn only(additions: Additions) -> Self {
        Self { only: Some(additions), left_out: BTreeSet::new() }
    }

    /// Whether this definition is to be imported. `has_user` is false for a permission whose user will not be there.
    pub fn admits(&mut self, broker: &Broker, key: &Key, definition: &Definition, has_user: bool) -> bool {
        let Some(only) = &self.only else { return true };
        let own = broker.definition(key);
        let is_admitted = match (definition, &own) {
            (_, Some(own)) if own == definition => true,
            (Definition::Vhost(new), Some(Definition::Vhost(own))) => {
                (own.max_connections, own.max_queues) == (new.max_connections, new.max_queues)
            }
            (Definition::User(user), _) => own.is_none() && only.users.contains(&user.name),
            // A shovel or a link logs in as somebody.
            (
                Definition::Permission { vhost, .. }
                | Definition::TopicPermission { vhost, .. }
                | Definition::Shovel { vhost, .. }
                | Definition::Upstream { vhost, .. },
                _,
            ) => own.is_none() && has_user && only.vhosts.contains(vhost),
            _ => true,
        };
        if !is_admitted {
            self.left_out.insert(key.clone());
        }
        is_admitted
    }

    /// Names what differs from the node's, and has been left out.
    pub fn left_out(&self) -> Vec<String> {
        let name = |key: &Key| {
            let prefix = if matches!(key, Key::Vhost(_)) { "limits of " } else { "" };
            Printable(format_args!("{prefix}{key}")).to_string()
        };
        self.left_out.iter().map(name).collect()
    }
}
