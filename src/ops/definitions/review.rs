//! Names what an import would change, for whoever has to agree to it.

use serde_json::Value;

use super::describe;
use crate::broker::{Broker, Change, Definition};
use crate::exception::Resource;
use crate::routing::Destination;
use crate::text::Printable;

/// The tally counts any more.
const MOST_LISTED: usize = 1000;
const MAX_LENGTH: usize = 1000;

/// One line each. What is updated comes first, since it replaces something.
pub fn lines<'a>(broker: &Broker, changes: impl Iterator<Item = &'a Change>) -> Vec<String> {
    let (mut updated, mut added) = (Vec::new(), Vec::new());
    let mut note = |new: &Definition| match new.key().and_then(|key| broker.definition(&key)) {
        Some(old) if updated.len() < MOST_LISTED => {
            updated.push(format!("update {}{}", name(new), differences(&old, new)))
        }
        None if added.len() < MOST_LISTED => added.push(format!("add {}", name(new))),
        _ => {}
    };
    for change in changes {
        match change {
            Change::Declare(new) | Change::Restore(new) => note(new),
            Change::SetPolicies { vhost, specs } => {
                specs.iter().for_each(|spec| note(&Definition::Policy { vhost: vhost.clone(), spec: spec.clone() }));
            }
            _ => {}
        }
    }
    let printable = |line: String| Printable(&line[..line.floor_char_boundary(MAX_LENGTH)]).to_string();
    updated.into_iter().chain(added).take(MOST_LISTED).map(printable).collect()
}

fn name(definition: &Definition) -> String {
    match definition {
        Definition::Exchange { vhost, spec } => Resource::exchange(vhost, &spec.name).to_string(),
        Definition::Queue { vhost, spec } => Resource::queue(vhost, &spec.name).to_string(),
        Definition::Binding { vhost, spec } => {
            let (Destination::Exchange(to) | Destination::Queue(to)) = &spec.destination;
            format!("binding from '{}' to '{to}' by the key '{}' in vhost '{vhost}'", spec.source, spec.routing_key)
        }
        keyed => keyed.key().map(|key| key.to_string()).unwrap_or_default(),
    }
}

/// Nothing for a parameter, whose value may hold a password.
fn fields(definition: &Definition) -> Option<Value> {
    match definition.clone() {
        Definition::Vhost(spec) => {
            let mut vhost = describe::vhost(&spec);
            vhost.as_object_mut()?.shift_remove("metadata");
            vhost["protected_from_deletion"] = spec.protected_from_deletion.into();
            vhost["limits"] = super::limits::describe(&mut Definition::Vhost(spec)).into();
            Some(vhost)
        }
        user @ Definition::User(_) => describe::user(user),
        policy @ Definition::Policy { .. } => describe::policy(policy),
        other => describe::permission(other),
    }
}

fn differences(old: &Definition, new: &Definition) -> String {
    let (Some(old), Some(Value::Object(new))) = (fields(old), fields(new)) else { return String::new() };
    let changed =
        new.iter().filter(|(field, value)| old[field.as_str()] != **value).map(|(field, value)| match field.as_str() {
            "password_hash" => "another password".into(),
            field => format!("{field} from {} to {value}", old[field]),
        });
    format!(": {}", Vec::from_iter(changed).join("; "))
}
