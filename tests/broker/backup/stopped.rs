//! Backups from the data directory of a node that is not running.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use super::*;

/// Each file's size, checksum and time of change.
fn fingerprint(folder: &Path) -> BTreeMap<PathBuf, String> {
    let mut files = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let (metadata, checksum) = (path.metadata().unwrap(), fs::read(&path).ok().map(|all| crc32fast::hash(&all)));
        files.extend(if path.is_dir() { fingerprint(&path) } else { BTreeMap::new() });
        files.insert(path, format!("{} {checksum:?} {:?}", metadata.len(), metadata.modified().unwrap()));
    }
    files
}

/// Also shows that the directory is as it was, and that nothing is left beside the file.
#[track_caller]
fn back_up_files(node: &Broker) -> (PathBuf, Ended) {
    let (before, file) = (fingerprint(&node.data()), node.data().with_file_name("backup"));
    let outcome = node.try_ctl(&["backup", "backup"]);
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
    assert_eq!(fingerprint(&node.data()), before);
    let mut names = fs::read_dir(file.parent().unwrap()).unwrap().map(|entry| entry.unwrap().file_name());
    assert!(!names.any(|name| name.to_string_lossy().starts_with(".leveret-backup")));
    (file, outcome)
}

#[test]
fn a_lone_node_gives_all_that_it_has_confirmed_however_it_was_stopped() {
    // A stop gives unacknowledged messages back, and the limit may then drop one.
    for (stop, short) in [(Broker::terminate as fn(&mut Broker), 1..2), (Broker::kill as fn(&mut Broker), 0..2)] {
        let mut source = Broker::with_config("storage.page_memory = '1 MiB'");
        source.client().run([queue("long"), queue("short").args(json!({"x-max-length": 1}))]);
        fill(&source, "long", 0..300, 4000);
        source.restart();
        let mut client = source.client();
        client.run([consume("short", "holder")]);
        fill(&source, "short", 0..2, 1);
        fill(&source, "long", 300..900, 4000);
        stop(&mut source);

        let ((file, outcome), target) = (back_up_files(&source), Broker::start());
        assert!(outcome.output().contains("No node is running"));
        assert_eq!(restore(&target, &file, &[]).code, Some(0));
        assert!(take_all(&target, "long").into_iter().eq(0..900));
        assert!(take_all(&target, "short").ends_with(&Vec::from_iter(short)));
    }
}

#[test]
fn a_directory_that_a_node_is_using_is_not_read() {
    let broker = Broker::start();
    fs::remove_file(broker.data().join("admin.sock")).unwrap();
    broker.try_ctl(&["backup", "backup"]).assert_fails(69, "is in use by another process");
    assert!(!broker.data().with_file_name("backup").exists());
}

#[test]
fn a_member_gives_what_is_only_in_its_raft_logs_and_names_the_queues_that_it_lacks() {
    let mut cluster = Cluster::start(3);
    let local = |name, kind| queue(name).args(json!({"x-queue-type": kind, "x-queue-leader-locator": "client-local"}));
    cluster[0].client().run([queue("far"), local("quorum", "quorum"), local("stream", "stream")]);
    cluster[1].client().run([queue("near")]);
    ["far", "near", "quorum", "stream"].into_iter().for_each(|name| fill(&cluster[0], name, 0..20, 1));
    // From here on, whatever is confirmed is in the logs of node 1.
    cluster[2].kill();
    cluster[0].client().run([local("late", "quorum")]);
    fill(&cluster[0], "late", 0..5, 1);
    fill(&cluster[0], "quorum", 20..40, 1);
    cluster[1].kill();
    cluster[0].kill();

    let (file, outcome) = back_up_files(&cluster[1]);
    outcome.assert_fails(0, "the copy of member 'n1'");
    outcome.assert_fails(0, "lacks the messages of queue 'far' in vhost '/': it is on n0");
    assert_eq!(outcome.stderr.lines().count(), 2, "{outcome:?}");
    let new = Cluster::start(3);
    restore(&new[1], &file, &[]).assert_fails(0, "lacks the messages of queue 'far'");
    for (name, count) in [("far", 0), ("near", 20), ("quorum", 40), ("late", 5)] {
        assert_eq!(take_all(&new[0], name), Vec::from_iter(0..count), "{name}");
    }
    assert!(numbers(&read_stream(&new[2], "stream")).into_iter().eq(0..20));
}

#[test]
fn data_of_format_1_is_read_where_nothing_can_be_written() {
    for role in ["alone", "member"] {
        let folder = tempfile::tempdir().unwrap();
        let archive = format!("{}/tests/broker/fixtures/data-0.1.0-{role}.tar.gz", env!("CARGO_MANIFEST_DIR"));
        Ended::run(Command::new("tar").args(["xzf", &archive]).current_dir(&folder)).output();
        let before = fingerprint(&folder.path().join("data"));
        // In a user namespace without a mapping, not even root may write past a file's mode.
        let script = r#"chmod -R a-w data
            if [ "$(id -u)" = 0 ]; then set -- unshare --user "$@"; fi
            "$@" --data-dir data backup backup; code=$?; chmod -R u+w data; exit $code"#;
        let (clock, mut sh) = (WallClock::after(&archive), confined("sh", folder.path()));
        let outcome =
            Ended::run(sh.args(["-c", script, "sh"]).args(clock.wrapper()).arg(env!("CARGO_BIN_EXE_leveretctl")));
        assert_eq!(outcome.code, Some(0), "{outcome:?}");
        assert_eq!(fingerprint(&folder.path().join("data")), before);

        let target = Broker::wrapped("mqtt.listen = '127.0.0.1:0'", &clock.wrapper());
        restore(&target, &folder.path().join("backup"), &[]).output();
        crate::upgrades::assert_messages_whole(&target);
    }
}
