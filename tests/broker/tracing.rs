//! The firehose, the stream of events, and `leveretctl trace`.

use std::io::{BufRead, BufReader, Lines};
use std::net::TcpStream;
use std::process::{Child, ChildStdout, Stdio};
use std::time::Instant;

use crate::support::*;

struct Watcher(Lines<BufReader<TcpStream>>);

impl Watcher {
    /// Returns once the broker watches.
    fn new(http: &Http, path: &str) -> Self {
        let mut lines = BufReader::new(http.open(&http.request(&format!("GET trace/{path}"), ""))).lines();
        assert_eq!(lines.next().unwrap().unwrap(), "HTTP/1.0 200 OK");
        assert!(lines.any(|line| line.unwrap() == r#"{"event":"watching"}"#));
        Self(lines)
    }

    /// `None` if the trace has ended.
    fn next(&mut self) -> Option<Value> {
        let start = Instant::now();
        let events = self.0.by_ref().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        events.inspect(|_| assert!(start.elapsed() < PATIENCE, "no event")).find(|event| event["event"] != "watching")
    }

    /// `expected` has `EVENT [REASON] [BODY] QUEUES` for each.
    #[track_caller]
    fn expect(&mut self, expected: &str) {
        for expected in expected.split(", ") {
            let event = self.next().unwrap();
            let words = [&event["event"], &event["reason"], &event["body"]].into_iter();
            let words = words.chain(event["queues"].as_array().unwrap()).filter_map(Value::as_str);
            assert_eq!(Vec::from_iter(words).join(" "), expected);
        }
    }
}

#[test]
fn each_thing_that_happens_to_a_message_is_an_event() {
    let broker = Broker::start();
    let (mut client, mut watcher) = (broker.client(), Watcher::new(&broker.http(), "%2F"));
    let dying = |arguments| dead_letters_to("dead", arguments);
    let full = json!({"x-max-length": 0, "x-overflow": "reject-publish"});
    client.run([queue("dead")]);
    for (arguments, then, expected) in [
        (json!({}), vec![get("q"), ack(1)], "delivered m q, acked m q"),
        (json!({}), vec![get("q"), reject(1).with(Requeue)], "delivered m q, requeued m q"),
        (dying(json!({})), vec![get("q"), reject(1)], "delivered m q, rejected m q, dead_lettered rejected m q dead"),
        (json!({"x-message-ttl": 1}), vec![], "expired m q"),
        (dying(json!({"x-message-ttl": 1})), vec![], "expired m q, dead_lettered expired m q dead"),
        (json!({"x-max-length": 0}), vec![], "dropped maxlen m q"),
        (full, vec![], "rejected maxlen m q"),
        (json!({}), vec![purge("q")], "dropped purged q"),
        (json!({}), vec![put("nowhere", "lost")], "unroutable lost"),
    ] {
        client.reopen();
        client.run([delete("q"), queue("q").args(arguments), put("q", "m")]);
        client.run(then);
        watcher.expect(&format!("published m q, {expected}"));
    }
}

#[test]
fn an_event_has_the_start_of_the_body_and_the_first_queues() {
    let broker = Broker::start();
    let (mut client, mut watcher) = (broker.client(), Watcher::new(&broker.http(), "%2F"));
    client.run((0..20).flat_map(|n| [queue(n.to_string()), bind("", "amq.fanout", "")]));
    client.run([publish("amq.fanout", "k", [b'x'; 1000]), consume("7", "c")]);
    let (published, mut delivered) = (watcher.next().unwrap(), watcher.next().unwrap());
    assert_eq!((published["queues"].as_array().unwrap().len(), &published["more_queues"]), (16, &json!(4)));
    assert!(delivered["time"].take().as_u64() > Some(1_700_000_000_000));
    let expected = json!({
        "event": "delivered", "time": null, "exchange": "amq.fanout", "routing_key": "k", "queues": ["7"],
        "more_queues": 0, "size": 1000, "count": 1, "consumer": "c", "reason": null, "body": "x".repeat(256),
    });
    assert_eq!(delivered, expected);
}

#[test]
fn filters_choose_the_events() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("a"), queue("b"), bind("a", "amq.topic", "a.#"), bind("b", "amq.topic", "b.#")]);
    let watchers = [
        ("exchange=&queue=&routing_key=", "published 1 a, published 2 b, published 3 b, published 4 a"),
        ("exchange=amq.default", "published 3 b"),
        ("queue=b", "published 2 b, published 3 b"),
        ("routing_key=*.y", "published 2 b, published 4 a"),
        ("exchange=amq.topic&queue=a&routing_key=%23.y", "published 4 a"),
    ]
    .map(|(query, expected)| (Watcher::new(&broker.http(), &format!("%2F?{query}")), expected));
    client.run([publish("amq.topic", "a.x", "1"), publish("amq.topic", "b.y", "2"), put("b", "3")]);
    client.run([publish("amq.topic", "a.y", "4")]);
    watchers.into_iter().for_each(|(mut watcher, expected)| watcher.expect(expected));
    for (path, status) in [("%2F?key=a".into(), 400), (format!("%2F?queue={:0256}", 0), 400), ("x".into(), 404)] {
        assert_eq!(broker.http().send(&format!("GET trace/{path}"), "").status, status, "{path}");
    }
}

