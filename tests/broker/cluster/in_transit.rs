//! Dead letters and delayed messages whose queues are on other nodes.

use std::time::{Duration, Instant};

use super::*;
use crate::dead_letter::pending::*;
use crate::delays::overdue::{await_overdue, fan_out, send_in_order, take};
use crate::delays::{delayed_exchange, later};

fn leader_of(cluster: &Cluster, queue: &str) -> usize {
    let mut leader = None;
    eventually(true, || {
        let name = figures(&cluster[0], queue, "leader");
        leader = (0..cluster.nodes.len()).find(|&node| name == format!("{:?}", Cluster::name(node)));
        leader.is_some()
    });
    leader.unwrap()
}

#[test]
fn pending_dead_letters_are_counted_through_any_node_and_by_the_next_leader() {
    let mut cluster = Cluster::start(3);
    with_stuck_letters(&cluster[1]);
    cluster.nodes.iter().for_each(assert_stuck);
    let leader = leader_of(&cluster, "q");
    cluster[leader].kill();
    let survivor = &cluster[(leader + 1) % 3];
    let mut client = survivor.client();
    assert_eq!(client.ready("q"), 1);
    assert_stuck(survivor);
    assert_eq!(contents(survivor, "q"), "z");
    survivor.assert_refuses([(vec![delete("q").with(IfEmpty)], "channel 406 PRECONDITION_FAILED - queue 'q'")]);
    open_route(&mut client);
    assert_eq!(deaths(&mut client, 3), STUCK_DEATHS);
}

#[test]
fn a_request_through_another_node_comes_after_the_rejection_before_it() {
    let cluster = Cluster::start(2);
    cluster[0].client().run([queue("q").args(dead_letters_to("dead", json!({})))]);
    cluster[1].client().run([queue("dead")]);
    for node in [0, 1] {
        let mut client = cluster[node].client();
        for _ in 0..10 {
            client.run([put("q", "m")]);
            let tag = client.fetch("q").tag;
            client.write(&[reject(tag).frame(1), purge("q").frame(1)].concat());
            client.reply().unwrap();
        }
    }
    cluster[1].client().await_ready("dead", 20);
}

#[test]
fn a_queue_that_drops_its_head_keeps_its_limit_of_dead_letters_for_a_node_that_is_down() {
    let mut cluster = Cluster::start(3);
    cluster[0].client().run([queue("q").args(dead_letters_to("dead", json!({"x-max-length": 2})))]);
    cluster[2].client().run([queue("dead")]);
    cluster[2].terminate();
    store(&cluster[1], "q", "a b c d e f g");
    let fields = "messages_ready messages_dlx messages_dropped_by_reason";
    eventually(r#"2 2 {"pending_limit":3}"#.to_owned(), || figures(&cluster[1], "q", fields));
    cluster.resume(2);
    assert_eq!(deaths(&mut cluster[2].client(), 2), "d:maxlen e:maxlen");
}

#[test]
fn a_full_queue_on_another_node_gets_each_delayed_message_once_from_the_next_leader() {
    let mut cluster = Cluster::start(3);
    let mut client = cluster[0].client();
    client.run([delayed_exchange("later", "fanout")]);
    let leader = leader_of(&cluster, "amq.delayed.later");
    let mut client = cluster[(leader + 1) % 3].client();
    fan_out(&mut client, json!({"x-max-length": 1, "x-overflow": "reject-publish-dlx"}));
    send_in_order(&mut client, "a b c");
    await_overdue(&cluster[(leader + 2) % 3], 2);
    // Its confirm shows that the settlements before it in the log are committed.
    assert_eq!(verdicts(&cluster[leader], [later("distant", 3_600_000)]), [true]);
    cluster[leader].kill();
    assert_eq!(take(&mut client, 3), "a b c");
    assert_eq!(["roomy", "refused"].map(|name| client.ready(name)), [0; 2]);
}

#[test]
fn a_queue_without_a_majority_holds_up_no_other_delayed_message() {
    let mut cluster = Cluster::start(3);
    let mut client = cluster[0].client();
    client.run([delayed_exchange("later", "fanout")]);
    let leader = leader_of(&cluster, "amq.delayed.later");
    let (near, far) = ((leader + 1) % 3, (leader + 2) % 3);
    cluster[far].client().run([replicated("small", "quorum", json!({"x-quorum-initial-group-size": 1}))]);
    let mut client = cluster[near].client();
    client.run([queue("roomy"), bind("roomy", "later", ""), bind("small", "later", "")]);
    cluster[far].kill();
    let start = Instant::now();
    send_in_order(&mut client, "a b c d");
    // An offer to the other queue is given up after 15 s.
    assert!(start.elapsed() < Duration::from_secs(14), "{:?}", start.elapsed());
    cluster.resume(far);
    let mut taken = Vec::from_iter(take(&mut client, 4).split(' ').map(String::from));
    taken.sort();
    assert_eq!((taken.join(" "), client.ready("roomy")), ("a b c d".into(), 0));
}
