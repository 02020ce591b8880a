//! Another back end's users on the HTTP API.

use super::*;

const ANN: &str = "ann-policymaker";

fn names(list: &Value, field: &str) -> String {
    Vec::from_iter(list.as_array().unwrap().iter().map(|one| one[field].as_str().unwrap())).join(" ")
}

fn console(broker: &Broker) -> Http {
    let browser = broker.anonymous("HTTP").with("X-Requested-With", "leveret");
    let session = browser.login(ANN, PASSWORD).send("POST session", "");
    browser.with("Cookie", session.header("set-cookie").unwrap().split_once(';').unwrap().0)
}

#[test]
fn a_caller_has_the_back_ends_tags_and_vhosts_and_nothing_of_a_namesake() {
    let (service, broker) = start("auth.cache.ttl = '200ms'");
    add_user(&broker, ANN, "local", "administrator", "other");
    let _namesake = broker.login(ANN, "local", "other").unwrap();
    let ann = console(&broker);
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
    // A session outlasts an outage, but not a refusal.
    for (answer, status) in [((500, ""), 503), ((200, "allow management"), 200), ((200, "deny"), 401)] {
        service.change(|state| state.answers = vec![("/user username=ann-", answer.0, answer.1)]);
        eventually(status, || ann.send("GET whoami", "").status);
    }
    let asked = service.count("/user username=ann-");
    assert_eq!((ann.send("GET whoami", "").status, service.count("/user username=ann-")), (401, asked));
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

#[test]
fn a_node_whose_back_end_is_down_says_so_and_one_whose_is_slow_is_waited_for() {
    let service = Service::start();
    let cluster = Cluster::empty().grown(2, &service.config("'http', 'internal'"));
    let _own = cluster[1].login(ANN, PASSWORD, "/").unwrap();
    let ann = console(&cluster[0]);
    // From here on the first node has the login in its cache.
    assert_eq!(ann.get("whoami")["name"], ANN);
    service.change(|state| state.answers = vec![("/user", 500, "")]);
    assert_eq!(ann.status("PUT queues/%2F/q", json!({"node": Cluster::name(1)})), 503);

    service.change(|state| (state.answers, state.held) = (Vec::new(), Some("/user")));
    std::thread::scope(|threads| {
        let listing = threads.spawn(|| ann.get("connections"));
        // Longer than a node has for a local user's query.
        std::thread::sleep(std::time::Duration::from_secs(3));
        service.change(|state| state.held = None);
        assert_eq!(names(&listing.join().unwrap(), "user"), ANN);
    });
}

#[test]
fn an_outage_is_no_refusal_and_does_not_stop_a_logout() {
    let (service, broker) = start("auth.cache.ttl = '200ms'");
    let ann = console(&broker);
    service.change(|state| state.answers = vec![("/vhost", 500, "")]);
    assert_eq!(ann.send("GET queues/%2F", "").status, 503);
    service.change(|state| state.answers = vec![("/user", 500, "")]);
    eventually(503, || ann.send("GET whoami", "").status);
    assert_eq!(ann.send("DELETE session", "").status, 204);
    service.change(|state| state.answers.clear());
    assert_eq!(ann.send("GET whoami", "").status, 401);
}

#[test]
fn a_policymakers_shovel_is_no_way_round_the_throttle_or_to_the_back_ends_reasons() {
    let (service, broker) = start("auth.throttle = {burst = 1, interval = '1m'}");
    let shovel = json!({"src-uri": "amqp://bob:guess@", "reconnect-delay": 1, "src-queue": "a", "dest-uri": "amqp://bob:guess@", "dest-queue": "b"});
    let ann = broker.anonymous("HTTP").login(ANN, PASSWORD);
    ann.ok("PUT parameters/shovel/%2F/s", json!({"value": shovel}));
    let reason = || broker.http().get("shovels")[0]["reason"].to_string();
    eventually(true, || reason().contains("login of user 'bob' failed"));
    let address = service.address.to_string();
    assert!(!reason().contains(&address) && broker.log().contains(&format!("{address}/user says deny")));
    let node = broker.http().get("overview")["node"].take();
    let attempts = || broker.http().get(&format!("auth/attempts/{}", node.as_str().unwrap()));
    eventually(true, || attempts()[0]["auth_attempts_throttled"].as_u64() > Some(0));
}
