//! Accepting clients of any protocol, within the file descriptors that they may take.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A listener on `[::]` sees an IPv4 address as `::ffff:a.b.c.d`.
pub fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

/// Without a free descriptor, clients wait in the backlog. `warned` is when the log last said so.
pub async fn accept(
    listener: &TcpListener,
    sockets: &Arc<Semaphore>,
    warned: &mut Option<Instant>,
) -> (TcpStream, SocketAddr, OwnedSemaphorePermit) {
    let mut warn = |reason: &dyn Display| {
        if warned.is_none_or(|at| at.elapsed() > Duration::from_secs(60)) {
            *warned = Some(Instant::now());
            tracing::warn!(%reason, "cannot accept connections for now");
        }
    };
    loop {
        if sockets.available_permits() == 0 {
            warn(&"the limit on open files (ulimit -n) is reached");
        }
        let descriptor = sockets.clone().acquire_owned().await.map_err(io::Error::other);
        match listener.accept().await.and_then(|(socket, peer)| Ok((socket, canonical(peer), descriptor?))) {
            Ok(accepted) => return accepted,
            Err(error) => warn(&error),
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
