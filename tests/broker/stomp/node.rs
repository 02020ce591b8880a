//! What STOMP shares with the other protocols: users, limits, alarms, listings, tracing and the cluster.

use super::*;

#[test]
fn permissions_and_limits_hold() {
    const ANN: &str = r"accept-version:1.2|login:ann|passcode:a\b:c|host:shop";
    let broker = broker();
    broker.script(
        r"add_vhost shop
        add_user ann a\b:c
        set_permissions -p shop ann ^(ann|stomp) ^(ann|stomp|amq.topic) .*
        set_topic_permissions -p shop ann amq.topic ^ann ^ann",
    );
    for (head, refused) in [
        ("SEND|destination:/queue/bob", "configure access to queue 'bob'"),
        ("SEND|destination:/queue/ann", "write access to exchange 'amq.default'"),
        ("SEND|destination:/topic/bob", "write access to topic 'bob'"),
        ("SUBSCRIBE|destination:/topic/bob", "read access to topic 'bob'"),
    ] {
        let mut client = Stomp::connect_with(&broker, ANN).0;
        client.send(head, "");
        assert!(client.expect("ERROR|message:access_refused|").text().contains(refused), "{head}");
    }
    broker.script(r#"set_user_limits ann {"max-connections":1}"#);
    let (mut first, mut second) = (Stomp::connect_with(&broker, ANN).0, Stomp::dial(&broker));
    second.send(&format!("CONNECT|{ANN}"), "");
    assert!(second.expect("ERROR|message:not_allowed|").text().contains("connection limit (1)"));
    broker.script("delete_user ann");
    assert_eq!(first.expect("ERROR").text(), "CONNECTION_FORCED - user 'ann' is deleted");
}

#[test]
fn a_client_is_listed_traced_and_told_of_its_queues_end() {
    let broker = broker();
    let (mut client, mut amqp) = (Stomp::connect(&broker), broker.client());
    amqp.run([queue("trace"), bind("trace", "amq.rabbitmq.trace", "#")]);
    broker.script("trace_on");
    client.call("SEND|destination:/queue/q", "a");
    client.call("SUBSCRIBE|id:1|destination:/queue/q|ack:client|prefetch-count:4", "");
    client.messages("a");
    assert_eq!(Vec::from_iter(amqp.fetch_all("trace").into_iter().map(|event| event.key)), ["publish.", "deliver.q"]);
    assert!(broker.script("list_connections -s protocol").contains("STOMP 1.2\n"));
    assert_eq!(broker.script("list_consumers -s queue_name consumer_tag prefetch_count"), "q\tT_1\t4\n");
    assert!(broker.script("list_channels -s consumer_count messages_unacknowledged").contains("1\t1\n"));

    broker.script("delete_queue q");
    client.expect("ERROR|message:Server cancelled subscription|subscription:1|");
    client.call("SEND|destination:/queue/q", "b");
    assert_eq!(amqp.drain("q"), "b");
}

#[test]
fn an_alarm_holds_a_send_until_it_clears() {
    let broker = broker();
    let mut client = Stomp::connect(&broker);
    client.call("SEND|destination:/queue/q", "a");
    broker.script("set_vm_memory_high_watermark absolute 1");
    client.send("SEND|destination:/queue/q|receipt:held", "b");
    eventually("blocked\n".to_owned(), || broker.script("list_connections -s state"));
    assert_eq!(broker.script("list_queues -s"), "q\t1\n");
    broker.script("set_vm_memory_high_watermark 0.9");
    client.expect("RECEIPT|receipt-id:held|");
}

#[test]
fn heartbeats_go_both_ways_and_a_silent_client_is_dropped() {
    let broker = broker();
    let (mut client, connected) = Stomp::connect_with(&broker, "accept-version:1.2|heart-beat:100,1000");
    assert_eq!(connected.get("heart-beat"), Some("1000,1000"));
    // Each that comes is answered, for longer than silence is borne.
    for _ in 0..8 {
        client.0.read_exact(&mut [0]).unwrap();
        client.write(b"\n");
    }
    client.call("BEGIN|transaction:t", "");
    assert!(client.next().is_none());
    assert!(broker.log().contains("missed heartbeats"));
}

#[test]
fn clients_of_different_nodes_share_queues_and_topics() {
    let cluster = Cluster::empty().grown(3, LISTEN);
    let [mut first, mut second, mut third] = [0, 1, 2].map(|node| Stomp::connect(&cluster[node]));
    for (name, kind) in [("plain", "classic"), ("safe", "quorum")] {
        let to = format!("destination:/queue/{name}|x-queue-type:{kind}");
        first.call(&format!("SEND|{to}|persistent:true"), "a");
        second.call(&format!("SEND|{to}|persistent:true"), "b");
        third.send(&format!("SUBSCRIBE|id:{name}|{to}|ack:client-individual"), "");
        let ids = third.messages("a b");
        third.call(&format!("ACK|id:{}", ids[0]), "");
        third.call(&format!("UNSUBSCRIBE|id:{name}"), "");
        let mut amqp = cluster[1].client();
        amqp.await_ready(name, 1);
        assert_eq!(amqp.drain(name), "b*");
    }
    third.call("SUBSCRIBE|id:t|destination:/topic/news", "");
    eventually(true, || cluster[0].script("list_bindings -s routing_key").contains("news"));
    first.call("SEND|destination:/topic/news|reply-to:/temp-queue/r", "ask");
    let reply_to = third.expect("MESSAGE").get("reply-to").unwrap().to_owned();
    eventually(true, || cluster[2].script("list_queues -s name").contains("amq.gen-"));
    third.call(&format!("SEND|destination:{reply_to}"), "answer");
    first.messages("answer");
}

#[test]
fn in_a_cluster_transactions_keep_their_order_and_one_that_is_refused_acks_nothing() {
    let cluster = Cluster::empty().grown(2, LISTEN);
    let mut amqp = cluster[0].client();
    let full = queue("full").args(json!({"x-max-length": 0, "x-overflow": "reject-publish"}));
    amqp.run([full, queue("in"), queue("out"), put("in", "job")]);
    let mut client = Stomp::connect(&cluster[1]);
    client.send("SUBSCRIBE|id:1|destination:/amq/queue/in|ack:client", "");
    let ack = format!("ACK|id:{}|transaction:t", client.messages("job")[0]);
    for head in ["BEGIN|transaction:t", &ack, "SEND|destination:/amq/queue/full|transaction:t"] {
        client.send(head, "");
    }
    client.send("COMMIT|transaction:t|receipt:t", "");
    let answers = [client.next().unwrap(), client.next().unwrap()];
    assert!(answers.iter().any(|frame| frame.head.starts_with("ERROR|message:Message refused|")), "{answers:?}");
    assert!(answers.iter().any(|frame| frame.text() == "job"), "{answers:?}");

    for (name, count) in [("large", 10), ("small", 1)] {
        client.call(&format!("BEGIN|transaction:{name}"), "");
        let (head, body) = (format!("SEND|destination:/amq/queue/out|transaction:{name}"), "x".repeat(count * 100_000));
        (0..count).for_each(|_| client.send(&head, &body));
    }
    client.send("COMMIT|transaction:large", "");
    client.call("COMMIT|transaction:small", "");
    let sizes = Vec::from_iter(amqp.fetch_all("out").iter().map(|delivery| delivery.body.len() / 100_000));
    assert_eq!(sizes, [[10; 10].as_slice(), &[1]].concat());
}
