//! The daemon under the name `rabbitmq-server`, with RabbitMQ's files and variables.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Child, Command};

use tempfile::{TempDir, tempdir};

use crate::mqtt::client::{message, v3};
use crate::support::*;

const DATA: &str = "var/lib/rabbitmq/mnesia/hare@localhost";
const READY: &str = "Starting broker... completed with";

/// A folder that stands for `/`.
struct Machine {
    root: TempDir,
    server: Option<Child>,
}

impl Machine {
    /// The files are in `/etc/rabbitmq`.
    fn new(files: &[(&str, &str)]) -> Self {
        let machine = Self { root: tempdir().unwrap(), server: None };
        symlink(env!("CARGO_BIN_EXE_leveret"), machine.path("rabbitmq-server")).unwrap();
        machine.write("rabbitmq-env.conf", "NODENAME=hare@localhost\r\nNODE_PORT=0\r\n");
        files.iter().for_each(|(name, text)| machine.write(name, text));
        machine
    }

    fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    fn write(&self, name: &str, text: &str) {
        let file = self.path("etc/rabbitmq").join(name);
        fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(file, text)).unwrap();
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    fn command(&self) -> Command {
        let mut command = confined(self.path("rabbitmq-server").to_str().unwrap(), self.root.path());
        command.env("SYS_PREFIX", self.root.path()).env_remove("LEVERET_HTTP_LISTEN");
        command
    }

    fn start(&mut self, variables: &[(&str, &str)]) {
        let out = File::create(self.path("out")).unwrap();
        let server = self.command().envs(variables.iter().copied()).stdout(out).spawn().unwrap();
        self.server = Some(server);
        eventually(true, || self.read("out").contains(READY));
    }

    fn stop(&mut self) {
        self.ctl(&["stop"]).output();
        assert!(self.server.take().unwrap().wait().unwrap().success());
    }

    fn ctl(&self, arguments: &[&str]) -> Ended {
        Ended::run(leveretctl(self.root.path()).args(["--data-dir", DATA]).args(arguments))
    }

    /// On loopback, whichever addresses they take.
    fn listeners(&self, protocol: &str) -> Vec<SocketAddr> {
        let status = self.ctl(&["status", "--formatter", "json"]).json();
        let all = status["listeners"].as_array().unwrap().iter().filter(|listener| listener["protocol"] == protocol);
        all.map(|listener| format!("127.0.0.1:{}", listener["port"]).parse().unwrap()).collect()
    }

    fn log_in(&self, first: &str, user: &str, password: &str, vhost: &str) -> Result<Client, String> {
        let mut client = Client::connect(self.listeners("amqp")[0]);
        client.write(first.as_bytes());
        client.greet();
        let properties = json!({"capabilities": {"authentication_failure_close": true}});
        client.call(start_ok(&properties, "PLAIN", format!("\0{user}\0{password}").as_bytes()))?;
        client.send(&Request::new(10, 31).short(1).long(131_072).short(0));
        client.call(connection_open(vhost))?;
        client.open_channel(1);
        Ok(client)
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        match &mut self.server {
            Some(server) => _ = server.kill().and_then(|()| server.wait()),
            // One may have detached.
            None => _ = self.ctl(&["stop"]),
        }
    }
}

