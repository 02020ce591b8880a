//! Nodes that find each other by their settings, and never end up in two clusters.

use std::fs;
use std::net::TcpStream;

use super::*;

const WAITING: &str = "the node is waiting for its peers";

struct Peers([Port; 3]);

impl Peers {
    fn claim() -> Self {
        Self([(); 3].map(|()| Port::claim()))
    }

    fn alone(&self, node: usize) -> String {
        format!("node_name = 'n{node}'\ncluster.listen = '{}'\n", self.0[node].address())
    }

    /// Each node's list starts with itself, under another address than it listens on.
    fn list(&self, node: usize) -> String {
        let own = format!("localhost:{}", self.0[node].address().port());
        format!(
            "cluster.peers = ['{own}', '{}', '{}']\n",
            self.0[(node + 1) % 3].address(),
            self.0[(node + 2) % 3].address()
        )
    }

    fn launch(&self, node: usize, config: &str) -> Broker {
        Broker::launched_with_cookie(&[&self.alone(node), &self.list(node), config].concat(), &[])
    }
}

/// Returns once the node gives this reason to wait, and checks that it neither serves nor says that it does.
#[track_caller]
fn assert_waits(node: &Broker, reason: &str) {
    await_log(node, reason);
    await_log(node, "listening for HTTP");
    let status = || node.try_ctl(&["status", "--formatter", "json"]).json();
    eventually(true, || status()["waiting_for_peers"].as_str().is_some_and(|said| said.contains(reason)));
    for check in ["is-in-service", "ready-to-serve-clients"] {
        let reply = node.anonymous("HTTP").send(&format!("GET health/checks/{check}"), "");
        assert_eq!((reply.status, &reply.json()["reason"]), (503, &json!(WAITING)));
    }
    assert_eq!((&status()["running"], node.listener("amqp")), (&json!(false), None));
    assert!(node.try_ctl(&["doctor"]).stderr.contains(WAITING));
}

#[track_caller]
fn assert_one_cluster(nodes: &mut [Broker]) {
    nodes.iter_mut().for_each(Broker::await_listener);
    for node in &*nodes {
        let running = || node.try_ctl(&["cluster_status", "--formatter", "json"]).json()["running_nodes"].take();
        eventually(nodes.len(), || running().as_array().unwrap().len());
    }
}

#[test]
fn no_node_serves_until_all_have_come_and_the_definitions_are_there_when_they_do() {
    let (peers, mqtt, file) = (Peers::claim(), Port::claim(), tempfile::NamedTempFile::new().unwrap());
    let definitions = json!({
        "vhosts": [{"name": "/"}],
        "users": [{"name": "ann", "password": "secret", "tags": []}],
        "permissions": [{"user": "ann", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}],
        "queues": [{"name": "q", "vhost": "/", "durable": true, "arguments": {"x-queue-type": "quorum"}}],
    });
    fs::write(&file, definitions.to_string()).unwrap();
    let load = format!("load_definitions = '{}'\n", file.path().display());
    let mut second = peers.launch(1, &format!("{load}mqtt.listen = '{}'", mqtt.address()));
    assert_waits(&second, &format!("no answer from {}", peers.0[2].address()));
    assert!(TcpStream::connect(mqtt.address()).is_err(), "a check of the port would pass");
    second.terminate();
    second.launch();
    let first = peers.launch(0, &load);
    assert_waits(&first, &format!("no answer from {}", peers.0[2].address()));
    let stranger = Broker::with_cookie("cluster.listen = '127.0.0.1:0'");
    stranger.assert_ctl_fails(&[(&format!("join_cluster {}", peers.0[0].address()), 69, "waiting for its peers")]);

    let mut nodes = [first, second, peers.launch(2, &load)];
    assert_one_cluster(&mut nodes);
    for node in &nodes {
        assert!(node.login("ann", "secret", "/").unwrap().exists(queue("q")));
        assert!(node.login("guest", "guest", "/").is_err());
    }
    eventually(3, || nodes[2].script("list_queues -s members").split(", ").count());
}

