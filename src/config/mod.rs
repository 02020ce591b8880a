//! The daemon's settings. A flag beats a `LEVERET_*` variable, which beats the file, which beats the default.

mod sources;
#[cfg(test)]
mod tests;
mod values;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::MIB;
use serde::Deserialize;
use tracing::level_filters::LevelFilter;

pub use sources::{Error, Flags};

use crate::broker::Watermark;
use crate::data_dir::DEFAULT_NODE_NAME;

/// Every setting, checked. `config/leveret.toml` explains each.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The file that was read, if any.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    /// Absolute once loaded. Its default depends on the node's name, so it is empty until then.
    #[serde(deserialize_with = "values::path")]
    pub data_dir: PathBuf,
    #[serde(deserialize_with = "values::node_name")]
    pub node_name: String,
    pub log: Log,
    pub amqp: Amqp,
    pub storage: Storage,
    pub alarms: Alarms,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [log] section")]
pub struct Log {
    #[serde(deserialize_with = "values::level")]
    pub level: LevelFilter,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [amqp] section")]
pub struct Amqp {
    /// `None` is `off`.
    #[serde(deserialize_with = "values::listen")]
    pub listen: Option<SocketAddr>,
    pub identify_as_rabbitmq: bool,
    /// Whole seconds that fit a `u16`; zero proposes no heartbeats.
    #[serde(deserialize_with = "values::heartbeat")]
    pub heartbeat: Duration,
    #[serde(deserialize_with = "values::timeout")]
    pub handshake_timeout: Duration,
    #[serde(deserialize_with = "values::optional_timeout")]
    pub consumer_timeout: Option<Duration>,
    #[serde(deserialize_with = "values::channel_max")]
    pub channel_max: u16,
    #[serde(deserialize_with = "values::size::<_, _, 4096, { 512 * MIB }>")]
    pub frame_max: u32,
    #[serde(deserialize_with = "values::size::<_, _, 1, { 512 * MIB }>")]
    pub max_message_size: usize,
    #[serde(deserialize_with = "values::size::<_, _, 1, { 2 * bytesize::GIB }>")]
    pub max_transaction_size: usize,
    /// For half-received messages and open transactions, across a connection's channels.
    #[serde(deserialize_with = "values::size::<_, _, 1, { bytesize::TIB }>")]
    pub max_connection_memory: usize,
    #[serde(deserialize_with = "values::optional_count")]
    pub connection_max: Option<usize>,
    #[serde(deserialize_with = "values::optional_count")]
    pub consumer_max_per_channel: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [storage] section")]
pub struct Storage {
    /// The node's budget for message pages in RAM, in bytes.
    #[serde(deserialize_with = "values::size::<_, _, MIB, { bytesize::TIB }>")]
    pub page_memory: usize,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [alarms] section")]
pub struct Alarms {
    #[serde(deserialize_with = "values::memory_watermark")]
    pub memory_high_watermark: Watermark,
    #[serde(deserialize_with = "values::disk_watermark")]
    pub disk_free_limit: Watermark,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            file: None,
            data_dir: PathBuf::new(),
            node_name: DEFAULT_NODE_NAME.into(),
            log: Log::default(),
            amqp: Amqp::default(),
            storage: Storage::default(),
            alarms: Alarms::default(),
        }
    }
}

impl Default for Log {
    fn default() -> Self {
        Self { level: LevelFilter::INFO }
    }
}

impl Default for Amqp {
    fn default() -> Self {
        Self {
            listen: Some((Ipv4Addr::LOCALHOST, 5672).into()),
            identify_as_rabbitmq: true,
            heartbeat: Duration::from_secs(60),
            handshake_timeout: Duration::from_secs(10),
            consumer_timeout: None,
            channel_max: 2047,
            frame_max: 128 << 10,
            max_message_size: 16 << 20,
            max_transaction_size: 256 << 20,
            max_connection_memory: 512 << 20,
            connection_max: None,
            consumer_max_per_channel: Some(100_000),
        }
    }
}

impl Default for Alarms {
    fn default() -> Self {
        Self { memory_high_watermark: Watermark::DEFAULT_MEMORY, disk_free_limit: Watermark::DEFAULT_DISK }
    }
}

impl Default for Storage {
    fn default() -> Self {
        Self { page_memory: 24 << 20 }
    }
}
