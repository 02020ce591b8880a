//! Ends that speak AMQP 1.0.

use leveret::message::amqp10::{Properties, Value as Item, Writer, section};

use super::*;
use crate::amqp10::raw::{Fields, Raw, expect_one, message_with, receiver, send_one, sender, unconvertible};

/// With AMQP 1.0 at those `sides`, which are `broker`'s.
fn set_amqp10(runner: &Broker, broker: &Broker, sides: &[&str], more: Value) {
    let mut value = shovel(more);
    for side in sides {
        let queue = value.as_object_mut().unwrap().remove(&format!("{side}-queue")).unwrap();
        value[format!("{side}-protocol")] = "amqp10".into();
        value[format!("{side}-uri")] = format!("amqp://guest:guest@{}?sasl=plain", broker.address).into();
        value[format!("{side}-address")] = format!("/queues/{}", queue.as_str().unwrap()).into();
    }
    runner.ctl(&["set_parameter", "shovel", "s", &value.to_string()]);
}

#[test]
fn either_end_converts_and_a_full_queue_loses_nothing() {
    for sides in [&["src"][..], &["dest"], &["src", "dest"]] {
        let (broker, large) = (Broker::start(), "x".repeat(300_000));
        let mut client = broker.client();
        client.run([queue("from"), queue("to").args(json!({"x-max-length": 2, "x-overflow": "reject-publish"}))]);
        client.run([
            put("from", "a").headers(json!({"k": 1})).priority(3).message_id("m"),
            put("from", large.clone()),
            put("from", "c"),
        ]);
        set_amqp10(&broker, &broker, sides, json!({"src-prefetch-count": 2}));
        await_status(&broker, "blocked_status", "blocked");
        client.run([consume("to", "c").with(NoAck)]);
        let got = client.receive(3);
        assert!(summary(&got) == format!("a {large} c"), "{sides:?}");
        let first = &got[0].properties;
        assert_eq!((&got[0].headers()["k"], first.priority(), first.delivery_mode()), (&json!(1), &Some(3), &Some(2)));
        assert_eq!(first.message_id(), &Some("m".into()));
        eventually("0\n0\n".into(), || broker.script("list_queues -s messages"));
    }
}

#[test]
fn between_two_such_ends_the_bare_message_stays_unless_properties_are_set() {
    let broker = Broker::start();
    broker.client().run([queue("from"), queue("to")]);
    let mut raw = Raw::connect(&broker);
    raw.attach(sender(0, "/queues/from"));
    let sent =
        message_with(Properties { message_id: Item::ULong(7), subject: "kept".into(), ..Properties::default() }, "a");
    raw.publish(0, &sent);
    set_amqp10(
        &broker,
        &broker,
        &["src", "dest"],
        json!({"dest-add-forward-headers": true, "dest-message-annotations": {"x-site": "eu"}}),
    );
    await_status(&broker, "forwarded", "1");
    let mut reader = Raw::connect(&broker);
    reader.attach(receiver(0, "/queues/to"));
    reader.credit(0, (0, 1), "");
    reader.expect("0:a");
    assert_eq!((reader.annotation("x-site"), reader.annotation("x-opt-shovel-name")), (Some("eu"), Some("s")));
    let bare = sent.windows(3).position(|bytes| bytes == [0, 0x53, 0x73]).unwrap();
    assert!(reader.payload.ends_with(&sent[bare..]));

    let set = json!({"dest-properties": {"content_type": "text/csv"}, "dest-application-properties": {"via": "s"}});
    set_amqp10(&broker, &broker, &["src", "dest"], set);
    await_status(&broker, "forwarded", "0");
    let mut client = broker.client();
    client.run([put("from", "b").headers(json!({"k": 1}))]);
    client.await_ready("to", 1);
    let got = client.fetch("to");
    assert_eq!((got.text(), got.properties.content_type()), ("b", &Some("text/csv".into())));
    assert_eq!((&got.headers()["k"], &got.headers()["via"]), (&json!(1), &json!("s")));
}

