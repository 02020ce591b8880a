//! The command line, in rabbitmqctl's words.

use clap::{Parser, Subcommand};

use super::global::Global;
use super::{
    alarms, connections, definitions, list, parameters, permissions, plugins, policies, queues, trace, users, vhosts,
};

/// Inspects and controls a leveret node.
#[derive(Parser)]
#[command(name = "leveretctl", version, args_override_self = true)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// Show the node's version, directory, totals and listeners
    Status(super::node::Unit),
    /// Show the status, the settings and the lists of every virtual host, as for a request for help
    Report,
    #[command(flatten)]
    Checks(super::checks::Command),
    #[command(flatten)]
    Diagnostics(super::diagnostics::Command),
    #[command(flatten)]
    Waits(super::waits::Command),
    #[command(flatten)]
    Features(super::features::Command),
    #[command(flatten)]
    PluginFile(super::plugin_file::Command),
    /// Hash a password for a definitions file, without a node
    HashPassword {
        /// Asked for, or read from standard input, if left out
        password: Option<String>,
    },
    /// Show the cluster's nodes, with their versions, alarms and listeners
    ClusterStatus,
    #[command(flatten)]
    Lifecycle(super::lifecycle::Command),
    #[command(flatten)]
    Cluster(super::cluster::Command),
    /// List what needs attention, with remedies. Exits with 1 for a warning, and 2 if something is critical
    Doctor,
    /// Show what has happened: who has changed, purged or deleted what, and which connections have closed
    Events(super::events::Options),
    /// Show where a message would go, and which bindings nearly match it
    ExplainRoute(super::explain::Options),
    /// Show which back end answers for a user or a token, the rights that result, and why an operation is refused
    ExplainAccess(super::explain_access::Options),
    /// Measure the rates and latency of any AMQP 0-9-1 or 1.0 broker
    Bench(super::bench::Options),
    /// Show leveretctl's version or, under RabbitMQ's names, the RabbitMQ that it follows
    Version,
    /// Check that the node answers
    Ping,
    /// Wait until the node serves clients
    AwaitStartup,
    /// Verify a stopped node's data directory, without changing it
    CheckData,
    /// Print RabbitMQ's settings as leveret's TOML
    ConvertConfig(super::convert::Options),
    #[command(flatten)]
    List(list::Command),
    #[command(flatten)]
    Queues(queues::Command),
    #[command(flatten)]
    Messages(super::messages::Command),
    #[command(flatten)]
    Connections(connections::Command),
    #[command(flatten)]
    Vhosts(vhosts::Command),
    #[command(flatten)]
    Users(users::Command),
    #[command(flatten)]
    Permissions(permissions::Command),
    #[command(flatten)]
    Policies(policies::Command),
    #[command(flatten)]
    Parameters(parameters::Command),
    #[command(flatten)]
    Shovels(super::shovels::Command),
    #[command(flatten)]
    Federation(super::federation::Command),
    #[command(flatten)]
    Streams(super::streams::Command),
    #[command(flatten)]
    Definitions(definitions::Command),
    #[command(flatten)]
    Backup(super::backup::Command),
    /// Copy a running RabbitMQ's definitions to this node, and move its messages here
    Migrate(super::migrate::Options),
    #[command(flatten)]
    Alarms(alarms::Command),
    /// Switch plugins on and off, and install exchange types
    #[command(subcommand)]
    Plugins(plugins::Command),
    /// Follow a virtual host's messages, until interrupted
    Trace(trace::Options),
    /// Copy a virtual host's publishes and deliveries to amq.rabbitmq.trace
    TraceOn,
    /// Stop copying them
    TraceOff,
}
