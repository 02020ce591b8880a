//! What becomes of a message after each of a receiver's outcomes.

use super::raw::*;
use super::*;

pub fn modified(delivery_failed: bool, undeliverable_here: bool, annotations: &Fields) -> State<'_> {
    State::Modified(Modified { delivery_failed, undeliverable_here, message_annotations: annotations.map() })
}

pub fn note(key: &str, text: &str) -> Fields {
    Fields::new(|map| _ = map.symbol(key).put(text))
}

#[test]
fn a_range_settles_the_deliveries_of_several_links() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("dead"), queue("one").args(dead_letters_to("dead", json!({})))]);
    client.run([queue("two").args(dead_letters_to("dead", json!({})))]);
    client.fill("one", "a b c d");
    client.fill("two", "w x y z");
    let mut raw = Raw::connect(&broker);
    raw.attach(receiver(0, "/queues/one"));
    raw.attach(receiver(1, "/queues/two"));
    for (handle, count, expected) in [(0, 0, "0:a, 1:b"), (1, 0, "2:w, 3:x"), (0, 2, "4:c, 5:d"), (1, 2, "6:y, 7:z")] {
        raw.credit(handle, (count, 2), "");
        raw.expect(expected);
    }
    raw.settle(1, 2, State::Accepted);
    // Those that are settled already, or have never been sent, are passed over.
    raw.settle(u32::MAX - 9, 2, State::Rejected(Default::default()));
    raw.settle(8, 5000, State::Accepted);
    let unsettled =
        Disposition { is_receiver: true, first: 4, last: None, settled: false, state: Some(State::Accepted) };
    raw.send(Performative::Disposition(unsettled));
    raw.expect("accepted 4");
    raw.send(Performative::Disposition(Disposition { first: 7, settled: true, state: None, ..unsettled }));
    // A detach gives back only its own link's.
    raw.detach(0);
    raw.expect("detach 0");
    client.await_ready("dead", 1);
    assert_eq!(["dead", "one", "two"].map(|name| client.drain(name)), ["a", "d*", "z*"]);
    raw.send(Performative::End(End::default()));
    raw.expect("end");
    assert_eq!(client.drain("two"), "x* y*");
}

#[test]
fn only_a_quorum_queue_counts_failures_and_keeps_annotations() {
    let mut broker = Broker::start();
    broker.client().run([queue("dead")]);
    for (kind, counts, [first, second]) in
        [("classic", ["", ""], [None; 2]), ("quorum", ["#1", "#2"], [Some("1"), Some("2")])]
    {
        let address = format!("/queues/{kind}");
        broker.client().run([typed(kind, kind, dead_letters_to("dead", json!({})))]);
        let mut raw = Raw::connect(&broker);
        raw.attach(sender(0, address.as_str()));
        raw.store(0, "a b");
        raw.attach(receiver(1, &address));
        for (count, (outcome, expected)) in (0..).zip([
            (None, "0:a".into()),
            (Some(State::Released), "1:a*".into()),
            (Some(modified(false, false, &note("x-first", "0"))), "2:a*".into()),
            (Some(modified(true, false, &note("x-first", "1"))), format!("3:a*{}", counts[0])),
            (Some(modified(true, false, &note("x-second", "2"))), format!("4:a*{}", counts[1])),
        ]) {
            outcome.into_iter().for_each(|outcome| raw.settle(count - 1, count - 1, outcome));
            raw.credit(1, (count, 1), "");
            raw.expect(&expected);
        }
        assert_eq!([raw.annotation("x-first"), raw.annotation("x-second")], [first, second]);
        raw.detach(1);
        raw.expect("detach 1");
        // Its outcome shows that the log is on disk up to here.
        raw.store(0, "c");

        broker.crash();
        let mut raw = Raw::connect(&broker);
        raw.attach(receiver(0, &address));
        raw.credit(0, (0, 1), "");
        raw.expect(&format!("0:a*{}", counts[1]));
        assert_eq!([raw.annotation("x-first"), raw.annotation("x-second")], [first, second]);
        raw.settle(0, 0, modified(false, true, &note("x-why", "bad")));
        let mut client = broker.client();
        client.await_ready("dead", 1);
        let [dead, next] = ["dead", kind].map(|name| client.fetch_all(name)[0].headers());
        assert_eq!([dead["x-first"].as_str(), dead["x-why"].as_str()], [first, first.and(Some("bad"))]);
        assert_eq!((&dead["x-first-death-reason"], &next["x-first"]), (&json!("rejected"), &Value::Null));
    }
}

