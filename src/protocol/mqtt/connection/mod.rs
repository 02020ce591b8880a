//! An open connection: packets in, packets out. It owns no socket and sets no timer.

mod deliver;
mod in_flight;
mod publish;
mod replies;
mod resend;
mod subscribe;

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use rmqtt_codec::v5::DisconnectReasonCode;
use tokio_util::sync::CancellationToken;

use super::Shared;
use super::codec::{DUP, Output, Packet, Version, kind};
use super::fault::{Fault, Reason};
use super::state::{Ownership, State};
use super::subscriptions::Subscriptions;
use super::topic;
use crate::client::{ChannelReport, OpenChannel, OpenConnection, Subscriber};
use crate::protocol::driver::{self, Cause, Pause, Phase, Protocol, Receiver};
use deliver::Waiting;
use in_flight::InFlight;
pub use publish::MAX_ALIAS;
use replies::Replies;

/// A client with this much of unread packets is not read either.
const MAX_OUTPUT: usize = 1 << 20;
/// Of a packet other than PUBLISH, which takes many times its size once it is decoded.
const MAX_CONTROL: usize = 1 << 20;

enum End {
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
    client: OpenConnection,
    channel: OpenChannel,
    shared: Arc<Shared>,
    pub state: State,
    /// Whether a step of QoS 2, a repeat or a retained message has changed the state. Nothing is written to the client
    /// until it has been saved.
    unsaved: bool,
    output: Output,
    phase: Phase,
    pause: Option<Pause>,
    /// A packet that changes definitions, and so may have to wait for the cluster, or a publish that waits for a back end.
    deferred: Option<Vec<u8>>,
    /// Why it is closing. The session has yet to be left.
    ending: Option<End>,

    replies: Replies,
    aliases: BTreeMap<u16, String>,

    subscriptions: Subscriptions,
    /// Each consumer is tagged with its shared subscription's filter, or else with its queue's name.
    subscriber: Subscriber,
    waiting: VecDeque<Waiting>,
    in_flight: InFlight,
    warned_of_unsendable: bool,
}

impl Connection {
    /// `window` is how many deliveries may await the client's acknowledgement.
    pub fn new(
        client: OpenConnection,
        channel: OpenChannel,
        shared: Arc<Shared>,
        state: State,
        output: Output,
        window: u16,
    ) -> Self {
        Self {
            replies: Replies::new(&client),
            client,
            channel,
            shared,
            state,
            unsaved: false,
            output,
            phase: Phase::Open,
            pause: None,
            deferred: None,
            ending: None,
            aliases: BTreeMap::new(),
            subscriptions: Subscriptions::default(),
            subscriber: Subscriber::without_timeout(),
            waiting: VecDeque::new(),
            in_flight: InFlight::new(window),
            warned_of_unsendable: false,
        }
    }

    pub async fn begin(&mut self, resumed: bool) -> Result<(), Fault> {
        self.save().await?;
        if resumed {
            self.resume_subscriptions().await?;
            self.resume_in_flight();
            self.resume_retained();
        }
        let (session, peer) = (&self.client.session, self.client.info().peer);
        let (client_id, user, vhost) = (session.client_id(), session.user(), &session.vhost.name);
        tracing::info!(%peer, client_id, user, vhost, "MQTT connection opened");
        self.report();
        Ok(())
    }

    /// Takes the whole packets at the start of `rest`, or those before a pause.
    fn take_packets(&mut self, rest: &mut &[u8]) -> Result<Option<Pause>, End> {
        let most = self.shared.settings.max_packet();
        while self.deferred.is_none() {
            let Some(packet) = Packet::split(rest, most)? else { return Ok(None) };
            let publishes = (kind::PUBLISH..=kind::LAST_PUBLISH).contains(&packet.kind);
            if !publishes && packet.whole.len() > MAX_CONTROL {
                return Err(Reason::TooLarge.because("a packet other than PUBLISH has at most 1 MiB").into());
            } else if self.output.bytes.len() > MAX_OUTPUT {
                return Ok(Some(Pause::Output));
            } else if publishes {
                if !self.client.throttle.admits_publish() {
                    return Ok(Some(Pause::Broker));
                }
                self.client.throttle.count(packet.whole.len());
                self.client.batch.reserve(rest.len());
            }
            *rest = &rest[packet.whole.len()..];
            self.take(packet)?;
        }
        Ok(Some(Pause::Broker))
    }

