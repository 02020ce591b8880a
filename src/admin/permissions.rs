//! `/api/permissions` and `/api/topic-permissions`.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;

use super::{Body, Error, Precondition, Routes, Scope, State, View, Who, change};
use crate::auth::{PermissionSpec, TopicPermissionSpec};
use crate::broker::{Definition, Key};
use crate::exception::{Exception, ReplyCode};
use crate::ops::definitions::describe;

pub fn routes() -> Routes {
    Routes::new()
        .get("/api/permissions", Who::Administrator, list)
        .get("/api/vhosts/{vhost}/permissions", Who::Administrator, list)
        .get("/api/users/{user}/permissions", Who::Administrator, list)
        .get("/api/permissions/{vhost}/{user}", Who::Administrator, show)
        .put("/api/permissions/{vhost}/{user}", Who::Administrator, put)
        .delete("/api/permissions/{vhost}/{user}", Who::Administrator, clear)
        .get("/api/topic-permissions", Who::Administrator, list_topics)
        .get("/api/vhosts/{vhost}/topic-permissions", Who::Administrator, list_topics)
        .get("/api/users/{user}/topic-permissions", Who::Administrator, list_topics)
        .get("/api/topic-permissions/{vhost}/{user}", Who::Administrator, show_topics)
        .put("/api/topic-permissions/{vhost}/{user}", Who::Administrator, put_topic)
        .delete("/api/topic-permissions/{vhost}/{user}", Who::Administrator, clear_topics)
        .get("/api/topic-permissions/{vhost}/{user}/{exchange}", Who::Administrator, show_topic)
        .delete("/api/topic-permissions/{vhost}/{user}/{exchange}", Who::Administrator, clear_topic)
}

type VhostAndUser = Path<(String, String)>;
type VhostUserAndExchange = Path<(String, String, String)>;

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

async fn list(api: State, scope: Scope, view: View) -> Result<Response, Error> {
    let wanted =
        |key: &Key| matches!(key, Key::Permission { vhost, user } if scope.has_vhost(vhost) && scope.has_user(user));
    reply(view, api.broker.definitions(wanted)).await
}

async fn reply(view: View, all: Vec<Definition>) -> Result<Response, Error> {
    view.values(|| all.into_iter().filter_map(describe::permission).collect()).await
}

async fn show(api: State, Path((vhost, user)): VhostAndUser) -> Result<Response, Error> {
    Precondition::show(&api, &Key::Permission { vhost, user }, describe::permission)
}

async fn put(
    api: State,
    Path((vhost, user)): VhostAndUser,
    only: Precondition,
    Body(new): Body<Patterns>,
) -> Result<StatusCode, Error> {
    let key = Key::Permission { vhost: vhost.clone(), user: user.clone() };
    only.current(&api, &key)?;
    let spec = PermissionSpec { user, configure: new.configure, write: new.write, read: new.read };
    only.replace(&api, key, Some(Definition::Permission { vhost, spec })).await.map_err(Error::missing_is_bad)
}

async fn clear(api: State, Path((vhost, user)): VhostAndUser) -> Result<StatusCode, Error> {
    change::remove(&api, Key::Permission { vhost, user }).await
}

fn topics(api: &State, scope: &Scope) -> Vec<Definition> {
    api.broker.definitions(
        |key| matches!(key, Key::TopicPermission { vhost, user, .. } if scope.has_vhost(vhost) && scope.has_user(user)),
    )
}

fn some_topics(api: &State, scope: &Scope) -> Result<Vec<Definition>, Exception> {
    let found = Some(topics(api, scope)).filter(|all| !all.is_empty());
    found.ok_or_else(|| ReplyCode::NotFound.because("no topic permissions"))
}

async fn list_topics(api: State, scope: Scope, view: View) -> Result<Response, Error> {
    reply(view, topics(&api, &scope)).await
}

async fn show_topics(api: State, scope: Scope, view: View) -> Result<Response, Error> {
    reply(view, some_topics(&api, &scope)?).await
}

async fn show_topic(api: State, Path((vhost, user, exchange)): VhostUserAndExchange) -> Result<Response, Error> {
    Precondition::show(&api, &Key::TopicPermission { vhost, user, exchange }, describe::permission)
}

async fn put_topic(
    api: State,
    Path((vhost, user)): VhostAndUser,
    only: Precondition,
    Body(TopicPatterns { exchange, write, read }): Body<TopicPatterns>,
) -> Result<StatusCode, Error> {
    let key = Key::TopicPermission { vhost: vhost.clone(), user: user.clone(), exchange: exchange.clone() };
    only.current(&api, &key)?;
    let spec = TopicPermissionSpec { user, exchange, write, read };
    only.replace(&api, key, Some(Definition::TopicPermission { vhost, spec })).await.map_err(Error::missing_is_bad)
}

async fn clear_topics(api: State, scope: Scope) -> Result<StatusCode, Error> {
    let all = api.broker.find_to_delete(|| some_topics(&api, &scope)).await?;
    for key in all.iter().filter_map(Definition::key) {
        change::remove(&api, key).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

async fn clear_topic(api: State, Path((vhost, user, exchange)): VhostUserAndExchange) -> Result<StatusCode, Error> {
    change::remove(&api, Key::TopicPermission { vhost, user, exchange }).await
}
