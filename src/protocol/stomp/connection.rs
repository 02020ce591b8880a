//! An open connection: frames in, frames out. It owns no socket and sets no timer.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::task::{Context, Poll};

use super::frame::{Decoder, Frame};
use super::output::Output;
use super::receipts::{Receipt, Receipts};
use super::refusal::Refusal;
use super::subscribe::Subscription;
use super::transaction::Transactions;
use crate::broker::{Position, Settlement, generated_name};
use crate::client::Subscriber;
use crate::client::{OpenChannel, OpenConnection, Request, Session};
use crate::exception::Exception;
use crate::protocol::driver::{self, Cause, Pause, Phase, Protocol, Receiver};

/// A client that leaves this much of receipts and errors unread is not read until it reads.
const MAX_REPLIES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Version {
    V10,
    V11,
    V12,
}

impl Version {
    pub fn number(self) -> &'static str {
        ["1.0", "1.1", "1.2"][self as usize]
    }

    /// As RabbitMQ lists it.
    pub fn protocol(self, websocket: bool) -> &'static str {
        let name = ["Web STOMP 1.0", "Web STOMP 1.1", "Web STOMP 1.2"][self as usize];
        if websocket { name } else { name.trim_start_matches("Web ") }
    }
}

/// What is left to do for a frame, once its declarations are made.
type Continuation = Box<dyn FnOnce(&mut Connection) -> Result<(), Refusal> + Send>;

pub struct Connection {
    pub(super) client: OpenConnection,
    pub(super) channel: OpenChannel,
    pub version: Version,
    /// What `CONNECTED` calls the session.
    pub name: String,
    pub decoder: Decoder,
    pub output: Output,
    pub(super) phase: Phase,
    pause: Option<Pause>,
    /// A `SEND` that waits for back-pressure to end.
    held: Option<Frame>,
    /// The error that ends the connection, which follows the receipts that are still owed.
    final_error: Option<(Refusal, Option<Vec<u8>>)>,

    /// The receipt that the current frame has asked for.
    pub(super) receipt: Option<Vec<u8>>,
    /// Whether that frame belongs to a transaction, of which no part may commit or get a receipt without it.
    in_transaction: bool,
    declaring: Option<Request<Continuation>>,
    /// How many consumers other nodes have yet to admit.
    pub(super) admitting: usize,

    /// Those that wait for the connection's batch.
    pub(super) batched_receipts: Vec<Receipt>,
    pub(super) receipts: Receipts,
    pub(super) transactions: Transactions,
    /// The queues that need not be declared again while they last.
    pub(super) declared: HashSet<String>,
    /// The queue behind each `/temp-queue/` destination.
    pub(super) reply_queues: HashMap<String, String>,
    /// By consumer tag.
    pub(super) subscriptions: BTreeMap<String, Box<Subscription>>,
}

impl Connection {
    pub fn new(client: OpenConnection, version: Version, output: Output) -> Result<Self, Exception> {
        Ok(Self {
            channel: client.open_channel(1)?,
            receipts: Receipts::new(&client),
            client,
            version,
            name: generated_name("session-")?,
            decoder: Decoder::default(),
            output,
            phase: Phase::Open,
            pause: None,
            held: None,
            final_error: None,
            receipt: None,
            in_transaction: false,
            declaring: None,
            admitting: 0,
            batched_receipts: Vec::new(),
            transactions: Transactions::default(),
            declared: HashSet::new(),
            reply_queues: HashMap::new(),
            subscriptions: BTreeMap::new(),
        })
    }

    /// Carries out the frames that have come, or those before a pause.
    fn take_frames(&mut self) -> Option<Pause> {
        while self.phase == Phase::Open {
            if self.declaring.is_some() || self.admitting > 0 || !self.client.throttle.has_room_for_confirms() {
                return Some(Pause::Broker);
            } else if self.client.replies_in(self.output.bytes.len()) > MAX_REPLIES {
                return Some(Pause::Output);
            }
            match self.held.take().map(Ok).or_else(|| self.decoder.take_frame().transpose())? {
                Ok(frame) if self.must_hold(&frame) => {
                    self.held = Some(frame);
                    return Some(Pause::Broker);
                }
                Ok(frame) => self.take(frame),
                Err(error) => self.fail(error.into()),
            }
        }
        None
    }

    fn must_hold(&mut self, frame: &Frame) -> bool {
        match &frame.command[..] {
            b"SEND" => !self.client.throttle.admits_publish(),
            b"COMMIT" => !self.client.throttle.has_room_to_forward(),
            _ => false,
        }
    }

    fn take(&mut self, frame: Frame) {
        self.client.throttle.count(frame.size());
        // A batch applies settlements first, which must not move a requeue ahead of an earlier send.
        if frame.command != "SEND" && frame.command != "ACK" && self.client.batch.published() > 0 {
            self.flush();
        }
        self.receipt = frame.get("receipt").map(|id| id.to_vec());
        self.in_transaction = self.transactions.include(&frame);
        let outcome = match &frame.command[..] {
            b"SEND" => self.send(frame),
            b"ACK" => self.settle(&frame, Settlement::Ack),
            b"NACK" => frame.parsed("requeue").and_then(|requeue| {
                self.settle(&frame, if requeue == Some(false) { Settlement::Reject } else { Settlement::Return })
            }),
            b"SUBSCRIBE" => self.subscribe(&frame),
            b"UNSUBSCRIBE" => self.unsubscribe(&frame),
            b"BEGIN" => self.begin(&frame),
            b"COMMIT" => self.commit(&frame),
            b"ABORT" => self.transactions.end(&frame).map(drop),
            b"DISCONNECT" => {
                self.client.note_goodbye();
                self.conclude(Ok(()));
                return self.close();
            }
            _ => {
                Err(Refusal::closing("Bad command", format_args!("Could not interpret command \"{}\"\n", frame.name())))
            }
        };
        self.conclude(outcome);
    }

