//! Steps of the wall clock.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use lapin::types::{AMQPValue, FieldTable};

use crate::deduplication::once;
use crate::delays::{delayed_exchange, later};
use crate::mqtt::client::{RETAIN, long, message, v5};
use crate::sifting::peeked;
use crate::support::*;

pub const DAY: i64 = 86_400;
const HOUR_MS: u32 = 3_600_000;
const SHORT_MS: u32 = 150;
const MQTT: &str = "mqtt.listen = '127.0.0.1:0'";

fn unix_seconds() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64
}

fn read_stream_from(broker: &Broker, seconds: i64) -> Client {
    let (mut client, mut arguments) = (broker.client(), FieldTable::default());
    arguments.insert("x-stream-offset".into(), AMQPValue::Timestamp(seconds as u64));
    client.run([qos(10), consume("stream", "c").typed_args(arguments)]);
    client
}

/// Queues, of the type that `declare` gives them, and a message for each deadline that is an hour away.
pub fn set_deadlines(broker: &Broker, declare: impl Fn(&str, Value) -> Request) {
    let mut client = broker.client();
    client.run([
        declare("hour", json!({"x-message-ttl": HOUR_MS, "x-expires": HOUR_MS})),
        declare("q", json!({"x-deduplication-window": HOUR_MS, "x-delayed-retry-min": HOUR_MS})),
        declare("short", json!({"x-message-ttl": SHORT_MS})),
        declare("again", json!({"x-deduplication-window": SHORT_MS, "x-delayed-retry-min": SHORT_MS})),
        declare("out", json!({})),
        queue("stream").args(json!({"x-queue-type": "stream", "x-max-age": "1h"})),
        delayed_exchange("later", "fanout"),
        bind("out", "later", ""),
        tx_select(),
    ]);
    client.run([put("hour", "kept"), put("stream", "kept"), once("kept"), later("kept", HOUR_MS), commit()]);
    let failed = client.fetch("q").tag;
    client.run([reject(failed).with(Requeue), put("hour", "too"), commit()]);
}

/// Checks that the deadlines of [`set_deadlines`] have not come, and that short ones still do.
#[track_caller]
pub fn assert_nothing_is_early_or_stuck(broker: &Broker) {
    let (mut client, start) = (broker.client(), Instant::now());
    let repeat = || put("again", "m").message_id("id");
    client.run([tx_select(), put("short", "m"), later("soon", SHORT_MS), once("kept"), commit()]);
    eventually(1, || {
        client.run([repeat(), commit()]);
        client.ready("again")
    });
    let failed = client.fetch("again").tag;
    client.run([reject(failed).with(Requeue), commit()]);
    let (soon, retried) = (client.fetch("out"), client.fetch("again"));
    assert!(soon.text() == "soon" && start.elapsed() >= Duration::from_millis(SHORT_MS.into()));
    client.run([ack(soon.tag), ack(retried.tag), commit()]);
    client.await_ready("short", 0);
    assert_eq!(["hour", "out", "stream"].map(|name| client.ready(name)), [2, 0, 1]);
    assert_eq!(client.drain("q"), "");
    assert_eq!([peeked(broker, "q"), peeked(broker, "amq.delayed.later")], ["kept"; 2]);
}

fn start(config: &str, clock: &WallClock) -> Broker {
    let broker = Broker::wrapped(config, &clock.wrapper());
    set_deadlines(&broker, |name, arguments| queue(name).args(arguments));
    broker
}

#[test]
fn no_step_makes_a_deadline_early_or_stuck() {
    let clock = WallClock::new();
    let broker = start("", &clock);
    let mut holder = broker.client();
    holder.run([queue("held"), put("held", "m"), consume("held", "c").args(json!({"x-consumer-timeout": HOUR_MS}))]);
    for step in [DAY, 0, -DAY, 0] {
        clock.set(step);
        assert_nothing_is_early_or_stuck(&broker);
        holder.run([flow()]);
    }
    let mut slow = broker.client();
    slow.run([queue("slow"), put("slow", "m"), queue("unused").args(json!({"x-expires": 500}))]);
    slow.send(&consume("slow", "c").args(json!({"x-consumer-timeout": 500})));
    slow.reply().unwrap();
    clock.set(-DAY);
    assert!(slow.reply().unwrap_err().contains("timed out"));
    eventually(404, || broker.api("GET queues/%2F/unused", Value::Null).0);
}

#[test]
fn nor_does_a_step_before_a_stop_or_a_start_under_a_wrong_clock() {
    let clock = WallClock::new();
    let mut broker = start("", &clock);
    for (at_stop, at_start, crashes) in [(DAY, 0, true), (-DAY, 0, false), (0, DAY, true), (0, -DAY, false)] {
        clock.set(at_stop);
        assert_nothing_is_early_or_stuck(&broker);
        if crashes {
            broker.kill()
        } else {
            broker.terminate()
        }
        clock.set(at_start);
        broker.resume_wrapped(&clock.wrapper());
        assert_nothing_is_early_or_stuck(&broker);
    }
}

#[test]
fn after_a_reboot_the_wall_clock_tells_the_downtime() {
    let clock = WallClock::new();
    let mut broker = start("", &clock);
    let reboot = |broker: &mut Broker, at_start| {
        broker.terminate();
        broker.forget_boot();
        clock.set(at_start);
        broker.resume_wrapped(&clock.wrapper());
    };
    for (at_stop, at_start) in [(-DAY, 0), (0, -DAY)] {
        clock.set(at_stop);
        reboot(&mut broker, at_start);
        assert_nothing_is_early_or_stuck(&broker);
    }
    reboot(&mut broker, 2 * 3600);
    let mut client = broker.client();
    assert_eq!(client.fetch("out").text(), "kept");
    client.await_ready("hour", 0);
}