#[test]
fn it_detaches_with_rabbitmqs_paths_and_variables() {
    let machine =
        Machine::new(&[("conf.d/a.conf", "hipe_compile = false\ncluster_name = shop\ndefault_queue_type = quorum")]);
    let variables = [("RABBITMQ_DEFAULT_USER", "a"), ("RABBITMQ_DEFAULT_PASS", "b"), ("RABBITMQ_DEFAULT_VHOST", "v")];
    assert_eq!(Ended::run(machine.command().arg("-detached").envs(variables)).output(), "");

    let status = machine.ctl(&["status", "--formatter", "json"]).json();
    assert_eq!((&status["name"], &status["cluster_name"]), (&json!("hare@localhost"), &json!("shop")));
    assert_eq!(status["config_files"], json!([machine.path("etc/rabbitmq/conf.d/a.conf")]));
    assert_eq!(machine.read(&format!("{DATA}.pid")), status["pid"].to_string());
    let listeners = status["listeners"].as_array().unwrap();
    assert_eq!(Vec::from_iter(listeners.iter().map(|one| &one["protocol"])), ["amqp", "clustering"]);
    assert!(listeners.iter().all(|one| one["interface"] == "::" || one["interface"] == "0.0.0.0"), "{status}");
    assert!(machine.path(".erlang.cookie").exists());

    let mut client = machine.log_in("", "a", "b", "v").unwrap();
    client.run([queue("q")]);
    assert_eq!(machine.ctl(&["list_queues", "-s", "-p", "v", "type"]).output(), "quorum\n");
    assert_eq!(machine.ctl(&["list_connections", "-s", "peer_host"]).output(), "127.0.0.1\n");
    drop(client);
    machine.ctl(&["stop"]).output();
    let log = machine.read("var/log/rabbitmq/hare@localhost.log");
    assert!(log.contains("Server startup complete; 0 plugins started."), "{log}");
    assert_eq!(log.matches("a.conf, line 1: hipe_compile has no meaning here").count(), 1, "{log}");
    assert!(!machine.path(&format!("{DATA}.pid")).exists());
}

#[test]
fn enabled_plugins_says_what_listens_and_follows_a_switch() {
    let conf = "log.console = true\nlisteners.tcp.a = 127.0.0.1:0\nlisteners.tcp.b = 127.0.0.1:0\n\
        management.tcp.ip = 127.0.0.1\nmanagement.tcp.port = 0\nmanagement.path_prefix = /mq/\n\
        stomp.listeners.tcp.1 = 127.0.0.1:0\nmqtt.listeners.tcp.1 = 127.0.0.1:0\nmqtt.exchange = things";
    let mut machine =
        Machine::new(&[("rabbitmq.conf", conf), ("enabled_plugins", "[rabbitmq_management,rabbitmq_stomp].")]);
    let counts =
        |machine: &Machine| ["amqp", "http", "stomp", "mqtt"].map(|protocol| machine.listeners(protocol).len());
    machine.start(&[]);
    assert_eq!(counts(&machine), [2, 1, 1, 0]);
    eventually(true, || machine.read("out").contains("Server startup complete; 2 plugins started."));
    let http = Http::at(machine.listeners("http")[0]).login("guest", "guest");
    assert_eq!(
        ["/mq", "/mq/", "/mq/api/overview"].map(|path| http.send(&format!("GET {path}"), "").status),
        [308, 200, 200]
    );

    machine.ctl(&["plugins", "enable", "mqtt"]).output();
    machine.ctl(&["plugins", "disable", "stomp"]).output();
    assert_eq!(machine.read("etc/rabbitmq/enabled_plugins"), "[rabbitmq_management,rabbitmq_mqtt].\n");
    let mut client = machine.log_in("", "guest", "guest", "/").unwrap();
    client.run([exchange("things", "topic"), queue("q"), bind("q", "things", "#")]);
    let mut device = v3("a").try_at(machine.listeners("mqtt")[0]).unwrap().subscribed("t", 0);
    device.publish(message("t", "m", 1));
    assert_eq!((device.receive().payload, client.drain("q")), (b"m".into(), "m".into()));
    drop((client, device));

    machine.stop();
    machine.write("enabled_plugins", "[rabbitmq_stomp].");
    machine.start(&[]);
    assert_eq!(counts(&machine), [2, 0, 1, 0]);

    machine.ctl(&["stop_app"]).output();
    machine.write("enabled_plugins", "[rabbitmq_mqtt].");
    machine.ctl(&["start_app"]).output();
    let running = machine.ctl(&["listeners"]).output().to_owned();
    assert!(running.contains("mqtt") && !running.contains("stomp"), "{running}");
}

