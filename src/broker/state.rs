//! All that a broker holds, and how to look it up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;

use super::binding::BindingSpec;
use super::changed::ChangedQueues;
use super::confirm_hold::ConfirmHold;
use super::definition::{CLUSTER_NAME, Definition, Definitions};
use super::exchange::Exchange;
use super::metadata::{Metadata, MetadataWrite};
use super::monitor::Monitor;
use super::observers::{AppliedEvent, Observers};
use super::peers::{ClientCounter, ClientCounts, Peers, QueueNodes, StreamAddresses};
use super::queue::{NewProxy, Services, synced_at_last};
use super::vhost::{self, Vhost, VhostSpec};
use super::{Key, Queue, clock};
use crate::auth::{Attempts, Chain, LoginThrottle, UserSpec};
use crate::events::EventLog;
use crate::exception::{Exception, ReplyCode};
use crate::journal::{Id, Journal, Position, Store, SyncTimes, Synced};
use crate::metrics::{Churn, ClientTraffic, Drops};
use crate::queue::{QueueSpec, QueueType, Settings};
use crate::routing::{Destination, Plugin};

/// What the node's settings give where no definition says otherwise.
#[derive(Default)]
pub struct Defaults {
    pub cluster_name: Option<String>,
    /// For new vhosts.
    pub queue_type: QueueType,
}

pub struct Broker {
    pub node_name: String,
    /// This broker, as its queues see it.
    pub(super) services: Weak<dyn Services>,
    pub(super) new_proxy: NewProxy,
    pub churn: Churn,
    /// What the queues have dropped while they were served here, those that have gone too. By their type, and by whether
    /// their dead letters are to arrive at least once.
    pub(super) drops: Mutex<[[Drops; 2]; 3]>,
    pub events: EventLog,
    pub(super) changed_queues: ChangedQueues,
    pub(crate) journal: Journal,
    pub(super) metadata: Mutex<Metadata>,
    pub(super) clock: Mutex<clock::Saved>,
    pub(super) clustered: AtomicBool,
    pub(super) peers: RwLock<Option<Arc<dyn Peers>>>,
    pub(super) vhosts: vhost::Registry<Vhost>,
    pub(super) users: vhost::Registry<UserSpec>,
    pub(super) plugins: vhost::Registry<Plugin>,
    /// Those who may log in from this machine only.
    pub loopback_users: RwLock<Vec<String>>,
    pub(super) logins: OnceLock<(Chain, LoginThrottle)>,
    pub login_attempts: Attempts,
    pub defaults: RwLock<Defaults>,
    pub stream_addresses: RwLock<StreamAddresses>,
    pub client_counter: RwLock<Option<ClientCounter>>,
    /// The due messages of delayed exchanges that reached no queue, which no connection is there to count.
    pub delayed_traffic: Mutex<Option<ClientTraffic>>,
    pub(super) definitions: Mutex<Definitions>,
    /// Of the retained messages of all vhosts.
    pub(super) retained_weight: Arc<AtomicUsize>,
    pub(super) observers: Observers,
    /// For the one task that moves queues to the replicas that policies ask for.
    pub policies_applied: tokio::sync::Notify,
    /// For the one task that takes up the MQTT sessions whose time no node keeps.
    pub sessions_orphaned: tokio::sync::Notify,
    /// Runs the queues' timers and dead-lettering, which the journal's threads may start too.
    pub(super) runtime: Handle,
    /// Whether clients are being served. Otherwise nothing expires, and no queue takes their absence as disuse.
    pub(super) serving: AtomicBool,
    /// Ends the matching of policies, which the process would otherwise wait for.
    pub(super) closed: AtomicBool,
    pub(super) monitor: Monitor,
    /// The slowest sync and the longest round trip of the other nodes.
    pub(super) latency_of_others: Mutex<(Duration, Duration)>,
    pub(crate) confirm_hold: Arc<ConfirmHold>,
}

