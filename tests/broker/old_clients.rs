//! What clients of RabbitMQ 3 do, and newer releases refuse or no longer honour.

use crate::support::*;

#[test]
fn old_declarations_are_accepted() {
    let broker = Broker::start();
    let mut client = broker.client();
    let access_request = Request::new(30, 10).name("/data").bytes(&[0b11110]);
    let arguments = json!({"x-queue-mode": "lazy", "x-queue-version": 1, "x-queue-master-locator": "min-masters", "x-ha-policy": "all"});
    client.run([access_request, queue("q").without(Durable).args(arguments), put("q", "m")]);
    assert_eq!(broker.client().fetch("q").text(), "m");
}

#[test]
fn bodies_are_cut_afresh_for_frames_of_4096_bytes() {
    let broker = Broker::start();
    let mut small = broker.client_tuned(Tune { frame_max: 4096, ..Tune::default() });
    let mut large = broker.client();
    small.run([queue("q")]);
    for size in [4088, 4089, 200_000] {
        let body = Vec::from_iter((0..size).map(|at| (at % 251) as u8));
        large.run([put("q", body.clone())]);
        assert!(small.fetch("q").body == body);
        small.run([put("q", body.clone())]);
        assert!(large.fetch("q").body == body);
    }
}

#[test]
fn global_prefetch_is_shared_by_the_channel_and_changes_at_once() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("one"), queue("two"), qos(2).with(Global), consume("one", "a"), consume("two", "b")]);
    client.fill("one", "a b");
    client.expect("a b");
    client.fill("two", "c d e f");
    client.await_ready("two", 4);
    client.run([ack(1)]);
    client.expect("c");
    client.run([qos(3).with(Global)]);
    client.expect("d");
    client.run([qos(0).with(Global)]);
    client.expect("e f");
}

#[test]
fn a_republished_death_history_counts_on() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("work"), queue("wait").args(dead_letters_to("work", json!({"x-message-ttl": 0})))]);
    client.run([put("wait", "m")]);
    for count in 1..=3 {
        let attempt = client.fetch("work");
        let deaths = &attempt.headers()["x-death"];
        assert_eq!((&deaths[0]["count"], &deaths[1]), (&json!(count), &Value::Null));
        client.run([ack(attempt.tag), put("wait", "m").properties(|_| attempt.properties)]);
    }
}

#[test]
fn recover_async_requeues_without_a_reply() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q"), put("q", "m"), get("q")]);
    client.send(&Request::new(60, 100).bytes(&[1]));
    assert_eq!(client.ready("q"), 1);
}

#[test]
fn a_no_ack_consumer_waits_for_a_global_prefetch_but_takes_none_of_it() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("one"), queue("two"), qos(1).with(Global), consume("one", "a"), consume("two", "b").with(NoAck)]);
    client.fill("one", "a");
    client.expect("a");
    client.fill("two", "b c");
    client.await_ready("two", 2);
    client.run([ack(1)]);
    client.expect("b c");
}
