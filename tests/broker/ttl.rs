//! Time to live of messages and queues.

use std::time::{Duration, Instant};

use crate::support::*;

#[test]
fn the_shorter_time_to_live_wins() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("dead")]);
    for (of_queue, message) in [
        (json!({"x-message-ttl": 100}), put("q", "m")),
        (json!({}), put("q", "m").expiration("100")),
        (json!({"x-message-ttl": 100}), put("q", "m").expiration("315360000000")),
        (json!({"x-message-ttl": 315_360_000_000_i64}), put("q", "m").expiration("100")),
        (json!({"x-message-ttl": 100, "x-queue-type": "quorum"}), put("q", "m")),
        (json!({"x-message-ttl": 100, "x-max-priority": 3}), put("q", "m").priority(2)),
    ] {
        client.run([delete("q"), queue("q").args(dead_letters_to("dead", of_queue))]);
        let start = Instant::now();
        client.run([message]);
        assert_eq!(client.fetch("dead").headers()["x-first-death-reason"], "expired");
        assert!(start.elapsed() >= Duration::from_millis(99));
        assert_eq!(client.ready("q"), 0);
    }
}

#[test]
fn zero_means_now_or_never() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q").args(json!({"x-message-ttl": 0})), put("q", "unwanted")]);
    assert_eq!(client.drain("q"), "");
    client.run([qos(1), consume("q", "c"), put("q", "taken"), put("q", "excess")]);
    client.expect("taken");
    client.await_ready("q", 0);
    client.run([ack(1), put("q", "next")]);
    client.expect("next");
}

#[test]
fn only_the_head_expires_but_nothing_stale_is_delivered() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q"), put("q", "a"), put("q", "stale").expiration("1"), put("q", "b")]);
    client.outlast(20);
    assert_eq!(client.ready("q"), 3);
    client.run([consume("q", "c")]);
    client.expect("a b");
}

#[test]
fn an_unacknowledged_message_expires_only_once_requeued() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("dead"), queue("q").args(dead_letters_to("dead", json!({"x-message-ttl": 200})))]);
    client.run([consume("q", "c"), put("q", "m")]);
    client.expect("m");
    client.outlast(220);
    assert_eq!(client.ready("dead"), 0);
    client.run([reject(1).with(Requeue)]);
    client.await_ready("dead", 1);
    client.expect("");
}

#[test]
fn a_bad_expiration_is_refused() {
    let refusal = "channel 406 PRECONDITION_FAILED - invalid expiration '";
    let values = ["", "soon", "-1", "1.5", " 1", "315360000001", "99999999999999999999"];
    Broker::start().assert_refuses(values.map(|value| (vec![put("q", "m").expiration(value)], refusal)));
}

#[test]
fn an_unused_queue_expires_without_dead_letters() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("dead")]);
    for name in ["consumed", "polled", "declared", "idle"] {
        client.run([queue(name).args(dead_letters_to("dead", json!({"x-expires": 1000})))]);
    }
    client.run([consume("consumed", "c")]);
    // A return shows that a queue has gone, and unlike a passive declare does not renew it.
    let is_gone = |client: &mut Client, name| {
        client.run([put(name, "m").with(Mandatory), get("polled"), queue("declared").with(Passive)]);
        client.returns.pop().is_some()
    };
    eventually(true, || is_gone(&mut client, "idle"));
    assert!(!is_gone(&mut client, "consumed"));
    client.run([cancel("c")]);
    eventually(true, || is_gone(&mut client, "consumed"));
    assert_eq!(client.ready("dead"), 0);
}