    #[inline]
    fn take(&mut self, packet: Packet<'_>) -> Result<(), End> {
        let version = self.output.version;
        match packet.kind {
            kind::PUBLISH..=kind::LAST_PUBLISH if packet.kind & 1 == 0 => self.publish(packet)?,
            kind::PUBLISH..=kind::LAST_PUBLISH | kind::SUBSCRIBE | kind::UNSUBSCRIBE => {
                self.deferred = Some(packet.whole.into())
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

    fn try_poll(&mut self, context: &mut Context<'_>) -> Result<bool, Fault> {
        self.flush();
        if let Some(expired) = self.client.poll_expiry(context) {
            return Err(Reason::MaximumConnectTime.because(expired.text));
        }
        let replied = self.replies.poll(&mut self.state, &mut self.output, &mut self.channel.tally, context);
        self.unsaved |= std::mem::take(&mut self.replies.has_finished_repeat);
        let replied = replied?;
        let delivered = self.deliver(context)?;
        self.flush();
        self.report();
        Ok(replied || delivered)
    }

    /// Hands the batch to the queues.
    fn flush(&mut self) {
        let outcome = if self.client.batch.is_empty() { Default::default() } else { self.client.flush() };
        self.replies.flushed(&self.client.session, outcome);
    }

    async fn take_deferred(&mut self, stop: &CancellationToken) -> Result<(), Fault> {
        if let Some(whole) = self.deferred.take()
            && let Some(packet) = Packet::split(&whole, usize::MAX)?
        {
            match packet.kind {
                kind::SUBSCRIBE => {
                    self.subscribe(packet.subscribe(self.output.version)?, stop).await?;
                    // Before a DISCONNECT is read, or the search would also find what is retained after that.
                    poll_fn(|context| Poll::Ready(self.deliver(context))).await?;
                }
                kind::UNSUBSCRIBE => self.unsubscribe(packet.unsubscribe(self.output.version)?, stop).await?,
                _ => self.publish_deferred(packet).await?,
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
        // The acks too come first, since the state no longer names their messages.
        self.flush();
        let session = &self.client.session;
        self.replies.await_outcomes(session, &mut self.state).await;
        session.synced(Ownership::of(session)?.save(&self.state).await?).await?;
        self.unsaved = false;
        Ok(())
    }

    fn report(&mut self) {
        let (unconfirmed, prefetch) = (self.replies.owed(), self.in_flight.window);
        self.channel.report(ChannelReport { unconfirmed, prefetch, ..ChannelReport::default() });
    }

    fn close(&mut self, end: End) {
        if self.phase == Phase::Open {
            (self.phase, self.ending) = (Phase::Closing, Some(end));
        }
    }

    /// Leaves in the output what the client is still to be sent.
    async fn finish_closing(&mut self, end: End) {
        let (peer, client_id) = (self.client.info().peer, self.client.session.client_id());
        match &end {
            End::Goodbye => self.client.note_goodbye(),
            End::Lost => self.client.note_end("the connection was lost"),
            End::Fault(fault) => self.client.note_end(&fault.text),
        }
        match &end {
            End::Goodbye => tracing::info!(%peer, client_id, "MQTT connection closed"),
            End::Lost => tracing::info!(%peer, client_id, "MQTT connection lost"),
            End::Fault(Fault { reason, text }) if reason.is_dismissal() => {
                tracing::info!(%peer, client_id, reason = text, "closing an MQTT connection")
            }
            End::Fault(fault) => tracing::warn!(%peer, client_id, reason = fault.text, "closing an MQTT connection"),
        }
        self.flush();
        let is_saved = !self.unsaved || self.save().await.is_ok();
        self.leave().await;
        match end {
            // What is there would promise what has not been saved.
            _ if !is_saved => self.output.bytes.clear(),
            End::Fault(fault) => self.output.disconnect(&fault),
            End::Goodbye | End::Lost => {}
        }
        (self.phase, self.unsaved, self.deferred) = (Phase::Closed, false, None);
    }

    pub async fn leave(&mut self) {
        _ = self.stop_deliveries(|_| true);
        self.suspend_retained();
        self.subscriber.close(&mut self.client, &mut self.channel);
        self.report();
        let session = self.client.session.clone();
        session.close();
        self.replies.await_outcomes(&session, &mut self.state).await;
        if let Some(will) = self.state.will.as_ref().filter(|will| will.is_checked)
            && let Err(refusal) = topic::ask_publish(&session, &will.topic).await
        {
            tracing::warn!(client_id = session.client_id(), reason = refusal.text, "cannot publish an MQTT will");
            self.state.will = None;
        }
        if let Ok(owner) = Ownership::of(&session) {
            self.shared.offline.begin(owner, std::mem::take(&mut self.state)).await;
        }
        // Last, since the client's next connection waits for this.
        self.client.unregister();
    }
}

impl Receiver for Connection {
    fn receive(&mut self, input: &[u8]) -> usize {
        let mut rest = input;
        let taken = if self.phase == Phase::Open { self.take_packets(&mut rest) } else { Ok(None) };
        self.pause = taken.map_err(|end| self.close(end)).ok().flatten();
        if self.phase == Phase::Open { input.len() - rest.len() } else { input.len() }
    }

    fn pause(&self) -> Option<Pause> {
        self.pause
    }

    fn frame_size(start: &[u8]) -> usize {
        Packet::size(start)
    }
}

impl Protocol for Connection {
    /// A client that has just connected anew may have sent a DISCONNECT here, which cancels its will.
    const READS_BEFORE_DISMISSAL: bool = true;

    fn client(&mut self) -> &mut OpenConnection {
        &mut self.client
    }

    fn output(&mut self) -> &mut driver::Output {
        &mut self.output.bytes
    }

    fn subscribers(&self) -> Vec<(u16, &Subscriber)> {
        vec![(self.channel.number(), &self.subscriber)]
    }

    fn phase(&self) -> Phase {
        self.phase
    }

    fn poll(&mut self, context: &mut Context<'_>) -> bool {
        self.phase == Phase::Open && self.try_poll(context).map_err(|fault| self.close(fault.into())).unwrap_or(true)
    }

    fn end(&mut self, cause: Cause) {
        self.close(match cause {
            Cause::InputEnded(_) | Cause::WriteFailed(_) => End::Lost,
            Cause::Silent => End::Fault(Reason::KeepAliveTimeout.because(format_args!(
                "the client has been silent for longer than its keep-alive of {} s allows",
                self.client.info().heartbeat
            ))),
            Cause::Dismissed => End::Fault(self.client.close_reason().into()),
        });
    }

    /// MQTT has no ping from the server. Clients take a PINGRESP that they have not asked for.
    fn send_heartbeat(&mut self) {
        self.output.pong();
    }

    fn has_goodbye(mut held: &[u8]) -> bool {
        while let Ok(Some(packet)) = Packet::split(held, usize::MAX) {
            if packet.kind == kind::DISCONNECT {
                return true;
            }
            held = &held[packet.whole.len()..];
        }
        false
    }

    fn has_deferred(&self) -> bool {
        self.unsaved || self.deferred.is_some() || self.ending.is_some()
    }

    async fn run_deferred(&mut self, stop: &CancellationToken) {
        if self.phase == Phase::Open
            && let Err(fault) = self.take_deferred(stop).await
        {
            self.close(fault.into());
        }
        if let Some(end) = self.ending.take() {
            self.finish_closing(end).await;
        }
    }

    fn may_write(&self) -> bool {
        !self.unsaved
    }

    fn shrink(&mut self) {
        self.waiting.shrink_to_fit();
        self.in_flight.shrink();
        self.replies.shrink();
        self.subscriber.shrink();
        self.client.batch = Default::default();
    }
}
