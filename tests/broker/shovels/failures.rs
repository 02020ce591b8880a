//! A destination that is missing, down or choosy. The source drops any message that is given back to it.

use super::*;

fn fragile() -> Request {
    queue("from").args(json!({"x-queue-type": "quorum", "x-delivery-limit": 0}))
}

fn words(numbers: std::ops::Range<usize>) -> String {
    Vec::from_iter(numbers.map(|number| number.to_string())).join(" ")
}

fn to_exchange(name: &str) -> Value {
    json!({"dest-queue": null, "dest-exchange": name})
}

#[test]
fn nothing_is_lost_to_a_missing_exchange() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([fragile(), queue("to")]);
    client.fill("from", &words(0..50));
    set(&broker, "s", to_exchange("out"));
    await_status(&broker, "reason", "no exchange 'out'");
    assert_eq!(client.ready("from"), 50);
    let routing = json!({
        "exchanges": [{"vhost": "/", "name": "out", "type": "fanout", "durable": true}],
        "bindings": [{"vhost": "/", "source": "out", "destination": "to", "destination_type": "queue", "routing_key": ""}],
    });
    // The shovel's user may not write yet, so no message comes between the exchange and its binding.
    broker.script("add_user mover pw\nset_user_tags mover policymaker\nset_permissions mover .* ^$ .*");
    let mover = broker.http().login("mover", "pw");
    mover.ok("PUT parameters/shovel/%2F/s", json!({"value": shovel(to_exchange("out"))}));
    await_status(&broker, "reason", "no exchange 'out'");
    broker.api("POST definitions", routing);
    await_status(&broker, "reason", "write access to exchange 'out'");
    broker.script("set_permissions mover .* .* .*");
    await_status(&broker, "forwarded", "50");
    assert_eq!(client.drain("to"), words(0..50));

    assert_eq!(broker.api("DELETE exchanges/%2F/out", Value::Null).0, 204);
    client.fill("from", "a b");
    await_status(&broker, "reason", "no exchange 'out'");
    assert_eq!(broker.script("list_queues -s name messages"), "from\t2\nto\t0\n");
}

#[test]
fn the_source_keeps_its_deliveries_while_the_destination_is_down() {
    let (broker, mut other, port) =
        (Broker::with_config("amqp.consumer_timeout = '100ms'"), Broker::start(), Port::claim());
    let relay = Relay::new(&port, other.address);
    let mut client = broker.client();
    client.run([fragile()]);
    client.fill("from", "a b c");
    let full = json!({"x-max-length": 1, "x-overflow": "reject-publish"});
    set(&broker, "s", json!({"dest-uri": format!("amqp://{}", port.address()), "dest-queue-args": full}));
    await_status(&broker, "blocked_status", "blocked");
    await_status(&broker, "pending", "2");
    other.kill();
    await_status(&broker, "state", "terminated");
    assert_eq!(broker.script("list_queues -s messages_unacknowledged"), "2\n");
    other.resume();
    other.script("alter_queue to x-max-length=3");
    *relay.0.lock().unwrap() = other.address;
    await_status(&broker, "forwarded", "3");
    assert_eq!(other.client().drain("to"), "a* b c");
}

#[test]
fn a_source_that_times_its_consumer_out_is_left_alone_until_the_destination_has_room() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([
        queue("from").args(json!({"x-delivery-limit": 1, "x-consumer-timeout": 300})),
        queue("to").args(json!({"x-max-length": 1, "x-overflow": "reject-publish"})),
    ]);
    client.fill("from", "a b c");
    set(&broker, "s", json!({}));
    await_status(&broker, "reason", "the source");
    // Two more refusals take longer than it would to consume again and to time out.
    let rejected = |count: u64| {
        broker.api("GET exchanges/%2F/amq.default", Value::Null).1["message_stats"]["publish_in"].as_u64()
            >= Some(count)
    };
    eventually(true, || rejected(9));
    assert_eq!(client.ready("from"), 2);
    broker.script("alter_queue to x-max-length=9");
    await_status(&broker, "forwarded", "3");
    assert_eq!(client.drain("to"), "a b b c");
}

