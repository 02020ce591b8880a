//! The nodes, the groups of replicas, and where each queue is placed. Every node comes to the same layout by applying the
//! same commands, so nothing here may depend on the node, the time or the order of a hash table.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::proxy::PlacementId;
use super::version;
use crate::broker::Replicas;
use crate::events::Actor;

/// Random. A node that has lost what it promised to keep takes a new one.
pub type NodeId = u64;
pub type GroupId = u64;

/// The group that holds the definitions and this layout. Every node is in it.
pub const DEFINITIONS: GroupId = 0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub id: NodeId,
    /// The id that it joined with, which tells it from a node that has replaced it.
    pub first_id: NodeId,
    pub address: String,
    pub ram: bool,
    pub drained: bool,
    /// It has been admitted, but has not announced its start. If it never hears of that, it asks again.
    #[serde(default)]
    pub is_joining: bool,
    /// The newest version of the protocol that it offered at its last start.
    #[serde(default = "version::unrecorded")]
    pub version: u32,
}

/// The queues that want the same replicas and the same leader share a group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub replicas: Replicas,
    /// The names of its nodes, in the order in which they are preferred as the leader.
    pub members: Vec<String>,
    /// The nodes that may start its log.
    pub founders: Vec<Node>,
    /// Whether a member has been forgotten. If most were, the group will never have a leader again.
    #[serde(rename = "bereft")]
    pub has_lost_member: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub cluster: u64,
    /// In the order of their joining.
    pub nodes: Vec<Node>,
    pub groups: BTreeMap<GroupId, Group>,
    /// The last number that was given to a group or a placement.
    pub last_number: u64,
    /// Of the protocol between nodes. It never falls.
    #[serde(default = "version::unrecorded")]
    pub version: u32,
    /// The clusters that this one has replaced by force.
    #[serde(default)]
    pub superseded: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Site {
    Node(String),
    Group(GroupId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    /// Its first placement id, which tells it from any other queue that has had its name.
    #[serde(rename = "born")]
    pub creation_id: PlacementId,
    /// The incarnation of the node that it was declared on. A transient queue ends with that incarnation.
    #[serde(rename = "run")]
    pub incarnation: u64,
    #[serde(rename = "seat")]
    pub placement_id: PlacementId,
    pub site: Site,
    pub moving: Option<Move>,
    /// The node that is to lead it, until it has moved to a group of that one.
    pub bound_for: Option<String>,
    /// Set while a [conditional deletion](super::deletion) is being decided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletion_mark: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<RestoreMark>,
    /// Counts the times that a restore has had every node drop its copy.
    #[serde(default)]
    pub generation: u64,
}

/// Keeps a queue from being served while a [restore](super::restore) holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RestoreMark {
    pub id: u64,
    /// The node that the restore goes through.
    pub node: String,
    /// Whether the queue is known to hold nothing from a client.
    pub is_filling: bool,
}

impl Placement {
    pub fn new(placement_id: PlacementId, site: Site, incarnation: u64) -> Self {
        Self {
            creation_id: placement_id,
            incarnation,
            placement_id,
            site,
            moving: None,
            bound_for: None,
            deletion_mark: None,
            restore: None,
            generation: 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    #[serde(rename = "seat")]
    pub placement_id: PlacementId,
    pub group: GroupId,
    /// The incarnation or leader epoch that copies it. No other may serve the queue without first starting the move again.
    pub by: u64,
}

/// How the cluster looked to the node that asked for a place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub name: String,
    #[serde(rename = "run")]
    pub incarnation: u64,
    pub unreachable: Vec<String>,
    pub leaderless: Vec<GroupId>,
    /// For whom it asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub actor: Option<Arc<Actor>>,
}

impl Layout {
    pub fn new(cluster: u64, first: Node) -> Self {
        let (version, groups, superseded) = (first.version, BTreeMap::new(), Vec::new());
        Self { cluster, nodes: vec![first], groups, last_number: 0, version, superseded }
    }

    /// Makes this the layout of another cluster, in which `survivor` is the only member of every group.
    pub fn replace_with(&mut self, cluster: u64, survivor: Node) {
        self.superseded.push(std::mem::replace(&mut self.cluster, cluster));
        for group in self.groups.values_mut() {
            group.members = vec![survivor.name.clone()];
            group.founders = vec![survivor.clone()];
            group.has_lost_member = false;
        }
        self.nodes = vec![survivor];
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name == name)
    }

    pub fn disc_nodes(&self) -> impl Iterator<Item = &Node> + Clone {
        self.nodes.iter().filter(|node| !node.ram)
    }

    pub fn members(&self, group: GroupId) -> Vec<&Node> {
        match self.groups.get(&group) {
            Some(group) => group.members.iter().filter_map(|name| self.node(name)).collect(),
            None => self.nodes.iter().filter(|_| group == DEFINITIONS).collect(),
        }
    }

