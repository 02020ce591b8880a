//! The plugins that have listeners. The settings say where each listens. Whether it does is up to the operator's last
//! `leveretctl plugins enable` or `disable`, and without one, to whether the settings give it an address.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Context;

use super::socket::{Protocol, Socket};
use crate::admin::ListenerPlugin;
use crate::broker::{Broker, SWITCHES_KEY};
use crate::config::{Config, Http, Metrics, Mqtt, Stomp};

/// The plugins that stop with the app, and those that outlast it.
pub const OF_APP: [ListenerPlugin; 4] =
    [ListenerPlugin::Mqtt, ListenerPlugin::WebMqtt, ListenerPlugin::Stomp, ListenerPlugin::WebStomp];
pub const OF_PROCESS: [ListenerPlugin; 2] = [ListenerPlugin::Management, ListenerPlugin::Prometheus];

/// Where the settings put a plugin.
pub struct Addresses {
    plain: (Protocol, Option<SocketAddr>),
    tls: (Protocol, Option<SocketAddr>),
    usual_port: u16,
    /// The flag for the plain address, if that is only a default.
    unset_flag: Option<&'static str>,
}

impl Addresses {
    pub fn of(plugin: ListenerPlugin, Config { mqtt, stomp, http, metrics, .. }: &Config) -> Self {
        use Protocol as P;
        let (plain, tls, usual_port) = match plugin {
            ListenerPlugin::Management => ((P::Http, http.listen), (P::Https, http.tls_listen), Http::PORT),
            ListenerPlugin::Prometheus => {
                ((P::Metrics, metrics.listen), (P::MetricsTls, metrics.tls_listen), Metrics::PORT)
            }
            ListenerPlugin::Mqtt => ((P::Mqtt, mqtt.listen), (P::Mqtts, mqtt.tls_listen), Mqtt::PORT),
            ListenerPlugin::WebMqtt => ((P::WebMqtt, mqtt.ws_listen), (P::WebMqtts, mqtt.wss_listen), Mqtt::WS_PORT),
            ListenerPlugin::Stomp => ((P::Stomp, stomp.listen), (P::Stomps, stomp.tls_listen), Stomp::PORT),
            ListenerPlugin::WebStomp => {
                ((P::WebStomp, stomp.ws_listen), (P::WebStomps, stomp.wss_listen), Stomp::WS_PORT)
            }
        };
        let unset_flag = match plugin {
            ListenerPlugin::Management if !http.listen_is_chosen => Some("--http-listen"),
            ListenerPlugin::Prometheus if !metrics.listen_is_chosen => Some("--metrics-listen"),
            _ => None,
        };
        Self { plain, tls, usual_port, unset_flag }
    }

    fn is_given(&self) -> bool {
        self.plain.1.or(self.tls.1).is_some()
    }

    /// For a plugin that is on.
    pub fn bind(&self) -> impl Iterator<Item = (Protocol, anyhow::Result<Socket>)> {
        let usual = (!self.is_given()).then_some((Ipv4Addr::LOCALHOST, self.usual_port).into());
        let wanted = [(self.plain.0, self.plain.1.or(usual)), self.tls].into_iter();
        wanted.filter_map(|(protocol, address)| Some((protocol, Socket::bind(protocol, address?))))
    }
}

/// Which plugins the operator has enabled or disabled.
pub fn switches(broker: &Broker) -> anyhow::Result<BTreeMap<ListenerPlugin, bool>> {
    Ok(broker.metadata(SWITCHES_KEY).context("cannot read which plugins are enabled")?.unwrap_or_default())
}

/// Binds those of these plugins that are on, at a start.
pub fn bind(plugins: &[ListenerPlugin], config: &Config, broker: &Broker) -> anyhow::Result<Vec<Socket>> {
    let (switches, mut sockets) = (switches(broker)?, Vec::new());
    for &plugin in plugins {
        let (addresses, name) = (Addresses::of(plugin, config), plugin.name());
        let on = switches.get(&plugin).copied().unwrap_or(addresses.is_given());
        if on != addresses.is_given() {
            let (state, verb) = if on { ("on", "enable") } else { ("off", "disable") };
            tracing::warn!("{name} is {state}, since `leveretctl plugins {verb}` wins over flags and settings");
        }
        for (protocol, bound) in on.then(|| addresses.bind()).into_iter().flatten() {
            match (bound, addresses.unset_flag.filter(|_| !protocol.is_tls())) {
                // A second node on the machine, which was given only an AMQP port.
                (Err(error), Some(flag)) => tracing::warn!("{error:#}. Running without it; choose a port with {flag}"),
                // Only a node that runs can be told to disable it.
                (Err(error), None) if !addresses.is_given() => tracing::warn!("{error:#}. Running without it"),
                (bound, _) => sockets.push(bound?),
            }
        }
    }
    Ok(sockets)
}
