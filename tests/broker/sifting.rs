//! `peek`, `redrive` and `delete_messages`.

use crate::support::*;

pub fn peeked(broker: &Broker, arguments: &str) -> String {
    let command = Vec::from_iter(["peek", "--formatter", "json"].into_iter().chain(arguments.split(' ')));
    let messages = broker.try_ctl(&command).json();
    Vec::from_iter(messages.as_array().unwrap().iter().map(|one| one["payload"].as_str().unwrap())).join(" ")
}

/// The queue `dead` gets a1 and a2 from `a`, and b1 from `b` between them.
fn with_dead_letters(broker: &Broker) -> Client {
    let mut client = broker.client();
    client.run([queue("dead")]);
    for name in ["a", "b"] {
        client.run([queue(name).args(dead_letters_to("dead", json!({}))), bind(name, "amq.direct", name)]);
    }
    for (count, body) in (1..).zip(["a1", "b1", "a2"]) {
        let name = &body[..1];
        client.run([publish("amq.direct", name, body).headers(json!({"try": count})), get(name), reject(count.into())]);
        client.await_ready("dead", count);
    }
    client
}

#[test]
fn a_peek_shows_the_order_of_delivery_and_changes_nothing() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q").args(json!({"x-max-priority": 2, "x-delivery-limit": 1})), put("q", "held"), get("q")]);
    client.run([put("q", "one"), put("q", "two").transient().headers(json!({"n": 2, "ok": true})), put("q", "three")]);
    client.run([put("q", "urgent").priority(2).headers(json!({"n": "2"}))]);
    for (arguments, expected) in [
        ("q", "urgent one two three"),
        ("q --limit 2", "urgent one"),
        ("q --header n=2", "urgent two"),
        ("q --header n=2 --header ok=true", "two"),
        ("q --contains e --limit 2", "urgent one"),
        ("q --contains absent", ""),
    ] {
        assert_eq!(peeked(&broker, arguments), expected, "{arguments}");
    }
    let left = client.fetch_all("q");
    assert_eq!((summary(&left), left[1].headers()), ("urgent one two three".into(), Value::Null));
    client.run([queue("s").args(json!({"x-queue-type": "stream"})), put("s", "\x1b[2J\n")]);
    let shown = broker.script("peek s");
    assert!(shown.contains("1. exchange '', key 's', 5 bytes, arrived 20") && !shown.contains('\x1b'), "{shown}");
}

#[test]
fn dead_letters_go_back_where_they_died_and_stay_there_after_a_crash() {
    let mut broker = Broker::start();
    with_dead_letters(&broker);
    assert_eq!(broker.script("redrive dead --dry-run"), "Would move 2 messages to 'a'\nWould move 1 message to 'b'\n");
    assert_eq!(broker.script("redrive dead --header try=3 --to b"), "Moved 1 message to 'b'\n");
    assert_eq!(broker.script("redrive dead"), "Moved 1 message to 'a'\nMoved 1 message to 'b'\n");
    broker.crash();
    let mut client = broker.client();
    let back = client.fetch("a");
    assert_eq!((&*back.exchange, &*back.key, &back.headers()["x-death"][0]["count"]), ("amq.direct", "a", &json!(1)));
    assert_eq!(["a", "b", "dead"].map(|name| client.drain(name)), ["", "a2* b1*", ""]);
}

#[test]
fn what_cannot_be_redriven_stays_in_its_place_with_the_reason() {
    let broker = Broker::start();
    let mut client = with_dead_letters(&broker);
    client.run([delete("b"), put("dead", "stray"), queue("s").args(json!({"x-queue-type": "stream"}))]);
    broker.script("alter_queue a x-max-length=1");
    let ended = broker.try_ctl(&["redrive", "dead"]);
    for reason in
        ["1 message: no queue 'b'", "1 message: no x-death header", "1 message: queue 'a' in vhost '/' is full"]
    {
        ended.assert_fails(69, reason);
    }
    broker.assert_ctl_fails(&[
        ("redrive dead --to absent", 65, "no queue 'absent'"),
        ("redrive s", 69, "not supported by stream"),
        ("delete_messages s", 69, "not supported by stream"),
        ("peek dead --header n=1 --header n=2", 64, "given twice"),
    ]);
    for body in [json!({"header": {}}), json!({"cursor": "x"}), json!({"headers": {"n": []}}), json!({"limit": -1})] {
        assert_eq!(broker.api("POST queues/%2F/dead/delete-messages", body).0, 400);
    }
    assert_eq!(["a", "dead"].map(|name| client.drain(name)), ["a1", "b1 a2 stray"]);
}

