//! Exporting and importing definitions.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use tempfile::{NamedTempFile, TempDir};

use crate::support::*;

const LIBRARY: &str = include_str!("fixtures/definitions.json");
const FROM_VERSION_3: &str = include_str!("fixtures/definitions-3.json");

fn saved(text: impl ToString) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text.to_string()).unwrap();
    file
}

fn import(broker: &Broker, text: impl ToString, options: &[&str]) -> Ended {
    broker.try_ctl(&[&["import_definitions", saved(text).path().to_str().unwrap()], options].concat())
}

fn export(broker: &Broker) -> Value {
    broker.try_ctl(&["export_definitions", "-"]).json()
}

fn log_in(broker: &Broker, user: &str, password: &str, vhost: &str) -> Result<Client, String> {
    let mut client = Client::connect(broker.address);
    client.greet();
    client.call(start_ok(&json!({}), "PLAIN", format!("\0{user}\0{password}").as_bytes()))?;
    client.send(&Request::new(10, 31).short(1).long(131_072).short(0));
    client.call(connection_open(vhost))?;
    client.open_channel(1);
    Ok(client)
}

fn importing_at_start(file: &NamedTempFile) -> String {
    format!("load_definitions = {:?}", file.path())
}

#[test]
fn a_node_started_on_a_file_exports_that_file_however_it_was_saved() {
    let expected: Value = serde_json::from_str(LIBRARY).unwrap();
    for text in [LIBRARY.into(), format!("\u{feff}{}\r\n", LIBRARY.replace('\n', "\r\n"))] {
        let file = saved(text);
        let mut broker = Broker::with_config(&importing_at_start(&file));
        // What the next start has, it has from the journal.
        fs::write(&file, r#"{"queues": []}"#).unwrap();
        broker.crash();
        let exported = export(&broker);
        for (section, entries) in expected.as_object().unwrap().iter().filter(|(_, entries)| entries.is_array()) {
            assert_eq!(&exported[section], entries, "{section}");
        }
        for (user, password, vhost, admitted) in [
            ("clerk", "stamp", "library", true),
            ("читатель", "пароль", "مكتبة/شرق", true),
            ("clerk", "wrong", "library", false),
            ("kiosk", "", "library", false),
            ("guest", "guest", "/", false),
        ] {
            assert_eq!(log_in(&broker, user, password, vhost).is_ok(), admitted, "{user} with {password:?}");
        }
    }
}

#[test]
fn a_bad_file_stops_the_start() {
    let file = saved(LIBRARY);
    let mut broker = Broker::with_config(&importing_at_start(&file));
    broker.terminate();
    fs::write(&file, r#"{"queues": [{"name": "q", "vhost": "typo"}]}"#).unwrap();
    let (status, log) = broker.second_process();
    assert!(!status.success() && log.contains("line 1, queues[0]: vhost 'typo' is neither"), "{log}");
    let path = file.path().display().to_string();
    drop(file);
    let (status, log) = broker.second_process();
    assert!(!status.success() && log.contains(&path) && log.contains("No such file"), "{log}");
}

#[test]
fn an_export_is_for_its_owner_only_and_imports_from_standard_input() {
    let (source, target, folder) = (Broker::start(), Broker::start(), TempDir::new().unwrap());
    import(&source, LIBRARY, &[]).output();
    let mut client = source.client();
    client.run([queue(""), queue("mine").with(Exclusive), bind("mine", "amq.direct", "")]);
    let path = folder.path().join("export.json");
    fs::write(&path, "older, and open to all").unwrap();
    source.ctl(&["export_definitions", path.to_str().unwrap()]);
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!fs::read_to_string(&path).unwrap().contains("\"mine\""));

    let mut command = leveretctl(folder.path());
    command.arg("--data-dir").arg(target.data()).args(["import_definitions", "-"]);
    Ended::run(command.stdin(File::open(&path).unwrap())).output();
    assert_eq!(export(&target), export(&source));
}

#[test]
fn arguments_equal_those_sent_over_amqp() {
    let broker = Broker::start();
    import(&broker, LIBRARY, &[]).output();
    let before = export(&broker);
    let mut client = log_in(&broker, "clerk", "stamp", "library").unwrap();
    let fields = json!({"shelf": ["a", {"b": true}], "fee": 0.5, "days": 14, "x-match": "all"});
    client.run([
        queue("loans").args(json!({"x-max-length-bytes": 5_000_000_000_u64})),
        bind("loans", "sorter", "").args(fields.clone()),
        publish("desk", "loan.new", "matches").headers(fields),
        publish("desk", "loan.new", "does not").headers(json!({"days": 14})),
    ]);
    assert_eq!(client.drain("loans"), "matches");
    assert_eq!(export(&broker), before);
}

#[test]
fn a_dry_run_counts_and_changes_nothing() {
    let broker = Broker::start();
    let before = export(&broker);
    let dry_run = |text: &str| import(&broker, text, &["--dry-run", "--formatter", "json"]).json();
    let mut first = dry_run(LIBRARY);
    let changes = first["changes"].take();
    assert_eq!(first, json!({"added": 20, "updated": 0, "unchanged": 0, "warnings": [], "changes": null}));
    assert_eq!(
        changes.as_array().unwrap().iter().filter(|line| line.as_str().unwrap().starts_with("add ")).count(),
        20
    );
    assert_eq!(export(&broker), before);
    import(&broker, LIBRARY, &[]).output();
    let edited = LIBRARY.replace("night-shift", "day-shift");
    let mut second = dry_run(&edited);
    let change = second["changes"].take()[0].as_str().unwrap().to_owned();
    assert_eq!(second, json!({"added": 0, "updated": 1, "unchanged": 19, "warnings": [], "changes": null}));
    assert!(
        change.starts_with("update ") && change.contains("night-shift") && change.contains("day-shift"),
        "{change}"
    );
}

#[test]
fn every_fault_is_listed_with_its_line_and_nothing_changes() {
    let queue = |name: &str, arguments| json!({"vhost": "/", "name": name, "arguments": arguments});
    let binding = |from, to, arguments| json!({"vhost": "/", "source": from, "destination": to, "destination_type": "queue", "arguments": arguments});
    let policy =
        |name, pattern, definition| json!({"vhost": "/", "name": name, "pattern": pattern, "definition": definition});
    let grant = |user| json!({"vhost": "/", "user": user, "configure": "", "write": "", "read": ""});
    let limits = json!({"vhost": "small", "component": "vhost-limits", "name": "limits", "value": {"max-queues": 0}});
    let delayed =
        json!({"vhost": "small", "name": "e", "type": "x-delayed-message", "arguments": {"x-delayed-type": "direct"}});
    let deep = (0..110).fold(json!(1), |inner, _| json!([inner]));
    let rows = [
        ("vhosts", json!({"name": "small"}), ""),
        ("vhosts", json!({"name": "small", "description": "other"}), "vhosts[0] defines the same thing differently"),
        ("users", json!({"name": "u", "password_hash": "AAAA"}), "invalid password hash"),
        ("users", json!({"password": "p"}), "missing field `name`"),
        ("permissions", grant("u"), ""),
        ("permissions", grant("nobody"), "user 'nobody' is neither"),
        ("parameters", limits, ""),
        ("policies", policy("a", "(", json!({"expires": 1})), "not a regular expression"),
        ("policies", policy("b", "", json!({"max-lenght": 1})), "'max-lenght' is not a recognised"),
        ("queues", queue("good", json!({})), ""),
        ("queues", queue("good", json!({"x-expires": 1})), "in the file twice"),
        ("queues", queue("ttl", json!({"x-message-ttl": "1"})), "invalid arg 'x-message-ttl'"),
        ("queues", queue("amq.\n", json!({})), r"'amq.\n' contains reserved prefix"),
        ("queues", queue(&"é".repeat(128), json!({})), "not 256"),
        ("queues", queue("key", json!({"k".repeat(256): 1})), "255 bytes"),
        ("queues", queue("deep", json!({"k": deep})), "nest"),
        ("queues", json!({"vhost": "/", "name": "q", "durable": 7}), "durable: invalid type"),
        ("queues", json!({"name": "q"}), "names no vhost"),
        ("queues", json!({"vhost": "small", "name": "q"}), "max-queues of 0"),
        ("exchanges", json!({"vhost": "/", "name": "e", "type": "topik"}), "unknown exchange type 'topik'"),
        ("exchanges", delayed, "max-queues of 0"),
        ("bindings", binding("amq.direct", "ttl", json!({})), ""),
        ("bindings", binding("amq.direct", "absent", json!({})), "queue 'absent' in vhost '/' is neither"),
        ("bindings", binding("absent", "good", json!({})), "exchange 'absent' in vhost '/' is neither"),
        ("bindings", binding("amq.match", "good", json!({"x-match": "most"})), "Invalid x-match"),
    ];
    let sections = rows.chunk_by(|a, b| a.0 == b.0).map(|rows| {
        format!("\"{}\": [{}]", rows[0].0, rows.iter().map(|row| row.1.to_string()).collect::<Vec<_>>().join(",\n"))
    });
    let broker = Broker::start();
    let before = export(&broker);
    let ended = import(&broker, format!("{{{}}}", sections.collect::<Vec<_>>().join(",\n")), &[]);
    ended.assert_fails(65, "nothing was imported");
    for (line, (section, _, fault)) in (1..).zip(rows) {
        let found = ended.stderr.lines().find(|said| said.contains(&format!("line {line}, {section}[")));
        assert_eq!(found.map(|said| said.contains(fault)), (!fault.is_empty()).then_some(true), "{line}: {ended:?}");
    }
    assert_eq!(export(&broker), before);
}

#[test]
fn a_file_that_holds_no_definitions_is_refused_with_the_cause() {
    let broker = Broker::start();
    for (text, cause) in [
        ("", "line 1"),
        ("{\r\n\"queues\": [\r\n{},]}", "line 3"),
        ("[]", "expected an object"),
        (r#"{"queues": {"name": "q"}}"#, "line 1, queues: expected a list"),
        (r#"{"queues": [], "queues": []}"#, "a second 'queues'"),
    ] {
        import(&broker, text, &[]).assert_fails(65, cause);
    }
    broker.try_ctl(&["import_definitions", "absent.json"]).assert_fails(65, "cannot read absent.json");
    broker.try_ctl(&["export_definitions", "absent/out.json"]).assert_fails(74, "cannot write absent/out.json");
}

#[test]
fn a_version_3_file_imports_and_what_is_left_out_is_named() {
    let broker = Broker::start();
    let ended = import(&broker, FROM_VERSION_3, &[]);
    for named in ["shovel 'to-branch'", "ha-mode", "x-recent-history", "to 'loans'"] {
        ended.assert_fails(0, named);
    }
    assert!(!ended.stderr.contains("stamp") && !broker.log().contains("stamp"), "a password is shown");
    let mut client = log_in(&broker, "clerk", "stamp", "library").unwrap();
    client.run(["1", "2", "3"].map(|body| publish("amq.direct", "due", body)));
    assert_eq!(client.drain("loans"), "2 3");
    import(&broker, r#"{"users": [], "queus": [{"name": "q"}]}"#, &[]).assert_fails(0, "'queus'");
}

#[test]
fn an_import_keeps_queues_messages_and_what_the_file_does_not_mention() {
    let broker = Broker::start();
    import(&broker, LIBRARY, &[]).output();
    let mut client = log_in(&broker, "clerk", "stamp", "library").unwrap();
    client.fill("loans", "a b c");
    let before = export(&broker);
    let sparse = json!({
        "vhosts": [{"name": "library"}],
        "users": [{"name": "clerk"}],
        "queues": [{"vhost": "library", "name": "loans", "durable": true, "arguments": {"x-max-length": 1}}],
    });
    import(&broker, sparse, &[]).assert_fails(0, "left as it is: inequivalent arg 'x-max-length'");
    assert_eq!(export(&broker), before);
    assert_eq!(client.drain("loans"), "a b c");
}

#[test]
fn no_policy_drops_messages_that_the_finished_import_would_keep() {
    let policy = |name, priority, length| json!({"vhost": "/", "name": name, "pattern": "^q$", "priority": priority, "definition": {"max-length": length}});
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q")]);
    client.fill("q", "a b c");
    // The second round lowers both, so that the tight one would win between the two changes.
    for (tight, loose) in [(8, 9), (1, 2)] {
        import(&broker, json!({"policies": [policy("a", tight, 1), policy("b", loose, 10)]}), &[]).output();
        assert_eq!(client.ready("q"), 3);
    }
    let dead_letters = json!({"max-length": 1, "dead-letter-exchange": "new"});
    let file = json!({
        "policies": [{"vhost": "/", "name": "c", "pattern": "^q$", "priority": 3, "definition": dead_letters}],
        "exchanges": [{"vhost": "/", "name": "new", "type": "fanout"}],
        "queues": [{"vhost": "/", "name": "dead"}],
        "bindings": [{"vhost": "/", "source": "new", "destination": "dead", "destination_type": "queue"}],
    });
    import(&broker, file, &[]).assert_fails(0, "2 of the 3 messages in queue 'q', to its dead-letter exchange");
    client.await_ready("dead", 2);
}

#[test]
fn one_vhost_is_copied_into_another() {
    let broker = Broker::start();
    import(&broker, LIBRARY, &[]).output();
    let of = |vhost| broker.try_ctl(&["export_definitions", "-", "-p", vhost]).json();
    let library = of("library");
    assert!(library.get("users").is_none() && !library.to_string().contains("\"vhost\":"), "{library}");
    import(&broker, &library, &["-p", "typo"]).assert_fails(65, "vhost typo not found");
    import(&broker, LIBRARY, &["-p", "/"]).assert_fails(65, "more than one vhost");
    import(&broker, &library, &["-p", "/"]).output();
    let copy = of("/");
    for section in ["parameters", "policies", "queues", "exchanges", "bindings"] {
        assert_eq!(copy[section], library[section]);
        assert_ne!(copy[section], json!([]));
    }
}

#[test]
fn a_new_queue_takes_the_default_type_that_the_file_gives_its_vhost() {
    let broker = Broker::start();
    let queue = json!({"vhost": "v", "name": "q", "durable": true, "arguments": {"x-queue-type": "undefined"}});
    let file = json!({"vhosts": [{"name": "v", "metadata": {"default_queue_type": "quorum"}}], "queues": [queue]});
    import(&broker, file, &[]).output();
    assert_eq!(broker.ctl(&["list_queues", "-s", "-p", "v", "name", "type"]), "q\tquorum\n");
}

#[test]
fn some_other_json_file_is_refused() {
    let (status, reply) = Broker::start().api("POST definitions", json!({"name": "package"}));
    assert!(status == 400 && reply.to_string().contains("no section of a definitions file"), "{status} {reply}");
}

#[test]
fn a_member_that_imports_at_start_needs_no_majority_if_nothing_has_changed() {
    let file = saved(json!({"vhosts": [{"name": "/"}], "users": [{"name": "ann", "password": "pw", "tags": []}]}));
    let mut cluster = Cluster::empty().grown(2, &format!("load_definitions = '{}'", file.path().display()));
    cluster[0].ctl(&["import_definitions", file.path().to_str().unwrap()]);
    cluster[1].terminate();
    cluster[0].terminate();
    cluster.resume(0);
    assert!(cluster[0].log().contains("added=0 updated=0 unchanged=2"));
}
