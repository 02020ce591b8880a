//! Accepts connections on the cluster's port.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::lifecycle::Cluster;
use super::net::PEER_TIMEOUT;
use crate::trust::{Purpose, Stream, Trust};

/// How many connections may be in their handshake at once.
const HANDSHAKES: usize = 64;
/// How long the oldest of them has when another waits, so that idle sockets cannot keep a member out.
const CROWDED_HANDSHAKE: Duration = Duration::from_millis(100);

impl Cluster {
    /// Serves other nodes until `stop`. Those who come for the admin API go to `operator`.
    pub async fn listen(
        self: Arc<Self>,
        listener: TcpListener,
        trust: Trust,
        operator: impl Fn(Stream) + Clone + Send + 'static,
        stop: CancellationToken,
    ) {
        // When each began, oldest first. Its token is cancelled when it ends, or to end it.
        let mut handshakes = VecDeque::<(Instant, CancellationToken)>::new();
        let accept = async {
            loop {
                let Ok((socket, peer)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_millis(250)).await;
                    continue;
                };
                handshakes.retain(|(_, token)| !token.is_cancelled());
                if handshakes.len() >= HANDSHAKES
                    && let Some((began, oldest)) = handshakes.pop_front()
                {
                    _ = timeout_at(began + CROWDED_HANDSHAKE, oldest.cancelled()).await;
                    oldest.cancel();
                }
                let (cluster, operator, token) = (self.clone(), operator.clone(), CancellationToken::new());
                let trust = trust.clone();
                handshakes.push_back((Instant::now(), token.clone()));
                tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
                    let handshake = async { timeout(PEER_TIMEOUT, trust.accept(socket)).await? };
                    let Some(admitted) = token.run_until_cancelled(handshake).await else { return };
                    token.cancel();
                    match admitted {
                        Ok((stream, Purpose::Operator)) => operator(stream),
                        Ok((stream, Purpose::Peer)) => {
                            _ = cluster
                                .serve_peer(stream)
                                .await
                                .inspect_err(|error| tracing::debug!(%peer, %error, "a node has left"))
                        }
                        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                        Err(error) => tracing::warn!(%peer, %error, "refused a connection to the cluster's port"),
                    }
                }));
            }
        };
        stop.run_until_cancelled(accept).await;
    }
}
