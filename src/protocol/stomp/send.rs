//! `SEND`, and the queues that it may have to declare first.

use super::connection::{CHANNEL, Connection};
use super::destination::{Destination, TEMP_QUEUE};
use super::frame::Frame;
use super::headers;
use super::receipts::Receipt;
use super::refusal::Refusal;
use crate::broker::{Batch, Envelope, QueueSpec, generated_name};
use crate::message::Body;

/// Beyond this many, a connection forgets which queues it has declared.
const MAX_REMEMBERED: usize = 4096;

impl Connection {
    pub(super) fn send(&mut self, frame: Frame) -> Result<(), Refusal> {
        let destination = Destination::parse(frame.required("destination")?, "SEND")?;
        let temporary = frame.text("reply-to")?.filter(|to| to.starts_with(TEMP_QUEUE));
        if temporary.is_some_and(|to| to.len() > 255) {
            return Err(Refusal::invalid_header("reply-to", "has at most 255 bytes"));
        }
        let reply_queue = temporary.and_then(|temporary| self.reply_queues.get(temporary)).cloned();
        if let Some(spec) = self.undeclared(&destination, &frame)? {
            self.declare(
                async move |session| session.declare_queue(spec).await,
                move |connection, queue| {
                    connection.remember(&queue.spec.name);
                    connection.send(frame)
                },
            );
        } else if let Some(temporary) = temporary.filter(|_| reply_queue.is_none()).map(String::from) {
            self.check_room()?;
            let (name, owner) = (generated_name("amq.gen-")?, Some(self.session.id));
            let spec = QueueSpec { name, server_named: true, auto_delete: true, owner, ..QueueSpec::default() };
            self.declare(
                async move |session| session.declare_queue(spec).await,
                move |connection, queue| {
                    connection.subscribe_to_replies(&temporary, &queue.spec.name)?;
                    connection.reply_queues.insert(temporary, queue.spec.name.clone());
                    connection.send(frame)
                },
            );
        } else {
            self.publish(&frame, &destination, reply_queue.as_deref())?;
        }
        Ok(())
    }

    /// The queue that a `/queue/` destination stands for, unless this connection has declared it and it is there.
    pub(super) fn undeclared(&self, destination: &Destination, frame: &Frame) -> Result<Option<QueueSpec>, Refusal> {
        let Destination::Queue(name) = destination else { return Ok(None) };
        if self.declared.contains(name) && self.session.find_queue(name).is_ok() {
            return Ok(None);
        }
        Ok(Some(QueueSpec {
            name: name.clone(),
            server_named: false,
            former: Vec::new(),
            durable: frame.parsed("durable")?.unwrap_or(true),
            auto_delete: frame.parsed("auto-delete")?.unwrap_or(false),
            owner: (frame.parsed("exclusive")? == Some(true)).then_some(self.session.id),
            arguments: headers::queue_arguments(frame)?,
        }))
    }

    pub(super) fn remember(&mut self, queue: &str) {
        if self.declared.len() >= MAX_REMEMBERED {
            self.declared.clear();
        }
        self.declared.insert(queue.into());
    }

    fn publish(&mut self, frame: &Frame, destination: &Destination, reply_queue: Option<&str>) -> Result<(), Refusal> {
        let (mut table, mut rewritten) = (Vec::new(), Vec::new());
        let mut properties = headers::properties(frame, &mut table)?;
        properties.reply_to = reply_queue.map(str::as_bytes).or(properties.reply_to);
        let (encoded, body) = (properties.encode(), Body::Borrowed(&frame.body));
        let mut envelope = Envelope::new(destination.address(), (&encoded, &properties), body, &mut rewritten)?;
        envelope.channel = CHANNEL;

        let (session, tally, receipt) = (&self.session, &mut self.tally, &mut self.receipt);
        let mut add = |batch: &mut Batch, receipts: &mut Vec<Receipt>| {
            let number = batch.published();
            tally.published(frame.body.len(), session.publish(batch, &envelope)?, false);
            receipts.extend(receipt.take().map(|id| Receipt { id, messages: number..number + 1 }));
            Ok(())
        };
        match frame.text("transaction")? {
            None => add(&mut self.batch, &mut self.batched_receipts),
            Some(name) => self.transactions.extend(name, self.settings.max_transaction_size, |transaction| {
                transaction.batch.forget_route();
                add(&mut transaction.batch, &mut transaction.receipts)
            }),
        }
    }
}
