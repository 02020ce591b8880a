//! An open connection: packets in, packets out. It owns no socket and sets no timer.

mod deliver;
mod flights;
mod publish;
mod replies;
mod subscribe;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Waker};

use parking_lot::Mutex;
use rmqtt_codec::v5::DisconnectReasonCode;
use tokio_util::sync::CancellationToken;

use super::Shared;
use super::codec::{DUP, Output, Packet, Version, kind};
use super::fault::{Fault, Reason};
use super::state::{Hold, State};
use super::subscriptions::Subscriptions;
use crate::broker::{BackPressure, Batch, Broker, Consumer, Credit, Inbox};
use crate::client::{ChannelRecord, ChannelReport, Presence, Session};
use crate::exception::Exception;
use crate::message::Millis;
use crate::metrics::Tally;
use deliver::Waiting;
use flights::Flights;
pub use publish::MAX_ALIAS;
use replies::Replies;

/// A client with this much of unread packets is not read either.
const MAX_OUTPUT: usize = 1 << 20;
/// Of a packet other than PUBLISH, which takes many times its size once it is decoded.
const MAX_CONTROL: usize = 1 << 20;
/// What a connection may publish while the disk is behind, so that a quiet one does not notice.
const CONGESTED_ALLOWANCE: usize = 16 * 1024;

/// Why the connection takes no more packets for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    Output,
    BackPressure(BackPressure),
    /// Too many of its publishes wait for a disk or another node.
    Storing,
    Chore,
}

pub enum End {
    Goodbye,
    Lost,
    Fault(Fault),
}

impl From<Fault> for End {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

pub struct Connection {
    session: Arc<Session>,
    presence: Presence,
    record: Arc<Mutex<ChannelRecord>>,
    tally: Tally,
    shared: Arc<Shared>,
    pub state: State,
    /// Whether a step of QoS 2 has changed the state. Nothing is written to the client until it has been saved.
    pub unsaved: bool,
    pub output: Output,
    pub pause: Option<Pause>,
    /// A packet that changes definitions, and so may have to wait for the cluster.
    chore: Option<Vec<u8>>,

    /// The publishes and acknowledgements of the read in hand.
    batch: Batch,
    replies: Replies,
    aliases: BTreeMap<u16, String>,
    /// What has been published since the disk fell behind.
    overdraft: usize,

    subscriptions: Subscriptions,
    /// Each is tagged with its shared subscription's filter, or else with its queue's name.
    consumers: Vec<Arc<Consumer>>,
    inbox: Arc<Inbox>,
    gate: Arc<Credit>,
    waiting: VecDeque<Waiting>,
    flights: Flights,
    warned_of_unsendable: bool,
}

impl Connection {
    /// `window` is how many deliveries may await the client's acknowledgement.
    pub fn new(
        session: Arc<Session>,
        (presence, record): (Presence, Arc<Mutex<ChannelRecord>>),
        shared: Arc<Shared>,
        state: State,
        output: Output,
        window: u16,
    ) -> Self {
        Self {
            session,
            presence,
            record,
            tally: Tally::default(),
            shared,
            state,
            unsaved: false,
            output,
            pause: None,
            chore: None,
            batch: Batch::default(),
            replies: Replies::default(),
            aliases: BTreeMap::new(),
            overdraft: 0,
            subscriptions: Subscriptions::default(),
            consumers: Vec::new(),
            inbox: Arc::default(),
            gate: Arc::new(Credit::new(Credit::NO_LIMIT)),
            waiting: VecDeque::new(),
            flights: Flights::new(window),
            warned_of_unsendable: false,
        }
    }

    pub async fn begin(&mut self, resumed: bool) -> Result<(), Fault> {
        self.save().await?;
        if resumed {
            self.resume_subscriptions()?;
            self.resume_flights();
        }
        let (session, peer) = (&self.session, self.presence.connection.client.peer);
        let (client_id, user, vhost) = (session.client_id(), session.user(), &session.vhost.name);
        tracing::info!(%peer, client_id, user, vhost, "MQTT connection opened");
        self.report();
        Ok(())
    }

    pub fn broker(&self) -> &Arc<Broker> {
        &self.session.broker
    }

    pub fn keep_alive(&self) -> u16 {
        self.presence.connection.client.heartbeat
    }

