//! The node's client connections, of any protocol: to list them, limit them and close them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::delivery_times::DeliveryTimes;
use super::links::SessionRecord;
use super::short_lived::{Churner, Opened, ShortLived};
use super::stream_records::StreamRecords;
use crate::auth::BackendKind;
use crate::broker::{AppliedEvent, Broker, ClientCounts, Inbox, Key, SessionId, TAKEN_OVER, Vhost};
use crate::events::Actor;
use crate::exception::{Exception, ReplyCode};
use crate::journal::{Id, LaneId};
use crate::message::{Millis, Table, Value};
use crate::metrics::{ClientTraffic, Meter, Reading, Readings, Sizes, Stat};
use crate::tls::Encryption;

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

impl Client {
    /// The capability with which a client asks not to count as local, whatever its address.
    pub const NEVER_LOCAL: &str = "never_local";
    /// The capability with which a client asks for all of a message's headers, even beyond its `frame_max`.
    pub const WHOLE_HEADERS: &str = "whole_headers";
    /// The capability with which both sides agree to carry AMQP 1.0 messages unconverted in AMQP 0-9-1's frames.
    pub const AMQP10_MESSAGES: &str = "amqp10_messages";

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
    /// When it made this report.
    pub time: Millis,
}

#[derive(Default)]
pub struct ChannelRecord {
    pub report: ChannelReport,
    pub traffic: ClientTraffic,
    opened_at: Millis,
    pub(super) delivery_times: DeliveryTimes,
    /// If it is a session of AMQP 1.0.
    pub session: Option<Box<SessionRecord>>,
    /// If it stands for a connection of the stream protocol.
    pub streams: Option<Box<StreamRecords>>,
}

/// What the clients of one protocol have done since the node started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub traffic: Readings,
    pub sizes: Sizes,
    /// The open channels that have published, and the consumers on all open channels.
    pub publishers: u64,
    pub consumers: u64,
}

/// A message in its queue.
pub type Place = (LaneId, u64);

/// Asks a connection which of these messages it holds.
pub(super) struct Inquiry {
    pub queue: Id,
    /// In order.
    pub wanted: Arc<[Place]>,
    pub reply: oneshot::Sender<Vec<Holder>>,
}

pub struct Holder {
    pub place: Place,
    pub channel: u16,
    /// `None` after a get.
    pub consumer_tag: Option<String>,
    /// About when it was delivered.
    pub since: Option<Millis>,
}

pub struct Connection {
    pub id: SessionId,
    pub user: String,
    /// Where the user's rights come from. Two back ends may each have a user of that name.
    pub backend: BackendKind,
    /// In place of `user`, if that is one of several spellings.
    pub(super) name_for_limits: Option<String>,
    pub vhost: String,
    pub client: Arc<Client>,
    pub connected_at: Millis,
    /// In bytes.
    pub received: Meter,
    pub sent: Meter,
    /// In order of number. A tree would take a whole node for the one channel that most connections have.
    channels: Mutex<Vec<(u16, Arc<Mutex<ChannelRecord>>)>>,
    /// Of the channels that have closed.
    past_traffic: Mutex<Option<Box<ClientTraffic>>>,
    blocked: AtomicBool,
    stop: CancellationToken,
    reason: OnceLock<String>,
    /// Why it has ended, and how many deliveries it then held.
    end: OnceLock<(String, u64)>,
    actor: OnceLock<Arc<Actor>>,
    pub(super) inbox: Arc<Inbox>,
    pub(super) inquiries: Mutex<Vec<Inquiry>>,
}

impl Connection {
    pub(super) fn new(
        id: SessionId,
        (user, backend): (&str, BackendKind),
        vhost: &str,
        client: Client,
        stop: CancellationToken,
    ) -> Self {
        Self {
            id,
            user: user.into(),
            backend,
            name_for_limits: None,
            vhost: vhost.into(),
            client: Arc::new(client),
            connected_at: Millis::now(),
            received: Meter::default(),
            sent: Meter::default(),
            channels: Mutex::default(),
            past_traffic: Mutex::default(),
            blocked: false.into(),
            stop,
            reason: OnceLock::new(),
            end: OnceLock::new(),
            actor: OnceLock::new(),
            inbox: Arc::default(),
            inquiries: Mutex::default(),
        }
    }

