use super::{assert_answers, column};
use crate::support::*;

const USERS: [&str; 5] = ["none", "management", "policymaker", "monitoring", "administrator"];

/// Each user has the tag of their name, and permissions in the vhost `own` but not in `other`.
fn broker() -> Broker {
    let broker = Broker::start();
    let http = broker.http();
    for vhost in ["own", "other"] {
        http.ok(&format!("PUT vhosts/{vhost}"), json!({}));
        http.ok(&format!("PUT queues/{vhost}/q"), json!({}));
        http.ok(&format!("PUT vhost-limits/{vhost}/max-queues"), json!({"value": 9}));
        for kind in ["policies", "operator-policies"] {
            http.ok(
                &format!("PUT {kind}/{vhost}/p"),
                json!({"pattern": "q", "definition": {"max-length": 9}, "apply-to": "queues"}),
            );
        }
    }
    for user in USERS {
        http.ok(&format!("PUT users/{user}"), json!({"password": "p", "tags": user}));
        http.ok(&format!("PUT user-limits/{user}/max-channels"), json!({"value": 9}));
        http.ok(&format!("PUT permissions/own/{user}"), json!({"configure": ".*", "write": ".*", "read": ".*"}));
    }
    broker
}

/// The tag that a route takes, said again here, so that a new route fails until somebody has thought about it.
fn needs(method: &str, path: &str) -> &'static str {
    let Some(path) = path.strip_prefix("/api/") else {
        assert!(
            matches!((method, path), ("GET", "/" | "/console/{*path}" | "/js/oidc-oauth/login-callback.html")),
            "{method} {path}"
        );
        return "nothing";
    };
    match (method, &Vec::from_iter(path.split('/'))[..]) {
        ("POST", ["openid-login" | "openid-callback"])
        | ("DELETE", ["session"])
        | ("GET", ["version" | "auth"] | ["health", _, "reached-target-cluster-size"])
        | ("GET", ["health", _, "is-in-service" | "ready-to-serve-clients" | "below-node-connection-limit"]) => {
            "nothing"
        }
        ("GET", ["vhosts"] | ["vhosts", _, "connections" | "channels"] | ["vhost-limits" | "consumers", ..]) => {
            "any view"
        }
        ("GET", ["stream", "connections", _] | ["stream", "publishers" | "consumers", _, ..]) => "any view",
        (_, ["stream", ..]) => "management",
        ("GET", ["overview" | "whoami" | "routes" | "cluster-name" | "extensions" | "feature-flags"])
        | ("GET", ["deprecated-features" | "health" | "healthchecks" | "aliveness-test" | "user-limits", ..])
        | ("POST", ["history"])
        | ("GET", ["attention" | "events" | "map" | "trace" | "channels", ..])
        | ("GET", ["policies" | "operator-policies"] | ["policies" | "operator-policies", _])
        | ("GET", ["policies" | "operator-policies", _, _, "matches"])
        | (_, ["session" | "queues" | "exchanges" | "bindings" | "connections", ..]) => "management",
        (_, ["shovels" | "federation-links", "vhost", ..]) => "policymaker",
        (_, ["shovels" | "federation-links", ..]) => "monitoring",
        (_, ["policies" | "parameters", ..]) | ("GET", ["global-parameters", ..]) => "policymaker",
        ("GET", ["nodes" | "plugins", ..] | ["auth", "attempts", _]) => "monitoring",
        (_, ["plugins" | "backup" | "restore" | "migrate" | "all-configuration" | "auth" | "feature-flags", ..]) => {
            "administrator"
        }
        (_, ["node" | "vhosts" | "users" | "permissions" | "topic-permissions" | "definitions" | "rebalance", ..])
        | (_, ["operator-policies" | "vhost-limits" | "user-limits" | "global-parameters" | "cluster-name", ..]) => {
            "administrator"
        }
        _ => panic!("who may {method} {path}?"),
    }
}

#[test]
fn every_route_admits_only_its_tags_in_their_vhosts() {
    let broker = broker();
    let routes = broker.http().get("routes");
    assert!(routes.as_array().unwrap().len() > 100);
    for route in routes.as_array().unwrap() {
        let [method, path] = ["method", "path"].map(|field| route[field].as_str().unwrap());
        let has_vhost = path.contains("{vhost}");
        let callers = USERS.into_iter().chain(["nobody"]).flat_map(|user| [(user, "own"), (user, "other")]);
        for (user, vhost) in callers.filter(|&(_, vhost)| has_vhost || vhost == "own") {
            let admitted = match (needs(method, path), user) {
                ("nothing", _) => true,
                (_, "nobody" | "none") => false,
                // An administrator's changes have tests of their own, and would take apart what this one stands on.
                (_, "administrator") if method != "GET" || path.starts_with("/api/trace") => continue,
                (_, "administrator") | ("any view", "monitoring") => true,
                (tag, _) => vhost == "own" && (tag == user || tag == "management" || tag == "any view"),
            };
            let filled = path.split('/').map(|segment| match segment {
                "{vhost}" => vhost,
                "{username}" => user,
                "{kind}" => "q",
                _ if segment.starts_with('{') => "absent",
                _ => segment,
            });
            let request = format!("{method} {}", Vec::from_iter(filled).join("/"));
            let nobody = broker.anonymous("HTTP");
            let client = if user == "nobody" { nobody } else { nobody.login(user, "p") };
            // Only the status is read, since a trace has no end.
            let mut start = [0; 12];
            std::io::Read::read_exact(&mut client.open(&client.request(&request, "{}")), &mut start).unwrap();
            let status = str::from_utf8(&start[9..]).unwrap();
            assert!((status != "401") == admitted && status != "500", "{status} for {request} as {user}");
        }
    }
}