#[test]
fn guest_comes_from_outside_only_where_that_was_asked_for() {
    const OUTSIDE: &str = "PROXY TCP4 192.0.2.1 192.0.2.2 1 5672\r\n";
    let mut machine = Machine::new(&[("rabbitmq.conf", "proxy_protocol = true")]);
    machine.start(&[]);
    let refusal = machine.log_in(OUTSIDE, "guest", "guest", "/").err().unwrap();
    assert!(refusal.contains("set RABBITMQ_DEFAULT_USER=guest, or loopback_users.guest = false"), "{refusal}");
    machine.stop();
    machine.start(&[("RABBITMQ_DEFAULT_USER", "guest")]);
    machine.log_in(OUTSIDE, "guest", "guest", "/").unwrap();
}

#[test]
fn a_folder_of_definitions_is_imported_when_it_has_changed() {
    let mut machine = Machine::new(&[
        ("rabbitmq.conf", "definitions.local.path = definitions\ndefinitions.skip_if_unchanged = true"),
        ("definitions/1.json", r#"{"vhosts": [{"name": "a"}, {"name": "b"}]}"#),
        ("definitions/2.json", r#"{"queues": [{"vhost": "a", "name": "q", "durable": true}]}"#),
    ]);
    let vhosts = |machine: &Machine| machine.ctl(&["list_vhosts", "-s"]).output().lines().count();
    machine.start(&[]);
    machine.ctl(&["delete_vhost", "b"]).output();
    machine.stop();
    machine.start(&[]);
    assert_eq!(vhosts(&machine), 1);
    machine.stop();
    machine.write("definitions/3.json", r#"{"vhosts": [{"name": "c"}]}"#);
    machine.start(&[]);
    assert_eq!(vhosts(&machine), 3);
}

#[test]
fn rabbitmqs_data_or_a_wrong_key_stops_the_start() {
    let machine = Machine::new(&[("rabbitmq.conf", "\nauth_backends.1 = dummy")]);
    Ended::run(machine.command().arg("-detached"))
        .assert_fails(1, "rabbitmq.conf, line 2: auth_backends.1: not supported");
    machine.write("rabbitmq.conf", "");
    fs::create_dir_all(machine.path(DATA).join("msg_stores")).unwrap();
    Ended::run(&mut machine.command()).assert_fails(1, "leveretctl migrate");
    let mut own_name = leveret(machine.root.path());
    Ended::run(own_name.args(["--amqp-listen", "off", "--data-dir", "var/lib/rabbitmq"]))
        .assert_fails(1, "holds RabbitMQ's data");
    assert_eq!(fs::read_dir(machine.path(DATA)).unwrap().count(), 1);
}

#[test]
fn converted_settings_start_a_node_under_its_own_name() {
    let terms = "[{rabbit, [{channel_max, 7}, {hipe_compile, true}, {default_user_tags, [management]}]}].";
    let machine = Machine::new(&[("old.config", terms)]);
    let toml = Ended::run(leveretctl(machine.root.path()).args(["convert_config", "etc/rabbitmq/old.config"])).output();
    assert!(toml.starts_with("# etc/rabbitmq/old.config, line 1: hipe_compile has no meaning here\n"), "{toml}");
    let broker = Broker::wrapped(&toml, &["env", "RABBITMQ_DEFAULT_USER=a"]);
    broker.client_tuned(Tune { channel_max: 7, ..Tune::default() });
    assert!(Client::connect(broker.address).handshake(Tune::default(), "/").is_err());
    assert_eq!(broker.ctl(&["list_users", "-s"]), "guest\t[management]\n");
    assert!(broker.log().contains("RABBITMQ_DEFAULT_USER is set, but is read only under the name rabbitmq-server"));
}
