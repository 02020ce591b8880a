use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::Parser;

use super::*;

const SAMPLE: &str = include_str!("../../config/leveret.toml");
const MANUAL: &str = include_str!("../../docs/configuration.md");

fn load(file: impl AsRef<[u8]>, variables: &[(&str, &str)], flags: &[&str]) -> Result<Config, String> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("leveret.toml");
    std::fs::write(&path, file).unwrap();
    let flags = Flags::parse_from([&["leveret", "--config", path.to_str().unwrap()], flags].concat());
    let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
    Config::layer(flags, variables)
        .map(|(config, _)| Config { files: Vec::new(), ..config })
        .map_err(|error| error.to_string())
}

/// The sample with its `#key = value` lines switched on.
fn uncommented_sample() -> String {
    SAMPLE
        .lines()
        .filter(|line| !line.starts_with("# "))
        .flat_map(|line| [line.trim_start_matches('#'), "\n"])
        .collect()
}

#[test]
fn the_sample_shows_the_defaults() {
    assert_eq!(toml::from_str::<Config>(SAMPLE).unwrap(), Config::default());
    let shown: Config = toml::from_str(&uncommented_sample()).unwrap();
    // Paths, and what goes with them, are examples.
    let (data_dir, tls, log) = (PathBuf::new(), Tls::default(), Log { file: None, ..shown.log.clone() });
    let cluster = Cluster { listen: None, advertise: None, cookie: None, cookie_file: None, ..shown.cluster.clone() };
    let auth = Auth { api_backends: None, http: Default::default(), ldap: Default::default(), ..shown.auth.clone() };
    let shown = Config { auth, https: tls.clone(), cluster_name: None, pid_file: None, plugins: None, ..shown };
    let shown = Config {
        shovels: Default::default(),
        // Its default depends on the machine.
        storage: Default::default(),
        events: Events { exchange_vhost: None, ..shown.events.clone() },
        ..shown
    };
    assert_eq!(Config { data_dir, tls, log, cluster, load_definitions: None, ..shown }, Config::default());
}

/// The error about an unknown key lists the known ones.
fn known_keys(header: &str) -> Vec<String> {
    let error = load(format!("{header}\nunknown = 1"), &[], &[]).unwrap_err();
    let list = error.split_once("unknown field `unknown`").map_or("", |(_, list)| list);
    list.split('`').skip(1).step_by(2).map(Into::into).collect()
}

/// As `section.key`, or `section.section.key`.
fn every_key() -> BTreeSet<String> {
    fn within(name: String) -> Vec<String> {
        match known_keys(&format!("[{name}]")) {
            keys if keys.is_empty() => vec![name],
            keys => keys.iter().flat_map(|key| within(format!("{name}.{key}"))).collect(),
        }
    }
    known_keys("").into_iter().flat_map(within).collect()
}

#[test]
fn the_sample_and_the_manual_show_every_key_and_no_other() {
    let (sample, none) = (Keys::new(uncommented_sample().parse().unwrap()), Keys::new(toml::Table::new()));
    // The keys within these are names that the user chooses.
    let is_fixed = |key: &String| !key.starts_with("auth.oauth2") && !key.starts_with("shovels");
    let shown = sample.differences(&none).map(String::from).filter(is_fixed);
    assert_eq!(BTreeSet::from_iter(shown), every_key().into_iter().filter(is_fixed).collect());

    let rows = MANUAL.split("\n\n").filter(|block| block.starts_with("| Key |")).flat_map(str::lines);
    let listed = rows.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2));
    assert_eq!(BTreeSet::from_iter(listed.map(String::from)), every_key());
}

#[test]
fn every_key_has_a_variable() {
    let command = <Flags as clap::CommandFactory>::command();
    for key in every_key() {
        let name = format!("LEVERET_{}", key.replace('.', "_").to_uppercase());
        let of_flag = command.get_arguments().any(|flag| flag.get_env().is_some_and(|variable| variable == &*name));
        let layered = Config::layer(Flags::default(), [(name.into(), "x".into())].into_iter());
        let none = Keys::new(toml::Table::new());
        assert!(of_flag || layered.ok().is_none_or(|(_, keys)| keys.differences(&none).eq([&*key])), "{key}");
    }
}

