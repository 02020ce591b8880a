//! AMQP 1.0 as RabbitMQ speaks it: the state of connections, sessions and links.

mod address;
mod connection;
mod fault;
mod filter_set;
mod handshake;
mod incoming;
mod link;
mod management;
mod outcomes;
mod outgoing;
mod paired;
mod properties;
mod session;
mod shared;
mod terminus;
mod windows;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::amqp;
use super::driver::Preamble;
use crate::client::Connections;
use crate::transport::Accepted;

/// As listings name it, in RabbitMQ's spelling.
pub const PROTOCOL: &str = "AMQP 1-0";

#[derive(Clone, Debug)]
pub struct Settings {
    /// Logins and limits are those of AMQP 0-9-1.
    pub common: Arc<amqp::Settings>,
    /// For a client whose `hostname` names none.
    pub vhost: String,
    /// For each connection, and for each session. Neither is 0.
    pub max_sessions: u16,
    pub max_links: u16,
}

/// Serves one client, whose first bytes are a protocol header of AMQP 1.0.
pub(super) async fn serve(
    preamble: Preamble,
    client: Accepted,
    connections: Arc<Connections>,
    settings: Arc<Settings>,
    stop: CancellationToken,
) {
    let opening = Box::pin(stop.run_until_cancelled(handshake::run(preamble, client, &connections, &settings, &stop)));
    let Some(Some(driver)) = opening.await else { return };
    driver.run(stop).await;
}
