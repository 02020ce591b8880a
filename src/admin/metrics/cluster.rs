//! The cluster, as this node sees it. A lone node has none of these.

use std::fmt;
use std::sync::Arc;

use super::page::{Labels, Metric, Page, age, gauge};
use super::scrape::Scrape;
use crate::cluster::{GroupView, LogFigures, NodeView, View};

pub fn all(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    const NODES: &[Metric<Vec<NodeView>>] = &[
        gauge("cluster_nodes", "Members of the cluster", |nodes| nodes.len() as u64),
        gauge("cluster_nodes_reachable", "Members that this node reaches, itself included", |nodes| {
            nodes.iter().filter(|node| node.running).count() as u64
        }),
        gauge("unreachable_cluster_peers_count", "Members that this node does not reach", |nodes| {
            nodes.iter().filter(|node| !node.running).count() as u64
        }),
    ];
    const DRAINED: Metric<bool> = gauge("node_drained", "1 from drain until revive", |&drained| drained.into());
    let Some(view) = scrape.api.cluster().and_then(|cluster| cluster.outline()) else { return Ok(()) };
    page.one(NODES, &view.nodes)?;
    page.one(&[DRAINED], &view.node(scrape.api.name()).is_some_and(|node| node.drained))?;
    groups(&view, scrape.api.name(), page)?;
    logs(scrape.api.cluster().map(|cluster| cluster.log_figures()).unwrap_or_default(), page)
}

/// What RabbitMQ's Raft dashboard reads.
fn logs(all: Vec<LogFigures>, page: &mut Page<'_>) -> fmt::Result {
    const INDEXES: &[Metric<LogFigures>] = &[
        gauge("raft_last_written_index", "Entries that this node's log has taken", |log| log.written),
        gauge("raft_commit_index", "Entries that this node knows to be committed", |log| log.committed),
        gauge("raft_last_applied", "Entries that this node has applied", |log| log.applied),
        gauge("raft_snapshot_index", "Entries that this node's log has dropped", |log| log.purged),
    ];
    const LATENCY: Metric<u64> =
        age("raft_commit_latency_seconds", "How long this node's last proposal took to commit", |millis| *millis);
    let all = Vec::from_iter(all.into_iter().map(|log| (Labels::from([("group", log.group.to_string())]), log)));
    page.each(INDEXES, &all)?;
    let latencies = all.into_iter().filter_map(|(labels, log)| Some((labels, log.commit_latency?.as_millis() as u64)));
    page.each(&[LATENCY], &Vec::from_iter(latencies))
}

/// A group, and whether this node leads it.
type LocalGroup = (Arc<GroupView>, bool);

fn groups(view: &View, own: &str, page: &mut Page<'_>) -> fmt::Result {
    const GROUPS: &[Metric<LocalGroup>] = &[
        gauge("raft_leader", "1 if this node leads the group", |&(_, leads)| leads.into()),
        gauge("raft_has_leader", "1 if the group has a leader and a majority in reach", |(group, _)| {
            (group.leader.is_some() && group.has_majority()).into()
        }),
        gauge("raft_queues", "Queues in the group", |(group, _)| group.queues as u64),
    ];
    const TERM: Metric<u64> = gauge("raft_term", "The term of the group's leader", |&term| term);
    const LAG: Metric<u64> = gauge("raft_replica_lag_entries", "Log entries that a replica lacks", |&lag| lag);
    let labels = |group: &GroupView| Labels::from([("group", group.id.to_string())]);
    let leads = |group: &GroupView| group.leader.as_deref() == Some(own);
    let held = Vec::from_iter(view.groups_in_use().filter(|group| group.replica(own).is_some()));
    page.each(GROUPS, &Vec::from_iter(held.iter().map(|&group| (labels(group), (group.clone(), leads(group))))))?;
    page.each(&[TERM], &Vec::from_iter(held.iter().filter_map(|group| Some((labels(group), group.term?)))))?;
    // From the leader alone, so that each replica has one series in the cluster.
    let lags = held.iter().filter(|group| leads(group)).flat_map(|group| {
        let of = move |node: &String| [labels(group), vec![("replica", node.clone())]].concat();
        group.replicas.iter().filter_map(move |replica| Some((of(&replica.node), replica.lag?)))
    });
    page.each(&[LAG], &Vec::from_iter(lags))
}