#[test]
fn a_flag_can_give_what_a_key_needs_or_take_it_away() {
    let peers = "[cluster]\npeers = ['a']\n";
    assert!(load(peers, &[], &["--cluster-listen", "127.0.0.1:1"]).is_ok());
    let refusal = load(format!("{peers}listen = '127.0.0.1:1'"), &[], &["--cluster-listen", "off"]).unwrap_err();
    assert_eq!(refusal, "cluster.peers is set, so cluster.listen must be set too");
}

#[test]
fn a_dns_name_is_checked_and_needs_a_target_size() {
    let with = |keys: &str| load(format!("[cluster]\nlisten = '127.0.0.1:1'\n{keys}"), &[], &[]);
    let Cluster { dns, target_size, .. } = with("dns = 'mq.svc:7'\ntarget_size = 3\nram = true").unwrap().cluster;
    assert_eq!((dns.as_deref(), target_size), (Some("mq.svc:7"), Some(3)));
    for (keys, refusal) in [
        ("dns = 'mq'", "cluster.dns is set, so cluster.target_size must be set too"),
        ("dns = 'mq:0'", "expected a DNS name"),
        ("dns = 'http://mq'", "expected a DNS name"),
        ("target_size = 0", "expected a number above 0"),
    ] {
        assert!(with(keys).unwrap_err().contains(refusal), "{keys}");
    }
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let file = "[amqp]\nlisten = '127.0.0.1:1'\nchannel_max = 7";
    let variable = [("LEVERET_AMQP_LISTEN", "127.0.0.1:2")];
    for (variables, flags, port) in [
        (&[][..], &[][..], Some(1)),
        (&variable, &[], Some(2)),
        (&variable, &["--amqp-listen", "[::1]:3"], Some(3)),
        (&variable, &["--amqp-listen", "off"], None),
    ] {
        let amqp = load(file, variables, flags).unwrap().amqp;
        assert_eq!((amqp.listen.first().map(|address| address.port()), amqp.channel_max), (port, 7));
    }
}

#[test]
fn a_section_without_a_listener_asks_for_the_usual_one() {
    for (file, flags, ports) in [
        ("", &[][..], [None, None]),
        ("[mqtt]\n[stomp]", &[], [Some(1883), Some(61613)]),
        ("[mqtt]\nlisten = 'off'\n[stomp]\nws_listen = '127.0.0.1:1'", &[], [None, None]),
        ("[mqtt]", &["--mqtt-listen", "off", "--stomp-listen", "127.0.0.1:2"], [None, Some(2)]),
    ] {
        let Config { mqtt, stomp, .. } = load(file, &[], flags).unwrap();
        assert_eq!([mqtt.listen, stomp.listen].map(|address| address.first().map(|at| at.port())), ports, "{file}");
    }
}

#[test]
fn a_variable_means_what_its_key_does() {
    let file = "log.level = 'debug'\nstorage.page_memory = '2MiB'\n\
                [amqp]\nidentify_as_rabbitmq = false\nframe_max = 4096\nconsumer_timeout = '30m'";
    let variables = [
        ("LEVERET_LOG_LEVEL", "DEBUG"),
        ("LEVERET_STORAGE_PAGE_MEMORY", "2 mib"),
        ("LEVERET_AMQP_IDENTIFY_AS_RABBITMQ", "False"),
        ("LEVERET_AMQP_FRAME_MAX", "4096"),
        ("LEVERET_AMQP_CONSUMER_TIMEOUT", "1800s"),
    ];
    assert_eq!(load("", &variables, &[]).unwrap(), load(file, &[], &[]).unwrap());
    for name in ["LEVERET_AMQP_FRAME_MAX", "LEVERET_AMQP_FRAMEMAX"] {
        assert!(load("", &[(name, "12")], &[]).unwrap_err().starts_with(name));
    }
}

