//! Consuming, prefetch and acknowledgement.

use lapin::protocol::{AMQPClass, basic};

use crate::support::*;

/// A broker whose queue `q` holds `bodies`, and a client of it.
fn filled(bodies: &str) -> (Broker, Client) {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q")]);
    client.fill("q", bodies);
    (broker, client)
}

#[test]
fn consumers_take_turns() {
    let (_broker, mut client) = filled("");
    client.run(["a", "b", "c"].map(|tag| consume("q", tag)));
    client.fill("q", "1 2 3 4 5 6");
    let mut deliveries = client.receive(6);
    deliveries.sort_by(|one, other| one.body.cmp(&other.body));
    assert_eq!(String::from_iter(deliveries.into_iter().map(|delivery| delivery.consumer)), "abcabc");
}

#[test]
fn tags_are_generated_and_deliveries_counted_per_channel() {
    let (_broker, mut client) = filled("a b c");
    assert_eq!(client.fetch("q").tag, 1);
    let reply = client.call(consume("q", "").with(NoLocal));
    let Ok(AMQPClass::Basic(basic::AMQPMethod::ConsumeOk(ok))) = reply else { panic!("{reply:?}") };
    assert!(ok.consumer_tag.as_str().starts_with("amq.ctag-"));
    assert!(client.deliveries.is_empty(), "a delivery overtook consume-ok");
    for (tag, delivery) in (2..).zip(client.receive(2)) {
        assert_eq!((delivery.tag, delivery.consumer), (tag, ok.consumer_tag.to_string()));
    }
    client.open_channel(2);
    client.run([queue("other"), put("other", "m")]);
    assert_eq!(client.fetch("other").tag, 1);
}

#[test]
fn prefetch_limits_each_consumer_started_afterwards() {
    let (_broker, mut client) = filled("a b c d e f g h");
    client.run([qos(2), consume("q", "two")]);
    client.expect("a b");
    client.run([qos(1), consume("q", "one")]);
    client.expect("c");
    client.run([ack(2).with(Multiple)]);
    client.expect("d e");
    client.run([reject(3)]);
    client.expect("f");
    assert_eq!(client.fetch("q").text(), "g");
    client.run([consume("q", "unlimited").with(NoAck)]);
    client.expect("h");
}

#[test]
fn what_is_settled_is_gone_and_what_is_requeued_returns_to_its_place() {
    let (_broker, mut client) = filled("");
    for (requests, left) in [
        (vec![], "a* b* c* d"),
        (vec![ack(2)], "a* c* d"),
        (vec![ack(2).with(Multiple)], "c* d"),
        (vec![ack(0).with(Multiple)], "d"),
        (vec![ack(1), ack(3).with(Multiple)], "d"),
        (vec![reject(1), nack(3)], "b* d"),
        (vec![nack(2).with(Multiple)], "c* d"),
        (vec![reject(3).with(Requeue), nack(1).with(Requeue), ack(2)], "a* c* d"),
        (vec![nack(0).with(Multiple).with(Requeue), ack(0).with(Multiple)], "a* b* c* d"),
        (vec![recover(), ack(0).with(Multiple)], "a* b* c* d"),
    ] {
        client.reopen();
        client.fill("q", "a b c d");
        client.run([get("q"), get("q"), get("q")].into_iter().chain(requests));
        client.reopen();
        client.await_ready("q", left.split(' ').count() as u32);
        assert_eq!(client.drain("q"), left);
    }
}

#[test]
fn a_lost_connections_messages_go_to_another_consumer() {
    let (broker, mut lost) = filled("a b c");
    lost.run([consume("q", "c")]);
    lost.expect("a b c");
    lost.run([ack(2)]);
    let mut heir = broker.client();
    heir.run([consume("q", "c")]);
    drop(lost);
    heir.expect("a* c*");
}

#[test]
fn cancel_stops_deliveries_and_leaves_the_earlier_ones_unacknowledged() {
    let (_broker, mut client) = filled("a b");
    client.run([consume("q", "c")]);
    client.expect("a b");
    client.run([cancel("c"), put("q", "c"), ack(1)]);
    assert_eq!(client.ready("q"), 1);
    client.run([reject(2).with(Requeue), consume("q", "c")]);
    client.expect("b* c");
}

#[test]
fn no_message_is_lost_or_late_when_a_busy_consumer_is_cancelled() {
    let (_broker, mut client) = filled(&"m ".repeat(5000));
    client.send(&consume("q", "c").with(NoAck).with(NoWait));
    client.run([cancel("c")]);
    let delivered = client.deliveries.len();
    assert_eq!(client.ready("q") as usize, 5000 - delivered);
    assert_eq!(client.deliveries.len(), delivered);
}

#[test]
fn a_channel_that_deletes_its_own_queue_gets_delete_ok_before_the_cancel() {
    let (_broker, mut client) = filled("");
    client.run([consume("q", "c")]);
    client.send(&delete("q"));
    let methods = [(); 2].map(|()| client.frame().unwrap().2[..4].to_vec());
    assert_eq!(methods, [[0, 50, 0, 41], [0, 60, 0, 30]]);
}

