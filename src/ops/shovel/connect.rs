//! Opens the two ends. One on this broker is an AMQP connection like any other, through a pipe in memory.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use anyhow::{Context, Result, anyhow, ensure};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::task::TaskTracker;

use super::client::{Client, FRAME_MAX};
use super::session;
use super::socket::Socket;
use super::status::{Kind, Shovel};
use super::uri::Uri;
use crate::auth::{Attempt, Credentials, Principal, Proof};
use crate::broker::Broker;
use crate::client::{self, Connections, Login, Session};
use crate::message::{Table, Value};
use crate::protocol::amqp;
use crate::tls;

/// In bytes, each way.
const PIPE: usize = 128 * 1024;
const CAPABILITIES: [&str; 4] =
    ["consumer_cancel_notify", "connection.blocked", "authentication_failure_close", client::Client::WHOLE_HEADERS];

pub struct Connector {
    pub broker: Arc<Broker>,
    pub connections: Arc<Connections>,
    pub amqp: Arc<amqp::Settings>,
}

impl Connector {
    pub fn new(connections: Arc<Connections>, amqp: amqp::Settings) -> Arc<Self> {
        // A timeout would requeue what a shovel holds for its destination, which counts towards a delivery limit.
        let amqp = amqp::Settings { consumer_timeout: None, ..amqp }.into();
        Arc::new(Self { broker: connections.broker.clone(), connections, amqp })
    }

    /// Returns a client whose channel is open. The broker's side of a pipe is spawned on `tasks`.
    pub async fn connect(&self, shovel: &Shovel, uri: &Uri, tasks: &TaskTracker) -> Result<Client> {
        let never_local = (!self.may_be_local(shovel)).then_some(client::Client::NEVER_LOCAL);
        let capabilities = Vec::from_iter(never_local.into_iter().chain([client::Client::AMQP10_MESSAGES]));
        let properties = properties(&shovel.connection_name(), &capabilities);
        let mut client = match uri.host {
            Some(_) => {
                let (socket, poses_as_local) = self.dial(shovel, uri).await?;
                let mut client = Client::new(socket);
                client.greet().await?;
                if poses_as_local {
                    self.check_not_loopback_user(uri.credentials().0, client.is_leveret)?;
                }
                client.log_in(uri, &properties).await.map(|()| client)?
            }
            None => self.pipe(shovel, uri, properties, tasks).await?,
        };
        client.open_channel().await.map(|()| client)
    }

    pub(super) async fn connect_amqp10(&self, shovel: &Shovel, uri: &Uri) -> Result<session::Session> {
        let (socket, poses_as_local) = self.dial(shovel, uri).await?;
        if poses_as_local {
            ensure!(!uri.is_anonymous, "only an administrator's shovel may log in anonymously on loopback");
            self.check_not_loopback_user(uri.credentials().0, false)?;
        }
        session::Session::open(socket, uri, &shovel.connection_name()).await
    }

    /// Also returns whether the other end would take the shovel for a local client, though it does not count as one.
    async fn dial(&self, shovel: &Shovel, uri: &Uri) -> Result<(Socket, bool)> {
        let ((host, port), may_be_local) = (uri.host.as_ref().context("it has no host")?, self.may_be_local(shovel));
        // Anyone else could log in with any key that the node can read, such as its own.
        ensure!(may_be_local || uri.identity.is_none(), "only an administrator's {} may use a certfile", shovel.noun());
        let (socket, peer) = dial((host, *port), uri).await?;
        Ok((socket, !may_be_local && peer.ip().to_canonical().is_loopback()))
    }

    /// Only for the node's operator, and for a user who is an administrator now. Anyone else could have the node log
    /// in as `guest` for them.
    fn may_be_local(&self, shovel: &Shovel) -> bool {
        let is_administrator = |name| self.broker.user(name).is_some_and(|user| user.has_tag("administrator"));
        shovel.spec.user.as_deref().is_none_or(is_administrator)
    }

    /// Another kind of broker does not know the capability `never_local`, and is likely to keep `guest` to loopback.
    fn check_not_loopback_user(&self, user: &str, is_leveret: bool) -> Result<()> {
        let is_listed = self.broker.loopback_users.read().iter().any(|name| name == user);
        ensure!(
            !is_listed && (is_leveret || user != "guest"),
            "user '{user}' can only connect from loopback, and only an administrator's shovel or link counts as local"
        );
        Ok(())
    }

