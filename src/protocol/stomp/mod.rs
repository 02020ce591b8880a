//! STOMP 1.0 to 1.2 as RabbitMQ speaks it: destinations and headers, mapped to exchanges, queues and properties.

mod connect;
mod connection;
mod deliver;
mod destination;
pub mod frame;
mod headers;
mod output;
mod receipts;
mod refusal;
mod send;
mod subscribe;
#[cfg(test)]
mod tests;
mod transaction;

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::client::{Anonymous, Connections, Limits};
use crate::transport::Accepted;

#[derive(Clone, Debug)]
pub struct Settings {
    /// What `CONNECTED` calls the broker.
    pub server: String,
    /// These two are for a client that names none.
    pub vhost: String,
    pub anonymous: Anonymous,
    /// The name in a client's certificate that is its user, if it gives no login.
    pub certificate_login: Option<crate::tls::CertificateName>,
    pub handshake_timeout: Duration,
    pub max_message_size: usize,
    pub limits: Limits,
}

/// Serves one client, from its first frame to its last.
pub async fn serve(
    accepted: Accepted,
    connections: Arc<Connections>,
    settings: Arc<Settings>,
    stop: CancellationToken,
) {
    // Boxed, so that the handshake's state does not stay in the task for the life of the connection.
    let opening = Box::pin(stop.run_until_cancelled(connect::run(accepted, &connections, &settings, &stop)));
    if let Some(Some(driver)) = opening.await {
        driver.run(stop).await;
    }
}
