//! A restore to a node that is in use.

use std::io::Write;

use super::*;

const ACCESS: &str = "list_users -s\nlist_permissions -s\nlist_topic_permissions -s\nlist_user_limits -s --global
    list_vhost_limits -s --global\nlist_parameters -s";

#[test]
fn access_comes_back_only_when_asked_for() {
    let mut broker = Broker::start();
    broker.script("add_user ann secret\nadd_user bob old\nset_user_tags bob administrator");
    broker.script(
        "set_permissions ann .* .* .*\nset_permissions bob .* .* .*\nset_topic_permissions bob amq.topic .* .*",
    );
    let shovel = json!({"src-uri": "amqp://", "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b"});
    broker.ctl(&["set_parameter", "shovel", "s", &shovel.to_string()]);
    broker.client().run([queue("jobs"), put("jobs", "1")]);
    let (file, before) = (back_up(&broker), broker.script(ACCESS));
    broker.script("delete_shovel s\ndelete_user ann\nchange_password bob new\nset_user_tags bob\ndelete_queue jobs");
    broker.script("set_permissions bob ^$ ^$ ^jobs$\nset_topic_permissions bob amq.topic ^$ ^$");
    broker.script("set_user_limits bob {\"max-channels\":5}\nset_vhost_limits {\"max-connections\":50}");
    let after = broker.script(ACCESS);
    broker.crash();

    let printed = broker.ctl(&["restore", file.to_str().unwrap(), "--skip-used"]);
    for left_out in ["--with-access", "user 'ann'", "user 'bob'", "limits of vhost '/'", "shovel 's'"] {
        assert!(printed.contains(left_out), "{printed}");
    }
    assert_eq!(broker.script(ACCESS), after);
    assert_refused(broker.login("bob", "old", "/"), "connection 403");
    assert_eq!(broker.login("bob", "new", "/").unwrap().drain("jobs"), "1*");

    restore(&broker, &file, &["--skip-used", "--with-access"]).output();
    assert_eq!(broker.script(ACCESS), before);
    broker.login("bob", "old", "/").unwrap();
}

#[test]
fn a_node_is_new_until_its_first_change_even_if_that_is_undone() {
    let (source, mut used, mut new) = (Broker::start(), Broker::start(), Broker::start());
    source.script("add_user ann secret");
    let file = back_up(&source);
    used.script("add_user ann secret\ndelete_user ann");
    // A client that only connects, as a health check does, changes nothing.
    drop(new.client());
    eventually(true, || new.log().contains("connection lost"));
    for (node, has_ann) in [(&mut used, false), (&mut new, true)] {
        node.restart();
        restore(node, &file, &[]).output();
        assert_eq!(node.script("list_users -s").contains("ann"), has_ann);
    }
    used.script("stop_app\nreset\nstart_app");
    restore(&used, &file, &[]).output();
    assert!(used.script("list_users -s").contains("ann"));
}

#[test]
fn a_node_is_still_new_once_it_has_the_event_exchange_that_a_backup_needs() {
    let (source, new) = (Broker::start(), Broker::start());
    source.script("add_user ann secret\nplugins enable event_exchange");
    source.client().run([queue("audit"), bind("audit", "amq.rabbitmq.event", "alarm.#")]);
    let file = back_up(&source);
    restore(&new, &file, &["--dry-run"]).assert_fails(0, "it needs the plugin event_exchange");
    new.script("plugins enable event_exchange");
    restore(&new, &file, &[]).output();
    assert!(new.script("list_users -s").contains("ann"));
    assert!(new.script("list_bindings -s").contains("alarm.#"));
}

#[test]
fn named_queues_come_back_alone_with_their_bindings() {
    let broker = Broker::start();
    broker.script("add_vhost shop\nset_permissions -p shop guest .* .* .*\nadd_user ann secret");
    let (mut client, mut other_vhost) = (broker.client_in("shop"), broker.client());
    other_vhost.run([queue("c"), put("c", "elsewhere")]);
    for name in ["a&b", "c", "d", "live"] {
        client.run([queue(name), bind(name, "amq.direct", name), put(name, "old")]);
    }
    client.run([exchange("gone", "direct"), bind("c", "gone", "")]);
    broker.script(r#"set_policy -p shop cap . {"max-length":9}"#);
    let file = back_up(&broker);
    client.run([delete("a&b"), delete("c"), delete("d"), delete_exchange("gone")]);
    other_vhost.run([delete("c")]);
    broker.script("delete_user ann\nclear_policy -p shop cap");

    for (options, code, cause) in [
        (&["--queue", "c", "--queue", "d"][..], 65, "the backup has no queue 'd' in vhost '/'"),
        (&["-p", "shop", "--queue", "live"], 70, "has had messages"),
        (&["-p", "shop"], 64, "--queue"),
        (&["--queue", "c", "--with-access"], 64, "--with-access"),
    ] {
        restore(&broker, &file, options).assert_fails(code, cause);
    }
    let outcome = restore(&broker, &file, &["-p", "shop", "--queue", "a&b", "--queue", "c"]);
    outcome.assert_fails(0, "there is no exchange 'gone' in vhost 'shop'");
    assert_eq!(outcome.stdout, "shop\ta&b\t1\t0\nshop\tc\t1\t0\n");
    client.run([publish("amq.direct", "c", "new")]);
    assert_eq!(["a&b", "c", "live"].map(|name| client.drain(name)), ["old*", "old* new", "old"]);
    assert!(!client.exists(queue("d")));
    assert_eq!(broker.script("list_queues -s\nlist_policies -s -p shop\nlist_users -s"), "guest\t[administrator]\n");

    let content = std::fs::read(&file).unwrap();
    for (query, status) in [
        ("queues=d", 400),
        ("vhost=shop", 400),
        ("queue=d&with_access=true", 400),
        ("queue=d", 404),
        ("queue=d&vhost=shop", 200),
    ] {
        let head = broker.http().request(&format!("POST restore?{query}"), &" ".repeat(content.len()));
        let mut socket = broker.http().open(head.trim_end_matches(' '));
        socket.write_all(&content).unwrap();
        assert_eq!(Reply::read(socket).status, status, "{query}");
    }
    assert_eq!(client.drain("d"), "old*");
}

#[test]
fn an_old_policy_does_not_drop_the_messages_that_have_come_since() {
    let broker = Broker::start();
    broker.script(r#"set_policy cap . {"max-length":1}"#);
    let file = back_up(&broker);
    broker.script("clear_policy cap");
    let mut client = broker.client();
    client.run([queue("q"), put("q", "1"), put("q", "2")]);
    restore(&broker, &file, &[]).assert_fails(0, "they would drop messages from queue 'q'");
    assert_eq!(client.drain("q"), "1 2");
    restore(&broker, &file, &[]).output();
    assert_eq!(broker.script("list_queues -s policy"), "cap\n");
}
