//! Queue length limits.

use crate::support::*;

#[test]
fn a_full_queue_drops_its_head_or_refuses() {
    let broker = Broker::start();
    let (all, first_two) = ([true; 4], [true, true, false, false]);
    for (arguments, verdicts, kept, dead) in [
        (json!({"x-max-length": 2}), all, "c dddd", "aa bb"),
        (json!({"x-max-length": 0}), all, "", "aa bb c dddd"),
        (json!({"x-max-length-bytes": 5}), all, "c dddd", "aa bb"),
        (json!({"x-max-length-bytes": 3}), all, "", "aa bb c dddd"),
        (json!({"x-max-length": 3, "x-max-length-bytes": 4}), all, "dddd", "aa bb c"),
        (json!({"x-max-length": 2, "x-queue-type": "quorum"}), all, "c dddd", "aa bb"),
        (json!({"x-max-length": 2, "x-overflow": "reject-publish"}), first_two, "aa bb", ""),
        (json!({"x-max-length-bytes": 4, "x-overflow": "reject-publish"}), first_two, "aa bb", ""),
        (json!({"x-max-length": 2, "x-overflow": "reject-publish-dlx"}), first_two, "aa bb", "c dddd"),
    ] {
        let mut client = broker.client();
        client.run([queue("dead"), delete("q"), queue("q").args(dead_letters_to("dead", arguments.clone()))]);
        client.run([confirm_select()]);
        client.fill("q", "aa bb c dddd");
        assert_eq!(client.confirms(4), verdicts, "{arguments}");
        client.await_ready("dead", dead.split_whitespace().count() as u32);
        assert_eq!([client.drain("q"), client.drain("dead")], [kept, dead], "{arguments}");
    }
}

#[test]
fn only_ready_messages_count() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q").args(json!({"x-max-length": 1})), qos(2), consume("q", "c")]);
    client.fill("q", "a b c d");
    client.expect("a b");
    client.run([cancel("c"), nack(0).with(Multiple).with(Requeue)]);
    assert_eq!(client.drain("q"), "d");
}

#[test]
fn one_queues_refusal_is_a_nack_though_the_others_keep_their_copies() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([
        queue("small").args(json!({"x-max-length": 1, "x-overflow": "reject-publish"})),
        queue("large"),
        bind("small", "amq.fanout", ""),
        bind("large", "amq.fanout", ""),
        confirm_select(),
        publish("amq.fanout", "", "a"),
        publish("amq.fanout", "", "b").with(Mandatory),
        get("small"),
        publish("amq.fanout", "", "c"),
    ]);
    assert_eq!(client.confirms(3), [true, false, true]);
    assert_eq!([client.drain("small"), client.drain("large")], ["c", "a b c"]);
    assert!(client.returns.is_empty());
}
