//! Permissions, limits, alarms and an operator's commands.

use leveret::message::amqp10::{Properties, Value as Typed};

use super::raw::*;
use super::*;

#[test]
fn a_missing_permission_ends_the_session() {
    let broker = Broker::start();
    broker.script("add_user u p\nset_permissions u ^own ^own|amq.topic ^own");
    broker.script("set_topic_permissions u amq.topic ^own ^own");
    broker.client().run([queue("q"), queue("own"), exchange("own", "fanout"), bind("own", "own", "")]);
    let mut raw = Raw::opened(&broker, b"\0u\0p", Open::default());
    let restart = |raw: &mut Raw| {
        raw.send(Performative::End(End::default()));
        raw.begin();
        raw.expect("begin");
    };
    raw = raw.begun();
    for attach in
        [receiver(0, "/queues/q"), sender(0, "/queues/q"), sender(0, "/exchanges/amq.direct"), receiver(0, "new")]
    {
        assert_eq!(raw.refusal(attach), "end unauthorized-access", "{attach:?}");
        restart(&mut raw);
    }
    raw.attach(sender(0, "/exchanges/amq.topic/other"));
    raw.publish(0, &message("m"));
    raw.expect("end unauthorized-access");
    restart(&mut raw);

    raw.attach(sender(0, "/exchanges/own"));
    raw.publish(0, &message_with(Properties { user_id: Typed::Binary(b"guest"), ..Properties::default() }, "m"));
    raw.expect("detach 0 unauthorized-access");
    raw.attach(sender(1, "/exchanges/own"));
    assert_eq!(raw.store(1, "allowed"), ["accepted"]);
    broker.script("set_permissions u ^$ ^$ ^$");
    raw.publish(1, &message("m"));
    raw.expect("end unauthorized-access");
    assert_eq!(broker.client().drain("own"), "allowed");
}

#[test]
fn the_limits_on_sessions_consumers_and_queues_hold() {
    let broker = Broker::with_config("amqp.consumer_max_per_channel = 1");
    broker.script("set_user_limits guest {\"max-channels\":1}\nset_vhost_limits {\"max-queues\":1}");
    let mut raw = Raw::connect(&broker);
    raw.attach(receiver(0, "first"));
    assert_eq!(raw.refusal(receiver(1, "first")), "detach 1 resource-limit-exceeded");
    assert_eq!(raw.refusal(sender(2, "second")), "detach 2 resource-limit-exceeded");
    raw.channel = 1;
    raw.begin();
    raw.expect("begin, end resource-limit-exceeded");
}

#[test]
fn an_alarm_holds_messages_back_while_the_same_session_consumes() {
    let broker = Broker::start();
    broker.client().run([queue("q"), queue("work"), put("work", "a"), put("work", "b")]);
    let mut raw = Raw::connect(&broker);
    raw.attach(sender(0, "/queues/q"));
    broker.script("set_vm_memory_high_watermark 0.0");
    eventually(true, || broker.log().contains("publishers are blocked"));
    raw.publish(0, &message("first"));
    raw.expect("window shut");
    let transfer = Transfer { settled: true, ..raw.delivery(0) };
    raw.transfer(transfer, &message("second"));
    raw.attach(receiver(1, "/queues/work"));
    raw.credit(1, (0, 1), "");
    raw.expect("0:a");
    raw.settle(0, 0, State::Accepted);
    raw.credit(1, (1, 1), "");
    raw.expect("1:b");
    assert_eq!((broker.client().ready("q"), broker.script("list_connections -s state").contains("blocked")), (0, true));

    // The client will not send a settled message again, so its detach waits.
    raw.detach(0);
    broker.script("set_vm_memory_high_watermark 0.9");
    let mut replies = [raw.next(), raw.next(), raw.next()];
    replies.sort();
    assert_eq!(replies, ["accepted 0", "detach 0", "window open"]);
    assert_eq!(broker.client().drain("q"), "first second");
}

#[test]
fn links_are_counted_and_traced_and_closed_as_channels_are() {
    let mut broker = Broker::start();
    broker.client().run([queue("q"), queue("trace"), bind("trace", "amq.rabbitmq.trace", "#")]);
    broker.script("trace_on");
    let mut raw = Raw::connect(&broker);
    raw.attach(sender(0, "/queues/q"));
    raw.store(0, "a b");
    raw.attach(receiver(1, "/queues/q"));
    raw.credit(1, (0, 2), "");
    raw.expect("0:a, 1:b");
    raw.settle(0, 0, State::Accepted);
    let counted = || {
        let stats = &broker.api("GET overview", Value::Null).1["message_stats"];
        ["publish", "confirm", "deliver", "ack"].map(|name| stats[name].as_u64())
    };
    eventually([2, 2, 2, 1].map(Some), counted);
    broker.script("trace_off");
    assert_eq!(broker.client().drain("trace"), "a b a b");

    broker.script("close_all_connections enough");
    raw.expect("close forced");
    assert_eq!(broker.client().drain("q"), "b*");
    let mut raw = Raw::connect(&broker);
    broker.terminate();
    raw.expect("close forced, EOF");
}

#[test]
fn sessions_and_links_are_listed_to_those_who_may_see_the_connection() {
    let broker = Broker::start();
    broker.script("add_user other p\nset_user_tags other management");
    let mut plain = broker.client();
    plain.run([queue("q")]);
    let mut raw = Raw::connect(&broker);
    raw.attach(sender(0, "/queues/q"));
    raw.store(0, "a b");
    raw.attach(receiver(1, "/queues/q"));
    raw.credit(1, (0, 5), "");
    raw.expect("0:a, 1:b");

    let connections = broker.api("GET connections", Value::Null).1;
    let sessions_of = |protocol: &str| {
        let found = connections.as_array().unwrap().iter().find(|one| one["protocol"] == protocol).unwrap();
        assert_eq!(found["container_id"].is_string(), protocol == "AMQP 1-0");
        format!("GET connections/{}/sessions", found["name"].as_str().unwrap().replace(' ', "%20").replace('>', "%3E"))
    };
    let (request, pointers) = (
        sessions_of("AMQP 1-0"),
        [
            "/0/channel_number",
            "/0/outgoing_unsettled_deliveries",
            "/0/incoming_links/0/target_address",
            "/0/incoming_links/0/delivery_count",
            "/0/outgoing_links/0/queue_name",
            "/0/outgoing_links/0/credit",
        ],
    );
    let shown = || {
        let sessions = broker.api(&request, Value::Null).1;
        json!(pointers.map(|pointer| sessions.pointer(pointer)))
    };
    eventually(json!([0, 2, "/queues/q", 2, "q", 3]), shown);
    raw.detach(1);
    eventually(json!([0, 0, "/queues/q", 2, null, null]), shown);
    assert_eq!(broker.http().login("other", "p").status(&request, Value::Null), 401);
    assert_eq!(broker.api(&sessions_of("AMQP 0-9-1"), Value::Null).0, 400);
}
