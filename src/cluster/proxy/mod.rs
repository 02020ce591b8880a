//! A queue that is served by another node, or by whichever replica leads it.
//!
//! Every node has a `Queue` for each definition. On one of them it has a [`Role`] and runs its rules. Clients reach
//! that one through their own node's proxy, which opens a session with it over a [`Line`]. When the role moves, the
//! session ends, and the proxy opens another and repeats what has not been answered. Nothing here knows sockets or Raft.

mod client;
mod consumers;
mod copy;
mod lead;
mod repeats;
mod role;
mod server;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::broker::{Query, Queue, Receipt, ReplyLine, Response, SessionId, Unsent};
use crate::exception::Exception;
use crate::message::{Entries, Table};
use crate::queue::{Delivery, Flow, LinkCredit, Settlement, Span};

pub use client::{Location, new_proxy};
pub use copy::Cursors;
pub use lead::{Chunk, Followers, HUGE_BODY, ProposalQueue};
pub use repeats::{RecentBodies, Repeats};
pub use role::Role;
pub use server::ProxyServer;

/// How long a publish, a query or an operator's change waits for a queue to have a leader and a majority.
const LEADER_TIMEOUT: Duration = Duration::from_secs(15);

/// Names a queue throughout the cluster, for as long as it stays on one node or one set of replicas.
pub type PlacementId = u64;
/// Unique among those of one process.
type ProxySessionId = u64;
/// A consumer's id on its own node.
type ConsumerKey = u64;

/// From a proxy to the node that serves its queue.
#[derive(Debug, Serialize, Deserialize)]
pub struct Request(ProxySessionId, RequestKind);

#[derive(Debug, Serialize, Deserialize)]
enum RequestKind {
    Open(PlacementId),
    Publish(Vec<Entries>),
    Consume(ConsumerKey, Box<Subscription>),
    Pause(ConsumerKey),
    Cancel(ConsumerKey),
    /// This much of the consumer's window has been passed on.
    Credit(ConsumerKey, u64),
    Settle(Vec<(Option<ConsumerKey>, Span, Settlement)>),
    /// One settlement on many spans, as packed rows: one more than the consumer's key or else 0, and then the span.
    SettlePacked(Settlement, Bytes),
    Query(u64, Query),
    Leave,
    /// A direct reply, which is part of no session.
    Reply {
        vhost: String,
        entries: Entries,
        #[serde(skip)]
        _unsent: Option<Unsent>,
    },
    /// Like [`RequestKind::Consume`], for an AMQP 1.0 link.
    Attach(ConsumerKey, Box<Subscription>, LinkCredit),
    Flow(ConsumerKey, Flow),
    /// With an encoded map.
    Annotate(Span, Bytes),
    StepDown(ConsumerKey),
}

#[derive(Debug, Serialize, Deserialize)]
struct Subscription {
    tag: String,
    session: SessionId,
    channel: u16,
    exclusive: bool,
    prefetch: u16,
    arguments: Table,
}

/// From the node that serves a queue to one of its proxies.
#[derive(Debug, Serialize, Deserialize)]
pub struct SessionEvent(ProxySessionId, EventKind);

#[derive(Debug, Serialize, Deserialize)]
enum EventKind {
    /// The oldest publish that had no answer is safe, but for the messages with these indexes.
    Published(Vec<u32>),
    /// The same, but the node is under pressure, so the publisher is not to know until [`EventKind::Released`].
    Withheld(Vec<u32>),
    Released,
    /// With the offset at which it starts, if the queue is a stream.
    Admitted(ConsumerKey, Result<Option<u64>, Exception>),
    /// Which of the session's consumers, if any, is now the single active one.
    Active(Option<ConsumerKey>),
    Deliver(ConsumerKey, Delivery),
    Response(u64, Result<Response, Exception>),
    /// What has not been answered never will be, and what was delivered is back in the queue.
    Ended,
    /// To a link's flow, with how many more messages there are.
    Answered(ConsumerKey, u64),
    /// Whether the consumer is the active one of its group.
    ActiveInGroup(ConsumerKey, bool),
}

impl Request {
    pub fn session(&self) -> ProxySessionId {
        self.0
    }

    /// Whether it opens or ends its session.
    pub fn changes_session(&self) -> bool {
        matches!(self.1, RequestKind::Open(_) | RequestKind::Leave)
    }
}

impl SessionEvent {
    pub fn session(&self) -> ProxySessionId {
        self.0
    }
}

/// A way to one node, on which each session keeps its order. Windows and receipts bound what waits in it.
#[derive(Clone)]
pub struct Line {
    requests: mpsc::UnboundedSender<Request>,
    sessions: Arc<Mutex<BTreeMap<ProxySessionId, Arc<Queue>>>>,
}

impl Line {
    /// Whoever carries the requests brings the events back to [`Line::receive`].
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Request>) {
        let (requests, carried) = mpsc::unbounded_channel();
        (Self { requests, sessions: Arc::default() }, carried)
    }

    pub fn receive(&self, SessionEvent(session, event): SessionEvent) {
        let queue = self.sessions.lock().get(&session).cloned();
        queue.inspect(|queue| queue.handle_event(session, event));
    }

    /// The line is broken, and its receiver has been dropped.
    pub fn end_sessions(&self) {
        let sessions = std::mem::take(&mut *self.sessions.lock());
        sessions.into_iter().for_each(|(session, queue)| queue.handle_event(session, EventKind::Ended));
    }

    /// A broken line ends its sessions, so a failure needs no word here.
    fn send(&self, session: ProxySessionId, request: RequestKind) {
        _ = self.requests.send(Request(session, request));
    }
}

impl PartialEq for Line {
    fn eq(&self, other: &Self) -> bool {
        self.requests.same_channel(&other.requests)
    }
}

impl ReplyLine for Line {
    fn reply(&self, vhost: String, entries: Entries, receipt: Arc<Receipt>) {
        let _unsent = Some(Unsent::new(receipt, entries.size()));
        self.send(0, RequestKind::Reply { vhost, entries, _unsent });
    }
}
