//! Back-pressure, and the alarms for memory and disk.

use std::time::Duration;

use crate::support::*;

const LOW_ON_DISK: &str = "[alarms]\ndisk_free_limit = '1PiB'";
/// An idle debug build can have 90 MiB resident, if all of its code is mapped.
const LITTLE_MEMORY: &str = "[alarms]\nmemory_high_watermark = '110MiB'\n[amqp]\nmax_message_size = '110MiB'";

/// Keeps a node with [`LITTLE_MEMORY`] over its watermark until it is dropped, by never finishing a message.
fn hog(broker: &Broker) -> Client {
    let (mut hog, frames) = (broker.client(), put("", vec![1; 110 << 20]).frames(1, 131_072));
    hog.write(&frames[..frames.len() - 1]);
    eventually(true, || broker.log().contains("memory alarm: publishers are blocked"));
    hog
}

#[track_caller]
fn block(client: &mut Client) {
    client.send(&put("q", "late"));
    client.read_until(|client| !client.notices.is_empty());
}

#[test]
fn a_publisher_is_told_what_is_short() {
    for (config, reason) in [
        (LOW_ON_DISK, "low on disk"),
        ("[alarms]\nmemory_high_watermark = 0.0", "low on memory"),
        ("[alarms]\nmemory_high_watermark = '1MiB'\ndisk_free_limit = '1PiB'", "low on disk & memory"),
    ] {
        let broker = Broker::with_config(config);
        let mut client = broker.client();
        client.run([queue("q")]);
        block(&mut client);
        assert_eq!(client.notices, [reason]);
        assert_eq!(broker.client().ready("q"), 0);
    }
}

#[test]
fn publishers_wait_out_an_alarm_while_consumers_go_on() {
    let broker = Broker::with_config(LITTLE_MEMORY);
    let (mut modern, mut consumer) = (broker.client(), broker.client());
    let mut old = broker.client_tuned(Tune { capable: false, ..Tune::default() });
    modern.run([queue("q"), put("q", "a"), put("q", "b"), confirm_select()]);
    let hog = hog(&broker);

    old.send(&put("q", "late"));
    // Its publish comes while the channel waits for the disk.
    modern.write(&[queue("new").frame(1), put("q", "late").frames(1, 4096)].concat());
    modern.reply().unwrap();
    modern.read_until(|client| !client.notices.is_empty());
    consumer.run([qos(1), consume("q", "c")]);
    for (tag, body) in [(1, "a"), (2, "b")] {
        consumer.expect(body);
        consumer.send(&ack(tag));
    }
    consumer.run([qos(0), cancel("c"), consume("q", "c")]);
    consumer.expect("");

    drop(hog);
    consumer.expect("late late");
    assert_eq!(modern.confirms(1), [true]);
    assert_eq!(modern.notices, ["low on memory", "unblocked"]);
    old.run([flow()]);
    assert_eq!((old.notices, consumer.notices), (vec![], vec![]));
}

#[test]
fn missed_heartbeats_do_not_end_a_blocked_connection() {
    let broker = Broker::with_config(LITTLE_MEMORY);
    let hog = hog(&broker);
    let mut client = broker.client_tuned(Tune { heartbeat: 1, ..Tune::default() });
    client.run([queue("q"), confirm_select()]);
    block(&mut client);
    // An unblocked connection is ended after five.
    (0..7).for_each(|_| assert_eq!(client.frame().unwrap().0, HEARTBEAT));
    drop(hog);
    assert_eq!(client.confirms(1), [true]);
}

#[test]
fn a_client_that_dies_while_blocked_is_noticed() {
    let broker = Broker::with_config(LOW_ON_DISK);
    broker.client().run([queue("q")]);
    let cases = [("no heartbeats", 0), ("rare heartbeats", 600)];
    for (name, heartbeat) in cases {
        let mut client = broker.client_tuned(Tune { heartbeat, ..Tune::default() });
        client.run([queue(name).with(Exclusive)]);
        block(&mut client);
        // With full buffers, not even its hanging up reaches the broker.
        client.write_until_unread(&put("q", vec![0; 100_000]).frames(1, 131_072));
    }
    cases.iter().for_each(|(name, _)| eventually(true, || broker.client().attempt([queue(name)]).is_ok()));
}

#[test]
fn a_blocked_client_does_not_hold_up_a_stop() {
    let mut broker = Broker::with_config(LOW_ON_DISK);
    let mut client = broker.client();
    block(&mut client);
    broker.terminate();
    assert!(client.reply().unwrap_err().starts_with("connection 320"));
}

#[test]
fn a_publisher_that_outruns_the_disk_is_slowed_and_loses_nothing() {
    let broker = Broker::with_config("[storage]\npage_memory = '1MiB'");
    let (mut client, idle) = (broker.client(), broker.status("VmHWM:"));
    client.run([queue("q"), confirm_select()]);
    let frames = put("q", vec![0; 10_000]).frames(1, 131_072).repeat(100);
    (0..100).for_each(|_| client.write(&frames));
    assert!(client.confirms(10_000).iter().all(|&acked| acked));
    assert_eq!((client.ready("q"), client.notices.len()), (10_000, 0));
    assert!(broker.status("VmHWM:") - idle < 30_000, "100 MB took {} kB", broker.status("VmHWM:") - idle);
}

#[test]
fn memory_goes_back_after_a_burst_and_the_alarm_clears() {
    let broker = Broker::with_config("[alarms]\nmemory_high_watermark = '100MiB'\n[storage]\npage_memory = '1GiB'");
    let (mut client, names) = (broker.client(), Vec::from_iter((0..500).map(|number| format!("q{number}"))));
    client.run(names.iter().flat_map(|name| [queue(name).with(Exclusive), bind(name, "amq.fanout", "")]));
    let (idle, mut publisher) = (broker.status("VmRSS:"), broker.client());
    // One commit, so that the alarm cannot stop it halfway. Headers are copied for each queue.
    let padded = || publish("amq.fanout", "", "").headers(json!({"padding": "x".repeat(30_000)}));
    publisher.run([tx_select()].into_iter().chain((0..12).map(|_| padded())).chain([commit()]));
    // What is allocated now lies above the burst in the heap, and stays.
    client.run((0..500).map(|number| queue(format!("later{number}")).with(Exclusive)));
    eventually(503, || broker.http().status("GET health/checks/alarms", Value::Null));

    client.run(names.iter().map(|name| purge(name)));
    eventually(200, || broker.http().status("GET health/checks/alarms", Value::Null));
    eventually(true, || broker.status("VmRSS:") < idle + 20_000);
}

#[test]
fn a_node_goes_back_to_sleep_after_publishing() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q").with(Exclusive), put("q", "a")]);
    eventually(0, || {
        let before = broker.wake_ups();
        std::thread::sleep(Duration::from_millis(500));
        broker.wake_ups().abs_diff(before)
    });
}
