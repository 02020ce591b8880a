//! The cluster's status, and the commands that change it. RabbitMQ's API has a route only for rebalancing.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::admin::{Api, Body, Error, Others, Routes, State, View, Who, features, nodes, placement};
use crate::broker::{Broker, QueueType};
use crate::cluster::{Cluster, NodeView, Preview};
use crate::pattern::{Budget, Pattern};
use crate::protocol::amqp::RABBITMQ_VERSION;
use crate::trust::address_of;

pub fn routes() -> Routes {
    Routes::new()
        .get("/api/node/cluster", Who::Administrator, status)
        .get("/api/node/cluster/definitions", Who::Administrator, definitions)
        .post("/api/node/cluster/join", Who::Administrator, join)
        .delete("/api/node/cluster/members/{node}", Who::Administrator, forget)
        .get("/api/node/cluster/force-new", Who::Administrator, preview_force)
        .post("/api/node/cluster/force-new", Who::Administrator, force)
        .post("/api/node/cluster/drain", Who::Administrator, async |api| set_drained(api, true).await)
        .post("/api/node/cluster/revive", Who::Administrator, async |api| set_drained(api, false).await)
        .post("/api/rebalance/queues", Who::Administrator, rebalance)
}

fn cluster(api: &Api) -> Result<Arc<Cluster>, Error> {
    api.node.cluster.clone().ok_or_else(|| Error::bad_request("this node was started without --cluster-listen"))
}

/// The fields are those of `rabbitmqctl cluster_status --formatter json`.
async fn status(api: State, others: Others) -> Result<Json<Value>, Error> {
    api.require_running()?;
    let mut answers = others.ask_at("/api/node/status").await;
    answers.push(super::describe(&api));
    let cluster = api.cluster().and_then(|cluster| cluster.outline());
    let alone =
        [NodeView { name: api.name().into(), address: String::new(), ram: false, drained: false, running: true }];
    let members = cluster.as_ref().map_or(&alone[..], |cluster| &cluster.nodes);

    let names = |wanted: fn(&&NodeView) -> bool| Vec::from_iter(members.iter().filter(wanted).map(|node| &node.name));
    let answered =
        members.iter().filter_map(|node| Some((&node.name, answers.iter().find(|one| one["name"] == node.name)?)));
    let each = |part: &dyn Fn(&Value) -> Option<Value>| {
        Value::from_iter(answered.clone().filter_map(|(name, status)| Some((name, part(status)?))))
    };
    let version = |status: &Value| {
        let (name, version) = (&status["product_name"], &status["product_version"]);
        Some(json!({"product_name": name, "product_version": version, "rabbitmq_version": RABBITMQ_VERSION}))
    };
    let partitions = |status: &Value| {
        let lost = nodes::partitions(cluster.as_ref()?, &status["unreachable_nodes"]);
        (!lost.is_empty()).then(|| lost.into())
    };
    let says_so = |name: &str| answers.iter().any(|one| one["name"] == name && one["is_under_maintenance"] == true);
    let maintenance = members.iter().map(|node| match node.drained || says_so(&node.name) {
        true => (&node.name, "marked for maintenance"),
        false => (&node.name, "not under maintenance"),
    });
    Ok(Json(json!({
        "cluster_name": api.broker.cluster_name(),
        "disk_nodes": names(|node| !node.ram),
        "ram_nodes": names(|node| node.ram),
        "running_nodes": names(|node| node.running),
        "versions": each(&version),
        "protocol_version": cluster.as_ref().map(|cluster| cluster.version),
        "offered_protocol_versions": cluster.as_ref().map(|cluster| &cluster.offered_versions),
        "maintenance_status": Value::from_iter(maintenance),
        "alarms": Vec::from_iter(answered.clone().filter_map(|(_, status)| status["alarms"].as_array()).flatten()),
        "feature_flags": features::all(),
        "partitions": each(&partitions),
        "listeners": each(&|status| status.get("listeners").cloned()),
    })))
}

