//! An open connection: frames in, frames out. It owns no socket and sets no timer.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::Settings;
use super::frame::Frame;
use super::output::Output;
use super::receipts::{Receipt, Receipts};
use super::refusal::Refusal;
use super::subscribe::Subscription;
use super::transaction::Transactions;
use crate::broker::{Batch, Inbox, Position, Settlement, generated_name};
use crate::client::{ChannelRecord, ChannelReport, Presence, Session};
use crate::exception::Exception;
use crate::message::Millis;
use crate::metrics::Tally;

/// Listings show a connection as having this one channel.
pub const CHANNEL: u16 = 1;
/// Queues are asked for more once the socket has all but this much.
const LOW_WATER: usize = 128 * 1024;
/// A client that leaves this much of receipts and errors unread is not heard until it reads.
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
type Sequel = Box<dyn FnOnce(&mut Connection) -> Result<(), Refusal> + Send>;

pub struct Connection {
    pub session: Arc<Session>,
    pub presence: Presence,
    pub settings: Arc<Settings>,
    pub version: Version,
    /// What `CONNECTED` calls the session.
    pub name: String,
    pub output: Output,
    pub is_open: bool,
    /// The error that ends the connection, which follows the receipts that are still owed.
    last_word: Option<(Refusal, Option<Vec<u8>>)>,

    /// The receipt that the frame in hand has asked for.
    pub(super) receipt: Option<Vec<u8>>,
    /// Whether that frame belongs to a transaction, of which no part may commit or get a receipt without it.
    in_transaction: bool,
    declaring: Option<BoxFuture<'static, Result<Sequel, Exception>>>,
    /// How many consumers other nodes have yet to admit.
    pub(super) admitting: usize,

    /// The sends and settlements of the read in hand, and their receipts.
    pub(super) batch: Batch,
    pub(super) batched_receipts: Vec<Receipt>,
    pub(super) receipts: Receipts,
    pub(super) transactions: Transactions,
    /// The queues that need not be declared again while they last.
    pub(super) declared: HashSet<String>,
    /// The queue behind each `/temp-queue/` destination.
    pub(super) reply_queues: HashMap<String, String>,

    /// By consumer tag.
    pub(super) subscriptions: BTreeMap<String, Subscription>,
    pub inbox: Arc<Inbox>,
    pub(super) last_tag: u64,
    pub(super) unacked: u64,
    /// Not after the earliest deadline for a settlement.
    pub ack_deadline: Option<Millis>,
    /// Of the deliveries in the output: what they have taken from the window, and their size as frames.
    pub(super) delivering: (u64, usize),

    pub(super) tally: Tally,
    record: Arc<Mutex<ChannelRecord>>,
}

impl Connection {
    pub fn new(
        session: Session,
        presence: Presence,
        version: Version,
        output: Output,
        settings: Arc<Settings>,
    ) -> Result<Self, Exception> {
        Ok(Self {
            record: presence.open_channel(CHANNEL)?,
            name: generated_name("session-")?,
            session: Arc::new(session),
            presence,
            settings,
            version,
            output,
            is_open: true,
            last_word: None,
            receipt: None,
            in_transaction: false,
            declaring: None,
            admitting: 0,
            batch: Batch::default(),
            batched_receipts: Vec::new(),
            receipts: Receipts::default(),
            transactions: Transactions::default(),
            declared: HashSet::new(),
            reply_queues: HashMap::new(),
            subscriptions: BTreeMap::new(),
            inbox: Arc::default(),
            last_tag: 0,
            unacked: 0,
            ack_deadline: None,
            delivering: (0, 0),
            tally: Tally::default(),
        })
    }

    /// Whether the next frame has to wait for the disk or another node.
    pub fn is_waiting(&self) -> bool {
        self.declaring.is_some() || self.admitting > 0 || self.receipts.is_full()
    }

    /// Whether the next frame has to wait for the client to read.
    pub fn is_unread(&self) -> bool {
        self.output.len() > self.delivering.1 + MAX_REPLIES
    }

    /// Whether it has closed, and all that it had to say is written.
    pub fn is_done(&self) -> bool {
        !self.is_open && self.receipts.is_empty() && self.last_word.is_none() && self.output.is_empty()
    }

