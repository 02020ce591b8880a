//! The state machine of the definitions' group: the broker's definitions, the layout, and each queue's placement.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::command::Command;
use super::layout::{DEFINITIONS, Layout, Move, Origin, Placement, RestoreMark, Site};
use super::member::{LAYOUT_KEY, Member, State};
use super::once::{self, Outcomes};
use super::placements::Placed;
use super::proxy::{PlacementId, Role};
use super::raft::{Content, Log};
use super::raft_types::{Applied, Proposal};
use super::restore_steps::RestoreStep;
use crate::broker::{self, Agreed, Cause, Change, Condition, Definition, MetadataWrite, Prepared, Queue, Replicas};
use crate::events::{Class, Event};
use crate::exception::Exception;

#[derive(Serialize, Deserialize)]
struct Snapshot {
    layout: Layout,
    definitions: Vec<Definition>,
    /// With each queue's vhost and name.
    placements: Vec<(String, String, Placement)>,
    outcomes: Outcomes,
    /// Whether the cluster has only what its first node's first start gave it.
    #[serde(default)]
    is_new: bool,
}

pub struct Definitions {
    pub member: Arc<Member>,
    pub log: Log,
}

/// Applies one command. Its writes are stored together with the mark that it has been applied.
struct Applier<'a> {
    member: &'a Arc<Member>,
    state: &'a mut State,
    writes: Vec<MetadataWrite>,
    /// Whoever waits for it, and what they are to be told.
    outcome: Option<(u64, Result<broker::Applied, Exception>)>,
    /// Whether the entry is of data format 1, which has no [`Command::Once`]. Other nodes may have applied it before
    /// their upgrade, and this one must place its queue as they did.
    is_of_format_1: bool,
    /// For a queue that the command makes.
    restore_mark: Option<RestoreMark>,
    /// How many entries the log has up to this one.
    count: u64,
}

fn marked_by(state: &State, chosen: impl Fn(&Placement) -> bool) -> Vec<Placed> {
    state.placements.all().filter(|one| one.placement.restore.is_some() && chosen(&one.placement)).cloned().collect()
}

impl Definitions {
    /// Matches patterns before the member's state is locked.
    fn prepare(&self, command: &Command) -> Prepared {
        let broker = &self.member.broker;
        match command {
            Command::Once(_, command) => return self.prepare(command),
            Command::Change { change, .. } => return broker.prepare_agreed(change),
            // The queue's policy has a say in its new group, which every node must choose alike.
            Command::Move { placement_id, .. } => {
                self.member.queues.get(*placement_id).inspect(|queue| broker.apply_policies_to(queue));
            }
            Command::Restore(_, RestoreStep::Declare { change, .. }) => return broker.prepare_agreed(change),
            Command::Restore(id, RestoreStep::Empty { .. }) => {
                let marked = marked_by(&self.member.state.lock(), |placement| placement.is_marked_by(*id));
                marked.iter().for_each(|placed| broker.apply_policies_to(&placed.queue));
            }
            _ => {}
        }
        Prepared::default()
    }

    /// If `work` fails, the log is not marked as applied.
    fn update<T>(
        &self,
        applied: Applied,
        work: impl FnOnce(&mut Applier<'_>) -> io::Result<T>,
    ) -> io::Result<(T, broker::Position)> {
        let (member, count) = (&self.member, applied.count());
        let state = &mut *member.state.lock();
        if member.stop.is_cancelled() {
            return Err(io::Error::other("the node is stopping"));
        }
        let before = state.layout.clone();
        let mut applier = Applier {
            member,
            state,
            writes: Vec::new(),
            outcome: None,
            is_of_format_1: true,
            restore_mark: None,
            count,
        };
        let result = work(&mut applier)?;
        let Applier { writes, outcome, .. } = applier;
        let mut writes: Vec<_> = writes.into_iter().map(|write| write.stored(!member.identity.ram)).collect();
        // A RAM node stores only enough to find the others again.
        let reshaped = (&state.layout.nodes, &state.layout.groups) != (&before.nodes, &before.groups);
        if reshaped || state.layout.version != before.version || state.layout != before && !member.identity.ram {
            writes.push(MetadataWrite::new(LAYOUT_KEY, &state.layout));
        }
        let position = self.log.keep_applied(applied, writes);
        if state.layout.version > before.version {
            tracing::info!(version = state.layout.version, "the cluster uses a newer version of the protocol");
            member.require_version(state.layout.version);
        }
        if reshaped {
            member.layout_changed(state);
        }
        // First, since the proposer looks for its outcome as soon as it sees the count.
        outcome.into_iter().for_each(|(nonce, outcome)| member.proposals.resolve(nonce, outcome));
        member.definitions.send_replace(count);
        Ok((result, position))
    }
}

impl Content for Definitions {
    fn apply(&self, applied: Applied, proposal: Option<Proposal>) -> BoxFuture<'_, io::Result<Option<String>>> {
        async move {
            let command = proposal
                .filter(|one| !one.bytes.is_empty())
                .map(|one| serde_json::from_slice(&one.bytes))
                .transpose()?;
            let prepared = command.as_ref().map(|command| self.prepare(command)).unwrap_or_default();
            Ok(self
                .update(applied, |applier| Ok(command.and_then(|command| applier.apply(command, prepared).err())))?
                .0)
        }
        .boxed()
    }

