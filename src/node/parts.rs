//! The optional parts. The settings say where each listens. Whether it does is up to the operator's last
//! `leveretctl plugins enable` or `disable`, and without one, to whether the settings give it an address.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Context;

use super::app::App;
use super::http::Web;
use super::socket::{Protocol, Socket};
use crate::admin::Part;
use crate::broker::{Broker, MetadataWrite, SWITCHES_KEY};
use crate::config::{Config, Http, Metrics, Mqtt, Stomp};

/// Those that stop with the app, and those that outlast it.
pub const OF_APP: [Part; 4] = [Part::Mqtt, Part::WebMqtt, Part::Stomp, Part::WebStomp];
pub const OF_PROCESS: [Part; 2] = [Part::Management, Part::Prometheus];

/// Where the settings put a part.
struct Place {
    plain: (Protocol, Option<SocketAddr>),
    tls: (Protocol, Option<SocketAddr>),
    usual_port: u16,
    /// The flag for the plain address, if that is only a default.
    unset_flag: Option<&'static str>,
}

impl Place {
    fn of(part: Part, Config { mqtt, stomp, http, metrics, .. }: &Config) -> Self {
        use Protocol as P;
        let (plain, tls, usual_port) = match part {
            Part::Management => ((P::Http, http.listen), (P::Https, http.tls_listen), Http::PORT),
            Part::Prometheus => ((P::Metrics, metrics.listen), (P::MetricsTls, metrics.tls_listen), Metrics::PORT),
            Part::Mqtt => ((P::Mqtt, mqtt.listen), (P::Mqtts, mqtt.tls_listen), Mqtt::PORT),
            Part::WebMqtt => ((P::WebMqtt, mqtt.ws_listen), (P::WebMqtts, mqtt.wss_listen), Mqtt::WS_PORT),
            Part::Stomp => ((P::Stomp, stomp.listen), (P::Stomps, stomp.tls_listen), Stomp::PORT),
            Part::WebStomp => ((P::WebStomp, stomp.ws_listen), (P::WebStomps, stomp.wss_listen), Stomp::WS_PORT),
        };
        let unset_flag = match part {
            Part::Management if !http.listen_is_chosen => Some("--http-listen"),
            Part::Prometheus if !metrics.listen_is_chosen => Some("--metrics-listen"),
            _ => None,
        };
        Self { plain, tls, usual_port, unset_flag }
    }

    fn is_given(&self) -> bool {
        self.plain.1.or(self.tls.1).is_some()
    }

    /// For a part that is on.
    fn bind(&self) -> impl Iterator<Item = (Protocol, anyhow::Result<Socket>)> {
        let usual = (!self.is_given()).then_some((Ipv4Addr::LOCALHOST, self.usual_port).into());
        let wanted = [(self.plain.0, self.plain.1.or(usual)), self.tls].into_iter();
        wanted.filter_map(|(protocol, address)| Some((protocol, Socket::bind(protocol, address?))))
    }
}

fn switches(broker: &Broker) -> anyhow::Result<BTreeMap<Part, bool>> {
    Ok(broker.metadata(SWITCHES_KEY).context("cannot read which plugins are enabled")?.unwrap_or_default())
}

/// For a start.
pub fn bind(parts: &[Part], config: &Config, broker: &Broker) -> anyhow::Result<Vec<Socket>> {
    let (switches, mut sockets) = (switches(broker)?, Vec::new());
    for &part in parts {
        let (place, name) = (Place::of(part, config), part.name());
        let on = switches.get(&part).copied().unwrap_or(place.is_given());
        if on != place.is_given() {
            let (state, verb) = if on { ("on", "enable") } else { ("off", "disable") };
            tracing::warn!("{name} is {state}, since `leveretctl plugins {verb}` wins over flags and settings");
        }
        for (protocol, bound) in on.then(|| place.bind()).into_iter().flatten() {
            match (bound, place.unset_flag.filter(|_| !protocol.is_tls())) {
                // A second node on the machine, which was given only an AMQP port.
                (Err(error), Some(flag)) => tracing::warn!("{error:#}. Running without it; choose a port with {flag}"),
                // Only a node that runs can be told to disable it.
                (Err(error), None) if !place.is_given() => tracing::warn!("{error:#}. Running without it"),
                (bound, _) => sockets.push(bound?),
            }
        }
    }
    Ok(sockets)
}

/// Changes nothing unless it can open every listener. The app is running.
pub async fn switch(parts: &[Part], on: bool, app: &mut App, web: &mut Web) -> anyhow::Result<()> {
    let starting = parts.iter().filter(|&&part| on && !app.servers.has(part) && !web.servers.has(part));
    let bound = starting.flat_map(|&part| Vec::from_iter(Place::of(part, &app.config).bind()));
    let sockets = bound.map(|(_, socket)| socket).collect::<anyhow::Result<Vec<_>>>()?;

    let mut switches = switches(&app.broker)?;
    switches.extend(parts.iter().map(|&part| (part, on)));
    let position = app.broker.write_metadata([MetadataWrite::new(SWITCHES_KEY, &switches)]);
    app.broker.synced(position).await.context("cannot store which plugins are enabled")?;

    for part in parts {
        let state = if on { "enabled" } else { "disabled" };
        tracing::info!("{} is {state}, and stays so whatever flags and settings say", part.name());
    }
    for socket in sockets {
        match socket.protocol.part() {
            Some(part) if OF_PROCESS.contains(&part) => web.open(socket, app),
            _ => app.open(socket),
        }
    }
    if !on {
        web.close(parts).await;
        app.close(parts).await;
    }
    Ok(())
}
