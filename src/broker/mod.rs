//! Vhosts, exchanges and queues: the rules of messaging, whatever the protocol.

mod alarms;
mod batch;
mod binding;
mod change;
mod clock;
mod definition;
pub mod delay;
mod envelope;
mod equivalence;
mod exchange;
mod metadata;
mod observers;
mod peers;
mod policy;
mod preview;
mod queue;
mod rehearsal;
mod reply_to;
mod session_id;
mod trace;
mod unacked;
mod users;
mod vhost;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;

pub use alarms::BackPressure;
pub use batch::{Batch, Outcome};
pub use binding::BindingSpec;
pub use change::{Amendment, Applied, Change, Prepared, Record, TAKEN_OVER};
pub use clock::{CLOCK_KEY, ClockReading};
pub use definition::check_not_default;
pub use definition::{CLUSTER_NAME, Definition, Key, ShovelSpec};
pub use envelope::Envelope;
pub use exchange::{ALTERNATE, Exchange, ExchangeSpec, Target};
pub use metadata::{MetadataWrite, SWITCHES_KEY};
pub use observers::AppliedEvent;
pub use peers::{Keeping, MEMBERSHIP_KEY, Peers};
pub use policy::{ApplyTo, Effective, PolicySpec};
pub use queue::Obstacle;
pub use queue::remote::{self, Receipt};
pub use queue::{
    Alteration, Condition, Consumer, ConsumerSpec, Counts, Credit, Delivery, Event, Filter, Found, Got, InFlight,
    Inbox, Queue, QueueSpec, QueueType, Redrive, Redriven, Replicas, Settlement, Span, Walk,
};
pub use queue::{Cut, Excess, Filling, Losses, NewLimits};
pub use rehearsal::Rehearsal;
pub use reply_to::REPLY_TO;
pub use session_id::{SessionId, generated_name};
pub use trace::{Excerpt, TRACE_EXCHANGE, TraceEvent, TraceEventRef, TraceFilter, TraceKind, Watch};
pub use unacked::{Taken, Unacked};
pub use vhost::{Vhost, VhostSpec};

use crate::auth::{Hashing, Password, PermissionSpec, UserSpec};
use crate::exception::{Exception, ReplyCode};
use crate::journal::{self, Journal};
pub use crate::journal::{Position, SyncTimes, Synced};
use crate::metrics::{Churn, ClientTraffic, Drops};
use crate::routing::{Destination, Plugin};

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Journal(#[from] journal::Error),
    #[error("cannot restore definition {0}: {1}")]
    Definition(journal::Id, String),
}

pub struct Broker {
    pub node_name: String,
    pub churn: Churn,
    /// What the queues have dropped while they were served here, those that have gone too.
    pub drops: Mutex<Drops>,
    pub(crate) journal: Journal,
    metadata: Mutex<metadata::Metadata>,
    clock: Mutex<clock::Saved>,
    clustered: AtomicBool,
    peers: RwLock<Option<Arc<dyn Peers>>>,
    vhosts: vhost::Registry<Vhost>,
    users: vhost::Registry<UserSpec>,
    plugins: vhost::Registry<Plugin>,
    /// Those who may log in from this machine only.
    pub loopback_users: RwLock<Vec<String>>,
    /// The due messages of delayed exchanges that reached no queue, which no connection is there to count.
    pub delayed_traffic: Mutex<Option<ClientTraffic>>,
    definitions: Mutex<change::Definitions>,
    observers: observers::Observers,
    /// For the one task that moves queues to the replicas that policies ask for.
    pub policies_applied: tokio::sync::Notify,
    /// Runs the queues' timers and dead-lettering, which the journal's threads may start too.
    runtime: Handle,
    /// Whether clients are being served. Otherwise nothing expires, and no queue takes their absence as disuse.
    serving: AtomicBool,
    /// Ends the matching of policies, which the process would otherwise wait for.
    closed: AtomicBool,
    monitor: alarms::Monitor,
}

