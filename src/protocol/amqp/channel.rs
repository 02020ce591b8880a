//! A channel's state, and which method leads where.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::confirms::Confirms;
use super::fault::Fault;
use super::link::Link;
use super::publish::Incoming;
use super::transaction::Transaction;
use super::wait::Wait;
use crate::broker::{Batch, Consumer, Credit, Outcome, Settlement, Unacked};
use crate::client::{ChannelRecord, ChannelReport};
use crate::exception::{Exception, ReplyCode};
use crate::metrics::{Stat, Tally};
use crate::wire::{Frame, Method};

/// What a method leaves for the connection to do.
pub enum Next<'a> {
    Nothing,
    /// Poll the channel, and hold its frames, until it has answered.
    Wait,
    /// Send this once every delivery so far has gone out.
    AfterDeliveries(Method<'a>),
    Close,
    /// The client has confirmed the broker's close.
    Gone,
}

pub enum Mode {
    Plain,
    Confirm(Confirms),
    Transaction(Box<Transaction>),
}

pub struct Channel {
    pub(super) number: u16,
    /// The broker has closed it, and discards all but the client's answer.
    closing: bool,
    pub(super) wait: Option<Wait>,
    /// Whether the link's batch has something of this channel.
    batched: bool,
    /// What an empty queue name stands for.
    pub(super) last_queue: Option<String>,

    pub(super) mode: Mode,
    pub(super) incoming: Option<Box<Incoming>>,

    pub(super) consumers: BTreeMap<String, Arc<Consumer>>,
    /// The consumer of direct reply-to.
    pub(super) replies: Option<Arc<Consumer>>,
    pub(super) unacked: Unacked,
    pub(super) last_tag: u64,
    pub(super) prefetch: u16,
    pub(super) global_prefetch: u16,
    pub(super) gate: Arc<Credit>,
    pub(super) tally: Tally,
    record: Arc<Mutex<ChannelRecord>>,
}

/// The tag, `multiple` and settlement of a reject or a nack.
/// As in RabbitMQ 4.3, a reject says that the delivery has failed, and a nack only gives the message back.
#[inline]
fn refusal(method: &Method<'_>) -> Option<(u64, bool, Settlement)> {
    let (tag, multiple, requeue, requeued) = match *method {
        Method::BasicReject { delivery_tag, requeue } => (delivery_tag, false, requeue, Settlement::Requeue),
        Method::BasicNack { delivery_tag, multiple, requeue } => (delivery_tag, multiple, requeue, Settlement::Return),
        _ => return None,
    };
    Some((tag, multiple, if requeue { requeued } else { Settlement::Reject }))
}

impl Channel {
    pub fn new(number: u16, record: Arc<Mutex<ChannelRecord>>) -> Self {
        Self {
            number,
            closing: false,
            wait: None,
            batched: false,
            last_queue: None,
            mode: Mode::Plain,
            incoming: None,
            consumers: BTreeMap::new(),
            replies: None,
            unacked: Unacked::default(),
            last_tag: 0,
            prefetch: 0,
            global_prefetch: 0,
            gate: Arc::new(Credit::new(Credit::NO_LIMIT)),
            tally: Tally::default(),
            record,
        }
    }

    /// Brings what listings say about the channel up to date.
    pub fn report(&mut self) {
        let (consumers, unacked, prefetch, global_prefetch) =
            (self.consumers.len(), self.unacked.count(), self.prefetch, self.global_prefetch);
        let mut report = ChannelReport { consumers, unacked, prefetch, global_prefetch, ..ChannelReport::default() };
        match &mut self.mode {
            Mode::Plain => {}
            Mode::Confirm(confirms) => {
                (report.confirm, report.unconfirmed) = (true, confirms.unconfirmed());
                self.tally.add(Stat::Confirm, std::mem::take(&mut confirms.acked));
            }
            Mode::Transaction(transaction) => {
                report.transactional = true;
                (report.uncommitted_messages, report.uncommitted_acks) =
                    (transaction.batch.published().into(), transaction.settlements.len() as u64);
            }
        }
        let mut record = self.record.lock();
        record.report = report;
        record.traffic.record(&mut self.tally);
    }

    pub fn is_waiting(&self) -> bool {
        self.wait.is_some()
    }

    pub fn owes_confirms(&self) -> bool {
        matches!(&self.mode, Mode::Confirm(confirms) if confirms.any_pending())
    }