    /// Whose limits it counts against.
    pub(super) fn limited_user(&self) -> &str {
        self.name_for_limits.as_deref().unwrap_or(&self.user)
    }

    /// As RabbitMQ names it.
    pub fn name(&self) -> String {
        format!("{} -> {}", self.client.peer, self.client.local)
    }

    pub fn actor(&self) -> Arc<Actor> {
        let new = || Actor {
            user: Some(self.user.clone()).filter(|user| !user.is_empty()),
            address: Some(self.client.peer.to_string()),
            protocol: self.client.protocol.into(),
            connection: Some(self.name()),
            application: self.client.provided_name().map(|name| format!("{name:.255}")),
        };
        self.actor.get_or_init(|| new().into()).clone()
    }

    /// Only the first cause counts.
    pub(super) fn note_end(&self, cause: impl Display) {
        self.end.get_or_init(|| (cause.to_string(), self.channels().iter().map(|(_, report)| report.unacked).sum()));
    }

    /// Why it has ended, and how many deliveries it then held.
    pub(super) fn end(&self) -> (&str, u64) {
        self.end.get().map_or(("it has ended", 0), |(cause, unacked)| (cause, *unacked))
    }

    pub(super) fn ask(&self, inquiry: Inquiry) {
        let mut inquiries = self.inquiries.lock();
        inquiries.retain(|earlier| !earlier.reply.is_closed());
        inquiries.push(inquiry);
        self.inbox.interrupt();
    }

    pub(super) fn delivered_at(&self, channel: u16, tag: u64) -> Option<Millis> {
        let channels = self.channels.lock();
        channels[channels.binary_search_by_key(&channel, |(number, _)| *number).ok()?].1.lock().delivery_times.of(tag)
    }

    fn churner(&self) -> Churner {
        Churner::new(&self.vhost, (&self.user, self.backend), self.actor())
    }

    pub fn channels(&self) -> Vec<(u16, ChannelReport)> {
        self.channels.lock().iter().map(|(number, record)| (*number, record.lock().report)).collect()
    }

    /// Those of AMQP 1.0, each with the number of its channel.
    pub fn sessions(&self) -> Vec<(u16, SessionRecord)> {
        let channels = self.channels.lock();
        channels.iter().filter_map(|(number, record)| Some((*number, *record.lock().session.clone()?))).collect()
    }

    pub fn stream_records(&self) -> StreamRecords {
        let channels = self.channels.lock();
        channels.first().and_then(|(_, record)| record.lock().streams.as_deref().cloned()).unwrap_or_default()
    }

    /// Of one channel, or of all that it has had.
    pub fn traffic(&self, channel: Option<u16>, now: Millis) -> Readings {
        let channels = self.channels.lock();
        let chosen = match channel.map(|wanted| channels.binary_search_by_key(&wanted, |(number, _)| *number)) {
            None => &channels[..],
            Some(found) => found.map_or(&[][..], |index| &channels[index..=index]),
        };
        let past = self.past_traffic.lock().as_ref().filter(|_| channel.is_none()).map(|past| past.read(now));
        chosen.iter().map(|(_, record)| record.lock().traffic.read(now)).chain(past).sum()
    }

    /// Received and sent.
    pub fn bytes(&self) -> (u64, u64) {
        (self.received.total() as u64, self.sent.total() as u64)
    }

    /// Whether a publish of its waits for an alarm to clear.
    pub fn is_blocked(&self) -> bool {
        self.blocked.load(Relaxed)
    }

