//! Delayed messages that are due, and that a queue cannot take.

use super::*;
use crate::dead_letter::pending::figures;
use crate::metrics::assert_has;
use crate::sifting::peeked;

pub fn await_overdue(broker: &Broker, count: u64) {
    eventually(format!("{count} {count}"), || figures(broker, "amq.delayed.later", "messages messages_overdue"));
}

/// The exchange leads to `roomy`, and to `small`, which has these arguments and dead-letters to `refused`.
pub fn fan_out(client: &mut Client, arguments: Value) {
    client.run([delayed_exchange("later", "fanout"), queue("roomy"), queue("refused")]);
    client.run([queue("small").args(dead_letters_to("refused", arguments))]);
    client.run([bind("roomy", "later", ""), bind("small", "later", "")]);
}

/// Each is passed on before the next is published.
pub fn send_in_order(client: &mut Client, bodies: &str) {
    for body in bodies.split(' ') {
        client.run([later(body, 1).message_id(body)]);
        assert_eq!(client.fetch("roomy").text(), body);
    }
}

pub fn take(client: &mut Client, count: usize) -> String {
    let mut next = |_| {
        let message = client.fetch("small");
        assert_eq!(message.properties.headers().as_ref().unwrap().inner()["x-delay"].as_long_int(), Some(-1));
        client.run([ack(message.tag)]);
        message.text().to_owned()
    };
    Vec::from_iter((0..count).map(&mut next)).join(" ")
}

#[test]
fn a_full_queue_gets_its_messages_later_and_in_order_while_others_get_theirs_at_once() {
    for arguments in [
        json!({"x-max-length": 1, "x-overflow": "reject-publish"}),
        json!({"x-max-length-bytes": 1, "x-overflow": "reject-publish-dlx"}),
        json!({"x-max-length": 1, "x-overflow": "reject-publish", "x-queue-type": "quorum"}),
    ] {
        let broker = Broker::start();
        let mut client = broker.client();
        fan_out(&mut client, arguments);
        send_in_order(&mut client, "a b c d");
        await_overdue(&broker, 3);
        assert_eq!(take(&mut client, 4), "a b c d");
        await_overdue(&broker, 0);
        assert_eq!(["small", "roomy", "refused"].map(|name| client.ready(name)), [0; 3]);
        assert_eq!(figures(&broker, "small", "messages_dropped"), "0");
        let stats = &broker.http().get("exchanges/%2F/later")["message_stats"];
        assert_eq!([&stats["publish_in"], &stats["unroutable"]], [4, 0]);
    }
}

#[test]
fn they_outlast_a_crash_and_are_shown_deleted_and_purged() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    fan_out(&mut client, json!({"x-max-length": 1, "x-overflow": "reject-publish"}));
    send_in_order(&mut client, "a b c d e");
    // Its confirm comes after a sync of all the moves.
    client.run([confirm_select(), put("refused", "")]);
    client.confirms(1);
    broker.crash();
    await_overdue(&broker, 4);
    assert!(broker.try_ctl(&["doctor"]).stdout.contains("warning: Due, and waiting for a queue that is full"));
    broker.script("delete_messages amq.delayed.later --contains c");
    assert_eq!(peeked(&broker, "amq.delayed.later"), "b d e");
    let mut client = broker.client();
    assert_eq!(take(&mut client, 2), "a b");
    await_overdue(&broker, 1);
    assert_eq!(client.count(purge("amq.delayed.later")), 1);
    assert_eq!([client.drain("small"), client.drain("roomy").replace('*', "")], ["d", "a b c d e"]);
}

#[test]
fn one_that_can_never_fit_lets_smaller_ones_pass_and_still_waits() {
    let broker = Broker::start();
    let mut client = broker.client();
    fan_out(&mut client, json!({"x-max-length-bytes": 2, "x-overflow": "reject-publish"}));
    send_in_order(&mut client, "large a");
    assert_eq!(take(&mut client, 1), "a");
    broker.script("alter_queue small x-max-length-bytes=5");
    assert_eq!(take(&mut client, 1), "large");
}

#[test]
fn a_full_deduplication_window_makes_them_wait_too() {
    let broker = Broker::start();
    let mut client = broker.client();
    fan_out(&mut client, json!({"x-deduplication-window": HOUR, "x-deduplication-max-ids": 1}));
    send_in_order(&mut client, "a a b");
    await_overdue(&broker, 1);
    broker.script("alter_queue small x-deduplication-max-ids=2");
    assert_eq!(take(&mut client, 2), "a b");
}

#[test]
fn one_without_a_queue_goes_to_the_alternate_exchange_or_is_counted() {
    let broker = Broker::start();
    let mut client = broker.client();
    let arguments = json!({"x-delayed-type": "direct", "alternate-exchange": "amq.fanout"});
    client.run([exchange("later", "x-delayed-message").args(arguments), queue("rest"), bind("rest", "amq.fanout", "")]);
    client.run([later("alternate", 1)]);
    assert_eq!(client.fetch("rest").text(), "alternate");

    client.run([unbind("rest", "amq.fanout", ""), later("unroutable", 1)]);
    assert_has(&broker, "", "global_messages_unroutable_dropped_total{amqp} 1");
    let full = json!({"x-max-length": 1, "x-overflow": "reject-publish"});
    client.run([queue("full").args(full), put("full", "m"), bind("full", "later", "key"), later("orphan", 1)]);
    await_overdue(&broker, 1);
    client.run([publish("later", "other", "unroutable").headers(json!({"x-delay": 1})), delete("full")]);
    let expected = json!({"unroutable": 2, "queue_deleted": 1});
    eventually(expected, || broker.http().get("queues/%2F/amq.delayed.later")["messages_dropped_by_reason"].take());
    assert_eq!(broker.http().get("exchanges/%2F/later")["message_stats"]["unroutable"], 2);
    assert_eq!(broker.http().get("overview")["message_stats"]["drop_unroutable"], 2);
}

#[test]
fn a_large_body_is_logged_once_although_one_of_its_queues_is_full() {
    const MIB: usize = 1 << 20;
    let mut broker = Broker::start();
    let mut client = broker.client();
    fan_out(&mut client, json!({"x-max-length": 1, "x-overflow": "reject-publish"}));
    client.run((0..30).flat_map(|n| [queue(n.to_string()), bind(&n.to_string(), "later", "")]));
    let io = format!("/proc/{}/io", broker.pid().as_raw_nonzero());
    let written = || {
        let io = std::fs::read_to_string(&io).unwrap();
        io.lines().find_map(|line| line.strip_prefix("wchar: ")).unwrap().parse::<usize>().unwrap()
    };
    let (body, before) = ("x".repeat(2 * MIB), written());
    client.run([put("small", "first"), later(&body, 1)]);
    await_overdue(&broker, 1);
    // Its confirm comes after a sync of the move.
    client.run([confirm_select(), put("refused", "")]);
    client.confirms(1);
    assert!(written() - before < 30 * MIB, "{} MiB were written", (written() - before) / MIB);
    broker.crash();
    let mut client = broker.client();
    assert_eq!(client.fetch("small").text(), "first");
    assert!(["small", "roomy", "29"].iter().all(|name| client.fetch(name).text() == body));
}
