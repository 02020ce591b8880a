//! MQTT 3.1, 3.1.1 and 5.0, as an adapter on the topic exchange. A subscription is a binding to one of the client's
//! queues; the vhost keeps the rest of a session, and the retained messages.

mod at_most_once;
mod certificate;
mod codec;
mod completed;
mod connection;
mod fault;
mod handshake;
mod identity;
mod message;
mod offline;
mod retained;
mod state;
mod subscriptions;
mod takeover;
mod topic;
mod unfinished;

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::client::Connections;
use crate::transport::Accepted;

#[derive(Clone, Debug)]
pub struct Settings {
    /// For a user name that names none.
    pub vhost: String,
    /// `None` if a client must give a user name.
    pub anonymous: Option<crate::client::Anonymous>,
    /// The name in a client's certificate that is its user, if it gives none.
    pub certificate_login: Option<crate::tls::CertificateName>,
    /// The name in a client's certificate that its id must equal.
    pub certificate_client_id: Option<crate::tls::CertificateName>,
    /// In seconds. It is also how long a persistent session of MQTT 3 lasts.
    pub max_session_expiry: u32,
    pub max_inflight: u16,
    pub max_retained_size: usize,
    pub max_message_size: usize,
    pub handshake_timeout: Duration,
}

impl Settings {
    /// A message's limit is on its whole packet, which is what MQTT 5 can tell a client.
    fn max_packet(&self) -> usize {
        self.max_message_size.min(codec::MAX_PACKET)
    }
}

/// What all of a node's MQTT connections share.
pub struct Shared {
    settings: Settings,
    offline: offline::OfflineSessions,
}

impl Shared {
    /// Takes up the sessions that this node had, and keeps their time until `stop`. It comes before any client.
    pub fn start(connections: &Arc<Connections>, settings: Settings, stop: CancellationToken) -> Arc<Self> {
        Arc::new(Self { settings, offline: offline::OfflineSessions::recover(connections, stop) })
    }
}

/// Serves one client, from its CONNECT to its will.
pub async fn serve(accepted: Accepted, connections: Arc<Connections>, shared: Arc<Shared>, stop: CancellationToken) {
    // Boxed, so that the handshake's state does not stay in the task for the life of the connection.
    let Some(driver) = Box::pin(handshake::run(accepted, connections, shared, stop.clone())).await else { return };
    driver.run(stop).await;
}
