//! Dead-lettering and the history that it writes.

use crate::support::*;

#[test]
fn each_reason_is_recorded_in_the_headers() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("dead")]);
    for (reason, arguments, settle) in [
        ("rejected", json!({}), Some(reject(1))),
        ("rejected", json!({"x-queue-type": "quorum"}), Some(nack(1))),
        ("expired", json!({"x-message-ttl": 0}), None),
        ("maxlen", json!({"x-max-length": 0}), None),
        ("maxlen", json!({"x-max-length-bytes": 0, "x-overflow": "reject-publish-dlx"}), None),
        ("delivery_limit", json!({"x-queue-type": "quorum", "x-delivery-limit": 0}), Some(reject(1).with(Requeue))),
    ] {
        client.reopen();
        client.run([delete("q"), queue("q").args(dead_letters_to("dead", arguments)), bind("q", "amq.direct", "key")]);
        client.run([publish("amq.direct", "key", "m").headers(json!({"mine": 1})).expiration("60000").priority(3)]);
        if let Some(settle) = settle {
            client.fetch("q");
            client.run([settle]);
        }
        let dead = client.fetch("dead");
        client.run([ack(dead.tag)]);
        let expected = json!({
            "mine": 1,
            "x-death": [{
                "count": 1, "reason": reason, "queue": "q", "time": "Timestamp", "exchange": "amq.direct",
                "routing-keys": ["key"], "original-expiration": "60000",
            }],
            "x-first-death-reason": reason, "x-first-death-queue": "q", "x-first-death-exchange": "amq.direct",
            "x-last-death-reason": reason, "x-last-death-queue": "q", "x-last-death-exchange": "amq.direct",
        });
        assert_eq!(dead.headers(), expected);
        assert_eq!((&*dead.exchange, &*dead.key, dead.text(), dead.redelivered), ("", "dead", "m", false));
        assert_eq!((dead.properties.expiration(), dead.properties.priority()), (&None, &Some(3)));
    }
}

#[test]
fn without_an_override_the_original_keys_route_it() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q").args(json!({"x-dead-letter-exchange": "amq.direct"}))]);
    for key in ["q", "copy"] {
        client.run([queue(format!("dead-{key}")), bind("", "amq.direct", key)]);
    }
    client.run([put("q", "m").headers(json!({"CC": ["copy"], "BCC": ["blind"]})), get("q"), reject(1)]);
    for name in ["dead-q", "dead-copy"] {
        let dead = client.fetch(name);
        assert_eq!((&*dead.exchange, &*dead.key), ("amq.direct", "q"));
        assert_eq!(dead.headers()["x-death"][0]["routing-keys"], json!(["q", "copy"]));
    }
}

#[test]
fn a_retry_loop_counts_each_queue_and_reason_newest_first() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([
        queue("work").args(dead_letters_to("wait", json!({}))),
        queue("wait").args(dead_letters_to("work", json!({"x-message-ttl": 5}))),
        put("work", "m"),
    ]);
    for _ in 0..3 {
        let attempt = client.fetch("work");
        client.run([reject(attempt.tag)]);
    }
    let headers = client.fetch("work").headers();
    let deaths = headers["x-death"].as_array().unwrap().iter();
    let deaths: Value = deaths.map(|death| json!([death["queue"], death["reason"], death["count"]])).collect();
    assert_eq!(deaths, json!([["wait", "expired", 3], ["work", "rejected", 3]]));
    assert_eq!(headers["x-first-death-queue"], "work");
    assert_eq!(headers["x-last-death-queue"], "wait");
}

#[test]
fn a_cycle_without_a_rejection_is_cut() {
    let broker = Broker::start();
    let mut client = broker.client();
    for (name, cause) in [("x-message-ttl", 1), ("x-max-length", 0)] {
        client.run([
            queue("a").args(dead_letters_to("b", json!({name: cause}))),
            queue("b").args(json!({name: cause, "x-dead-letter-exchange": "amq.fanout"})),
            queue("witness"),
            bind("a", "amq.fanout", ""),
            bind("witness", "amq.fanout", ""),
            put("a", "m"),
        ]);
        client.await_ready("witness", 1);
        client.outlast(50);
        assert_eq!(["a", "b", "witness"].map(|name| client.count(delete(name))), [0, 0, 1]);
    }
}

#[test]
fn a_rejection_may_lead_back_to_the_same_queue() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([
        queue("q").args(json!({"x-dead-letter-exchange": ""})),
        put("q", "a"),
        put("q", "b"),
        get("q"),
        reject(1),
    ]);
    client.await_ready("q", 2);
    assert_eq!(client.drain("q"), "b a");
}

#[test]
fn purge_delete_and_a_missing_exchange_make_no_dead_letters() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("dead"), queue("q").args(dead_letters_to("dead", json!({})))]);
    client.run([put("q", "purged"), purge("q"), put("q", "deleted"), delete("q")]);
    client.run([queue("q").args(json!({"x-dead-letter-exchange": "late"})), put("q", "dropped"), get("q"), reject(1)]);
    assert_eq!(client.ready("q"), 0);
    client.run([exchange("late", "fanout"), bind("dead", "late", ""), put("q", "kept"), get("q"), reject(2)]);
    assert_eq!(client.fetch("dead").text(), "kept");
}
