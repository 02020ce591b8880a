//! From a client's attach to the answer.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;

use super::AmqpSession;
use crate::broker::{Consumer, Queue, QueueType, generated_name};
use crate::client::{ConsumeRequest, IncomingLinkRecord, OutgoingLinkRecord};
use crate::exception::{Exception, ReplyCode};
use crate::message::amqp10::queue_address;
use crate::message::{Table, Value};
use crate::protocol::amqp10::address::MANAGEMENT;
use crate::protocol::amqp10::fault::{Fault, Scope};
use crate::protocol::amqp10::filter_set::{self, InForce};
use crate::protocol::amqp10::incoming::{Incoming, Sink};
use crate::protocol::amqp10::link::{Link, Replies, Resolving, Role, reply_to};
use crate::protocol::amqp10::outgoing::{Grant, Origin, Outgoing};
use crate::protocol::amqp10::paired::Requests;
use crate::protocol::amqp10::properties::OwnMap;
use crate::protocol::amqp10::shared::Shared;
use crate::protocol::amqp10::terminus::{self, Node, TEMPORARY_QUEUE, VOLATILE_QUEUE};
use crate::wire::amqp10::condition::*;
use crate::wire::amqp10::{Attach, LinkTarget, Malformed, Performative, Source, State, Symbol, Symbols, Target};

const STREAM_CAPABILITIES: [&str; 2] = ["AMQP_FILTEX_PROP_V1_0", "AMQP_FILTEX_SQL_V1_0"];
const LINK_DETACH: Option<Symbol<'static>> = Some(Symbol("link-detach"));
const COPY: Option<Symbol<'static>> = Some(Symbol("copy"));
const MOVE: Option<Symbol<'static>> = Some(Symbol("move"));
/// The descriptor of the lifetime policy `delete-on-close`.
const DELETE_ON_CLOSE: u64 = 0x2b;

fn decode(body: &[u8]) -> Result<Attach<'_>, Malformed> {
    match Performative::decode(body)? {
        (Performative::Attach(attach), _) => Ok(attach),
        _ => Err(Malformed::NoPerformative),
    }
}

fn dynamic_node_properties() -> OwnMap {
    OwnMap::new(|entries| {
        entries.symbol("lifetime-policy").composite(DELETE_ON_CLOSE, |_| {});
        entries.symbol("supported-dist-modes").symbols(["move"]);
    })
}

/// A refusal of a consumer, which the client has the permission for.
fn refused_consumer(refusal: Exception) -> Fault {
    match refusal.code {
        ReplyCode::AccessRefused => Scope::Link.fault(RESOURCE_LOCKED, refusal.text),
        _ => refusal.into(),
    }
}

impl AmqpSession {
    /// `body` is the frame's. Returns false if the connection must pause, and offer it again.
    pub fn attach(&mut self, attach: &Attach<'_>, body: &[u8], shared: &Shared) -> Result<bool, Fault> {
        let (handle, most) = (attach.handle, self.handle_max);
        if handle > most {
            let text = format_args!("link handle value ({handle}) exceeds maximum link handle value ({most})");
            return Err(Scope::Connection.fault(FRAMING_ERROR, text));
        } else if let Some(earlier) = self.links.get(&handle) {
            // A client may use a handle again as soon as it has sent its own detach.
            let is_leaving = earlier.ending.as_ref().is_some_and(|ending| ending.by_client.is_some());
            let in_use = || Scope::Session.fault(HANDLE_IN_USE, format_args!("the handle {handle} is in use"));
            return is_leaving.then_some(false).ok_or_else(in_use);
        }
        let replies = Replies { refusal: self.encode(&reply_to(attach), shared)?, acceptance: Vec::new() };
        let (session, container_id) = (shared.client.session.clone(), shared.container_id.clone());
        let body = Bytes::copy_from_slice(body);
        let kept = body.clone();
        let node = async move { terminus::resolve(&session, &container_id, &decode(&kept)?).await }.boxed();
        let role = Role::Resolving(Box::new(Resolving { attach: body, node, grant: None }));
        self.links.insert(handle, Link { role, unanswered: Some(Box::new(replies)), ending: None, temporary: None });
        self.touch(handle);
        Ok(true)
    }

    fn encode(&self, reply: &Attach<'_>, shared: &Shared) -> Result<Vec<u8>, Fault> {
        let mut frame = Vec::new();
        reply.encode_frame(self.open.number(), &[], &mut frame);
        if frame.len() > shared.max_frame_size {
            let text = format_args!("the answer to an attach needs a frame of {} bytes", frame.len());
            return Err(Scope::Session.fault(FRAME_SIZE_TOO_SMALL, text));
        }
        Ok(frame)
    }

