//! A queue's consumers, and whose turn it is.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use super::consumer_groups::{ConsumerGroups, Membership};
use super::delivery::Delivery;
use super::link_credit::{Answer, Ask, Flow, LinkCredit};
use super::selection::Filtering;
use super::spec::QueueType;
use super::spec::arguments::Settings;
use crate::message::{Entry, Millis};

/// Whoever takes a queue's messages.
pub trait Consumer {
    fn terms(&self) -> Terms;

    /// What it starts with, if it is paced by link credit.
    fn link_credit(&self) -> Option<LinkCredit>;

    /// Takes credit for a delivery of this weight from the limits that it shares with other consumers. If there is
    /// none, it waits for some, and its caller [resumes](ConsumerSet::resume) it then.
    fn take_credit(self: &Arc<Self>, weight: u64) -> bool;

    /// About how much of that credit is left.
    fn room(&self) -> Room;

    /// Takes credit for several deliveries, if there is enough. It does not wait.
    fn take_room(&self, taken: Room) -> bool;

    fn stop_waiting(&self);

    /// Whether it wants only some of a stream's messages.
    fn is_filtered(&self) -> bool;

    fn membership(&self) -> Option<&Membership>;
}

/// An amount of credit. The last of its deliveries may overshoot the weight.
#[derive(Clone, Copy, Default)]
pub struct Room {
    pub deliveries: u64,
    pub weight: u64,
}

/// What a consumer has asked for.
#[derive(Clone, Copy)]
pub struct Terms {
    /// Later consumers have higher ids.
    pub id: u64,
    pub priority: i64,
    /// How many deliveries may await a settlement; 0 for any number.
    pub prefetch: u16,
    pub no_ack: bool,
    pub exclusive: bool,
}

/// Where a consumer stands in a stream.
#[derive(Debug, Default)]
pub struct Cursor {
    pub next: u64,
    /// Earlier messages are stepped over.
    pub since: Millis,
    pub filtering: Filtering,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// In the rotation.
    Ready,
    /// At its prefetch count, out of link credit, or standing by for a single active consumer.
    Resting,
    /// Waiting for credit from its channel or its connection.
    Waiting,
    /// About to leave, and given nothing more.
    Paused,
}

pub struct Member<C> {
    pub consumer: Arc<C>,
    state: State,
    unacked: u64,
    /// Without a limit, unless the consumer is a link.
    link: LinkCredit,
    pub cursor: Cursor,
}

/// A consumer whose queue has ceased to serve it.
pub struct FormerMember<C> {
    pub consumer: Arc<C>,
    pub paused: bool,
    /// Where it stood in a stream.
    pub offset: Option<u64>,
    pub link_credit: Option<LinkCredit>,
}

/// What a queue has for its consumers, after it has served them.
#[derive(Clone, Copy)]
pub enum Supply {
    Work { ready: u64, is_loading: bool },
    Stream { end: u64 },
}

pub struct ConsumerSet<C> {
    members: foldhash::HashMap<u64, Member<C>>,
    /// The priority and id of each ready consumer: highest priority first, and then in turn.
    rotation: VecDeque<(i64, u64)>,
    /// With a single active consumer: the one that is, and the one that should be once that one has finished.
    active: Option<(u64, u64)>,
    /// Whether that may have changed since the caller last cleared this.
    pub has_elected: bool,
    /// Those whose flow awaits an answer, each with where a stream ended when it asked.
    asking: Vec<(u64, Option<u64>)>,
    groups: Option<Box<ConsumerGroups>>,
    pub exclusive: bool,
    /// Nobody is given anything more.
    pub halted: bool,
}

impl<C> Default for ConsumerSet<C> {
    fn default() -> Self {
        Self {
            members: Default::default(),
            rotation: VecDeque::new(),
            active: None,
            has_elected: false,
            asking: Vec::new(),
            groups: None,
            exclusive: false,
            halted: false,
        }
    }
}

impl<C: Consumer> Member<C> {
    fn has_credit(&self) -> bool {
        let prefetch = self.consumer.terms().prefetch;
        (prefetch == 0 || self.unacked < prefetch.into()) && self.link.is_left()
    }

    #[inline]
    fn admit(&mut self, entry: &Entry<'_>) -> bool {
        let admitted = self.consumer.take_credit(Delivery::weight_of(entry));
        self.unacked += u64::from(admitted && !self.consumer.terms().no_ack);
        self.link.taken += u64::from(admitted);
        admitted
    }
}

impl<C: Consumer> ConsumerSet<C> {
    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn any_ready(&self) -> bool {
        !self.rotation.is_empty() && !self.halted
    }

    pub fn best_ready_priority(&self) -> Option<i64> {
        self.rotation.front().filter(|_| !self.halted).map(|&(priority, _)| priority)
    }

    pub fn ready(&self) -> Vec<u64> {
        self.rotation.iter().map(|&(_, id)| id).filter(|_| !self.halted).collect()
    }

    pub fn member(&mut self, id: u64) -> Option<&mut Member<C>> {
        self.members.get_mut(&id)
    }

