//! `/api/health/checks`. While the app is stopped, every one of them answers 503.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Api, Error, Others, Routes, Scope, State, Who, placement};
use crate::broker::Queue;
use crate::cluster::{self, GroupView, QueueView};
use crate::transport::Intake;

/// These hold for any node whose app is running.
const IMPLIED: [&str; 3] = ["virtual-hosts", "metadata-store/initialized", "metadata-store/initialized/with-data"];

pub fn routes() -> Routes {
    const LEADERLESS: &str = "/api/health/checks/quorum-queues-without-elected-leaders";
    let checks = Routes::new()
        .get("/api/health/checks/alarms", Who::Management, alarms)
        .get("/api/health/checks/local-alarms", Who::Management, async |api| alarms_beside(api, Vec::new()).await)
        .get("/api/health/checks/node-is-quorum-critical", Who::Management, quorum_critical)
        .get(&format!("{LEADERLESS}/all-vhosts"), Who::Management, leaderless)
        .get(&format!("{LEADERLESS}/vhost/{{vhost}}"), Who::Management, leaderless)
        // These four are for load balancers, which have no login.
        .get("/api/health/checks/below-node-connection-limit", Who::Anyone, below_limit)
        .get("/api/health/checks/ready-to-serve-clients", Who::Anyone, ready)
        .get("/api/health/checks/is-in-service", Who::Anyone, in_service)
        .get("/api/health/checks/reached-target-cluster-size", Who::Anyone, reached_target_size)
        .get("/api/health/checks/port-listener/{port}", Who::Management, port_listener)
        .get("/api/health/checks/protocol-listener/{protocols}", Who::Management, protocol_listener)
        .get("/api/health/checks/certificate-expiration/{count}/{unit}", Who::Management, certificate)
        .get("/api/healthchecks/node", Who::Management, running)
        .get("/api/aliveness-test/{vhost}", Who::Management, running);
    IMPLIED.iter().fold(checks, |all, name| all.get(&format!("/api/health/checks/{name}"), Who::Management, running))
}

type Health = (StatusCode, Json<Value>);

fn health(failure: Option<&str>, mut details: Value) -> Health {
    details["status"] = if failure.is_some() { "failed" } else { "ok" }.into();
    let Some(reason) = failure else { return (StatusCode::OK, Json(details)) };
    details["reason"] = reason.into();
    (StatusCode::SERVICE_UNAVAILABLE, Json(details))
}

/// The scope makes sure of the vhost, if the path names one.
async fn running(_: Scope) -> Health {
    health(None, json!({}))
}

async fn alarms(api: State, others: Others) -> Result<Health, Error> {
    alarms_beside(api, others.ask_even_if_failing("/api/health/checks/local-alarms").await).await
}

/// `theirs` are the other nodes' answers.
async fn alarms_beside(api: State, theirs: Vec<Value>) -> Result<Health, Error> {
    let broker = api.broker.clone();
    let resources = tokio::task::spawn_blocking(move || broker.resources()).await.map_err(Error::internal)?;
    let own = json!({
        "alarms": super::node::alarms::describe(&resources, api.name()),
        "reason": format!("publishers are blocked: {}", resources.alarms),
    });
    let raised = [&own].into_iter().chain(&theirs).filter(|health| !health["alarms"][0].is_null());
    let all = Vec::from_iter(raised.clone().filter_map(|health| health["alarms"].as_array()).flatten());
    Ok(match raised.clone().next() {
        Some(first) => health(first["reason"].as_str(), json!({"alarms": all})),
        None => health(None, json!({})),
    })
}

/// Fails if stopping this node would take the majority from the definitions or from a queue that has other replicas.
async fn quorum_critical(api: State, scope: Scope) -> Health {
    let Some(cluster) = api.cluster().and_then(|cluster| cluster.view()) else { return health(None, json!({})) };
    let is_critical = |group: &GroupView| group.replicas.len() > 1 && group.depends_on(api.name());
    if !cluster.groups_in_use().any(|group| is_critical(group)) {
        return health(None, json!({}));
    }
    let details =
        json!({"queues": replicated(&cluster, &scope, is_critical), "definitions": is_critical(&cluster.definitions)});
    health(Some("stopping this node would leave queues or the definitions without a majority"), details)
}

async fn leaderless(api: State, scope: Scope) -> Health {
    let cluster = api.cluster().and_then(|cluster| cluster.view());
    let is_stuck = |group: &GroupView| placement::state(group) != placement::RUNNING;
    match cluster.map(|cluster| replicated(&cluster, &scope, is_stuck)).filter(|queues| !queues.is_empty()) {
        Some(queues) => {
            health(Some("some replicated queues have no leader with a majority"), json!({"queues": queues}))
        }
        None => health(None, json!({})),
    }
}

