//! Finds or makes the node that an attach names.

use std::sync::Arc;

use super::address::{Address, MANAGEMENT, has_line_end};
use super::fault::{Fault, Scope};
use crate::auth::Access;
use crate::broker::{BindingSpec, Change, Condition, Queue, QueueSpec, REPLY_TO, generated_name};
use crate::client::Session;
use crate::exception::{Exception, ReplyCode};
use crate::message::Table;
use crate::routing::Destination;
use crate::wire::amqp10::condition::*;
use crate::wire::amqp10::{Attach, LinkTarget, Source, State, Target};

/// The capabilities by which a dynamic terminus says what it wants.
pub const TEMPORARY_QUEUE: &str = "temporary-queue";
pub const VOLATILE_QUEUE: &str = "rabbitmq:volatile-queue";
/// A temporary queue's name has the client's id and the link's name if they are shorter than this together.
const MAX_OWN_NAME: usize = 150;
/// A link keeps its name, and a connection may have thousands of links.
const MAX_LINK_NAME: usize = 2048;

pub enum Node {
    Management,
    /// With the queue, if the address is that of one.
    Target(Route, Option<Arc<Queue>>),
    Source(Arc<Queue>),
    /// A source for direct reply-to.
    Replies,
}

/// Where a link's messages go.
pub enum Route {
    /// Without a key, each message's `subject` is that.
    Fixed { exchange: String, key: Option<String> },
    /// The anonymous relay, where each message has a `to`.
    Relay,
}

/// A queue that was made for one link. Dropping this deletes it.
pub struct Temporary {
    session: Arc<Session>,
    queue: Arc<Queue>,
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let (vhost, name) = (self.queue.vhost.clone(), self.queue.spec.name.clone());
        self.session.broker.apply_soon(Change::DeleteQueue { vhost, name, condition: Condition::ALWAYS });
    }
}

pub type Resolved = Result<(Node, Option<Temporary>), Fault>;

pub async fn resolve(session: &Arc<Session>, container_id: &str, attach: &Attach<'_>) -> Resolved {
    check_supported(attach)?;
    session.broker.check_amqp10()?;
    session.broker.catch_up().await;
    let is_short = container_id.len() + attach.name.len() < MAX_OWN_NAME;
    let prefix = match is_short && !has_line_end(container_id) && !has_line_end(attach.name) {
        true => format!("amq.dyn-{container_id}-{}-", attach.name),
        false => "amq.dyn.gen-".into(),
    };
    match (attach.is_receiver, &attach.source, &attach.target) {
        (true, Some(Source { address: Some(MANAGEMENT), .. }), _)
        | (false, _, Some(LinkTarget::Node(Target { address: Some(MANAGEMENT), .. }))) => management(attach),
        (true, Some(source), _) if source.dynamic => dynamic_source(session, &prefix, attach, source).await,
        (true, Some(source), _) => named_source(session, source).await,
        (true, None, _) => Err(Scope::Link.fault(INVALID_FIELD, "a receiver needs a source")),
        (false, _, Some(LinkTarget::Node(target))) if target.dynamic => dynamic_target(session, &prefix, target).await,
        (false, _, Some(LinkTarget::Node(target))) => named_target(session, target).await,
        (false, _, Some(LinkTarget::Other(_))) => Err(unsupported("transactions are")),
        (false, _, None) => Err(Scope::Link.fault(INVALID_FIELD, "a sender needs a target")),
    }
}

fn unsupported(subject: &str) -> Fault {
    Scope::Link.fault(NOT_IMPLEMENTED, format_args!("{subject} not supported"))
}

fn check_supported(attach: &Attach<'_>) -> Result<(), Fault> {
    let mut outcomes = attach.source.iter().flat_map(|source| source.outcomes.iter());
    if attach.name.len() > MAX_LINK_NAME {
        Err(Scope::Link.fault(INVALID_FIELD, format_args!("a link's name has at most {MAX_LINK_NAME} bytes")))
    } else if attach.incomplete_unsettled || attach.unsettled.is_some_and(|deliveries| !deliveries.is_empty()) {
        Err(unsupported("resuming a link is"))
    } else if attach.rcv_settle_mode == Some(Attach::SECOND) && attach.snd_settle_mode != Some(Attach::SETTLED) {
        Err(unsupported("rcv-settle-mode second is"))
    } else if attach.snd_settle_mode > Some(Attach::MIXED) || attach.rcv_settle_mode > Some(Attach::SECOND) {
        Err(Scope::Link.fault(INVALID_FIELD, "unknown settle mode"))
    } else if let Some(unknown) = outcomes.find(|outcome| !State::OUTCOMES.contains(outcome)) {
        Err(unsupported(&format!("the outcome '{unknown:.100}' is")))
    } else {
        Ok(())
    }
}

fn management(attach: &Attach<'_>) -> Resolved {
    match attach.properties.and_then(|properties| properties.get("paired")?.as_bool()) {
        Some(true) => Ok((Node::Management, None)),
        _ => Err(Scope::Link.fault(INVALID_FIELD, "link property 'paired' is not set to boolean value 'true'")),
    }
}

fn bad_address(text: &str, side: &str) -> Fault {
    Scope::Link.fault(INVALID_FIELD, format_args!("'{text:.300}' is not the address of a {side}"))
}

