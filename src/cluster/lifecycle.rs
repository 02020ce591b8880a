//! A node's part in its cluster: it starts and stops with the broker, and starts again after a failure.

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::command::Command;
use super::discovery::Discovery;
use super::dismissal::{SUPERSEDED, SUPERSEDED_KEY};
use super::group::{Group, LOG_PREFIX};
use super::layout::{DEFINITIONS, Layout, Site};
use super::member::{Identity, LAYOUT_KEY, Member, State, random};
use super::net::{Hello, PEER_TIMEOUT};
use super::placements::PlacementTable;
use super::raft::Log;
use super::salvage;
use super::version;
use super::waits::{Drained, Late};
use crate::broker::{Broker, Keeping, MEMBERSHIP_KEY, MetadataWrite};
use crate::trust::{Dial, Purpose, Stream};

/// How long a node that starts waits to catch up before it serves clients all the same.
const CATCH_UP: Duration = Duration::from_secs(3);

pub struct Settings {
    /// Whether the node joins its peers as a RAM node.
    pub ram: bool,
    /// The newest version of the protocol that it offers.
    pub version: u32,
    pub discovery: Discovery,
}

/// How far a node has come in looking for its peers.
pub struct Search {
    /// Why it still waits.
    pub reason: String,
    /// The process that it wants to found the cluster.
    pub founder: Option<u64>,
}

pub struct Cluster {
    pub(super) broker: Arc<Broker>,
    pub(super) trust: Arc<dyn Dial>,
    /// Where the others reach this node.
    pub(super) address: String,
    pub(super) settings: Settings,
    /// Random, so that the node knows itself under any address.
    pub(super) process: u64,
    /// The id under which it asks to join. It stays until an answer comes, so that a request which was given up on and
    /// arrives late cannot oust the node.
    pub(super) joining_id: Mutex<Option<u64>>,
    /// `None` unless it waits for its peers.
    pub(super) search: Mutex<Option<Search>>,
    /// `None` while the node is alone or stopped.
    member: Mutex<Option<Arc<Member>>>,
    /// Held to start, stop, found, join or leave. It has the current incarnation, unless the broker is stopped.
    pub(super) incarnation: tokio::sync::Mutex<Option<u64>>,
    expelled: Notify,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Expelled(String);

pub fn is_expulsion(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<Expelled>())
}

pub fn refusal(text: impl Into<String>) -> io::Error {
    io::Error::other(text.into())
}