#[test]
fn a_bad_message_costs_no_others_and_is_moved_once_it_can_be() {
    for prefetch in [1000, 1] {
        let (broker, other) = (Broker::start(), Broker::with_config("amqp.max_message_size = 4096"));
        broker.script("add_user ann pw\nset_permissions ann .* .* .*");
        let mut ann = broker.login("ann", "pw", "/").unwrap();
        let signed = || put("from", "signed").properties(|properties| properties.with_user_id("ann".into()));
        ann.run([fragile(), signed()]);
        ann.fill("from", &words(0..20));
        ann.run([signed(), put("from", "x".repeat(5000))]);
        ann.fill("from", &words(20..49));
        set(&broker, "s", json!({"dest-uri": format!("amqp://{}", other.address), "src-prefetch-count": prefetch}));
        await_status(&broker, "forwarded", "49");
        assert_eq!(other.client().drain("to"), words(0..49));
        let now = status(&broker);
        assert_eq!((&now["state"], &now["refused"], &now["pending"]), (&json!("running"), &json!(3), &json!(3)));
        assert!(now["reason"].as_str().unwrap().starts_with("PRECONDITION_FAILED"), "{now}");
        other.script("set_user_tags guest impersonator");
        await_status(&broker, "forwarded", "51");
        assert_eq!(other.client().drain("to"), "signed signed");
        eventually("from\t1\n".to_owned(), || broker.script("list_queues -s"));
    }
}

#[test]
fn a_message_that_is_too_large_for_this_node_costs_no_others() {
    let (broker, other) = (Broker::with_config("amqp.max_message_size = 4096"), Broker::start());
    other.client().run([fragile(), put("from", "a"), put("from", "x".repeat(300_000)), put("from", "b")]);
    set(&broker, "s", json!({"src-uri": format!("amqp://{}", other.address), "src-prefetch-count": 1}));
    await_status(&broker, "forwarded", "2");
    await_status(&broker, "reason", "message size 300000 is larger");
    assert_eq!(broker.client().drain("to"), "a b");
    eventually("from\t1\n".to_owned(), || other.script("list_queues -s"));
}

#[test]
fn unroutable_messages_are_counted() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("from"), queue("to"), bind("to", "amq.direct", "known"), bind("from", "amq.fanout", "")]);
    client.run(["known", "odd", "known", "other"].map(|key| publish("amq.fanout", key, key)));
    set(&broker, "s", to_exchange("amq.direct"));
    await_status(&broker, "forwarded", "4");
    assert_eq!((&status(&broker)["unroutable"], client.drain("to").as_str()), (&json!(2), "known known"));
    assert!(broker.script("shovel_status -s").ends_with("\t2\t0\n"));
    let metrics = broker.anonymous("metrics").send("GET /metrics", "").text;
    assert!(metrics.contains("rabbitmq_shovel_messages_unroutable_total{vhost=\"/\",shovel=\"s\"} 2\n"), "{metrics}");
}

#[test]
fn a_cc_header_that_names_the_source_makes_no_loop() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("from"), put("nowhere", "a").headers(json!({"CC": ["from"], "k": 1}))]);
    set(&broker, "s", json!({}));
    await_status(&broker, "forwarded", "1");
    eventually("from\t0\nto\t1\n".to_owned(), || broker.script("list_queues -s"));
    assert_eq!(client.fetch("to").headers(), json!({"k": 1}));
}

/// Uses the source's clock: a queue that is declared now, and not used, expires after the others would have.
fn outwait_expiry(broker: &Broker, millis: u64) {
    broker.client().run([queue("clock").args(json!({"x-expires": 2 * millis}))]);
    eventually(false, || broker.script("list_queues -s name").contains("clock"));
}

#[test]
fn the_source_does_not_expire_while_the_destination_is_missing() {
    let (broker, other) = (Broker::start(), Broker::start());
    for (source, uri) in [(&broker, "amqp://".to_owned()), (&other, format!("amqp://{}", other.address))] {
        let mut client = source.client();
        client.run([queue("from").args(json!({"x-expires": 1500})), put("from", "a"), put("from", "b")]);
        set(&broker, "s", json!({"src-uri": uri, "dest-queue": null, "dest-exchange": "out", "reconnect-delay": 60}));
        outwait_expiry(source, 1500);
        assert_eq!(client.drain("from"), "a b");
    }
}

