//! The health checks. One that does not pass exits with 69. Their words are RabbitMQ's, since probes search for them.

use std::net::IpAddr;

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::failure::{Exit, Failure};
use super::formats::Cell;
use super::input::Matcher;
use super::output::items;
use super::{Context, node};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check that the app is running
    #[command(name = "check_running")]
    Running,
    /// The same, by its older name
    #[command(name = "node_health_check")]
    Health,
    /// Check that no node has a memory or disk alarm
    #[command(name = "check_alarms")]
    Alarms,
    /// Check that this node has no memory or disk alarm
    #[command(name = "check_local_alarms")]
    LocalAlarms,
    /// Check that the virtual hosts are running
    #[command(name = "check_virtual_hosts")]
    Vhosts,
    /// Check that the node has its definitions
    #[command(name = "check_if_metadata_store_is_initialized")]
    Metadata,
    /// The same, and that there is a virtual host
    #[command(name = "check_if_metadata_store_is_initialized_with_data")]
    MetadataWithData,
    /// Check that the node listens on a port
    #[command(name = "check_port_listener")]
    Port { port: u16 },
    /// Check that the node listens for a protocol, such as amqp, amqps or mqtt
    #[command(name = "check_protocol_listener")]
    Protocol {
        #[arg(value_parser = NonEmpty::new())]
        protocol: String,
    },
    /// Connect to each of the node's listeners
    #[command(name = "check_port_connectivity")]
    Connectivity {
        /// Connect to this address [default: the listener's own]
        #[arg(short, long)]
        address: Option<String>,
    },
    /// Check that the node's certificate does not expire soon
    #[command(name = "check_certificate_expiration")]
    Certificate {
        /// How many units it must last
        #[arg(long, default_value_t = 4)]
        within: u32,
        #[arg(long, default_value = "weeks", value_parser = ["days", "weeks", "months", "years"])]
        unit: String,
    },
    /// Check that the queues and the definitions would keep their majorities without this node
    #[command(name = "check_if_node_is_quorum_critical")]
    QuorumCritical,
    /// Check that the replicated queues that match have leaders
    #[command(name = "check_for_quorum_queues_without_an_elected_leader")]
    Leaders {
        /// A regular expression for their names
        pattern: String,
        /// In every virtual host
        #[arg(long)]
        across_all_vhosts: bool,
    },
    /// Check that each of this node's replicas has caught up, and votes
    #[command(name = "check_if_new_quorum_queue_replicas_have_finished_initial_sync")]
    Synced,
    /// Check that no policy has the key ha-mode
    #[command(name = "check_if_cluster_has_classic_queue_mirroring_policy")]
    Mirroring,
    /// Check that no deprecated feature is in use. leveret deprecates none
    #[command(name = "check_if_any_deprecated_features_are_used")]
    Deprecated,
    /// Check that as many nodes are in reach as the setting cluster.target_size asks for
    #[command(name = "has_reached_target_cluster_size")]
    TargetSize,
}

/// What a check says when it passes, and when it does not.
type CheckResult = Result<String, String>;

pub const QUORUM_CRITICAL: &[&str] = &["node-is-quorum-critical"];

impl Command {
    fn banner(&self, node: &str) -> String {
        match self {
            Self::Running | Self::Health => format!("Checking if RabbitMQ is running on node {node}"),
            Self::Alarms | Self::LocalAlarms => format!("Asking node {node} to report any local resource alarms"),
            Self::Vhosts => format!("Checking if all vhosts are running on node {node}"),
            Self::Metadata | Self::MetadataWithData => {
                format!("Checking if metadata store on node {node} has finished initializing")
            }
            Self::Port { port } => format!("Asking node {node} if there's an active listener on port {port}"),
            Self::Protocol { protocol } => {
                format!("Asking node {node} if there's an active listener for protocol {protocol}")
            }
            Self::Connectivity { .. } => format!("Testing TCP connections to all active listeners on node {node}"),
            Self::Certificate { .. } => format!("Checking certificate expiration for all certificates on node {node}"),
            Self::QuorumCritical => format!("Checking if node {node} is critical for quorum of any queues/streams"),
            Self::Leaders { pattern, .. } => format!("Checking leader replicas of quorum queues matching '{pattern}'"),
            Self::Synced => format!("Checking if node {node} runs promotable replicas of any queues"),
            Self::Mirroring => "Checking if cluster has any classic queue mirroring policy".into(),
            Self::Deprecated => "Checking if any deprecated features are used".into(),
            Self::TargetSize => format!("Checking if target cluster size has been reached on node {node}"),
        }
    }
}

