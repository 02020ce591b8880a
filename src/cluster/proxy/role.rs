//! Taking a queue over, and giving it up.

use std::any::Any;
use std::sync::Arc;

use super::client::{Proxy, serial};
use super::consumers::ProxiedConsumer;
use super::lead::QueueLeader;
use super::server::Server;
use super::{PlacementId, ProposalQueue};
use crate::broker::{Locked, Queue, QueueProxy, Serving};
use crate::message::Millis;
use crate::queue::Rules;

/// What the cluster wants of a queue on this node.
pub enum Role {
    /// Serve it, with no replicas.
    Alone,
    Leader(Arc<ProposalQueue>, PlacementId),
    /// Apply records, if any come.
    Idle,
}

impl Queue {
    pub fn assume(self: &Arc<Self>, role: Role) {
        self.run(|queue| {
            let (is_serving, lead) = (queue.is_serving(), queue.state.serving.lead());
            let has_it = match &role {
                Role::Idle => !is_serving,
                Role::Alone => is_serving && lead.is_none(),
                Role::Leader(proposal_queue, placement_id) => lead.is_some_and(|lead| {
                    Arc::ptr_eq(&lead.proposal_queue, proposal_queue) && lead.placement_id == *placement_id
                }),
            };
            if has_it || !queue.is_open() {
                return;
            } else if is_serving {
                queue.step_down();
            }
            match role {
                Role::Idle => {}
                Role::Alone => queue.serve_with(None),
                Role::Leader(proposal_queue, placement_id) => {
                    // Nobody knows what the last leader delivered.
                    queue.turn.mark_all_delivered();
                    let stamp = queue.turn.lanes.summaries().map(|lane| lane.last_stamp).max().unwrap_or_default();
                    let (lead, lanes) = (QueueLeader::new(proposal_queue, placement_id, stamp), &mut queue.turn.lanes);
                    // If this replica has led before, it may have settlements that were never committed. The others
                    // would keep those messages for good, and deliver them again after some later failover.
                    let ends = lanes.cursors();
                    lead.offer(&lanes.copy_rest(&ends));
                    queue.serve_with(Some(lead));
                }
            }
        });
    }

    /// The first step of giving the queue up with nothing to repeat. Returns whether all that has left it is settled.
    pub fn halt_deliveries(self: &Arc<Self>) -> bool {
        self.run(|Locked { state, .. }| {
            state.rules.common_mut().consumers.halted = true;
            let is_offering = state.rules.dead_letters().is_some_and(|letters| letters.is_offering());
            state.rules.common().unacked == 0 && !is_offering
        })
    }

    /// The second step, after which proxies keep their publishes for the next leader. Returns whether all are answered.
    pub fn halt_publishes(self: &Arc<Self>) -> bool {
        self.run(|Locked { state, .. }| {
            if let Some(server) = Server::of(&mut state.serving) {
                server.winding_down = true;
            }
            state.serving.lead().is_none_or(QueueLeader::all_answered)
        })
    }

    /// Says whether this node keeps one of several copies of the messages, or none at all. It may block.
    pub fn keep_copy(&self, keep: bool) {
        self.set_replica(keep);
        if keep { self.store.lock().set_replica() } else { self.store.clear() }
    }
}

/// For a change of role, which must follow at once.
fn take_proxy(serving: &mut Serving) -> Option<Box<Proxy>> {
    let proxy: Box<dyn Any> = match std::mem::replace(serving, Serving::Restoring) {
        Serving::Here { proxy: Some(proxy), .. } | Serving::Elsewhere { proxy, .. } => proxy,
        Serving::Here { .. } | Serving::Restoring => return None,
    };
    proxy.downcast().ok()
}

impl Locked<'_> {
    fn serve_with(&mut self, lead: Option<QueueLeader>) {
        // Without replicas this node's clients need no proxy, unless they are using it already.
        let proxy = take_proxy(&mut self.state.serving)
            .filter(|proxy| lead.is_some() || !proxy.is_unused() || proxy.session.is_some())
            .map(|proxy| proxy as Box<dyn QueueProxy>);
        self.take_over(Serving::Here { server: Some(Box::new(Server::new(lead))), proxy });
    }

    /// Whatever was delivered is ready again for whoever comes next, and settlements on it count no more.
    fn step_down(&mut self) {
        let state = &mut *self.state;
        state.serving.server_mut().into_iter().for_each(|server| server.end_sessions());
        let mut proxy = take_proxy(&mut state.serving).unwrap_or_default();
        let mut consumers = std::mem::take(&mut state.rules.common_mut().consumers);
        for member in consumers.disband(self.queue.kind).into_iter().filter(|one| one.consumer.remote_key.is_none()) {
            proxy.consumers.insert(member.consumer.id, ProxiedConsumer::carrying_on(member));
        }
        state.rules = Rules::idle(state.rules.settings().clone());
        proxy.send_or_expire(self.queue);
        (state.serving, state.epoch) = (Serving::Elsewhere { proxy, report: None }, serial());
        self.record_figures(Millis(0));
    }
}