#[test]
fn a_watcher_that_does_not_read_loses_events_and_is_told_how_many() {
    const MESSAGES: u64 = 20_000;
    let broker = Broker::start();
    let (mut client, mut watcher) = (broker.client(), Watcher::new(&broker.http(), "%2F"));
    client.run([queue("q")]);
    client.write(&put("q", [b'x'; 256]).transient().frames(1, 4096).repeat(MESSAGES as usize));
    client.run([consume("q", "c")]);
    client.receive(MESSAGES as usize);
    client.run([ack(MESSAGES).with(Multiple)]);
    let (mut seen, mut lost) = (0, 0);
    // Each is published, delivered and acked.
    while seen + lost < 3 * MESSAGES {
        let event = watcher.next().unwrap();
        *(if event["event"] == "lost" { &mut lost } else { &mut seen }) += event["count"].as_u64().unwrap();
    }
    assert!(seen + lost == 3 * MESSAGES && lost > 0, "{seen} seen, {lost} lost");
    client.run([put("q", "again")]);
    watcher.expect("published again q");
}

#[test]
fn watchers_are_limited_and_one_that_leaves_frees_its_place() {
    let broker = Broker::start();
    let http = broker.http();
    let mut watchers = Vec::from_iter((0..16).map(|_| Watcher::new(&http, "%2F")));
    assert!(http.send("GET trace/%2F", "").text.contains("at most 16 watchers"));
    watchers.pop();
    let status = || BufReader::new(http.open(&http.request("GET trace/%2F", ""))).lines().next().unwrap().unwrap();
    eventually("HTTP/1.0 200 OK".to_owned(), status);
}

#[test]
fn a_trace_lasts_only_while_its_watcher_may_read_the_firehose() {
    let broker = Broker::start();
    let ann = broker.http().login("ann", "pw");
    for (loss, status) in [
        ("set_permissions -p v ann .* .* ^q$", 401),
        ("set_topic_permissions -p v ann amq.rabbitmq.trace .* ^deliver", 401),
        ("set_user_tags ann", 401),
        ("delete_user ann", 401),
        ("delete_vhost v", 404),
    ] {
        broker.script("delete_user ann\nadd_user ann pw\nset_user_tags ann management\nadd_vhost v");
        broker.script("set_permissions -p v ann ^$ ^$ ^amq\nset_permissions -p v guest .* .* .*");
        let mut watcher = Watcher::new(&ann, "v");
        broker.script(loss);
        if status == 401 {
            broker.client_in("v").run([put("q", "secret")]);
        }
        assert_eq!((watcher.next(), ann.send("GET trace/v", "").status), (None, status), "{loss}");
    }
}

/// Starts `leveretctl trace`.
fn follow(broker: &Broker, options: &str) -> (Child, Lines<BufReader<ChildStdout>>) {
    let mut command = leveretctl(&broker.data());
    command.arg("--data-dir").arg(broker.data()).arg("trace").args(options.split(' '));
    let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(process.stdout.take().unwrap()).lines();
    (process, lines)
}

/// Publishes until the program has ended, and returns its exit code.
fn feed(process: &mut Child, client: &mut Client, message: &Request) -> Option<i32> {
    eventually(true, || {
        client.run([put("other", "filtered out"), message.clone()]);
        process.try_wait().unwrap().is_some()
    });
    process.wait().unwrap().code()
}