    /// Returns whether the link has just been given its node.
    pub(super) fn poll_attach(
        &mut self,
        handle: u32,
        shared: &mut Shared,
        context: &mut Context<'_>,
    ) -> Result<bool, Fault> {
        let Some(Link { role, temporary, .. }) = self.links.get_mut(&handle) else { return Ok(false) };
        let Role::Resolving(resolving) = role else { return Ok(false) };
        let Poll::Ready(resolved) = resolving.node.poll_unpin(context) else { return Ok(false) };
        let (body, grant) = (resolving.attach.clone(), resolving.grant);
        let node;
        *role = Role::Detached;
        (node, *temporary) = resolved?;
        let attach = decode(&body)?;
        match node {
            Node::Target(route, queue) => self.attach_sender(&attach, Sink::Publish(route), queue, shared),
            Node::Source(queue) => self.attach_receiver(&attach, Some(queue), grant, shared),
            Node::Replies => self.attach_receiver(&attach, None, grant, shared),
            Node::Management => self.attach_management(&attach, grant, shared),
        }?;
        Ok(true)
    }

    fn attach_management(
        &mut self,
        attach: &Attach<'_>,
        grant: Option<Grant>,
        shared: &mut Shared,
    ) -> Result<(), Fault> {
        let is_same_half = |link: &Link| match (&link.role, attach.is_receiver) {
            (Role::Incoming(link), false) => matches!(&link.sink, Sink::Management(other) if other.name == attach.name),
            (Role::Outgoing(link), true) => matches!(&link.origin, Origin::Management(name) if name == attach.name),
            _ => false,
        };
        if self.links.values().any(is_same_half) {
            return Err(Scope::Link.fault(PRECONDITION_FAILED, "this half of the management link pair is attached"));
        } else if !attach.is_receiver {
            return self.attach_sender(attach, Sink::Management(Requests::new(attach.name)), None, shared);
        }
        let reply = Attach {
            snd_settle_mode: Some(Attach::SETTLED),
            source: attach.source,
            max_message_size: attach.max_message_size,
            properties: attach.properties,
            ..reply_to(attach)
        };
        let link = Outgoing::new(attach, Origin::Management(attach.name.into()), grant);
        let record = OutgoingLinkRecord { source_address: MANAGEMENT.into(), ..OutgoingLinkRecord::default() };
        self.add_outgoing(link, &reply, record, shared)
    }

    fn attach_sender(
        &mut self,
        attach: &Attach<'_>,
        sink: Sink,
        queue: Option<Arc<Queue>>,
        shared: &mut Shared,
    ) -> Result<(), Fault> {
        let Some(LinkTarget::Node(mut target)) = attach.target else { return Ok(()) };
        let made = queue.as_ref().filter(|_| target.dynamic);
        let made = made.map(|queue| (queue_address(queue.spec.name.as_bytes()), dynamic_node_properties()));
        if let Some((address, properties)) = &made {
            target = Target {
                address: Some(address),
                expiry_policy: LINK_DETACH,
                dynamic: true,
                dynamic_node_properties: properties.get(),
                capabilities: Symbols::Listed(&[TEMPORARY_QUEUE]),
                ..Target::default()
            };
        }
        let max_message_size = shared.max_message_size as u64;
        let reply = Attach {
            target: Some(LinkTarget::Node(target)),
            max_message_size: Some(max_message_size),
            properties: attach.properties.filter(|_| matches!(sink, Sink::Management(_))),
            ..reply_to(attach)
        };
        let (mut link, channel, handle) = (Incoming::new(attach, sink, shared), self.open.number(), attach.handle);
        if let Some(deletion) = queue.map(|queue| queue.watch_for_deletion()) {
            shared.deletions.push(deletion.clone().cancelled_owned().map(move |()| (channel, handle)).boxed());
            link.deletion = Some(deletion.drop_guard());
        }
        let record = IncomingLinkRecord {
            handle,
            link_name: attach.name.into(),
            snd_settle_mode: link.mode_name(),
            target_address: target.address.map(Into::into),
            max_message_size,
            ..IncomingLinkRecord::default()
        };
        self.open.report_session(|session| session.add_incoming(record));
        self.set_role(Role::Incoming(Box::new(link)), &reply, shared)?;
        self.accept(handle, shared);
        Ok(())
    }

