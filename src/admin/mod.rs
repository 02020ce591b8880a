//! The admin API: HTTP and JSON, with the routes and field names of RabbitMQ's management API where it has them.

mod alarms;
mod change;
mod connections;
pub(crate) mod definitions;
mod error;
mod exchanges;
mod fields;
mod lifecycle;
mod limits;
mod node;
mod permissions;
mod policies;
mod queues;
mod scope;
mod users;
mod vhosts;

use std::sync::Arc;
use std::time::Duration;

use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use serde_json::Value;
use tokio::net::UnixListener;
use tokio_util::sync::CancellationToken;

pub use lifecycle::{Order, Orders, Refusal};
pub use node::{Listener, Node};

use crate::broker::Broker;
use error::Error;
use scope::Scope;

/// How long requests that are under way may delay a stop.
const GRACE: Duration = Duration::from_secs(2);

/// What the routes act on.
pub struct Api {
    pub broker: Arc<Broker>,
    pub node: Node,
    /// Cancelled to stop the node, by the API or by anything else.
    pub stop: CancellationToken,
}

type Routes = Router<Arc<Api>>;
type State = axum::extract::State<Arc<Api>>;

/// Serves the node's owner until the node stops. Being able to open the socket is all the login there is.
pub async fn listen(listener: UnixListener, api: Api) {
    let stop = api.stop.clone();
    let server = axum::serve(listener, routes(api)).with_graceful_shutdown(stop.clone().cancelled_owned());
    let overdue = async {
        stop.cancelled().await;
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        // The server deals with failed accepts itself, and never returns an error.
        _ = server => {}
        () = overdue => {}
    }
}

fn routes(api: Api) -> Router {
    let api = Arc::new(api);
    Router::new()
        .route("/api/node/status", get(node::status))
        .route("/api/node/stop", post(node::stop))
        .route("/api/node/stop-app", post(lifecycle::stop_app))
        .route("/api/node/start-app", post(lifecycle::start_app))
        .route("/api/node/reset", post(lifecycle::reset))
        .route("/api/node/log-level/{level}", put(lifecycle::set_log_level))
        .merge(alarms::routes())
        .merge(vhosts::routes())
        .merge(users::routes())
        .merge(limits::routes())
        .merge(permissions::routes())
        .merge(policies::routes())
        .merge(exchanges::routes())
        .merge(queues::routes())
        .merge(connections::routes())
        .merge(definitions::routes())
        .fallback(async || Error::not_found("no such route"))
        .layer(from_fn_with_state(api.clone(), lifecycle::require_app))
        .with_state(api)
}

/// Builds a list away from the threads that carry messages, since it may be long.
async fn listing(build: impl FnOnce() -> Vec<Value> + Send + 'static) -> Result<Response, Error> {
    let reply = move || Json(build()).into_response();
    tokio::task::spawn_blocking(reply).await.map_err(Error::internal)
}