    pub fn is_member(&self, group: GroupId, name: &str) -> bool {
        self.groups.get(&group).is_some_and(|group| group.members.iter().any(|member| member == name))
    }

    pub fn new_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// A node with a known name takes that node's place.
    pub fn join(&mut self, node: Node) -> Result<(), String> {
        version::check(&node.name, node.version, self.version)?;
        match self.nodes.iter_mut().find(|known| known.name == node.name) {
            Some(known) if known.ram != node.ram => {
                return Err(format!("'{}' is a member of the other kind; forget it first", node.name));
            }
            Some(known) => *known = node,
            None => self.nodes.push(node),
        }
        self.fill_groups();
        Ok(())
    }

    /// Returns the groups that it was the last of, which are gone.
    pub fn forget(&mut self, name: &str) -> Result<Vec<GroupId>, String> {
        self.node(name).ok_or_else(|| format!("'{name}' is not a member of the cluster"))?;
        if self.disc_nodes().all(|node| node.name == name) {
            return Err(format!("'{name}' is the only disc node, and at least one must remain"));
        }
        self.nodes.retain(|node| node.name != name);
        for group in self.groups.values_mut() {
            group.has_lost_member |= group.members.extract_if(.., |member| member == name).count() > 0;
        }
        let gone = self.groups.extract_if(.., |_, group| group.members.is_empty()).map(|(id, _)| id).collect();
        self.fill_groups();
        Ok(gone)
    }

    /// The newest that all members offer.
    pub fn common_version(&self) -> u32 {
        self.nodes.iter().map(|node| node.version).min().unwrap_or(self.version)
    }

    fn fill_groups(&mut self) {
        let mut groups = std::mem::take(&mut self.groups);
        groups.values_mut().for_each(|group| self.fill(group, &[]));
        self.groups = groups;
    }

    /// Adds the nodes that follow its first member, as many as it wants, and those that are known to run first.
    fn fill(&self, Group { replicas, members, .. }: &mut Group, unreachable: &[String]) {
        let first = self.disc_nodes().position(|node| Some(&node.name) == members.first()).unwrap_or(0);
        let ring = self.disc_nodes().cycle().skip(first).take(self.disc_nodes().count());
        let mut others = Vec::from_iter(ring.filter(|node| !members.contains(&node.name)));
        others.sort_by_key(|node| (unreachable.contains(&node.name), node.is_joining));
        match replicas {
            Replicas::All => {}
            Replicas::Count(count) => others.truncate((*count as usize).saturating_sub(members.len())),
            Replicas::Nodes(names) => others.retain(|node| names.contains(&node.name)),
        }
        members.extend(others.into_iter().map(|node| node.name.clone()));
    }

    /// The disc node that leads the fewest queues, or else `origin`. `load` says how many a group has.
    pub fn choose_node(&self, origin: &Origin, among: Option<&[String]>, load: impl Fn(GroupId) -> usize) -> String {
        let led = |name| {
            self.groups
                .iter()
                .filter(|(_, group)| group.members.first() == Some(name))
                .map(|(&id, _)| load(id))
                .sum::<usize>()
        };
        let best = self.disc_nodes().min_by_key(|Node { name, drained, is_joining, .. }| {
            let unwanted = among.is_some_and(|names| !names.contains(name));
            (unwanted, *is_joining || origin.unreachable.contains(name), *drained, led(name), *name != origin.name)
        });
        best.unwrap_or(&self.nodes[0]).name.clone()
    }

