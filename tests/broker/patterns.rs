//! Regular expressions: what they mean, and the bounds on their work.

use crate::support::*;

/// What 0.1.0 stored with [`HUGE`] in the policy `spin` and in the permissions of `ann`, and with a topic permission in
/// a syntax that PCRE lacks: a data directory, a backup and an export. The node hung as it declared the queue `z`.
const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker/fixtures/patterns-0.1.0.tar.gz");
const HUGE: &str = r"(?:(?:(?:(?=z)\b){60000}){60000}){60000}b";
/// It backtracks without end on a [`hard`] name.
const COSTLY: &str = "^(a+)+$";

fn hard(suffix: impl std::fmt::Display) -> String {
    format!("{}-{suffix}", "a".repeat(40))
}

fn policy(pattern: &str, priority: i64) -> Value {
    json!({"pattern": pattern, "priority": priority, "definition": {"max-length": 5}})
}

fn policy_of(broker: &Broker, queue: &str) -> Value {
    broker.api(&format!("GET queues/%2F/{queue}"), Value::Null).1["policy"].take()
}

fn bad_patterns(broker: &Broker) -> Vec<String> {
    let findings = broker.api("GET attention", Value::Null).1;
    let bad = findings.as_array().unwrap().iter().filter(|finding| finding["kind"] == "bad_pattern");
    bad.map(|finding| finding["summary"].as_str().unwrap().into()).collect()
}

#[test]
fn a_pattern_that_is_too_large_is_refused_wherever_it_is_given() {
    let broker = Broker::start();
    let permission =
        json!({"user": "guest", "vhost": "/", "exchange": "e", "configure": "", "write": HUGE, "read": ""});
    for (request, body) in [
        ("PUT policies/%2F/p", policy(HUGE, 0)),
        ("PUT policies/%2F/p?dry_run=true", policy(HUGE, 0)),
        ("PUT operator-policies/%2F/p", policy(HUGE, 0)),
        ("PUT parameters/operator_policy/%2F/p", json!({"value": policy(HUGE, 0)})),
        ("PUT permissions/%2F/guest", permission.clone()),
        ("PUT topic-permissions/%2F/guest", permission.clone()),
        ("POST definitions", json!({"permissions": [permission]})),
        ("GET queues?page=1&use_regex=true&name=((a)%7B60000%7D)%7B60000%7D", Value::Null),
    ] {
        let (status, reply) = broker.api(request, body);
        assert!(status == 400 && reply["reason"].as_str().unwrap().contains("too large"), "{request}: {reply}");
    }
}

#[test]
fn an_export_with_pcres_own_syntax_is_imported_and_holds() {
    let broker = Broker::start();
    let file = json!({
        "users": [{"name": "a.b", "password": "pw", "tags": []}],
        "permissions": [{"user": "a.b", "vhost": "/", "configure": r"^[\w-.]+$", "write": ".*", "read": ".*"}],
        "topic_permissions":
            [{"user": "a.b", "vhost": "/", "exchange": "amq.topic", "write": r"^\Q{username}.\E\d+$", "read": ""}],
        "policies": [{"vhost": "/", "name": "p", "pattern": r"^\Qx-1.\E", "definition": {"max-length": 5}}],
    });
    assert_eq!(broker.api("POST definitions", file).0, 204);
    let attempt = |request| broker.login("a.b", "pw", "/").unwrap().attempt([request]);
    assert_eq!(
        [queue("x-1.y"), queue("x-1_y"), publish("amq.topic", "a.b.1", "")].map(attempt),
        [Ok(()), Ok(()), Ok(())]
    );
    assert_eq!([policy_of(&broker, "x-1.y"), policy_of(&broker, "x-1_y")], [json!("p"), Value::Null]);
    assert_refused(attempt(queue("x,y")), "channel 403");
    assert_refused(attempt(publish("amq.topic", "axb.1", "")), "channel 403");
}

#[test]
fn a_permission_that_runs_out_of_steps_refuses_and_says_so() {
    let broker = Broker::start();
    // Were the first branch taken not to match, the second would allow anything.
    broker.script(&format!("add_user ann pw\nset_permissions ann {COSTLY}|. .* .*"));
    let attempt = |request| broker.login("ann", "pw", "/").unwrap().attempt([request]);
    assert_eq!(attempt(queue("easy")), Ok(()));
    for _ in 0..2 {
        let refusal = attempt(queue(hard(0))).unwrap_err();
        assert!(refusal.starts_with("channel 403") && refusal.contains("too many steps"), "{refusal}");
    }
    let told = "permissions of 'ann' in vhost '/' refuse configure access";
    assert_eq!(broker.log().matches(told).count(), 1);
    assert!(matches!(&bad_patterns(&broker)[..], [one] if one.contains(told)));

    broker.script(&format!("set_permissions ann .* .* .*\nset_topic_permissions ann amq.topic {COSTLY}|. ."));
    assert_eq!(bad_patterns(&broker), [""; 0]);
    let with_copies = |count| publish("amq.topic", "a", "").headers(json!({"CC": vec!["aaaaaaaaaaa-"; count]}));
    assert_eq!(attempt(with_copies(2)), Ok(()));
    assert!(attempt(with_copies(100)).unwrap_err().contains("too many steps"), "a message's keys share the steps");
}

