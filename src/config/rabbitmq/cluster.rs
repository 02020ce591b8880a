//! The port for other nodes, and `cluster_formation.*`.

use super::entry::{Entries, Entry};
use super::listeners::{EVERYWHERE, address, node_port, port_of};
use super::output::Output;
use super::variables;
use crate::config::{Amqp, Error};
use crate::flavor::Environment;

/// The usual port for other nodes is this far above AMQP's.
const PORT_OFFSET: u16 = 20_000;
const USUAL_PORT: u16 = Amqp::PORT + PORT_OFFSET;

pub fn translate(entries: &Entries, environment: Option<&Environment>, out: &mut Output) -> Result<(), Error> {
    let (interface, given_port) =
        (entries.take("distribution.listener.interface"), entries.take("distribution.listener.port_range.min"));
    let port = port(given_port, environment)?;
    let own_name = environment.map(Environment::node_name);
    // The others are taken to have the same port.
    let with_port =
        |peer: &str| if port == USUAL_PORT || peer.contains(':') { peer.into() } else { format!("{peer}:{port}") };

    let size = entries.take("cluster_formation.target_cluster_size_hint");
    if let Some(size) = size {
        out.set(size, "cluster.target_size", size.number()?)?;
    }
    let backend = entries.take("cluster_formation.peer_discovery_backend");
    let peers = match backend.map(|backend| (backend, backend.value.trim_start_matches("rabbit_peer_discovery_"))) {
        None | Some((_, "classic_config" | "classic" | "config")) => listed_nodes(entries)?,
        Some((backend, "k8s" | "kubernetes")) => vec![seed_node(entries, backend, own_name)?],
        Some((backend, "dns")) => {
            let name = entries.take("cluster_formation.dns.hostname");
            let name = name.ok_or_else(|| backend.error("it needs cluster_formation.dns.hostname"))?;
            size.ok_or_else(|| {
                backend.error("it needs cluster_formation.target_cluster_size_hint, the number of nodes")
            })?;
            out.set(name, "cluster.dns", with_port(&name.value))?;
            Vec::new()
        }
        Some((backend, _)) => return Err(backend.error("only classic_config, dns and k8s are supported")),
    };
    let forms = !peers.is_empty() || out.get("cluster.dns").is_some();
    if !peers.is_empty() {
        out.put("cluster.peers", Vec::from_iter(peers.iter().map(|peer| with_port(peer))));
    }
    if let Some(kind) = entries.take("cluster_formation.node_type")
        && kind.choice(&[("disc", false), ("disk", false), ("ram", true)])?
        && forms
    {
        out.put("cluster.ram", true);
    }
    match interface {
        Some(interface) => out.set(interface, "cluster.listen", address(&interface.value, port))?,
        None if forms || given_port.is_some() || environment.is_some() => {
            out.put("cluster.listen", address(EVERYWHERE, port));
        }
        None => {}
    }
    Ok(())
}

fn port(given: Option<&Entry>, environment: Option<&Environment>) -> Result<u16, Error> {
    let variable = environment.and_then(|environment| variables::entry(environment, "DIST_PORT", "the port"));
    if let Some(entry) = given.or(variable.as_ref()) {
        return port_of(entry);
    }
    match environment.map_or(Ok(Amqp::PORT), node_port)? {
        0 => Ok(0),
        amqp => amqp
            .checked_add(PORT_OFFSET)
            .ok_or(Error::Wrong("RABBITMQ_NODE_PORT is so high that RABBITMQ_DIST_PORT must be set too".into())),
    }
}

fn listed_nodes(entries: &Entries) -> Result<Vec<String>, Error> {
    let name = |entry: &Entry| match entry.value.contains('@') {
        true => Ok(entry.value.clone()),
        false => Err(entry.error("expected NAME@HOST")),
    };
    entries.take_within("cluster_formation.classic_config.nodes").into_iter().map(name).collect()
}

/// As in RabbitMQ since 4.1, all pods of a StatefulSet join its first.
fn seed_node(entries: &Entries, backend: &Entry, own_name: Option<&str>) -> Result<String, Error> {
    let first = entries.take("cluster_formation.k8s.ordinal_start").map_or(Ok(0), Entry::number)?;
    if let Some(seed) = entries.take("cluster_formation.k8s.seed_node") {
        return Ok(seed.value.clone());
    }
    let seed = own_name.and_then(|name| {
        let (name, host) = name.split_once('@')?;
        let (pod, domain) = host.split_at(host.find('.').unwrap_or(host.len()));
        let (set, _) = pod.rsplit_once('-').filter(|(_, ordinal)| ordinal.parse::<u32>().is_ok())?;
        Some(format!("{name}@{set}-{first}{domain}"))
    });
    seed.ok_or_else(|| {
        backend.error("it needs a node's name such as rabbit@mq-1.mq, or cluster_formation.k8s.seed_node")
    })
}
