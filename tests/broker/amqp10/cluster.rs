//! Links through a node that does not serve their queue, and through the death of the one that does.

use super::client::Peer;
use super::messages::{account_for, flood};
use super::outcomes::{modified, note};
use super::raw::*;
use super::*;

#[test]
fn a_link_works_the_same_through_any_node() {
    let cluster = Cluster::start(2);
    credit::credit_drain_and_echo(&cluster[0], &cluster[1]);
    credit::single_active_consumer(&cluster[0], &cluster[1]);
    termini::direct_reply_to(&cluster[0], &cluster[1]);
    cluster[0].client().run([typed("q", "classic", json!({}))]);
    credit::drain_a_backlog(&cluster[1]);
}

#[test]
fn sessions_count_together_with_the_channels_on_other_nodes() {
    let cluster = Cluster::start(2);
    cluster[0].script(r#"set_user_limits guest {"max-channels":2}"#);
    let (mut raw, _other) = (Raw::connect(&cluster[1]), cluster[0].client());
    raw.channel = 1;
    raw.begin();
    raw.expect("begin, end resource-limit-exceeded");
}

#[tokio::test]
async fn credit_drains_annotations_and_accepted_messages_outlive_the_leader() {
    let mut cluster = Cluster::start(3);
    cluster[0].client().run(["q", "flood"].map(|name| typed(name, "quorum", json!({}))));
    cluster[0].client().run([typed("s", "stream", json!({}))]);
    let (mut raw, mut reader) = (Raw::connect(&cluster[1]), Raw::connect(&cluster[2]));
    reader.attach(receiver(0, "/queues/s"));
    reader.credit(0, (0, 2), "");
    raw.attach(sender(0, "/queues/q"));
    raw.attach(sender(1, "/queues/s"));
    raw.store(1, "x");
    reader.expect("0:x");
    raw.store(0, "a b");
    raw.attach(receiver(2, "/queues/q"));
    raw.credit(2, (0, 1), "");
    raw.expect("0:a");
    raw.settle(0, 0, modified(true, false, &note("x-why", "busy")));
    // Its outcome shows that what went before it in the log is committed.
    raw.store(0, "c");

    let mut peer = Peer::connect(&cluster[2]).await;
    let strike = || {
        cluster[0].kill();
        // Nobody leads the queue now, and yet it is not empty.
        raw.credit(2, (1, 10), "drain");
    };
    let accepted = flood(&mut peer, "/queues/flood", (500, 1500), strike).await;
    assert_eq!(accepted.len(), 1500);
    raw.expect("1:a*#1");
    assert_eq!(raw.annotation("x-why"), Some("busy"));
    raw.expect("2:b*, 3:c*, flow 2 count=11 credit=0 drain");

    // The stream's reader has one credit left, as before.
    raw.store(1, "y z");
    reader.expect("1:y");
    reader.credit(0, (2, 0), "echo");
    reader.expect("flow 0 count=2 credit=0");
    account_for(&cluster[1], "/queues/flood", accepted).await;
}
