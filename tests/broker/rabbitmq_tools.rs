//! `leveretctl` under the names of RabbitMQ's tools. The words and exit codes that are expected are RabbitMQ 4.2.5's.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

/// A command line such as `rabbitmqctl status`, with RabbitMQ's paths under `home`.
fn tool(home: &Path, line: &str) -> Command {
    let (mut command, mut words) = (leveretctl(home), line.split(' '));
    command.arg0(words.next().unwrap()).args(words).env("SYS_PREFIX", home).env("RABBITMQ_NODENAME", "hare@localhost");
    command
}

struct Node(Broker);

impl Node {
    fn start(config: &str) -> Self {
        Self(Broker::with_config(&format!("node_name = 'hare@localhost'\n{config}")))
    }

    fn home(&self) -> PathBuf {
        self.0.data().parent().unwrap().into()
    }

    fn run(&self, line: &str) -> Ended {
        Ended::run(tool(&self.home(), line).env("RABBITMQ_MNESIA_DIR", self.0.data()))
    }

    /// Each row is a command line, its exit code, and part of what it prints.
    #[track_caller]
    fn expect(&self, rows: &[(&str, i32, &str)]) {
        for (line, code, part) in rows {
            let ended = self.run(line);
            let printed = if *code == 0 { &ended.stdout } else { &ended.stderr };
            assert!(ended.code == Some(*code) && printed.contains(part), "{line}: {ended:?}");
        }
    }
}

