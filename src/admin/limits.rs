//! `/api/vhost-limits` and `/api/user-limits`. RabbitMQ changes one limit at a time; here several can change at once.

use std::collections::BTreeMap;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::{get, put};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::change::{self, Body};
use super::{Error, Routes, Scope, State};
use crate::broker::{Definition, Exception, Key, ReplyCode};

/// A negative number is no limit.
const NONE: i64 = -1;

pub fn routes() -> Routes {
    Router::new()
        .route("/api/vhost-limits", get(list_for_vhosts))
        .route("/api/vhost-limits/{vhost}", get(list_for_vhosts).patch(set_several))
        .route("/api/vhost-limits/{vhost}/{limit}", put(set).delete(clear))
        .route("/api/user-limits", get(list_for_users))
        .route("/api/user-limits/{user}", get(list_for_users).patch(set_several))
        .route("/api/user-limits/{user}/{limit}", put(set).delete(clear))
}

#[derive(Deserialize)]
struct Target {
    vhost: Option<String>,
    #[serde(default)]
    user: String,
    #[serde(default)]
    limit: String,
}

#[derive(Deserialize)]
struct Limit {
    value: i64,
}

fn limits(owner: &mut Definition) -> Vec<(&'static str, &mut Option<u64>)> {
    match owner {
        Definition::Vhost(spec) => {
            vec![("max-connections", &mut spec.max_connections), ("max-queues", &mut spec.max_queues)]
        }
        Definition::User(spec) => {
            vec![("max-connections", &mut spec.max_connections), ("max-channels", &mut spec.max_channels)]
        }
        _ => Vec::new(),
    }
}

pub fn amend(owner: &mut Definition, changes: BTreeMap<String, i64>) -> Result<(), Exception> {
    let mut limits = BTreeMap::from_iter(limits(owner));
    let known = Vec::from_iter(limits.keys().copied()).join(" or ");
    for (name, value) in changes {
        let unknown = || ReplyCode::PreconditionFailed.because(format_args!("'{name}' is not a limit: use {known}"));
        **limits.get_mut(name.as_str()).ok_or_else(unknown)? = value.try_into().ok();
    }
    Ok(())
}

/// The limits that are set.
pub fn describe(owner: &mut Definition) -> Map<String, Value> {
    limits(owner).into_iter().filter_map(|(name, limit)| Some((name.into(), (*limit)?.into()))).collect()
}

async fn list_for_vhosts(api: State, scope: Scope) -> Json<Value> {
    list(api.broker.definitions(|key| matches!(key, Key::Vhost(name) if scope.has_vhost(name))))
}

async fn list_for_users(api: State, scope: Scope) -> Json<Value> {
    list(api.broker.definitions(|key| matches!(key, Key::User(name) if scope.has_user(name))))
}

fn list(owners: Vec<Definition>) -> Json<Value> {
    let row = |mut owner| {
        let value = Some(describe(&mut owner)).filter(|limits| !limits.is_empty())?;
        match owner {
            Definition::Vhost(spec) => Some(json!({"vhost": spec.name, "value": value})),
            Definition::User(spec) => Some(json!({"user": spec.name, "value": value})),
            _ => None,
        }
    };
    Json(owners.into_iter().filter_map(row).collect())
}

async fn set(api: State, path: Path<Target>, Body(Limit { value }): Body<Limit>) -> Result<StatusCode, Error> {
    let changes = [(path.limit.clone(), value)].into();
    set_several(api, path, Body(changes)).await
}

async fn clear(api: State, path: Path<Target>) -> Result<StatusCode, Error> {
    set(api, path, Body(Limit { value: NONE })).await
}

async fn set_several(
    api: State,
    Path(target): Path<Target>,
    Body(changes): Body<BTreeMap<String, i64>>,
) -> Result<StatusCode, Error> {
    let key = target.vhost.map_or(Key::User(target.user), Key::Vhost);
    let missing = change::missing(&key);
    let update = move |current: Option<Definition>| {
        let mut owner = current.ok_or(missing)?;
        amend(&mut owner, changes)?;
        Ok(owner)
    };
    change::durably(&api, move |broker| broker.update(&key, update)).await?;
    Ok(StatusCode::NO_CONTENT)
}
