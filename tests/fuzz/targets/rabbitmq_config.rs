//! RabbitMQ's files of settings are translated or refused, and a list of plugins that was read can be written.
//!
//! An input that starts with `c` is a `rabbitmq.conf`, with `a` an `advanced.config`, with `p` an `enabled_plugins`, and
//! with anything else the values in a `rabbitmq-env.conf`. A listener's host is looked up, so fuzz this without a network.
#![no_main]

use std::fs;
use std::path::Path;

use leveret::config::{Config, Translation};
use leveret::flavor::{Environment, enabled_plugins, terms};

/// None names a file that would be read.
const VARIABLES: [&str; 12] = [
    "DEFAULT_USER",
    "DEFAULT_VHOST",
    "DIST_PORT",
    "ENABLED_PLUGINS",
    "ERLANG_COOKIE",
    "LOG",
    "LOGS",
    "NODENAME",
    "NODE_IP_ADDRESS",
    "NODE_PORT",
    "SERVER_ADDITIONAL_ERL_ARGS",
    "USE_LONGNAME",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&kind, bytes)) = input.split_first() else { return };
    let (root, text) = (tempfile::tempdir().unwrap(), String::from_utf8_lossy(bytes));
    let folder = root.path().join("etc/rabbitmq");
    fs::create_dir_all(&folder).unwrap();
    match kind {
        b'c' if includes_other_folder(&text) => return,
        b'c' => fs::write(folder.join("rabbitmq.conf"), bytes),
        b'a' => fs::write(folder.join("advanced.config"), bytes),
        b'p' => fs::write(folder.join("enabled_plugins"), bytes),
        _ => fs::write(folder.join("rabbitmq-env.conf"), assignments(&text)),
    }
    .unwrap();
    _ = terms::parse(&text);
    check_round_trip(&folder.join("enabled_plugins"));

    let variables = [("SYS_PREFIX".into(), root.path().into()), ("PATH".into(), "/usr/bin:/bin".into())];
    let Ok(environment) = Environment::new(variables) else { return };
    if let Ok(translation) = Translation::of_server(&environment, None) {
        _ = translation.table.try_into::<Config>();
    }
});

fn includes_other_folder(text: &str) -> bool {
    text.split(['\n', '\r']).any(|line| line.contains("include") && (line.contains('/') || line.contains("..")))
}

/// A shell runs this file, so the fuzzer only chooses what stands between quotes. A line's first character picks the variable.
fn assignments(text: &str) -> String {
    let assignment = |line: &str| {
        let mut characters = line.chars().filter(|&c| c != '\'' && c != '\0');
        let name = VARIABLES[characters.next()? as usize % VARIABLES.len()];
        Some(format!("{name}='{}'\n", String::from_iter(characters)))
    };
    text.lines().filter_map(assignment).collect()
}

fn check_round_trip(file: &Path) {
    if let Ok(names) = enabled_plugins::read(file) {
        let copy = file.with_extension("copy");
        enabled_plugins::write(&copy, &names).unwrap();
        assert_eq!(enabled_plugins::read(&copy).unwrap(), names);
    }
}
