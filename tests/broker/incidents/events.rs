//! The event log.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::*;

#[test]
fn a_creation_that_was_answered_is_in_the_log_after_a_crash() {
    let mut broker = Broker::start();
    broker.client().run([queue("declared")]);
    broker.crash();
    broker.http().ok("PUT queues/%2F/put", json!({"durable": true}));
    broker.crash();
    broker.http().ok("POST definitions", json!({"queues": [{"vhost": "/", "name": "imported", "durable": true}]}));
    broker.crash();
    for name in ["declared", "put", "imported"] {
        assert_eq!(events(&broker.http(), &format!("name={name}")), [format!("queue.created {name}")]);
    }
}

#[test]
fn who_did_what_to_how_many_messages_outlasts_a_crash() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q"), queue("to"), bind("q", "amq.direct", "k")]);
    client.fill("q", "a b c d e f");
    broker.script("delete_messages q --contains a\nredrive q --to to --limit 2\nredrive q --to to --dry-run");
    client.run([purge("q"), put("q", "g"), put("q", "h"), get("q")]);
    broker.http().ok("DELETE queues/%2F/q", Value::Null);
    broker.crash();

    let expected = [
        "queue.created q",
        "binding.created q",
        "queue.messages.deleted q x1",
        "queue.redriven q x2",
        "queue.purged q x3",
        "queue.deleted q x2",
        "binding.deleted q",
    ];
    assert_eq!(events(&broker.http(), "name=q"), expected);
    for (kind, user, protocol) in [
        ("purged", json!("guest"), "AMQP 0-9-1"),
        ("deleted", json!("guest"), "HTTP"),
        ("redriven", Value::Null, "leveretctl"),
    ] {
        let event = last_event(&broker, &format!("kind=queue.{kind}"));
        assert_eq!((&event["user"], &event["protocol"]), (&user, &json!(protocol)), "{event}");
        assert_eq!(event["address"].as_str().is_some_and(|address| address.starts_with("127.0.0.1:")), !user.is_null());
    }
    assert_eq!(last_event(&broker, "kind=node")["reason"], "after an unclean stop");
    broker.restart();
    assert_eq!(last_event(&broker, "kind=node")["details"]["unclean"], false);
    assert_eq!(events(&broker.http(), "name=q"), expected);
}

