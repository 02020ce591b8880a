//! The listings. A column is the API's field of the same name, unless `field` or `cell` says otherwise.

use std::collections::BTreeMap;

use clap::builder::PossibleValuesParser;
use serde_json::Value;

use super::failure::Failure;
use super::formats::Cell;
use super::{Context, node};

const QUEUES: &str = "name messages messages_ready messages_unacknowledged consumers durable auto_delete exclusive \
    owner_pid arguments policy operator_policy effective_policy_definition type state memory message_bytes \
    messages_dlx message_bytes_dlx messages_dropped messages_dropped_by_reason \
    messages_dead_lettered messages_dead_lettered_by_reason messages_kept message_bytes_kept \
    pid messages_persistent message_bytes_persistent head_message_timestamp consumer_utilisation consumer_capacity \
    delivery_limit exclusive_consumer_pid exclusive_consumer_tag single_active_consumer_pid single_active_consumer_tag \
    messages_delayed messages_overdue messages_parked deduplication_ids duplicates_dropped \
    message_bytes_ready message_bytes_unacknowledged node leader members online stale";
const EXCHANGES: &str = "name type durable auto_delete internal arguments policy";
const BINDINGS: &str = "source_name source_kind destination_name destination_kind routing_key arguments";
const CONNECTIONS: &str = "pid name node user vhost host port peer_host peer_port state channels protocol auth_mechanism \
    timeout frame_max channel_max client_properties connected_at ssl ssl_protocol ssl_cipher peer_cert_subject \
    peer_cert_issuer peer_cert_validity recv_oct send_oct container_id";
const CHANNELS: &str = "pid connection name node number user vhost state transactional confirm consumer_count \
    messages_unacknowledged messages_uncommitted acks_uncommitted messages_unconfirmed prefetch_count \
    global_prefetch_count";
const CONSUMERS: &str = "queue_name channel_pid consumer_tag ack_required prefetch_count active arguments";
const CONSUMERS_IN_FULL: &str = "queue_name channel_pid consumer_tag ack_required prefetch_count active activity_status arguments \
    messages_unacknowledged";

#[derive(clap::Subcommand)]
pub enum Command {
    /// List a virtual host's queues
    #[command(name = "list_queues")]
    Queues {
        #[arg(value_delimiter = ',', value_parser = among(QUEUES), default_value = "name,messages")]
        columns: Vec<String>,
        /// Only queues that are running
        #[arg(long)]
        online: bool,
        /// Only queues that are down, or have no majority
        #[arg(long, conflicts_with = "online")]
        offline: bool,
        /// Only queues that this node serves
        #[arg(long)]
        local: bool,
    },
    /// List a virtual host's queues that are down, or have no majority
    #[command(name = "list_unresponsive_queues")]
    Unresponsive {
        #[arg(value_delimiter = ',', value_parser = among(QUEUES), default_value = "name")]
        columns: Vec<String>,
        /// Only queues of this node
        #[arg(long)]
        local: bool,
        /// No queue is asked, so none is waited for
        #[arg(long, value_name = "SECONDS")]
        queue_timeout: Option<u32>,
    },
    /// List a virtual host's exchanges
    #[command(name = "list_exchanges")]
    Exchanges {
        #[arg(value_delimiter = ',', value_parser = among(EXCHANGES), default_value = "name,type")]
        columns: Vec<String>,
    },
    /// List a virtual host's bindings
    #[command(name = "list_bindings")]
    Bindings {
        #[arg(value_delimiter = ',', value_parser = among(BINDINGS), default_values = BINDINGS.split(' '))]
        columns: Vec<String>,
    },
    /// List the connections of all nodes
    #[command(name = "list_connections")]
    Connections {
        #[arg(value_delimiter = ',', value_parser = among(CONNECTIONS), default_value = "user,peer_host,peer_port,state")]
        columns: Vec<String>,
    },
    /// List the channels of all nodes
    #[command(name = "list_channels")]
    Channels {
        #[arg(value_delimiter = ',', value_parser = among(CHANNELS))]
        #[arg(default_value = "pid,user,consumer_count,messages_unacknowledged")]
        columns: Vec<String>,
    },
    /// List a virtual host's consumers
    #[command(name = "list_consumers")]
    Consumers {
        #[arg(value_delimiter = ',', value_parser = among(CONSUMERS_IN_FULL), default_values = CONSUMERS.split(' '))]
        columns: Vec<String>,
    },
}

pub fn among(columns: &'static str) -> PossibleValuesParser {
    PossibleValuesParser::new(columns.split(' '))
}

pub async fn run(context: &Context, command: Command) -> Result<(), Failure> {
    let Context { output, vhost, timeout, .. } = context;
    let (banner, path, columns) = match command {
        Command::Queues { columns, online, offline, local } => {
            output.banner(format_args!("Timeout: {:.1} seconds ...", timeout.as_secs_f64()))?;
            output.banner(format_args!("Listing queues for vhost {vhost} ..."))?;
            return queues(context, &columns, (online || offline).then_some(online), local).await;
        }
        Command::Unresponsive { columns, local, .. } => {
            output.banner(format_args!("Listing unresponsive queues for vhost {vhost} ..."))?;
            return queues(context, &columns, Some(false), local).await;
        }
        Command::Exchanges { columns } => (format!("exchanges for vhost {vhost} "), vec!["exchanges", vhost], columns),
        // rabbitmqctl has no space before this banner's dots.
        Command::Bindings { columns } => (format!("bindings for vhost {vhost}"), vec!["bindings", vhost], columns),
        Command::Connections { columns } => ("connections ".into(), vec!["connections"], columns),
        Command::Channels { columns } => ("channels ".into(), vec!["channels"], columns),
        Command::Consumers { columns } => (format!("consumers in vhost {vhost} "), vec!["consumers", vhost], columns),
    };
    output.banner(format_args!("Listing {banner}..."))?;
    fields(context, &path, &columns).await
}

