//! The faults of one seed, and what its operator does. They overlap, and many end before anyone has noticed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use Fault::*;
use futures_util::FutureExt;

use super::node;
use super::topology::{self, Route};
use super::world::World;
use crate::broker::Broker;
use crate::cluster::Cluster;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    PowerCut,
    /// The node is back before the others have elected another.
    Flicker,
    Blackout,
    Stop,
    Freeze,
    Isolate,
    Halves,
    Mute,
    Deafen,
    /// Two nodes cannot reach each other.
    Bridge,
    ResetConnections,
    SlowLinks,
    SlowDisk,
    SlowDisks,
    HungDisk,
    FullDisk,
    FailingDisk,
    Wipe,
    Replace,
    /// All nodes but one are lost, and that one is made a cluster by force.
    Disaster,
    Grow,
    Drain,
    Rebalance,
    Mirror,
    Repair,
}

const FAULTS: [Fault; 29] = [
    Kill,
    PowerCut,
    Flicker,
    Flicker,
    Blackout,
    Stop,
    Freeze,
    Isolate,
    Halves,
    Mute,
    Deafen,
    Bridge,
    ResetConnections,
    SlowLinks,
    SlowDisk,
    SlowDisks,
    HungDisk,
    FullDisk,
    FailingDisk,
    Wipe,
    Replace,
    Disaster,
    Grow,
    Drain,
    Rebalance,
    Mirror,
    Mirror,
    Repair,
    Repair,
];
const MOST_NODES: usize = 5;

pub fn run(world: &mut World) {
    let size = if world.random.u8(..6) == 0 { MOST_NODES } else { 3 };
    world.boot(size);
    world.form(size, Duration::ZERO);
    world.clients.is_unruly.store(true, Relaxed);
    world.repair_faults();
    for _ in 0..world.random.u8(3..9) {
        let longest = world.random.choice([300, 2000, 6000]).unwrap();
        let pause = world.time_up_to(longest);
        world.run_for(pause);
        let (fault, node) = (world.random.choice(FAULTS).unwrap(), *world.random.choice(&world.members).unwrap());
        tracing::warn!(?fault, node, "FAULT");
        world.suffer(fault, node);
        world.is_supervised = false;
    }
    let longest = world.random.choice([300, 4000, 4000, 20_000]).unwrap();
    let pause = world.time_up_to(longest);
    world.run_for(pause);
    tracing::warn!("FAULTS END");
    world.clients.is_unruly.store(false, Relaxed);
    world.recover();
}

impl World {
    fn time_up_to(&mut self, millis: u64) -> Duration {
        Duration::from_millis(self.random.u64(..=millis))
    }

    /// Empty nodes start in any order, and some lose their power or their links meanwhile.
    fn boot(&mut self, size: usize) {
        (0..size).for_each(|_| _ = self.add_node());
        for _ in 0..self.random.usize(..3 * size) {
            let (node, pause) = (self.random.usize(..size), self.time_up_to(400));
            self.start(node);
            self.run_for(pause);
            if let Some(&fault) = [Kill, PowerCut, Isolate, Repair].get(self.random.usize(..16)) {
                self.suffer(fault, node);
            }
        }
        self.repair_faults();
    }

    fn suffer(&mut self, fault: Fault, node: usize) {
        let mut others = Vec::from_iter(self.members.iter().copied().filter(|&other| other != node));
        self.random.shuffle(&mut others);
        match fault {
            Kill => self.nodes[node].kill(),
            PowerCut => self.nodes[node].cut_power(),
            Flicker => {
                let (sync_time, off) = (self.time_up_to(600), self.time_up_to(500));
                self.nodes[node].disk.sync_time = sync_time;
                self.run_for(sync_time);
                self.nodes[node].cut_power();
                self.run_for(off);
                self.start(node);
            }
            Blackout => {
                self.nodes.iter_mut().for_each(|node| node.cut_power());
                others.iter().for_each(|&other| self.start(other));
            }
            Stop => self.nodes[node].process.iter().for_each(|process| process.stop.cancel()),
            Freeze => self.nodes[node].process.iter_mut().for_each(|process| process.is_frozen = true),
            Isolate => self.separate(&[node], &others),
            Halves => {
                let (near, far) = others.split_at(others.len() / 2 - 1);
                self.separate(&[near, &[node]].concat(), far);
            }
            Mute => self.network.lock().stalled.extend(others.iter().map(|&other| (node, other))),
            Deafen => self.network.lock().stalled.extend(others.iter().map(|&other| (other, node))),
            Bridge => self.separate(&[node], &others[..1]),
            ResetConnections => self.network.lock().reset(node),
            SlowLinks => {
                let delay = self.time_up_to(250);
                self.network.lock().delay = delay;
            }
            SlowDisk => self.nodes[node].disk.sync_time = self.time_up_to(5000),
            SlowDisks => self.members.clone().into_iter().for_each(|member| self.suffer(SlowDisk, member)),
            HungDisk => self.nodes[node].disk.sync_time = Duration::MAX,
            FullDisk => self.nodes[node].disk.fill(self.random.u64(..100_000)),
            FailingDisk => self.nodes[node].disk.fail(self.random.u32(1..20)),
            Wipe | Replace => self.lose_disk(node, fault == Replace),
            Disaster if self.members.len() > 3 => {}
            Disaster => self.lose_all_but(node, &others),
            Grow if self.members.len() == MOST_NODES => {}
            Grow => self.grow(),
            Drain => {
                let drained = self.random.u8(..3) > 0;
                self.command(node, move |_, cluster| async move { cluster.set_drained(drained).await.is_ok() });
            }
            Rebalance => self.command(node, |_, cluster| async move { cluster.rebalance().await.is_ok() }),
            Mirror => {
                let (queue, replicas) = (self.random.choice(["mirrored", "classic"]), self.random.choice([3, 5, 7]));
                let change = topology::mirror(queue.unwrap(), replicas.unwrap());
                self.command(node, |broker, _| async move { broker.apply(change).await.is_ok() });
            }
            Repair => self.repair_faults(),
        }
    }