pub async fn run(context: &Context, command: Command) -> Result<(), Failure> {
    let status: Value = context.client.get(node::STATUS).await?;
    let node = Cell(&status["name"]).to_string();
    context.output.banner(format_args!("{} ...", command.banner(&node)))?;
    let passed = evaluate(context, command, &node, &status).await?.map_err(|why| Exit::Unavailable.because(why))?;
    context.output.conclude(&json!({"result": "ok", "node": node, "message": passed}), &passed)
}

async fn evaluate(context: &Context, command: Command, node: &str, status: &Value) -> Result<CheckResult, Failure> {
    let Context { client, vhost, .. } = context;
    // Fails if the app is stopped.
    let simply = async |check: &[&str], passed: String| -> Result<CheckResult, Failure> {
        Ok(client.check(check).await?.map(|()| passed).map_err(|failed| explain(&failed)))
    };
    let initialised = format!("Metadata store on node {node} has completed its initialization");
    Ok(match command {
        Command::Running | Command::Health => node::running(status),
        Command::Alarms => alarms(client.check(&["alarms"]).await?, node, "alarms, local or clusterwide"),
        Command::LocalAlarms => alarms(client.check(&["local-alarms"]).await?, node, "local alarms"),
        Command::Vhosts => simply(&["virtual-hosts"], format!("Node {node} reported all vhosts as running")).await?,
        Command::Metadata => simply(&["metadata-store", "initialized"], initialised).await?,
        Command::MetadataWithData => match client.query::<Vec<Value>>(&["vhosts"], "columns=name").await?.len() {
            0 => Err(format!("Metadata store on node {node} has no virtual host")),
            _ => Ok(initialised),
        },
        Command::Port { port } => match client.check(&["port-listener", &port.to_string()]).await? {
            Ok(()) => Ok(format!("A listener for port {port} is running on node {node}.")),
            Err(failed) => Err(format!(
                "No listener for port {port} is active on node {node}. Found listeners that use the following ports: {}",
                list(&failed["ports"])
            )),
        },
        Command::Protocol { protocol } => match client.check(&["protocol-listener", &protocol]).await? {
            Ok(()) => Ok(format!("A listener for protocol {protocol} is running on node {node}.")),
            Err(failed) => Err(format!(
                "No listener for protocol {} is active on node {node}. Found listeners for the following protocols: {}",
                list(&failed["missing"]),
                list(&failed["protocols"])
            )),
        },
        Command::Connectivity { address } => match simply(&["virtual-hosts"], String::new()).await? {
            Ok(_) => connect(context, node, status, address).await?,
            failed => failed,
        },
        Command::Certificate { within, unit } => {
            let passed = format!("No certificates are expiring within {within} {unit}.");
            simply(&["certificate-expiration", &within.to_string(), &unit], passed).await?
        }
        Command::QuorumCritical => {
            simply(QUORUM_CRITICAL, format!("Node {node} reported no queues/streams with minimum quorum")).await?
        }
        Command::Leaders { pattern, across_all_vhosts } => {
            let (mut matcher, check) = (Matcher::new(&pattern)?, "quorum-queues-without-elected-leaders");
            let check = if across_all_vhosts { vec![check, "all-vhosts"] } else { vec![check, "vhost", vhost] };
            let (failed, mut stuck) = (client.check(&check).await?.err().unwrap_or_default(), Vec::new());
            for queue in items(&failed["queues"]) {
                if matcher.matches(queue["name"].as_str().unwrap_or_default())? {
                    stuck.push(Cell(&queue["readable_name"]).to_string());
                }
            }
            let passed = format!("Node {node} reported all quorum queue as having responsive leader replicas");
            none_of(stuck, passed, "these have no leader with a majority")
        }
        Command::Synced => {
            let queues: Vec<Value> = client.query(&["queues"], "columns=vhost,name,replicas").await?;
            let is_behind = |replica: &Value| replica["node"] == node && replica["voter"] == false;
            let behind = queues.iter().filter(|queue| items(&queue["replicas"]).any(is_behind));
            let passed = format!("Node {node} reported no queues with promotable replicas");
            none_of(behind.map(|queue| in_vhost("queue", queue)).collect(), passed, "these are still catching up")
        }
        Command::Mirroring => {
            let all = [mirroring(context, "policies").await?, mirroring(context, "operator-policies").await?].concat();
            let passed = "Cluster reported no policies that enable classic queue mirroring".into();
            none_of(all.iter().map(|policy| in_vhost("policy", policy)).collect(), passed, "these have ha-mode")
        }
        Command::Deprecated => {
            let used: Vec<Value> = client.get(&["deprecated-features", "used"]).await?;
            let passed = "Cluster reported no deprecated features in use".into();
            none_of(used.iter().map(|one| Cell(&one["name"]).to_string()).collect(), passed, "these are in use")
        }
        Command::TargetSize => {
            let passed = format!("Target cluster size has been reached on node {node}");
            simply(&["reached-target-cluster-size"], passed).await?
        }
    })
}

