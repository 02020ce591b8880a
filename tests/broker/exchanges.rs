//! Declaring, binding and deleting exchanges.

use crate::support::*;

#[test]
fn the_standard_exchanges_exist_and_may_be_redeclared() {
    let broker = Broker::start();
    broker.client().run([
        exchange("amq.direct", "direct"),
        exchange("amq.fanout", "fanout"),
        exchange("amq.topic", "topic"),
        exchange("amq.headers", "headers"),
        exchange("amq.match", "headers"),
        exchange("amq.match", "passive ignores the type").with(Passive),
    ]);
}

#[test]
fn misuse_is_refused_in_rabbitmqs_words() {
    let broker = Broker::start();
    broker.client().run([
        exchange("x", "direct"),
        exchange("inner", "direct").with(Internal),
        queue("q"),
        bind("q", "x", ""),
    ]);
    let default = "channel 403 ACCESS_REFUSED - operation not permitted on the default exchange";
    let missing = "channel 404 NOT_FOUND - no exchange 'none' in vhost '/'";
    let rows = [
        (exchange("", "direct"), default),
        (delete_exchange(""), default),
        (bind("q", "", "k"), default),
        (unbind("q", "", "q"), default),
        (bind_exchange("", "x", ""), default),
        (bind_exchange("x", "", ""), default),
        (exchange("none", "direct").with(Passive), missing),
        (publish("none", "", "m"), missing),
        (bind("q", "none", ""), missing),
        (bind_exchange("none", "x", ""), missing),
        (bind_exchange("x", "none", ""), missing),
        (
            exchange("amq.mine", "direct"),
            "channel 403 ACCESS_REFUSED - exchange name 'amq.mine' contains reserved prefix 'amq.*'",
        ),
        (
            delete_exchange("amq.topic"),
            "channel 403 ACCESS_REFUSED - deletion of system exchange 'amq.topic' in vhost '/' not allowed",
        ),
        (
            publish("inner", "", "m"),
            "channel 403 ACCESS_REFUSED - cannot publish to internal exchange 'inner' in vhost '/'",
        ),
        (exchange("y", "odd"), "channel 406 PRECONDITION_FAILED - unknown exchange type 'odd'"),
        (delete_exchange("x").with(IfUnused), "channel 406 PRECONDITION_FAILED - exchange 'x' in vhost '/' in use"),
        (
            bind("q", "amq.match", "").args(json!({"x-match": "most"})),
            "channel 406 PRECONDITION_FAILED - Invalid x-match field",
        ),
        (
            bind("q", "amq.match", "").args(json!({"x-match": 1})),
            "channel 406 PRECONDITION_FAILED - Invalid x-match field",
        ),
        (
            exchange("y", "direct").args(json!({"alternate-exchange": 1})),
            "channel 406 PRECONDITION_FAILED - invalid type 'long' for arg 'alternate-exchange'",
        ),
    ];
    broker.assert_refuses(rows.map(|(request, refusal)| (vec![request], refusal)));
}

#[test]
fn a_redeclaration_must_agree() {
    let broker = Broker::start();
    let x = || exchange("x", "direct");
    broker.client().run([x(), x(), x().args(json!({"unknown": 1}))]);
    for (request, name, received, current) in [
        (exchange("x", "topic"), "type", "'topic'", "'direct'"),
        (x().without(Durable), "durable", "'false'", "'true'"),
        (x().with(AutoDelete), "auto_delete", "'true'", "'false'"),
        (x().with(Internal), "internal", "'true'", "'false'"),
        (x().args(json!({"alternate-exchange": "a"})), "alternate-exchange", "the value 'a' of type 'longstr'", "none"),
    ] {
        let refusal = format!(
            "channel 406 PRECONDITION_FAILED - inequivalent arg '{name}' for exchange 'x' in vhost '/': \
             received {received} but current is {current}"
        );
        assert_eq!(broker.client().call(request).unwrap_err(), refusal);
    }
}

#[test]
fn an_auto_delete_exchange_goes_with_its_last_binding() {
    let broker = Broker::start();
    let mut client = broker.client();
    let [inner, outer] = ["inner", "outer"].map(|name| exchange(name, "direct").with(AutoDelete));
    for last in [unbind("q", "inner", "b"), delete("q")] {
        client.run([inner.clone(), outer.clone(), queue("q"), unbind("q", "inner", "never bound")]);
        client.run([bind_exchange("inner", "outer", ""), bind("q", "inner", "a"), bind("q", "inner", "b")]);
        client.run([unbind("q", "inner", "a")]);
        assert!(client.exists(inner.clone()));
        client.run([last]);
        assert!(!client.exists(inner.clone()));
        assert!(!client.exists(outer.clone()));
    }
}