#[test]
fn ctl_prints_events_that_cannot_steer_a_terminal() {
    const BODY: &str = "é\x1b[2J\u{9b}\u{202e}\"\n";
    let broker = Broker::start();
    let (mut client, message) = (broker.client(), publish("", "a b.\x07", BODY));
    let mut printed = |options| {
        let (mut process, lines) = follow(&broker, options);
        assert_eq!(feed(&mut process, &mut client, &message), Some(0));
        Vec::from_iter(lines.map(Result::unwrap))
    };
    let text = printed("--routing-key *.* --exchange amq.default --count 2");
    assert_eq!((text.len(), text[0].as_str()), (3, "Tracing messages in vhost \"/\" ..."));
    let expected = r#"unroutable    exchange="" key="a b.\u{7}" size=13 body="é\u{1b}[2J\u{9b}\u{202e}\"\n""#;
    assert_eq!(text[1].split_once("Z ").unwrap().1, expected);

    let [json] = &printed("--routing-key *.* --count 1 --formatter json")[..] else { panic!("not one line") };
    assert!(json.contains(r"é\u001b[2J\u009b\u202e"), "{json}");
    assert_eq!(serde_json::from_str::<Value>(json).unwrap()["body"], BODY);
    broker.assert_ctl_fails(&[("trace -p none", 65, "none"), ("trace --formatter csv", 64, "no CSV")]);
}

