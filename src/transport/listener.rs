//! A listener's task: it accepts clients, and takes each through its PROXY header and its TLS and WebSocket handshakes.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::accept::{accept, canonical};
use super::accepted::{Accepted, Ends, Failure, has_left};
use super::intake::{Intake, SharedIntake};
use super::websocket::WebSocket;
use crate::tls::{Acceptor, Audience};

/// What a listener puts between the socket and the protocol.
pub struct Settings {
    /// Whether each connection starts with a header of the PROXY protocol.
    pub proxy_protocol: bool,
    pub tls: Option<Arc<Acceptor>>,
    pub websocket: Option<WebSocket>,
    /// For those three together.
    pub handshake_timeout: Duration,
    /// The file descriptors that clients of any protocol may take. One too many waits to be accepted.
    pub sockets: Arc<Semaphore>,
    pub intake: SharedIntake,
}

/// Gives each client to `serve` until `stop`, which the clients' own tokens follow. Returns once they have left.
pub async fn listen<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    settings: Settings,
    stop: CancellationToken,
    serve: impl Fn(Accepted, CancellationToken) -> F + Send + Sync + 'static,
) {
    let (shared, connections, mut warned) = (Arc::new((settings, serve)), TaskTracker::new(), None);
    while let Some(accepted) = stop.run_until_cancelled(accept(&listener, &shared.0.sockets, &mut warned)).await {
        let (socket, peer, descriptor) = accepted;
        if *shared.0.intake.lock() != Intake::Open {
            continue;
        }
        let Ok(local) = socket.local_addr().map(canonical) else { continue };
        // Writes are batched already, and a lone message must not wait. This fails only if the peer has gone.
        _ = socket.set_nodelay(true);
        let (shared, stop) = (shared.clone(), stop.child_token());
        let plain = Accepted::plain(socket, Ends { peer, local });
        connections.spawn(async move {
            // Boxed, so that the handshakes' state does not stay in the task for the life of the connection.
            let opened = Box::pin(stop.run_until_cancelled(plain.open(&shared.0))).await;
            if let Some(accepted) = opened.flatten() {
                shared.1(accepted, stop).await;
            }
            drop(descriptor);
        });
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

impl Accepted {
    /// Logs the reason if it fails.
    async fn open(self, settings: &Settings) -> Option<Self> {
        let peer = self.ends.peer;
        match tokio::time::timeout(settings.handshake_timeout, self.shake_hands(settings)).await {
            Ok(Ok(opened)) => return Some(opened),
            Ok(Err(Failure::Probe)) => tracing::debug!(%peer, "a client left without a word"),
            Ok(Err(reason)) => tracing::warn!(%peer, %reason, "refused a connection"),
            Err(_) => tracing::warn!(%peer, "refused a connection: the handshake took too long"),
        }
        None
    }

    async fn shake_hands(mut self, settings: &Settings) -> Result<Self, Failure> {
        if settings.proxy_protocol {
            self.read_proxy_header().await?;
        }
        if let Some(acceptor) = &settings.tls {
            let audience = if settings.websocket.is_some() { Audience::Web } else { Audience::Messaging };
            // Boxed, so that a plain connection does not pay for the room that this takes.
            let (stream, encryption) = Box::pin(acceptor.accept(self.transport, audience))
                .await
                .map_err(|error| if has_left(&error) { Failure::Probe } else { Failure::Tls(error) })?;
            (self.transport, self.tls) = (Box::new(stream), Some(encryption.into()));
        }
        if let Some(websocket) = &settings.websocket {
            (self.transport, self.via) = Box::pin(websocket.accept(self.transport)).await?;
        }
        Ok(self)
    }
}
