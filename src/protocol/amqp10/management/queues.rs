//! `/queues`.

use std::sync::Arc;

use super::body::Body;
use super::names;
use super::reply::{Answer, Failure, Reply, Status};
use crate::broker::{Counts, Position, Queue, QueueNodes, QueueSpec, QueueType, REPLY_TO};
use crate::client::Session;
use crate::exception::{Exception, ReplyCode, Resource};
use crate::message::amqp10::Value;

/// As in RabbitMQ this needs no permission, and shows another connection's exclusive queue too.
pub async fn show(session: &Session, name: &str) -> Answer {
    names::check(name)?;
    let of = Resource::queue(&session.vhost.name, name);
    let missing = || Status::NotFound.because(format_args!("{of} not found"));
    // A server asks whether the client that awaits its direct reply is still there.
    if name.strip_prefix(REPLY_TO).is_some_and(|rest| rest.starts_with('.')) {
        session.broker.find_reply_queue(&session.vhost, name).map_err(|_| missing())?;
        return Ok(Description::of_reply_queue(name).reply(session, Status::Ok, Position::default()));
    }
    let queue = session.vhost.find_queue(name).ok_or_else(missing)?;
    let counts = queue.touch().await.map_err(|error| if error == of.not_found() { missing() } else { error.into() })?;
    Ok(Description::of(session, &queue, &counts).reply(session, Status::Ok, Position::default()))
}

pub async fn declare(session: &Arc<Session>, name: String, body: Value<'_>) -> Answer {
    let body = Body::new(body, "queue property", &["durable", "exclusive", "auto_delete", "arguments"])?;
    if name.is_empty() {
        return Err(Status::BadRequest.because("declare queue with empty name not allowed"));
    }
    names::check(&name)?;
    names::check_not_reserved(Resource::queue(&session.vhost.name, &name))?;
    let earlier = session.vhost.find_queue(&name);
    let spec = QueueSpec {
        name,
        durable: body.flag("durable", true)?,
        auto_delete: body.flag("auto_delete", false)?,
        owner: body.flag("exclusive", false)?.then_some(session.id),
        arguments: body.arguments()?,
        ..QueueSpec::default()
    };
    let (queue, counts, position) = session.declare_and_touch(spec).await.map_err(Failure::of_declare)?;
    let status = if earlier.is_some_and(|earlier| earlier.id == queue.id) { Status::Ok } else { Status::Created };
    Ok(Description::of(session, &queue, &counts).reply(session, status, position))
}

pub async fn delete(session: &Session, name: &str) -> Answer {
    names::check(name)?;
    let deleted = session.delete_queue(name, false, false).await?;
    Ok(removed(deleted.messages, deleted.position))
}

pub async fn purge(session: &Session, name: &str) -> Answer {
    let failure = |error: Exception| match error.code {
        ReplyCode::NotFound => Status::NotFound.because(error.text),
        _ => error.into(),
    };
    names::check(name)?;
    let queue = session.ask_readable_queue(name).await.map_err(failure)?;
    if queue.kind == QueueType::Stream {
        return Err(Status::BadRequest.because(format_args!("purge not supported by {}", queue.resource())));
    }
    let (count, position) = session.purge(&queue, None).await.map_err(failure)?;
    Ok(removed(count, position))
}

fn removed(count: u64, position: Position) -> Reply {
    Reply::new(Status::Ok, position, |body| _ = body.map(|map| _ = map.put("message_count").put(count)))
}

struct Description {
    spec: QueueSpec,
    kind: &'static str,
    nodes: QueueNodes,
    messages: u64,
    consumers: u32,
}

impl Description {
    fn of(session: &Session, queue: &Queue, counts: &Counts) -> Self {
        let (mut spec, kind) = (queue.declared(), queue.kind.name());
        spec.arguments.insert("x-queue-type", kind.into());
        let consumers = counts.consumers.try_into().unwrap_or(u32::MAX);
        Self { spec, kind, nodes: session.broker.nodes_of(queue), messages: counts.ready, consumers }
    }

    fn of_reply_queue(name: &str) -> Self {
        let spec = QueueSpec { name: name.into(), auto_delete: true, ..QueueSpec::default() };
        Self { spec, kind: "rabbit_volatile_queue", nodes: QueueNodes::default(), messages: 0, consumers: 1 }
    }

    fn reply(&self, session: &Session, status: Status, position: Position) -> Reply {
        let Self { spec, nodes, .. } = self;
        Reply::new(status, position, |body| {
            body.map(|map| {
                map.put("name").string(&spec.name).put("vhost").string(&session.vhost.name).put("type").put(self.kind);
                map.put("durable").put(spec.durable).put("auto_delete").put(spec.auto_delete);
                map.put("exclusive").put(spec.owner.is_some());
                spec.arguments.write_amqp10(map.put("arguments"));
                map.put("message_count").put(self.messages).put("consumer_count").put(self.consumers);
                map.put("replicas").strings(&nodes.replicas);
                if let Some(leader) = &nodes.leader {
                    map.put("leader").string(leader);
                }
            });
        })
    }
}