    /// Each consumer, and whether it may be given messages.
    pub fn consumers(&self) -> impl Iterator<Item = (&Arc<C>, bool)> {
        self.members.iter().map(|(&id, member)| (&member.consumer, self.active.is_none_or(|(active, _)| active == id)))
    }

    pub fn single_active(&self) -> Option<&C> {
        self.members.get(&self.active?.0).map(|member| &*member.consumer)
    }

    pub fn add(&mut self, consumer: Arc<C>, cursor: Cursor, settings: &Settings) {
        let id = consumer.terms().id;
        let link =
            consumer.link_credit().unwrap_or(LinkCredit { taken: 0, flow: Flow { limit: u64::MAX, asks: None } });
        self.asking.extend(link.flow.asks.map(|_| (id, None)));
        consumer.membership().inspect(|membership| self.groups.get_or_insert_default().join(id, membership));
        self.members.insert(id, Member { consumer, state: State::Resting, unacked: 0, link, cursor });
        self.elect(settings);
        self.wake(id);
    }

    pub fn remove(&mut self, id: u64, settings: &Settings) -> bool {
        self.pause(id);
        if let Some((groups, name)) = self.group_of(id) {
            groups.leave(id, name);
        }
        let removed = self.members.remove(&id).is_some();
        self.exclusive &= !removed;
        self.elect(settings);
        removed
    }

    fn group_of(&mut self, id: u64) -> Option<(&mut ConsumerGroups, &str)> {
        Some((self.groups.as_deref_mut()?, &self.members.get(&id)?.consumer.membership()?.group))
    }

    /// The member of a group has stopped, as it was told to.
    pub fn step_down(&mut self, id: u64) {
        if let Some((groups, name)) = self.group_of(id) {
            groups.step_down(id, name);
        }
    }

    /// The members of groups that are to start, or to stop.
    pub fn take_group_changes(&mut self) -> Vec<(Arc<C>, bool)> {
        let changes = self.groups.iter_mut().flat_map(|groups| groups.changes.drain(..));
        changes.filter_map(|(id, is_active)| Some((self.members.get(&id)?.consumer.clone(), is_active))).collect()
    }

    pub fn pause(&mut self, id: u64) {
        let Some(member) = self.members.get_mut(&id) else { return };
        match std::mem::replace(&mut member.state, State::Paused) {
            State::Ready => leave(&mut self.rotation, id),
            State::Waiting => member.consumer.stop_waiting(),
            State::Resting | State::Paused => {}
        }
    }

    pub fn disband(&mut self, kind: QueueType) -> Vec<FormerMember<C>> {
        let former = |Member { consumer, state, cursor, link, .. }: &Member<C>| FormerMember {
            consumer: consumer.clone(),
            paused: *state == State::Paused,
            offset: (kind == QueueType::Stream).then_some(cursor.next),
            link_credit: consumer.link_credit().map(|_| *link),
        };
        let members: Vec<_> = self.members.values().map(former).collect();
        members.iter().for_each(|member| self.pause(member.consumer.terms().id));
        members
    }

    /// A classic queue keeps to its earliest consumer. A quorum queue prefers a higher priority.
    fn elect(&mut self, settings: &Settings) {
        if !settings.single_active_consumer {
            return;
        }
        self.has_elected = true;
        let current = self.active.map(|(active, _)| active).filter(|id| self.members.contains_key(id));
        let rank =
            |member: &Member<C>| if settings.kind == QueueType::Quorum { member.consumer.terms().priority } else { 0 };
        let best = self.members.iter().min_by_key(|&(&id, member)| (Reverse(rank(member)), Some(id) != current, id));
        self.active = best.map(|(&best, _)| (current.unwrap_or(best), best));
        if let Some((active, best)) = self.active {
            if active != best
                && let Some((_, id)) = self.rotation.pop_front()
            {
                self.members.entry(id).and_modify(|member| member.state = State::Resting);
            }
            self.credit(active, 0);
        }
    }

    /// Notes that a consumer has given its settlement on `count` deliveries.
    pub fn credit(&mut self, mut id: u64, count: u64) {
        let Some(member) = self.members.get_mut(&id) else { return };
        member.unacked = member.unacked.saturating_sub(count);
        if let Some((active, best)) = &mut self.active
            && *active == id
            && member.unacked == 0
        {
            self.has_elected |= active != best;
            (*active, id) = (*best, *best);
        }
        self.wake(id);
    }

    pub fn set_flow(&mut self, id: u64, flow: Flow) {
        let Some(member) = self.members.get_mut(&id) else { return };
        member.link.flow = flow;
        self.asking.extend(flow.asks.map(|_| (id, None)));
        if member.state == State::Ready && !member.link.is_left() {
            member.state = State::Resting;
            leave(&mut self.rotation, id);
        }
        self.wake(id);
    }

    #[inline]
    pub fn any_asking(&self) -> bool {
        !self.asking.is_empty()
    }

