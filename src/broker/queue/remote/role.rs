//! Taking a queue over, and giving it up.

use std::sync::Arc;

use super::attached::Attached;
use super::lead::Lead;
use super::proxy::serial;
use super::{PlacementId, ProposalQueue, Proxy};
use crate::broker::queue::rules::Rules;
use crate::broker::queue::{Locked, Queue};
use crate::message::Millis;

/// What the cluster wants of a queue on this node.
pub enum Role {
    /// Serve it, with no replicas.
    Alone,
    Leader(Arc<ProposalQueue>, PlacementId),
    /// Apply records, if any come.
    Idle,
}

pub enum Serving {
    Alone,
    Leader(Box<Lead>),
    Idle,
}

impl Serving {
    #[inline]
    pub fn lead(&self) -> Option<&Lead> {
        if let Self::Leader(lead) = self { Some(lead) } else { None }
    }
}

impl Queue {
    pub fn is_served_here(&self) -> bool {
        !matches!(self.state.lock().serving, Serving::Idle)
    }

    pub fn assume(self: &Arc<Self>, role: Role) {
        let mut locked = self.lock(Millis::now());
        match (&locked.state.serving, &role) {
            _ if !locked.is_open() => return,
            (Serving::Alone, Role::Alone) | (Serving::Idle, Role::Idle) => return,
            (Serving::Leader(lead), Role::Leader(proposal_queue, placement_id))
                if Arc::ptr_eq(&lead.proposal_queue, proposal_queue) && lead.placement_id == *placement_id =>
            {
                return;
            }
            (Serving::Idle, _) => {}
            _ => locked.step_down(),
        }
        let Locked { state, turn, .. } = &mut locked;
        let stamp = turn.lanes.summaries().map(|lane| lane.last_stamp).max().unwrap_or_default();
        state.serving = match role {
            Role::Idle => return,
            Role::Alone => {
                // This node's clients need no proxy, unless they are using it already.
                state.proxy.take_if(|proxy| proxy.is_unused() && proxy.visit.is_none());
                Serving::Alone
            }
            Role::Leader(proposal_queue, placement_id) => {
                // Nobody knows what the last leader delivered.
                turn.mark_all_delivered();
                Serving::Leader(Box::new(Lead::new(proposal_queue, placement_id, stamp)))
            }
        };
        state.rules = Rules::new(state.rules.settings.clone(), &mut turn.lanes, turn.now);
        state.report = None;
        // What was taken over has not just arrived.
        locked.record_figures(Millis(0));
    }

    /// Stops delivering, and leading, new messages, so that the queue can be given up with little to repeat.
    /// Returns whether nothing is under way any more.
    pub fn wind_down(self: &Arc<Self>) -> bool {
        let state = &mut self.lock(Millis::now()).state;
        state.winding_down = !matches!(state.serving, Serving::Idle);
        state.rules.roster.halted = true;
        let is_offering = state.rules.dead_letters.as_ref().is_some_and(|letters| letters.is_offering());
        state.rules.unacked == 0 && !is_offering && state.serving.lead().is_none_or(Lead::is_settled)
    }

    /// Says whether this node keeps one of several copies of the messages, or none at all. It may block.
    pub fn keep_copy(&self, keep: bool) {
        if keep { self.store.lock().set_replica() } else { self.store.clear() }
    }
}

impl Locked<'_> {
    /// Whatever was delivered is ready again for whoever comes next, and settlements on it count no more.
    fn step_down(&mut self) {
        let state = &mut *self.state;
        let proxy = state.proxy.get_or_insert_with(Box::<Proxy>::default);
        let mut roster = std::mem::take(&mut state.rules.roster);
        for (consumer, paused, offset) in roster.disband(self.queue.kind) {
            if consumer.guest.is_none() {
                proxy.consumers.insert(consumer.id, Attached::carrying_on(consumer, paused, offset));
            }
        }
        std::mem::take(&mut state.visits).into_values().for_each(|visit| visit.end());
        state.rules = Rules::idle(state.rules.settings.clone());
        (state.serving, state.epoch, state.winding_down) = (Serving::Idle, serial(), false);
        proxy.attend(self.queue);
        self.record_figures(Millis(0));
    }
}
