//! `POST /api/migrate`: another broker's definitions, and then its messages. It runs for as long as its caller waits.

use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::response::Response;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::definitions::{Access, Safeguards};
use super::first_migration::FirstMigration;
use super::{Api, Body, Caller, Error, Routes, State, Who, definitions, job};
use crate::ops::migrate::{Migration, Order, Origin, Progress};

pub fn routes() -> Routes {
    Routes::new().post("/api/migrate", Who::Administrator, start)
}

async fn start(api: State, caller: Caller, Body(order): Body<Order>) -> Result<Response, Error> {
    let turn = job::take_turn(&api.arrivals, "another restore or migration is under way").await?;
    let (progress, stop) = (Arc::new(Progress::default()), api.stop.child_token());
    let watch = (progress.clone(), stop.clone());
    let work = tokio::spawn(async move {
        let _turn = turn;
        migrate(&api, caller, order, watch).await.map_err(|cause| format!("{cause:#}"))
    });
    Ok(job::follow(work, progress, stop.drop_guard()))
}

async fn migrate(api: &Api, caller: Caller, order: Order, watch: (Arc<Progress>, CancellationToken)) -> Result<Value> {
    let (stop, stopped) = (watch.1.clone(), "the migration was stopped");
    let origin = stop.run_until_cancelled(Origin::ask(&order)).await.ok_or(anyhow::Error::msg(stopped))??;
    let is_member =
        api.cluster().and_then(|cluster| cluster.outline()).is_some_and(|own| own.node(&origin.node).is_some());
    ensure!(
        !(is_member && origin.is_leveret && origin.cluster == api.broker.cluster_name()),
        "the source is this cluster"
    );
    let (source, file) = (origin.id.clone(), origin.definitions.clone());
    let mut migration = Migration::new(api.connections.clone(), origin, api.node.amqp.max_message_size, watch)?;
    migration.survey().await?;
    ensure!(!stop.is_cancelled(), stopped);
    let mut definitions = import(api, caller, &order, &source, file).await?;
    if !order.dry_run {
        migration.carry_out().await;
        tracing::info!(interrupted = stop.is_cancelled(), "a migration has ended");
    }
    let (queues, warning) = migration.report(order.dry_run).await;
    definitions.warnings.extend(warning);
    Ok(json!({"definitions": definitions, "access_left_out": definitions.access_left_out, "queues": queues}))
}

/// Imports the source's definitions, without the access and the policies that would harm a node in use.
async fn import(api: &Api, caller: Caller, order: &Order, source: &str, file: Value) -> Result<definitions::Report> {
    let (broker, is_new) = (&api.broker, api.broker.is_new());
    let mut first = FirstMigration::find(broker, source)?;
    let additions = first.as_ref().map(|first| first.additions(broker, &file)).unwrap_or_default();
    first.take_if(|_| order.dry_run);
    if let Some(first) = &mut first {
        first.begin(broker, source, &additions).await?;
    }
    let access = if is_new || order.with_access { Access::default() } else { Access::only(additions) };
    let (text, safeguards) = (file.to_string().into(), Safeguards { access, keep_messages: true });
    let report = definitions::run(broker.clone(), caller, text, None, safeguards, order.dry_run).await?;
    if let Some(first) = first {
        first.end(broker, source, &file, order.vhosts.is_empty()).await?;
    }
    Ok(report)
}
