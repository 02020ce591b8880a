//! The features that read or rewrite a message.

use super::*;

fn with_id(message_id: V<'_>, body: &str) -> Vec<u8> {
    message(Properties { message_id, ..Properties::default() }, &[], body)
}

#[test]
fn exchanges_route_by_annotations_and_properties() {
    let broker = Broker::start();
    broker.ctl(&["plugins", "install", concat!(env!("CARGO_MANIFEST_DIR"), "/config/prefix.wat")]);
    let mut client = broker.client();
    client.run(["a", "b"].map(queue));
    client.run([
        bind("a", "amq.headers", "").args(json!({"x-match": "all-with-x", "n": 7, "x-kind": "k"})),
        exchange("plugin", "x-prefix"),
        bind("a", "plugin", "k").args(json!({"region": "eu"})),
        bind("b", "amq.direct", "copy"),
    ]);
    let (kind, keys) = (("x-kind", V::Symbol(b"k")), decoded(b"\xc0\x07\x01\xa1\x04copy"));
    let numbered = |number, body| with_fields(&[("n", number), kind], body);
    send(&broker, "/exchanges/amq.headers", &[numbered(V::ULong(7), "ulong"), numbered(V::Byte(7), "byte")]);
    assert_eq!(Peer::sender(&broker, "/exchanges/amq.headers").send(&numbered(V::Int(8), "no")), RELEASED);
    send(&broker, "/exchanges/plugin/key", &[with_fields(&[("region", "eu".into())], "plugin")]);
    send(&broker, "/exchanges/amq.direct/none", &[with_fields(&[("x-cc", keys)], "cc")]);
    assert_eq!([client.drain("a"), client.drain("b")], ["ulong byte plugin", "cc"]);

    let forged = message(Properties { user_id: V::Binary(b"other"), ..Properties::default() }, &[], "no");
    for refused in [with_fields(&[("x-cc", "copy".into())], "no"), forged] {
        assert_ne!(Peer::sender(&broker, "/queues/a").try_send(&refused), Ok(ACCEPTED));
    }

    // Each key goes where the same key from AMQP 0-9-1 does, and the keys are spread.
    for (name, arguments) in
        [("by-header", json!({"hash-header": "h"})), ("by-id", json!({"hash-property": "message_id"}))]
    {
        client.run([exchange(name, "x-consistent-hash").args(arguments), bind("a", name, "1"), bind("b", name, "1")]);
        let keys = Vec::from_iter((0..20).map(|key| key.to_string()));
        client.run(keys.iter().map(|key| publish(name, "", key.as_str()).message_id(key).headers(json!({"h": key}))));
        let expected = [client.drain("a"), client.drain("b")];
        let messages = keys.iter().map(|key| {
            let properties = Properties { message_id: V::Binary(key.as_bytes()), ..Properties::default() };
            message(properties, &[("h", key.as_str().into())], key)
        });
        send(&broker, &format!("/exchanges/{name}"), &Vec::from_iter(messages));
        assert!(expected.iter().all(|bodies| !bodies.is_empty()));
        assert_eq!([client.drain("a"), client.drain("b")], expected);
    }
}

