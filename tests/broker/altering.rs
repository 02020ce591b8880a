//! `alter_queue`.

use crate::support::*;

#[test]
fn a_live_queue_keeps_its_messages_and_accepts_old_and_new_declares() {
    let mut broker = Broker::start();
    let [old, new, other] = [
        json!({"x-max-length": 5, "x-message-ttl": 3_600_000}),
        dead_letters_to("7", json!({"x-max-length": 2})),
        json!({"x-max-length": 3}),
    ]
    .map(|arguments| queue("q").args(arguments));
    let mut client = broker.client();
    client.run([old.clone(), queue("7")]);
    client.fill("q", "a b c");
    broker.script(
        "alter_queue q x-max-length=2 x-dead-letter-exchange= x-dead-letter-routing-key=7 --unset x-message-ttl",
    );
    let dead = client.fetch("7");
    client.run([ack(dead.tag), queue("synced")]);
    assert_eq!(dead.text(), "a");
    broker.crash();
    let mut client = broker.client();
    client.run([old, new, put("q", "d")]);
    assert_eq!(client.drain("q"), "c* d");
    assert_refused(client.attempt([other]), "channel 406 PRECONDITION_FAILED - inequivalent arg");
    let arguments = dead_letters_to("7", json!({"x-max-length": 2, "x-queue-type": "classic"}));
    assert_eq!(broker.api("GET queues/%2F/q", Value::Null).1["arguments"], arguments);
}

#[test]
fn a_wrong_value_or_a_change_that_needs_a_new_queue_changes_nothing() {
    let broker = Broker::start();
    broker.client().run([queue("q").args(json!({"x-max-priority": 3}))]);
    broker.assert_ctl_fails(&[
        ("alter_queue q x-max-length=1 x-overflow=spill", 69, "'x-overflow'"),
        ("alter_queue q x-max-length=many", 69, "'x-max-length'"),
        ("alter_queue q x-queue-type=quorum", 69, "it is fixed when the queue is declared"),
        ("alter_queue q --unset x-max-priority", 69, "it is fixed when the queue is declared"),
        ("alter_queue q max-length=1", 69, "no queue has such an argument"),
        ("alter_queue q x-max-age=1D", 69, "'x-max-age'"),
        ("alter_queue q x-delayed-retry-type=often", 69, "expected disabled, all, failed or returned"),
        ("alter_queue q x-delayed-retry-min=5 x-delayed-retry-max=4", 69, "it is below x-delayed-retry-min"),
        ("alter_queue q x-delayed-retry-multiplier=0.5", 69, "from 1 to 1000"),
        ("alter_queue q x-deduplication-window=0", 69, "'x-deduplication-window'"),
        ("alter_queue q x-group-header=", 69, "1 to 255 bytes"),
        ("alter_queue q x-expires=1 --unset x-expires", 64, "given twice"),
        ("alter_queue q x-expires", 64, "expected NAME=VALUE"),
        ("alter_queue absent x-expires=1", 65, "no queue 'absent'"),
    ]);
    let unchanged = json!({"x-max-priority": 3, "x-queue-type": "classic"});
    assert_eq!(broker.api("GET queues/%2F/q", Value::Null).1["arguments"], unchanged);
}

#[test]
fn a_misspelt_argument_is_named_and_can_be_removed() {
    let broker = Broker::start();
    broker.client().run([queue("q").args(json!({"x-max-lenght": 3, "x-max-priority": 3}))]);
    assert_eq!(broker.http().get("queues/%2F/q")["unknown_arguments"], json!(["x-max-lenght"]));
    broker.script("alter_queue q --unset x-max-lenght");
    assert_eq!(broker.http().get("queues/%2F/q")["arguments"], json!({"x-max-priority": 3, "x-queue-type": "classic"}));
    broker.assert_ctl_fails(&[("alter_queue q --unset x-max-lenght", 69, "no queue has such an argument")]);
}
