//! Taking a queue over, and giving it up.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::consumers::ProxiedConsumer;
use super::host::ProxySession;
use super::lead::Lead;
use super::proxy::serial;
use super::{PlacementId, ProposalQueue, Proxy, Report};
use crate::broker::queue::{Locked, Queue};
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

/// What a queue is on this node.
pub enum Serving {
    /// It runs its rules, alone or as the leader of its replicas.
    Here(Server),
    /// Another node serves it, or none does yet. If this node has a replica, that applies the leader's records.
    Elsewhere { proxy: Box<Proxy>, report: Option<Box<Report>> },
    /// It is being filled from a backup, so it delivers nothing and refuses messages.
    Restoring,
}

/// On a lone node all of this stays empty.
#[derive(Default)]
pub struct Server {
    /// `None` if it has no replicas.
    pub(super) lead: Option<Box<Lead>>,
    pub(super) sessions: BTreeMap<u64, ProxySession>,
    /// It takes no more publishes, since it is about to be handed over.
    pub(super) winding_down: bool,
    /// The way in for this node's own clients, unless they use the rules directly.
    proxy: Option<Box<Proxy>>,
}

impl Serving {
    #[inline]
    pub fn lead(&self) -> Option<&Lead> {
        if let Self::Here(server) = self { server.lead.as_deref() } else { None }
    }

    #[inline]
    pub fn proxy(&self) -> Option<&Proxy> {
        match self {
            Self::Here(server) => server.proxy.as_deref(),
            Self::Elsewhere { proxy, .. } => Some(proxy),
            Self::Restoring => None,
        }
    }

    #[inline]
    pub fn proxy_mut(&mut self) -> Option<&mut Proxy> {
        match self {
            Self::Here(server) => server.proxy.as_deref_mut(),
            Self::Elsewhere { proxy, .. } => Some(proxy),
            Self::Restoring => None,
        }
    }

    /// What the node that serves the queue last said of it.
    pub fn report(&self) -> Option<&Report> {
        if let Self::Elsewhere { report, .. } = self { report.as_deref() } else { None }
    }

    pub fn session(&mut self, number: u64) -> Option<&mut ProxySession> {
        if let Self::Here(server) = self { server.sessions.get_mut(&number) } else { None }
    }

    pub fn end_sessions(&mut self) {
        if let Self::Here(server) = self {
            std::mem::take(&mut server.sessions).into_values().for_each(ProxySession::end);
        }
    }

    /// For a change of role, which must follow at once.
    fn take_proxy(&mut self) -> Option<Box<Proxy>> {
        match std::mem::replace(self, Self::Restoring) {
            Self::Here(server) => server.proxy,
            Self::Elsewhere { proxy, .. } => Some(proxy),
            Self::Restoring => None,
        }
    }
}

impl Queue {
    pub fn is_served_here(&self) -> bool {
        self.state.lock().is_served_here()
    }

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
                Role::Alone => queue.take_over(None),
                Role::Leader(proposal_queue, placement_id) => {
                    // Nobody knows what the last leader delivered.
                    queue.turn.mark_all_delivered();
                    let stamp = queue.turn.lanes.summaries().map(|lane| lane.last_stamp).max().unwrap_or_default();
                    queue.take_over(Some(Lead::new(proposal_queue, placement_id, stamp).into()));
                }
            }
        });
    }

    /// Stops delivering, and leading, new messages, so that the queue can be given up with little to repeat.
    /// Returns whether nothing is under way any more.
    pub fn wind_down(self: &Arc<Self>) -> bool {
        self.run(|Locked { state, .. }| {
            if let Serving::Here(server) = &mut state.serving {
                server.winding_down = true;
            }
            state.rules.common_mut().consumers.halted = true;
            let is_offering = state.rules.dead_letters().is_some_and(|letters| letters.is_offering());
            state.rules.common().unacked == 0 && !is_offering && state.serving.lead().is_none_or(Lead::is_settled)
        })
    }

    /// Says whether this node keeps one of several copies of the messages, or none at all. It may block.
    pub fn keep_copy(&self, keep: bool) {
        if keep { self.store.lock().set_replica() } else { self.store.clear() }
    }
}

impl Locked<'_> {
    fn take_over(&mut self, lead: Option<Box<Lead>>) {
        let Self { state, turn, .. } = self;
        // Without replicas this node's clients need no proxy, unless they are using it already.
        let proxy =
            state.serving.take_proxy().filter(|proxy| lead.is_some() || !proxy.is_unused() || proxy.session.is_some());
        state.serving = Serving::Here(Server { lead, proxy, ..Server::default() });
        state.rules = Rules::new(state.rules.settings().clone(), &mut turn.lanes, turn.now);
        // What was taken over has not just arrived.
        self.record_figures(Millis(0));
    }

    /// Whatever was delivered is ready again for whoever comes next, and settlements on it count no more.
    fn step_down(&mut self) {
        let state = &mut *self.state;
        state.serving.end_sessions();
        let mut proxy = state.serving.take_proxy().unwrap_or_default();
        let mut consumers = std::mem::take(&mut state.rules.common_mut().consumers);
        for (consumer, paused, offset) in consumers.disband(self.queue.kind) {
            if consumer.remote_key.is_none() {
                proxy.consumers.insert(consumer.id, ProxiedConsumer::carrying_on(consumer, paused, offset));
            }
        }
        state.rules = Rules::idle(state.rules.settings().clone());
        proxy.attend(self.queue);
        (state.serving, state.epoch) = (Serving::Elsewhere { proxy, report: None }, serial());
        self.record_figures(Millis(0));
    }
}
