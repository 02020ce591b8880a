//! The methods of classes `exchange` and `queue`.

use std::sync::Arc;

use super::channel::{Channel, Next};
use super::link::Link;
use super::output::Output;
use super::wait::Finished;
use crate::broker::{BindingSpec, ExchangeSpec, Position, QueueSpec, REPLY_TO};
use crate::client::{Request, Session};
use crate::exception::{Exception, ReplyCode};
use crate::message::RawTable;
use crate::routing::Destination;
use crate::wire::{FrameStart, Method};

/// RabbitMQ drops line ends from names, which come from files and shells more often than from intent.
fn name(sent: &str) -> String {
    sent.replace(['\r', '\n'], "")
}

fn count(count: impl TryInto<u32>) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

fn binding(source: &str, destination: Destination, routing_key: &str, arguments: RawTable<'_>) -> BindingSpec {
    BindingSpec { source: name(source), destination, routing_key: routing_key.into(), arguments: arguments.decode() }
}

/// An empty name means the queue that was last declared on this channel.
pub(super) fn queue_name(sent: &str, last: Option<&str>) -> Result<String, Exception> {
    if !sent.is_empty() {
        return Ok(name(sent));
    }
    last.map(Into::into).ok_or_else(|| ReplyCode::NotFound.because("no previously declared queue"))
}

impl Channel {
    pub(super) fn declare(&mut self, method: Method<'_>, link: &mut Link) -> Result<Next<'static>, Exception> {
        let mut declarer = Declarer {
            channel: self.number,
            last_queue: self.last_queue.clone(),
            finished: Finished { reply: Output::new(link.frame_max), declared_queue: None },
        };
        // The method borrows from the read buffer, which does not outlast a wait.
        let mut frame = Vec::new();
        method.encode_frame(0, &mut frame);
        let work = Request::change(&link.client.session, async move |session| {
            let method = Method::decode(&frame[FrameStart::SIZE..frame.len() - 1]);
            let method = method.map_err(|error| ReplyCode::InternalError.because(error))?;
            let position = declarer.run(method, &session).await?;
            Ok((declarer.finished, position))
        });
        self.reply_when_done(work, link, method.id())
    }
}

/// What a method needs of its channel.
struct Declarer {
    channel: u16,
    last_queue: Option<String>,
    finished: Finished,
}

impl Declarer {
    fn queue_name(&self, sent: &str) -> Result<String, Exception> {
        queue_name(sent, self.last_queue.as_deref())
    }

    fn queue_binding(
        &self,
        queue: &str,
        exchange: &str,
        key: &str,
        arguments: RawTable<'_>,
    ) -> Result<BindingSpec, Exception> {
        let name = self.queue_name(queue)?;
        let key = if queue.is_empty() && key.is_empty() { name.clone() } else { key.into() };
        Ok(binding(exchange, Destination::Queue(name), &key, arguments))
    }

    /// Returns what the reply has to wait for, if there is a reply.
    async fn run(&mut self, method: Method<'_>, session: &Arc<Session>) -> Result<Option<Position>, Exception> {
        let declared;
        let (position, no_wait, reply) = match method {
            Method::ExchangeDeclare { exchange, passive: true, no_wait, .. } => {
                session.find_exchange(&name(exchange))?;
                (Position::default(), no_wait, Method::ExchangeDeclareOk {})
            }
            Method::ExchangeDeclare { exchange, kind, durable, auto_delete, internal, no_wait, arguments, .. } => {
                let (name, kind, arguments) = (name(exchange), kind.into(), arguments.decode());
                let spec = ExchangeSpec { name, kind, durable, auto_delete, internal, arguments };
                (session.declare_exchange(spec).await?.position, no_wait, Method::ExchangeDeclareOk {})
            }
            Method::ExchangeDelete { exchange, if_unused, no_wait, .. } => (
                session.delete_exchange(&name(exchange), if_unused).await?.position,
                no_wait,
                Method::ExchangeDeleteOk {},
            ),
            Method::ExchangeBind { destination, source, routing_key, no_wait, arguments, .. } => {
                let spec = binding(source, Destination::Exchange(name(destination)), routing_key, arguments);
                (session.bind(spec).await?.position, no_wait, Method::ExchangeBindOk {})
            }
            Method::ExchangeUnbind { destination, source, routing_key, no_wait, arguments, .. } => {
                let spec = binding(source, Destination::Exchange(name(destination)), routing_key, arguments);
                (session.unbind(spec).await?.position, no_wait, Method::ExchangeUnbindOk {})
            }

            Method::QueueDeclare { queue, no_wait, .. } if queue.starts_with(REPLY_TO) => {
                session.broker.find_reply_queue(&session.vhost, queue)?;
                (Position::default(), no_wait, Method::QueueDeclareOk { queue, messages: 0, consumers: 1 })
            }
            Method::QueueDeclare { queue, passive, durable, exclusive, auto_delete, no_wait, arguments, .. } => {
                let (queue, counts, position) = if passive {
                    let queue = session.find_queue(&name(queue))?;
                    (queue.clone(), queue.touch().await?, Position::default())
                } else {
                    let (name, owner, arguments) = (name(queue), exclusive.then_some(session.id), arguments.decode());
                    let spec = QueueSpec { name, durable, auto_delete, owner, arguments, ..QueueSpec::default() };
                    session.declare_and_touch(spec).await?
                };
                declared = queue.spec.name.clone();
                self.finished.declared_queue = Some(declared.clone());
                let (messages, consumers) = (count(counts.ready), count(counts.consumers));
                (position, no_wait, Method::QueueDeclareOk { queue: &declared, messages, consumers })
            }
            Method::QueueBind { queue, exchange, routing_key, no_wait, arguments, .. } => {
                let spec = self.queue_binding(queue, exchange, routing_key, arguments)?;
                (session.bind(spec).await?.position, no_wait, Method::QueueBindOk {})
            }
            Method::QueueUnbind { queue, exchange, routing_key, arguments, .. } => {
                let spec = self.queue_binding(queue, exchange, routing_key, arguments)?;
                (session.unbind(spec).await?.position, false, Method::QueueUnbindOk {})
            }
            Method::QueuePurge { queue, no_wait, .. } => {
                let (messages, position) =
                    session.purge(&session.ask_readable_queue(&self.queue_name(queue)?).await?, None).await?;
                (position, no_wait, Method::QueuePurgeOk { messages: count(messages) })
            }
            Method::QueueDelete { queue, if_unused, if_empty, no_wait, .. } => {
                let deleted = session.delete_queue(&self.queue_name(queue)?, if_unused, if_empty).await?;
                (deleted.position, no_wait, Method::QueueDeleteOk { messages: count(deleted.messages) })
            }
            _ => return Err(ReplyCode::CommandInvalid.because("unimplemented method")),
        };
        if no_wait {
            return Ok(None);
        }
        self.finished.reply.method(self.channel, reply);
        Ok(Some(position))
    }
}
