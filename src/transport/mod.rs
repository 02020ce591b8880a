//! What lies under the messaging protocols: a listener, and a client's bytes over TCP, TLS or WebSocket.

mod accept;
mod login;
mod pipe;
mod proxy;
mod websocket;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use accept::accept;
pub(crate) use login::log_in;
pub(crate) use pipe::{LINGER, Pipe, SHARE};
pub(crate) use proxy::is_proxied;
pub use websocket::{Dialect, WebSocket};

use crate::client::Encryption;
use crate::tls::Acceptor;

/// A byte stream to a client. What is written may be held back until it is flushed.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

/// The two ends of a transport.
#[derive(Clone, Debug)]
pub struct Ends {
    pub peer: SocketAddr,
    pub local: SocketAddr,
}

/// A client whose next byte is the first of its protocol.
pub struct Accepted {
    pub transport: Box<dyn Transport>,
    pub ends: Ends,
    pub tls: Option<Box<Encryption>>,
    pub via: Via,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Via {
    Socket,
    WebSocket,
    /// A WebSocket of a page that was not loaded from the browser's own machine.
    OtherSite,
    /// A WebSocket that has come through a proxy.
    Proxy,
}

impl Via {
    pub(crate) fn is_websocket(self) -> bool {
        self != Self::Socket
    }
}

/// What a listener puts between the socket and the protocol.
pub struct Settings {
    pub tls: Option<Arc<Acceptor>>,
    pub websocket: Option<WebSocket>,
    /// For those two handshakes together.
    pub handshake_timeout: Duration,
    /// The file descriptors that clients of any protocol may take. One too many waits to be accepted.
    pub sockets: Arc<Semaphore>,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    /// Health checks do this all day.
    #[error("the client left without a word")]
    Probe,
    #[error("TLS failed: {0}")]
    Tls(io::Error),
    #[error("the WebSocket handshake failed: {0}")]
    WebSocket(String),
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
        let Ok(local) = socket.local_addr() else { continue };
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
    pub fn plain(transport: impl Transport + 'static, ends: Ends) -> Self {
        Self { transport: Box::new(transport), ends, tls: None, via: Via::Socket }
    }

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
        if let Some(acceptor) = &settings.tls {
            // Boxed, so that a plain connection does not pay for the room that this takes.
            let (stream, encryption) = Box::pin(acceptor.accept(self.transport)).await.map_err(|error| {
                if error.kind() == io::ErrorKind::UnexpectedEof { Failure::Probe } else { Failure::Tls(error) }
            })?;
            (self.transport, self.tls) = (Box::new(stream), Some(encryption.into()));
        }
        if let Some(websocket) = settings.websocket {
            (self.transport, self.via) = Box::pin(websocket.accept(self.transport)).await?;
        }
        Ok(self)
    }
}
