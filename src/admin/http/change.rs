//! What the routes that change something share: the wait for the disk, and the status code.

use axum::http::StatusCode;
use futures_util::FutureExt;

use crate::admin::{Error, State};
use crate::broker::{Applied, Change, Definition, Key, Position};
use crate::events::Actor;
use crate::exception::Exception;

/// An outcome that may have to wait for a position in the log.
pub trait Logged: Send + 'static {
    fn position(&self) -> Position;
}

impl Logged for Applied {
    fn position(&self) -> Position {
        self.position
    }
}

impl<T: Send + 'static> Logged for (T, Position) {
    fn position(&self) -> Position {
        self.1
    }
}

/// Makes a change, to its end even if the client leaves, and waits for the disk.
pub async fn durably<T: Logged, E: Into<Error> + Send + 'static>(
    api: &State,
    change: impl Future<Output = Result<T, E>> + Send + 'static,
) -> Result<T, Error> {
    // Boxed, since tokio's task is compiled anew for each type of future.
    let outcome = tokio::spawn(Actor::inherit(change.boxed())).await.map_err(Error::internal)?.map_err(Into::into)?;
    api.broker.synced(outcome.position()).await.map_err(Error::internal)?;
    api.broker.events.written().await;
    Ok(outcome)
}

pub async fn apply(api: &State, change: Change) -> Result<Applied, Error> {
    let broker = api.broker.clone();
    durably(api, async move { broker.apply(change).await }).await
}

/// See [`Broker::update`](crate::broker::Broker::update).
pub async fn update(
    api: &State,
    key: Key,
    update: impl Fn(Option<Definition>) -> Result<Definition, Exception> + Send + 'static,
) -> Result<Applied, Error> {
    let broker = api.broker.clone();
    durably(api, async move { broker.update(&key, update).await }).await
}

pub fn put_status(is_new: bool) -> StatusCode {
    if is_new { StatusCode::CREATED } else { StatusCode::NO_CONTENT }
}

pub async fn declare(api: &State, definition: Definition) -> Result<StatusCode, Error> {
    Ok(put_status(apply(api, Change::Declare(definition)).await?.changed))
}

/// To the broker, removing what is not there succeeds. Here it is `missing`.
pub async fn delete(
    api: &State,
    missing: Exception,
    change: impl Future<Output = Result<Applied, Exception>> + Send + 'static,
) -> Result<StatusCode, Error> {
    if durably(api, change).await?.changed { Ok(StatusCode::NO_CONTENT) } else { Err(missing.into()) }
}

pub async fn remove(api: &State, key: Key) -> Result<StatusCode, Error> {
    let broker = api.broker.clone();
    delete(api, key.not_found(), async move { broker.apply(Change::Remove(key)).await }).await
}