impl Cluster {
    pub fn new(broker: Arc<Broker>, trust: Arc<dyn Dial>, address: String, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            broker,
            trust,
            address,
            settings,
            process: random(),
            joining_id: Mutex::default(),
            search: Mutex::default(),
            member: Mutex::default(),
            incarnation: Default::default(),
            expelled: Notify::new(),
        })
    }

    pub(super) fn member(&self) -> Option<Arc<Member>> {
        self.member.lock().clone()
    }

    pub(super) fn running(&self) -> io::Result<Arc<Member>> {
        let why = if self.broker.is_clustered() {
            "this node is stopped; run start_app"
        } else {
            "this node is not in a cluster"
        };
        self.member().ok_or_else(|| refusal(why))
    }

    pub(super) fn hello(&self, member: Option<&Member>) -> Hello {
        member.map(Member::hello).unwrap_or_else(|| {
            let layout = self.broker.metadata::<Layout>(LAYOUT_KEY).ok().flatten();
            let own = self.broker.metadata::<u64>(SUPERSEDED_KEY).ok().flatten();
            Hello {
                name: self.broker.node_name.clone(),
                address: self.address.clone(),
                version: self.settings.version,
                superseded: layout.into_iter().flat_map(|layout| layout.superseded).chain(own).collect(),
                ..Hello::default()
            }
        })
    }

    /// Called before the node serves clients. A member rejoins its cluster, and has a moment to catch up.
    pub async fn start(self: &Arc<Self>) -> io::Result<()> {
        let mut incarnation = self.incarnation.lock().await;
        let incarnation = *incarnation.get_or_insert(self.member().map_or_else(random, |member| member.incarnation));
        if self.broker.is_clustered() {
            let member = self.start_member(incarnation).await?;
            // With nobody to catch up with there is no point in waiting: the others may be waiting for this one.
            let is_alone = |state: &State| {
                !state.peers.is_empty() && state.peers.values().all(|peer| peer.links.is_none() && peer.since.is_some())
            };
            member
                .wait_until(CATCH_UP, |state| {
                    member.returned.is_cancelled() || member.expelled.is_cancelled() || is_alone(state)
                })
                .await;
            if member.expelled.is_cancelled() {
                let reason = member.dismissal.get().map_or("the cluster has forgotten this node; reset it", |why| why);
                return Err(io::Error::other(Expelled(reason.into())));
            }
        }
        Ok(())
    }

    /// Called after the clients have gone. The groups that this node leads are handed over first, if they can be.
    pub async fn stop(&self) {
        let mut incarnation = self.incarnation.lock().await;
        *incarnation = None;
        self.end_search();
        if let Some(member) = self.member() {
            member.hand_over().await;
        }
        self.stop_member().await;
    }

    pub(super) async fn stop_member(&self) {
        let member = self.member.lock().take();
        if let Some(member) = member {
            member.shut_down().await;
            member.save_depths();
        }
    }

    /// The caller holds the lock on `incarnation`.
    pub(super) async fn start_member(self: &Arc<Self>, incarnation: u64) -> io::Result<Arc<Member>> {
        if let Some(member) = self.member() {
            return Ok(member);
        }
        let mut identity: Identity =
            self.broker.metadata(MEMBERSHIP_KEY)?.ok_or_else(|| refusal("this node is not in a cluster"))?;
        identity.version = self.settings.version;
        let layout: Layout = self.broker.metadata(LAYOUT_KEY)?.ok_or_else(|| refusal("the layout is missing"))?;
        self.broker.enter_cluster(if identity.ram { Keeping::Nothing } else { Keeping::All }, drop);
        if self.is_superseded()? {
            return Err(io::Error::other(Expelled(SUPERSEDED.into())));
        }
        version::check(&self.broker.node_name, identity.version, layout.version).map_err(refusal)?;
        if identity.cluster != layout.cluster {
            self.finish_force(identity, incarnation).await?;
        }
        if identity.ram || self.broker.journal.is_damaged() {
            salvage::sole_replicas(&self.broker).await?;
            identity = self.renew(identity)?;
        }
        let member =
            Member::start(&self.broker, self.trust.clone(), identity, self.address.clone(), incarnation).await?;
        *self.member.lock() = Some(member.clone());
        tokio::spawn(member.stop.clone().run_until_cancelled_owned(self.clone().supervise(member.clone())));
        member.spawn(|member| self.clone().watch_for_split(member));
        Ok(member)
    }

    pub(super) fn is_superseded(&self) -> io::Result<bool> {
        Ok(self.broker.metadata::<u64>(SUPERSEDED_KEY)?.is_some())
    }

    /// For a node that no longer has what it promised to keep. Under a new id it has promised nothing, and catches up
    /// as a learner. Its own classic queues stay as they are.
    fn renew(&self, old: Identity) -> io::Result<Identity> {
        let (broker, name) = (&self.broker, &self.broker.node_name);
        let layout: Layout = broker.metadata(LAYOUT_KEY)?.ok_or_else(|| refusal("the layout is missing"))?;
        let is_only = |group| layout.members(group).iter().all(|node| node.name == *name || node.ram);
        if is_only(DEFINITIONS) {
            broker.journal.forget_damage();
            return Ok(old);
        } else if !old.ram {
            tracing::error!("this node's data is damaged; it rejoins under a new id, and copies its replicas again");
        }
        // First, so that a crash finds the old id nowhere, and the damage still remembered.
        let identity = Identity { id: random(), ..old };
        broker.write_metadata([MetadataWrite::new(MEMBERSHIP_KEY, &identity)]);
        broker.metadata_keys(LOG_PREFIX).iter().for_each(|name| Log::delete(broker, name));
        for placed in PlacementTable::restore(broker)?.all() {
            match &placed.placement.site {
                Site::Node(home) if home == name => {}
                Site::Group(group) if is_only(*group) => {}
                _ => placed.queue.keep_copy(false),
            }
        }
        broker.journal.forget_damage();
        Ok(identity)
    }

    async fn supervise(self: Arc<Self>, member: Arc<Member>) {
        let has_failed = |group: &Arc<Group>| group.raft.metrics().borrow_watched().running_state.clone().err();
        loop {
            if timeout(Duration::from_secs(1), member.expelled.cancelled()).await.is_ok() {
                if member.dismissal.get().is_some() {
                    return drop(tokio::spawn(self.withdraw(member)));
                }
                // Its layout may still list it, and then only another leader would take it out of a group.
                member.hand_over().await;
                _ = member.await_release().await;
                return self.expelled.notify_one();
            }
            let failure = member.state.lock().groups.values().find_map(has_failed);
            if failure.is_some() || self.broker.journal.is_damaged() {
                tracing::error!(
                    reason = failure.map(|error| error.to_string()),
                    "a Raft group failed or local data is damaged; rejoining the cluster"
                );
                // On a task of its own, since this one ends with the member.
                return drop(tokio::spawn(self.restart()));
            }
        }
    }

    fn restart(self: Arc<Self>) -> futures_util::future::BoxFuture<'static, ()> {
        Box::pin(async move {
            let incarnation = self.incarnation.lock().await;
            self.stop_member().await;
            if let Some(incarnation) = *incarnation
                && let Err(error) = self.start_member(incarnation).await
            {
                self.give_up(&error);
            }
        })
    }

    /// Stops a member that has been turned away. It must not wait for its groups, which may still have a majority.
    async fn withdraw(self: Arc<Self>, member: Arc<Member>) {
        let _incarnation = self.incarnation.lock().await;
        if self.member().is_some_and(|current| Arc::ptr_eq(&current, &member)) {
            self.stop_member().await;
            member.dismissal.get().inspect(|reason| self.give_up(reason));
        }
    }

    pub(super) fn give_up(&self, error: &impl Display) {
        tracing::error!(%error, "cannot take part in the cluster");
        self.expelled.notify_one();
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
        member.propose(&Command::Forget(name.into())).await.map_err(io::Error::other)?;
        Ok(member.await_replicas().await.err())
    }

    /// A drained node leads nothing that another can lead, until it is revived or starts again.
    pub async fn set_drained(&self, drained: bool) -> io::Result<Drained> {
        let member = self.running()?;
        member.propose(&Command::Drain { name: member.name().into(), drained }).await.map_err(io::Error::other)?;
        if drained {
            return Ok(member.await_handover().await);
        }
        Ok(member.drained(&member.state.lock()))
    }

    /// A connection to another member's admin API.
    pub async fn dial_operator(&self, name: &str) -> io::Result<Stream> {
        let address = self.running()?.state.lock().layout.node(name).map(|node| node.address.clone());
        let address = address.ok_or_else(|| refusal(format!("'{name}' is not a member of the cluster")))?;
        timeout(PEER_TIMEOUT, self.trust.dial(&address, &self.broker.node_name, Purpose::Operator)).await?
    }
}
