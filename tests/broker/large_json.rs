//! JSON that takes far more memory than its text.

use crate::support::*;

fn list(item: &str, count: usize) -> String {
    format!("[{}]", vec![item; count].join(","))
}

fn numbered(count: usize, entry: impl Fn(usize) -> String) -> String {
    format!("[{}]", Vec::from_iter((0..count).map(entry)).join(","))
}

#[test]
fn a_file_or_body_with_too_many_values_is_refused_before_it_takes_the_memory() {
    let broker = Broker::start();
    let (http, before) = (broker.http(), broker.status("VmHWM:"));
    let queue = |n, values| format!(r#"{{"name":"q{n}","vhost":"/","arguments":{{"a":{}}}}}"#, list("0", values));
    let parameter = |n| format!(r#"{{"name":"p{n}","value":{}}}"#, list(r#"{"":0}"#, 10_000));
    let user = |n| format!(r#"{{"name":"u{n}","tags":"{}"}}"#, "a,".repeat(10_000));
    for (request, body, cause) in [
        ("POST definitions", format!(r#"{{"queues":[{}]}}"#, queue(0, 2_000_000)), "queues[0]: it holds more than"),
        ("POST definitions", format!(r#"{{"queues":{}}}"#, numbered(200, |n| queue(n, 10_000))), "nested values"),
        ("POST definitions", format!(r#"{{"global_parameters":{}}}"#, numbered(50, parameter)), "nested values"),
        ("POST definitions", format!(r#"{{"users":{}}}"#, numbered(200, user)), "nested values"),
        (
            "POST definitions",
            format!("{{{}\"users\":[]}}", String::from_iter((0..2000).map(|n| format!("\"{n}\":0,")))),
            "sections",
        ),
        ("PUT queues/%2F/q", queue(0, 400_000), "more than 10000 values"),
        ("PUT global-parameters/p", parameter(0), "more than 10000 values"),
    ] {
        let reply = http.send(request, &body);
        assert!(reply.status == 400 && reply.text.contains(cause), "{request}, {cause}: {reply:?}");
    }
    let grown = (broker.status("VmHWM:") - before) >> 10;
    assert!(grown < 150, "{grown} MiB");
    assert_eq!(http.get("queues"), json!([]));
}

#[test]
fn an_import_is_refused_if_its_definitions_would_not_fit_in_memory() {
    let broker = Broker::wrapped("", &["sh", "-c", r#"ulimit -v 2097152 && exec "$@""#, "sh"]);
    // Each name of such a list takes far more than its one byte.
    let policy = |n| format!(r#"{{"name":"p{n}","vhost":"/","pattern":"{}","definition":{{}}}}"#, "|".repeat(250_000));
    let reply = broker.http().send("POST definitions", &format!(r#"{{"policies":{}}}"#, numbered(110, policy)));
    assert!(reply.status == 400 && reply.text.contains("of memory that this node can spare"), "{reply:?}");
}

#[test]
fn each_kind_of_entry_counts_for_the_memory_that_it_takes() {
    let broker = Broker::wrapped("", &["sh", "-c", r#"ulimit -v 2097152 && exec "$@""#, "sh"]);
    let queue = |n| format!(r#"{{"name":"q{n}","vhost":"/"}}"#);
    let binding = |n| {
        let ends = r#""vhost":"/","source":"amq.topic","destination":"q0","destination_type":"queue""#;
        format!(r#"{{{ends},"routing_key":"{n}{}"}}"#, ".a".repeat(124))
    };
    let policy = json!({"name": "p", "vhost": "/", "pattern": "", "definition": {"ha-sync-mode": "x".repeat(1 << 20)}});
    for file in [
        format!(r#"{{"vhosts":{}}}"#, numbered(200_000, |n| format!(r#"{{"name":"v{n}"}}"#))),
        format!(r#"{{"queues":[{}],"bindings":{}}}"#, queue(0), numbered(40_000, binding)),
        format!(r#"{{"policies":[{policy}],"queues":{}}}"#, numbered(3000, queue)),
    ] {
        let reply = broker.http().send("POST definitions", &file);
        assert!(reply.status == 400 && reply.text.contains("of memory that this node can spare"), "{reply:?}");
    }
    assert_eq!(broker.script("list_vhosts -s\nlist_queues -s"), "/\n");
}

#[test]
fn a_large_export_is_within_the_bounds() {
    let broker = Broker::start();
    let arguments = json!({
        "x-queue-type": "quorum", "x-max-length": 1, "x-message-ttl": 1, "x-overflow": "reject-publish",
        "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "d", "x-delivery-limit": 3,
    });
    let queue = |n| json!({"name": format!("q{n}"), "vhost": "/", "durable": true, "auto_delete": false, "arguments": arguments});
    // Each nested value has the 24 bytes that pay for it, so a file of any size in this form is taken.
    assert!(queue(0).to_string().len() / 7 >= 24);
    let file = json!({"queues": Vec::from_iter((0..10_000).map(queue))});
    assert_eq!(broker.http().ok("POST definitions?dry_run=true", file)["added"], 10_000);
}
