//! Another back end's users on the HTTP API.

use super::*;

const ANN: &str = "ann-policymaker";

fn names(list: &Value, field: &str) -> String {
    Vec::from_iter(list.as_array().unwrap().iter().map(|one| one[field].as_str().unwrap())).join(" ")
}

#[test]
fn a_caller_has_the_back_ends_tags_and_vhosts_and_nothing_of_a_namesake() {
    let (service, broker) = start("auth.cache.ttl = '200ms'");
    add_user(&broker, ANN, "local", "administrator", "other");
    let _namesake = broker.login(ANN, "local", "other").unwrap();
    let browser = broker.anonymous("HTTP").with("X-Requested-With", "leveret");
    let session = browser.login(ANN, PASSWORD).send("POST session", "");
    let ann = browser.with("Cookie", session.header("set-cookie").unwrap().split_once(';').unwrap().0);
    assert_eq!(ann.get("whoami"), json!({"name": ANN, "tags": ["policymaker"], "is_internal_user": false}));
    assert_eq!(names(&ann.get("vhosts"), "name"), "/");
    assert_eq!([ann.get("connections"), ann.get(&format!("connections/username/{ANN}"))], [json!([]), json!([])]);
    let message = json!({"routing_key": "q", "payload": "1", "payload_encoding": "string"});
    let getting = json!({"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"});
    for (request, body, status) in [
        ("PUT queues/%2F/q", json!({}), 201),
        ("PUT queues/%2F/no", json!({}), 401),
        ("GET queues/other", json!({}), 401),
        ("GET users", json!({}), 401),
        ("POST exchanges/%2F/amq.default/publish", message, 200),
        ("POST queues/%2F/q/get", getting, 200),
        ("PATCH queues/%2F/q", json!({"arguments": {"x-max-length": 9}}), 204),
        (&format!("DELETE connections/username/{ANN}"), json!({}), 204),
        (
            "PUT parameters/shovel/%2F/s",
            json!({"value": {"src-uri": "amqp:///other", "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b"}}),
            201,
        ),
    ] {
        assert_eq!(ann.status(request, body), status, "{request}");
    }
    let reason = || broker.api("GET shovels", Value::Null).1[0]["reason"].to_string();
    eventually(true, || reason().contains(&format!("refused for user 'http:{ANN}'")));
    assert_eq!(names(&broker.api("GET connections", Value::Null).1, "vhost"), "other");

    let root = broker.anonymous("HTTP").login("root-administrator", PASSWORD);
    assert_eq!(root.status("PUT vhosts/new", json!({})), 201);
    let shovel = json!({"src-uri": "amqp://", "src-queue": "q", "dest-uri": "amqp://ann:hunter2%20%26%3D%C3%BC@", "dest-queue": "moved"});
    root.ok("PUT parameters/shovel/%2F/t", json!({"value": shovel}));
    eventually(json!(1), || broker.api("GET queues/%2F/moved", Value::Null).1["messages"].take());

    assert_eq!(broker.anonymous("HTTP").with("Authorization", "Bearer hunter2").send("GET whoami", "").status, 401);
    service.change(|state| state.answers.push((ANN, 200, "deny")));
    eventually(401, || ann.send("GET whoami", "").status);
    assert!(!broker.log().contains("hunter2"));
}

#[test]
fn a_relayed_request_keeps_its_callers_rights() {
    let service = Service::start();
    let cluster = Cluster::empty().grown(2, &service.config("'http', 'internal'"));
    add_user(&cluster[0], ANN, "local", "administrator", "%2F");
    eventually(true, || cluster[1].login(ANN, "local", "/").is_ok());
    let mut guest = cluster[1].client();
    guest.run([queue("q"), queue("no"), put("q", "1")]);
    let _own = cluster[1].login(ANN, PASSWORD, "/").unwrap();
    let ann = cluster[0].anonymous("HTTP").login(ANN, PASSWORD);
    eventually(ANN.to_owned(), || names(&ann.get("connections"), "user"));
    assert_eq!(ann.ok("POST queues/%2F/q/peek", json!({}))["matched"], 1);
    let elsewhere = json!({"node": Cluster::name(1)});
    assert_eq!(
        [ann.status("PUT queues/%2F/r", elsewhere.clone()), ann.status("PUT queues/%2F/nor", elsewhere)],
        [201, 401]
    );
    let attempts = cluster[0].http().get(&format!("auth/attempts/{}", Cluster::name(1)));
    assert_eq!(names(&attempts, "protocol"), "amqp091");
}
