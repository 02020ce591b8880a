//! The cluster's listener, and forming a cluster from the config's list of peers.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::socket::{Protocol, Socket};
use crate::broker::Broker;
use crate::cluster::Cluster;
use crate::config::{self, Config};
use crate::flavor::CookieSource;
use crate::trust::{Cookie, Trust, address_of};

/// How long a new node waits for its peers before it serves clients all the same.
const FORMING: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(250);

pub fn bind(config: &Config, broker: &Arc<Broker>) -> anyhow::Result<Option<(Arc<Cluster>, Socket)>> {
    let Some(listen) = config.cluster.listen else {
        if broker.is_clustered() {
            bail!("this node is a member of a cluster, so it needs --cluster-listen");
        }
        return Ok(None);
    };
    let cookie = match config.cookie() {
        CookieSource::File(file) => Cookie::read_or_make_file(&file)
            .with_context(|| format!("cannot use {} as the cluster's cookie", file.display()))?,
        given => Cookie::of(&given).context("cannot use the cluster's cookie")?,
    };
    if cookie.is_guessable() {
        tracing::warn!("the cookie is short enough to be guessed; use 20 random characters or more");
    }
    let socket = Socket::bind(Protocol::Cluster, listen)?;
    let address = advertised(config, socket.listener.local_addr()?);
    Ok(Some((Cluster::new(broker.clone(), Trust::new(&cookie)?, address, config.cluster.ram), socket)))
}

/// A listener on every interface is reached by the host in the node's name, or else by the machine's.
fn advertised(config: &Config, bound: SocketAddr) -> String {
    match (&config.cluster.advertise, config.node_name.split_once('@')) {
        (Some(address), _) => address_of(address),
        _ if !bound.ip().is_unspecified() => bound.to_string(),
        (_, Some((_, host))) => format!("{host}:{}", bound.port()),
        (_, None) => format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), bound.port()),
    }
}

/// Returns once this node is in its peers' cluster or is the one that they join. If that takes long, it goes on trying
/// until what it returns is dropped.
pub async fn form(cluster: &Arc<Cluster>, config::Cluster { peers, .. }: &config::Cluster) -> DropGuard {
    let (cluster, peers) = (cluster.clone(), Vec::from_iter(peers.iter().map(|peer| address_of(peer))));
    let (ready, is_ready) = tokio::sync::oneshot::channel::<()>();
    let stop = CancellationToken::new();
    let trying = stop.clone().drop_guard();
    tokio::spawn(async move {
        let (mut ready, mut last_error) = (Some(ready), String::new());
        // Only between tries, since a join must not be cut short.
        while !stop.is_cancelled() {
            match cluster.join_peers(&peers).await {
                Ok(true) => return,
                // It is the first of the list. If the others have a cluster after all, it will find them later.
                Ok(false) => ready = None,
                Err(error) if error.to_string() == last_error => {}
                Err(error) => {
                    last_error = error.to_string();
                    tracing::warn!(reason = last_error, "cannot join the peers yet");
                }
            }
            tokio::time::sleep(if ready.is_some() { RETRY } else { 8 * RETRY }).await;
        }
    });
    _ = tokio::time::timeout(FORMING, is_ready).await;
    trying
}
