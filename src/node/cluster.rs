//! The cluster's listener, and forming a cluster with the config's peers.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::FutureExt;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::socket::{Protocol, Socket};
use crate::broker::Broker;
use crate::cluster::{Cluster, Discovery, Dns, NEWEST_VERSION, Settings};
use crate::config::{self, Config};
use crate::flavor::CookieSource;
use crate::trust::{Cookie, Trust, address_of};

/// How long `--detached` and `start_app` wait for a node's peers. Whoever runs them may have those yet to start.
const FORMING: Duration = Duration::from_secs(10);

pub fn bind(config: &Config, broker: &Arc<Broker>) -> anyhow::Result<Option<(Arc<Cluster>, Socket, Trust)>> {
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
    let trust = Trust::new(&cookie)?;
    Ok(Some((Cluster::new(broker.clone(), Arc::new(trust.clone()), address, settings(&config.cluster)), socket, trust)))
}

fn settings(config::Cluster { peers, dns, target_size, max_protocol_version, ram, .. }: &config::Cluster) -> Settings {
    let dns = dns.as_ref().zip(*target_size).map(|(name, target_size)| Dns { name: address_of(name), target_size });
    Settings {
        ram: *ram,
        version: max_protocol_version.map_or(NEWEST_VERSION, |cap| cap.min(NEWEST_VERSION)),
        discovery: Discovery { peers: peers.iter().map(|peer| address_of(peer)).collect(), dns },
    }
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

/// The search for the peers' cluster. Dropping it ends the search.
pub struct Forming {
    /// Cancelled once the node has joined, or is to found the cluster.
    pub done: CancellationToken,
    /// Until when whoever has started the node waits for it to serve.
    pub deadline: Instant,
    _stop: DropGuard,
}

impl Forming {
    pub fn start(cluster: &Arc<Cluster>) -> Self {
        let (done, stop) = (CancellationToken::new(), CancellationToken::new());
        let (search, ending) = (cluster.find_peers(stop.clone()), done.clone());
        tokio::spawn(search.map(move |()| ending.cancel()));
        Self { done, deadline: Instant::now() + FORMING, _stop: stop.drop_guard() }
    }
}
