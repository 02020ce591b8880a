//! Writes what a node has as a definitions file.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{describe, limits};
use crate::broker::{Broker, Definition, Key, PolicySpec, Vhost, delay};
use crate::routing::Destination;

/// The version of RabbitMQ whose format this is.
const FORMAT: &str = "4.2.0";
const OF_NODE: [&str; 5] = ["users", "vhosts", "permissions", "topic_permissions", "global_parameters"];
const OF_VHOST: [&str; 5] = ["parameters", "policies", "queues", "exchanges", "bindings"];

type Sections = BTreeMap<&'static str, Vec<Value>>;

/// Of the whole node, or `only` one vhost.
pub fn document(broker: &Broker, only: Option<Arc<Vhost>>) -> Value {
    let mut sections = Sections::new();
    let mut add = |section, entry| sections.entry(section).or_default().push(entry);
    let wanted = |key: &Key| match (&only, key) {
        (
            Some(only),
            Key::Vhost(vhost) | Key::Policy { vhost, .. } | Key::Shovel { vhost, .. } | Key::Upstream { vhost, .. },
        ) => *vhost == only.name,
        _ => only.is_none(),
    };
    for definition in broker.definitions(wanted) {
        add_keyed(definition.clone(), &mut add);
        // Only vhosts that the file lists, whatever is added meanwhile.
        if let Definition::Vhost(spec) = definition
            && let Ok(vhost) = broker.vhost(&spec.name)
        {
            add_topology(broker, &vhost, &mut add);
        }
    }

    let mut document = json!({
        "rabbit_version": FORMAT,
        "rabbitmq_version": FORMAT,
        "product_name": env!("CARGO_PKG_NAME"),
        "product_version": env!("CARGO_PKG_VERSION"),
        "rabbitmq_definition_format": if only.is_some() { "single_virtual_host" } else { "cluster" },
    });
    if let Some(spec) = only.as_ref().map(|vhost| vhost.spec()) {
        document["original_vhost_name"] = spec.name.as_str().into();
        document["description"] = spec.description.as_str().into();
        document["metadata"] = describe::vhost(&spec)["metadata"].take();
        document["limits"] = limits::describe(&mut Definition::Vhost((*spec).clone())).into();
    }
    for section in OF_NODE.into_iter().filter(|_| only.is_none()).chain(OF_VHOST) {
        let mut entries = sections.remove(section).unwrap_or_default();
        if only.is_some() {
            entries = entries.into_iter().map(|entry| without("vhost", entry)).collect();
        }
        document[section] = entries.into();
    }
    // RabbitMQ has no such section, so a file without it stays in its format.
    if let Some(plugins) = sections.remove("plugins") {
        document["plugins"] = plugins.into();
    }
    document
}

fn without(field: &str, mut entry: Value) -> Value {
    if let Some(fields) = entry.as_object_mut() {
        fields.shift_remove(field);
    }
    entry
}

fn add_keyed(definition: Definition, add: &mut impl FnMut(&'static str, Value)) {
    let (section, entry) = match &definition {
        Definition::Vhost(spec) => {
            add("vhosts", describe::vhost(spec));
            ("parameters", describe::parameter(definition))
        }
        Definition::User(_) => ("users", describe::user(definition)),
        Definition::Permission { .. } => ("permissions", describe::permission(definition)),
        Definition::TopicPermission { .. } => ("topic_permissions", describe::permission(definition)),
        Definition::Policy { spec: PolicySpec { operator: true, .. }, .. } => {
            ("parameters", describe::parameter(definition))
        }
        // With its user, or an import would give it the importer's rights.
        Definition::Shovel { spec, .. } | Definition::Upstream { spec, .. } => {
            let mut entry = describe::parameter(definition.clone());
            entry.iter_mut().zip(&spec.user).for_each(|(entry, user)| entry["user"] = user.as_str().into());
            ("parameters", entry)
        }
        Definition::Policy { .. } => ("policies", describe::policy(definition)),
        Definition::GlobalParameter { .. } => ("global_parameters", describe::parameter(definition)),
        Definition::Plugin(spec) => ("plugins", Some(json!(spec))),
        _ => return,
    };
    entry.into_iter().for_each(|entry| add(section, entry));
}

fn add_topology(broker: &Broker, vhost: &Vhost, add: &mut impl FnMut(&'static str, Value)) {
    let (queues, exchanges) = (vhost.queues(), vhost.exchanges());
    let shared =
        queues.iter().filter(|queue| queue.spec.owner.is_none() && delay::exchange_of(&queue.spec.name).is_none());
    let queues: BTreeMap<_, _> = shared.map(|queue| (&queue.spec.name, queue)).collect();
    let exchanges: BTreeMap<_, _> = exchanges.iter().map(|exchange| (&exchange.spec.name, exchange)).collect();
    for (name, queue) in &queues {
        let (durable, auto_delete) = (queue.spec.durable, queue.spec.auto_delete);
        // The type is always named, or the importing vhost's default would decide.
        let arguments = describe::queue_arguments(queue);
        let entry = json!({"name": name, "vhost": vhost.name, "durable": durable, "auto_delete": auto_delete, "arguments": arguments});
        add("queues", entry);
    }
    for (name, exchange) in &exchanges {
        if !exchange.is_default() && !name.starts_with("amq.") {
            add("exchanges", describe::exchange(&vhost.name, &exchange.spec));
        }
        let mut bindings = broker.bindings(exchange);
        bindings.retain(|binding| match &binding.destination {
            Destination::Queue(to) => queues.contains_key(to),
            Destination::Exchange(to) => exchanges.contains_key(to),
        });
        bindings.sort_by(|a, b| a.destination.cmp(&b.destination));
        bindings.iter().for_each(|binding| add("bindings", describe::binding(&vhost.name, binding)));
    }
}
