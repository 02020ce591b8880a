//! A bare message and its footer arrive as they were sent, wherever the message has been.

use super::*;

/// No encoder would write these: a descriptor by name, and sizes and numbers wider than they need be.
fn bare_messages() -> [Vec<u8>; 4] {
    let properties = b"\0\xa3\x14amqp:properties:list\xd0\0\0\0\x0f\0\0\0\x03\x80\0\0\0\0\0\0\0\x01\x40\x40";
    let application = b"\0\x80\0\0\0\0\0\0\0\x74\xc1\x0f\x02\xa1\x07x-delay\x71\0\0\0\x14";
    let footer = b"\0Sx\xc1\x07\x02\xa3\x01h\xa0\x01\xff";
    let large = [&b"\0Su\xb0\0\x04\0\0"[..], &Vec::from_iter((0..1 << 18).map(|nth: u32| (nth % 251) as u8))].concat();
    let large_id = [&b"\0Ss\xd0\0\x20\0\x09\0\0\0\x01\xb0\0\x20\0\0"[..], &vec![7; 2 << 20]].concat();
    [
        [&large_id[..], application, b"\0Sv\x45"].concat(),
        [&properties[..], application, b"\0Su\xb0\0\0\0\x01a\0Su\xa0\0", footer].concat(),
        [&application[..], b"\0Sw\xb1\0\0\0\x01v"].concat(),
        [&properties[..], application, &large].concat(),
    ]
}

fn send_all(broker: &Broker, address: &str) {
    let for_the_broker = b"\0Sq\xc1\x07\x02\xa3\x03x-d\x41";
    send(broker, address, &bare_messages().map(|bare| [&durable(|_| {})[..], for_the_broker, &bare].concat()));
}

/// Returns the annotations of the last.
#[track_caller]
fn take_all(broker: &Broker, queue: &str, outcome: u64) -> Value {
    let received = bare_messages().map(|_| take(broker, queue, outcome));
    let (mut expected, mut seen) = (bare_messages(), received.each_ref().map(|one| one.bare.clone()));
    expected.sort();
    seen.sort();
    assert!(seen == expected, "a message from '{queue}' has changed");
    received[3].annotations.clone()
}

#[test]
fn a_bare_message_outlasts_a_delay_a_crash_a_retry_deaths_a_redrive_and_a_restore() {
    let mut broker = Broker::start();
    let retries = json!({"x-queue-type": "quorum", "x-delayed-retry-min": 10});
    broker.client().run([
        exchange("later", "x-delayed-message").args(json!({"x-delayed-type": "fanout"})),
        queue("work").args(dead_letters_to("short", retries)),
        queue("short").args(dead_letters_to("dead", json!({"x-message-ttl": 1}))),
        queue("dead"),
        bind("work", "later", ""),
    ]);
    send_all(&broker, "/exchanges/later/k");
    broker.client().await_ready("work", 4);
    broker.crash();

    let mut client = broker.client();
    client.run([tx_select()]);
    for tag in 1..=4 {
        client.fetch("work");
        client.run([reject(tag).with(Requeue)]);
    }
    client.run([commit()]);
    assert_eq!(take_all(&broker, "work", REJECTED)[":x-delay"], "Int(-20)");
    client.await_ready("dead", 4);
    broker.script("redrive dead --to work");

    let (folder, other) = (tempfile::tempdir().unwrap(), Broker::start());
    let file = folder.path().join("backup");
    broker.ctl(&["backup", file.to_str().unwrap()]);
    other.ctl(&["restore", file.to_str().unwrap()]);
    for broker in [&broker, &other] {
        let annotations = take_all(broker, "work", ACCEPTED);
        let read = |keys: [&str; 4]| keys.map(|key| annotations[key].clone());
        let expected = [json!("short"), json!("work"), json!("expired"), Value::Null];
        assert_eq!(read([":x-routing-key", ":x-first-death-queue", ":x-last-death-reason", ":x-d"]), expected);
    }
}

