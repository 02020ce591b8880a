//! Retry with back-off.

use std::time::{Duration, Instant};

use crate::support::*;

const HOUR: u64 = 3_600_000;

#[test]
fn the_wait_grows_up_to_its_maximum_and_ends_in_the_dead_letter_exchange() {
    let broker = Broker::start();
    let mut client = broker.client();
    for (mut arguments, waits) in [
        (json!({"x-delayed-retry-min": 60, "x-delayed-retry-max": 150}), [60, 120, 150]),
        (json!({"x-delayed-retry-min": 20, "x-delayed-retry-multiplier": 3, "x-queue-type": "quorum"}), [20, 60, 180]),
    ] {
        (arguments["x-delayed-retry-type"], arguments["x-delivery-limit"]) = (json!("all"), json!(3));
        client.run([queue("dead"), delete("q"), queue("q").args(dead_letters_to("dead", arguments))]);
        client.run([put("q", "m"), consume("q", "c")]);
        let mut delivery = client.receive(1).remove(0);
        for (count, wait) in (1..).zip(waits) {
            let start = Instant::now();
            client.run([nack(delivery.tag).with(Requeue)]);
            delivery = client.receive(1).remove(0);
            assert!(start.elapsed() >= Duration::from_millis(wait), "{:?} is less than {wait} ms", start.elapsed());
            assert_eq!(delivery.headers()["x-delivery-count"], count);
        }
        client.run([nack(delivery.tag).with(Requeue), cancel("c")]);
        assert_eq!(client.fetch("dead").headers()["x-first-death-reason"], "delivery_limit");
    }
}

#[test]
fn the_type_says_which_returns_wait() {
    let broker = Broker::start();
    for (kind, at_once) in
        [("disabled", "rejected* nacked* lost*"), ("failed", "nacked*"), ("returned", "rejected* lost*"), ("all", "")]
    {
        let mut client = broker.client();
        client.run([queue(kind).args(json!({"x-delayed-retry-type": kind, "x-delayed-retry-min": HOUR}))]);
        client.fill(kind, "rejected nacked lost");
        client.run([get(kind), get(kind), get(kind), reject(1).with(Requeue), nack(2).with(Requeue)]);
        client.reopen();
        assert_eq!(client.drain(kind), at_once, "{kind}");
    }
}

#[test]
fn others_flow_past_a_waiting_message_which_still_waits_after_a_crash() {
    let mut broker = Broker::start();
    broker.script(r#"set_policy retry ^q$ {"delayed-retry-type":"all","delayed-retry-min":3600000}"#);
    let mut client = broker.client();
    client.run([queue("q"), confirm_select(), put("q", "failing"), put("q", "next"), qos(1), consume("q", "c")]);
    client.expect("failing");
    client.run([reject(1).with(Requeue)]);
    client.expect("next");
    client.run([ack(2), cancel("c"), put("q", "last")]);
    client.confirms(3);
    let counts = "list_queues -s messages messages_ready messages_delayed";
    assert_eq!(broker.script(counts), "2\t1\t1\n");
    broker.crash();
    assert_eq!(broker.client().drain("q"), "last*");
    assert_eq!(broker.script(counts), "1\t0\t1\n");
    // Without the policy there is nothing to wait for.
    broker.script("clear_policy retry");
    assert_eq!(broker.client().drain("q"), "failing*");
}

#[test]
fn waiting_messages_are_not_dropped_as_ready_ones_after_a_restart() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q").args(json!({"x-delayed-retry-min": HOUR, "x-max-length": 1}))]);
    for tag in 1..=3 {
        client.run([put("q", "failing"), get("q"), reject(tag).with(Requeue)]);
    }
    client.run([confirm_select(), put("q", "next")]);
    client.confirms(1);
    broker.crash();
    assert_eq!(broker.script("list_queues -s messages_ready messages_delayed messages_dropped"), "1\t3\t0\n");
}

#[test]
fn a_waiting_message_keeps_its_own_size_after_a_restart() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q").args(json!({"x-delayed-retry-min": HOUR, "x-max-length-bytes": 1_100_000}))]);
    client.run([1_000_000].into_iter().chain([100; 9]).map(|size| put("q", vec![0; size])));
    client.run([get("q"), reject(1).with(Requeue)]);
    broker.restart();
    broker.client().run([put("q", vec![0; 300_000])]);
    eventually("10\t1\t300900\n".to_owned(), || {
        broker.script("list_queues -s messages_ready messages_delayed message_bytes_ready")
    });
}