    fn snapshot(&self) -> io::Result<Bytes> {
        let state = self.member.state.lock();
        let named = |Placed { queue, placement, .. }: &Placed| {
            (queue.vhost.clone(), queue.spec.name.clone(), placement.clone())
        };
        let placements = state.placements.all().map(named).collect();
        let (layout, outcomes) = (state.layout.clone(), state.outcomes.clone());
        // Only this state machine changes the definitions, and it applies nothing meanwhile.
        drop(state);
        let mut definitions = self.member.broker.all_definitions();
        definitions.extend(self.member.broker.retained_messages()?);
        let is_new = self.member.broker.is_new();
        Ok(serde_json::to_vec(&Snapshot { layout, definitions, placements, outcomes, is_new })?.into())
    }

    fn install(&self, applied: Applied, snapshot: Bytes) -> BoxFuture<'_, io::Result<()>> {
        async move {
            let snapshot = serde_json::from_slice(&snapshot)?;
            let (_, position) = self.update(applied, |applier| applier.adopt(snapshot).map_err(io::Error::other))?;
            self.member.broker.synced_at_last(position).await;
            for vhost in self.member.broker.vhosts() {
                vhost.report_bad_patterns();
                self.member.stop.run_until_cancelled(self.member.broker.await_policies(&vhost.name)).await;
            }
            Ok(())
        }
        .boxed()
    }
}