    pub(super) fn set_blocked(&self, blocked: bool) {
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

pub struct Connections {
    pub broker: Arc<Broker>,
    /// The topic exchange of MQTT's clients, if it is not `amq.topic`.
    pub mqtt_exchange: OnceLock<String>,
    pub short_lived: ShortLived,
    registry: Mutex<Registry>,
    /// By protocol. Held while a channel's traffic moves here, so that no total ever misses it or has it twice.
    past_traffic: Mutex<BTreeMap<&'static str, ClientTraffic>>,
}

#[derive(Default)]
struct Registry {
    limit: Option<usize>,
    all: BTreeMap<SessionId, Arc<Connection>>,
    /// The same again, so that one vhost's totals cost only its own connections.
    by_vhost_and_id: BTreeMap<(String, SessionId), Arc<Connection>>,
    by_vhost: Counts,
    by_user: Counts,
    channels_by_user: Counts,
    /// What those that have gone received and sent.
    past_bytes: (u64, u64),
}

#[derive(Default)]
struct Counts(foldhash::HashMap<String, u64>);

impl Counts {
    fn of(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    /// The limit, if it is reached together with the count of the other nodes.
    fn reached(&self, name: &str, elsewhere: u64, limit: Option<u64>) -> Option<u64> {
        limit.filter(|&limit| self.of(name).saturating_add(elsewhere) >= limit)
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
    pub fn new(broker: Arc<Broker>) -> Arc<Self> {
        let connections = Arc::new(Self {
            broker,
            mqtt_exchange: OnceLock::new(),
            short_lived: ShortLived::default(),
            registry: Mutex::default(),
            past_traffic: Mutex::default(),
        });
        let weak = Arc::downgrade(&connections);
        connections.broker.observe(move |event| _ = weak.upgrade().inspect(|connections| connections.close_for(event)));
        let weak = Arc::downgrade(&connections);
        *connections.broker.client_counter.write() = Some(Box::new(move |user, vhost| {
            weak.upgrade().map(|connections| connections.count(user, vhost)).unwrap_or_default()
        }));
        connections
    }

    fn count(&self, user: &str, vhost: &str) -> ClientCounts {
        let registry = self.registry.lock();
        ClientCounts {
            vhost_connections: registry.by_vhost.of(vhost),
            user_connections: registry.by_user.of(user),
            user_channels: registry.channels_by_user.of(user),
        }
    }

    fn close_for(&self, event: AppliedEvent<'_>) {
        match event {
            AppliedEvent::Removed(key @ Key::Vhost(name)) => {
                _ = self.close(|one| one.vhost == *name, &format!("{key} is deleted"))
            }
            AppliedEvent::Removed(key @ Key::User(name)) => {
                _ = self.close(
                    |one| one.user == *name && one.backend == BackendKind::Internal,
                    &format!("{key} is deleted"),
                )
            }
            AppliedEvent::TakenOver(holder) => _ = self.get(holder).inspect(|holder| holder.close(TAKEN_OVER)),
            _ => {}
        }
    }

    /// For the clients of all protocols together.
    pub fn set_limit(&self, limit: Option<usize>) {
        self.registry.lock().limit = limit;
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<Connection>> {
        self.registry.lock().all.values().cloned().collect()
    }

    pub(super) fn in_vhost(&self, name: &str) -> Vec<Arc<Connection>> {
        let ids = (name.into(), SessionId(0))..=(name.into(), SessionId(u64::MAX));
        self.registry.lock().by_vhost_and_id.range(ids).map(|(_, connection)| connection.clone()).collect()
    }

    pub fn get(&self, id: SessionId) -> Option<Arc<Connection>> {
        self.registry.lock().all.get(&id).cloned()
    }

    /// Received and sent since the node started.
    pub fn bytes(&self) -> (u64, u64) {
        let registry = self.registry.lock();
        registry.all.values().fold(registry.past_bytes, |sum, connection| plus(sum, connection.bytes()))
    }

    /// The same for one vhost's clients, with the rates.
    pub fn bytes_in(&self, vhost: &Vhost, now: Millis) -> (Reading, Reading) {
        let (registry, name) = (self.registry.lock(), &vhost.name);
        let ids = (name.clone(), SessionId(0))..=(name.clone(), SessionId(u64::MAX));
        let (open, (received, sent)) = (registry.by_vhost_and_id.range(ids), *vhost.past_bytes.lock());
        let sum = |past: u64, meter: fn(&Connection) -> &Meter| -> Reading {
            let past = Reading { total: past as i64, rate: 0.0 };
            open.clone().map(|(_, connection)| meter(connection).read(now)).chain([past]).sum()
        };
        (sum(received, |connection| &connection.received), sum(sent, |connection| &connection.sent))
    }

    /// By protocol. With a vhost, only its clients count, and all under the protocol `""`.
    pub fn totals(&self, vhost: Option<&Vhost>, now: Millis) -> BTreeMap<&'static str, Totals> {
        let (past, mut totals) = (self.past_traffic.lock(), BTreeMap::<_, Totals>::new());
        let mut add = |protocol, traffic: &ClientTraffic, open: Option<&ChannelReport>| {
            let (sum, readings) = (totals.entry(protocol).or_default(), traffic.read(now));
            sum.traffic += readings;
            sum.sizes += traffic.sizes();
            sum.publishers += u64::from(open.is_some() && readings[Stat::Publish].total > 0);
            sum.consumers += open.map_or(0, |report| report.consumers as u64);
        };
        match vhost {
            Some(vhost) => add("", &vhost.past_traffic.lock(), None),
            None => {
                past.iter().for_each(|(protocol, traffic)| add(protocol, traffic, None));
                // Only AMQP has a way to declare a delayed exchange.
                self.broker.delayed_traffic.lock().iter().for_each(|traffic| add("AMQP 0-9-1", traffic, None));
            }
        }
        for connection in vhost.map_or_else(|| self.all(), |vhost| self.in_vhost(&vhost.name)) {
            for (_, record) in connection.channels.lock().iter() {
                let (record, protocol) = (record.lock(), if vhost.is_some() { "" } else { connection.client.protocol });
                add(protocol, &record.traffic, Some(&record.report));
            }
        }
        totals
    }

    pub(super) fn retire(&self, vhost: &Vhost, protocol: &'static str, traffic: &ClientTraffic) {
        retire(&mut self.past_traffic.lock(), vhost, protocol, traffic);
    }

    /// Lists a connection, unless a limit forbids it.
    pub(super) fn add(
        &self,
        vhost: &Vhost,
        connection: &Arc<Connection>,
        elsewhere: ClientCounts,
        check_admitted: impl FnOnce() -> Result<(), Exception>,
    ) -> Result<(), Exception> {
        let (vhost_limit, Connection { id, user, vhost, .. }) = (vhost.spec().max_connections, &**connection);
        let user_limit = self.broker.user(connection.limited_user()).and_then(|user| user.max_connections);
        let mut registry = self.registry.lock();
        // Under the lock, or a deletion that has just closed the user's connections would miss this one.
        check_admitted()?;
        let refuse = |text: String| Err(ReplyCode::NotAllowed.because(text));
        if let Some(limit) = registry.limit.filter(|&limit| registry.all.len() >= limit) {
            return refuse(format!("connection refused: node connection limit ({limit}) is reached"));
        } else if let Some(limit) = registry.by_vhost.reached(vhost, elsewhere.vhost_connections, vhost_limit) {
            return refuse(format!(
                "access to vhost '{vhost}' refused for user '{user}': connection limit ({limit}) is reached"
            ));
        } else if let Some(limit) =
            registry.by_user.reached(connection.limited_user(), elsewhere.user_connections, user_limit)
        {
            return refuse(format!("connection refused for user '{user}': user connection limit ({limit}) is reached"));
        }
        registry.by_vhost.add(vhost);
        registry.by_user.add(connection.limited_user());
        registry.all.insert(*id, connection.clone());
        registry.by_vhost_and_id.insert((vhost.clone(), *id), connection.clone());
        self.broker.churn.connections_opened.add(connection.connected_at, 1);
        Ok(())
    }

    /// Returns false the second time.
    pub(super) fn remove(&self, connection: &Connection) -> bool {
        let (registry, Connection { id, vhost, .. }) = (&mut *self.registry.lock(), connection);
        let was_listed = registry.all.remove(id).is_some();
        if was_listed {
            registry.past_bytes = plus(registry.past_bytes, connection.bytes());
            if let Ok(vhost) = self.broker.vhost(vhost) {
                let mut past = vhost.past_bytes.lock();
                *past = plus(*past, connection.bytes());
            }
            registry.by_vhost_and_id.remove(&(vhost.clone(), *id));
            registry.by_vhost.subtract(vhost, 1);
            registry.by_user.subtract(connection.limited_user(), 1);
            let now = Millis::now();
            self.broker.churn.connections_closed.add(now, 1);
            if ShortLived::is_one(connection.connected_at, &connection.traffic(None, now), now) {
                self.short_lived.count(Opened::Connection, connection.client.peer.ip(), connection.churner(), now);
            }
        }
        was_listed
    }

    /// Returns where the channel reports itself.
    pub(super) fn add_channel(
        &self,
        connection: &Connection,
        number: u16,
        elsewhere: u64,
    ) -> Result<Arc<Mutex<ChannelRecord>>, Exception> {
        let user = connection.limited_user();
        let limit = self.broker.user(user).and_then(|user| user.max_channels);
        let open = &mut self.registry.lock().channels_by_user;
        if let Some(limit) = open.reached(user, elsewhere, limit) {
            return Err(ReplyCode::NotAllowed.because(format_args!(
                "number of channels opened for user '{user}' has reached the maximum allowed user limit of ({limit})"
            )));
        }
        open.add(user);
        self.broker.churn.channels_opened.add(Millis::now(), 1);
        let record = Arc::new(Mutex::new(ChannelRecord { opened_at: Millis::now(), ..ChannelRecord::default() }));
        let mut channels = connection.channels.lock();
        let place = channels.partition_point(|(other, _)| *other < number);
        channels.insert(place, (number, record.clone()));
        Ok(record)
    }

    /// Returns their numbers.
    pub(super) fn remove_channels(
        &self,
        vhost: &Vhost,
        connection: &Connection,
        chosen: impl Fn(u16) -> bool,
    ) -> Vec<u16> {
        let mut past = self.past_traffic.lock();
        let closed: Vec<_> = connection.channels.lock().extract_if(.., |(number, _)| chosen(*number)).collect();
        for (_, record) in &closed {
            retire(&mut past, vhost, connection.client.protocol, &record.lock().traffic);
            connection.past_traffic.lock().get_or_insert_default().absorb(Millis::now(), &record.lock().traffic);
        }
        drop(past);
        let now = Millis::now();
        for record in closed.iter().map(|(_, record)| record.lock()) {
            if ShortLived::is_one(record.opened_at, &record.traffic.read(now), now) {
                self.short_lived.count(Opened::Channel, connection.client.peer.ip(), connection.churner(), now);
            }
        }
        self.broker.churn.channels_closed.add(Millis::now(), closed.len() as i64);
        self.registry.lock().channels_by_user.subtract(connection.limited_user(), closed.len());
        closed.into_iter().map(|(number, _)| number).collect()
    }

    /// Returns how many were `chosen`.
    pub fn close(&self, chosen: impl Fn(&Connection) -> bool, reason: &str) -> usize {
        self.all().iter().filter(|connection| chosen(connection)).inspect(|connection| connection.close(reason)).count()
    }
}

fn plus(one: (u64, u64), other: (u64, u64)) -> (u64, u64) {
    (one.0 + other.0, one.1 + other.1)
}

fn retire(past: &mut BTreeMap<&str, ClientTraffic>, vhost: &Vhost, protocol: &'static str, traffic: &ClientTraffic) {
    let now = Millis::now();
    past.entry(protocol).or_default().absorb(now, traffic);
    vhost.past_traffic.lock().absorb(now, traffic);
}
