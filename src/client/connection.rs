//! The state that every protocol's connection has, from its login to its end.

use std::fmt::Display;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::channel::OpenChannel;
use super::expiry::Expiry;
use super::peer_counts::{self, PeerChannels};
use super::quota::{Quota, Reservation};
use super::registration::Registration;
use super::registry::{Client, Connection};
use super::session::Session;
use super::throttle::Throttle;
use crate::broker::{Batch, Inbox, Outcome};
use crate::exception::{Exception, ReplyCode};
use crate::message::Millis;

/// Queues are asked for more once the socket has taken all but this much.
const LOW_WATER: usize = 128 * 1024;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How long a delivery may await its settlement, unless its consumer or queue says otherwise.
    pub consumer_timeout: Option<Duration>,
    /// For each channel.
    pub max_consumers: usize,
    pub max_transaction_size: usize,
    /// For half-received messages and open transactions together.
    pub max_connection_memory: usize,
}

impl Limits {
    pub const NONE: Self = Self {
        consumer_timeout: None,
        max_consumers: usize::MAX,
        max_transaction_size: usize::MAX,
        max_connection_memory: usize::MAX,
    };
}

pub struct OpenConnection {
    pub session: Arc<Session>,
    registration: Registration,
    pub(super) limits: Limits,
    /// The publishes and settlements of the current read.
    pub batch: Batch,
    pub throttle: Throttle,
    pub inbox: Arc<Inbox>,
    unwritten: Unwritten,
    memory: Quota,
    expiry: Expiry,
    peer_channels: PeerChannels,
    /// Not after the earliest deadline for a settlement. Each subscriber renews it when its timeout is checked.
    pub ack_deadline: Option<Millis>,
}

/// The deliveries that wait for the socket.
#[derive(Default)]
struct Unwritten {
    /// What they have taken from the inbox's window.
    weight: u64,
    /// Their size in the output.
    size: usize,
}

impl OpenConnection {
    /// Lists the connection, unless a limit forbids it. Cancelling `stop` is how it is told to close.
    pub async fn new(
        session: Session,
        client: Client,
        limits: Limits,
        stop: CancellationToken,
    ) -> Result<Self, Exception> {
        let name_for_limits = session.external().and_then(|user| session.broker.name_for_limits(&user));
        let user = name_for_limits.as_deref().unwrap_or(session.user());
        let elsewhere = peer_counts::for_connection(&session, user).await;
        let registration = Registration::new(&session, name_for_limits, client, stop, elsewhere)?;
        Ok(Self {
            throttle: Throttle::new(session.broker.clone(), registration.connection.clone()),
            session: Arc::new(session),
            inbox: registration.connection.inbox.clone(),
            registration,
            limits,
            batch: Batch::default(),
            unwritten: Unwritten::default(),
            memory: Quota::new(limits.max_connection_memory),
            expiry: Expiry::default(),
            peer_channels: PeerChannels::new(elsewhere.user_channels),
            ack_deadline: None,
        })
    }

    pub fn info(&self) -> &Client {
        &self.registration.connection.client
    }

    /// Its entry in the registry.
    pub fn listed(&self) -> &Arc<Connection> {
        &self.registration.connection
    }

    /// For the event log, before its subscribers are closed. Only the first cause counts.
    pub fn note_end(&self, cause: impl Display) {
        self.registration.connection.note_end(cause);
    }

    pub fn note_goodbye(&self) {
        self.note_end("the client has closed it");
    }

    /// Why it has been told to close.
    pub fn close_reason(&self) -> Exception {
        self.registration.connection.close_reason()
    }

    /// The refusal, once, when the login has expired.
    #[inline]
    pub fn poll_expiry(&mut self, context: &mut Context<'_>) -> Option<Exception> {
        let principal = self.session.external()?;
        self.expiry.poll(principal.expires()?, context).then(|| principal.expired())
    }

    /// Comes just before each channel that the client asks for. If false, other nodes are being asked for the user's
    /// channels: call it again once [`Self::poll_channel_count`] has returned true.
    pub fn has_channel_count(&mut self) -> bool {
        self.peer_channels.refresh(&self.session, self.registration.connection.limited_user())
    }

    #[inline]
    pub fn poll_channel_count(&mut self, context: &mut Context<'_>) -> bool {
        self.peer_channels.poll(context)
    }

    pub fn open_channel(&self, number: u16) -> Result<OpenChannel, Exception> {
        Ok(OpenChannel::new(number, self.registration.open_channel(number, self.peer_channels.count)?))
    }

    pub fn close_channel(&self, number: u16) {
        self.registration.close_channel(number);
    }

    /// Hands the batch to the queues.
    pub fn flush(&mut self) -> Outcome {
        let outcome = self.batch.flush();
        self.throttle.count_forwarded(&outcome);
        outcome
    }

    /// For a half-received message or an open transaction.
    pub fn reserve_memory(&self) -> Reservation {
        self.memory.reserve()
    }

    /// Fails if the connection then holds too much. One message alone always fits.
    pub fn resize(&self, memory: &mut Reservation, size: usize, is_one_message: bool) -> Result<(), Exception> {
        memory.resize(size);
        if !self.memory.is_exceeded() || is_one_message && self.memory.used() == size {
            return Ok(());
        }
        Err(ReplyCode::PreconditionFailed.because(format_args!(
            "this connection's unfinished messages and transactions are larger than configured max size {}",
            self.limits.max_connection_memory
        )))
    }

    pub fn reserved_memory(&self) -> usize {
        self.memory.used()
    }

    /// Deliveries of this weight have left the inbox, and have added `size` bytes to the output.
    pub fn count_unwritten(&mut self, weight: u64, size: usize) {
        self.unwritten.weight += weight;
        self.unwritten.size += size;
    }

    /// How much of the output is not deliveries, at least. The inbox's window bounds the rest.
    #[inline]
    pub fn replies_in(&self, output_len: usize) -> usize {
        output_len.saturating_sub(self.unwritten.size)
    }

    /// Lets the queues deliver more, if the socket has taken most of the output.
    pub fn reopen_window(&mut self, output_len: usize) {
        if self.unwritten.weight > 0 && output_len <= LOW_WATER {
            self.inbox.window.release(std::mem::take(&mut self.unwritten).weight);
            self.inbox.window.resume();
        }
    }

    pub fn count_bytes(&self, read: usize, written: usize) {
        let (registered, now) = (&self.registration.connection, Millis::now());
        registered.received.add(now, read as i64);
        registered.sent.add(now, written as i64);
    }

    /// Deletes its exclusive queues and takes it off the list. Its subscribers have been closed.
    pub fn close(&mut self) {
        self.session.close();
        self.unregister();
    }

    /// The second half of [`Self::close`], for a protocol that has work between the two.
    pub fn unregister(&mut self) {
        self.registration.leave();
        self.inbox.take();
        self.ack_deadline = None;
    }
}
