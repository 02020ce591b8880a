//! The AMQP connection to the other broker.
//!
//! Requests are sent without waiting, since messages come between their answers.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use tokio::time::{Instant, timeout, timeout_at};

use crate::broker::Envelope;
use crate::message::{Body, Message, Properties, RawTable, Table};
use crate::shovel::{self, Assembly, Client, GOODBYE, Incoming, Uri};
use crate::wire::{FrameKind, Method};

/// A batch ends at about this size.
pub const BATCH: usize = 4 << 20;
/// How long the broker may be silent while it owes an answer.
const PATIENCE: Duration = Duration::from_secs(60);
const TAG: &str = "leveret";

#[derive(Clone, Copy)]
pub struct Depth {
    pub ready: u64,
    pub consumers: u32,
}

#[derive(Default)]
pub struct Received {
    pub messages: Vec<Incoming>,
    /// The answer to [`Source::ask_depth`].
    pub depth: Option<Depth>,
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
    /// It is told once the messages before it have been stored.
    fault: Option<anyhow::Error>,
}

impl Source {
    /// `name` is what the broker lists the connection under.
    pub async fn open(uri: &Uri, name: &str, max_message_size: usize) -> Result<Self> {
        let client = shovel::open(uri, name).await?;
        let (assembly, unanswered, fault) = Default::default();
        Ok(Self { client, assembly, max_message_size, unanswered, heard: Instant::now(), fault })
    }

    fn ask(&mut self, request: Method<'_>) {
        if !self.owes_answer() {
            self.heard = Instant::now();
        }
        self.client.send(request);
        self.unanswered += 1;
    }

    /// The rest of a message counts too, and so does a fault that has not been told.
    pub fn owes_answer(&self) -> bool {
        self.unanswered > 0 || self.assembly.is_under_way() || self.fault.is_some()
    }

    pub fn ask_depth(&mut self, queue: &str) {
        let (ticket, durable, exclusive, auto_delete, no_wait) = Default::default();
        let (passive, arguments) = (true, RawTable::default());
        self.ask(Method::QueueDeclare { ticket, queue, passive, durable, exclusive, auto_delete, no_wait, arguments });
    }

    /// For when no message is on its way. The broker has then dealt with all that was sent before.
    pub async fn depth(&mut self, queue: &str) -> Result<Depth> {
        self.ask_depth(queue);
        loop {
            let Received { messages, depth, .. } = self.receive(PATIENCE).await?;
            ensure!(messages.is_empty(), "the broker sent a message that was not asked for");
            if let Some(depth) = depth {
                return Ok(depth);
            }
        }
    }

    pub fn consume(&mut self, queue: &str, prefetch_count: u16, arguments: &Table) {
        self.ask(Method::BasicQos { prefetch_size: 0, prefetch_count, global: false });
        let ((ticket, no_local, no_ack, exclusive, no_wait), mut buffer) = (Default::default(), Vec::new());
        let (consumer_tag, arguments) = (TAG, arguments.to_raw(&mut buffer));
        self.ask(Method::BasicConsume { ticket, queue, consumer_tag, no_local, no_ack, exclusive, no_wait, arguments });
    }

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
            if let Some(message) = self.receive(PATIENCE).await?.messages.pop() {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    pub fn ack(&mut self, delivery_tag: u64, multiple: bool) {
        self.client.send(Method::BasicAck { delivery_tag, multiple });
    }

    /// All that has come, up to a batch. It waits for the first message or answer, but for `patience` at most.
    pub async fn receive(&mut self, patience: Duration) -> Result<Received> {
        self.fault.take().map_or(Ok(()), Err)?;
        let (mut received, mut size, deadline) = (Received::default(), 0, Instant::now() + patience);
        let mut news = false;
        while size < BATCH {
            if let Some((kind, payload)) = self.client.take_frame()? {
                self.heard = Instant::now();
                if kind == FrameKind::Method && self.take_answer(Method::decode(&payload)?, &mut received) {
                    news = true;
                    continue;
                }
                match self.take_content(kind, &payload) {
                    Ok(None) => {}
                    Ok(Some(message)) => {
                        (news, size) = (true, size + message.size());
                        received.messages.push(message);
                    }
                    Err(fault) if received.messages.is_empty() => return Err(fault),
                    Err(fault) => {
                        self.fault = Some(fault);
                        break;
                    }
                }
                continue;
            }
            let transfer = self.client.transfer(true);
            let moved = if news { transfer.now_or_never() } else { timeout_at(deadline, transfer).await.ok() };
            if moved.transpose()?.is_none() {
                break;
            }
        }
        ensure!(!self.owes_answer() || self.heard.elapsed() < PATIENCE, "the broker does not answer");
        Ok(received)
    }

    /// Returns the message that this frame completes, and fails for one that this node would not take.
    fn take_content(&mut self, kind: FrameKind, payload: &[u8]) -> Result<Option<Incoming>> {
        let Some(message) = self.assembly.take(kind, payload, self.max_message_size)? else { return Ok(None) };
        message.too_large.map_or(Ok(()), Err)?;
        convert(&message, &mut Vec::new())?;
        Ok(Some(message))
    }

    /// Returns whether the method is an answer and no more. That to a get may begin a message too.
    fn take_answer(&mut self, method: Method<'_>, received: &mut Received) -> bool {
        match method {
            Method::QueueDeclareOk { messages, consumers, .. } => {
                received.depth = Some(Depth { ready: messages.into(), consumers });
            }
            Method::BasicGetEmpty { .. } => received.empty = true,
            Method::BasicQosOk {} | Method::BasicConsumeOk { .. } | Method::BasicCancelOk { .. } => {}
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
        _ = timeout(GOODBYE, self.client.close()).await;
    }
}

/// As a queue here stores it. If its properties have to change, the new form is kept in `rewritten`.
pub fn convert<'a>(incoming: &'a Incoming, rewritten: &'a mut Vec<u8>) -> Result<Message<'a>> {
    let Incoming { exchange, routing_key, properties, body, .. } = incoming;
    let decoded = Properties::decode(properties).context("a message's properties are malformed")?;
    let envelope = Envelope::new((exchange, routing_key), (properties, &decoded), Body::Borrowed(body), rewritten)?;
    // Even a transient one would have outlasted a crash of this node, had it stayed where it was.
    // The source has accepted it, so here it is no duplicate.
    Ok(Message { persistent: true, moved: true, ..envelope.message })
}