#[test]
fn ctl_outlasts_its_timeout_and_ends_with_its_reader_or_the_app() {
    let broker = Broker::start();
    let mut client = broker.client();
    let (mut process, mut lines) = follow(&broker, "--queue q -t 1");
    lines.next();
    client.outlast(1200);
    client.run([queue("q"), put("q", "m")]);
    assert!(lines.next().unwrap().unwrap().ends_with(r#"queue="q" size=1 body="m""#));
    drop(lines);
    assert_eq!(feed(&mut process, &mut client, &put("q", "m")), Some(0));

    let (mut process, mut lines) = follow(&broker, "--queue none");
    lines.next();
    drop(client);
    broker.ctl(&["stop_app"]);
    eventually(Some(69), || process.try_wait().unwrap().and_then(|status| status.code()));
}

#[test]
fn the_firehose_copies_publishes_and_deliveries_while_it_is_on() {
    let broker = Broker::with_config("node_name = 'n'");
    let mut client = broker.client();
    client.run([queue("copies"), bind("copies", "amq.rabbitmq.trace", "#"), queue("q"), bind("q", "amq.direct", "k")]);
    client.run([put("nowhere", "before")]);
    assert_eq!(broker.script("trace_on"), "Starting tracing for vhost \"/\" ...\nTrace enabled for vhost /\n");
    assert_eq!(broker.script("list_vhosts name tracing -s"), "/\ttrue\n");
    let message = publish("amq.direct", "k", "m").headers(json!({"CC": ["cc"], "BCC": ["blind"]}));
    client.run([message.properties(|own| own.with_timestamp(1_700_000_000)), get("q")]);

    let connection = broker.script("list_connections name -s");
    // RabbitMQ's numbers here are all of 32 bits.
    let common = json!({
        "exchange_name": "amq.direct", "routing_keys": ["k", "cc", "blind"], "node": "n", "vhost": "/",
        "properties": {"headers": {"CC": ["cc"]}, "delivery_mode": "LongInt", "timestamp": "LongInt"},
        "connection": connection.trim(), "channel": "LongInt", "user": "guest",
    });
    let rows = [("publish.amq.direct", "routed_queues", json!(["q"])), ("deliver.q", "redelivered", json!("LongInt"))];
    for (key, header, value) in rows {
        let (copy, mut expected) = (client.fetch("copies"), common.clone());
        expected[header] = value;
        assert_eq!((&*copy.exchange, &*copy.key, copy.text()), ("amq.rabbitmq.trace", key, "m"));
        assert_eq!(copy.headers(), expected);
    }
    let long = "é".repeat(127);
    client.run([queue(&long), put(&long, "m"), get(&long)]);
    let keys = Vec::from_iter(client.fetch_all("copies").into_iter().map(|copy| copy.key));
    assert_eq!(keys, ["publish.".into(), format!("deliver.{}", "é".repeat(123))]);
    let deep = nested_arrays(99);
    let properties = [&[0x20, 0][..], &(deep.len() as u32).to_be_bytes(), &deep].concat();
    client.write(&[put("nowhere", "").frame(1), content_header(1, 60, 0, &properties)].concat());
    let headers = client.fetch("copies").headers();
    assert_eq!((&headers["truncated"], &headers["properties"]), (&json!(true), &Value::Null));

    broker.script("trace_off");
    client.run([put("q", "after")]);
    assert_eq!((client.ready("copies"), broker.script("list_vhosts name tracing -s")), (0, "/\tfalse\n".into()));
    broker.assert_ctl_fails(&[("trace_on -p none", 65, "none")]);
}

#[test]
fn a_watcher_sees_only_the_queues_that_it_may_read_and_only_until_its_password_changes() {
    let broker = Broker::start();
    let (http, mut client) = (broker.http(), broker.client());
    http.ok("PUT users/ana", json!({"password": "old", "tags": "management"}));
    http.ok("PUT permissions/%2F/ana", json!({"configure": "", "write": "", "read": r"^amq\.rabbitmq|^open$"}));
    let mut watcher = Watcher::new(&http.login("ana", "old"), "%2F");
    client.run([queue("secret"), queue("open"), put("secret", "a"), put("nowhere", "b"), put("open", "c")]);
    watcher.expect("published c open");
    http.ok("PUT users/ana", json!({"password": "new", "tags": "management"}));
    client.run([put("open", "d")]);
    assert_eq!(watcher.next(), None);
}

#[test]
fn counts_follow_commits_chains_and_closed_channels() {
    let broker = Broker::start();
    let (http, mut client) = (broker.http(), broker.client());
    client.run([queue("q")]);
    http.ok("POST bindings/%2F/e/amq.fanout/e/amq.direct", json!({}));
    http.ok("POST bindings/%2F/e/amq.direct/q/q", json!({"routing_key": "k"}));
    client.run([publish("amq.fanout", "k", "m"), get("q"), tx_select(), ack(1), rollback(), ack(1), commit()]);
    client.reopen();
    assert_eq!(http.get("exchanges/%2F/amq.direct")["message_stats"]["publish_out"], 1);
    assert_eq!(http.get("connections")[0]["message_stats"]["ack"], 1);
}

#[test]
fn a_trace_covers_the_cluster_once_and_says_which_node_it_misses() {
    let mut cluster = Cluster::start(3);
    let (mut publisher, mut consumer) = (cluster[1].client(), cluster[2].client());
    publisher.run([queue("q").args(json!({"x-queue-type": "quorum"}))]);
    consumer.run([consume("q", "c")]);
    let mut watcher = Watcher::new(&cluster[0].http(), "%2F");
    let (mut process, lines) = follow(&cluster[0], "--count 3 -q");
    eventually(true, || {
        publisher.run([put("nowhere", "ready?")]);
        process.try_wait().unwrap().is_some()
    });
    assert!(lines.map(Result::unwrap).all(|line| line.contains(r#"unroutable    node="n1""#)));

    let mut next = || std::iter::from_fn(|| watcher.next()).find(|event| event["event"] != "unroutable").unwrap();
    for id in ["first", "second"] {
        publisher.run([put("q", "m").properties(|own| own.with_message_id(id.into()))]);
        let tag = consumer.receive(1)[0].tag;
        consumer.run([ack(tag)]);
        let mut seen = [(); 3].map(|()| next()).map(|event| format!("{} {}", event["event"], event["message_id"]));
        seen.sort();
        assert_eq!(seen, ["acked", "delivered", "published"].map(|what| format!("\"{what}\" \"{id}\"")));
    }

    drop((publisher, consumer));
    cluster[1].kill();
    let mut await_line =
        |wanted: &str| assert!(watcher.0.by_ref().take(15).any(|line| line.unwrap() == wanted), "{wanted}");
    await_line(r#"{"event":"watching","unreachable":["n1"]}"#);
    cluster.resume(1);
    await_line(r#"{"event":"watching"}"#);
    cluster[1].client().run([put("nowhere", "back")]);
    watcher.expect("unroutable back");
}