async fn dynamic_source(session: &Arc<Session>, prefix: &str, attach: &Attach<'_>, source: &Source<'_>) -> Resolved {
    if source.capabilities.contains(VOLATILE_QUEUE) && attach.snd_settle_mode == Some(Attach::SETTLED) {
        return Ok((Node::Replies, None));
    } else if !source.capabilities.contains(TEMPORARY_QUEUE) {
        let subject = format!("a dynamic source that is neither a {TEMPORARY_QUEUE} nor a settled {VOLATILE_QUEUE} is");
        return Err(unsupported(&subject));
    }
    let temporary = declare_temporary(session, prefix).await?;
    Ok((readable(session, &temporary.queue.spec.name).await?, Some(temporary)))
}

async fn named_source(session: &Arc<Session>, source: &Source<'_>) -> Resolved {
    let text = source.address.unwrap_or_default();
    match Address::parse(text) {
        Some(Address::Queue(name)) => Ok((readable(session, &name).await?, None)),
        Some(Address::NewQueue(name)) => {
            find_or_declare(session, &name, source.durable).await?;
            Ok((readable(session, &name).await?, None))
        }
        Some(Address::Binding { exchange, key }) if !exchange.is_empty() => {
            session.find_exchange(&exchange)?;
            let temporary = declare_temporary(session, "amq.gen-").await?;
            let name = &temporary.queue.spec.name;
            let binding = BindingSpec {
                source: exchange.into(),
                destination: Destination::Queue(name.clone()),
                routing_key: key.unwrap_or_default().into(),
                arguments: Table::default(),
            };
            session.bind(binding).await?;
            Ok((readable(session, name).await?, Some(temporary)))
        }
        _ => Err(bad_address(text, "source")),
    }
}

async fn readable(session: &Arc<Session>, name: &str) -> Result<Node, Exception> {
    session.ask_readable_queue(name).await.map(Node::Source)
}

async fn dynamic_target(session: &Arc<Session>, prefix: &str, target: &Target<'_>) -> Resolved {
    if !target.capabilities.contains(TEMPORARY_QUEUE) {
        return Err(unsupported(&format!("a dynamic target that is no {TEMPORARY_QUEUE} is")));
    }
    let temporary = declare_temporary(session, prefix).await?;
    let route = writable(session, ("", Some(&temporary.queue.spec.name))).await?;
    Ok((Node::Target(route, Some(temporary.queue.clone())), Some(temporary)))
}

async fn named_target(session: &Arc<Session>, target: &Target<'_>) -> Resolved {
    let Some(text) = target.address else { return Ok((Node::Target(Route::Relay, None), None)) };
    let address = Address::parse(text).ok_or_else(|| bad_address(text, "target"))?;
    let route = writable(session, address.route()).await?;
    let queue = match &address {
        Address::Queue(name) if name.starts_with(REPLY_TO) => {
            session.broker.find_reply_queue(&session.vhost, name).map(|()| None)?
        }
        Address::Queue(name) => Some(session.vhost.queue(name)?),
        Address::NewQueue(name) => Some(find_or_declare(session, name, target.durable).await?),
        Address::Exchange { .. } | Address::Binding { .. } => None,
    };
    Ok((Node::Target(route, queue), None))
}

async fn writable(session: &Arc<Session>, (exchange, key): (&str, Option<&str>)) -> Result<Route, Fault> {
    session.ask_exchange(Access::Write, exchange).await?;
    if let Err(refusal) = session.writable_exchange(exchange) {
        let is_internal = session.vhost.exchange(exchange).is_ok_and(|exchange| exchange.spec.internal);
        return Err(if is_internal { Scope::Link.fault(UNAUTHORIZED_ACCESS, refusal.text) } else { refusal.into() });
    }
    Ok(Route::Fixed { exchange: exchange.into(), key: key.map(Into::into) })
}

/// A queue that exists is taken as it is, whatever it was declared with.
async fn find_or_declare(session: &Arc<Session>, name: &str, durability: Option<u32>) -> Result<Arc<Queue>, Fault> {
    let spec = QueueSpec { name: name.into(), durable: durability > Some(0), ..QueueSpec::default() };
    if let Ok(queue) = session.vhost.queue(name) {
        session.ask_queue(Access::Configure, name).await?;
        return Ok(queue);
    }
    match declare(session, spec).await {
        // Somebody else may have declared it just now.
        Err(fault) if fault.scope == Scope::Link => session.vhost.queue(name).map_err(|_| fault),
        declared => declared,
    }
}

async fn declare_temporary(session: &Arc<Session>, prefix: &str) -> Result<Temporary, Fault> {
    let (name, owner) = (generated_name(prefix)?, Some(session.id));
    let queue = declare(session, QueueSpec { name, owner, server_named: true, ..QueueSpec::default() }).await?;
    Ok(Temporary { session: session.clone(), queue })
}

async fn declare(session: &Arc<Session>, spec: QueueSpec) -> Result<Arc<Queue>, Fault> {
    let (queue, position) = session.declare_queue(spec).await.map_err(|refusal| match refusal.code {
        // Without arguments to find fault with, this is the vhost's limit on queues.
        ReplyCode::PreconditionFailed => Scope::Link.fault(RESOURCE_LIMIT_EXCEEDED, refusal.text),
        _ => refusal.into(),
    })?;
    session.synced(position).await?;
    Ok(queue)
}