    pub fn separate(&self, these: &[usize], those: &[usize]) {
        let ways = these.iter().flat_map(|&this| those.iter().flat_map(move |&that| [(this, that), (that, this)]));
        self.network.lock().stalled.extend(ways);
    }

    /// An operator's command, which nobody waits for.
    fn command<F>(&self, node: usize, command: impl FnOnce(Arc<Broker>, Arc<Cluster>) -> F)
    where
        F: Future<Output = bool> + Send + 'static,
    {
        if let Some(process) = &self.nodes[node].process {
            let command = command(process.broker.clone(), process.cluster.clone());
            process.runtime.spawn(command.map(|succeeded| tracing::info!(succeeded, "a command has ended")));
        }
    }

    fn grow(&mut self) {
        let node = self.add_node();
        self.start(node);
        self.add_publisher(node);
    }

    /// Only one disk is ever lost at a time, since a cluster of three promises no more.
    fn lose_disk(&mut self, node: usize, is_forgotten: bool) {
        self.recover();
        self.is_classic_lost |= node == 0;
        self.nodes[node].wipe();
        if is_forgotten {
            self.members.retain(|&member| member != node);
            self.forget_lost_nodes();
            self.grow();
        } else {
            self.start(node);
        }
    }

    /// One after the other, so that the survivor has been part of every majority and nothing may be lost.
    fn lose_all_but(&mut self, survivor: usize, others: &[usize]) {
        self.recover();
        self.is_classic_lost |= survivor != 0;
        self.members = vec![survivor, others[1]];
        self.nodes[others[0]].cut_power();
        let replicated = Vec::from_iter(Route::ALL.into_iter().filter(|&route| route != Route::Classic));
        self.await_flow(&[survivor], &replicated);
        self.run_for(Duration::from_secs(3));
        self.nodes[others[1]].cut_power();
        self.members = vec![survivor];
        while self.view(survivor).is_none_or(|view| view.nodes.len() > 1) {
            self.start(survivor);
            self.run_for(Duration::from_secs(4));
            self.command(survivor, |_, cluster| async move { cluster.force().await.is_ok() });
            let pause = self.time_up_to(300);
            self.run_for(pause);
            if self.random.u8(..3) == 0 {
                self.nodes[survivor].cut_power();
                self.start(survivor);
            }
        }
        others.iter().for_each(|_| self.grow());
    }

    fn forget_lost_nodes(&mut self) {
        let asked = *self.random.choice(&self.members).unwrap();
        let lost = (0..self.nodes.len()).filter(|node| !self.members.contains(node)).map(node::name);
        for name in lost.filter(|name| self.view(asked).is_some_and(|view| view.node(name).is_some())) {
            self.command(asked, |_, cluster| async move { cluster.forget(&name).await.is_ok() });
        }
    }

    /// Even without a fault, disks and links take a little time.
    fn repair_faults(&mut self) {
        let delay = self.time_up_to(20);
        self.network.lock().delay = delay;
        self.network.lock().stalled.clear();
        for member in self.members.clone() {
            self.nodes[member].disk.sync_time = self.time_up_to(30);
            self.nodes[member].disk.repair();
            self.nodes[member].process.iter_mut().for_each(|process| process.is_frozen = false);
            self.start(member);
        }
    }

    /// Repairs every fault, and returns once the cluster is whole.
    fn recover(&mut self) {
        self.repair_faults();
        self.is_supervised = true;
        self.run_until(|world| {
            let is_stopping = |&member: &usize| world.process(member).stop.is_cancelled();
            if world.members.iter().any(is_stopping) {
                return Err("a node does not stop".into());
            }
            if world.random.u8(..20) == 0 {
                world.forget_lost_nodes();
            }
            world.check_whole()
        });
    }
}
