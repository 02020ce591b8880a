//! `force_new_cluster`: the survivor of a cluster that has lost its majority for good.

use std::process::Stdio;

use super::*;

const TURNED_AWAY: &str = "force_new_cluster has replaced this node's cluster";

#[track_caller]
fn await_voters(node: &Broker, queue: &str, count: usize) {
    let replicas = || node.http().get(&format!("queues/%2F/{queue}"))["replicas"].take();
    eventually(count, || {
        replicas().as_array().into_iter().flatten().filter(|one| one["voter"] == true && one["lag"] == 0).count()
    });
}

#[test]
fn the_survivor_keeps_all_that_it_has_logged_and_grows_again() {
    let mut cluster = Cluster::start(3);
    let transient = queue("transient").without(Durable);
    cluster[0].client().run([quorum("q"), replicated("stream", "stream", json!({})), queue("far"), transient]);
    cluster[2].client().run([queue("near"), bind("far", "amq.fanout", "")]);
    cluster[2].script("add_user ann secret\nset_user_tags ann monitoring policymaker");
    cluster[2].assert_ctl_fails(&[("force_new_cluster --yes", 69, "reaches a majority")]);
    store(&cluster[0], "far", "x y");
    store(&cluster[0], "near", "z");
    assert_eq!(cluster[2].script("list_queues -s name messages"), "far\t2\nnear\t1\nq\t0\nstream\t0\ntransient\t0\n");
    cluster[1].kill();
    // So the survivor has logged these. It forgets that they are committed, and has had no time to materialise them.
    store(&cluster[0], "stream", "s");
    store(&cluster[0], "q", "a b c");
    [0, 2].into_iter().for_each(|node| cluster[node].freeze());
    [0, 2].into_iter().for_each(|node| cluster[node].kill());
    cluster.resume(2);

    let ann = cluster[2].http().login("ann", "secret");
    assert_eq!(
        ["GET", "POST"].map(|method| ann.send(&format!("{method} node/cluster/force-new"), "").status),
        [401; 2]
    );
    let preview = cluster[2].script("force_new_cluster");
    for part in [
        "Turned away until they are reset:\n  n0\n  n1\n",
        "that this node has:\n  queue 'near' in vhost '/': 1\n  queue 'q'",
        "without their messages:\n  queue 'far' in vhost '/': ",
        "not durable:\n  queue 'transient'",
        "Nothing has been changed.",
    ] {
        assert!(preview.contains(part), "{part:?} is not in {preview}");
    }
    assert_eq!(cluster[2].http().get("queues/%2F/q")["state"], "minority");

    cluster[2].script("force_new_cluster --yes");
    let listed = cluster[2].script("list_queues -s name messages state");
    assert_eq!(listed, "far\t0\trunning\nnear\t1\trunning\nq\t3\trunning\nstream\t1\trunning\n");
    assert_eq!(verdicts(&cluster[2], [put("q", "d"), publish("amq.fanout", "", "new")]), [true; 2]);
    assert_eq!([contents(&cluster[2], "far"), contents(&cluster[2], "near")], ["new", "z"]);

    let [first, second] = [(); 2].map(|()| cluster.add(""));
    cluster.join(first, 2);
    cluster.join(second, 2);
    ["q", "stream"].into_iter().for_each(|queue| await_voters(&cluster[first], queue, 3));
    cluster[2].kill();
    assert_eq!(contents(&cluster[second], "q"), "a b c d");
    eventually(json!(1), || cluster[first].http().get("queues/%2F/stream")["messages"].take());
    assert!(cluster[first].login("ann", "wrong", "/").is_err() && cluster[first].script("list_users").contains("ann"));
}

#[test]
fn a_majority_of_the_old_cluster_is_turned_away_once_it_meets_the_survivor() {
    let mut cluster = Cluster::start(3);
    let mut client = cluster[2].client();
    client.run([quorum("q")]);
    store(&cluster[2], "q", "a");
    (0..2).for_each(|node| cluster[node].kill());
    eventually(json!("minority"), || cluster[2].http().get("queues/%2F/q")["state"].take());
    cluster[2].script("force_new_cluster --yes");
    client.run([confirm_select(), put("q", "b")]);
    assert_eq!(client.confirms(1), [true]);

    cluster[2].terminate();
    (0..2).for_each(|node| cluster.resume(node));
    cluster[0].client().run([queue("apart")]);
    cluster.resume(2);
    for node in 0..2 {
        await_log(&cluster[node], TURNED_AWAY);
        eventually(None, || cluster[node].listener("amqp"));
    }
    // They remember it.
    (0..3).for_each(|node| cluster[node].terminate());
    for node in 0..2 {
        cluster[node].launch();
        await_log(&cluster[node], "listening for HTTP");
        eventually(true, || cluster[node].try_ctl(&["start_app"]).stderr.contains(TURNED_AWAY));
    }
    cluster.resume(2);
    cluster[0].script("reset");
    cluster[0].start_app();
    cluster.join(0, 2);
    assert!(!cluster[0].client().exists(queue("apart")));
    assert_eq!(contents(&cluster[0], "q"), "a b");
}

#[test]
fn a_survivor_that_is_killed_halfway_finishes_at_its_next_start() {
    let mut cluster = Cluster::start(1);
    // They make the work last long enough to be hit.
    cluster[0].client().run((0..200).map(|number| queue(format!("q{number}"))).chain([quorum("q")]));
    let mut stored = Vec::new();
    let was_halfway = (0..10).any(|round| {
        let other = cluster.add("");
        cluster.join(other, 0);
        await_voters(&cluster[0], "q", 2);
        store(&cluster[0], "q", stored.push_mut(round.to_string()));
        cluster[other].kill();
        cluster[0].kill();
        cluster.resume(0);
        let (data, mut command) = (cluster[0].data(), leveretctl(&cluster[0].data()));
        command.arg("--data-dir").arg(data).args(["force_new_cluster", "--yes"]);
        let mut command = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        await_log(&cluster[0], "forcing a new cluster");
        cluster[0].kill();
        command.wait().unwrap();
        cluster.resume(0);
        cluster[0].log().contains("forced a new cluster")
    });
    assert!(was_halfway, "no kill has come in time");
    assert_eq!(contents(&cluster[0], "q"), stored.join(" "));
    assert_eq!(cluster[0].try_ctl(&["cluster_status", "--formatter", "json"]).json()["disk_nodes"], json!(["n0"]));
}

#[test]
fn wiped_peers_wait_for_the_survivor_and_join_it_once_it_is_forced() {
    let mut cluster = Cluster::start(3);
    cluster[2].client().run([quorum("q")]);
    store(&cluster[2], "q", "a");
    let peers = json!([0, 1, 2].map(|node| cluster.address(node)));
    (0..3).for_each(|node| cluster[node].kill());
    for node in 0..2 {
        cluster[node].wipe();
        cluster[node].edit_config(|config| format!("{config}\npeers = {peers}"));
        cluster[node].launch();
    }
    (0..2).for_each(|node| await_log(&cluster[node], &format!("no answer from {}", cluster.address(2))));
    cluster.resume(2);
    cluster[2].script("force_new_cluster --yes");
    (0..2).for_each(|node| cluster[node].await_listener());
    await_voters(&cluster[0], "q", 3);
    assert_eq!(contents(&cluster[1], "q"), "a");
}
