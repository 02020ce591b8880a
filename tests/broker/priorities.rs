//! Priorities of messages and of consumers.

use crate::support::*;

#[test]
fn higher_priorities_go_first_where_the_queue_has_them() {
    let broker = Broker::start();
    let mut client = broker.client();
    for (arguments, expected) in [
        (json!({}), "none 0 1 5 200 2"),
        (json!({"x-max-priority": 0}), "none 0 1 5 200 2"),
        (json!({"x-max-priority": 2}), "5 200 2 1 none 0"),
        (json!({"x-max-priority": 255}), "200 5 2 1 none 0"),
    ] {
        client.run([delete("q"), queue("q").args(arguments), put("q", "none")]);
        client.run([0, 1, 5, 200, 2].map(|priority| put("q", priority.to_string()).priority(priority)));
        let messages = client.fetch_all("q");
        assert_eq!(summary(&messages), expected);
        assert!(messages.iter().all(|message| *message.properties.priority() == message.text().parse().ok()));
    }
}

#[test]
fn a_requeued_message_keeps_its_rank() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q").args(json!({"x-max-priority": 5})), put("q", "a").priority(1), get("q")]);
    client.run([put("q", "b").priority(1), put("q", "urgent").priority(2), reject(1).with(Requeue)]);
    assert_eq!(client.drain("q"), "urgent a* b");
}

#[test]
fn a_lower_consumer_gets_only_what_the_higher_cannot_take() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q"), qos(2)]);
    for (tag, priority) in [("low", -1), ("high", 5), ("middle", 0)] {
        client.run([consume("q", tag).args(json!({"x-priority": priority}))]);
    }
    for expected in ["high", "high", "middle", "middle", "low"] {
        client.fill("q", "m");
        assert_eq!(client.receive(1)[0].consumer, expected);
    }
    client.run([ack(1), put("q", "m")]);
    assert_eq!(client.receive(1)[0].consumer, "high");
}