/// The policies under that route that mirror classic queues.
pub async fn mirroring(context: &Context, route: &str) -> Result<Vec<Value>, Failure> {
    let all: Vec<Value> = context.client.get(&[route]).await?;
    Ok(all.into_iter().filter(|policy| !policy["definition"]["ha-mode"].is_null()).collect())
}

/// A failed check's reason, with the queues that it names.
pub fn explain(failed: &Value) -> String {
    let queues = items(&failed["queues"]).map(|queue| format!("; {}", Cell(&queue["readable_name"])));
    format!("{}{}", Cell(&failed["reason"]), String::from_iter(queues))
}

fn alarms(outcome: Result<(), Value>, node: &str, kind: &str) -> CheckResult {
    let lines = |failed: Value| Vec::from_iter(items(&failed["alarms"]).map(|one| node::alarm(one).replace('\n', "")));
    outcome.map(|()| format!("Node {node} reported no {kind}")).map_err(|failed| lines(failed).join("; "))
}

fn list(values: &Value) -> String {
    Vec::from_iter(items(values).map(|value| Cell(value).to_string())).join(", ")
}

fn in_vhost(kind: &str, object: &Value) -> String {
    format!("{kind} '{}' in vhost '{}'", Cell(&object["name"]), Cell(&object["vhost"]))
}

fn none_of(found: Vec<String>, passed: String, failed: &str) -> CheckResult {
    if found.is_empty() { Ok(passed) } else { Err(format!("{failed}: {}", found.join("; "))) }
}

async fn connect(
    context: &Context,
    node: &str,
    status: &Value,
    address: Option<String>,
) -> Result<CheckResult, Failure> {
    let (mut reached, mut refused) = (Vec::new(), Vec::new());
    for listener in items(&status["listeners"]) {
        let Some(port) = listener["port"].as_u64().and_then(|port| u16::try_from(port).ok()) else { continue };
        let own = listener["interface"].as_str().and_then(|ip| ip.parse::<IpAddr>().ok());
        let own = own.filter(|ip| !ip.is_unspecified() && context.client.host().is_none()).map(|ip| ip.to_string());
        let host = address.as_deref().or(own.as_deref()).or(context.client.host()).unwrap_or("localhost");
        context.output.banner(format_args!("Will connect to {host}:{port}"))?;
        match TcpStream::connect((host, port)).await {
            Ok(_) => reached.push(port),
            Err(cause) => refused.push(format!("{host}:{port} ({cause})")),
        }
    }
    reached.sort_unstable();
    let passed = format!("Successfully connected to ports {} on node {node}", list(&reached.into()));
    Ok(none_of(refused, passed, "cannot connect to"))
}
