//! What a node that has peers and no cluster should do, given what they say of themselves.
//!
//! Any peer that does not answer may be the last member of a cluster, so a majority is not enough to found a new one.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// Where a node's peers are to be found.
#[derive(Clone, Default)]
pub struct Discovery {
    /// Each as `HOST:PORT`.
    pub peers: Vec<String>,
    pub dns: Option<Dns>,
}

#[derive(Clone)]
pub struct Dns {
    /// `NAME:PORT`.
    pub name: String,
    /// So many nodes must answer before one founds a cluster, since a node that is down may have no address.
    pub target_size: usize,
}

impl Discovery {
    pub fn has_peers(&self) -> bool {
        !self.peers.is_empty() || self.dns.is_some()
    }
}

/// What a node says of itself to any other.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Introduction {
    pub name: String,
    /// Random for each process, so that a node knows itself under any address.
    pub process: u64,
    /// The newest version of the protocol that it offers.
    pub version: u32,
    pub ram: bool,
    /// Whether its app runs, or waits for its peers.
    pub running: bool,
    /// The cluster that its data belongs to, whether or not it is running.
    pub cluster: Option<u64>,
    /// The clusters that it knows to have been replaced by force.
    pub superseded: Vec<u64>,
    pub has_peers: bool,
    /// Only of a node without a cluster.
    pub has_data: bool,
    /// The process that it wants to found the cluster, once all its peers have answered.
    pub founder: Option<u64>,
}

#[derive(Default)]
pub struct Survey {
    /// The other nodes, each once, with an address of theirs.
    pub others: Vec<(String, Introduction)>,
    /// Why there may be more.
    pub gaps: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// At any of these addresses, of which there is one at least.
    Join(Vec<String>),
    Found,
    Wait(String),
}

fn names<'a>(nodes: impl IntoIterator<Item = &'a Introduction>) -> String {
    Vec::from_iter(nodes.into_iter().map(|node| format!("'{}'", node.name))).join(", ")
}

impl Survey {
    fn nodes(&self) -> impl Iterator<Item = &Introduction> + Clone {
        self.others.iter().map(|(_, node)| node)
    }

    /// `None` too if that cluster has been replaced by force.
    fn cluster_of(&self, node: &Introduction) -> Option<u64> {
        node.cluster.filter(|cluster| self.nodes().all(|other| !other.superseded.contains(cluster)))
    }

    /// Also returns the process that is to found the cluster, if one is.
    pub fn next_step(&self, own: &Introduction) -> (Step, Option<u64>) {
        if self.nodes().any(|node| node.cluster.is_some()) {
            return (self.join_members(), None);
        }
        let founder = match self.founder(own) {
            Ok(founder) => founder,
            Err(reason) => return (Step::Wait(reason), None),
        };
        // Lists of peers may differ, and then two nodes could each take itself for the founder.
        let unsure = Vec::from_iter(self.nodes().filter(|node| node.has_peers && node.founder != Some(own.process)));
        let step = match self.others.iter().find(|(_, node)| node.process == founder.process) {
            Some((address, node)) if !node.has_peers => Step::Join(vec![address.clone()]),
            Some(_) => Step::Wait(format!("'{}' is to found the cluster", founder.name)),
            None if unsure.is_empty() => Step::Found,
            None => Step::Wait(format!("this node is to found the cluster, once that is agreed by {}", names(unsure))),
        };
        (step, Some(founder.process))
    }

    fn join_members(&self) -> Step {
        let members = self.others.iter().filter(|(_, node)| self.cluster_of(node).is_some());
        let running = Vec::from_iter(members.clone().filter(|(_, node)| node.running).map(|(at, _)| at.clone()));
        let listed = names(members.clone().map(|(_, node)| node));
        match BTreeSet::from_iter(members.map(|(_, node)| node.cluster)).len() {
            0 => {
                Step::Wait("the peers' cluster has been replaced by force, and no member of the new one answers".into())
            }
            1 if running.is_empty() => Step::Wait(format!("a cluster exists, but the app is stopped on {listed}")),
            1 => Step::Join(running),
            _ => Step::Wait(format!("the peers {listed} are not all in the same cluster")),
        }
    }

