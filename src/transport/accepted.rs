//! A client whose transport is ready.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncRead, AsyncWrite};

use crate::client::Encryption;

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

    /// A proxy, or any site's page, can dial loopback. Its address then says nothing of who is acting.
    pub(crate) fn is_relayed(self) -> bool {
        matches!(self, Self::OtherSite | Self::Proxy)
    }
}

impl Accepted {
    pub fn plain(transport: impl Transport + 'static, ends: Ends) -> Self {
        Self { transport: Box::new(transport), ends, tls: None, via: Via::Socket }
    }
}

/// A health check hangs up, or with HAProxy resets the connection.
pub(super) fn has_left(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset)
}

/// Why a transport did not become ready.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    /// Health checks do this all day.
    #[error("the client left without a word")]
    Probe,
    #[error("the PROXY protocol's header is wrong: {0}")]
    Proxy(String),
    #[error("TLS failed: {0}")]
    Tls(io::Error),
    #[error("the WebSocket handshake failed: {0}")]
    WebSocket(String),
}
