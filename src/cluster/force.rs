//! `force_new_cluster`: a node that has lost its majority for good becomes a cluster of one, with all that it holds.
//!
//! The first write gives the node an identity in a new cluster, and the last gives the layout that cluster too. Every
//! step in between can be repeated, and a start that finds the two apart does so.

use std::io;
use std::sync::Arc;

use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use serde::Serialize;

use super::definitions::Definitions;
use super::group::LOG_PREFIX;
use super::layout::{DEFINITIONS, GroupId, Placement, Site};
use super::lifecycle::{Cluster, refusal};
use super::member::{Identity, LAYOUT_KEY, Member, State, random};
use super::net::PEER_TIMEOUT;
use super::once;
use super::placements::{self, Placed};
use super::propose::MAJORITY_TIMEOUT;
use super::raft::{Log, Replay};
use super::replica::Replica;
use crate::broker::{MEMBERSHIP_KEY, MetadataWrite};

/// What forcing a new cluster comes to.
#[derive(Serialize)]
pub struct Preview {
    pub turned_away: Vec<FormerMember>,
    pub queues: Vec<QueueFate>,
    /// Log entries that this node has and has not seen committed. They are kept, and no count includes them.
    pub unapplied_entries: u64,
}

#[derive(Serialize)]
pub struct FormerMember {
    pub name: String,
    pub running: bool,
}

#[derive(Serialize)]
pub struct QueueFate {
    pub vhost: String,
    pub name: String,
    pub fate: Fate,
    /// The nodes that have its messages.
    pub nodes: Vec<String>,
    /// Those that this node holds.
    pub messages_kept: u64,
    pub messages_last_known: Option<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Kept,
    /// It stays with its bindings, but its messages were on other nodes only, or a restore had not finished with it.
    Emptied,
    /// It would not have outlasted a restart of its node.
    Deleted,
}

impl Cluster {
    /// Fails if the cluster can go on without force.
    pub async fn preview_force(&self) -> io::Result<Preview> {
        let member = self.running()?;
        if member.identity.ram {
            return Err(refusal("this is a RAM node, which keeps nothing; choose a disc node"));
        }
        member.wait_until(2 * PEER_TIMEOUT, |state| state.peers.values().all(|peer| peer.since.is_some())).await;
        let state = member.state.lock();
        if member.reaches_majority(&state, DEFINITIONS) {
            return Err(refusal("this node reaches a majority; use forget_cluster_node for nodes that are gone"));
        }
        Ok(member.preview(&state))
    }

    /// Returns once the node serves its queues, with what that has come to.
    pub async fn force(self: &Arc<Self>) -> io::Result<Preview> {
        let incarnation = self.incarnation.lock().await;
        let incarnation = incarnation.ok_or_else(|| refusal("this node is stopped; run start_app"))?;
        let (preview, old) = (self.preview_force().await?, self.running()?.identity);
        self.stop_member().await;
        let id = random();
        let identity = Identity { cluster: random(), id, first_id: id, ..old };
        self.broker.synced_at_last(self.broker.write_metadata([MetadataWrite::new(MEMBERSHIP_KEY, &identity)])).await;
        let member = self.start_member(incarnation).await.inspect_err(|error| self.give_up(error))?;
        let is_ready = |state: &State, group| member.returned.is_cancelled() && state.epochs.contains_key(&group);
        let late = "the new cluster is made, but does not serve all its queues yet";
        member.await_groups(MAJORITY_TIMEOUT, late, is_ready).await.map_err(io::Error::other)?;
        Ok(preview)
    }

    /// For a node whose identity is of another cluster than its layout. No member runs.
    pub(super) async fn finish_force(&self, identity: Identity, incarnation: u64) -> io::Result<()> {
        tracing::warn!("forcing a new cluster, of this node alone");
        let member = Member::new(&self.broker, self.trust.clone(), identity, self.address.clone(), incarnation)?;
        let applied = member.apply_logs().await;
        member.shut_down().await;
        applied?;
        // The groups start their logs afresh, as those of any first member do.
        self.broker.metadata_keys(LOG_PREFIX).iter().for_each(|name| Log::delete(&self.broker, name));
        let writes = member.take_all();
        self.broker.synced(self.broker.write_metadata(writes)).await.map_err(io::Error::other)?;
        tracing::warn!("forced a new cluster; the former members are turned away until they are reset");
        Ok(())
    }
}