#[test]
fn only_the_chosen_are_deleted() {
    let mut broker = Broker::start();
    with_dead_letters(&broker);
    let dry_run = broker.script("delete_messages dead --contains a --dry-run");
    assert_eq!(dry_run, "Would delete 2 messages of the 3 looked at\n");
    broker.script("delete_messages dead --header x-first-death-queue=b\n delete_messages dead --limit 1");
    broker.crash();
    assert_eq!(broker.client().drain("dead"), "a2*");
}

#[test]
fn each_needs_the_right_to_read_and_a_redrive_to_write_its_target() {
    let broker = Broker::start();
    with_dead_letters(&broker);
    broker.script("add_user clerk stamp\n set_user_tags clerk management\n set_permissions clerk ^$ ^a$ ^dead$");
    let clerk = broker.http().login("clerk", "stamp");
    for route in ["peek", "redrive", "delete-messages"] {
        assert_eq!(clerk.status(&format!("POST /api/queues/%2F/a/{route}"), json!({})), 401);
    }
    assert_eq!(clerk.status("POST /api/queues/%2F/dead/redrive", json!({"to": "b"})), 401);
    assert_eq!(clerk.status("PATCH /api/queues/%2F/dead", json!({"arguments": {"x-max-length": 0}})), 401);
    broker.script("set_permissions clerk ^b$ ^a$ ^dead$");
    let theft = json!({"arguments": {"x-dead-letter-routing-key": "a", "x-max-length": 0}});
    assert_eq!(clerk.status("PATCH /api/queues/%2F/b", theft), 401);
    assert_eq!(clerk.ok("POST /api/queues/%2F/dead/redrive", json!({}))["moved"], json!({"a": 2}));
    assert_eq!(peeked(&broker, "dead"), "b1");
}

#[test]
fn a_long_backlog_is_redriven_whole_and_in_order_although_the_broker_is_killed() {
    const COUNT: usize = 20_000;
    let mut broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("dead"), queue("q"), confirm_select()]);
    client.run((0..COUNT).map(|number| put("dead", format!("{number:01000}"))));
    client.confirms(COUNT);
    let http = broker.http();
    let _unanswered = http.open(&http.request("POST /api/queues/%2F/dead/redrive", r#"{"to": "q"}"#));
    eventually(true, || client.ready("q") > 0);
    broker.crash();
    broker.script("redrive dead --to q");
    let mut client = broker.client();
    assert_eq!((client.ready("dead"), client.ready("q")), (0, COUNT as u32));
    client.run([consume("q", "c").with(NoAck)]);
    assert!(client.receive(COUNT).iter().map(|one| one.text().parse::<usize>().unwrap()).eq(0..COUNT));
}

#[test]
fn a_selection_holds_only_what_was_counted_or_peeked_at() {
    let broker = Broker::start();
    let (http, mut client) = (broker.http(), broker.client());
    let post = |route: &str, body| http.ok(&format!("POST queues/%2F/q/{route}"), body);
    let delete_from = |selection: &Value| post("delete-messages", json!({"cursor": selection}))["deleted"].clone();
    client.run([queue("q")]);
    client.fill("q", "a b c d");
    let two = post("delete-messages", json!({"limit": 2, "dry_run": true}))["selection"].clone();
    let all = post("delete-messages", json!({"dry_run": true}))["selection"].clone();
    let last = post("peek", json!({}))["messages"][3]["selection"].clone();
    client.run([get("q").with(NoAck), put("q", "e")]);
    assert_eq!((delete_from(&two), peeked(&broker, "q")), (json!(1), "c d e".into()));
    assert_eq!((delete_from(&last), peeked(&broker, "q")), (json!(1), "c e".into()));
    assert_eq!((delete_from(&all), peeked(&broker, "q")), (json!(1), "e".into()));
    client.run([delete("q"), queue("q"), put("q", "new")]);
    assert_eq!((delete_from(&all), peeked(&broker, "q")), (json!(0), "new".into()));
}

#[test]
fn a_dry_run_counts_only_what_its_target_has_room_for() {
    let cluster = Cluster::start(2);
    let (http, mut client) = (cluster[0].http(), cluster[0].client());
    client.run([queue("q")]);
    client.fill("q", "aa bb cc");
    for (name, limit, room) in
        [("short", json!({"x-max-length": 3}), 2), ("small", json!({"x-max-length-bytes": 4}), 1)]
    {
        cluster[1].client().run([queue(name).args(limit), put(name, "m")]);
        let counted = http.ok("POST queues/%2F/q/redrive", json!({"to": name, "dry_run": true}));
        let full = format!("queue '{name}' in vhost '/' is full or out of reach");
        assert_eq!((&counted["moved"][name], &counted["left"][&full]), (&json!(room), &json!(3 - room)), "{counted}");
    }
}
