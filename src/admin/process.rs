//! The process that the API belongs to: its listeners and plugins, and the commands that its main task carries out.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};
use tracing::level_filters::LevelFilter;

use crate::auth::oauth2::OpenIdClient;
use crate::cluster::Cluster;
use crate::metrics::history::History;
use crate::ops::federation::Federation;
use crate::ops::shovel::Shovels;
use crate::protocol::amqp;
use crate::tls::Acceptor;
use crate::transport::SharedIntake;

/// The process that the API belongs to.
pub struct Node {
    pub history: Arc<History>,
    pub started: Instant,
    pub data_dir: PathBuf,
    pub config_files: Vec<PathBuf>,
    /// These serve even while the app is stopped.
    pub own_listeners: watch::Receiver<Vec<Listener>>,
    /// The app's, and `None` while it is stopped.
    pub listeners: watch::Receiver<Option<Vec<Listener>>>,
    pub commands: NodeCommands,
    /// `None` without a listener for other nodes.
    pub cluster: Option<Arc<Cluster>>,
    pub shovels: Arc<Shovels>,
    pub federation: Arc<Federation>,
    /// What AMQP clients are held to.
    pub amqp: amqp::Settings,
    pub connection_max: Option<usize>,
    pub intake: SharedIntake,
    pub log_file: Option<PathBuf>,
    /// Those of the start, as text and without secrets.
    pub settings: String,
    /// How many nodes the cluster should have, if the settings say.
    pub target_cluster_size: Option<usize>,
    pub tls: Option<Arc<Acceptor>>,
    pub logins: LoginMethods,
}

/// How a caller may log in, beside by a Bearer token.
pub struct LoginMethods {
    pub basic: bool,
    /// Whether the console asks for a password even though it has a provider.
    pub password_form: bool,
    pub openid: Vec<Arc<OpenIdClient>>,
}

#[derive(Clone, Copy)]
pub struct Listener {
    pub protocol: &'static str,
    pub address: SocketAddr,
    pub tls: bool,
    /// The plugin that it comes and goes with.
    pub plugin: Option<ListenerPlugin>,
}

impl Listener {
    /// In the words of RabbitMQ's tools.
    pub(super) fn purpose(&self) -> String {
        let plain = match self.plugin {
            Some(ListenerPlugin::Management) => "HTTP API",
            Some(ListenerPlugin::Prometheus) => "Prometheus exporter API over HTTP",
            Some(ListenerPlugin::Mqtt) => "MQTT",
            Some(ListenerPlugin::WebMqtt) => "MQTT over WebSockets",
            Some(ListenerPlugin::Stomp) => "STOMP",
            Some(ListenerPlugin::WebStomp) => "STOMP over WebSockets",
            Some(ListenerPlugin::Stream) => "stream",
            None if self.protocol == "clustering" => return "inter-node and CLI tool communication".into(),
            None => "AMQP 0-9-1",
        };
        format!("{plain}{}", if self.tls { " over TLS" } else { "" })
    }

    pub fn is_of(&self, plugins: &[ListenerPlugin]) -> bool {
        self.plugin.is_some_and(|plugin| plugins.contains(&plugin))
    }
}

impl Node {
    /// Whether the app is running.
    pub(super) fn is_running(&self) -> bool {
        self.listeners.borrow().is_some()
    }

    pub(super) fn all_listeners(&self) -> Vec<Listener> {
        self.listeners.borrow().iter().flatten().chain(&*self.own_listeners.borrow()).copied().collect()
    }
}

/// A protocol or an HTTP site that can be switched on and off.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ListenerPlugin {
    Management,
    Prometheus,
    Mqtt,
    WebMqtt,
    Stomp,
    WebStomp,
    Stream,
}

impl ListenerPlugin {
    pub const ALL: [Self; 7] =
        [Self::Management, Self::Prometheus, Self::Mqtt, Self::WebMqtt, Self::Stomp, Self::WebStomp, Self::Stream];

    pub fn name(self) -> &'static str {
        match self {
            Self::Management => "management",
            Self::Prometheus => "prometheus",
            Self::Mqtt => "mqtt",
            Self::WebMqtt => "web_mqtt",
            Self::Stomp => "stomp",
            Self::WebStomp => "web_stomp",
            Self::Stream => "stream",
        }
    }

    /// The plugin that is disabled along with this one.
    pub(super) fn dependent(self) -> Option<Self> {
        match self {
            Self::Mqtt => Some(Self::WebMqtt),
            Self::Stomp => Some(Self::WebStomp),
            _ => None,
        }
    }
}

pub enum NodeCommand {
    StopApp,
    StartApp,
    Reset,
    SetLogLevel(LevelFilter),
    Switch { plugins: Vec<ListenerPlugin>, on: bool },
    SwitchEventExchange { on: bool },
}

pub enum CommandError {
    AppIsRunning,
    Failed(String),
}

/// Each command comes with the channel for its result.
pub type NodeCommands = mpsc::Sender<(NodeCommand, oneshot::Sender<Result<(), CommandError>>)>;
