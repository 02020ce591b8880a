//! Keeps an exchange's bindings upstream, between the exchange there and an internal one that fills the link's queue.
//!
//! AMQP cannot list bindings. So a link that connects builds a second internal exchange, and then deletes the first with
//! whatever is outdated. One of the two is whole at all times, so no message is missed.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::headers;
use super::plan::LinkKey;
use super::upstream::PURPOSE;
use crate::broker::{BindingSpec, ExchangeSpec};
use crate::exception::ReplyCode;
use crate::message::{RawTable, Table};
use crate::ops::shovel::{CLOSE_TIMEOUT, Client, Closed, Connector, Shovel, Uri, declare};
use crate::routing::{Downstream, FEDERATION_UPSTREAM};
use crate::wire::Method;

/// How many binds are sent before their answers are read.
const BATCH: usize = 256;
const SUFFIXES: [&str; 2] = ["A", "B"];

/// A routing key, and encoded arguments.
type Binding = (String, Vec<u8>);

/// What a link has bound upstream.
pub struct Bound {
    suffix: &'static str,
    bindings: BTreeSet<Binding>,
}

/// Of a link's queue.
#[derive(Default, PartialEq)]
pub struct Counts {
    pub ready: u32,
    pub consumers: u32,
}

/// A connection to the upstream, for declarations alone.
pub struct Binder<'a> {
    pub client: Client,
    pub uri: &'a Uri,
    pub key: &'a LinkKey,
    pub here: &'a Downstream,
    /// Whether the upstream lacks the type for the internal exchange, so that a fanout has to do.
    pub is_plain: bool,
}

/// RabbitMQ without its federation plugin closes the channel, and before 4.0 the connection.
pub fn lacks_exchange_type(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Closed>().is_some_and(|closed| closed.text.contains(&format!("type '{FEDERATION_UPSTREAM}'")))
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, work).await.unwrap_or_else(|_| Err(anyhow!("it did not answer in time")))
}

/// Of an exclusive queue, unless it is `passive`.
fn declare_transient(queue: &str, passive: bool) -> Method<'_> {
    let ([durable, auto_delete, no_wait], exclusive, arguments) = ([false; 3], !passive, RawTable::default());
    Method::QueueDeclare { ticket: 0, queue, passive, durable, exclusive, auto_delete, no_wait, arguments }
}

impl<'a> Binder<'a> {
    /// With the rights of that shovel.
    pub async fn connect(
        connector: &Connector,
        tasks: &TaskTracker,
        (shovel, uri): (&Shovel, &'a Uri),
        key: &'a LinkKey,
        here: &'a Downstream,
    ) -> Result<Self> {
        let client = within(uri.connection_timeout, connector.connect(shovel, uri, tasks)).await?;
        Ok(Self { client, uri, key, here, is_plain: false })
    }

    fn queue(&self) -> String {
        self.key.source_queue(&self.here.cluster, &self.uri.vhost)
    }

    fn internal(&self, suffix: &str) -> String {
        format!("{} {suffix}", self.queue())
    }

    async fn call(&mut self, method: Method<'_>) -> Result<()> {
        within(self.uri.connection_timeout, self.client.call(method)).await
    }

    async fn exists(&mut self, exchange: &str) -> Result<bool> {
        let find = async {
            match declare::find_exchange(&mut self.client, exchange).await {
                Err(error) if Closed::channel_with(&error, ReplyCode::NotFound) => {
                    self.client.open_channel().await.map(|()| false)
                }
                found => found.map(|()| true),
            }
        };
        within(self.uri.connection_timeout, find).await
    }

    /// One that exists is taken as it is.
    async fn provide(&mut self, spec: &ExchangeSpec) -> Result<()> {
        if self.exists(&spec.name).await? {
            return Ok(());
        }
        let (&ExchangeSpec { durable, auto_delete, internal, .. }, mut buffer) = (spec, Vec::new());
        let (exchange, kind, arguments) = (&*spec.name, &*spec.kind, spec.arguments.to_raw(&mut buffer));
        let [passive, no_wait] = [false; 2];
        self.call(Method::ExchangeDeclare {
            ticket: 0,
            exchange,
            kind,
            passive,
            durable,
            auto_delete,
            internal,
            no_wait,
            arguments,
        })
        .await
    }

    async fn delete(&mut self, suffix: &str) -> Result<()> {
        let exchange = &self.internal(suffix);
        self.call(Method::ExchangeDelete { ticket: 0, exchange, if_unused: false, no_wait: false }).await
    }

    /// Makes sure of both exchanges and of every binding. `own` is the exchange here.
    async fn install(&mut self, suffix: &'static str, own: &ExchangeSpec, wanted: &[BindingSpec]) -> Result<Bound> {
        self.provide(&ExchangeSpec { name: self.key.name_there.clone(), ..own.clone() }).await?;
        let (kind, mut arguments) =
            if self.is_plain { ("fanout", Table::default()) } else { (FEDERATION_UPSTREAM, self.here.arguments()) };
        arguments.insert(PURPOSE.0, PURPOSE.1.into());
        let (name, kind) = (self.internal(suffix), kind.into());
        let internal = ExchangeSpec { name, kind, durable: true, auto_delete: true, internal: true, arguments };
        self.provide(&internal).await?;
        let (queue, exchange, arguments) = (&self.queue(), &*internal.name, RawTable::default());
        self.call(Method::QueueBind { ticket: 0, queue, exchange, routing_key: "", no_wait: false, arguments }).await?;
        let mut bound = Bound { suffix, bindings: BTreeSet::new() };
        self.update(&mut bound, wanted).await.map(|()| bound)
    }

    /// The upstream's objection, if the link's queue is there with other arguments than these.
    pub async fn compare_queue(&mut self, arguments: &Table) -> Result<Option<String>> {
        let (name, mut buffer, limit) = (self.queue(), Vec::new(), self.uri.connection_timeout);
        let compare = async {
            match declare::queue(&mut self.client, &name, false, arguments.to_raw(&mut buffer)).await {
                Err(error) if Closed::channel_with(&error, ReplyCode::PreconditionFailed) => {
                    self.client.open_channel().await.map(|()| Some(error.to_string()))
                }
                declared => declared.map(|_| None),
            }
        };
        within(limit, compare).await
    }

    /// Replaces whatever is there.
    pub async fn rebuild(&mut self, own: &ExchangeSpec, wanted: &[BindingSpec]) -> Result<Bound> {
        let [first, second] = SUFFIXES;
        let (old, new) = if self.exists(&self.internal(first)).await? { (first, second) } else { (second, first) };
        if self.exists(&self.internal(new)).await? {
            // A rebuild was cut short, and either may be the unfinished one.
            self.install(old, own, wanted).await?;
            self.delete(new).await?;
        }
        let bound = self.install(new, own, wanted).await?;
        self.delete(old).await.map(|()| bound)
    }

    /// Nothing tells a link that an exchange there has been deleted, and its bindings with it.
    pub async fn repair(&mut self, bound: &mut Bound, own: &ExchangeSpec, wanted: &[BindingSpec]) -> Result<()> {
        self.update(bound, wanted).await?;
        self.install(bound.suffix, own, wanted).await.map(drop)
    }

    /// Sends only what has changed.
    pub async fn update(&mut self, bound: &mut Bound, wanted: &[BindingSpec]) -> Result<()> {
        let sender = format!("{}:{} {}", self.key.vhost, self.key.name, bound.suffix);
        let onward = |BindingSpec { routing_key, arguments, .. }: &BindingSpec| {
            let (there, mut encoded) = ((self.client.cluster_name.as_deref(), &*self.uri.vhost), Vec::new());
            let arguments = headers::onward(arguments.canonical(), self.here, &sender, there)?;
            Some((routing_key.clone(), arguments.to_raw(&mut encoded).bytes().to_vec()))
        };
        let wanted = BTreeSet::from_iter(wanted.iter().filter_map(onward));
        let added = wanted.difference(&bound.bindings).map(|binding| (true, binding));
        let changes = Vec::from_iter(added.chain(bound.bindings.difference(&wanted).map(|binding| (false, binding))));
        let (ticket, no_wait, source, destination) = (0, false, &*self.key.name_there, &*self.internal(bound.suffix));
        for batch in changes.chunks(BATCH) {
            for (is_added, (routing_key, arguments)) in batch {
                let arguments = RawTable::new(arguments).context("a binding's arguments are nested too deeply")?;
                self.client.send(match is_added {
                    true => Method::ExchangeBind { ticket, destination, source, routing_key, no_wait, arguments },
                    false => Method::ExchangeUnbind { ticket, destination, source, routing_key, no_wait, arguments },
                });
            }
            for _ in batch {
                let is_done = |reply: Method<'_>| {
                    matches!(reply, Method::ExchangeBindOk {} | Method::ExchangeUnbindOk {}).then_some(())
                };
                within(self.uri.connection_timeout, self.client.reply(is_done)).await?;
            }
        }
        bound.bindings = wanted;
        Ok(())
    }

