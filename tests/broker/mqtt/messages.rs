//! Topics, QoS, retained messages, and what MQTT 5 adds to a message or a subscription.

use super::*;

#[test]
fn a_filter_gets_the_live_and_the_retained_messages_that_it_matches() {
    let broker = start("");
    let topics = ["$SYS/a", "/", "/a", "a", "a.b", "a/", "a/*", "a/b", "a/b/c", "ab", "é/b"];
    let rows = [
        ("#", "/ /a a a.b a/ a/* a/b a/b/c ab é/b"),
        ("+", "a a.b ab"),
        ("+/+", "/ /a a/ a/* a/b é/b"),
        ("/+", "/ /a"),
        ("a", "a"),
        ("a/#", "a a/ a/* a/b a/b/c"),
        ("a/*", "a/*"),
        ("a.b", "a.b"),
        ("a/+/c", "a/b/c"),
        ("+/a", "/a"),
        ("$SYS/#", "$SYS/a"),
        ("b/#", ""),
    ];
    let subscribe = |filter| v3("").to(&broker).subscribed(filter, 0);
    let (early, mut publisher) = (rows.map(|(filter, _)| subscribe(filter)), v3("").to(&broker));
    topics.iter().for_each(|topic| _ = publisher.publish(message(topic, "m", 1).flagged(RETAIN)));
    for ((filter, matched), mut early) in rows.into_iter().zip(early) {
        let each =
            |end: &str| Vec::from_iter(matched.split_whitespace().map(|topic| format!("{topic}={end}"))).join(" ");
        early.expect(&each("m/0"));
        subscribe(filter).expect(&each("m/0r"));
    }
}

#[test]
fn a_message_arrives_at_the_lower_of_the_two_qos_in_every_version() {
    let broker = start("");
    for level in [3, 4, 5] {
        let hello = |id| v3(id).at_level(level);
        let mut subscribers =
            [("0", 0), ("1", 1), ("2", 2)].map(|(id, qos)| hello(id).to(&broker).subscribed("t", qos));
        let mut publisher = hello("p").to(&broker);
        (0..3).for_each(|qos| assert_eq!(publisher.publish(message("t", "m", qos)), 0));
        let expected = ["t=m/0 t=m/0 t=m/0", "t=m/0 t=m/1 t=m/1", "t=m/0 t=m/1 t=m/2"];
        subscribers.iter_mut().zip(expected).for_each(|(subscriber, expected)| subscriber.expect(expected));
    }
}

#[test]
fn messages_of_any_size_keep_their_order_however_the_writes_are_cut() {
    let (broker, mut random) = (start(""), fastrand::Rng::with_seed(1));
    let (mut subscriber, mut publisher) = (v5("s").to(&broker).subscribed("t", 1), v3("p").to(&broker));
    let size = |id: u16| if id.is_multiple_of(500) { 2_500_000 } else { [0, 1, 120, 130, 17_000][usize::from(id) % 5] };
    let sent: Vec<_> = (1..=1000).map(|id| Message { id, ..message("t", vec![id as u8; size(id)], 1) }).collect();
    let bytes = sent.iter().map(|message| message.packet(false)).collect::<Vec<_>>().concat();
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        let longest = [3, 50_000][random.usize(..2)];
        publisher.write(rest.split_off(..random.usize(1..longest).min(rest.len())).unwrap());
    }
    for message in sent {
        publisher.answered(PUBACK, message.id);
        assert!(subscriber.receive().payload == message.payload, "message {}", message.id);
    }
}

#[test]
fn a_repeated_publish_at_qos_2_is_one_message_until_it_is_released() {
    let broker = start("");
    let (mut subscriber, mut publisher) = (v5("s").to(&broker).subscribed("t", 2), v5("p").to(&broker));
    for flags in [0, DUP] {
        publisher.send(&message("t", "a", 2).flagged(flags));
        publisher.answered(PUBREC, 1);
    }
    for reason in [0, 0x92] {
        publisher.answer(PUBREL, 1);
        assert_eq!(publisher.answered(PUBCOMP, 1), reason);
    }
    publisher.publish(message("t", "b", 2));
    subscriber.expect("t=a/2 t=b/2");
}

