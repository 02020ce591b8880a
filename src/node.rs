//! Starts the parts of a node, and stops them in order.

use std::net::SocketAddr;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::amqp;
use crate::broker::Broker;
use crate::config::Config;

/// Connections that the kernel holds until they are accepted: enough for a fleet that reconnects at once.
const BACKLOG: u32 = 4096;

/// Runs the node until it is told to stop.
pub fn run(config: &Config) -> anyhow::Result<()> {
    let files = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    tokio::runtime::Builder::new_multi_thread().enable_all().build()?.block_on(serve(config))
}

async fn serve(config: &Config) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let broker = Broker::open(&config.data_dir, config.storage.page_memory, Handle::current())?;
    let stop = CancellationToken::new();
    let mut listeners = tokio::task::JoinSet::new();
    if let Some(address) = config.amqp.listen {
        let listener = listen(address).with_context(|| format!("cannot listen for AMQP on {address}"))?;
        tracing::info!(address = %listener.local_addr()?, "listening for AMQP");
        listeners.spawn(amqp::listen(listener, broker.clone(), amqp_settings(config), stop.clone()));
    }

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    broker.suspend();
    stop.cancel();
    listeners.join_all().await;
    broker.close().context("cannot write the last checkpoint; the next start recovers from the log")?;
    tracing::info!("stopped");
    Ok(())
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn amqp_settings(config: &Config) -> amqp::Settings {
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
    }
}
