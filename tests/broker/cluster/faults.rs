//! Faults under traffic. `CHAOS_SEEDS=100..120 cargo test --test broker schedules` runs other schedules.

use std::fs;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::traffic::{BACKLOG, PADDING, Stuck, Traffic};
use super::*;
use Fault::*;

/// A fault that a majority cannot work around is mended after this long.
const LONGEST: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    Freeze,
    Isolate,
    Halves,
    /// The node hears the others, but they do not hear it.
    Mute,
    Deafen,
    /// The node can dial nobody, but can be dialled.
    Firewall,
    /// Two sides that can each reach the node, but not each other.
    Bridge,
    KillAll,
    Restart,
    Wipe,
    /// The node is killed and forgotten, and a new one joins.
    Replace,
    /// The node is reset, and joins again.
    Leave,
    Damage,
}

struct Run {
    // Before the cluster, so that the clients go first.
    traffic: Traffic,
    cluster: Cluster,
    members: Vec<usize>,
    random: Rng,
}

impl Run {
    fn start(size: usize, seed: u64) -> Self {
        let cluster = Cluster::proxied(size);
        Self { traffic: Traffic::start(&cluster), cluster, members: (0..size).collect(), random: Rng::with_seed(seed) }
    }

    fn kill(&mut self, node: usize) {
        self.traffic.disconnect(node, || self.cluster[node].kill());
    }

    fn resume(&mut self, node: usize) {
        self.cluster.resume(node);
        self.traffic.attach(&self.cluster, node);
    }

    fn join(&mut self, node: usize, member: usize) {
        self.cluster.join(node, member);
        self.traffic.attach(&self.cluster, node);
    }

    /// Waits until all but the nodes that are `out` carry on, and checks that those confirm nothing meanwhile.
    /// Returns the longest that a confirm has taken, or else what is still stuck.
    fn outlast(&self, out: &[usize], patience: Duration) -> Result<Duration, Stuck> {
        let began = Instant::now();
        // Two nodes of five may be two of the backlog's three replicas.
        let counts = |queue: &str| out.len() < 2 || queue != BACKLOG;
        let stuck = || {
            let all = self.traffic.stuck_since(began).into_iter();
            Vec::from_iter(all.filter(|(node, queue)| !out.contains(node) && counts(queue)))
        };
        while !stuck().is_empty() && began.elapsed() < patience {
            std::thread::sleep(Duration::from_millis(20));
        }
        let (stuck, ledger) = (stuck(), self.traffic.ledger());
        let mut counted = ledger.confirmed_since(began).filter(|sent| counts(sent.queue));
        assert!(!counted.any(|sent| out.contains(&sent.node)), "a minority has confirmed a message");
        let waits = ledger.sent.iter().filter_map(|sent| sent.confirmed.filter(|&wait| sent.at + wait >= began));
        if stuck.is_empty() { Ok(waits.max().unwrap_or_default()) } else { Err(stuck) }
    }

    /// Brings the fault upon the node, mends it, and returns what [`Self::outlast`] said.
    fn suffer(&mut self, fault: Fault, node: usize, patience: Duration) -> Result<Duration, Stuck> {
        let mut others = Vec::from_iter(self.members.iter().copied().filter(|&other| other != node));
        self.random.shuffle(&mut others);
        let (near, far) = others.split_at(others.len() / 2);
        let mut out = vec![node];
        match fault {
            Kill | Wipe | Replace | Damage => self.kill(node),
            Freeze => self.cluster[node].freeze(),
            Isolate => self.cluster.network().separate(&out, &others),
            Halves => {
                out.extend(&near[1..]);
                self.cluster.network().separate(&out, &[far, &near[..1]].concat());
            }
            Mute => others.iter().for_each(|&other| self.cluster.network().stall(node, other)),
            Deafen => others.iter().for_each(|&other| self.cluster.network().stall(other, node)),
            Firewall => others.iter().for_each(|&other| self.cluster.network().cut(node, other)),
            Bridge => {
                out.clear();
                self.cluster.network().separate(near, far);
            }
            KillAll => {
                // So that none outlives another by long enough to notice.
                self.members.iter().for_each(|&member| self.cluster[member].freeze());
                self.members.clone().into_iter().for_each(|member| self.kill(member));
            }
            Restart => self.traffic.disconnect(node, || self.cluster[node].terminate()),
            Leave => self.traffic.disconnect(node, || drop(self.cluster[node].script("stop_app\nreset"))),
        }
        let wait = self.outlast(&out, patience);
        println!("{fault:?} of node {node}: the longest wait for a confirm was {wait:.2?}");
        match fault {
            Kill | Restart => self.resume(node),
            Freeze => self.cluster[node].thaw(),
            Isolate | Halves | Mute | Deafen | Firewall | Bridge => self.cluster.network().heal(),
            KillAll => [&[node], &others[..]].concat().into_iter().for_each(|member| self.resume(member)),
            Wipe => {
                self.cluster[node].wipe();
                self.cluster.resume(node);
                self.join(node, others[0]);
            }
            Replace => {
                self.cluster[others[0]].ctl(&["forget_cluster_node", &Cluster::name(node)]);
                let new = self.cluster.add("");
                self.join(new, others[1]);
                self.members = [others, vec![new]].concat();
            }
            Leave => {
                self.cluster[node].start_app();
                self.join(node, others[0]);
            }
            Damage => {
                damage(&self.cluster[node]);
                self.resume(node);
            }
        }
        self.traffic.await_flow();
        wait
    }
}

