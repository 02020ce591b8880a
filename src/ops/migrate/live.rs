//! A move with no stop. Until it is finished, each vhost has an upstream that federates the source's queues.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::api::text;
use super::origin::Origin;
use super::row::{Kind, Row};
use crate::broker::{Broker, Change, Definition, Key, ParameterSpec};
use crate::ops::federation::QUEUES;
use crate::ops::shovel::Uri;

const UPSTREAM: &str = "migration";
/// For how long the source may go on listing links that have been removed.
const UNLINK_TIMEOUT: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(200);

fn key(vhost: &str) -> Key {
    Key::Upstream { vhost: vhost.into(), is_set: false, name: UPSTREAM.into() }
}

/// A stream is copied at the end, and an auto-delete queue would go with its link.
pub fn is_federated(row: &Row) -> bool {
    matches!(row.kind, Kind::Queue | Kind::SingleActive) && !row.name.starts_with("amq.")
}

/// One for each vhost that has queues to federate. They are not named by policies, which would outrank the queues' own.
pub fn upstreams(origin: &Origin, rows: &[Row]) -> Vec<Definition> {
    let mut queues = BTreeMap::<_, Vec<_>>::new();
    rows.iter().filter(|row| is_federated(row)).for_each(|row| queues.entry(&row.vhost).or_default().push(&row.name));
    let upstream = |(vhost, names): (&String, _)| {
        let uri = Uri { vhost: vhost.clone(), ..origin.uri.clone() }.in_full();
        let value = json!({"uri": uri, "trust-user-id": true, "reconnect-delay": 1, QUEUES: names});
        let spec = ParameterSpec { name: UPSTREAM.into(), value, user: None, restarts: 0 };
        Definition::Upstream { vhost: vhost.clone(), is_set: false, spec }
    };
    queues.into_iter().map(upstream).collect()
}

async fn apply(broker: &Arc<Broker>, change: Change) -> Result<()> {
    Ok(broker.synced(broker.apply(change).await?.position).await?)
}

pub async fn link(broker: &Arc<Broker>, upstreams: Vec<Definition>) -> Result<()> {
    for upstream in upstreams {
        apply(broker, Change::Declare(upstream)).await?;
    }
    Ok(())
}

/// The upstreams that an earlier run has left in the chosen vhosts.
pub fn linked(broker: &Broker, origin: &Origin) -> Vec<Definition> {
    let is_own = |one: &Definition| matches!(one, Definition::Upstream { spec, .. } if spec.value[QUEUES].is_array());
    origin.vhosts().iter().filter_map(|vhost| broker.definition(&key(vhost))).filter(is_own).collect()
}

/// Returns once the source no longer lists their links, so that they hold none of its messages.
pub async fn unlink(broker: &Arc<Broker>, origin: &Origin, upstreams: &[Definition]) -> Result<()> {
    for key in upstreams.iter().filter_map(Definition::key) {
        apply(broker, Change::Remove(key)).await?;
    }
    let deadline = Instant::now() + UNLINK_TIMEOUT;
    while !upstreams.is_empty() && connections(origin).await?.iter().any(is_link) && Instant::now() < deadline {
        sleep(POLL).await;
    }
    Ok(())
}

fn name(connection: &Value) -> &str {
    connection["client_properties"]["connection_name"].as_str().unwrap_or_default()
}

fn is_link(connection: &Value) -> bool {
    name(connection) == format!("Federation link (upstream: {UPSTREAM})")
}

async fn connections(origin: &Origin) -> Result<Vec<Value>> {
    let route = "connections?columns=vhost,user,peer_host,peer_port,protocol,client_properties.connection_name";
    let mut all: Vec<Value> = origin.api.get(route).await?;
    all.retain(|connection| origin.has_chosen(&text(connection, "vhost")));
    Ok(all)
}

/// Who is still connected to the source, but for the links and the migration that has that name.
pub async fn clients(origin: &Origin, own_name: &str) -> Result<Value> {
    let describe = |one: &Value| {
        let address = format!("{}:{}", text(one, "peer_host"), one["peer_port"]);
        json!({"vhost": one["vhost"], "user": one["user"], "address": address, "protocol": one["protocol"], "name": name(one)})
    };
    Ok(connections(origin).await?.iter().filter(|one| !is_link(one) && name(one) != own_name).map(describe).collect())
}
