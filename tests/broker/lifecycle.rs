//! Detaching, stopping and starting the app, resetting, reloading, and the first user.

use std::fs::{self, Permissions};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;

use rustix::process::{Signal, getsid, kill_process};
use tempfile::tempdir;

use crate::support::*;

fn start_app(broker: &mut Broker) {
    broker.ctl(&["start_app"]);
    broker.address = broker.listener("amqp").unwrap();
}

fn admits(address: SocketAddr, user: &str, password: &str, vhost: &str) -> bool {
    let mut client = Client::connect(address);
    client.greet();
    client.log_in("PLAIN", format!("\0{user}\0{password}").as_bytes(), Tune::default(), vhost).is_ok()
}

#[test]
fn a_detached_node_serves_at_once_in_a_session_of_its_own() {
    let home = tempdir().unwrap();
    let node = Detached::start(home.path(), "data", &[]);
    assert!(admits(node.address, "guest", "guest", "/"));
    assert_eq!(getsid(Some(node.pid)).unwrap(), node.pid);
    assert!(node.ctl(&["shutdown"]).output().contains(&format!("PID {}", node.pid.as_raw_pid())));
    let log = fs::read_to_string(home.path().join("data/leveret.log")).unwrap();
    assert!(log.contains("listening for AMQP") && log.contains("stopping"), "{log}");
    node.ctl(&["status"]).assert_fails(69, "no node answers");
}

#[test]
fn a_detached_start_that_fails_says_why_in_one_line() {
    let home = tempdir().unwrap();
    let node = Detached::start(home.path(), "used", &[]);
    fs::write(home.path().join("typo.toml"), "nmae = 1").unwrap();
    for (flags, cause) in [
        (["--amqp-listen", &node.address.to_string()], "Address already in use"),
        (["--data-dir", "used"], "is in use"),
        (["--config", "typo.toml"], "leveret: typo.toml, line 1: nmae"),
        (["--data-dir", "typo.toml/data"], "cannot write the log to"),
    ] {
        let ended = Ended::run(leveret(home.path()).env("LEVERET_AMQP_LISTEN", "off").arg("--detached").args(flags));
        ended.assert_fails(1, cause);
        assert_eq!((ended.stderr.lines().count(), ended.stderr.matches("leveret: ").count()), (1, 1), "{ended:?}");
    }
}

#[test]
fn a_name_finds_its_node_in_any_directory_unless_two_have_it() {
    let home = tempdir().unwrap();
    let start = |data, name| Detached::start(home.path(), data, &[("LEVERET_NODE_NAME", name)]);
    let status = |name| Ended::run(leveretctl(home.path()).args(["-n", name, "status", "--formatter", "json"]));
    let (a, b) = (start("one", "a"), start("two", "b@host"));
    assert_eq!(status("a").json()["pid"], a.pid.as_raw_pid());
    assert_eq!(status("b@host").json()["pid"], b.pid.as_raw_pid());
    status("c").assert_fails(69, "no node answers");

    let twin = start("three", "a");
    status("a").assert_fails(64, "several nodes are named a");
    kill_process(a.pid, Signal::KILL).unwrap();
    eventually(Some(0), || status("a").code);
    assert_eq!(status("a").json()["pid"], twin.pid.as_raw_pid());
}

#[test]
fn stopping_the_app_keeps_what_a_restart_keeps() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    let gone = [exchange("x", "direct").without(Durable), queue("t").without(Durable), queue("e").with(Exclusive)];
    client.run(gone.clone());
    client.run([queue("q"), put("q", "held"), put("q", "lost").transient(), put("q", "kept")]);
    client.run([queue("auto").with(AutoDelete), consume("auto", "c")]);
    client.fetch("q");

    broker.ctl(&["stop_app"]);
    assert!(client.reply().unwrap_err().starts_with("connection 320"));
    assert_eq!(broker.listener("amqp"), None);
    broker.try_ctl(&["list_queues"]).assert_fails(64, "start_app");
    broker.try_ctl(&["add_vhost", "v"]).assert_fails(64, "start_app");
    broker.ctl(&["stop_app"]);

    start_app(&mut broker);
    start_app(&mut broker);
    let mut client = broker.client();
    assert!(gone.into_iter().all(|declaration| !client.exists(declaration)));
    assert!(client.exists(queue("auto")));
    assert_eq!(client.ready("q"), 2);
    assert_eq!(client.drain("q"), "held* kept");
    // The queues' clocks run again.
    client.outlast(1);
}

