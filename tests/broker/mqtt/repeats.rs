//! What is sent again, by a client or between nodes, reaches nobody twice.

use std::thread;

use super::*;

/// Returns once each queue has its three replicas, and the cluster can do without `node`.
fn await_replicas(node: &Broker, queues: usize) {
    let replicated = || {
        let listed = node.api("GET queues", Value::Null).1;
        listed
            .as_array()
            .unwrap()
            .iter()
            .filter(|queue| queue["online"].as_array().is_some_and(|all| all.len() == 3))
            .count()
    };
    eventually(queues, replicated);
    eventually(200, || node.api("GET health/checks/node-is-quorum-critical", Value::Null).0);
}

#[test]
fn sessions_outlast_their_node_and_hold_no_publisher_up() {
    let cluster = Cluster::empty().grown(1, LISTEN);
    let [old, new, member] = [v3("old").resuming(0), v5("new").resuming(600), v5("member").resuming(600)];
    old.to(&cluster[0]).subscribed("t", 2).subscribed("z", 0).disconnect();
    v3("p").to(&cluster[0]).publish(message("t", "before", 1));
    let mut cluster = cluster.grown(2, LISTEN);
    new.to(&cluster[0]).subscribed("t", 1).disconnect();
    member.to(&cluster[0]).subscribed("$share/g/t", 2).disconnect();
    await_replicas(&cluster[0], 4);
    let _clean = v3("clean").to(&cluster[0]).subscribed("t", 2);
    let (mut live, mut publisher) = (v3("live").to(&cluster[1]).subscribed("t", 2), v3("p").to(&cluster[2]));

    cluster[0].kill();
    [("two", 2), ("one", 1)].into_iter().for_each(|(body, qos)| _ = publisher.publish(message("t", body, qos)));
    live.expect("t=two/2 t=one/1");
    for (hello, expected) in [(old, "before two one"), (new, "two one"), (member, "two one")] {
        let mut client = hello.to(&cluster[1]);
        let mut received = Vec::new();
        // A publish at QoS 1 that was under way to a lost leader may come twice.
        while received.last().is_none_or(|last| last != "one") {
            received.push(String::from_utf8(client.receive().payload).unwrap());
        }
        assert_eq!(received.join(" "), expected);
    }
}

#[test]
fn a_refused_publish_is_repeated_only_to_the_queue_that_lacks_it() {
    for qos in [1, 2] {
        let mut broker = start("");
        let full = queue("full").args(json!({"x-max-length-bytes": 8, "x-overflow": "reject-publish"}));
        broker.client().run([full, queue("roomy"), put("full", "12345678")]);
        broker.client().run([bind("full", "amq.topic", "both"), bind("roomy", "amq.topic", "#")]);
        let hello = v3("p").resuming(0);
        let both = [message("both", "first", qos), Message { id: 2, ..message("other", "second", qos) }];
        for round in 0..3 {
            let mut publisher = hello.to(&broker);
            let flag = if round == 0 { 0 } else { DUP };
            publisher.write(&both.clone().map(|one| one.flagged(flag).packet(false)).concat());
            assert_eq!(publisher.end(), None);
            if round == 1 {
                broker.restart();
            }
        }
        assert_eq!(broker.client().drain("full"), "12345678");
        let mut publisher = hello.to(&broker);
        both.iter().for_each(|one| _ = publisher.publish(one.clone().flagged(DUP)));
        assert_eq!(["full", "roomy"].map(|name| broker.client().drain(name)), ["first", "first second"], "QoS {qos}");

        // The packet id is free again, even for the same content.
        broker.crash();
        hello.to(&broker).publish(both[1].clone());
        assert!(broker.client().drain("roomy").ends_with("second"), "QoS {qos}");
    }
}

#[test]
fn qos_2_stays_exactly_once_when_a_node_dies_with_messages_in_flight() {
    // Node 0 leads the subscriber's queue, and node 1 has the publisher.
    for victim in [0, 1] {
        let mut cluster = Cluster::proxied(0).grown(3, LISTEN);
        let [subscriber, publisher] = [v5("s").resuming(600), v3("p").resuming(0)];
        subscriber.to(&cluster[0]).subscribed("t", 2).disconnect();
        await_replicas(&cluster[0], 1);
        let (mut receiving, mut sending) = (subscriber.to(&cluster[2]), publisher.to(&cluster[1]));
        sending.publish(message("t", "completed", 2));
        let completed = receiving.peek();
        receiving.answer(PUBREC, completed.id);
        receiving.answered(PUBREL, completed.id);

        // The queue gets this one, and its publisher's node never hears of that.
        cluster.network().stall(0, 1);
        sending.send(&message("t", "unconfirmed", 2));
        let unconfirmed = receiving.peek();
        cluster[victim].kill();
        cluster.network().heal();
        receiving.answer(PUBCOMP, completed.id);
        if victim == 1 {
            sending = publisher.to(&cluster[2]);
            sending.send(&message("t", "unconfirmed", 2).flagged(DUP));
        }
        sending.answered(PUBREC, 1);
        sending.answer(PUBREL, 1);
        sending.answered(PUBCOMP, 1);
        receiving.answer(PUBREC, unconfirmed.id);
        receiving.answered(PUBREL, unconfirmed.id);
        receiving.answer(PUBCOMP, unconfirmed.id);
        sending.publish(message("t", "last", 2));
        assert_eq!(receiving.receive().payload, b"last", "node {victim} has died");
        receiving.expect("");
    }
}

