//! The real `leveretctl` against the real broker. Expected output is what rabbitmqctl 4.2 prints.

use std::os::unix::net::UnixListener;

use crate::support::*;

/// A broker whose queue `jobs` has two ready messages and an unacknowledged one, and the client that holds it.
fn busy_broker() -> (Broker, Client) {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([
        queue("jobs").args(json!({"x-max-length": 5})),
        exchange("events", "topic").with(Internal),
        bind("jobs", "events", "a.#").args(json!({"k": "v"})),
        bind_exchange("events", "amq.fanout", ""),
        qos(1),
        consume("jobs", "worker"),
    ]);
    client.fill("jobs", "1 2 3");
    client.expect("1");
    (broker, client)
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[test]
fn lists_look_like_rabbitmqctls() {
    let (broker, _client) = busy_broker();
    for (command, expected) in [
        ("list_queues", "Timeout: 60.0 seconds ...\nListing queues for vhost / ...\nname\tmessages\njobs\t3\n"),
        ("-t 5 list_queues --no-table-headers", "Timeout: 5.0 seconds ...\nListing queues for vhost / ...\njobs\t3\n"),
        ("-q list_queues consumers,name", "consumers\tname\n1\tjobs\n"),
        ("list_queues -s --vhost=/ messages_ready messages_unacknowledged", "2\t1\n"),
        ("list_queues -s durable auto_delete exclusive type state", "true\tfalse\tfalse\tclassic\trunning\n"),
        ("list_queues -s arguments", "[{\"x-max-length\",5},{\"x-queue-type\",\"classic\"}]\n"),
        ("list_queues --formatter csv", "\"name\",\"messages\"\n\"jobs\",\"3\"\n"),
        ("list_queues --formatter=json messages durable", "[\n{\"messages\":3,\"durable\":true}\n]\n"),
        (
            "list_queues --formatter json arguments",
            "[\n{\"arguments\":[[\"x-max-length\",\"long\",5],[\"x-queue-type\",\"longstr\",\"classic\"]]}\n]\n",
        ),
        (
            "list_bindings",
            "Listing bindings for vhost /...\n\
             source_name\tsource_kind\tdestination_name\tdestination_kind\trouting_key\targuments\n\
             \texchange\tjobs\tqueue\tjobs\t[]\n\
             amq.fanout\texchange\tevents\texchange\t\t[]\n\
             events\texchange\tjobs\tqueue\ta.#\t[{\"k\",\"v\"}]\n",
        ),
    ] {
        assert_eq!(broker.ctl(&words(command)), expected, "{command}");
    }

    let exchanges = broker.ctl(&["list_exchanges"]);
    assert!(exchanges.starts_with("Listing exchanges for vhost / ...\nname\ttype\n\tdirect\n"), "{exchanges}");
    let exchanges = broker.ctl(&words("list_exchanges name type durable auto_delete internal arguments"));
    for row in ["amq.match\theaders\ttrue\tfalse\tfalse\t[]", "events\ttopic\ttrue\tfalse\ttrue\t[]"] {
        assert!(exchanges.lines().any(|line| line == row), "{exchanges}");
    }
}

#[test]
fn a_purge_spares_what_is_unacknowledged_and_outlasts_a_crash() {
    let (mut broker, _client) = busy_broker();
    assert_eq!(broker.ctl(&["purge_queue", "jobs"]), "Purging queue 'jobs' in vhost '/' ...\n");
    assert_eq!(broker.ctl(&words("list_queues -s messages_ready messages")), "0\t1\n");
    broker.crash();
    assert_eq!(broker.ctl(&words("list_queues -s")), "jobs\t1\n");
}

#[test]
fn an_added_vhost_is_separate_and_outlasts_a_crash() {
    let (mut broker, _client) = busy_broker();
    let name = "../shop 店%2F?";
    assert_eq!(broker.ctl(&["add_vhost", name]), format!("Adding vhost \"{name}\" ...\n"));
    broker.crash();
    assert_eq!(broker.ctl(&["list_queues", "-q", "-p", name]), "");

    broker.ctl(&["set_permissions", "-p", name, "guest", ".*", ".*", ".*"]);
    let mut client = broker.client_in(name);
    client.run([queue("orders")]);
    assert_eq!(broker.try_ctl(&["add_vhost", name, "--formatter", "json"]).json(), json!({"result": "ok"}));
    assert_eq!(broker.ctl(&["list_queues", "-s", "-p", name]), "orders\t0\n");
}

#[test]
fn a_name_stays_text_in_every_format() {
    let broker = Broker::start();
    let name = "=a\t\"é\"/\x1b[2J";
    let mut client = broker.client();
    client.run([queue(name), put(name, "1")]);
    let list = |format| broker.try_ctl(&["list_queues", "-q", "--no-table-headers", "name", "--formatter", format]);
    assert_eq!(list("table").output(), "=a\\t\"é\"/\\u{1b}[2J\n");
    assert_eq!(list("csv").output(), "\"'=a\\t\"\"é\"\"/\\u{1b}[2J\"\n");
    assert_eq!(list("json").json(), json!([{"name": name}]));
    assert!(!broker.ctl(&["purge_queue", name]).contains('\x1b'));
    assert_eq!(client.ready(name), 0);
}

#[test]
fn status_describes_the_node() {
    let (broker, _client) = busy_broker();
    let status = broker.ctl(&["status"]);
    for line in [
        "Status of node leveret ...".into(),
        format!("OS PID: {}", broker.pid().as_raw_pid()),
        format!("Node data directory: {}", broker.data().display()),
        format!("Interface: 127.0.0.1, port: {}, protocol: amqp", broker.address.port()),
        "Queue count: 1".into(),
    ] {
        assert!(status.lines().any(|printed| printed == line), "no {line:?} in {status}");
    }
    let totals = json!({"connection_count": 1, "queue_count": 1, "virtual_host_count": 1});
    assert_eq!(broker.try_ctl(&words("status --formatter json")).json()["totals"], totals);
}

#[test]
fn stop_closes_clients_and_returns_when_the_next_start_can_succeed() {
    let (mut broker, mut client) = busy_broker();
    let closed = std::thread::spawn(move || client.reply().unwrap_err());
    assert_eq!(broker.ctl(&["stop"]), "Stopping and halting node leveret ...\n");
    let dir = std::fs::File::open(broker.data()).unwrap();
    dir.try_lock().expect("the directory is free");
    dir.unlock().unwrap();
    assert!(closed.join().unwrap().starts_with("connection 320"));
    broker.try_ctl(&["stop"]).assert_fails(69, &broker.data().join("admin.sock").to_string_lossy());
    broker.resume();
    assert_eq!(broker.client().ready("jobs"), 3);
}

#[test]
fn a_failure_has_rabbitmqctls_exit_code_and_names_its_cause() {
    let mut broker = Broker::start();
    let long_name = format!("add_vhost {}", "v".repeat(256));
    for (command, code, cause) in [
        ("list_quuees", 64, "list_quuees"),
        ("list_queues name colour", 64, "colour"),
        ("list_queues --formatter xml", 64, "xml"),
        ("purge_queue", 64, "<QUEUE>"),
        ("add_vhost ", 64, "<NAME>"),
        ("status -n ../other", 64, "a node name is"),
        ("purge_queue typo", 65, "no queue 'typo' in vhost '/'"),
        ("list_queues -p typo", 65, "typo"),
        ("list_exchanges -p typo", 65, "typo"),
        ("list_bindings -p typo", 65, "typo"),
        (&long_name, 69, "255"),
        ("stop -n other", 69, "is leveret, not other"),
    ] {
        broker.try_ctl(&words(command)).assert_fails(code, cause);
    }
    broker.kill();
    broker.try_ctl(&["status"]).assert_fails(69, "no node answers");
}

#[test]
fn a_node_that_never_answers_is_a_timeout() {
    let folder = tempfile::tempdir().unwrap();
    let _silent = UnixListener::bind(folder.path().join("admin.sock")).unwrap();
    Ended::run(leveretctl(folder.path()).args(words("status -t 1 --data-dir ."))).assert_fails(75, "within 1 s");
}
