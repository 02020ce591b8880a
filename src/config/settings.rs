//! The settings by section, with their defaults and the checks between keys.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::MIB;
use serde::Deserialize;
use tracing::level_filters::LevelFilter;

use super::error::Error;
use super::protocols::{Mqtt, Stomp};
use super::values::{self, ClientCertificate, Secret};
use crate::data_dir::DEFAULT_NODE_NAME;
use crate::resources::Watermark;
use crate::{logging, tls};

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
    /// These three are given to a node that is new or has been reset.
    #[serde(deserialize_with = "values::name")]
    pub default_vhost: String,
    #[serde(deserialize_with = "values::name")]
    pub default_user: String,
    pub default_pass: Secret,
    /// Whether `default_pass` was given.
    #[serde(skip)]
    pub default_pass_is_chosen: bool,
    #[serde(deserialize_with = "values::names")]
    pub loopback_users: Vec<String>,
    /// Imported at every start, in place of the default vhost and user.
    #[serde(deserialize_with = "values::optional_path")]
    pub load_definitions: Option<PathBuf>,
    pub log: Log,
    pub amqp: Amqp,
    pub mqtt: Mqtt,
    pub stomp: Stomp,
    pub http: Http,
    pub metrics: Metrics,
    pub cluster: Cluster,
    pub tls: Tls,
    pub storage: Storage,
    pub alarms: Alarms,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [log] section")]
pub struct Log {
    #[serde(deserialize_with = "values::level")]
    pub level: LevelFilter,
    #[serde(deserialize_with = "values::log_format")]
    pub format: logging::Format,
    #[serde(deserialize_with = "values::optional_path")]
    pub file: Option<PathBuf>,
    #[serde(deserialize_with = "values::size::<_, _, 4096, { bytesize::TIB }>")]
    pub max_size: u64,
    #[serde(deserialize_with = "values::max_files")]
    pub max_files: usize,
}

