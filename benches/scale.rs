//! The cost of one operation on a node of a usual size and of ten times that, a quiet queue beside a busy one, and
//! the memory that many queues and bindings take.

mod support;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use leveret::message::Table;
use leveret::wire::Method;
use support::{Client, Letter, Node};

const LETTER: Letter = Letter { serial: 0, size: 256, persistent: false };
const MESSAGES: u64 = 500_000;

fn main() {
    let parts = [("bindings", bindings as fn(u64), 10_000), ("queues", queues, 5_000), ("consumers", consumers, 100)];
    for (_, part, size) in parts.into_iter().filter(|(name, ..)| support::is_chosen(name)) {
        part(size);
        part(10 * size);
    }
    if support::is_chosen("latency") {
        latency();
    }
    if support::is_chosen("history") {
        history(10_000);
    }
    if support::is_chosen("memory") {
        memory("20,000 queues with six bindings and ten messages each", 20_000, many_queues);
        memory("100,000 direct bindings", 100_000, |client, count| many_bindings(client, count, "amq.direct"));
        memory("100,000 topic bindings", 100_000, |client, count| many_bindings(client, count, "amq.topic"));
    }
    if support::is_chosen("declare") {
        let node = Node::start();
        let client = &mut node.client();
        node.measure("5,000 queues: declare, waiting for each", || {
            (0..5000).for_each(|nth| _ = client.declare(&format!("q{nth}")));
            5000
        });
    }
}

fn memory(name: &str, count: u64, fill: fn(&mut Client, u64)) {
    // Long enough for a checkpoint, a step of history, and the heap's return of free pages.
    let at_rest = |node: &Node| {
        thread::sleep(Duration::from_secs(10));
        node.memory()
    };
    let mut node = Node::start();
    fill(&mut node.client(), count);
    let (filled, peak) = (at_rest(&node), node.peak_memory());
    node.crash();
    println!("  {name:<58}{filled:>6.0} MiB, at most {peak:.0}; {:.0} after a restart", at_rest(&node));
}

fn many_queues(client: &mut Client, count: u64) {
    repeat(client, count, |client, nth| {
        let queue = &format!("q{nth}");
        client.declare_without_waiting(queue);
        (0..6).for_each(|kind| client.bind(queue, "amq.topic", &format!("eu.shop{nth}.order.{kind}"), true));
    });
    let letter = Letter { persistent: true, ..LETTER };
    repeat(client, 10 * count, |client, nth| client.publish("", &format!("q{}", nth % count), letter));
}

/// The keys share only their first word, which is the worst case for a topic exchange.
fn many_bindings(client: &mut Client, count: u64, exchange: &str) {
    client.declare("orders");
    repeat(client, count, |client, nth| client.bind("orders", exchange, &format!("app.{nth}.order.*.created.#"), true));
}

/// Each queue gets a message in each step of 5 s. What the node does for the rest of the step is to record them.
fn history(queues: u64) {
    let node = Node::start();
    let (client, empty) = (&mut node.client(), node.memory());
    for name in (0..queues).map(|nth| format!("q{nth}")) {
        client.declare(&name);
        client.bind(&name, "amq.fanout", "", true);
    }
    for _ in 0..6 {
        repeat(client, 1, |client, _| client.publish("amq.fanout", "", Letter { size: 16, ..LETTER }));
        node.measure(format_args!("a step of history for {queues} queues"), || {
            thread::sleep(Duration::from_secs(5));
            1
        });
    }
    println!("    the queues, their messages and their history take {:.0} MiB", node.memory() - empty);
}

/// Passes messages through `client`, which consumes them too, a thousand at a time.
fn pass(client: &mut Client, exchange: &str, mut key: impl FnMut() -> String) -> u64 {
    for _ in 0..MESSAGES / 1000 {
        (0..1000).for_each(|_| client.publish(exchange, &key(), LETTER));
        for _ in 0..1000 {
            let (tag, _) = client.receive();
            client.ack(tag, false);
        }
    }
    MESSAGES
}

/// Does `step` for each number without waiting for answers, and then waits for them all.
fn repeat(client: &mut Client, count: u64, mut step: impl FnMut(&mut Client, u64)) -> u64 {
    (0..count).for_each(|nth| step(client, nth));
    client.qos(1000);
    count
}