impl Broker {
    /// Recovers what `directory` holds. A new one holds nothing until it is [seeded](Self::seed).
    pub fn recover(
        node_name: String,
        directory: &Path,
        page_memory: usize,
        runtime: Handle,
    ) -> Result<Arc<Self>, OpenError> {
        let (journal, mut stored) = Journal::open(directory, page_memory)?;
        let mut metadata = metadata::Metadata::default();
        stored.retain(|&id, value| !metadata.restore(id, value));
        let broker = Arc::new(Self {
            node_name,
            churn: Churn::default(),
            drops: Mutex::default(),
            clock: Mutex::new(clock::recover(&journal, &metadata)),
            journal,
            clustered: metadata.has(MEMBERSHIP_KEY).into(),
            metadata: Mutex::new(metadata),
            peers: RwLock::default(),
            vhosts: vhost::Registry::default(),
            users: vhost::Registry::default(),
            plugins: vhost::Registry::default(),
            loopback_users: RwLock::new(vec!["guest".into()]),
            delayed_traffic: Mutex::default(),
            definitions: Mutex::default(),
            observers: Default::default(),
            policies_applied: tokio::sync::Notify::new(),
            runtime,
            serving: false.into(),
            closed: false.into(),
            monitor: alarms::Monitor::default(),
        });
        broker.save_clock();
        for (id, value) in stored {
            let definition =
                serde_json::from_slice(&value).map_err(|error| OpenError::Definition(id, error.to_string()))?;
            match broker.restore(id, definition) {
                // Damage to the log has cost what this depends on. It stays stored, and the rest still runs.
                Err(error) if error.code == ReplyCode::NotFound => tracing::error!(id, %error, "skipping a definition"),
                restored => restored.map_err(|error| OpenError::Definition(id, error.text))?,
            }
        }
        for vhost in broker.vhosts() {
            vhost.report_bad_patterns();
            broker.apply_policies(&vhost);
        }
        broker.undo_broken_restore();
        broker.start_monitor();
        broker.resume();
        Ok(broker)
    }

    /// Gives a node that has never had them its first vhost and its first administrator.
    pub fn seed(self: &Arc<Self>, vhost: &str, user: &str, password: &str) -> Result<(), Exception> {
        if self.definition(&Key::Seeded).is_some() {
            return Ok(());
        }
        let (password, tags) = (Password::new(password, Hashing::default())?, vec!["administrator".into()]);
        let [configure, write, read] = [".*"; 3].map(String::from);
        let description = "Default virtual host".into();
        let definitions = [
            Definition::Vhost(VhostSpec { name: vhost.into(), description, ..VhostSpec::default() }),
            Definition::User(UserSpec { name: user.into(), password, tags, ..UserSpec::default() }),
            Definition::Permission {
                vhost: vhost.into(),
                spec: PermissionSpec { user: user.into(), configure, write, read },
            },
            Definition::Seeded,
        ];
        definitions.into_iter().try_for_each(|definition| self.apply_alone(Change::Declare(definition)).map(drop))?;
        self.mark_as_new();
        Ok(())
    }

    /// Starts the queues' clocks, now that every exchange that they might dead-letter to is there.
    pub fn resume(&self) {
        self.serving.store(true, Relaxed);
        self.vhosts().iter().flat_map(|vhost| vhost.queues()).for_each(|queue| _ = queue.touch_here());
    }

    /// Call before sending clients away, so that their leaving deletes no auto-delete queue.
    pub fn suspend(&self) {
        self.serving.store(false, Relaxed);
    }

    /// Lets go of all that would not outlast a restart. It comes after the last client has gone.
    pub fn drop_transient(self: &Arc<Self>) -> Result<(), Exception> {
        for vhost in self.vhosts() {
            for queue in vhost.queues() {
                if queue.spec.is_stored() || self.is_clustered() {
                    queue.purge_transient();
                } else {
                    let (vhost, name) = (vhost.name.clone(), queue.spec.name.clone());
                    self.apply_alone(Change::DeleteQueue { vhost, name, condition: Condition::ALWAYS })?;
                }
            }
            for exchange in vhost.exchanges().iter().filter(|exchange| !exchange.spec.durable && !self.is_clustered()) {
                let (vhost, name) = (vhost.name.clone(), exchange.spec.name.clone());
                self.apply_alone(Change::DeleteExchange { vhost, name, if_unused: false })?;
            }
        }
        Ok(())
    }

    /// The observer is called while the definitions are locked, so it must be quick and must not call the broker.
    pub fn observe(&self, observer: impl Fn(AppliedEvent<'_>) + Send + Sync + 'static) {
        self.observers.add(Box::new(observer));
    }

    fn is_serving(&self) -> bool {
        self.serving.load(Relaxed)
    }

    /// Stores everything for a quick and exact restart. It blocks, and comes after the last client has gone.
    pub fn close(&self) -> std::io::Result<()> {
        self.closed.store(true, Relaxed);
        self.save_clock();
        self.journal.close()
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
            _ => self.node_name.clone(),
        }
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
        bindings.iter().map(|binding| binding.spec.clone()).collect()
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
        Ok(self.definitions.lock().bindings.to(id).map(|binding| binding.spec.clone()).collect())
    }

    /// Like [`Broker::synced`], but outlasts a failing disk.
    pub async fn synced_at_last(&self, position: Position) {
        while self.synced(position).await.is_err() {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    /// Resolves once everything up to `position` is on disk.
    pub fn synced(&self, position: Position) -> Synced {
        self.journal.synced(position)
    }
}
