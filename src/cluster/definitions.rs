//! The state machine of the definitions' group: the broker's definitions, the layout, and each queue's placement.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::layout::{DEFINITIONS, Layout, Move, Node, Origin, Placement, Site};
use super::member::{LAYOUT_NOTE, Member, State};
use super::raft::{Applied, Content, Log, Proposal};
use super::seating::Placed;
use crate::broker::remote::Seat;
use crate::broker::{self, Change, Condition, Definition, Exception, Note, Prepared, Queue, Replicas};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    /// `nonce` finds whoever waits for it. A deletion says which queue of that name it means.
    Change {
        change: Change,
        origin: Origin,
        nonce: u64,
        born: Option<Seat>,
    },
    Join(Node),
    /// A member has started, perhaps with another id or address. Its transient queues of other runs are gone.
    Return {
        node: Node,
        run: u64,
    },
    /// A member has been out of reach for a while, and its transient queues are given up.
    Lose(String),
    Forget(String),
    Drain {
        name: String,
        drained: bool,
    },
    Move {
        seat: Seat,
        replicas: Replicas,
        by: u64,
        origin: Origin,
    },
    /// The move to this seat is complete.
    Switch(Seat),
    /// The queues at these seats are to be led by these nodes.
    Spread(Vec<(Seat, String)>),
}

#[derive(Serialize, Deserialize)]
struct Image {
    layout: Layout,
    definitions: Vec<Definition>,
    /// With each queue's vhost and name.
    placements: Vec<(String, String, Placement)>,
}

pub struct Definitions {
    pub member: Arc<Member>,
    pub log: Log,
}

/// One edit on its way in. Its notes are stored together with the mark that it has been applied.
struct Editor<'a> {
    member: &'a Arc<Member>,
    state: &'a mut State,
    notes: Vec<Note>,
    /// Whoever waits for it, and what they are to be told.
    outcome: Option<(u64, Result<broker::Applied, Exception>)>,
}

impl Definitions {
    /// Matches patterns before the member's state is locked.
    fn prepare(&self, edit: &Edit) -> Prepared {
        let broker = &self.member.broker;
        match edit {
            Edit::Change { change, .. } => return broker.prepare_agreed(change),
            // The queue's policy has a say in its new group, which every node must choose alike.
            Edit::Move { seat, .. } => {
                let queue = self.member.state.lock().seating.find(*seat).map(|placed| placed.queue.clone());
                queue.inspect(|queue| broker.apply_policies_to(queue));
            }
            _ => {}
        }
        Prepared::default()
    }

    /// If `edit` fails, the log is not marked as applied.
    fn edit<T>(
        &self,
        applied: Applied,
        edit: impl FnOnce(&mut Editor<'_>) -> io::Result<T>,
    ) -> io::Result<(T, broker::Position)> {
        let (member, count) = (&self.member, applied.count());
        let state = &mut *member.state.lock();
        if member.stop.is_cancelled() {
            return Err(io::Error::other("the node is stopping"));
        }
        let before = state.layout.clone();
        let mut editor = Editor { member, state, notes: Vec::new(), outcome: None };
        let result = edit(&mut editor)?;
        let Editor { notes, outcome, .. } = editor;
        let mut notes: Vec<_> = notes.into_iter().map(|note| note.stored(!member.identity.ram)).collect();
        // A RAM node stores only enough to find the others again.
        let reshaped = (&state.layout.nodes, &state.layout.groups) != (&before.nodes, &before.groups);
        if reshaped || state.layout != before && !member.identity.ram {
            notes.push(Note::new(LAYOUT_NOTE, &state.layout));
        }
        let position = self.log.keep_applied(applied, notes);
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
            let edit = proposal
                .filter(|one| !one.bytes.is_empty())
                .map(|one| serde_json::from_slice(&one.bytes))
                .transpose()?;
            let prepared = edit.as_ref().map(|edit| self.prepare(edit)).unwrap_or_default();
            Ok(self.edit(applied, |editor| Ok(edit.and_then(|edit| editor.apply(edit, prepared).err())))?.0)
        }
        .boxed()
    }

