//! The app, in RabbitMQ's word: the part of a node that serves clients, and can stop while the process goes on.

use std::sync::Arc;

use anyhow::Context;
use rustix::process::{Resource, getrlimit};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::cluster::Forming;
use super::protocols::{Protocols, amqp_settings, stream_addresses};
use super::servers::Servers;
use super::socket::{Protocol, Socket};
use super::{first_definitions, plugins};
use crate::admin::{self, ListenerPlugin};
use crate::broker::{Broker, Change, Key};
use crate::client::Connections;
use crate::cluster::Cluster;
use crate::config::Config;
use crate::journal;
use crate::ops::federation::Federation;
use crate::ops::shovel::{Connector, Shovels};
use crate::tls::Acceptor;
use crate::transport::{self, Dialect, WebSocket};

/// File descriptors that clients cannot take, so that the journal and `leveretctl` work however many come.
const OWN_DESCRIPTORS: u64 = 64;
/// What a WebSocket message may hold beside the largest body.
const FRAMING: usize = 1 << 20;

pub struct App {
    /// As it was when the process started, but for the list of plugins.
    pub config: Config,
    pub broker: Arc<Broker>,
    pub connections: Arc<Connections>,
    pub tls: Option<Arc<Acceptor>>,
    /// `None` without a listener for other nodes.
    pub cluster: Option<Arc<Cluster>>,
    /// Set while the app has been started, but waits for the node's peers.
    forming: Option<Forming>,
    /// What `enabled_plugins` listed at `stop_app`.
    listed_at_stop: Option<Vec<ListenerPlugin>>,
    pub shovels: Arc<Shovels>,
    pub federation: Arc<Federation>,
    /// The file descriptors that clients of any protocol may take.
    pub sockets: Arc<Semaphore>,
    pub intake: transport::SharedIntake,
    /// `None` while the app is stopped.
    listeners: watch::Sender<Option<Vec<admin::Listener>>>,
    protocols: Option<Arc<Protocols>>,
    pub servers: Servers,
}

impl App {
    pub fn new(config: Config, broker: Arc<Broker>, tls: Option<Arc<Acceptor>>) -> Self {
        let connections = Connections::new(broker.clone());
        connections.mqtt_exchange.get_or_init(|| config.mqtt.exchange.clone());
        connections.set_limit(config.amqp.connection_max);
        let connector = Connector::new(connections.clone(), amqp_settings(&config));
        let statics = config.shovels.iter().map(|(name, shovel)| (name.clone(), shovel.0.clone()));
        Self {
            shovels: Shovels::new(connector.clone(), &config.default_vhost, statics),
            federation: Federation::new(connector),
            config,
            broker,
            connections,
            tls,
            cluster: None,
            forming: None,
            listed_at_stop: None,
            sockets: Arc::new(Semaphore::new(client_descriptors())),
            listeners: watch::Sender::new(None),
            intake: Default::default(),
            protocols: None,
            servers: Servers::default(),
        }
    }

    pub fn listeners(&self) -> watch::Receiver<Option<Vec<admin::Listener>>> {
        self.listeners.subscribe()
    }

    pub fn is_running(&self) -> bool {
        self.listeners.borrow().is_some()
    }

    /// Whether it will run once it [has found its peers](Self::peers_found).
    pub fn is_waiting(&self) -> bool {
        self.forming.is_some()
    }

    pub fn is_started(&self) -> bool {
        self.is_running() || self.is_waiting()
    }

    /// The part of a start that can fail. Returns `None` if the node has to wait for its peers.
    pub async fn prepare(&mut self) -> anyhow::Result<Option<Vec<Socket>>> {
        if !self.broker.is_clustered() && self.broker.definition(&Key::Seeded).is_none() {
            self.config.check_first_user()?;
        }
        let wanted = [(Protocol::Amqp, &self.config.amqp.listen), (Protocol::Amqps, &self.config.amqp.tls_listen)];
        let sockets =
            wanted.into_iter().flat_map(|(protocol, all)| all.iter().map(move |&one| Socket::bind(protocol, one)));
        let mut sockets = sockets.collect::<anyhow::Result<Vec<_>>>()?;
        sockets.extend(plugins::bind(&plugins::OF_APP, &self.config, &self.broker)?);
        if let Some(cluster) = &self.cluster {
            cluster.start().await.context("cannot take part in the cluster")?;
            // The sockets close again, or a load balancer's check of the port would pass.
            if cluster.needs_peers() {
                self.broker.suspend();
                self.forming = Some(Forming::start(cluster));
                return Ok(None);
            }
        }
        first_definitions::declare(&self.config, &self.broker).await?;
        for user in self.broker.exposed_users() {
            tracing::warn!("user '{user}' has the password 'guest', and may log in from other machines");
        }
        Ok(Some(sockets))
    }

    /// Resolves when the app that waits for its peers can [go on](Self::finish_start).
    pub async fn peers_found(&self) {
        match &self.forming {
            Some(forming) => forming.done.cancelled().await,
            None => std::future::pending().await,
        }
    }

    /// Resolves when whoever has started the app should wait no longer for it to serve.
    pub async fn start_is_overdue(&self) {
        if let Some(forming) = &self.forming {
            tokio::time::sleep_until(forming.deadline).await;
        }
    }

    pub async fn finish_start(&mut self) -> anyhow::Result<()> {
        let Some(cluster) = self.forming.take().and(self.cluster.clone()) else { return Ok(()) };
        let started = match cluster.found_for_peers(first_definitions::declare(&self.config, &self.broker)).await {
            Ok(()) => self.begin().await,
            failed => failed,
        };
        cluster.end_search();
        started
    }

