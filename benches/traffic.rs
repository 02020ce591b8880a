//! Traffic as applications make it, each kind beside the plainest: 256 bytes through a topic exchange, each acked.

mod support;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

use leveret::message::{Properties, Table, Value};
use leveret::wire::Method;
use support::{Client, Node};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

/// How far the publisher may be ahead of the consumer.
const LEAD: u64 = 20_000;

#[derive(Clone, Copy, Default)]
struct Work {
    distinct_keys: bool,
    headers: usize,
    ctl: &'static [&'static [&'static str]],
    dead_lettering: bool,
    priorities: u8,
    tls: bool,
    unbuffered: bool,
    channels: u16,
    /// Acks come in a shuffled order, this many at a time.
    shuffle: usize,
    /// How often each message is requeued before it is acked.
    requeues: u64,
    persistent: bool,
}

fn main() {
    let plain = Work { channels: 1, shuffle: 1, ..Work::default() };
    let permissions: &[&[&str]] = &[
        &[
            "set_permissions",
            "guest",
            r"^(orders|billing)(\..+)?$",
            r"^(amq\.topic|orders.*)$",
            r"^(amq\..*|orders.*)$",
        ],
        &["set_topic_permissions", "guest", "amq.topic", r"^eu\.(order|invoice)\.[^.]+$", r"^eu\."],
    ];
    let policy: &[&[&str]] =
        &[&["set_policy", "bounded", "^orders", r#"{"max-length": 1000000, "message-ttl": 60000}"#]];
    for (name, work) in [
        ("plain", plain),
        ("a routing key that differs on every message", Work { distinct_keys: true, ..plain }),
        ("a dozen headers", Work { headers: 12, ..plain }),
        ("permission patterns", Work { ctl: permissions, ..plain }),
        ("topic permissions, and keys that differ", Work { ctl: permissions, distinct_keys: true, ..plain }),
        ("a matching policy", Work { ctl: policy, ..plain }),
        ("TTL and dead-lettering set", Work { dead_lettering: true, ..plain }),
        ("ten priorities, mixed", Work { priorities: 10, ..plain }),
        ("TLS", Work { tls: true, ..plain }),
        ("one frame per system call", Work { unbuffered: true, ..plain }),
        ("100 channels on each connection", Work { channels: 100, ..plain }),
        ("acks out of order under a prefetch of 10,000", Work { shuffle: 5000, ..plain }),
        ("a storm of requeues (for each delivery)", Work { requeues: 4, ..plain }),
        ("persistent", Work { persistent: true, ..plain }),
        ("persistent, acks out of order", Work { persistent: true, shuffle: 5000, ..plain }),
    ] {
        if support::is_chosen(name) {
            run(name, work);
        }
    }
}

fn run(name: &str, work: Work) {
    let (node, tls) = if work.tls { node_with_tls() } else { (Node::start(), None) };
    work.ctl.iter().for_each(|words| _ = node.ctl(words));
    let address = if work.tls { node.listener("AMQPS") } else { node.address };
    let [mut publisher, mut consumer] = [(); 2].map(|()| Client::connect_with(address, tls.clone()));
    let mut arguments = Table::default();
    if work.dead_lettering {
        arguments.insert("x-message-ttl", Value::I32(60_000));
        arguments.insert("x-dead-letter-exchange", "amq.fanout".into());
    } else if work.priorities > 0 {
        arguments.insert("x-max-priority", Value::U8(work.priorities));
    }
    consumer.declare_with("orders", false, &arguments);
    consumer.bind("orders", "amq.topic", "eu.order.*", false);
    for channel in 1..=work.channels {
        if channel > 1 {
            [&mut publisher, &mut consumer].into_iter().for_each(|client| client.open(channel));
        }
        consumer.qos(if work.shuffle > 1 { 10_000 } else { 1000 });
        consumer.consume("orders");
    }
    (publisher.unbuffered, consumer.unbuffered) = (work.unbuffered, work.unbuffered);
    let (count, done) = (if work.unbuffered || work.requeues > 0 { 200_000 } else { 1_000_000 }, AtomicU64::new(0));
    node.measure(name, || {
        thread::scope(|scope| {
            scope.spawn(|| publish(&mut publisher, work, count, &done));
            consume(&mut consumer, work, count, &done)
        })
    });
}

fn publish(client: &mut Client, work: Work, count: u64, done: &AtomicU64) {
    let keys: Vec<_> = (0..if work.distinct_keys { 100_000 } else { 1 }).map(|nth| format!("eu.order.{nth}")).collect();
    let properties = |priority| {
        let delivery_mode = work.persistent.then_some(2);
        let (priority, expiration) = (Some(priority), work.dead_lettering.then_some(&b"50000"[..]));
        Properties { delivery_mode, priority, expiration, ..Properties::default() }.encode_with_headers(|headers| {
            (0..work.headers).for_each(|nth| headers.insert(&format!("x-header-{nth}"), "a usual value".into()));
        })
    };
    let (properties, mut body): (Vec<_>, _) = ((0..work.priorities.max(1)).map(properties).collect(), [b'.'; 256]);
    let mut random = fastrand::Rng::with_seed(1);
    for serial in 0..count {
        while serial > done.load(Relaxed) + LEAD {
            client.flush();
            thread::sleep(Duration::from_micros(200));
        }
        client.channel = 1 + (serial % u64::from(work.channels)) as u16;
        body[..8].copy_from_slice(&serial.to_be_bytes());
        let (key, properties) = (&keys[serial as usize % keys.len()], &properties[random.usize(..properties.len())]);
        client.publish_as("amq.topic", key, properties, &body);
    }
    client.flush();
}

/// Returns how many deliveries there were.
fn consume(client: &mut Client, work: Work, count: u64, done: &AtomicU64) -> u64 {
    let (mut seen, mut held, mut random) = (vec![0; count as usize], Vec::new(), fastrand::Rng::with_seed(2));
    while done.load(Relaxed) < count {
        let (delivery_tag, serial) = client.receive();
        seen[serial as usize] += 1;
        if seen[serial as usize] <= work.requeues {
            client.send(Method::BasicNack { delivery_tag, multiple: false, requeue: true });
            continue;
        }
        held.push(delivery_tag);
        if held.len() == work.shuffle {
            random.shuffle(&mut held);
            done.fetch_add(held.len() as u64, Relaxed);
            held.drain(..).for_each(|tag| client.ack(tag, false));
        }
    }
    assert!(seen.iter().all(|&times| times == work.requeues + 1), "a message was lost or repeated");
    seen.iter().sum()
}

fn node_with_tls() -> (Node, Option<Arc<ClientConfig>>) {
    let (folder, made) =
        (tempfile::tempdir().unwrap(), rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    let (certificate, key) = (folder.path().join("server.pem"), folder.path().join("server.key"));
    fs::write(&certificate, made.cert.pem()).unwrap();
    fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let config = format!("[amqp]\ntls_listen = \"127.0.0.1:0\"\n[tls]\ncertificate = {certificate:?}\nkey = {key:?}\n");
    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    #[expect(deprecated, reason = "ring is what the broker is built with")]
    let tls = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    (Node::start_with(&config), Some(Arc::new(tls)))
}
