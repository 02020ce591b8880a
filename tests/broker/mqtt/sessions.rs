//! Sessions, wills and keep-alive, through takeovers, restarts and crashes.

use super::*;

fn mourner(broker: &Broker) -> Mqtt {
    v3("mourner").resuming(0).to(broker).subscribed("wills", 1)
}

#[test]
fn a_persistent_session_keeps_its_subscriptions_and_messages_until_a_clean_start() {
    for stop in [|_: &mut Broker| (), Broker::restart, Broker::crash] {
        let (mut broker, hellos) = (start(""), [v3("old").resuming(0), v5("new").resuming(600)]);
        for hello in &hellos {
            let client = hello.to(&broker).subscribed("a/+", 2).subscribed("z", 0);
            assert!(!client.session_present());
            client.disconnect();
        }
        v3("clean").to(&broker).subscribed("a/+", 1).disconnect();
        let mut publisher = v3("p").to(&broker);
        [1, 2].into_iter().for_each(|qos| _ = publisher.publish(message("a/b", "m", qos)));
        stop(&mut broker);
        assert!(!v3("clean").resuming(0).to(&broker).session_present());
        let mut clients = hellos.map(|hello| hello.to(&broker));
        for client in &mut clients {
            assert!(client.session_present());
            assert_eq!([1, 2].map(|_| client.receive().qos()), [1, 2]);
        }
        v3("p").to(&broker).publish(message("z", "later", 1));
        clients.iter_mut().for_each(|client| client.expect("z=later/0"));
        assert!(["old", "new"].iter().all(|id| !v5(id).to(&broker).session_present()));
        assert_eq!(queues(&broker), "");
    }
}

#[test]
fn a_queue_from_rabbitmq_is_a_session() {
    const QUEUE: &str = "mqtt-subscription-cqos1";
    let broker = start("");
    let mut amqp = broker.client();
    let binding = bind(QUEUE, "amq.topic", "a.*").args(json!({"x-binding-key": "a.*"}));
    amqp.run([queue(QUEUE), binding, publish("amq.topic", "a.b", "moved")]);
    amqp.await_ready(QUEUE, 1);
    let mut client = v5("c").resuming(60).to(&broker);
    assert!(client.session_present());
    client.expect("a/b=moved/1");
    assert_eq!(client.unsubscribe("a/+"), Some(0));
    assert_eq!(client.publish(message("a/b", "m", 1)), 0x10);
}

#[test]
fn every_acknowledged_message_survives_a_crash() {
    let mut broker = start("");
    v3("s").resuming(0).to(&broker).subscribed("t", 1).disconnect();
    let mut publisher = v3("p").to(&broker);
    let numbered = |id: u16| Message { id, ..message("t", id.to_string(), 1) };
    publisher.write(&Vec::from_iter((1..=5000).flat_map(|id| numbered(id).packet(false))));
    (1..=2500).for_each(|id| _ = publisher.answered(PUBACK, id));
    broker.crash();
    let mut subscriber = v3("s").resuming(0).to(&broker);
    (1..=2500).for_each(|id| assert_eq!(subscriber.receive().payload, numbered(id).payload));
}

#[test]
fn a_message_that_the_disk_refuses_is_not_acknowledged() {
    use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
    let broker = start("");
    v3("s").resuming(0).to(&broker).subscribed("t", 1).disconnect();
    let mut publisher = v5("p").to(&broker);
    let limit = Rlimit { current: Some(8 << 20), ..getrlimit(Resource::Fsize) };
    prlimit(Some(broker.pid()), Resource::Fsize, limit).unwrap();
    publisher.send(&message("t", vec![0; 8 << 20], 1));
    assert_eq!(publisher.end(), Some(0x80));
}

