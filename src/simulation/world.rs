//! The nodes, their network and their clients, moved through time together.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use super::clients::{CONSUMERS, Clients};
use super::ledger::now;
use super::network::Network;
use super::node::{self, Listeners, Node, Process, TICK};
use super::topology::{self, Route};
use crate::cluster::{QueueView, View};
use crate::host::SIMULATED_TIME;

/// Whatever is waited for has to come about in this much simulated time.
const TIMEOUT: Duration = Duration::from_secs(240);
/// A condition is looked at after so many ticks.
const TICKS_PER_CHECK: u32 = 10;

pub struct World {
    /// By their numbers, with those that have been forgotten.
    pub nodes: Vec<Node>,
    pub members: Vec<usize>,
    pub network: Network,
    pub clients: Arc<Clients>,
    pub random: Rng,
    /// Whether the one node of the classic queue has lost its disk.
    pub is_classic_lost: bool,
    /// Whether a node that exits is started again, as after a failed write of its manifest.
    pub is_supervised: bool,
    /// The clients run on it.
    runtime: Runtime,
}

impl World {
    pub fn new(seed: u64) -> Self {
        SIMULATED_TIME.set(Some(Duration::ZERO));
        let mut random = Rng::with_seed(seed);
        Self {
            nodes: Vec::new(),
            members: Vec::new(),
            network: Network::default(),
            clients: Arc::new(Clients::new(Listeners::default(), random.fork())),
            random,
            is_classic_lost: false,
            is_supervised: false,
            runtime: node::new_runtime(),
        }
    }

    /// Forms a cluster whose disks take `sync_time`, declares the topology, and starts the clients.
    pub fn form(&mut self, size: usize, sync_time: Duration) {
        for _ in self.members.len()..size {
            self.add_node();
        }
        for node in self.members.clone() {
            self.nodes[node].disk.sync_time = sync_time;
            self.start(node);
        }
        self.await_whole();
        let broker = self.process(0).broker.clone();
        let policy =
            self.process(0).runtime.spawn(async move { broker.apply(topology::mirror("mirrored", 3)).await.map(drop) });
        self.finish(policy).unwrap();
        self.finish(self.runtime.spawn(self.clients.clone().declare_topology())).unwrap();
        self.await_whole();
        for (queue, action) in CONSUMERS {
            self.runtime.spawn(self.clients.clone().consume(queue, action));
        }
        self.runtime.spawn(self.clients.clone().churn());
        self.members.clone().into_iter().for_each(|node| self.add_publisher(node));
    }

    /// It is among the peers of each node that starts from now on.
    pub fn add_node(&mut self) -> usize {
        let (number, listeners) = (self.nodes.len(), self.clients.listeners.clone());
        self.nodes.push(Node::new(number, self.network.clone(), listeners, self.random.fork()));
        self.members.push(number);
        number
    }

    pub fn add_publisher(&self, node: usize) {
        self.runtime.spawn(self.clients.clone().publish(node));
    }

    /// Does nothing if the node is running.
    pub fn start(&mut self, node: usize) {
        if self.nodes[node].process.is_none() {
            self.nodes[node].start(&self.members);
        }
    }

    pub fn process(&self, node: usize) -> &Process {
        self.nodes[node].process.as_ref().expect("a node has exited")
    }

    fn tick(&mut self) {
        SIMULATED_TIME.set(Some(now() + TICK));
        self.network.lock().advance(now());
        self.nodes.iter_mut().for_each(Node::step);
        node::tick(&self.runtime);
    }

    pub fn run_for(&mut self, time: Duration) {
        (0..time.as_millis() / TICK.as_millis()).for_each(|_| self.tick());
    }

    /// Runs until `check` passes, and fails with what it last said if that takes too long.
    pub fn run_until<T>(&mut self, mut check: impl FnMut(&mut Self) -> Result<T, String>) -> T {
        let began = now();
        loop {
            if self.is_supervised {
                self.members.clone().into_iter().for_each(|member| self.start(member));
            }
            match check(self) {
                Ok(found) => return found,
                Err(why) => assert!(now() - began < TIMEOUT, "{why}"),
            }
            self.run_for(TICKS_PER_CHECK * TICK);
        }
    }

    pub fn finish<T>(&mut self, mut task: JoinHandle<T>) -> T {
        self.run_until(|_| (&mut task).now_or_never().ok_or("a request has no answer".into())).unwrap()
    }

    pub fn view(&self, node: usize) -> Option<View> {
        self.nodes[node].process.as_ref()?.cluster.view()
    }

    /// The node that leads the queue, as that node sees it.
    pub fn leader_of(&self, queue: &str) -> Option<usize> {
        self.members.iter().copied().find(|&node| {
            let queue =
                self.nodes[node].process.as_ref().and_then(|process| process.broker.vhost("/").ok()?.find_queue(queue));
            let place = queue.and_then(|queue| match self.view(node)?.of(&queue)? {
                QueueView::Replicated(group) => group.leader.clone(),
                QueueView::Home(_) => None,
            });
            place == Some(node::name(node))
        })
    }

    /// Passes if each member knows the same members, and every replica votes.
    pub fn check_whole(&self) -> Result<(), String> {
        for &node in &self.members {
            let view = self.view(node).ok_or(format!("node {node} is in no cluster"))?;
            let knows_all = self.members.iter().all(|&other| view.is_running(&node::name(other)));
            if !knows_all || view.nodes.len() != self.members.len() {
                return Err(format!("node {node} has other members in reach"));
            } else if !self.clients.listeners.lock().contains_key(&node) {
                return Err(format!("node {node} serves no clients"));
            }
            for group in view.groups.iter().chain([&view.definitions]) {
                if group.leader.is_none() {
                    return Err(format!("node {node} knows no leader of group {}", group.id));
                } else if let Some(learner) = group.replicas.iter().find(|replica| !replica.votes) {
                    return Err(format!("{} does not vote in group {}", learner.node, group.id));
                }
            }
        }
        Ok(())
    }

    pub fn await_whole(&mut self) {
        self.run_until(|world| world.check_whole());
    }

    /// Returns once each of these nodes has confirmed a new message on every route.
    pub fn await_flow(&mut self, nodes: &[usize], routes: &[Route]) {
        let began = now();
        self.run_until(|world| {
            let mut ways = nodes.iter().flat_map(|&node| routes.iter().map(move |&route| (node, route)));
            let ledger = world.clients.ledger.lock();
            let stuck = ways.find(|&(node, route)| !ledger.flows_since(began, node, route));
            stuck.map_or(Ok(()), |(node, route)| Err(format!("node {node} confirms nothing on the route {route:?}")))
        });
    }
}
