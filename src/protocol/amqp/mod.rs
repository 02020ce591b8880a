//! AMQP 0-9-1 as RabbitMQ speaks it: the state of connections and channels.

mod channel;
mod confirms;
mod connection;
mod consume;
mod declare;
mod fault;
mod handshake;
mod input;
mod link;
mod mechanism;
mod output;
mod publish;
mod transaction;
mod trim;
mod unconverted;
mod wait;

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

pub use handshake::RABBITMQ_VERSION;
pub(super) use handshake::server_properties;
pub use mechanism::{Logins, Mechanism};

use super::driver::{Pipe, Preamble};
use crate::client::{Client, Connections, Limits, OpenConnection, Session};
use crate::exception::Exception;
use crate::transport::{Accepted, Transport};

#[derive(Clone, Debug)]
pub struct Settings {
    /// Whether `product` and `version` say RabbitMQ, since clients choose their behaviour by them.
    pub identify_as_rabbitmq: bool,
    pub logins: Logins,
    pub heartbeat: Duration,
    pub handshake_timeout: Duration,
    pub consumer_timeout: Option<Duration>,
    pub channel_max: u16,
    pub frame_max: u32,
    pub max_message_size: usize,
    pub max_transaction_size: usize,
    pub max_connection_memory: usize,
    pub consumer_max_per_channel: usize,
}

impl Settings {
    pub fn limits(&self) -> Limits {
        Limits {
            consumer_timeout: self.consumer_timeout,
            max_consumers: self.consumer_max_per_channel,
            max_transaction_size: self.max_transaction_size,
            max_connection_memory: self.max_connection_memory,
        }
    }
}

/// Serves one client, from its first byte to its last frame.
pub async fn serve(client: Accepted, connections: Arc<Connections>, settings: Arc<Settings>, stop: CancellationToken) {
    serve_after(Preamble::new(settings.handshake_timeout), client, connections, settings, stop).await;
}

/// The same for a client whose first bytes have been read.
pub(super) async fn serve_after(
    preamble: Preamble,
    client: Accepted,
    connections: Arc<Connections>,
    settings: Arc<Settings>,
    stop: CancellationToken,
) {
    // Boxed, so that the handshake's state does not stay in the task for the life of the connection.
    let opening = Box::pin(stop.run_until_cancelled(handshake::run(preamble, client, &connections, &settings, &stop)));
    let Some(Some(driver)) = opening.await else { return };
    driver.run(stop).await;
}

/// Serves a client inside the node, which needs no handshake: its first frame opens a channel.
pub async fn serve_session(
    transport: Box<dyn Transport>,
    session: Session,
    client: Client,
    settings: Arc<Settings>,
) -> Result<impl Future<Output = ()>, Exception> {
    let stop = CancellationToken::new();
    let link = link::Link::new(OpenConnection::new(session, client, settings.limits(), stop.clone()).await?, &settings);
    Ok(connection::Connection::start(Pipe::new(transport), link, Vec::new()).run(stop))
}
