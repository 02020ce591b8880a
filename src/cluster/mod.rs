//! Several nodes as one broker. One Raft group holds the definitions, and a few others the replicated queues.
//! A lone node runs none of this but the listener: it founds a cluster when another first joins it.

mod balance;
mod definitions;
mod deletion;
mod disk_watch;
mod forming;
mod group;
mod layout;
mod member;
mod moves;
mod net;
mod once;
mod peers;
mod placements;
mod propose;
mod raft;
mod raft_types;
mod replica;
mod serve;
mod upkeep;
mod view;
mod waits;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

pub use view::{GroupView, NodeView, QueueView, ReplicaView, View};
pub use waits::Late;

use crate::broker::{Broker, Keeping, MEMBERSHIP_KEY};
use crate::trust::{Purpose, Stream, Trust};
use definitions::Edit;
use member::{Identity, Member};
use net::{Hello, SILENCE};

/// How many connections may be in their handshake at once.
const HANDSHAKES: usize = 64;
/// How long the oldest of them has when another waits, so that idle sockets cannot keep a member out.
const CROWDED_HANDSHAKE: Duration = Duration::from_millis(100);
/// How long a node that starts waits to catch up before it serves clients all the same.
const CATCH_UP: Duration = Duration::from_secs(3);

pub struct Cluster {
    broker: Arc<Broker>,
    trust: Trust,
    /// Where the others reach this node.
    address: String,
    /// Whether the config wants it to be a RAM node.
    ram: bool,
    /// `None` while the node is alone or stopped.
    member: Mutex<Option<Arc<Member>>>,
    /// Held to start, stop, found, join or leave. It has the current run, unless the node's app is stopped.
    incarnation: tokio::sync::Mutex<Option<u64>>,
    expelled: Notify,
}

#[derive(Debug, thiserror::Error)]
#[error("the cluster has forgotten this node; reset it")]
struct Expelled;

pub fn is_expulsion(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<Expelled>())
}

fn refusal(text: impl Into<String>) -> io::Error {
    io::Error::other(text.into())
}

impl Cluster {
    pub fn new(broker: Arc<Broker>, trust: Trust, address: String, ram: bool) -> Arc<Self> {
        Arc::new(Self {
            broker,
            trust,
            address,
            ram,
            member: Mutex::default(),
            incarnation: Default::default(),
            expelled: Notify::new(),
        })
    }

