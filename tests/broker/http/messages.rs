use super::{assert_answers, column};
use crate::support::*;

const PUBLISH: &str = "POST exchanges/%2F/amq.default/publish";

fn with(mut base: Value, changes: Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}

fn message(changes: Value) -> Value {
    with(json!({"routing_key": "q", "properties": {}, "payload": "x", "payload_encoding": "string"}), changes)
}

fn fetch(broker: &Broker, changes: Value) -> Value {
    let request = json!({"count": 9, "ackmode": "ack_requeue_true", "encoding": "auto"});
    broker.http().ok("POST queues/%2F/q/get", with(request, changes))
}

#[test]
fn a_published_message_is_on_disk_and_comes_back_whole() {
    let mut broker = Broker::start();
    broker.client().run([queue("q")]);
    let properties = json!({
        "content_type": "a", "content_encoding": "b", "headers": {"h": [1, {"i": true}]}, "delivery_mode": 2,
        "priority": 3, "correlation_id": "c", "reply_to": "d", "expiration": "600000", "message_id": "e",
        "timestamp": 4, "type": "f", "user_id": "guest", "app_id": "g", "cluster_id": "h",
    });
    let binary = message(json!({"properties": properties, "payload": "/w\n==", "payload_encoding": "base64"}));
    assert_eq!(broker.http().ok(PUBLISH, binary), json!({"routed": true}));
    assert_eq!(broker.http().get("overview")["message_stats"]["publish"], 1);
    broker.crash();
    assert_eq!(
        fetch(&broker, json!({})),
        json!([{
            "exchange": "", "routing_key": "q", "redelivered": true, "message_count": 0, "properties": properties,
            "payload": "/w==", "payload_encoding": "base64", "payload_bytes": 1,
        }])
    );
}

#[test]
fn a_get_settles_as_its_mode_says() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("dead"), queue("q").args(dead_letters_to("dead", json!({})))]);
    client.run(["1", "2", "aé", "4"].map(|body| put("q", body)));
    for (request, payloads, left) in [
        (json!({}), "1 2 aé 4", 4),
        (json!({"count": "3", "truncate": 2, "ackmode": "reject_requeue_true"}), "1 2 a", 4),
        (json!({"count": 1, "ackmode": "ack_requeue_false", "encoding": "base64"}), "MQ==", 3),
        (json!({"count": 1, "ackmode": "reject_requeue_false"}), "2", 2),
    ] {
        assert_eq!(column(&fetch(&broker, request.clone()), "payload"), payloads, "{request}");
        let queue = broker.http().get("queues/%2F/q");
        assert_eq!([&queue["messages"], &queue["messages_ready"]], [left, left], "{request}");
    }
    client.await_ready("dead", 1);
}

#[test]
fn a_look_marks_a_message_but_only_a_rejection_counts_or_delays_it() {
    let broker = Broker::start();
    let mut client = broker.client();
    for (arguments, left_after_rejection) in [
        (json!({"x-queue-type": "quorum", "x-delivery-limit": 0}), 0),
        (json!({"x-delayed-retry-type": "all", "x-delayed-retry-min": 3_600_000}), 1),
    ] {
        client.run([delete("q"), queue("q").with(Durable).args(arguments), put("q", "m")]);
        client.await_ready("q", 1);
        for redelivered in ["false", "true", "true"] {
            assert_eq!(column(&fetch(&broker, json!({})), "redelivered"), redelivered);
        }
        assert_eq!(column(&fetch(&broker, json!({"ackmode": "reject_requeue_true"})), "payload"), "m");
        let queue = broker.http().get("queues/%2F/q");
        assert_eq!([&queue["messages"], &queue["messages_ready"]], [left_after_rejection, 0]);
    }
}