    /// Why it has been told to stop.
    pub fn dismissal(&self) -> End {
        End::Fault(self.presence.connection.close_reason().into())
    }

    /// Takes the whole packets at the start of `input`, or those before a pause. Returns their size.
    pub fn receive(&mut self, input: &[u8]) -> Result<usize, End> {
        let (mut rest, most, pressure) = (input, self.shared.settings.max_packet(), self.broker().pressure());
        self.overdraft *= usize::from(pressure.is_some());
        self.pause = None;
        while let Some(packet) = Packet::split(rest, most)? {
            let publishes = (kind::PUBLISH..=kind::LAST_PUBLISH).contains(&packet.kind);
            if !publishes && packet.whole.len() > MAX_CONTROL {
                return Err(Reason::TooLarge.because("a packet other than PUBLISH has at most 1 MiB").into());
            }
            self.pause = match pressure.filter(|_| publishes) {
                _ if self.output.unsent().len() > MAX_OUTPUT => Some(Pause::Output),
                _ if publishes && self.replies.is_full() => Some(Pause::Storing),
                Some(BackPressure::Congestion)
                    if self.overdraft <= CONGESTED_ALLOWANCE && !self.broker().is_paused() =>
                {
                    self.overdraft += packet.whole.len();
                    None
                }
                pressure => pressure.map(Pause::BackPressure),
            };
            if self.pause.is_some() {
                break;
            } else if publishes {
                self.broker().watch_resources();
                self.batch.reserve(rest.len());
            }
            rest = &rest[packet.whole.len()..];
            self.take(packet)?;
            if self.chore.is_some() {
                self.pause = Some(Pause::Chore);
                break;
            }
        }
        self.presence.connection.set_blocked(matches!(self.pause, Some(Pause::BackPressure(BackPressure::Alarm(_)))));
        Ok(input.len() - rest.len())
    }

    #[inline]
    fn take(&mut self, packet: Packet<'_>) -> Result<(), End> {
        let version = self.output.version;
        match packet.kind {
            kind::PUBLISH..=kind::LAST_PUBLISH if packet.kind & 1 == 0 => self.publish(packet)?,
            kind::PUBLISH..=kind::LAST_PUBLISH | kind::SUBSCRIBE | kind::UNSUBSCRIBE => {
                self.chore = Some(packet.whole.into())
            }
            kind::PUBACK | kind::PUBREC | kind::PUBCOMP => {
                self.acknowledged(packet.kind, packet.acknowledgement(version)?)?
            }
            kind::PUBREL => self.release(packet.acknowledgement(version)?.0),
            // MQTT 3.1 marks these as duplicates too.
            other
                if version == Version::V31
                    && [kind::PUBREL, kind::SUBSCRIBE, kind::UNSUBSCRIBE].contains(&(other ^ DUP)) =>
            {
                let whole = [&[other ^ DUP], &packet.whole[1..]].concat();
                return self.take(Packet { kind: other ^ DUP, body: packet.body, whole: &whole });
            }
            kind::PINGREQ if packet.body.is_empty() => self.output.pong(),
            kind::DISCONNECT => return Err(self.goodbye(packet).map_or_else(End::Fault, |()| End::Goodbye)),
            other @ (kind::CONNECT | kind::CONNACK | kind::SUBACK | kind::UNSUBACK | kind::PINGRESP | kind::AUTH) => {
                let why = format_args!("a packet that starts with {other:#04x} is out of place");
                return Err(Reason::ProtocolError.because(why).into());
            }
            other => {
                let why = format_args!("a malformed packet that starts with {other:#04x}");
                return Err(Reason::Malformed.because(why).into());
            }
        }
        Ok(())
    }

    fn goodbye(&mut self, packet: Packet<'_>) -> Result<(), Fault> {
        let disconnect = packet.disconnect(self.output.version)?;
        match disconnect.session_expiry_interval_secs {
            Some(1..) if self.state.expiry == 0 => {
                return Err(Reason::ProtocolError.because("a session without an expiry interval cannot be given one"));
            }
            Some(expiry) => self.state.expiry = expiry.min(self.shared.settings.max_session_expiry),
            None => {}
        }
        self.state.will.take_if(|_| disconnect.reason_code == DisconnectReasonCode::NormalDisconnection);
        Ok(())
    }

