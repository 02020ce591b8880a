//! Upgrades between versions of the protocol between nodes. A node that is capped at the older speaks only that.

use super::stale::TOLD;
use super::traffic::Traffic;
use super::*;

const CAP: &str = "\nmax_protocol_version = 5";

fn add_capped(cluster: &mut Cluster) -> usize {
    cluster.add_with("", |config| Broker::with_cookie(&[config, CAP].concat()))
}

fn capped(size: usize) -> Cluster {
    let mut cluster = Cluster::empty();
    (0..size).for_each(|_| _ = add_capped(&mut cluster));
    (1..size).for_each(|node| cluster.join(node, 0));
    cluster
}

/// The cluster's version, and then what each member offers.
fn versions(node: &Broker) -> String {
    let status = node.try_ctl(&["cluster_status", "--formatter", "json"]).json();
    let offers = status["offered_protocol_versions"].as_object().unwrap().values().map(Value::to_string);
    format!("{}: {}", status["protocol_version"], Vec::from_iter(offers).join(" "))
}

fn set_cap(node: &Broker, is_capped: bool) {
    node.edit_config(|config| config.replace(CAP, "") + if is_capped { CAP } else { "" });
}

#[test]
fn a_rolling_upgrade_under_load_loses_nothing_and_can_be_undone_until_it_is_complete() {
    let mut cluster = capped(3);
    let mut traffic = Traffic::start(&cluster);
    for (node, is_capped, expected) in [
        (0, false, "5: 6 5 5"),
        (0, true, "5: 5 5 5"),
        (1, false, "5: 5 6 5"),
        (2, false, "5: 5 6 6"),
        (0, false, "6: 6 6 6"),
    ] {
        eventually(200, || cluster[node].http().send("GET health/checks/node-is-quorum-critical", "").status);
        cluster[node].ctl(&["drain"]);
        traffic.disconnect(node, || cluster[node].terminate());
        set_cap(&cluster[node], is_capped);
        cluster.resume(node);
        traffic.attach(&cluster, node);
        traffic.await_flow();
        cluster.nodes.iter().for_each(|node| eventually(expected.into(), || versions(node)));
    }
    traffic.audit();
    assert!(cluster[1].script("cluster_status").contains("Protocol between nodes\n\nIn use: 6\nn0 offers: 6\n"));
    assert_eq!(cluster[1].http().get("nodes/n2")["offered_protocol_version"], 6);
}

#[test]
fn a_feature_waits_for_the_last_member_and_then_older_nodes_are_refused() {
    let mut cluster = capped(1).grown(3, "");
    cluster[1].client().run([queue("q")]);
    store(&cluster[1], "q", "a b");
    // Both have version 6, in which the depth would have been told by now.
    std::thread::sleep(TOLD);
    cluster[1].kill();
    assert_eq!(cluster[2].script("list_queues -s messages stale"), "\ttrue\n");

    // The cluster moves on while a member is away to be downgraded.
    set_cap(&cluster[1], true);
    cluster[2].ctl(&["forget_cluster_node", "n0"]);
    [2, 3].into_iter().for_each(|node| eventually("6: 6 6 6".into(), || versions(&cluster[node])));
    let too_old = |name: &str| format!("the cluster uses version 6 of the protocol, and '{name}' offers at most 5");
    cluster[1].launch();
    await_log(&cluster[1], &too_old("n1"));
    await_log(&cluster[1], "listening for HTTP");
    eventually(true, || cluster[1].try_ctl(&["status", "--formatter", "json"]).stdout.contains(r#""running":false"#));
    cluster[1].terminate();
    set_cap(&cluster[1], false);
    cluster.resume(1);
    assert_eq!(cluster[3].client().ready("q"), 2);

    let newcomer = add_capped(&mut cluster);
    cluster[newcomer].assert_ctl_fails(&[(&format!("join_cluster {}", cluster.address(2)), 69, &too_old("n4"))]);
    cluster[3].terminate();
    set_cap(&cluster[3], true);
    let (status, said) = cluster[3].second_process();
    assert!(!status.success() && said.contains(&too_old("n3")), "{said}");
}

#[test]
fn a_member_of_0_1_0_takes_the_newest_version_and_new_members() {
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker/fixtures/data-0.1.0-member.tar.gz");
    let mut cluster = Cluster::empty();
    cluster.add_with("", |config| {
        Broker::launched_with_cookie(config, &["sh", "-c", r#"tar xzf "$0" && exec "$@""#, archive])
    });
    cluster[0].await_listener();
    let mut cluster = cluster.grown(2, "");
    eventually("6: 6 6 6".into(), || versions(&cluster[1]));
    cluster[0].kill();
    assert_eq!(cluster[2].login("keeper", "secret", "/").unwrap().drain("quorum").replace('*', ""), "old new");
}