    fn image(&self) -> io::Result<Bytes> {
        let state = self.member.state.lock();
        let named = |Placed { queue, placement, .. }: &Placed| {
            (queue.vhost.clone(), queue.spec.name.clone(), placement.clone())
        };
        let placements = state.seating.all().map(named).collect();
        let image = Image { layout: state.layout.clone(), definitions: self.member.broker.image(), placements };
        Ok(serde_json::to_vec(&image)?.into())
    }

    fn install(&self, applied: Applied, image: Bytes) -> BoxFuture<'_, io::Result<()>> {
        async move {
            let image = serde_json::from_slice(&image)?;
            let (_, position) = self.edit(applied, |editor| editor.adopt(image).map_err(io::Error::other))?;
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

impl Editor<'_> {
    fn apply(&mut self, edit: Edit, prepared: Prepared) -> Result<(), String> {
        let layout = &mut self.state.layout;
        let stranger = |name: &str| format!("'{name}' is not a member of the cluster");
        match edit {
            Edit::Change { change, origin, nonce, born } => {
                layout.node(&origin.name).ok_or_else(|| stranger(&origin.name))?;
                self.outcome = Some((nonce, self.change(change, prepared, &origin, born)));
            }
            Edit::Join(node) => {
                layout.join(node.clone())?;
                tracing::info!(node = node.name, address = node.address, "a node has joined the cluster");
            }
            Edit::Return { node, run } => {
                let site = Site::Node(node.name.clone());
                if layout.node(&node.name).ok_or_else(|| stranger(&node.name))?.first_id != node.first_id {
                    return Err(format!("another node has taken the place of '{}'", node.name));
                }
                layout.join(node)?;
                self.delete(|one| {
                    one.placement.site == site && !one.queue.spec.is_stored() && one.placement.run != run
                });
            }
            Edit::Lose(name) => {
                self.delete(|one| one.placement.site == Site::Node(name.clone()) && !one.queue.spec.is_stored())
            }
            Edit::Forget(name) => self.forget(name)?,
            Edit::Drain { name, drained } => {
                layout.nodes.iter_mut().find(|node| node.name == name).ok_or_else(|| stranger(&name))?.drained = drained
            }
            Edit::Move { seat, replicas, by, origin } => {
                let Placed { queue, placement, .. } = self.seated(|placement| placement.seat == seat, seat)?;
                let group = match placement.bound_for.clone() {
                    // With no loads to go by, the origin is chosen if it can lead.
                    Some(name) => self.state.layout.choose_group(replicas, &Origin { name, ..origin }, |_| 0),
                    None => self.choose_group(&queue, replicas, &origin),
                };
                let moving = Some(Move { seat: self.state.layout.new_number(), group, by });
                self.place(queue, Placement { moving, ..placement });
                // It may be a former leader's, which the present one must start again.
                self.member.misplaced.notify_one();
            }
            Edit::Switch(seat) => {
                let Placed { queue, placement, .. } = self.seated(|placement| placement.seat != seat, seat)?;
                let site = placement.moving.map_or(placement.site, |moving| Site::Group(moving.group));
                self.place(queue, Placement { seat, site, moving: None, bound_for: None, ..placement });
                self.member.misplaced.notify_one();
            }
            Edit::Spread(leaders) => {
                for (seat, leader) in leaders {
                    if let Ok(Placed { queue, placement, .. }) = self.seated(|placement| placement.seat == seat, seat) {
                        self.place(queue, Placement { bound_for: Some(leader), ..placement });
                    }
                }
                self.member.misplaced.notify_one();
            }
        }
        Ok(())
    }

    fn seated(&self, suits: impl Fn(&Placement) -> bool, seat: Seat) -> Result<Placed, String> {
        self.state
            .seating
            .find(seat)
            .filter(|placed| suits(&placed.placement))
            .cloned()
            .ok_or("the queue has moved on".into())
    }

    fn change(
        &mut self,
        change: Change,
        prepared: Prepared,
        origin: &Origin,
        born: Option<Seat>,
    ) -> Result<broker::Applied, Exception> {
        if let Change::DeleteQueue { vhost, name, .. } = &change
            && let Ok(queue) = self.member.broker.vhost(vhost)?.queue(name)
            && self.state.seating.of(&queue).is_some_and(|placed| Some(placed.placement.born) != born)
        {
            return Ok(broker::Applied::default());
        }
        let applied = self.member.broker.apply_agreed(change, prepared, origin.run == self.member.run)?;
        self.notes.extend(applied.deleted.iter().map(|queue| self.state.seating.remove(queue)));
        if let Some(queue) = applied.queue.clone().filter(|queue| self.state.seating.of(queue).is_none()) {
            let on_ram = self.state.layout.node(&origin.name).is_some_and(|node| node.ram);
            let site = match queue.replicas() {
                Some(replicas) => Site::Group(self.choose_group(&queue, replicas, origin)),
                None if on_ram && queue.spec.is_stored() => {
                    Site::Node(self.state.layout.choose_node(origin, None, |_| 0))
                }
                None => Site::Node(origin.name.clone()),
            };
            let seat = self.state.layout.new_number();
            self.place(queue, Placement::new(seat, site, origin.run));
        }
        Ok(applied)
    }

    fn choose_group(&mut self, queue: &Queue, replicas: Replicas, origin: &Origin) -> u64 {
        let (State { layout, seating, .. }, local) = (&mut *self.state, queue.is_client_local());
        layout.choose_group(replicas, origin, |group| if local { 0 } else { seating.load(group) })
    }

    fn place(&mut self, queue: Arc<Queue>, placement: Placement) {
        // After a crash a queue's one node gives out again the ids that it had not synced, so what was copied from it
        // is of no use to a move that starts afresh.
        if let Some(Placement { site: Site::Node(home), moving: Some(begun), .. }) =
            self.state.seating.of(&queue).map(|old| &old.placement)
            && home != self.member.name()
            && placement.seats().all(|seat| seat != begun.seat)
        {
            queue.keep_copy(false);
        }
        self.notes.push(self.state.seating.place(queue.clone(), placement));
        if let Some(placed) = self.state.seating.of(&queue) {
            self.member.keep_or_clear(self.state, placed);
            self.member.assign(self.state, placed);
        }
    }

    fn delete(&mut self, chosen: impl Fn(&Placed) -> bool) {
        let queues: Vec<_> = self.state.seating.all().filter(|one| chosen(one)).map(|one| one.queue.clone()).collect();
        for queue in queues {
            let (vhost, name) = (queue.vhost.clone(), queue.spec.name.clone());
            let change = Change::DeleteQueue { vhost, name, condition: Condition::ALWAYS };
            _ = self.member.broker.apply_agreed(
                change,
                Prepared::default(),
                self.state.tenures.contains_key(&DEFINITIONS),
            );
            self.notes.push(self.state.seating.remove(&queue));
        }
    }

    /// The queues that were on that node alone go with it.
    fn forget(&mut self, name: String) -> Result<(), String> {
        let gone = self.state.layout.forget(&name)?;
        tracing::warn!(node = name, "a node has been forgotten");
        if name == self.member.name() {
            self.member.expelled.cancel();
        }
        self.delete(|one| match &one.placement.site {
            Site::Node(home) => *home == name,
            Site::Group(group) => gone.contains(group),
        });
        Ok(())
    }

    fn adopt(&mut self, Image { layout, definitions, placements }: Image) -> Result<(), Exception> {
        let (broker, seating) = (&self.member.broker, &self.state.seating);
        let born = foldhash::HashSet::from_iter(placements.iter().map(|(_, _, placement)| placement.born));
        let is_same = |queue: &Queue| seating.of(queue).is_some_and(|own| born.contains(&own.placement.born));
        let gone: Vec<_> = seating.all().map(|one| one.queue.clone()).filter(|queue| !is_same(queue)).collect();
        broker.adopt(definitions, is_same)?;
        self.notes.extend(gone.iter().map(|queue| self.state.seating.remove(queue)));
        self.state.layout = layout;
        for (vhost, name, placement) in placements {
            self.place(broker.vhost(&vhost)?.queue(&name)?, placement);
        }
        self.member.misplaced.notify_one();
        Ok(())
    }
}
