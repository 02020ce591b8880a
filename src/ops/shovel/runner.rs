//! Which node of a cluster runs a shovel or a link.

use std::fmt::Display;
use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::broker::Broker;
use crate::cluster::NodeView;

/// How often a node that has any checks which nodes it can reach.
pub const REVIEW_EVERY: Duration = Duration::from_secs(1);

/// `nodes` is `None` unless this node takes part in a cluster.
pub fn runs_here(broker: &Broker, nodes: Option<&[NodeView]>, name: &dyn Display) -> bool {
    nodes.map_or_else(|| !broker.is_clustered(), |nodes| runner(name, nodes) == Some(&broker.node_name))
}

/// Nodes that can reach each other choose alike, and a node's coming or going moves only
/// its own share. Those that are cut off from most of the cluster leave it to the others.
fn runner<'a>(name: &dyn Display, nodes: &'a [NodeView]) -> Option<&'a String> {
    let reachable = nodes.iter().filter(|node| node.running);
    let rank = |node: &&NodeView| (!node.drained, Sha256::digest(format!("{name} {}", node.name)).to_vec());
    let enough = 2 * reachable.clone().count() >= nodes.len();
    reachable.max_by_key(rank).filter(|_| enough).map(|node| &node.name)
}
