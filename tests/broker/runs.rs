//! Neighbouring messages that are handled as one run must fare as they would one by one.

use std::fs;

use crate::support::*;

#[test]
fn publishes_in_one_write_keep_their_own_address_properties_and_body() {
    let broker = Broker::start();
    for seed in 0..4 {
        let (mut random, mut client) = (fastrand::Rng::with_seed(seed), broker.client());
        let name = &format!("q{seed}");
        let keys = ["a", "b", "nowhere"].map(|key| format!("{key}{seed}"));
        client.run([queue(name), bind(name, "amq.direct", &keys[0]), bind(name, "amq.direct", &keys[1])]);
        client.run([confirm_select()]);
        let (mut frames, mut expected, mut key, mut id) = (Vec::new(), Vec::new(), 0, 0);
        for number in 0..1500 {
            key = if random.u8(..20) == 0 { random.usize(..3) } else { key };
            id = if random.u8(..20) == 0 { random.u8(..3) } else { id };
            let size =
                if random.u8(..30) == 0 { [0, 4095, 4096, 40_000][random.usize(..4)] } else { random.usize(1..40) };
            let body = vec![number as u8; size];
            let mut message = publish("amq.direct", &keys[key], body.clone()).message_id(&id.to_string());
            message = if id == 2 { message.transient() } else { message };
            frames.extend(message.frames(1, 8192));
            expected.extend((key < 2).then(|| (keys[key].clone(), id.to_string(), body)));
        }
        client.write(&frames);
        assert_eq!(client.confirms(1500), [true; 1500], "seed {seed}");

        let mut consumer = broker.client();
        consumer.run([qos(7), consume(name, "c")]);
        let mut seen = 0;
        for expected in expected.chunks(7) {
            for (got, (key, id, body)) in consumer.receive(expected.len()).iter().zip(expected) {
                seen += 1;
                let got_id = got.properties.message_id().as_ref().unwrap().as_str();
                assert_eq!((got.tag, &got.key, got_id, &got.body), (seen, key, id.as_str(), body), "seed {seed}");
            }
            consumer.run((seen + 1 - expected.len() as u64..=seen).map(ack));
        }
        let stats = || broker.http().get(&format!("queues/%2F/{name}"))["message_stats"]["publish"].take();
        eventually(json!(expected.len()), stats);
    }
    eventually(json!(6000), || broker.http().get("overview")["message_stats"]["publish"].take());
}

#[test]
fn a_body_over_the_limit_is_refused_among_others_like_it() {
    let broker = Broker::with_config("amqp.max_message_size = 100");
    let mut client = broker.client();
    client.run([queue("q")]);
    client.write(&[100, 100, 101, 100].map(|size| put("q", vec![0; size]).frames(1, 4096)).concat());
    assert!(client.reply().unwrap_err().contains("message size 101 is larger"));
    assert_eq!(broker.client().ready("q"), 2);
}

#[test]
fn a_backlog_that_nobody_reads_leaves_memory_long_before_the_budget_is_full() {
    let broker = Broker::with_config("storage.page_memory = '64MiB'");
    let mut client = broker.client();
    client.run([queue("q")]);
    client.write(&put("q", vec![7; 1024]).transient().frames(1, 4096).repeat(6000));
    eventually(true, || fs::read_dir(broker.data().join("segments")).unwrap().count() > 0);
    client.await_ready("q", 6000);
    client.run([consume("q", "c")]);
    assert!(client.receive(6000).iter().all(|delivery| delivery.body == [7; 1024]));
}

#[test]
fn large_messages_that_a_consumer_takes_at_once_stay_off_the_disk() {
    const SIZE: u64 = 2 << 20;
    let broker = Broker::start();
    let on_disk = || {
        let segments = fs::read_dir(broker.data().join("segments")).unwrap();
        segments.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>() / SIZE
    };
    let large = |queue| put(queue, vec![7; SIZE as usize]).transient().frames(1, 4096);
    let mut client = broker.client();
    client.run([queue("read"), queue("unread")]);
    client.write(&large("read"));
    eventually(1, on_disk);
    client.run([consume("read", "c")]);
    client.receive(1);
    for _ in 0..3 {
        client.write(&large("read"));
        client.receive(1);
    }
    // The pager comes to this one after any that it has been given before.
    client.write(&large("unread"));
    eventually(true, || on_disk() >= 2);
    assert_eq!(on_disk(), 2);
}
