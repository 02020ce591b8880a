//! Everything that can be declared, as the journal stores it: JSON, under an id.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::binding::Bindings;
use super::key::Key;
use super::{BindingSpec, ExchangeSpec, KeyValue, PolicySpec, QueueSpec, VhostSpec, delay};
use crate::auth::{PermissionSpec, TopicPermissionSpec, UserSpec};
use crate::exception::{Exception, ReplyCode, Resource};
use crate::journal::{Id, Position};
use crate::pattern::BadPattern;
use crate::queue::{SessionId, Settings};
use crate::routing::{Destination, FEDERATION_UPSTREAM, PluginSpec, check_binding};

/// The global parameter that names the cluster.
pub const CLUSTER_NAME: &str = "cluster_name";

/// Recovery declares these again in the order of their ids, which is the order in which they depend on each other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    Exchange {
        vhost: String,
        spec: ExchangeSpec,
    },
    Queue {
        vhost: String,
        spec: QueueSpec,
    },
    Binding {
        vhost: String,
        spec: BindingSpec,
    },

    // Each of these has a key, and takes the place of any other with that key.
    Vhost(VhostSpec),
    User(UserSpec),
    Permission {
        vhost: String,
        spec: PermissionSpec,
    },
    TopicPermission {
        vhost: String,
        spec: TopicPermissionSpec,
    },
    Policy {
        vhost: String,
        spec: PolicySpec,
    },
    Shovel {
        vhost: String,
        spec: ParameterSpec,
    },
    /// A value that the node keeps for its operators' tools.
    GlobalParameter {
        name: String,
        value: serde_json::Value,
    },
    /// A type of exchange.
    Plugin(PluginSpec),
    Record(KeyValue),
    /// The node has been given its first vhost and user, so these stay away if they are deleted.
    Seeded,
    /// A federation upstream, or a set of them.
    Upstream {
        vhost: String,
        is_set: bool,
        spec: ParameterSpec,
    },
}

/// A shovel or an upstream. The broker only keeps it. What it means is for those who run it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ParameterSpec {
    pub name: String,
    /// As it was given, passwords and all.
    pub value: serde_json::Value,
    /// Who set it, and so whose rights it has on this broker. `None` for the node's operator.
    pub user: Option<String>,
    /// How often it has been told to start again.
    pub restarts: u64,
}

impl Definition {
    /// `None` for exchanges, queues and bindings.
    pub fn key(&self) -> Option<Key> {
        Some(match self {
            Self::Exchange { .. } | Self::Queue { .. } | Self::Binding { .. } => return None,
            Self::Vhost(spec) => Key::Vhost(spec.name.clone()),
            Self::User(spec) => Key::User(spec.name.clone()),
            Self::Permission { vhost, spec } => Key::Permission { vhost: vhost.clone(), user: spec.user.clone() },
            Self::TopicPermission { vhost, spec } => {
                Key::TopicPermission { vhost: vhost.clone(), user: spec.user.clone(), exchange: spec.exchange.clone() }
            }
            Self::Policy { vhost, spec } => {
                Key::Policy { vhost: vhost.clone(), operator: spec.operator, name: spec.name.clone() }
            }
            Self::Shovel { vhost, spec } => Key::Shovel { vhost: vhost.clone(), name: spec.name.clone() },
            Self::GlobalParameter { name, .. } => Key::GlobalParameter(name.clone()),
            Self::Plugin(spec) => Key::Plugin(spec.name.clone()),
            Self::Record(record) => record.key(),
            Self::Seeded => Key::Seeded,
            Self::Upstream { vhost, is_set, spec } => {
                Key::Upstream { vhost: vhost.clone(), is_set: *is_set, name: spec.name.clone() }
            }
        })
    }

    /// Whether only a node with federation can apply it.
    pub(super) fn is_of_federation(&self) -> bool {
        match self {
            Self::Upstream { .. } => true,
            Self::Exchange { spec, .. } => spec.routes_as() == FEDERATION_UPSTREAM,
            Self::Policy { spec, .. } => spec.federates(),
            _ => false,
        }
    }

    /// Compiles its regular expressions, which is not for a caller that holds a lock.
    pub fn check_patterns(&self) -> Result<(), BadPattern> {
        match self {
            Self::Permission { vhost, spec } => spec.grant(vhost).check_patterns(),
            Self::TopicPermission { vhost, spec } => spec.grant(vhost).check_patterns(),
            Self::Policy { spec, .. } => spec.check_pattern(),
            _ => Ok(()),
        }
    }

