//! A migration onto a node that is in use.

use super::*;

const ACCESS: &str = "list_users -s\nlist_permissions -s\nlist_vhost_limits -s --global\nlist_policies -s";

/// With the lines that `-s` leaves out.
fn migrate_aloud(source: &Broker, target: &Broker, options: &[&str]) -> Ended {
    let url = format!("http://guest:guest@{}", source.http().address);
    target.try_ctl(&[&["migrate", &url], options].concat())
}

fn source_with_access() -> Broker {
    let source = Broker::start();
    source.script("add_user ann old\nadd_user bob old\nset_user_tags ann administrator");
    source.script("set_permissions ann .* .* .*\nset_permissions bob .* .* .*");
    source.script(r#"set_policy cap ^live {"max-length":1}"#);
    source.client().run([queue("live"), queue("jobs"), put("jobs", "1")]);
    source
}

#[test]
fn a_second_run_brings_back_no_access_and_no_policy_that_drops_messages() {
    let (source, mut target) = (source_with_access(), Broker::start());
    migrate(&source, &target, &[]).output();
    target.script("delete_user ann\nchange_password bob new\nclear_permissions bob\nclear_policy cap");
    target.script(r#"set_vhost_limits {"max-connections":50}"#);
    source.script(r#"set_vhost_limits {"max-connections":500}"#);
    fill(&target, "live", 0..5, 1);
    fill(&source, "jobs", 2..3, 1);
    let before = target.script(ACCESS);
    target.crash();
    for options in [&["--dry-run"][..], &[]] {
        let outcome = migrate_aloud(&source, &target, options);
        outcome.assert_fails(0, "they would drop messages from queue 'live'");
        for left_out in ["--with-access", "user 'ann'", "user 'bob'", "limits of vhost '/'"] {
            assert!(outcome.stdout.contains(left_out), "{outcome:?}");
        }
        assert_eq!(target.script(ACCESS), before);
    }
    assert_refused(target.login("bob", "old", "/"), "connection 403");
    assert_eq!((take_all(&target, "live").len(), take_all(&target, "jobs")), (5, vec![1, 2]));

    migrate(&source, &target, &["--with-access"]).output();
    assert_eq!(target.script(ACCESS), source.script(ACCESS));
    target.login("bob", "old", "/").unwrap();
}

#[test]
fn a_cluster_in_use_keeps_its_access_and_the_messages_on_each_node() {
    let (source, cluster) = (source_with_access(), Cluster::start(2));
    cluster[1].client().run([queue("live")]);
    fill(&cluster[1], "live", 0..5, 1);
    eventually(true, || cluster[0].client().exists(queue("live")));
    let before = cluster[0].script(ACCESS);
    migrate(&source, &cluster[0], &[]).assert_fails(0, "drop messages from queue 'live'");
    assert_eq!(cluster[0].script(ACCESS), before);
    assert_eq!((cluster[1].client().ready("live"), take_all(&cluster[0], "jobs")), (5, vec![1]));
}

#[test]
fn a_node_whose_queues_have_been_deleted_is_still_in_use() {
    let (source, mut target) = (source_with_access(), Broker::start());
    target.client().run([queue("jobs"), delete("jobs")]);
    target.restart();
    migrate(&source, &target, &[]).output();
    assert_eq!(target.script("list_users -s"), "guest\t[administrator]\n");
}

#[test]
fn a_first_migration_brings_each_user_once_vhost_by_vhost() {
    let (source, mut target) = (Broker::start(), Broker::start());
    source.script("add_user ann old\nadd_user bob old\nadd_user cy old\nadd_user monitor old");
    for (vhost, users) in [("a", "guest ann bob"), ("b", "guest ann bob cy")] {
        source.script(&format!("add_vhost {vhost}"));
        users.split(' ').for_each(|user| _ = source.script(&format!("set_permissions -p {vhost} {user} .* .* .*")));
        source.client_in(vhost).run([queue("q"), put("q", vhost)]);
    }
    // Setting a node up does not put it in use.
    target.script("add_user own secret");
    migrate(&source, &target, &["a"]).output();
    target.script("delete_user ann\nchange_password bob new\nclear_permissions -p a bob");
    target.crash();
    migrate(&source, &target, &["b"]).output();
    assert_eq!(target.login("cy", "old", "b").unwrap().drain("q"), "b");
    migrate(&source, &target, &[]).output();
    assert_eq!(target.script("list_users -s"), "bob\t[]\ncy\t[]\nguest\t[administrator]\nmonitor\t[]\nown\t[]\n");
    target.login("bob", "new", "b").unwrap();
    assert_refused(target.login("bob", "new", "a"), "connection 530");
}

#[test]
fn a_first_migration_that_a_crash_interrupts_still_brings_all_access() {
    let (source, mut target) = (source_with_access(), Broker::start());
    let names = || (0..2000).map(|nth| format!("u{nth}"));
    let user = |name| json!({"name": name, "password_hash": "", "tags": []});
    let permission = |name| json!({"user": name, "vhost": "/", "configure": "", "write": "", "read": ".*"});
    let (users, permissions) = (Vec::from_iter(names().map(user)), Vec::from_iter(names().map(permission)));
    source.http().ok("POST definitions", json!({"users": users, "permissions": permissions}));
    let mut ctl = command(&source, &target, &[]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually(200, || target.api("GET users/u0", Value::Null).0);
    target.crash();
    ctl.wait().unwrap();
    migrate(&source, &target, &[]).output();
    assert!(target.script(ACCESS) == source.script(ACCESS));
}