#[test]
fn downtime_counts_within_one_boot() {
    let clock = WallClock::new();
    let mut broker = Broker::wrapped("", &clock.wrapper());
    broker.client().run([queue("q"), tx_select(), put("q", "m").expiration("1000"), commit()]);
    broker.kill();
    clock.set(-DAY);
    std::thread::sleep(Duration::from_secs(1));
    broker.resume_wrapped(&clock.wrapper());
    assert_eq!(broker.client().drain("q"), "");
}

#[test]
fn times_that_users_see_and_give_follow_the_wall_clock_and_rates_do_not() {
    let clock = WallClock::new();
    let broker = start("", &clock);
    clock.set(DAY);
    let (mut client, before) = (broker.client(), unix_seconds() + DAY);
    client.run([queue("dying").args(dead_letters_to("out", json!({}))), put("dying", "m").expiration("0")]);
    let death = client.fetch("out").properties.headers().as_ref().unwrap().inner()["x-death"].clone();
    let died = death.as_array().unwrap().as_slice()[0].as_field_table().unwrap().inner()["time"].as_timestamp();
    let connections = broker.api("GET connections", Value::Null).1;
    let connected = connections.as_array().unwrap().iter().filter_map(|one| one["connected_at"].as_i64()).max();
    for time in [died.unwrap() as i64, connected.unwrap() / 1000] {
        assert!((before - 1..=unix_seconds() + DAY).contains(&time), "{time} is not near {before}");
    }
    read_stream_from(&broker, before - 600).expect("kept");

    let rate = || broker.api("GET queues/%2F/hour", Value::Null).1["message_stats"]["publish_details"]["rate"].take();
    eventually(true, || {
        clock.set(DAY);
        client.fill("hour", "m");
        clock.set(0);
        rate().as_f64() > Some(0.0)
    });
}

#[test]
fn mqtt_sessions_and_messages_keep_their_time() {
    let clock = WallClock::new();
    let mut broker = Broker::wrapped(MQTT, &clock.wrapper());
    let publish = |broker: &Broker, topic, seconds| {
        v5("p").to(broker).publish(message(topic, "m", 1).flagged(RETAIN).with(&long(0x02, seconds)))
    };
    v5("hour").resuming(3600).to(&broker).subscribed("t/#", 1).disconnect();
    publish(&broker, "t/hour", 3600);
    clock.set(DAY);
    v5("second").resuming(1).to(&broker).subscribed("t/#", 1).disconnect();
    publish(&broker, "t/second", 1);
    broker.kill();
    broker.resume_wrapped(&clock.wrapper());
    clock.set(0);
    broker.client().outlast(1100);
    eventually(false, || broker.ctl(&["list_queues", "-s"]).contains("second"));
    for mut subscriber in [v5("hour").resuming(3600).to(&broker), v5("late").to(&broker).subscribed("t/#", 1)] {
        assert_eq!(subscriber.receive().topic, "t/hour");
        subscriber.expect("");
    }
}

#[test]
fn a_backup_carries_deadlines_to_a_node_with_another_broker_clock() {
    for wrong_at_first in [DAY, -DAY] {
        let clock = WallClock::new();
        clock.set(wrong_at_first);
        let source = start(MQTT, &clock);
        clock.set(0);
        v5("p").to(&source).publish(message("t", "m", 1).flagged(RETAIN).with(&long(0x02, 3600)));
        let (file, target) = (source.data().with_file_name("backup"), Broker::with_config(MQTT));
        source.ctl(&["backup", file.to_str().unwrap()]);
        target.ctl(&["restore", file.to_str().unwrap()]);
        assert_nothing_is_early_or_stuck(&target);
        let retained = v5("s").to(&target).subscribed("t", 1).receive().properties;
        assert!(matches!(retained[..], [0x02, 0, 0, 13 | 14, _]), "{retained:?}");
    }
}

/// Its messages called `ahead` came while the wall clock was 60 years ahead. Its short waits are 500 ms.
#[test]
fn a_directory_of_0_1_0_with_stamps_in_the_future_comes_unstuck() {
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker/fixtures/data-0.1.0-clock-ahead.tar.gz");
    let mut broker = Broker::wrapped("", &["sh", "-c", r#"tar xzf "$0" && exec "$@""#, archive]);
    let mut client = broker.client();
    assert_eq!(["out", "retries"].map(|name| client.fetch(name).body), [b"ahead"; 2]);
    client.await_ready("ttl", 0);
    eventually(2, || {
        client.run([put("once", "again").message_id("id")]);
        client.ready("once")
    });
    broker.restart();
    let mut client = broker.client();
    client.run([purge("out"), put("ttl", "new"), later("new", 500)]);
    assert_eq!(client.fetch("out").text(), "new");
    client.await_ready("ttl", 0);
    let second = unix_seconds() + 1;
    eventually(true, || unix_seconds() >= second);
    client.fill("stream", "new");
    read_stream_from(&broker, second).expect("new");
}

/// A test cannot set the machine's clock, so it looks at what the kernel has been asked.
#[test]
fn the_kernel_is_to_report_each_step() {
    let broker = Broker::start();
    eventually(true, || {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fdinfo", broker.pid())).unwrap().flatten();
        let mut details = descriptors.filter_map(|descriptor| std::fs::read_to_string(descriptor.path()).ok());
        details.any(|details| details.contains("clockid: 0\n") && details.contains("settime flags: 03\n"))
    });
}
