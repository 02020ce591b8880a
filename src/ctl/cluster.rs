//! Commands that show and change who is in a cluster, and who leads.

use std::io::Write;

use hyper::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::failure::{Exit, Failure};
use super::formats::Cell;
use super::member::Named;
use super::output::items;
use super::{Context, force, node};
use crate::flavor::Flavor;
use crate::text::Printable;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// Make this node, which must be empty, a member of another node's cluster
    JoinCluster {
        /// A member's cluster address: HOST:PORT, or NAME@HOST for the default port
        member: String,
        /// Keep definitions in memory only, have no vote, and hold no durable queue
        #[arg(long)]
        ram: bool,
        /// Keep definitions on disk, which is the default
        #[arg(long, alias = "disk", conflicts_with = "ram")]
        disc: bool,
    },
    /// Join through the first of these that answers: as a disc node if they include this one, and else as a RAM node
    Cluster {
        #[arg(required = true)]
        nodes: Vec<String>,
    },
    /// Remove a member for good, and the queues that were on it alone
    ForgetClusterNode {
        member: String,
        #[arg(long, hide = true)]
        offline: bool,
    },
    /// Make this node, whose majority is gone for good, a cluster of one. Without --yes, only show what that comes to
    ForceNewCluster {
        /// Do it. The other members are turned away until they are reset
        #[arg(long)]
        yes: bool,
    },
    /// Hand over the queues that this node leads, until `revive` or its next start
    Drain,
    /// Let a drained node lead again
    Revive,
    /// Spread the leaders of the replicated queues evenly over the nodes
    Rebalance(Selection),
    /// Rebalance all queues
    PostUpgrade,
}

#[derive(Default, clap::Args)]
pub struct Selection {
    /// The type of queue
    #[arg(value_parser = ["all", "classic", "quorum", "stream"])]
    kind: Option<String>,
    /// Only in the virtual hosts that match this regular expression
    #[arg(long, value_name = "PATTERN")]
    vhost_pattern: Option<String>,
    /// Only the queues that match this one
    #[arg(long, value_name = "PATTERN")]
    queue_pattern: Option<String>,
}

pub async fn run(context @ Context { client, output, .. }: &Context, command: Command) -> Result<(), Failure> {
    let status: Value = client.get(&["node", "status"]).await?;
    let (node, is_member) = (Cell(&status["name"]), status.get("unreachable_nodes").is_some());
    match command {
        Command::JoinCluster { member, ram, .. } => {
            output.banner(format_args!("Clustering node {node} with {}", Printable(&member)))?;
            let outcome = client.post(&["node", "cluster", "join"], json!({"node": member, "ram": ram})).await?;
            if outcome["joined"] == false {
                output.banner(format_args!("The node is already a member of this cluster"))?;
            }
            warn(&outcome);
        }
        Command::Cluster { nodes } => join_any(context, &status, nodes).await?,
        Command::ForgetClusterNode { offline: true, .. } => {
            let why = "a member is forgotten by a majority; if that is gone for good, see force_new_cluster";
            return Err(Exit::Usage.because(format!("--offline is not supported: {why}")));
        }
        Command::ForgetClusterNode { member, .. } => {
            output.banner(format_args!("Removing node {} from the cluster", Printable(&member)))?;
            let reply = client.send(Method::DELETE, &["node", "cluster", "members", &member]).await?;
            warn(&serde_json::from_slice(&reply).unwrap_or_default());
        }
        Command::ForceNewCluster { yes } => return force::run(context, node, yes).await,
        Command::Drain => {
            output.banner(format_args!("Will put node {node} into maintenance mode ..."))?;
            // RabbitMQ's also sends the clients away, and works on a lone node.
            if context.flavor == Flavor::RabbitMq {
                client.send(Method::POST, &["node", "maintenance"]).await?;
                if !is_member {
                    return output.done();
                }
            }
            let outcome = client.post(&["node", "cluster", "drain"], json!({})).await?;
            if outcome["groups_led"] != 0 {
                return Err(Exit::Unavailable
                    .because("some queues are still led here, since no other replica of theirs is ready".into()));
            } else if outcome["groups_behind"].as_u64().is_some_and(|groups| groups > 0) {
                return Err(Exit::Unavailable
                    .because("some queues still need this node, since other replicas are catching up".into()));
            }
        }
        Command::Revive => {
            output.banner(format_args!("Will put node {node} back into regular operating mode ..."))?;
            client.send(Method::POST, &["node", "listeners", "resume"]).await?;
            if is_member {
                client.send(Method::POST, &["node", "cluster", "revive"]).await?;
            }
        }
        Command::Rebalance(selection) => rebalance(context, selection).await?,
        Command::PostUpgrade => rebalance(context, Selection::default()).await?,
    }
    output.done()
}

async fn rebalance(Context { client, output, .. }: &Context, selection: Selection) -> Result<(), Failure> {
    output.banner("Rebalancing the leaders of the replicated queues ...")?;
    let Selection { kind, vhost_pattern, queue_pattern } = selection;
    let given = [
        ("type", kind.filter(|kind| kind != "all")),
        ("vhost_pattern", vhost_pattern),
        ("queue_pattern", queue_pattern),
    ];
    let pair =
        |(key, value): (_, Option<String>)| Some(format!("{key}={}", utf8_percent_encode(&value?, NON_ALPHANUMERIC)));
    let query = Vec::from_iter(given.into_iter().filter_map(pair)).join("&");
    client.request(Method::POST, &["rebalance", "queues"], &query, &[], Default::default()).await.map(drop)
}

