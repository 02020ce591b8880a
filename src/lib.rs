//! leveret, an AMQP 0-9-1 message broker.

pub mod admin;
pub mod amqp;
pub mod broker;
pub mod config;
pub mod ctl;
pub mod data_check;
mod data_dir;
pub mod journal;
pub mod logging;
pub mod message;
pub mod node;
pub mod text;
pub mod tls;
pub mod wire;