#[test]
fn each_step_of_qos_2_goes_on_where_it_was_with_the_same_packet_id() {
    for stop in [|_: &mut Broker| (), Broker::restart, Broker::crash] {
        let (mut broker, hellos) = (start(""), [v5("s").resuming(600), v3("p").resuming(0)]);
        let (mut subscriber, mut publisher) = (hellos[0].to(&broker).subscribed("t", 2), hellos[1].to(&broker));
        publisher.publish(message("t", "received", 2));
        publisher.publish(message("t", "unanswered", 1));
        publisher.send(&message("t", "unreleased", 2));
        publisher.answered(PUBREC, 1);
        let [received, unanswered, unreleased] = [(); 3].map(|()| subscriber.peek());
        subscriber.answer(PUBREC, received.id);
        subscriber.answered(PUBREL, received.id);
        stop(&mut broker);

        let [mut subscriber, mut publisher] = hellos.each_ref().map(|hello| hello.to(&broker));
        publisher.publish(message("t", "unreleased", 2).flagged(DUP));
        publisher.publish(message("t", "next", 2));
        subscriber.answered(PUBREL, received.id);
        subscriber.answer(PUBCOMP, received.id);
        assert_eq!([subscriber.receive(), subscriber.receive()], [unanswered.flagged(DUP), unreleased.flagged(DUP)]);
        subscriber.expect("t=next/2");
    }
}

#[test]
fn a_packet_id_that_the_client_may_hold_is_released_before_another_message_has_it() {
    for stop in [|_: &mut Broker| (), Broker::crash] {
        let (mut broker, hello) = (start(""), v5("s").resuming(600));
        let mut subscriber = hello.to(&broker).subscribed("$share/g/t", 2);
        v5("p").to(&broker).publish(message("t", "unanswered", 2));
        let shared = subscriber.peek();
        stop(&mut broker);

        let mut subscriber = hello.to(&broker);
        subscriber.answered(PUBREL, shared.id);
        let again = subscriber.receive();
        assert!(again.summary() == "t=unanswered/2*" && again.id != shared.id, "{again:?}");
        subscriber.answer(PUBCOMP, shared.id);

        // Only the PUBREL is repeated for a message that has had its PUBREC.
        v5("p").to(&broker).publish(message("t", "received", 2));
        let id = subscriber.peek().id;
        subscriber.answer(PUBREC, id);
        subscriber.answered(PUBREL, id);
        let mut subscriber = hello.to(&broker);
        subscriber.answered(PUBREL, id);
        v5("p").to(&broker).publish(message("t", "next", 2));
        subscriber.expect("t=next/2");
    }
}

#[test]
fn so_is_the_packet_id_of_a_message_that_has_left_the_queue_unanswered() {
    const QUEUE: &str = "mqtt-subscription-sqos1";
    let (broker, hello) = (start(""), v5("s").resuming(600));
    let (mut subscriber, mut amqp) = (hello.to(&broker).subscribed("t", 2), broker.client());
    v5("p").to(&broker).publish(message("t", "purged", 2));
    let held = subscriber.peek().id;
    subscriber.disconnect();
    // After so many, the packet ids come round.
    amqp.write(&put(QUEUE, "").frames(1, 4096).repeat(32_767));
    assert_eq!(amqp.count(purge(QUEUE)), 32_768);
    v5("p").to(&broker).publish(message("t", "new", 2));

    let mut subscriber = hello.to(&broker);
    subscriber.answered(PUBREL, held);
    subscriber.expect("");
    subscriber.answer(PUBCOMP, held);
    assert_eq!(subscriber.receive(), Message { id: held, ..message("t", "new", 2) });
}

#[test]
fn a_second_connection_takes_the_session_over() {
    let broker = start("");
    let mut mourner = mourner(&broker);
    let mut first = v5("c").will("first", 0).to(&broker).subscribed("t", 1);
    let mut second = v5("c").resuming(60).to(&broker);
    assert_eq!((first.end(), second.session_present()), (Some(0x8E), false));
    mourner.expect("wills=first/1");
    second = second.subscribed("t", 1);
    mourner.publish(message("t", "m", 1));
    second.peek();
    let mut third = v3("c").resuming(0).to(&broker);
    assert_eq!(second.end(), Some(0x8E));
    third.expect("t=m/1*");

    let address = address(&broker);
    let rivals = [(); 8].map(|()| std::thread::spawn(move || v3("c").resuming(0).try_at(address)));
    let _rivals = rivals.map(|rival| rival.join());
    await_connections(&broker, 2);
}

