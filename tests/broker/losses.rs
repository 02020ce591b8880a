//! `alter_queue` and the commands about policies say how many messages a new limit drops.

use crate::dead_letter::pending::{assert_stuck, figures, with_stuck_letters};
use crate::support::*;

fn ten(broker: &Broker, declaration: Request, name: &str) -> Client {
    let mut client = broker.client();
    client.run([confirm_select(), declaration]);
    client.run((0..10).map(|nth| put(name, "x".repeat(nth + 1)).priority(nth as u8 % 2)));
    assert_eq!(client.confirms(10), [true; 10]);
    client
}

fn report(broker: &Broker, command: &str) -> Value {
    serde_json::from_str(&broker.script(&format!("{command} --formatter json"))).unwrap()
}

#[test]
fn the_count_is_what_the_queue_then_drops_and_a_dry_run_changes_nothing() {
    let broker = Broker::start();
    for (nth, (arguments, change, dropped)) in [
        (json!({}), "x-max-length=3", 7),
        (json!({}), "x-max-length=30", 0),
        (json!({}), "x-max-length-bytes=20", 8),
        (json!({}), "x-max-length-bytes=40 x-max-length=6", 5),
        (json!({"x-max-priority": 1}), "x-max-length-bytes=25", 5),
        (json!({"x-max-priority": 1}), "x-message-ttl=1", 10),
        (json!({}), "x-message-ttl=600000 x-max-length=4", 6),
        (json!({}), "x-max-length=3 x-overflow=reject-publish", 0),
        (json!({"x-queue-type": "quorum"}), "x-max-length=0", 10),
        (json!({"x-queue-type": "stream"}), "x-max-length-bytes=27", 7),
    ]
    .into_iter()
    .enumerate()
    {
        let name = &format!("q{nth}");
        let mut client = ten(&broker, queue(name).args(arguments), name);
        client.outlast(2);
        let before = broker.script("export_definitions -");
        let forecast = report(&broker, &format!("alter_queue {name} {change} --dry-run"));
        assert_eq!((&forecast["dropped"], &forecast["complete"]), (&json!(dropped), &json!(true)), "{change}");
        assert_eq!((client.ready(name), broker.script("export_definitions -")), (10, before), "{change}");
        let outcome = report(&broker, &format!("alter_queue {name} {change}"));
        assert_eq!(outcome, if dropped == 0 { json!({"result": "ok"}) } else { forecast }, "{change}");
        assert_eq!(client.ready(name), 10 - dropped, "{change}");
    }
}

#[test]
fn times_count_from_each_messages_arrival_and_the_queues_last_use() {
    let broker = Broker::start();
    let mut client = ten(&broker, queue("q"), "q");
    ten(&broker, queue("s").args(json!({"x-queue-type": "stream"})), "s");
    ten(&broker, queue("idle"), "idle");
    client.fetch("q");
    client.outlast(1100);
    // The unacknowledged one stays.
    assert_eq!(report(&broker, "alter_queue q x-message-ttl=1000 --dry-run")["queues"][0]["expired"], 9);
    assert_eq!(report(&broker, "alter_queue s x-max-age=1s")["dropped"], 10);
    assert_eq!(client.ready("s"), 0);
    let later = broker.script("alter_queue idle x-expires=600000 --dry-run");
    assert!(later.contains("s unless used, with all its messages (10)") && later.ends_with("dropped: 0\n"), "{later}");
    // It has been idle for longer, but a new expiry counts from when it is set.
    let set = std::time::Instant::now();
    assert_eq!(report(&broker, "alter_queue idle x-expires=1000")["queues"][0]["deleted_in"], 1000);
    eventually(404, || broker.api("GET queues/%2F/idle", Value::Null).0);
    assert!(set.elapsed().as_millis() >= 999);
}

#[test]
fn pending_dead_letters_count_only_if_they_would_be_given_up() {
    let broker = Broker::start();
    let _client = with_stuck_letters(&broker);
    assert_stuck(&broker);
    for (change, dropped) in [
        ("x-message-ttl=0", 1),
        ("x-overflow=drop-head x-max-length-bytes=1", 0),
        ("x-dead-letter-strategy=at-most-once", 3),
        ("x-overflow=drop-head x-max-length-bytes=6 --unset x-dead-letter-strategy --unset x-dead-letter-exchange", 2),
    ] {
        assert_eq!(report(&broker, &format!("alter_queue q {change} --dry-run"))["dropped"], dropped, "{change}");
    }
    let printed = broker.script("alter_queue q x-dead-letter-strategy=at-most-once");
    assert!(printed.ends_with("3 dead letters that cannot leave\nMessages dropped: 3\n"), "{printed}");
    eventually("1 0".to_owned(), || figures(&broker, "q", "messages messages_dlx"));
}

