//! Where retained messages are kept.

use super::*;

fn retained(topic: &str, payload: impl Into<Vec<u8>>) -> Message {
    message(topic, payload, 1).flagged(RETAIN)
}

fn count(broker: &Broker) -> Value {
    broker.api("GET vhosts/%2F", Value::Null).1["retained_messages"].clone()
}

#[test]
fn their_bodies_stay_on_disk_and_come_back_after_a_crash() {
    let mut broker = start("storage.page_memory = '4MiB'");
    let (mut publisher, before) = (v3("p").to(&broker), broker.status("RssAnon:"));
    // 100 MB, stored in another order than that of their topics.
    let mut numbers = Vec::from_iter(0..5000_u32);
    fastrand::Rng::with_seed(1).shuffle(&mut numbers);
    let payload = |number: u32| number.to_be_bytes().repeat(5000);
    for some in numbers.chunks(100) {
        some.iter().for_each(|&number| publisher.send(&retained(&format!("t/{number}"), payload(number))));
        some.iter().for_each(|_| _ = publisher.answered(PUBACK, 1));
    }
    for is_restarted in [false, true] {
        let mut subscriber = v3("s").to(&broker).subscribed("t/+", 0);
        let mut seen = Vec::from_iter(numbers.iter().map(|_| {
            let message = subscriber.receive();
            let number = message.topic["t/".len()..].parse().unwrap();
            assert!(message.payload == payload(number), "{}", message.topic);
            number
        }));
        subscriber.expect("");
        seen.sort_unstable();
        assert!(seen.into_iter().eq(0..5000), "restarted: {is_restarted}");
        eventually(true, || broker.status("RssAnon:") < before + 40 * 1024);
        broker.crash();
    }
}

#[test]
fn one_that_has_expired_leaves_its_room_to_the_next() {
    let broker = start("mqtt.max_retained_size = '100KB'");
    let (mut publisher, large) = (v5("p").to(&broker), "x".repeat(60_000));
    assert_eq!(publisher.publish(retained("a", &*large).with(&long(0x02, 1))), 0x10);
    eventually(0x10, || publisher.publish(retained("b", &*large)));
    assert_eq!(publisher.publish(retained("c", &*large)), 0x97);
    assert_eq!(count(&broker), 1);
}

fn segments(broker: &Broker) -> Vec<std::path::PathBuf> {
    std::fs::read_dir(broker.data().join("segments")).unwrap().map(|file| file.unwrap().path()).collect()
}

/// More than a checkpoint keeps out of segments.
fn retain_many(broker: &Broker, properties: &[u8]) {
    let mut publisher = v5("p").to(broker);
    (0..50).for_each(|nth| _ = publisher.publish(retained(&format!("t/{nth}"), [0; 10_000]).with(properties)));
}

#[test]
fn those_that_have_expired_leave_the_disk_unasked() {
    let broker = start("");
    retain_many(&broker, &long(0x02, 8));
    // A change of definitions brings on a checkpoint.
    broker.script("add_vhost other");
    eventually(false, || segments(&broker).is_empty());
    eventually(true, || segments(&broker).is_empty());
}

#[test]
fn a_member_that_loses_some_to_damage_gets_them_from_the_others() {
    let mut cluster = Cluster::empty().grown(3, LISTEN);
    retain_many(&cluster[0], &[]);
    eventually(Value::from(50), || count(&cluster[2]));
    cluster[2].terminate();
    for path in segments(&cluster[2]) {
        let mut bytes = std::fs::read(&path).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        std::fs::write(path, bytes).unwrap();
    }
    assert!(cluster[2].try_ctl(&["check_data"]).stdout.contains("retained messages lost in vhost '/'"));
    cluster.resume(2);
    eventually(Value::from(50), || count(&cluster[2]));
}

