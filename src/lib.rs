//! leveret, an AMQP 0-9-1 message broker.
//!
//! The product is the two programs, `leveret` and `leveretctl`. This library has no public interface: the hidden
//! modules are open only so that those programs, the benchmarks and the fuzz targets can reach them.

mod admin;
mod auth;
mod backup;
mod data_dir;
mod endpoint;
mod events;
mod exception;
mod host;
mod logging;
mod metrics;
mod ops;
mod pattern;
mod queue;
mod resources;
mod secret;
#[cfg(all(test, target_os = "linux"))]
mod simulation;
mod tls;
mod trust;

#[doc(hidden)]
pub mod broker;
#[doc(hidden)]
pub mod client;
#[doc(hidden)]
pub mod cluster;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod ctl;
#[doc(hidden)]
pub mod data_check;
#[doc(hidden)]
pub mod filter;
#[doc(hidden)]
pub mod flavor;
#[doc(hidden)]
pub mod journal;
#[doc(hidden)]
pub mod message;
#[doc(hidden)]
pub mod node;
#[doc(hidden)]
pub mod protocol;
#[doc(hidden)]
pub mod routing;
#[doc(hidden)]
pub mod text;
#[doc(hidden)]
pub mod transport;
#[doc(hidden)]
pub mod wire;

#[doc(hidden)]
pub use ops::{shovel::Uri, stream_client::StreamClient};
