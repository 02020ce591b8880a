//! Dead-lettering and the history that it writes.

pub mod pending;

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

#[test]
fn a_request_on_a_queue_comes_after_the_rejection_before_it() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("dead")]);
    for request in [queue("q").with(Passive), purge("q"), delete("q").with(IfEmpty)] {
        for _ in 0..20 {
            client.run([queue("q").args(dead_letters_to("dead", json!({}))), put("q", "m")]);
            let tag = client.fetch("q").tag;
            // In one read, so that no other task runs in between.
            client.write(&[reject(tag).frame(1), request.frame(1), purge("dead").frame(1)].concat());
            client.reply().unwrap();
            let purged = format!("{:?}", client.reply());
            assert!(purged.contains("message_count: 1"), "{purged}");
        }
    }
}

#[test]
fn dead_letters_leave_in_the_order_in_which_they_died() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("dead"), queue("q").args(dead_letters_to("dead", json!({})))]);
    client.fill("q", "a b c");
    client.run([get("q"), get("q"), get("q")]);
    client.write(&[3, 1, 2].map(|tag| reject(tag).frame(1)).concat());
    client.await_ready("dead", 3);
    assert_eq!(client.drain("dead"), "c a b");
}

#[test]
fn every_message_that_a_rule_drops_is_counted() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("full").args(json!({"x-max-length": 0, "x-overflow": "reject-publish"}))]);
    let dying = |target| dead_letters_to(target, json!({"x-message-ttl": 0}));
    for (reason, arguments, settle) in [
        ("rejected", json!({}), Some(reject(1))),
        ("expired", json!({"x-message-ttl": 0}), None),
        ("maxlen", json!({"x-max-length": 0}), None),
        ("delivery_limit", json!({"x-delivery-limit": 0}), Some(reject(1).with(Requeue))),
        ("refused", json!({"x-max-length": 0, "x-overflow": "reject-publish"}), None),
        ("unroutable", dying("absent"), None),
        ("target_full", dying("full"), None),
        ("cycle", dying("q"), None),
    ] {
        client.reopen();
        client.run([delete("q"), queue("q").args(arguments), put("q", "m")]);
        client.run(settle.into_iter().flat_map(|settle| [get("q"), settle]));
        let fields = "messages messages_dropped messages_dropped_by_reason";
        eventually(format!(r#"0 1 {{"{reason}":1}}"#), || pending::figures(&broker, "q", fields));
        let series = format!(r#"queue_messages_dropped_total{{vhost="/",queue="q",reason="{reason}"}} 1"#);
        crate::metrics::assert_has(&broker, "/per-object", &series);
    }
    assert!(broker.try_ctl(&["doctor"]).stdout.contains(": Dropped 1 dead letter (cycle: 1), the last about "));
    client.run([queue("brief").args(json!({"x-expires": 3_600_000})), put("brief", "m")]);
    broker.script("alter_queue brief x-expires=1");
    let reasons = "rejected expired maxlen delivery_limit refused unroutable target_full cycle queue_deleted";
    let totals = reasons.split(' ').map(|reason| format!("queue_messages_dropped_total{{reason=\"{reason}\"}} 1\n"));
    crate::metrics::assert_has(&broker, "", &String::from_iter(totals));
}
