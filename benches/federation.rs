//! A federated exchange between two nodes on loopback, with persistent messages of 1 KiB and default settings.
//!
//! The clock runs from the first publish upstream until a consumer downstream has had every message, in order.

mod support;

use std::time::{Duration, Instant};

use support::{Letter, Node};

const MESSAGES: u64 = 2_000_000;
/// How many publishes go between two waits for their confirms.
const BATCH: u64 = 2000;

fn main() {
    let (up, down) = (Node::start(), Node::start());
    let mut consumer = down.client();
    consumer.declare("orders");
    consumer.bind("orders", "amq.direct", "order", false);
    down.ctl(&["set_parameter", "federation-upstream", "up", &format!(r#"{{"uri": "amqp://{}"}}"#, up.address)]);
    down.ctl(&["set_policy", "federated", "^amq.direct$", r#"{"federation-upstream": "up"}"#]);
    while !down.ctl(&["federation_status"]).contains("running") {
        std::thread::sleep(Duration::from_millis(10));
    }
    consumer.qos(1000);
    consumer.consume("orders");
    consumer.flush();

    let (mut publisher, start) = (up.client().confirming(), Instant::now());
    let publishing = std::thread::spawn(move || {
        for serial in 0..MESSAGES {
            publisher.publish("amq.direct", "order", Letter { serial, size: 1024, persistent: true });
            if (serial + 1) % BATCH == 0 {
                publisher.await_confirms();
            }
        }
        start.elapsed()
    });
    up.measure("upstream", || {
        down.measure("downstream", || {
            for expected in 0..MESSAGES {
                let (tag, serial) = consumer.receive();
                assert_eq!(serial, expected);
                if tag % 250 == 0 {
                    consumer.ack(tag, true);
                }
            }
            MESSAGES
        });
        MESSAGES
    });
    println!(
        "  all were published after {:.1?}, and had arrived after {:.1?}",
        publishing.join().unwrap(),
        start.elapsed()
    );
}
