//! Changes that are made only to what their author has seen.

use super::assert_answers;
use crate::support::*;

#[test]
fn a_conditional_change_neither_undoes_another_nor_brings_back_what_was_deleted() {
    let cluster = Cluster::start(2);
    let http = cluster[1].http();
    http.ok("PUT users/ann", json!({"password": "p", "tags": ""}));
    type Version = fn(&str) -> Value;
    let policy: Version = |text| json!({"pattern": text, "definition": {"max-length": 1}, "apply-to": "queues"});
    let rights: Version = |text| json!({"exchange": "amq.topic", "configure": "", "write": text, "read": ""});
    let rows: [(&str, &str, Version); 5] = [
        ("policies/%2F/p", "", policy),
        ("operator-policies/%2F/p", "", policy),
        ("permissions/%2F/ann", "", rights),
        ("topic-permissions/%2F/ann", "/amq.topic", rights),
        ("users/bob", "", |text| json!({"password": "p", "tags": text})),
    ];
    for (path, rest, version) in rows {
        let put = |header, tag: &str, text| http.with(header, tag).status(&format!("PUT {path}"), version(text));
        let tag = || http.send(&format!("GET {path}{rest}"), "").header("etag").unwrap().to_owned();
        assert_eq!([put("If-None-Match", "*", "a"), put("If-None-Match", "*", "b")], [201, 412], "{path}");
        let first = tag();
        assert_eq!([put("If-Match", &format!("W/{first}"), "b"), put("If-Match", &first, "c")], [204, 412], "{path}");
        let second = tag();
        http.ok(&format!("DELETE {path}{rest}"), Value::Null);
        assert_eq!([put("If-Match", &second, "c"), put("If-Match", "*", "c")], [404, 404], "{path}");
    }
    assert_eq!(http.with("If-None-Match", "*").status("PUT permissions/%2F/ann", rights("(")), 400);
    assert_eq!(http.with("If-None-Match", "*").status("PUT vhosts/%2F", json!({})), 412);
    assert_eq!(http.with("If-Match", "*").status("PUT vhosts/gone", json!({})), 404);

    http.ok("PUT queues/%2F/q", json!({"durable": true}));
    http.with("If-None-Match", "*").ok("PUT policies/%2F/p", policy("q"));
    assert_eq!(http.get("queues/%2F/q")["policy"], "p");
    assert_eq!(http.with("If-Match", "\"other\"").status("DELETE policies/%2F/p", Value::Null), 412);
    assert_eq!(http.with("If-Match", "*").status("DELETE policies/%2F/p", Value::Null), 204);
    assert_eq!(http.get("queues/%2F/q")["policy"], Value::Null);
}

#[test]
fn a_purge_or_a_deletion_loses_no_more_messages_than_it_is_allowed() {
    let (alone, cluster) = (Broker::start(), Cluster::start(2));
    for (server, asked, kind) in
        [(&alone, &alone, "classic"), (&cluster[0], &cluster[1], "classic"), (&cluster[0], &cluster[1], "quorum")]
    {
        let mut client = server.client();
        client.run([queue("q").with(Durable).args(json!({"x-queue-type": kind})), confirm_select()]);
        client.fill("q", "unacked a b");
        client.confirms(3);
        client.run([get("q")]);
        eventually(200, || asked.http().send("GET queues/%2F/q", "").status);
        assert_answers(
            &asked.http(),
            &[
                ("DELETE queues/%2F/q?if-at-most=2", Value::Null, 412, "more messages than 2: 3"),
                ("DELETE queues/%2F/q?if-at-most=3&if-empty=true", Value::Null, 412, "not empty"),
                ("DELETE queues/%2F/q/contents?if-at-most=1", Value::Null, 412, "more messages than 1: 2"),
                ("DELETE queues/%2F/q/contents?if-at-most=2", Value::Null, 204, ""),
                ("DELETE queues/%2F/q?if-at-most=0", Value::Null, 412, "more messages than 0: 1"),
                ("DELETE queues/%2F/q?if-at-most=1", Value::Null, 204, ""),
            ],
        );
        eventually(404, || server.http().send("GET queues/%2F/q", "").status);
    }
}
