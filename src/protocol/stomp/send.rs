//! `SEND`, and the queues that it may have to declare first.

use super::connection::Connection;
use super::destination::{Destination, TEMP_QUEUE};
use super::frame::Frame;
use super::headers;
use super::receipts::Receipt;
use super::refusal::Refusal;
use super::subscribe::declare_to_read;
use crate::broker::{Envelope, QueueSpec, generated_name};
use crate::client::{Request, Subscriber};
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
            Subscriber::check_room(&self.client, &self.channel)?;
            let (name, owner) = (generated_name("amq.gen-")?, Some(self.client.session.id));
            let spec = QueueSpec { name, server_named: true, auto_delete: true, owner, ..QueueSpec::default() };
            self.declare(
                move |session| declare_to_read(session, spec),
                move |connection, queue| {
                    connection.subscribe_to_replies(&temporary, &queue.spec.name)?;
                    connection.reply_queues.insert(temporary, queue.spec.name.clone());
                    connection.send(frame)
                },
            );
        } else if let Some(rights) = self.publish(&frame, &destination, reply_queue.as_deref(), true)? {
            self.after_rights(rights, move |connection| {
                connection.publish(&frame, &destination, reply_queue.as_deref(), false).map(drop)
            });
        }
        Ok(())
    }

    /// The queue that a `/queue/` destination stands for, unless this connection has declared it and it is there.
    pub(super) fn undeclared(&self, destination: &Destination, frame: &Frame) -> Result<Option<QueueSpec>, Refusal> {
        let Destination::Queue(name) = destination else { return Ok(None) };
        if self.declared.contains(name) && self.client.session.find_queue(name).is_ok() {
            return Ok(None);
        }
        Ok(Some(QueueSpec {
            name: name.clone(),
            server_named: false,
            former: Vec::new(),
            durable: frame.parsed("durable")?.unwrap_or(true),
            auto_delete: frame.parsed("auto-delete")?.unwrap_or(false),
            owner: (frame.parsed("exclusive")? == Some(true)).then_some(self.client.session.id),
            arguments: headers::queue_arguments(frame)?,
        }))
    }

    pub(super) fn remember(&mut self, queue: &str) {
        if self.declared.len() >= MAX_REMEMBERED {
            self.declared.clear();
        }
        self.declared.insert(queue.into());
    }

    /// If it `may_wait` and has to, it only returns the request for its rights.
    fn publish(
        &mut self,
        frame: &Frame,
        destination: &Destination,
        reply_queue: Option<&str>,
        may_wait: bool,
    ) -> Result<Option<Request<()>>, Refusal> {
        let (mut table, mut rewritten) = (Vec::new(), Vec::new());
        let mut properties = headers::properties(frame, &mut table)?;
        properties.reply_to = reply_queue.map(str::as_bytes).or(properties.reply_to);
        let (encoded, body) = (properties.encode(), Body::Borrowed(&frame.body));
        let mut envelope = Envelope::new(destination.address(), (&encoded, &properties), body, &mut rewritten)?;
        if may_wait && let Some(rights) = self.client.session.fetch_publish_rights(&self.client.batch, &envelope) {
            return Ok(Some(rights));
        }
        let receipt = |id, number| Receipt { id, messages: number..number + 1 };
        let Some(name) = frame.text("transaction")? else {
            let number = self.client.batch.published();
            self.channel.publish(&self.client.session, &mut self.client.batch, &mut envelope, false)?;
            self.batched_receipts.extend(self.receipt.take().map(|id| receipt(id, number)));
            return Ok(None);
        };
        let open = self.transactions.get(name)?;
        let number = open.transaction.published();
        open.transaction.publish(&self.client, &mut self.channel, &mut envelope, false)?;
        open.add_receipt(&self.client, self.receipt.take().map(|id| receipt(id, number))).map(|()| None)
    }
}