    /// Answers the flows that need wait no longer.
    pub(super) fn answer_flows(&mut self, supply: Supply) -> Vec<(Arc<C>, Answer)> {
        let mut answers = Vec::new();
        self.asking.retain_mut(|(id, end_then)| {
            let Some(member) = self.members.get_mut(id) else { return false };
            let is_served = matches!(member.state, State::Ready | State::Waiting);
            let (available, has_more) = match supply {
                Supply::Work { ready, is_loading } => {
                    (ready, ready > 0 && (is_loading || member.state == State::Waiting))
                }
                Supply::Stream { end } => {
                    (end.saturating_sub(member.cursor.next), member.cursor.next < *end_then.get_or_insert(end))
                }
            };
            let ran_dry = member.link.flow.asks == Some(Ask::Drain) && member.link.is_left();
            // A queue that is being handed over leaves the drain to its next leader.
            if ran_dry && (self.halted || is_served && has_more) {
                return true;
            }
            member.link.answer();
            if member.state == State::Ready && !member.link.is_left() {
                member.state = State::Resting;
                leave(&mut self.rotation, *id);
            }
            answers.push((member.consumer.clone(), Answer { available, ran_dry }));
            false
        });
        answers
    }

    /// Notes that a consumer no longer waits for credit.
    pub fn resume(&mut self, id: u64) {
        if let Some(member) = self.members.get_mut(&id).filter(|member| member.state == State::Waiting) {
            member.state = State::Resting;
            self.wake(id);
        }
    }

    fn wake(&mut self, id: u64) {
        let allowed = self.active.is_none_or(|active| active == (id, id));
        if let Some(member) =
            self.members.get_mut(&id).filter(|one| allowed && one.state == State::Resting && one.has_credit())
        {
            member.state = State::Ready;
            join(&mut self.rotation, (member.consumer.terms().priority, id));
        }
    }

    /// The ready consumer and what it could take, if there is no other to take turns with.
    #[inline]
    pub fn only_ready(&self) -> Option<(u64, Room)> {
        let &(_, id) = self.rotation.front().filter(|_| self.rotation.len() == 1 && !self.halted)?;
        let Member { consumer, unacked, link, .. } = self.members.get(&id)?;
        let (Terms { prefetch, no_ack, .. }, room) = (consumer.terms(), consumer.room());
        let own = if prefetch == 0 || no_ack { u64::MAX } else { u64::from(prefetch).saturating_sub(*unacked) };
        let deliveries = room.deliveries.min(own).min(link.flow.limit.saturating_sub(link.taken));
        Some((id, Room { deliveries, ..room }))
    }

    /// Gives that consumer several messages, unless its credit has gone to another queue meanwhile.
    pub fn assign_run(&mut self, id: u64, run: Room) -> bool {
        let Some(member) = self.members.get_mut(&id).filter(|member| member.consumer.take_room(run)) else {
            return false;
        };
        member.unacked += if member.consumer.terms().no_ack { 0 } else { run.deliveries };
        member.link.taken += run.deliveries;
        if !member.has_credit() {
            member.state = State::Resting;
            leave(&mut self.rotation, id);
        }
        true
    }

    /// Gives `entry` to the consumer whose turn it is, passing over those that cannot take it.
    #[inline]
    pub fn assign(&mut self, entry: &Entry<'_>) -> Option<u64> {
        while !self.halted
            && let Some(turn @ (_, id)) = self.rotation.pop_front()
        {
            let (admitted, still_ready) = self.offer(id, entry);
            if still_ready {
                join(&mut self.rotation, turn);
            }
            if admitted {
                return Some(id);
            }
        }
        None
    }

    /// Offers `entry` to one ready consumer. Returns whether it took it, and whether it is still ready.
    /// If it is not, the caller takes it out of the rotation.
    #[inline]
    pub fn offer(&mut self, id: u64, entry: &Entry<'_>) -> (bool, bool) {
        let Some(member) = self.members.get_mut(&id) else { return (false, false) };
        let admitted = member.admit(entry);
        if !admitted {
            member.state = State::Waiting;
        } else if !member.has_credit() {
            member.state = State::Resting;
        }
        (admitted, member.state == State::Ready)
    }

    pub fn drop_unready(&mut self) {
        self.rotation.retain(|(_, id)| self.members.get(id).is_some_and(|member| member.state == State::Ready));
    }
}

fn leave(rotation: &mut VecDeque<(i64, u64)>, id: u64) {
    // Consumers tend to leave in the order of their coming, or its reverse.
    if rotation.pop_back_if(|&mut (_, last)| last == id).is_none() {
        rotation.iter().position(|&(_, other)| other == id).and_then(|place| rotation.remove(place));
    }
}

#[inline]
fn join(rotation: &mut VecDeque<(i64, u64)>, turn: (i64, u64)) {
    if rotation.back().is_none_or(|last| last.0 >= turn.0) {
        rotation.push_back(turn);
    } else {
        rotation.insert(rotation.partition_point(|other| other.0 >= turn.0), turn);
    }
}
