//! Finds or declares the queues and exchanges that a shovel names.
//!
//! RabbitMQ 4.2.6 and 4.3.0 refuse a passive declare without the permission to configure. The shovel then goes on
//! without it, and its first consume or publish shows whether the queue or exchange is there.

use anyhow::Result;

use super::client::{Client, Closed};
use super::settings::End;
use crate::exception::ReplyCode;
use crate::message::RawTable;
use crate::wire::Method;

/// Returns the queue's name, and how many messages are ready in it. Without a name it is an exclusive one.
pub async fn queue(client: &mut Client, queue: &str, passive: bool, arguments: RawTable<'_>) -> Result<(String, u32)> {
    let (durable, exclusive) = (!queue.is_empty(), queue.is_empty());
    let (ticket, auto_delete, no_wait) = Default::default();
    client
        .declare_queue(Method::QueueDeclare {
            ticket,
            queue,
            passive,
            durable,
            exclusive,
            auto_delete,
            no_wait,
            arguments,
        })
        .await
}

/// A queue that exists is taken as it is. Returns how many messages are ready in it, if the broker will say.
async fn find_or_declare(client: &mut Client, name: &str, end: &End) -> Result<Option<u32>> {
    match queue(client, name, true, RawTable::default()).await {
        Err(error) if !end.predeclared && Closed::channel_with(&error, ReplyCode::NotFound) => {
            client.open_channel().await?;
            let (&End { durable, auto_delete, .. }, mut buffer) = (end, Vec::new());
            let ([passive, exclusive, no_wait], arguments) = ([false; 3], end.queue_arguments.to_raw(&mut buffer));
            let declare = Method::QueueDeclare {
                ticket: 0,
                queue: name,
                passive,
                durable,
                exclusive,
                auto_delete,
                no_wait,
                arguments,
            };
            Ok(Some(client.declare_queue(declare).await?.1))
        }
        Err(error) if Closed::channel_with(&error, ReplyCode::AccessRefused) => {
            client.open_channel().await.map(|()| None)
        }
        found => Ok(Some(found?.1)),
    }
}

pub async fn find_exchange(client: &mut Client, exchange: &str) -> Result<()> {
    let declare = Method::ExchangeDeclare {
        ticket: 0,
        exchange,
        kind: "direct",
        passive: true,
        durable: false,
        auto_delete: false,
        internal: false,
        no_wait: false,
        arguments: RawTable::default(),
    };
    match client.call(declare).await {
        Err(error) if Closed::channel_with(&error, ReplyCode::AccessRefused) => client.open_channel().await,
        found => found,
    }
}

/// Returns the last queue among the declarations.
async fn make_all(client: &mut Client, end: &End) -> Result<Option<String>> {
    let mut last = None;
    for declaration in &end.declarations {
        last = declaration.make(client).await?.or(last);
    }
    Ok(last)
}

pub async fn destination(client: &mut Client, end: &End) -> Result<()> {
    make_all(client, end).await?;
    if let Some(queue) = &end.queue {
        find_or_declare(client, queue, end).await?;
    } else if let Some(exchange) = end.exchange.as_ref().filter(|name| !name.is_empty()) {
        find_exchange(client, exchange).await?;
    }
    client.call(Method::ConfirmSelect { no_wait: false }).await
}

/// Returns the queue to consume from, and how many messages are ready in it.
pub async fn source(client: &mut Client, end: &End) -> Result<(String, Option<u32>)> {
    let declared = make_all(client, end).await?.filter(|_| end.queue.as_deref() == Some(""));
    if let Some(queue) = declared.as_ref().or(end.queue.as_ref()) {
        return Ok((queue.clone(), find_or_declare(client, queue, end).await?));
    }
    let (arguments, [exchange, routing_key]) =
        (RawTable::default(), [&end.exchange, &end.exchange_key].map(|name| name.as_deref().unwrap_or_default()));
    let (queue, ready) = queue(client, "", false, arguments).await?;
    client
        .call(Method::QueueBind { ticket: 0, queue: &queue, exchange, routing_key, no_wait: false, arguments })
        .await?;
    Ok((queue, Some(ready)))
}
