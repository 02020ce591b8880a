//! Data directories and backups that releases have written, which every later version must open whole.
//!
//! An archive in `fixtures/` is never changed. A release that stores something new adds its own, with
//! `fixtures/write.py`. Each is opened by a clock that says a minute after it was written.

use std::process::Command;

use fe2o3_amqp::types::messaging::MessageId;
use fe2o3_amqp::types::primitives::SimpleValue;

use crate::amqp10::client::{Peer, in_time};
use crate::mqtt::client::{DUP, Message, PUBCOMP, PUBREC, PUBREL, message, v3, v5};
use crate::sifting::peeked;
use crate::stream_protocol::client::{OK, Start, StreamClient, fields};
use crate::support::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker/fixtures");
const LISTENERS: &str = "mqtt.listen = '127.0.0.1:0'\nstream.listen = '127.0.0.1:0'";
const TEN_YEARS: i64 = 315_360_000_000;
/// More than the manifest keeps of one queue, so that there is a segment.
const BACKLOG: usize = 300;

struct Fixture {
    archive: String,
    clock: WallClock,
}

impl Fixture {
    fn new(name: &str) -> Self {
        let archive = format!("{FIXTURES}/{name}.tar.gz");
        Self { clock: WallClock::after(&archive), archive }
    }

