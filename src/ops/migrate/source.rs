//! The AMQP connection to the other broker.
//!
//! Requests are sent without waiting, since messages come between their answers.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use tokio::time::{Instant, timeout, timeout_at};

use crate::broker::Envelope;
use crate::exception::ReplyCode;
use crate::message::{Body, Format, Message, Properties, RawTable, Table};
use crate::ops::shovel::{self, Assembly, CLOSE_TIMEOUT, Client, Closed, Incoming, Uri, declare};
use crate::wire::{FrameKind, Method};

/// A batch ends at about this size.
pub const BATCH: usize = 4 << 20;
/// How long the broker may be silent while it owes an answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const TAG: &str = "leveret";

/// The answer to a passive declare.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Depth {
    #[default]
    Unknown,
    Ready(u64),
    /// RabbitMQ 4.2.6 and 4.3.0 answer only those who may configure the queue.
    Refused,
    /// It has been deleted, or its node is down.
    Missing,
}

#[derive(Default)]
pub struct Received {
    pub messages: Vec<Incoming>,
    /// The answer to [`Source::ask_depth`].
    pub ready: Option<u64>,
    /// Whether a get has found nothing.
    pub empty: bool,
}

pub struct Source {
    client: Client,
    assembly: Assembly,
    max_message_size: usize,
    unanswered: usize,
    /// When the broker last sent a frame, or had nothing to answer.
    heard: Instant,
}

impl Source {
    /// `name` is what the broker lists the connection under. With `takes_amqp10`, a leveret converts no message.
    pub async fn open(uri: &Uri, name: &str, max_message_size: usize, takes_amqp10: bool) -> Result<Self> {
        let capability = takes_amqp10.then_some(crate::client::Client::AMQP10_MESSAGES);
        let client = shovel::open_with(uri, name, capability.as_slice()).await?;
        Ok(Self { client, assembly: Assembly::default(), max_message_size, unanswered: 0, heard: Instant::now() })
    }

    fn ask(&mut self, request: Method<'_>) {
        if !self.owes_answer() {
            self.heard = Instant::now();
        }
        self.client.send(request);
        self.unanswered += 1;
    }

    /// The rest of a message counts too.
    pub fn owes_answer(&self) -> bool {
        self.unanswered > 0 || self.assembly.is_under_way()
    }

    pub fn ask_depth(&mut self, queue: &str) {
        let (ticket, durable, exclusive, auto_delete, no_wait) = Default::default();
        let (passive, arguments) = (true, RawTable::default());
        self.ask(Method::QueueDeclare { ticket, queue, passive, durable, exclusive, auto_delete, no_wait, arguments });
    }

    /// For when nothing is owed. The broker has then dealt with all that was sent before.
    pub async fn depth(&mut self, queue: &str) -> Result<Depth> {
        Ok(match self.declare(queue).await? {
            Ok((_, ready)) => Depth::Ready(ready.into()),
            Err(closed) if closed.is(ReplyCode::AccessRefused) => Depth::Refused,
            Err(closed) if closed.is(ReplyCode::NotFound) => Depth::Missing,
            Err(closed) => return Err(closed.into()),
        })
    }

    /// For when nothing is owed. Returns the name that the broker has given the queue, unless it has refused.
    pub async fn declare_exclusive(&mut self) -> Result<Option<String>> {
        Ok(self.declare("").await?.ok().map(|(name, _)| name))
    }

    /// Passive if the queue has a name. If the broker closes the channel, another is opened.
    async fn declare(&mut self, queue: &str) -> Result<Result<(String, u32), Closed>> {
        let declare = async {
            match declare::queue(&mut self.client, queue, !queue.is_empty(), RawTable::default()).await {
                Ok(declared) => Ok(Ok(declared)),
                Err(error) => match error.downcast::<Closed>()? {
                    closed if closed.of_channel => self.client.open_channel().await.map(|()| Err(closed)),
                    closed => Err(closed.into()),
                },
            }
        };
        timeout(ANSWER_TIMEOUT, declare).await.ok().context("the broker does not answer")?
    }

    pub fn consume(&mut self, queue: &str, prefetch_count: u16, arguments: &Table) {
        self.ask(Method::BasicQos { prefetch_size: 0, prefetch_count, global: false });
        let ((ticket, no_local, no_ack, exclusive, no_wait), mut buffer) = (Default::default(), Vec::new());
        let (consumer_tag, arguments) = (TAG, arguments.to_raw(&mut buffer));
        self.ask(Method::BasicConsume { ticket, queue, consumer_tag, no_local, no_ack, exclusive, no_wait, arguments });
    }

