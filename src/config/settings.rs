//! The settings by section, with their defaults and the checks between keys.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::MIB;
use serde::Deserialize;
use tracing::level_filters::LevelFilter;

use super::auth::Auth;
use super::error::Error;
use super::note::Note;
use super::protocols::{Mqtt, Stomp, Stream};
use super::shovels::StaticShovel;
use super::tls::Tls;
use super::values::{self, Secret};
use crate::broker::{EVENT_PLUGIN, QueueType};
use crate::data_dir::DEFAULT_NODE_NAME;
use crate::flavor::{CookieSource, Flavor};
use crate::logging;
use crate::protocol::amqp::Mechanism;
use crate::resources::Watermark;
use crate::tls::CertificateName;
use crate::trust::Cookie;

/// Those that can be switched on and off.
pub const PLUGINS: [&str; 8] =
    ["management", "prometheus", "mqtt", "web_mqtt", "stomp", "web_stomp", "stream", EVENT_PLUGIN];

/// Every setting, checked. `config/leveret.toml` explains each.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(skip)]
    pub flavor: Flavor,
    /// The files that were read.
    #[serde(skip)]
    pub files: Vec<PathBuf>,
    #[serde(skip)]
    pub notes: Vec<Note>,
    /// Absolute once loaded. Its default depends on the node's name, so it is empty until then.
    #[serde(deserialize_with = "values::path")]
    pub data_dir: PathBuf,
    #[serde(deserialize_with = "values::node_name")]
    pub node_name: String,
    #[serde(deserialize_with = "values::optional_name")]
    pub cluster_name: Option<String>,
    #[serde(deserialize_with = "values::optional_path")]
    pub pid_file: Option<PathBuf>,
    /// Those that are on at a start. Without a list, those that have an address are.
    #[serde(deserialize_with = "plugins")]
    pub plugins: Option<Vec<String>>,
    /// Where `rabbitmq-server` keeps that list, in place of switches in the data directory.
    #[serde(skip)]
    pub enabled_plugins_file: Option<PathBuf>,
    /// For new vhosts.
    #[serde(deserialize_with = "values::queue_type")]
    pub default_queue_type: QueueType,
    /// These five are given to a node that is new or has been reset.
    #[serde(deserialize_with = "values::name")]
    pub default_vhost: String,
    #[serde(deserialize_with = "values::name")]
    pub default_user: String,
    pub default_pass: Secret,
    #[serde(deserialize_with = "values::names")]
    pub default_user_tags: Vec<String>,
    pub default_permissions: Permissions,
    /// Whether `default_pass` was given.
    #[serde(skip)]
    pub default_pass_is_chosen: bool,
    #[serde(deserialize_with = "values::names")]
    pub loopback_users: Vec<String>,
    /// Imported at every start, in place of the default vhost and user.
    #[serde(deserialize_with = "values::optional_path")]
    pub load_definitions: Option<PathBuf>,
    pub skip_unchanged_definitions: bool,
    pub log: Log,
    pub auth: Auth,
    pub amqp: Amqp,
    pub mqtt: Mqtt,
    pub stomp: Stomp,
    pub stream: Stream,
    pub http: Http,
    pub metrics: Metrics,
    pub cluster: Cluster,
    pub tls: Tls,
    /// In place of `tls` for all that speaks HTTP, if it has a certificate.
    pub https: Tls,
    pub storage: Storage,
    pub alarms: Alarms,
    pub events: Events,
    pub shovels: BTreeMap<String, StaticShovel>,
}

fn plugins<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Vec<String>>, D::Error> {
    values::choices(from, &PLUGINS.map(|name| (name, name.to_owned()))).map(Some)
}

/// The first user's, in the first vhost.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [default_permissions] section")]
pub struct Permissions {
    #[serde(deserialize_with = "values::permission")]
    pub configure: String,
    #[serde(deserialize_with = "values::permission")]
    pub write: String,
    #[serde(deserialize_with = "values::permission")]
    pub read: String,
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
    #[serde(deserialize_with = "values::console")]
    pub console: logging::Console,
    #[serde(deserialize_with = "values::size::<_, _, 4096, { bytesize::TIB }>")]
    pub max_size: u64,
    #[serde(deserialize_with = "values::max_files")]
    pub max_files: usize,
}

