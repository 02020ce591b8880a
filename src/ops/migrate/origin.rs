//! What the other broker's management API says: its definitions, its queues, and where it speaks AMQP.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::task::spawn_blocking;

use super::api::{Api, key, text};
use super::row::{Kind, Row};
use crate::broker::{ExchangeSpec, delay};
use crate::endpoint::{AUTHORITIES, Endpoint, Url};
use crate::ops::shovel::{Tls, Uri};
use crate::tls;

/// RabbitMQ's own for a quorum queue, which no likely number of interruptions uses up.
const USUAL_DELIVERY_LIMIT: i64 = 20;

/// A misspelt `dry_run` must not move anything.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    url: String,
    /// These two give way to the URL's.
    username: Option<String>,
    password: Option<String>,
    /// A shovel's URI, if AMQP is not on the URL's host at the port that the broker names.
    amqp_uri: Option<String>,
    ca_file: Option<PathBuf>,
    /// All, if it is empty.
    #[serde(default)]
    pub(super) vhosts: BTreeSet<String>,
    #[serde(default)]
    pub dry_run: bool,
    /// Whether a node in use is given the source's users, permissions, limits and shovels.
    #[serde(default)]
    pub with_access: bool,
    /// Whether to federate the queues, and move nothing yet.
    #[serde(default)]
    pub(super) live: bool,
    /// Whether to move the rest of such a migration, and remove its links.
    #[serde(default)]
    pub(super) finish: bool,
    /// The operator's word that retained MQTT messages may stay behind.
    #[serde(default)]
    ignore_retained: bool,
}

pub struct Origin {
    /// Of the chosen vhosts.
    pub definitions: Value,
    /// The name of the node that has answered, and of its cluster.
    pub node: String,
    pub cluster: String,
    pub is_leveret: bool,
    /// The same from each of its nodes. A leveret may have imported another cluster's id, so it goes by its name.
    pub(super) id: String,
    pub(super) api: Api,
    pub(super) uri: Uri,
    /// As they were at the start, until the migration takes them.
    pub(super) rows: Vec<Row>,
    pub(super) ignore_retained: bool,
    listeners: Vec<Value>,
    /// All, if it is empty.
    chosen: BTreeSet<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Overview {
    node: String,
    cluster_name: String,
    listeners: Vec<Value>,
}

impl Origin {
    pub async fn ask(order: &Order) -> Result<Self> {
        let url = Url::parse(&order.url).context("the source is not http://HOST[:PORT] or https://HOST[:PORT]")?;
        let user = url.user.as_ref().or(order.username.as_ref()).context("the source needs a username")?;
        let password = url.password.as_ref().or(order.password.as_ref()).context("the source needs a password")?;
        let given =
            order.amqp_uri.as_deref().map(Uri::parse).transpose().map_err(|why| anyhow!("the AMQP URI: {why}"))?;
        ensure!(url.secure || order.ca_file.is_none(), "a file of authorities is of use only with https://");
        let authorities = order.ca_file.clone().unwrap_or(AUTHORITIES.into());
        let trusted = url.secure.then(|| authorities.clone());
        let connector = spawn_blocking(|| trusted.map(|file| tls::connector(&file, None)).transpose()).await??;
        let api = Api(Endpoint::new(&url, (user, password), connector).map_err(anyhow::Error::msg)?);

        let overview: Overview = api.get("overview").await?;
        let mut definitions: Map<_, _> = api.get("definitions").await?;
        let is_leveret = definitions.get("product_name").is_some_and(|name| name == env!("CARGO_PKG_NAME"));
        let id = section(&definitions, "global_parameters").find(|one| one["name"] == "internal_cluster_id");
        let id = id.filter(|_| !is_leveret).map_or_else(|| overview.cluster_name.clone(), |id| text(id, "value"));
        choose(&mut definitions, &order.vhosts)?;
        let columns = "vhost,name,type,exclusive,effective_policy_definition";
        let listed = api.get(&format!("queues?columns={columns}")).await?;
        let rows = rows(&definitions, listed, &order.vhosts, is_leveret);

        let mut uri = given.map_or_else(|| overview.amqp(&url, authorities), Ok)?;
        uri.login.get_or_insert_with(|| (user.clone(), password.clone()));
        let (Overview { node, cluster_name: cluster, listeners }, chosen) = (overview, order.vhosts.clone());
        let (definitions, ignore_retained) = (definitions.into(), order.ignore_retained);
        Ok(Self { definitions, node, cluster, is_leveret, id, api, uri, rows, ignore_retained, listeners, chosen })
    }

    pub(super) fn has_chosen(&self, vhost: &str) -> bool {
        self.chosen.is_empty() || self.chosen.contains(vhost)
    }

    pub(super) fn vhosts(&self) -> Vec<String> {
        self.definitions["vhosts"].as_array().into_iter().flatten().map(|vhost| text(vhost, "name")).collect()
    }

    /// Those that listen for anything.
    pub(super) fn nodes(&self) -> BTreeSet<&str> {
        self.listeners.iter().filter_map(|listener| listener["node"].as_str()).collect()
    }

    /// Where the node that has answered speaks the stream protocol, with TLS if AMQP has that.
    pub(super) fn stream_address(&self) -> Option<(String, u16)> {
        let protocol = if self.uri.tls.is_some() { "stream/ssl" } else { "stream" };
        let own = self.listeners.iter().find(|one| one["protocol"] == protocol && one["node"] == *self.node)?;
        Some((self.uri.host.clone()?.0, own["port"].as_u64()?.try_into().ok()?))
    }