#[test]
fn policies_count_in_every_queue_that_they_come_to_apply_to() {
    let broker = Broker::start();
    let mut client = ten(&broker, queue("a"), "a");
    ten(&broker, queue("b").args(dead_letters_to("dead", json!({}))), "b");
    broker.script(r#"set_policy high . {"max-length":10} --priority 1"#);
    assert!(!broker.script(r#"set_policy low . {"max-length":6}"#).contains("dropped"));
    let expected = "Queue 'a': 4 over the limit, of 10\nQueue 'b': 4 over the limit, of 10, to its dead-letter exchange\n\
                    Nothing was changed. Messages that would be dropped: 8\n";
    assert_eq!(broker.script("clear_policy -q high --dry-run"), expected);
    assert!(broker.script("clear_policy high").ends_with("Messages dropped: 8\n"));
    assert_eq!(report(&broker, r#"set_operator_policy cap ^a {"max-length":1} --dry-run"#)["dropped"], 5);
    assert_eq!(broker.script("list_operator_policies -s"), "");
    broker.assert_ctl_fails(&[
        ("clear_policy high --dry-run", 69, "no policy 'high'"),
        (r#"set_policy p . {"max-length":-1} --dry-run"#, 69, "invalid policy"),
        ("alter_queue a x-max-length=many --dry-run", 69, "'x-max-length'"),
    ]);

    let policy = json!({"pattern": "^a", "definition": {"max-length": 2}}).to_string();
    let send = |request: &str, body: &str| {
        let reply = broker.http().send(request, body);
        (reply.status, reply.header("x-messages-dropped").map(String::from), reply.text)
    };
    assert_eq!(send("PUT operator-policies/%2F/cap?dryrun=true", &policy).0, 400);
    assert_eq!(send("PUT operator-policies/%2F/cap", &policy), (201, Some("4".into()), String::new()));
    let alteration = r#"{"arguments": {"x-max-length": 1}}"#;
    assert_eq!(send("PATCH queues/%2F/a", alteration), (204, Some("1".into()), String::new()));
    assert_eq!([client.ready("a"), client.ready("b")], [1, 6]);

    broker.script("add_user eve secret\nset_user_tags eve management\nset_permissions eve ^$ ^$ ^$");
    let eve = broker.http().login("eve", "secret");
    assert_eq!(eve.send("PATCH queues/%2F/b?dry_run=true", alteration).status, 401);
    assert_eq!(eve.send("PUT policies/%2F/p?dry_run=true", &policy).status, 401);
}

#[test]
fn any_node_of_a_cluster_counts_for_all_and_names_what_it_cannot() {
    let mut cluster = Cluster::start(3);
    ten(&cluster[0], queue("quorum").args(json!({"x-queue-type": "quorum"})), "quorum");
    ten(&cluster[1], queue("one"), "one");
    ten(&cluster[2], queue("two"), "two");
    let dry_run = r#"set_policy cap . {"max-length-bytes":20} --dry-run"#;
    for node in 0..3 {
        eventually(json!(24), || report(&cluster[node], dry_run)["dropped"].take());
    }
    assert_eq!(report(&cluster[0], "alter_queue one x-max-length=9")["dropped"], 1);
    cluster[1].client().await_ready("one", 9);

    cluster[2].kill();
    eventually(json!([15, false, ["two"]]), || {
        let report = report(&cluster[1], dry_run);
        json!([report["dropped"], report["complete"], report["unknown"]])
    });
    let printed = cluster[0].script(r#"set_policy cap . {"max-length-bytes":20}"#);
    assert!(
        printed.ends_with("'two': unknown, since its node has not answered\nMessages dropped: at least 15\n"),
        "{printed}"
    );
    cluster[0].client().await_ready("quorum", 2);
}

#[test]
fn an_import_says_what_its_policies_drop() {
    let broker = Broker::start();
    let mut client = ten(&broker, queue("q"), "q");
    let file = broker.data().with_file_name("definitions.json");
    let policy = json!({"vhost": "/", "name": "cap", "pattern": "^q", "definition": {"max-length": 1}});
    std::fs::write(&file, json!({"policies": [policy]}).to_string()).unwrap();
    for (options, left) in [(&["--dry-run"][..], 10), (&[], 1)] {
        let outcome = broker.try_ctl(&[&["import_definitions", file.to_str().unwrap()], options].concat());
        outcome.assert_fails(0, "drop 9 of the 10 messages in queue 'q'");
        assert_eq!(client.ready("q"), left);
    }
}

#[test]
fn a_shorter_rewind_window_counts_what_is_kept() {
    let broker = Broker::start();
    broker.script(r#"set_policy keep ^q {"rewind-window":3600000}"#);
    ten(&broker, queue("q"), "q").run([purge("q")]);
    let line = "Queue 'q': up to 10 that it keeps for a rewind\n";
    for (change, is_counted) in [
        ("alter_queue q x-rewind-window=1000", true),
        ("clear_policy keep", true),
        (r#"set_policy other ^q {"max-length":5} --priority 1"#, true),
        (r#"set_policy keep ^q {"rewind-window":7200000}"#, false),
        (r#"set_policy keep ^q {"rewind-window":3600000,"max-length":5}"#, false),
    ] {
        let printed = broker.script(&format!("{change} -q --dry-run"));
        assert_eq!(printed.starts_with(line), is_counted, "{change}: {printed}");
    }
}

#[test]
fn no_change_ignores_a_dry_run_or_a_condition() {
    let broker = Broker::start();
    let (http, mut client) = (broker.http(), broker.client());
    client.run([queue("name"), put("name", "m")]);
    broker.script(r#"set_operator_policy name ^name {"max-length":5}"#);
    let routes = http.get("routes");
    for route in routes.as_array().unwrap().iter().filter(|route| route["method"] != "GET") {
        let [method, path] = ["method", "path"].map(|field| route[field].as_str().unwrap());
        let filled = path.trim_start_matches("/api/").split('/').map(|segment| match segment {
            "{vhost}" => "%2F",
            "{component}" => "operator_policy",
            _ if segment.starts_with('{') => "name",
            _ => segment,
        });
        let target = Vec::from_iter(filled).join("/");
        for name in ["dry-run", "if_at_most"] {
            let reply = http.send(&format!("{method} {target}?{name}=1"), "{}");
            assert!(reply.status == 400 && reply.text.contains(name), "{method} {target}: {}", reply.text);
        }
    }
    assert_eq!(http.send("DELETE parameters/operator_policy/%2F/name?dry_run=true", "").status, 400);
    assert_eq!(client.ready("name"), 1);
    assert_eq!(http.send("DELETE parameters/operator_policy/%2F/name?columns=name", "").status, 204);
}
