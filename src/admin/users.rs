//! `/api/users`.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};

use super::change;
use super::{Body, Error, Precondition, Routes, State, View, Who};
use crate::auth::{Attempt, Credentials, Hashing, Password, Proof};
use crate::broker::{Applied, Change, Definition, Key};
use crate::exception::{Exception, ReplyCode};
use crate::ops::definitions::describe;
use crate::ops::definitions::forms::UserSettings;

pub fn routes() -> Routes {
    Routes::new()
        .get("/api/users", Who::Administrator, list)
        .get("/api/users/without-permissions", Who::Administrator, list_without_permissions)
        .post("/api/users/bulk-delete", Who::Administrator, delete_several)
        .get("/api/users/{user}", Who::Administrator, show)
        .put("/api/users/{user}", Who::Administrator, put)
        .delete("/api/users/{user}", Who::Administrator, delete)
        .post("/api/users/{user}/authenticate", Who::Administrator, authenticate)
        .get("/api/auth/hash_password/{password}", Who::Administrator, hash_password)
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
    users.into_iter().filter_map(describe::user).collect()
}

async fn show(api: State, Path(name): Path<String>) -> Result<Response, Error> {
    Precondition::show(&api, &Key::User(name), describe::user)
}

async fn put(
    api: State,
    Path(name): Path<String>,
    only: Precondition,
    Body(new): Body<UserSettings>,
) -> Result<StatusCode, Error> {
    let key = Key::User(name.clone());
    let update = move |current: Option<Definition>| match current {
        Some(_) if only.must_be_new => {
            Err(ReplyCode::ResourceLocked.because(format_args!("User \"{name}\" already exists")))
        }
        current => {
            only.check(&Key::User(name.clone()), current.as_ref())?;
            new.clone().onto(name.clone(), current)
        }
    };
    let broker = api.broker.clone();
    let applied =
        change::durably(&api, async move { broker.update(&key, update).await.map_err(Precondition::refused) }).await;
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

async fn hash_password(Path(password): Path<String>) -> Result<Json<Value>, Error> {
    Ok(Json(json!({"ok": Password::new(&password, Hashing::default())?.hash})))
}

async fn authenticate(api: State, Path(name): Path<String>, Body(login): Body<Login>) -> Result<StatusCode, Error> {
    let refused = |why| {
        Error::unauthorized(format_args!("failed to authenticate user \"{name}\": {why}")).called("wrong_password")
    };
    let credentials = Credentials::new(&name, Proof::Password(login.password.as_bytes()));
    api.broker.log_in(Attempt::new(credentials), None).await.map_err(refused)?;
    Ok(StatusCode::NO_CONTENT)
}
