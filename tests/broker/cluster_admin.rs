//! What an operator sees of a cluster, and can do to it, through any one of its nodes.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::support::*;

fn quorum(name: &str) -> Request {
    queue(name).with(Durable).args(json!({"x-queue-type": "quorum"}))
}

/// One field of each row of a list, sorted.
fn column(list: &Value, field: &str) -> String {
    let text = |row: &Value| row[field].as_str().map_or(row[field].to_string(), Into::into);
    let mut all = Vec::from_iter(list.as_array().unwrap().iter().map(text));
    all.sort();
    all.join(" ")
}

fn check(node: &Broker, name: &str) -> u16 {
    node.http().send(&format!("GET health/checks/{name}"), "").status
}

/// Of every series with that name on these nodes.
fn sum(nodes: &[Broker], name: &str) -> f64 {
    let pages = nodes.iter().map(|node| node.anonymous("metrics").send("GET /metrics", "").text).collect::<String>();
    let series = pages.lines().filter(|line| line.split(['{', ' ']).next() == Some(&format!("rabbitmq_{name}")));
    series.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
}

fn cluster_status(node: &Broker) -> Value {
    node.try_ctl(&["cluster_status", "--formatter", "json"]).json()
}

#[test]
fn the_raft_dashboard_has_its_metrics() {
    let cluster = with_queues();
    let total = |name: &str| sum(&cluster.nodes, &format!("raft_{name}"));
    eventually(true, || total("commit_index") > 6.0 && total("commit_index") == total("last_written_index"));
    assert!(total("snapshot_index") <= total("last_applied"));
    let page = cluster[0].anonymous("metrics").send("GET /metrics", "").text;
    assert!(page.contains("\nrabbitmq_raft_commit_latency_seconds{group="), "{page}");
}

/// A replicated queue that `n0` leads and a classic one on `n2`, with three and two messages.
fn with_queues() -> Cluster {
    let cluster = Cluster::start(3);
    let (mut first, mut last) = (cluster[0].client(), cluster[2].client());
    first.run([quorum("orders")]);
    last.run([queue("scratch").with(Durable), confirm_select()]);
    last.run(["orders", "orders", "orders", "scratch", "scratch"].map(|name| put(name, "m")));
    assert_eq!(last.confirms(5), [true; 5]);
    for node in &cluster.nodes {
        eventually("0 0 0".into(), || column(&node.http().get("queues/%2F/orders")["replicas"], "lag"));
    }
    cluster
}

#[test]
fn every_node_shows_every_queue_and_metrics_count_each_once() {
    let cluster = with_queues();
    for node in &cluster.nodes {
        let listed = node.script("list_queues -s name messages state node leader members online");
        let all = "[n0, n1, n2]";
        assert_eq!(listed, format!("orders\t3\trunning\tn0\tn0\t{all}\t{all}\nscratch\t2\trunning\tn2\t\t\t\n"));
        let (http, name) = (node.http(), "n0");
        let overview = http.get("overview");
        assert_eq!((&overview["cluster_name"], &overview["queue_totals"]["messages"]), (&json!(name), &json!(5)));
        assert_eq!(overview["message_stats"]["publish"], 5);
        assert_eq!(overview["churn_rates"]["queue_created"], 2);
        assert_eq!(overview["listeners"].as_array().unwrap().len(), 12);
        let vhost = &http.get("vhosts")[0];
        assert_eq!((&vhost["messages"], &vhost["message_stats"]["publish"]), (&json!(5), &json!(5)));
        assert_eq!(http.get("exchanges/%2F")[0]["message_stats"]["publish_in"], 5);
        assert_eq!(http.get("queues/%2F/orders")["incoming"][0]["stats"]["publish"], 3);
        assert_eq!(column(&http.get("map/%2F")["queues"], "messages"), "2 3");
        assert_eq!(column(&http.get("map/%2F")["bindings"], "destination"), "orders scratch");
        assert_eq!(column(&http.get("attention"), "queue"), "orders scratch");
        let nodes = http.get("nodes");
        assert_eq!([column(&nodes, "leaders"), column(&nodes, "replicas")], ["0 0 1", "1 1 1"]);
        assert_eq!(http.get("nodes/n1")["os_pid"], cluster[1].pid().as_raw_nonzero().to_string());
        assert_eq!(http.get("nodes/n1/memory")["memory"]["strategy"], "rss");
    }
    assert_eq!(cluster[2].script("list_queues -s --local name"), "scratch\n");
    let status = cluster[1].try_ctl(&["quorum_status", "orders", "--formatter", "json"]).json();
    assert_eq!(column(&status, "Raft State"), "follower follower leader");
    cluster[1].assert_ctl_fails(&[("quorum_status scratch", 69, "not replicated")]);

    for (metric, expected) in [
        ("queues", 2.0),
        ("queues_declared_total", 2.0),
        ("queues_created_total", 2.0),
        ("queue_messages_ready", 5.0),
        ("cluster_nodes_reachable", 9.0),
        // One for the definitions, and one for the queue.
        ("raft_leader", 2.0),
        ("raft_has_leader", 6.0),
    ] {
        assert_eq!(sum(&cluster.nodes, metric), expected, "{metric}");
    }

    let http = cluster[0].http();
    assert_eq!(http.status("PUT queues/%2F/placed", json!({"durable": true, "node": "n1"})), 201);
    assert_eq!(http.get("queues/%2F/placed")["node"], "n1");
    assert_eq!(http.status("PUT queues/%2F/nowhere", json!({"node": "n7"})), 400);
    cluster[1].script("purge_queue orders\n delete_queue scratch");
    assert_eq!(cluster[2].script("list_queues -s"), "orders\t0\nplaced\t0\n");
    assert_eq!(sum(&cluster.nodes, "queues_deleted_total"), 1.0);
}