#[test]
fn each_tool_has_its_own_commands() {
    let node = Node::start("");
    node.expect(&[
        ("rabbitmqctl version", 0, "4.2."),
        ("rabbitmqctl status", 0, "RabbitMQ version: 4.2."),
        ("rabbitmqctl status --unit bytes", 0, "protocol: amqp, purpose: AMQP 0-9-1"),
        ("rabbitmq-diagnostics --formatter json status", 0, r#""rabbitmq_version":"4.2."#),
        ("rabbitmqctl -n hare@localhost cluster_status", 0, "Flag: stream_queue, state: enabled"),
        ("rabbitmqctl -n other@localhost ping", 69, "other@localhost"),
        ("rabbitmqctl doctor", 0, ""),
        ("rabbitmqctl check_running", 64, "check_running"),
        ("rabbitmq-diagnostics add_user a b", 64, "add_user"),
        ("rabbitmq-plugins status", 64, "status"),
        ("rabbitmq-queues rebalance all", 0, ""),
        ("rabbitmq-queues rebalance quorum --queue-pattern (", 69, "pattern"),
        ("rabbitmq-upgrade post_upgrade", 0, ""),
        ("rabbitmq-streams stream_status absent", 65, "absent"),
        ("rabbitmqctl eval node().", 64, "eval is not supported: leveret does not run on Erlang"),
        ("rabbitmq-queues grow a@b all --vhost-pattern x", 64, "target-group-size"),
        ("rabbitmqctl force_gc", 0, ""),
    ]);
    node.0.assert_ctl_fails(&[("enable rabbitmq_mqtt", 64, "enable"), ("status --longnames", 64, "--longnames")]);
}

#[test]
fn a_probe_fails_when_the_node_is_unfit() {
    let node = Node::start("");
    let listening = format!("rabbitmq-diagnostics check_port_listener {}", node.0.address.port());
    node.expect(&[
        ("rabbitmq-diagnostics -q check_running", 0, "RabbitMQ on node hare@localhost is fully booted and running"),
        ("rabbitmq-diagnostics check_local_alarms", 0, "reported no local alarms"),
        ("rabbitmq-diagnostics check_virtual_hosts", 0, "all vhosts as running"),
        ("rabbitmq-diagnostics check_port_connectivity", 0, "Successfully connected to ports"),
        (&listening, 0, "is running on node"),
        ("rabbitmq-diagnostics check_port_listener 1", 69, "No listener for port 1 is active"),
        ("rabbitmq-diagnostics check_protocol_listener amqps", 69, "No listener for protocol amqp/ssl"),
        ("rabbitmq-diagnostics check_certificate_expiration", 0, "within 4 weeks"),
        ("rabbitmq-diagnostics check_if_metadata_store_is_initialized_with_data", 0, "completed"),
        ("rabbitmq-upgrade has_reached_target_cluster_size", 0, "has been reached"),
        ("rabbitmq-queues check_if_cluster_has_classic_queue_mirroring_policy", 0, "no policies"),
        (r#"rabbitmqctl set_policy ha . {"ha-mode":"all"}"#, 0, ""),
        ("rabbitmq-queues check_if_cluster_has_classic_queue_mirroring_policy", 69, "policy 'ha' in vhost '/'"),
        ("rabbitmqctl set_vm_memory_high_watermark 0", 0, ""),
        ("rabbitmq-diagnostics check_alarms", 69, "Memory alarm on node hare@localhost"),
        ("rabbitmq-diagnostics alarms", 0, "Memory alarm on node hare@localhost"),
        ("rabbitmqctl stop_app", 0, ""),
        ("rabbitmq-diagnostics ping", 0, "Ping succeeded"),
        ("rabbitmq-diagnostics is_running", 0, "is not running"),
        ("rabbitmq-diagnostics check_running", 69, "is not running"),
        ("rabbitmq-diagnostics check_local_alarms", 64, "start_app"),
        ("rabbitmq-diagnostics check_port_connectivity", 64, "start_app"),
        ("rabbitmqctl stop", 0, ""),
        ("rabbitmqctl stop --idempotent", 0, "no longer running"),
        ("rabbitmq-diagnostics -q ping", 69, "no node answers"),
    ]);
}

#[test]
fn a_node_is_described_without_its_secrets() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("node.log");
    let config = "node_name = 'hare@localhost'\ndefault_pass = 'hunter2'";
    let node = Node(Broker::wrapped(config, &["env", "RABBITMQ_DEFAULT_PASS=hunter2"]));
    node.0.login("guest", "hunter2", "/").unwrap().run([queue("q"), put("q", "one"), put("q", "two")]);
    node.expect(&[
        ("rabbitmqctl environment", 0, "hare@localhost"),
        ("rabbitmq-diagnostics os_env", 0, "RABBITMQ_DEFAULT_PASS=(hidden)"),
        ("rabbitmqctl report", 0, "Listing policies for vhost \"/\""),
        ("rabbitmq-diagnostics listeners", 0, "protocol: http, purpose: HTTP API"),
        ("rabbitmq-diagnostics memory_breakdown --unit MB", 0, "queue_procs: 0.0"),
        ("rabbitmq-diagnostics message_size_stats", 0, "\t2\t100.00"),
        ("rabbitmq-diagnostics metadata_store_status", 0, "hare@localhost\tleader\tvoter"),
        ("rabbitmq-diagnostics log_tail", 69, "logs to no file"),
        ("rabbitmq-queues peek q 2", 0, "2. exchange"),
        ("rabbitmq-queues peek q 3", 69, "does not have a message at that position"),
        ("rabbitmqctl list_queues --formatter pretty_table", 0, "├──────┼──────────┤\n│ q    │ 2        │\n"),
        ("rabbitmqctl list_queues --formatter erlang", 0, r#"[[{name,<<"q">>},{messages,2}]]"#),
    ]);
    assert!(!node.run("rabbitmqctl report").output().contains("hunter2"));

    let config = format!("log.file = '{}'", log.display());
    let mut logging = leveret(folder.path());
    fs::write(folder.path().join("leveret.toml"), config).unwrap();
    let logging = logging.args(["--config", "leveret.toml", "--amqp-listen", "127.0.0.1:0", "--data-dir", "data"]);
    let mut process = logging.spawn().unwrap();
    let run = |line: &str| Ended::run(tool(folder.path(), line).args(["--data-dir", "data"]));
    let waited = run(&format!("rabbitmqctl wait --pid {}", process.id()));
    let (location, tail) = (run("rabbitmq-diagnostics -q log_location"), run("rabbitmq-diagnostics -q log_tail -N 2"));
    process.kill().unwrap();
    process.wait().unwrap();
    assert!(waited.output().contains("are running on node"));
    assert_eq!((location.output(), tail.output().lines().count()), (format!("{}\n", log.display()), 2));
}

#[test]
fn what_a_runbook_changes_holds() {
    let node = Node::start("");
    let hash = node.run("rabbitmqctl -s hash_password secret").output();
    let mut client = node.0.client();
    client.run([queue("q"), consume("q", "only").with(Exclusive)]);
    node.expect(&[
        (&format!("rabbitmqctl add_user ann {} --pre-hashed-password", hash.trim()), 0, ""),
        ("rabbitmqctl authenticate_user ann secret", 0, "Success"),
        ("rabbitmqctl change_password bob x", 67, "User \"bob\" does not exist"),
        ("rabbitmqctl add_vhost v", 0, ""),
        ("rabbitmqctl set_vhost_tags v a b", 0, ""),
        ("rabbitmqctl enable_vhost_deletion_protection v", 0, ""),
        ("rabbitmqctl list_vhosts name tags protected_from_deletion", 0, "v\t[a, b]\ttrue"),
        ("rabbitmqctl delete_vhost v", 65, "protected from deletion"),
        ("rabbitmqctl update_vhost_metadata v --protected-from-deletion=false", 0, ""),
        ("rabbitmqctl delete_vhost v", 0, ""),
        ("rabbitmqctl delete_vhost v", 65, "Virtual host 'v' does not exist"),
        ("rabbitmqctl enable_feature_flag all", 0, ""),
        ("rabbitmqctl enable_feature_flag typo", 64, "typo"),
        ("rabbitmqctl list_feature_flags", 0, "quorum_queue\tenabled"),
        ("rabbitmqctl list_queues name exclusive_consumer_tag pid", 0, "q\tonly\t<hare@localhost."),
        (r#"rabbitmqctl set_policy --apply-to classic_queues p ^q {"max-length":9}"#, 0, ""),
        ("rabbitmq-diagnostics list_policies_that_match q", 0, "/\tp\t^q"),
        ("rabbitmqctl suspend_listeners", 0, ""),
    ]);
    let is_admitted = || {
        let mut newcomer = std::net::TcpStream::connect(node.0.address).unwrap();
        _ = std::io::Write::write_all(&mut newcomer, b"AMQP\0\0\x09\x01");
        std::io::Read::read(&mut newcomer, &mut [0]).is_ok_and(|count| count == 1)
    };
    assert!(!is_admitted() && client.exists(queue("q")));
    node.expect(&[("rabbitmq-upgrade drain", 0, ""), ("rabbitmqctl status", 0, "Is under maintenance?: true")]);
    assert!(client.reply().unwrap_err().contains("maintenance mode"));
    assert_eq!(node.0.http().send("GET health/checks/is-in-service", "").status, 503);
    node.expect(&[("rabbitmq-upgrade revive", 0, ""), ("rabbitmqctl status", 0, "Is under maintenance?: false")]);
    assert!(is_admitted());
}

#[test]
fn a_wait_ends_with_the_node_its_process_or_its_time() {
    let node = Node::start("");
    let mut ended = Command::new("true").spawn().unwrap();
    ended.wait().unwrap();
    fs::write(node.home().join("pid"), format!("{}\r\n", node.0.pid().as_raw_pid())).unwrap();
    node.expect(&[
        ("rabbitmqctl wait pid", 0, "are running on node 'hare@localhost'"),
        ("rabbitmqctl wait absent -t 1", 75, "absent has not appeared"),
        (&format!("rabbitmqctl wait --pid {}", ended.id()), 70, "is not running"),
        ("rabbitmqctl await_online_nodes 1", 0, "Timeout: 300 seconds"),
        ("rabbitmqctl await_online_nodes 2 -t 1", 70, "timed out"),
        ("rabbitmq-upgrade await_online_quorum_plus_one", 0, ""),
        ("rabbitmqctl stop pid", 0, ""),
    ]);
}

#[test]
fn plugins_follow_their_file_with_or_without_a_node() {
    let port = Port::claim();
    let node = Node::start(&format!("mqtt.listen = '{}'", port.address()));
    let file = || fs::read_to_string(node.home().join("etc/rabbitmq/enabled_plugins")).unwrap();
    node.expect(&[
        (
            "rabbitmq-plugins set --offline rabbitmq_management rabbitmq_prometheus rabbitmq_web_mqtt",
            0,
            "Offline change",
        ),
        ("rabbitmq-plugins list -e mqtt", 0, "[e*] rabbitmq_mqtt     4.2."),
        (
            "rabbitmq-plugins disable rabbitmq_mqtt",
            0,
            "disabled:\n  rabbitmq_mqtt\n  rabbitmq_web_mqtt\nstopped 1 plugins.",
        ),
        ("rabbitmq-plugins is_enabled rabbitmq_mqtt", 69, "Plugin rabbitmq_mqtt is not enabled"),
        ("rabbitmq-plugins enable rabbitmq_mqtt rabbitmq_shovel", 0, "started 1 plugins."),
        ("rabbitmq-plugins enable rabbitmq_mqtt", 0, "Plugin configuration unchanged."),
        ("rabbitmq-plugins enable typo", 70, "plugins_not_found: typo"),
    ]);
    assert_eq!(node.0.listener("mqtt"), Some(port.address()));
    assert_eq!(file(), "[rabbitmq_management,rabbitmq_mqtt,rabbitmq_prometheus,rabbitmq_shovel].\n");
    node.expect(&[
        ("rabbitmqctl stop", 0, ""),
        ("rabbitmq-plugins disable --online --all", 69, "no node answers"),
        ("rabbitmq-plugins disable --all", 0, "Offline change"),
    ]);
    let lacking = node.run("rabbitmq-plugins enable rabbitmq_sharding");
    assert!(lacking.code == Some(0) && lacking.stderr.contains("does not have rabbitmq_sharding"), "{lacking:?}");
    assert_eq!(node.run("rabbitmq-plugins -q list -E -m").output(), "rabbitmq_sharding\n");
}

#[test]
fn the_old_form_of_joining_makes_a_disc_node_only_of_one_that_names_itself() {
    let mut cluster = Cluster::start(1);
    let (disc, ram) = (cluster.add(""), cluster.add(""));
    cluster[disc].ctl(&["cluster", &Cluster::name(disc), &cluster.address(0)]);
    cluster[ram].ctl(&["cluster", &cluster.address(0)]);
    cluster[0].script("await_online_nodes 3");
    let status = cluster[0].try_ctl(&["cluster_status", "--formatter", "json"]).json();
    assert_eq!([&status["disk_nodes"], &status["ram_nodes"]], [&json!(["n0", "n1"]), &json!(["n2"])]);
}

#[test]
fn a_node_is_not_spared_while_a_queue_needs_it() {
    let mut cluster = Cluster::start(3);
    cluster[0].client().run([queue("q").with(Durable).args(json!({"x-queue-type": "quorum"}))]);
    cluster[0].script("await_online_quorum_plus_one\ncheck_if_node_is_quorum_critical\nrebalance quorum");
    cluster[0].script("check_for_quorum_queues_without_an_elected_leader .");
    cluster.nodes[2].kill();
    eventually(Some(69), || cluster[0].try_ctl(&["check_if_node_is_quorum_critical"]).code);
    cluster[0].assert_ctl_fails(&[("await_online_quorum_plus_one -t 2", 69, "queue 'q' in vhost '/'")]);
    cluster.resume(2);
    cluster[0].script("await_online_quorum_plus_one");
}
