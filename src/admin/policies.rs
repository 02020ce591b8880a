//! `/api/policies` and `/api/operator-policies`, which differ in one flag.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::change::{self, Body};
use super::{Error, Routes, Scope, State};
use crate::broker::{ApplyTo, Definition, Key, PolicySpec};

pub fn routes() -> Routes {
    Router::new().nest("/api/policies", of_kind::<false>()).nest("/api/operator-policies", of_kind::<true>())
}

fn of_kind<const OPERATOR: bool>() -> Routes {
    Router::new()
        .route("/", get(list::<OPERATOR>))
        .route("/{vhost}", get(list::<OPERATOR>))
        .route("/{vhost}/{name}", get(show::<OPERATOR>).put(put::<OPERATOR>).delete(clear::<OPERATOR>))
}

type VhostAndName = Path<(String, String)>;

#[derive(Deserialize)]
pub struct Policy {
    pattern: String,
    definition: Map<String, Value>,
    #[serde(default)]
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

async fn list<const OPERATOR: bool>(api: State, scope: Scope) -> Json<Value> {
    let wanted = |key: &Key| matches!(key, Key::Policy { vhost, operator, .. } if *operator == OPERATOR && scope.has_vhost(vhost));
    Json(api.broker.definitions(wanted).into_iter().filter_map(describe).collect())
}

async fn show<const OPERATOR: bool>(api: State, Path((vhost, name)): VhostAndName) -> Result<Json<Value>, Error> {
    let key = Key::Policy { vhost, operator: OPERATOR, name };
    Ok(Json(api.broker.definition(&key).and_then(describe).ok_or_else(|| change::missing(&key))?))
}

async fn put<const OPERATOR: bool>(
    api: State,
    Path((vhost, name)): VhostAndName,
    Body(policy): Body<Policy>,
) -> Result<StatusCode, Error> {
    let spec = policy.named(name, OPERATOR);
    change::declare(&api, Definition::Policy { vhost, spec }).await
}

async fn clear<const OPERATOR: bool>(api: State, Path((vhost, name)): VhostAndName) -> Result<StatusCode, Error> {
    change::remove(&api, Key::Policy { vhost, operator: OPERATOR, name }).await
}

pub fn describe(policy: Definition) -> Option<Value> {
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