#[test]
fn clients_of_other_nodes_are_listed_and_closed_as_the_caller_s_tags_allow() {
    let cluster = Cluster::start(2);
    cluster[0].script("add_user ann pw\n set_user_tags ann management\n set_permissions ann .* .* .*");
    let (_near, mut far) = (cluster[0].client(), cluster[1].client());
    let mut anns = cluster[1].login("ann", "pw", "/").unwrap();
    far.run([quorum("jobs"), consume("jobs", "far")]);
    anns.run([consume("jobs", "anns")]);
    let (guest, ann) = (cluster[0].http(), cluster[0].http().login("ann", "pw"));

    for (http, path, field, expected) in [
        (&guest, "connections", "node", "n0 n1 n1"),
        (&guest, "vhosts/%2F/channels?columns=user", "user", "ann guest guest"),
        (&guest, "connections/username/ann", "node", "n1"),
        (&guest, "consumers", "consumer_tag", "anns far"),
        (&ann, "connections", "user", "ann"),
        (&ann, "channels", "user", "ann"),
        (&ann, "consumers/%2F", "consumer_tag", "anns"),
    ] {
        assert_eq!(column(&http.get(path), field), expected, "{path}");
    }
    let page = guest.get("connections?page=1&page_size=1&sort=user&columns=node");
    assert_eq!((&page["total_count"], &page["items"]), (&json!(3), &json!([{"node": "n1"}])));
    assert_eq!(column(&guest.get("queues/%2F/jobs")["consumer_details"], "consumer_tag"), "anns far");
    let totals = |http: &Http| http.get("overview")["object_totals"]["connections"].clone();
    assert_eq!([totals(&guest), totals(&ann)], [3, 1]);
    // The header that nodes relay with means nothing from the network.
    assert_eq!(column(&ann.with("x-leveret-relayed-for", "guest").get("connections"), "user"), "ann");

    let of_far = guest.get("connections/username/guest")[1].clone();
    let path = format!("connections/{}", utf8_percent_encode(of_far["name"].as_str().unwrap(), NON_ALPHANUMERIC));
    assert_eq!(guest.get(&path)["node"], "n1");
    assert_eq!(column(&guest.get(&format!("{path}/channels")), "consumer_count"), "1");
    assert_eq!(["GET", "DELETE"].map(|method| ann.send(&format!("{method} {path}"), "").status), [401; 2]);
    assert_eq!(guest.send("DELETE connections/nobody", "").status, 404);

    cluster[0].ctl(&["close_connection", of_far["pid"].as_str().unwrap(), "from afar"]);
    assert_refused(far.reply(), "connection 320 CONNECTION_FORCED - from afar");
    cluster[0].script("close_all_user_connections ann enough");
    assert_refused(anns.reply(), "connection 320 CONNECTION_FORCED - enough");
}

#[test]
fn a_peek_waits_for_a_queue_that_changes_its_leader() {
    let cluster = Cluster::start(3);
    cluster[0].client().run([quorum("orders")]);
    cluster[0].client().fill("orders", "a");
    let is_whole = |one: &Value| one["voter"] == true && one["lag"] == 0;
    let replicas = || cluster[0].http().get("queues/%2F/orders")["replicas"].take();
    eventually(3, || replicas().as_array().into_iter().flatten().filter(|one| is_whole(one)).count());
    std::thread::scope(|scope| {
        let drain = scope.spawn(|| cluster[0].script("drain"));
        let apis = [1, 2].map(|node| cluster[node].http());
        while !drain.is_finished() {
            apis.iter().for_each(|api| _ = api.ok("POST queues/%2F/orders/peek", json!({})));
        }
    });
    assert_eq!(crate::sifting::peeked(&cluster[1], "orders"), "a");
}