    /// Without a `queue` it is for direct replies.
    fn attach_receiver(
        &mut self,
        attach: &Attach<'_>,
        queue: Option<Arc<Queue>>,
        grant: Option<Grant>,
        shared: &mut Shared,
    ) -> Result<(), Fault> {
        let (asked, kind) = (attach.source.unwrap_or_default(), queue.as_ref().map(|queue| queue.kind));
        let has_own_queue = self.links.get(&attach.handle).is_some_and(|link| link.temporary.is_some());
        let others_would_miss = !has_own_queue && kind.is_some_and(|kind| kind != QueueType::Stream);
        // A browser accepts what it is shown, which would empty the queue.
        if asked.distribution_mode == COPY && others_would_miss {
            return Err(Scope::Link.fault(NOT_IMPLEMENTED, "only a stream can be browsed, with distribution-mode copy"));
        }
        let InForce { arguments, set, listed } =
            filter_set::negotiate(asked.filter.unwrap_or_default(), kind.unwrap_or_default())?;
        let consumer = self.consume(attach, queue, arguments, shared).map_err(refused_consumer)?;
        let name = &consumer.queue.spec.name;
        let made = asked.dynamic.then(|| (queue_address(name.as_bytes()), dynamic_node_properties()));
        let source = match &made {
            // The client may have asked for a subscription that lasts, and must not be told that it has one.
            None if has_own_queue => Source { durable: None, expiry_policy: LINK_DETACH, timeout: None, ..asked },
            None => asked,
            Some((address, properties)) => Source {
                address: Some(address),
                expiry_policy: LINK_DETACH,
                dynamic: true,
                dynamic_node_properties: properties.get(),
                distribution_mode: MOVE,
                capabilities: Symbols::Listed(if kind.is_some() { &[TEMPORARY_QUEUE] } else { &[VOLATILE_QUEUE] }),
                ..Source::default()
            },
        };
        let outcomes =
            if let Symbols::None = asked.outcomes { Symbols::Listed(&State::OUTCOMES) } else { asked.outcomes };
        let link = Outgoing::new(attach, Origin::Queue(consumer.clone()), grant);
        let reply = Attach {
            snd_settle_mode: Some(if link.sends_settled { Attach::SETTLED } else { Attach::UNSETTLED }),
            source: Some(Source {
                filter: asked.filter.and(set.get()),
                default_outcome: Some(State::Released),
                outcomes,
                ..source
            }),
            max_message_size: attach.max_message_size,
            offered_capabilities: match kind {
                Some(QueueType::Stream) => Symbols::Listed(&STREAM_CAPABILITIES),
                _ => Symbols::None,
            },
            ..reply_to(attach)
        };
        let record = OutgoingLinkRecord {
            source_address: source.address.unwrap_or_default().into(),
            queue_name: name.clone(),
            filter: listed,
            ..OutgoingLinkRecord::default()
        };
        self.handles.insert(consumer.id, attach.handle);
        self.add_outgoing(link, &reply, record, shared)
    }

    fn consume(
        &mut self,
        attach: &Attach<'_>,
        queue: Option<Arc<Queue>>,
        mut arguments: Table,
        Shared { client, .. }: &Shared,
    ) -> Result<Arc<Consumer>, Exception> {
        let priority = attach.properties.and_then(|properties| properties.get("rabbitmq:priority")?.as_integer());
        if let Some(priority) = priority.and_then(|priority| priority.try_into().ok()) {
            arguments.insert("x-priority", Value::I64(priority));
        }
        let suits = (1..=255).contains(&attach.name.len()) && !self.subscriber.has_tag(attach.name);
        let tag = if suits { attach.name.into() } else { generated_name("amq.ctag-")? };
        // A message that is too large for the client must go back, so such a link acks what it has sent by itself.
        let takes_any_size = attach.max_message_size.is_none_or(|size| size == 0) || queue.is_none();
        let no_ack = attach.snd_settle_mode == Some(Attach::SETTLED) && takes_any_size;
        let request =
            ConsumeRequest { tag, no_ack, no_ack_waits: true, arguments, has_link_credit: true, ..Default::default() };
        match queue {
            Some(queue) => self.subscriber.consume(client, &mut self.open, &queue.spec.name, request),
            None => self.subscriber.consume_replies(client, &mut self.open, request),
        }
    }

    fn add_outgoing(
        &mut self,
        link: Outgoing,
        reply: &Attach<'_>,
        record: OutgoingLinkRecord,
        shared: &mut Shared,
    ) -> Result<(), Fault> {
        let Outgoing { handle, sends_settled: send_settled, max_message_size, .. } = link;
        let record =
            OutgoingLinkRecord { handle, link_name: reply.name.into(), send_settled, max_message_size, ..record };
        self.open.report_session(|session| session.add_outgoing(record));
        let awaits_admission = link.consumer().is_some_and(|consumer| consumer.is_remote());
        self.set_role(Role::Outgoing(Box::new(link)), reply, shared)?;
        if !awaits_admission {
            self.accept(handle, shared);
        }
        Ok(())
    }

    fn set_role(&mut self, role: Role, reply: &Attach<'_>, shared: &Shared) -> Result<(), Fault> {
        let acceptance = self.encode(reply, shared);
        if let Some(Link { role: own, unanswered: Some(replies), .. }) = self.links.get_mut(&reply.handle) {
            *own = role;
            replies.acceptance = acceptance?;
        }
        Ok(())
    }

    fn accept(&mut self, handle: u32, shared: &mut Shared) {
        if let Some(replies) = self.links.get_mut(&handle).and_then(|link| link.unanswered.take()) {
            shared.output.buffer().extend_from_slice(&replies.acceptance);
        }
    }

    /// The node that serves the link's queue has answered.
    pub(super) fn admitted(
        &mut self,
        handle: u32,
        admission: Result<(), Exception>,
        shared: &mut Shared,
    ) -> Result<(), Fault> {
        admission.map(|()| self.accept(handle, shared)).map_err(refused_consumer)
    }
}
