//! One run of a migration: checks the source, imports its definitions, and then moves its messages.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::first::FirstMigration;
use super::{Migration, Order, Origin};
use crate::broker::Broker;
use crate::client::Connections;
use crate::cluster::Cluster;
use crate::ops::Progress;
use crate::ops::definitions::{self, Access};

/// The node that a migration goes to.
pub struct Destination {
    pub connections: Arc<Connections>,
    /// `None` on a lone node.
    pub cluster: Option<Arc<Cluster>>,
    pub max_message_size: usize,
}

/// `importer` is the user who has asked for it, or `None` for the node's operator.
pub async fn run(
    to: Destination,
    importer: Option<String>,
    order: Order,
    watch: (Arc<Progress>, CancellationToken),
) -> Result<Value> {
    let broker = &to.connections.broker;
    let (stop, stopped) = (watch.1.clone(), "the migration was stopped");
    let origin = stop.run_until_cancelled(Origin::ask(&order)).await.ok_or(anyhow::Error::msg(stopped))??;
    let is_member =
        to.cluster.as_ref().and_then(|cluster| cluster.outline()).is_some_and(|own| own.node(&origin.node).is_some());
    ensure!(!(is_member && origin.is_leveret && origin.cluster == broker.cluster_name()), "the source is this cluster");
    let (source, file) = (origin.id.clone(), origin.definitions.clone());
    let mut migration = Migration::new(to.connections.clone(), origin, to.max_message_size, watch)?;
    migration.survey().await?;
    ensure!(!stop.is_cancelled(), stopped);
    let mut definitions = import(broker, importer, &order, &source, file).await?;
    let stays_live = order.live && !order.finish;
    if stays_live {
        migration.go_live(order.dry_run).await?;
    } else if !order.dry_run {
        match order.finish {
            true => migration.finish().await?,
            false => migration.carry_out().await,
        }
        tracing::info!(interrupted = stop.is_cancelled(), "a migration has ended");
    }
    let mut clients = Value::Null;
    if order.live || order.finish {
        match migration.clients().await {
            Ok(listed) => clients = listed,
            Err(cause) => definitions.warnings.push(format!("who is connected to the source is unknown: {cause:#}")),
        }
    }
    let (queues, warning) = migration.report(order.dry_run || stays_live).await;
    definitions.warnings.extend(warning);
    Ok(
        json!({"definitions": definitions, "access_left_out": definitions.access_left_out, "queues": queues, "clients": clients}),
    )
}

/// Imports the source's definitions, without the access and the policies that would harm a node in use.
async fn import(
    broker: &Arc<Broker>,
    importer: Option<String>,
    order: &Order,
    source: &str,
    file: Value,
) -> Result<definitions::Report> {
    let is_new = broker.is_new();
    let mut first = FirstMigration::find(broker, source)?;
    let additions = first.as_ref().map(|first| first.additions(broker, &file)).unwrap_or_default();
    first.take_if(|_| order.dry_run);
    if let Some(first) = &mut first {
        first.begin(broker, source, &additions).await?;
    }
    let access = if is_new || order.with_access { Access::default() } else { Access::only(additions) };
    let options = definitions::Options { vhost: None, importer, access, keep_messages: true, dry_run: order.dry_run };
    let report = definitions::import(broker.clone(), file.to_string().into(), options).await?;
    if let Some(first) = first {
        first.end(broker, source, &file, order.vhosts.is_empty()).await?;
    }
    Ok(report)
}
