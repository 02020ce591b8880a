//! Who is admitted, with whose rights, and what the service is asked.

use std::fs;
use std::sync::Arc;

use tokio_rustls::rustls::ServerConfig;

use super::*;
use crate::mqtt::client::{message, v5};
use crate::stomp::Stomp;

/// The forms are those that RabbitMQ 4.2 sends, but for the order of their fields.
#[test]
fn every_protocol_asks_the_service_what_rabbitmq_would() {
    let (service, broker) = start("");
    let mut ann = broker.login("ann-management", PASSWORD, "/").unwrap();
    ann.run([queue("q"), bind("q", "amq.topic", "a.#"), publish("amq.topic", "a.b", "1"), put("q", "2")]);
    assert_eq!(ann.drain("q"), "1 2");
    for (request, refusal) in [
        (queue("no"), "403 ACCESS_REFUSED - configure access to queue 'no' in vhost '/'"),
        (get("no"), "403 ACCESS_REFUSED - read access to queue 'no'"),
        (consume("no", "c"), "403 ACCESS_REFUSED - read access to queue 'no'"),
        (purge("no"), "403 ACCESS_REFUSED - read access to queue 'no'"),
        (put("q", "").properties(|all| all.with_user_id("bob".into())), "406"),
        (publish("no", "", ""), "403 ACCESS_REFUSED - write access to exchange 'no'"),
        (publish("amq.topic", "no.b", ""), "403 ACCESS_REFUSED - write access to topic 'no.b'"),
        (publish("amq.topic", "a.b", "").headers(json!({"CC": ["no"]})), "403 ACCESS_REFUSED - write access to topic"),
        (bind("q", "amq.topic", "no.#"), "403 ACCESS_REFUSED - read access to topic 'no.#'"),
        (queue("dead").args(json!({"x-dead-letter-exchange": "no"})), "403 ACCESS_REFUSED - write access to exchange"),
    ] {
        let mut ann = broker.login("ann-management", PASSWORD, "/").unwrap();
        assert_refused(ann.attempt([request]), &format!("channel {refusal}"));
    }
    let mut impersonator = broker.login("ann-impersonator", PASSWORD, "/").unwrap();
    impersonator.run([publish("amq.direct", "", "").properties(|all| all.with_user_id("bob".into()))]);

    let mut device = v5("dev").login("ann", PASSWORD).will("gone", 0).to(&broker).subscribed("a/+", 1);
    assert_eq!(device.try_subscribe("no/+", 1, &[]), 0x87);
    ann.run([bind("q", "amq.topic", "wills")]);
    device.send(&message("a/c", "3", 0));
    assert_eq!(device.receive().payload, b"3");
    device.send(&message("no/c", "", 0));
    assert_eq!(device.end(), Some(0x87));
    ann.await_ready("q", 2);

    let mut stomp = Stomp::connect_with(&broker, &format!("login:ann|passcode:{PASSWORD}")).0;
    stomp.call("SEND|destination:/topic/a.d", "4");
    stomp.send("SUBSCRIBE|destination:/amq/queue/q|id:1", "");
    stomp.messages("3 gone 4");
    stomp.send("SEND|destination:/topic/no", "");
    stomp.expect("ERROR");

    let (ann, secret) = ("username=ann-management&vhost=%2F", "password=hunter2+%26%3D%C3%BC");
    for form in [
        format!("/user username=ann-management&{secret}"),
        format!("/vhost {ann}&ip=127.0.0.1&tags=management"),
        format!("/resource {ann}&resource=exchange&name=amq.default&permission=write&tags=management"),
        format!("/user username=ann&{secret}&vhost=%2F&client_id=dev"),
        format!("/user username=ann&{secret}&vhost=%2F"),
        "/resource username=ann&vhost=%2F&resource=exchange&name=amq.topic&permission=read&tags=&client_id=dev".into(),
        "/topic username=ann&vhost=%2F&resource=topic&name=amq.topic&permission=write&tags=&routing_key=a.c\
         &variable_map.client_id=dev&variable_map.username=ann&variable_map.vhost=%2F"
            .into(),
    ] {
        assert!(service.change(|state| state.asked.contains(&format!("POST {form}"))), "{form}");
    }
    assert!(!broker.log().contains("hunter2"));
}

