//! Where each protocol listens. A port without an address means all addresses.

use std::collections::BTreeSet;

use toml::Value;

use super::entry::{Entries, Entry};
use super::output::Output;
use super::{tls, variables};
use crate::config::{Amqp, Error, Http, Metrics, Mqtt, Note, Stomp, Stream};
use crate::flavor::Environment;

/// It takes IPv4 too.
pub const EVERYWHERE: &str = "::";

/// What has a plain listener and one with TLS.
struct Service {
    plugin: Option<&'static str>,
    /// What RabbitMQ's keys start with.
    prefix: &'static str,
    plain: &'static str,
    tls: &'static str,
    port: u16,
    /// For one that speaks HTTP, the usual port with TLS. Such a one has a certificate of its own.
    https_port: Option<u16>,
}

const fn messaging(plugin: Option<&'static str>, prefix: &'static str, keys: [&'static str; 2], port: u16) -> Service {
    Service { plugin, prefix, plain: keys[0], tls: keys[1], port, https_port: None }
}

const fn web(plugin: &'static str, keys: [&'static str; 2], port: u16, https_port: u16) -> Service {
    Service { https_port: Some(https_port), ..messaging(Some(plugin), plugin, keys, port) }
}

const SERVICES: [Service; 8] = [
    messaging(None, "listeners", ["amqp.listen", "amqp.tls_listen"], Amqp::PORT),
    messaging(Some("mqtt"), "mqtt.listeners", ["mqtt.listen", "mqtt.tls_listen"], Mqtt::PORT),
    messaging(Some("stomp"), "stomp.listeners", ["stomp.listen", "stomp.tls_listen"], Stomp::PORT),
    messaging(Some("stream"), "stream.listeners", ["stream.listen", "stream.tls_listen"], Stream::PORT),
    web("management", ["http.listen", "http.tls_listen"], Http::PORT, 15671),
    web("prometheus", ["metrics.listen", "metrics.tls_listen"], Metrics::PORT, 15691),
    web("web_mqtt", ["mqtt.ws_listen", "mqtt.wss_listen"], Mqtt::WS_PORT, 15676),
    web("web_stomp", ["stomp.ws_listen", "stomp.wss_listen"], Stomp::WS_PORT, 15673),
];

/// The addresses that some keys give, and one of those keys to blame.
type Given<'a> = Option<(&'a Entry, Vec<String>)>;

/// `plugins` are the enabled ones, if there is a list. Those that are left without a listener are taken out.
pub fn translate(
    entries: &Entries,
    environment: Option<&Environment>,
    mut plugins: Option<&mut BTreeSet<&'static str>>,
    out: &mut Output,
) -> Result<(), Error> {
    let (mut messaging_tls, mut web_tls) = (None, Vec::new());
    for service in &SERVICES {
        let is_off = service.plugin.zip(plugins.as_deref()).is_some_and(|(plugin, enabled)| !enabled.contains(plugin));
        let (plain, secure, options) = match service.https_port {
            Some(https_port) => service.sites(entries, https_port)?,
            None => (service.listed(entries, "tcp")?, service.listed(entries, "ssl")?, "ssl_options".into()),
        };
        let secure = secure.filter(|(_, addresses)| !addresses.is_empty());
        if let Some(environment) = environment.filter(|_| service.plugin.is_none() && plain.is_some())
            && environment.get("NODE_IP_ADDRESS").is_some()
        {
            out.notes.push(Note::warning("RABBITMQ_NODE_IP_ADDRESS has no effect, since listeners.tcp is set".into()));
        }
        match (&plain, environment) {
            (Some((entry, addresses)), _) => out.set(entry, service.plain, setting(addresses))?,
            // Only this one gives up its plain port for one with TLS.
            (None, _) if secure.is_some() && service.plugin == Some("management") => out.put(service.plain, "off"),
            (None, Some(environment)) if service.plugin.is_none() => usual_amqp(environment, out)?,
            (None, Some(_)) => out.put(service.plain, address(EVERYWHERE, service.port)),
            (None, None) => {}
        }
        match secure {
            // Its certificate may not be there.
            Some((entry, _)) if is_off => out.note_meaningless(entry),
            Some((entry, addresses)) => {
                out.set(entry, service.tls, setting(&addresses))?;
                let is_given = |key: &str| entries.peek(&format!("{options}.{key}")).is_some();
                if service.https_port.is_some() && ["certfile", "verify", "versions.1"].into_iter().any(is_given) {
                    web_tls.push((entry, options));
                } else {
                    messaging_tls = Some(entry);
                }
            }
            None if plain.as_ref().is_some_and(|(_, addresses)| addresses.is_empty()) => {
                plugins.iter_mut().for_each(|enabled| enabled.retain(|&plugin| Some(plugin) != service.plugin));
            }
            None => {}
        }
    }
    tls::translate(entries, messaging_tls, &web_tls, out)
}

