//! Which queues a message reaches.

use crate::support::*;

/// Binds a new queue as each row says, publishes the messages, and compares what the queue holds.
#[track_caller]
fn assert_routes(exchange: &str, messages: &[Request], rows: &[(&str, Value, &str)]) {
    let broker = Broker::start();
    let mut client = broker.client();
    for (row, (key, arguments, _)) in rows.iter().enumerate() {
        client.run([queue(row.to_string()), bind(&row.to_string(), exchange, key).args(arguments.clone())]);
    }
    client.run(messages.to_vec());
    for (row, (key, arguments, expected)) in rows.iter().enumerate() {
        assert_eq!(client.drain(&row.to_string()), *expected, "{key:?} {arguments}");
    }
}

#[test]
fn direct_matches_the_whole_key_and_fanout_ignores_it() {
    let messages = |exchange| ["a", "A", "a.b", ""].map(|key| publish(exchange, key, format!("<{key}>")));
    let rows = [("a", "<a>"), ("a", "<a>"), ("#", ""), ("", "<>")];
    assert_routes("amq.direct", &messages("amq.direct"), &rows.map(|(key, got)| (key, json!({}), got)));
    assert_routes("amq.fanout", &messages("amq.fanout"), &[("x", json!({}), "<a> <A> <a.b> <>")]);
}

#[test]
fn topic_matches_words() {
    let keys = ["", "a", "a.b", "a.b.c", "a.", ".", "a*"];
    let rows = [
        ("", "<>"),
        ("#", "<> <a> <a.b> <a.b.c> <a.> <.> <a*>"),
        ("#.#", "<> <a> <a.b> <a.b.c> <a.> <.> <a*>"),
        ("*", "<a> <a*>"),
        ("*.*", "<a.b> <a.> <.>"),
        ("a.#", "<a> <a.b> <a.b.c> <a.>"),
        ("a.*.#", "<a.b> <a.b.c> <a.>"),
        ("#.b.#", "<a.b> <a.b.c>"),
        ("a.", "<a.>"),
        ("a*", "<a*>"),
    ];
    let messages = keys.map(|key| publish("amq.topic", key, format!("<{key}>")));
    assert_routes("amq.topic", &messages, &rows.map(|(key, got)| (key, json!({}), got)));
}

#[test]
fn headers_match_all_or_any() {
    let message = |body| publish("amq.headers", "", body);
    let messages = [
        message("none"),
        message("a").headers(json!({"a": 1})),
        message("ab").headers(json!({"a": 1, "b": "2"})),
        message("other").headers(json!({"a": "1"})),
        message("x").headers(json!({"x-k": 1})),
    ];
    let rows = [
        (json!({}), "none a ab other x"),
        (json!({"x-match": "any"}), ""),
        (json!({"a": 1, "b": "2"}), "ab"),
        (json!({"x-match": "any", "a": 1, "b": "2"}), "a ab"),
        (json!({"a": null}), "a ab other"),
        (json!({"x-match": "all", "x-k": 1}), "none a ab other x"),
        (json!({"x-match": "all-with-x", "x-k": 1}), "x"),
        (json!({"x-match": "any", "x-k": 1, "b": "2"}), "ab"),
        (json!({"x-match": "any-with-x", "x-k": 1, "b": "2"}), "ab x"),
    ];
    assert_routes("amq.headers", &messages, &rows.map(|(arguments, got)| ("", arguments, got)));
}

#[test]
fn many_paths_and_cycles_give_one_copy_under_the_original_address() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([
        exchange("a", "topic"),
        exchange("b", "fanout").with(Internal),
        bind_exchange("b", "a", "#"),
        bind_exchange("a", "b", ""),
        bind_exchange("a", "a", "#"),
        queue("q"),
        bind("q", "a", "*"),
        bind("q", "a", "#"),
        bind("q", "b", ""),
        queue("behind"),
        bind("behind", "b", ""),
        publish("a", "key", "once"),
        unbind_exchange("b", "a", "#"),
        publish("a", "key", "later"),
    ]);
    assert_eq!(client.drain("q"), "once later");
    let [behind] = &client.fetch_all("behind")[..] else { panic!("not one message") };
    assert_eq!((&*behind.exchange, &*behind.key), ("a", "key"));
}

#[test]
fn a_binding_is_its_ends_key_and_arguments() {
    let broker = Broker::start();
    let mut client = broker.client();
    let marked = json!({"mark": 1});
    client.run([
        queue("q"),
        bind("q", "amq.direct", "k"),
        bind("q", "amq.direct", "k"),
        bind("q", "amq.direct", "k").args(marked.clone()),
        unbind("q", "amq.direct", "k"),
        publish("amq.direct", "k", "bound"),
        unbind("q", "amq.direct", "k").args(marked),
        publish("amq.direct", "k", "unbound"),
    ]);
    assert_eq!(client.drain("q"), "bound");
}

#[test]
fn bindings_go_with_either_end() {
    let broker = Broker::start();
    let mut client = broker.client();
    for (remove, create) in [
        (delete("q"), queue("q")),
        (delete_exchange("near"), exchange("near", "fanout")),
        (delete_exchange("far"), exchange("far", "fanout")),
    ] {
        client.run([exchange("near", "fanout"), exchange("far", "fanout"), queue("q")]);
        client.run([bind_exchange("far", "near", ""), bind("q", "far", ""), remove, create]);
        client.run([publish("near", "", "m")]);
        assert_eq!(client.ready("q"), 0);
    }
}

#[test]
fn only_an_unroutable_mandatory_message_is_returned() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([
        queue("q"),
        put("q", "routed").with(Mandatory),
        put("nowhere", "dropped"),
        publish("amq.direct", "key", "returned").with(Mandatory).headers(json!({"a": 1})),
    ]);
    assert_eq!(summary(&client.returns), "returned");
    let returned = &client.returns[0];
    assert_eq!((&*returned.exchange, &*returned.key), ("amq.direct", "key"));
    assert_eq!(returned.headers(), json!({"a": 1}));
}

#[test]
fn vhosts_share_nothing() {
    let mut broker = Broker::start();
    broker.ctl(&["add_vhost", "other"]);
    broker.script("set_permissions -p other guest .* .* .*");
    for vhost in ["/", "other"] {
        broker.client_in(vhost).run([queue("q"), bind("q", "amq.fanout", ""), exchange(vhost, "direct")]);
    }
    for vhost in ["/", "other"] {
        broker.client_in(vhost).run([publish("amq.fanout", "", vhost)]);
    }
    broker.restart();
    for (vhost, neighbour) in [("/", "other"), ("other", "/")] {
        let mut client = broker.client_in(vhost);
        assert_eq!(client.drain("q"), vhost);
        assert!(!client.exists(exchange(neighbour, "direct")));
    }
}
