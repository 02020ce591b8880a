//! Creating, finding and deleting streams and super streams.
//!
//! A super stream is a direct exchange, whose bindings lead to its partitions and say their order.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::session::Session;
use crate::auth::Access;
use crate::broker::{BindingSpec, Envelope, ExchangeSpec, Position, Queue, QueueSpec, Target};
use crate::exception::{Exception, ReplyCode};
use crate::message::{Body, Properties, Table, Value};
use crate::routing::Destination;

const ORDER: &str = "x-stream-partition-order";
const LOCATOR: &str = "x-queue-leader-locator";
const MAX_PARTITIONS: usize = 4096;

pub struct SuperStream {
    pub name: String,
    /// Each with its binding key.
    pub partitions: Vec<(String, String)>,
    pub arguments: Table,
}

fn invalid(why: impl std::fmt::Display) -> Exception {
    ReplyCode::PreconditionFailed.because(why)
}

/// A queue's arguments from those of the stream protocol, which are all text and lack the `x-`.
pub fn stream_arguments<'a>(given: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Table, Exception> {
    let mut arguments = Table::from_iter([("x-queue-type", Value::from("stream"))]);
    for (key, text) in given {
        let within = |range: std::ops::RangeInclusive<i64>| {
            let number = text.parse().ok().filter(|number| range.contains(number));
            number.map(Value::I64).ok_or_else(|| invalid(format_args!("'{text:.100}' is no valid {key}")))
        };
        let value = match key {
            "max-age" | "queue-leader-locator" => text.into(),
            "max-length-bytes" | "stream-max-segment-size-bytes" | "initial-cluster-size" => within(0..=i64::MAX)?,
            "stream-filter-size-bytes" => within(16..=255)?,
            // RabbitMQ does not refuse them, so clients send some.
            _ => {
                tracing::warn!(argument = format!("{key:.100}"), "ignoring an argument that no stream has");
                continue;
            }
        };
        arguments.insert(&format!("x-{key}"), value);
    }
    Ok(arguments)
}

fn check_name(name: &str) -> Result<(), Exception> {
    if name.is_empty() || name.len() > 255 || name.contains(['\r', '\n']) || name.starts_with("amq.") {
        let rule = "must have 1 to 255 bytes and no line end, and not start with 'amq.'";
        return Err(invalid(format_args!("'{name:.255}' {rule}")));
    }
    Ok(())
}

impl SuperStream {
    /// One whose partitions are named after it and their binding keys.
    pub fn with_keys(name: &str, keys: impl Iterator<Item = String>, arguments: Table) -> Self {
        let partitions = keys.take(MAX_PARTITIONS + 1).map(|key| (format!("{name}-{key}"), key)).collect();
        Self { name: name.into(), partitions, arguments }
    }

    fn check(&self) -> Result<(), Exception> {
        let names = BTreeSet::from_iter(self.partitions.iter().map(|(name, _)| name));
        if !(1..=MAX_PARTITIONS).contains(&self.partitions.len()) {
            return Err(invalid(format_args!("a super stream has 1 to {MAX_PARTITIONS} partitions")));
        } else if names.len() < self.partitions.len() {
            return Err(invalid("two partitions have the same name"));
        } else if self.partitions.iter().any(|(_, key)| key.len() > 255) {
            return Err(invalid("a binding key has at most 255 bytes"));
        }
        names.into_iter().chain([&self.name]).try_for_each(|name| check_name(name))
    }
}

impl Session {
    pub fn find_stream(&self, name: &str) -> Result<Arc<Queue>, Exception> {
        self.vhost.stream(name)
    }

    /// Returns whether it is new.
    pub async fn create_stream(self: &Arc<Self>, name: &str, arguments: Table) -> Result<(bool, Position), Exception> {
        let name = name.replace(['\r', '\n'], "");
        check_name(&name)?;
        let is_new = self.vhost.find_queue(&name).is_none();
        let spec = QueueSpec { name, durable: true, arguments, ..QueueSpec::default() };
        // That waits for its leader, which the client looks for next.
        Ok((is_new, self.declare_and_touch(spec).await?.2))
    }

    pub async fn delete_stream(&self, name: &str) -> Result<Position, Exception> {
        self.ask_queue(Access::Configure, name).await?;
        self.broker.find_to_delete(|| self.find_stream(name)).await?;
        Ok(self.delete_queue(name, false, false).await?.position)
    }

