//! `leveretctl`: turns a command line into admin API requests, and their JSON into rabbitmqctl's output.

mod alarms;
mod args;
mod backup;
mod bench;
mod checks;
mod client;
mod cluster;
mod connections;
mod context;
mod convert;
mod data;
mod definitions;
mod diagnostics;
mod doctor;
mod events;
mod explain;
mod explain_access;
mod failure;
mod features;
mod federation;
mod force;
mod formats;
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
mod plugin_file;
mod plugins;
mod policies;
mod process;
mod progress;
mod queues;
mod remote;
mod report;
mod restore;
mod shovels;
mod streaming;
mod streams;
mod tool;
mod trace;
mod unsupported;
mod users;
mod vhosts;
mod waits;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::error::ErrorKind;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use serde_json::json;

use crate::flavor::{self, Flavor};
use crate::text::Printable;
use args::{Args, Command};
use client::Client;
use context::Context;
pub use data::CheckData;
use failure::{Exit, Failure};
use output::Output;
use tool::{Request, Tool};

/// For the man page and the completions.
pub fn command_line() -> clap::Command {
    Tool::Leveretctl.command_line()
}

/// Runs the process's command line.
pub fn main(check_data: CheckData) -> ExitCode {
    let tool = Tool::named(&flavor::program_name());
    let request = match tool.parse() {
        Ok(request) => request,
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
    let outcome = match request {
        Request::Run(args) => run(tool, *args, check_data),
        Request::Answer(answer) => answer.give(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(Failure { exit, reason }) => {
            let _ = writeln!(io::stderr(), "Error: {}", Printable(reason));
            exit.into()
        }
    }
}

fn run(tool: Tool, mut args: Args, check_data: CheckData) -> Result<(), Failure> {
    if let Command::Bench(options) = &args.command {
        return bench::main(&args.global, options);
    }
    if let Command::ConvertConfig(options) = &args.command {
        return convert::run(options);
    }
    if tool == Tool::Leveretctl {
        args.global.refuse_rabbitmq_options()?;
    } else {
        args.global.follow_rabbitmq()?;
    }
    let client = args.global.client()?;
    match &mut args.command {
        Command::Users(command) => command.read_password()?,
        Command::ExplainAccess(options) => options.read_secret()?,
        Command::HashPassword { password } => users::read_if_missing(password)?,
        Command::AwaitStartup if tool != Tool::Leveretctl && !args.global.has_timeout => args.global.timeout = 300,
        _ => {}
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
        Command::Waits(command) => {
            return Ok(Some(async move { waits::run(&args, client, command).await }.boxed_local()));
        }
        Command::PluginFile(command) => return plugin_file::run(&args, client, command).await.map(|()| None),
        Command::Lifecycle(lifecycle::Command::Stop { idempotent: true, .. })
            if global::is_down(&args, &client).await =>
        {
            let message = "The node is no longer running";
            return Output::new(args.style)
                .conclude(&json!({"result": "ok", "message": message}), message)
                .map(|()| None);
        }
        Command::CheckData | Command::Version | Command::HashPassword { .. } => client,
        Command::Backup(ref command) if command.reads_files(&args, &client) => client,
        _ => global::choose(&args, client, matches!(command, Command::AwaitStartup)).await?,
    };
    let context = Context {
        client,
        output: Output::new(args.style),
        vhost: args.vhost.clone().unwrap_or("/".into()),
        timeout: Duration::from_secs(args.timeout.into()),
        flavor: if args.environment.is_some() { Flavor::RabbitMq } else { Flavor::Leveret },
    };
    match command {
        Command::Trace(options) => return Ok(Some(trace::begin(&context, options).await?.follow().boxed_local())),
        Command::Migrate(options) => return Ok(Some(migrate::run(context, options, args.vhost).boxed_local())),
        Command::Backup(command) => return Ok(Some(backup::run(context, command, args.vhost).boxed_local())),
        Command::Bench(_) => unreachable!("it has a runtime of its own"),
        Command::ConvertConfig(_) => unreachable!("it needs no node"),
        Command::TraceOn => trace::set_firehose(&context, true).await,
        Command::TraceOff => trace::set_firehose(&context, false).await,
        Command::Events(options) => return Ok(Some(events::run(context, args.vhost, options).boxed_local())),
        Command::Doctor => doctor::run(&context, args.vhost.as_deref()).await,
        Command::ExplainRoute(options) => explain::run(&context, options).await,
        Command::ExplainAccess(options) => explain_access::run(&context, options).await,
        Command::Waits(_) | Command::PluginFile(_) => unreachable!("they find the node by themselves"),
        Command::Status(unit) => node::status(&context, unit).await,
        Command::Report => report::run(context).await,
        Command::Checks(command) => checks::run(&context, command).await,
        Command::Diagnostics(diagnostics::Command::LogTailStream { duration }) => {
            return Ok(Some(diagnostics::follow_log(context, duration).boxed_local()));
        }
        Command::Diagnostics(command) => diagnostics::run(&context, command).await,
        Command::Features(command) => features::run(&context, command).await,
        Command::HashPassword { password } => users::hash(&context, &password.unwrap_or_default()),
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
        Command::Federation(command) => federation::run(&context, command).await,
        Command::Shovels(command) => shovels::run(&context, command).await,
        Command::Streams(command) => streams::run(&context, command).await,
        Command::Parameters(command) => parameters::run(&context, command).await,
        Command::Definitions(command) => definitions::run(&context, command, args.vhost.as_deref()).await,
        Command::Plugins(command) => plugins::run(&context, command).await,
        Command::Alarms(command) => alarms::run(&context, command).await,
    }?;
    Ok(None)
}
