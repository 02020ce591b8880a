//! `POST /api/migrate`: another broker's definitions, and then its messages. It runs for as long as its caller waits.

use std::sync::Arc;

use axum::response::Response;

use super::{Body, Caller, Error, Routes, State, Who, progress};
use crate::events::Actor;
use crate::ops::Progress;
use crate::ops::migrate::{self, Destination, Order};

pub fn routes() -> Routes {
    Routes::new().post("/api/migrate", Who::Administrator, start)
}

async fn start(api: State, caller: Caller, Body(order): Body<Order>) -> Result<Response, Error> {
    let permit = api.restore_permit().await?;
    let (progress, stop) = (Arc::new(Progress::default()), api.stop.child_token());
    let to = Destination {
        connections: api.connections.clone(),
        cluster: api.cluster().cloned(),
        max_message_size: api.node.amqp.max_message_size,
    };
    let migration = migrate::run(to, caller.author(), order, (progress.clone(), stop.clone()));
    let work = tokio::spawn(Actor::inherit(async move {
        let _permit = permit;
        migration.await.map_err(|cause| format!("{cause:#}"))
    }));
    Ok(progress::stream(work, progress, stop.drop_guard()))
}
