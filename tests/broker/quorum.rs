//! Quorum queues.

use crate::support::*;

fn quorum(name: &str) -> Request {
    queue(name).args(json!({"x-queue-type": "quorum"}))
}

#[test]
fn every_kind_of_return_raises_the_delivery_count() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([quorum("q"), put("q", "m")]);
    assert_eq!(client.fetch("q").headers(), Value::Null);
    for (count, give_back) in (1..).zip([
        vec![reject(1).with(Requeue)],
        vec![nack(2).with(Requeue)],
        vec![recover()],
        vec![channel_close(), channel_open()],
    ]) {
        client.run(give_back);
        let again = client.fetch("q");
        assert!(again.redelivered);
        assert_eq!(again.headers(), json!({"x-delivery-count": count}));
    }
}

#[test]
fn the_limit_allows_that_many_deliveries_after_the_first() {
    let broker = Broker::start();
    for (arguments, deliveries, dead) in [
        (json!({"x-queue-type": "quorum"}), 21, 1),
        (json!({"x-queue-type": "quorum", "x-delivery-limit": 2}), 3, 1),
        (json!({"x-queue-type": "quorum", "x-delivery-limit": -1}), 30, 0),
        (json!({}), 30, 0),
        (json!({"x-delivery-limit": 2}), 3, 1),
    ] {
        let mut client = broker.client();
        client.run([queue("dead"), queue("q").args(dead_letters_to("dead", arguments)), put("q", "m")]);
        for _ in 0..deliveries {
            let delivery = client.fetch("q");
            client.run([reject(delivery.tag).with(Requeue)]);
        }
        client.await_ready("dead", dead);
        client.await_ready("q", 1 - dead);
        client.run([delete("q"), delete("dead")]);
    }
}

#[test]
fn high_priorities_get_two_deliveries_for_each_normal_one() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([quorum("q"), confirm_select()]);
    client.run(["n1", "n2", "n3"].map(|body| put("q", body).priority(4)));
    client.run(["h1", "h2", "h3", "h4", "h5"].map(|body| put("q", body).priority(5)));
    client.confirms(8);
    assert_eq!(client.drain("q"), "h1 h2 n1 h3 h4 n2 h5 n3");
}

#[test]
fn every_message_and_its_delivery_count_survive_a_restart() {
    for stop in [Broker::restart, Broker::crash] {
        let mut broker = Broker::start();
        let mut client = broker.client();
        client.run([quorum("q"), put("q", "a").transient()]);
        for tag in 1..=2 {
            client.fetch("q");
            client.run([reject(tag).with(Requeue)]);
        }
        client.run([confirm_select(), put("q", "b").transient()]);
        assert_eq!(client.confirms(1), [true]);
        stop(&mut broker);
        let mut client = broker.client();
        assert_eq!(client.declare(quorum("q")).message_count, 2);
        assert_eq!(client.fetch("q").headers()["x-delivery-count"], 2);
    }
}

#[test]
fn what_it_cannot_be_is_refused() {
    Broker::start().assert_refuses([
        (
            vec![quorum("q").without(Durable)],
            "channel 406 PRECONDITION_FAILED - invalid property 'non-durable' for queue 'q'",
        ),
        (
            vec![quorum("q").with(Exclusive)],
            "channel 406 PRECONDITION_FAILED - invalid property 'exclusive-owner' for queue 'q'",
        ),
        (
            vec![quorum("q").with(AutoDelete)],
            "channel 406 PRECONDITION_FAILED - invalid property 'auto-delete' for queue 'q'",
        ),
        (vec![quorum("")], "channel 406 PRECONDITION_FAILED"),
        (vec![quorum("q"), queue("q")], "channel 406 PRECONDITION_FAILED - inequivalent arg 'x-queue-type'"),
        (
            vec![qos(1).with(Global), consume("q", "c")],
            "connection 540 NOT_IMPLEMENTED - queue 'q' in vhost '/' does not support global qos",
        ),
    ]);
}
