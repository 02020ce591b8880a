//! The cluster, as this node sees it. A lone node has none of these.

use std::fmt;
use std::sync::Arc;

use super::page::{Labels, Metric, Page, gauge};
use super::scrape::Scrape;
use crate::cluster::{GroupView, NodeView, View};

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
    groups(&view, scrape.api.name(), page)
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