    pub fn take(&mut self, frame: Frame) {
        // A batch applies settlements first, which must not move a requeue ahead of an earlier send.
        if frame.command != "SEND" && frame.command != "ACK" && self.batch.published() > 0 {
            self.flush();
        }
        self.receipt = frame.get("receipt").map(|id| id.to_vec());
        self.in_transaction = self.transactions.include(&frame);
        let outcome = match &frame.command[..] {
            b"SEND" => self.send(frame),
            b"ACK" => self.judge(&frame, Settlement::Ack),
            b"NACK" => frame.parsed("requeue").and_then(|requeue| {
                self.judge(&frame, if requeue == Some(false) { Settlement::Reject } else { Settlement::Return })
            }),
            b"SUBSCRIBE" => self.subscribe(&frame),
            b"UNSUBSCRIBE" => self.unsubscribe(&frame),
            b"BEGIN" => self.begin(&frame),
            b"COMMIT" => self.commit(&frame),
            b"ABORT" => self.transactions.end(&frame).map(drop),
            b"DISCONNECT" => {
                self.conclude(Ok(()));
                return self.close();
            }
            _ => {
                Err(Refusal::closing("Bad command", format_args!("Could not interpret command \"{}\"\n", frame.name())))
            }
        };
        self.conclude(outcome);
    }

    /// Answers the frame in hand, unless it still waits for something.
    pub(super) fn conclude(&mut self, outcome: Result<(), Refusal>) {
        match outcome {
            Ok(()) if self.declaring.is_some() || self.admitting > 0 => {}
            Ok(()) => {
                let sent = self.batch.published();
                self.batched_receipts.extend(self.receipt.take().map(|id| Receipt { id, messages: sent..sent }));
            }
            Err(refusal) if refusal.closes || self.in_transaction => self.fail(refusal),
            Err(refusal) => self.output.error(&refusal, self.receipt.take().as_deref()),
        }
    }

    /// Holds further frames until `work` is on disk, and then goes on with `sequel`.
    pub(super) fn declare<T: Send + 'static, F: Future<Output = Result<(T, Position), Exception>> + Send + 'static>(
        &mut self,
        work: impl FnOnce(Arc<Session>) -> F,
        sequel: impl FnOnce(&mut Self, T) -> Result<(), Refusal> + Send + 'static,
    ) {
        let (work, broker) = (work(self.session.clone()), self.session.broker.clone());
        let declaring = async move {
            let (made, position) = work.await?;
            broker.synced(position).await?;
            Ok(Box::new(move |connection: &mut Self| sequel(connection, made)) as Sequel)
        };
        self.declaring = Some(declaring.boxed());
    }

    /// Hands the batch to the queues.
    pub(super) fn flush(&mut self) {
        if !self.batch.is_empty() || !self.batched_receipts.is_empty() {
            self.receipts.add(self.batch.flush(), std::mem::take(&mut self.batched_receipts), &self.session.broker);
        }
    }

    /// Goes on with all that does not need new input. Returns whether anything happened.
    pub fn poll(&mut self, context: &mut Context<'_>) -> bool {
        self.flush();
        let declared = self.poll_declaring(context);
        self.flush();
        let receipted = self.receipts.poll(&mut self.output, context).unwrap_or_else(|error| {
            self.fail(error.into());
            true
        });
        if let Some((refusal, receipt)) = self.last_word.take_if(|_| self.receipts.is_empty()) {
            self.output.error(&refusal, receipt.as_deref());
        }
        let delivered = self.deliver();
        // Deliveries for a subscription that has ended take from the window too, and no write follows them.
        if self.output.is_empty() {
            self.reopen_window();
        }
        self.report();
        declared || receipted || delivered
    }

    fn poll_declaring(&mut self, context: &mut Context<'_>) -> bool {
        let Some(Poll::Ready(declared)) = self.declaring.as_mut().map(|work| work.poll_unpin(context)) else {
            return false;
        };
        self.declaring = None;
        let outcome = declared.map_err(Refusal::from).and_then(|sequel| sequel(self));
        self.conclude(outcome);
        true
    }

    fn report(&mut self) {
        let (consumers, unacked) = (self.subscriptions.len(), self.unacked);
        let mut record = self.record.lock();
        record.report = ChannelReport { consumers, unacked, ..self.transactions.report() };
        record.traffic.record(&mut self.tally);
    }

    pub fn wrote(&mut self, bytes: usize) {
        self.output.advance(bytes);
        self.reopen_window();
    }

    fn reopen_window(&mut self) {
        if self.delivering.0 > 0 && self.output.len() <= LOW_WATER {
            self.inbox.window.release(std::mem::take(&mut self.delivering).0);
            self.inbox.window.resume();
        }
    }

    pub fn fail(&mut self, refusal: Refusal) {
        if self.is_open {
            tracing::warn!(peer = %self.presence.connection.client.peer, reason = %refusal, "closing a STOMP connection");
        }
        self.last_word = self.last_word.take().or(Some((refusal, self.receipt.take())));
        self.close();
    }

    /// Gives back all that the connection holds.
    pub fn close(&mut self) {
        if !std::mem::take(&mut self.is_open) {
            return;
        }
        (self.declaring, self.transactions, self.ack_deadline) = Default::default();
        self.end_subscriptions(&self.subscriptions.keys().cloned().collect::<Vec<_>>());
        self.session.close();
        self.report();
        self.presence.leave();
    }
}
