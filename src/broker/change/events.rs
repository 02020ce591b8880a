//! The events that changes of definitions come to.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Edit;
use crate::auth::Password;
use crate::broker::binding::Binding;
use crate::broker::exchange::Target;
use crate::broker::{Condition, Definition, ExchangeSpec, Key, Queue, QueueSpec, QueueType};
use crate::events::{Actor, Class, Event};
use crate::message::json::to_json;
use crate::routing::Destination;

/// Who or what is behind a change.
#[derive(Clone, Default)]
pub struct Cause {
    pub actor: Option<Arc<Actor>>,
    /// In a cluster.
    pub agreed: Option<Agreed>,
    /// What a queue was to meet, before it was fenced for its deletion.
    pub condition: Option<Condition>,
    /// Why the broker acts by itself.
    pub reason: Option<String>,
}

#[derive(Clone)]
pub struct Agreed {
    /// Where it was asked for.
    pub node: String,
    /// The cluster's id, and the change's place in its log.
    pub place: (u64, u64),
}

impl Cause {
    pub(super) fn current() -> Self {
        Self { actor: Actor::current(), ..Self::default() }
    }
}

/// Whether it comes and goes with its clients.
fn is_temporary<A>(spec: &QueueSpec<A>) -> bool {
    spec.owner.is_some() || spec.auto_delete || spec.server_named
}

fn class_of_change(is_temporary: bool) -> Class {
    if is_temporary { Class::Temporary } else { Class::Changes }
}