/// The replicas of the definitions, in the fields of a queue.
async fn definitions(api: State, view: View) -> Result<Response, Error> {
    api.require_running()?;
    view.show(move |out| match api.cluster().and_then(|cluster| cluster.outline()) {
        Some(cluster) => placement::describe_group(&cluster.definitions, out),
        None => out.extend(json!({"state": placement::RUNNING, "leader": api.name(), "members": [api.name()]})),
    })
    .await
}

#[derive(Deserialize)]
struct Joining {
    node: String,
    #[serde(default)]
    ram: bool,
}

async fn join(api: State, Body(Joining { node, ram }): Body<Joining>) -> Result<Json<Value>, Error> {
    let (cluster, address) = (cluster(&api)?, address_of(&node));
    // On a task of its own, so that a caller who gives up leaves no node half joined.
    let joined = tokio::spawn(async move { cluster.join(&address, ram).await }).await.map_err(Error::internal)?;
    let (joined, late) = joined.map_err(|why| Error::bad_request(format_args!("cannot join {node}: {why}")))?;
    Ok(Json(json!({"joined": joined, "warning": late.map(|late| late.to_string())})))
}

async fn forget(api: State, Path(node): Path<String>) -> Result<Json<Value>, Error> {
    let late = cluster(&api)?.forget(&node).await.map_err(Error::bad_request)?;
    Ok(Json(json!({"warning": late.map(|late| late.to_string())})))
}

async fn preview_force(api: State) -> Result<Json<Preview>, Error> {
    cluster(&api)?.preview_force().await.map(Json).map_err(Error::bad_request)
}

async fn force(api: State) -> Result<Json<Preview>, Error> {
    let cluster = cluster(&api)?;
    // On a task of its own, so that a caller who gives up leaves no node without its member.
    let forced = tokio::spawn(async move { cluster.force().await }).await.map_err(Error::internal)?;
    forced.map(Json).map_err(Error::bad_request)
}

async fn set_drained(api: State, drained: bool) -> Result<Json<Value>, Error> {
    Ok(Json(json!(cluster(&api)?.set_drained(drained).await.map_err(Error::bad_request)?)))
}

/// Which queues to rebalance. A misspelt one must not move them all.
#[derive(Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Selection {
    r#type: Option<String>,
    vhost_pattern: Option<String>,
    queue_pattern: Option<String>,
}

impl Selection {
    /// The queues' ids, or `None` for all.
    fn queues(self, broker: &Broker) -> Result<Option<BTreeSet<u64>>, Error> {
        const STEPS: u64 = 1_000_000;
        const STEPS_FOR_A_NAME: u64 = 500;
        if self == Self::default() {
            return Ok(None);
        }
        let unknown = || Error::bad_request("type must be classic, quorum or stream");
        let kind = self.r#type.map(|name| QueueType::named(&name).ok_or_else(unknown)).transpose()?;
        let [vhosts, names] =
            [self.vhost_pattern, self.queue_pattern].map(|text| Pattern::new(text.as_deref().unwrap_or(".*")));
        let (mut chosen, mut budget) = (BTreeSet::new(), Budget::new(STEPS, STEPS_FOR_A_NAME));
        let bad = |cause| Error::bad_request(format_args!("a pattern {cause}"));
        vhosts.check().and_then(|()| names.check()).map_err(bad)?;
        for queue in broker.vhosts().iter().flat_map(|vhost| vhost.queues()) {
            if kind.is_none_or(|kind| kind == queue.kind)
                && vhosts.matches(&queue.vhost, &mut budget).map_err(bad)?
                && names.matches(&queue.spec.name, &mut budget).map_err(bad)?
            {
                chosen.insert(queue.id);
            }
        }
        Ok(Some(chosen))
    }
}

async fn rebalance(api: State, Query(selection): Query<Selection>) -> Result<StatusCode, Error> {
    let broker = api.broker.clone();
    let only = api.offload(move || selection.queues(&broker)).await??;
    if let Some(cluster) = &api.node.cluster {
        cluster.rebalance_among(only.as_ref()).await.map_err(Error::unavailable)?;
    }
    Ok(StatusCode::NO_CONTENT)
}
