//! Commands that stop and start a node or its app.

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use hyper::Method;
use serde_json::Value;

use super::failure::{Exit, Failure};
use super::formats::Cell;
use super::process::Process;
use super::{Context, node};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// Stop the node, and wait until it has released its data directory
    Stop {
        /// Also wait until the process in this file has ended
        pid_file: Option<PathBuf>,
        /// Succeed if the node does not run
        #[arg(long)]
        idempotent: bool,
    },
    /// Stop the node, as `stop` does
    Shutdown {
        /// Return as soon as the node has been told
        #[arg(long = "no-wait", overrides_with = "wait")]
        no_wait: bool,
        /// Wait until the node has stopped, which is the default
        #[arg(long)]
        wait: bool,
    },
    /// Close the listeners and every connection, but keep the process
    StopApp,
    /// Serve clients again after `stop_app`
    StartApp,
    /// Delete every definition and message. The app must be stopped
    #[command(alias = "force_reset")]
    Reset,
    /// Turn new clients of AMQP, MQTT and STOMP away, and keep those that are there
    SuspendListeners,
    /// Take new clients again
    ResumeListeners,
    /// Change how much the node logs, until it reloads or restarts
    SetLogLevel {
        /// off, error, warn, info, debug or trace
        #[arg(value_parser = NonEmpty::new())]
        level: String,
    },
}

pub async fn run(context: &Context, command: Command) -> Result<(), Failure> {
    let Context { client, output, .. } = context;
    let status: Value = client.get(&["node", "status"]).await?;
    let (node, pid) = (Cell(&status["name"]), &status["pid"]);
    match command {
        Command::Stop { pid_file, .. } => {
            output.banner(format_args!("Stopping and halting node {node} ..."))?;
            let missing = |file: &PathBuf| Exit::Unavailable.because(format!("there is no pid in {}", file.display()));
            let process = pid_file.map(|file| Process::in_file(&file)?.ok_or_else(|| missing(&file))).transpose()?;
            stop(context, true).await?;
            while process.is_some_and(Process::is_running) {
                tokio::time::sleep(node::POLL).await;
            }
        }
        Command::SuspendListeners => {
            output.banner(format_args!("Will suspend client connection listeners on node {node} ..."))?;
            client.send(Method::POST, &["node", "listeners", "suspend"]).await?;
        }
        Command::ResumeListeners => {
            output.banner(format_args!("Will resume client connection listeners on node {node} ..."))?;
            client.send(Method::POST, &["node", "listeners", "resume"]).await?;
        }
        Command::Shutdown { no_wait, .. } => {
            output.banner(format_args!("Shutting down node {node} running at PID {pid} ..."))?;
            stop(context, !no_wait).await?;
        }
        Command::StopApp => {
            output.banner(format_args!("Stopping the application on node {node} ..."))?;
            client.send(Method::POST, &["node", "stop-app"]).await?;
        }
        Command::StartApp => {
            output.banner(format_args!("Starting node {node} ..."))?;
            client.send(Method::POST, &["node", "start-app"]).await?;
        }
        Command::Reset => {
            output.banner(format_args!("Resetting node {node} ..."))?;
            client.send(Method::POST, &["node", "reset"]).await?;
        }
        Command::SetLogLevel { level } => {
            output.banner(format_args!("Setting log level to \"{level}\" ..."))?;
            client.send(Method::PUT, &["node", "log-level", &level]).await?;
        }
    }
    output.done()
}

async fn stop(Context { client, .. }: &Context, wait: bool) -> Result<(), Failure> {
    let dir = client.data_dir()?;
    client.send(Method::POST, &["node", "stop"]).await?;
    if !wait {
        return Ok(());
    }
    let Some(dir) = dir else {
        node::await_silence(client).await;
        return Ok(());
    };
    let released = tokio::task::spawn_blocking(|| dir.wait_until_released()).await;
    released
        .unwrap_or_else(|error| Err(error.into()))
        .map_err(|error| Exit::Unavailable.because(format!("cannot tell whether the node has stopped: {error}")))
}
