//! Exchanges of the type `x-delayed-message`. Each has a queue of its own, where messages wait until they are due.

use super::queue::MAX_TTL;
use super::{ExchangeSpec, QueueSpec, QueueType};
use crate::exception::{Exception, ReplyCode, Resource};
use crate::message::{RawValue, Value};

pub const KIND: &str = crate::routing::DELAYED;
pub(super) const HEADER: &str = "x-delay";
pub(super) const TYPE_ARGUMENT: &str = "x-delayed-type";
/// No client can declare a name that starts with `amq.`.
const QUEUE_PREFIX: &str = "amq.delayed.";

/// The milliseconds that a value of `x-delay` asks for, up to ten years. Clients send numbers of every type, and text.
pub(super) fn delay(value: RawValue<'_>) -> Option<u64> {
    let value = value.decode();
    let number = value.as_float().or_else(|| value.as_str()?.trim().parse().ok())?;
    Some((number as u64).min(MAX_TTL as u64)).filter(|&delay| delay > 0)
}

impl ExchangeSpec {
    /// The type that decides where its messages go.
    pub fn routes_as(&self) -> &str {
        let inner = || self.arguments.get(TYPE_ARGUMENT).and_then(Value::as_str);
        if self.kind == KIND { inner().unwrap_or(KIND) } else { &self.kind }
    }

    /// `None` unless it is a delayed exchange.
    pub fn delay_queue_name(&self) -> Option<String> {
        (self.kind == KIND).then(|| format!("{QUEUE_PREFIX}{}", self.name))
    }

    pub(super) fn delay_queue(&self) -> Option<QueueSpec> {
        let kind = if self.durable { QueueType::Quorum } else { QueueType::Classic };
        let arguments = [("x-queue-type", kind.name().into())].into_iter().collect();
        Some(QueueSpec { name: self.delay_queue_name()?, durable: self.durable, arguments, ..QueueSpec::default() })
    }

    pub(super) fn check_delay(&self, of: Resource<'_>) -> Result<(), Exception> {
        const LONGEST: usize = 255 - QUEUE_PREFIX.len();
        if self.routes_as() == KIND {
            return Err(
                of.invalid_argument(TYPE_ARGUMENT, "it must name the exchange type to route by, such as direct")
            );
        } else if self.kind == KIND && self.name.len() > LONGEST {
            return Err(ReplyCode::PreconditionFailed
                .because(format_args!("the name of a delayed exchange has at most {LONGEST} bytes")));
        }
        Ok(())
    }
}

/// The exchange whose delayed messages wait in the queue with this name.
#[inline]
pub fn exchange_of(queue: &str) -> Option<&str> {
    queue.strip_prefix(QUEUE_PREFIX)
}

/// A delayed exchange's queue can be looked at and emptied, and nothing else.
pub fn check_not_internal(of: Resource<'_>) -> Result<(), Exception> {
    let refuse = |exchange| {
        Err(ReplyCode::AccessRefused.because(format_args!("{of} holds the delayed messages of exchange '{exchange}'")))
    };
    exchange_of(of.name).map_or(Ok(()), refuse)
}