/// Of the queues that the caller may observe, those whose group is `wanted`.
fn replicated(cluster: &cluster::View, scope: &Scope, wanted: impl Fn(&GroupView) -> bool) -> Vec<Value> {
    let mut queues = Vec::from_iter(scope.observed_vhosts().iter().flat_map(|vhost| vhost.queues()));
    queues.retain(|queue| matches!(cluster.of(queue), Some(QueueView::Replicated(group)) if wanted(group)));
    let describe = |queue: &Arc<Queue>| {
        let (name, readable) = (&queue.spec.name, queue.resource().to_string());
        json!({"name": name, "virtual_host": queue.vhost, "type": queue.kind.name(), "readable_name": readable})
    };
    queues.iter().map(describe).collect()
}

fn is_drained(api: &Api) -> Option<&'static str> {
    let is_suspended = *api.node.intake.lock() == Intake::Suspended;
    api.is_under_maintenance()
        .then_some("the node is drained")
        .or(is_suspended.then_some("the listeners are suspended"))
}

fn is_full(api: &Api) -> Option<&'static str> {
    let is_full = api.connections.all().len() >= api.node.connection_max.unwrap_or(usize::MAX);
    is_full.then_some("the node's connection limit is reached")
}

fn is_stopped(api: &Api) -> Option<&'static str> {
    is_waiting(api).or((!api.node.is_running()).then_some("the app is stopped"))
}

/// Without the reason, which names other nodes.
fn is_waiting(api: &Api) -> Option<&'static str> {
    api.waiting().map(|_| "the node is waiting for its peers")
}

async fn in_service(api: State) -> Health {
    health(is_stopped(&api).or_else(|| is_drained(&api)), json!({}))
}

async fn below_limit(api: State) -> Health {
    health(is_stopped(&api).or_else(|| is_full(&api)), json!({}))
}

async fn ready(api: State) -> Health {
    let listens = api.node.listeners.borrow().as_ref().is_some_and(|all| !all.is_empty());
    health(
        if listens {
            is_full(&api).or_else(|| is_drained(&api))
        } else {
            is_waiting(&api).or(Some("no listener for clients"))
        },
        json!({}),
    )
}

async fn reached_target_size(api: State) -> Health {
    let cluster = api.cluster().and_then(|cluster| cluster.outline());
    let online = cluster.map_or(1, |cluster| cluster.nodes.iter().filter(|node| node.running).count());
    let target = api.node.target_cluster_size.unwrap_or(1);
    if online >= target {
        return health(is_stopped(&api), json!({}));
    }
    let reason = format!("target cluster size not reached: {online} of {target} nodes are online");
    health(Some(&reason), json!({"online": online, "target": target}))
}

const NO_LISTENER: Option<&str> = Some("No active listener");

async fn port_listener(api: State, Path(port): Path<u16>) -> Health {
    let ports = Vec::from_iter(api.node.all_listeners().iter().map(|listener| listener.address.port()));
    match ports.contains(&port) {
        true => health(None, json!({"port": port})),
        false => health(NO_LISTENER, json!({"missing": port, "ports": ports})),
    }
}

/// Takes the other spellings that RabbitMQ does.
fn protocol(name: &str) -> String {
    match name.to_ascii_lowercase().as_str() {
        "amqp091" | "amqp0-9-1" | "amqp0.9.1" => "amqp",
        "amqps" | "amqp/tls" => "amqp/ssl",
        "management" | "ui" => "http",
        "prometheus" => "http/prometheus",
        other => other,
    }
    .into()
}

async fn protocol_listener(api: State, Path(wanted): Path<String>) -> Health {
    let protocols = Vec::from_iter(api.node.all_listeners().iter().map(|listener| listener.protocol));
    let missing = Vec::from_iter(wanted.split(',').map(protocol).filter(|name| !protocols.contains(&name.as_str())));
    match missing.is_empty() {
        true => health(None, json!({"protocols": protocols})),
        false => health(NO_LISTENER, json!({"missing": missing, "protocols": protocols})),
    }
}

/// In days.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Unit {
    Days = 1,
    Weeks = 7,
    Months = 30,
    Years = 365,
}

async fn certificate(api: State, Path((count, unit)): Path<(u32, Unit)>) -> Health {
    let period = Duration::from_secs(u64::from(count) * unit as u64 * 24 * 60 * 60);
    let left = api.node.tls.as_ref().map(|tls| tls.expires().duration_since(SystemTime::now()).unwrap_or_default());
    health(left.filter(|&left| left <= period).map(|_| "the node's certificate expires by then"), json!({}))
}