#[test]
fn a_retained_message_is_replaced_cleared_and_bounded() {
    let mut broker = start("mqtt.max_retained_size = '100KB'");
    let mut publisher = v5("p").to(&broker);
    let mut retain = |topic, payload: &str| publisher.publish(message(topic, payload, 1).flagged(RETAIN));
    let large = "x".repeat(50_000);
    for (topic, payload, reason) in [
        ("a", "old", 0x10),
        ("a", "new", 0x10),
        ("b", &large, 0x10),
        ("b", &large, 0x10),
        ("c", &large, 0x97),
        ("b", "", 0x10),
        ("d", &large, 0x10),
        ("d", "small", 0x10),
    ] {
        assert_eq!(retain(topic, payload), reason, "{topic}");
    }
    broker.crash();
    v3("s").to(&broker).subscribed("#", 2).expect("a=new/1r d=small/1r");
    // A clearing that is the last thing before a crash, of a message that has been through one.
    v5("p").to(&broker).publish(message("a", "", 1).flagged(RETAIN));
    broker.crash();
    v3("s").to(&broker).subscribed("#", 2).expect("d=small/1r");
    broker.script("add_vhost other\nset_permissions -p other guest .* .* .*");
    v3("s").login("other:guest", "guest").to(&broker).subscribed("#", 2).expect("");
    assert!(!broker.api("GET definitions", Value::Null).1.to_string().contains("mqtt-retained"));
    broker.script("delete_vhost /\nadd_vhost /\nset_permissions guest .* .* .*");
    v3("s").to(&broker).subscribed("#", 2).expect("");
}

#[test]
fn many_retained_messages_come_no_faster_than_the_client_answers() {
    let broker = start("");
    let (mut publisher, topics) = (v3("p").to(&broker), Vec::from_iter((100..400).map(|number| format!("t/{number}"))));
    topics.iter().for_each(|topic| publisher.send(&message(topic, "m", 1).flagged(RETAIN)));
    topics.iter().for_each(|_| _ = publisher.answered(PUBACK, 1));
    let mut subscriber = v5("s").with(&[0x21, 0, 2]).to(&broker).subscribed("t/+", 1);
    let first = [subscriber.peek(), subscriber.peek()];
    subscriber.expect("");
    first.iter().for_each(|message| subscriber.answer(PUBACK, message.id));
    subscriber.expect(&Vec::from_iter(topics[2..].iter().map(|topic| format!("{topic}=m/1r"))).join(" "));
}

#[test]
fn the_clients_limits_hold_across_its_queues() {
    let broker = start("");
    let limited = v5("s").with(&[0x21, 0, 1]).with(&long(0x27, 100)).to(&broker);
    let (mut subscriber, mut publisher) = (limited.subscribed("a", 1).subscribed("$share/g/b", 1), v5("p").to(&broker));
    for (topic, payload) in [("a", "1"), ("b", &"x".repeat(100)), ("b", "2")] {
        publisher.publish(message(topic, payload, 1));
    }
    let first = subscriber.peek();
    subscriber.expect("");
    subscriber.answer(PUBACK, first.id);
    subscriber.expect("b=2/1");
}

#[test]
fn properties_pass_unchanged_and_an_alias_stands_for_its_topic() {
    let broker = start("");
    let (mut new, mut old) = (v5("new").to(&broker).subscribed("t", 1), v3("old").to(&broker).subscribed("t", 1));
    let mut publisher = v5("p").to(&broker);
    let users = [("z", "1"), ("CC", "2"), ("z", "3"), ("x-mqtt-retain", ""), (&"k".repeat(300), "4")];
    let users = users.map(|(name, value)| user_property(name, value)).concat();
    let all = [string(0x03, "text/plain"), string(0x09, [0xFF, 0]), string(0x08, "r/t.1"), vec![1, 1], users].concat();
    publisher.publish(message("t", "a", 1).with(&all).with(&[0x23, 0, 7]));
    publisher.publish(message("", "b", 1).with(&[0x23, 0, 7]));
    assert_eq!(new.receive().properties.escape_ascii().to_string(), all.escape_ascii().to_string());
    new.expect("t=b/1");
    old.expect("t=a/1 t=b/1");
}

#[test]
fn a_message_expires_while_it_waits_and_says_how_long_it_has_left() {
    let broker = start("");
    v5("s").resuming(60).to(&broker).subscribed("t/#", 1).disconnect();
    let mut publisher = v5("p").to(&broker);
    publisher.publish(message("t/short", "m", 1).flagged(RETAIN).with(&long(0x02, 1)));
    publisher.publish(message("t/long", "m", 1).flagged(RETAIN).with(&long(0x02, 200)));
    broker.client().outlast(1100);
    for mut subscriber in [v5("s").resuming(60).to(&broker), v5("late").to(&broker).subscribed("t/#", 1)] {
        let Message { topic, properties, .. } = subscriber.receive();
        assert!(topic == "t/long" && matches!(properties[..], [0x02, 0, 0, 0, 170..200]), "{topic} {properties:?}");
        subscriber.expect("");
    }
}

