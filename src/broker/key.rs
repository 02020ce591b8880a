//! What names a definition that takes the place of any other with that name.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::exception::{Exception, ReplyCode};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Key {
    Vhost(String),
    User(String),
    Permission { vhost: String, user: String },
    TopicPermission { vhost: String, user: String, exchange: String },
    Policy { vhost: String, operator: bool, name: String },
    Shovel { vhost: String, name: String },
    GlobalParameter(String),
    Plugin(String),
    Record { vhost: String, name: String },
    Seeded,
    Upstream { vhost: String, is_set: bool, name: String },
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vhost(name) => write!(out, "vhost '{name}'"),
            Self::User(name) => write!(out, "user '{name}'"),
            Self::Permission { vhost, user } => write!(out, "permissions of '{user}' in vhost '{vhost}'"),
            Self::TopicPermission { vhost, user, exchange } => {
                write!(out, "topic permissions of '{user}' on exchange '{exchange}' in vhost '{vhost}'")
            }
            Self::Policy { vhost, operator: false, name } => write!(out, "policy '{name}' in vhost '{vhost}'"),
            Self::Policy { vhost, operator: true, name } => write!(out, "operator policy '{name}' in vhost '{vhost}'"),
            Self::Shovel { vhost, name } => write!(out, "shovel '{name}' in vhost '{vhost}'"),
            Self::GlobalParameter(name) => write!(out, "global parameter '{name}'"),
            Self::Plugin(name) => write!(out, "plugin '{name}'"),
            Self::Record { vhost, name } => write!(out, "record '{name}' in vhost '{vhost}'"),
            Self::Seeded => out.write_str("the mark of a node that is not new"),
            Self::Upstream { vhost, is_set: false, name } => write!(out, "upstream '{name}' in vhost '{vhost}'"),
            Self::Upstream { vhost, is_set: true, name } => write!(out, "upstream set '{name}' in vhost '{vhost}'"),
        }
    }
}

impl Key {
    pub fn not_found(&self) -> Exception {
        ReplyCode::NotFound.because(match self {
            // Clients know these two from RabbitMQ.
            Self::Vhost(name) => format!("vhost {name} not found"),
            Self::User(name) => format!("user {name} not found"),
            other => format!("no {other}"),
        })
    }

    /// Whether this goes when `owner`, a vhost or a user, does.
    pub(super) fn belongs_to(&self, owner: &Self) -> bool {
        match (self, owner) {
            (
                Self::Permission { vhost, .. }
                | Self::TopicPermission { vhost, .. }
                | Self::Policy { vhost, .. }
                | Self::Shovel { vhost, .. }
                | Self::Upstream { vhost, .. }
                | Self::Record { vhost, .. },
                Self::Vhost(name),
            ) => vhost == name,
            (Self::Permission { user, .. } | Self::TopicPermission { user, .. }, Self::User(name)) => user == name,
            _ => false,
        }
    }
}