    /// `None` if there is no such queue.
    async fn find_queue(&mut self, queue: &str) -> Result<Option<Counts>> {
        self.client.send(declare_transient(queue, true));
        let counts = |reply: Method<'_>| match reply {
            Method::QueueDeclareOk { messages, consumers, .. } => Some(Counts { ready: messages, consumers }),
            _ => None,
        };
        let limit = self.uri.connection_timeout;
        match within(limit, self.client.reply(counts)).await {
            Err(error) if Closed::channel_with(&error, ReplyCode::NotFound) => {
                within(limit, self.client.open_channel()).await.map(|()| None)
            }
            found => found.map(Some),
        }
    }

    /// `None` if the link's queue is gone.
    pub async fn counts(&mut self) -> Result<Option<Counts>> {
        let queue = self.queue();
        self.find_queue(&queue).await
    }

    /// Two URIs may lead to one broker, and two brokers may have one name. So this looks for an exclusive queue that
    /// the other connection has just declared.
    pub async fn has_queue_of(&mut self, other: &mut Binder<'_>) -> Result<bool> {
        if self.queue() != other.queue() {
            return Ok(false);
        }
        let probe = format!("federation: probe {:016x}", getrandom::u64().map_err(anyhow::Error::msg)?);
        other.call(declare_transient(&probe, false)).await?;
        match self.find_queue(&probe).await {
            Err(error) if Closed::channel_with(&error, ReplyCode::ResourceLocked) => Ok(true),
            found => found.map(|counts| counts.is_some()),
        }
    }

    /// Ends the flow of messages into the link's queue.
    pub async fn unbind(&mut self) -> Result<()> {
        for suffix in SUFFIXES {
            self.delete(suffix).await?;
        }
        Ok(())
    }

    /// Deletes what the link has made there. Returns how many messages were still waiting.
    pub async fn remove_all(&mut self) -> Result<u32> {
        self.unbind().await?;
        let queue = &self.queue();
        self.client.send(Method::QueueDelete { ticket: 0, queue, if_unused: false, if_empty: false, no_wait: false });
        let count =
            |reply: Method<'_>| if let Method::QueueDeleteOk { messages } = reply { Some(messages) } else { None };
        within(self.uri.connection_timeout, self.client.reply(count)).await
    }

    pub async fn close(mut self) {
        _ = timeout(CLOSE_TIMEOUT, self.client.close()).await;
    }
}
