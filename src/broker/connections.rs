//! The node's client connections, of any protocol: to list them, limit them and close them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Broker, Exception, ReplyCode, Session};
use crate::message::{Millis, Table, Value};

/// Never used twice while the process lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SessionId(pub u64);

impl SessionId {
    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// What a client said about itself, and what was agreed with it.
#[derive(Clone, Debug)]
pub struct Client {
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub protocol: &'static str,
    pub mechanism: String,
    pub properties: Table,
    pub channel_max: u16,
    pub frame_max: u32,
    /// In seconds; 0 for none.
    pub heartbeat: u16,
    /// `None` without TLS.
    pub tls: Option<Box<Encryption>>,
}

#[derive(Clone, Debug)]
pub struct Encryption {
    /// As RabbitMQ writes it: `tlsv1.3`.
    pub version: &'static str,
    pub cipher: &'static str,
    pub certificate: Option<PeerCertificate>,
}

/// A client's certificate, which has been verified.
#[derive(Clone, Debug)]
pub struct PeerCertificate {
    /// `None` unless the subject has exactly one.
    pub common_name: Option<String>,
    pub subject: String,
    pub issuer: String,
    pub validity: String,
}

impl Client {
    pub fn can(&self, capability: &str) -> bool {
        let capabilities = self.properties.get("capabilities").and_then(Value::as_table);
        capabilities.and_then(|all| all.get(capability)) == Some(&Value::Bool(true))
    }

    /// The name that the application gave its connection.
    pub fn provided_name(&self) -> Option<&str> {
        self.properties.get("connection_name")?.as_str()
    }
}

/// A channel as it last reported itself, which it does whenever it has done something.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ChannelReport {
    pub consumers: usize,
    pub unacked: u64,
    pub unconfirmed: u64,
    pub uncommitted_messages: u64,
    pub uncommitted_acks: u64,
    pub prefetch: u16,
    pub global_prefetch: u16,
    pub confirm: bool,
    pub transactional: bool,
}

pub struct Connection {
    pub id: SessionId,
    pub user: String,
    pub vhost: String,
    pub client: Arc<Client>,
    pub connected_at: Millis,
    channels: Mutex<BTreeMap<u16, Arc<Mutex<ChannelReport>>>>,
    blocked: AtomicBool,
    stop: CancellationToken,
    reason: OnceLock<String>,
}

impl Connection {
    /// As RabbitMQ names it.
    pub fn name(&self) -> String {
        format!("{} -> {}", self.client.peer, self.client.local)
    }

    pub fn channels(&self) -> Vec<(u16, ChannelReport)> {
        self.channels.lock().iter().map(|(&number, report)| (number, *report.lock())).collect()
    }

    /// Whether a publish of its waits for an alarm to clear.
    pub fn is_blocked(&self) -> bool {
        self.blocked.load(Relaxed)
    }

    pub fn set_blocked(&self, blocked: bool) {
        self.blocked.store(blocked, Relaxed);
    }

    /// Asks the connection to tell its client why, and end.
    pub fn close(&self, reason: &str) {
        self.reason.get_or_init(|| reason.into());
        self.stop.cancel();
    }

    /// Why it has been told to stop.
    pub fn close_reason(&self) -> Exception {
        ReplyCode::ConnectionForced.because(
            self.reason.get().map_or("broker forced connection closure with reason 'shutdown'", |reason| reason),
        )
    }
}

#[derive(Default)]
pub struct Connections(Mutex<Registry>);

#[derive(Default)]
struct Registry {
    all: BTreeMap<SessionId, Arc<Connection>>,
    by_vhost: Tally,
    by_user: Tally,
    channels_by_user: Tally,
}

#[derive(Default)]
struct Tally(foldhash::HashMap<String, u64>);

impl Tally {
    /// The limit, if it is reached.
    fn reached(&self, name: &str, limit: Option<u64>) -> Option<u64> {
        limit.filter(|&limit| self.0.get(name).copied().unwrap_or(0) >= limit)
    }

