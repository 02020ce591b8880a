//! A session acknowledges no message to its queue that it has not sent.

use super::*;

const QUEUE: &str = "mqtt-subscription-sqos1";
const QUORUM: &str = "update_vhost_metadata / --default-queue-type quorum";

fn hello() -> Hello {
    v5("s").resuming(600)
}

fn publish_at(broker: &Broker, priority: u8, body: &str) {
    let mut amqp = broker.client();
    let message = publish("amq.topic", "t", body).priority(priority).headers(json!({"x-mqtt-publish-qos": 2}));
    amqp.run([confirm_select(), message]);
    assert_eq!(amqp.confirms(1), [true]);
}

/// Subscribes, and takes a message as far as its PUBREL. Returns the packet id.
fn leave_before_pubcomp(broker: &Broker) -> u16 {
    let mut subscriber = hello().to(broker).subscribed("t", 2).subscribed("z", 0);
    publish_at(broker, 0, "same");
    let id = subscriber.peek().id;
    subscriber.answer(PUBREC, id);
    subscriber.answered(PUBREL, id);
    subscriber.disconnect();
    id
}

fn resume_with_pubcomp(broker: &Broker, id: u16) -> Mqtt {
    let mut subscriber = hello().to(broker);
    subscriber.answered(PUBREL, id);
    subscriber.answer(PUBCOMP, id);
    subscriber
}

#[test]
fn a_message_of_another_priority_is_not_taken_for_one_that_was_received() {
    for stop in [|_: &mut Broker| (), Broker::crash] {
        let mut broker = start("");
        broker.script(QUORUM);
        let id = leave_before_pubcomp(&broker);
        publish_at(&broker, 9, "urgent");
        stop(&mut broker);
        let mut subscriber = resume_with_pubcomp(&broker, id);
        assert_eq!(subscriber.receive().payload, b"urgent");
        publish_at(&broker, 0, "plain");
        subscriber.expect("t=plain/2");
    }
}

#[test]
fn nor_is_one_in_a_queue_that_was_declared_again_or_in_the_queue_for_qos_0() {
    let broker = start("");
    let id = leave_before_pubcomp(&broker);
    let binding = bind(QUEUE, "amq.topic", "t").args(json!({"x-mqtt-filter": "t", "x-mqtt-qos": 2}));
    broker.client().run([delete(QUEUE), queue(QUEUE), binding]);
    publish_at(&broker, 0, "same");
    let mut subscriber = resume_with_pubcomp(&broker, id);
    subscriber.expect("t=same/2");
    v5("p").to(&broker).publish(message("z", "other", 2));
    subscriber.expect("z=other/0");
}

#[test]
fn nor_after_a_failover() {
    let mut cluster = Cluster::empty().grown(3, LISTEN);
    cluster[0].script(QUORUM);
    let id = leave_before_pubcomp(&cluster[0]);
    publish_at(&cluster[0], 9, "urgent");
    cluster[0].kill();
    let mut subscriber = resume_with_pubcomp(&cluster[1], id);
    assert_eq!(subscriber.receive().payload, b"urgent");
    publish_at(&cluster[1], 0, "plain");
    assert_eq!(subscriber.receive().payload, b"plain");
}

#[test]
fn a_message_of_another_priority_does_not_take_an_unanswered_packet_id() {
    let broker = start("");
    broker.script(QUORUM);
    let mut subscriber = hello().to(&broker).subscribed("t", 2);
    publish_at(&broker, 0, "plain");
    let plain = subscriber.peek();
    subscriber.disconnect();
    publish_at(&broker, 9, "urgent");

    let mut subscriber = hello().to(&broker);
    let [urgent, again] = [subscriber.peek(), subscriber.peek()];
    assert!(urgent.payload == b"urgent" && urgent.id != plain.id, "{urgent:?}");
    assert_eq!((again.id, &again.payload), (plain.id, &plain.payload));
    subscriber.disconnect();
    let mut subscriber = hello().to(&broker);
    assert_eq!([subscriber.peek().id, subscriber.peek().id], [urgent.id, plain.id]);
}

#[test]
fn what_cannot_be_sent_is_dead_lettered_and_counted() {
    let broker = start("");
    broker.script(r#"set_policy dead ^mqtt- {"dead-letter-exchange":"","dead-letter-routing-key":"dead"}"#);
    let mut subscriber = hello().with(&long(0x27, 100)).to(&broker).subscribed("#", 1);
    let (mut amqp, large) = (broker.client(), "x".repeat(100));
    amqp.run([queue("dead"), publish("amq.topic", "t", large.clone()), publish("amq.topic", "a+b", "odd")]);
    amqp.run([publish("amq.topic", "t", "next")]);
    subscriber.expect("t=next/1");
    amqp.await_ready("dead", 2);
    assert_eq!(amqp.drain("dead"), format!("{large} odd"));
    eventually(1, || broker.log().matches("cannot send a message to an MQTT client").count());
    assert!(broker.anonymous("metrics").send("GET /metrics", "").text.contains("_mqtt_messages_unsendable_total 2\n"));
}

#[test]
fn what_waits_for_a_subscription_outlasts_a_change_of_its_qos() {
    let broker = start("");
    let mut subscriber = hello().with(&[0x21, 0, 1]).to(&broker).subscribed("t", 1);
    let mut publisher = v5("p").to(&broker);
    ["1", "2", "3"].into_iter().for_each(|payload| _ = publisher.publish(message("t", payload, 1)));
    let first = subscriber.peek();
    subscriber = subscriber.subscribed("t", 0);
    subscriber.answer(PUBACK, first.id);
    subscriber.expect("t=2/0 t=3/0");
}