impl Log {
    pub fn settings(&self) -> logging::Settings {
        let Self { level, format, file, max_size, max_files } = self.clone();
        logging::Settings { level, format, file, max_size, max_files }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [amqp] section")]
pub struct Amqp {
    /// `None` is `off`.
    #[serde(deserialize_with = "values::listen")]
    pub listen: Option<SocketAddr>,
    #[serde(deserialize_with = "values::listen")]
    pub tls_listen: Option<SocketAddr>,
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
#[serde(default, deny_unknown_fields, expecting = "an [http] section")]
pub struct Http {
    #[serde(deserialize_with = "values::listen")]
    pub listen: Option<SocketAddr>,
    /// Whether `listen` was given. If not, the node can do without it.
    #[serde(skip)]
    pub listen_is_chosen: bool,
    #[serde(deserialize_with = "values::listen")]
    pub tls_listen: Option<SocketAddr>,
    /// These two hold for the metrics listeners too.
    #[serde(deserialize_with = "values::timeout")]
    pub timeout: Duration,
    #[serde(deserialize_with = "values::optional_count")]
    pub connection_max: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [metrics] section")]
pub struct Metrics {
    #[serde(deserialize_with = "values::listen")]
    pub listen: Option<SocketAddr>,
    #[serde(skip)]
    pub listen_is_chosen: bool,
    #[serde(deserialize_with = "values::listen")]
    pub tls_listen: Option<SocketAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [cluster] section")]
pub struct Cluster {
    #[serde(deserialize_with = "values::listen")]
    pub listen: Option<SocketAddr>,
    pub advertise: Option<String>,
    #[serde(deserialize_with = "values::names")]
    pub peers: Vec<String>,
    /// `NAME` or `NAME:PORT`, whose addresses are peers.
    #[serde(deserialize_with = "values::host")]
    pub dns: Option<String>,
    #[serde(deserialize_with = "values::optional_count")]
    pub target_size: Option<usize>,
    pub ram: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [tls] section")]
pub struct Tls {
    #[serde(deserialize_with = "values::optional_path")]
    pub certificate: Option<PathBuf>,
    #[serde(deserialize_with = "values::optional_path")]
    pub key: Option<PathBuf>,
    #[serde(deserialize_with = "values::optional_path")]
    pub client_ca: Option<PathBuf>,
    /// With `client_ca`, `None` means required.
    #[serde(deserialize_with = "values::client_certificate")]
    pub client_certificate: Option<ClientCertificate>,
}

impl Tls {
    /// `None` if the node has no certificate.
    pub fn files(&self) -> Option<tls::Files<'_>> {
        Some(tls::Files {
            certificate: self.certificate.as_deref()?,
            key: self.key.as_deref()?,
            client_ca: self.client_ca.as_deref(),
            client_certificate_optional: self.client_certificate == Some(ClientCertificate::Optional),
        })
    }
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

impl Config {
    /// For a node that has no user yet. Only `guest` may have the password that everyone knows without asking for it.
    pub fn check_first_user(&self) -> Result<(), Error> {
        if self.default_user == Self::default().default_user
            || self.default_pass_is_chosen
            || self.load_definitions.is_some()
        {
            return Ok(());
        }
        Err(Error::NoPassword { user: self.default_user.clone() })
    }

    /// Finds a key that is set without another that it needs.
    pub(super) fn check(&self) -> Result<(), Error> {
        let Tls { certificate, key, client_ca, client_certificate } = &self.tls;
        let (certificate, key) = (("tls.certificate", certificate.is_some()), ("tls.key", key.is_some()));
        let client_ca = ("tls.client_ca", client_ca.is_some());
        let (cluster, peers) =
            (("cluster.listen", self.cluster.listen.is_some()), ("cluster.peers", !self.cluster.peers.is_empty()));
        let dns = ("cluster.dns", self.cluster.dns.is_some());
        let needs = [
            (("cluster.advertise", self.cluster.advertise.is_some()), cluster),
            (peers, cluster),
            (dns, cluster),
            (dns, ("cluster.target_size", self.cluster.target_size.is_some())),
            (("cluster.ram", self.cluster.ram && self.cluster.dns.is_none()), peers),
            (("amqp.tls_listen", self.amqp.tls_listen.is_some()), certificate),
            (("mqtt.tls_listen", self.mqtt.tls_listen.is_some()), certificate),
            (("mqtt.wss_listen", self.mqtt.wss_listen.is_some()), certificate),
            (("stomp.tls_listen", self.stomp.tls_listen.is_some()), certificate),
            (("stomp.wss_listen", self.stomp.wss_listen.is_some()), certificate),
            (("http.tls_listen", self.http.tls_listen.is_some()), certificate),
            (("metrics.tls_listen", self.metrics.tls_listen.is_some()), certificate),
            (certificate, key),
            (key, certificate),
            (client_ca, certificate),
            (("tls.client_certificate", client_certificate.is_some()), client_ca),
        ];
        let unmet = needs.into_iter().find(|&((_, set), (_, present))| set && !present);
        unmet.map_or(Ok(()), |((key, _), (needed, _))| Err(Error::Incomplete { key, needed }))
    }

    /// The files that keys name.
    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut Option<PathBuf>> {
        [
            &mut self.load_definitions,
            &mut self.log.file,
            &mut self.tls.certificate,
            &mut self.tls.key,
            &mut self.tls.client_ca,
        ]
        .into_iter()
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            file: None,
            data_dir: PathBuf::new(),
            node_name: DEFAULT_NODE_NAME.into(),
            default_vhost: "/".into(),
            default_user: "guest".into(),
            default_pass: Secret("guest".into()),
            default_pass_is_chosen: false,
            loopback_users: vec!["guest".into()],
            load_definitions: None,
            log: Log::default(),
            amqp: Amqp::default(),
            mqtt: Mqtt::default(),
            stomp: Stomp::default(),
            http: Http::default(),
            metrics: Metrics::default(),
            cluster: Cluster::default(),
            tls: Tls::default(),
            storage: Storage::default(),
            alarms: Alarms::default(),
        }
    }
}

impl Default for Log {
    fn default() -> Self {
        Self { level: LevelFilter::INFO, format: logging::Format::Text, file: None, max_size: 10 << 20, max_files: 5 }
    }
}

impl Default for Amqp {
    fn default() -> Self {
        Self {
            listen: Some((Ipv4Addr::LOCALHOST, 5672).into()),
            tls_listen: None,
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

impl Http {
    pub const PORT: u16 = 15672;
}

impl Default for Http {
    fn default() -> Self {
        Self {
            listen: Some((Ipv4Addr::LOCALHOST, Self::PORT).into()),
            listen_is_chosen: false,
            tls_listen: None,
            timeout: Duration::from_secs(30),
            connection_max: Some(256),
        }
    }
}

impl Metrics {
    pub const PORT: u16 = 15692;
}

impl Default for Metrics {
    fn default() -> Self {
        Self { listen: Some((Ipv4Addr::LOCALHOST, Self::PORT).into()), listen_is_chosen: false, tls_listen: None }
    }
}

impl Default for Alarms {
    fn default() -> Self {
        Self { memory_high_watermark: Watermark::DEFAULT_MEMORY, disk_free_limit: Watermark::DEFAULT_DISK }
    }
}

impl Default for Storage {
    fn default() -> Self {
        Self { page_memory: 16 << 20 }
    }
}
