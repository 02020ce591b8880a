//! Exchanges of the type `x-delayed-message`. Each has a queue of its own, where messages wait until they are due.

use super::arguments::MAX_TTL;
use crate::exception::{Exception, ReplyCode, Resource};
use crate::message::HeaderValue;

pub const KIND: &str = crate::routing::DELAYED;
pub const HEADER: &str = "x-delay";
pub const TYPE_ARGUMENT: &str = "x-delayed-type";
/// No client can declare a name that starts with `amq.`.
pub const QUEUE_PREFIX: &str = "amq.delayed.";

/// The milliseconds that a value of `x-delay` asks for, up to ten years. Clients send numbers of every type, and text.
pub fn delay(value: HeaderValue<'_>) -> Option<u64> {
    let value = value.decode();
    let number = value.as_float().or_else(|| value.as_str()?.trim().parse().ok())?;
    Some((number as u64).min(MAX_TTL as u64)).filter(|&delay| delay > 0)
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
