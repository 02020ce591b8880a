//! The map of a vhost.

use crate::support::*;

/// These fields of each item, with `+` for a rate above zero, in order.
fn rows(items: &Value, fields: &[&str]) -> Vec<String> {
    let word = |value: &Value| match value {
        Value::String(text) => text.clone(),
        Value::Number(rate) if rate.is_f64() => if rate.as_f64() > Some(0.0) { "+" } else { "0" }.into(),
        other => other.to_string(),
    };
    let row = |item: &Value| Vec::from_iter(fields.iter().map(|&field| word(&item[field]))).join(" ");
    let mut rows: Vec<_> = items.as_array().unwrap().iter().map(row).collect();
    rows.sort();
    rows
}

fn shop() -> (Broker, Client) {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([exchange("in", "topic").args(json!({"alternate-exchange": "rest"})), exchange("rest", "fanout")]);
    client.run([exchange("eu", "fanout"), bind_exchange("eu", "in", "eu.#")]);
    client.run([queue("orders"), bind("orders", "eu", ""), queue("odd"), bind("odd", "rest", "")]);
    client.run([queue("idle"), bind("idle", "in", "a"), bind("idle", "in", "b"), queue("direct")]);
    client.run([consume("orders", "one"), consume("orders", "two")]);
    client.run([publish("in", "eu.x", "m"), publish("in", "eu.y", "m"), publish("in", "?", "m"), put("direct", "m")]);
    (broker, client)
}

#[test]
fn each_way_that_messages_take_is_an_edge_with_a_rate() {
    let (broker, _client) = shop();
    let map = broker.http().get("map/%2F");
    assert_eq!(
        rows(&map["exchanges"], &["name", "type", "rate_in", "rate_out"]),
        [" direct + +", "eu fanout + +", "in topic + +", "rest fanout + +"]
    );
    assert_eq!(
        rows(&map["queues"], &["name", "messages", "messages_unacknowledged", "consumers", "rate_in", "rate_out"]),
        ["direct 1 0 0 + 0", "idle 0 0 0 0 0", "odd 1 0 0 + 0", "orders 2 2 2 + +"]
    );
    assert_eq!(
        rows(&map["bindings"], &["source", "destination_type", "destination", "routing_keys", "count", "rate"]),
        [
            " queue direct [] 0 +",
            r#"eu queue orders [""] 1 +"#,
            r#"in exchange eu ["eu.#"] 1 +"#,
            "in exchange rest [] 0 +",
            r#"in queue idle ["a","b"] 2 0"#,
            r#"rest queue odd [""] 1 +"#,
        ]
    );
    assert_eq!(rows(&map["consumers"], &["queue", "count", "rate"]), ["orders 2 +"]);
}

#[test]
fn a_name_or_a_limit_narrows_it() {
    let (broker, _client) = shop();
    for (query, exchanges, queues, omitted) in [
        ("name=ORD", "eu", "orders", [0, 0]),
        ("name=rest", "in rest", "odd", [0, 0]),
        ("name=nothing", "", "", [0, 0]),
        ("limit=1", "eu", "orders", [3, 3]),
    ] {
        let map = broker.http().get(&format!("map/%2F?{query}"));
        assert_eq!(["exchanges", "queues"].map(|kind| rows(&map[kind], &["name"]).join(" ")), [exchanges, queues]);
        assert_eq!(["exchanges", "queues"].map(|kind| map["omitted"][kind].clone()), omitted, "{query}");
    }
    for (path, status) in [("%2F?limit=0", 400), ("%2F?limit=501", 400), ("%2F?limit=x", 400), ("none", 404)] {
        assert_eq!(broker.http().send(&format!("GET map/{path}"), "").status, status, "{path}");
    }
}

#[test]
fn a_queue_brings_its_dead_letter_exchange_along() {
    let broker = Broker::start();
    broker.client().run([exchange("dlx", "fanout"), queue("q").args(json!({"x-dead-letter-exchange": "dlx"}))]);
    let map = broker.http().get("map/%2F?name=q");
    assert!(map["exchanges"].as_array().unwrap().iter().any(|one| one["name"] == "dlx"), "{map}");
    assert_eq!(
        (&map["queues"][0]["dead_letter_exchange"], &map["queues"][0]["dead_end"]),
        (&json!("dlx"), &json!(true))
    );
}
