//! The tasks that bring each group into line with the layout, and keep its log short.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, ChangeMembers, LogIdOptionExt};
use tokio::time::{Instant, sleep, timeout};

use super::command::Command;
use super::group::Group;
use super::layout::{DEFINITIONS, Node, NodeId, Site};
use super::member::{Member, State};
use super::propose::Failure;
use super::replica::Replica;

const SECOND: Duration = Duration::from_secs(1);
/// So many entries stay in a short log, even if no follower is known to need them.
const SPARE_ENTRIES: u64 = 64;
/// A leader keeps so much log for a follower that is away. Beyond that the follower gets a snapshot.
const RETAINED_BYTES: u64 = 256 << 20;
const RETAINED_ENTRIES: usize = 100_000;
/// A group goes back to its preferred leader once that has been in reach for this long.
const SETTLED: Duration = Duration::from_secs(5);
/// A node's transient queues are given up once it has been out of reach for this long.
const LOST: Duration = Duration::from_secs(2);

fn addressed<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> BTreeMap<NodeId, BasicNode> {
    nodes.into_iter().map(|node| (node.id, BasicNode::new(&node.address))).collect()
}

/// Starts the log of a new group. Every founder would start it the same, so the others do it if the first has not.
pub async fn found(member: Arc<Member>, group: Arc<Group>) {
    let founders = {
        let layout = &member.state.lock().layout;
        match layout.groups.get(&group.id) {
            // A group of one has nobody to catch up with, so it starts again under the node's new id.
            _ if layout.members(group.id).iter().all(|node| node.id == member.identity.id) => vec![member.node()],
            Some(planned) => planned.founders.clone(),
            None => Vec::new(),
        }
    };
    let Some(place) = founders.iter().position(|node| node.id == member.identity.id) else { return };
    if place > 0 {
        _ = member.broker.timeout(SECOND, std::future::pending::<()>()).await;
    }
    // This is refused if the group has been heard from.
    _ = group.raft.initialize(addressed(&founders)).await;
}

/// While this node leads, adds the layout's nodes as learners, lets them vote once they have caught up, and removes
/// the others.
pub async fn follow_layout(member: Arc<Member>, group: Arc<Group>) {
    let mut changed = member.changed.subscribe();
    loop {
        match next_change(&member, &group) {
            Step::Done => _ = changed.changed().await,
            Step::Wait => sleep(Duration::from_millis(20)).await,
            Step::Change(change) => {
                if !matches!(
                    member.broker.timeout(10 * SECOND, group.raft.change_membership(change, false)).await,
                    Ok(Ok(_))
                ) {
                    sleep(SECOND / 4).await;
                }
                member.status_changed.send_replace(());
            }
        }
    }
}

enum Step {
    Done,
    Wait,
    Change(ChangeMembers<NodeId, BasicNode>),
}

fn next_change(member: &Member, group: &Group) -> Step {
    let state = member.state.lock();
    if !state.epochs.contains_key(&group.id) {
        return Step::Done;
    }
    let (nodes, progress) = (state.layout.members(group.id), group.progress(0));
    let metrics = group.raft.metrics().borrow_watched().clone();
    let membership = metrics.membership_config.membership();
    let has_caught_up = |id| {
        let has_begun = metrics.replication.as_ref().is_some_and(|all| all.get(&id).is_some_and(Option::is_some));
        has_begun && state.has_caught_up(&progress, id)
    };
    let (voters, wanted) =
        (BTreeSet::from_iter(membership.voter_ids()), nodes.iter().filter(|node| !node.ram).map(|node| node.id));
    let ready: BTreeSet<_> = wanted.clone().filter(|&id| voters.contains(&id) || has_caught_up(id)).collect();
    let new = addressed(nodes.iter().copied().filter(|node| membership.get_node(&node.id).is_none()));
    let old =
        BTreeSet::from_iter(membership.non_write_voter_ids().filter(|&id| nodes.iter().all(|node| node.id != id)));

    // Voters without a majority in reach would stop the group, so the old ones stay until the new have caught up.
    let can_decide = 2 * ready.iter().filter(|&&id| member.can_reach(&state, id)).count() > ready.len();

    if can_decide && (ready != voters || membership.get_joint_config().len() > 1) {
        Step::Change(ChangeMembers::ReplaceAllVoters(ready))
    } else if !old.is_empty() {
        Step::Change(ChangeMembers::RemoveNodes(old))
    } else if !new.is_empty() && metrics.purged.is_some() {
        Step::Change(ChangeMembers::AddNodes(new))
    } else if !new.is_empty() {
        // What the first node had before the log began is in no entry, so a newcomer must be made to take a snapshot.
        group.materialised.notify_one();
        Step::Wait
    } else if ready.len() < wanted.count() {
        Step::Wait
    } else {
        Step::Done
    }
}

