//! Filtered reading of a stream over AMQP 0-9-1.

use futures_util::StreamExt;

use crate::support::*;

fn stream(broker: &Broker) -> Client {
    let mut client = broker.client();
    client.run([queue("s").args(json!({"x-queue-type": "stream"})), confirm_select()]);
    client
}

fn tagged(body: &str, value: &str) -> Request {
    put("s", body).headers(json!({"x-stream-filter-value": value}))
}

fn reader(broker: &Broker, prefetch: u16, mut arguments: Value) -> Client {
    let mut client = broker.client();
    arguments["x-stream-offset"] = arguments.get("x-stream-offset").cloned().unwrap_or(json!("first"));
    client.run([qos(prefetch), consume("s", "c").args(arguments)]);
    client
}

#[test]
fn a_reader_gets_the_values_that_it_names_and_then_follows() {
    let broker = Broker::start();
    let mut writer = stream(&broker);
    writer.run([tagged("a", "eu"), tagged("b", "us"), put("s", "c"), tagged("d", "eu"), tagged("e", "")]);
    writer.confirms(5);
    let readers = [
        (json!({"x-stream-filter": "eu"}), "a d g"),
        (json!({"x-stream-filter": ["us", "eu"]}), "a b d f g"),
        (json!({"x-stream-filter": "eu", "x-stream-match-unfiltered": true}), "a c d e g"),
        (json!({"x-stream-filter": "eu", "x-stream-offset": 1}), "d g"),
        (json!({"x-stream-filter": "eu", "x-stream-offset": "next"}), "g"),
        (json!({"x-stream-filter": "eu", "x-stream-offset": "1h"}), "a d g"),
        (json!({"x-stream-match-unfiltered": false}), "a b c d e f g"),
        (json!({"x-stream-sql-filter": "p.message_id = 'last'"}), "g"),
    ]
    .map(|(arguments, expected)| (reader(&broker, 10, arguments), expected));
    writer.run([tagged("f", "us"), tagged("g", "eu").message_id("last")]);
    for (mut reader, expected) in readers {
        reader.expect(expected);
    }

    let refused = |key: &str, value: Value| vec![qos(1), consume("s", "c").args(json!({key: value}))];
    let bad_filter = "channel 406 PRECONDITION_FAILED - invalid arg 'x-stream-filter' for queue 's'";
    broker.assert_refuses([
        (refused("x-stream-filter", json!(1)), bad_filter),
        (refused("x-stream-filter", json!([])), bad_filter),
        (refused("x-stream-filter", json!(["eu", 1])), bad_filter),
        (refused("x-stream-match-unfiltered", json!("yes")), "channel 406 PRECONDITION_FAILED - invalid arg"),
        (refused("x-stream-sql-filter", json!("a =")), "channel 406 PRECONDITION_FAILED - invalid arg"),
    ]);
}

#[tokio::test]
async fn what_is_skipped_takes_no_credit_even_if_it_comes_from_disk() {
    const COUNT: u64 = 20_000;
    let is_wanted = |offset: u64| offset % 4999 < 2;
    let mut broker = Broker::with_config("[storage]\npage_memory = '1MiB'");
    let mut writer = stream(&broker);
    let [wanted, other] = ["eu", "us"].map(|value| tagged(&"x".repeat(200), value));
    (0..COUNT).for_each(|offset| writer.send(if is_wanted(offset) { &wanted } else { &other }));
    writer.confirms(COUNT as usize);
    broker.restart();

    let (_connection, channel) = broker.lapin().await;
    channel.basic_qos(1, Default::default()).await.unwrap();
    let arguments = table(&json!({"x-stream-offset": "first", "x-stream-filter": "eu"}));
    let mut consumer = channel.basic_consume("s".into(), "c".into(), Default::default(), arguments).await.unwrap();
    for offset in (0..COUNT).filter(|&offset| is_wanted(offset)) {
        let delivery = tokio::time::timeout(PATIENCE, consumer.next()).await.unwrap().unwrap().unwrap();
        assert_eq!(to_json(delivery.properties.headers().as_ref().unwrap())["x-stream-offset"], offset);
        delivery.ack(Default::default()).await.unwrap();
    }
}

#[test]
fn a_slow_filter_holds_up_neither_writers_nor_other_readers() {
    let broker = Broker::wrapped("", &["env", "TOKIO_WORKER_THREADS=1"]);
    let mut writer = stream(&broker);
    // Even an optimised build takes seconds over these.
    let long = put("s", "long").headers(json!({"text": "a".repeat(100_000)}));
    (0..250).for_each(|_| writer.send(&long));
    writer.confirms(250);
    let slow = format!("text IS NULL OR text LIKE '%{}b'", "a_".repeat(2000));
    let mut slow = reader(&broker, 1, json!({"x-stream-sql-filter": slow}));
    let mut other = reader(&broker, 10, json!({"x-stream-filter": "eu"}));
    for count in 251..256 {
        writer.send(&tagged("new", "eu"));
        writer.confirms(count);
        other.expect("new");
    }
    slow.expect("");
}