async fn join_any(Context { client, output, .. }: &Context, status: &Value, nodes: Vec<String>) -> Result<(), Failure> {
    let (own, others): (Vec<_>, Vec<_>) = nodes.into_iter().partition(|node| is_own(status, node));
    let (node, members) = (Cell(&status["name"]), others.join(", "));
    if others.is_empty() {
        return output.banner(format_args!("Node {node} names only itself, so nothing changes"));
    }
    output.banner(format_args!("Clustering node {node} with [{members}] ..."))?;
    let mut reasons = Vec::new();
    for member in others {
        match client.post(&["node", "cluster", "join"], json!({"node": member, "ram": own.is_empty()})).await {
            Ok(outcome) => {
                warn(&outcome);
                return Ok(());
            }
            Err(Failure { exit: Exit::Unavailable, reason }) => reasons.push(reason),
            Err(failure) => return Err(failure),
        }
    }
    Err(Exit::Unavailable.because(reasons.join("; ")))
}

/// Whether that is this node's name, with or without a host that the name lacks, or its cluster address.
fn is_own(status: &Value, node: &str) -> bool {
    let own = status["name"].as_str().unwrap_or_default();
    let is_named = Named::parse(node).is_ok_and(|Named { name, .. }| {
        name == own || name.split('@').next() == Some(own) || own.split('@').next() == Some(&name)
    });
    let mut listeners = items(&status["listeners"]).filter(|listener| listener["protocol"] == "clustering");
    is_named || listeners.any(|one| node == format!("{}:{}", Cell(&one["interface"]), one["port"]))
}

/// The command has taken effect, but the node has stopped waiting for what follows from it.
fn warn(outcome: &Value) {
    if let Some(warning) = outcome["warning"].as_str() {
        _ = writeln!(std::io::stderr(), "Warning: {}", Printable(warning));
    }
}

pub async fn status(Context { client, output, flavor, .. }: &Context) -> Result<(), Failure> {
    let status: Value = client.get(&["node", "cluster"]).await?;
    output.banner(format_args!("Cluster status of node {} ...", node::name(client).await?))?;
    let mut prose = describe(&status);
    if *flavor == Flavor::RabbitMq {
        let line = |flag: &Value| format!("Flag: {}, state: {}\n", Cell(&flag["name"]), Cell(&flag["state"]));
        prose += &format!("\nFeature flags\n\n{}", String::from_iter(items(&status["feature_flags"]).map(line)));
    }
    output.report(&status, &prose)
}

/// The sections and labels are rabbitmqctl's, since scripts search for them.
fn describe(status: &Value) -> String {
    let each =
        |list: &Value, line: &dyn Fn(&Value) -> String| list.as_array().into_iter().flatten().map(line).collect();
    let names = |field: &str| each(&status[field], &|name| format!("{}\n", Cell(name)));
    let by_node = |field: &str, line: &dyn Fn(Printable<&String>, &Value) -> String| -> String {
        status[field].as_object().into_iter().flatten().map(|(node, value)| line(Printable(node), value)).collect()
    };
    let listener = |listener: &Value| {
        let [node, interface, port, protocol] =
            ["node", "interface", "port", "protocol"].map(|name| Cell(&listener[name]));
        format!("Node: {node}, interface: {interface}, port: {port}, protocol: {protocol}\n")
    };
    let version = |of: &Value| format!("{} {}", Cell(&of["product_name"]), Cell(&of["product_version"]));
    let others = |names: &Value| Cell(names).to_string().trim_matches(['[', ']']).to_owned();
    let offers = by_node("offered_protocol_versions", &|node, offers| format!("{node} offers: {offers}\n"));
    let protocol =
        status["protocol_version"].as_u64().map_or(String::new(), |used| format!("In use: {used}\n{offers}"));
    let sections: [(_, String); _] = [
        ("Basics", format!("Cluster name: {}\n", Cell(&status["cluster_name"]))),
        ("Disk Nodes", names("disk_nodes")),
        ("RAM Nodes", names("ram_nodes")),
        ("Running Nodes", names("running_nodes")),
        ("Versions", by_node("versions", &|node, of| format!("{node}: {}\n", version(of)))),
        ("Protocol between nodes", protocol),
        (
            "Maintenance status",
            by_node("maintenance_status", &|node, is| format!("Node: {node}, status: {}\n", Cell(is))),
        ),
        ("Alarms", each(&status["alarms"], &node::alarm)),
        (
            "Network Partitions",
            by_node("partitions", &|node, lost| format!("Node {node} cannot communicate with {}\n", others(lost))),
        ),
        ("Listeners", by_node("listeners", &|_, all| each(all, &listener))),
    ];
    let section = |(title, lines): (&str, String)| match lines.is_empty() {
        true => (!matches!(title, "RAM Nodes" | "Protocol between nodes")).then(|| format!("{title}\n\n(none)\n")),
        false => Some(format!("{title}\n\n{lines}")),
    };
    Vec::from_iter(sections.into_iter().filter_map(section)).join("\n")
}