/// Drops the entries whose effects are in the journal, and that no follower needs.
pub async fn trim_log(member: Arc<Member>, group: Arc<Group>, replica: Option<Arc<Replica>>) {
    let mut last_check = Instant::now();
    loop {
        _ = timeout(SECOND, group.materialised.notified()).await;
        if let Some(replica) = replica.as_ref().filter(|_| last_check.elapsed() >= SECOND) {
            last_check = Instant::now();
            replica.materialise_old();
        }
        let ((entries, bytes), applied) = (group.log.extent(), group.log.applied().count());
        let full = {
            let state = member.state.lock();
            Vec::from_iter(state.peers.keys().copied().filter(|&id| state.lacks_room(group.id, id)))
        };
        let (purged, slowest) = {
            let watched = group.raft.metrics();
            let metrics = watched.borrow_watched();
            // One whose disk is full needs a snapshot, which leaves out what has been settled.
            let with_room = metrics.replication.iter().flatten().filter(|(id, _)| !full.contains(id));
            (metrics.purged.next_index(), with_room.map(|(_, matched)| matched.next_index()).min())
        };
        let keeps_for_followers =
            group.snapshots.load(Relaxed) > 0 || bytes < RETAINED_BYTES && entries < RETAINED_ENTRIES;
        // A follower keeps a little too, for the others' sake if it is elected.
        let spare = if bytes < 4 << 20 && full.is_empty() { SPARE_ENTRIES } else { 0 };
        let end = slowest
            .filter(|_| keeps_for_followers)
            .map_or(applied, |slowest| slowest.min(applied))
            .saturating_sub(spare);
        let end = end.max(applied.min(1));
        if end > purged && group.raft.trigger().snapshot().await.is_ok() {
            _ = group.raft.wait(Some(SECOND)).metrics(|now| now.snapshot.next_index() >= end, "snapshot").await;
            _ = group.raft.trigger().purge_log(end - 1).await;
        }
    }
}

/// Resolves with the node that should lead the group instead of this one, once there is one that can.
pub async fn await_successor(member: &Member, group: &Group) -> NodeId {
    let (mut changed, began) = (member.changed.subscribe(), Instant::now());
    loop {
        let (successor, is_content) = successor(member, group, began);
        if let Some(successor) = successor {
            return successor;
        }
        _ = timeout(if is_content { Duration::MAX } else { SECOND / 10 }, changed.changed()).await;
    }
}

/// Also returns whether this node is the one that is preferred.
fn successor(member: &Member, group: &Group, began: Instant) -> (Option<NodeId>, bool) {
    let state = member.state.lock();
    let nodes = state.layout.members(group.id);
    let is_fit = |node: &&&Node| !node.drained && (node.id != member.identity.id || !member.leaving.load(Relaxed));
    let may_stay = nodes.iter().filter(is_fit).any(|node| node.id == member.identity.id);
    let mut preferred = nodes.iter().filter(is_fit).take_while(|node| node.id != member.identity.id).peekable();
    if may_stay && (group.id == DEFINITIONS || preferred.peek().is_none()) {
        return (None, true);
    }
    // So that a node that comes and goes, or a handover that fails, does not keep the queues from being served.
    let has_settled = |since: Instant| !may_stay || since.elapsed() >= SETTLED || state.recalled > Some(since);
    let progress = group.progress(0);
    let can_lead = |node: &&&Node| {
        let linked = state.peers.get(&node.id).and_then(|peer| peer.links.as_ref().and(peer.since));
        linked.is_some_and(|since| has_settled(since.max(began))) && state.can_rely_on(&progress, node.id)
    };
    (preferred.find(can_lead).map(|node| node.id), false)
}

pub async fn announce_return(member: Arc<Member>) {
    loop {
        match member.commit(&Command::Return { node: member.node(), incarnation: member.incarnation }).await {
            Ok(count) => {
                _ = member.await_definitions(count).await;
                return member.returned.cancel();
            }
            Err(Failure::NoMajority) => tracing::warn!("waiting for a majority of the cluster's disc nodes"),
            Err(Failure::Refused(reason)) => {
                tracing::error!(reason, "the cluster has refused this node");
                return member.expelled.cancel();
            }
        }
    }
}

/// The leader of the definitions deletes a lost node's exclusive and transient queues, so that its clients can declare
/// them again elsewhere.
pub async fn delete_queues_of_lost_nodes(member: Arc<Member>) {
    let mut changed = member.changed.subscribe();
    loop {
        _ = changed.changed().await;
        loop {
            let waiting = lost_with_queues(&member.state.lock());
            let Some((name, since)) = waiting else { break };
            match LOST.checked_sub(since.elapsed()) {
                Some(left) => sleep(left).await,
                None => _ = member.propose(&Command::Lose(name)).await,
            }
        }
    }
}

fn lost_with_queues(state: &State) -> Option<(String, Instant)> {
    state.epochs.get(&DEFINITIONS)?;
    state.layout.nodes.iter().find_map(|node| {
        let (since, site) =
            (state.peers.get(&node.id).filter(|peer| peer.links.is_none())?.since?, Site::Node(node.name.clone()));
        let has_queues = state.placements.all().any(|one| {
            one.placement.site == site && !one.queue.spec.is_stored() || one.placement.waits_for_restore_by(&node.name)
        });
        has_queues.then(|| (node.name.clone(), since))
    })
}