#[test]
fn checks_findings_and_states_follow_alarms_a_drain_and_lost_nodes() {
    let mut cluster = with_queues();
    let http = cluster[1].http();
    let kinds = || column(&http.get("attention"), "kind").replace("no_consumers", "").trim().to_owned();
    assert_eq!(check(&cluster[1], "node-is-quorum-critical"), 200);

    cluster[2].script("set_disk_free_limit 1000000GB");
    assert_eq!(["alarms", "local-alarms"].map(|name| check(&cluster[1], name)), [503, 200]);
    assert_eq!(column(&cluster_status(&cluster[1])["alarms"], "node"), "n2");
    assert_eq!(http.get("attention")[0]["node"], "n2");
    cluster[2].script("set_disk_free_limit 1MB");

    cluster[0].script("drain");
    assert_eq!([0, 1].map(|node| check(&cluster[node], "is-in-service")), [503, 200]);
    assert_eq!(cluster_status(&cluster[1])["maintenance_status"]["n0"], "marked for maintenance");
    assert_eq!((http.get("nodes/n0")["being_drained"].clone(), kinds()), (json!(true), "drained".into()));
    cluster[0].script("revive");

    cluster[2].kill();
    let states = |node: &Broker| node.script("list_queues -s state");
    eventually("running\ndown\n".into(), || states(&cluster[1]));
    // The queue is down for a moment when it goes back to the node that was drained.
    eventually("scratch\n".into(), || cluster[1].script("list_queues -s --offline name"));
    eventually("no_home node_down".into(), kinds);
    assert_eq!(column(&http.get("nodes"), "running"), "false true true");
    assert_eq!(column(&http.send("GET health/checks/node-is-quorum-critical", "").json()["queues"], "name"), "orders");
    assert_eq!(sum(&cluster.nodes[1..2], "unreachable_cluster_peers_count"), 1.0);
    let text = cluster[1].script("cluster_status");
    assert!(text.contains("Disk Nodes\n\nn0\nn1\nn2\n\nRunning Nodes\n\nn0\nn1\n\nVersions\n\nn0: leveret "), "{text}");

    // It says nothing, so these requests find out by waiting.
    cluster[0].freeze();
    assert_eq!(http.get("connections"), json!([]));
    eventually("minority\ndown\n".into(), || states(&cluster[1]));
    assert_eq!(kinds(), "no_home no_majority no_majority node_down node_down");
    assert_eq!(check(&cluster[1], "quorum-queues-without-elected-leaders/all-vhosts"), 503);
}

#[test]
fn a_node_that_reaches_both_sides_shows_the_partition_and_who_falls_behind() {
    let cluster = Cluster::proxied(3);
    let mut client = cluster[0].client();
    client.run([quorum("orders"), confirm_select()]);
    eventually("true true true".into(), || column(&cluster[1].http().get("queues/%2F/orders")["replicas"], "voter"));
    cluster.network().cut(0, 2);
    eventually(json!({"n0": ["n2"]}), || cluster_status(&cluster[1])["partitions"].clone());
    assert_eq!(cluster[1].http().get("nodes/n0")["partitions"], json!(["n2"]));
    assert!(cluster[1].script("cluster_status").contains("Node n0 cannot communicate with n2\n"));

    client.send(&put("orders", "m"));
    assert_eq!(client.confirms(1), [true]);
    let lags = || cluster[1].http().get("nodes/n2")["lag"] != 0;
    eventually(true, lags);
    cluster.network().heal();
    eventually(false, lags);
}

#[test]
fn the_cookie_reaches_a_node_by_its_name_and_address() {
    let mut cluster = Cluster::start(1);
    cluster.add("");
    let (far, stranger) =
        (format!("n1@{}", cluster.address(1)), Broker::with_config("[cluster]\nlisten = '127.0.0.1:0'"));
    cluster[0].script(&format!("-n {far} stop_app\n -n {far} reset\n -n {far} join_cluster {}", cluster.address(0)));
    cluster[0].script(&format!("-n {far} start_app\n -n {far} await_startup"));
    assert_eq!(cluster_status(&cluster[0])["running_nodes"], json!(["n0", "n1"]));

    let cookie = cluster[0].data().join("cookie").display().to_string();
    assert!(stranger.script(&format!("-n {far} --cookie-file {cookie} status")).contains("Node name: n1\n"));
    stranger.assert_ctl_fails(&[
        (&format!("-n {far} status"), 69, "it has another cookie"),
        (&format!("-n {far} --cookie-file missing status"), 69, "cannot use missing as the cookie"),
        (&format!("-n n5@{} --cookie-file {cookie} stop", cluster.address(1)), 69, "is n1, not n5@127.0.0.1"),
        (&format!("-n n1 --cookie-file {cookie} status"), 64, "needs -n NAME@HOST"),
    ]);
}