    /// Starts a node where the archive's `member` has been unpacked, without the folder that it is in.
    fn launch(&self, member: &str, config: &str) -> Broker {
        let strip = member.matches('/').count();
        let script = format!(r#"tar xzf "$0" --strip-components={strip} {member} && exec "$@""#);
        let wrapper = [&["sh", "-c", &script, &self.archive][..], &self.clock.wrapper()].concat();
        Broker::launched(&format!("{LISTENERS}\n{config}"), &wrapper)
    }

    fn open(&self, member: &str, config: &str) -> Broker {
        let mut broker = self.launch(member, config);
        broker.await_listener();
        self.assert_definitions(&broker);
        broker
    }

    fn restore(&self) -> Broker {
        let mut broker = self.launch("backup", "");
        broker.await_listener();
        broker.script("plugins enable event_exchange");
        broker.ctl(&["restore", broker.data().with_file_name("backup").to_str().unwrap()]);
        self.assert_definitions(&broker);
        broker
    }

    /// Members know each other's addresses, so they need the ports that they had, from `first_port` on.
    fn open_cluster(&self, first_port: u16) -> ([Broker; 3], [Port; 3]) {
        let ports = [0, 1, 2].map(|node| Port::fixed(first_port + node));
        let mut nodes = [0, 1, 2].map(|node| {
            let config = format!("node_name = 'n{node}'\ncluster.listen = '{}'", ports[node].address());
            self.launch(&format!("n{node}/data"), &config)
        });
        nodes.iter_mut().for_each(Broker::await_listener);
        let is_whole = |queue: &Value| {
            let replicas = queue["replicas"].as_array().into_iter().flatten();
            let ready = replicas.filter(|one| one["online"] == true && one["voter"] == true && one["lag"] == 0).count();
            let is_replicated = queue["type"] != "classic" || queue["name"] == "mqtt-subscription-sleeperqos1";
            queue["state"] == "running" && (ready == 3 || !is_replicated)
        };
        for node in &nodes {
            eventually(true, || get_json(node, "queues").as_array().is_some_and(|all| all.iter().all(is_whole)));
            self.assert_definitions(node);
        }
        let mut client = nodes[0].client();
        for (node, kind) in [(1, "classic"), (1, "quorum"), (2, "classic"), (2, "quorum")] {
            assert_eq!(bodies(&mut client, &format!("n{node}-{kind}")), kind);
        }
        (nodes, ports)
    }

    fn assert_definitions(&self, broker: &Broker) {
        let exported = Ended::run(Command::new("tar").args(["xzOf", &self.archive, "definitions.json"])).json();
        assert_holds(&get_json(broker, "definitions"), &exported, &self.archive);
    }
}

fn get_json(broker: &Broker, path: &str) -> Value {
    broker.api(&format!("GET {path}"), Value::Null).1
}

/// Empties the queue.
fn bodies(client: &mut Client, queue: &str) -> String {
    client.drain(queue).replace('*', "")
}

/// What is left of a cluster is one member, so that it has a majority at any address.
#[test]
fn a_lone_node_and_a_member_of_0_1_0_open_whole() {
    for role in ["alone", "member"] {
        let (fixture, port) = (Fixture::new(&format!("data-0.1.0-{role}")), Port::claim());
        let cluster = format!("node_name = 'n0'\ncluster.listen = '{}'", port.address());
        let mut broker = fixture.open("data", if role == "member" { &cluster } else { "" });
        assert_eq!(broker.listener("http/prometheus"), None);
        assert_messages_whole(&broker);
        broker.restart();
        assert!(!broker.log().contains("ERROR"));
    }
}

#[test]
fn a_cluster_of_0_1_0_opens_whole() {
    let fixture = Fixture::new("data-0.1.0-cluster");
    let (nodes, _ports) = fixture.open_cluster(25910);
    assert_messages_whole(&nodes[0]);
}

#[test]
fn a_backup_of_0_1_0_is_restored_whole() {
    let fixture = Fixture::new("backup-0.1.0");
    assert_messages_whole(&fixture.restore());
}

#[tokio::test]
async fn a_lone_node_of_0_2_0_opens_whole() {
    let fixture = Fixture::new("data-0.2.0-alone");
    let broker = fixture.open("data", "");
    assert_events_and_history(&broker);
    assert_clean_up_resumes(&broker);
    assert_whole_0_2_0(&broker).await;
}

#[tokio::test]
async fn a_cluster_of_0_2_0_opens_whole() {
    let fixture = Fixture::new("data-0.2.0-cluster");
    let (nodes, _ports) = fixture.open_cluster(25920);
    assert_events_and_history(&nodes[0]);
    assert_clean_up_resumes(&nodes[0]);
    assert_whole_0_2_0(&nodes[0]).await;
}

#[tokio::test]
async fn a_backup_of_0_2_0_is_restored_whole() {
    let fixture = Fixture::new("backup-0.2.0");
    assert_whole_0_2_0(&fixture.restore()).await;
}

/// A backup has none of this.
fn assert_events_and_history(broker: &Broker) {
    let purges = get_json(broker, "events?name=kept-classic&kind=queue.purged");
    assert_eq!(
        Vec::from_iter(purges["events"].as_array().unwrap().iter().map(|event| event["messages"].clone())),
        [1, 1]
    );
    assert_eq!(get_json(broker, "exchanges/%2F/amq.rabbitmq.event")["type"], "topic");
    // It has had two messages since before the node was stopped.
    eventually(true, || {
        let queue = get_json(broker, "queues/%2F/amqp10-classic?lengths_age=600&lengths_incr=5");
        queue["messages_details"]["samples"].as_array().is_some_and(|all| all.iter().any(|one| one["sample"] == 1))
    });
}

/// A removed federation link has yet to delete its queue upstream. A backup has no record of that.
fn assert_clean_up_resumes(broker: &Broker) {
    let has_queue = || get_json(broker, "queues?columns=name").to_string().contains("federation: copies");
    assert!(has_queue());
    broker.ctl(&["set_permissions", "linker", ".*", ".*", ".*"]);
    eventually(false, has_queue);
}

async fn assert_whole_0_2_0(broker: &Broker) {
    assert_messages_whole(broker);
    assert_amqp10_messages(broker).await;
    assert_streams(broker);
    assert_eq!(get_json(broker, "vhosts/library")["protected_from_deletion"], true);

    let mut client = broker.client();
    for kind in ["classic", "quorum"] {
        assert_eq!(bodies(&mut client, &format!("scattered-{kind}")), [["old"; 10], ["new"; 10]].concat().join(" "));
        for copy in ["copy1", "copy2"] {
            let shared = ["old", "new"].map(|age| age.repeat(20_000)).join(" ");
            assert!(bodies(&mut client, &format!("{copy}-{kind}")) == shared, "{copy}-{kind}");
        }
        assert_eq!(peeked(broker, &format!("kept-{kind} --kept 1h")), "acked-old purged-old acked-new purged-new");
        broker.script(&format!("rewind kept-{kind} --since 1h --purged"));
        assert_eq!(bodies(&mut client, &format!("kept-{kind}")), "purged-old purged-new");
    }
    for age in ["old", "new"] {
        assert_eq!(client.fetch(&format!("annotated-{age}")).headers()["x-reason"], age);
    }
    eventually(json!(2), || get_json(broker, "queues/%2F/stuck")["messages_dlx"].take());
    assert_eq!(client.drain("stuck"), "");

    // The shovel from a stream goes on where it was.
    client.run([put("source", "next"), put("upstream", "far")]);
    assert_eq!([(); 2].map(|()| client.fetch("followed").text().to_owned()), ["old", "next"]);
    client.run([consume("federated", "all").with(NoAck)]);
    assert_eq!(client.receive(1)[0].text(), "far");

    // This one has moved one of its two messages.
    client.run([put("uncounted", "last"), put("uncounted", "beyond")]);
    eventually(404, || broker.api("GET parameters/shovel/%2F/counter", Value::Null).0);
    assert_eq!(["counted", "uncounted"].map(|name| bodies(&mut client, name)), ["old last", "beyond"]);

    assert_eq!(v3("reader").resuming(0).to(broker).receive().payload, b"old");
    assert_qos_2_resumes(broker);
    assert_migration_resumes(broker);
}

/// The sender owes a PUBREL for ids 1 and 2. The receiver owes a PUBCOMP for id 1, and a PUBREC for id 2.
fn assert_qos_2_resumes(broker: &Broker) {
    const UNKNOWN_ID: u8 = 0x92;
    // Only MQTT 5 says whether it knows an id.
    let mut sender = v5("sender").resuming(u32::MAX).to(broker);
    sender.send(&Message { id: 2, ..message("exact", "sent", 2) }.flagged(DUP));
    assert_eq!(sender.answered(PUBREC, 2), 0);
    for (id, reason) in [(1, 0), (2, 0), (3, UNKNOWN_ID)] {
        sender.answer(PUBREL, id);
        assert_eq!(sender.answered(PUBCOMP, id), reason, "id {id}");
    }

    let mut receiver = v3("receiver").resuming(0).to(broker);
    receiver.answered(PUBREL, 1);
    receiver.answer(PUBCOMP, 1);
    assert_eq!(receiver.receive(), Message { id: 2, ..message("exact", "sent", 2) }.flagged(DUP));
    sender.publish(message("exact", "next", 2));
    receiver.expect("exact=next/2");
}

/// The bookmark is after "new". It has a checksum of that message, so the source publishes as `write.py` has.
fn assert_migration_resumes(broker: &Broker) {
    let source = Broker::with_config(LISTENERS);
    source.client().run([queue("migrated").args(json!({"x-queue-type": "stream"}))]);
    let api = source.http();
    for body in ["old", "new", "next"] {
        let properties = json!({"delivery_mode": 2});
        let sent =
            json!({"routing_key": "migrated", "properties": properties, "payload": body, "payload_encoding": "string"});
        api.ok("POST exchanges/%2F/amq.default/publish", sent);
    }
    broker.ctl(&["migrate", "-s", &format!("http://guest:guest@{}", api.address)]);
    assert_eq!(peeked(broker, "migrated"), "old new next");
}

/// A conversion to AMQP 0-9-1 would have changed the types of the id and of the property.
async fn assert_amqp10_messages(broker: &Broker) {
    let mut peer = Peer::connect(broker).await;
    for kind in ["classic", "quorum"] {
        let mut receiver = peer.receiver(&format!("/queues/amqp10-{kind}")).await;
        for age in ["old", "new"] {
            let message = in_time(receiver.recv::<String>()).await.unwrap().into_message();
            assert_eq!(message.body, age);
            assert_eq!(message.properties.unwrap().message_id, Some(MessageId::Ulong(7)));
            assert_eq!(message.application_properties.unwrap().get("colour"), Some(&SimpleValue::Symbol("red".into())));
        }
        in_time(receiver.close()).await.unwrap();
    }
}

/// In each round a chunk has a filter value, and the next is a sub-entry in gzip.
fn assert_streams(broker: &Broker) {
    const PARTITIONS: u16 = 0x19;
    assert_eq!(peeked(broker, "chunks"), "old1 old2 old3 new1 new2 new3");
    assert_eq!(peeked(broker, "orders-1"), "old new");
    let mut client = StreamClient::connect(broker);
    eventually([Ok(1), Ok(2)], || ["old", "new"].map(|name| client.offset(name, "chunks")));
    eventually(Ok(21), || client.sequence("writer", "chunks"));
    assert_eq!(client.streams(PARTITIONS, fields().text("orders")).unwrap(), "orders-0 orders-1");
    assert_eq!(client.subscribe(0, "chunks", (Start::First, 9), &[("filter.0", "new")]), OK);
    client.expect_messages("3:new1");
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

/// All that 0.1.0 could store. Every archive has it.
pub fn assert_messages_whole(broker: &Broker) {
    let mut client = broker.login("keeper", "secret", "/").unwrap();
    for (name, bodies) in [("amq.delayed.later", "delayed"), ("stream", "old new"), ("retries", "old new")] {
        assert_eq!(peeked(broker, name), bodies, "{name}");
    }
    client.run(["old", "new", "next"].map(|id| put("once", id).message_id(id)));
    for (name, expected) in
        [("quorum", "old new"), ("priorities", "old4 new4 old1 new1"), ("once", "next"), ("retries", "")]
    {
        assert_eq!(bodies(&mut client, name), expected, "{name}");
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
