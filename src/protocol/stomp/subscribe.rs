//! Subscriptions: the queue behind each, and how they begin and end.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use md5::{Digest, Md5};

use super::connection::Connection;
use super::destination::Destination;
use super::frame::Frame;
use super::headers;
use super::refusal::Refusal;
use crate::auth::Access;
use crate::broker::{BindingSpec, Position, Queue, QueueSpec, generated_name};
use crate::client::{ConsumeRequest, Operation, Session, Subscriber};
use crate::exception::Exception;
use crate::message::Table;
use crate::protocol::driver::Phase;
use crate::routing;

const QUEUE_PREFIX: &str = "stomp-subscription-";
/// It is part of a consumer's tag, which AMQP keeps to 255 bytes.
const MAX_ID: usize = 253;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Ack {
    #[default]
    Auto,
    /// An ack or a nack is for the subscription's earlier messages too.
    Client,
    Individual,
}

pub struct Subscription {
    /// Version 1.0 needs none.
    pub id: Option<String>,
    pub ack: Ack,
    pub subscriber: Subscriber,
    /// Its queue, if that was made for it, as a topic's is.
    own_queue: Option<String>,
}

#[derive(Default)]
struct Request {
    tag: String,
    id: Option<String>,
    ack: Ack,
    prefetch: u16,
    arguments: Table,
    owns_queue: bool,
}

/// The consumer tag of the subscription that a frame names, as RabbitMQ makes it.
fn tag(frame: &Frame) -> Result<String, Refusal> {
    match (frame.text("id")?, frame.text("destination")?) {
        (Some(id), _) if id.len() > MAX_ID => {
            Err(Refusal::invalid_header("id", format_args!("has at most {MAX_ID} bytes")))
        }
        (Some(id), _) => Ok(format!("T_{id}")),
        (None, Some(destination)) => Ok(format!("Q_{destination}")),
        (None, None) => {
            Err(Refusal::new("Missing destination or id", "UNSUBSCRIBE must include a 'destination' or 'id' header"))
        }
    }
}

fn is_durable(frame: &Frame) -> Result<bool, Refusal> {
    Ok(frame.parsed("durable")? == Some(true) || frame.parsed("persistent")? == Some(true))
}