    /// Over any transport.
    pub(super) fn speaks(&self, protocol: &str) -> bool {
        self.listeners.iter().any(|listener| text(listener, "protocol").contains(protocol))
    }
}

impl Overview {
    /// A password that was kept secret from the API is not sent in the clear to AMQP.
    fn amqp(&self, url: &Url, authorities: PathBuf) -> Result<Uri> {
        let protocol = if url.secure { "amqp/ssl" } else { "amqp" };
        let own = self.listeners.iter().find(|one| one["protocol"] == protocol && one["node"] == *self.node);
        let port = own.and_then(|listener| listener["port"].as_u64()?.try_into().ok());
        let port = port.with_context(|| format!("the source names no listener for {protocol}; give its AMQP URI"))?;
        let tls = url.secure.then(|| Tls { authorities: Some(authorities), server_name: url.host.clone() });
        Ok(Uri { host: Some((url.host.clone(), port)), tls, ..Uri::default() })
    }
}

fn section<'a>(definitions: &'a Map<String, Value>, name: &str) -> impl Iterator<Item = &'a Value> {
    definitions.get(name).and_then(Value::as_array).into_iter().flatten()
}

/// Keeps what is in these vhosts, and the users who have permissions there.
fn choose(definitions: &mut Map<String, Value>, vhosts: &BTreeSet<String>) -> Result<()> {
    let known: BTreeSet<_> = section(definitions, "vhosts").map(|vhost| text(vhost, "name")).collect();
    if let Some(missing) = vhosts.difference(&known).next() {
        bail!("the source has no vhost '{missing}'");
    }
    let is_chosen = |entry: &Value| vhosts.contains(&text(entry, "vhost"));
    let grants = section(definitions, "permissions").chain(section(definitions, "topic_permissions"));
    let users: BTreeSet<_> = grants.filter(|grant| is_chosen(grant)).map(|grant| text(grant, "user")).collect();
    for (name, entries) in definitions.iter_mut().filter(|_| !vhosts.is_empty()) {
        entries.as_array_mut().into_iter().for_each(|entries| {
            entries.retain(|entry| match name.as_str() {
                "vhosts" => vhosts.contains(&text(entry, "name")),
                "users" => users.contains(&text(entry, "name")),
                "plugins" => true,
                _ => is_chosen(entry),
            })
        });
    }
    Ok(())
}

/// The vhost and name of the queue in which leveret would keep this exchange's delayed messages, if it has any.
pub fn delay_queue(exchange: &Value) -> Option<(String, String)> {
    let spec = ExchangeSpec { name: text(exchange, "name"), kind: text(exchange, "type"), ..Default::default() };
    Some((text(exchange, "vhost"), spec.delay_queue_name()?))
}

/// In order of vhost and name.
fn rows(definitions: &Map<String, Value>, listed: Vec<Value>, vhosts: &BTreeSet<String>, is_leveret: bool) -> Vec<Row> {
    let mut queues: BTreeMap<_, _> = listed.iter().map(|queue| (key(queue), (None, queue))).collect();
    queues.retain(|(vhost, _), _| vhosts.is_empty() || vhosts.contains(vhost));
    section(definitions, "queues").for_each(|one| queues.entry(key(one)).or_insert((None, &Value::Null)).0 = Some(one));
    // RabbitMQ lists no queue for what waits in such an exchange.
    queues.extend(section(definitions, "exchanges").filter_map(delay_queue).map(|key| (key, (None, &Value::Null))));
    let row = |((vhost, name), (defined, listed)): (_, (Option<&Value>, &Value))| {
        let mut row = Row { vhost, name, ..Row::default() };
        let Some(defined) = defined else {
            let why = match delay::exchange_of(&row.name) {
                Some(_) => "any delayed messages stay there; run again once they are due",
                None if listed["exclusive"] == true => "it is exclusive",
                None => "it is not among the definitions",
            };
            return Row { kind: Kind::Unmovable, notes: vec![format!("not moved: {why}")], ..row };
        };
        let (arguments, policy) = (&defined["arguments"], &listed["effective_policy_definition"]);
        let kind = listed["type"].as_str().or(arguments["x-queue-type"].as_str());
        row.is_raft = kind == Some("quorum") && !is_leveret;
        let has = |key: &str| !arguments[format!("x-{key}")].is_null() || !policy[key].is_null();
        row.withholds.extend(has("dead-letter-exchange").then_some("dead letters that no queue has taken yet"));
        row.withholds.extend(has("delayed-retry-min").then_some("delayed retries"));
        if kind == Some("stream") {
            row.kind = Kind::Stream;
        } else if defined["auto_delete"] == true {
            row.kind = Kind::AutoDelete;
        } else if kind == Some("quorum") && arguments["x-single-active-consumer"] == true {
            row.kind = Kind::SingleActive;
        }
        row.durable = defined["durable"] == true;
        row.stored = row.durable;
        row.expires = [&arguments["x-expires"], &policy["expires"]].into_iter().filter_map(Value::as_u64).min();
        let limits = [&arguments["x-delivery-limit"], &policy["delivery-limit"]].map(Value::as_i64);
        let low = limits.into_iter().flatten().filter(|limit| (0..USUAL_DELIVERY_LIMIT).contains(limit)).min();
        row.notes.extend(low.map(|limit| format!("an interruption counts towards its delivery limit of {limit}")));
        row
    };
    queues.into_iter().map(row).collect()
}
