//! An open connection: frames in, frames out. It owns no socket and sets no timer.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::Settings;
use super::publish::{Publisher, Sent};
use super::subscribe::Subscription;
use crate::auth::Access;
use crate::broker::Queue;
use crate::client::{ChannelReport, Confirms, OpenChannel, OpenConnection, Operation, Subscriber};
use crate::exception::{Exception, ReplyCode};
use crate::protocol::driver::{Cause, Output, Pause, Phase, Protocol, Receiver};
use crate::wire::stream::{Code, Field, Frame, Request, Trailing, VERSIONS, key, put_frame, put_response};

/// A client that leaves this much unread is not read until it reads.
const MAX_OUTPUT: usize = 4 << 20;

/// A request's key and correlation id.
pub type Asker = (u16, u32);
/// What is left to do for a frame that has had to wait.
type Continuation = Box<dyn FnOnce(&mut Connection) + Send>;

pub struct Connection {
    pub(super) client: OpenConnection,
    pub(super) settings: Arc<Settings>,
    /// The protocol has none, but listings and metrics count by channel.
    pub(super) channel: OpenChannel,
    pub(super) output: Output,
    phase: Phase,
    pause: Option<Pause>,
    /// Further frames wait for this.
    waiting: Option<BoxFuture<'static, Continuation>>,
    /// Whether a back end has just been asked about the frame that comes next.
    has_fetched_rights: bool,

    pub(super) publishers: BTreeMap<u8, Publisher>,
    pub(super) last_publisher: u8,
    /// What the connection's batch holds of theirs.
    pub(super) sent: Vec<Sent>,
    pub(super) confirms: Confirms<Vec<Sent>>,

    pub(super) subscriber: Subscriber,
    pub(super) subscriptions: BTreeMap<u8, Subscription>,
    /// The subscription whose turn it is.
    pub(super) next_to_deliver: u8,
    pub(super) takes_deliver_v2: bool,
    /// Of the broker's last request.
    pub(super) correlation_id: u32,
    pub(super) has_warned_of_offset: bool,
}

fn code_of(exception: &Exception) -> Code {
    match exception.code {
        ReplyCode::AccessRefused => Code::ACCESS_REFUSED,
        ReplyCode::NotFound => Code::STREAM_DOES_NOT_EXIST,
        ReplyCode::InternalError => Code::INTERNAL_ERROR,
        _ => Code::PRECONDITION_FAILED,
    }
}

impl Connection {
    pub fn new(client: OpenConnection, settings: &Arc<Settings>) -> Result<Self, Exception> {
        Ok(Self {
            channel: client.open_channel(1)?,
            confirms: Confirms::new(&client),
            client,
            settings: settings.clone(),
            output: Output::default(),
            phase: Phase::Open,
            pause: None,
            waiting: None,
            has_fetched_rights: false,
            publishers: BTreeMap::new(),
            last_publisher: 0,
            sent: Vec::new(),
            subscriber: Subscriber::without_timeout(),
            subscriptions: BTreeMap::new(),
            next_to_deliver: 0,
            takes_deliver_v2: false,
            correlation_id: 0,
            has_warned_of_offset: false,
        })
    }

    fn take_frames(&mut self, input: &[u8]) -> (usize, Option<Pause>) {
        let (most, mut rest) = (self.client.info().frame_max, input);
        while matches!(self.phase, Phase::Open | Phase::Closing) {
            let taken = input.len() - rest.len();
            if self.waiting.is_some() {
                return (taken, Some(Pause::Broker));
            } else if self.phase == Phase::Open && self.output.len() > MAX_OUTPUT {
                return (taken, Some(Pause::Output));
            }
            let decoded = Frame::decode(rest, most).transpose();
            match decoded.map(|frame| frame.and_then(|frame| Ok((frame, Request::decode(frame)?)))) {
                None => return (taken, None),
                Some(Ok((frame, request))) => {
                    if self.phase == Phase::Open && !self.is_ready_for(&request) {
                        return (taken, Some(Pause::Broker));
                    }
                    self.take(frame.key, request);
                    self.client.throttle.count(frame.size());
                    rest = &rest[frame.size()..];
                }
                Some(Err(malformed)) => {
                    self.close(malformed.code(), malformed);
                    self.phase = Phase::Closed;
                }
            }
        }
        (input.len(), None)
    }

