//! A broker's start from its journal, and its stop.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;

use super::definition::Definition;
use super::metadata::Metadata;
use super::monitor::Monitor;
use super::peers::MEMBERSHIP_KEY;
use super::state::Broker;
use super::vhost::{self, VhostSpec};
use super::{Change, Condition, Key, NewProxy, clock};
use crate::auth::{Hashing, Password, PermissionSpec, UserSpec};
use crate::events::EventLog;
use crate::exception::{Exception, ReplyCode};
use crate::journal::{self, Journal};
use crate::metrics::Churn;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Journal(#[from] journal::Error),
    #[error("cannot restore definition {0}: {1}")]
    Definition(journal::Id, String),
}

/// A journal that has been opened, and what it holds beside messages.
pub struct Stored {
    journal: Journal,
    metadata: Metadata,
    definitions: BTreeMap<journal::Id, Bytes>,
}

impl Stored {
    pub fn new((journal, mut definitions): (Journal, BTreeMap<journal::Id, Bytes>)) -> Self {
        let mut metadata = Metadata::default();
        definitions.retain(|&id, value| !metadata.restore(id, value));
        Self { journal, metadata, definitions }
    }

    pub fn metadata<T: DeserializeOwned>(&self, name: &str) -> serde_json::Result<Option<T>> {
        self.metadata.get(name)
    }
}

impl Broker {
    /// Recovers what `directory` holds. A new one holds nothing until it is [seeded](Self::seed).
    pub fn recover(
        node_name: String,
        directory: &Path,
        page_memory: usize,
        runtime: Handle,
        new_proxy: NewProxy,
    ) -> Result<Arc<Self>, OpenError> {
        Self::recover_from(node_name, Stored::new(Journal::open(directory, page_memory)?), runtime, new_proxy)
    }

    pub(crate) fn recover_from(
        node_name: String,
        stored: Stored,
        runtime: Handle,
        new_proxy: NewProxy,
    ) -> Result<Arc<Self>, OpenError> {
        let is_member = stored.metadata.has(MEMBERSHIP_KEY);
        let broker = Self::load(node_name, stored, runtime, new_proxy, is_member)?;
        broker.undo_broken_restore();
        broker.start_monitor();
        broker.resume();
        Ok(broker)
    }

    /// A broker that is only to be read. Its queues are idle, as a member's are at first, so none drops a message.
    pub fn inspect(
        node_name: String,
        stored: Stored,
        runtime: Handle,
        new_proxy: NewProxy,
    ) -> Result<Arc<Self>, OpenError> {
        Self::load(node_name, stored, runtime, new_proxy, true)
    }

    fn load(
        node_name: String,
        Stored { journal, metadata, definitions: stored }: Stored,
        runtime: Handle,
        new_proxy: NewProxy,
        clustered: bool,
    ) -> Result<Arc<Self>, OpenError> {
        let broker = Arc::new_cyclic(|broker: &Weak<Self>| Self {
            services: broker.clone(),
            new_proxy,
            events: EventLog::new(node_name.clone()),
            changed_queues: Default::default(),
            node_name,
            churn: Churn::default(),
            drops: Mutex::default(),
            clock: Mutex::new(clock::recover(&journal, &metadata)),
            journal,
            clustered: clustered.into(),
            metadata: Mutex::new(metadata),
            peers: RwLock::default(),
            vhosts: vhost::Registry::default(),
            users: vhost::Registry::default(),
            plugins: vhost::Registry::default(),
            loopback_users: RwLock::new(vec!["guest".into()]),
            logins: Default::default(),
            login_attempts: Default::default(),
            stream_addresses: Default::default(),
            client_counter: Default::default(),
            defaults: RwLock::default(),
            delayed_traffic: Mutex::default(),
            definitions: Mutex::default(),
            retained_weight: Arc::default(),
            observers: Default::default(),
            policies_applied: tokio::sync::Notify::new(),
            sessions_orphaned: tokio::sync::Notify::new(),
            runtime,
            serving: false.into(),
            closed: false.into(),
            monitor: Monitor::default(),
            latency_of_others: Mutex::default(),
            confirm_hold: Arc::default(),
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
        Ok(broker)
    }

    /// Gives a node that has never had them its first vhost and its first administrator.
    pub fn seed(self: &Arc<Self>, vhost: &str, user: &str, password: &str) -> Result<(), Exception> {
        let [configure, write, read] = [".*"; 3].map(String::from);
        let rights = PermissionSpec { user: user.into(), configure, write, read };
        self.seed_with(vhost, rights, password, vec!["administrator".into()])
    }

    /// The same for a user with these rights and tags.
    pub(crate) fn seed_with(
        self: &Arc<Self>,
        vhost: &str,
        rights: PermissionSpec,
        password: &str,
        tags: Vec<String>,
    ) -> Result<(), Exception> {
        if self.definition(&Key::Seeded).is_some() {
            return Ok(());
        }
        let password = Password::new(password, Hashing::default())?;
        let description = "Default virtual host".into();
        let definitions = [
            Definition::Vhost(VhostSpec { description, ..self.new_vhost(vhost.into()) }),
            Definition::User(UserSpec { name: rights.user.clone(), password, tags, ..UserSpec::default() }),
            Definition::Permission { vhost: vhost.into(), spec: rights },
            Definition::Seeded,
        ];
        definitions.into_iter().try_for_each(|definition| self.apply_alone(Change::Declare(definition)).map(drop))?;
        self.mark_as_new();
        Ok(())
    }

    /// Starts the queues' clocks, now that every exchange that they might dead-letter to is there.
    pub fn resume(&self) {
        self.serving.store(true, Relaxed);
        self.vhosts().iter().flat_map(|vhost| vhost.queues()).for_each(|queue| queue.touch_here());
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

    /// Stores everything for a quick and exact restart. It blocks, and comes after the last client has gone.
    pub fn close(&self) -> std::io::Result<()> {
        self.closed.store(true, Relaxed);
        self.save_clock();
        self.journal.close()
    }
}