impl Broker {
    /// The observer is called while the definitions are locked, so it must be quick and must not call the broker.
    pub fn observe(&self, observer: impl Fn(AppliedEvent<'_>) + Send + Sync + 'static) {
        self.observers.add(Box::new(observer));
    }

    /// Takes up any messages that the journal has under `id`.
    pub(super) fn new_queue(&self, id: Id, vhost: &Vhost, spec: QueueSpec, settings: Settings) -> Arc<Queue> {
        Queue::new(self.services.clone(), &self.journal, id, (&vhost.name, &vhost.tracer), spec, settings)
    }

    pub(super) fn is_serving(&self) -> bool {
        self.serving.load(Relaxed)
    }

    pub fn drops_of(&self, kind: QueueType, at_least_once: bool) -> Drops {
        self.drops.lock()[kind as usize][usize::from(at_least_once)]
    }

    pub fn drops(&self) -> Drops {
        let mut sum = Drops::default();
        self.drops.lock().iter().flatten().for_each(|&part| sum += part);
        sum
    }

    /// From now on, the queues that change are noted. At first all count as changed.
    pub fn follow_queues(&self) {
        self.changed_queues.follow(|| self.vhosts().iter().flat_map(|vhost| vhost.queues()).collect());
    }

    /// Resolves once a queue has changed, or a client has published.
    pub async fn queues_change(&self) {
        self.changed_queues.any.notified().await;
    }

    /// Each is noted again only after [`Queue::clear_changed`]. One that has been deleted cannot be upgraded.
    pub fn take_changed_queues(&self) -> BTreeMap<Id, Weak<Queue>> {
        self.changed_queues.take()
    }

    pub fn plugin(&self, name: &str) -> Option<Arc<Plugin>> {
        vhost::find(&self.plugins, name)
    }

    pub fn plugin_names(&self) -> BTreeSet<String> {
        self.plugins.iter().map(|plugin| plugin.key().clone()).collect()
    }

    pub fn definition(&self, key: &Key) -> Option<Definition> {
        self.definitions.lock().keyed.get(key).map(|(_, definition)| definition.clone())
    }

    /// The definitions whose keys are `wanted`, in the order of their keys.
    pub fn definitions(&self, wanted: impl Fn(&Key) -> bool) -> Vec<Definition> {
        let keyed = &self.definitions.lock().keyed;
        keyed.iter().filter(|(key, _)| wanted(key)).map(|(_, (_, definition))| definition.clone()).collect()
    }

    /// The node's own, unless an operator has chosen another.
    pub fn cluster_name(&self) -> String {
        match self.definition(&Key::GlobalParameter(CLUSTER_NAME.into())) {
            Some(Definition::GlobalParameter { value: serde_json::Value::String(name), .. }) => name,
            _ => self.defaults.read().cluster_name.clone().unwrap_or_else(|| self.node_name.clone()),
        }
    }

    /// What a vhost is until it is given settings of its own.
    pub fn new_vhost(&self, name: String) -> VhostSpec {
        VhostSpec { name, default_queue_type: self.defaults.read().queue_type, ..VhostSpec::default() }
    }

    pub fn vhost(&self, name: &str) -> Result<Arc<Vhost>, Exception> {
        vhost::find(&self.vhosts, name).ok_or_else(|| Key::Vhost(name.into()).not_found())
    }

    pub fn vhosts(&self) -> Vec<Arc<Vhost>> {
        vhost::all(&self.vhosts)
    }

    /// The bindings that start at `exchange`. The default exchange's are implied, and not listed.
    pub fn bindings(&self, exchange: &Exchange) -> Vec<BindingSpec> {
        let bindings = Vec::from_iter(self.definitions.lock().bindings.from(exchange.id).cloned());
        bindings.iter().map(|binding| binding.spec()).collect()
    }

    pub fn sync_times(&self) -> SyncTimes {
        self.journal.sync_times()
    }

    /// The bindings that end at `destination`, but for the default exchange's.
    pub fn bindings_to(&self, vhost: &Vhost, destination: &Destination) -> Result<Vec<BindingSpec>, Exception> {
        let id = match destination {
            Destination::Queue(name) => vhost.queue(name)?.id,
            Destination::Exchange(name) => vhost.exchange(name)?.id,
        };
        Ok(self.definitions.lock().bindings.to(id).map(|binding| binding.spec()).collect())
    }

    /// Like [`Broker::synced`], but outlasts a failing disk.
    pub async fn synced_at_last(&self, position: Position) {
        synced_at_last(&self.journal, position).await;
    }

    /// Resolves once everything up to `position` is on disk.
    pub fn synced(&self, position: Position) -> Synced {
        self.journal.synced(position)
    }
}

impl Broker {
    pub fn metadata<T: DeserializeOwned>(&self, name: &str) -> serde_json::Result<Option<T>> {
        self.metadata.lock().get(name)
    }