    /// A node with data comes first, since the others give theirs up. Then one that will join nobody, and then one whose
    /// version all have.
    fn founder<'a>(&'a self, own: &'a Introduction) -> Result<&'a Introduction, String> {
        if !self.gaps.is_empty() {
            return Err(self.gaps.join("; "));
        }
        let (all, mut seen) = (self.nodes().chain([own]), BTreeSet::new());
        if let Some(twin) = all.clone().find(|node| !seen.insert(&node.name)) {
            return Err(format!("two nodes are named '{}'; give each its own --node-name", twin.name));
        }
        let used = Vec::from_iter(all.clone().filter(|node| node.has_data));
        if used.len() > 1 {
            return Err(format!("{} each have data of their own; run stop_app and reset on all but one", names(used)));
        }
        let best =
            all.filter(|node| !node.ram).min_by_key(|node| (!node.has_data, node.has_peers, node.version, &node.name));
        best.ok_or_else(|| "all nodes are to be RAM nodes, and the first member must be a disc node".into())
    }

    /// The nodes that serve clients apart from this member's cluster, with their addresses.
    pub fn apart_from(&self, own: &Introduction) -> Vec<(String, String)> {
        let is_apart = |node: &Introduction| match node.cluster {
            Some(cluster) => node.cluster != own.cluster && !own.superseded.contains(&cluster),
            None => !node.has_peers,
        };
        let apart = self.others.iter().filter(|(_, node)| node.running && is_apart(node));
        apart.map(|(address, node)| (node.name.clone(), address.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A name of one letter, and then words for how it differs from an empty node that wants `b` as the founder.
    fn node(text: &str) -> Introduction {
        let has = |word| text.split(' ').skip(1).any(|one| one == word);
        Introduction {
            name: text[..1].into(),
            process: u64::from(text.as_bytes()[0]) + 256 * u64::from(has("twin")),
            version: if has("old") { 5 } else { 6 },
            ram: has("ram"),
            running: !has("stopped"),
            cluster: has("member").then_some(1).or(has("foreign").then_some(2)).or(has("forced").then_some(3)),
            superseded: Vec::from_iter(has("forced").then_some(1)),
            has_peers: !has("alone"),
            has_data: has("data"),
            founder: (!has("unsure")).then_some(b'b'.into()),
        }
    }

    #[test]
    fn a_node_founds_a_cluster_only_when_it_knows_that_none_exists() {
        for (own, others, expected) in [
            ("b", &["c", "d"][..], "Found"),
            ("b", &[], "Found"),
            ("b", &["c", "silent"], "no answer"),
            ("b", &["c", "d unsure"], "agreed by 'd'"),
            ("b", &["a", "c"], "'a' is to found"),
            ("b", &["a ram", "c"], "Found"),
            ("b ram", &[], "must be a disc node"),
            ("b", &["c old"], "'c' is to found"),
            ("b data", &["a"], "Found"),
            ("b", &["c data"], "'c' is to found"),
            ("b data", &["c data"], "'c', 'b' each have data"),
            ("b", &["c alone"], r#"Join(["c"])"#),
            ("b", &["b twin"], "two nodes are named 'b'"),
            ("b", &["c member", "d member stopped", "silent"], r#"Join(["c"])"#),
            ("b", &["c member stopped", "d"], "the app is stopped on 'c'"),
            ("b", &["c member", "d foreign"], "not all in the same cluster"),
            ("b", &["c member", "d forced"], r#"Join(["d"])"#),
        ] {
            let (silent, answering): (Vec<&str>, Vec<_>) = others.iter().partition(|&&text| text == "silent");
            let survey = Survey {
                others: answering.iter().map(|text| (text[..1].into(), node(text))).collect(),
                gaps: silent.iter().map(|_| "no answer".into()).collect(),
            };
            let step = format!("{:?}", survey.next_step(&node(own)).0);
            assert!(step.contains(expected), "{own} among {others:?}: {step}");
        }
    }
}
