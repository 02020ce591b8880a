//! The protocols that clients speak.

pub mod amqp;
pub(crate) mod mqtt;
pub mod stomp;
