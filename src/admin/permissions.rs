//! `/api/permissions` and `/api/topic-permissions`.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::{delete, get};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::change::{self, Body};
use super::{Error, Routes, Scope, State};
use crate::broker::{Definition, Key, PermissionSpec, TopicPermissionSpec};

pub fn routes() -> Routes {
    Router::new()
        .route("/api/permissions", get(list))
        .route("/api/vhosts/{vhost}/permissions", get(list))
        .route("/api/users/{user}/permissions", get(list))
        .route("/api/permissions/{vhost}/{user}", get(show).put(put).delete(clear))
        .route("/api/topic-permissions", get(list_topics))
        .route("/api/vhosts/{vhost}/topic-permissions", get(list_topics))
        .route("/api/users/{user}/topic-permissions", get(list_topics))
        .route("/api/topic-permissions/{vhost}/{user}", get(show_topics).put(put_topic).delete(clear_topics))
        .route("/api/topic-permissions/{vhost}/{user}/{exchange}", delete(clear_topic))
}

type VhostAndUser = Path<(String, String)>;

#[derive(Deserialize)]
struct Patterns {
    configure: String,
    write: String,
    read: String,
}

#[derive(Deserialize)]
struct TopicPatterns {
    exchange: String,
    write: String,
    read: String,
}

async fn list(api: State, scope: Scope) -> Json<Value> {
    let wanted =
        |key: &Key| matches!(key, Key::Permission { vhost, user } if scope.has_vhost(vhost) && scope.has_user(user));
    Json(api.broker.definitions(wanted).into_iter().filter_map(describe).collect())
}

async fn show(api: State, Path((vhost, user)): VhostAndUser) -> Result<Json<Value>, Error> {
    let key = Key::Permission { vhost, user };
    Ok(Json(api.broker.definition(&key).and_then(describe).ok_or_else(|| change::missing(&key))?))
}

async fn put(api: State, Path((vhost, user)): VhostAndUser, Body(new): Body<Patterns>) -> Result<StatusCode, Error> {
    let spec = PermissionSpec { user, configure: new.configure, write: new.write, read: new.read };
    change::declare(&api, Definition::Permission { vhost, spec }).await.map_err(Error::missing_is_bad)
}

async fn clear(api: State, Path((vhost, user)): VhostAndUser) -> Result<StatusCode, Error> {
    change::remove(&api, Key::Permission { vhost, user }).await
}

fn topics(api: &State, scope: &Scope) -> Vec<Definition> {
    api.broker.definitions(
        |key| matches!(key, Key::TopicPermission { vhost, user, .. } if scope.has_vhost(vhost) && scope.has_user(user)),
    )
}

fn some_topics(api: &State, scope: &Scope) -> Result<Vec<Definition>, Error> {
    Some(topics(api, scope)).filter(|all| !all.is_empty()).ok_or_else(|| Error::not_found("no topic permissions"))
}

async fn list_topics(api: State, scope: Scope) -> Json<Value> {
    Json(topics(&api, &scope).into_iter().filter_map(describe).collect())
}

async fn show_topics(api: State, scope: Scope) -> Result<Json<Value>, Error> {
    Ok(Json(some_topics(&api, &scope)?.into_iter().filter_map(describe).collect()))
}

async fn put_topic(
    api: State,
    Path((vhost, user)): VhostAndUser,
    Body(TopicPatterns { exchange, write, read }): Body<TopicPatterns>,
) -> Result<StatusCode, Error> {
    let spec = TopicPermissionSpec { user, exchange, write, read };
    change::declare(&api, Definition::TopicPermission { vhost, spec }).await.map_err(Error::missing_is_bad)
}

async fn clear_topics(api: State, scope: Scope) -> Result<StatusCode, Error> {
    for key in some_topics(&api, &scope)?.iter().filter_map(Definition::key) {
        change::remove(&api, key).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

async fn clear_topic(
    api: State,
    Path((vhost, user, exchange)): Path<(String, String, String)>,
) -> Result<StatusCode, Error> {
    change::remove(&api, Key::TopicPermission { vhost, user, exchange }).await
}

pub fn describe(permission: Definition) -> Option<Value> {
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
