use super::*;

#[test]
fn a_verdict_covers_what_the_mode_says() {
    let broker = broker();
    let mut amqp = broker.client();
    amqp.run([queue("dead"), queue("q").args(dead_letters_to("dead", json!({})))]);
    for (mode, verdict, left, dead) in [
        ("client", "ACK", "c*", ""),
        ("client-individual", "ACK", "a* c*", ""),
        ("client", "NACK|requeue:false", "c*", "a b"),
        ("client-individual", "NACK|requeue:false", "a* c*", "b"),
    ] {
        amqp.fill("q", "a b c");
        let mut client = Stomp::connect(&broker);
        client.call(&format!("SUBSCRIBE|id:1|destination:/amq/queue/q|ack:{mode}"), "");
        let ids = client.messages("a b c");
        client.call(&format!("{verdict}|id:{}", ids[1]), "");
        client.disconnect();
        amqp.await_ready("dead", dead.split_whitespace().count() as u32);
        assert_eq!([amqp.drain("q"), amqp.drain("dead")], [left, dead], "{mode} {verdict}");
    }
}

#[test]
fn prefetch_nack_and_unsubscribe_concern_one_subscription() {
    let broker = broker();
    let (mut client, mut amqp) = (Stomp::connect(&broker), broker.client());
    amqp.run([queue("q"), queue("other")]);
    amqp.fill("other", "x");
    amqp.fill("q", "a b c d");
    client.call("SUBSCRIBE|id:0|destination:/amq/queue/other|ack:client", "");
    client.messages("x");
    client.call("SUBSCRIBE|id:1|destination:/amq/queue/q|ack:client|prefetch-count:2", "");
    let ids = client.messages("a b");
    client.send(&format!("NACK|id:{}", ids[0]), "");
    let again = client.messages("a*");
    client.send(&format!("ACK|id:{}", again[0]), "");
    client.messages("c d");
    client.call("UNSUBSCRIBE|id:1", "");
    assert_eq!(amqp.drain("q"), "c* d*");
    drop(client);
    amqp.await_ready("other", 1);
}

#[test]
fn a_transaction_takes_effect_at_its_commit_or_never() {
    let broker = broker();
    let (mut client, mut amqp) = (Stomp::connect(&broker), broker.client());
    client.call("SEND|destination:/queue/in", "job");
    client.call("SUBSCRIBE|id:1|destination:/queue/in|ack:client", "");
    let id = client.messages("job").remove(0);
    for name in ["lost", "kept"] {
        client.call(&format!("BEGIN|transaction:{name}"), "");
        client.send(&format!("SEND|destination:/queue/out|transaction:{name}|receipt:{name}"), name);
        client.call(&format!("ACK|id:{id}|transaction:{name}"), "");
    }
    client.call("ABORT|transaction:lost", "");
    assert_eq!(amqp.ready("out"), 0);
    client.send("COMMIT|transaction:kept", "");
    client.expect("RECEIPT|receipt-id:kept|");
    client.disconnect();
    assert_eq!([amqp.drain("in"), amqp.drain("out")], ["", "kept"]);

    // A transaction's frame that fails closes the connection, even where its cause alone would not.
    for (spoiler, error) in [
        (None, "precondition_failed"),
        (Some("UNSUBSCRIBE|id:1"), "Subscription not found"),
        (Some("SEND|destination:/queue/new|priority:high|transaction:t"), "Invalid header"),
        (Some("ACK|id:other|transaction:t"), "Invalid header"),
    ] {
        amqp.fill("in", "job");
        let mut client = Stomp::connect(&broker);
        client.call("SUBSCRIBE|id:1|destination:/queue/in|ack:client", "");
        let ack = format!("ACK|id:{}|transaction:t", client.messages("job")[0]);
        for head in ["BEGIN|transaction:t", "SEND|destination:/queue/out|transaction:t", &ack, spoiler.unwrap_or(&ack)]
        {
            client.send(head, "");
        }
        client.send("COMMIT|transaction:t", "");
        client.expect(&format!("ERROR|message:{error}|"));
        assert!(client.next().is_none(), "{error}");
        amqp.await_ready("in", 1);
        assert_eq!([amqp.drain("in"), amqp.drain("out")], ["job*", ""]);
    }
}

#[test]
fn receipts_come_in_order_and_a_refused_message_gets_an_error() {
    let broker = broker();
    let mut client = Stomp::connect(&broker);
    let head = "SEND\ndestination:/queue/q\npersistent:true\nx-max-length:500\nx-overflow:reject-publish";
    client.write(String::from_iter((0..501).map(|number| format!("{head}\nreceipt:{number}\n\nx\0"))).as_bytes());
    client.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    (0..500).for_each(|number| _ = client.expect(&format!("RECEIPT|receipt-id:{number}|")));
    assert_eq!(client.expect("ERROR|message:Message refused|").get("receipt-id"), Some("500"));
    assert!(client.next().is_none());
}

#[test]
fn a_receipt_also_answers_for_earlier_messages_that_asked_for_none() {
    let broker = broker();
    let mut client = Stomp::connect(&broker);
    let head = "SEND|destination:/queue/q|x-max-length:1|x-overflow:reject-publish";
    client.call(head, "kept");
    client.send(head, "refused");
    client.send("BEGIN|transaction:t|receipt:later", "");
    assert_eq!(client.expect("ERROR|message:Message refused|").get("receipt-id"), Some("later"));
    client.call("ABORT|transaction:t", "");
}

#[test]
fn a_delivery_that_is_never_acknowledged_goes_back() {
    let broker = Broker::with_config(&format!("{LISTEN}amqp.consumer_timeout = '1s'"));
    let mut client = Stomp::connect(&broker);
    client.call("SEND|destination:/queue/q", "a");
    client.call("SUBSCRIBE|id:1|destination:/queue/q|ack:client", "");
    client.messages("a");
    assert!(client.expect("ERROR|message:precondition_failed|").text().contains("timed out"));
    assert_eq!(broker.client().drain("q"), "a*");
}

#[test]
fn an_ack_may_repeat_the_length_of_its_message() {
    let broker = broker();
    let (mut client, mut amqp) = (Stomp::connect(&broker), broker.client());
    amqp.run([queue("q"), put("q", "hello")]);
    client.call("SUBSCRIBE|id:1|destination:/amq/queue/q|ack:client", "");
    let ids = client.messages("hello");
    client.call(&format!("ACK|id:{}|content-length:5", ids[0]), "");
    client.disconnect();
    assert_eq!(amqp.drain("q"), "");
}