#[test]
fn a_node_that_joins_later_has_them_and_keeps_them() {
    let mut cluster = Cluster::empty().grown(1, LISTEN);
    let mut publisher = v5("p").to(&cluster[0]);
    publisher.publish(retained("a", "1"));
    publisher.publish(retained("b", "2").with(&long(0x02, 600)));
    let late = cluster.add(LISTEN);
    cluster.join(late, 0);
    publisher.publish(retained("c", "3"));
    publisher.publish(retained("a", ""));
    eventually(Value::from(2), || count(&cluster[late]));
    v5("s").to(&cluster[late]).subscribed("#", 1).expect("b=2/1r c=3/1r");
    cluster[late].kill();
    cluster.resume(late);
    eventually(true, || v5("s").try_to(&cluster[late]).is_ok());
    v5("s").to(&cluster[late]).subscribed("#", 1).expect("b=2/1r c=3/1r");
}

#[test]
fn one_that_was_not_acknowledged_is_sent_again_with_its_packet_id() {
    let (mut broker, hello) = (start(""), v5("s").resuming(600));
    for (topic, qos) in [("t/a", 1), ("t/b", 2), ("t/c", 1), ("t/d", 2)] {
        v5("p").to(&broker).publish(message(topic, "m", qos).flagged(RETAIN));
    }
    let mut subscriber = hello.to(&broker);
    assert_eq!(subscriber.try_subscribe("t/+", 2, &[0x0B, 7]), 2);
    let [a, b, c, d] = [(); 4].map(|()| subscriber.peek());
    subscriber.answer(PUBACK, c.id);
    subscriber.answer(PUBREC, d.id);
    subscriber.answered(PUBREL, d.id);
    let again = [a.flagged(DUP), b.flagged(DUP)];
    for stop in [Broker::crash, |_: &mut Broker| ()] {
        stop(&mut broker);
        subscriber = hello.to(&broker);
        subscriber.answered(PUBREL, d.id);
        assert_eq!([subscriber.peek(), subscriber.peek()], again);
        subscriber.expect("");
    }
    subscriber.answer(PUBACK, again[0].id);
    subscriber.answer(PUBCOMP, d.id);
    subscriber.disconnect();

    v5("p").to(&broker).publish(retained("t/b", "successor"));
    let mut subscriber = hello.to(&broker);
    subscriber.answered(PUBREL, again[1].id);
    subscriber.expect("t/b=successor/1");
}

#[test]
fn those_that_had_no_room_follow_after_a_reconnect() {
    let (broker, hello) = (start(""), v5("s").resuming(600).with(&[0x21, 0, 1]));
    ["t/a", "t/b", "t/c"].into_iter().for_each(|topic| _ = v5("p").to(&broker).publish(retained(topic, "m")));
    let mut subscriber = hello.to(&broker).subscribed("t/+", 1);
    assert_eq!([subscriber.receive().topic, subscriber.peek().topic], ["t/a", "t/b"]);
    subscriber.disconnect();
    hello.to(&broker).expect("t/b=m/1r* t/c=m/1r");
    hello.to(&broker).expect("");
}

#[test]
fn one_that_is_retained_after_its_subscriber_has_left_comes_once() {
    let (broker, hello) = (start(""), v5("s").resuming(600));
    let mut subscriber = hello.to(&broker);
    subscriber.write(&[packet(0x82, &[&[0, 1, 0], &text("t/+"), &[1]]), packet(0xE0, &[])].concat());
    subscriber.reply(0x90);
    subscriber.end();
    v5("p").to(&broker).publish(retained("t/a", "new"));
    hello.to(&broker).expect("t/a=new/1");
}

#[test]
fn an_unsent_one_is_sent_although_the_queue_has_dropped_its_successor() {
    let (broker, hello) = (start(""), v5("s").resuming(600).with(&[0x21, 0, 1]));
    broker.script(r#"set_policy none ^mqtt- {"max-length":0}"#);
    ["t/a", "t/b"].into_iter().for_each(|topic| _ = v5("p").to(&broker).publish(retained(topic, "old")));
    let mut subscriber = hello.to(&broker).subscribed("t/+", 1);
    assert_eq!(subscriber.peek().topic, "t/a");
    subscriber.disconnect();
    v5("p").to(&broker).publish(retained("t/b", "new"));
    hello.to(&broker).expect("t/a=old/1r* t/b=new/1r");
}
