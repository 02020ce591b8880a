//! What the routes that change something share: the body, the wait for the disk, and the status code.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Error, State};
use crate::broker::{Applied, Broker, Change, Definition, Exception, Key, ReplyCode};

/// JSON, whatever the content type says. No body counts as `{}`.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self, Error> {
        let bytes = Bytes::from_request(request, state).await.map_err(Error::bad_request)?;
        let json = serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes }).map_err(Error::bad_request)?;
        serde_path_to_error::deserialize::<serde_json::Value, _>(json).map(Self).map_err(Error::bad_request)
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of tags, or one string with commas between them")]
pub enum Tags {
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

/// Makes a change away from the threads that carry messages, since it may touch every queue, and waits for the disk.
pub async fn durably<E: Into<Error> + Send + 'static>(
    api: &State,
    change: impl FnOnce(&Arc<Broker>) -> Result<Applied, E> + Send + 'static,
) -> Result<Applied, Error> {
    let broker = api.broker.clone();
    let applied =
        tokio::task::spawn_blocking(move || change(&broker)).await.map_err(Error::internal)?.map_err(Into::into)?;
    api.broker.synced(applied.position).await.map_err(Error::internal)?;
    Ok(applied)
}

pub fn put_status(applied: Applied) -> StatusCode {
    if applied.changed { StatusCode::CREATED } else { StatusCode::NO_CONTENT }
}

pub async fn declare(api: &State, definition: Definition) -> Result<StatusCode, Error> {
    durably(api, |broker| broker.apply(Change::Declare(definition))).await.map(put_status)
}

pub async fn remove(api: &State, key: Key) -> Result<StatusCode, Error> {
    let missing = missing(&key);
    let applied = durably(api, |broker| broker.apply(Change::Remove(key))).await?;
    if applied.changed { Ok(StatusCode::NO_CONTENT) } else { Err(missing.into()) }
}

pub fn missing(key: &Key) -> Exception {
    ReplyCode::NotFound.because(match key {
        Key::Vhost(name) => format!("vhost {name} not found"),
        Key::User(name) => format!("user {name} not found"),
        Key::Permission { vhost, user } => format!("user '{user}' has no permissions in vhost '{vhost}'"),
        Key::TopicPermission { vhost, user, exchange } => {
            format!("user '{user}' has no topic permissions on exchange '{exchange}' in vhost '{vhost}'")
        }
        Key::Policy { vhost, operator: false, name } => format!("no policy '{name}' in vhost '{vhost}'"),
        Key::Policy { vhost, operator: true, name } => format!("no operator policy '{name}' in vhost '{vhost}'"),
        Key::GlobalParameter(_) | Key::Seeded => "not found".into(),
    })
}
