//! Memory, restart time and disk under huge backlogs, and what a bystander notices. Fails if a bound is missed.
//!
//! `cargo bench --bench backlog -- [WORD...]` runs the scenarios whose names have one of the words. It needs 6 GB of disk.

mod support;

use std::io::Write;
use std::net::TcpStream;
use std::process::ExitCode;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use leveret::wire::Method;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use support::{Client, Letter, Node, Report};

const MEMORY_MIB: f64 = 64.0;
const RESTART_SECONDS: f64 = 2.0;
/// An empty node has its reserve of 64 MiB, and two log files of 16 MiB.
const DISK_MIB: f64 = 128.0;
const STALL_MILLIS: f64 = 500.0;

type Scenario = fn(&mut Node, &mut Report);

const SCENARIOS: [(&str, Scenario); 9] = [
    ("large-persistent", |node, report| backlog(node, report, 5_000_000, 1024, true)),
    ("large-transient", |node, report| backlog(node, report, 5_000_000, 1024, false)),
    ("small-persistent", |node, report| backlog(node, report, 50_000_000, 16, true)),
    ("small-transient", |node, report| backlog(node, report, 50_000_000, 16, false)),
    ("many-queues", many_queues),
    ("never-acks", never_acks),
    ("stragglers", stragglers),
    ("purge-and-delete", purge_and_delete),
    ("bad-neighbours", bad_neighbours),
];

fn main() -> ExitCode {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let (words, mut report) = (support::arguments(), Report::default());
    for (name, scenario) in SCENARIOS {
        if words.is_empty() || words.iter().any(|word| name.contains(word)) {
            println!("{name}");
            let mut node = Node::start();
            scenario(&mut node, &mut report);
            report.check("peak resident memory, MiB", node.peak_memory(), MEMORY_MIB);
            report.check("errors in the log", node.logged_errors(), 0.0);
        }
    }
    report.exit_code()
}

fn fill(node: &Node, count: u64, size: impl Fn(u64) -> usize, persistent: bool) {
    let mut client = node.client().confirming();
    client.declare("q");
    (0..count).for_each(|serial| client.publish("", "q", Letter { serial, size: size(serial), persistent }));
    client.await_confirms();
}

/// Takes `count` messages, which must come in order, and lets `settle` answer each tag.
fn take(node: &Node, count: u64, prefetch: u16, settle: impl Fn(&mut Client, u64)) -> Client {
    let mut client = node.client();
    client.qos(prefetch);
    client.consume("q");
    for expected in 0..count {
        let (tag, serial) = client.receive();
        assert_eq!(serial, expected);
        settle(&mut client, tag);
    }
    assert_eq!(client.declare("q"), 0);
    client
}

fn drain(node: &Node, count: u64) {
    let ack = |client: &mut Client, tag: u64| {
        if tag.is_multiple_of(1000) {
            client.ack(tag, true);
        }
    };
    take(node, count, 10_000, ack).close();
}

fn check_disk(node: &Node, report: &mut Report, when: &str) {
    let start = Instant::now();
    while node.disk() > DISK_MIB && start.elapsed() < Duration::from_secs(60) {
        sleep(Duration::from_millis(200));
    }
    report.check(format_args!("disk {:.0} s after {when}, MiB", start.elapsed().as_secs_f64()), node.disk(), DISK_MIB);
}

fn backlog(node: &mut Node, report: &mut Report, count: u64, size: usize, persistent: bool) {
    fill(node, count, |_| size, persistent);
    report.check("restart after kill -9, s", node.crash(), RESTART_SECONDS);
    assert_eq!(node.client().declare("q"), if persistent { count } else { 0 });
    if !persistent {
        check_disk(node, report, "the restart");
        fill(node, count, |_| size, persistent);
    }
    drain(node, count);
    check_disk(node, report, "the drain");
}

