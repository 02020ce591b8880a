//! `/api/vhost-limits` and `/api/user-limits`. RabbitMQ changes one limit at a time; here several can change at once.

use axum::extract::{Path, Request};
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Body, Error, Routes, Scope, State, View, Who, body, change};
use crate::auth::BackendKind;
use crate::broker::{Definition, Key};
use crate::ops::definitions::limits::{Changes, amend, describe};

const MAX_PATCH_SIZE: usize = 4 << 10;

pub fn routes() -> Routes {
    Routes::new()
        .get("/api/vhost-limits", Who::Observer, list_for_vhosts)
        .get("/api/vhost-limits/{vhost}", Who::Observer, list_for_vhosts)
        .patch("/api/vhost-limits/{vhost}", Who::Administrator, patch)
        .put("/api/vhost-limits/{vhost}/{limit}", Who::Administrator, set)
        .delete("/api/vhost-limits/{vhost}/{limit}", Who::Administrator, clear)
        .get("/api/user-limits", Who::Management, list_for_users)
        .get("/api/user-limits/{user}", Who::Management, list_for_users)
        .patch("/api/user-limits/{user}", Who::Administrator, patch)
        .put("/api/user-limits/{user}/{limit}", Who::Administrator, set)
        .delete("/api/user-limits/{user}/{limit}", Who::Administrator, clear)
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
    #[serde(deserialize_with = "super::body::maybe_quoted")]
    value: i64,
}

async fn list_for_vhosts(scope: Scope, view: View) -> Result<Response, Error> {
    list(view, scope.observed_vhosts().iter().map(|vhost| Definition::Vhost((*vhost.spec()).clone())).collect()).await
}

async fn list_for_users(api: State, scope: Scope, view: View) -> Result<Response, Error> {
    let visible = |name: &str| scope.has_user(name) && scope.caller.sees_user(name, BackendKind::Internal);
    list(view, api.broker.definitions(|key| matches!(key, Key::User(name) if visible(name)))).await
}

async fn list(view: View, owners: Vec<Definition>) -> Result<Response, Error> {
    let row = |mut owner| {
        let value = Some(describe(&mut owner)).filter(|limits| !limits.is_empty())?;
        match owner {
            Definition::Vhost(spec) => Some(json!({"vhost": spec.name, "value": value})),
            Definition::User(spec) => Some(json!({"user": spec.name, "value": value})),
            _ => None,
        }
    };
    view.values(move || owners.into_iter().filter_map(row).collect()).await
}

async fn set(api: State, path: Path<Target>, Body(Limit { value }): Body<Limit>) -> Result<StatusCode, Error> {
    change_one(api, path, Some(value)).await
}

async fn change_one(api: State, path: Path<Target>, value: Option<i64>) -> Result<StatusCode, Error> {
    let (changes, of_user) = ([(path.limit.clone(), value)].into(), path.vhost.is_none());
    set_several(api, path.0, changes).await.map_err(|error| if of_user { error.missing_is_bad() } else { error })
}

async fn clear(api: State, path: Path<Target>) -> Result<StatusCode, Error> {
    change_one(api, path, None).await
}

/// A limit that is null is removed, so the body is read here: [`Body`] would leave that field out.
async fn patch(api: State, Path(target): Path<Target>, request: Request) -> Result<StatusCode, Error> {
    let json = body::read(request, MAX_PATCH_SIZE).await?;
    let changes: Value = serde_json::from_slice(&json).map_err(Error::bad_request)?;
    let changes = serde_path_to_error::deserialize(changes).map_err(Error::bad_request)?;
    set_several(api, target, changes).await
}

async fn set_several(api: State, target: Target, changes: Changes) -> Result<StatusCode, Error> {
    update(&api, target.vhost.map_or(Key::User(target.user), Key::Vhost), changes).await
}

pub async fn update(api: &State, key: Key, changes: Changes) -> Result<StatusCode, Error> {
    let missing = key.not_found();
    let update = move |current: Option<Definition>| {
        let mut owner = current.ok_or_else(|| missing.clone())?;
        amend(&mut owner, changes.clone())?;
        Ok(owner)
    };
    change::update(api, key, update).await?;
    Ok(StatusCode::NO_CONTENT)
}