    /// Whoever has set the shovel sees the error. So unless that is an administrator, the login is throttled like a
    /// client's, and only the log has the back ends' reasons.
    async fn log_in(&self, shovel: &Shovel, user: &str, password: &str) -> Result<Arc<Principal>> {
        let credentials = Credentials::new(user, Proof::Password(password.as_bytes()));
        let peer = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
        let login = Login { credentials, protocol: "amqp091", peer, is_relayed: true };
        let outcome = if self.may_be_local(shovel) {
            self.broker.log_in(Attempt::new(credentials), None).await.map(Arc::new).map_err(|why| why.to_string())
        } else if self.broker.is_kept_out(user, login.origin()) {
            Err("this user can only connect from loopback".into())
        } else {
            login.check(&self.broker).await.ok_or_else(|| "the broker's log says why".into())
        };
        outcome.map_err(|why| anyhow!("login of user '{}' failed: {why}", login.shown_user()))
    }

    async fn pipe(&self, shovel: &Shovel, uri: &Uri, properties: Table, tasks: &TaskTracker) -> Result<Client> {
        let principal = match &uri.login {
            Some((user, password)) => Some(self.log_in(shovel, user, password).await?),
            None => shovel.spec.user.as_deref().map(|user| Principal::named(user).into()),
        };
        let mut session = match principal {
            Some(principal) => Session::open(&self.connections, principal, &uri.vhost).await,
            None => Session::of_operator(&self.connections, &uri.vhost),
        }?;
        let trusts = matches!(shovel.kind, Kind::Link { trusts_user_id: true, .. });
        session.may_impersonate = trusts && uri.login.is_none() && self.may_be_local(shovel);
        // A connection is named after its two addresses, so each pipe gets a port of its own.
        static PORT: AtomicU16 = AtomicU16::new(1);
        let [peer, local] = [PORT.fetch_add(1, Relaxed), 0].map(|port| SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)));
        let listed = client::Client {
            peer,
            local,
            protocol: "Direct 0-9-1",
            mechanism: String::new(),
            properties,
            channel_max: 1,
            frame_max: FRAME_MAX,
            heartbeat: 0,
            tls: None,
        };
        let (near, far) = tokio::io::duplex(PIPE);
        tasks.spawn(amqp::serve_session(Box::new(far), session, listed, self.amqp.clone()).await?);
        let mut client = Client::new(Socket::new(Box::new(near)));
        client.cluster_name = Some(self.broker.cluster_name());
        client.takes_amqp10 = self.broker.check_amqp10().is_ok();
        Ok(client)
    }
}

/// A connection to a broker on the network, with its channel open. `name` is what the broker lists it under.
pub async fn open(uri: &Uri, name: &str) -> Result<Client> {
    open_with(uri, name, &[]).await
}

/// The same, for a client that has more capabilities.
pub async fn open_with(uri: &Uri, name: &str, capabilities: &[&str]) -> Result<Client> {
    let (host, port) = uri.host.as_ref().context("it has no host")?;
    let open = async {
        let mut client = Client::new(dial((host, *port), uri).await?.0);
        client.greet().await?;
        client.log_in(uri, &properties(name, capabilities)).await?;
        client.open_channel().await.map(|()| client)
    };
    tokio::time::timeout(uri.connection_timeout, open).await.map_err(|_| anyhow!("it did not answer in time"))?
}

fn properties(connection_name: &str, more_capabilities: &[&str]) -> Table {
    let capabilities = CAPABILITIES.iter().chain(more_capabilities).copied();
    Table::from_iter([
        ("product", Value::from("leveret")),
        ("connection_name", connection_name.into()),
        ("capabilities", Value::Table(capabilities.map(|name| (name, Value::Bool(true))).collect())),
    ])
}

/// Returns the address that the host has turned out to be.
pub async fn dial(address: (&str, u16), uri: &Uri) -> Result<(Socket, SocketAddr)> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let peer = socket.peer_addr()?;
    let socket = match uri.tls.clone() {
        None => Socket::new(Box::new(socket)),
        Some(settings) => {
            let identity = uri.identity.clone();
            let connector =
                tokio::task::spawn_blocking(move || connector(settings.authorities.as_deref(), identity)).await??;
            let stream =
                tls::connect(&connector, settings.server_name.try_into()?, socket).await.context("TLS failed")?;
            Socket::new(Box::new(stream))
        }
    };
    Ok((socket, peer))
}

/// Opening a pipe or a terminal would hold a thread for good, and another at each attempt.
fn connector(authorities: Option<&Path>, identity: Option<(PathBuf, PathBuf)>) -> Result<TlsConnector> {
    if let Some(file) = authorities {
        ensure!(file.is_file(), "the cacertfile {} is not a file that the node can see", file.display());
    }
    let identity = identity.as_ref().map(|(certificate, key)| [certificate.as_path(), key]);
    for file in identity.iter().flatten() {
        ensure!(file.is_file(), "the certfile or keyfile {} is not a file that the node can see", file.display());
    }
    Ok(tls::Dialing { authorities, identity, ..Default::default() }.connector()?)
}
