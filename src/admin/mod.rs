//! The admin API: HTTP and JSON, with the routes and field names of RabbitMQ's management API where it has them.
//!
//! `http` is what every route stands on. The other modules are named after the paths that they serve.

mod attention;
mod backup;
mod bindings;
mod channels;
mod connections;
mod consumers;
pub(crate) mod definitions;
mod exchanges;
mod first_migration;
mod health;
mod http;
mod limits;
mod losses;
mod map;
mod messages;
mod metrics;
mod migrate;
mod node;
mod nodes;
mod overview;
mod pages;
mod parameters;
mod permissions;
mod placement;
mod plugins;
mod policies;
mod queues;
mod shovels;
mod trace;
mod traffic;
mod users;
mod vhosts;

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use http::{Settings, listen, listen_for_owner, serve_operators};
pub use node::{Listener, Node, Order, Refusal};
pub use plugins::Part;

use crate::broker::Broker;
use crate::client::Connections;
use crate::cluster::Cluster;
use crate::message::json as fields;
use http::body::{self, Body};
use http::{Caller, Error, Logins, Object, Others, Routes, Scope, View, Who, change, job};

/// How many replies are built at once. More would take processors from the clients.
const TURNS: usize = 2;
/// How many backups are taken at once. Each keeps the pages that were in RAM when it began.
const BACKUPS: usize = 2;

/// What the routes act on.
pub struct Api {
    broker: Arc<Broker>,
    connections: Arc<Connections>,
    node: Node,
    /// Cancelled to stop the node, by the API or by anything else.
    stop: CancellationToken,
    logins: Logins,
    turns: Arc<Semaphore>,
    backups: Arc<Semaphore>,
    /// For the one restore or migration.
    arrivals: Arc<Semaphore>,
    /// For the one import of a large definitions file.
    imports: Arc<Semaphore>,
}

impl Api {
    pub fn new(connections: Arc<Connections>, node: Node, stop: CancellationToken) -> Arc<Self> {
        let [turns, backups, arrivals, imports] = [TURNS, BACKUPS, 1, 1].map(|count| Arc::new(Semaphore::new(count)));
        Arc::new(Self {
            broker: connections.broker.clone(),
            connections,
            node,
            stop,
            logins: Logins::default(),
            turns,
            backups,
            arrivals,
            imports,
        })
    }

    /// This node's.
    fn name(&self) -> &str {
        &self.broker.node_name
    }

    /// `None` on a lone node, even if it listens for others.
    fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.node.cluster.as_ref().filter(|_| self.broker.is_clustered())
    }

    /// Builds a reply away from the threads that carry messages, and only a few at a time.
    async fn aside<T: Send + 'static>(&self, build: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
        let turn = self.turns.clone().acquire_owned().await.map_err(Error::internal)?;
        tokio::task::spawn_blocking(move || (build(), drop(turn)).0).await.map_err(Error::internal)
    }
}

type State = axum::extract::State<Arc<Api>>;

/// What a listener serves.
#[derive(Clone, Copy, PartialEq)]
pub enum Site {
    /// The API and the console.
    Management,
    Metrics,
}

impl Site {
    fn routes(self) -> Routes {
        match self {
            Self::Management => management_routes(),
            Self::Metrics => metrics::routes(),
        }
    }
}

fn management_routes() -> Routes {
    Routes::new()
        .merge(pages::routes())
        .merge(http::login_routes())
        .merge(node::routes())
        .merge(overview::routes())
        .merge(nodes::routes())
        .merge(health::routes())
        .merge(plugins::routes())
        .merge(vhosts::routes())
        .merge(users::routes())
        .merge(limits::routes())
        .merge(permissions::routes())
        .merge(policies::routes())
        .merge(parameters::routes())
        .merge(shovels::routes())
        .merge(exchanges::routes())
        .merge(queues::routes())
        .merge(bindings::routes())
        .merge(messages::routes())
        .merge(connections::routes())
        .merge(channels::routes())
        .merge(consumers::routes())
        .merge(definitions::routes())
        .merge(backup::routes())
        .merge(migrate::routes())
        .merge(attention::routes())
        .merge(map::routes())
        .merge(trace::routes())
        .with_index("/api/routes", Who::Management)
}
