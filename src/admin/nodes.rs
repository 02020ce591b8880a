//! `/api/nodes`: the cluster as RabbitMQ's tools see it.

use axum::extract::Path;
use axum::response::Response;
use bytes::Bytes;
use rustix::process::{Resource, getrlimit};
use serde_json::{Value, json};

use super::http::{Columns, Figures};
use super::{Api, Error, Object, Others, Routes, State, View, Who, overview, plugins, traffic};
use crate::cluster::{self, NodeView};

/// The parts of an Erlang node's memory that strict clients ask for, and that leveret does not tell apart.
const UNUSED_PARTS: &str = "connection_readers connection_writers connection_channels connection_other \
    quorum_queue_procs quorum_queue_dlx_procs stream_queue_procs stream_queue_replica_reader_procs \
    stream_queue_coordinator_procs plugins metadata_store other_proc metrics mgmt_db mnesia quorum_ets \
    metadata_store_ets other_ets binary msg_index code atom allocated_unused reserved_unallocated";

pub fn routes() -> Routes {
    const MEMORY: &str = "/api/nodes/{node}/memory";
    Routes::new()
        .get("/api/nodes", Who::Monitoring, list)
        .get("/api/nodes/{node}", Who::Monitoring, show)
        .get(MEMORY, Who::Monitoring, async |api, name, others, view| show_memory(api, name, others, view, false).await)
        .get(&format!("{MEMORY}/relative"), Who::Monitoring, async |api, name, others, view| {
            show_memory(api, name, others, view, true).await
        })
}

async fn list(api: State, others: Others, view: View) -> Result<Response, Error> {
    let all = members(api, &others, view.figures()).await;
    view.values(all).await
}

async fn show(api: State, Path(name): Path<String>, others: Others, view: View) -> Result<Response, Error> {
    let all = members(api, &others, view.figures()).await;
    let all = tokio::task::spawn_blocking(all).await.map_err(Error::internal)?;
    let node = all.into_iter().find(|node| node["name"] == name);
    let node = node.ok_or_else(|| Error::not_found(format_args!("no node '{name}'")))?;
    view.show(|out| out.extend(node)).await
}

async fn show_memory(
    api: State,
    Path(name): Path<String>,
    others: Others,
    view: View,
    in_percent: bool,
) -> Result<Response, Error> {
    if name != api.name() {
        return others.forward_to(&name, Bytes::new()).await;
    }
    view.show(move |out| out.nest("memory", |out| describe_memory(&api, in_percent, out))).await
}

/// Asks the others, and returns the rest of the work, which reads files.
async fn members(api: State, others: &Others, figures: Figures) -> impl FnOnce() -> Vec<Value> + use<> {
    let theirs = others.ask_at(&format!("/api/nodes?disable_stats={}", figures != Figures::All)).await;
    let is_asked_alone = others.is_empty();
    move || {
        let mut own = Object::build(&Columns::All, figures, |out| describe(&api, out));
        let Some(cluster) = api.cluster().and_then(|cluster| cluster.outline()) else { return vec![own] };
        own["partitions"] = out_of_reach(&cluster);
        if is_asked_alone {
            return vec![own];
        }
        let answers = Vec::from_iter(theirs.iter().map(|list| &list[0]).chain([&own]));
        let member = |node: &NodeView| {
            let answer = answers.iter().find(|answer| answer["name"] == node.name).map_or(&Value::Null, |one| *one);
            Object::build(&Columns::All, figures, |out| {
                out.extend(answer.clone());
                describe_member(&cluster, node, out);
                out.put("partitions", partitions(&cluster, &answer["partitions"]));
            })
        };
        cluster.nodes.iter().map(member).collect()
    }
}

pub fn out_of_reach(cluster: &cluster::View) -> Value {
    cluster.nodes.iter().filter(|node| !node.running).map(|node| node.name.as_str()).collect()
}

