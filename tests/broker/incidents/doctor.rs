//! Incidents that the doctor names the culprit of.

use std::time::{Duration, Instant};

use super::*;

fn finding(broker: &Broker, kind: &str) -> Value {
    let all = broker.http().get("attention");
    all.as_array().unwrap().iter().find(|one| one["kind"] == kind).cloned().unwrap_or_default()
}

/// `work` goes on meanwhile.
#[track_caller]
fn within_a_minute(broker: &Broker, kind: &str, mut work: impl FnMut()) -> Value {
    let start = Instant::now();
    while finding(broker, kind).is_null() {
        assert!(start.elapsed() < Duration::from_secs(60), "no {kind} in {}", broker.http().get("attention"));
        work();
        std::thread::sleep(Duration::from_millis(250));
    }
    let found = finding(broker, kind);
    assert_eq!(found["severity"], "warning");
    found
}

#[test]
fn a_hung_consumer_is_named_on_any_node_and_a_slow_one_is_not() {
    let cluster = Cluster::start(2);
    let mut publisher = cluster[0].client();
    publisher.run([queue("q"), queue("slow")]);
    publisher.run((0..300).flat_map(|number| [put("q", number.to_string()), put("slow", "m")]));
    let (mut hung, mut slow, mut tags) = (cluster[1].client(), cluster[1].client(), 1..);
    slow.run([qos(5), consume("slow", "steady")]);
    hung.run([qos(2), consume("q", "stuck")]);
    hung.expect("0 1");
    publisher.run([get("q")]);

    let found = within_a_minute(&cluster[0], "hung_consumer", || slow.send(&ack(tags.next().unwrap())));
    assert_eq!([&found["queue"], &found["consumer"], &found["node"]], ["q", "stuck", "n1"]);
    let (connection, summary) = (found["connection"].as_str().unwrap(), found["summary"].as_str().unwrap());
    assert!(
        summary.contains(connection) && summary.contains("holds 2 messages") && summary.contains("297 more"),
        "{summary}"
    );
    let ended = cluster[0].try_ctl(&["doctor"]);
    assert!(ended.code == Some(1) && !ended.stdout.contains("steady"), "{ended:?}");
    assert!(cluster[0].script("list_consumers -s consumer_tag messages_unacknowledged").contains("stuck\t2\n"));

    for node in 0..2 {
        let held = cluster[node].try_ctl(&["peek", "q", "--unacked", "--formatter", "json"]).json();
        let holders = held
            .as_array()
            .unwrap()
            .iter()
            .map(|one| json!([one["payload"], one["holder"]["consumer_tag"], one["holder"]["node"]]));
        assert_eq!(Value::from_iter(holders), json!([["0", "stuck", "n1"], ["1", "stuck", "n1"], ["2", null, "n0"]]));
        assert!(held[0]["holder"]["held_for"].as_u64() >= Some(29_000));
    }
    assert!(
        cluster[1].script("peek q --unacked --contains 1").contains("by consumer 'stuck' of user 'guest' on channel")
    );
    hung.run([ack(1)]);
    eventually(Value::Null, || finding(&cluster[0], "hung_consumer"));
}

#[test]
fn a_message_that_keeps_coming_back_is_named_until_it_has_gone() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q"), qos(1), consume("q", "worker")]);
    // Each of these comes back once.
    for _ in 0..30 {
        client.run([put("q", "m")]);
        let tag = client.receive(1)[0].tag;
        client.run([reject(tag).with(Requeue)]);
        let tag = client.receive(1)[0].tag;
        client.run([ack(tag)]);
    }
    assert_eq!(finding(&broker, "redelivery"), Value::Null);
    client.run([put("q", "poison")]);
    for _ in 0..10 {
        let tag = client.receive(1)[0].tag;
        client.run([reject(tag).with(Requeue)]);
    }
    let found = within_a_minute(&broker, "redelivery", || {});
    assert!(found["queue"] == "q" && found["consumer"] == "worker" && found["connection"].is_string(), "{found}");
    let tag = client.receive(1)[0].tag;
    client.run([ack(tag)]);
    eventually(Value::Null, || finding(&broker, "redelivery"));
}

#[test]
fn drops_a_dead_end_and_needless_connections_are_named() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([
        queue("small").args(json!({"x-max-length": 1})),
        queue("q").args(json!({"x-dead-letter-exchange": "dlx"})),
    ]);
    client.fill("small", "a b c");
    assert!(
        within_a_minute(&broker, "dropping", || {})["summary"].as_str().unwrap().contains("2 messages (maxlen: 2)")
    );
    client.run([exchange("dlx", "fanout")]);
    let found = within_a_minute(&broker, "dead_end", || {});
    assert_eq!([&found["queue"], &found["exchange"]], ["q", "dlx"]);
    client.run([bind("small", "dlx", "")]);
    assert_eq!(finding(&broker, "dead_end"), Value::Null);

    let summary = || finding(&broker, "churn")["summary"].as_str().unwrap_or_default().to_owned();
    (0..40).for_each(|_| drop(broker.client()));
    assert_eq!(summary(), "");
    for _ in 0..40 {
        client.run([put("q", "m"), channel_close(), channel_open()]);
    }
    assert!(summary().contains("opens a channel for each message"), "{}", summary());
    (0..40).for_each(|_| run_and_close(broker.client(), [put("q", "m")]));
    assert!(
        summary().contains("opens a connection for each message") && summary().contains("user 'guest'"),
        "{}",
        summary()
    );
}

#[test]
fn a_disk_that_will_fill_names_the_queue_that_fills_it() {
    let disk = crate::disk::SmallDisk::mount(200);
    let broker = disk.broker("");
    let mut client = broker.client();
    client.run([queue("quiet"), put("quiet", "m"), queue("backlog")]);
    let found = within_a_minute(&broker, "disk_filling", || client.run([put("backlog", vec![0; 300_000])]));
    assert_eq!(found["queue"], "backlog", "{found}");
}