#[test]
fn a_cluster_takes_the_format_once_every_member_reads_it_and_replicates_it_unchanged() {
    const CAP: &str = "\nmax_protocol_version = 5";
    let (lone, folder) = (Broker::start(), tempfile::tempdir().unwrap());
    let file = folder.path().join("backup");
    lone.client().run([queue("saved")]);
    send_all(&lone, "/queues/saved");
    lone.ctl(&["backup", file.to_str().unwrap()]);

    let mut cluster = Cluster::empty();
    cluster.add_with("", |config| Broker::with_cookie(&[config, CAP].concat()));
    let mut cluster = cluster.grown(2, "");
    let quorum = || json!({"x-queue-type": "quorum"});
    cluster[1].client().run([queue("work").args(dead_letters_to("dead", quorum())), queue("dead").args(quorum())]);
    let cause = "cannot store the messages of AMQP 1.0";
    assert!(Peer::try_sender(&cluster[1], "/queues/work").is_err_and(|error| error.contains(cause)));
    let restore = ["restore", file.to_str().unwrap()];
    cluster[1].try_ctl(&restore).assert_fails(69, cause);

    cluster[0].terminate();
    cluster[0].edit_config(|config| config.replace(CAP, ""));
    cluster.resume(0);
    eventually(true, || cluster.nodes.iter().all(|node| Peer::try_sender(node, "/queues/work").is_ok()));
    cluster[2].ctl(&restore);
    take_all(&cluster[0], "saved", ACCEPTED);
    send_all(&cluster[2], "/queues/work");
    cluster[1].kill();
    take_all(&cluster[0], "work", REJECTED);
    assert_eq!(take_all(&cluster[2], "dead", ACCEPTED)[":x-first-death-reason"], "rejected");
}

#[test]
fn a_delivery_has_the_brokers_header_and_annotations() {
    let broker = Broker::start();
    broker.client().run([
        queue("q").args(dead_letters_to("stream", json!({}))),
        queue("stream").args(json!({"x-queue-type": "stream"})),
        bind("q", "amq.direct", "k"),
    ]);
    let mut sent = Vec::new();
    Writer::new(&mut sent)
        .composite(section::HEADER, |header| _ = header.put(true).put(7_u8).put(600_000_u32).put(false).put(9_u32))
        .described(section::MESSAGE_ANNOTATIONS)
        .map(|map| _ = map.symbol("x-exchange").put("forged").symbol("x-own").put(1_i64))
        .described(section::VALUE)
        .null();
    send(&broker, "/exchanges/amq.direct/k", &[sent]);

    let (reader, first) = (Peer::receiver(&broker, "stream"), take(&broker, "q", RELEASED));
    assert_eq!(first.header, json!([true, "UByte(7)", "UInt(600000)", true, "UInt(0)"]));
    assert_eq!(first.annotations, json!({":x-own": 1, ":x-exchange": "amq.direct", ":x-routing-key": "k"}));
    assert_eq!(take(&broker, "q", REJECTED).header[3], false);

    let mut dead = reader.take(ACCEPTED);
    assert_eq!(dead.header, json!([true, "UByte(7)", null, false, "UInt(0)"]));
    let death = &mut dead.annotations[":x-opt-deaths"]["array"][0];
    let times = [":first-time", ":last-time"].map(|key| death[key].take());
    assert!(times[0] == times[1] && times[0].as_str().unwrap().starts_with("Timestamp("));
    let expected = json!({
        ":x-own": 1, ":x-exchange": "", ":x-routing-key": "stream", ":x-stream-offset": 0,
        ":x-first-death-exchange": "amq.direct", ":x-first-death-queue": "q", ":x-first-death-reason": "rejected",
        ":x-last-death-exchange": "amq.direct", ":x-last-death-queue": "q", ":x-last-death-reason": "rejected",
        ":x-opt-deaths": {"array": [{
            ":ttl": "UInt(600000)", ":queue": "q", ":reason": ":rejected", ":count": "ULong(1)", ":first-time": null,
            ":last-time": null, ":exchange": "amq.direct", ":routing-keys": {"array": ["k"]},
        }]},
    });
    assert_eq!(dead.annotations, expected);
}
