//! Streams, read over AMQP.

use std::time::{SystemTime, UNIX_EPOCH};

use lapin::types::{AMQPValue, FieldTable};

use crate::support::*;

/// Declares the stream `s` and appends each word of `bodies` once the one before is confirmed.
fn append(broker: &Broker, mut arguments: Value, bodies: &str) {
    arguments["x-queue-type"] = json!("stream");
    let mut client = broker.client();
    client.run([queue("s").args(arguments), confirm_select()]);
    for (count, body) in (1..).zip(bodies.split_whitespace()) {
        client.send(&put("s", body).transient());
        assert!(client.confirms(count)[count - 1]);
    }
}

fn reader(broker: &Broker, prefetch: u16, arguments: FieldTable) -> Client {
    let mut client = broker.client();
    client.run([qos(prefetch), consume("s", "c").typed_args(arguments)]);
    client
}

fn from(offset: impl Into<Value>) -> FieldTable {
    table(&json!({"x-stream-offset": offset.into()}))
}

fn from_time(seconds: u64) -> FieldTable {
    let mut arguments = FieldTable::default();
    arguments.insert("x-stream-offset".into(), AMQPValue::Timestamp(seconds));
    arguments
}

fn first_offset(broker: &Broker) -> i64 {
    reader(broker, 1, from("first")).receive(1)[0].headers()["x-stream-offset"].as_i64().unwrap()
}

#[test]
fn each_reader_starts_where_it_asks_and_then_follows() {
    let broker = Broker::start();
    append(&broker, json!({}), "a b c");
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let readers = [
        (from("first"), "a b c d"),
        (from("last"), "c d"),
        (from("next"), "d"),
        (FieldTable::default(), "d"),
        (from(0), "a b c d"),
        (from(1), "b c d"),
        (from(3), "d"),
        (from("1h"), "a b c d"),
        (from_time(now - 3600), "a b c d"),
        (from_time(now + 3600), "d"),
    ]
    .map(|(start, expected)| (reader(&broker, 10, start), expected));
    append(&broker, json!({}), "d");
    for (mut reader, expected) in readers {
        reader.expect(expected);
    }
}

#[test]
fn settling_gives_credit_and_neither_removes_nor_repeats() {
    let broker = Broker::start();
    append(&broker, json!({}), "a b c d");
    for _ in 0..2 {
        let mut client = reader(&broker, 1, from("first"));
        client.expect("a");
        for (settle, next) in [(ack(1), "b"), (reject(2), "c"), (nack(3).with(Requeue), "d")] {
            client.run([settle]);
            client.expect(next);
        }
    }
}

#[test]
fn messages_and_offsets_survive_a_restart() {
    for stop in [Broker::restart, Broker::crash] {
        let mut broker = Broker::start();
        append(&broker, json!({}), "a b");
        stop(&mut broker);
        append(&broker, json!({}), "c");
        let deliveries = reader(&broker, 10, from("first")).receive(3);
        assert_eq!(summary(&deliveries), "a b c");
        for (offset, delivery) in deliveries.iter().enumerate() {
            assert_eq!(delivery.headers(), json!({"x-stream-offset": offset}));
        }
    }
}

#[test]
fn old_messages_go_by_size_and_by_age() {
    let bodies = format!("{} ", "x".repeat(10_000)).repeat(10);
    for mut retention in [json!({"x-max-length-bytes": 50_000}), json!({"x-max-age": "1s"})] {
        let broker = Broker::start();
        retention["x-stream-max-segment-size-bytes"] = json!(10_000);
        append(&broker, retention.clone(), &bodies);
        eventually(true, || {
            append(&broker, retention.clone(), "more");
            first_offset(&broker) > 0
        });
    }
}

#[test]
fn what_a_log_cannot_do_is_refused() {
    let broker = Broker::start();
    append(&broker, json!({}), "");
    let start_at = |offset| vec![qos(1), consume("s", "c").typed_args(offset)];
    let bad_offset = "channel 406 PRECONDITION_FAILED - invalid arg 'x-stream-offset'";
    broker.assert_refuses([
        (
            vec![consume("s", "c")],
            "channel 406 PRECONDITION_FAILED - consumer prefetch count is not set for stream queue 's'",
        ),
        (
            vec![qos(1), consume("s", "c").with(NoAck)],
            "connection 540 NOT_IMPLEMENTED - automatic acknowledgement not supported",
        ),
        (vec![get("s")], "connection 540 NOT_IMPLEMENTED - basic.get not supported by stream queues"),
        (vec![purge("s")], "connection 540 NOT_IMPLEMENTED - queue.purge not supported by stream queues"),
        (start_at(from("middle")), bad_offset),
        (start_at(from(1.5)), bad_offset),
        (
            vec![queue("t").args(json!({"x-queue-type": "stream"})).without(Durable)],
            "channel 406 PRECONDITION_FAILED - invalid property 'non-durable'",
        ),
    ]);
}

#[test]
fn a_message_is_counted_once_it_is_on_disk_and_no_later() {
    use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
    let broker = Broker::start();
    append(&broker, json!({}), "a");
    let listed = || broker.api("GET queues/%2F/s", Value::Null).1["messages"].clone();
    assert_eq!(listed(), 1);
    let mut client = broker.client();
    client.run([put("s", "unconfirmed")]);
    assert_eq!(client.ready("s"), 2);

    let usual = getrlimit(Resource::Fsize);
    prlimit(Some(broker.pid()), Resource::Fsize, Rlimit { current: Some(100_000), ..usual }).unwrap();
    client.run([confirm_select()]);
    client.send(&put("s", "x".repeat(200_000)));
    assert_eq!(client.confirms(1), [false]);
    assert_eq!((broker.client().ready("s"), listed()), (2, json!(2)));
    prlimit(Some(broker.pid()), Resource::Fsize, usual).unwrap();
    client.await_ready("s", 3);
}
