//! `/api/node`: the process itself, for which RabbitMQ's API has no routes.

pub mod alarms;
mod cluster;
mod inspection;
mod intake;
mod lifecycle;

use axum::Json;
use rustix::process::{Resource, getrlimit};
use serde_json::{Value, json};

use super::{Api, Listener, Routes, State, Who, plugins};
use crate::protocol::amqp::RABBITMQ_VERSION;

pub fn routes() -> Routes {
    Routes::new()
        .get("/api/node/status", Who::Administrator, async |api: State| Json(describe(&api)))
        .merge(lifecycle::routes())
        .merge(cluster::routes())
        .merge(alarms::routes())
        .merge(inspection::routes())
        .merge(intake::routes())
}

/// The fields are those of `rabbitmqctl status --formatter json`.
fn describe(api: &Api) -> Value {
    let (node, vhosts) = (&api.node, api.broker.vhosts());
    let listeners = node.all_listeners().into_iter().map(|listener @ Listener { protocol, address, tls, .. }| {
        json!({
            "node": api.name(),
            "protocol": protocol,
            "interface": address.ip(),
            "port": address.port(),
            "tls": tls,
            "purpose": listener.purpose(),
        })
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
        "rabbitmq_version": RABBITMQ_VERSION,
        "os": rustix::system::uname().sysname().to_string_lossy(),
        "is_under_maintenance": api.is_under_maintenance(),
        "active_plugins": plugins::enabled(api),
        "log_files": node.log_file.iter().map(|file| file.to_string_lossy()).collect::<Value>(),
        "file_descriptors": {
            "total_used": std::fs::read_dir("/dev/fd").ok().map(Iterator::count),
            "total_limit": getrlimit(Resource::Nofile).current,
        },
        "certificate_expires": node.tls.as_ref().map(|tls| humantime::format_rfc3339_seconds(tls.expires()).to_string()),
        "data_directory": node.data_dir.to_string_lossy(),
        "config_files": node.config_files.iter().map(|file| file.to_string_lossy()).collect::<Value>(),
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
    if let Some(reason) = api.waiting() {
        status["waiting_for_peers"] = reason.into();
    }
    if let Some(cluster) = api.cluster().and_then(|cluster| cluster.outline()) {
        status["unreachable_nodes"] = super::nodes::out_of_reach(&cluster);
    }
    status
}