    /// If not, the frame is offered again.
    fn is_ready_for(&mut self, request: &Request<'_>) -> bool {
        let (access, stream) = match *request {
            Request::Publish { publisher, .. } | Request::PublishWithFilters { publisher, .. } => {
                if !self.client.throttle.admits_publish() {
                    return false;
                }
                let Some(publisher) = self.publishers.get(&publisher) else { return true };
                (Access::Write, publisher.record.stream.spec.name.as_str())
            }
            // A consumer may go on under an alarm, so it may also say how far it has come.
            Request::StoreOffset { stream, .. } => {
                if !self.client.throttle.has_room_to_forward() || !self.client.throttle.has_room_for_confirms() {
                    return false;
                }
                (Access::Read, stream)
            }
            Request::DeclarePublisher { stream, .. } => (Access::Write, stream),
            Request::Subscribe { stream, .. } => (Access::Read, stream),
            // These are answered after the confirms that are owed.
            Request::DeletePublisher { .. } | Request::Close { .. } => {
                self.flush();
                return self.confirms.is_empty();
            }
            _ => return true,
        };
        if std::mem::take(&mut self.has_fetched_rights) {
            return true;
        }
        let Some(fetch) = self.client.session.fetch_rights(Operation::Queue(access, stream)) else { return true };
        // If that fails, so does the check that follows.
        self.wait(fetch.into_future(), |connection, _| connection.has_fetched_rights = true);
        false
    }

    fn take(&mut self, key: u16, request: Request<'_>) {
        match request {
            Request::CloseResponse {} | Request::Close { .. } if self.phase == Phase::Closing => {
                self.phase = Phase::Closed
            }
            _ if self.phase == Phase::Closing => {}
            Request::Publish { publisher, messages } => self.publish(publisher, messages),
            Request::PublishWithFilters { publisher, messages } => self.publish(publisher, messages),
            Request::Credit { subscription, credit } => self.add_credit(key, subscription, credit),
            Request::StoreOffset { name, stream, offset } => self.store_offset(name, stream, offset),
            Request::Heartbeat {} => {}
            // The others see all that was sent before them.
            other => {
                self.flush();
                self.take_command(key, other);
            }
        }
    }

    fn take_command(&mut self, key: u16, request: Request<'_>) {
        match request {
            Request::DeclarePublisher { id, publisher, name, stream } => {
                let outcome = self.declare_publisher(publisher, name, stream);
                self.conclude((key, id), outcome);
            }
            Request::DeletePublisher { id, publisher } => {
                let outcome = self.remove_publisher(publisher).ok_or(Code::PUBLISHER_DOES_NOT_EXIST);
                self.conclude((key, id), outcome);
            }
            Request::Subscribe { id, subscription, stream, start, credit, properties: Trailing(properties) } => {
                let outcome = self.subscribe(subscription, stream, (start, credit), properties);
                self.conclude((key, id), outcome);
            }
            Request::Unsubscribe { id, subscription } => {
                let outcome = self.unsubscribe(subscription).ok_or(Code::SUBSCRIPTION_ID_DOES_NOT_EXIST);
                self.conclude((key, id), outcome);
            }
            Request::ConsumerUpdateResponse { id, start: Trailing(start), .. } => self.take_update_response(id, start),
            Request::QuerySequence { id, name, stream } => self.query_sequence((key, id), name, stream),
            Request::QueryOffset { id, name, stream } => self.query_offset((key, id), name, stream),
            Request::Stats { id, stream } => self.query_stats((key, id), stream),
            Request::Metadata { id, streams } => self.query_metadata((key, id), streams),
            Request::Route { id, routing_key, super_stream } => {
                self.list((key, id), self.client.session.partitions_for(super_stream, routing_key));
            }
            Request::Partitions { id, super_stream } => {
                self.list((key, id), self.client.session.partitions(super_stream))
            }
            Request::Create { id, stream, arguments: Trailing(arguments) } => self.create((key, id), stream, arguments),
            Request::Delete { id, stream } => self.delete((key, id), stream),
            Request::CreateSuperStream { id, name, partitions, binding_keys, arguments: Trailing(arguments) } => {
                self.create_super_stream((key, id), name, (partitions, binding_keys), arguments);
            }
            Request::DeleteSuperStream { id, name } => self.delete_super_stream((key, id), name),
            Request::SaslAuthenticate { id, mechanism, response } => self.renew((key, id), mechanism, response.0),
            Request::SaslHandshake { id } => {
                let mechanism = self.client.info().mechanism.clone();
                self.respond((key, id), Code::OK, vec![mechanism.as_str()]);
            }
            Request::CommandVersions { id, commands } => {
                self.takes_deliver_v2 = commands.iter().any(|&(key, _, highest)| key == key::DELIVER && highest >= 2);
                self.respond((key, id), Code::OK, Vec::from(VERSIONS.map(|(key, highest)| (key, 1u16, highest))));
            }
            Request::Close { id, .. } => {
                tracing::info!(peer = %self.client.info().peer, "connection closed");
                self.client.note_goodbye();
                self.shut();
                self.respond((key, id), Code::OK, ());
                self.phase = Phase::Closed;
            }
            // Some clients open their vhost before they answer the broker's offer.
            Request::Tune { .. } | Request::TuneResponse { .. } => {}
            _ => self.close(Code::UNKNOWN_FRAME, format_args!("key {key:#06x} is out of turn")),
        }
    }

