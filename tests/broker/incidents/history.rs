//! Samples of rates and depths, and the counts of what rules drop.

use super::*;

const RANGE: &str = "lengths_age=600&lengths_incr=5&msg_rates_age=600&msg_rates_incr=5";

/// Oldest first, without repeats.
fn values(details: &Value) -> Vec<u64> {
    let samples = details["samples"].as_array().unwrap_or_else(|| panic!("{details}"));
    let times = Vec::from_iter(samples.iter().map(|one| one["timestamp"].as_u64().unwrap()));
    assert!(times.windows(2).all(|pair| pair[0] == pair[1] + 5000), "{details}");
    let mut values = Vec::from_iter(samples.iter().rev().map(|one| one["sample"].as_u64().unwrap()));
    values.dedup();
    values
}

fn depths(broker: &Broker) -> Vec<u64> {
    values(&broker.http().get(&format!("queues/%2F/q?{RANGE}"))["messages_ready_details"])
}

#[test]
fn depths_rates_and_ages_outlast_a_crash() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q"), confirm_select()]);
    client.fill("q", "a b c d e");
    eventually(true, || depths(&broker).ends_with(&[5]));
    client.run([get("q").with(NoAck), get("q").with(NoAck)]);
    eventually(true, || depths(&broker).ends_with(&[5, 3]));
    broker.crash();

    let (queue, overview) =
        (broker.http().get(&format!("queues/%2F/q?{RANGE}")), broker.http().get(&format!("overview?{RANGE}")));
    assert!(depths(&broker).ends_with(&[5, 3]), "{queue}");
    assert!(values(&queue["oldest_message_age_details"]).last() >= Some(&5000));
    assert!(values(&overview["queue_totals"]["messages_details"]).ends_with(&[5, 3]));
    for (stats, name, total) in [(&queue, "publish", 5), (&queue, "deliver_get", 2), (&overview, "confirm", 5)] {
        let values = values(&stats["message_stats"][format!("{name}_details")]);
        assert_eq!((values[0], values.last()), (0, Some(&total)), "{name}");
    }
    let week = broker.http().get("queues?lengths_age=604800&lengths_incr=3600&columns=messages_details.samples.sample");
    assert_eq!(week, json!([{"messages_details": {"samples": [{"sample": 3}]}}]));
    assert!(broker.http().get("queues/%2F/q")["messages_details"]["samples"].is_null());
    for (query, name) in [("lengths_age=soon", "lengths_age"), ("msg_rates_age=60&msg_rates_incr=0", "msg_rates_incr")]
    {
        let reply = broker.http().send(&format!("GET /api/overview?{query}"), "");
        assert!(reply.status == 400 && reply.text.contains(name), "{reply:?}");
    }

    broker.script("add_user ann pw\nset_user_tags ann management");
    let ann = broker.http().login("ann", "pw");
    assert!(ann.get(&format!("overview?{RANGE}"))["queue_totals"]["messages_details"]["samples"].is_null());
    assert_eq!(ann.status("POST history", json!({"since": 0, "subjects": [{"vhost": "/"}]})), 401);
}

#[test]
fn any_node_has_the_history_of_a_queue_that_has_changed_leaders() {
    let mut cluster = Cluster::start(3);
    let mut client = cluster[0].client();
    client.run([quorum("q", json!({}))]);
    client.fill("q", "a b c");
    eventually(true, || depths(&cluster[1]).ends_with(&[3]));
    cluster[0].kill();
    let mut client = cluster[1].client();
    client.run([confirm_select(), put("q", "d")]);
    cluster.resume(0);
    eventually(true, || depths(&cluster[2]).ends_with(&[3, 4]));
    let total = || values(&cluster[0].http().get(&format!("overview?{RANGE}"))["queue_totals"]["messages_details"]);
    eventually(Some(4), || total().pop());
}

#[test]
fn what_a_rule_drops_or_dead_letters_is_counted_by_queue_and_reason() {
    let broker = Broker::start();
    let mut client = broker.client();
    let sure =
        json!({"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish", "x-delivery-limit": 0});
    client.run([
        queue("dead"),
        queue("drops").args(json!({"x-max-length": 1})),
        quorum("sure", dead_letters_to("dead", sure)),
    ]);
    client.run([queue("sends").args(dead_letters_to("dead", json!({"x-message-ttl": 0})))]);
    client.fill("drops", "a b c");
    client.run([put("sends", "d"), put("sure", "e"), get("sure"), reject(1).with(Requeue)]);
    client.await_ready("dead", 2);
    assert_eq!(
        broker.script("list_queues -s name messages_dropped messages_dead_lettered"),
        "dead\t0\t0\ndrops\t2\t0\nsends\t0\t1\nsure\t0\t1\n"
    );
    assert_eq!(broker.http().get("queues/%2F/sure")["messages_dead_lettered_by_reason"], json!({"delivery_limit": 1}));
    crate::metrics::assert_has(
        &broker,
        "/per-object",
        r#"global_messages_dead_lettered_maxlen_total{queue_type="rabbit_classic_queue",dead_letter_strategy="disabled"} 2
        global_messages_dead_lettered_expired_total{queue_type="rabbit_classic_queue",dead_letter_strategy="at_most_once"} 1
        global_messages_dead_lettered_delivery_limit_total{queue_type="rabbit_quorum_queue",dead_letter_strategy="at_least_once"} 1
        global_messages_dead_lettered_confirmed_total{queue_type="rabbit_quorum_queue",dead_letter_strategy="at_least_once"} 1
        queue_messages_dead_lettered_total{vhost="/",queue="sends",reason="expired"} 1"#,
    );
}