    /// Goes on with all that does not need new input. Returns whether anything happened.
    pub fn poll(&mut self, context: &mut Context<'_>) -> Result<bool, Fault> {
        self.flush();
        let replied =
            self.replies.poll(&self.session.broker, &mut self.state, (&mut self.output, &mut self.tally), context)?;
        let delivered = self.deliver()?;
        self.flush();
        Ok(replied || delivered)
    }

    /// Hands the batch to the queues.
    fn flush(&mut self) {
        let outcome = (!self.batch.is_empty()).then(|| (self.batch.size(), self.batch.flush()));
        self.replies.flushed(outcome);
    }

    pub fn has_chore(&self) -> bool {
        self.unsaved || self.chore.is_some()
    }

    /// Does what may have to wait. The connection does nothing else meanwhile.
    pub async fn do_chores(&mut self, stop: &CancellationToken) -> Result<(), Fault> {
        if let Some(whole) = self.chore.take()
            && let Some(packet) = Packet::split(&whole, usize::MAX)?
        {
            match packet.kind {
                kind::SUBSCRIBE => self.subscribe(packet.subscribe(self.output.version)?, stop).await?,
                kind::UNSUBSCRIBE => self.unsubscribe(packet.unsubscribe(self.output.version)?, stop).await?,
                _ => self.publish_retained(packet).await?,
            }
            self.flush();
        }
        if self.unsaved {
            self.save().await?;
        }
        Ok(())
    }

    /// A packet id is saved after its message, so that a crash between the two repeats the message and cannot lose it.
    async fn save(&mut self) -> Result<(), Fault> {
        let broker = &self.session.broker;
        self.replies.decide(broker, &mut self.state).await;
        let position = Hold::of(&self.session)?.save(&self.state).await?;
        broker.synced(position).await.map_err(Exception::from)?;
        self.unsaved = false;
        Ok(())
    }

    /// Returns false if there is something to do after all.
    pub fn sleep(&mut self, waker: &Waker) -> bool {
        self.waiting.shrink_to_fit();
        self.flights.shrink();
        self.batch = Batch::default();
        self.inbox.sleep(waker)
    }

    pub fn count_bytes(&mut self, read: usize, written: usize) {
        let (listed, now) = (&self.presence.connection, Millis::now());
        listed.received.add(now, read as i64);
        listed.sent.add(now, written as i64);
        self.report();
    }

    fn report(&mut self) {
        let mut record = self.record.lock();
        record.report = ChannelReport {
            consumers: self.consumers.len(),
            unacked: self.flights.unacked.count(),
            unconfirmed: self.replies.owed(),
            prefetch: self.flights.window,
            ..ChannelReport::default()
        };
        record.traffic.record(&mut self.tally);
    }

    /// Leaves in the output what the client is still to be sent.
    pub async fn end(&mut self, end: &End) {
        let (peer, client_id) = (self.presence.connection.client.peer, self.session.client_id());
        match end {
            End::Goodbye => tracing::info!(%peer, client_id, "MQTT connection closed"),
            End::Lost => tracing::info!(%peer, client_id, "MQTT connection lost"),
            End::Fault(Fault { reason, text }) if reason.is_dismissal() => {
                tracing::info!(%peer, client_id, reason = text, "closing an MQTT connection")
            }
            End::Fault(fault) => tracing::warn!(%peer, client_id, reason = fault.text, "closing an MQTT connection"),
        }
        self.flush();
        let is_safe = !self.unsaved || self.save().await.is_ok();
        self.leave().await;
        match end {
            // What is there would promise what has not been saved.
            _ if !is_safe => self.output.advance(self.output.unsent().len()),
            End::Fault(fault) => self.output.disconnect(fault),
            End::Goodbye | End::Lost => {}
        }
    }

    pub async fn leave(&mut self) {
        _ = self.stop_consuming(|_| true, true);
        self.report();
        self.session.close();
        self.replies.decide(&self.session.broker, &mut self.state).await;
        if let Ok(hold) = Hold::of(&self.session) {
            self.shared.absences.begin(hold, std::mem::take(&mut self.state)).await;
        }
        // Last, since the client's next connection waits for this.
        self.presence.leave();
    }
}