    /// Finds all else that could be wrong with a new definition, whatever else is or is not defined.
    /// `source_kind` is the type of a binding's source.
    pub fn check(&self, source_kind: Option<&str>) -> Result<(), Exception> {
        match self {
            Self::Exchange { spec, .. } if *spec == ExchangeSpec::for_events() => Ok(()),
            Self::Exchange { vhost, spec } => {
                let of = Resource::exchange(vhost, &spec.name);
                spec.check(of).and(check_not_default(&spec.name)).and(check_new_name(of))
            }
            Self::Queue { vhost, spec } => {
                let of = Resource::queue(vhost, &spec.name);
                if spec.server_named { Ok(()) } else { check_new_name(of) }?;
                Settings::declared(spec, of).map(drop)
            }
            Self::Binding { vhost, spec } => {
                check_bindable(vhost, spec)?;
                source_kind.map_or(Ok(()), |kind| check_binding(kind, &spec.routing_key, &spec.arguments))
            }
            Self::Vhost(spec) => check_length("vhost name", &spec.name, 1),
            Self::User(UserSpec { name, password, .. }) => {
                check_length("user name", name, 1)?;
                let invalid = |why| {
                    ReplyCode::PreconditionFailed
                        .because(format_args!("invalid password hash for user '{name}': {why}"))
                };
                password.check().map_err(invalid)
            }
            Self::Policy { spec, .. } => check_length("policy name", &spec.name, 1).and(spec.check()),
            Self::Shovel { spec, .. } => check_length("shovel name", &spec.name, 1),
            Self::Upstream { spec, .. } => check_length("parameter name", &spec.name, 1),
            Self::GlobalParameter { name, value } if name == CLUSTER_NAME => {
                let not_text = || ReplyCode::PreconditionFailed.because("a cluster name is a string");
                check_length("cluster name", value.as_str().ok_or_else(not_text)?, 1)
            }
            Self::GlobalParameter { name, .. } => check_length("parameter name", name, 1),
            Self::Plugin(spec) => spec.compile().map(drop),
            Self::Permission { .. } | Self::TopicPermission { .. } | Self::Record(_) | Self::Seeded => Ok(()),
        }
    }
}

pub(super) fn check_bindable(vhost: &str, spec: &BindingSpec) -> Result<(), Exception> {
    check_not_default(&spec.source)?;
    match &spec.destination {
        Destination::Exchange(name) => check_not_default(name)?,
        Destination::Queue(name) => delay::check_not_internal(Resource::queue(vhost, name))?,
    }
    check_length("routing key", &spec.routing_key, 0)
}

pub fn check_not_default(exchange: &str) -> Result<(), Exception> {
    if exchange.is_empty() {
        return Err(ReplyCode::AccessRefused.because("operation not permitted on the default exchange"));
    }
    Ok(())
}

pub fn check_new_name(Resource { kind, name, .. }: Resource<'_>) -> Result<(), Exception> {
    if name.starts_with("amq.") {
        return Err(
            ReplyCode::AccessRefused.because(format_args!("{kind} name '{name}' contains reserved prefix 'amq.*'"))
        );
    }
    check_length(&format!("{kind} name"), name, 1)
}

/// AMQP could not name anything longer.
fn check_length(what: &str, text: &str, least: usize) -> Result<(), Exception> {
    if !(least..=255).contains(&text.len()) {
        let length = text.len();
        return Err(
            ReplyCode::PreconditionFailed.because(format_args!("a {what} has {least} to 255 bytes, not {length}"))
        );
    }
    Ok(())
}

/// Which definitions the journal has.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Keeping {
    #[default]
    Durable,
    /// In a cluster, transient ones outlast any one node.
    All,
    /// A RAM node's.
    Nothing,
}

/// What only changes and listings need to know, under the lock that puts changes in order.
#[derive(Default)]
pub(super) struct Definitions {
    pub keyed: BTreeMap<Key, (Id, Definition)>,
    pub bindings: Bindings,
    pub exclusive: BTreeSet<(SessionId, String)>,
    /// Of the last stored change. Whoever finds their work already done waits for it too.
    pub position: Position,
    pub keeping: Keeping,
}
