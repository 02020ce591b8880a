//! A replica counts once it has the data, however few entries that comes to.

use std::thread;
use std::time::Duration;

use super::*;

fn replica(node: &Broker, name: &str, field: &str) -> Value {
    let replicas = node.http().get("queues/%2F/q")["replicas"].take();
    let found = replicas.as_array().into_iter().flatten().find(|replica| replica["node"] == name);
    found.map_or(Value::Null, |replica| replica[field].clone())
}

fn is_critical(node: &Broker) -> bool {
    node.http().send("GET health/checks/node-is-quorum-critical", "").status == 503
}

/// One entry for each message.
fn store_mebibytes(node: &Broker, count: usize) {
    (0..count).for_each(|_| assert_eq!(verdicts(node, [put("q", vec![7; 1 << 20])]), [true]));
}

#[test]
fn a_node_is_needed_until_the_one_that_has_returned_has_the_backlog() {
    let mut cluster = Cluster::proxied(3);
    cluster[0].client().run([quorum("q")]);
    store(&cluster[0], "q", "first");
    eventually(false, || is_critical(&cluster[1]));
    cluster[2].terminate();
    store_mebibytes(&cluster[0], 40);
    cluster.network().slow_down(0, 2, Duration::from_millis(100));
    cluster.resume(2);

    eventually(json!(true), || replica(&cluster[1], "n2", "online"));
    assert_eq!(["voter", "caught_up"].map(|field| replica(&cluster[1], "n2", field)), [true, false]);
    assert!(is_critical(&cluster[1]));
    thread::scope(|scope| {
        scope.spawn(|| cluster[1].assert_ctl_fails(&[("drain", 69, "other replicas are catching up")]));
        let forgetting = cluster[0].try_ctl(&["forget_cluster_node", "n1"]);
        assert!(forgetting.stderr.contains("other replicas are catching up"), "{}", forgetting.stderr);
    });

    cluster.network().heal();
    eventually(false, || is_critical(&cluster[1]));
    cluster[1].ctl(&["drain"]);
    cluster[1].terminate();
    store(&cluster[2], "q", "last");
}

#[test]
fn a_leader_hands_over_only_to_a_replica_that_has_the_backlog() {
    let mut cluster = Cluster::proxied(3);
    cluster[0].client().run([quorum("q")]);
    store(&cluster[0], "q", "first");
    // Of the two followers, it would be asked first.
    let members = cluster[0].http().get("queues/%2F/q")["members"].take();
    let (behind, ready) = if members[1] == "n1" { (1, 2) } else { (2, 1) };
    cluster.network().slow_down(0, behind, Duration::from_millis(100));
    store_mebibytes(&cluster[0], 30);

    cluster[0].terminate();
    let log = cluster[0].log();
    assert!(!log.contains("no other node has taken over"), "{log}");
    store(&cluster[ready], "q", "last");
    assert_eq!(cluster[behind].client().ready("q"), 32);
}
