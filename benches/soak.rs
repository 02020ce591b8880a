//! A long mixed run with churning connections and queues. Fails unless memory, descriptors and disk stay flat.
//!
//! `cargo bench --bench soak -- [DURATION]`; the default is 15m.

mod support;

use std::process::ExitCode;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use leveret::message::{RawTable, Table, Value};
use leveret::wire::Method;
use support::{Client, Letter, Node, Report};

/// The run is cut into so many parts. The first two warm up, and the last is compared with the third.
const PARTS: u32 = 5;

/// Given a round's number, does that round and returns how many messages it published.
type Round<'a> = Box<dyn FnMut(u64) -> u64 + 'a>;
type Job = for<'a> fn(&'a Node) -> Round<'a>;

const JOBS: [(&str, Duration, Job); 4] = [
    ("steady", Duration::from_millis(50), steady),
    ("waves", Duration::from_secs(10), waves),
    ("connections", Duration::from_millis(20), connections),
    ("queues", Duration::from_millis(50), queues),
];

fn main() -> ExitCode {
    let duration = humantime::parse_duration(support::arguments().first().map_or("15m", String::as_str)).unwrap();
    let (node, start) = (&Node::start(), Instant::now());
    let peaks = thread::scope(|scope| {
        for (name, pause, job) in JOBS {
            scope.spawn(move || {
                let (mut round, mut rounds, mut messages) = (job(node), 0, 0);
                while start.elapsed() < duration {
                    (messages, rounds) = (messages + round(rounds), rounds + 1);
                    sleep(pause);
                }
                println!("{name}: {rounds} rounds, {messages} messages");
            });
        }
        Vec::from_iter((1..=PARTS).map(|part| peaks_until(node, start + duration * part / PARTS)))
    });
    let (mut report, [memory, descriptors, disk], last) = (Report::default(), peaks[2], peaks[peaks.len() - 1]);
    report.check("peak resident memory in the last part, MiB", last[0], memory * 1.1);
    report.check("peak descriptors in the last part", last[1], descriptors + 4.0);
    // The log comes and goes in files of 16 MiB.
    report.check("peak disk in the last part, MiB", last[2], disk + 32.0);
    report.check("errors in the log", node.logged_errors(), 0.0);
    report.exit_code()
}

fn peaks_until(node: &Node, end: Instant) -> [f64; 3] {
    let mut peaks = [0.0; 3];
    while Instant::now() < end {
        let now = [node.memory(), node.descriptors(), node.disk()];
        peaks = std::array::from_fn(|index| now[index].max(peaks[index]));
        sleep(Duration::from_millis(250));
    }
    let [memory, descriptors, disk] = peaks;
    println!("peaks: {memory:.1} MiB resident, {descriptors} descriptors, {disk:.0} MiB of disk");
    peaks
}

fn letter(serial: u64) -> Letter {
    let size = if serial.is_multiple_of(1000) { 300_000 } else { 16 + serial as usize * 37 % 2000 };
    Letter { serial, size, persistent: !serial.is_multiple_of(3) }
}

/// Publishes a batch with confirms, then takes it with a new consumer or the old one.
fn pass(publisher: &mut Client, consumer: impl FnOnce() -> Client, queue: &str, count: u64) -> Client {
    (0..count).for_each(|serial| publisher.publish("", queue, letter(serial)));
    publisher.await_confirms();
    let mut consumer = consumer();
    for expected in 0..count {
        let (tag, serial) = consumer.receive();
        assert_eq!(serial, expected);
        consumer.ack(tag, false);
    }
    consumer.flush();
    consumer
}

fn consumer(node: &Node, queue: &str) -> Client {
    let mut client = node.client();
    client.qos(200);
    client.consume(queue);
    client
}

/// Two connections that last.
fn steady(node: &Node) -> Round<'_> {
    let (mut publisher, mut kept) = (node.client().confirming(), None);
    publisher.declare("steady");
    Box::new(move |_| {
        kept = Some(pass(&mut publisher, || kept.take().unwrap_or_else(|| consumer(node, "steady")), "steady", 100));
        100
    })
}

/// A backlog that does not fit in memory comes and goes.
fn waves(node: &Node) -> Round<'_> {
    let mut publisher = node.client().confirming();
    publisher.declare("waves");
    Box::new(move |_| {
        pass(&mut publisher, || consumer(node, "waves"), "waves", 30_000).close();
        30_000
    })
}

fn bind(client: &mut Client, queue: &str) {
    let (exchange, routing_key, arguments) = ("amq.topic", &format!("{queue}.#"), RawTable::default());
    client.call(Method::QueueBind { ticket: 0, queue, exchange, routing_key, no_wait: false, arguments });
}

/// Each has an exclusive queue, and leaves with unacknowledged messages: in order, abruptly, or in mid-frame.
fn connections(node: &Node) -> Round<'_> {
    Box::new(move |round| {
        let (mut client, queue) = (node.client(), &format!("own{round}"));
        client.declare_with(queue, true, &Table::default());
        bind(&mut client, queue);
        client.consume(queue);
        (1..=5).for_each(|serial| client.publish("amq.topic", queue, letter(serial)));
        (1..=5).for_each(|serial| assert_eq!(client.receive().1, serial));
        match round % 3 {
            0 => client.close(),
            1 => {}
            _ => {
                client.publish("amq.topic", queue, letter(0));
                client.output.truncate(200_000);
                client.flush();
            }
        }
        5
    })
}

/// Durable queues with new names, filled by transactions. They overflow and expire into a capped one, and are deleted.
fn queues(node: &Node) -> Round<'_> {
    let mut client = node.client();
    client.declare_with("dead", false, &Table::from_iter([("x-max-length", Value::I32(1000))]));
    client.call(Method::TxSelect {});
    let arguments = Table::from_iter([
        ("x-message-ttl", Value::I32(1000)),
        ("x-max-length", Value::I32(15)),
        ("x-max-priority", Value::I32(3)),
        ("x-dead-letter-exchange", "".into()),
        ("x-dead-letter-routing-key", "dead".into()),
    ]);
    Box::new(move |round| {
        let queue = &format!("brief{round}");
        client.declare_with(queue, false, &arguments);
        bind(&mut client, queue);
        (1..=20).for_each(|serial| client.publish("amq.topic", queue, letter(serial)));
        client.call(Method::TxCommit {});
        if let Some(old) = round.checked_sub(10 + round % 2 * 40) {
            client.delete(&format!("brief{old}"));
        }
        20
    })
}