#[test]
fn rabbitmqs_keys_make_a_chain_in_which_nobody_gains_a_namesakes_rights() {
    let (service, folder) = (Service::start(), tempfile::tempdir().unwrap());
    let url = |subject| format!("auth_http.{subject}_path = http://{}/{subject}?key=hunter2\n", service.address);
    let chain = "auth_backends.10 = internal\nauth_backends.2 = cache\nauth_cache.cached_backend = http\n\
        auth_cache.cache_ttl = 600000\nauth_backends.1.authn = rabbit_auth_backend_internal\nauth_backends.1.authz = http\n";
    let file = folder.path().join("rabbitmq.conf");
    fs::write(&file, chain.to_owned() + &["user", "vhost", "resource", "topic"].map(url).concat()).unwrap();
    let broker = Broker::with_config(&Ended::run(leveretctl(folder.path()).arg("convert_config").arg(&file)).output());
    add_user(&broker, "both", "local", "administrator", "other");
    add_user(&broker, "split", PASSWORD, "monitoring", "other");
    service.change(|state| {
        state.answers.extend([("=odd", 200, "allowed"), ("=sick", 500, "allow"), ("=loud", 201, "ALLOW\r\n")])
    });
    for (user, password, vhost, refusal) in [
        ("ann", PASSWORD, "/", ""),
        ("ann", "wrong", "/", REFUSED),
        ("ann", PASSWORD, "other", "connection 530"),
        ("both", PASSWORD, "/", ""),
        ("both", PASSWORD, "other", "connection 530"),
        ("both", "local", "other", ""),
        ("both", "local", "/", "connection 530"),
        ("split", PASSWORD, "/", ""),
        ("split", PASSWORD, "other", "connection 530"),
        ("odd", PASSWORD, "/", REFUSED),
        ("sick", PASSWORD, "/", REFUSED),
        ("loud", PASSWORD, "/", ""),
    ] {
        let seen = broker.login(user, password, vhost).err().unwrap_or_default();
        assert!(
            seen.starts_with(refusal) && seen.is_empty() == refusal.is_empty(),
            "{user} {password} {vhost}: {seen}"
        );
    }
    assert_eq!(service.count("GET /user key=hunter2&username=ann&password=hunter2"), 1, "the login is cached");
    let nobody = broker.anonymous("HTTP");
    assert_eq!(nobody.login("split", PASSWORD).get("whoami")["tags"], json!(["monitoring"]));
    assert_eq!(nobody.login("both", PASSWORD).send("GET whoami", "").status, 401);

    let mut namesake = broker.login("both", PASSWORD, "/").unwrap();
    broker.ctl(&["delete_user", "both"]);
    namesake.run([queue("q")]);
    assert!(broker.ctl(&["authenticate_user", "ann", PASSWORD]).contains("Success"));
    let shown = broker.script("environment\nreport") + &broker.log();
    assert!(shown.contains("user_url") && !shown.contains("hunter2"));
}

#[test]
fn a_service_is_trusted_by_its_authority_alone() {
    let identity = || rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let (own, stranger, folder) = (identity(), identity(), tempfile::tempdir().unwrap());
    let key = own.signing_key.serialize_der().try_into().unwrap();
    #[expect(deprecated, reason = "ring is what the broker is built with")]
    let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
    let tls = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let tls = tls.with_no_client_auth().with_single_cert(vec![own.cert.der().clone()], key).unwrap();
    let (service, file) = (Service::with_tls(Some(tls.into())), folder.path().join("ca.pem"));
    for (trusted, is_admitted) in [(&own, true), (&stranger, false)] {
        fs::write(&file, trusted.cert.pem()).unwrap();
        let config = service.config("'http'").replace("http://", "https://");
        let broker = Broker::with_config(&format!("{config}auth.http.ca = '{}'", file.display()));
        assert_eq!(broker.login("ann", PASSWORD, "/").is_ok(), is_admitted);
        assert_eq!(broker.log().contains("certificate"), !is_admitted);
        assert_refused(broker.login("guest", "guest", "/"), REFUSED);
    }
}

#[test]
fn explain_access_names_the_back_end_and_the_reason() {
    let (service, broker) = start("");
    service.change(|state| state.answers.push(("username=bob", 200, "deny")));
    broker.script("add_user bob secret\nset_permissions bob ^bob ^amq\\.topic$ ^$\nset_topic_permissions bob amq.topic ^{username} ^$");
    for (words, expected) in [
        (
            "ann-monitoring",
            "authenticated by http, and authorised by http\n  Tags: monitoring\nAllowed: access to vhost '/'",
        ),
        ("ann --operation consume --queue no", "Refused: read access to queue 'no' in vhost '/': http://127.0.0.1"),
        ("bob", "says deny\nUser 'bob' is authenticated by internal"),
        ("bob", "vhost '/': configure '^bob', write '^amq\\.topic$', read '^$'"),
        ("bob --operation declare --queue bob.1", "Allowed: configure access to queue 'bob.1'"),
        (
            "bob --operation publish --queue q",
            "exchange 'amq.default' in vhost '/': the write pattern '^amq\\.topic$' does not",
        ),
        ("bob --operation publish --exchange amq.topic --routing-key ann", "Refused: write access to topic 'ann'"),
        ("--token hunter2", "Refused: no back end admits this login"),
    ] {
        let printed = broker.script(&format!("explain_access {words}"));
        assert!(printed.contains(expected) && !printed.contains("hunter2"), "{words}: {printed}");
    }
    let json =
        broker.try_ctl(&["explain_access", "bob", "--operation", "get", "--queue", "q", "--formatter", "json"]).json();
    assert_eq!((&json["allowed"], &json["user"]["authorized_by"]), (&json!(false), &json!("internal")));
    broker.assert_ctl_fails(&[
        ("explain_access bob --queue q", 64, "--operation"),
        ("explain_access bob --operation bind --queue q", 69, "a queue and an exchange"),
        ("explain_access bob -p absent", 65, "absent"),
    ]);
}

#[test]
fn the_limits_of_a_local_namesake_hold_for_another_back_ends_user() {
    let (_service, broker) = start("");
    broker.script("add_user ann local\nset_user_limits ann {\"max-connections\":1}");
    let _first = broker.login("ann", PASSWORD, "/").unwrap();
    assert_refused(broker.login("ann", PASSWORD, "/"), "connection 530");
}
