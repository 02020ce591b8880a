//! Commands that show one side of a node, and pass no judgement.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use serde_json::{Value, json};

use super::failure::{Exit, Failure};
use super::formats::Cell;
use super::node::{self, STATUS, Unit};
use super::output::items;
use super::{Context, list, queues, streaming};
use crate::text::Printable;

const LOG_POLL: Duration = Duration::from_millis(250);

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// List the memory and disk alarms of all nodes
    Alarms,
    /// List the node's listeners
    Listeners,
    /// Say whether the app is running
    IsRunning,
    /// Say whether the node waits for its peers
    IsBooting,
    /// Show the version of RabbitMQ that the node follows
    ServerVersion,
    /// Show how much memory the messages take, and how much the rest
    MemoryBreakdown(Unit),
    /// Count the published messages by size
    MessageSizeStats,
    /// Show the replicas of the definitions
    MetadataStoreStatus,
    /// Show the settings that the node was started with, but no secret
    Environment,
    /// Show the node's RABBITMQ_ and LEVERET_ variables, but no secret
    OsEnv,
    /// Show the node's command line
    #[command(name = "command_line_arguments")]
    Arguments,
    /// Show when the node's certificate expires, and which listeners use it
    Certificates,
    /// List the versions of TLS
    TlsVersions,
    /// List the cipher suites of TLS
    CipherSuites {
        /// They are all in use
        #[arg(long)]
        all: bool,
    },
    /// Show the node's log file
    LogLocation {
        /// There is at most one
        #[arg(short, long)]
        all: bool,
    },
    /// Show the log's last lines, from its last MiB
    LogTail {
        #[arg(short = 'N', long, default_value_t = 50)]
        number: usize,
    },
    /// Show the log's new lines, until interrupted
    LogTailStream {
        /// Stop after this long
        #[arg(short, long, value_name = "SECONDS")]
        duration: Option<u32>,
    },
    /// Look a host up, from where this command runs
    ResolveHostname {
        hostname: String,
        #[arg(short, long = "address-family", default_value = "ipv4", value_parser = ["ipv4", "ipv6"], ignore_case = true)]
        address_family: String,
    },
}

/// `--timeout` bounds each request.
pub async fn follow_log(context: Context, seconds: Option<u32>) -> Result<(), Failure> {
    let Context { client, output, timeout, .. } = &context;
    let read = async |query: &str| -> Result<Value, Failure> {
        let reply = tokio::time::timeout(*timeout, client.query(&["node", "log"], query)).await;
        reply.map_err(|_| streaming::silent(*timeout))?
    };
    let (began, mut end) = (Instant::now(), read("").await?["end"].take());
    output.banner("Streaming the node's log ...")?;
    while seconds.is_none_or(|seconds| began.elapsed().as_secs() < seconds.into()) {
        tokio::time::sleep(LOG_POLL).await;
        let mut part = read(&format!("from={end}")).await?;
        if part["end"] != end {
            output.lines(part["text"].as_str().unwrap_or_default().lines())?;
        }
        end = part["end"].take();
    }
    Ok(())
}