    /// Returns false, and changes nothing, if its exchange or one of its partitions exists.
    pub async fn create_super_stream(self: &Arc<Self>, mut new: SuperStream) -> Result<(bool, Position), Exception> {
        new.check()?;
        for (on_exchange, on_queue) in [(Access::Configure, Access::Configure), (Access::Read, Access::Write)] {
            self.ask_exchange(on_exchange, &new.name).await?;
            for (partition, _) in &new.partitions {
                self.ask_queue(on_queue, partition).await?;
            }
        }
        if self.vhost.exchange(&new.name).is_ok() || new.partitions.iter().any(|(one, _)| self.vhost.queue(one).is_ok())
        {
            return Ok((false, Position::default()));
        }
        if new.arguments.get(LOCATOR).is_none() {
            new.arguments.insert(LOCATOR, "balanced".into());
        }
        let declared = self.declare_super_stream(&new).await;
        if declared.is_err() {
            for (partition, _) in &new.partitions {
                _ = self.delete_queue(partition, false, true).await;
            }
            _ = self.delete_exchange(&new.name, true).await;
        }
        declared.map(|position| (true, position))
    }

    async fn declare_super_stream(self: &Arc<Self>, new: &SuperStream) -> Result<Position, Exception> {
        let arguments = Table::from_iter([("x-super-stream", Value::Bool(true))]);
        let (name, kind) = (new.name.clone(), "direct".into());
        let exchange = ExchangeSpec { name, kind, durable: true, arguments, ..ExchangeSpec::default() };
        let mut position = self.declare_exchange(exchange).await?.position;
        for (order, (partition, key)) in (0..).zip(&new.partitions) {
            self.create_stream(partition, new.arguments.clone()).await?;
            let (source, destination) = (new.name.clone(), Destination::Queue(partition.clone()));
            let arguments = Table::from_iter([(ORDER, Value::I64(order))]);
            position =
                self.bind(BindingSpec { source, destination, routing_key: key.clone(), arguments }).await?.position;
        }
        Ok(position)
    }

    /// Deletes the streams that its exchange is bound to, and then that. It takes the right to delete all of them.
    pub async fn delete_super_stream(&self, name: &str) -> Result<Position, Exception> {
        self.ask_exchange(Access::Configure, name).await?;
        let partitions = self.broker.find_to_delete(|| self.partitions(name)).await?;
        for partition in &partitions {
            self.ask_queue(Access::Configure, partition).await?;
        }
        if name.is_empty() || name.starts_with("amq.") {
            return Err(invalid(format_args!("'{name:.255}' is not a super stream")));
        }
        for partition in &partitions {
            self.delete_queue(partition, false, false).await?;
        }
        Ok(self.delete_exchange(name, false).await?.position)
    }

    /// In their order. Those whose binding gives none come last. A bound queue of another type is no partition.
    pub fn partitions(&self, super_stream: &str) -> Result<Vec<String>, Exception> {
        let order = |value: &Value| value.as_integer().or_else(|| value.as_str()?.parse().ok());
        let mut bindings = self.broker.bindings(&*self.vhost.exchange(super_stream)?);
        bindings.sort_by_key(|binding| binding.arguments.get(ORDER).and_then(order).unwrap_or(i64::MAX));
        let queue = |binding: BindingSpec| match binding.destination {
            Destination::Queue(name) => Some(name),
            Destination::Exchange(_) => None,
        };
        Ok(bindings.into_iter().filter_map(queue).filter(|name| self.find_stream(name).is_ok()).collect())
    }

    /// The partitions that a message with this key belongs in.
    pub fn partitions_for(&self, super_stream: &str, key: &str) -> Result<Vec<String>, Exception> {
        let (exchange, mut unused) = (self.vhost.exchange(super_stream)?, Vec::new());
        let (names, properties) = ((super_stream.as_bytes(), key.as_bytes()), Properties::default());
        let envelope = Envelope::new(names, (&[0, 0], &properties), Body::Borrowed(&[]), &mut unused)?;
        let targets =
            self.vhost.rehearse(&exchange, &envelope).matches.map_err(|why| ReplyCode::InternalError.because(why))?;
        let name = |target| if let Target::Queue(queue) = target { Some(queue.spec.name.clone()) } else { None };
        let mut names = Vec::from_iter(targets.into_values().filter_map(name));
        names.retain(|name| self.find_stream(name).is_ok());
        names.dedup();
        Ok(names)
    }
}
