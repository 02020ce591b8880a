//! `/api/node`: the process itself, for which RabbitMQ's API has no routes.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Instant;

use axum::Json;
use axum::http::StatusCode;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Orders, State};

/// The process that the API is part of.
pub struct Node {
    pub name: String,
    pub started: Instant,
    pub data_dir: PathBuf,
    pub config_file: Option<PathBuf>,
    /// `None` while the app is stopped.
    pub listeners: watch::Receiver<Option<Vec<Listener>>>,
    pub orders: Orders,
}

pub struct Listener {
    pub protocol: &'static str,
    pub address: SocketAddr,
}

/// The fields are those of `rabbitmqctl status --formatter json`.
pub async fn status(api: State) -> Json<Value> {
    let (node, vhosts) = (&api.node, api.broker.vhosts());
    let app = node.listeners.borrow();
    let listeners = app.iter().flatten().map(|Listener { protocol, address }| {
        json!({"node": node.name, "protocol": protocol, "interface": address.ip(), "port": address.port()})
    });
    let resources = api.broker.resources();
    Json(json!({
        "name": node.name,
        "running": app.is_some(),
        "pid": std::process::id(),
        "uptime": node.started.elapsed().as_secs(),
        "product_name": env!("CARGO_PKG_NAME"),
        "product_version": env!("CARGO_PKG_VERSION"),
        "data_directory": node.data_dir.to_string_lossy(),
        "config_files": node.config_file.iter().map(|file| file.to_string_lossy()).collect::<Value>(),
        "alarms": super::alarms::describe(&resources, &node.name),
        "memory": {"total": {"rss": resources.memory_used}},
        "vm_memory_high_watermark_limit": resources.memory_limit,
        "disk_free": resources.disk_free,
        "disk_free_limit": resources.disk_free_limit,
        "totals": {
            "connection_count": api.broker.connections.all().len(),
            "virtual_host_count": vhosts.len(),
            "queue_count": vhosts.iter().map(|vhost| vhost.queues().len()).sum::<usize>(),
        },
        "listeners": listeners.collect::<Value>(),
    }))
}

pub async fn stop(api: State) -> StatusCode {
    api.stop.cancel();
    StatusCode::ACCEPTED
}