    pub fn choose_group(&mut self, replicas: Replicas, origin: &Origin, load: impl Fn(GroupId) -> usize) -> GroupId {
        let among = if let Replicas::Nodes(names) = &replicas { Some(&names[..]) } else { None };
        let leader = self.choose_node(origin, among, load);
        let mut group = Group { replicas, members: vec![leader], founders: Vec::new(), has_lost_member: false };
        self.fill(&mut group, &origin.unreachable);
        let has_majority = |group: &Group| {
            2 * group.members.iter().filter(|name| !origin.unreachable.contains(name)).count() > group.members.len()
        };
        let suits = |(id, old): &(&GroupId, &Group)| {
            let is_stuck = !has_majority(old) || old.has_lost_member && origin.leaderless.contains(id);
            (&old.replicas, old.members.first()) == (&group.replicas, group.members.first())
                && !(is_stuck && has_majority(&group))
        };
        if let Some((&id, _)) = self.groups.iter().find(suits) {
            return id;
        }
        let id = self.new_number();
        group.founders = group.members.iter().filter_map(|name| self.node(name)).cloned().collect();
        // A group whose first voters never come to run could not elect a leader to replace them. So a node that is
        // still joining is one of them only if the others have no majority in reach.
        let joined = Vec::from_iter(group.founders.iter().filter(|node| !node.is_joining).cloned());
        if 2 * joined.iter().filter(|node| !origin.unreachable.contains(&node.name)).count() > joined.len() {
            group.founders = joined;
        }
        self.groups.insert(id, group);
        id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(name: char) -> Node {
        let id = name as u64;
        Node {
            name: name.into(),
            id,
            first_id: id,
            address: String::new(),
            ram: name.is_uppercase(),
            drained: false,
            is_joining: false,
            version: 5,
        }
    }

    fn layout(names: &str) -> Layout {
        Layout { nodes: names.chars().map(node).collect(), ..Layout::new(1, node('a')) }
    }

    fn from(name: &str, unreachable: &str) -> Origin {
        Origin {
            name: name.into(),
            incarnation: 0,
            unreachable: unreachable.chars().map(Into::into).collect(),
            leaderless: Vec::new(),
            actor: None,
        }
    }

    #[test]
    fn a_new_group_starts_at_the_origin_and_avoids_nodes_that_are_down() {
        for (case, nodes, replicas, origin, expected) in [
            ("three of five", "abcde", Replicas::Count(3), from("d", ""), "dea"),
            ("fewer than wanted", "ab", Replicas::Count(3), from("b", ""), "ba"),
            ("around the dead", "abcde", Replicas::Count(3), from("a", "bc"), "ade"),
            ("not on a RAM node", "aBc", Replicas::All, from("B", ""), "ac"),
            ("named", "abc", Replicas::Nodes(vec!["b".into(), "c".into(), "z".into()]), from("a", ""), "bc"),
        ] {
            let mut layout = layout(nodes);
            let group = layout.choose_group(replicas, &origin, |_| 0);
            assert_eq!(layout.groups[&group].members.concat(), expected, "{case}");
        }
    }

    #[test]
    fn a_new_group_is_founded_by_nodes_that_can_elect_a_leader() {
        for (case, nodes, joining, origin, expected) in [
            ("one that is joining comes last", "abcd", "b", from("a", ""), "acd"),
            ("and is no founder", "abc", "b", from("a", ""), "ac"),
            ("a dead one comes after it", "abcd", "b", from("a", "c"), "ad"),
            ("it is needed beside a dead one", "abc", "b", from("a", "c"), "abc"),
        ] {
            let mut layout = layout(nodes);
            layout.nodes.iter_mut().for_each(|node| node.is_joining = node.name == joining);
            let group = layout.choose_group(Replicas::Count(3), &origin, |_| 0);
            let founders = String::from_iter(layout.groups[&group].founders.iter().map(|node| &*node.name));
            assert_eq!(founders, expected, "{case}");
        }
    }

    #[test]
    fn a_group_without_a_majority_gets_no_new_queues() {
        let mut layout = layout("abcde");
        let choose = |layout: &mut Layout, origin: Origin| layout.choose_group(Replicas::Count(3), &origin, |_| 0);
        let first = choose(&mut layout, from("a", ""));
        assert_eq!(choose(&mut layout, from("a", "b")), first);
        assert_eq!(choose(&mut layout, Origin { leaderless: vec![first], ..from("a", "") }), first, "an election");
        let second = choose(&mut layout, from("a", "bc"));
        assert_eq!(layout.groups[&second].members.concat(), "ade");
        assert!(layout.forget("b").and(layout.forget("c")).is_ok());
        assert_eq!(choose(&mut layout, Origin { leaderless: vec![first], ..from("a", "") }), second);
    }

    #[test]
    fn many_queues_share_one_group_for_each_node() {
        let (mut layout, mut loads) = (layout("abc"), BTreeMap::new());
        for _ in 0..300 {
            let group =
                layout.choose_group(Replicas::Count(3), &from("a", ""), |id| loads.get(&id).copied().unwrap_or(0));
            *loads.entry(group).or_default() += 1;
        }
        assert_eq!(Vec::from_iter(loads.into_values()), [100; 3]);
    }

    #[test]
    fn a_member_may_go_back_to_any_version_that_the_cluster_has_not_left() {
        let mut layout = layout("abC");
        for (name, version) in [('a', 7), ('b', 6), ('b', 5), ('b', 6)] {
            layout.join(Node { version, ..node(name) }).unwrap();
            assert_eq!(layout.common_version(), 5);
        }
        layout.forget("C").unwrap();
        layout.version = layout.common_version();
        assert!(layout.join(node('b')).unwrap_err().contains("'b' offers at most 5"));
    }

    #[test]
    fn a_forgotten_node_is_replaced_where_there_is_another() {
        let mut layout = layout("abcdE");
        let [three, one] = [3, 1].map(|count| layout.choose_group(Replicas::Count(count), &from("a", ""), |_| 0));
        assert_eq!(layout.forget("a"), Ok(vec![one]));
        assert_eq!(layout.groups[&three].members.concat(), "bcd");
        assert!(layout.forget("b").and(layout.forget("c")).is_ok());
        assert!(layout.forget("d").unwrap_err().contains("only disc node"));
        layout.join(node('f')).unwrap();
        assert_eq!(layout.groups[&three].members.concat(), "df");
    }
}
