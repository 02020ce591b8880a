//! Findings about nodes and replicas.

use super::finding::{Finding, Kind, Severity, counted};
use crate::broker::Queue;
use crate::cluster::{GroupView, NodeView, QueueView, View};

/// A replica that lacks more entries than this is behind. One that keeps up lacks a few.
const LAG: u64 = 256;

pub fn nodes(view: &View) -> impl Iterator<Item = Finding> {
    let stuck = (!view.definitions.has_majority()).then(|| {
        let summary = "This node reaches no majority of the disc nodes, so nothing can be declared or deleted here";
        let cause = lost_nodes(&view.definitions);
        Finding { cause, size: u64::MAX, ..Finding::new(Kind::NoMajority, Severity::Critical, summary.into(), RESTORE) }
    });
    stuck.into_iter().chain(view.nodes.iter().filter_map(|one| node(view, one))).chain(view.apart.iter().map(split))
}

fn split((name, address): &(String, String)) -> Finding {
    let summary = format!("The cluster is split: {name} at {address} serves clients apart from it");
    let remedy = "Move its messages here with migrate, then reset it and have it join. If it is meant to be apart, take it \
                  out of this cluster's peers and members.";
    Finding { node: Some(name.clone()), ..Finding::new(Kind::Split, Severity::Critical, summary, remedy) }
}

fn lost_nodes(group: &GroupView) -> Option<Kind> {
    group.replicas.iter().any(|replica| !replica.online).then_some(Kind::NodeDown)
}

/// A lost node is as grave as what follows from it. `all` are the findings so far.
pub fn weigh_lost_nodes(view: &View, all: &mut [Finding]) {
    let effects = all.iter().filter(|finding| finding.cause == Some(Kind::NodeDown));
    let Some(severity) = effects.map(|finding| finding.severity).min() else { return };
    for finding in all.iter_mut().filter(|finding| finding.kind == Kind::NodeDown) {
        finding.severity = severity;
        if !view.definitions.has_majority() {
            finding.remedy =
                "Start it, or mend the network. If a majority is gone for good, see force_new_cluster.".into();
        }
    }
}

const RESTORE: &str = "Start the nodes that are down, or mend the network between them.";

fn node(view: &View, node: &NodeView) -> Option<Finding> {
    let replicas = || view.groups.iter().filter(|group| group.queues > 0).filter_map(|group| group.replica(&node.name));
    // A few entries may hold many megabytes. Without a leader nobody knows.
    let lacks_much = replicas().any(|replica| replica.lag.is_some() && !replica.caught_up);
    let lag = view.lag_of(&node.name).filter(|&lag| lag > LAG || lacks_much);
    assess(node, lag, replicas().any(|replica| !replica.votes))
}

/// `lag` is `None` for a node that keeps up.
fn assess(NodeView { name, running, drained, .. }: &NodeView, lag: Option<u64>, is_learning: bool) -> Option<Finding> {
    let finding = if !running {
        let remedy = "Start it, or mend the network. If it is gone for good, replace it or run forget_cluster_node.";
        Finding::new(Kind::NodeDown, Severity::Warning, format!("Node {name} is out of reach"), remedy)
    } else if lag.is_some() || is_learning {
        let summary = match is_learning {
            true => format!("Node {name} is still copying its replicas, and has no vote for them yet"),
            false => format!("Node {name} is {} log entries behind a leader", lag.unwrap_or(0)),
        };
        let remedy = "Let it catch up before you stop another node. If it does not, look at its disk and its network.";
        Finding::new(Kind::Lagging, Severity::Warning, summary, remedy)
    } else if *drained {
        let remedy = "Restart it, or run `leveretctl revive` on it.";
        Finding::new(Kind::Drained, Severity::Notice, format!("Node {name} is drained"), remedy)
    } else {
        return None;
    };
    Some(Finding { node: Some(name.clone()), size: lag.unwrap_or(0), ..finding })
}

/// `None` if a node serves the queue.
pub fn unserved(view: &View, queue: &Queue) -> Option<Finding> {
    let finding = match view.of(queue)? {
        QueueView::Home(node) if view.is_running(node) => return None,
        QueueView::Replicated(group) if group.has_majority() && group.leader.is_some() => return None,
        QueueView::Home(node) => {
            let summary = format!("Its only node, {node}, is out of reach, so it refuses publishes");
            let remedy = "Start that node. A quorum queue, or one with an ha-mode policy, would have carried on.";
            let cause = view.node(node).map(|_| Kind::NodeDown);
            Finding { cause, ..Finding::new(Kind::NoHome, Severity::Critical, summary, remedy) }
        }
        QueueView::Replicated(group) if group.has_majority() => {
            let remedy = "An election takes about two seconds. If this lasts, read the nodes' logs.";
            Finding::new(Kind::NoMajority, Severity::Warning, "It has no leader".into(), remedy)
        }
        QueueView::Replicated(group) => {
            let (online, all) = (group.replicas.iter().filter(|replica| replica.online).count(), group.replicas.len());
            let summary = format!("No majority, with {online} of {} in reach", counted(all as u64, "replica"));
            Finding { cause: lost_nodes(group), ..Finding::new(Kind::NoMajority, Severity::Critical, summary, RESTORE) }
        }
    };
    Some(Finding { queue: Some(queue.spec.name.clone()), size: queue.counts().messages(), ..finding })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_found_lagging_while_it_has_no_vote_or_lacks_much() {
        let one = NodeView { name: "n".into(), address: String::new(), ram: false, drained: false, running: true };
        for (lag, is_learning, expected) in [
            (None, false, None),
            (Some(257), false, Some("Node n is 257 log entries behind a leader")),
            (None, true, Some("Node n is still copying its replicas, and has no vote for them yet")),
        ] {
            assert_eq!(assess(&one, lag, is_learning).map(|finding| finding.summary).as_deref(), expected);
        }
    }
}