impl Edit<'_> {
    fn tell(&self, class: Class, event: impl FnOnce() -> Event) {
        // A snapshot or a recovery only repeats what has been told before.
        if !self.is_new {
            return;
        }
        let (Cause { actor, agreed, reason, .. }, log) = (self.cause, &self.broker.events);
        let event = event().by(actor.as_deref());
        let event = Event { reason: event.reason.or_else(|| reason.clone()), ..event };
        match agreed {
            Some(Agreed { node, place }) => log.record_agreed(class, event, *place, node, self.is_own),
            None => log.record(class, event),
        }
    }

    pub(super) fn tell_queue(&self, kind: &'static str, queue: &Queue) {
        self.tell(class_of_change(is_temporary(&queue.spec)), || {
            let spec = &queue.spec;
            Event::new(kind).of(&queue.vhost, &spec.name).with(json!({
                "durable": spec.durable, "auto_delete": spec.auto_delete, "exclusive": spec.owner.is_some(),
                "type": module_name(queue.kind), "arguments": to_json(&queue.arguments()),
            }))
        });
    }

    /// `messages` is `None` unless this node has served the queue.
    pub(super) fn tell_queue_deleted(&self, queue: &Queue, condition: Condition, messages: Option<u64>) {
        let (spec, condition) = (&queue.spec, self.cause.condition.unwrap_or(condition));
        let reason = match condition {
            Condition::Abandoned(_) => Some("its last consumer has gone"),
            Condition::Expired(_) => Some("it was unused for longer than its x-expires"),
            _ if spec.owner.is_some() && self.is_disowning => Some("its connection has closed"),
            Condition::Asked { .. } | Condition::AtMost { .. } | Condition::Fenced { .. } => None,
        };
        let class = match reason {
            _ if spec.owner.is_some() => Class::Temporary,
            None if messages > Some(0) || spec.durable && !is_temporary(spec) => Class::Removals,
            _ => class_of_change(is_temporary(spec)),
        };
        self.tell(class, || {
            let event = Event::new("queue.deleted").of(&queue.vhost, &spec.name).affecting(messages);
            Event { reason: reason.map(Into::into), ..event }.with(json!({"type": module_name(queue.kind)}))
        });
    }

    pub(super) fn tell_exchange(&self, vhost: &str, spec: &ExchangeSpec, is_created: bool) {
        let (kind, class) =
            if is_created { ("exchange.created", Class::Changes) } else { ("exchange.deleted", Class::Removals) };
        self.tell(if spec.auto_delete { Class::Temporary } else { class }, || {
            Event::new(kind).of(vhost, &spec.name).with(json!({
                "type": spec.kind, "durable": spec.durable, "auto_delete": spec.auto_delete, "internal": spec.internal,
                "arguments": to_json(&spec.arguments),
            }))
        });
    }

    /// `is_asked` is false for a binding that goes with one of its ends.
    pub(super) fn tell_binding(&self, kind: &'static str, vhost: &str, binding: &Binding, is_asked: bool) {
        let is_lasting = is_asked && !matches!(&binding.target, Target::Queue(queue) if is_temporary(&queue.spec));
        self.tell(class_of_change(!is_lasting), || {
            let spec = binding.spec();
            let (destination_kind, name) = match &spec.destination {
                Destination::Queue(name) => ("queue", name),
                Destination::Exchange(name) => ("exchange", name),
            };
            Event::new(kind).of(vhost, name).with(json!({
                "source_name": spec.source, "source_kind": "exchange", "destination_name": name,
                "destination_kind": destination_kind, "routing_key": spec.routing_key, "arguments": to_json(&spec.arguments),
            }))
        });
    }

    pub(super) fn tell_set(&self, key: &Key, old: Option<&Definition>, new: &Definition) {
        let tell = |kind, details| self.tell(Class::Changes, || about(kind, key).with(details));
        let limits = |kinds: [&'static str; 2], mut limits: Value, old: Value| {
            if limits != old {
                let is_cleared = limits.as_object().is_some_and(|all| all.values().all(Value::is_null));
                if let Key::User(name) = key {
                    limits["username"] = json!(name);
                }
                tell(kinds[usize::from(is_cleared)], limits);
            }
        };
        match (new, old) {
            (Definition::Vhost(spec), old) => {
                let old = if let Some(Definition::Vhost(old)) = old { Some(old) } else { None };
                let rest = |spec: &crate::broker::VhostSpec| {
                    json!({
                        "description": spec.description, "tags": spec.tags, "default_queue_type": spec.default_queue_type,
                        "protected_from_deletion": spec.protected_from_deletion,
                    })
                };
                if old.map(rest) != Some(rest(spec)) {
                    tell(if old.is_some() { "vhost.updated" } else { "vhost.created" }, rest(spec));
                }
                let [new, old] = [Some(spec), old].map(|spec| {
                    json!({"max-connections": spec.and_then(|one| one.max_connections), "max-queues": spec.and_then(|one| one.max_queues)})
                });
                limits(["vhost.limits.set", "vhost.limits.cleared"], new, old);
            }
            (Definition::User(spec), old) => {
                let old = if let Some(Definition::User(old)) = old { Some(old) } else { None };
                match old {
                    None => tell("user.created", Value::Null),
                    Some(old) if old.password == spec.password => {}
                    Some(_) if spec.password == Password::default() => tell("user.password.cleared", Value::Null),
                    Some(_) => tell("user.password.changed", Value::Null),
                }
                if old.map_or(&[][..], |old| &old.tags) != spec.tags {
                    tell("user.tags.set", json!({"tags": spec.tags}));
                }
                let [new, old] = [Some(spec), old].map(|spec| {
                    json!({"max-connections": spec.and_then(|one| one.max_connections), "max-channels": spec.and_then(|one| one.max_channels)})
                });
                limits(["user.limits.set", "user.limits.cleared"], new, old);
            }
            (Definition::Permission { spec, .. }, _) => {
                tell("permission.created", json!({"configure": spec.configure, "write": spec.write, "read": spec.read}))
            }
            (Definition::TopicPermission { spec, .. }, _) => {
                tell("topic.permission.created", json!({"write": spec.write, "read": spec.read}))
            }
            (Definition::Policy { spec, .. }, _) => tell(
                if spec.operator { "operator.policy.set" } else { "policy.set" },
                json!({"pattern": spec.pattern, "definition": spec.definition, "priority": spec.priority, "apply-to": spec.apply_to}),
            ),
            // Without their values, which may hold passwords.
            (Definition::Shovel { .. } | Definition::Upstream { .. } | Definition::GlobalParameter { .. }, _) => {
                tell("parameter.set", Value::Null)
            }
            (Definition::Plugin(_), _) => tell("plugin.installed", Value::Null),
            _ => {}
        }
    }

    pub(super) fn tell_removed(&self, key: &Key) {
        let kind = match key {
            Key::Vhost(_) => "vhost.deleted",
            Key::User(_) => "user.deleted",
            Key::Permission { .. } => "permission.deleted",
            Key::TopicPermission { .. } => "topic.permission.deleted",
            Key::Policy { operator: true, .. } => "operator.policy.cleared",
            Key::Policy { .. } => "policy.cleared",
            Key::Shovel { .. } | Key::Upstream { .. } | Key::GlobalParameter(_) => "parameter.cleared",
            Key::Plugin(_) => "plugin.uninstalled",
            Key::Record { .. } | Key::Seeded => return,
        };
        self.tell(Class::Removals, || about(kind, key));
    }
}

fn about(kind: &'static str, key: &Key) -> Event {
    let event = Event::new(kind);
    match key {
        Key::Vhost(name) => event.of(name, name),
        Key::User(name) | Key::Plugin(name) => event.named(name),
        Key::Permission { vhost, user } => event.of(vhost, user).with(json!({"user": user})),
        Key::TopicPermission { vhost, user, exchange } => {
            event.of(vhost, user).with(json!({"user": user, "exchange": exchange}))
        }
        Key::Policy { vhost, name, .. } | Key::Record { vhost, name } => event.of(vhost, name),
        Key::Shovel { vhost, name } => event.of(vhost, name).with(json!({"component": "shovel"})),
        Key::Upstream { vhost, is_set, name } => {
            let component = if *is_set { "federation-upstream-set" } else { "federation-upstream" };
            event.of(vhost, name).with(json!({"component": component}))
        }
        Key::GlobalParameter(name) => event.named(name).with(json!({"component": "global"})),
        Key::Seeded => event,
    }
}

fn module_name(kind: QueueType) -> String {
    format!("rabbit_{}_queue", kind.name())
}
