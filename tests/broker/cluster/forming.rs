//! Joining, leaving, and who is let in.

use std::fs::{self, Permissions};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
fn a_node_with_data_is_the_first_member_and_keeps_it() {
    let mut cluster = Cluster::start(1);
    cluster[0].client().run([queue("classic"), quorum("quorum"), exchange("x", "fanout"), bind("quorum", "x", "")]);
    cluster[0].script("add_user ann secret\nset_permissions ann .* .* .*");
    store(&cluster[0], "classic", "a b");
    store(&cluster[0], "quorum", "c d");
    let [second, third] = [(); 2].map(|()| cluster.add(""));
    cluster[second].client().run([queue("own")]);
    let join = format!("join_cluster {}", cluster.address(0));
    cluster[second].assert_ctl_fails(&[(&join, 69, "has data of its own")]);
    cluster[second].script(&format!("stop_app\nreset\n{join}"));
    cluster[second].start_app();
    cluster.join(third, second);
    assert!(cluster[third].script(&join).contains("already a member"));

    assert_eq!(contents(&cluster[third], "classic"), "a b");
    assert!(!cluster[second].login("ann", "secret", "/").unwrap().exists(queue("own")));
    await_log(&cluster[0], "a queue has moved");
    cluster.join(second, 0);
    cluster.join(third, 0);
    cluster[0].kill();
    assert_eq!(verdicts(&cluster[second], [publish("x", "", "e")]), [true]);
    assert_eq!(contents(&cluster[third], "quorum"), "c d e");
}

#[test]
fn a_list_of_peers_forms_a_cluster_and_takes_a_wiped_node_back() {
    let ports = [(); 3].map(|()| Port::claim());
    let peers = json!(ports.each_ref().map(Port::address));
    let start = |node: usize| {
        let listen = ports[node].address();
        Broker::with_cookie(&format!("node_name = 'n{node}'\n[cluster]\nlisten = '{listen}'\npeers = {peers}"))
    };
    let mut nodes = std::thread::scope(|scope| {
        [0, 1, 2].map(|node| scope.spawn(move || start(node))).map(|starting| starting.join().unwrap())
    });
    nodes[1].client().run([quorum("q")]);
    store(&nodes[2], "q", "a");
    nodes[0].kill();
    nodes[0].wipe();
    nodes[0].resume();
    assert_eq!(contents(&nodes[0], "q"), "a");
}

#[test]
fn definitions_hold_on_every_node_once_they_are_made() {
    let mut cluster = Cluster::start(3);
    let mut clients = [0, 1, 2].map(|node| cluster[node].client());
    for round in 0..6 {
        let ([a, b, c], name) = ([0, 1, 2].map(|step| (round + step) % 3), format!("name{round}"));
        clients[a].run([exchange(&name, "direct")]);
        clients[b].run([queue(&name)]);
        clients[c].run([bind(&name, &name, "key")]);
        assert_eq!(verdicts(&cluster[a], [publish(&name, "key", "m")]), [true]);
        assert_eq!(clients[c].count(delete(&name)), 1);
        assert!(!clients[a].exists(queue(&name)));
    }
    // More than the log keeps, so that the node needs a snapshot unless the leader has waited for it.
    clients[0].run([queue("gone"), queue("again"), put("again", "old")]);
    cluster[2].terminate();
    clients[0].run([delete("gone"), delete("again"), queue("again")]);
    clients[1].run((0..80).map(|number| exchange(&format!("x{number}"), "topic")));
    cluster[1].script("add_vhost v\nadd_user ann secret\nset_permissions -p v ann .* .* .*");
    cluster[0].terminate();
    cluster.resume(2);
    eventually(true, || cluster[2].login("ann", "secret", "v").is_ok());
    let mut client = cluster[2].client();
    eventually((true, false), || (client.exists(exchange("x79", "topic")), client.exists(queue("gone"))));
}

#[test]
fn a_ram_node_keeps_nothing_and_has_no_vote() {
    let mut cluster = Cluster::start(1);
    let (ram, port) = (cluster.add(""), Port::claim());
    let address = port.address();
    let config = format!("[cluster]\nlisten = '{address}'\npeers = ['{address}']\nram = true");
    let first = Broker::launched_with_cookie(&config, &[]);
    await_log(&first, "waiting for the peers");
    cluster[ram].assert_ctl_fails(&[(&format!("join_cluster {address}"), 69, "first member must be a disc node")]);
    cluster[ram].ctl(&["join_cluster", "--ram", &cluster.address(0)]);
    cluster[ram].client().run([queue("classic"), quorum("quorum")]);
    store(&cluster[ram], "classic", "a");
    cluster[ram].kill();
    cluster[0].client().run([queue("later")]);
    store(&cluster[0], "quorum", "b");
    store(&cluster[0], "classic", "c");
    cluster.resume(ram);
    eventually(true, || {
        cluster[ram].login("guest", "guest", "/").is_ok_and(|mut client| client.exists(queue("later")))
    });
    assert_eq!([contents(&cluster[ram], "classic"), contents(&cluster[ram], "quorum")], ["a c", "b"]);
    cluster[ram].assert_ctl_fails(&[("forget_cluster_node n0", 69, "only disc node")]);
    cluster[0].ctl(&["stop_app"]);
    assert!(cluster[0].try_ctl(&["reset"]).stderr.contains("only disc node"));
}

