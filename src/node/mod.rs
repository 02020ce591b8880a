//! Starts the parts of a node, does what signals and `leveretctl` ask of it, and stops the parts in order.

mod app;
mod auth;
mod cluster;
mod detach;
mod events;
mod first_definitions;
#[cfg(target_env = "gnu")]
mod heap;
mod http;
mod pid_file;
mod plugins;
mod protocols;
mod reload;
mod servers;
mod setup;
mod socket;
mod supervisor;
mod switch;
mod workers;

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, bail};
use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, umask};
use tokio::runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use protocols::{amqp_settings, mqtt_settings};

use crate::admin::{self, CommandError, NodeCommand};
use crate::broker::{Broker, Defaults};
use crate::config::{Config, Flags, Run};
use crate::data_dir::{DataDir, Registration, SOCKET, holds_rabbitmq_data};
use crate::flavor::Flavor;
use crate::logging::{Format, Log};
use crate::metrics::history::History;
use crate::ops::history;
use crate::text::Printable;
use crate::tls::{Acceptor, Certificates};
use app::App;
use http::Web;
use pid_file::PidFile;
use setup::{Setup, certificates};
use socket::Socket;
use workers::Workers;

/// Does what the command line says.
pub fn main(flags: Flags) -> anyhow::Result<()> {
    if flags.mode() == Run::Detach {
        return detach::spawn();
    }
    let (config, keys) = Config::load(flags.clone())?;
    if holds_rabbitmq_data(&config.data_dir) {
        bail!(
            "{} holds RabbitMQ's data, which leveret cannot open. Start leveret on an empty directory, and move the \
             definitions and messages over from a running RabbitMQ with `leveretctl migrate`",
            config.data_dir.display()
        );
    }
    let certificates = certificates(&config)?;
    let unexpired = certificates.iter().try_for_each(Certificates::check_expiry);
    match flags.mode() {
        Run::CheckConfig => return unexpired.map_or_else(|error| Err(error.into()), |()| check_config(&config)),
        Run::Detached => detach::leave_terminal()?,
        Run::Detach | Run::Foreground => {}
    }
    // Whatever the node creates is its owner's alone, even in a directory that is not.
    umask(Mode::RWXG | Mode::RWXO);
    let mut runtime = runtime::Builder::new_multi_thread();
    // Before the log starts its thread.
    #[cfg(target_env = "gnu")]
    let note_activity = heap::manage()?;
    static WORKERS: Workers = Workers::new();
    runtime.on_thread_park(|| WORKERS.before_park()).on_thread_unpark(move || {
        WORKERS.after_unpark();
        #[cfg(target_env = "gnu")]
        note_activity();
    });
    let log = Log::start(&config.log.settings())?;
    for note in &config.notes {
        match note.is_warning {
            true => tracing::warn!("{}", note.text),
            false => tracing::info!("{}", note.text),
        }
    }
    if let Err(error) = unexpired {
        tracing::error!("{error}; clients will refuse TLS until it is replaced and the node gets SIGHUP");
    }
    let to_file = config.log.file.is_some();
    let setup = Setup { flags, keys, log };
    run(&setup, runtime, config, certificates).inspect_err(|error| {
        if to_file {
            tracing::error!("{error:#}");
        }
    })
}

fn check_config(config: &Config) -> anyhow::Result<()> {
    if !config.data_dir.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        config.check_first_user()?;
    }
    runtime::Builder::new_current_thread().enable_all().build()?.block_on(async { auth::chain(config).map(drop) })?;
    config.notes.iter().try_for_each(|note| writeln!(io::stdout(), "{}", Printable(&note.text)))?;
    let place = Printable(config.data_dir.display());
    Ok(writeln!(io::stdout(), "The settings are valid: node {}, data in {place}", config.node_name)?)
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hang_up: Signal,
}

