//! leveret, an AMQP 0-9-1 message broker.

pub mod journal;
pub mod message;
pub mod wire;
