//! Definitions as RabbitMQ's JSON, which is the same in a definitions file and in the admin API.

use serde_json::{Value, json};

use super::limits;
use crate::auth::{PermissionSpec, TopicPermissionSpec, UserSpec};
use crate::broker::{BindingSpec, Definition, ExchangeSpec, PolicySpec, Queue, UPSTREAM, UPSTREAM_SET, VhostSpec};
use crate::message::json as fields;
use crate::routing::Destination;

/// The components of runtime parameters, and the name of the one that holds a vhost's limits.
pub const LIMITS: &str = "vhost-limits";
pub const LIMITS_NAME: &str = "limits";
pub const SHOVEL: &str = "shovel";
pub const POLICY: &str = "policy";
pub const OPERATOR_POLICY: &str = "operator_policy";

/// Tracing is not stored, so it is always off here.
pub fn vhost(spec: &VhostSpec) -> Value {
    let VhostSpec { name, description, tags, default_queue_type, protected_from_deletion, .. } = spec;
    let mut metadata = json!({"description": description, "tags": tags, "default_queue_type": default_queue_type});
    if *protected_from_deletion {
        metadata["protected_from_deletion"] = true.into();
    }
    json!({
        "name": name,
        "description": description,
        "tags": tags,
        "default_queue_type": default_queue_type,
        "tracing": false,
        "metadata": metadata,
    })
}

pub fn user(mut user: Definition) -> Option<Value> {
    let limits = limits::describe(&mut user);
    let Definition::User(UserSpec { name, password, tags, .. }) = user else { return None };
    Some(json!({
        "name": name,
        "password_hash": password.hash,
        "hashing_algorithm": password.hashing,
        "tags": tags,
        "limits": limits,
    }))
}

pub fn permission(permission: Definition) -> Option<Value> {
    match permission {
        Definition::Permission { vhost, spec: PermissionSpec { user, configure, write, read } } => {
            Some(json!({"user": user, "vhost": vhost, "configure": configure, "write": write, "read": read}))
        }
        Definition::TopicPermission { vhost, spec: TopicPermissionSpec { user, exchange, write, read } } => {
            Some(json!({"user": user, "vhost": vhost, "exchange": exchange, "write": write, "read": read}))
        }
        _ => None,
    }
}

pub fn policy(policy: Definition) -> Option<Value> {
    let Definition::Policy { vhost, spec } = policy else { return None };
    Some(json!({
        "vhost": vhost,
        "name": spec.name,
        "pattern": spec.pattern,
        "apply-to": spec.apply_to,
        "definition": spec.definition,
        "priority": spec.priority,
    }))
}

/// `None` unless the definition is, or holds, a runtime parameter or a global one.
pub fn parameter(mut definition: Definition) -> Option<Value> {
    let limits = limits::describe(&mut definition);
    let (vhost, component, name, value) = match definition {
        Definition::Vhost(spec) if !limits.is_empty() => (spec.name, LIMITS, LIMITS_NAME.into(), limits.into()),
        Definition::Policy { vhost, spec: PolicySpec { operator, name, pattern, apply_to, priority, definition } } => {
            let value =
                json!({"pattern": pattern, "apply-to": apply_to, "definition": definition, "priority": priority});
            (vhost, if operator { OPERATOR_POLICY } else { POLICY }, name, value)
        }
        Definition::Shovel { vhost, spec } => (vhost, SHOVEL, spec.name, spec.value),
        Definition::Upstream { vhost, is_set, spec } => {
            (vhost, if is_set { UPSTREAM_SET } else { UPSTREAM }, spec.name, spec.value)
        }
        Definition::GlobalParameter { name, value } => return Some(json!({"name": name, "value": value})),
        _ => return None,
    };
    Some(json!({"vhost": vhost, "component": component, "name": name, "value": value}))
}

pub fn exchange(vhost: &str, spec: &ExchangeSpec) -> Value {
    json!({
        "name": spec.name,
        "vhost": vhost,
        "type": spec.kind,
        "durable": spec.durable,
        "auto_delete": spec.auto_delete,
        "internal": spec.internal,
        "arguments": fields::to_json(&spec.arguments),
    })
}

/// With the type, which RabbitMQ shows even if the declaration left it out.
pub fn queue_arguments(queue: &Queue) -> Value {
    let mut arguments = fields::to_json(&queue.arguments());
    arguments["x-queue-type"] = queue.kind.name().into();
    arguments
}

pub fn binding(vhost: &str, binding: &BindingSpec) -> Value {
    let (kind, destination) = match &binding.destination {
        Destination::Queue(name) => ("queue", name),
        Destination::Exchange(name) => ("exchange", name),
    };
    json!({
        "source": binding.source,
        "vhost": vhost,
        "destination": destination,
        "destination_type": kind,
        "routing_key": binding.routing_key,
        "arguments": fields::to_json(&binding.arguments),
    })
}
