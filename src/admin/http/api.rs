//! What the routes act on.

use std::sync::Arc;

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

use super::{Error, Logins, progress};
use crate::admin::process::{CommandError, Node, NodeCommand};
use crate::broker::Broker;
use crate::client::Connections;
use crate::cluster::Cluster;
use crate::transport::Intake;

/// How many replies are built at once. More would take processors from the clients.
const MAX_OFFLOADED: usize = 2;
/// How many backups are taken at once. Each keeps the pages that were in RAM when it began.
const MAX_BACKUPS: usize = 2;

pub type State = axum::extract::State<Arc<Api>>;

pub struct Api {
    pub(in crate::admin) broker: Arc<Broker>,
    pub(in crate::admin) connections: Arc<Connections>,
    pub(in crate::admin) node: Node,
    /// Cancelled to stop the node, by the API or by anything else.
    pub(in crate::admin) stop: CancellationToken,
    pub(in crate::admin) backups: Arc<Semaphore>,
    /// For the one import of a large definitions file.
    pub(in crate::admin) imports: Arc<Semaphore>,
    pub(super) logins: Logins,
    offloaded: Arc<Semaphore>,
    restores: Arc<Semaphore>,
}

impl Api {
    pub fn new(connections: Arc<Connections>, node: Node, stop: CancellationToken) -> Arc<Self> {
        let permits = |count| Arc::new(Semaphore::new(count));
        let api = Arc::new(Self {
            broker: connections.broker.clone(),
            connections,
            node,
            stop,
            backups: permits(MAX_BACKUPS),
            imports: permits(1),
            logins: Logins::default(),
            offloaded: permits(MAX_OFFLOADED),
            restores: permits(1),
        });
        let weak = Arc::downgrade(&api);
        api.broker.observe(move |event| _ = weak.upgrade().inspect(|api| api.logins.follow(&api.broker, event)));
        api
    }

    /// This node's name.
    pub fn name(&self) -> &str {
        &self.broker.node_name
    }

    /// `None` on a lone node, even if it listens for others.
    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.node.cluster.as_ref().filter(|_| self.broker.is_clustered())
    }

    /// Whether an operator has drained the node.
    pub fn is_under_maintenance(&self) -> bool {
        let is_drained = || Some(self.cluster()?.outline()?.node(self.name())?.drained);
        let intake = *self.node.intake.lock();
        intake == Intake::Maintenance || is_drained() == Some(true)
    }

    /// Why the app has yet to start, while it waits for the node's peers.
    pub fn waiting(&self) -> Option<String> {
        self.node.cluster.as_ref()?.waiting().filter(|_| !self.node.is_running())
    }

    pub fn require_running(&self) -> Result<(), Error> {
        if let Some(reason) = self.waiting() {
            return Err(Error::wrong_state(format!("the node is waiting for its peers: {reason}")));
        }
        let stopped = "this command needs the app to be running; start it with `leveretctl start_app`";
        if self.node.is_running() { Ok(()) } else { Err(Error::wrong_state(stopped)) }
    }

    /// Builds a reply away from the threads that carry messages, and only a few at a time.
    pub async fn offload<T: Send + 'static>(&self, build: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
        // Tokio's task is compiled anew for each type of closure.
        let build: Box<dyn FnOnce() -> T + Send> = Box::new(build);
        self.offload_boxed(build).await
    }

    async fn offload_boxed<T: Send + 'static>(&self, build: Box<dyn FnOnce() -> T + Send>) -> Result<T, Error> {
        let permit = self.offloaded.clone().acquire_owned().await.map_err(Error::internal)?;
        tokio::task::spawn_blocking(move || (build(), drop(permit)).0).await.map_err(Error::internal)
    }

    /// Only one restore or migration runs at a time.
    pub async fn restore_permit(&self) -> Result<OwnedSemaphorePermit, Error> {
        progress::acquire(&self.restores, "another restore or migration is under way").await
    }

    /// Has the node's main task carry out a command, and waits for it.
    pub async fn command(&self, command: NodeCommand) -> Result<StatusCode, Error> {
        let (reply, answer) = oneshot::channel();
        // If the node takes no more commands, `reply` is dropped, and the wait below says so.
        _ = self.node.commands.send((command, reply)).await;
        match answer.await {
            Ok(Ok(())) => Ok(StatusCode::NO_CONTENT),
            Ok(Err(CommandError::AppIsRunning)) => {
                Err(Error::wrong_state("this command needs the app to be stopped; stop it with `leveretctl stop_app`"))
            }
            Ok(Err(CommandError::Failed(reason))) => Err(Error::internal(reason)),
            Err(_) => Err(Error::internal("the node is stopping")),
        }
    }
}