#[test]
fn the_variables_of_a_kubernetes_service_are_not_settings() {
    let variables = [
        ("LEVERET_AMQP_PORT", "tcp://10.0.0.1:5672"),
        ("LEVERET_AMQP_PORT_5672_TCP_PORT", "5672"),
        ("LEVERET_AMQP_SERVICE_HOST", "10.0.0.1"),
        ("LEVERET_METRICS_SERVICE_PORT_HTTP", "15692"),
        ("LEVERET_MQTT_EDGE_SERVICE_PORT", "1883"),
    ];
    assert_eq!(load("", &variables, &[]).unwrap(), load("", &[], &[]).unwrap());
    assert!(load("", &[("LEVERET_AMQP_PORT", "5673")], &[]).unwrap_err().starts_with("LEVERET_AMQP_PORT: "));
}

#[test]
fn a_mistake_is_named_with_its_line_however_the_file_was_saved() {
    for (file, expected) in [
        ("nodename = 'a'", "line 1: nodename: unknown field `nodename`"),
        ("node_name = '../a'", "line 1: node_name: a node name is"),
        ("data_dir = ''", "line 1: data_dir: the path is empty"),
        ("\n[ampq]", "line 2: ampq: unknown field"),
        ("[log]\n\nlevel = 'loud'", "line 3: log.level: expected off, error"),
        ("[amqp]\nlisten = 5672", "line 2: amqp.listen: expected HOST:PORT or off"),
        ("[amqp]\nheartbeat = 60", "line 2: amqp.heartbeat: expected a duration"),
        ("[amqp]\nheartbeat = 60s", "line 2: heartbeat: "),
        ("[amqp]\nheartbeat = '1500ms'", "line 2: amqp.heartbeat: must be whole seconds"),
        ("[amqp]\nhandshake_timeout = '0s'", "line 2: amqp.handshake_timeout: must be from 1ms"),
        ("[amqp]\nchannel_max = 65536", "line 2: amqp.channel_max: expected a number"),
        ("[amqp]\nframe_max = 4095", "line 2: amqp.frame_max: must be from 4 KiB"),
        ("[amqp]\nmax_message_size = '513MiB'", "line 2: amqp.max_message_size: must be from 1 B to 512 MiB"),
        ("[amqp]\nidentify_as_rabbitmq = 'no'", "line 2: amqp.identify_as_rabbitmq: invalid type"),
        ("[amqp]\nchannel_max = 1\nchannel_max = 2", "line 3: channel_max: duplicate key"),
        ("[alarms]\nmemory_high_watermark = 60", "line 2: alarms.memory_high_watermark: expected a fraction"),
        ("[alarms]\ndisk_free_limit = 1.5", "line 2: alarms.disk_free_limit: expected a size"),
        ("default_user = ''", "line 1: default_user: must have 1 to 255 bytes"),
        ("default_pass = ''", "line 1: default_pass: must not be empty"),
        ("loopback_users = '[\"guest\"]'", "line 1: loopback_users: in a string, only commas"),
        ("[log]\nformat = 'xml'", "line 2: log.format: expected text or json"),
        ("[log]\nmax_files = 0", "line 2: log.max_files: expected a number from 1"),
        ("[amqp]\ntls_listen = '127.0.0.1:5671'", "amqp.tls_listen is set, so tls.certificate must be set too"),
        ("[tls]\ncertificate = 'a'", "tls.certificate is set, so tls.key must be set too"),
        ("[tls]\nclient_certificate = 'required'", "so tls.client_ca must be set too"),
        ("[storage]\npage_memory = '1MB'", "line 2: storage.page_memory: must be from 1 MiB"),
    ] {
        for file in [file.to_owned(), format!("\u{feff}{}\r\n", file.replace('\n', "\r\n"))] {
            let error = load(&file, &[], &[]).unwrap_err();
            assert!(error.contains(expected) && !error.contains('\n'), "{file:?} gave {error:?}");
        }
    }
}

#[test]
fn a_file_from_windows_reads_the_same() {
    let file = uncommented_sample();
    let windows = format!("\u{feff}{}", file.replace('\n', "\r\n"));
    assert_eq!(load(windows, &[], &[]).unwrap(), load(file, &[], &[]).unwrap());
    assert!(load(b"\xff\xfe#\0", &[], &[]).unwrap_err().contains("UTF-8"));
}