    /// Takes publishes and settlements into the link's batch. Any other method is returned, for [`Channel::call`].
    #[inline]
    pub fn frame<'a>(
        &mut self,
        frame: Frame<'a>,
        rest: &mut &[u8],
        link: &mut Link,
    ) -> Result<Option<Method<'a>>, Fault> {
        if self.closing {
            let answers =
                |method: &Method<'_>| matches!(method, Method::ChannelClose { .. } | Method::ChannelCloseOk {});
            return Ok(Fault::expect_method(&frame).ok().filter(answers));
        } else if self.incoming.is_some() {
            return self.content_frame(frame, link).map(|()| None);
        }
        let method = Fault::expect_method(&frame)?;
        match method {
            Method::BasicPublish { exchange, routing_key, mandatory, immediate, .. } => {
                self.begin_publish((exchange, routing_key), mandatory, immediate, rest, link)
            }
            Method::BasicAck { delivery_tag, multiple } => match self.take_following_acks(delivery_tag, rest) {
                Some(last) => self.settle(last, true, Settlement::Ack, link),
                None => self.settle(delivery_tag, multiple, Settlement::Ack, link),
            },
            // A batch applies settlements before publishes, which must not move a requeue ahead of an earlier publish.
            _ => match refusal(&method).filter(|_| link.batch.published() == 0) {
                Some((tag, multiple, settlement)) => self.settle(tag, multiple, settlement, link),
                None => return Ok(Some(method)),
            },
        }
        .map_err(|exception| Fault::new(exception, method.id()))?;
        Ok(None)
    }

    pub fn call<'a>(&mut self, method: Method<'a>, link: &mut Link) -> Result<Next<'a>, Exception> {
        let unsupported = |text: &str| Err(ReplyCode::NotImplemented.because(text));
        match method {
            Method::ChannelOpen { .. } => return Err(ReplyCode::ChannelError.because("second 'channel.open' seen")),
            // The two closes have crossed, and the client still owes its answer.
            Method::ChannelClose { .. } if self.closing => self.reply(link, Method::ChannelCloseOk {}),
            Method::ChannelClose { .. } => return Ok(Next::Close),
            Method::ChannelCloseOk {} if self.closing => return Ok(Next::Gone),
            Method::ChannelFlow { active: true } => self.reply(link, Method::ChannelFlowOk { active: true }),
            Method::ChannelFlow { active: false } => return unsupported("active=false"),
            Method::AccessRequest { .. } => self.reply(link, Method::AccessRequestOk { ticket: 1 }),

            Method::BasicQos { prefetch_size: 0, prefetch_count, global } => self.qos(prefetch_count, global, link),
            Method::BasicQos { prefetch_size, .. } => {
                return unsupported(&format!("prefetch_size!=0 ({prefetch_size})"));
            }
            Method::BasicConsume { queue, consumer_tag, no_ack, exclusive, no_wait, arguments, .. } => {
                let consumer = self.consume(queue, consumer_tag, (no_ack, exclusive), arguments, link)?;
                if consumer.is_remote() {
                    self.wait = Some(Wait::Consume { no_wait, refusal: None });
                    return Ok(Next::Wait);
                }
                self.reply_unless(no_wait, link, Method::BasicConsumeOk { consumer_tag: &consumer.spec.tag });
            }
            Method::BasicCancel { consumer_tag, no_wait } => {
                self.cancel(consumer_tag, link);
                if !no_wait {
                    return Ok(Next::AfterDeliveries(Method::BasicCancelOk { consumer_tag }));
                }
            }
            Method::BasicGet { queue, no_ack, .. } => return self.get(queue, no_ack, link),
            Method::BasicRecover { requeue: false } | Method::BasicRecoverAsync { requeue: false } => {
                return unsupported("requeue=false");
            }
            Method::BasicRecover { .. } | Method::BasicRecoverAsync { .. } => {
                let batch = self.join_batch(link);
                self.unacked.settle_all(Settlement::Return, batch);
                self.reply_unless(matches!(method, Method::BasicRecoverAsync { .. }), link, Method::BasicRecoverOk {});
            }

            Method::ConfirmSelect { no_wait } => {
                self.select_confirms()?;
                self.reply_unless(no_wait, link, Method::ConfirmSelectOk {});
            }
            Method::TxSelect {} => self.select_transactions(link)?,
            Method::TxCommit {} => return self.commit(link),
            Method::TxRollback {} => self.rollback(link)?,
            _ => match refusal(&method) {
                Some((tag, multiple, settlement)) => self.settle(tag, multiple, settlement, link)?,
                None => return self.declare(method, link),
            },
        }
        Ok(Next::Nothing)
    }

    pub(super) fn reply(&self, link: &mut Link, reply: Method<'_>) {
        link.output.method(self.number, reply);
    }

    pub(super) fn reply_unless(&self, no_wait: bool, link: &mut Link, reply: Method<'_>) {
        if !no_wait {
            self.reply(link, reply);
        }
    }

    #[inline]
    pub(super) fn join_batch<'a>(&mut self, link: &'a mut Link) -> &'a mut Batch {
        if !std::mem::replace(&mut self.batched, true) {
            link.batched_channels.push(self.number);
        }
        &mut link.batch
    }

    /// The link's batch has reached its queues. Returns whether confirms are now waiting for the disk.
    pub fn flushed(&mut self, outcome: &Outcome, link: &mut Link) -> bool {
        self.batched = false;
        self.update_credit();
        if let Mode::Confirm(confirms) = &mut self.mode {
            confirms.flushed(self.number, outcome, link);
        }
        self.report();
        self.owes_confirms()
    }

    pub fn pause_consumers(&self) {
        self.consumers.values().for_each(|consumer| consumer.queue.pause(consumer));
    }

    /// Gives back all that the channel holds. Its consumers are paused, and their deliveries have gone out.
    pub fn shut(&mut self, link: &Link) {
        self.abandon_transaction();
        let mut batch = Batch::default();
        self.unacked.settle_all(Settlement::Requeue, &mut batch);
        // Before the consumers leave, so that a single active consumer's successor starts with these.
        batch.flush();
        while let Some((tag, _)) = self.consumers.first_key_value() {
            self.cancel(&tag.clone(), link);
        }
        self.report();
        *self = Self { closing: true, ..Self::new(self.number, self.record.clone()) };
        self.report();
    }
}
