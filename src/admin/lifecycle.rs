//! Stopping and starting the app, and the other orders that the node itself carries out.

use axum::extract::{Path, Request};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use tokio::sync::{mpsc, oneshot};
use tracing::level_filters::LevelFilter;

use super::{Error, State};
use crate::logging;

pub enum Order {
    StopApp,
    StartApp,
    Reset,
    SetLogLevel(LevelFilter),
}

pub enum Refusal {
    AppIsRunning,
    Failed(String),
}

/// Each order goes with the place for its answer.
pub type Orders = mpsc::Sender<(Order, oneshot::Sender<Result<(), Refusal>>)>;

/// While the app is stopped, only the routes about the process itself answer.
pub async fn require_app(api: State, request: Request, next: Next) -> Result<Response, Error> {
    if api.node.listeners.borrow().is_none() && !request.uri().path().starts_with("/api/node/") {
        return Err(Error::wrong_state(
            "this command needs the app to be running; start it with `leveretctl start_app`",
        ));
    }
    Ok(next.run(request).await)
}

pub async fn stop_app(api: State) -> Result<StatusCode, Error> {
    give(&api, Order::StopApp).await
}

pub async fn start_app(api: State) -> Result<StatusCode, Error> {
    give(&api, Order::StartApp).await
}

pub async fn reset(api: State) -> Result<StatusCode, Error> {
    give(&api, Order::Reset).await
}

pub async fn set_log_level(api: State, Path(level): Path<String>) -> Result<StatusCode, Error> {
    give(&api, Order::SetLogLevel(logging::level(&level).map_err(Error::bad_request)?)).await
}

async fn give(api: &State, order: Order) -> Result<StatusCode, Error> {
    let (reply, answer) = oneshot::channel();
    // If the node takes no more orders, `reply` is dropped, and the wait below says so.
    _ = api.node.orders.send((order, reply)).await;
    match answer.await {
        Ok(Ok(())) => Ok(StatusCode::NO_CONTENT),
        Ok(Err(Refusal::AppIsRunning)) => {
            Err(Error::wrong_state("this command needs the app to be stopped; stop it with `leveretctl stop_app`"))
        }
        Ok(Err(Refusal::Failed(reason))) => Err(Error::internal(reason)),
        Err(_) => Err(Error::internal("the node is stopping")),
    }
}
