//! Properties that do not fit in a consumer's frames. The test client fails on any frame above its `frame_max`.

use crate::mqtt::client::{message, user_property, v5};
use crate::support::*;

fn small(broker: &Broker) -> Client {
    broker.client_tuned(Tune { frame_max: 4096, ..Tune::default() })
}

/// Headers with which a persistent message's content header is a frame of `size` bytes.
fn filling(size: usize) -> Value {
    json!({"h": "x".repeat(size - 34)})
}

#[test]
fn a_client_with_small_frames_gets_the_message_with_the_headers_that_fit() {
    let broker = Broker::start();
    let headers = json!({"before": 1, "large": "x".repeat(20_000), "after": "a"});
    let large = || put("q", "large").headers(headers.clone()).message_id("m");
    broker.client().run([queue("q"), large(), large(), put("q", "next")]);
    let mut client = small(&broker);
    let got = client.fetch("q");
    client.run([consume("q", "c")]);
    let delivered = client.receive(2);
    assert_eq!(summary(&delivered), "large next");
    for trimmed in [&got, &delivered[0]] {
        assert_eq!(trimmed.headers(), json!({"before": 1, "after": "a", "x-omitted-headers": 1}));
        assert_eq!(trimmed.properties.message_id(), &Some("m".into()));
    }
    eventually(1, || broker.log().matches("leaving out headers").count());
    assert!(broker.anonymous("metrics").send("GET /metrics", "").text.contains("_messages_trimmed_total 2\n"));

    // The stored message is whole.
    client.reopen();
    assert_eq!(broker.client().fetch("q").headers(), headers);
}

#[test]
fn a_header_that_just_fits_is_whole_and_one_byte_more_is_not() {
    let broker = Broker::start();
    let mut client = small(&broker);
    client.run([queue("q"), put("q", "fits").headers(filling(4096)), put("q", "over").headers(filling(4097))]);
    assert_eq!(client.fetch("q").headers(), filling(4096));
    assert_eq!(client.fetch("q").headers(), json!({"x-omitted-headers": 1}));
    let unroutable = || put("absent", "back").headers(filling(4097)).with(Mandatory);
    client.run([unroutable(), tx_select(), unroutable(), commit()]);
    client.read_until(|client| client.returns.len() == 2);
    client.returns.iter().for_each(|returned| assert_eq!(returned.headers(), json!({"x-omitted-headers": 1})));
}

#[test]
fn headers_that_the_broker_adds_give_way_to_the_publishers_but_for_an_offset() {
    let broker = Broker::start();
    let (mut client, nearly_full, full) = (broker.client(), filling(131_072 - 30), filling(131_072));
    let typed = |name: &str| queue(name).args(json!({"x-queue-type": name}));
    client.run([queue("dead"), queue("q").args(dead_letters_to("dead", json!({"x-message-ttl": 0})))]);
    client.run([put("q", "expired").headers(nearly_full.clone())]);
    client.await_ready("dead", 1);
    assert_eq!(client.fetch("dead").headers(), json!({"h": nearly_full["h"], "x-omitted-headers": 7}));

    client.run([typed("quorum"), put("quorum", "returned").headers(full.clone())]);
    let tag = client.fetch("quorum").tag;
    client.run([reject(tag).with(Requeue)]);
    assert_eq!(client.fetch("quorum").headers(), full);

    client.run([typed("stream"), put("stream", "read").headers(full.clone())]);
    client.run([qos(1), consume("stream", "c").args(json!({"x-stream-offset": "first"}))]);
    assert_eq!(client.receive(1)[0].headers(), json!({"x-stream-offset": 0, "x-omitted-headers": 1}));
}

#[test]
fn properties_from_mqtt_and_http_fit_too() {
    let broker = Broker::with_config("mqtt.listen = '127.0.0.1:0'");
    broker.client().run([queue("q"), bind("q", "amq.topic", "t")]);
    let many = Vec::from_iter((0..14_500).flat_map(|nth| user_property(&format!("{nth:04x}"), "")));
    v5("p").to(&broker).publish(message("t", "mqtt", 1).with(&many));
    let headers = broker.client().fetch("q").headers();
    assert_eq!(headers.as_object().unwrap().len() as u64 - 1 + headers["x-omitted-headers"].as_u64().unwrap(), 14_500);

    let properties = json!({"headers": filling(50_000)});
    let publication =
        json!({"routing_key": "t", "properties": properties, "payload": "http", "payload_encoding": "string"});
    broker.http().ok("POST exchanges/%2F/amq.topic/publish", publication);
    broker.client().await_ready("q", 2);
    assert_eq!(small(&broker).drain("q"), "mqtt* http");
}