#[test]
fn the_data_directory_follows_the_name_or_the_file() {
    let dir = |file, flags| load(file, &[], flags).unwrap().data_dir;
    assert!(dir("node_name = 'a@b'", &[]).ends_with("leveret/a@b"));
    assert_eq!(dir("data_dir = '/a'", &["--data-dir", "/b"]), Path::new("/b"));
    assert_eq!(dir("data_dir = 'a'", &[]).ancestors().nth(2), Some(&*std::env::temp_dir()));
}

#[test]
fn a_relative_path_starts_where_it_was_written() {
    let tls = load("[tls]\ncertificate = 'a'\nkey = 'b'", &[("LEVERET_TLS_KEY", "c")], &[]).unwrap().tls;
    assert_eq!(tls.certificate.unwrap().ancestors().nth(2), Some(&*std::env::temp_dir()));
    assert_eq!(tls.key.unwrap(), Path::new("c"));
}

#[test]
fn the_first_user_can_come_from_variables() {
    let file = "default_user = 'a'\ndefault_pass = 'True'\nloopback_users = ['a', 'b']";
    let variables =
        [("LEVERET_DEFAULT_USER", "a"), ("LEVERET_DEFAULT_PASS", "True"), ("LEVERET_LOOPBACK_USERS", "a, b")];
    assert_eq!(load("", &variables, &[]).unwrap(), load(file, &[], &[]).unwrap());
    assert!(load("", &[("LEVERET_LOOPBACK_USERS", "none")], &[]).unwrap().loopback_users.is_empty());
}

#[test]
fn no_mistake_shows_the_password() {
    for file in [
        "default_pass = hunter2",
        "default_pass = 'hunter2",
        "default_pass hunter2",
        "default_pass: hunter2=",
        "default_pass = ['hunter2']",
        "default_pass = \"hunter2\\q\"",
        "default_pass = 20242024",
        "default_pass = 2024202420242024202420242024",
        "default_password = 'hunter2'",
        "[log]\ndefault_pass = 'hunter2'",
        "shovels.a = 'amqp://a:hunter2@b'",
    ] {
        let error = load(file, &[], &[]).unwrap_err();
        assert!(!error.contains("hunter") && !error.contains("20242024"), "{error}");
    }
    for key in ["SHOVELS", "AUTH_OAUTH2", "AUTH_HTTP", "AUTH_LDAP", "AUTH_LDAP_RULES", "AUTH_LDAP_STARTTLS"] {
        let name = format!("LEVERET_{key}");
        let error = load("", &[(&name, "amqp://a:hunter2@b\", expected hunter2")], &[]).unwrap_err();
        assert!(error.starts_with(&format!("{name}: invalid type")) && !error.contains("hunter"), "{error}");
    }
    assert!(!format!("{:?}", load("default_pass = 'hunter2'", &[], &[]).unwrap()).contains("hunter"));
}

#[test]
fn a_file_of_rabbitmqs_changes_only_what_it_says() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("a.conf");
    std::fs::write(
        &file,
        "heartbeat = $(BEAT)\nanonymous_login_user = none\nlisteners.tcp.a = 0.0.0.0:1\nlisteners.tcp.b = :::1",
    )
    .unwrap();
    let flags = Flags::parse_from(["leveret", "--config", file.to_str().unwrap()]);
    let variables = [("BEAT", "7"), ("RABBITMQ_DEFAULT_USER", "a"), ("RABBITMQ_HOST", "b")];
    let (config, _) =
        Config::layer(flags, variables.into_iter().map(|(name, value)| (name.into(), value.into()))).unwrap();
    assert_eq!((config.amqp.heartbeat.as_secs(), config.amqp.listen), (7, vec!["[::]:1".parse().unwrap()]));
    assert_eq!((config.http.listen, config.mqtt.listen), (Config::default().http.listen, vec![]));
    assert_eq!((&*config.default_user, config.cluster.listen), ("guest", None));
    let notes = Vec::from_iter(config.notes.into_iter().map(|note| note.text));
    assert_eq!(notes, ["RABBITMQ_DEFAULT_USER is set, but is read only under the name rabbitmq-server"]);
}
