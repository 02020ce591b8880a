//! `/api/node`: the process itself, for which RabbitMQ's API has no routes.

pub mod alarms;
mod cluster;
mod lifecycle;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use serde_json::{Value, json};
use tokio::sync::watch;

pub use lifecycle::{Order, Orders, Refusal, give};

use super::{Api, Error, Part, Routes, State, Who};
use crate::protocol::amqp;
use crate::tls::Acceptor;

/// The process that the API is part of.
pub struct Node {
    pub started: Instant,
    pub data_dir: PathBuf,
    pub config_file: Option<PathBuf>,
    /// These serve even while the app is stopped.
    pub own_listeners: watch::Receiver<Vec<Listener>>,
    /// The app's, and `None` while it is stopped.
    pub listeners: watch::Receiver<Option<Vec<Listener>>>,
    pub orders: Orders,
    /// `None` without a listener for other nodes.
    pub cluster: Option<Arc<crate::cluster::Cluster>>,
    pub shovels: Arc<crate::ops::shovel::Shovels>,
    /// What AMQP clients are held to.
    pub amqp: amqp::Settings,
    pub connection_max: Option<usize>,
    pub tls: Option<Arc<Acceptor>>,
}

#[derive(Clone, Copy)]
pub struct Listener {
    pub protocol: &'static str,
    pub address: SocketAddr,
    pub tls: bool,
    /// The plugin that it comes and goes with.
    pub part: Option<Part>,
}

impl Listener {
    pub fn is_of(&self, parts: &[Part]) -> bool {
        self.part.is_some_and(|part| parts.contains(&part))
    }
}

impl Node {
    /// Whether the app is.
    pub(super) fn is_running(&self) -> bool {
        self.listeners.borrow().is_some()
    }

    pub(super) fn require_running(&self) -> Result<(), Error> {
        let stopped = "this command needs the app to be running; start it with `leveretctl start_app`";
        if self.is_running() { Ok(()) } else { Err(Error::wrong_state(stopped)) }
    }

    pub(super) fn all_listeners(&self) -> Vec<Listener> {
        self.listeners.borrow().iter().flatten().chain(&*self.own_listeners.borrow()).copied().collect()
    }
}

pub fn routes() -> Routes {
    Routes::new()
        .get("/api/node/status", Who::Administrator, async |api: State| Json(describe(&api)))
        .merge(lifecycle::routes())
        .merge(cluster::routes())
        .merge(alarms::routes())
}

/// The fields are those of `rabbitmqctl status --formatter json`.
fn describe(api: &Api) -> Value {
    let (node, vhosts) = (&api.node, api.broker.vhosts());
    let listeners = node.all_listeners().into_iter().map(|Listener { protocol, address, tls, .. }| {
        json!({"node": api.name(), "protocol": protocol, "interface": address.ip(), "port": address.port(), "tls": tls})
    });
    let resources = api.broker.resources();
    let mut status = json!({
        "name": api.name(),
        "cluster_name": api.broker.cluster_name(),
        "running": node.is_running(),
        "pid": std::process::id(),
        "uptime": node.started.elapsed().as_secs(),
        "product_name": env!("CARGO_PKG_NAME"),
        "product_version": env!("CARGO_PKG_VERSION"),
        "data_directory": node.data_dir.to_string_lossy(),
        "config_files": node.config_file.iter().map(|file| file.to_string_lossy()).collect::<Value>(),
        "alarms": alarms::describe(&resources, api.name()),
        "memory": {"total": {"rss": resources.memory_used}},
        "vm_memory_high_watermark_limit": resources.memory_limit,
        "disk_free": resources.disk_free,
        "disk_free_limit": resources.disk_free_limit,
        "totals": {
            "connection_count": api.connections.all().len(),
            "virtual_host_count": vhosts.len(),
            "queue_count": vhosts.iter().map(|vhost| vhost.queues().len()).sum::<usize>(),
        },
        "listeners": listeners.collect::<Value>(),
    });
    if let Some(cluster) = api.cluster().and_then(|cluster| cluster.outline()) {
        status["unreachable_nodes"] = super::nodes::out_of_reach(&cluster);
    }
    status
}