#[test]
fn a_wiped_node_that_is_back_first_waits_for_the_members() {
    let peers = Peers::claim();
    let mut nodes = [2, 1, 0].map(|node| peers.launch(node, ""));
    nodes.reverse();
    assert_one_cluster(&mut nodes);
    nodes[1].client().run([quorum("q")]);
    store(&nodes[1], "q", "a");
    nodes[0].kill();
    nodes[0].wipe();
    nodes[1..].iter().for_each(|node| _ = node.ctl(&["stop_app"]));
    nodes[0].launch();
    assert_waits(&nodes[0], "a cluster exists, but the app is stopped on 'n1', 'n2'");
    nodes[1..].iter_mut().for_each(Broker::terminate);
    assert_waits(&nodes[0], "no answer from");

    // One member is no majority, so this join hangs, and must not hold the stop up.
    nodes[1].resume();
    eventually(true, || nodes[0].script("status").contains("Waiting for its peers: joining"));
    nodes[0].terminate();
    nodes[0].launch();
    nodes[2].resume();
    assert_one_cluster(&mut nodes);
    assert_eq!(contents(&nodes[0], "q"), "a");
}

#[test]
fn a_lone_node_with_data_that_gets_peers_founds_their_cluster() {
    let peers = Peers::claim();
    let [mut used, mut kept] = [1, 2].map(|node| {
        let mut broker = Broker::with_cookie(&peers.alone(node));
        broker.client().run([queue("q")]);
        store(&broker, "q", &Cluster::name(node));
        broker.terminate();
        broker.edit_config(|config| config + &peers.list(node));
        broker.launch();
        broker
    });
    let empty = peers.launch(0, "");
    for node in [&empty, &used, &kept] {
        assert_waits(node, "each have data of their own");
    }
    assert!(used.try_ctl(&["reset"]).stderr.contains("stop_app"));
    used.script("stop_app\nreset");
    used.start_app();
    kept.await_listener();
    let mut nodes = [empty, used, kept];
    assert_one_cluster(&mut nodes);
    assert_eq!(contents(&nodes[0], "q"), "n2");

    // Without its disk and its list, a node cannot know better.
    nodes[1].kill();
    nodes[1].wipe();
    nodes[1].edit_config(|_| peers.alone(1));
    nodes[1].resume();
    let doctor = || nodes[0].try_ctl(&["doctor"]);
    eventually(true, || doctor().stdout.contains("critical: The cluster is split: n1 at 127.0.0.1:"));
    assert_eq!(doctor().code, Some(2));
    nodes[1].ctl(&["join_cluster", &peers.0[0].address().to_string()]);
    eventually(false, || doctor().stdout.contains("split"));
}

#[test]
fn a_dns_name_forms_a_cluster_once_it_has_the_target_size() {
    let (port, hosts) = (Port::claim(), tempfile::NamedTempFile::new().unwrap());
    let (number, address) = (port.address().port(), |node: usize| format!("127.0.0.{}", node + 1));
    // Nobody listens at the IPv6 address.
    let publish = |nodes: usize| {
        let lines = (0..nodes).map(address).chain(["::1".into()]).map(|address| format!("{address} mq.test\n"));
        fs::write(&hosts, String::from_iter(lines)).unwrap();
    };
    let launch = |node: usize| {
        let listen = format!("{}:{number}", address(node));
        let config =
            format!("node_name = 'n{node}'\n[cluster]\nlisten = '{listen}'\ndns = 'mq.test:{number}'\ntarget_size = 3");
        let (script, hosts) =
            (r#"mount --bind "$0" /etc/hosts && RESOLV_MULTI=on exec "$@""#, hosts.path().to_str().unwrap());
        Broker::launched_with_cookie(
            &config,
            &["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, hosts],
        )
    };
    publish(2);
    let mut nodes = vec![launch(0), launch(1)];
    assert_waits(&nodes[0], "2 of the 3 nodes of cluster.target_size");
    publish(4);
    nodes.push(launch(2));
    assert_waits(&nodes[0], "no answer from 127.0.0.4");
    publish(3);
    assert_one_cluster(&mut nodes);
    nodes[0].client().run([quorum("q")]);
    store(&nodes[0], "q", "a");
    publish(4);
    nodes.push(launch(3));
    assert_one_cluster(&mut nodes);
    assert_eq!(contents(&nodes[3], "q"), "a");
}

#[test]
fn a_detached_start_returns_while_the_node_waits() {
    let (home, ports) = (tempfile::tempdir().unwrap(), [(); 2].map(|()| Port::claim()));
    let [own, absent] = ports.each_ref().map(|port| port.address().to_string());
    let node =
        Detached::start(home.path(), "data", &[("LEVERET_CLUSTER_LISTEN", &own), ("LEVERET_CLUSTER_PEERS", &absent)]);
    assert!(node.ctl(&["status"]).output().contains(&format!("Waiting for its peers: no answer from {absent}")));
    assert!(node.ctl(&["start_app"]).stderr.contains("will start by itself"));
}
