//! A channel's state, and which method leads where.

use super::confirms::ConfirmMode;
use super::fault::Fault;
use super::link::Link;
use super::publish::Incoming;
use super::transaction::TxMode;
use super::wait::{Postponed, Wait};
use crate::broker::{Outcome, Settlement};
use crate::client::{ChannelReport, OpenChannel, Subscriber};
use crate::exception::{Exception, ReplyCode};
use crate::metrics::Stat;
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
    Confirm(Box<ConfirmMode>),
    Tx(Box<TxMode>),
}

pub struct Channel {
    pub(super) number: u16,
    /// The broker has closed it, and discards all but the client's answer.
    closing: bool,
    pub(super) wait: Option<Wait>,
    /// Whether the connection's batch has something of this channel.
    batched: bool,
    /// What an empty queue name stands for.
    pub(super) last_queue: Option<String>,

    pub(super) mode: Mode,
    pub(super) incoming: Option<Box<Incoming>>,

    pub(super) open: OpenChannel,
    pub(super) subscriber: Subscriber,
    pub(super) prefetch: u16,
    pub(super) global_prefetch: u16,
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
    pub fn new(open: OpenChannel) -> Self {
        Self {
            number: open.number(),
            closing: false,
            wait: None,
            batched: false,
            last_queue: None,
            mode: Mode::Plain,
            incoming: None,
            open,
            subscriber: Subscriber::default(),
            prefetch: 0,
            global_prefetch: 0,
        }
    }

    /// Brings what listings say about the channel up to date.
    pub fn report(&mut self) {
        let mut report = ChannelReport {
            prefetch: self.prefetch,
            global_prefetch: self.global_prefetch,
            ..ChannelReport::default()
        };
        match &mut self.mode {
            Mode::Plain => {}
            Mode::Confirm(confirms) => {
                (report.confirm, report.unconfirmed) = (true, confirms.unconfirmed());
                self.open.tally.add(Stat::Confirm, std::mem::take(&mut confirms.acked));
            }
            Mode::Tx(mode) => {
                report.transactional = true;
                report.uncommitted_messages = mode.transaction.published().into();
                report.uncommitted_acks = mode.transaction.settlements() as u64;
            }
        }
        self.open.report(report);
    }

    pub fn is_waiting(&self) -> bool {
        self.wait.is_some()
    }

    pub fn owes_confirms(&self) -> bool {
        matches!(&self.mode, Mode::Confirm(confirms) if confirms.any_pending())
    }

    /// Takes publishes and settlements into the connection's batch. Any other method is returned, for [`Channel::call`].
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
                self.begin_publish(&frame, (exchange, routing_key), mandatory, immediate, rest, link)
            }
            Method::BasicAck { delivery_tag, multiple } => match self.take_following_acks(delivery_tag, rest) {
                Some(last) => self.settle(last, true, Settlement::Ack, link),
                None => self.settle(delivery_tag, multiple, Settlement::Ack, link),
            },
            // A batch applies settlements before publishes, which must not move a requeue ahead of an earlier publish.
            _ => match refusal(&method).filter(|_| link.client.batch.published() == 0) {
                Some((tag, multiple, settlement)) => self.settle(tag, multiple, settlement, link),
                None => return Ok(Some(method)),
            },
        }
        .map_err(|exception| Fault::new(exception, method.id()))?;
        Ok(None)
    }

    pub fn call<'a>(&mut self, method: Method<'a>, link: &mut Link) -> Result<Next<'a>, Exception> {
        if !matches!(method, Method::ChannelClose { .. } | Method::ChannelCloseOk {}) {
            link.client.session.check_expiry()?;
        }
        let Some(rights) = self.fetch_rights(&method, link) else { return self.carry_out(method, link) };
        let mut frame = Vec::new();
        method.encode_frame(0, &mut frame);
        self.wait = Some(Wait::Rights(rights, Postponed::Method(frame)));
        Ok(Next::Wait)
    }

    /// The method's rights are known by now, or it fetches them by itself.
    pub(super) fn carry_out<'a>(&mut self, method: Method<'a>, link: &mut Link) -> Result<Next<'a>, Exception> {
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
                self.subscriber.cancel(&link.client, &mut self.open, consumer_tag);
                if !no_wait {
                    return Ok(Next::AfterDeliveries(Method::BasicCancelOk { consumer_tag }));
                }
            }
            Method::BasicGet { queue, no_ack, .. } => return self.get(queue, no_ack, link),
            Method::BasicRecover { requeue: false } | Method::BasicRecoverAsync { requeue: false } => {
                return unsupported("requeue=false");
            }
            Method::BasicRecover { .. } | Method::BasicRecoverAsync { .. } => {
                self.join_batch(link);
                self.subscriber.settle_all(&mut self.open, Settlement::Return, &mut link.client.batch);
                self.reply_unless(matches!(method, Method::BasicRecoverAsync { .. }), link, Method::BasicRecoverOk {});
            }

            Method::ConfirmSelect { no_wait } => {
                self.select_confirms(link)?;
                self.reply_unless(no_wait, link, Method::ConfirmSelectOk {});
            }
            Method::TxSelect {} => self.select_transactions(link)?,
            Method::TxCommit {} => return self.commit(link),
            Method::TxRollback {} => {
                self.roll_back(link)?;
                self.reply(link, Method::TxRollbackOk {});
            }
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

    /// Comes before the channel adds to the connection's batch.
    #[inline]
    pub(super) fn join_batch(&mut self, link: &mut Link) {
        if !std::mem::replace(&mut self.batched, true) {
            link.batched_channels.push(self.number);
        }
    }

    /// The connection's batch has reached its queues. Returns whether confirms are now waiting.
    pub fn flushed(&mut self, outcome: &Outcome, link: &mut Link) -> bool {
        self.batched = false;
        self.subscriber.resume();
        if let Mode::Confirm(confirms) = &mut self.mode {
            confirms.flushed(self.number, outcome, link);
        }
        self.report();
        self.owes_confirms()
    }

    /// Gives back all that the channel holds. Its consumers are paused, and their deliveries have gone out.
    pub fn shut(&mut self, link: &mut Link) {
        // This fails only if there is no transaction.
        _ = self.roll_back(link);
        self.subscriber.close(&mut link.client, &mut self.open);
        self.report();
        (self.closing, self.mode, self.wait, self.incoming) = (true, Mode::Plain, None, None);
        (self.prefetch, self.global_prefetch) = (0, 0);
        self.report();
    }
}