impl Service {
    /// `listeners.tcp = none`, or any number of `listeners.tcp.NAME = [HOST:]PORT`.
    fn listed<'a>(&self, entries: &'a Entries, kind: &str) -> Result<Given<'a>, Error> {
        let key = format!("{}.{kind}", self.prefix);
        let all = entries.take_within(&key);
        let mut addresses = Vec::new();
        for &entry in &all {
            if entry.key == key {
                return entry.choice(&[("none", ())]).map(|()| Some((entry, Vec::new())));
            }
            let (host, port) = entry.value.rsplit_once(':').unwrap_or((EVERYWHERE, &entry.value));
            let address = address(host, port.parse().map_err(|_| entry.error("expected PORT or ADDRESS:PORT"))?);
            Output::default().set(entry, self.plain, address.as_str())?;
            addresses.push(address);
        }
        Ok(all.last().map(|&entry| (entry, addresses)))
    }

    /// The plain site, the one with TLS, and what the latter's options start with.
    fn sites<'a>(&self, entries: &'a Entries, https_port: u16) -> Result<(Given<'a>, Given<'a>, String), Error> {
        let prefix = self.prefix;
        let mut plain = site(entries, &format!("{prefix}.tcp"), self.port)?;
        let mut secure = site(entries, &format!("{prefix}.ssl"), https_port)?;
        let mut options = format!("{prefix}.ssl");
        if secure.is_none() {
            secure = entries
                .peek(&format!("{options}.certfile"))
                .map(|entry| (entry, vec![address(EVERYWHERE, https_port)]));
        }
        // Older spellings: `management.listener.port` and `web_stomp.port`.
        let older = if prefix == "management" { "management.listener" } else { prefix };
        let older_tls = entries.take(&format!("{older}.ssl")).filter(|entry| !entry.is("false"));
        let older_site = site(entries, older, self.port)?;
        if let Some(flag) = older_tls {
            flag.flag()?;
            if secure.is_some() {
                return Err(flag.error(format_args!("give either this or {prefix}.ssl.*")));
            }
            secure = older_site.or(Some((flag, vec![address(EVERYWHERE, self.port)])));
            options = format!("{older}.ssl_opts");
        } else if let Some((entry, addresses)) = older_site {
            plain.get_or_insert((entry, Vec::new())).1.extend(addresses);
        }
        Ok((plain, secure, options))
    }
}

/// `PREFIX.ip` and `PREFIX.port`, or `PREFIX.listener = none`.
fn site<'a>(entries: &'a Entries, prefix: &str, usual_port: u16) -> Result<Given<'a>, Error> {
    let [ip, port, whole] = ["ip", "port", "listener"].map(|key| entries.take(&format!("{prefix}.{key}")));
    let host = ip.map_or(EVERYWHERE, |ip| &ip.value);
    if let Some(whole) = whole {
        let (host, port) = whole.value.rsplit_once(':').unwrap_or((host, &whole.value));
        return match port.parse() {
            Ok(port) => Ok(Some((whole, vec![address(host, port)]))),
            Err(_) => whole.choice(&[("none", ())]).map(|()| Some((whole, Vec::new()))),
        };
    }
    let number = port.map_or(Ok(usual_port), port_of)?;
    Ok(ip.or(port).map(|entry| (entry, vec![address(host, number)])))
}

fn usual_amqp(environment: &Environment, out: &mut Output) -> Result<(), Error> {
    let port = node_port(environment)?;
    match variables::entry(environment, "NODE_IP_ADDRESS", "the address").filter(|ip| !ip.is("auto")) {
        Some(ip) => out.set(&ip, "amqp.listen", address(&ip.value, port))?,
        None => out.put("amqp.listen", address(EVERYWHERE, port)),
    }
    Ok(())
}

pub fn node_port(environment: &Environment) -> Result<u16, Error> {
    // Kubernetes sets it to a URL if there is a service named rabbitmq-node.
    let given = variables::entry(environment, "NODE_PORT", "the port").filter(|port| !port.value.contains("://"));
    given.as_ref().map_or(Ok(Amqp::PORT), port_of)
}

pub fn port_of(entry: &Entry) -> Result<u16, Error> {
    entry.parse("a port from 0 to 65535")
}

pub fn address(host: &str, port: u16) -> String {
    let host = host.trim_matches(['[', ']', '"']);
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

fn setting(addresses: &[String]) -> Value {
    match addresses {
        [] => "off".into(),
        [one] => one.as_str().into(),
        several => several.to_vec().into(),
    }
}