/// 2,000 queues of 1,000 messages, filled in turns and drained all at once, while idle sockets take every descriptor.
fn many_queues(node: &mut Node, report: &mut Report) {
    let (queues, depth) = (Vec::from_iter((0..2000).map(|number| format!("q{number}"))), 1000);
    let mut client = node.client().confirming();
    queues.iter().for_each(|queue| _ = client.declare(queue));
    let crowd = Vec::from_iter((0..2000).map(|_| TcpStream::connect(node.address).unwrap()));
    let count = depth * queues.len() as u64;
    for (serial, queue) in (0..count).zip(queues.iter().cycle()) {
        client.publish("", queue, Letter { serial, size: 1024, persistent: true });
    }
    client.await_confirms();
    drop(crowd);
    report.check("errors in the log", node.logged_errors(), 0.0);
    report.check("restart after kill -9, s", node.crash(), RESTART_SECONDS);

    let (mut client, mut next) = (node.client(), Vec::from_iter(0..queues.len() as u64));
    client.qos(100);
    queues.iter().for_each(|queue| client.consume(queue));
    for _ in 0..count {
        let (tag, serial) = client.receive();
        let next = &mut next[serial as usize % queues.len()];
        assert_eq!(serial, std::mem::replace(next, serial + queues.len() as u64));
        client.ack(tag, false);
    }
    client.close();
    check_disk(node, report, "the drain");
}

/// Sizes vary, which is the hard case for keeping unacknowledged messages as ranges.
fn never_acks(node: &mut Node, report: &mut Report) {
    let count = 10_000_000;
    fill(node, count, |serial| 16 + serial as usize % 251, true);
    take(node, count, 0, |_, _| {}).close();
    drain(node, count);
    check_disk(node, report, "the drain");
}

/// A segment holds about 15,000 of these messages, and one in 10,000 stays unacknowledged.
fn stragglers(node: &mut Node, report: &mut Report) {
    let count = 2_000_000;
    fill(node, count, |_| 1024, true);
    let holder = take(node, count, 10_000, |client, tag| {
        if !tag.is_multiple_of(10_000) {
            client.ack(tag, false);
        }
    });
    check_disk(node, report, "the drain");
    holder.close();
    assert_eq!(node.client().declare("q"), count / 10_000);
}

fn purge_and_delete(node: &mut Node, report: &mut Report) {
    let purge = Method::QueuePurge { ticket: 0, queue: "q", no_wait: false };
    let delete = Method::QueueDelete { ticket: 0, queue: "q", if_unused: false, if_empty: false, no_wait: false };
    for (name, method) in [("the purge", purge), ("the delete", delete)] {
        fill(node, 5_000_000, |_| 1024, true);
        let stall = longest_stall(node, || {
            node.client().call(method);
            check_disk(node, report, name);
        });
        report.check(format_args!("longest stall during {name}, ms"), stall, STALL_MILLIS);
    }
}

fn bad_neighbours(node: &mut Node, report: &mut Report) {
    fill(node, 200_000, |_| 1024, false);
    let qos = Method::BasicQos { prefetch_size: 0, prefetch_count: 1, global: false };
    let deaf = |client: &mut Client| {
        client.consume("q");
        client.flush();
        client.send(qos);
    };
    let flood = |client: &mut Client| client.send(Method::QueuePurge { ticket: 0, queue: "empty", no_wait: true });
    let unroutable =
        |client: &mut Client| client.publish("", "nowhere", Letter { serial: 0, size: 16, persistent: true });
    node.client().declare("empty");
    for (name, prepare, bytes_a_write) in [
        ("never reads", &deaf as &(dyn Fn(&mut Client) + Sync), 1 << 20),
        ("trickles bytes", &unroutable, 1),
        ("floods with publishes", &unroutable, 1 << 20),
        ("floods with methods", &flood, 1 << 20),
    ] {
        let stall = longest_stall(node, || {
            let (mut client, start) = (node.client(), Instant::now());
            prepare(&mut client);
            client.socket.set_write_timeout(Some(Duration::from_secs(3))).unwrap();
            let bytes = client.output.repeat(10_000);
            let mut writes = bytes.chunks(bytes_a_write).cycle().take_while(|_| start.elapsed().as_secs() < 5);
            // It fails when the broker stops reading a client that does not read.
            _ = writes.try_for_each(|part| client.socket.write_all(part));
        });
        report.check(format_args!("longest stall beside one who {name}, ms"), stall, STALL_MILLIS);
    }
}

/// The longest that a bystander waits for the confirm of a persistent message while `trouble` runs.
fn longest_stall(node: &Node, trouble: impl FnOnce() + Send) -> f64 {
    let (mut client, mut longest) = (node.client().confirming(), Duration::ZERO);
    client.declare("bystander");
    thread::scope(|scope| {
        let trouble = scope.spawn(trouble);
        while !trouble.is_finished() {
            let start = Instant::now();
            client.publish("", "bystander", Letter { serial: 0, size: 16, persistent: true });
            client.await_confirms();
            longest = longest.max(start.elapsed());
            sleep(Duration::from_millis(1));
        }
    });
    longest.as_secs_f64() * 1000.0
}