#[test]
fn what_the_broker_does_by_itself_has_its_cause() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("idle").args(json!({"x-expires": 500})), put("idle", "m"), queue("auto").with(AutoDelete)]);
    client.run([consume("auto", "c"), cancel("c"), queue("own").with(Exclusive), put("own", "m"), get("own")]);
    assert!(broker.login("guest", "hunter2", "/").is_err());
    broker.script("set_disk_free_limit 1PiB\nset_disk_free_limit 1MiB\nclose_all_connections maintenance");
    for (query, field, text) in [
        ("kind=queue.deleted&name=idle", "reason", "x-expires"),
        ("kind=queue.deleted&name=auto", "reason", "last consumer"),
        ("kind=queue.deleted&name=own", "reason", "connection has closed"),
        ("kind=connection.closed", "reason", "maintenance"),
        ("kind=user.authentication.failure", "address", "127.0.0.1:"),
    ] {
        eventually(true, || last_event(&broker, query)[field].as_str().is_some_and(|found| found.contains(text)));
    }
    assert_eq!(last_event(&broker, "name=idle")["messages"], 1);
    assert_eq!(last_event(&broker, "kind=connection")["messages"], 1);
    assert_eq!(events(&broker.http(), "kind=alarm"), ["alarm.set disk", "alarm.cleared disk"]);

    drop(broker.client());
    eventually(json!("the client hung up"), || last_event(&broker, "kind=connection")["reason"].clone());
    run_and_close(broker.client(), [flow()]);
    eventually(json!("the client has closed it"), || last_event(&broker, "kind=connection")["reason"].clone());
    broker.ctl(&["set_parameter", "federation-upstream", "up", r#"{"uri": "amqp://u:hunter2@h"}"#]);
    broker.script("add_user ann hunter2\nchange_password ann hunter2b");
    assert_eq!(events(&broker.http(), "name=ann"), ["user.created ann", "user.password.changed ann"]);
    assert!(!broker.script("events").contains("hunter2"));
}

#[test]
fn a_storm_pushes_out_no_deletion_and_the_log_keeps_its_bounds() {
    let mut broker = Broker::with_config("events.max_size = '1MiB'");
    broker.client().run([queue("orders"), delete("orders")]);
    for _ in 0..30 {
        broker.client().run((0..100).map(|number| queue(format!("{number:0200}")).with(Exclusive).without(Durable)));
    }
    (0..800).for_each(|_| drop(broker.client()));
    assert_eq!(events(&broker.http(), "name=orders"), ["queue.created orders", "queue.deleted orders"]);
    let kept = events(&broker.http(), "kind=connection&limit=10000").len();
    assert!((100..800).contains(&kept), "{kept}");
    let size = |broker: &Broker| -> u64 {
        std::fs::read_dir(broker.data().join("events"))
            .unwrap()
            .flatten()
            .flat_map(|file| file.metadata())
            .map(|file| file.len())
            .sum()
    };
    assert!(size(&broker) < 400_000);

    broker.edit_config(|config| config.replace("events.max_size = '1MiB'", "events.max_age = '1ms'"));
    broker.restart();
    assert!(events(&broker.http(), "name=orders").is_empty() && size(&broker) < 1000);
}

#[test]
fn users_see_only_the_events_of_their_vhosts() {
    let broker = Broker::start();
    broker
        .script("add_vhost shop\nadd_user ann pw\nset_user_tags ann management\nset_permissions -p shop ann .* .* .*");
    broker.script("set_permissions -p shop guest .* .* .*");
    broker.client().run([queue("secret")]);
    run_and_close(broker.client_in("shop"), [queue("orders")]);
    run_and_close(broker.login("ann", "pw", "shop").unwrap(), [flow()]);
    assert!(broker.login("guest", "wrong", "/").is_err());
    let ann = broker.http().login("ann", "pw");
    let kinds =
        || Vec::from_iter(events(&ann, "").iter().map(|line| line.split(" 127").next().unwrap().to_owned())).join(", ");
    eventually("vhost.created shop, queue.created orders, connection.closed".into(), kinds);
    assert!(events(&ann, "vhost=%2F").is_empty());
    assert_eq!(events(&broker.http(), "user=guest&vhost=shop&kind=queue"), ["queue.created orders"]);
}

#[test]
fn the_command_prints_a_line_for_each_and_follows() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("a\" user=\"root\u{1b}[2J"), queue("b")]);
    let printed = broker.script("events --since 1m --kind queue --user guest --vhost /");
    assert_eq!(printed.lines().count(), 2);
    assert!(
        printed
            .contains(r#" queue.created name="a\" user=\"root\u001b[2J" vhost="/" user="guest" address="127.0.0.1:"#),
        "{printed}"
    );
    assert_eq!(broker.script("events --until 2020-01-01T00:00:00Z"), "");
    broker.assert_ctl_fails(&[
        ("events --since yesterday", 64, "--since"),
        ("events --since 1m --until 2m", 69, "until"),
    ]);
    for query in ["since=soon", "limit=0", "sinse=1m"] {
        let reply = broker.http().send(&format!("GET /api/events?{query}"), "");
        assert!(reply.status == 400 && reply.text.contains(&query[..5]), "{reply:?}");
    }

    let home = tempfile::tempdir().unwrap();
    let mut command = leveretctl(home.path());
    command.arg("--data-dir").arg(broker.data()).args(["events", "--follow", "--kind", "queue", "--limit", "1"]);
    let mut follower = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    for (expected, next) in
        [("created name=\"b\"", purge("b")), ("purged name=\"b\"", delete("b")), ("deleted name=\"b\"", flow())]
    {
        let line = lines.next().unwrap().unwrap();
        assert!(line.contains(expected), "{line}");
        client.run([next]);
    }
    follower.kill().unwrap();
    follower.wait().unwrap();
}

#[test]
fn a_cluster_tells_each_event_once_and_a_deletion_outlasts_its_node() {
    let mut cluster = Cluster::start(3);
    let mut client = cluster[0].client();
    client.run([quorum("q", json!({})), queue("home"), queue("auto").with(AutoDelete), confirm_select()]);
    client.fill("q", "a b c");
    client.confirms(3);
    client.run([consume("auto", "c"), cancel("c")]);
    let mut other = cluster[1].client();
    other.run([purge("q"), confirm_select(), put("q", "d")]);
    other.confirms(1);
    other.run([delete("home").with(IfEmpty)]);
    cluster[2].http().ok("DELETE queues/%2F/q", Value::Null);
    for node in 0..3 {
        assert_eq!(
            events(&cluster[node].http(), "name=q"),
            ["queue.created q", "queue.purged q x3", "queue.deleted q x1"]
        );
    }
    assert_eq!(last_event(&cluster[2], "name=home")["protocol"], "AMQP 0-9-1");
    assert_eq!(last_event(&cluster[2], "name=auto")["reason"], "its last consumer has gone");
    assert!(events(&cluster[1].http(), "kind=leader").contains(&"leader.elected definitions".into()));

    cluster[2].kill();
    eventually(json!(["n2"]), || cluster[1].http().get("events")["unreachable"].clone());
    let deletion = last_event(&cluster[1], "name=q");
    assert_eq!([&deletion["kind"], &deletion["node"], &deletion["user"]], ["queue.deleted", "n2", "guest"]);
    eventually(true, || events(&cluster[1].http(), "kind=node").contains(&"node.unreachable n2".into()));
}