    /// No message comes once nothing is owed.
    pub fn cancel(&mut self) {
        self.ask(Method::BasicCancel { consumer_tag: TAG, no_wait: false });
    }

    pub fn get(&mut self, queue: &str) {
        self.ask(Method::BasicGet { ticket: 0, queue, no_ack: false });
    }

    /// For when no message is on its way. `None` if the queue is empty.
    pub async fn get_one(&mut self, queue: &str) -> Result<Option<Incoming>> {
        self.get(queue);
        while self.owes_answer() {
            if let Some(message) = self.receive(ANSWER_TIMEOUT).await?.messages.pop() {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    pub fn ack(&mut self, delivery_tag: u64, multiple: bool) {
        self.client.send(Method::BasicAck { delivery_tag, multiple });
    }

    /// All that has come, up to a batch. It waits for the first message or answer, but for `max_wait` at most.
    pub async fn receive(&mut self, max_wait: Duration) -> Result<Received> {
        let (mut received, mut size, deadline) = (Received::default(), 0, Instant::now() + max_wait);
        let mut news = false;
        while size < BATCH {
            if let Some((kind, payload)) = self.client.take_frame()? {
                self.heard = Instant::now();
                if kind == FrameKind::Method && self.take_answer(Method::decode(&payload)?, &mut received) {
                    news = true;
                    continue;
                }
                if let Some(message) = self.assembly.take(kind, &payload, self.max_message_size)? {
                    (news, size) = (true, size + message.size());
                    received.messages.push(message);
                }
                continue;
            }
            let transfer = self.client.transfer(true);
            let moved = if news { transfer.now_or_never() } else { timeout_at(deadline, transfer).await.ok() };
            if moved.transpose()?.is_none() {
                break;
            }
        }
        ensure!(!self.owes_answer() || self.heard.elapsed() < ANSWER_TIMEOUT, "the broker does not answer");
        Ok(received)
    }

    /// Returns whether the method is an answer and no more. That to a get may begin a message too.
    fn take_answer(&mut self, method: Method<'_>, received: &mut Received) -> bool {
        match method {
            Method::QueueDeclareOk { messages, .. } => received.ready = Some(messages.into()),
            // A quorum queue's last deliveries may follow this, but not the answer to a request that is sent now.
            Method::BasicCancelOk { .. } => {
                self.ask(Method::BasicQos { prefetch_size: 0, prefetch_count: 1, global: false })
            }
            Method::BasicGetEmpty { .. } => received.empty = true,
            Method::BasicQosOk {} | Method::BasicConsumeOk { .. } => {}
            Method::BasicGetOk { .. } => {
                self.unanswered = self.unanswered.saturating_sub(1);
                return false;
            }
            _ => return false,
        }
        self.unanswered = self.unanswered.saturating_sub(1);
        true
    }

    /// Keeps the connection alive while `work` runs.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                done = &mut work => {
                    self.heard = Instant::now();
                    return Ok(done);
                }
                moved = self.client.transfer(false) => moved?,
            }
        }
    }

    /// This sends the last acks. What has not been acked goes back to its queue.
    pub async fn close(mut self) {
        _ = timeout(CLOSE_TIMEOUT, self.client.close()).await;
    }
}

/// As a queue here stores it, unless this node would not take it. If its properties have to change, the
/// new form is kept in `rewritten`.
pub fn convert<'a>(incoming: &'a Incoming, rewritten: &'a mut Vec<u8>) -> Result<Message<'a>> {
    let Incoming { exchange, routing_key, properties, body, too_large, .. } = incoming;
    too_large.map_or(Ok(()), Err)?;
    let message = if incoming.format == Format::Amqp10 {
        incoming.message()
    } else {
        let decoded = Properties::decode(properties).context("a message's properties are malformed")?;
        Envelope::new((exchange, routing_key), (properties, &decoded), Body::Borrowed(body), rewritten)?.message
    };
    // Even a transient one would have outlasted a crash of this node, had it stayed where it was.
    // The source has accepted it, so here it is no duplicate.
    Ok(Message { persistent: true, moved: true, ..message })
}