impl Log {
    pub fn settings(&self) -> logging::Settings {
        let Self { level, format, file, console, max_size, max_files } = self.clone();
        logging::Settings { level, format, file, console, max_size, max_files }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [amqp] section")]
pub struct Amqp {
    /// Empty is `off`.
    #[serde(deserialize_with = "values::addresses")]
    pub listen: Vec<SocketAddr>,
    #[serde(deserialize_with = "values::addresses")]
    pub tls_listen: Vec<SocketAddr>,
    pub proxy_protocol: bool,
    #[serde(deserialize_with = "values::mechanisms")]
    pub mechanisms: Vec<Mechanism>,
    #[serde(deserialize_with = "values::certificate_name")]
    pub certificate_login: CertificateName,
    #[serde(deserialize_with = "values::name")]
    pub anonymous_user: String,
    pub anonymous_pass: Secret,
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
    #[serde(deserialize_with = "values::channel_max")]
    pub session_max_per_connection: u16,
    #[serde(deserialize_with = "values::channel_max")]
    pub link_max_per_session: u16,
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
    #[serde(deserialize_with = "values::addresses")]
    pub listen: Vec<SocketAddr>,
    /// Whether `listen` was given. If not, the node can do without it.
    #[serde(skip)]
    pub listen_is_chosen: bool,
    #[serde(deserialize_with = "values::addresses")]
    pub tls_listen: Vec<SocketAddr>,
    #[serde(deserialize_with = "values::url_prefix")]
    pub path_prefix: String,
    /// Whether the API takes a user and a password.
    pub basic_auth: bool,
    /// Whether the console asks for those even though it has an OpenID provider.
    pub password_form: bool,
    /// These two hold for the metrics listeners too.
    #[serde(deserialize_with = "values::timeout")]
    pub timeout: Duration,
    #[serde(deserialize_with = "values::optional_count")]
    pub connection_max: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [metrics] section")]
pub struct Metrics {
    #[serde(deserialize_with = "values::addresses")]
    pub listen: Vec<SocketAddr>,
    #[serde(skip)]
    pub listen_is_chosen: bool,
    #[serde(deserialize_with = "values::addresses")]
    pub tls_listen: Vec<SocketAddr>,
    pub per_object: bool,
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
    #[serde(deserialize_with = "values::protocol_version")]
    pub max_protocol_version: Option<u32>,
    pub ram: bool,
    /// It beats the file.
    pub cookie: Option<Secret>,
    #[serde(deserialize_with = "values::optional_path")]
    pub cookie_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [storage] section")]
pub struct Storage {
    /// The node's budget for message pages in RAM, in bytes. The default depends on the machine.
    #[serde(deserialize_with = "page_memory")]
    pub page_memory: Option<usize>,
}

fn page_memory<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<usize>, D::Error> {
    values::size::<_, _, MIB, { bytesize::TIB }>(from).map(Some)
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [alarms] section")]
pub struct Alarms {
    #[serde(deserialize_with = "values::memory_watermark")]
    pub memory_high_watermark: Watermark,
    #[serde(deserialize_with = "values::disk_watermark")]
    pub disk_free_limit: Watermark,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [events] section")]
pub struct Events {
    #[serde(deserialize_with = "values::size::<_, _, MIB, { 4 * bytesize::GIB }>")]
    pub max_size: u64,
    #[serde(deserialize_with = "values::timeout")]
    pub max_age: Duration,
    /// If it is not `default_vhost`.
    #[serde(deserialize_with = "values::optional_name")]
    pub exchange_vhost: Option<String>,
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
        let variable = if self.flavor == Flavor::RabbitMq { "RABBITMQ_DEFAULT_PASS" } else { "LEVERET_DEFAULT_PASS" };
        Err(Error::NoPassword { user: self.default_user.clone(), variable })
    }

    /// Finds a key that is set without another that it needs.
    pub(super) fn check(&self) -> Result<(), Error> {
        let certificate = ("tls.certificate", self.tls.certificate.is_some());
        let web_certificate = (certificate.0, certificate.1 || self.https.certificate.is_some());
        let (cluster, peers) =
            (("cluster.listen", self.cluster.listen.is_some()), ("cluster.peers", !self.cluster.peers.is_empty()));
        let dns = ("cluster.dns", self.cluster.dns.is_some());
        let client_ca = ("tls.client_ca", self.tls.asks_for_certificates() || self.https.asks_for_certificates());
        let needs = [
            (("cluster.advertise", self.cluster.advertise.is_some()), cluster),
            (peers, cluster),
            (dns, cluster),
            (("cluster.max_protocol_version", self.cluster.max_protocol_version.is_some()), cluster),
            (dns, ("cluster.target_size", self.cluster.target_size.is_some())),
            (("cluster.ram", self.cluster.ram && self.cluster.dns.is_none()), peers),
            (("amqp.tls_listen", !self.amqp.tls_listen.is_empty()), certificate),
            (("mqtt.tls_listen", !self.mqtt.tls_listen.is_empty()), certificate),
            (("mqtt.wss_listen", !self.mqtt.wss_listen.is_empty()), web_certificate),
            (("stomp.tls_listen", !self.stomp.tls_listen.is_empty()), certificate),
            (("stomp.wss_listen", !self.stomp.wss_listen.is_empty()), web_certificate),
            (("stream.tls_listen", !self.stream.tls_listen.is_empty()), certificate),
            (("mqtt.certificate_login", self.mqtt.certificate_login.is_some()), client_ca),
            (("mqtt.certificate_client_id", self.mqtt.certificate_client_id.is_some()), client_ca),
            (("stomp.certificate_login", self.stomp.certificate_login.is_some()), client_ca),
            (("http.tls_listen", !self.http.tls_listen.is_empty()), web_certificate),
            (("metrics.tls_listen", !self.metrics.tls_listen.is_empty()), web_certificate),
        ];
        if let Some(((key, _), (needed, _))) = needs.into_iter().find(|&((_, set), (_, present))| set && !present) {
            return Err(Error::Incomplete { key: key.into(), needed: needed.into() });
        }
        for (section, tls) in [("tls", &self.tls), ("https", &self.https)] {
            if let Some([key, needed]) = tls.unmet_need().map(|keys| keys.map(|key| format!("{section}.{key}"))) {
                return Err(Error::Incomplete { key, needed });
            }
        }
        self.auth.check()
    }

    pub fn cookie(&self) -> CookieSource {
        match (&self.cluster.cookie, &self.cluster.cookie_file) {
            (Some(cookie), _) => CookieSource::Text(cookie.reveal().into()),
            (None, file) => CookieSource::File(file.clone().unwrap_or_else(|| self.data_dir.join(Cookie::FILE))),
        }
    }

    /// The files that keys name.
    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut Option<PathBuf>> {
        let others =
            [&mut self.load_definitions, &mut self.pid_file, &mut self.log.file, &mut self.cluster.cookie_file];
        others.into_iter().chain(self.tls.paths()).chain(self.https.paths()).chain(self.auth.paths())
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            flavor: Flavor::Leveret,
            files: Vec::new(),
            notes: Vec::new(),
            data_dir: PathBuf::new(),
            node_name: DEFAULT_NODE_NAME.into(),
            cluster_name: None,
            pid_file: None,
            plugins: None,
            enabled_plugins_file: None,
            default_queue_type: QueueType::Classic,
            default_vhost: "/".into(),
            default_user: "guest".into(),
            default_pass: Secret("guest".into()),
            default_user_tags: vec!["administrator".into()],
            default_permissions: Permissions::default(),
            default_pass_is_chosen: false,
            loopback_users: vec!["guest".into()],
            load_definitions: None,
            skip_unchanged_definitions: false,
            log: Log::default(),
            auth: Auth::default(),
            amqp: Amqp::default(),
            mqtt: Mqtt::default(),
            stomp: Stomp::default(),
            stream: Stream::default(),
            http: Http::default(),
            metrics: Metrics::default(),
            cluster: Cluster::default(),
            tls: Tls::default(),
            https: Tls::default(),
            storage: Storage::default(),
            events: Events::default(),
            alarms: Alarms::default(),
            shovels: BTreeMap::new(),
        }
    }
}

impl Default for Permissions {
    fn default() -> Self {
        Self { configure: ".*".into(), write: ".*".into(), read: ".*".into() }
    }
}

impl Default for Log {
    fn default() -> Self {
        Self {
            level: logging::DEFAULT_LEVEL,
            format: logging::Format::Text,
            file: None,
            console: logging::Console::Auto,
            max_size: 10 << 20,
            max_files: 5,
        }
    }
}

impl Amqp {
    pub const PORT: u16 = 5672;
}

impl Default for Amqp {
    fn default() -> Self {
        Self {
            listen: vec![(Ipv4Addr::LOCALHOST, Self::PORT).into()],
            tls_listen: Vec::new(),
            proxy_protocol: false,
            mechanisms: Mechanism::ALL.into(),
            certificate_login: CertificateName::Common,
            anonymous_user: "guest".into(),
            anonymous_pass: Secret("guest".into()),
            identify_as_rabbitmq: true,
            heartbeat: Duration::from_secs(60),
            handshake_timeout: Duration::from_secs(10),
            consumer_timeout: None,
            channel_max: 2047,
            session_max_per_connection: 64,
            link_max_per_session: 256,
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
            listen: vec![(Ipv4Addr::LOCALHOST, Self::PORT).into()],
            listen_is_chosen: false,
            tls_listen: Vec::new(),
            path_prefix: String::new(),
            basic_auth: true,
            password_form: true,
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
        Self {
            listen: vec![(Ipv4Addr::LOCALHOST, Self::PORT).into()],
            listen_is_chosen: false,
            tls_listen: Vec::new(),
            per_object: false,
        }
    }
}

impl Default for Alarms {
    fn default() -> Self {
        Self { memory_high_watermark: Watermark::DEFAULT_MEMORY, disk_free_limit: Watermark::DEFAULT_DISK }
    }
}

impl Default for Events {
    fn default() -> Self {
        Self { max_size: 48 * MIB, max_age: Duration::from_secs(30 * 24 * 3600), exchange_vhost: None }
    }
}
