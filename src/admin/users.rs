//! `/api/users`.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};

use super::change::{self, Tags};
use super::{Body, Error, Routes, State, View, Who, limits};
use crate::auth::{Hashing, Password, UserSpec};
use crate::broker::{Applied, Change, Definition, Key};
use crate::exception::{Exception, ReplyCode};

pub fn routes() -> Routes {
    Routes::new()
        .get("/api/users", Who::Administrator, list)
        .get("/api/users/without-permissions", Who::Administrator, list_without_permissions)
        .post("/api/users/bulk-delete", Who::Administrator, delete_several)
        .get("/api/users/{user}", Who::Administrator, show)
        .put("/api/users/{user}", Who::Administrator, put)
        .delete("/api/users/{user}", Who::Administrator, delete)
        .post("/api/users/{user}/authenticate", Who::Administrator, authenticate)
}

/// What is left out stays as it is.
#[derive(Clone, Deserialize)]
pub struct Settings {
    password: Option<String>,
    password_hash: Option<String>,
    #[serde(default)]
    hashing_algorithm: Hashing,
    tags: Option<Tags>,
}

impl Settings {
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

#[derive(Deserialize)]
struct Login {
    password: String,
}

#[derive(Deserialize)]
struct Several {
    users: Vec<String>,
}

async fn list(api: State, view: View) -> Result<Response, Error> {
    view.values(move || all(&api, |_| true)).await
}

async fn list_without_permissions(api: State, view: View) -> Result<Response, Error> {
    view.values(move || {
        let permissions = api.broker.definitions(|key| matches!(key, Key::Permission { .. }));
        let user =
            |permission| if let Definition::Permission { spec, .. } = permission { Some(spec.user) } else { None };
        let admitted = BTreeSet::from_iter(permissions.into_iter().filter_map(user));
        all(&api, |name| !admitted.contains(name))
    })
    .await
}

fn all(api: &State, wanted: impl Fn(&str) -> bool) -> Vec<Value> {
    let users = api.broker.definitions(|key| matches!(key, Key::User(name) if wanted(name)));
    users.into_iter().filter_map(describe).collect()
}

async fn show(api: State, Path(name): Path<String>) -> Result<Json<Value>, Error> {
    let key = Key::User(name);
    Ok(Json(api.broker.definition(&key).and_then(describe).ok_or_else(|| key.not_found())?))
}

/// With `If-None-Match: *` it only creates, and with `If-Match: *` it only updates.
async fn put(
    api: State,
    Path(name): Path<String>,
    headers: HeaderMap,
    Body(new): Body<Settings>,
) -> Result<StatusCode, Error> {
    let [must_exist, must_be_new] = [header::IF_MATCH, header::IF_NONE_MATCH].map(|name| headers.contains_key(name));
    let key = Key::User(name.clone());
    let update = move |current| match current {
        Some(_) if must_be_new => {
            Err(ReplyCode::ResourceLocked.because(format_args!("user \"{name}\" already exists")))
        }
        None if must_exist => Err(Key::User(name.clone()).not_found()),
        current => new.clone().onto(name.clone(), current),
    };
    let refused = |refusal: Exception| match refusal.code {
        ReplyCode::ResourceLocked => Error::exists(refusal.text),
        _ => refusal.into(),
    };
    let broker = api.broker.clone();
    let applied = change::durably(&api, async move { broker.update(&key, update).await.map_err(refused) }).await;
    Ok(change::put_status(applied?.changed))
}

async fn delete(api: State, Path(name): Path<String>) -> Result<StatusCode, Error> {
    change::remove(&api, Key::User(name)).await
}

async fn delete_several(api: State, Body(Several { users }): Body<Several>) -> Result<StatusCode, Error> {
    let broker = api.broker.clone();
    let removing = async move {
        let mut last = Applied::default();
        for name in users {
            last = broker.apply(Change::Remove(Key::User(name))).await?;
        }
        Ok::<_, Exception>(last)
    };
    change::durably(&api, removing).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn authenticate(api: State, Path(name): Path<String>, Body(login): Body<Login>) -> Result<StatusCode, Error> {
    let refused = |why| {
        Error::unauthorized(format_args!("failed to authenticate user \"{name}\": {why}")).called("wrong_password")
    };
    api.broker.authenticate(&name, login.password.as_bytes(), None).map_err(refused)?;
    Ok(StatusCode::NO_CONTENT)
}

pub fn describe(mut user: Definition) -> Option<Value> {
    let limits = limits::describe(&mut user);
    let Definition::User(UserSpec { name, password, tags, .. }) = user else { return None };
    Some(json!({
        "name": name,
        "password_hash": password.hash,
        "hashing_algorithm": password.hashing,
        "tags": tags,
        "limits": limits,
    }))
}
