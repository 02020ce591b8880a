//! Definitions as operators give them, in a definitions file or to the admin API.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::describe::SHOVEL;
use crate::auth::{Hashing, Password, UserSpec};
use crate::broker::{
    ApplyTo, Definition, Key, ParameterSpec, PolicySpec, QueueType, UPSTREAM, UPSTREAM_SET, VhostSpec,
};
use crate::exception::{Exception, ReplyCode};
use crate::ops::json::maybe_quoted;
use crate::ops::{federation, shovel};

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "expected a list of tags, or one string with commas between them")]
enum Tags {
    List(Vec<String>),
    Text(String),
}

impl From<Tags> for Vec<String> {
    fn from(tags: Tags) -> Self {
        match tags {
            Tags::List(tags) => tags,
            Tags::Text(text) => text.split(',').map(str::trim).filter(|tag| !tag.is_empty()).map(Into::into).collect(),
        }
    }
}

/// What is left out stays as it is.
#[derive(Clone, Deserialize)]
pub struct VhostSettings {
    description: Option<String>,
    tags: Option<Tags>,
    default_queue_type: Option<String>,
    #[serde(default, deserialize_with = "flag")]
    pub tracing: Option<bool>,
    #[serde(default, deserialize_with = "flag")]
    protected_from_deletion: Option<bool>,
}

fn flag<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<bool>, D::Error> {
    maybe_quoted(from).map(Some)
}

impl VhostSettings {
    pub fn onto(self, new: VhostSpec, current: Option<Definition>) -> Result<Definition, Exception> {
        let old = match current {
            Some(Definition::Vhost(spec)) => spec,
            _ => new,
        };
        let unknown = |kind| {
            ReplyCode::PreconditionFailed
                .because(format_args!("'{kind}' is not a queue type: use classic, quorum or stream"))
        };
        // RabbitMQ reports an unset type as "undefined", and tools send that back.
        let kind = self.default_queue_type.as_deref().filter(|&kind| kind != "undefined");
        let kind = kind.map(|kind| QueueType::named(kind).ok_or_else(|| unknown(kind))).transpose()?;
        Ok(Definition::Vhost(VhostSpec {
            description: self.description.unwrap_or(old.description),
            tags: self.tags.map_or(old.tags, Into::into),
            default_queue_type: kind.unwrap_or(old.default_queue_type),
            protected_from_deletion: self.protected_from_deletion.unwrap_or(old.protected_from_deletion),
            ..old
        }))
    }
}

/// What is left out stays as it is.
#[derive(Clone, Deserialize)]
pub struct UserSettings {
    password: Option<String>,
    password_hash: Option<String>,
    #[serde(default)]
    hashing_algorithm: Hashing,
    tags: Option<Tags>,
}

impl UserSettings {
    pub fn onto(self, name: String, current: Option<Definition>) -> Result<Definition, Exception> {
        let old = match current {
            Some(Definition::User(spec)) => spec,
            _ => UserSpec { name, ..UserSpec::default() },
        };
        let hashing = self.hashing_algorithm;
        let password = match (self.password, self.password_hash) {
            (Some(password), None) if password.is_empty() => Password::default(),
            (Some(password), None) => Password::new(&password, hashing)?,
            (None, hash) => hash.map_or(old.password, |hash| Password { hashing, hash }),
            (Some(_), Some(_)) => {
                return Err(ReplyCode::PreconditionFailed.because("give password or password_hash, not both"));
            }
        };
        Ok(Definition::User(UserSpec { password, tags: self.tags.map_or(old.tags, Into::into), ..old }))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Policy {
    pattern: String,
    definition: Map<String, Value>,
    #[serde(default, deserialize_with = "maybe_quoted")]
    priority: i64,
    #[serde(default, rename = "apply-to")]
    apply_to: ApplyTo,
}

impl Policy {
    pub fn named(self, name: String, operator: bool) -> PolicySpec {
        let Self { pattern, definition, priority, apply_to } = self;
        PolicySpec { name, operator, pattern, apply_to, priority, definition }
    }
}

/// The key of a shovel, an upstream or a set of those. `None` for any other component.
pub fn link_key(component: &str, vhost: &str, name: &str) -> Option<Key> {
    let (vhost, name) = (vhost.into(), name.into());
    match component {
        SHOVEL => Some(Key::Shovel { vhost, name }),
        UPSTREAM | UPSTREAM_SET => Some(Key::Upstream { vhost, is_set: component == UPSTREAM_SET, name }),
        _ => None,
    }
}

/// Its definition, whose `value` has been checked. One that differs in nothing from `stored` keeps running.
pub fn link(key: Key, value: Value, user: Option<String>, stored: Option<Definition>) -> Result<Definition, String> {
    let restarts = if let Some(Definition::Shovel { spec, .. }) = stored { spec.restarts } else { 0 };
    match key {
        Key::Shovel { vhost, name } => {
            shovel::Settings::read(&value)?;
            Ok(Definition::Shovel { vhost, spec: ParameterSpec { name, value, user, restarts } })
        }
        Key::Upstream { vhost, is_set, name } => {
            federation::check(is_set, &name, &value)?;
            Ok(Definition::Upstream { vhost, is_set, spec: ParameterSpec { name, value, user, restarts } })
        }
        other => Err(format!("the {other} is neither a shovel nor an upstream")),
    }
}