#[test]
fn a_session_expires_as_its_last_connection_asked() {
    let mut broker = start("mqtt.max_session_expiry = '1h'");
    let mut shortened = v5("shortened").resuming(7200).to(&broker).subscribed("t", 1);
    assert!(shortened.greeting.ends_with(&long(0x11, 3600)));
    shortened.write(&packet(0xE0, &[&[0, 5], &long(0x11, 0)]));
    shortened.end();
    assert_eq!(queues(&broker), "");
    v5("lengthened").resuming(1).to(&broker).subscribed("t", 1).disconnect();
    v5("lengthened").resuming(600).to(&broker).disconnect();
    let mut away = v5("away").resuming(1).to(&broker).subscribed("t", 1).subscribed("own", 1);
    v5("p").to(&broker).publish(message("own", "unanswered", 1));
    away.peek();
    away.disconnect();
    eventually("mqtt-subscription-lengthenedqos1".into(), || queues(&broker));
    eventually(true, || broker.log().contains(r#"its messages with it client_id="away" messages=1"#));

    let _connected = [v5("short").resuming(1), v5("clean")]
        .map(|one| one.to(&broker).subscribed("$share/g/t", 1).subscribed("t", 0));
    broker.crash();
    eventually("mqtt-subscription-lengthenedqos1".into(), || queues(&broker));
    assert_eq!(["short", "lengthened"].map(|id| v5(id).resuming(1).to(&broker).session_present()), [false, true]);
}

#[test]
fn a_will_goes_out_unless_the_client_says_goodbye() {
    let broker = start("");
    let mut mourner = mourner(&broker);
    for (hello, last, expected) in [
        (v3("c"), &[0xE0, 0][..], ""),
        (v5("c"), &[0xE0, 1, 0], ""),
        (v5("c"), &[0xE0, 1, 4], "wills=w/1"),
        (v3("c"), &[0xF0, 0], "wills=w/1"),
    ] {
        let mut client = hello.will("w", 0).to(&broker);
        client.write(last);
        client.end();
        mourner.expect(expected);
    }
    let mut retained = v3("c").will("kept", 0);
    retained.flags |= 0x20;
    drop(retained.to(&broker));
    mourner.expect("wills=kept/1");
    v3("late").to(&broker).subscribed("wills", 0).expect("wills=kept/0r");
}

#[test]
fn a_delayed_will_waits_for_its_delay_or_the_end_of_its_session() {
    let mut broker = start("");
    let mut waiting = mourner(&broker);
    let lose = |hello: Hello| {
        drop(hello.to(&broker));
        await_connections(&broker, 1);
    };
    lose(v5("back").resuming(600).will("back", 3));
    v5("back").resuming(600).to(&broker).disconnect();
    lose(v5("anew").resuming(600).will("anew", 600));
    waiting.expect("");
    v5("anew").to(&broker).disconnect();
    waiting.expect("wills=anew/1");
    lose(v5("expired").resuming(1).will("expired", 600));
    lose(v5("late").resuming(600).will("late", 3));
    waiting.expect("wills=expired/1 wills=late/1");

    waiting.disconnect();
    let _connected = v5("crashed").resuming(600).will("crashed", 1).to(&broker);
    broker.crash();
    let mut waiting = mourner(&broker);
    // The crash may have cost the last acknowledgements.
    while waiting.receive().payload != b"crashed" {}
}

#[test]
fn a_silent_client_is_dropped_after_one_and_a_half_keep_alives() {
    let broker = start("");
    let (mut mourner, start) = (mourner(&broker), std::time::Instant::now());
    let [mut lively, mut silent] = ["lively", "silent"].map(|id| v5(id).will(id, 0).keeping_alive(1).to(&broker));
    while !broker.log().contains("keep-alive") {
        lively.ping();
        broker.client().outlast(100);
    }
    assert!(start.elapsed().as_millis() >= 1500);
    assert_eq!(silent.end(), Some(0x8D));
    lively.ping();
    mourner.expect("wills=silent/1");
}

#[test]
fn in_mqtt_5_a_client_without_an_id_needs_no_clean_start() {
    let broker = start("");
    let client = v5("").resuming(600).to(&broker).subscribed("t", 1);
    assert!(!client.session_present());
    let start = memchr::memmem::find(&client.greeting, b"mqtt-").unwrap();
    let assigned = String::from_utf8(client.greeting[start..].into()).unwrap();
    client.disconnect();
    v5("p").to(&broker).publish(message("t", "m", 1));
    v5(&assigned).resuming(600).to(&broker).expect("t=m/1");
}