#[test]
fn a_list_filter_has_one_budget_for_all_rows() {
    let broker = Broker::start();
    let filter = |pattern: &str| broker.api(&format!("GET queues?page=1&use_regex=true&name={pattern}"), Value::Null);
    let (mut client, costly) = (broker.client(), "%5E(a%2B)%2B$");
    let mut declare = |numbers: std::ops::Range<u32>| client.run(numbers.map(|n| queue(format!("aaaaaaaaaaaaa-{n}"))));
    declare(0..2);
    assert_eq!(filter(costly).0, 200);
    declare(2..200);
    for pattern in [costly, "((a)%3F(%3F1)(%3F1))", "(%3FR)"] {
        let (status, reply) = filter(pattern);
        assert!(status == 400 && reply["reason"].as_str().unwrap().contains("too many steps"), "{pattern}: {reply}");
    }
    assert_eq!(filter("%5EA%2B-1%5Cd$").1["filtered_count"], 10);
}

#[test]
fn costly_policies_leave_the_others_in_force_alike_on_every_node() {
    let mut cluster = Cluster::start(3);
    cluster[0].client().run([queue(hard("before"))]);
    for (name, pattern, priority) in [("a", COSTLY, 9), ("b", COSTLY, 9), ("c", COSTLY, 9), ("low", r"^\w+-", 0)] {
        assert_eq!(cluster[1].api(&format!("PUT policies/%2F/{name}"), policy(pattern, priority)).0, 201);
    }
    cluster[2].client().run([queue(hard("after")), queue("aaa")]);
    cluster[2].kill();
    cluster.resume(2);
    for node in 0..3 {
        let names = [hard("before"), hard("after"), "aaa".into()];
        eventually(["low", "low", "a"].map(Value::from), || {
            names.each_ref().map(|name| policy_of(&cluster[node], name))
        });
        assert!(cluster[node].log().contains("policy 'a' in vhost '/' is not applied to 'aaaa"));
    }
    assert_eq!(cluster[1].api("PUT policies/%2F/huge", policy(HUGE, 0)).0, 400);
}

#[test]
fn matching_many_names_holds_up_neither_declares_nor_a_stop() {
    for size in [1, 2] {
        let mut cluster = Cluster::start(size);
        // Far more matching than this test waits for.
        let exchanges = Vec::from_iter((0..300).map(|n| json!({"vhost": "/", "name": hard(n), "type": "fanout"})));
        assert_eq!(cluster[0].api("POST definitions", json!({"exchanges": exchanges})).0, 204);
        let costly =
            |n| json!({"vhost": "/", "name": format!("p{n}"), "pattern": COSTLY, "definition": {"expires": 9999999}});
        let (http, file) = (cluster[0].http(), json!({"policies": Vec::from_iter((0..200).map(costly))}));
        let import = http.open(&http.request("POST definitions", &file.to_string()));
        for node in 0..size {
            eventually(true, || cluster[node].log().contains("is not applied to"));
            cluster[node].client().run([queue(format!("meanwhile-{node}"))]);
        }
        import.set_nonblocking(true).unwrap();
        assert!(import.peek(&mut [0]).is_err(), "the import was still matching");
        cluster[0].terminate();
    }
}

#[test]
fn a_data_directory_with_such_patterns_starts_and_its_operator_is_told() {
    let unpack = ["sh", "-c", r#"tar xzf "$0" && exec "$@""#, STORED];
    for config in ["", "load_definitions = 'definitions.json'"] {
        let broker = Broker::wrapped(config, &unpack);
        let told = ["policy 'spin'", "The permissions of 'ann'", "topic permissions of 'ann'"];
        let (log, findings) = (broker.log(), bad_patterns(&broker));
        for subject in told {
            assert!(
                log.contains(subject) && findings.iter().any(|one| one.contains(subject)),
                "{subject}: {findings:?}"
            );
        }
        assert_matches_nothing(&broker);
        broker.script("clear_policy spin\nset_permissions ann .* .* .*\nclear_topic_permissions ann");
        assert_eq!(bad_patterns(&broker), [""; 0]);
    }
}

#[test]
fn a_backup_with_such_patterns_is_restored() {
    let broker = Broker::wrapped("", &["sh", "-c", r#"tar xzf "$0" backup && exec "$@""#, STORED]);
    let restored = broker.try_ctl(&["restore", "backup"]);
    assert!(restored.code == Some(0) && restored.stderr.matches("matches nothing").count() == 3, "{restored:?}");
    assert_matches_nothing(&broker);
}

#[track_caller]
fn assert_matches_nothing(broker: &Broker) {
    assert_eq!(broker.client().attempt([queue("z")]), Ok(()));
    assert_eq!((policy_of(broker, "kept"), broker.client().ready("kept")), (json!("plain"), 1));
    for request in [queue("z"), publish("amq.topic", "a", "")] {
        assert_refused(broker.login("ann", "pw", "/").unwrap().attempt([request]), "channel 403");
    }
}
