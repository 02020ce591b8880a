//! What tools that were written for RabbitMQ count on. The expected values are RabbitMQ 4.2.5's.

use super::{assert_answers, column};
use crate::support::*;

#[test]
fn a_quorum_queue_shows_its_delivery_limit_and_streams_are_enabled() {
    let broker = Broker::start();
    let http = broker.http();
    let quorum = |arguments: Value| json!({"durable": true, "arguments": arguments});
    let policy = json!({"pattern": "^q$", "apply-to": "quorum_queues", "definition": {"delivery-limit": 100_000}});
    let (unlimited, nothing) = (json!({"x-queue-type": "quorum", "x-delivery-limit": -1}), json!({}));
    assert_answers(
        &http,
        &[
            ("GET feature-flags?columns=name,state", json!({}), 200, r#"{"name":"stream_queue","state":"enabled"}"#),
            ("PUT feature-flags/stream_queue/enable", json!({}), 204, ""),
            ("PUT feature-flags/stream_filtering/enable", json!({}), 204, ""),
            ("PUT feature-flags/restart_streams/enable", json!({}), 400, "lacks restarting a stream"),
            ("PUT queues/%2F/classic", nothing, 201, ""),
            ("PUT queues/%2F/q", quorum(json!({"x-queue-type": "quorum"})), 201, ""),
            ("PUT queues/%2F/unlimited", quorum(unlimited), 201, ""),
        ],
    );
    assert_eq!(column(&http.get("queues"), "delivery_limit"), "null 20 unlimited");
    http.ok("PUT policies/%2F/p", policy);
    assert_eq!(http.get("queues/%2F/q")["delivery_limit"], 100_000);
}

#[test]
fn a_properties_key_is_the_same_as_in_rabbitmq() {
    let broker = Broker::start();
    let (http, bindings) = (broker.http(), "bindings/%2F/e/amq.headers/q/q");
    http.ok("PUT queues/%2F/q", json!({}));
    for (key, arguments, expected) in [
        ("a b~c*#é/+.-_", json!({}), "a%2Bb%257Ec%252A%2523%25C3%25A9%252F%252B.-_"),
        ("", json!({"a": 1}), "~Ajat_Q"),
        ("k", json!({"x-match": "all", "b": "a long text of more than twelve bytes", "a": true}), "k~Fmf9pw"),
        (
            "",
            json!({"n": -5, "z": 0, "big": 5_000_000_000_i64, "neg": -5_000_000_000_i64, "mid": 200_000_000}),
            "~e9bf3g",
        ),
        ("", json!({"f": 1.5, "e": "", "no": false}), "~SMAuhA"),
        ("", json!({"l": [1, "a", []], "t": {"b": 1, "a": {}}}), "~JPJ7Iw"),
    ] {
        let body = json!({"routing_key": key, "arguments": arguments});
        let reply = http.send(&format!("POST {bindings}"), &body.to_string());
        assert_eq!(reply.header("location"), Some(&*format!("q/{expected}")), "{body}");
        assert_eq!(http.status(&format!("DELETE {bindings}/{expected}"), json!({})), 204, "{body}");
    }
}

#[test]
fn probes_and_browsers_get_their_answers_without_a_login() {
    let broker = Broker::start();
    let nobody = broker.anonymous("HTTP");
    assert_eq!(nobody.send("GET overview", "").header("www-authenticate"), Some("Basic realm=\"RabbitMQ Management\""));
    assert_eq!(nobody.get("auth"), json!({"oauth_enabled": false}));
    assert_eq!(nobody.get("health/checks/reached-target-cluster-size"), json!({"status": "ok"}));
    let options = nobody.send("OPTIONS vhosts/absent", "");
    assert_eq!((options.status, options.header("allow")), (200, Some("HEAD, GET, PUT, DELETE, OPTIONS")));
    for (name, expected) in [("a.json", "filename=a.json"), ("%C3%A9%0D%0A", "filename*=UTF-8''%C3%A9%0D%0A")] {
        let reply = broker.http().send(&format!("GET all-configuration?download={name}"), "");
        assert_eq!(reply.header("content-disposition"), Some(&*format!("attachment; {expected}")));
    }
}

#[test]
fn a_cluster_is_healthy_once_it_has_its_target_size() {
    const CHECK: &str = "GET health/checks/reached-target-cluster-size";
    let mut cluster = Cluster::empty();
    cluster.add_with("", |config| Broker::with_cookie(&format!("{config}\ntarget_size = 2")));
    assert_answers(&cluster[0].anonymous("HTTP"), &[(CHECK, json!({}), 503, "1 of 2 nodes are online")]);
    let cluster = cluster.grown(1, "");
    eventually(200, || cluster[0].anonymous("HTTP").send(CHECK, "").status);
}

#[test]
fn a_protected_vhost_is_not_deleted() {
    let mut broker = Broker::start();
    broker.http().ok("PUT vhosts/v", json!({}));
    broker.http().ok("POST vhosts/v/deletion/protection", json!({}));
    broker.restart();
    let (http, exported) = (broker.http(), broker.http().get("definitions"));
    assert_answers(
        &http,
        &[
            ("PUT vhosts/v", json!({"description": "d"}), 204, ""),
            ("DELETE vhosts/v", json!({}), 412, "vhost 'v' is protected from deletion"),
            ("DELETE vhosts/v/deletion/protection", json!({}), 204, ""),
            ("DELETE vhosts/v", json!({}), 204, ""),
            ("POST vhosts/v/deletion/protection", json!({}), 404, ""),
            ("POST definitions", exported, 204, ""),
            ("GET definitions/v", json!({}), 200, r#""protected_from_deletion": true"#),
            ("DELETE vhosts/v", json!({}), 412, "protected"),
        ],
    );
    broker.script("stop_app\nreset\nstart_app");
    assert_eq!(broker.script("list_vhosts -s"), "/\n");
}

#[test]
fn a_negative_limit_is_listed_and_limits_nothing() {
    let broker = Broker::start();
    let http = broker.http();
    http.ok("PUT vhost-limits/%2F/max-queues", json!({"value": -1}));
    broker.client().run([queue("q")]);
    assert_eq!(http.get("vhost-limits"), json!([{"vhost": "/", "value": {"max-queues": -1}}]));
    http.ok("PATCH vhost-limits/%2F", json!({"max-queues": null}));
    assert_eq!(http.get("vhost-limits"), json!([]));
}

#[test]
fn an_import_takes_what_rabbitmq_takes() {
    let broker = Broker::start();
    let http = broker.http();
    let file = r#"{
        "vhosts": [{"name": "v", "limits": [["max-queues", 50]],},],
        "users": [{"name": "u", "hashing_algorithm": "SHA256", "tags": "",
                   "password_hash": "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR"}],
        "policies": [{"vhost": "v", "name": "p", "pattern": ",]", "priority": 1.0,
                      "definition": {"stream-filter-size-bytes": 32}}],
        "parameters": [{"vhost": "/", "component": "shovel", "name": "s", "value": {
            "src-protocol": "local", "src-uri": "amqp://localhost:1", "src-queue": "from", "src-exchange-key": "",
            "delete-after": 0, "src-delete-after": "never", "src-queue-args": [], "dest-publish-properties": [],
            "dest-uri": "amqp://?frame_max=8192&channel_max=9&auth_mechanism=plain", "dest-queue": "to",
            "add-timestamp-header": true}}],
    }"#;
    let part =
        |name: &str| format!("--b\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{file}\r\n--b--\r\n");
    let form = http.with("Content-Type", "multipart/form-data; boundary=b");
    assert!(form.send("POST definitions", &part("other")).text.contains("no field named 'file'"));
    let reply = form.send("POST definitions", &part("file"));
    assert_eq!(reply.status, 204, "{reply:?}");
    assert_answers(
        &http,
        &[
            ("POST definitions", json!({}), 204, ""),
            ("GET vhost-limits/v", json!({}), 200, r#"{"max-queues":50}"#),
            ("POST users/u/authenticate", json!({"password": "test12"}), 204, ""),
            ("GET policies/v/p?columns=pattern", json!({}), 200, r#""pattern":",]""#),
            ("PUT policies/v/p", json!({"pattern": "", "priority": 1.5, "definition": {}}), 400, "priority"),
        ],
    );
    eventually("running".into(), || column(&http.get("shovels"), "state"));
    let mut client = broker.client();
    client.fill("from", "a");
    client.await_ready("to", 1);
    assert!(client.fetch("to").headers()["x-shovelled-timestamp"].is_number());
}

#[test]
fn queues_channels_and_vhosts_have_the_figures_that_monitors_read() {
    let broker = Broker::start();
    let (http, mut client) = (broker.http(), broker.client());
    let stamped = |time| put("q", "m").properties(|properties| properties.with_timestamp(time));
    client.run([queue("q"), queue("other"), stamped(7), stamped(8), qos(1), consume("q", "c")]);
    client.receive(1);
    assert_eq!(column(&http.get("queues"), "head_message_timestamp"), "null 7");
    client.run([ack(1)]);
    client.receive(1);
    let shown = http.get("queues/%2F/q");
    assert_eq!([&shown["head_message_timestamp"], &shown["deliveries"][0]["stats"]["deliver_get"]], [8, 2]);

    let metrics = |path: &str| broker.anonymous("metrics").send(&format!("GET /metrics/{path}"), "").text;
    let detailed = metrics("detailed?family=queue_metrics&queue=q");
    assert!(detailed.contains(r#"queue_head_message_timestamp{vhost="/",queue="q"} 8"#), "{detailed}");
    assert!(!detailed.contains(r#"queue="other""#), "{detailed}");
    assert!(metrics("memory-breakdown").contains("\nrabbitmq_memory_other_system_bytes "));

    eventually(true, || http.get("channels")[0]["idle_since"].is_string());
    let received = http.get("vhosts/%2F")["recv_oct"].as_u64();
    drop(client);
    eventually(json!([]), || http.get("connections"));
    assert!(received > Some(0) && http.get("vhosts/%2F")["recv_oct"].as_u64() >= received);
}