/// Of the nodes that another cannot reach, those that are running all the same.
pub fn partitions<'a>(cluster: &cluster::View, unreachable: &'a Value) -> Vec<&'a str> {
    let names = unreachable.as_array().into_iter().flatten().filter_map(Value::as_str);
    names.filter(|name| cluster.is_running(name)).collect()
}

/// What is known of a node even while it is down.
fn describe_member(cluster: &cluster::View, node: &NodeView, out: &mut Object<'_>) {
    let NodeView { name, address, ram, drained, running } = node;
    let held = cluster.groups.iter().filter(|group| group.replica(name).is_some());
    let led = held.clone().filter(|group| group.leader.as_ref() == Some(name));
    out.extend(json!({
        "name": name,
        "type": if *ram { "ram" } else { "disc" },
        "running": running,
        "being_drained": drained,
        "cluster_address": address,
        "protocol_version": cluster.version,
        "offered_protocol_version": cluster.offered_versions.get(name),
        "leaders": led.map(|group| group.queues).sum::<usize>(),
        "replicas": held.map(|group| group.queues).sum::<usize>(),
        "lag": cluster.lag_of(name),
    }));
}

fn describe(api: &Api, out: &mut Object<'_>) {
    let (node, resources) = (&api.node, api.broker.resources());
    out.extend(json!({
        "name": api.name(),
        "type": "disc",
        "running": true,
        "being_drained": false,
        "partitions": [],
        "cluster_links": [],
        "enabled_plugins": plugins::enabled(api),
        "uptime": node.started.elapsed().as_millis() as u64,
        "os_pid": std::process::id().to_string(),
        "processors": std::thread::available_parallelism().ok(),
        "db_dir": node.data_dir.to_string_lossy(),
        "config_files": Vec::from_iter(node.config_files.iter().map(|file| file.to_string_lossy())),
        "mem_calculation_strategy": "rss",
        "mem_used": resources.memory_used,
        "mem_limit": resources.memory_limit,
        "mem_alarm": resources.alarms.memory,
        "disk_free": resources.disk_free,
        "disk_free_limit": resources.disk_free_limit,
        "disk_free_alarm": resources.alarms.disk,
        "fd_used": std::fs::read_dir("/dev/fd").ok().map(Iterator::count),
        "fd_total": getrlimit(Resource::Nofile).current,
        // Nagios's check of a node fails without these four. Threads stand for Erlang's processes.
        "sockets_used": api.connections.all().len() + node.all_listeners().len(),
        "sockets_total": getrlimit(Resource::Nofile).current,
        "proc_used": std::fs::read_dir("/proc/self/task").ok().map(Iterator::count),
        "proc_total": getrlimit(Resource::Nproc).current.or_else(threads_of_the_system),
    }));
    overview::versions(out);
    if out.has_stats() {
        traffic::churn(&api.broker.churn, out);
    }
}

/// How many it allows.
fn threads_of_the_system() -> Option<u64> {
    std::fs::read_to_string("/proc/sys/kernel/threads-max").ok()?.trim().parse().ok()
}

fn describe_memory(api: &Api, in_percent: bool, out: &mut Object<'_>) {
    let total = api.broker.resources().memory_used.unwrap_or_default();
    let queues = api.broker.vhosts().into_iter().flat_map(|vhost| vhost.queues());
    let messages: u64 = queues.map(|queue| queue.counts().memory as u64).sum();
    let shown = |bytes: u64| if in_percent { (100 * bytes).div_ceil(total.max(1)) } else { bytes };
    if in_percent {
        out.put("total", 100);
    } else {
        out.put("strategy", "rss");
        out.put("total", json!({"rss": total, "allocated": total, "erlang": total}));
    }
    out.put("queue_procs", shown(messages));
    out.put("other_system", shown(total.saturating_sub(messages)));
    UNUSED_PARTS.split(' ').for_each(|part| out.put(part, 0));
}
