//! A stream as the source: the shovel has to remember where it is.

use super::*;

fn stream() -> Request {
    queue("from").args(json!({"x-queue-type": "stream"}))
}

#[track_caller]
fn await_arrival(broker: &Broker, expected: &str) {
    let mut client = broker.client();
    client.await_ready("to", expected.split(' ').count().try_into().unwrap());
    assert_eq!(client.drain("to").replace('*', ""), expected);
}

#[test]
fn a_shovel_resumes_after_what_was_confirmed() {
    let (mut broker, other) = (Broker::start(), Broker::start());
    let mut source = other.client();
    source.run([stream()]);
    set(&broker, "s", json!({"src-uri": format!("amqp://{}", other.address)}));
    await_status(&broker, "state", "running");
    // First before any message has told it an offset.
    for words in ["a b", "c d"] {
        broker.terminate();
        source.fill("from", words);
        broker.resume();
        await_arrival(&broker, words);
    }
    other.script("close_all_connections test");
    let mut source = other.client();
    source.fill("from", "e");
    await_arrival(&broker, "e");

    // Taken, and not confirmed.
    broker.script("alter_queue to x-max-length=0 x-overflow=reject-publish");
    source.fill("from", "f g");
    await_status(&broker, "pending", "2");
    broker.restart();
    await_status(&broker, "pending", "2");
    broker.script("alter_queue to x-max-length=9");
    await_arrival(&broker, "f g");
}

#[test]
fn a_refused_message_is_offered_again_and_those_after_it_are_not() {
    let broker = Broker::start();
    broker.script("add_user ann pw\nset_permissions ann .* .* .*\nadd_user bob pw\nset_permissions bob .* .* .*");
    let mut ann = broker.login("ann", "pw", "/").unwrap();
    ann.run([stream(), queue("to")]);
    ann.run([put("from", "signed").properties(|properties| properties.with_user_id("ann".into()))]);
    ann.fill("from", "a b");
    let value = json!({"dest-uri": "amqp://bob:pw@", "src-consumer-args": {"x-stream-offset": "first"}});
    set(&broker, "s", value.clone());
    await_status(&broker, "forwarded", "2");
    broker.script("restart_shovel s\nset_user_tags bob impersonator");
    ann.await_ready("to", 3);
    ann.fill("from", "c");
    await_arrival(&broker, "a b signed c");

    // Another shovel of the same name starts where it is told to.
    broker.script("delete_shovel s");
    eventually(String::new(), || broker.script("list_consumers -s"));
    set(&broker, "s", value);
    await_arrival(&broker, "signed a b c");
}

#[test]
fn a_stream_that_has_been_declared_anew_is_read_from_its_start() {
    let (broker, other) = (Broker::start(), Broker::start());
    let mut source = other.client();
    let uri = format!("amqp://{}?connection_timeout=3000", other.address);
    source.run([stream()]);
    broker.client().run([queue("to")]);
    let arguments = json!({"x-stream-offset": "first"});
    set(&broker, "s", json!({"src-uri": uri, "src-predeclared": true, "src-consumer-args": arguments}));
    // A longer one, and then a shorter one.
    for words in ["a b", "c d e", "f"] {
        source.fill("from", words);
        await_arrival(&broker, words);
        source.run([delete("from"), stream()]);
    }
}

#[test]
fn a_queue_whose_messages_were_once_in_a_stream_is_not_taken_for_one() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("from"), queue("to")]);
    set(&broker, "s", json!({}));
    for word in ["a", "b"] {
        client.run([put("from", word).headers(json!({"x-stream-offset": 7}))]);
        await_arrival(&broker, word);
        broker.script("restart_shovel s");
    }
}

#[test]
fn another_node_resumes_where_the_last_one_was() {
    let (mut cluster, outside) = (Cluster::start(3), Broker::start());
    let mut client = outside.client();
    client.run([stream(), queue("to")]);
    let uri = format!("amqp://{}", outside.address);
    set(&cluster[0], "s", json!({"src-uri": uri, "dest-uri": uri}));
    await_status(&cluster[0], "state", "running");
    client.fill("from", "a b");
    await_arrival(&outside, "a b");
    await_status(&cluster[0], "forwarded", "2");
    let first = (0..3).find(|&node| status(&cluster[0])["node"] == Cluster::name(node)).unwrap();
    // The new task starts once the old one has saved its offset.
    cluster[first].script("restart_shovel s");
    eventually(2, || cluster[first].log().matches("a shovel is running").count());
    cluster[first].kill();
    client.fill("from", "c d");
    await_arrival(&outside, "c d");
}
