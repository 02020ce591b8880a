//! The API, the commands and the metrics.

use super::*;

#[test]
fn publishers_and_readers_are_listed_with_their_lag() {
    let broker = start();
    let mut client = StreamClient::writer(&broker, "till", "s");
    client.store(1, "a b");
    client.store(3, "c d e");
    assert_eq!(client.subscribe(4, "s", (First, 1), &[]), OK);
    client.expect_messages("0:a 1:b");
    let _other_protocol = broker.client();

    let http = broker.http();
    let connections = http.get("stream/connections");
    assert_eq!((connections.as_array().unwrap().len(), &connections[0]["protocol"]), (1, &json!("stream")));
    assert_eq!(http.get("stream/consumers/%2F")[0]["offset_lag"], 3);
    assert_eq!(http.get("stream/publishers/%2F/other"), json!([]));
    assert_eq!(
        broker.script("list_stream_consumers -s subscription_id stream messages_consumed offset_lag"),
        "4\ts\t2\t3\n"
    );
    assert_eq!(broker.script("list_stream_publishers -s"), "0\ts\ttill\t5\t5\t0\n");
    assert_eq!(broker.script("list_stream_connections -s user"), "guest\n");
    let metrics = broker.anonymous("metrics").send("GET /metrics/per-object", "").text;
    assert!(metrics.contains(r#"rabbitmq_stream_consumer_max_offset_lag{vhost="/",queue="s"} 3"#), "{metrics}");

    broker.script("close_all_connections done");
    client.expect("EOF");
}

#[test]
fn what_a_stream_tracks_is_listed_and_an_offset_is_reset() {
    let broker = start();
    let mut client = StreamClient::writer(&broker, "till", "s");
    client.store_offset("billing", "s", 8);
    client.store(12, "a");
    assert_eq!(broker.script("list_stream_tracking s -s"), "offset\tbilling\t8\nwriter\ttill\t12\n");
    broker.script("reset_offset --stream s --reference billing");
    assert_eq!(client.offset("billing", "s"), Ok(0));
    broker.assert_ctl_fails(&[("reset_offset --stream s --reference absent", 69, "no stored offset")]);
}

#[test]
fn the_plugin_is_turned_off_with_its_connections() {
    let broker = start();
    let mut client = StreamClient::connect(&broker);
    broker.script("plugins disable rabbitmq_stream");
    client.expect("EOF");
    assert_eq!(broker.listener("stream"), None);
}