async fn queues(context: &Context, columns: &[String], running: Option<bool>, local: bool) -> Result<(), Failure> {
    let (client, query) = (&context.client, format!("columns=name,node,state,stale,{}", columns.join(",")));
    let (mut queues, own): (Vec<Value>, _) =
        (client.query(&["queues", &context.vhost], &query).await?, node::name(client).await?);
    queues.retain(|queue| running.is_none_or(|wanted| wanted == (queue["state"] == "running")));
    queues.retain(|queue| !local || queue["node"] == own);
    if columns.iter().any(|column| column.contains("_consumer_")) {
        name_sole_consumers(context, &mut queues).await?;
    }
    let stale = queues.iter().filter(|queue| queue["stale"] == true).count();
    if stale > 0 && columns.iter().any(|column| column.starts_with("message") || column == "consumers") {
        context.output.banner(format_args!(
            "Queues with stale figures, the last known or else empty: {stale}. The column `stale` says which."
        ))?;
    }
    rows(context, &queues, columns, |queue, column| match column {
        // Scripts read a queue's node from it.
        "pid" => format!("<{}.0.0.0>", Cell(&queue["node"])).into(),
        _ if column.contains("_consumer_") => queue.get(column).cloned().unwrap_or("".into()),
        _ => cell(queue, column),
    })
}

/// Adds each queue's exclusive or single active consumer, which the list of queues does not have.
async fn name_sole_consumers(context: &Context, queues: &mut [Value]) -> Result<(), Failure> {
    let consumers: Vec<Value> = context.client.get(&["consumers", &context.vhost]).await?;
    let sole = consumers.iter().filter(|one| one["exclusive"] == true || one["activity_status"] == "single_active");
    let by_queue = BTreeMap::from_iter(sole.map(|one| (one["queue"]["name"].as_str(), one)));
    for queue in queues {
        let name = queue["name"].clone();
        let Some(&consumer) = by_queue.get(&name.as_str()) else { continue };
        let kind = if consumer["exclusive"] == true { "exclusive" } else { "single_active" };
        queue[format!("{kind}_consumer_pid")] = consumer["channel_pid"].clone();
        queue[format!("{kind}_consumer_tag")] = consumer["consumer_tag"].clone();
    }
    Ok(())
}

pub async fn fields(context: &Context, path: &[&str], columns: &[impl AsRef<str>]) -> Result<(), Failure> {
    // Asking for no more than is shown keeps a long list small.
    let wanted = Vec::from_iter(columns.iter().map(|column| field(column.as_ref()))).join(",");
    let objects: Vec<Value> = context.client.query(path, &format!("columns={wanted}")).await?;
    rows(context, &objects, columns, cell)
}

pub async fn table(
    context: &Context,
    path: &[&str],
    columns: &[impl AsRef<str>],
    cell: impl Fn(&Value, &str) -> Value,
) -> Result<(), Failure> {
    rows(context, &context.client.get::<Vec<Value>>(path).await?, columns, cell)
}

pub fn rows(
    context: &Context,
    objects: &[Value],
    columns: &[impl AsRef<str>],
    cell: impl Fn(&Value, &str) -> Value,
) -> Result<(), Failure> {
    let columns: Vec<String> = columns.iter().map(|column| column.as_ref().into()).collect();
    let rows = objects.iter().map(|object| columns.iter().map(|column| cell(object, column)).collect());
    context.output.table(&columns, rows)
}

/// The limits of one `kind` of owner, `vhost` or `user`: of the one named, or of all.
pub async fn limits(context: &Context, kind: &str, name: Option<&str>) -> Result<(), Failure> {
    let route = format!("{kind}-limits");
    if let Some(name) = name {
        let owners: Value = context.client.get(&[&route, name]).await?;
        let limits = Value::Object(owners[0]["value"].as_object().cloned().unwrap_or_default());
        return context.output.report(&limits, &format!("{limits}\n"));
    }
    let cell = |owner: &Value, column: &str| match column {
        "limits" => owner["value"].to_string().into(),
        _ => owner[column].clone(),
    };
    table(context, &[&route], &[kind, "limits"], cell).await
}

fn field(column: &str) -> &str {
    match column {
        "source_name" => "source",
        "destination_name" => "destination",
        "destination_kind" => "destination_type",
        "queue_name" => "queue",
        same => same,
    }
}

fn cell(object: &Value, column: &str) -> Value {
    match column {
        "source_kind" => "exchange".into(),
        "queue_name" => object["queue"]["name"].clone(),
        "leader" | "policy" | "operator_policy" | "owner_pid" | "ssl_protocol" | "ssl_cipher" | "peer_cert_subject"
        | "peer_cert_issuer" | "peer_cert_validity" => object[column].as_str().unwrap_or_default().into(),
        _ => object[field(column)].clone(),
    }
}