#[test]
fn deleting_a_queue_tells_the_consumers_that_understand_it() {
    let (broker, mut modern) = filled("");
    let mut old = broker.client_tuned(Tune { capable: false, ..Tune::default() });
    old.run([consume("q", "c")]);
    modern.run([consume("q", "c")]);
    broker.client().run([delete("q")]);
    modern.read_until(|client| client.cancelled == ["c"]);
    modern.run([queue("q"), consume("q", "c")]);
    old.run([flow()]);
    assert!(old.cancelled.is_empty());
}

#[test]
fn a_consumer_that_stops_reading_is_passed_over() {
    let (broker, mut reader) = filled("");
    let mut stalled = broker.client();
    stalled.run([consume("q", "c").with(NoAck)]);
    broker.client().run((0..400).map(|_| put("q", vec![0; 100_000]).transient()));
    reader.run([consume("q", "c").with(NoAck)]);
    assert_eq!(reader.receive(100).len(), 100);
}

#[test]
fn a_single_active_consumer_keeps_the_queue_until_it_leaves() {
    let broker = Broker::start();
    let (mut first, mut second) = (broker.client(), broker.client());
    first.run([queue("q").args(json!({"x-single-active-consumer": true})), qos(1), consume("q", "c")]);
    second.run([consume("q", "c")]);
    first.fill("q", "a b c");
    first.expect("a");
    assert_eq!(first.ready("q"), 2);
    drop(first);
    second.expect("a* b c");
}

#[test]
fn misuse_is_refused_in_rabbitmqs_words() {
    let (broker, mut client) = filled("a b c d e f");
    client.run([queue("shared"), consume("shared", "c"), queue("taken"), consume("taken", "d").with(Exclusive)]);
    let unknown = "channel 406 PRECONDITION_FAILED - unknown delivery tag ";
    broker.assert_refuses([
        (vec![ack(7)], "channel 406 PRECONDITION_FAILED - unknown delivery tag 7"),
        (vec![ack(0)], unknown),
        (vec![nack(u64::MAX).with(Multiple)], unknown),
        (vec![get("q"), ack(1), ack(1)], unknown),
        (vec![get("q"), ack(2).with(Multiple)], unknown),
        (vec![get("q"), get("q"), ack(2), ack(2).with(Multiple)], unknown),
        (vec![get("q").with(NoAck), reject(1)], unknown),
        (
            vec![consume("shared", "c").with(Exclusive)],
            "channel 403 ACCESS_REFUSED - queue 'shared' in vhost '/' in exclusive use",
        ),
        (vec![consume("taken", "c")], "channel 403 ACCESS_REFUSED - queue 'taken' in vhost '/' in exclusive use"),
        (
            vec![consume("shared", "c"), consume("q", "c")],
            "connection 530 NOT_ALLOWED - attempt to reuse consumer tag 'c'",
        ),
        (
            vec![consume("q", "c").args(json!({"x-priority": "5"}))],
            "channel 406 PRECONDITION_FAILED - invalid arg 'x-priority'",
        ),
        (
            vec![consume("q", "c").args(json!({"x-stream-offset": 0}))],
            "channel 406 PRECONDITION_FAILED - invalid arg 'x-stream-offset'",
        ),
    ]);
    client.run([cancel("d"), consume("taken", "e")]);
}

#[test]
fn an_acknowledgement_timeout_closes_the_channel_and_requeues() {
    let timeout = json!({"x-consumer-timeout": 200});
    for (config, of_queue, of_consumer) in [
        ("[amqp]\nconsumer_timeout = \"200ms\"", json!({}), json!({})),
        ("", timeout.clone(), json!({})),
        ("", json!({}), timeout.clone()),
    ] {
        let broker = Broker::with_config(config);
        let mut client = broker.client();
        client.run([queue("q").args(of_queue), put("q", "m"), consume("q", "c").args(of_consumer)]);
        let refusal = client.reply().unwrap_err();
        assert!(
            refusal.starts_with("channel 406 PRECONDITION_FAILED - delivery acknowledgement on channel 1 timed out"),
            "{refusal}"
        );
        assert_eq!(summary(&[broker.client().fetch("q")]), "m*");
    }
}

#[test]
fn a_new_timeout_holds_for_what_a_consumer_has_already() {
    let broker = Broker::start();
    for (name, arguments, command) in [
        ("a", json!({}), r#"set_policy p ^a$ {"consumer-timeout":200}"#),
        ("b", json!({}), "alter_queue b x-consumer-timeout=200"),
        ("c", json!({"x-consumer-timeout": 3_600_000}), "alter_queue c x-consumer-timeout=200"),
    ] {
        let mut client = broker.client();
        client.run([queue(name).args(arguments), put(name, "m"), consume(name, "c")]);
        client.expect("m");
        broker.script(command);
        let refusal = client.reply().unwrap_err();
        assert!(refusal.contains("timed out. Timeout value used: 200 ms"), "{refusal}");
    }
}