/// Runs the node until it is told to stop.
fn run(
    setup: &Setup,
    mut runtime: runtime::Builder,
    config: Config,
    certificates: Option<Certificates>,
) -> anyhow::Result<()> {
    let files = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let runtime = runtime.enable_all().build()?;
    let _inside = runtime.enter();
    // First, so that a signal during recovery is acted on after it.
    let signals = Signals {
        terminate: signal(SignalKind::terminate())?,
        interrupt: signal(SignalKind::interrupt())?,
        hang_up: signal(SignalKind::hangup())?,
    };
    // Caught, a write past `ulimit -f` fails like any other instead of ending the process.
    drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
    let chain = auth::chain(&config)?;
    let (name, directory) = (config.node_name.clone(), &config.data_dir);
    let broker = Broker::recover(
        name,
        directory,
        config.storage.page_memory.unwrap_or_else(crate::resources::default_page_memory),
        runtime.handle().clone(),
        crate::cluster::new_proxy,
    )?;
    // `leveretctl stop` takes the journal's lock to mean that the directory is busy, but sled's own lock can outlive
    // a drop. So both last until the process ends.
    std::mem::forget(broker.clone());
    #[cfg(target_env = "gnu")]
    heap::keep_slack();
    events::open_log(&config, &broker);
    broker.set_up_logins(chain, auth::throttle(&config));
    *broker.defaults.write() =
        Defaults { cluster_name: config.cluster_name.clone(), queue_type: config.default_queue_type };
    let watcher = broker.clone();
    runtime.spawn(async move { watcher.watch_wall_clock().await });
    let resources = reload::apply(&config, &broker);
    if resources.memory_used.zip(resources.memory_limit).is_none() {
        tracing::warn!("this system does not tell how much memory is used, so there is no memory alarm");
    }

    // Even a start that fails closes the journal, or the next one would take it for a crash.
    let tls = certificates.map(|certificates| Arc::new(Acceptor::new(certificates)));
    let served = runtime.block_on(serve(setup, App::new(config, broker.clone(), tls), signals));
    broker.suspend();
    events::close_log(&broker);
    let closed = broker.close().context("cannot write the last checkpoint; the next start recovers from the log");
    served.and(closed).inspect(|()| tracing::info!("stopped"))
}

