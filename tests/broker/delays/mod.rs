//! Exchanges of the type `x-delayed-message`.

pub mod overdue;

use std::time::{Duration, Instant};

use crate::support::*;

const HOUR: u64 = 3_600_000;

pub fn delayed_exchange(name: &str, kind: &str) -> Request {
    exchange(name, "x-delayed-message").args(json!({"x-delayed-type": kind}))
}

pub fn later(body: &str, delay: impl Into<Value>) -> Request {
    publish("later", "key", body).headers(json!({"x-delay": delay.into()}))
}

fn set_up(broker: &Broker) -> Client {
    let mut client = broker.client();
    client.run([delayed_exchange("later", "topic"), queue("q"), bind("q", "later", "#"), confirm_select()]);
    client
}

fn waiting(broker: &Broker) -> Value {
    broker.api("GET exchanges/%2F/later", Value::Null).1["messages_delayed"].take()
}

#[test]
fn no_message_is_early_and_each_tells_of_its_delay() {
    let broker = Broker::start();
    let mut client = set_up(&broker);
    client.run([consume("q", "c").with(NoAck)]);
    let (mut publisher, start) = (broker.client(), Instant::now());
    // Those over a second take two lanes in turn.
    let delays = [1234, 1, 600, 17, 299];
    publisher.run(delays.map(|delay| later(&delay.to_string(), delay)));
    for _ in delays {
        let delivery = client.receive(1).remove(0);
        let delay: i32 = delivery.text().parse().unwrap();
        assert!(start.elapsed() >= Duration::from_millis(delay as u64), "{delay} came after {:?}", start.elapsed());
        let told = &delivery.properties.headers().as_ref().unwrap().inner()["x-delay"];
        assert_eq!((told.as_long_int(), &*delivery.exchange), (Some(-delay), "later"));
    }
}

#[test]
fn only_a_positive_number_delays_and_routing_waits_until_it_is_due() {
    let broker = Broker::start();
    let mut client = set_up(&broker);
    client.run([later("zero", 0), later("spent", -5), later("word", "soon"), publish("later", "key", "none")]);
    client.run([later("text", HOUR.to_string()), later("float", 3.6e6), later("far", i64::MAX)]);
    assert_eq!((client.drain("q"), waiting(&broker)), ("zero spent word none".into(), json!(3)));
    assert_eq!(crate::sifting::peeked(&broker, "amq.delayed.later"), "text float far");
    client.run([purge("amq.delayed.later"), unbind("q", "later", "#"), later("bound late", 1500).with(Mandatory)]);
    client.run([bind("q", "later", "key")]);
    assert_eq!(client.fetch("q").text(), "bound late");
    assert!(client.returns.is_empty());
}

#[test]
fn delayed_messages_outlast_a_crash_and_are_counted_peeked_at_and_deleted() {
    let mut broker = Broker::start();
    let mut client = set_up(&broker);
    let start = Instant::now();
    client.run([later("soon", 1200), later("keep", HOUR), later("cancel", 2 * HOUR)]);
    assert_eq!(client.confirms(3), [true; 3]);
    broker.crash();
    let mut client = broker.client();
    assert_eq!(client.fetch("q").text(), "soon");
    assert!(start.elapsed() >= Duration::from_millis(1200));
    assert_eq!(waiting(&broker), 2);
    assert!(broker.script("delete_messages amq.delayed.later --contains cancel").starts_with("Deleted 1 message "));
    broker.crash();
    let peeked = broker.try_ctl(&["peek", "amq.delayed.later", "--formatter", "json"]).json();
    assert_eq!((peeked.as_array().unwrap().len(), &peeked[0]["payload"]), (1, &json!("keep")));
    let [arrived, due] = ["arrived_at", "due_at"].map(|field| peeked[0][field].as_str().unwrap());
    let [arrived, due] = [arrived, due].map(|time| humantime::parse_rfc3339(time).unwrap());
    assert_eq!(due.duration_since(arrived).unwrap().as_secs(), 3600);
}

#[test]
fn the_queue_comes_and_goes_with_its_exchange_and_no_policy_drops_its_messages() {
    let broker = Broker::start();
    broker.script(r#"set_policy tight .* {"max-length":0,"message-ttl":0}"#);
    let mut client = set_up(&broker);
    client.run([later("m", HOUR)]);
    assert_eq!(waiting(&broker), 1);
    let exported = broker.try_ctl(&["export_definitions", "-"]).json();
    assert_eq!(exported["queues"].as_array().unwrap().len(), 1);
    let other = Broker::start();
    assert_eq!(other.api("POST definitions", exported).0 / 100, 2);
    other.client().run([later("imported", 1)]);
    client.run([delete_exchange("later")]);
    assert!(!client.exists(queue("amq.delayed.later")));
    assert!(other.client().exists(queue("amq.delayed.later")));
}

#[test]
fn a_wrong_declaration_or_use_is_refused() {
    let broker = Broker::start();
    set_up(&broker);
    let internal = "channel 403 ACCESS_REFUSED - queue 'amq.delayed.later' in vhost '/' holds the delayed messages";
    let untyped = "channel 406 PRECONDITION_FAILED - invalid arg 'x-delayed-type'";
    broker.assert_refuses([
        (vec![exchange("x", "x-delayed-message")], untyped),
        (vec![delayed_exchange("x", "x-delayed-message")], untyped),
        (
            vec![delayed_exchange("later", "direct")],
            "channel 406 PRECONDITION_FAILED - inequivalent arg 'x-delayed-type'",
        ),
        (vec![delayed_exchange(&"x".repeat(244), "direct")], "channel 406 PRECONDITION_FAILED - the name of a delayed"),
        (vec![get("amq.delayed.later")], internal),
        (vec![consume("amq.delayed.later", "c")], internal),
        (vec![delete("amq.delayed.later")], internal),
        (vec![bind("amq.delayed.later", "amq.direct", "k")], internal),
    ]);
    let mut client = broker.client();
    client.run([put("amq.delayed.later", "smuggled").with(Mandatory)]);
    client.read_until(|client| client.returns.len() == 1);
}