#[test]
fn the_app_stays_stopped_while_its_port_is_taken() {
    // An address of its own, so that no other test can take the port.
    let address = TcpListener::bind("127.0.5.1:0").unwrap().local_addr().unwrap().to_string();
    let broker = Broker::wrapped("", &["sh", "-c", &format!("exec \"$0\" --amqp-listen {address} --data-dir data")]);
    broker.ctl(&["stop_app"]);
    let taken = TcpListener::bind(&address).unwrap();
    broker.try_ctl(&["start_app"]).assert_fails(69, "Address already in use");
    broker.try_ctl(&["list_queues"]).assert_fails(64, "start_app");
    drop(taken);
    // A process that another test is starting holds a copy of the socket for a moment.
    eventually(Some(0), || broker.try_ctl(&["start_app"]).code);
    broker.client();
}

#[test]
fn reset_needs_a_stopped_app_and_leaves_only_the_first_vhost_and_user() {
    for start in [start_app, Broker::crash] {
        let mut broker = Broker::start();
        broker.ctl(&["add_vhost", "v"]);
        broker.client().run([queue("q"), put("q", "1"), exchange("x", "topic")]);
        broker.try_ctl(&["reset"]).assert_fails(64, "stop_app");
        assert_eq!(broker.client().ready("q"), 1);

        broker.ctl(&["stop_app"]);
        broker.ctl(&["reset"]);
        start(&mut broker);
        for _ in 0..2 {
            let mut client = broker.client();
            assert!(!client.exists(queue("q")) && !client.exists(exchange("x", "topic")));
            broker.try_ctl(&["list_queues", "-p", "v"]).assert_fails(65, "not found");
            broker.restart();
        }
    }
}

#[test]
fn the_first_user_and_vhost_are_given_once_and_the_password_is_never_shown() {
    let home = tempdir().unwrap();
    let start = |password| {
        let first =
            [("LEVERET_DEFAULT_USER", "ops"), ("LEVERET_DEFAULT_VHOST", "shop"), ("LEVERET_LOG_LEVEL", "trace")];
        Detached::start(home.path(), "data", &[&first[..], &[("LEVERET_DEFAULT_PASS", password)]].concat())
    };
    for password in ["hunter2", "hunter3"] {
        let node = start(password);
        assert!(admits(node.address, "ops", "hunter2", "shop"));
        assert!(!admits(node.address, "ops", "hunter3", "shop"));
        assert!(!admits(node.address, "ops", "hunter2", "/"));
        assert!(!admits(node.address, "guest", "guest", "shop"));
    }
    let log = fs::read_to_string(home.path().join("data/leveret.log")).unwrap();
    assert!(log.contains("default_pass has no effect") && !log.contains("hunter"), "{log}");
}

#[test]
fn a_first_user_other_than_guest_needs_a_password() {
    let home = tempdir().unwrap();
    let admin = [("LEVERET_DEFAULT_USER", "admin")];
    fs::write(home.path().join("admin.toml"), "default_user = 'admin'").unwrap();
    for (variables, flags) in [
        (&admin[..], &["--check-config"][..]),
        (&admin, &[]),
        (&admin, &["--detached"]),
        (&[], &["--config", "admin.toml"]),
    ] {
        let mut node = leveret(home.path());
        node.envs(variables.iter().copied()).args(["--data-dir", "data", "--amqp-listen", "127.0.0.1:0"]).args(flags);
        Ended::run(&mut node).assert_fails(1, "'admin' needs a password: set LEVERET_DEFAULT_PASS");
    }
    // The refused starts have made no user, and later ones need no password.
    for variables in [&[admin[0], ("LEVERET_DEFAULT_PASS", "hunter2")][..], &admin] {
        let node = Detached::start(home.path(), "data", variables);
        assert!(admits(node.address, "admin", "hunter2", "/") && !admits(node.address, "admin", "guest", "/"));
    }
}

