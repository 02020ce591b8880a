//! What a migration asks before it moves anything, and before it says that nothing is left.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use super::proxies::{rabbitmq_api, strict_amqp};
use super::*;
use crate::mqtt::client::{RETAIN, message, v3};

/// The release's `migrate` has copied 0, 1 and 2 into `stream`, from a node that called its cluster
/// `rabbit@mq1.example.com`.
const MIGRATED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker/fixtures/data-0.1.0-migrated.tar.gz");

fn migrate_via(api: SocketAddr, target: &Broker, options: &[&str]) -> Ended {
    target.try_ctl(&[&["migrate", "-s", &format!("http://guest:guest@{api}")], options].concat())
}

#[track_caller]
fn assert_names(outcome: &Ended, code: i32, parts: &[&str]) {
    assert_eq!(outcome.code, Some(code), "{outcome:?}");
    parts.iter().for_each(|part| assert!(outcome.stdout.contains(part), "no {part:?} in {outcome:?}"));
}

#[test]
fn another_broker_on_the_named_amqp_port_is_left_alone() {
    let (source, other, target) = (Broker::start(), Broker::start(), Broker::start());
    [&source, &other].into_iter().for_each(|broker| broker.client().run([queue("q"), put("q", "a")]));
    let port = other.address.port();
    let api = rabbitmq_api(&source, move |route, answer| {
        if route == "overview" {
            answer["listeners"] = json!([{"node": answer["node"], "protocol": "amqp", "port": port}]);
        }
    });
    migrate_via(api, &target, &[]).assert_fails(69, "it is not the broker that has this management API");
    assert_eq!([&source, &other, &target].map(|broker| broker.script("list_queues -s")), ["q\t1\n", "q\t1\n", ""]);
    assert_eq!(migrate_via(api, &target, &["--amqp-uri", &format!("amqp://{}", source.address)]).code, Some(0));
}

#[test]
fn what_no_consumer_can_have_is_named_and_fails_the_run() {
    let (source, target) = (Broker::with_config("mqtt.listen = '127.0.0.1:0'"), Broker::start());
    let mut client = source.client();
    client.run([queue("busy"), put("busy", "held"), qos(1), consume("busy", "c"), put("busy", "free")]);
    client.run([queue("own").with(Exclusive), put("own", "a"), put("own", "b")]);
    let notes = ["busy\t2\t1\t1\t1 not acked by its consumers", "own\t2\t0\t2\tnot moved: it is exclusive"];
    assert_names(&migrate(&source, &target, &[]), 75, &notes);
    drop(client);
    eventually("busy\t1\n".to_owned(), || source.script("list_queues -s name messages_ready"));
    assert_names(&migrate(&source, &target, &[]), 0, &["busy\t1\t1\t0"]);

    v3("sensor").to(&source).publish(message("state", "on", 1).flagged(RETAIN));
    assert_names(&migrate(&source, &target, &[]), 69, &["/\t(retained MQTT messages)\t1\t0\t1\tnot moved"]);
    assert_names(&migrate(&source, &target, &["--ignore-retained"]), 0, &[]);
}

#[test]
fn a_quorum_queue_that_answers_0_is_not_taken_for_empty() {
    let (source, target) = (Broker::start(), Broker::start());
    let quorum = |name, others| queue(name).args(dead_letters_to("nowhere", others));
    source.client().run([
        quorum("holds", json!({"x-queue-type": "quorum"})),
        queue("retries").args(json!({"x-queue-type": "quorum", "x-delayed-retry-min": 1000})),
        typed("leaderless", "quorum"),
        typed("sound", "quorum"),
        put("sound", "a"),
    ]);
    let began = std::time::Instant::now();
    let api = rabbitmq_api(&source, move |route, answer| {
        for queue in answer.as_array_mut().into_iter().flatten().filter(|_| route.starts_with("queues?")) {
            match queue["name"].as_str().unwrap() {
                "leaderless" => queue["state"] = "minority".into(),
                // RabbitMQ's count is up to 5 seconds old.
                "holds" | "retries" if began.elapsed().as_secs() >= 5 => queue["messages"] = 7.into(),
                _ => {}
            }
        }
    });
    let notes = [
        "holds\t0\t0\t7\t7 held there as dead letters",
        "retries\t0\t0\t7\t7 held there as delayed retries",
        "leaderless\t\t0\t\tits state there is 'minority'",
        "sound\t1\t1\t0\t\n",
    ];
    assert_names(&migrate_via(api, &target, &[]), 69, &notes);
}

#[test]
fn what_rabbitmq_cannot_count_is_not_taken_for_nothing() {
    let (source, target) = (Broker::start(), Broker::start());
    source.client().run([delayed_exchange("later", "topic")]);
    // What the exchange says that it holds.
    let delayed = Arc::new(Mutex::new(json!(0)));
    let shown = delayed.clone();
    let api = rabbitmq_api(&source, move |route, answer| {
        if route == "overview" {
            answer["listeners"].as_array_mut().unwrap().push(json!({"node": "leveret", "protocol": "mqtt"}));
        } else if route.starts_with("exchanges") {
            let delayed = shown.lock().unwrap();
            answer.as_array_mut().unwrap().iter_mut().for_each(|one| one["messages_delayed"] = delayed.clone());
        }
    });
    let notes = ["(retained MQTT messages)\t\t0\t\tnot moved", "run again with --ignore-retained"];
    assert_names(&migrate_via(api, &target, &[]), 69, &notes);
    let outcome = migrate_via(api, &target, &["--ignore-retained"]);
    assert!(outcome.code == Some(0) && outcome.stderr.contains("retained MQTT messages stay"), "{outcome:?}");
    for (now, note) in [
        (json!(4), "amq.delayed.later\t4\t0\t4"),
        (Value::Null, "amq.delayed.later\t\t0\t\tthe source has not shown what it holds"),
    ] {
        *delayed.lock().unwrap() = now;
        assert_names(&migrate_via(api, &target, &["--ignore-retained"]), 75, &[note]);
    }
}