impl Applier<'_> {
    fn apply(&mut self, command: Command, prepared: Prepared) -> Result<(), String> {
        let layout = &mut self.state.layout;
        let not_a_member = |name: &str| format!("'{name}' is not a member of the cluster");
        match command {
            Command::Change { change, origin, nonce, creation_id } => {
                layout.node(&origin.name).ok_or_else(|| not_a_member(&origin.name))?;
                self.outcome = Some((nonce, self.change(change, prepared, (&origin, None), creation_id)));
            }
            Command::Once(id, command) => {
                if let Some(earlier) = self.state.outcomes.of(&id) {
                    return earlier;
                }
                self.is_of_format_1 = false;
                let outcome = self.apply(*command, prepared);
                self.state.outcomes.insert(id, outcome.clone());
                self.writes.push(MetadataWrite::new(once::KEY, &self.state.outcomes));
                return outcome;
            }
            Command::Mark { placement_id, mark } => self.set_deletion_mark(placement_id, None, Some(mark))?,
            Command::Unmark { placement_id, mark } => self.set_deletion_mark(placement_id, Some(mark), None)?,
            Command::Delete { placement_id, mark, if_empty, origin, met } => {
                let Placed { queue, placement, .. } =
                    self.placed(|now| now.deletion_mark == Some(mark), placement_id)?;
                let (vhost, name, condition) =
                    (queue.vhost.clone(), queue.spec.name.clone(), Condition::Fenced { if_empty });
                let change = Change::DeleteQueue { vhost, name, condition };
                self.change(change, prepared, (&origin, met), Some(placement.creation_id))
                    .map_err(|refusal| refusal.text)?;
            }
            // A late request of a node that has joined by another.
            Command::Admit { node, .. }
                if layout
                    .node(&node.name)
                    .is_some_and(|known| known.first_id == node.first_id && !known.is_joining) => {}
            Command::Admit { node, replaces } if layout.node(&node.name).map(|known| known.first_id) != replaces => {
                return Err(format!("another '{}' has joined or left meanwhile; try again", node.name));
            }
            Command::Join(node) | Command::Admit { node, .. } => {
                layout.join(node.clone())?;
                tracing::info!(node = node.name, address = node.address, "a node has joined the cluster");
                self.tell("node.added", &node.name);
            }
            Command::Return { node, incarnation } => {
                let site = Site::Node(node.name.clone());
                if layout.node(&node.name).ok_or_else(|| not_a_member(&node.name))?.first_id != node.first_id {
                    return Err(format!("another node has taken the place of '{}'", node.name));
                }
                let name = node.name.clone();
                layout.join(node)?;
                self.abort_restores_of(&name);
                self.delete(&name, |one| {
                    one.placement.site == site
                        && !one.queue.spec.is_stored()
                        && one.placement.incarnation != incarnation
                });
            }
            Command::Restore(id, step) => self.restore(id, step, prepared)?,
            Command::Lose(name) => {
                self.abort_restores(|placement| placement.waits_for_restore_by(&name));
                self.delete(&name, |one| one.placement.site == Site::Node(name.clone()) && !one.queue.spec.is_stored())
            }
            Command::Forget(name) => self.forget(name)?,
            Command::RaiseVersion => layout.version = layout.version.max(layout.common_version()),
            Command::Drain { name, drained } => {
                layout.nodes.iter_mut().find(|node| node.name == name).ok_or_else(|| not_a_member(&name))?.drained =
                    drained
            }
            Command::Move { placement_id, replicas, by, origin } => {
                let Placed { queue, placement, .. } = self
                    .placed(|placement| placement.placement_id == placement_id && placement.may_move(), placement_id)?;
                let group = match placement.bound_for.clone() {
                    // With no loads to go by, the origin is chosen if it can lead.
                    Some(name) => self.state.layout.choose_group(replicas, &Origin { name, ..origin }, |_| 0),
                    None => self.choose_group(&queue, replicas, &origin),
                };
                let moving = Some(Move { placement_id: self.state.layout.new_number(), group, by });
                self.place(queue, Placement { moving, ..placement });
                // It may be a former leader's, which the present one must start again.
                self.member.misplaced.notify_one();
            }
            Command::Switch(placement_id) => {
                let Placed { queue, placement, .. } =
                    self.placed(|placement| placement.placement_id != placement_id, placement_id)?;
                let site = placement.moving.map_or(placement.site, |moving| Site::Group(moving.group));
                self.place(queue, Placement { placement_id, site, moving: None, bound_for: None, ..placement });
                self.member.misplaced.notify_one();
            }
            Command::Spread(leaders) if leaders.is_empty() => {}
            Command::Spread(leaders) => {
                for (placement_id, leader) in leaders {
                    if let Ok(Placed { queue, placement, .. }) =
                        self.placed(|placement| placement.placement_id == placement_id, placement_id)
                    {
                        self.place(queue, Placement { bound_for: Some(leader), ..placement });
                    }
                }
                self.member.misplaced.notify_one();
            }
        }
        Ok(())
    }

    fn restore(&mut self, id: u64, step: RestoreStep, prepared: Prepared) -> Result<(), String> {
        let is_own = |placement: &Placement| placement.is_marked_by(id);
        match step {
            RestoreStep::Declare { change, origin } => {
                self.restore_mark = Some(RestoreMark { id, node: origin.name.clone(), is_filling: true });
                self.change(*change, prepared, (&origin, None), None).map_err(|refusal| refusal.text)?;
            }
            RestoreStep::Hold { node, queues } => {
                let held = self.state.placements.all().filter(|one| queues.contains(&one.placement.creation_id));
                for Placed { queue, placement, .. } in Vec::from_iter(held.cloned()) {
                    self.place(queue, placement.held(id, &node));
                }
            }
            RestoreStep::Empty { origin } => {
                for Placed { queue, mut placement, .. } in marked_by(self.state, is_own) {
                    if !placement.suits(&queue, &self.state.layout, &origin) {
                        (placement.site, placement.incarnation) =
                            (self.choose_site(&queue, &origin), origin.incarnation);
                    }
                    let placement = placement.emptied(&mut self.state.layout);
                    self.place(queue, placement);
                }
            }
            RestoreStep::Complete { queues } => {
                let marked = marked_by(self.state, is_own);
                if marked.len() != queues {
                    return Err("a queue has been deleted, or is no longer held for this restore".into());
                }
                for Placed { queue, placement, .. } in marked {
                    queue.mark_all_delivered();
                    self.place(queue, Placement { restore: None, ..placement });
                }
                self.member.misplaced.notify_one();
            }
            RestoreStep::Abort => self.abort_restores(is_own),
        }
        Ok(())
    }

    fn abort_restores(&mut self, chosen: impl Fn(&Placement) -> bool) {
        for Placed { queue, placement, .. } in marked_by(self.state, chosen) {
            tracing::warn!(queue = %queue.resource(), "a restore was cut short, and has left the queue as it was");
            let placement = placement.aborted(&mut self.state.layout);
            self.place(queue, placement);
            self.member.misplaced.notify_one();
        }
    }

    /// Also those through nodes that are members no more.
    fn abort_restores_of(&mut self, node: &str) {
        let others =
            Vec::from_iter(self.state.layout.nodes.iter().map(|one| one.name.clone()).filter(|name| name != node));
        self.abort_restores(|placement| placement.restore.as_ref().is_some_and(|mark| !others.contains(&mark.node)));
    }

    fn set_deletion_mark(&mut self, id: PlacementId, expected: Option<u64>, new: Option<u64>) -> Result<(), String> {
        let Placed { queue, placement, .. } = self.placed(|placement| placement.deletion_mark == expected, id)?;
        self.place(queue, Placement { deletion_mark: new, ..placement });
        self.member.marks_changed.notify_one();
        Ok(())
    }

    fn placed(&self, suits: impl Fn(&Placement) -> bool, placement_id: PlacementId) -> Result<Placed, String> {
        self.state
            .placements
            .find(placement_id)
            .filter(|placed| suits(&placed.placement))
            .cloned()
            .ok_or("the queue's placement has changed".into())
    }

    fn change(
        &mut self,
        change: Change,
        prepared: Prepared,
        (origin, condition): (&Origin, Option<Condition>),
        creation_id: Option<PlacementId>,
    ) -> Result<broker::Applied, Exception> {
        if let Change::DeleteQueue { vhost, name, .. } = &change
            && let Ok(queue) = self.member.broker.vhost(vhost)?.queue(name)
            && self.state.placements.of(&queue).is_some_and(|placed| Some(placed.placement.creation_id) != creation_id)
        {
            return Ok(broker::Applied::default());
        }
        let cause = Cause { actor: origin.actor.clone(), condition, ..self.cause(&origin.name) };
        let applied =
            self.member.broker.apply_agreed(change, prepared, origin.incarnation == self.member.incarnation, &cause)?;
        self.writes.extend(applied.deleted.iter().map(|queue| self.state.placements.remove(queue)));
        if let Some(queue) = applied.queue.clone().filter(|queue| self.state.placements.of(queue).is_none()) {
            let site = self.choose_site(&queue, origin);
            let placement = Placement::new(self.state.layout.new_number(), site, origin.incarnation);
            let restore = self.restore_mark.take();
            self.place(queue, Placement { restore, ..placement });
        }
        Ok(applied)
    }

    fn cause(&self, node: &str) -> Cause {
        let agreed = Agreed { node: node.into(), place: (self.state.layout.cluster, self.count) };
        Cause { agreed: Some(agreed), ..Cause::default() }
    }

    fn tell(&self, kind: &'static str, node: &str) {
        let (place, is_own) = ((self.state.layout.cluster, self.count), self.state.epochs.contains_key(&DEFINITIONS));
        self.member.broker.events.record_agreed(Class::Node, Event::new(kind).named(node), place, node, is_own);
    }

    fn choose_site(&mut self, queue: &Queue, origin: &Origin) -> Site {
        let on_ram = self.state.layout.node(&origin.name).is_some_and(|node| node.ram);
        let replicas = if self.is_of_format_1 { queue.declared_replicas() } else { queue.replicas() };
        match replicas {
            Some(replicas) => Site::Group(self.choose_group(queue, replicas, origin)),
            None if on_ram && queue.spec.is_stored() => Site::Node(self.state.layout.choose_node(origin, None, |_| 0)),
            None => Site::Node(origin.name.clone()),
        }
    }

    fn choose_group(&mut self, queue: &Queue, replicas: Replicas, origin: &Origin) -> u64 {
        let (State { layout, placements, .. }, local) = (&mut *self.state, queue.is_client_local());
        layout.choose_group(replicas, origin, |group| if local { 0 } else { placements.load(group) })
    }

    fn place(&mut self, queue: Arc<Queue>, placement: Placement) {
        // After a crash a queue's one node gives out again the ids that it had not synced, so what was copied from it
        // is of no use to a move that starts afresh.
        let is_restarted = self.state.placements.of(&queue).is_some_and(|old| match &old.placement {
            Placement { site: Site::Node(home), moving: Some(begun), .. } => {
                home != self.member.name() && placement.placement_ids().all(|id| id != begun.placement_id)
            }
            _ => false,
        });
        let is_emptied =
            self.state.placements.of(&queue).is_some_and(|old| old.placement.generation != placement.generation);
        self.writes.push(self.state.placements.place(queue.clone(), placement));
        if is_emptied {
            queue.assume(Role::Idle);
        }
        if is_restarted || is_emptied {
            queue.keep_copy(false);
        }
        if let Some(placed) = self.state.placements.of(&queue) {
            self.member.keep_or_clear(self.state, placed);
            self.member.assign(self.state, placed);
        }
    }

    fn delete(&mut self, node: &str, chosen: impl Fn(&Placed) -> bool) {
        let queues: Vec<_> =
            self.state.placements.all().filter(|one| chosen(one)).map(|one| one.queue.clone()).collect();
        for queue in queues {
            let (vhost, name) = (queue.vhost.clone(), queue.spec.name.clone());
            let change = Change::DeleteQueue { vhost, name, condition: Condition::ALWAYS };
            let cause = Cause { reason: Some(format!("node {node} has restarted or gone")), ..self.cause(node) };
            let is_own = self.state.epochs.contains_key(&DEFINITIONS);
            _ = self.member.broker.apply_agreed(change, Prepared::default(), is_own, &cause);
            self.writes.push(self.state.placements.remove(&queue));
        }
    }

    /// The queues that were on that node alone go with it.
    fn forget(&mut self, name: String) -> Result<(), String> {
        let gone = self.state.layout.forget(&name)?;
        self.state.outcomes.forget(&name);
        tracing::warn!(node = name, "a node has been forgotten");
        self.tell("node.deleted", &name);
        if name == self.member.name() {
            self.member.expelled.cancel();
        }
        self.delete(&name, |one| match &one.placement.site {
            Site::Node(home) => *home == name,
            Site::Group(group) => gone.contains(group),
        });
        self.abort_restores_of(&name);
        Ok(())
    }

    fn adopt(
        &mut self,
        Snapshot { layout, definitions, placements, outcomes, is_new }: Snapshot,
    ) -> Result<(), Exception> {
        let (broker, own) = (&self.member.broker, &self.state.placements);
        let created = foldhash::HashSet::from_iter(placements.iter().map(|(_, _, placement)| placement.creation_id));
        let is_same = |queue: &Queue| own.of(queue).is_some_and(|own| created.contains(&own.placement.creation_id));
        let gone: Vec<_> = own.all().map(|one| one.queue.clone()).filter(|queue| !is_same(queue)).collect();
        broker.adopt(definitions, is_same)?;
        if is_new {
            broker.mark_as_new();
        }
        self.writes.extend(gone.iter().map(|queue| self.state.placements.remove(queue)));
        self.writes.push(MetadataWrite::new(once::KEY, &outcomes));
        (self.state.layout, self.state.outcomes) = (layout, outcomes);
        self.member.marks_changed.notify_one();
        for (vhost, name, placement) in placements {
            self.place(broker.vhost(&vhost)?.queue(&name)?, placement);
        }
        self.member.misplaced.notify_one();
        Ok(())
    }
}
