//! A file's vhosts, users, permissions, policies and parameters.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::read::{Entry, Outcome};
use super::{forms, limits};
use crate::auth::Hashing;
use crate::broker::{Definition, Key};
use crate::ops::json;

fn with_limits(mut owner: Definition, given: Option<&Value>) -> Outcome<Definition> {
    let changes = given.cloned().map(json::pairs_as_object).map(BTreeMap::deserialize).transpose()?.unwrap_or_default();
    limits::amend(&mut owner, changes).map_err(|fault| fault.text)?;
    Ok(owner)
}

pub fn vhost(entry: &mut Entry<'_, '_>) -> Outcome {
    let name = entry.text("name")?;
    if let Some(metadata) = entry.fields.remove("metadata") {
        entry.fields.extend(Map::deserialize(json::pairs_as_object(metadata))?);
    }
    if entry.fields.get("tracing").is_some_and(|set| set == true) {
        entry.warn(format_args!("'tracing' of vhost '{name}' is not supported, and is left out"));
    }
    let stored = entry.plan.stored(&Key::Vhost(name.clone()));
    let vhost = entry
        .parse::<forms::VhostSettings>()?
        .onto(entry.plan.broker.new_vhost(name), stored)
        .map_err(|fault| fault.text)?;
    entry.add(with_limits(vhost, entry.fields.get("limits"))?)
}

pub fn user(entry: &mut Entry<'_, '_>) -> Outcome {
    let name = entry.text("name")?;
    // Before 3.6 there was only MD5, so files did not name it.
    if ["3.0.", "3.1.", "3.2.", "3.3.", "3.4.", "3.5."].iter().any(|old| entry.version.starts_with(old)) {
        entry.fields.entry("hashing_algorithm").or_insert(json!(Hashing::Md5));
    }
    // The parser's own error would quote the password, and may reach the log.
    let password = entry.fields.contains_key("password").then(|| entry.text("password")).transpose()?;
    let stored = entry.plan.stored(&Key::User(name.clone()));
    let mut user = entry.parse::<forms::UserSettings>()?.onto(name, stored.clone()).map_err(|fault| fault.text)?;
    // A new salt would make each import a change, and in a cluster a start would then need a majority.
    if let (Some(password), Some(Definition::User(old)), Definition::User(new)) = (password, stored, &mut user)
        && old.password.hashing == new.password.hashing
        && old.password.admits(password.as_bytes())
    {
        new.password = old.password;
    }
    entry.add(with_limits(user, entry.fields.get("limits"))?)
}

pub fn permission(entry: &mut Entry<'_, '_>) -> Outcome {
    entry.add(Definition::Permission { vhost: entry.vhost()?, spec: entry.parse()? })
}

pub fn topic_permission(entry: &mut Entry<'_, '_>) -> Outcome {
    entry.add(Definition::TopicPermission { vhost: entry.vhost()?, spec: entry.parse()? })
}

pub fn global_parameter(entry: &mut Entry<'_, '_>) -> Outcome {
    let (name, value) = (entry.text("name")?, entry.take_value()?);
    if name.starts_with("mqtt_") && name != "mqtt_default_vhosts" {
        entry.warn(format_args!("'{name}' is stored, and is not acted on"));
    }
    entry.add(Definition::GlobalParameter { name, value })
}

/// A value is never quoted, since a shovel's holds passwords.
pub fn parameter(entry: &mut Entry<'_, '_>) -> Outcome {
    let (vhost, component, name) = (entry.vhost()?, entry.text("component")?, entry.text("name")?);
    let value = entry.take_value()?;
    if let Some(key) = forms::link_key(&component, &vhost, &name) {
        let user = entry.fields.contains_key("user").then(|| entry.text("user")).transpose()?;
        let user = user.or_else(|| entry.plan.importer.clone());
        match forms::link(key.clone(), value, user, entry.plan.stored(&key)) {
            Ok(definition) => entry.add(definition)?,
            Err(why) => entry.warn(format_args!("{key} is left out: {why}")),
        }
        return Ok(());
    }
    match component.as_str() {
        "vhost-limits" => {
            let owner = Definition::Vhost(entry.plan.vhost(&vhost).map_err(|fault| fault.text)?);
            entry.plan.amend(entry.place, Key::Vhost(vhost), with_limits(owner, Some(&value))?);
        }
        "operator_policy" | "policy" => {
            entry.fields = Map::deserialize(json::pairs_as_object(value))?;
            add_policy(entry, vhost, name, component == "operator_policy")?;
        }
        _ => {
            entry.warn(format_args!("{component} '{name}' in vhost '{vhost}' is left out: it needs a RabbitMQ plugin"))
        }
    }
    Ok(())
}

pub fn policy(entry: &mut Entry<'_, '_>) -> Outcome {
    add_policy(entry, entry.vhost()?, entry.text("name")?, false)
}

fn add_policy(entry: &mut Entry<'_, '_>, vhost: String, name: String, operator: bool) -> Outcome {
    let spec = entry.parse::<forms::Policy>()?.named(name, operator);
    let policy = format!("policy '{}' in vhost '{vhost}'", spec.name);
    let replication = spec.replication_keys().collect::<Vec<_>>().join(", ");
    if !replication.is_empty() {
        entry.warn(format_args!("{policy} is stored, but a lone node replicates nothing: {replication}"));
    }
    entry.add(Definition::Policy { vhost, spec })
}