#[test]
fn the_delivery_limit_retries_and_groups_hold_for_links() {
    let broker = Broker::start();
    let mut client = broker.client();
    let retries = json!({"x-delayed-retry-type": "failed", "x-delayed-retry-min": 600_000});
    client.run([queue("dead"), typed("limited", "quorum", dead_letters_to("dead", json!({"x-delivery-limit": 1})))]);
    client.run([typed("retried", "quorum", retries), queue("groups").args(json!({"x-group-header": "group"}))]);
    client.run([put("limited", "poison"), put("retried", "again")]);
    client.run(
        [("a1", "a"), ("a2", "a"), ("b1", "b")]
            .map(|(body, group)| put("groups", body).headers(json!({"group": group}))),
    );
    let mut raw = Raw::connect(&broker);
    for (handle, address) in (0..).zip(["/queues/limited", "/queues/retried", "/queues/groups"]) {
        raw.attach(receiver(handle, address));
    }
    raw.credit(0, (0, 9), "");
    raw.expect("0:poison");
    raw.settle(0, 0, State::Released);
    raw.expect("1:poison*");
    raw.settle(1, 1, State::Released);
    client.await_ready("dead", 1);

    raw.credit(1, (0, 9), "");
    raw.expect("2:again");
    raw.settle(2, 2, State::Released);
    raw.expect("3:again*");
    raw.settle(3, 3, State::Modified(Modified { delivery_failed: true, ..Modified::default() }));
    raw.credit(1, (2, 7), "drain");
    raw.expect("flow 1 count=9 credit=0 drain");

    raw.credit(2, (0, 9), "drain");
    raw.expect("4:a1, 5:b1, flow 2 count=9 credit=0 drain");
    raw.settle(4, 4, State::Accepted);
    raw.credit(2, (9, 1), "");
    raw.expect("6:a2");
}

#[test]
fn a_link_that_cannot_go_on_is_detached_alone_and_loses_nothing() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("slow").args(json!({"x-consumer-timeout": 200})), queue("doomed"), queue("large")]);
    client.run([put("slow", "late"), put("large", "small"), put("large", vec![b'x'; 5000])]);
    let mut raw = Raw::connect(&broker);
    raw.attach(receiver(0, "/queues/slow"));
    raw.credit(0, (0, 1), "");
    raw.expect("0:late, detach 0 precondition-failed");
    assert_eq!(client.drain("slow"), "late*");

    raw.attach(settled(Attach { max_message_size: Some(1000), ..receiver(1, "/queues/large") }));
    raw.credit(1, (0, 5), "");
    raw.expect("1:small settled, detach 1 message-size-exceeded");
    assert_eq!(client.ready("large"), 1);

    raw.attach(sender(2, "/queues/doomed"));
    raw.attach(receiver(3, "/queues/doomed"));
    client.run([delete("doomed")]);
    let mut replies = [raw.next(), raw.next()];
    replies.sort();
    assert_eq!(replies, ["detach 2 resource-deleted", "detach 3 resource-deleted"]);
}

#[test]
fn kept_messages_leave_room_for_the_annotations_of_others() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([typed("q", "quorum", json!({"x-rewind-window": 3_600_000}))]);
    // Together they have more than a queue may hold.
    let (count, why) = (1100, "w".repeat(16_000));
    client.run((0..count).map(|_| put("q", "m")));
    let mut raw = Raw::connect(&broker);
    raw.attach(receiver(0, "/queues/q"));
    for (first, second) in (0..count).map(|number: u32| (2 * number, 2 * number + 1)) {
        raw.credit(0, (first, 1), "");
        raw.expect(&format!("{first}:m"));
        raw.settle(first, first, modified(false, false, &note("x-why", &why)));
        raw.credit(0, (second, 1), "");
        raw.expect(&format!("{second}:m*"));
        assert!(raw.payload.len() > why.len(), "delivery {second}");
        raw.settle(second, second, State::Accepted);
    }
}