#[test]
fn an_administrator_with_the_default_password_that_the_network_can_use_is_named() {
    for (config, user) in [("default_user = 'ops'\ndefault_pass = 'guest'", "ops"), ("loopback_users = []", "guest")] {
        let broker = Broker::with_config(config);
        assert!(broker.log().contains(&format!("user '{user}' has the password 'guest'")));
        assert_eq!(broker.api("GET attention", Value::Null).1[0]["kind"], "default_password");
        broker.ctl(&["change_password", user, "hunter2"]);
        assert_eq!(broker.api("GET attention", Value::Null).1, json!([]));
    }
}

#[test]
fn a_directory_that_was_open_to_others_is_closed_unless_it_is_for_sharing() {
    for (before, after) in [(0o777, 0o700), (0o755, 0o700), (0o1777, 0o1777)] {
        let home = tempdir().unwrap();
        let data = home.path().join("data");
        fs::create_dir(&data).unwrap();
        fs::set_permissions(&data, Permissions::from_mode(before)).unwrap();
        let _node = Detached::start(home.path(), "data", &[]);
        assert_eq!(data.metadata().unwrap().permissions().mode() & 0o7777, after);
        for entry in fs::read_dir(&data).unwrap().map(Result::unwrap) {
            assert_eq!(entry.metadata().unwrap().permissions().mode() & 0o077, 0, "{entry:?}");
        }
    }
}

#[test]
fn check_config_starts_nothing() {
    let home = tempdir().unwrap();
    let check = |config| {
        fs::write(home.path().join("leveret.toml"), config).unwrap();
        Ended::run(leveret(home.path()).args(["--check-config", "--config", "leveret.toml"]))
    };
    assert!(check("node_name = 'n'\nlog.file = 'log'").output().starts_with("The settings are valid: node n,"));
    check("\n[amqp]\nframe_max = 1").assert_fails(1, "line 3: amqp.frame_max");
    assert_eq!(fs::read_dir(&home).unwrap().count(), 1);
}

#[test]
fn a_reload_takes_up_what_it_can_and_names_the_rest() {
    let broker = Broker::start();
    let mut client = broker.client();
    let alarm = "alarms.disk_free_limit = '1000TB'\n";

    let said = broker.reload(&format!("{alarm}amqp.heartbeat = 'soon'"));
    assert!(said.contains("nothing has changed") && said.contains("line 2: amqp.heartbeat"), "{said}");
    client.run([queue("q"), put("q", "1")]);
    assert!(!broker.log().contains("disk alarm"));

    let said = broker.reload(&format!("{alarm}amqp.heartbeat = '5s'\ndefault_pass = 'hunter2'"));
    assert!(said.contains("disk alarm: publishers are blocked") && !said.contains("hunter"), "{said}");
    let named = said.lines().filter_map(|line| line.split_once("the change of ")?.1.strip_suffix(" needs a restart"));
    assert_eq!(named.collect::<Vec<_>>(), ["amqp.heartbeat", "default_pass"]);

    let said = broker.reload("");
    assert!(said.contains("the disk alarm has cleared") && !said.contains("needs a restart"), "{said}");
    assert_eq!(client.drain("q"), "1");
}

#[test]
fn systemd_is_told_of_readiness_reloads_and_the_stop() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut broker = Broker::wrapped("", &["env", &format!("NOTIFY_SOCKET={}", path.display())]);
    broker.reload("");
    broker.terminate();
    for expected in ["READY=1\n", "RELOADING=1\nMONOTONIC_USEC=", "READY=1\n", "STOPPING=1\n"] {
        let mut message = [0; 256];
        let size = systemd.recv(&mut message).unwrap();
        assert!(message.starts_with(expected.as_bytes()), "{}", message[..size].escape_ascii());
    }
}