async fn serve(setup: &Setup, mut app: App, mut signals: Signals) -> anyhow::Result<()> {
    let _pid_file = app.config.pid_file.as_deref().map(PidFile::write).transpose()?;
    // Everything is bound before anything is served or announced, so that a start either works or says why not.
    let http_sockets = plugins::bind(&plugins::OF_PROCESS, &app.config, &app.broker)?;
    let (stop, (operators, operator_streams)) = (CancellationToken::new(), mpsc::channel(16));
    let (links, mut own_listeners) = (CancellationToken::new(), Vec::new());
    // Only the cluster's port is served at once: the others have to reach a node that is catching up, and one that is handing over.
    if let Some((cluster, socket, trust)) = cluster::bind(&app.config, &app.broker)? {
        own_listeners.push(socket.announce());
        let operator = move |stream| _ = operators.try_send(stream);
        tokio::spawn(app.cluster.insert(cluster).clone().listen(socket.listener, trust, operator, links.clone()));
    }
    let _links = links.drop_guard();
    let sockets = match app.prepare().await {
        Ok(sockets) => sockets,
        // So that it can be reset.
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(crate::cluster::is_expulsion) => {
            tracing::error!("{error:#}");
            app.disconnect_clients().await;
            None
        }
        Err(error) => return Err(error),
    };
    let Config { data_dir, node_name, files, .. } = app.config.clone();
    let no_socket = || format!("cannot listen on {}", data_dir.join(SOCKET).display());
    let dir = DataDir::open(&data_dir).with_context(no_socket)?;
    let admin_listener = dir.listen().with_context(no_socket)?;

    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(node = %node_name, data_dir = %data_dir.display(), "leveret {version} started");
    if let Err(error) = dir.make_private() {
        tracing::warn!(%error, "cannot close the data directory to other users");
    }
    let _registration = Registration::new(&node_name, &data_dir)
        .inspect_err(|error| tracing::warn!(%error, "leveretctl will need --data-dir to find this node"));
    if app.tls.is_some()
        && sockets.is_some()
        && !sockets.iter().flatten().chain(&http_sockets).any(|socket| socket.protocol.is_tls())
    {
        tracing::warn!("no listener uses the TLS certificate: set amqp.tls_listen or http.tls_listen");
    }
    own_listeners.extend(http_sockets.iter().map(Socket::announce));
    sockets.into_iter().for_each(|sockets| app.serve(sockets));

    let (commands, mut commanded) = mpsc::channel(1);
    let (listeners, (web_listeners, own_listeners)) = (app.listeners(), watch::channel(own_listeners));
    let (history, history_stop) = (Arc::new(History::new(data_dir.join("history"))), CancellationToken::new());
    let recorder = tokio::spawn(history::run(history.clone(), app.connections.clone(), history_stop.clone()));
    let node = admin::Node {
        history,
        started: Instant::now(),
        data_dir,
        config_files: files,
        own_listeners,
        cluster: app.cluster.clone(),
        shovels: app.shovels.clone(),
        federation: app.federation.clone(),
        listeners,
        commands,
        amqp: amqp_settings(&app.config),
        connection_max: app.config.amqp.connection_max,
        intake: app.intake.clone(),
        log_file: app.config.log.file.as_ref().and_then(|file| std::path::absolute(file).ok()),
        settings: format!("{:#?}", app.config),
        target_cluster_size: app.config.cluster.target_size,
        tls: app.tls.clone(),
        logins: auth::login_methods(&app.config)?,
    };
    let api = admin::Api::new(app.connections.clone(), node, stop.clone());
    let mut web = Web { api: api.clone(), servers: Default::default(), listeners: web_listeners, stop: stop.clone() };
    http_sockets.into_iter().for_each(|socket| web.serve(socket, &app));
    let mut servers = JoinSet::new();
    servers.spawn(admin::listen_for_owner(admin_listener, api.clone()));
    servers.spawn(admin::serve_operators(operator_streams, api));
    let (mut is_ready, mut holds_parent, mut outcome) = (false, setup.flags.mode() == Run::Detached, Ok(()));

    // One thing at a time, and on the main thread, where waiting for a disk holds up no client.
    loop {
        if !is_ready && !app.is_waiting() {
            is_ready = true;
            supervisor::ready();
            if app.config.flavor == Flavor::RabbitMq && app.is_running() {
                announce_as_rabbitmq(&app.config, setup.flags.mode());
            }
        }
        tokio::select! {
            () = app.start_is_overdue(), if holds_parent => {
                holds_parent = false;
                detach::release_parent();
            }
            () = app.peers_found() => {
                outcome = app.finish_start().await;
                if outcome.is_err() {
                    break;
                }
            }
            _ = signals.terminate.recv() => break,
            _ = signals.interrupt.recv() => break,
            () = stop.cancelled() => break,
            _ = signals.hang_up.recv() => reload::run(setup, &app),
            () = app.expelled() => {
                tracing::error!("this node is no longer a member of its cluster, and stops serving clients");
                _ = execute(NodeCommand::StopApp, setup, &mut app, &mut web).await;
            }
            Some((command, reply)) = commanded.recv() => drop(reply.send(execute(command, setup, &mut app, &mut web).await)),
        }
    }

    tracing::info!("stopping");
    supervisor::stopping();
    drop(commanded);
    stop.cancel();
    history_stop.cancel();
    _ = recorder.await;
    app.disconnect_clients().await;
    web.servers.stop().await;
    servers.join_all().await;
    if let Err(error) = dir.remove_socket() {
        tracing::warn!(%error, "cannot remove the admin socket");
    }
    outcome
}

/// Scripts and Testcontainers wait for these words.
fn announce_as_rabbitmq(config: &Config, mode: Run) {
    let plugins = config.plugins.as_ref().map_or(0, Vec::len);
    tracing::info!("Server startup complete; {plugins} plugins started.");
    if mode == Run::Foreground && config.log.format == Format::Text {
        _ = writeln!(io::stdout(), "  Starting broker... completed with {plugins} plugins.");
    }
}

async fn execute(command: NodeCommand, setup: &Setup, app: &mut App, web: &mut Web) -> Result<(), CommandError> {
    let done = match command {
        NodeCommand::StopApp => app.stop().await,
        NodeCommand::StartApp => app.start().await,
        NodeCommand::Reset if app.is_started() => return Err(CommandError::AppIsRunning),
        NodeCommand::Reset => app.reset().await,
        NodeCommand::Switch { .. } | NodeCommand::SwitchEventExchange { .. } if !app.is_running() => {
            Err(anyhow::anyhow!("the app has stopped"))
        }
        NodeCommand::Switch { plugins, on } => switch::run(&plugins, on, app, web).await,
        NodeCommand::SwitchEventExchange { on } => switch::event_exchange(on, app).await,
        NodeCommand::SetLogLevel(level) => setup.log.set_level(level),
    };
    done.map_err(|error| {
        tracing::error!("{error:#}");
        CommandError::Failed(format!("{error:#}"))
    })
}