pub async fn run(context: &Context, command: Command) -> Result<(), Failure> {
    let Context { client, output, .. } = context;
    let status: Value = client.get(STATUS).await?;
    let name = &status["name"];
    let node = Cell(name);
    let environment = async || client.get::<Value>(&["node", "environment"]).await;
    match command {
        Command::Alarms => {
            output.banner(format_args!("Asking node {node} to report any known resource alarms ..."))?;
            let alarms = client.check(&["alarms"]).await?.err().map_or(json!([]), |mut failed| failed["alarms"].take());
            let prose = Some(String::from_iter(items(&alarms).map(node::alarm))).filter(|lines| !lines.is_empty());
            let prose = prose.unwrap_or_else(|| format!("Node {node} reported no alarms, local or clusterwide\n"));
            output.report(&json!({"result": "ok", "node": name, "alarms": alarms}), &prose)
        }
        Command::Listeners => {
            output.banner(format_args!("Asking node {node} to report its protocol listeners ..."))?;
            let all = &status["listeners"];
            let lines = items(all).map(|one| format!("Interface: {}\n", node::listener(one, true)));
            output.report(&json!({"result": "ok", "node": name, "listeners": all}), &String::from_iter(lines))
        }
        Command::IsRunning => {
            output.banner(format_args!("Asking node {node} for its status ..."))?;
            let (Ok(message) | Err(message)) = node::running(&status);
            output.report(&json!({"result": status["running"], "message": message}), &format!("{message}\n"))
        }
        Command::IsBooting => {
            output.banner(format_args!("Asking node {node} for its boot status ..."))?;
            let is_booting = status.get("waiting_for_peers").is_some();
            let other = "is fully booted (check with is_running), stopped or has not started booting yet";
            let message = format!("RabbitMQ on node {node} {}", if is_booting { "is booting" } else { other });
            output.report(&json!({"result": is_booting, "message": message}), &format!("{message}\n"))
        }
        Command::ServerVersion => {
            output.banner(format_args!("Asking node {node} for its RabbitMQ version..."))?;
            let version = &status["rabbitmq_version"];
            output.report(&json!({"result": "ok", "value": version}), &format!("{}\n", Cell(version)))
        }
        Command::MemoryBreakdown(unit) => {
            output.banner(format_args!("Reporting memory breakdown on node {node}..."))?;
            let path = ["nodes", name.as_str().unwrap_or_default(), "memory"];
            let all: Value = client.query(&path, "columns=memory.other_system,memory.queue_procs,memory.total").await?;
            let (memory, total) = (&all["memory"], all["memory"]["total"]["rss"].as_f64().unwrap_or_default().max(1.0));
            let line = |part: &str| {
                let percent = 100.0 * memory[part].as_f64().unwrap_or_default() / total;
                format!("{part}: {} ({percent:.2}%)\n", unit.show(&memory[part]))
            };
            output.report(memory, &["other_system", "queue_procs"].map(line).concat())
        }
        Command::MessageSizeStats => {
            output
                .banner(format_args!("Gathering message size statistics across the cluster using node {node} ..."))?;
            message_sizes(context).await
        }
        Command::MetadataStoreStatus => {
            output.banner(format_args!("Status of metadata store on node {node} ..."))?;
            queues::show_replicas(context, &client.get(&["node", "cluster", "definitions"]).await?)
        }
        Command::Environment => {
            output.banner(format_args!("Application environment of node {node} ..."))?;
            output.lines(environment().await?["settings"].as_str().unwrap_or_default().lines())
        }
        Command::OsEnv => {
            output.banner(format_args!("Listing the environment variables of node {node} ..."))?;
            let all = environment().await?["variables"].take();
            let lines = all.as_object().into_iter().flatten();
            let lines = lines.map(|(name, value)| format!("{}={}\n", Printable(name), Cell(value)));
            output.report(&json!({"result": "ok", "node": name, "variables": all}), &String::from_iter(lines))
        }
        Command::Arguments => {
            output.banner(format_args!("Command line arguments of node {node} ..."))?;
            output.lines(items(&environment().await?["arguments"]).filter_map(Value::as_str))
        }
        Command::Certificates => {
            output.banner(format_args!("Certificates of node {node} ..."))?;
            let secure = Vec::from_iter(items(&status["listeners"]).filter(|one| one["tls"] == true).cloned());
            let cell = |one: &Value, column: &str| one.get(column).unwrap_or(&status["certificate_expires"]).clone();
            list::rows(context, &secure, &["interface", "port", "protocol", "expires"], cell)
        }
        Command::TlsVersions => {
            output.banner("Listing all TLS versions supported by the runtime...")?;
            output.lines(["tlsv1.3", "tlsv1.2"])
        }
        Command::CipherSuites { .. } => {
            output.banner("Listing available cipher suites")?;
            output.lines(crate::tls::cipher_suites())
        }
        Command::LogLocation { .. } => {
            output.banner(format_args!("Log file location(s) on node {node} ..."))?;
            let file = status["log_files"][0].as_str();
            output.lines([file.ok_or_else(|| Exit::Unavailable.because("this node logs to no file".into()))?])
        }
        Command::LogTail { number } => {
            output.banner(format_args!("Last {number} log lines on node {node} ..."))?;
            let log: Value = client.get(&["node", "log"]).await?;
            let lines = log["text"].as_str().unwrap_or_default().lines();
            output.lines(lines.clone().skip(lines.count().saturating_sub(number)))
        }
        Command::LogTailStream { .. } => unreachable!("the timeout does not bound it"),
        Command::ResolveHostname { hostname, address_family } => {
            output.banner(format_args!("Resolving hostname {hostname} to {address_family} addresses..."))?;
            let failed = |cause: String| Exit::DAMAGED.because(format!("cannot resolve {hostname}: {cause}"));
            let found = tokio::net::lookup_host((hostname.as_str(), 0)).await.map_err(|why| failed(why.to_string()))?;
            let is_wanted = |address: &SocketAddr| address.is_ipv6() == address_family.ends_with('6');
            let found = Vec::from_iter(found.filter(is_wanted).map(|address| address.ip().to_string()));
            if found.is_empty() {
                return Err(failed(format!("it has no {address_family} address")));
            }
            output.lines(found.iter().map(String::as_str))
        }
    }
}

async fn message_sizes(context: &Context) -> Result<(), Failure> {
    let sizes: Value = context.client.get(&["node", "message-sizes"]).await?;
    let numbers = |field: &str| Vec::from_iter(items(&sizes[field]).filter_map(Value::as_u64));
    let (bounds, counts) = (numbers("bounds"), numbers("counts"));
    let total = counts.iter().sum::<u64>().max(1) as f64;
    let labels = bounds.iter().map(|&bound| format!("up to {:.0}", ByteSize(bound).display().si()));
    let rows = labels.chain(["larger".into()]).zip(counts).map(|(size, count)| {
        json!({"Message Size": size, "Count": count, "Percentage": format!("{:.2}", 100.0 * count as f64 / total)})
    });
    list::rows(context, &Vec::from_iter(rows), &["Message Size", "Count", "Percentage"], |row, column| {
        row[column].clone()
    })
}