/// A broker that does not say that it is a leveret.
fn disguised(broker: &Broker) -> SocketAddr {
    use std::io::{Read, Write};
    let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), broker.address);
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut near in listener.incoming().flatten() {
            let Ok(mut far) = TcpStream::connect(target) else { return };
            let (mut from, mut to) = (near.try_clone().unwrap(), far.try_clone().unwrap());
            std::thread::spawn(move || (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
            std::thread::spawn(move || {
                let mut start = vec![0; 4096];
                let size = far.read(&mut start)?;
                let name = start.windows(8).rposition(|bytes| bytes == b"leveret ").unwrap();
                start[name] = b'L';
                near.write_all(&start[..size])?;
                std::io::copy(&mut far, &mut near)
            });
        }
    });
    address
}

#[test]
fn another_kind_of_source_is_kept_in_use_by_a_consumer_of_one_message() {
    let (broker, other) = (Broker::start(), Broker::start());
    other.client().run([fragile()]);
    other.client().fill("from", &words(0..20));
    let uri = format!("amqp://{}", disguised(&other));
    set(&broker, "s", json!({"src-uri": uri, "dest-predeclared": true}));
    eventually("19\t1\n".to_owned(), || other.script("list_queues -s messages_ready messages_unacknowledged"));
    broker.client().run([queue("to")]);
    await_status(&broker, "forwarded", "20");
    assert_eq!(broker.client().drain("to"), words(0..20));
    assert_eq!(other.script("list_consumers -s prefetch_count"), "1000\n");
}

#[test]
fn a_refused_message_is_not_one_of_the_count_but_is_of_the_queues_length() {
    let broker = Broker::start();
    broker.script("add_user ann pw\nset_permissions ann .* .* .*\nadd_user bob pw\nset_permissions bob .* .* .*");
    let mut ann = broker.login("ann", "pw", "/").unwrap();
    ann.run([queue("from"), put("from", "signed").properties(|properties| properties.with_user_id("ann".into()))]);
    ann.fill("from", "a b c d e f");
    let until = |after| json!({"dest-uri": "amqp://bob:pw@", "src-delete-after": after});
    for (count, moved) in [(1, "a"), (3, "b c d")] {
        set(&broker, "s", until(json!(count)));
        eventually(String::new(), || broker.script("list_parameters -s"));
        assert_eq!(ann.drain("to"), moved);
    }
    set(&broker, "s", until(json!("queue-length")));
    await_status(&broker, "forwarded", "2");
    ann.fill("from", "late");
    await_status(&broker, "pending", "2");
    broker.script("set_user_tags bob impersonator");
    eventually(String::new(), || broker.script("list_parameters -s"));
    assert_eq!([ann.drain("to"), ann.drain("from")], ["e f signed", "late*"]);
}

#[test]
fn headers_beyond_the_frame_size_are_moved_whole_or_not_at_all() {
    let (broker, other) = (Broker::start(), Broker::start());
    let mut client = other.client();
    client.run([queue("from"), queue("q").args(dead_letters_to("from", json!({"x-message-ttl": 0})))]);
    client.run([put("q", "large").headers(json!({"h": "x".repeat(131_000)}))]);
    client.await_ready("from", 1);
    client.fill("from", "small");
    let headers = |broker: &Broker, queue: &str| {
        let get = json!({"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"});
        broker.api(&format!("POST queues/%2F/{queue}/get"), get).1[0]["properties"]["headers"].clone()
    };
    let (whole, uri) = (headers(&other, "from"), format!("amqp://{}", other.address));
    set(&broker, "s", json!({"src-uri": uri}));
    await_status(&broker, "forwarded", "2");
    assert!(whole["x-death"].is_array() && headers(&broker, "to") == whole);

    set(&broker, "s", json!({"src-queue": "to", "dest-uri": uri, "dest-queue": "back"}));
    await_status(&broker, "reason", "do not fit in a frame_max of 131072");
    await_status(&broker, "forwarded", "1");
    eventually("to\t1\n".to_owned(), || broker.script("list_queues -s"));
    assert_eq!(client.drain("back"), "small");
}
