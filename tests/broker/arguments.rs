//! Checking and comparing queue arguments.

use lapin::types::{AMQPValue, FieldTable};

use crate::support::*;

#[test]
fn a_bad_argument_is_refused_by_name() {
    let broker = Broker::start();
    let too_long = 315_360_000_001_i64;
    for (kind, name, values) in [
        ("classic", "x-message-ttl", json!([-1, too_long, "5", 1.5, true, null])),
        ("classic", "x-expires", json!([0, -1, too_long, "5"])),
        ("classic", "x-max-length", json!([-1, "5"])),
        ("classic", "x-max-length-bytes", json!([-1, "5"])),
        ("classic", "x-max-priority", json!([-1, 256, "5"])),
        ("classic", "x-overflow", json!(["spill", 5])),
        ("classic", "x-dead-letter-exchange", json!([5])),
        ("classic", "x-dead-letter-routing-key", json!(["without an exchange"])),
        ("classic", "x-single-active-consumer", json!([1, "true"])),
        ("classic", "x-queue-mode", json!(["eager", 5])),
        ("classic", "x-queue-version", json!([3, "2"])),
        ("classic", "x-queue-type", json!(["odd", 5])),
        ("classic", "x-queue-leader-locator", json!(["odd", 5])),
        ("classic", "x-consumer-timeout", json!([-1, "5"])),
        ("classic", "x-max-age", json!(["1D"])),
        ("quorum", "x-max-priority", json!([5])),
        ("quorum", "x-queue-mode", json!(["lazy"])),
        ("quorum", "x-delivery-limit", json!(["5"])),
        ("quorum", "x-quorum-initial-group-size", json!([0, "3"])),
        ("quorum", "x-dead-letter-strategy", json!(["odd"])),
        ("stream", "x-max-age", json!(["0s", "1d", "5", "", "é", 5])),
        ("stream", "x-stream-max-segment-size-bytes", json!([-1, "5"])),
        ("stream", "x-message-ttl", json!([5])),
        ("stream", "x-max-length", json!([5])),
        ("stream", "x-dead-letter-exchange", json!(["x"])),
    ] {
        for value in values.as_array().unwrap() {
            let declare = queue("q").args(json!({"x-queue-type": kind, name: value}));
            let refusal = broker.client().call(declare).expect_err(&format!("{name} = {value}"));
            assert!(refusal.starts_with("channel 406") && refusal.contains(name), "{name} = {value}: {refusal}");
        }
    }
    assert!(!broker.client().exists(queue("q")));
}

#[test]
fn a_number_may_have_any_width() {
    let broker = Broker::start();
    let mut client = broker.client();
    for (row, two) in [
        AMQPValue::ShortShortInt(2),
        AMQPValue::ShortShortUInt(2),
        AMQPValue::ShortInt(2),
        AMQPValue::ShortUInt(2),
        AMQPValue::LongInt(2),
        AMQPValue::LongUInt(2),
    ]
    .into_iter()
    .enumerate()
    {
        let name = row.to_string();
        let mut arguments = FieldTable::default();
        arguments.insert("x-max-length".into(), two);
        client.run([queue(&name).typed_args(arguments), queue(&name).args(json!({"x-max-length": 2}))]);
        client.fill(&name, "a b c");
        assert_eq!(client.drain(&name), "b c");
    }
}

#[test]
fn a_redeclaration_must_agree() {
    let broker = Broker::start();
    let same = || queue("q").args(json!({"x-message-ttl": 5}));
    broker.client().run([
        same(),
        queue("q").with(Passive).with(AutoDelete),
        queue("q")
            .args(json!({"x-message-ttl": 5, "x-queue-type": "classic", "x-consumer-timeout": 99_000, "x-mine": 1})),
    ]);
    for (request, name, received, current) in [
        (same().without(Durable), "durable", "'false'", "'true'"),
        (same().with(AutoDelete), "auto_delete", "'true'", "'false'"),
        (queue("q"), "x-message-ttl", "none", "the value '5' of type 'long'"),
        (queue("q").args(json!({"x-message-ttl": 6})), "x-message-ttl", "'6'", "'5'"),
        (
            queue("q").args(json!({"x-message-ttl": 5, "x-overflow": "drop-head"})),
            "x-overflow",
            "the value 'drop-head' of type 'longstr'",
            "none",
        ),
        (
            queue("q").args(json!({"x-message-ttl": 5, "x-queue-type": "quorum"})),
            "x-queue-type",
            "'quorum'",
            "'classic'",
        ),
    ] {
        let refusal = format!(
            "channel 406 PRECONDITION_FAILED - inequivalent arg '{name}' for queue 'q' in vhost '/': \
             received {received} but current is {current}"
        );
        assert_eq!(broker.client().call(request).unwrap_err(), refusal);
    }
}
