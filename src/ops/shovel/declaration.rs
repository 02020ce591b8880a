//! What a shovel declares at one end, each time that it connects.

use anyhow::Result;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::client::Client;
use crate::message::{Table, json};
use crate::ops::json::pairs_as_object;
use crate::wire::Method;

/// A method of AMQP 0-9-1, with the names and the defaults of its fields.
#[derive(Deserialize)]
#[serde(tag = "method")]
pub enum Declaration {
    #[serde(rename = "exchange.declare")]
    Exchange(Exchange),
    #[serde(rename = "queue.declare")]
    Queue(Queue),
    #[serde(rename = "queue.bind")]
    QueueBinding(Binding),
    #[serde(rename = "exchange.bind")]
    ExchangeBinding(Binding),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Exchange {
    exchange: Name,
    #[serde(rename = "type")]
    kind: Option<Name>,
    passive: bool,
    durable: bool,
    auto_delete: bool,
    internal: bool,
    #[serde(deserialize_with = "table")]
    arguments: Table,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Queue {
    queue: Name,
    passive: bool,
    durable: bool,
    exclusive: bool,
    auto_delete: bool,
    #[serde(deserialize_with = "table")]
    arguments: Table,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Binding {
    #[serde(alias = "exchange")]
    source: Name,
    #[serde(alias = "queue")]
    destination: Name,
    routing_key: Name,
    #[serde(deserialize_with = "table")]
    arguments: Table,
}

#[derive(Default, Deserialize)]
#[serde(try_from = "String")]
struct Name(String);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        if name.len() <= 255 { Ok(Self(name)) } else { Err("a name has at most 255 bytes") }
    }
}

fn table<'de, D: Deserializer<'de>>(from: D) -> Result<Table, D::Error> {
    let fields = serde_json::from_value(pairs_as_object(Deserialize::deserialize(from)?)).map_err(D::Error::custom)?;
    json::from_json(&fields).map_err(D::Error::custom)
}

impl Declaration {
    pub fn queue(&self) -> Option<&str> {
        if let Self::Queue(it) = self { Some(&it.queue.0) } else { None }
    }

    /// Returns the name of the queue, if it declares one.
    pub async fn make(&self, client: &mut Client) -> Result<Option<String>> {
        let (ticket, no_wait, mut buffer) = (0, false, Vec::new());
        let method = match self {
            &Self::Queue(Queue { queue: Name(ref queue), passive, durable, exclusive, auto_delete, ref arguments }) => {
                let arguments = arguments.to_raw(&mut buffer);
                let declare = Method::QueueDeclare {
                    ticket,
                    queue,
                    passive,
                    durable,
                    exclusive,
                    auto_delete,
                    no_wait,
                    arguments,
                };
                return Ok(Some(client.declare_queue(declare).await?.0));
            }
            Self::Exchange(it) => Method::ExchangeDeclare {
                ticket,
                exchange: &it.exchange.0,
                kind: it.kind.as_ref().map_or("direct", |kind| &kind.0),
                passive: it.passive,
                durable: it.durable,
                auto_delete: it.auto_delete,
                internal: it.internal,
                no_wait,
                arguments: it.arguments.to_raw(&mut buffer),
            },
            Self::QueueBinding(it) | Self::ExchangeBinding(it) => {
                let (source, destination, routing_key) = (&*it.source.0, &*it.destination.0, &*it.routing_key.0);
                let arguments = it.arguments.to_raw(&mut buffer);
                if let Self::QueueBinding(_) = self {
                    Method::QueueBind { ticket, queue: destination, exchange: source, routing_key, no_wait, arguments }
                } else {
                    Method::ExchangeBind { ticket, destination, source, routing_key, no_wait, arguments }
                }
            }
        };
        client.call(method).await.map(|()| None)
    }
}
