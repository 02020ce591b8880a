//! The log's files, formats and levels.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Signal, kill_process};
use tempfile::tempdir;

use crate::support::*;

/// Makes the broker log a warning that holds `text`.
fn provoke(address: SocketAddr, text: &str) {
    let mut client = Client::connect(address);
    client.greet();
    client.call(start_ok(&json!({}), text, b"")).unwrap_err();
}

#[test]
fn full_files_make_way_and_only_so_many_are_kept() {
    let home = tempdir().unwrap();
    let logs = home.path().join("logs");
    // As if more had been kept before.
    fs::create_dir(&logs).unwrap();
    (1..=4).for_each(|number| fs::write(logs.join(format!("n.log.{number}")), "old").unwrap());
    let settings =
        [("LEVERET_LOG_FILE", "logs/n.log"), ("LEVERET_LOG_MAX_SIZE", "4KiB"), ("LEVERET_LOG_MAX_FILES", "2")];
    let node = Detached::start(home.path(), "data", &settings);
    for number in 0..100 {
        provoke(node.address, &format!("<{number}>{}", "x".repeat(100)));
        // The socket may close before the line is written.
        eventually(true, || {
            fs::read_to_string(logs.join("n.log")).is_ok_and(|log| log.contains(&format!("<{number}>")))
        });
    }
    drop(node);

    assert_eq!(fs::read_dir(&logs).unwrap().count(), 3);
    let files = ["n.log.2", "n.log.1", "n.log"].map(|name| fs::read_to_string(logs.join(name)).unwrap());
    assert!(files.iter().all(|file| file.len() <= 4096 && file.ends_with('\n')), "{files:?}");
    let kept: Vec<u32> = files.concat().split(['<', '>']).filter_map(|part| part.parse().ok()).collect();
    assert!(kept.len() > 30 && kept.iter().copied().eq(kept[0]..100), "{kept:?}");
}

#[test]
fn sighup_opens_a_new_file_after_the_old_one_was_moved() {
    let home = tempdir().unwrap();
    let node = Detached::start(home.path(), "data", &[]);
    let log = home.path().join("data/leveret.log");
    fs::rename(&log, home.path().join("moved")).unwrap();
    kill_process(node.pid, Signal::HUP).unwrap();
    eventually(true, || fs::read_to_string(&log).is_ok_and(|log| log.contains("reloaded")));
}

#[test]
fn every_line_of_a_json_log_is_an_object() {
    let home = tempdir().unwrap();
    let node = Detached::start(home.path(), "data", &[("LEVERET_LOG_FORMAT", "json")]);
    provoke(node.address, "a\"\n}");
    drop(node);
    let log = fs::read_to_string(home.path().join("data/leveret.log")).unwrap();
    let events: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(events.iter().all(|event| event["timestamp"].is_string() && event["message"].is_string()), "{log}");
    let refusal = events.iter().find(|event| event["message"] == "refused a connection").unwrap();
    assert_eq!(refusal["level"], "WARN");
    assert_eq!(refusal["reason"], "unknown authentication mechanism 'a\"\n}'");
}

#[test]
fn the_level_follows_leveretctl_and_then_a_reload() {
    let broker = Broker::start();
    let probe = || drop(Client::connect(broker.address));
    let probes = || broker.log().matches("left without a word").count();

    broker.try_ctl(&["set_log_level", "loud"]).assert_fails(69, "expected off, error");
    broker.ctl(&["set_log_level", "debug"]);
    probe();
    eventually(1, probes);

    broker.ctl(&["set_log_level", "none"]);
    broker.ctl(&["stop_app"]);
    assert!(!broker.log().contains("the app has stopped"));
    broker.reload("log.level = 'debug'");
    broker.ctl(&["start_app"]);
    drop(Client::connect(broker.listener("amqp").unwrap()));
    eventually(2, probes);
}

#[test]
fn a_log_that_is_not_read_holds_up_nobody_and_says_what_it_has_dropped() {
    const COUNT: usize = 7000;
    let home = tempdir().unwrap();
    let pipe = home.path().join("pipe");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    // Open for writing too, so that neither end waits for the other.
    let reader = BufReader::new(fs::File::options().read(true).write(true).open(&pipe).unwrap());
    let node = Detached::start(home.path(), "data", &[("LEVERET_LOG_FILE", "pipe")]);
    let parameters = (0..COUNT).map(|number| json!({"name": format!("p{number}"), "value": 1}));
    fs::write(home.path().join("many"), json!({"global_parameters": Vec::from_iter(parameters)}).to_string()).unwrap();
    node.ctl(&["import_definitions", "many"]).output();

    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || reader.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    let mut lines = std::iter::from_fn(|| lines.recv_timeout(Duration::from_secs(20)).ok());
    let mut written = 0;
    let mut counted = lines.by_ref().inspect(|line| written += usize::from(line.contains("set global parameter")));
    let report = counted.find(|line| line.contains("has dropped lines")).unwrap();
    let dropped: usize = report.rsplit_once("lines=").unwrap().1.parse().unwrap();
    assert!(written < COUNT && (COUNT..COUNT + 10).contains(&(written + dropped)), "{written} {report}");
    drop(node);
    assert!(lines.any(|line| line.ends_with("INFO stopped")));
}
