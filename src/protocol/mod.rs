//! The protocols that clients speak. Each is a codec and a state machine, which `driver` connects to a socket.

pub mod amqp;
mod driver;
pub(crate) mod mqtt;
pub mod stomp;