#[test]
fn a_get_reads_from_disk_and_stops_at_64_mib() {
    let broker = Broker::with_config("storage.page_memory = '1MiB'");
    let mut client = broker.client();
    client.run([queue("q")].into_iter().chain((0..70).map(|_| put("q", vec![b'x'; 1 << 20]))));
    assert_eq!(fetch(&broker, json!({"count": 99, "truncate": 1})).as_array().unwrap().len(), 70);
    let taken = fetch(&broker, json!({"count": 99, "ackmode": "ack_requeue_false"}));
    assert_eq!((taken.as_array().unwrap().len(), &taken[63]["message_count"], client.ready("q")), (64, &json!(6), 6));
}

#[test]
fn a_publish_that_cannot_be_taken_says_why() {
    let broker = Broker::with_config("[amqp]\nmax_message_size = 10");
    let mut client = broker.client();
    client.run([queue("q"), queue("full").args(json!({"x-max-length": 0, "x-overflow": "reject-publish"}))]);
    let of = |properties| message(json!({"properties": properties}));
    assert_answers(
        &broker.http(),
        &[
            (PUBLISH, message(json!({"routing_key": "absent", "properties": []})), 200, r#"{"routed":false}"#),
            (PUBLISH, json!({}), 400, "missing field `routing_key`"),
            (PUBLISH, message(json!({"routing_key": "k".repeat(256)})), 400, "routing_key: it may have 255 bytes"),
            (PUBLISH, message(json!({"payload": "12345678901"})), 400, "larger than configured max size 10"),
            (PUBLISH, message(json!({"payload": "!", "payload_encoding": "base64"})), 400, "not base64"),
            (PUBLISH, message(json!({"routing_key": "full"})), 400, "a queue is full"),
            (PUBLISH, of(json!({"priority": 256})), 400, "priority"),
            (PUBLISH, of(json!({"expiration": "soon"})), 400, "invalid expiration"),
            (PUBLISH, of(json!({"user_id": "other"})), 400, "406 PRECONDITION_FAILED"),
            (PUBLISH, of(json!({"headers": {"h": "x".repeat(128 << 10)}})), 400, "do not fit in a frame"),
            ("POST exchanges/%2F/absent/publish", message(json!({})), 404, "no exchange"),
            ("PUT node/memory-high-watermark", json!({"absolute": 1}), 204, ""),
            (PUBLISH, message(json!({})), 503, "low on memory"),
        ],
    );
    assert_eq!(client.ready("q"), 0);
}

#[test]
fn an_alarm_stops_a_redrive_and_a_rewind_but_no_dry_run_peek_or_deletion() {
    const REDRIVE: &str = "POST queues/%2F/q/redrive";
    const REWIND: &str = "POST queues/%2F/q/rewind";
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("to"), queue("q").args(json!({"x-rewind-window": 3_600_000})), put("q", "kept"), purge("q")]);
    client.fill("q", "a b");
    client.await_ready("q", 2);
    let cursor = broker.http().ok(REDRIVE, json!({"to": "to", "dry_run": true}))["selection"].clone();
    assert_answers(
        &broker.http(),
        &[
            ("PUT node/memory-high-watermark", json!({"absolute": 1}), 204, ""),
            (REDRIVE, json!({"to": "to"}), 503, "publishers are blocked: low on memory"),
            (REDRIVE, json!({"to": "to", "cursor": cursor}), 503, "publishers are blocked: low on memory"),
            (REWIND, json!({"since": "1h"}), 503, "publishers are blocked: low on memory"),
            (REDRIVE, json!({"to": "to", "dry_run": true}), 200, r#""moved":{"to":2}"#),
            (REWIND, json!({"since": "1h", "dry_run": true}), 200, r#""moved":{"q":1}"#),
            ("POST queues/%2F/q/peek", json!({}), 200, r#""matched":2"#),
            ("POST queues/%2F/q/delete-messages", json!({"limit": 1}), 200, r#""deleted":1"#),
            ("PUT node/memory-high-watermark", json!({"absolute": 1u64 << 40}), 204, ""),
            (REDRIVE, json!({"to": "to"}), 200, r#""moved":{"to":1}"#),
        ],
    );
    assert_eq!(client.drain("to"), "b");
}
