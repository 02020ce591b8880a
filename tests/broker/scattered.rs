//! Backlogs whose messages are not neighbours, because of how they were acked and requeued.

use crate::support::*;

/// Enough for every second one to be more runs than a channel holds unpacked.
const MESSAGES: u64 = 140_000;

fn publish_all(client: &mut Client, arguments: Value, count: u64) {
    client.run([queue("q").args(arguments)]);
    client.write(&put("q", "m").frames(1, 4096).repeat(count as usize));
    client.await_ready("q", count as u32);
}

/// Takes so many deliveries, and keeps nothing of them.
fn take(broker: &Broker, count: u64) -> Client {
    let mut client = broker.client();
    client.call(consume("q", "c")).unwrap();
    (0..3 * count).for_each(|_| _ = client.frame().unwrap());
    client
}

fn ack_every_second(client: &mut Client, count: u64) {
    client.write(&Vec::from_iter((1..=count).step_by(2).flat_map(|tag| ack(tag).frame(1))));
    client.run([flow()]);
}

fn depth(broker: &Broker) -> [Value; 2] {
    let mut queue = broker.api("GET queues/%2F/q", Value::Null).1;
    [queue["messages"].take(), queue["message_bytes"].take()]
}

#[test]
fn a_scattered_backlog_is_requeued_counted_recovered_and_purged() {
    let mut broker = Broker::start();
    publish_all(&mut broker.client(), json!({"x-queue-type": "quorum"}), MESSAGES);
    let mut client = take(&broker, MESSAGES);
    ack_every_second(&mut client, MESSAGES);
    client.reopen();
    // Its confirm comes after a sync of all the above.
    client.run([queue("other"), confirm_select(), put("other", "m")]);
    client.confirms(1);
    for restart in [Broker::crash, Broker::restart] {
        restart(&mut broker);
        assert_eq!(depth(&broker), [MESSAGES / 2; 2]);
    }
    let mut client = broker.client();
    assert_eq!(client.fetch("q").headers()["x-delivery-count"], 1);
    assert_eq!(u64::from(client.count(purge("q"))), MESSAGES / 2 - 1);
    broker.crash();
    assert_eq!(depth(&broker), [1; 2]);
}

#[test]
fn memory_does_not_follow_the_gaps_in_a_backlog() {
    const WAITING: u64 = 250_000;
    let broker = Broker::with_config("storage.page_memory = '1MiB'");
    let mut client = broker.client();
    publish_all(&mut client, json!({}), 2 * WAITING);
    let before = broker.status("VmHWM:");
    let mut consumer = take(&broker, 2 * WAITING);
    ack_every_second(&mut consumer, 2 * WAITING);
    consumer.reopen();
    assert_eq!(u64::from(client.count(purge("q"))), WAITING);
    // A channel holds 65,536 runs before it packs them. A structure for each message would take twice this bound.
    let grown = broker.status("VmHWM:") - before;
    assert!(grown < 28 * 1024, "{grown} KiB");
}

#[test]
fn a_scattered_backlog_goes_back_through_another_node() {
    let cluster = Cluster::start(2);
    publish_all(&mut cluster[0].client(), json!({"x-queue-leader-locator": "client-local"}), MESSAGES);
    let mut client = take(&cluster[1], MESSAGES);
    ack_every_second(&mut client, MESSAGES);
    client.reopen();
    client.await_ready("q", MESSAGES as u32 / 2);
    assert_eq!(depth(&cluster[0]), [MESSAGES / 2; 2]);
}

#[test]
fn a_byte_limit_drops_nothing_for_the_mean_size_of_what_a_channel_held() {
    const SMALL: u64 = 70_000;
    let mut broker = Broker::start();
    let mut client = broker.client();
    // Neighbours of different sizes share no run, until a channel holds very many.
    let pair = [put("q", "m").frames(1, 4096), put("q", "mm").frames(1, 4096)].concat();
    client.run([queue("q")]);
    client.write(&pair.repeat(SMALL as usize / 2));
    client.run([put("q", vec![0; 100_000]), put("q", "y"), put("q", "z")]);
    let mut consumer = broker.client();
    consumer.run([consume("q", "c")]);
    consumer.receive(SMALL as usize + 3);
    broker.script("alter_queue q x-max-length-bytes=2");
    consumer.run([ack(SMALL + 1), ack(SMALL).with(Multiple)]);
    consumer.reopen();
    eventually([json!(2), json!(2)], || depth(&broker));
    broker.restart();
    assert_eq!(broker.client().drain("q"), "y* z*");
}
