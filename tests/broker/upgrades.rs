//! Data directories that releases have written, which every later version must open whole.
//!
//! An archive in `fixtures/` is never changed. A release that stores something new adds one, with
//! `cargo test --test broker write_this_version -- --ignored`. The waits in them are ten years, the longest allowed.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::delays::{delayed_exchange, later};
use crate::mqtt::client::{RETAIN, message, v3, v5};
use crate::sifting::peeked;
use crate::support::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker/fixtures");
const MQTT: &str = "mqtt.listen = '127.0.0.1:0'";
const TEN_YEARS: i64 = 315_360_000_000;
/// More than the manifest keeps of one queue, so that there is a segment.
const BACKLOG: usize = 300;

/// What is left of a cluster is one member, so that it has a majority at any address.
#[test]
fn a_lone_node_and_a_member_of_0_1_0_open_whole() {
    for role in ["alone", "member"] {
        let archive = format!("{FIXTURES}/data-0.1.0-{role}.tar.gz");
        let port = Port::claim();
        let cluster = format!("node_name = 'n0'\ncluster.listen = '{}'", port.address());
        let config = format!("{MQTT}\n{}", if role == "member" { &cluster } else { "" });
        let (clock, unpack) = (WallClock::after(&archive), ["sh", "-c", r#"tar xzf "$0" && exec "$@""#, &archive]);
        let mut broker = Broker::wrapped(&config, &[&unpack[..], &clock.wrapper()].concat());
        let exported = fs::read(broker.data().with_file_name("definitions.json")).unwrap();
        let exported: Value = serde_json::from_slice(&exported).unwrap();
        assert_holds(&broker.api("GET definitions", Value::Null).1, &exported, role);
        assert_whole(&broker);
        broker.restart();
        assert!(!broker.log().contains("ERROR"));
    }
}

#[test]
#[ignore = "writes fixtures, for a release"]
fn write_this_version() {
    let mut broker = Broker::with_config(MQTT);
    fill(&mut broker);
    pack(&mut broker, "alone");

    let mut cluster = Cluster::empty().grown(2, MQTT);
    cluster[1].script("stop_app\nreset");
    fill(&mut cluster[0]);
    pack(&mut cluster[0], "member");
}

/// What comes before the restart is in the manifest and a segment, and the rest in the log.
fn fill(broker: &mut Broker) {
    broker.ctl(&["import_definitions", &format!("{FIXTURES}/definitions.json")]);
    broker.ctl(&["plugins", "install", concat!(env!("CARGO_MANIFEST_DIR"), "/config/prefix.wat")]);
    broker.script("add_user keeper secret\nset_permissions keeper .* .* .*\nset_cluster_name kept");
    broker.script("plugins disable rabbitmq_prometheus");
    let mut client = broker.client();
    let kinds = ["direct", "fanout", "topic", "headers", "x-consistent-hash", "x-random", "x-prefix"];
    client.run(kinds.map(|kind| exchange(kind, kind)));
    client.run([queue("routed"), queue("backlog"), queue("dead"), queue("shovelled"), queue("gone")]);
    client.run(kinds.map(|kind| bind("routed", kind, "1")));
    client.run([delayed_exchange("later", "fanout"), bind("routed", "later", ""), later("delayed", TEN_YEARS)]);
    client.run(
        [
            ("classic", json!({})),
            ("quorum", json!({"x-queue-type": "quorum"})),
            ("stream", json!({"x-queue-type": "stream"})),
            ("priorities", json!({"x-max-priority": 5})),
            ("dying", dead_letters_to("dead", json!({}))),
            ("retries", json!({"x-delayed-retry-min": TEN_YEARS})),
            ("once", json!({"x-deduplication-window": TEN_YEARS})),
            ("groups", json!({"x-group-header": "customer"})),
            ("altered", json!({"x-max-length": 1})),
        ]
        .map(|(name, arguments)| queue(name).args(arguments)),
    );
    broker.script("alter_queue altered x-max-length=2");
    broker.script(r#"set_parameter shovel s {"src-uri":"amqp://","src-queue":"shovelled","dest-uri":"amqp://","dest-queue":"routed"}"#);
    client.run((0..BACKLOG).map(|number| put("backlog", format!("{number:1000}"))));
    v5("sleeper").resuming(u32::MAX).to(broker).subscribed("news/+", 2).disconnect();
    publish_round(broker, "old");
    broker.restart();
    broker.client().run([delete("gone"), queue("new")]);
    publish_round(broker, "new");
}

fn publish_round(broker: &Broker, age: &str) {
    let mut client = broker.client();
    client.run([tx_select(), put("classic", age), rich(), put("classic", large())]);
    client.run(["quorum", "stream", "dying", "retries"].map(|name| put(name, age)));
    client.run([1, 4].map(|priority| put("priorities", format!("{age}{priority}")).priority(priority)));
    client.run([put("once", age).message_id(age), put("groups", age).headers(json!({"customer": 7})), commit()]);
    let [dying, retried, settled, _] = ["dying", "retries", "once", "backlog"].map(|name| client.fetch(name).tag);
    client.run([reject(dying), reject(retried).with(Requeue), ack(settled), commit()]);
    client.await_ready("dead", if age == "old" { 1 } else { 2 });
    // Its PUBACK comes after a sync of all the above.
    v3("publisher").to(broker).publish(message(&format!("news/{age}"), age, 1).flagged(RETAIN));
}

fn rich() -> Request {
    let headers = json!({"text": "größe", "number": -7, "list": [true, null, 0.5], "table": {"key": "value"}});
    put("classic", [0, 255]).headers(headers).message_id("id").expiration(&TEN_YEARS.to_string()).properties(|given| {
        given.with_content_type("a/b".into()).with_correlation_id("c".into()).with_timestamp(1_700_000_000)
    })
}

/// Larger than a page.
fn large() -> Vec<u8> {
    (0..=250).cycle().take(200_000).collect()
}

fn pack(broker: &mut Broker, role: &str) {
    let folder = broker.data().with_file_name("");
    let mut definitions = broker.api("GET definitions", Value::Null).1;
    definitions.as_object_mut().unwrap().retain(|_, list| list.is_array());
    fs::write(folder.join("definitions.json"), definitions.to_string()).unwrap();
    broker.kill();
    let archive = format!("{FIXTURES}/data-{}-{role}.tar.gz", env!("CARGO_PKG_VERSION"));
    assert!(!Path::new(&archive).exists(), "{archive} is a release's");
    let mut tar = Command::new("tar");
    tar.args(["czf", &archive, "--owner=0", "--group=0", "--numeric-owner", "--exclude=reserve", "--exclude=*.sock"]);
    Ended::run(tar.args(["data", "definitions.json"]).current_dir(folder)).output();
}

/// A later version may export more fields.
#[track_caller]
fn assert_holds(now: &Value, then: &Value, path: &str) {
    match (now, then) {
        (_, Value::Object(fields)) => {
            fields.iter().for_each(|(name, then)| assert_holds(&now[name], then, &format!("{path}.{name}")))
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_holds(now, then, path))
        }
        _ => assert_eq!(now, then, "{path}"),
    }
}

fn assert_whole(broker: &Broker) {
    assert_eq!(broker.listener("http/prometheus"), None);
    assert_messages_whole(broker);
}

pub fn assert_messages_whole(broker: &Broker) {
    let mut client = broker.login("keeper", "secret", "/").unwrap();
    for (name, bodies) in [("amq.delayed.later", "delayed"), ("stream", "old new"), ("retries", "old new")] {
        assert_eq!(peeked(broker, name), bodies, "{name}");
    }
    client.run(["old", "new", "next"].map(|id| put("once", id).message_id(id)));
    for (name, bodies) in
        [("quorum", "old new"), ("priorities", "old4 new4 old1 new1"), ("once", "next"), ("retries", "")]
    {
        assert_eq!(client.drain(name).replace('*', ""), bodies, "{name}");
    }
    assert_eq!(client.fetch("groups").text(), "old");
    assert_eq!(client.drain("groups"), "");
    let causes = client.fetch_all("dead").into_iter().map(|letter| letter.headers()["x-first-death-queue"].take());
    assert_eq!(Vec::from_iter(causes), ["dying"; 2]);
    let backlog = client.fetch_all("backlog").into_iter().map(|message| message.text().trim().parse().unwrap());
    assert_eq!(Vec::<usize>::from_iter(backlog), Vec::from_iter(0..BACKLOG));

    client.run([rich()]);
    let classic = client.fetch_all("classic");
    let fresh = classic.last().unwrap();
    let bodies = [b"old".to_vec(), fresh.body.clone(), large(), b"new".to_vec(), fresh.body.clone(), large()];
    assert!(classic[..classic.len() - 1].iter().map(|message| &message.body).eq(&bodies));
    assert_eq!([&classic[1].properties, &classic[4].properties], [&fresh.properties; 2]);

    client.run([1, 2].map(|length| queue("altered").args(json!({"x-max-length": length}))));
    client.run([publish("x-prefix", "12", "by-module"), put("shovelled", "by-shovel")]);
    assert_eq!([(); 2].map(|()| client.fetch("routed").body), [b"by-module", b"by-shovel"]);
    v5("sleeper").resuming(u32::MAX).to(broker).expect("news/old=old/1* news/new=new/1*");
    assert_eq!(v3("newcomer").to(broker).subscribed("news/old", 1).receive().payload, b"old");
}
