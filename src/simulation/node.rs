//! One simulated machine, and the process that may run on it. Each process has a tokio runtime with a paused clock.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::network::{self, Dialler, Network};
use crate::broker::{Broker, Stored};
use crate::client::Connections;
use crate::cluster::{self, Cluster, Discovery, NEWEST_VERSION, Settings};
use crate::journal::TimedDisk;
use crate::message::{Clock, Millis};
use crate::trust::Stream;

/// The nodes take turns, each for this long.
pub const TICK: Duration = Duration::from_millis(10);

/// Where clients reach a node.
#[derive(Clone)]
pub struct Listener {
    pub runtime: Handle,
    pub connections: Arc<Connections>,
    pub stop: CancellationToken,
}

/// Of the nodes that serve clients.
pub type Listeners = Arc<Mutex<BTreeMap<usize, Listener>>>;

pub struct Node {
    pub number: usize,
    pub disk: TimedDisk,
    pub process: Option<Process>,
    network: Network,
    listeners: Listeners,
    random: Rng,
    span: Span,
}

pub struct Process {
    pub broker: Arc<Broker>,
    pub cluster: Arc<Cluster>,
    pub runtime: Runtime,
    pub is_frozen: bool,
    /// What SIGTERM does.
    pub stop: CancellationToken,
    main: JoinHandle<()>,
    /// The time that has passed while it was frozen.
    missed: Duration,
    /// The broker clock is set once for a whole process, so each node puts its own setting in place for its turn.
    clock: (i64, Millis),
}

pub fn new_runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

/// Runs every task until one tick has passed.
pub fn tick(runtime: &Runtime) {
    runtime.block_on(async { sleep(TICK).await });
}

pub fn name(number: usize) -> String {
    format!("n{number}")
}

impl Node {
    pub fn new(number: usize, network: Network, listeners: Listeners, mut random: Rng) -> Self {
        let (disk, span) = (TimedDisk::new(&mut random), tracing::error_span!("node", number));
        Self { number, disk, process: None, network, listeners, random, span }
    }

    pub fn start(&mut self, peers: &[usize]) {
        let (number, runtime, _span) = (self.number, new_runtime(), self.span.clone().entered());
        let entered = runtime.enter();
        self.disk.repair();
        let journal = self.disk.open().expect("a node cannot start");
        let broker =
            Broker::recover_from(name(number), Stored::new(journal), Handle::current(), cluster::new_proxy).unwrap();
        let discovery = Discovery { peers: peers.iter().copied().map(network::address).collect(), dns: None };
        let settings = Settings { ram: false, version: NEWEST_VERSION, discovery };
        let dialler = Arc::new(Dialler { network: self.network.clone(), node: number });
        let cluster = Cluster::new(broker.clone(), dialler, network::address(number), settings);

        let (served, handle) = (cluster.clone(), Handle::current());
        let accept = move |stream: Stream| drop(handle.spawn(served.clone().serve_peer(stream)));
        let mut network = self.network.lock();
        network.off.remove(&number);
        network.listeners.insert(number, Box::new(accept));

        let (stop, listeners) = (CancellationToken::new(), self.listeners.clone());
        let main = tokio::spawn(run(number, broker.clone(), cluster.clone(), listeners, stop.clone()));
        drop(entered);
        let (missed, clock) = (Duration::ZERO, (Clock::at_boot(), Clock::first_start()));
        self.process = Some(Process { broker, cluster, runtime, is_frozen: false, stop, main, missed, clock });
    }

    pub fn step(&mut self) {
        let Some(process) = &mut self.process else { return };
        if process.is_frozen {
            process.missed += TICK;
            return;
        }
        let span = self.span.enter();
        Clock::set_at_boot(process.clock.0);
        Clock::set_first_start(process.clock.1);
        if !process.missed.is_zero() {
            process.runtime.block_on(tokio::time::advance(std::mem::take(&mut process.missed)));
        }
        tick(&process.runtime);
        let entered = process.runtime.enter();
        let lives = self.disk.step(&process.broker.journal) && !process.main.is_finished();
        process.clock = (Clock::at_boot(), Clock::first_start());
        drop((entered, span));
        if !lives {
            self.kill();
        }
    }

    pub fn kill(&mut self) {
        let Some(process) = self.process.take() else { return };
        self.listeners.lock().remove(&self.number);
        self.network.lock().listeners.remove(&self.number);
        let entered = process.runtime.enter();
        self.disk.kill(&process.broker.journal, &mut self.random);
        drop(entered);
    }

    pub fn cut_power(&mut self) {
        self.kill();
        self.disk.cut_power();
        let mut network = self.network.lock();
        network.off.insert(self.number);
        network.reset(self.number);
    }

    pub fn wipe(&mut self) {
        self.kill();
        self.disk = TimedDisk::new(&mut self.random);
    }
}

/// What the daemon does between its start and its exit.
async fn run(number: usize, broker: Arc<Broker>, cluster: Arc<Cluster>, listeners: Listeners, stop: CancellationToken) {
    if let Err(error) = cluster.start().await {
        return tracing::error!(%error, "cannot take part in the cluster");
    }
    if cluster.needs_peers() {
        broker.suspend();
        cluster.find_peers(stop.clone()).await;
        if stop.is_cancelled() {
            return cluster.stop().await;
        }
        let seed = async { broker.seed("/", "guest", "guest").map_err(io::Error::other) };
        cluster.found_for_peers(seed).await.unwrap();
        cluster.end_search();
        broker.resume();
    }
    let (runtime, connections) = (Handle::current(), Connections::new(broker.clone()));
    listeners.lock().insert(number, Listener { runtime, connections, stop: stop.clone() });
    stop.run_until_cancelled(cluster.expelled()).await;
    broker.suspend();
    listeners.lock().remove(&number);
    stop.cancel();
    cluster.stop().await;
    broker.synced_at_last(broker.journal.end()).await;
}
