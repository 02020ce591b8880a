//! AMQP 0-9-1 as RabbitMQ speaks it: the state of connections and channels.

mod channel;
mod confirms;
mod connection;
mod consume;
mod declare;
mod handshake;
mod input;
mod link;
mod output;
mod publish;
mod socket;
mod throttle;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::broker::Broker;

#[derive(Clone, Debug)]
pub struct Settings {
    pub cluster_name: String,
    /// Whether `product` and `version` say RabbitMQ, since clients choose their behaviour by them.
    pub identify_as_rabbitmq: bool,
    pub heartbeat: Duration,
    pub handshake_timeout: Duration,
    pub consumer_timeout: Option<Duration>,
    pub channel_max: u16,
    pub frame_max: u32,
    pub max_message_size: usize,
}

/// A byte stream to a client.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

/// Serves clients until `stop`, then asks them to leave, and returns once they have.
pub async fn listen(listener: TcpListener, broker: Arc<Broker>, settings: Settings, stop: CancellationToken) {
    let (settings, connections) = (Arc::new(settings), TaskTracker::new());
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((socket, peer)) => {
                // Writes are batched already, and a lone message must not wait. This fails only if the peer has gone.
                _ = socket.set_nodelay(true);
                connections.spawn(serve(Box::new(socket), peer, broker.clone(), settings.clone(), stop.child_token()));
            }
            Err(error) => {
                // Usually no descriptor is free, which passes. The client waits in the backlog meanwhile.
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

/// Serves one client, from its protocol header to its last frame.
pub async fn serve(
    mut transport: Box<dyn Transport>,
    peer: SocketAddr,
    broker: Arc<Broker>,
    settings: Arc<Settings>,
    stop: CancellationToken,
) {
    // Boxed, so that the handshake's state does not stay in the task for the life of the connection.
    let opening = Box::pin(stop.run_until_cancelled(handshake::run(&mut *transport, peer, &broker, &settings)));
    let Some(Some(opened)) = opening.await else { return };
    socket::drive(transport, opened, stop).await;
}