    pub fn serve(&mut self, sockets: Vec<Socket>) {
        self.protocols = Some(Protocols::new(&self.config, &self.connections).into());
        let listeners = sockets.into_iter().filter_map(|socket| self.spawn(socket)).collect();
        let stop = CancellationToken::new();
        self.servers.spawn(None, stop.clone(), self.shovels.clone().run(self.cluster.clone(), stop.clone()));
        self.servers.spawn(None, stop.clone(), self.federation.clone().run(self.cluster.clone(), stop));
        self.change_listeners(|all| *all = Some(listeners));
    }

    fn change_listeners(&self, change: impl FnOnce(&mut Option<Vec<admin::Listener>>)) {
        self.listeners.send_modify(|all| {
            change(all);
            *self.broker.stream_addresses.write() = stream_addresses(&self.config, all.as_deref().unwrap_or_default());
        });
    }

    /// Does nothing while the app is stopped.
    fn spawn(&mut self, socket: Socket) -> Option<admin::Listener> {
        let (protocols, announced, stop) = (self.protocols.clone()?, socket.announce(), CancellationToken::new());
        let max_message_size = self.config.amqp.max_message_size + FRAMING;
        let Config { amqp, mqtt, stomp, stream, .. } = &self.config;
        let websocket = |dialect, path: &String| Some(WebSocket { path: path.clone(), dialect, max_message_size });
        let (proxy_protocol, websocket) = match socket.protocol.plugin() {
            Some(ListenerPlugin::Mqtt) => (mqtt.proxy_protocol, None),
            Some(ListenerPlugin::WebMqtt) => (mqtt.ws_proxy_protocol, websocket(Dialect::Mqtt, &mqtt.ws_path)),
            Some(ListenerPlugin::Stomp) => (stomp.proxy_protocol, None),
            Some(ListenerPlugin::WebStomp) => (stomp.ws_proxy_protocol, websocket(Dialect::Stomp, &stomp.ws_path)),
            Some(ListenerPlugin::Stream) => (stream.proxy_protocol, None),
            _ => (amqp.proxy_protocol, None),
        };
        let settings = transport::Settings {
            proxy_protocol,
            tls: self.tls.clone().filter(|_| socket.protocol.is_tls()),
            websocket,
            handshake_timeout: self.config.amqp.handshake_timeout,
            sockets: self.sockets.clone(),
            intake: self.intake.clone(),
        };
        let task = protocols.listen(socket.listener, socket.protocol, settings, stop.clone());
        self.servers.spawn(announced.plugin, stop, task);
        Some(announced)
    }

    /// Adds a listener to the running app.
    pub fn open(&mut self, socket: Socket) {
        let listener = self.spawn(socket);
        self.change_listeners(|all| all.iter_mut().for_each(|all| all.extend(listener)));
    }

    /// Closes these plugins' listeners, and returns once their clients have gone.
    pub async fn close(&mut self, plugins: &[ListenerPlugin]) {
        self.change_listeners(|all| all.iter_mut().for_each(|all| all.retain(|one| !one.is_of(plugins))));
        self.servers.split_off(plugins).stop().await;
    }

    /// Closes the listeners, and returns once every client has gone.
    pub async fn disconnect_clients(&mut self) {
        self.change_listeners(|all| *all = None);
        *self.intake.lock() = transport::Intake::Open;
        self.broker.suspend();
        std::mem::take(&mut self.servers).stop().await;
        (self.protocols, self.forming) = (None, None);
        if let Some(cluster) = &self.cluster {
            cluster.stop().await;
        }
    }

    pub async fn start(&mut self) -> anyhow::Result<()> {
        if !self.is_started() {
            if let Some(before) = &self.listed_at_stop {
                plugins::follow_file(&mut self.config, before)?;
            }
            self.begin().await?;
        }
        tokio::select! { biased; () = self.peers_found() => {}, () = self.start_is_overdue() => {} }
        if self.forming.as_ref().is_some_and(|forming| forming.done.is_cancelled()) {
            return self.finish_start().await;
        }
        match self.cluster.as_ref().and_then(|cluster| cluster.waiting()) {
            Some(reason) => anyhow::bail!("the app will start by itself, but is waiting for its peers: {reason}"),
            None => Ok(()),
        }
    }

    async fn begin(&mut self) -> anyhow::Result<()> {
        if let Some(sockets) = self.prepare().await? {
            self.broker.resume();
            self.serve(sockets);
            tracing::info!("the app has started");
        }
        Ok(())
    }

    pub async fn stop(&mut self) -> anyhow::Result<()> {
        if self.is_started() {
            self.listed_at_stop = plugins::listed(&self.config).ok();
            self.disconnect_clients().await;
            self.broker.drop_transient()?;
            tracing::info!("the app has stopped");
        }
        Ok(())
    }

    /// Resolves when the node has lost its place in its cluster.
    pub async fn expelled(&self) {
        match &self.cluster {
            Some(cluster) => cluster.expelled().await,
            None => std::future::pending().await,
        }
    }

    pub async fn reset(&self) -> anyhow::Result<()> {
        match &self.cluster {
            Some(cluster) => cluster.reset().await?,
            None => self
                .broker
                .synced(self.broker.apply(Change::Reset).await?.position)
                .await
                .context("cannot store the reset")?,
        }
        tracing::warn!("the node has been reset: every definition and message is gone");
        Ok(())
    }
}

fn client_descriptors() -> usize {
    let files = getrlimit(Resource::Nofile).current.map_or(u32::MAX.into(), |files| files.min(u32::MAX.into()));
    files.saturating_sub(OWN_DESCRIPTORS + journal::segment_descriptors() as u64).max(1) as usize
}