#[test]
fn queues_deduplicate_group_rank_expire_and_end_cycles() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([
        queue("once").args(json!({"x-deduplication-window": 600_000})),
        queue("groups").args(json!({"x-group-header": "g"})),
        queue("ranks").args(dead_letters_to("dead", json!({"x-max-priority": 9}))),
        queue("dead"),
        queue("ping").args(dead_letters_to("pong", json!({"x-message-ttl": 1}))),
        queue("pong").args(json!({"x-message-ttl": 1, "x-dead-letter-exchange": "amq.fanout"})),
        bind("ping", "amq.fanout", ""),
        bind("dead", "amq.fanout", ""),
    ]);
    client.run([put("once", "a").message_id("a"), put("groups", "a1").headers(json!({"g": "a"}))]);
    let ids = [("a".into(), "no"), (V::Uuid(&[1; 16]), "b"), (V::Uuid(&[1; 16]), "no"), (V::Binary(b"\xff"), "c")];
    send(&broker, "/queues/once", &ids.map(|(id, body)| with_id(id, body)));
    send(&broker, "/queues/once", &[with_id(V::Binary(b"\xff"), "no"), with_id(V::Null, "d"), with_id(V::Null, "e")]);
    assert_eq!(client.drain("once"), "a b c d e");

    let groups = [("a".into(), "a2"), (V::UInt(1), "b1"), (V::Long(1), "b2"), (V::Long(2), "c1")];
    send(&broker, "/queues/groups", &groups.map(|(group, body)| with_fields(&[("g", group)], body)));
    assert_eq!(summary(&[(); 3].map(|()| client.fetch("groups"))), "a1 b1 c1");

    let ranked = [(1_u8, None, "low"), (5, None, "high"), (9, Some(0_u32), "gone")].map(|(priority, ttl, body)| {
        let mut out = Vec::new();
        let writer = &mut Writer::new(&mut out);
        writer.composite(section::HEADER, |header| _ = header.null().put(priority).put(ttl));
        writer.described(section::DATA).binary(body.as_bytes());
        out
    });
    send(&broker, "/queues/ranks", &ranked);
    assert_eq!(client.fetch("dead").headers()["x-death"][0]["original-expiration"], "0");
    assert_eq!(client.drain("ranks"), "high low");

    send(&broker, "/queues/ping", &[with_fields(&[], "cycle")]);
    let history = client.fetch("dead").headers()["x-death"].take();
    assert_eq!(
        [&history[0]["queue"], &history[1]["queue"], &history[1]["count"]],
        [&json!("pong"), &json!("ping"), &json!(1)]
    );
    client.outlast(50);
    assert_eq!(["ping", "pong", "dead"].map(|name| client.ready(name)), [0; 3]);
}

#[test]
fn a_message_without_a_priority_ranks_as_4_and_is_given_none() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q").args(json!({"x-max-priority": 9})), put("q", "3").priority(3), put("q", "4").priority(4)]);
    assert_eq!(client.ready("q"), 2);
    send(&broker, "/queues/q", &[with_fields(&[], "none")]);
    client.run([put("q", "later").priority(4), put("q", "5").priority(5)]);
    let got = client.fetch_all("q");
    assert_eq!(summary(&got), "5 4 none later 3");
    assert_eq!(*got[2].properties.priority(), None);
}

#[test]
fn an_operator_finds_deletes_and_traces_messages() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q"), queue("copies"), bind("copies", "amq.rabbitmq.trace", "publish.#")]);
    broker.script("trace_on");
    let created = Properties { creation_time: V::Timestamp(1_700_000_000_500), ..Properties::default() };
    let in_parts =
        durable(|out| _ = out.described(section::DATA).binary(b"nee").described(section::DATA).binary(b"dle"));
    let tagged = with_fields(&[("x-tag", "t".into())], "tagged");
    send(&broker, "/queues/q", &[message(created, &[("n", V::UInt(7))], "first"), tagged, in_parts]);

    let copy = client.fetch("copies");
    assert_eq!((copy.text(), &copy.headers()["properties"]["headers"]), ("first", &json!({"n": "LongUInt"})));
    eventually(json!(1_700_000_000), || broker.http().get("queues/%2F/q")["head_message_timestamp"].take());
    let peeked = broker.http().ok("POST queues/%2F/q/peek", json!({"headers": {"n": "7"}}))["messages"].take();
    let properties = json!({"headers": {"n": 7}, "delivery_mode": 2, "timestamp": 1_700_000_000});
    assert_eq!(
        [&peeked[0]["payload"], &peeked[0]["properties"], &peeked[1]],
        [&json!("first"), &properties, &Value::Null]
    );
    broker.script("delete_messages q --header x-tag=t\ndelete_messages q --contains needle");
    assert_eq!(client.drain("q"), "first");
}
