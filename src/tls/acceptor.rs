//! TLS for any listener.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::RwLock;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Mutex;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::server::TlsStream;

use super::clients::{ClientTrust, Stamp};
use super::crypto::{Version, provider};
use super::explain::{self, Peer};
use super::files::{Error, blame, read_certificates};
use super::identity::Identity;
use super::peer::Encryption;
use super::trusted::Trusted;

/// How often, at most, a handshake looks whether the pins or the revocation lists have changed.
const RECHECK: Duration = Duration::from_secs(1);

/// Where the PEM files are.
pub struct Files<'a> {
    /// The node's certificate, then any intermediates.
    pub certificate: &'a Path,
    pub key: &'a Path,
    pub key_password: Option<&'a str>,
    /// Intermediates that `certificate` lacks are taken from here, and from the clients' authorities.
    pub ca: Option<&'a Path>,
    pub clients: ClientTrust,
    pub min_version: Version,
}

/// Browsers and messaging clients may be shown different certificates, and be asked for their own or not.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Messaging,
    /// All that speaks HTTP, WebSockets too.
    Web,
}

/// Certificates that have been read and checked.
#[derive(Debug)]
pub struct Certificates {
    messaging: Arc<Server>,
    web: Arc<Server>,
}

impl Certificates {
    /// Either stands in for the other. It takes an expired certificate too, since a node that has run with one must be
    /// able to start again.
    pub fn load(messaging: Option<Files<'_>>, web: Option<Files<'_>>) -> Result<Option<Self>, Error> {
        let (messaging, web) = (messaging.map(Server::load).transpose()?, web.map(Server::load).transpose()?);
        let both = messaging.clone().or(web.clone()).zip(web.or(messaging));
        Ok(both.map(|(messaging, web)| Self { messaging, web }))
    }

    pub fn check_expiry(&self) -> Result<(), Error> {
        self.first_to_expire().check_expiry()
    }

    fn first_to_expire(&self) -> &Identity {
        let (messaging, web) = (&self.messaging.settings.identity, &self.web.settings.identity);
        std::cmp::min_by_key(messaging, web, |identity| identity.expires.to_system_time())
    }
}

/// One audience's TLS.
#[derive(Debug)]
struct Server {
    settings: Settings,
    current: Arc<Mutex<Current>>,
}

/// What only a reload of the node's settings changes.
#[derive(Debug)]
struct Settings {
    identity: Identity,
    min_version: Version,
    clients: ClientTrust,
    authorities: Trusted,
}

#[derive(Debug)]
struct Current {
    config: Arc<ServerConfig>,
    stamps: Vec<Stamp>,
    checked: Instant,
}

impl Settings {
    /// Each has its own cache of sessions, so no client resumes one that an older check has let in.
    fn config(&self) -> Result<Arc<ServerConfig>, Error> {
        let builder = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(self.min_version.and_newer())
            .expect("ring has cipher suites for both versions");
        let builder = builder.with_client_cert_verifier(self.clients.verifier(self.authorities.clone())?);
        let mut config = builder.with_cert_resolver(self.identity.resolver.clone());
        // As in RabbitMQ. A client that reads and writes on two threads, like stomp.py, can lose a write to a ticket.
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config))
    }
}

impl Server {
    fn load(files: Files<'_>) -> Result<Arc<Self>, Error> {
        let Files { certificate, key, key_password, ca, clients, min_version } = files;
        let (authorities, mut issuers) = (clients.read_authorities()?, Vec::new());
        for file in ca.into_iter().chain(clients.authorities.as_deref()) {
            issuers.extend(read_certificates(file).map_err(blame("authority", file))?);
        }
        let identity = Identity::load("certificate", [certificate, key], key_password, issuers)?;
        let settings = Settings { identity, min_version, clients, authorities };
        let current =
            Current { stamps: settings.clients.stamps(), config: settings.config()?, checked: Instant::now() };
        Ok(Arc::new(Self { settings, current: Arc::new(Mutex::new(current)) }))
    }

    async fn config(self: Arc<Self>) -> io::Result<Arc<ServerConfig>> {
        let mut current = self.current.clone().lock_owned().await;
        if !self.settings.clients.is_watched() || current.checked.elapsed() < RECHECK {
            return Ok(current.config.clone());
        }
        let refresh = move || {
            self.refresh(&mut current);
            current.config.clone()
        };
        tokio::task::spawn_blocking(refresh).await.map_err(io::Error::other)
    }

    fn refresh(&self, current: &mut Current) {
        // Before the files are read, so that a change in between is noticed the next time.
        let stamps = self.settings.clients.stamps();
        if stamps != current.stamps {
            match self.settings.config() {
                Ok(config) => {
                    current.config = config;
                    tracing::info!("read the revocation lists and pinned certificates again");
                }
                Err(error) => tracing::error!("{error}; the earlier lists and pins stay in use"),
            }
        }
        (current.stamps, current.checked) = (stamps, Instant::now());
    }
}

/// What a node's TLS listeners share.
#[derive(Debug)]
pub struct Acceptor(RwLock<Certificates>);

impl Acceptor {
    pub fn new(certificates: Certificates) -> Self {
        Self(RwLock::new(certificates))
    }

    /// Open connections go on. No earlier session can be resumed, so every new client is checked anew.
    pub fn replace(&self, certificates: Certificates) {
        *self.0.write() = certificates;
    }

    /// When the first of the node's own certificates does.
    pub fn expires(&self) -> SystemTime {
        self.0.read().first_to_expire().expires.to_system_time()
    }

    /// Runs the handshake. The caller bounds how long it may take.
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: S,
        audience: Audience,
    ) -> io::Result<(TlsStream<S>, Encryption)> {
        let server = match audience {
            Audience::Messaging => self.0.read().messaging.clone(),
            Audience::Web => self.0.read().web.clone(),
        };
        let acceptor = TlsAcceptor::from(server.config().await?);
        let handshake = async {
            let stream = acceptor.accept(socket).await?;
            let encryption = Encryption::of(stream.get_ref().1).map_err(io::Error::other)?;
            Ok((stream, encryption))
        };
        explain::handshake(Peer::Client, handshake).await
    }
}
