//! A transaction's acks take effect only once its messages are safe.

use super::*;

/// Takes `job` from the queue, and acks it in a transaction that publishes to `target`. The commit has no reply yet.
fn pass_on(node: &Broker, source: &str, target: &str) -> Client {
    store(node, source, "job");
    let mut client = node.client();
    let job = client.fetch(source);
    client.run([tx_select(), ack(job.tag), put(target, "result")]);
    client.send(&commit());
    client
}

#[test]
fn what_it_acks_comes_back_if_a_queue_is_full_or_down() {
    let mut cluster = Cluster::start(3);
    let full = || json!({"x-max-length": 0, "x-overflow": "reject-publish"});
    cluster[0].client().run([quorum("replicated"), replicated("full far", "quorum", full())]);
    cluster[1].client().run([queue("near"), queue("full near").args(full())]);
    cluster[2].client().run([queue("down")]);
    cluster[2].terminate();
    for source in ["replicated", "near"] {
        for target in ["full far", "full near", "down"] {
            assert_refused(pass_on(&cluster[1], source, target).reply(), "channel 406");
            assert_eq!(cluster[1].client().drain(source), "job*", "{source} to {target}");
        }
    }
}

#[test]
fn it_takes_effect_whole_or_not_at_all_when_its_client_or_its_node_dies() {
    let mut cluster = Cluster::proxied(3);
    cluster[0].client().run([queue("source")]);
    cluster[2].client().run([queue("target")]);
    let unacked = |node: &Broker| node.http().get("queues/%2F/source")["messages_unacknowledged"].take();

    cluster.network().stall(1, 2);
    drop(pass_on(&cluster[1], "source", "target"));
    eventually(json!([]), || cluster[1].http().get("connections"));
    cluster.network().heal();
    eventually(json!(0), || unacked(&cluster[0]));
    // On a slow machine the link has broken meanwhile.
    let found = [contents(&cluster[0], "source"), contents(&cluster[2], "target")];
    assert!(found[0] == "job" || found[1] == "result", "{found:?}");

    store(&cluster[1], "target", "linked");
    cluster.network().stall(1, 2);
    let mut client = pass_on(&cluster[1], "source", "target");
    // The answer on another channel shows that the commit has begun, and that all which it has sent has arrived.
    client.open_channel(2);
    client.ready("source");
    cluster[1].kill();
    assert_eq!(cluster[0].client().fetch("source").text(), "job");
}

#[test]
fn its_acks_free_the_channels_credit() {
    let cluster = Cluster::start(2);
    cluster[0].client().run([queue("target")]);
    let mut client = cluster[1].client();
    client.run([queue("source"), put("source", "a"), put("source", "b")]);
    client.run([qos(1).with(Global), consume("source", "c"), tx_select()]);
    client.expect("a");
    client.run([ack(1), put("target", "result"), commit()]);
    client.expect("b");
}