impl Member {
    fn preview(&self, state: &State) -> Preview {
        let others = state.layout.nodes.iter().filter(|node| node.name != self.name());
        let turned_away =
            others.map(|node| FormerMember { name: node.name.clone(), running: self.can_reach(state, node.id) });
        let unapplied = state.groups.values().map(|group| {
            let watched = group.raft.metrics();
            let metrics = watched.borrow_watched();
            metrics.last_log_index.map_or(0, |index| index + 1).saturating_sub(metrics.last_applied.next_index())
        });
        let mut queues = Vec::from_iter(state.placements.all().map(|placed| self.fate(state, placed)));
        queues.sort_unstable_by(|a, b| (&a.vhost, &a.name).cmp(&(&b.vhost, &b.name)));
        Preview { turned_away: turned_away.collect(), queues, unapplied_entries: unapplied.sum() }
    }

    fn fate(&self, state: &State, Placed { queue, placement, .. }: &Placed) -> QueueFate {
        let nodes = match &placement.site {
            Site::Node(home) => vec![home.clone()],
            Site::Group(group) => state.layout.members(*group).iter().map(|node| node.name.clone()).collect(),
        };
        let fate = match &placement.site {
            _ if placement.is_being_filled() => Fate::Emptied,
            _ if nodes.iter().any(|name| name == self.name()) => Fate::Kept,
            Site::Node(_) if !queue.spec.is_stored() => Fate::Deleted,
            _ => Fate::Emptied,
        };
        let known = queue.depths().or(state.last_known.of(queue.id));
        QueueFate {
            vhost: queue.vhost.clone(),
            name: queue.spec.name.clone(),
            fate,
            nodes,
            messages_kept: if placement.is_being_filled() { 0 } else { queue.depths_of_copy(None).messages() },
            messages_last_known: known.map(|depths| depths.messages()),
        }
    }

    /// Applies every entry that this node has logged. A leader confirms an entry as soon as a majority has logged it,
    /// and this node may have been part of that majority without hearing of it.
    pub(super) async fn apply_logs(self: &Arc<Self>) -> io::Result<()> {
        self.layout_changed(&mut self.state.lock());
        let (mut definitions, mut replicas) = (None, Vec::new());
        for name in self.broker.metadata_keys(LOG_PREFIX) {
            let group: GroupId = name[LOG_PREFIX.len()..].parse().map_err(io::Error::other)?;
            let Some(log) = self.unless_damaged(Log::open(&self.broker, name, true).await)? else { continue };
            if group == DEFINITIONS {
                self.definitions.send_replace(log.applied().count());
                definitions = Some(Replay::new(log.clone(), Arc::new(Definitions { member: self.clone(), log })));
            } else {
                let replica = Arc::new(Replica::new(self.clone(), group, log.clone(), Arc::default()));
                replicas.push((Replay::new(log, replica.clone()), replica));
            }
        }
        // Records come as early as they can, since those of a queue that has moved on would be dropped.
        loop {
            let count = *self.definitions.borrow();
            for (replay, _) in &mut replicas {
                while self.unless_damaged(replay.step(count).await)? == Some(true) {}
            }
            if count == u64::MAX {
                break;
            }
            let has_more = match &mut definitions {
                Some(replay) => self.unless_damaged(replay.step(count).await)? == Some(true),
                None => false,
            };
            // What is left waits for definitions that this node never got, and may still be for queues that it has.
            if !has_more {
                self.definitions.send_replace(u64::MAX);
            }
        }
        match replicas.iter().all(|(_, replica)| replica.materialise_everything().is_some()) {
            true => Ok(()),
            false => Err(refusal("the disk has no room for the logged messages; free some, and start the node")),
        }
    }

    /// There is no other copy to repair a log from, so the node goes on with what it can read.
    fn unless_damaged<T>(&self, result: io::Result<T>) -> io::Result<Option<T>> {
        match result {
            Err(error) if self.broker.journal.is_damaged() => {
                tracing::error!(%error, "the rest of a group's log is lost to damage");
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    /// Returns the writes that make this node the only member, and the home of every queue that had one. The transient
    /// queues of other nodes are of other incarnations, so they go when this node announces its return.
    fn take_all(&self) -> Vec<MetadataWrite> {
        let State { layout, placements, .. } = &mut *self.state.lock();
        layout.replace_with(self.identity.cluster, self.node());
        let place = |Placed { queue, placement, .. }: &Placed| {
            let site = match placement.site {
                Site::Node(_) => Site::Node(self.name().into()),
                Site::Group(group) => Site::Group(group),
            };
            let placement = Placement { site, moving: None, bound_for: None, ..placement.clone() };
            MetadataWrite::new(placements::metadata_key(queue), &placement)
        };
        placements
            .all()
            .map(place)
            .chain([MetadataWrite::new(LAYOUT_KEY, layout), MetadataWrite::removal(once::KEY)])
            .collect()
    }
}
