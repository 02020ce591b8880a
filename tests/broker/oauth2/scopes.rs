//! What scopes allow, and which claims hold them.

use super::*;

/// The operations that a token allows in the vhost `/`, or "refused".
fn allowed(broker: &Broker, token: &str) -> String {
    let Ok(mut client) = broker.login("any", token, "/") else { return "refused".into() };
    let operations = [
        ("declare", queue("q-ann")),
        ("declare-red", queue("q-red")),
        ("get", get("base")),
        ("put", put("none", "")),
        ("topic", publish("amq.topic", "ann.a", "")),
        ("topic-b", publish("amq.topic", "b", "")),
        ("bind", bind("base", "amq.topic", "ann.#")),
    ];
    let mut names = Vec::new();
    for (name, request) in operations {
        match client.attempt([request]) {
            Ok(()) => names.push(name),
            refusal => {
                assert_refused(refusal, "channel 403");
                client.run([channel_close_ok(), channel_open()]);
            }
        }
    }
    names.join(" ")
}

#[test]
fn scopes_give_rights_by_vhost_name_and_routing_key() {
    let provider = Provider::start();
    let broker = Broker::with_config(&provider.config("scope_prefix = ''"));
    broker.client().run([queue("base")]);
    for (scope, expected) in [
        ("tag:administrator", "refused"),
        ("configure:other/* configure:* configure:*/*/*/* Configure:*/* configure:%zz/* mq.configure:*/*", "refused"),
        ("configure:%2F/q-*", "declare declare-red"),
        ("configure:%2f/q%2Dann configure:*/q", "declare"),
        ("write:*/* read:*/*", "get put"),
        ("write:*/*/* read:*/*/*", "get put topic topic-b bind"),
        ("write:*/amq.default", "put"),
        ("write:*/amq.topic/{sub}.*", "topic"),
        ("write:*/base read:*/amq.topic/ann.*", "bind"),
        ("write:*/base read:*/amq.topic/bob.*", ""),
        ("configure:{vhost}/q-{team}", "declare-red"),
        ("configure:*/q-{star}", ""),
    ] {
        let token = provider.token(json!({"scope": scope, "team": "red", "star": "*"}));
        assert_eq!(allowed(&broker, &token), expected, "{scope}");
    }

    // A local user of the same name lends a token nothing.
    let http = bearer(&broker, &provider.token(json!({"sub": "guest2", "scope": "tag:monitoring tag:own read:*/*"})));
    broker.script("add_user guest2 p\nset_user_tags guest2 administrator\nset_permissions guest2 .* .* .*");
    assert_eq!(http.get("whoami")["tags"], json!(["monitoring", "own"]));
    assert_eq!([http.status("GET users", Value::Null), http.status("PUT queues/%2F/q", json!({}))], [401, 401]);
    assert_eq!(
        http.status("POST queues/%2F/base/get", json!({"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"})),
        200
    );
    assert_eq!(whoami(&broker, &provider.token(json!({"scope": "read:*/*"}))), None);
}

#[test]
fn scopes_and_names_are_found_where_each_provider_puts_them() {
    let provider = Provider::start();
    let broker = Broker::with_config(&provider.config(
        r#"
        resource_server_type = "broker"
        preferred_username_claims = ["preferred_username", "email"]
        accepted_issuers = ["https://login.microsoftonline.com/tenant/v2.0"]
        additional_scopes_keys = ["roles", "scp", "permissions", "realm_access.roles", "resource_access.my.app.roles",
            "https://example.com/claims", "groups.scopes"]
        scope_aliases = { "Queue Readers" = ["mq.read:*/*"], "api://mq/Write" = ["mq.write:*/*", "mq.tag:management"] }
        "#,
    ));
    broker.client().run([queue("base")]);
    let request = |kind: &str, locations: Value, actions: Value| json!({"authorization_details": [{"type": kind, "locations": locations, "actions": actions}]});
    for (claims, expected) in [
        // Keycloak
        (json!({"aud": ["mq", "account"], "realm_access": {"roles": ["offline_access", "mq.read:*/*"]}}), "get"),
        (json!({"resource_access": {"my.app": {"roles": ["mq.read:*/*"]}, "b": {"roles": ["mq.write:*/*"]}}}), "get"),
        (
            json!({"authorization": {"permissions": [{"scopes": ["mq.read:*/*"]}, {"rsid": 1}, {"scopes": "mq.write:*/*"}]}}),
            "get put",
        ),
        // Entra
        (json!({"iss": "https://login.microsoftonline.com/tenant/v2.0", "roles": ["Queue Readers"]}), "get"),
        (json!({"iss": "https://sts.windows.net/tenant/", "scp": "User.Read api://mq/Write"}), "put"),
        (json!({"iss": "https://sts.windows.net/other/", "scp": "api://mq/Write"}), "refused"),
        // Auth0
        (json!({"scope": "openid mq.write:*/*", "permissions": ["mq.read:*/*"]}), "get put"),
        (json!({"https://example.com/claims": {"mq": "read:*/*", "other": ["write:*/*"]}}), "get"),
        // Others
        (json!({"groups": [{"scopes": ["mq.read:*/*", 1]}, 2], "roles": 3, "unlisted": "mq.write:*/*"}), "get"),
        (request("broker", json!("cluster:m*/vhost:%2F/queue:q-ann"), json!("configure")), "declare"),
        (
            request("broker", json!(["vrn/cluster:mq/exchange:amq.topic/routing-key:b"]), json!(["write", "fly"])),
            "topic-b",
        ),
        (
            request("broker", json!(["cluster:other", "vhost:*", "cluster:mq/queue:a/exchange:b"]), json!(["read"])),
            "refused",
        ),
        (request("other", json!(["cluster:mq"]), json!(["read"])), "refused"),
    ] {
        let token = provider.token(changed(json!({"scope": ""}), claims.clone()));
        assert_eq!(allowed(&broker, &token), expected, "{claims}");
    }
    for (claims, name) in [
        (json!({"email": "a@b", "preferred_username": "zoë"}), "zoë"),
        (json!({"email": "a@b", "preferred_username": 1}), "a@b"),
        (json!({"client_id": "app"}), "ann"),
        (json!({"sub": null, "client_id": "app"}), "app"),
        (changed(request("broker", json!("cluster:mq"), json!("monitoring")), json!({"scope": ""})), "ann"),
    ] {
        assert_eq!(whoami(&broker, &provider.token(claims)).as_deref(), Some(name));
    }
}
