//! The HTTP and metrics listeners. They outlast `stop_app`, so that a remote `start_app` can follow it.

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::app::App;
use super::servers::Servers;
use super::socket::Socket;
use crate::admin::{self, Api, Listener, ListenerPlugin, Paths, Site};

pub struct Web {
    pub api: Arc<Api>,
    pub servers: Servers,
    pub listeners: watch::Sender<Vec<Listener>>,
    /// The node's.
    pub stop: CancellationToken,
}

impl Web {
    pub fn open(&mut self, socket: Socket, app: &App) {
        self.listeners.send_modify(|all| all.push(socket.announce()));
        self.serve(socket, app);
    }

    /// For a listener that has been announced.
    pub fn serve(&mut self, Socket { listener, protocol, .. }: Socket, app: &App) {
        let (http, plugin, stop) = (&app.config.http, protocol.plugin(), self.stop.child_token());
        let site = if plugin == Some(ListenerPlugin::Management) { Site::Management } else { Site::Metrics };
        let paths = match site {
            Site::Management => Paths { prefix: http.path_prefix.clone(), ..Paths::default() },
            Site::Metrics => Paths { per_object: app.config.metrics.per_object, ..Paths::default() },
        };
        let settings = admin::Settings {
            paths,
            tls: app.tls.clone().filter(|_| protocol.is_tls()),
            timeout: http.timeout,
            connection_max: http.connection_max.unwrap_or(usize::MAX),
            sockets: app.sockets.clone(),
        };
        self.servers.spawn(plugin, stop.clone(), admin::listen(listener, site, self.api.clone(), settings, stop));
    }

    /// It does not wait for their requests, one of which may be waiting for this.
    pub async fn close(&mut self, plugins: &[ListenerPlugin]) {
        self.listeners.send_modify(|all| all.retain(|listener| !listener.is_of(plugins)));
        self.servers.split_off(plugins).abandon().await;
    }
}
