//! Stopping and starting the app, and the other commands that the node itself carries out.

use axum::extract::Path;
use axum::http::StatusCode;

use crate::admin::{Error, NodeCommand, Routes, State, Who};
use crate::logging;

pub fn routes() -> Routes {
    Routes::new()
        .post("/api/node/stop", Who::Administrator, stop)
        .post("/api/node/stop-app", Who::Administrator, stop_app)
        .post("/api/node/start-app", Who::Administrator, start_app)
        .post("/api/node/reset", Who::Administrator, reset)
        .put("/api/node/log-level/{level}", Who::Administrator, set_log_level)
}

async fn stop(api: State) -> StatusCode {
    api.stop.cancel();
    StatusCode::ACCEPTED
}

async fn stop_app(api: State) -> Result<StatusCode, Error> {
    api.command(NodeCommand::StopApp).await
}

async fn start_app(api: State) -> Result<StatusCode, Error> {
    api.command(NodeCommand::StartApp).await
}

async fn reset(api: State) -> Result<StatusCode, Error> {
    api.command(NodeCommand::Reset).await
}

async fn set_log_level(api: State, Path(level): Path<String>) -> Result<StatusCode, Error> {
    api.command(NodeCommand::SetLogLevel(logging::level(&level).map_err(Error::bad_request)?)).await
}
