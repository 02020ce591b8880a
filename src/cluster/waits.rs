//! Waiting for the groups to follow a change of the members, or of who should lead.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::Serialize;

use super::layout::{DEFINITIONS, GroupId, NodeId};
use super::member::{Member, State};
use super::net::{PEER_TIMEOUT, Progress};
use super::propose::MAJORITY_TIMEOUT;

/// How long a node that stops waits for others to take over its groups.
const HANDOVER: Duration = Duration::from_secs(3);

/// A wait has run out. It has been logged.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Late(String);

/// What still depends on a node that has been drained.
#[derive(Serialize)]
pub struct Drained {
    pub groups_led: usize,
    /// Those that would have no majority without it, since other replicas are catching up.
    pub groups_behind: usize,
}

impl Member {
    /// Returns once `holds` for every group. `otherwise` says what it means if that takes too long.
    pub async fn await_groups(
        &self,
        limit: Duration,
        otherwise: &str,
        holds: impl Fn(&State, GroupId) -> bool,
    ) -> Result<(), Late> {
        let mut groups = Vec::new();
        let all_hold = |state: &State| {
            let all = [DEFINITIONS].into_iter().chain(state.layout.groups.keys().copied());
            groups = all.filter(|&group| !holds(state, group)).collect();
            groups.is_empty()
        };
        if self.wait_until(limit, all_hold).await {
            return Ok(());
        }
        tracing::warn!(?groups, waited = ?limit, "{otherwise}");
        Err(Late(otherwise.into()))
    }

    /// Returns once this node has caught up in each of its groups and counts there, so that another may be taken down.
    pub async fn await_votes(&self) -> Result<(), Late> {
        let (id, votes) = (self.identity.id, !self.identity.ram);
        self.await_groups(
            MAJORITY_TIMEOUT,
            "this node is still catching up; stop no other until it votes",
            |state, group| {
                state.layout.members(group).iter().all(|node| node.id != id)
                    || self
                        .progress(state, group)
                        .is_some_and(|(_, all)| all.votes(id) == Some(votes) && state.has_caught_up(&all, id))
            },
        )
        .await
    }

    /// Fails unless each group of this running node has, without it, a majority that has caught up and is in reach.
    pub async fn await_other_majority(&self, name: &str) -> Result<(), Late> {
        let needed = |are| format!("'{name}' is still needed, since other replicas are {are}");
        let (down, behind) = (needed("down; start or forget those first"), needed("catching up; try again later"));
        self.await_groups(PEER_TIMEOUT, &down, |state, group| self.can_spare(state, group, name, |_, _| true)).await?;
        let is_ready = |state: &State, group| self.can_spare(state, group, name, |all, id| state.can_rely_on(all, id));
        self.await_groups(MAJORITY_TIMEOUT, &behind, is_ready).await
    }

    /// Whether the group has a majority of other replicas that are in reach and ready.
    fn can_spare(
        &self,
        state: &State,
        group: GroupId,
        name: &str,
        is_ready: impl Fn(&Progress, NodeId) -> bool,
    ) -> bool {
        let (own, others): (Vec<_>, Vec<_>) =
            state.layout.members(group).into_iter().filter(|node| !node.ram).partition(|node| node.name == name);
        let has_majority = |(_, all): (_, Progress)| {
            let ready = others.iter().filter(|node| self.can_reach(state, node.id) && is_ready(&all, node.id));
            2 * ready.count() > others.len()
        };
        let is_running = own.iter().any(|node| self.can_reach(state, node.id));
        !is_running || others.is_empty() || self.progress(state, group).is_none_or(has_majority)
    }

    /// For a drain: waits until this node leads nothing, and no group needs it because other replicas are catching up.
    pub async fn await_handover(&self) -> Drained {
        _ = self.await_successors(MAJORITY_TIMEOUT).await;
        // Only now, since a new leader does not know at first how far its followers are.
        let mut last = self.drained(&self.state.lock());
        let is_decided = |state: &State| {
            last = self.drained(state);
            last.groups_led > 0 || last.groups_behind == 0
        };
        self.wait_until(MAJORITY_TIMEOUT, is_decided).await;
        last
    }

    pub fn drained(&self, state: &State) -> Drained {
        let with_queues = || state.layout.groups.keys().copied().filter(|&group| state.placements.load(group) > 0);
        let is_behind = |&group: &GroupId| {
            self.can_spare(state, group, self.name(), |_, _| true)
                && !self.can_spare(state, group, self.name(), |all, id| state.can_rely_on(all, id))
        };
        Drained {
            groups_led: with_queues().filter(|group| state.epochs.contains_key(group)).count(),
            groups_behind: with_queues().chain([DEFINITIONS]).filter(is_behind).count(),
        }
    }

    /// Returns once no group counts on a node that has been forgotten.
    pub async fn await_replicas(&self) -> Result<(), Late> {
        let otherwise = "the node is forgotten, but some queues have no majority yet that does without it";
        self.await_groups(MAJORITY_TIMEOUT, otherwise, |state, group| {
            let is_known = |&(id, ..): &(NodeId, bool, u64)| state.layout.nodes.iter().any(|node| node.id == id);
            self.progress(state, group).is_some_and(|(_, all)| all.replicas.iter().all(is_known))
        })
        .await
    }

    /// Returns once the groups of this forgotten node do without it. Until then they may need its vote.
    pub async fn await_release(&self) -> Result<(), Late> {
        let own = self.identity.id;
        self.await_groups(
            MAJORITY_TIMEOUT,
            "this node leaves while some groups may still count on it",
            |state, group| {
                !state.groups.contains_key(&group)
                    || self
                        .progress(state, group)
                        .is_some_and(|(leader, all)| leader != own && all.votes(own).is_none())
            },
        )
        .await
    }

    /// Returns once this node leads no group that another, which can be reached, could lead.
    pub async fn await_successors(&self, limit: Duration) -> Result<(), Late> {
        let has_successor = |state: &State, group| {
            let nodes = state.layout.members(group).into_iter().filter(|node| !node.ram);
            let linked: Vec<_> = nodes.clone().filter(|node| state.link(node.id).is_some()).collect();
            2 * (linked.len() + 1) > nodes.count() && linked.iter().any(|node| !node.drained)
        };
        let led: Vec<_> = self.state.lock().epochs.keys().copied().collect();
        self.await_groups(limit, "no other node has taken over some of what this one leads", |state, group| {
            let is_taken = self.leader(state, group).is_some_and(|leader| leader != self.identity.id);
            !led.contains(&group) || is_taken || !has_successor(state, group)
        })
        .await
    }

    pub async fn hand_over(&self) {
        self.leaving.store(true, Relaxed);
        self.changed.send_replace(());
        _ = self.await_successors(HANDOVER).await;
    }
}

impl State {
    /// Whether that replica votes, and has caught up.
    pub fn can_rely_on(&self, progress: &Progress, node: NodeId) -> bool {
        progress.votes(node) == Some(true) && self.has_caught_up(progress, node)
    }
}

impl Progress {
    /// `None` if the node is no replica.
    fn votes(&self, node: NodeId) -> Option<bool> {
        self.replicas.iter().find(|(id, ..)| *id == node).map(|&(_, votes, _)| votes)
    }
}
