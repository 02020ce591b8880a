//! Commands that wait for a node or a cluster. Each has its own exit code for a wait in vain, which is RabbitMQ's.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::checks::{self, QUORUM_CRITICAL};
use super::client::Client;
use super::failure::{Exit, Failure};
use super::formats::Cell;
use super::global::{self, Global};
use super::node::{self, STATUS};
use super::output::{Output, items};
use super::process::Process;

const POLL: Duration = Duration::from_millis(100);
/// Each look at the replicas goes through all queues.
const REPLICAS_POLL: Duration = Duration::from_millis(500);
const PID_FILE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// Wait until the node serves clients, and fail if its process ends. By default for 300 s, and 10 s for the file
    Wait {
        /// The file in which the node writes its process id
        #[arg(required_unless_present = "pid")]
        pid_file: Option<PathBuf>,
        /// The node's process id
        #[arg(short = 'P', long, conflicts_with = "pid_file", value_parser = Process::parse)]
        pid: Option<Process>,
    },
    /// Wait until so many of the cluster's nodes are running. By default for 300 s
    AwaitOnlineNodes { count: usize },
    /// Wait until this node can stop without costing a queue its majority. By default for 120 s
    AwaitOnlineQuorumPlusOne,
}

pub async fn run(args: &Global, usual: Client, command: Command) -> Result<(), Failure> {
    let output = &Output::new(args.style.clone());
    let usual_seconds = if let Command::AwaitOnlineQuorumPlusOne = command { 120 } else { 300 };
    let seconds = if args.has_timeout { args.timeout } else { usual_seconds };
    let deadline = Instant::now() + Duration::from_secs(seconds.into());
    let late = |exit: Exit, what: &str| exit.because(format!("timed out after {seconds} s: {what}"));
    let unanswered = |_| late(Exit::Timeout, "the node has not answered");
    match command {
        Command::Wait { pid_file, pid } => {
            let process = match (pid, pid_file) {
                (Some(process), _) => process,
                (None, file) => {
                    let limit = if args.has_timeout { deadline - Instant::now() } else { PID_FILE_TIMEOUT };
                    await_pid_file(output, file.unwrap_or_default(), limit).await?
                }
            };
            output.banner(format_args!("Waiting for the node while OS process '{process}' is running"))?;
            let started = timeout_at(deadline, await_app(args, usual, process)).await;
            let node = started.map_err(|_| late(Exit::Timeout, "the node has not started"))??;
            output.banner(format_args!("Applications 'rabbit_and_plugins' are running on node '{node}'"))?;
        }
        Command::AwaitOnlineNodes { count } => {
            let client = timeout_at(deadline, global::choose(args, usual, false)).await.map_err(unanswered)??;
            let node = timeout_at(deadline, node::name(&client)).await.map_err(unanswered)??;
            output.banner(format_args!(
                "Will wait for at least {count} nodes to join the cluster of {node}. Timeout: {seconds} seconds."
            ))?;
            let joined = timeout_at(deadline, await_nodes(&client, count)).await;
            joined.map_err(|_| late(Exit::SOFTWARE, &format!("not enough nodes joined {node}'s cluster")))??;
        }
        Command::AwaitOnlineQuorumPlusOne => {
            let client = timeout_at(deadline, global::choose(args, usual, false)).await.map_err(unanswered)??;
            output.banner(format_args!(
                "Will wait for a quorum + 1 of nodes to be online for all quorum queues and streams for {seconds} seconds..."
            ))?;
            let mut obstacle = String::from("the node has not answered");
            let spared = timeout_at(deadline, await_spare_replicas(&client, &mut obstacle)).await;
            spared.map_err(|_| late(Exit::Unavailable, &obstacle))??;
        }
    }
    output.done()
}

async fn await_pid_file(output: &Output, file: PathBuf, limit: Duration) -> Result<Process, Failure> {
    output.banner(format_args!("Waiting for pid file '{}' to appear", file.display()))?;
    let appeared = async {
        loop {
            match Process::in_file(&file).transpose() {
                Some(outcome) => return outcome,
                None => sleep(POLL).await,
            }
        }
    };
    let late = |_| Exit::Timeout.because(format!("timed out: {} has not appeared", file.display()));
    let process = timeout(limit, appeared).await.map_err(late)??;
    output.banner(format_args!("pid is {process}"))?;
    Ok(process)
}

/// Returns the node's name.
async fn await_app(args: &Global, usual: Client, process: Process) -> Result<String, Failure> {
    let started = async {
        let client = global::choose(args, usual, true).await?;
        loop {
            let status: Value = client.get(STATUS).await?;
            if status["running"] == true {
                return Ok(Cell(&status["name"]).to_string());
            }
            sleep(POLL).await;
        }
    };
    let ended = async {
        while process.is_running() {
            sleep(POLL).await;
        }
    };
    tokio::select! {
        biased;
        () = ended => Err(Exit::SOFTWARE.because(format!("process {process} is not running"))),
        outcome = started => outcome,
    }
}

async fn await_nodes(client: &Client, count: usize) -> Result<(), Failure> {
    loop {
        // A node that waits for its peers has no status of the cluster yet.
        if client.get::<Value>(STATUS).await?.get("waiting_for_peers").is_none()
            && items(&client.get::<Value>(&["node", "cluster"]).await?["running_nodes"]).count() >= count
        {
            return Ok(());
        }
        sleep(POLL).await;
    }
}

async fn await_spare_replicas(client: &Client, obstacle: &mut String) -> Result<(), Failure> {
    while let Err(failed) = client.check(QUORUM_CRITICAL).await? {
        *obstacle = checks::explain(&failed);
        sleep(REPLICAS_POLL).await;
    }
    Ok(())
}