/// Changes a bit of every tenth message, wherever the node has written it.
fn damage(node: &Broker) {
    let files = ["log", "segments"].into_iter().flat_map(|folder| fs::read_dir(node.data().join(folder)).unwrap());
    let mut count = 0;
    for path in files.map(|file| file.unwrap().path()) {
        let mut bytes = fs::read(&path).unwrap();
        let places = Vec::from_iter(memchr::memmem::find_iter(&bytes, PADDING).step_by(10));
        places.iter().for_each(|&at| bytes[at] ^= 1);
        count += places.len();
        fs::write(path, bytes).unwrap();
    }
    assert!(count > 0);
}

/// Node 0 leads the definitions and two queues at first, and each other node some queue.
fn survives(size: usize, faults: &[(Fault, usize)]) {
    let mut run = Run::start(size, 0);
    for &(fault, node) in faults {
        match fault {
            // A client on one side cannot reach a leader on the other, so nothing may be lost but some are stuck.
            Bridge => _ = run.suffer(fault, node, LONGEST),
            _ => _ = run.suffer(fault, node, PATIENCE).expect("the others have not carried on"),
        }
    }
    run.traffic.audit();
}

#[test]
fn the_others_carry_on_when_a_leader_dies_freezes_or_is_cut_off() {
    survives(3, &[(Kill, 0), (Freeze, 1), (Isolate, 2), (KillAll, 1)]);
}

#[test]
fn links_fail_one_way_or_around_a_bridge() {
    survives(3, &[(Mute, 0), (Deafen, 1), (Firewall, 2), (Bridge, 0)]);
}

#[test]
fn every_disk_is_lost_in_turn() {
    survives(3, &[(Wipe, 0), (Replace, 1), (Leave, 2), (Damage, 0)]);
}

#[test]
fn five_nodes_are_split_and_changed() {
    survives(5, &[(Halves, 0), (Replace, 1), (Kill, 2)]);
}

#[test]
fn draining_growing_and_rebalancing_repeat_no_message() {
    let mut run = Run::start(3, 0);
    for node in 0..2 {
        run.cluster[node].ctl(&["drain"]);
        run.traffic.await_flow();
        run.cluster[node].ctl(&["revive"]);
    }
    let new = run.cluster.add("");
    run.join(new, 0);
    run.cluster[0].script(r#"set_policy ha ^mirrored$ {"ha-mode":"exactly","ha-params":3}"#);
    eventually(true, || run.cluster.nodes.iter().any(|node| node.log().contains("a queue has moved")));
    run.cluster[new].ctl(&["rebalance"]);
    eventually(true, || run.cluster[0].script("list_queues -s leader").contains(&Cluster::name(new)));
    run.traffic.await_flow();
    assert_eq!(run.traffic.audit(), 0, "messages came twice");
}

#[test]
fn a_round_trip_of_half_a_second_costs_no_leader_and_no_publish() {
    let mut run = Run::start(3, 0);
    run.traffic.await_flow();
    run.cluster.network().set_round_trip(Duration::from_millis(500));
    (0..3).for_each(|_| run.traffic.await_flow());
    assert!(run.cluster.nodes.iter().all(|node| !node.log().contains("lost a group's majority")));
    run.suffer(Kill, 0, PATIENCE).expect("the others have not carried on");
    run.cluster.network().heal();
    run.traffic.audit();
}

#[test]
fn seeded_schedules_lose_no_message() {
    let seeds = std::env::var("CHAOS_SEEDS").unwrap_or("0..1".into());
    let (first, end) = seeds.split_once("..").expect("CHAOS_SEEDS is a range, such as 10..20");
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        println!("seed {seed}");
        let mut run = Run::start(if seed % 2 == 0 { 3 } else { 5 }, seed);
        let mut faults = vec![Kill, Freeze, Isolate, Halves, Mute, Deafen, Firewall, Bridge, KillAll, Restart];
        faults.extend([Wipe, Replace, Leave, Damage]);
        for _ in 0..3 {
            let (fault, node) = (*run.random.choice(&faults).unwrap(), *run.random.choice(&run.members).unwrap());
            // Some faults end before anyone has noticed, or in the middle of the election.
            let patience = LONGEST.mul_f32(run.random.f32());
            _ = run.suffer(fault, node, patience);
            // Damage may be found much later, and a second replica must not be lost before then.
            faults.retain(|other| fault != Damage || ![Wipe, Replace, Leave, Damage].contains(other));
        }
        run.traffic.audit();
    }
}
