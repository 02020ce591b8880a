//! Where a queue is served, and how its replicas are doing.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Api, Object};
use crate::broker::{Freshness, Queue, QueueType};
use crate::cluster::{GroupView, QueueView, ReplicaView, View};

pub const RUNNING: &str = "running";

/// `cluster` is `None` on a lone node.
pub fn describe(api: &Api, cluster: Option<&View>, queue: &Queue, out: &mut Object<'_>) {
    match cluster.and_then(|cluster| Some((cluster, cluster.of(queue)?))) {
        Some((_, QueueView::Replicated(group))) => describe_group(group, out),
        Some((cluster, QueueView::Home(node))) => describe_home(queue, node, cluster.is_running(node), out),
        None => describe_home(queue, api.name(), true, out),
    }
}

/// A leader that has lost its majority knows its own figures, but another may have taken over.
pub fn freshness(cluster: Option<&View>, queue: &Queue) -> Freshness {
    match (queue.freshness(), cluster.and_then(|cluster| cluster.of(queue))) {
        (Freshness::Current, Some(QueueView::Replicated(group))) if !group.has_majority() => Freshness::Stale,
        (freshness, _) => freshness,
    }
}

/// Says so if a sum over these queues has figures that are stale, or lacks some that are unknown.
pub fn qualify_totals(cluster: Option<&View>, queues: &[Arc<Queue>], out: &mut Object<'_>) {
    let count = |wanted| queues.iter().filter(|queue| freshness(cluster, queue) == wanted).count();
    let Some((stale, unknown)) = cluster.map(|_| (count(Freshness::Stale), count(Freshness::Unknown))) else { return };
    if stale + unknown > 0 {
        out.extend(json!({"stale": true, "queues_stale": stale, "queues_unknown": unknown}));
    }
}

/// `None` on a lone node, and while a queue has no leader.
pub fn serving_node(api: &Api, queue: &Queue) -> Option<String> {
    match api.cluster()?.view()?.of(queue)? {
        QueueView::Replicated(group) => group.leader.clone(),
        QueueView::Home(node) => Some(node.into()),
    }
}

fn describe_home(queue: &Queue, node: &str, is_running: bool, out: &mut Object<'_>) {
    out.put("node", node);
    out.put("state", if is_running { RUNNING } else { "down" });
    if queue.kind != QueueType::Classic {
        out.put("leader", is_running.then_some(node));
        out.put("members", [node]);
        out.put("online", is_running.then_some(node).as_slice());
    }
}

pub fn describe_group(group: &GroupView, out: &mut Object<'_>) {
    let names = |wanted: fn(&&ReplicaView) -> bool| {
        Value::from_iter(group.replicas.iter().filter(wanted).map(|replica| replica.node.as_str()))
    };
    let replica = |one: &ReplicaView| {
        let ReplicaView { node, online, votes, lag, caught_up } = one;
        json!({"node": node, "online": online, "voter": votes, "lag": lag, "caught_up": caught_up})
    };
    // Strict clients want a node even while there is no leader.
    out.put("node", group.leader.as_ref().or(group.replicas.first().map(|replica| &replica.node)));
    out.put("state", state(group));
    out.put("leader", &group.leader);
    out.put_with("members", || names(|_| true));
    out.put_with("online", || names(|replica| replica.online));
    out.put("group", group.id);
    out.put("term", group.term);
    out.put_with("replicas", || Value::from_iter(group.replicas.iter().map(replica)));
}

/// In RabbitMQ's words. A group that is electing is down for that moment.
pub fn state(group: &GroupView) -> &'static str {
    match (group.has_majority(), &group.leader) {
        (true, Some(_)) => RUNNING,
        (false, _) if group.replicas.iter().any(|replica| replica.online) => "minority",
        _ => "down",
    }
}
