//! RabbitMQ's stream protocol.

mod connection;
mod handshake;
mod manage;
mod metadata;
mod publish;
mod renew;
mod subscribe;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::amqp;
use crate::client::Connections;
use crate::transport::Accepted;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Logins and limits are those of AMQP.
    pub common: amqp::Settings,
    pub frame_max: u32,
    /// In seconds; 0 for none.
    pub heartbeat: u32,
}

/// Serves one client, from its first frame to its last.
pub async fn serve(client: Accepted, connections: Arc<Connections>, settings: Arc<Settings>, stop: CancellationToken) {
    // Boxed, so that the handshake's state does not stay in the task for the life of the connection.
    let opening = Box::pin(stop.run_until_cancelled(handshake::run(client, &connections, &settings, &stop)));
    if let Some(Some(driver)) = opening.await {
        driver.run(stop).await;
    }
}
