//! The protocols that clients speak. Each is a codec and a state machine, which `driver` connects to a socket.

pub mod amqp;
pub mod amqp10;
pub mod amqp_port;
mod driver;
pub mod mqtt;
pub mod stomp;
pub mod stream;
