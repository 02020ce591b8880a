//! Starts the parts of a node, and stops them in order.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::broker::Broker;
use crate::config::Config;
use crate::data_dir::{DataDir, SOCKET};
use crate::{admin, amqp};

/// Connections that the kernel holds until they are accepted: enough for a fleet that reconnects at once.
const BACKLOG: u32 = 4096;
/// File descriptors that clients cannot take, so that the journal and `leveretctl` work however many come.
const OWN_DESCRIPTORS: u64 = 64;

/// Runs the node until it is told to stop.
pub fn run(config: &Config) -> anyhow::Result<()> {
    let files = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let _inside = runtime.enter();
    // First, so that a signal during recovery leads to a clean stop after it.
    let signalled = stop_signal()?;
    let broker = Broker::recover(&config.data_dir, config.storage.page_memory, runtime.handle().clone())?;
    // `leveretctl stop` takes the journal's lock to mean that the directory is busy, but sled's own lock can outlive
    // a drop. So both last until the process ends.
    std::mem::forget(broker.clone());
    let resources = broker.set_watermarks(config.alarms.memory_high_watermark, config.alarms.disk_free_limit);
    if resources.memory_used.zip(resources.memory_limit).is_none() {
        tracing::warn!("this system does not tell how much memory is used, so there is no memory alarm");
    }

    // Even a start that fails closes the journal, or the next one would take it for a crash.
    let served = runtime.block_on(serve(config, &broker, signalled));
    broker.suspend();
    let closed = broker.close().context("cannot write the last checkpoint; the next start recovers from the log");
    served.and(closed).inspect(|()| tracing::info!("stopped"))
}

async fn serve(config: &Config, broker: &Arc<Broker>, signalled: impl Future<Output = ()>) -> anyhow::Result<()> {
    broker.seed("/", "guest", "guest")?;
    // Everything is bound before anything is served or announced, so that a start either works or says why not.
    let mut listeners = Vec::new();
    let mut bind = |protocol: &'static str, address| {
        let failed = || format!("cannot listen for {} on {address}", protocol.to_uppercase());
        let listener = listen(address).with_context(failed)?;
        listeners.push(admin::Listener { protocol, address: listener.local_addr()? });
        anyhow::Ok(listener)
    };
    let amqp_listener = config.amqp.listen.map(|address| bind("amqp", address)).transpose()?;
    let no_socket = || format!("cannot listen on {}", config.data_dir.join(SOCKET).display());
    let dir = DataDir::open(&config.data_dir).with_context(no_socket)?;
    let admin_listener = dir.listen().with_context(no_socket)?;

    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(node = %config.node_name, data_dir = %config.data_dir.display(), "leveret {version} started");
    for admin::Listener { protocol, address } in &listeners {
        tracing::info!(%address, "listening for {}", protocol.to_uppercase());
    }
    let (stop, dismiss_clients) = (CancellationToken::new(), CancellationToken::new());
    let mut servers = JoinSet::new();
    let api = admin::Api { broker: broker.clone(), node: describe(config, listeners), stop: stop.clone() };
    servers.spawn(admin::listen(admin_listener, api));
    if let Some(listener) = amqp_listener {
        servers.spawn(amqp::listen(listener, broker.clone(), amqp_settings(config), dismiss_clients.clone()));
    }

    stop.run_until_cancelled(signalled).await;
    tracing::info!("stopping");
    stop.cancel();
    broker.suspend();
    dismiss_clients.cancel();
    servers.join_all().await;
    if let Err(error) = dir.remove_socket() {
        tracing::warn!(%error, "cannot remove the admin socket");
    }
    Ok(())
}

fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

fn describe(config: &Config, listeners: Vec<admin::Listener>) -> admin::Node {
    admin::Node {
        name: config.node_name.clone(),
        started: Instant::now(),
        data_dir: config.data_dir.clone(),
        config_file: config.file.clone(),
        listeners,
    }
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn client_descriptors() -> usize {
    let files = getrlimit(Resource::Nofile).current.map_or(u32::MAX.into(), |files| files.min(u32::MAX.into()));
    files.saturating_sub(OWN_DESCRIPTORS).max(1) as usize
}

pub fn amqp_settings(config: &Config) -> amqp::Settings {
    let amqp = &config.amqp;
    amqp::Settings {
        cluster_name: config.node_name.clone(),
        identify_as_rabbitmq: amqp.identify_as_rabbitmq,
        heartbeat: amqp.heartbeat,
        handshake_timeout: amqp.handshake_timeout,
        consumer_timeout: amqp.consumer_timeout,
        channel_max: amqp.channel_max,
        frame_max: amqp.frame_max,
        max_message_size: amqp.max_message_size,
        max_transaction_size: amqp.max_transaction_size,
        max_connection_memory: amqp.max_connection_memory,
        consumer_max_per_channel: amqp.consumer_max_per_channel.unwrap_or(usize::MAX),
        connections: amqp::Quota::new(amqp.connection_max.unwrap_or(usize::MAX)),
        sockets: Arc::new(Semaphore::new(client_descriptors())),
    }
}