    /// Answers the current frame, unless it still waits for something.
    pub(super) fn conclude(&mut self, outcome: Result<(), Refusal>) {
        match outcome {
            Ok(()) if self.declaring.is_some() || self.admitting > 0 => {}
            Ok(()) => {
                let sent = self.client.batch.published();
                self.batched_receipts.extend(self.receipt.take().map(|id| Receipt { id, messages: sent..sent }));
            }
            Err(refusal) if refusal.closes || self.in_transaction => self.fail(refusal),
            Err(refusal) => self.output.error(&refusal, self.receipt.take().as_deref()),
        }
    }

    /// Holds further frames until `work` is on disk, and then goes on with `continuation`.
    pub(super) fn declare<T: Send + 'static, F: Future<Output = Result<(T, Position), Exception>> + Send>(
        &mut self,
        work: impl FnOnce(Arc<Session>) -> F + Send + 'static,
        continuation: impl FnOnce(&mut Self, T) -> Result<(), Refusal> + Send + 'static,
    ) {
        self.declaring = Some(Request::change(&self.client.session, async move |session| {
            let (made, position) = work(session).await?;
            Ok((Box::new(move |connection: &mut Self| continuation(connection, made)) as Continuation, position))
        }));
    }

    /// Holds further frames until a back end has allowed this one, and then goes on with `continuation`.
    pub(super) fn after_rights(
        &mut self,
        rights: Request<()>,
        continuation: impl FnOnce(&mut Self) -> Result<(), Refusal> + Send + 'static,
    ) {
        self.declaring =
            Some(Request::new(async move { rights.await.map(|()| Box::new(continuation) as Continuation) }));
    }

    /// Hands the batch to the queues.
    pub(super) fn flush(&mut self) {
        if !self.client.batch.is_empty() || !self.batched_receipts.is_empty() {
            let outcome = self.client.flush();
            self.receipts.add(&self.client.session, outcome, std::mem::take(&mut self.batched_receipts));
        }
    }

    fn poll_declaring(&mut self, context: &mut Context<'_>) -> bool {
        let Some(Poll::Ready(declared)) = self.declaring.as_mut().map(|request| request.poll(context)) else {
            return false;
        };
        self.declaring = None;
        let outcome = declared.map_err(Refusal::from).and_then(|continuation| continuation(self));
        self.conclude(outcome);
        true
    }

    pub(super) fn fail(&mut self, refusal: Refusal) {
        if self.phase == Phase::Open {
            tracing::warn!(peer = %self.client.info().peer, reason = %refusal, "closing a STOMP connection");
            self.client.note_end(&refusal);
        }
        self.final_error = self.final_error.take().or(Some((refusal, self.receipt.take())));
        self.close();
    }

    /// Gives back all that the connection holds.
    fn close(&mut self) {
        if self.phase == Phase::Open {
            (self.phase, self.declaring, self.transactions) = (Phase::Closing, None, Transactions::default());
            self.end_subscriptions(&self.subscriptions.keys().cloned().collect::<Vec<_>>());
            self.channel.report(self.transactions.report());
            self.client.close();
        }
    }
}

impl Receiver for Connection {
    /// The decoder keeps what is left over, since only it can tell where a frame ends.
    fn receive(&mut self, input: &[u8]) -> usize {
        if self.phase == Phase::Open {
            self.decoder.feed(input);
        }
        self.pause = self.take_frames();
        input.len()
    }

    fn pause(&self) -> Option<Pause> {
        self.pause
    }
}

impl Protocol for Connection {
    fn client(&mut self) -> &mut OpenConnection {
        &mut self.client
    }

    fn output(&mut self) -> &mut driver::Output {
        &mut self.output.bytes
    }

    fn subscribers(&self) -> Vec<(u16, &Subscriber)> {
        self.subscriptions.values().map(|one| (self.channel.number(), &one.subscriber)).collect()
    }

    fn phase(&self) -> Phase {
        self.phase
    }

    fn poll(&mut self, context: &mut Context<'_>) -> bool {
        self.flush();
        if let Some(expired) = self.client.poll_expiry(context).filter(|_| self.phase == Phase::Open) {
            self.fail(expired.into());
        }
        let declared = self.poll_declaring(context);
        self.flush();
        let receipted = self.receipts.poll(&mut self.output, context).unwrap_or_else(|error| {
            self.fail(error.into());
            true
        });
        if self.phase == Phase::Closing && self.receipts.is_empty() {
            self.final_error.take().inspect(|(refusal, receipt)| self.output.error(refusal, receipt.as_deref()));
            self.phase = Phase::Closed;
        }
        let delivered = self.deliver();
        self.channel.report(self.transactions.report());
        declared || receipted || delivered
    }

    fn end(&mut self, cause: Cause) {
        if self.phase != Phase::Open {
            return;
        } else if matches!(cause, Cause::Dismissed) {
            return self.fail(self.client.close_reason().into());
        }
        tracing::warn!(peer = %self.client.info().peer, reason = %cause, "STOMP connection lost");
        self.close();
        // A client that has only stopped writing still gets its receipts.
        if !matches!(cause, Cause::InputEnded(_)) {
            self.phase = Phase::Ended;
        }
    }

    fn send_heartbeat(&mut self) {
        self.output.heartbeat();
    }

    fn check_ack_timeouts(&mut self) {
        let mut subscriptions = self.subscriptions.values_mut();
        let checked = subscriptions.try_for_each(|one| one.subscriber.check_timeout(&mut self.client, &self.channel));
        if let Err(overdue) = checked {
            self.fail(overdue.into());
        }
    }
}