fn bindings(size: u64) {
    for exchange in ["amq.direct", "amq.topic"] {
        let (node, mut random) = (Node::start(), fastrand::Rng::with_seed(1));
        let (client, key) = (&mut node.client(), |nth| format!("eu.shop{}.order.{nth}", nth % 100));
        client.declare("orders");
        node.measure(format_args!("{size} bindings on {exchange}: bind"), || {
            repeat(client, size, |client, nth| client.bind("orders", exchange, &key(nth), true))
        });
        client.consume("orders");
        node.measure("    a message to any of them", || pass(client, exchange, || key(random.u64(..size))));
    }
}

fn queues(size: u64) {
    let (node, mut random) = (Node::start(), fastrand::Rng::with_seed(1));
    let client = &mut node.client();
    node.measure(format_args!("{size} queues: declare"), || {
        repeat(client, size, |client, nth| client.declare_without_waiting(&format!("q{nth}")))
    });
    node.measure("    a connection with an exclusive, bound queue", || {
        for _ in 0..3000 {
            let mut client = node.client();
            client.declare_with("mine", true, &Table::default());
            client.bind("mine", "amq.fanout", "", false);
            client.close();
        }
        3000
    });
    node.measure("    consume", || repeat(client, size, |client, nth| client.consume(&format!("q{nth}"))));
    node.measure("    a message to any of them", || pass(client, "", || format!("q{}", random.u64(..size))));
    client.declare("backlog");
    node.measure("    a message to a backlog beside them", || {
        repeat(client, MESSAGES, |client, _| client.publish("", "backlog", Letter { size: 1024, ..LETTER }))
    });
}

fn consumers(size: u64) {
    let node = Node::start();
    let client = &mut node.client();
    client.declare("orders");
    let consume =
        |client: &mut Client| repeat(client, size, |client, nth| client.consume_as("orders", &nth.to_string()));
    let cancel = |client: &mut Client, nth: u64| {
        client.send(Method::BasicCancel { consumer_tag: &nth.to_string(), no_wait: true });
    };
    node.measure(format_args!("{size} consumers on a queue: consume and cancel"), || {
        (0..100_000 / size).map(|_| consume(client).min(repeat(client, size, cancel))).sum()
    });
    consume(client);
    node.measure("    a message to the next of them", || pass(client, "", || "orders".into()));
}

fn latency() {
    let node = Node::start();
    let (mut quiet, done) = (node.client(), AtomicBool::new(false));
    quiet.declare("quiet");
    quiet.consume("quiet");
    round_trips("a quiet queue, alone", &mut quiet);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut busy = node.client().confirming();
            busy.declare("backlog");
            while !done.load(Relaxed) {
                (0..1000).for_each(|_| busy.publish("", "backlog", Letter { size: 1024, persistent: true, ..LETTER }));
                busy.await_confirms();
            }
        });
        scope.spawn(|| {
            while !done.load(Relaxed) {
                ["overview", "queues?page=1", "attention"]
                    .into_iter()
                    .for_each(|path| get(node.listener("HTTP"), path));
                thread::sleep(Duration::from_millis(250));
            }
        });
        round_trips("    beside a filling backlog, checkpoints and a console", &mut quiet);
        done.store(true, Relaxed);
    });
}

fn round_trips(name: &str, client: &mut Client) {
    let round_trip = |_| {
        thread::sleep(Duration::from_millis(1));
        let start = Instant::now();
        client.publish("", "quiet", LETTER);
        let (tag, _) = client.receive();
        client.ack(tag, false);
        start.elapsed()
    };
    let mut times: Vec<_> = (0..5000).map(round_trip).collect();
    times.sort_unstable();
    println!("  {name:<58} median {:.2?}, 99th percentile {:.2?}", times[2500], times[4950]);
}

fn get(address: SocketAddr, path: &str) {
    let (mut socket, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    let login = "Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=";
    write!(socket, "GET /api/{path} HTTP/1.1\r\nHost: localhost\r\n{login}\r\nConnection: close\r\n\r\n").unwrap();
    socket.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
}