#[test]
fn one_of_two_leaves_and_the_other_goes_on_alone() {
    for (leaver, forgotten) in [(0, false), (1, false), (0, true), (1, true)] {
        let (cluster, stayer) = (Cluster::start(2), 1 - leaver);
        cluster[leaver].client().run([quorum("q"), queue("classic")]);
        store(&cluster[leaver], "q", "a");
        if forgotten {
            cluster[stayer].ctl(&["forget_cluster_node", &Cluster::name(leaver)]);
            await_log(&cluster[leaver], "the app has stopped");
        }
        cluster[leaver].script("stop_app\nreset");
        let mut client = cluster[stayer].client();
        client.run([queue("new")]);
        store(&cluster[stayer], "q", "b");
        assert_eq!(contents(&cluster[stayer], "q"), "a b");
        assert!(!client.exists(queue("classic")));
    }
}

#[test]
fn a_node_that_was_forgotten_while_it_was_away_stops_serving() {
    let mut cluster = Cluster::proxied(4);
    cluster[0].assert_ctl_fails(&[
        ("forget_cluster_node n0", 69, "cannot forget itself"),
        ("forget_cluster_node n9", 69, "not a member"),
    ]);
    cluster[3].kill();
    cluster[0].ctl(&["forget_cluster_node", "n3"]);
    (0..2).for_each(|other| cluster.network().cut(other, 2));
    cluster[0].ctl(&["forget_cluster_node", "n2"]);
    await_log(&cluster[2], "the app has stopped");
    cluster.network().heal();
    cluster[2].script("reset");
    cluster[2].start_app();
    cluster.join(2, 1);
    assert!(cluster[2].client().attempt([queue("q")]).is_ok());
}

#[test]
fn a_node_that_the_others_still_need_is_not_reset() {
    let mut cluster = Cluster::start(3);
    cluster[0].client().run([quorum("q")]);
    store(&cluster[0], "q", "a");
    cluster[2].kill();
    cluster[0].ctl(&["stop_app"]);
    assert!(cluster[0].try_ctl(&["reset"]).stderr.contains("'n0' is still needed"));
    cluster[0].terminate();
    let checked = cluster[0].ctl(&["check_data"]);
    assert!(checked.contains("Readable messages: 1\n"), "Raft's entries are no messages: {checked}");
    cluster.resume(0);
    assert_eq!(contents(&cluster[0], "q"), "a");
}

#[test]
fn the_old_disk_of_a_node_that_has_been_replaced_is_turned_away() {
    let mut cluster = Cluster::start(3);
    cluster[2].kill();
    let port = Port::claim();
    let heir = Broker::with_cookie(&format!("node_name = 'n2'\n[cluster]\nlisten = '{}'", port.address()));
    heir.ctl(&["join_cluster", &cluster.address(0)]);
    heir.client().run([queue("own")]);
    store(&heir, "own", "a");
    cluster[2].launch();
    await_log(&cluster[2], "another node has taken the place of 'n2'");
    eventually(true, || cluster[2].try_ctl(&["stop_app"]).stderr.is_empty());
    cluster[2].ctl(&["reset"]);
    assert_eq!(contents(&cluster[0], "own"), "a");
}

#[test]
fn a_node_is_let_in_by_its_cookie_alone() {
    let (mut cluster, port) = (Cluster::start(1), Port::claim());
    let mut stranger = Broker::with_config(&format!("node_name = 's'\n[cluster]\nlisten = '{}'", port.address()));
    let (cookie, join) = (stranger.data().join("cookie"), format!("join_cluster {}", cluster.address(0)));
    assert!(fs::read(&cookie).unwrap().len() > 40);
    assert_eq!(fs::metadata(&cookie).unwrap().permissions().mode() & 0o777, 0o600);
    stranger.assert_ctl_fails(&[(&join, 69, "another cookie")]);

    stranger.terminate();
    fs::copy(cluster[0].data().join("cookie"), &cookie).unwrap();
    fs::set_permissions(&cookie, Permissions::from_mode(0o640)).unwrap();
    let (status, said) = stranger.second_process();
    assert!(!status.success() && said.contains("chmod 600"), "{said}");
    fs::set_permissions(&cookie, Permissions::from_mode(0o400)).unwrap();
    stranger.resume();
    stranger.script(&join);

    let twin = Broker::with_cookie("node_name = 's'\n[cluster]\nlisten = '127.0.0.1:0'");
    twin.assert_ctl_fails(&[(&join, 69, "a member named 's' is running")]);
    let other = cluster.add("");
    cluster[other].assert_ctl_fails(&[(
        &format!("join_cluster {}", cluster.address(other)),
        69,
        "its own --node-name",
    )]);
}

#[test]
fn idle_sockets_do_not_keep_a_node_out() {
    let mut cluster = Cluster::start(1);
    let new = cluster.add("");
    let _idle = [(); 150].map(|()| TcpStream::connect(cluster.address(0)).unwrap());
    cluster.join(new, 0);
}
