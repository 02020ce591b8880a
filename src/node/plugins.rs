//! The plugins that have listeners. The settings say where each listens. Whether it does is up to the operator's last
//! `leveretctl plugins enable` or `disable`, and without one, to the settings' list of plugins or else to whether they
//! give it an address. `rabbitmq-server` keeps the operator's word in `enabled_plugins`, which that list comes from.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Context;

use super::socket::{Protocol, Socket};
use crate::admin::ListenerPlugin;
use crate::broker::{Broker, SWITCHES_KEY};
use crate::config::{Config, Http, Metrics, Mqtt, Stomp, Stream};
use crate::flavor::enabled_plugins;

/// The plugins that stop with the app, and those that outlast it.
pub const OF_APP: [ListenerPlugin; 5] = [
    ListenerPlugin::Mqtt,
    ListenerPlugin::WebMqtt,
    ListenerPlugin::Stomp,
    ListenerPlugin::WebStomp,
    ListenerPlugin::Stream,
];
pub const OF_PROCESS: [ListenerPlugin; 2] = [ListenerPlugin::Management, ListenerPlugin::Prometheus];

/// Where the settings put a plugin.
pub struct Addresses<'a> {
    plain: (Protocol, &'a [SocketAddr]),
    tls: (Protocol, &'a [SocketAddr]),
    usual_port: u16,
    /// The flag for the plain address, if that is only a default.
    unset_flag: Option<&'static str>,
}

impl<'a> Addresses<'a> {
    pub fn of(plugin: ListenerPlugin, Config { mqtt, stomp, stream, http, metrics, .. }: &'a Config) -> Self {
        use Protocol as P;
        let (plain, tls, usual_port) = match plugin {
            ListenerPlugin::Management => ((P::Http, &http.listen), (P::Https, &http.tls_listen), Http::PORT),
            ListenerPlugin::Prometheus => {
                ((P::Metrics, &metrics.listen), (P::MetricsTls, &metrics.tls_listen), Metrics::PORT)
            }
            ListenerPlugin::Mqtt => ((P::Mqtt, &mqtt.listen), (P::Mqtts, &mqtt.tls_listen), Mqtt::PORT),
            ListenerPlugin::WebMqtt => ((P::WebMqtt, &mqtt.ws_listen), (P::WebMqtts, &mqtt.wss_listen), Mqtt::WS_PORT),
            ListenerPlugin::Stomp => ((P::Stomp, &stomp.listen), (P::Stomps, &stomp.tls_listen), Stomp::PORT),
            ListenerPlugin::WebStomp => {
                ((P::WebStomp, &stomp.ws_listen), (P::WebStomps, &stomp.wss_listen), Stomp::WS_PORT)
            }
            ListenerPlugin::Stream => ((P::Stream, &stream.listen), (P::StreamTls, &stream.tls_listen), Stream::PORT),
        };
        let unset_flag = match plugin {
            ListenerPlugin::Management if !http.listen_is_chosen => Some("--http-listen"),
            ListenerPlugin::Prometheus if !metrics.listen_is_chosen => Some("--metrics-listen"),
            _ => None,
        };
        Self { plain: (plain.0, plain.1), tls: (tls.0, tls.1), usual_port, unset_flag }
    }

    fn is_given(&self) -> bool {
        !self.plain.1.is_empty() || !self.tls.1.is_empty()
    }

    /// For a plugin that is on.
    pub fn bind(&self) -> impl Iterator<Item = (Protocol, anyhow::Result<Socket>)> {
        let usual = (!self.is_given()).then_some((self.plain.0, (Ipv4Addr::LOCALHOST, self.usual_port).into()));
        let given =
            [self.plain, self.tls].into_iter().flat_map(|(protocol, all)| all.iter().map(move |&one| (protocol, one)));
        given.chain(usual).map(|(protocol, address)| (protocol, Socket::bind(protocol, address)))
    }
}

/// Which plugins the operator has enabled or disabled.
pub fn switches(broker: &Broker) -> anyhow::Result<BTreeMap<ListenerPlugin, bool>> {
    Ok(broker.metadata(SWITCHES_KEY).context("cannot read which plugins are enabled")?.unwrap_or_default())
}

/// Those of the app's plugins that `enabled_plugins` names, if the node has that file.
pub fn listed(config: &Config) -> anyhow::Result<Vec<ListenerPlugin>> {
    let names = config.enabled_plugins_file.as_deref().map(enabled_plugins::read).transpose()?.unwrap_or_default();
    let is_listed = |plugin: &ListenerPlugin| names.iter().any(|name| enabled_plugins::brings(name, plugin.name()));
    Ok(OF_APP.into_iter().filter(is_listed).collect())
}

/// For `start_app`: follows the changes that `enabled_plugins` has had since it listed the plugins `before`.
pub fn follow_file(config: &mut Config, before: &[ListenerPlugin]) -> anyhow::Result<()> {
    let now = listed(config)?;
    for plugin in OF_APP.into_iter().filter(|plugin| now.contains(plugin) != before.contains(plugin)) {
        set_listed(config, plugin, now.contains(&plugin));
    }
    Ok(())
}

pub fn set_listed(config: &mut Config, plugin: ListenerPlugin, on: bool) {
    let listed = config.plugins.get_or_insert_default();
    listed.retain(|name| name != plugin.name());
    listed.extend(on.then(|| plugin.name().into()));
}

/// Binds those of these plugins that are on, at a start.
pub fn bind(plugins: &[ListenerPlugin], config: &Config, broker: &Broker) -> anyhow::Result<Vec<Socket>> {
    let (switches, mut sockets) = (switches(broker)?, Vec::new());
    for &plugin in plugins {
        let (addresses, name) = (Addresses::of(plugin, config), plugin.name());
        let is_set =
            config.plugins.as_ref().map_or(addresses.is_given(), |listed| listed.iter().any(|one| one == name));
        let on = switches.get(&plugin).copied().filter(|_| config.enabled_plugins_file.is_none()).unwrap_or(is_set);
        if on != is_set {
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
