//! What a queue is on this node, and the two traits through which a cluster carries its clients' requests.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::queries::{Query, Reply, Report};
use super::{Consumer, InFlight, Locked, Queue, Receipt};
use crate::exception::{Exception, ReplyCode};
use crate::journal::{LaneId, Record};
use crate::message::{Entries, Entry, Millis};
use crate::queue::{Answer, Delivery, Flow, Rules, Settlement, Turn};

pub enum Serving {
    /// It runs its rules. On a lone node it has neither a server nor a proxy.
    Here {
        server: Option<Box<dyn QueueServer>>,
        /// The way in for this node's own clients, unless they use the rules directly.
        proxy: Option<Box<dyn QueueProxy>>,
    },
    /// Another node serves it, or none does yet. If this node has a replica, that applies the leader's records.
    Elsewhere { proxy: Box<dyn QueueProxy>, report: Option<Box<Report>> },
    /// It is being filled from a backup, so it delivers nothing and refuses messages.
    Restoring,
}

/// Carries what this node's clients do with a queue to wherever that is served. It is called under the queue's lock.
pub trait QueueProxy: Any + Send {
    /// `numbers` are those that the messages have in the batch of the `receipt`.
    fn publish(&mut self, queue: &Arc<Queue>, entries: Vec<Entries>, numbers: Vec<u32>, receipt: Arc<Receipt>);

    fn settle(&mut self, settlements: Vec<(InFlight, Settlement)>);

    fn annotate(&mut self, held: &InFlight, map: Bytes);

    fn ask(&mut self, queue: &Arc<Queue>, query: Query) -> Reply;

    fn consume(&mut self, queue: &Arc<Queue>, consumer: Arc<Consumer>);

    fn pause(&mut self, consumer: u64);

    /// The consumer no longer waits for credit.
    fn resume(&mut self, consumer: u64);

    fn set_flow(&mut self, consumer: u64, flow: Flow);

    /// The member of a group has stopped, as it was told to.
    fn step_down(&mut self, consumer: u64);

    fn cancel(&mut self, consumer: u64);

    /// Each, and whether it is the single active one.
    fn consumers(&self) -> Vec<(&Arc<Consumer>, bool)>;

    /// Whether a publish has gone unanswered for this long.
    fn has_kept_waiting(&self, time: Duration) -> bool;

    /// The queue has been deleted. Publishes without an answer are dropped, and refused too if it had to be empty.
    fn close(&mut self, queue: &Queue, if_empty: bool);
}

/// Makes the proxy with which each queue of a clustered node starts.
pub type NewProxy = fn() -> Box<dyn QueueProxy>;

/// Serves a queue's proxies, and leads its replicas if it has any. It is called under the queue's lock.
pub trait QueueServer: Any + Send {
    /// To the remote consumer with this key.
    fn deliver(&mut self, queue: &Queue, remote_key: (u64, u64), delivery: Delivery);

    fn answer_flow(&mut self, queue: &Queue, remote_key: (u64, u64), answer: Answer);

    /// Says which remote consumer, if any, is the single active one.
    fn announce_active(&mut self, remote_key: Option<(u64, u64)>);

    /// Says whether this remote consumer is the active one of its group.
    fn announce_in_group(&mut self, remote_key: (u64, u64), is_active: bool);

    /// Proposes settlements and returns to the replicas.
    fn replicate(&self, records: &[Record]);

    /// Proposes an entry for a lane that holds no messages, and returns its id. `None` without replicas.
    fn propose(&mut self, turn: &mut Turn<'_, Consumer>, lane: LaneId, entry: &Entry<'_>) -> Option<u64>;

    /// How many messages have been proposed, and have yet to join the queue.
    fn uncommitted(&self) -> u64;

    /// Resolves to whether all that has been proposed was committed in time. `None` without replicas.
    fn commit(&self) -> Option<BoxFuture<'static, bool>>;

    fn end_sessions(&mut self);
}

impl Serving {
    pub const ALONE: Self = Self::Here { server: None, proxy: None };

    #[inline]
    pub fn server(&self) -> Option<&dyn QueueServer> {
        if let Self::Here { server, .. } = self { server.as_deref() } else { None }
    }

    #[inline]
    pub fn server_mut(&mut self) -> Option<&mut dyn QueueServer> {
        if let Self::Here { server: Some(server), .. } = self { Some(&mut **server) } else { None }
    }

    #[inline]
    pub fn proxy(&self) -> Option<&dyn QueueProxy> {
        match self {
            Self::Here { proxy: Some(proxy), .. } | Self::Elsewhere { proxy, .. } => Some(&**proxy),
            Self::Here { .. } | Self::Restoring => None,
        }
    }

    #[inline]
    pub fn proxy_mut(&mut self) -> Option<&mut dyn QueueProxy> {
        match self {
            Self::Here { proxy: Some(proxy), .. } | Self::Elsewhere { proxy, .. } => Some(&mut **proxy),
            Self::Here { .. } | Self::Restoring => None,
        }
    }

    /// What the node that serves the queue last said of it.
    pub fn report(&self) -> Option<&Report> {
        if let Self::Elsewhere { report, .. } = self { report.as_deref() } else { None }
    }
}

impl Locked<'_> {
    /// Starts the rules on the messages that this node has.
    pub fn take_over(&mut self, serving: Serving) {
        let Self { state, turn, .. } = self;
        state.rules = Rules::new(state.rules.settings().clone(), &mut turn.lanes, turn.now);
        state.serving = serving;
        // What was taken over has not just arrived.
        self.record_figures(Millis(0));
    }
}

impl Queue {
    pub fn is_served_here(&self) -> bool {
        self.state.lock().is_served_here()
    }

    /// Whether a publish from this node has gone unanswered for this long.
    pub(in crate::broker) fn has_kept_waiting(&self, time: Duration) -> bool {
        self.state.lock().serving.proxy().is_some_and(|proxy| proxy.has_kept_waiting(time))
    }

    pub(crate) fn leaderless(&self) -> Exception {
        ReplyCode::InternalError.because(format_args!("{} has no leader that a majority follows", self.resource()))
    }

    /// Resolves once all that has been done to the queue here is on disk, and on a majority's if it is replicated.
    pub async fn stored(&self) -> Result<(), Exception> {
        let (position, commit) = {
            let state = self.state.lock();
            // The next leader may never hear of it.
            if !state.is_served_here() {
                return Err(self.changed_nodes());
            }
            (state.logged, state.serving.server().and_then(|server| server.commit()))
        };
        if let Some(services) = self.services.upgrade() {
            services.journal().synced(position).await?;
        }
        let Some(commit) = commit else { return Ok(()) };
        if commit.await { Ok(()) } else { Err(self.leaderless()) }
    }
}