    pub fn metadata_keys(&self, prefix: &str) -> Vec<String> {
        self.metadata.lock().names().filter(|name| name.starts_with(prefix)).cloned().collect()
    }

    /// A crash keeps all of these or none.
    pub fn write_metadata(&self, writes: impl IntoIterator<Item = MetadataWrite>) -> Position {
        self.metadata.lock().write(&self.journal, writes)
    }

    /// The messages that are kept under a name. Whoever removes the name discards them.
    pub fn store_of_metadata(&self, name: &str) -> Option<Store> {
        self.metadata.lock().id(name).map(|id| self.journal.store(id, name.into()))
    }
}

impl Broker {
    #[inline]
    pub fn is_clustered(&self) -> bool {
        self.clustered.load(Relaxed)
    }

    /// Whether a stored name means this node. A lone node may have been renamed, or restored from another's backup.
    pub fn is_this_node(&self, name: &str) -> bool {
        name == self.node_name || !self.is_clustered()
    }

    /// Whether this node takes part in a cluster that has no member of that name.
    pub fn is_outside_cluster(&self, name: &str) -> bool {
        self.peers().is_some_and(|peers| !peers.has_member(name))
    }

    /// With `None`, a member refuses every change.
    pub fn set_peers(&self, peers: Option<Arc<dyn Peers>>) {
        *self.peers.write() = peers;
        self.sessions_orphaned.notify_one();
    }

    /// Resolves once the auto-deletions that this node has set off are made, so that a client's next request sees them.
    pub async fn catch_up(&self) {
        if let Some(peers) = self.peers() {
            peers.catch_up().await;
        }
    }

    /// See [`Peers::refresh_definitions`].
    pub async fn refresh_definitions(&self) -> Result<(), Exception> {
        let Some(peers) = self.peers() else { return Ok(()) };
        peers.refresh_definitions().await
    }

    /// Looks up what is to be deleted. A node that is cut off or behind may not know of it, so it fails only once the
    /// definitions are up to date.
    pub async fn find_to_delete<T>(&self, find: impl Fn() -> Result<T, Exception>) -> Result<T, Exception> {
        if let Ok(found) = find() {
            return Ok(found);
        }
        self.refresh_definitions().await?;
        find()
    }

    /// Fails while a member of the cluster cannot read a message in the format of AMQP 1.0.
    pub fn check_amqp10(&self) -> Result<(), Exception> {
        self.check_upgraded("cannot store the messages of AMQP 1.0 or the stream protocol")
    }

    /// Fails while a member of the cluster cannot make a purge or a deletion depend on a count of messages.
    pub fn check_at_most(&self) -> Result<(), Exception> {
        self.check_upgraded("cannot limit how many messages are lost")
    }

    pub(super) fn check_federation(&self) -> Result<(), Exception> {
        self.check_upgraded("has no federation")
    }

    fn check_upgraded(&self, lack: &str) -> Result<(), Exception> {
        if self.peers().is_none_or(|peers| peers.reads_amqp10()) {
            return Ok(());
        }
        let remedy = "upgrade it, or raise its cluster.max_protocol_version";
        Err(ReplyCode::NotImplemented.because(format_args!("a member of the cluster {lack}; {remedy}")))
    }

    pub fn nodes_of(&self, queue: &Queue) -> QueueNodes {
        self.peers().map_or_else(|| QueueNodes::only(&self.node_name), |peers| peers.nodes_of(queue))
    }

    /// See [`Peers::stream_addresses`].
    pub async fn stream_addresses_of_peers(&self) -> Vec<(String, StreamAddresses)> {
        let Some(peers) = self.peers() else { return Vec::new() };
        peers.stream_addresses().await
    }

    pub fn count_own_clients(&self, user: &str, vhost: &str) -> ClientCounts {
        self.client_counter.read().as_ref().map(|count| count(user, vhost)).unwrap_or_default()
    }

    /// See [`Peers::count_clients`]. `None` on a lone node.
    pub fn count_clients_of_peers(&self, user: &str, vhost: &str) -> Option<BoxFuture<'static, ClientCounts>> {
        Some(self.peers()?.count_clients(user, vhost))
    }

    pub(super) fn peers(&self) -> Option<Arc<dyn Peers>> {
        self.peers.read().clone()
    }
}