#[test]
fn qos_0_is_not_repeated_after_a_failover_and_a_backlog_is_not_dropped() {
    let mut cluster = Cluster::proxied(0).grown(3, LISTEN);
    let [low, high, away] = ["low", "high", "away"].map(|id| v5(id).resuming(600));
    for (hello, qos) in [(&low, 0), (&high, 1), (&away, 0)] {
        hello.to(&cluster[0]).subscribed("t", qos).disconnect();
    }
    await_replicas(&cluster[0], 3);
    let [mut low, mut high] = [low, high].map(|hello| hello.to(&cluster[2]));
    let [mut before, mut after] = [0, 1].map(|node| v5(&format!("p{node}")).to(&cluster[node]));
    before.publish(message("t", "first", 0));
    [&mut low, &mut high].into_iter().for_each(|client| client.expect("t=first/0"));

    // The leader delivers these, and never gets their acks.
    cluster.network().stall(2, 0);
    before.send(&message("t", "once", 0));
    before.publish(message("t", "confirmed", 1));
    cluster[0].kill();
    cluster.network().heal();
    after.publish(message("t", "last", 1));
    low.expect("t=once/0 t=confirmed/0 t=last/0");
    assert_eq!(high.receive().summary(), "t=once/0");
    // At QoS 1 a message may come twice.
    for message in std::iter::repeat_with(|| high.peek()).take_while(|message| message.payload != b"last") {
        assert_eq!(message.payload, b"confirmed");
    }
    away.to(&cluster[1]).expect("t=first/0 t=once/0 t=confirmed/0 t=last/0");
}

#[test]
fn a_crash_loses_no_confirmed_message_that_waits_for_a_connected_subscriber_at_qos_0() {
    let (mut broker, hello) = (start(""), v5("s").resuming(600));
    hello.to(&broker).subscribed("t", 0).disconnect();
    v5("p").to(&broker).publish(message("t", "waiting", 1));
    // This stands for a backlog that the connection has yet to reach.
    let mut holder = broker.client();
    holder.fetch("mqtt-subscription-sqos0");
    let _connected = hello.to(&broker);
    broker.crash();

    v5("p").to(&broker).publish(message("t", "next", 1));
    hello.to(&broker).expect("t=waiting/0 t=next/0");
}

#[test]
fn a_message_that_was_completed_before_its_queue_brought_it_again_is_not_sent_twice() {
    let (mut broker, hello) = (start(""), v5("s").resuming(600));
    let mut subscriber = hello.to(&broker).subscribed("t", 2);
    v5("p").to(&broker).publish(message("t", "once", 2));
    let id = subscriber.peek().id;
    subscriber.answer(PUBREC, id);
    subscriber.answered(PUBREL, id);
    broker.crash();

    // This stands for a page that is slow to come from the disk.
    let mut holder = broker.client();
    holder.fetch("mqtt-subscription-sqos1");
    let mut subscriber = hello.to(&broker);
    subscriber.answered(PUBREL, id);
    subscriber.answer(PUBCOMP, id);
    subscriber.disconnect();
    broker.restart();

    v5("p").to(&broker).publish(message("t", "next", 2));
    assert_eq!(hello.to(&broker).receive().payload, b"next");
}

#[test]
fn a_member_that_joins_a_share_as_the_last_one_leaves_keeps_its_queue() {
    const FILTER: &str = "$share/g/t";
    let cluster = Cluster::empty().grown(2, LISTEN);
    let (mut leaving, mut joining) = (v5("a").to(&cluster[0]).subscribed(FILTER, 1), v5("b").to(&cluster[1]));
    let mut publisher = v5("p").to(&cluster[0]);
    for round in 0..40 {
        thread::scope(|scope| {
            scope.spawn(|| {
                // So that the two meet at every step.
                thread::sleep(std::time::Duration::from_micros(250 * round));
                leaving.unsubscribe(FILTER)
            });
            assert_eq!(joining.try_subscribe(FILTER, 1, &[]), 1);
        });
        assert_eq!(publisher.publish(message("t", round.to_string(), 1)), 0);
        // The last round's ack may have come after its member had left.
        while joining.receive().payload != round.to_string().as_bytes() {}
        std::mem::swap(&mut leaving, &mut joining);
    }
}

#[test]
fn the_session_of_a_forgotten_node_still_ends_and_sends_its_will_once() {
    let mut cluster = Cluster::empty().grown(3, LISTEN);
    let _lost = v5("lost").resuming(1).will("gone", 0).to(&cluster[2]).subscribed("t", 1);
    await_replicas(&cluster[2], 1);
    let mut heir = v5("heir").to(&cluster[0]).subscribed("wills", 1);
    cluster[2].kill();
    cluster[0].script("forget_cluster_node n2");
    eventually("mqtt-subscription-heirqos1".to_owned(), || queues(&cluster[1]));
    heir.expect("wills=gone/1");
}