#[test]
fn between_leverets_the_bare_message_stays_whatever_the_ends_speak() {
    let (broker, other, sent) = (Broker::start(), Broker::start(), unconvertible(Some("guest")));
    broker.client().run([queue("from"), queue("to")]);
    let (uri, mut client) = (format!("amqp://guest:guest@{}", other.address), other.client());
    client.run([queue("from"), queue("to")]);
    let local =
        json!({"src-protocol": "local", "dest-protocol": "local", "dest-publish-properties": {"delivery_mode": 2}});
    let remote = json!({"src-uri": uri, "dest-uri": uri, "dest-add-forward-headers": true});
    for (site, sides, mut value) in [
        (&broker, &[][..], local),
        (&broker, &["src"], json!({})),
        (&broker, &["dest"], json!({})),
        (&other, &[], remote),
    ] {
        let count = if value["dest-add-forward-headers"] == true { 2 } else { 1 };
        value["src-delete-after"] = count.into();
        (0..count).for_each(|_| send_one(site, "/queues/from", &sent));
        set_amqp10(&broker, site, sides, value);
        eventually(String::new(), || broker.script("list_parameters -s"));
        expect_one(site, "/queues/to", &sent);
    }
    assert_eq!(client.fetch("to").headers()["x-shovelled"][0]["shovel-name"], "s");
}

#[test]
fn an_unconverted_message_is_checked_like_any_other() {
    let broker = Broker::start();
    broker.script("add_user bob pw\nset_permissions bob .* .* .*\nset_topic_permissions bob amq.topic ^open$ .*");
    let mut client = broker.client();
    client.run([queue("from"), queue("to"), bind("to", "amq.topic", "#")]);
    let cc = Fields::new(|map| _ = map.symbol("x-cc").list(|keys| _ = keys.string("closed")));
    let mut copied = Vec::new();
    Writer::new(&mut copied).described(section::MESSAGE_ANNOTATIONS).put(Item::Map(cc.map().unwrap()));
    copied.extend(unconvertible(None));
    let value = json!({"dest-uri": "amqp://bob:pw@", "dest-queue": null, "dest-exchange": "amq.topic", "dest-exchange-key": "open"});
    set(&broker, "s", value);
    for (payload, reason) in [(unconvertible(Some("guest")), "user_id property"), (copied, "access to topic 'closed'")]
    {
        send_one(&broker, "/queues/from", &payload);
        await_status(&broker, "reason", reason);
    }
    assert_eq!(client.ready("to"), 0);
}

#[test]
fn a_stream_is_read_on_from_where_it_was_and_a_message_too_large_holds_up_no_other() {
    let (mut runner, other) = (Broker::start(), Broker::with_config("amqp.max_message_size = '4KiB'"));
    let mut there = other.client();
    there.run([queue("from").args(json!({"x-queue-type": "stream"})), queue("to")]);
    set_amqp10(&runner, &other, &["src"], json!({}));
    await_status(&runner, "state", "running");
    there.fill("from", "a");
    await_status(&runner, "forwarded", "1");
    runner.terminate();
    there.fill("from", "b");
    runner.resume();
    runner.client().await_ready("to", 2);
    assert_eq!(runner.client().drain("to").replace('*', ""), "a b");

    set_amqp10(&runner, &other, &["dest"], json!({}));
    await_status(&runner, "dest_protocol", "amqp10");
    await_status(&runner, "state", "running");
    runner.client().run([put("from", "x".repeat(5000)), put("from", "c")]);
    there.await_ready("to", 1);
    await_status(&runner, "refused", "1");
}

#[test]
fn a_stream_is_read_whole_before_its_first_offset_is_known_and_after_it_is_declared_anew() {
    let (mut runner, other) = (Broker::start(), Broker::start());
    let (mut there, stream) = (other.client(), || queue("from").args(json!({"x-queue-type": "stream"})));
    there.run([stream()]);
    set_amqp10(&runner, &other, &["src"], json!({}));
    await_status(&runner, "state", "running");
    for (words, count) in [("a b", 2), ("c d e", 3)] {
        runner.terminate();
        there.fill("from", words);
        runner.resume();
        await_status(&runner, "forwarded", &count.to_string());
        assert_eq!(runner.client().drain("to").replace('*', ""), words);
        there.run([delete("from"), stream()]);
    }
}