    pub(super) fn respond<'a>(&mut self, asker: Asker, code: Code, fields: impl Field<'a>) {
        put_response(self.output.buffer(), asker, code, fields);
    }

    pub(super) fn conclude(&mut self, asker: Asker, outcome: Result<(), Code>) {
        self.respond(asker, outcome.err().unwrap_or(Code::OK), ());
    }

    /// A response has no room for the reason, so the log gets it.
    pub(super) fn refusal(&self, exception: &Exception) -> Code {
        if exception.code != ReplyCode::NotFound {
            let (peer, reason) = (self.client.info().peer, format!("{:.1000}", exception.text));
            tracing::warn!(%peer, %reason, "refused a stream client's request");
        }
        code_of(exception)
    }

    /// Holds further frames until `work` is done, and then goes on with `continuation`.
    pub(super) fn wait<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = T> + Send + 'static,
        continuation: impl FnOnce(&mut Self, T) + Send + 'static,
    ) {
        let bind = |done| Box::new(move |connection: &mut Self| continuation(connection, done)) as Continuation;
        self.waiting = Some(work.map(bind).boxed());
    }

    /// Ends the publishers and subscriptions of a stream, and tells the client to look for it anew.
    pub(super) fn lose_stream(&mut self, stream: &Arc<Queue>) {
        let records = self.channel.stream_records();
        let publishers = records.publishers.iter().filter(|(_, one)| Arc::ptr_eq(&one.stream, stream));
        let subscriptions = records.subscriptions.iter().filter(|(_, one)| Arc::ptr_eq(&one.stream, stream));
        let ended = publishers.filter_map(|(&id, _)| self.remove_publisher(id)).count()
            + subscriptions.filter_map(|(&id, _)| self.unsubscribe(id)).count();
        if ended > 0 {
            put_frame(self.output.buffer(), key::METADATA_UPDATE, (Code::STREAM_NOT_AVAILABLE, &*stream.spec.name));
        }
    }

    /// Closes the connection from the broker's side.
    pub(super) fn close(&mut self, code: Code, reason: impl Display) {
        if self.phase == Phase::Open {
            let reason = reason.to_string();
            tracing::warn!(peer = %self.client.info().peer, %reason, "closing a stream connection");
            self.client.note_end(&reason);
            self.shut();
            put_frame(self.output.buffer(), key::CLOSE, (self.correlation_id.wrapping_add(1), code, &*reason));
            self.phase = Phase::Closing;
        }
    }

    /// Gives back all that the connection holds.
    fn shut(&mut self) {
        self.flush();
        self.waiting = None;
        self.confirms.drain().for_each(drop);
        self.publishers.clear();
        self.subscriptions.clear();
        self.subscriber.close(&mut self.client, &mut self.channel);
        self.report();
        self.client.close();
    }

    fn report(&mut self) {
        let unconfirmed = self.publishers.values().map(Publisher::unconfirmed).sum();
        self.channel.report(ChannelReport { unconfirmed, confirm: true, ..ChannelReport::default() });
    }
}

impl Receiver for Connection {
    fn receive(&mut self, input: &[u8]) -> usize {
        let taken;
        (taken, self.pause) = self.take_frames(input);
        taken
    }

    fn pause(&self) -> Option<Pause> {
        self.pause
    }

    fn frame_size(start: &[u8]) -> usize {
        Frame::least_size(start)
    }
}

impl Protocol for Connection {
    fn client(&mut self) -> &mut OpenConnection {
        &mut self.client
    }

    fn output(&mut self) -> &mut Output {
        &mut self.output
    }

    fn phase(&self) -> Phase {
        self.phase
    }

    fn poll(&mut self, context: &mut Context<'_>) -> bool {
        if self.phase != Phase::Open {
            self.client.inbox.take();
            return false;
        } else if let Some(expired) = self.client.poll_expiry(context) {
            self.close(Code::AUTHENTICATION_FAILURE, expired.text);
            return true;
        }
        self.flush();
        let mut advanced = false;
        if let Some(Poll::Ready(continuation)) = self.waiting.as_mut().map(|work| work.poll_unpin(context)) {
            (self.waiting, advanced) = (None, true);
            continuation(self);
        }
        advanced |= self.poll_publishers(context) | self.poll_subscriptions(context);
        self.report();
        advanced
    }

    fn end(&mut self, cause: Cause) {
        let peer = self.client.info().peer;
        match cause {
            _ if self.phase != Phase::Open => {}
            // As RabbitMQ does, it hangs up without a close frame, which crashes the JavaScript client.
            Cause::Dismissed => {
                tracing::warn!(%peer, reason = self.client.close_reason().text, "closing a stream connection")
            }
            _ => tracing::warn!(%peer, reason = %cause, "stream connection lost"),
        }
        if self.phase == Phase::Open {
            self.shut();
        }
        self.phase = if let Cause::InputEnded(_) | Cause::Dismissed = cause { Phase::Closed } else { Phase::Ended };
    }

    fn send_heartbeat(&mut self) {
        put_frame(self.output.buffer(), key::HEARTBEAT, ());
    }

    fn check_ack_timeouts(&mut self) {
        self.check_update_timeouts();
    }

    fn shrink(&mut self) {
        self.confirms.shrink();
    }
}