#[test]
fn the_snapshots_that_begin_a_streams_segments_are_not_taken_for_messages() {
    let (source, target) = (Broker::start(), Broker::start());
    let mut client = source.client();
    client.run([typed("stream", "stream")]);
    client.fill("stream", "0 packed 1 packed 2");
    client.await_ready("stream", 5);
    source.script("set_permissions guest ^$ .* .*");
    let api = rabbitmq_api(&source, |route, answer| {
        if route == "overview" {
            answer["listeners"].as_array_mut().unwrap().push(json!({"node": "leveret", "protocol": "stream"}));
        } else if route.ends_with("segments") {
            answer[0]["segments"] = 3.into();
        }
    });
    let options = ["--amqp-uri", &format!("amqp://{}", strict_amqp(&source))];
    assert_names(&migrate_via(api, &target, &options), 0, &["stream\t3\t3\t\t\n"]);
}

#[test]
fn the_permission_to_read_is_enough() {
    let (source, target) = (Broker::start(), Broker::start());
    source.client().run([queue("q"), typed("stream", "stream")]);
    ["q", "stream"].into_iter().for_each(|queue| fill(&source, queue, 0..3, 1));
    source.script("set_permissions guest ^$ ^$ .*");
    let printed = migrate(&source, &target, &["--amqp-uri", &format!("amqp://{}", strict_amqp(&source))]).output();
    assert_eq!(printed, "/\tq\t3\t3\t0\t\n/\tstream\t3\t3\t\t\n");

    // A shovel needs no more either.
    source.script("set_permissions guest .* .* .*");
    source.client().run([queue("out"), bind("out", "amq.fanout", ""), put("q", "a")]);
    source.script("set_permissions guest ^$ ^amq.fanout$ ^q$");
    let uri = format!("amqp://{}", strict_amqp(&source));
    let shovel = json!({"src-uri": uri, "src-queue": "q", "dest-uri": uri, "dest-exchange": "amq.fanout"});
    target.ctl(&["set_parameter", "shovel", "s", &shovel.to_string()]);
    eventually(true, || source.script("list_queues -s").starts_with("out\t1\nq\t0\n"));
}

#[test]
fn offsets_that_a_stream_does_not_deliver_are_named_at_every_run() {
    let (source, target) = (Broker::start(), Broker::start());
    let mut client = source.client();
    client.run([typed("stream", "stream")]);
    client.fill("stream", "0 packed packed 1");
    client.await_ready("stream", 4);
    source.script("set_permissions guest ^$ .* .*");
    let options = ["--amqp-uri", &format!("amqp://{}", strict_amqp(&source))];
    assert_names(&migrate(&source, &target, &options), 75, &["stream\t4\t2\t2\t2 offsets hold compressed sub-batches"]);
    client.fill("stream", "packed");
    client.await_ready("stream", 5);
    assert_names(
        &migrate(&source, &target, &options),
        75,
        &["stream\t5\t0\t3\t2 offsets hold", "1 offsets at its ends"],
    );
    target.script("set_permissions guest .* .* .*");
    assert_eq!(numbers(&read_stream(&target, "stream")), [0, 1]);
}

#[test]
fn a_stream_that_has_been_declared_anew_is_not_taken_for_copied() {
    let (source, target) = (Broker::start(), Broker::start());
    source.client().run([typed("stream", "stream")]);
    fill(&source, "stream", 0..2, 1);
    migrate(&source, &target, &[]).output();
    source.client().run([delete("stream"), typed("stream", "stream")]);
    fill(&source, "stream", 5..8, 1);
    assert_names(&migrate(&source, &target, &[]), 69, &["if it has been declared anew"]);
    assert_eq!(numbers(&read_stream(&target, "stream")), [0, 1]);
}

#[test]
fn no_stream_is_copied_again_through_another_node_or_after_an_upgrade() {
    let source = Broker::start();
    let target = Broker::wrapped("", &["sh", "-c", r#"tar xzf "$0" && exec "$@""#, MIGRATED]);
    source.client().run([typed("stream", "stream")]);
    fill(&source, "stream", 0..3, 1);
    // By the second run the node that the release had asked has left.
    for (number, node, nodes) in [(3, "mq2", ["mq1", "mq2"]), (4, "mq3", ["mq2", "mq3"])] {
        fill(&source, "stream", number..number + 1, 1);
        let port = source.address.port();
        let api = rabbitmq_api(&source, move |route, answer| {
            if route == "overview" {
                let listeners =
                    nodes.map(|node| json!({"node": format!("rabbit@{node}"), "protocol": "amqp", "port": port}));
                let name = format!("rabbit@{node}");
                *answer = json!({"node": name, "cluster_name": format!("{name}.example.com"), "listeners": listeners});
            }
        });
        migrate_via(api, &target, &[]).output();
        assert_eq!(numbers(&read_stream(&target, "stream")), Vec::from_iter(0..=number));
    }
}

#[test]
fn a_client_that_has_only_just_connected_is_listed() {
    let (source, target) = (Broker::start(), Broker::start());
    let mut client = source.client();
    client.run([queue("q")]);
    let began = std::time::Instant::now();
    let api = rabbitmq_api(&source, move |route, answer| {
        if route.starts_with("connections?") && began.elapsed().as_secs() < 5 {
            *answer = json!([]);
        }
    });
    migrate_via(api, &target, &["--live"]).assert_fails(0, "still connected to the source: 1");
}
