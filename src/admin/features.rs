//! `/api/feature-flags` and `/api/deprecated-features`.
//!
//! RabbitMQ's flags keep a feature off until every node has it. leveret needs none, but clients and scripts ask for
//! them by name, so each of RabbitMQ's is listed: as enabled, unless it promises clients what leveret lacks.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use serde_json::{Value, json};

use super::{Error, Routes, View, Who};

const ENABLED: &[&str] = &[
    "classic_mirrored_queue_version",
    "classic_queue_type_delivery_support",
    "delete_ra_cluster_mqtt_node",
    "detailed_queues_endpoint",
    "direct_exchange_routing_v2",
    "drop_unroutable_metric",
    "empty_basic_get_metric",
    "feature_flags_v2",
    "implicit_default_bindings",
    "khepri_db",
    "listener_records_in_ets",
    "maintenance_mode_status",
    "message_containers",
    "message_containers_deaths_v2",
    "mqtt_v5",
    "quorum_queue",
    "quorum_queue_non_voters",
    "rabbit_mqtt_qos0_queue",
    "rabbitmq_4.0.0",
    "rabbitmq_4.1.0",
    "rabbitmq_4.2.0",
    "stream_filtering",
    "stream_queue",
    "stream_sac_coordinator_unblock_group",
    "stream_single_active_consumer",
    "stream_update_config_command",
    "tracking_records_in_ets",
    "user_limits",
    "virtual_host_metadata",
];

/// Each with what it stands for.
const UNAVAILABLE: &[(&str, &str)] = &[
    ("rabbit_exchange_type_local_random", "the exchange type x-local-random"),
    ("restart_streams", "restarting a stream"),
];

pub fn routes() -> Routes {
    let none = async || Json(json!([]));
    Routes::new()
        .get("/api/feature-flags", Who::Management, list)
        .put("/api/feature-flags/{name}/enable", Who::Administrator, enable)
        .get("/api/deprecated-features", Who::Management, none)
        .get("/api/deprecated-features/used", Who::Management, none)
}

fn describe(name: &str, state: &str, stability: &str, description: &str) -> Value {
    json!({
        "name": name,
        "desc": description,
        "doc_url": "",
        "state": state,
        "stability": stability,
        "require_level": "none",
        "experiment_level": "supported",
        "callbacks": [],
        "provided_by": "rabbit",
    })
}

async fn list(view: View) -> Result<Response, Error> {
    view.values(all).await
}

pub fn all() -> Vec<Value> {
    let enabled = ENABLED.iter().map(|name| describe(name, "enabled", "required", "Always on in leveret"));
    let unavailable = UNAVAILABLE
        .iter()
        .map(|(name, what)| describe(name, "unavailable", "stable", &format!("leveret lacks {what}")));
    let mut all = Vec::from_iter(enabled.chain(unavailable));
    all.sort_by(|a, b| a["name"].as_str().cmp(&b["name"].as_str()));
    all
}

async fn enable(Path(name): Path<String>) -> Result<StatusCode, Error> {
    if ENABLED.contains(&name.as_str()) {
        return Ok(StatusCode::NO_CONTENT);
    }
    Err(match UNAVAILABLE.iter().find(|(known, _)| *known == name) {
        Some((_, what)) => Error::bad_request(format_args!("'{name}' is unsupported: leveret lacks {what}")),
        None => Error::bad_request(format_args!("'{name}' is unsupported: there is no such feature flag")),
    })
}
