//! `leveretctl`: turns a command line into admin API requests, and their JSON into rabbitmqctl's output.

mod alarms;
mod args;
mod backup;
mod bench;
mod client;
mod cluster;
mod connections;
mod context;
mod data;
mod definitions;
mod doctor;
mod explain;
mod failure;
mod global;
mod input;
mod lifecycle;
mod list;
mod losses;
mod member;
mod messages;
mod migrate;
mod node;
mod output;
mod parameters;
mod permissions;
mod plugins;
mod policies;
mod progress;
mod queues;
mod remote;
mod shovels;
mod streaming;
mod trace;
mod users;
mod vhosts;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use clap::error::ErrorKind;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::text::Printable;
pub use args::Args;
use args::Command;
use client::Client;
use context::Context;
pub use data::CheckData;
use failure::{Exit, Failure};
use output::Output;

/// Runs the process's command line.
pub fn main(check_data: CheckData) -> ExitCode {
    let args = match Args::try_parse() {
        Ok(args) => args,
        // The word that could not be placed may be part of a password.
        Err(error) if error.kind() == ErrorKind::UnknownArgument && std::env::args_os().any(users::takes_password) => {
            let remedy = "quote a password with spaces, and put `--` before one that starts with a dash";
            let _ = writeln!(io::stderr(), "Error: an unexpected argument; {remedy}");
            return Exit::Usage.into();
        }
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { Exit::Usage.into() } else { ExitCode::SUCCESS };
        }
    };
    match run(args, check_data) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Failure { exit, reason }) => {
            let _ = writeln!(io::stderr(), "Error: {}", Printable(reason));
            exit.into()
        }
    }
}

fn run(mut args: Args, check_data: CheckData) -> Result<(), Failure> {
    if let Command::Bench(options) = &args.command {
        return bench::main(&args.global, options);
    }
    let client = args.global.client()?;
    if let Command::Users(command) = &mut args.command {
        command.read_password()?;
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Exit::Unavailable.because(format!("cannot start: {error}")))?;
    let seconds = args.global.timeout;
    let outcome = runtime.block_on(async {
        let timed = tokio::time::timeout(Duration::from_secs(seconds.into()), execute(args, client, check_data)).await;
        let late = |_| Exit::Timeout.because(format!("the node did not finish within {seconds} s; see --timeout"));
        match timed.map_err(late)?? {
            Some(rest) => rest.await,
            None => Ok(()),
        }
    });
    // A `stop` that timed out leaves a thread waiting for the directory.
    runtime.shutdown_background();
    outcome
}

/// What is left of a command that `--timeout` does not bound as a whole.
type Rest = LocalBoxFuture<'static, Result<(), Failure>>;

async fn execute(
    Args { command, global: args }: Args,
    client: Client,
    check_data: CheckData,
) -> Result<Option<Rest>, Failure> {
    let client = match command {
        Command::CheckData | Command::Version => client,
        _ => global::choose(&args, client, matches!(command, Command::AwaitStartup)).await?,
    };
    let context = Context {
        client,
        output: Output::new(args.style),
        vhost: args.vhost.clone().unwrap_or("/".into()),
        timeout: Duration::from_secs(args.timeout.into()),
    };
    match command {
        Command::Trace(options) => return Ok(Some(trace::begin(&context, options).await?.follow().boxed_local())),
        Command::Migrate(options) => return Ok(Some(migrate::run(context, options, args.vhost).boxed_local())),
        Command::Backup(command) => return Ok(Some(backup::run(context, command, args.vhost).boxed_local())),
        Command::Bench(_) => unreachable!("it has a runtime of its own"),
        Command::TraceOn => trace::set_firehose(&context, true).await,
        Command::TraceOff => trace::set_firehose(&context, false).await,
        Command::Doctor => doctor::run(&context, args.vhost.as_deref()).await,
        Command::ExplainRoute(options) => explain::run(&context, options).await,
        Command::Status => node::status(&context).await,
        Command::ClusterStatus => cluster::status(&context).await,
        Command::Lifecycle(command) => lifecycle::run(&context, command).await,
        Command::Cluster(command) => cluster::run(&context, command).await,
        Command::Version => node::version(&context),
        Command::Ping => node::ping(&context).await,
        Command::AwaitStartup => node::await_startup(&context).await,
        Command::CheckData => data::check(check_data, &context).await,
        Command::List(command) => list::run(&context, command).await,
        Command::Queues(command) => queues::run(&context, command).await,
        Command::Messages(command) => return Ok(Some(messages::run(context, command).boxed_local())),
        Command::Connections(command) => connections::run(&context, command).await,
        Command::Vhosts(command) => vhosts::run(&context, command).await,
        Command::Users(command) => users::run(&context, command).await,
        Command::Permissions(command) => permissions::run(&context, command).await,
        Command::Policies(command) => policies::run(&context, command).await,
        Command::Shovels(command) => shovels::run(&context, command).await,
        Command::Parameters(command) => parameters::run(&context, command).await,
        Command::Definitions(command) => definitions::run(&context, command, args.vhost.as_deref()).await,
        Command::Plugins(command) => plugins::run(&context, command).await,
        Command::Alarms(command) => alarms::run(&context, command).await,
    }?;
    Ok(None)
}