    /// Serves other nodes until `stop`. Those who come for the admin API go to `operator`.
    pub async fn listen(
        self: Arc<Self>,
        listener: TcpListener,
        operator: impl Fn(Stream) + Clone + Send + 'static,
        stop: CancellationToken,
    ) {
        // When each began, oldest first. Its token is cancelled when it ends, or to end it.
        let mut handshakes = VecDeque::<(Instant, CancellationToken)>::new();
        let accept = async {
            loop {
                let Ok((socket, peer)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_millis(250)).await;
                    continue;
                };
                handshakes.retain(|(_, turn)| !turn.is_cancelled());
                if handshakes.len() >= HANDSHAKES
                    && let Some((began, oldest)) = handshakes.pop_front()
                {
                    _ = timeout_at(began + CROWDED_HANDSHAKE, oldest.cancelled()).await;
                    oldest.cancel();
                }
                let (cluster, operator, turn) = (self.clone(), operator.clone(), CancellationToken::new());
                handshakes.push_back((Instant::now(), turn.clone()));
                tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
                    let Some(admitted) = turn.run_until_cancelled(cluster.handshake(socket)).await else { return };
                    turn.cancel();
                    match admitted {
                        Ok((stream, Purpose::Operator)) => operator(stream),
                        Ok((stream, Purpose::Peer)) => {
                            _ = cluster
                                .serve_peer(stream)
                                .await
                                .inspect_err(|error| tracing::debug!(%peer, %error, "a node has left"))
                        }
                        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                        Err(error) => tracing::warn!(%peer, %error, "refused a connection to the cluster's port"),
                    }
                }));
            }
        };
        stop.run_until_cancelled(accept).await;
    }

    async fn handshake(&self, socket: TcpStream) -> io::Result<(Stream, Purpose)> {
        timeout(SILENCE, self.trust.accept(socket)).await?
    }

    fn member(&self) -> Option<Arc<Member>> {
        self.member.lock().clone()
    }

    fn running(&self) -> io::Result<Arc<Member>> {
        let why = if self.broker.is_clustered() {
            "this node is stopped; run start_app"
        } else {
            "this node is not in a cluster"
        };
        self.member().ok_or_else(|| refusal(why))
    }

    fn hello(&self, member: Option<&Member>) -> Hello {
        let alone = || Hello { name: self.broker.node_name.clone(), address: self.address.clone(), membership: None };
        member.map_or_else(alone, Member::hello)
    }

    /// Comes before the node serves clients. A member takes its part again, and has a moment to catch up.
    pub async fn start(self: &Arc<Self>) -> io::Result<()> {
        let mut incarnation = self.incarnation.lock().await;
        let incarnation =
            *incarnation.get_or_insert(self.member().map_or_else(member::random, |member| member.incarnation));
        if self.broker.is_clustered() {
            let member = self.take_part(incarnation).await?;
            // With nobody to catch up with there is no point in waiting: the others may be waiting for this one.
            let is_alone = |state: &member::State| {
                !state.peers.is_empty() && state.peers.values().all(|peer| peer.links.is_none() && peer.since.is_some())
            };
            member
                .wait_until(CATCH_UP, |state| {
                    member.returned.is_cancelled() || member.expelled.is_cancelled() || is_alone(state)
                })
                .await;
            if member.expelled.is_cancelled() {
                return Err(io::Error::other(Expelled));
            }
        }
        Ok(())
    }

    /// Comes after the clients have gone. The groups that this node leads are handed over first, if they can be.
    pub async fn stop(&self) {
        let mut incarnation = self.incarnation.lock().await;
        *incarnation = None;
        if let Some(member) = self.member() {
            member.hand_over().await;
        }
        self.step_aside().await;
    }

    async fn step_aside(&self) {
        let member = self.member.lock().take();
        if let Some(member) = member {
            member.shut_down().await;
        }
    }

    /// The lock on the run is held.
    async fn take_part(self: &Arc<Self>, incarnation: u64) -> io::Result<Arc<Member>> {
        if let Some(member) = self.member() {
            return Ok(member);
        }
        let mut identity: Identity =
            self.broker.metadata(MEMBERSHIP_KEY)?.ok_or_else(|| refusal("this node is not in a cluster"))?;
        self.broker.enter_cluster(if identity.ram { Keeping::Nothing } else { Keeping::All }, drop);
        if identity.ram || self.broker.journal.is_damaged() {
            identity = self.renew(identity)?;
        }
        let member =
            Member::start(&self.broker, self.trust.clone(), identity, self.address.clone(), incarnation).await?;
        *self.member.lock() = Some(member.clone());
        tokio::spawn(member.stop.clone().run_until_cancelled_owned(self.clone().supervise(member.clone())));
        Ok(member)
    }

    async fn supervise(self: Arc<Self>, member: Arc<Member>) {
        let has_failed = |group: &Arc<group::Group>| group.raft.metrics().borrow_watched().running_state.clone().err();
        loop {
            if timeout(Duration::from_secs(1), member.expelled.cancelled()).await.is_ok() {
                _ = member.await_release().await;
                return self.expelled.notify_one();
            }
            let failure = member.state.lock().groups.values().find_map(has_failed);
            if failure.is_some() || self.broker.journal.is_damaged() {
                tracing::error!(
                    reason = failure.map(|error| error.to_string()),
                    "this node must take its part in the cluster anew"
                );
                // On a task of its own, since this one ends with the member.
                return drop(tokio::spawn(self.restart()));
            }
        }
    }

    fn restart(self: Arc<Self>) -> futures_util::future::BoxFuture<'static, ()> {
        Box::pin(async move {
            let incarnation = self.incarnation.lock().await;
            self.step_aside().await;
            if let Some(incarnation) = *incarnation
                && let Err(error) = self.take_part(incarnation).await
            {
                tracing::error!(%error, "cannot take part in the cluster");
                self.expelled.notify_one();
            }
        })
    }

    /// Resolves when the node can no longer take part, and should stop serving clients.
    pub async fn expelled(&self) {
        self.expelled.notified().await;
    }

    /// Returns whether some group still counts on that node.
    pub async fn forget(&self, name: &str) -> io::Result<Option<Late>> {
        let member = self.running()?;
        if name == member.name() {
            return Err(refusal("a node cannot forget itself; reset it, or ask another node"));
        }
        member.await_other_majority(name).await.map_err(io::Error::other)?;
        member.propose(&Edit::Forget(name.into())).await.map_err(io::Error::other)?;
        Ok(member.await_replicas().await.err())
    }

    /// A drained node leads nothing that another can lead, until it is revived or starts again.
    /// Returns how many groups with queues it still leads.
    pub async fn set_drained(&self, drained: bool) -> io::Result<usize> {
        let member = self.running()?;
        member.propose(&Edit::Drain { name: member.name().into(), drained }).await.map_err(io::Error::other)?;
        if drained {
            _ = member.await_successors(propose::PATIENCE).await;
        }
        let state = member.state.lock();
        Ok(state.epochs.keys().filter(|&&group| state.placements.load(group) > 0).count())
    }

    /// A connection to another member's admin API.
    pub async fn dial_operator(&self, name: &str) -> io::Result<Stream> {
        let address = self.running()?.state.lock().layout.node(name).map(|node| node.address.clone());
        let address = address.ok_or_else(|| refusal(format!("'{name}' is not a member of the cluster")))?;
        timeout(SILENCE, self.trust.dial(&address, &self.broker.node_name, Purpose::Operator)).await?
    }
}