    fn add(&mut self, name: &str) {
        *self.0.entry(name.into()).or_default() += 1;
    }

    fn subtract(&mut self, name: &str, amount: usize) {
        let Some(count) = self.0.get_mut(name) else { return };
        *count = count.saturating_sub(amount as u64);
        if *count == 0 {
            self.0.remove(name);
        }
    }
}

impl Connections {
    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<Connection>> {
        self.0.lock().all.values().cloned().collect()
    }

    pub fn get(&self, id: SessionId) -> Option<Arc<Connection>> {
        self.0.lock().all.get(&id).cloned()
    }

    /// Returns how many were `chosen`.
    pub fn close(&self, chosen: impl Fn(&Connection) -> bool, reason: &str) -> usize {
        self.all().iter().filter(|connection| chosen(connection)).inspect(|connection| connection.close(reason)).count()
    }
}

/// A connection's place in the list, which it keeps until it leaves or this is dropped.
pub struct Presence {
    broker: Arc<Broker>,
    pub connection: Arc<Connection>,
}

impl Presence {
    /// Cancelling `stop` is how the connection is told to close.
    pub fn new(session: &Session, client: Arc<Client>, stop: CancellationToken) -> Result<Self, Exception> {
        let (broker, user, vhost) = (session.broker.clone(), session.user().to_owned(), session.vhost.name.clone());
        let (vhost_limit, user_limit) =
            (session.vhost.spec().max_connections, broker.user(&user).and_then(|user| user.max_connections));
        let mut registry = broker.connections.0.lock();
        // Again under the lock: a deletion that has just closed the user's connections would miss this one.
        session.check_admitted()?;
        let refuse = |text: String| Err(ReplyCode::NotAllowed.because(text));
        if let Some(limit) = registry.by_vhost.reached(&vhost, vhost_limit) {
            return refuse(format!(
                "access to vhost '{vhost}' refused for user '{user}': connection limit ({limit}) is reached"
            ));
        } else if let Some(limit) = registry.by_user.reached(&user, user_limit) {
            return refuse(format!("connection refused for user '{user}': user connection limit ({limit}) is reached"));
        }
        registry.by_vhost.add(&vhost);
        registry.by_user.add(&user);
        let (id, connected_at, (channels, blocked, reason)) = (session.id, Millis::now(), Default::default());
        let connection =
            Arc::new(Connection { id, user, vhost, client, connected_at, channels, blocked, stop, reason });
        registry.all.insert(id, connection.clone());
        drop(registry);
        Ok(Self { broker, connection })
    }

    /// Returns where the channel reports itself.
    pub fn open_channel(&self, number: u16) -> Result<Arc<Mutex<ChannelReport>>, Exception> {
        let user = &self.connection.user;
        let limit = self.broker.user(user).and_then(|user| user.max_channels);
        let tally = &mut self.broker.connections.0.lock().channels_by_user;
        if let Some(limit) = tally.reached(user, limit) {
            return Err(ReplyCode::NotAllowed.because(format_args!(
                "number of channels opened for user '{user}' has reached the maximum allowed user limit of ({limit})"
            )));
        }
        tally.add(user);
        Ok(self.connection.channels.lock().entry(number).or_default().clone())
    }

    pub fn close_channel(&self, number: u16) {
        let closed = self.connection.channels.lock().remove(&number).iter().count();
        self.broker.connections.0.lock().channels_by_user.subtract(&self.connection.user, closed);
    }

    /// Frees the place before the socket has gone, so that a client that is told of its close can connect again.
    pub fn leave(&self) {
        let Connection { id, user, vhost, channels, .. } = &*self.connection;
        let registry = &mut *self.broker.connections.0.lock();
        if registry.all.remove(id).is_some() {
            registry.by_vhost.subtract(vhost, 1);
            registry.by_user.subtract(user, 1);
            registry.channels_by_user.subtract(user, std::mem::take(&mut *channels.lock()).len());
        }
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.leave();
    }
}