#[test]
fn subscription_options_are_kept_to() {
    const NO_LOCAL: u8 = 4;
    const AS_PUBLISHED: u8 = 8;
    let broker = start("");
    let mut client = v5("c").to(&broker).subscribed("mine", NO_LOCAL).subscribed("kept", AS_PUBLISHED);
    let mut other = v5("o").to(&broker);
    client.publish(message("mine", "own", 0));
    other.publish(message("mine", "other", 0));
    other.publish(message("kept", "m", 1).flagged(RETAIN));
    client.expect("mine=other/0 kept=m/0r");
    for (filter, handling, expected) in [("kept", 0, "kept=m/0r"), ("kept", 1, ""), ("+", 1, "kept=m/0r"), ("#", 2, "")]
    {
        client = client.subscribed(filter, handling << 4);
        client.expect(expected);
    }
}

#[test]
fn overlapping_subscriptions_get_one_message_with_all_their_identifiers() {
    let broker = start("");
    let (mut client, mut publisher) = (v5("c").to(&broker), v5("p").to(&broker));
    for (filter, qos, id) in [("a/b", 1, 1), ("a/#", 1, 9), ("a/#", 2, 2), ("z", 1, 3)] {
        assert_eq!(client.try_subscribe(filter, qos, &[0x0B, id]), qos);
    }
    publisher.publish(message("a/b", "m", 2));
    let received = client.receive();
    assert_eq!((received.qos(), &received.properties[..]), (2, &[0x0B, 1, 0x0B, 2][..]));
    assert_eq!(["a/#", "a/#", "a/b"].map(|filter| client.unsubscribe(filter)), [0, 0x11, 0].map(Some));
    assert_eq!(publisher.publish(message("a/b", "m", 1)), 0x10);
    client.expect("");
}

#[test]
fn a_shared_subscription_deals_its_messages_out_and_ends_with_its_last_member() {
    let broker = start("");
    let mut publisher = v5("p").to(&broker);
    publisher.publish(message("t/r", "retained", 1).flagged(RETAIN));
    let [mut one, mut two] = [v5("one"), v3("two")].map(|hello| hello.to(&broker).subscribed("$share/g/t/+", 1));
    let mut other = v5("other").to(&broker).subscribed("$share/h/t/+", 0);
    ["1", "2", "3", "4"].iter().for_each(|payload| _ = publisher.publish(message("t/x", *payload, 1)));
    other.expect("t/x=1/0 t/x=2/0 t/x=3/0 t/x=4/0");
    one.expect("t/x=1/1 t/x=3/1");
    assert_eq!([two.receive(), two.peek()].map(|message| message.summary()), ["t/x=2/1", "t/x=4/1"]);
    two.disconnect();
    one.expect("t/x=4/1*");
    assert_eq!(one.unsubscribe("$share/g/t/+"), Some(0));
    assert_eq!(queues(&broker), "mqtt-subscription-$share/h/t/+");
    drop(other);
    eventually(String::new(), || queues(&broker));
}

#[test]
fn a_message_or_a_will_with_an_expiry_of_0_reaches_only_those_who_are_there() {
    let (broker, away) = (start(""), v5("away").resuming(600));
    away.to(&broker).subscribed("#", 1).disconnect();
    let (mut present, mut publisher) = (v5("present").to(&broker).subscribed("#", 1), v5("p").to(&broker));
    // The other properties have bytes that look like an expiry.
    let given = [string(0x09, long(0x02, 0)), user_property("k", "v"), vec![0x01, 1], long(0x02, 0)].concat();
    let mut expect = |summary: &str| {
        let got = present.receive();
        assert_eq!(got.summary(), summary);
        assert!(got.properties.starts_with(&[long(0x02, 0), string(0x09, long(0x02, 0))].concat()), "{got:?}");
    };
    assert_eq!(publisher.publish(message("t", "now", 1).flagged(RETAIN).with(&[0x23, 0, 1]).with(&given)), 0);
    expect("t=now/1");
    drop(v5("c").will_with("gone", &[long(0x18, 0), given].concat()).to(&broker));
    expect("wills=gone/1");

    publisher.publish(message("t", "later", 1));
    away.to(&broker).subscribed("t", 1).expect("t=later/1");
}