#[test]
fn a_list_holds_only_what_its_caller_may_see() {
    let broker = broker();
    let mut clients = [broker.client_in("other"), broker.login("management", "p", "own").unwrap()];
    clients.iter_mut().for_each(|client| client.run([consume("q", "c")]));
    let [management, policymaker, monitoring, administrator] =
        [1, 2, 3, 4].map(|index| broker.http().login(USERS[index], "p"));
    let everyone = "administrator management monitoring none policymaker";
    for (path, field, expected) in [
        ("vhosts", "name", ["own", "/ other own", "/ other own"]),
        ("vhost-limits", "vhost", ["own", "other own", "other own"]),
        ("user-limits", "user", ["management", everyone, everyone]),
        ("queues", "vhost", ["own", "own", "other own"]),
        ("queues/detailed", "vhost", ["own", "own", "other own"]),
        ("bindings", "vhost", ["own", "own", "other own"]),
        ("policies", "vhost", ["own", "own", "other own"]),
        ("operator-policies", "vhost", ["own", "own", "other own"]),
        ("connections", "user", ["management", "guest management", "guest management"]),
        ("channels", "user", ["management", "guest management", "guest management"]),
        ("consumers", "consumer_tag", ["c", "c c", "c c"]),
    ] {
        let seen = [&management, &monitoring, &administrator].map(|user| column(&user.get(path), field));
        assert_eq!(seen, expected, "{path}");
    }
    assert!(!column(&monitoring.get("exchanges"), "vhost").contains("other"));
    assert_eq!(column(&policymaker.get("parameters"), "vhost"), "own own");
    assert_eq!(policymaker.get("consumers/own"), json!([]));
    let totals = [&management, &monitoring].map(|user| user.get("overview")["object_totals"].clone());
    assert_eq!(totals.map(|totals| [totals["queues"].clone(), totals["connections"].clone()]), [[1, 1], [2, 2]]);
}

#[test]
fn a_connection_is_closed_by_its_user_or_an_administrator() {
    let broker = broker();
    let mut client = broker.login("management", "p", "own").unwrap();
    let name = column(&broker.http().get("connections"), "name").replace(' ', "%20").replace('>', "%3E");
    for (user, sees, closes) in [("policymaker", 401, 401), ("monitoring", 200, 401), ("management", 200, 204)] {
        let http = broker.http().login(user, "p").with("X-Reason", "bye");
        for path in [
            format!("connections/{name}"),
            format!("connections/{name}/channels"),
            format!("channels/{name}%20(1)"),
            "connections/username/management".into(),
        ] {
            assert_eq!(http.send(&format!("GET {path}"), "").status, sees, "{path} as {user}");
        }
        assert_eq!(http.send(&format!("DELETE connections/{name}"), "").status, closes, "{user}");
        assert_eq!(http.send("DELETE connections/username/management", "").status, closes, "{user}");
    }
    assert_refused(client.reply(), "connection 320 CONNECTION_FORCED - bye");
}

#[test]
fn no_tag_stands_in_for_permissions() {
    let broker = broker();
    broker.http().ok("POST bindings/own/e/amq.direct/q/q", json!({}));
    broker.http().ok("PUT exchanges/own/x", json!({}));
    broker.http().ok("PUT permissions/own/administrator", json!({"configure": "", "write": "", "read": ""}));
    let message = json!({"routing_key": "q", "payload": "", "payload_encoding": "string"});
    assert_answers(
        &broker.http().login("administrator", "p"),
        &[
            ("PUT queues/other/new", json!({}), 401, "access to vhost 'other' refused"),
            ("PUT queues/own/new", json!({}), 401, "configure access"),
            ("PUT exchanges/own/new", json!({}), 401, "configure access"),
            ("DELETE queues/own/q", json!({}), 401, "configure access"),
            ("DELETE exchanges/own/x", json!({}), 401, "configure access"),
            ("POST bindings/own/e/x/q/q", json!({}), 401, "write access"),
            ("DELETE bindings/own/e/amq.direct/q/q/~", json!({}), 401, "write access"),
            ("DELETE queues/own/q/contents", json!({}), 401, "read access"),
            (
                "POST queues/own/q/get",
                json!({"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"}),
                401,
                "read access",
            ),
            ("POST exchanges/own/amq.default/publish", message, 400, "403 ACCESS_REFUSED"),
        ],
    );
    assert_answers(
        &broker.http().login("policymaker", "p"),
        &[
            ("PUT parameters/vhost-limits/own/limits", json!({"value": {}}), 401, "administrator"),
            ("DELETE parameters/operator_policy/own/p", json!({}), 401, "administrator"),
        ],
    );
}