/// The name that RabbitMQ gives a durable subscription's queue, so that imported definitions serve the same clients.
/// It is a digest of the two texts as a pair in Erlang's external term format.
fn durable_name(source: &str, id: &str) -> String {
    let mut digest = Md5::new_with_prefix([131, 104, 2]);
    for text in [source, id] {
        digest.update([107]);
        digest.update((text.len() as u16).to_be_bytes());
        digest.update(text);
    }
    format!("{QUEUE_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(digest.finalize()))
}

pub(super) async fn declare_to_read(
    session: Arc<Session>,
    spec: QueueSpec,
) -> Result<(Arc<Queue>, Position), Exception> {
    let (queue, position) = session.declare_queue(spec).await?;
    session.await_rights(Operation::Queue(Access::Read, &queue.spec.name)).await?;
    Ok((queue, position))
}

impl Connection {
    pub(super) fn subscribe(&mut self, frame: &Frame) -> Result<(), Refusal> {
        let destination = Destination::parse(frame.required("destination")?, "SUBSCRIBE")?;
        let request = Request {
            tag: tag(frame)?,
            id: frame.text("id")?.map(Into::into),
            ack: match frame.text("ack")? {
                None | Some("auto") => Ack::Auto,
                Some("client") => Ack::Client,
                Some("client-individual") => Ack::Individual,
                Some(_) => return Err(Refusal::invalid_header("ack", "is auto, client or client-individual")),
            },
            prefetch: frame.parsed("prefetch-count")?.unwrap_or(0),
            arguments: headers::consumer_arguments(frame)?,
            owns_queue: matches!(destination, Destination::Exchange { .. }),
        };
        if self.subscriptions.contains_key(&request.tag) {
            let detail = format!("A subscription identified by '{}' already exists.", request.tag);
            return Err(Refusal::closing("Duplicated subscription identifier", detail));
        }
        Subscriber::check_room(&self.client, &self.channel)?;
        match (self.undeclared(&destination, frame)?, destination) {
            (Some(spec), _) => self.declare(
                move |session| declare_to_read(session, spec),
                move |connection, queue| {
                    connection.remember(&queue.spec.name);
                    connection.consume(&queue.spec.name, request)
                },
            ),
            (None, Destination::Queue(name) | Destination::ExistingQueue(name)) => {
                match self.client.session.fetch_rights(Operation::Queue(Access::Read, &name)) {
                    Some(rights) => self.after_rights(rights, move |connection| connection.consume(&name, request)),
                    None => self.consume(&name, request)?,
                }
            }
            (None, Destination::Exchange { name: source, key }) => {
                let spec = self.own_queue(frame, &source, &key)?;
                let work = async move |session: Arc<Session>| {
                    session.find_exchange(&source)?;
                    let (name, declared) = (spec.name.clone(), session.declare_queue(spec).await?.1);
                    let (destination, arguments) = (routing::Destination::Queue(name.clone()), Table::default());
                    let bound = session.bind(BindingSpec { source, destination, routing_key: key, arguments }).await?;
                    session.await_rights(Operation::Queue(Access::Read, &name)).await?;
                    Ok((name, declared.max(bound.position)))
                };
                self.declare(work, move |connection, name| connection.consume(&name, request));
            }
        }
        Ok(())
    }

    /// The queue for a subscription to a topic or an exchange.
    fn own_queue(&self, frame: &Frame, exchange: &str, key: &str) -> Result<QueueSpec, Refusal> {
        let (durable, auto_delete) = (is_durable(frame)?, frame.parsed("auto-delete")?.unwrap_or(true));
        let chosen = frame.text("x-queue-name")?.filter(|name| !name.is_empty());
        let name = match (chosen, frame.text("id")?) {
            (_, None) if durable => {
                return Err(Refusal::new("Missing Header", "Header 'id' is required for durable subscriptions"));
            }
            (Some(chosen), _) => chosen.into(),
            (None, Some(id)) if durable && !auto_delete && exchange == "amq.topic" => durable_name(key, id),
            (None, Some(id)) if durable && !auto_delete => durable_name(&format!("{exchange}/{key}"), id),
            (None, _) => generated_name(QUEUE_PREFIX)?,
        };
        // One that nobody could find again goes with its connection, however that ends.
        let exclusive = frame.parsed("exclusive")?.unwrap_or(chosen.is_none() && (auto_delete || !durable));
        let (owner, arguments) = (exclusive.then_some(self.client.session.id), headers::queue_arguments(frame)?);
        Ok(QueueSpec { name, durable, auto_delete, owner, arguments, ..QueueSpec::default() })
    }

    pub(super) fn subscribe_to_replies(&mut self, destination: &str, queue: &str) -> Result<(), Refusal> {
        self.consume(queue, Request { tag: destination.into(), id: Some(destination.into()), ..Request::default() })
    }

    fn consume(&mut self, queue: &str, request: Request) -> Result<(), Refusal> {
        let Request { tag, id, ack, prefetch, arguments, owns_queue } = request;
        let request = ConsumeRequest {
            tag: tag.clone(),
            no_ack: ack == Ack::Auto,
            prefetch,
            arguments,
            ..ConsumeRequest::default()
        };
        let mut subscriber = Subscriber::default();
        let consumer = subscriber.consume(&self.client, &mut self.channel, queue, request)?;
        self.admitting += usize::from(consumer.is_remote());
        let own_queue = owns_queue.then(|| queue.into());
        self.subscriptions.insert(tag, Box::new(Subscription { id, ack, subscriber, own_queue }));
        Ok(())
    }

    pub(super) fn unsubscribe(&mut self, frame: &Frame) -> Result<(), Refusal> {
        let (tag, deletes) = (tag(frame)?, is_durable(frame)?);
        let Some(subscription) = self.subscriptions.get(&tag) else {
            let (header, value) = (if tag.starts_with('T') { "id" } else { "destination" }, &tag[2..]);
            let detail = format!(
                "UNSUBSCRIBE must refer to an existing subscription.\nSubscription to \"{header}='{value}'\" not found.\n"
            );
            return Err(Refusal::new("No subscription found", detail));
        };
        let to_delete = subscription.own_queue.clone().filter(|_| deletes);
        self.end_subscriptions(&[tag]);
        if let Some(name) = to_delete.filter(|_| self.phase == Phase::Open) {
            self.declare(
                async move |session| Ok(((), session.delete_queue(&name, false, false).await?.position)),
                |_, ()| Ok(()),
            );
        }
        Ok(())
    }

    /// What they have not acknowledged goes back to its queues.
    pub(super) fn end_subscriptions(&mut self, tags: &[String]) {
        tags.iter().filter_map(|tag| self.subscriptions.get(tag)).for_each(|ending| ending.subscriber.pause());
        self.flush();
        self.deliver();
        for mut ended in tags.iter().filter_map(|tag| self.subscriptions.remove(tag)) {
            ended.subscriber.close(&mut self.client, &mut self.channel);
        }
    }
}
