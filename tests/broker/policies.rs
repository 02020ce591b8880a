//! Policies and operator policies.

use crate::support::*;

#[test]
fn a_policy_applies_to_what_exists_and_outlasts_a_crash() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("jobs"), queue("other"), queue("dead")]);
    client.fill("jobs", "1 2 3");
    let definition = r#"{"max-length":2,"dead-letter-exchange":"","dead-letter-routing-key":"dead"}"#;
    broker.ctl(&["set_policy", "--priority", "2", "--apply-to", "queues", "cap", "^jobs", definition]);
    client.await_ready("dead", 1);
    assert_eq!(client.drain("jobs"), "2 3");

    broker.crash();
    assert_eq!(
        broker.script("list_policies \n list_queues -s name policy"),
        format!(
            "Listing policies for vhost \"/\" ...\nvhost\tname\tpattern\tapply-to\tdefinition\tpriority\n\
             /\tcap\t^jobs\tqueues\t{definition}\t2\ndead\t\njobs\tcap\nother\t\n"
        )
    );
    let mut client = broker.client();
    client.run([queue("jobs-2")]);
    client.fill("jobs-2", "1 2 3");
    assert_eq!(client.drain("jobs-2"), "2 3");
    broker.script("clear_policy cap");
    client.fill("jobs-2", "1 2 3");
    assert_eq!(client.drain("jobs-2"), "1 2 3");
}

#[test]
fn a_ttl_reaches_waiting_messages_and_an_expiry_an_idle_queue() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("jobs"), queue("idle")]);
    client.fill("jobs", "1 2");
    broker.script(
        r#"set_policy ttl jobs {"message-ttl":1}
           set_policy gone idle {"expires":1}"#,
    );
    eventually("jobs\t0\n".into(), || broker.script("list_queues -s"));
}

#[test]
fn one_policy_wins_and_the_lowest_limit_holds() {
    let broker = Broker::start();
    broker.script(
        r#"set_policy --priority -1 low . {"max-length":1}
           set_policy high ^high {"max-length":3}
           set_policy --priority 9 --apply-to quorum_queues quorum . {"max-length":4}
           set_policy --priority 9 unfit . {"max-age":"1D"}
           set_operator_policy tight capped {"max-length":2}
           set_operator_policy loose roomy {"max-length":9}"#,
    );
    let mut client = broker.client();
    for (name, arguments, kept, policies) in [
        ("plain", json!({}), 1, "low\t"),
        ("high", json!({}), 3, "high\t"),
        ("high-own-lower", json!({"x-max-length": 2}), 2, "high\t"),
        ("high-own-higher", json!({"x-max-length": 5}), 3, "high\t"),
        ("high-quorum", json!({"x-queue-type": "quorum"}), 4, "quorum\t"),
        ("high-capped", json!({}), 2, "high\ttight"),
        ("high-roomy", json!({}), 3, "high\tloose"),
    ] {
        client.run([queue(name).args(arguments)]);
        client.fill(name, "1 2 3 4 5 6");
        assert_eq!(client.ready(name), kept, "{name}");
        assert_eq!(broker.script("list_queues -s policy operator_policy"), format!("{policies}\n"));
        client.run([delete(name)]);
    }
    let left = broker.script("clear_operator_policy -q loose \n list_operator_policies -s");
    assert_eq!(left, "/\ttight\tcapped\tall\t{\"max-length\":2}\t0\n");
}

#[test]
fn a_policy_gives_an_exchange_its_alternate() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([exchange("x", "direct"), queue("rest"), bind("rest", "amq.fanout", ""), publish("x", "k", "1")]);
    broker.script(r#"set_policy --apply-to exchanges spare ^x$ {"alternate-exchange":"amq.fanout"}"#);
    assert!(broker.script("list_exchanges -s name policy").ends_with("\nx\tspare\n"));
    client.run([publish("x", "k", "2")]);
    broker.script("clear_policy spare");
    client.run([publish("x", "k", "3")]);
    assert_eq!(client.drain("rest"), "2");
}

#[test]
fn a_refused_policy_names_its_fault() {
    let broker = Broker::start();
    broker.assert_ctl_fails(&[
        ("set_policy p . {nope", 69, "not a JSON object"),
        ("set_policy p . {}", 69, "empty"),
        (r#"set_policy p ( {"max-length":1}"#, 69, "not a regular expression"),
        (r#"set_policy p . {"max-lenght":1}"#, 69, "'max-lenght'"),
        (r#"set_policy p . {"max-length":-1}"#, 69, "'max-length'"),
        (r#"set_policy p . {"target-group-size":"5"}"#, 69, "'target-group-size'"),
        (r#"set_policy p . {"max-priority":1}"#, 69, "'max-priority'"),
        (r#"set_policy p . {"max-length":1} --apply-to topics"#, 69, "topics"),
        (r#"set_operator_policy p . {"dead-letter-exchange":"x"}"#, 69, "'dead-letter-exchange'"),
        ("clear_policy p", 69, "no policy 'p'"),
    ]);
    assert_eq!(broker.script("list_policies -s \n list_operator_policies -s"), "");
}

#[test]
fn a_policy_lists_what_it_covers_and_what_keeps_it_from_the_rest() {
    let broker = Broker::start();
    let stream = json!({"x-queue-type": "stream"});
    let own = json!({"x-max-length": 50});
    broker.client().run([
        queue("j1").args(own),
        queue("j2"),
        queue("j3").args(stream),
        queue("J4"),
        exchange("j5", "direct"),
    ]);
    let http = broker.http();
    http.ok("PUT policies/%2F/low", json!({"pattern": "^j", "apply-to": "queues", "definition": {"max-length": 5}}));
    http.ok("PUT policies/%2F/high", json!({"pattern": "2", "priority": 1, "definition": {"max-length": 9}}));
    let expected = json!([
        {"name": "j1", "kind": "queue", "applies": true, "policy": "low", "unsupported_keys": []},
        {"name": "j2", "kind": "queue", "applies": false, "policy": "high", "unsupported_keys": []},
        {"name": "j3", "kind": "queue", "applies": false, "policy": null, "unsupported_keys": ["max-length"]},
    ]);
    assert_eq!(http.get("policies/%2F/low/matches"), expected);
    assert_eq!(http.get("queues/%2F/j1")["effective_arguments"]["x-max-length"], 5);
    assert_eq!(http.send("GET operator-policies/%2F/low/matches", "").status, 404);
}
