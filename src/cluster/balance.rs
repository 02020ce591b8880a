//! Spreads the replicated queues over the nodes again, when an operator asks.
//!
//! First each group goes back to its preferred leader. Since queues share groups, that may not be enough: those that a
//! node has too many of are then given another leader, and [move](super::moves) to a group of that one.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout};

use super::command::Command;
use super::layout::{DEFINITIONS, GroupId, Layout, Node, Site};
use super::lifecycle::Cluster;
use super::member::{Member, State};
use super::net::{Call, PEER_TIMEOUT};
use super::placements::Placed;
use super::propose::MAJORITY_TIMEOUT;
use super::proxy::PlacementId;
use crate::broker::Replicas;

impl Cluster {
    /// Returns once the groups have their leaders, and the moves have been agreed. Those go on by themselves.
    pub async fn rebalance(&self) -> io::Result<()> {
        self.rebalance_among(None).await
    }

    /// With `only`, the ids of some queues, no other is counted or moved to another group.
    pub async fn rebalance_among(&self, only: Option<&BTreeSet<u64>>) -> io::Result<()> {
        if !self.broker.is_clustered() {
            return Ok(());
        }
        let member = self.running()?;
        let links = member.state.lock().links();
        member.recall();
        join_all(links.iter().map(|link| timeout(PEER_TIMEOUT, link.call::<()>(Call::Recall)))).await;
        let is_home = |state: &State, group| {
            let wanted = state.layout.members(group).into_iter().find(|node| member.is_fit(state, node));
            let is_moot =
                group == DEFINITIONS || state.placements.load(group) == 0 || !member.reaches_majority(state, group);
            is_moot || wanted.is_none_or(|node| member.leader(state, group) == Some(node.id))
        };
        let otherwise = "some queues cannot go back to their leader, which is still catching up; try again later";
        member.await_groups(MAJORITY_TIMEOUT, otherwise, is_home).await.map_err(io::Error::other)?;

        let leaders = member.plan(&member.state.lock(), only);
        tracing::info!(moves = leaders.len(), "rebalancing the replicated queues");
        member.propose(&Command::Spread(leaders)).await.map_err(io::Error::other)
    }
}

impl Member {
    /// Has the groups that this node leads for another go back to it without the usual pause.
    pub fn recall(&self) {
        self.state.lock().recalled = Some(Instant::now());
        self.changed.send_replace(());
    }

    fn is_fit(&self, state: &State, node: &Node) -> bool {
        !node.drained && self.can_reach(state, node.id)
    }

    fn plan(&self, state: &State, only: Option<&BTreeSet<u64>>) -> Vec<(PlacementId, String)> {
        let fit = state.layout.disc_nodes().filter(|node| self.is_fit(state, node)).map(|node| node.name.as_str());
        let chosen = state.placements.all().filter(|placed| only.is_none_or(|ids| ids.contains(&placed.queue.id)));
        let queues = chosen.filter_map(|Placed { placement, .. }| match (placement.moving, &placement.site) {
            (Some(moving), _) => Some(Led { placement_id: None, group: moving.group, bound_for: None }),
            (None, &Site::Group(group)) => Some(Led {
                placement_id: Some(placement.placement_id),
                group,
                bound_for: placement.bound_for.as_deref(),
            }),
            (None, Site::Node(_)) => None,
        });
        spread(&state.layout, fit.map(|name| (name, 0)).collect(), &Vec::from_iter(queues))
    }
}

/// A replicated queue.
struct Led<'a> {
    /// `None` while it is moving, when `group` is where to.
    placement_id: Option<PlacementId>,
    group: GroupId,
    bound_for: Option<&'a str>,
}

/// New leaders for as few queues as will make the `loads` of the nodes even. Those are all that may lead, and start at 0.
fn spread<'a>(
    layout: &'a Layout,
    mut loads: BTreeMap<&'a str, usize>,
    queues: &[Led<'a>],
) -> Vec<(PlacementId, String)> {
    let mut led = Vec::new();
    for queue in queues {
        let Some(group) = layout.groups.get(&queue.group) else { continue };
        let mut preferred = queue.bound_for.into_iter().chain(group.members.iter().map(String::as_str));
        let Some(leader) = preferred.find(|name| loads.contains_key(name)) else { continue };
        loads.entry(leader).and_modify(|load| *load += 1);
        // A queue with one replica stays on its node.
        led.extend(
            queue
                .placement_id
                .filter(|_| group.members.len() > 1)
                .map(|placement_id| (placement_id, leader, &group.replicas)),
        );
    }
    let mut leaders = Vec::new();
    for (placement_id, from, replicas) in led {
        let may_lead = |name: &str| !matches!(replicas, Replicas::Nodes(names) if names.iter().all(|one| one != name));
        let least = loads.iter().filter(|(name, _)| may_lead(name)).map(|(&name, &load)| (load, name)).min();
        if let Some((_, to)) = least.filter(|(load, _)| load + 1 < loads[from]) {
            loads.entry(from).and_modify(|load| *load -= 1);
            loads.entry(to).and_modify(|load| *load += 1);
            leaders.push((placement_id, to.into()));
        }
    }
    leaders
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::layout::Group;

    #[test]
    fn as_few_queues_move_as_make_the_loads_even() {
        let named = Replicas::Nodes(vec!["a".into(), "c".into()]);
        // Each queue is the members of its group, with the preferred leader first.
        for (case, fit, replicas, queues, expected) in [
            ("even already", "a b c", Replicas::All, "abc bca cab abc", ""),
            ("all on one", "a b c", Replicas::All, "abc abc abc abc abc abc", "bcbc"),
            ("a newcomer", "a b c d", Replicas::Count(3), "abc abc bca bca cab cab", "d"),
            ("around one that is down", "b c", Replicas::All, "abc bca", "c"),
            ("among those that are named", "a b c", named, "ac ac ac ac", "cc"),
            ("a lone replica counts, and stays", "a b", Replicas::All, "a a a ab ab", "bb"),
        ] {
            let group = |members: &str| {
                let members = members.chars().map(String::from).collect();
                Group { replicas: replicas.clone(), members, founders: Vec::new(), has_lost_member: false }
            };
            let groups: BTreeMap<_, _> = (1..).zip(queues.split(' ').map(group)).collect();
            let queues =
                Vec::from_iter(groups.keys().map(|&group| Led { placement_id: Some(group), group, bound_for: None }));
            let layout =
                Layout { cluster: 1, nodes: Vec::new(), groups, last_number: 0, version: 0, superseded: Vec::new() };
            let leaders = spread(&layout, fit.split(' ').map(|name| (name, 0)).collect(), &queues);
            assert_eq!(String::from_iter(leaders.into_iter().map(|(_, name)| name)), expected, "{case}");
        }
    }
}
