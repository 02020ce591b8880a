//! A cluster's backup has every message that was on its way from one node to another.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use super::traffic::while_repeating;
use super::*;

/// Has the node take its snapshot, as another node would. It holds its confirms back until the socket is dropped.
fn begin_part(node: &Broker) -> UnixStream {
    let mut socket = UnixStream::connect(node.data().join("admin.sock")).unwrap();
    socket.write_all(b"POST /api/backup/part HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1\r\n\r\n").unwrap();
    let mut status = [0; 12];
    socket.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
    socket
}

#[test]
fn a_transaction_takes_no_message_out_of_a_late_snapshot_for_an_early_one() {
    let cluster = Cluster::start(2);
    cluster[0].client().run([queue("early")]);
    cluster[1].client().run([queue("late")]);
    for through in [0, 1] {
        fill(&cluster[1], "late", 0..1, 1);
        let mut client = cluster[through].client();
        let tag = client.fetch("late").tag;
        client.run([tx_select(), put("early", "0"), ack(tag)]);
        let part = begin_part(&cluster[0]);
        client.send(&commit());
        cluster[0].client().await_ready("early", 1);
        // A change of definitions takes a longer way than an ack does.
        cluster[1].client().run([queue(format!("later-{through}"))]);
        assert_eq!(cluster[1].api("GET queues/%2F/late", Value::Null).1["messages"], 1, "through node {through}");
        drop(part);
        client.reply().unwrap();
        eventually(json!(0), || cluster[1].api("GET queues/%2F/late", Value::Null).1["messages"].take());
        assert_eq!(take_all(&cluster[0], "early"), [0]);
    }
}

#[test]
fn no_message_is_missed_that_transactions_a_shovel_and_dead_letters_pass_around() {
    const COUNT: usize = 60;
    let cluster = Cluster::start(3);
    cluster[0].client().run([queue("a")]);
    cluster[1].client().run([queue("b")]);
    cluster[2].client().run([queue("c").args(dead_letters_to("d", json!({})))]);
    cluster[1].client().run([typed("d", "quorum")]);
    let shovel = json!({"src-uri": "amqp://", "src-queue": "b", "dest-uri": "amqp://", "dest-queue": "c"});
    cluster[0].ctl(&["set_parameter", "shovel", "s", &shovel.to_string()]);
    fill(&cluster[0], "a", 0..COUNT, 1);

    let mut client = cluster[0].client();
    client.run([tx_select(), consume("a", "a"), consume("c", "c"), consume("d", "d")]);
    let step = || {
        for delivery in client.receive(1) {
            match delivery.consumer.as_str() {
                "c" => client.run([reject(delivery.tag), commit()]),
                "a" => client.run([put("b", delivery.text()), ack(delivery.tag), commit()]),
                _ => client.run([put("a", delivery.text()), ack(delivery.tag), commit()]),
            }
        }
    };
    while_repeating(&cluster[2], step, |target| {
        let mut client = target.client();
        client.run(["a", "c", "d"].map(|name| consume(name, name).with(NoAck)));
        let mut seen = BTreeSet::new();
        while seen.len() < COUNT {
            seen.extend(numbers(&client.receive(1)));
        }
    });
}
