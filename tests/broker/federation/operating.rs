//! Settings, rights, and what an operator sees.

use super::*;

#[test]
fn a_wrong_setting_is_refused_by_name_and_no_password_is_shown() {
    let broker = Broker::start();
    let with = |mut value: Value| {
        value["uri"] = "amqp://u:hunter2@host".into();
        value
    };
    for (component, value, cause) in [
        ("federation-upstream", json!({}), "uri is missing"),
        ("federation-upstream", json!({"uri": "amqp://u:hunter2@host:port"}), "uri is invalid"),
        ("federation-upstream", with(json!({"max-hop": 2})), "'max-hop' is not supported"),
        ("federation-upstream", with(json!({"max-hops": 0})), "max-hops must be"),
        ("federation-upstream", with(json!({"expires": "1h"})), "expires must be"),
        ("federation-upstream", with(json!({"ack-mode": "never"})), "ack-mode must be"),
        ("federation-upstream", with(json!({"queue-type": "stream"})), "queue-type must be classic or quorum"),
        ("federation-upstream-set", json!({"upstream": "u"}), "is a list"),
        ("federation-upstream-set", json!([{"exchange": "x"}]), "upstream is missing"),
        ("federation-upstream-set", json!([{"upstream": "u", "prefetch-count": -1}]), "prefetch-count must be"),
    ] {
        let ended = broker.try_ctl(&["set_parameter", component, "n", &value.to_string()]);
        ended.assert_fails(69, cause);
        assert!(!ended.stderr.contains("hunter2"), "{ended:?}");
    }
    for (definition, cause) in [
        (json!({"federation-upstream": 1}), "expected a string"),
        (json!({"federation-upstream-pattern": "("}), "'('"),
        (json!({"federation-upstream": "a", "federation-upstream-set": "all"}), "only one of"),
    ] {
        let (status, reply) = broker.api("PUT policies/%2F/p", json!({"pattern": "x", "definition": definition}));
        assert!(status == 400 && reply.to_string().contains(cause), "{reply}");
    }
}

#[test]
fn a_link_that_is_down_is_listed_counted_and_named_by_the_doctor() {
    let (mut up, down) = (Site::start("up"), Site::start("down"));
    subscriber(&down, "k");
    federate(&down, "^x$");
    let findings = || down.try_ctl(&["doctor"]).stdout;
    eventually(true, || findings().contains("The policy 'federated' federates nothing"));
    up.broker.kill();
    set_upstream(&down, "u", up.uri(), json!({}));
    eventually(true, || findings().contains("The link to exchange 'x' from upstream 'u' is down"));
    let metrics = || down.anonymous("metrics").send("GET /metrics", "").text;
    assert!(metrics().contains(r#"rabbitmq_federation_links{status="error"} 1"#));
    let row = down.script("federation_status -s --only-down");
    assert!(
        row.contains("\texchange\tx\t\tu\tx\t\terror\t") && row.contains("refused") && !row.contains("guest"),
        "{row}"
    );

    up.resume();
    await_running(&down, 1);
    assert_eq!(down.script("federation_status -s --only-down"), "");
    store(&up, [publish("x", "k", "a")]);
    eventually(json!(1), || links(&down)[0]["forwarded"].clone());
    down.ctl(&["restart_federation_link", links(&down)[0]["id"].as_str().unwrap()]);
    await_running(&down, 1);
    assert_eq!(links(&down)[0]["forwarded"], 0);
    down.assert_ctl_fails(&[("restart_federation_link 0", 69, "not found")]);

    let (file, other) = (down.data().with_file_name("definitions.json"), Broker::start());
    down.ctl(&["export_definitions", file.to_str().unwrap()]);
    other.ctl(&["import_definitions", file.to_str().unwrap()]);
    await_running(&other, 1);
}

#[test]
fn a_link_has_the_rights_of_whoever_set_its_upstream() {
    let (up, down) = (Site::start("up"), Site::start("down"));
    up.script("add_user link hunter2\nset_permissions link .* .* .*");
    down.script("add_user ann p\nset_user_tags ann policymaker\nset_permissions ann .* ^$ .*");
    down.script("add_user bob p\nset_user_tags bob policymaker\nset_permissions bob .* .* .*");
    let mut client = subscriber(&down, "k");
    federate(&down, "^x$");
    let [ann, bob] = ["ann", "bob"].map(|user| down.anonymous("HTTP").login(user, "p"));
    let set = |uri: String| {
        ann.ok("PUT parameters/federation-upstream/%2F/u", json!({"value": {"uri": uri, "reconnect-delay": 0}}))
    };
    let await_error =
        |part| eventually(true, || links(&down).first().is_some_and(|link| link["error"].to_string().contains(part)));
    set(up.uri());
    await_error("can only connect from loopback");

    set(format!("amqp://link:hunter2@{}", up.address));
    eventually("k".into(), || bound_keys(&up, "x"));
    store(&up, [publish("x", "k", "a")]);
    await_error("refused for user 'ann'");
    assert!(!bob.get("parameters").to_string().contains("hunter2") && !down.log().contains("hunter2"));
    down.script("set_permissions ann .* .* .*");
    client.await_ready("q", 1);
}

#[test]
fn a_cluster_with_an_older_member_refuses_federation() {
    let mut cluster = Cluster::empty();
    cluster.add_with("", |config| Broker::with_cookie(&format!("{config}\nmax_protocol_version = 5")));
    let cluster = cluster.grown(1, "");
    cluster[1]
        .try_ctl(&["set_parameter", "federation-upstream", "u", r#"{"uri": "amqp://host"}"#])
        .assert_fails(69, "has no federation");
    let declare = exchange("i", "x-federation-upstream").args(json!({"x-max-hops": 1}));
    assert!(cluster[1].client().attempt([declare]).unwrap_err().contains("has no federation"));
}
