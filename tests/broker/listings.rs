//! Looking at connections, channels, consumers and queues, and acting on them.

use crate::support::*;

fn worker(broker: &Broker) -> Client {
    let mut client = broker.client();
    client.run([queue("jobs"), qos(1), consume("jobs", "worker")]);
    client.fill("jobs", "a bb ccc");
    client.expect("a");
    client
}

#[test]
fn lists_show_what_a_client_is_doing() {
    let broker = Broker::start();
    let _worker = worker(&broker);
    let pid = broker.script("list_channels -s pid").trim().to_owned();
    for (command, expected) in [
        ("list_connections -s user vhost peer_host state channels", "guest\t/\t127.0.0.1\trunning\t1\n".into()),
        ("list_connections -s port", format!("{}\n", broker.address.port())),
        (
            "list_channels",
            format!("Listing channels ...\npid\tuser\tconsumer_count\tmessages_unacknowledged\n{pid}\tguest\t1\t1\n"),
        ),
        ("list_channels -s number prefetch_count confirm", "1\t1\tfalse\n".into()),
        ("list_consumers -s", format!("jobs\t{pid}\tworker\ttrue\t1\ttrue\t[]\n")),
        ("list_queues -s message_bytes message_bytes_ready message_bytes_unacknowledged", "6\t5\t1\n".into()),
    ] {
        eventually(expected, || broker.script(command));
    }
}

#[test]
fn each_binding_has_its_own_properties_key() {
    let broker = Broker::start();
    let to_q = |key| bind("q", "amq.topic", key);
    let with = |value| to_q("a/").args(json!({"k": value}));
    broker.client().run([queue("q"), to_q(""), to_q("a.#"), with(1), with(2)]);
    let bindings = broker.api("GET bindings/%2F", json!({})).1;
    let [empty, plain, one, two] = [1, 2, 3, 4].map(|index| bindings[index]["properties_key"].as_str().unwrap());
    assert_eq!((empty, plain), ("~", "a.%23"));
    assert!(one.starts_with("a%2F~") && one != two, "{one} and {two}");
}

#[test]
fn a_closed_connection_is_told_why_and_its_messages_return() {
    let broker = Broker::start();
    for column in ["pid", "name"] {
        eventually(String::new(), || broker.script("list_connections -s"));
        let mut client = worker(&broker);
        let id = broker.ctl(&["list_connections", "-s", column]);
        broker.ctl(&["close_connection", id.trim(), "déjà vu"]);
        assert_refused(client.reply(), "connection 320 CONNECTION_FORCED - déjà vu");
        drop(client);
        eventually("3\n".into(), || broker.script("list_queues -s messages_ready"));
        assert!(broker.script("delete_queue jobs").ends_with("deleted with 3 ready messages\n"));
    }
    broker.assert_ctl_fails(&[("close_connection <nobody> bye", 65, "<nobody>")]);
}

#[test]
fn closing_all_keeps_to_its_vhost_its_limit_and_its_user() {
    let broker = Broker::start();
    broker.script(
        "add_vhost v \n add_user ann pw \n set_permissions -p v ann .* .* .* \n set_permissions -p v guest a a a",
    );
    let clients = [broker.client(), broker.client(), broker.login("ann", "pw", "v").unwrap(), broker.client_in("v")];
    let commands = [
        ("close_all_connections --limit 1 --per-connection-delay 1", "Closed 1 connections\n"),
        ("close_all_connections", "Closed 1 connections\n"),
        ("close_all_user_connections ann", ""),
        ("close_all_connections --global", "Closed 1 connections\n"),
    ];
    for (index, (mut client, (command, printed))) in clients.into_iter().zip(commands).enumerate() {
        assert_eq!(broker.script(&format!("-q {command} bye")), printed);
        assert_refused(client.reply(), "connection 320 CONNECTION_FORCED - bye");
        drop(client);
        eventually(3 - index, || broker.script("list_connections -s").lines().count());
    }
}

#[test]
fn deleting_a_queue_heeds_its_conditions_and_outlasts_a_crash() {
    let mut broker = Broker::start();
    let mut client = worker(&broker);
    client.run([queue("private").with(Exclusive)]);
    broker.assert_ctl_fails(&[
        ("delete_queue jobs --if-empty", 69, "not empty"),
        ("delete_queue jobs --if-unused", 69, "in use"),
        ("delete_queue typo", 64, "typo"),
    ]);
    assert_eq!(broker.script("delete_queue -q private").lines().count(), 1);
    broker.script("delete_queue jobs");
    broker.crash();
    assert_eq!(broker.script("list_queues -s"), "");
}

#[test]
fn a_watermark_raises_and_clears_its_alarm() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("jobs")]);
    for (command, raise, clear, alarm) in [
        ("set_vm_memory_high_watermark", "0", "absolute 100GB", "Memory alarm on node leveret"),
        ("set_disk_free_limit", "mem_relative 1000000", "1MB", "Free disk space alarm on node leveret"),
    ] {
        assert!(broker.script(&format!("{command} {raise} \n status")).contains(alarm));
        client.send(&put("jobs", "1"));
        eventually("blocked\n".into(), || broker.script("list_connections -s state"));
        assert!(!broker.script(&format!("{command} {clear} \n status")).contains(alarm));
        eventually("running\n".into(), || broker.script("list_connections -s state"));
        assert_eq!(client.drain("jobs"), "1");
    }
    broker.assert_ctl_fails(&[("set_vm_memory_high_watermark 60", 65, "60"), ("set_disk_free_limit 1.5", 65, "1.5")]);
}

#[test]
fn await_startup_waits_where_ping_fails() {
    let mut broker = Broker::start();
    assert_eq!(broker.script("ping -q \n await_startup"), "Ping succeeded\n");
    broker.kill();
    broker.assert_ctl_fails(&[("ping", 69, "no node answers"), ("await_startup -t 1", 75, "within 1 s")]);
    let (home, data) = (tempfile::tempdir().unwrap(), broker.data());
    let waiting =
        std::thread::spawn(move || Ended::run(leveretctl(home.path()).args(["await_startup", "--data-dir"]).arg(data)));
    broker.resume();
    waiting.join().unwrap().output();
}

#[test]
fn a_lone_node_is_its_own_cluster_and_has_every_queue() {
    let broker = Broker::start();
    let _worker = worker(&broker);
    assert_eq!(broker.script("list_queues -s --online --local name"), "jobs\n");
    assert_eq!(broker.try_ctl(&["cluster_status", "--formatter", "json"]).json()["running_nodes"], json!(["leveret"]));
}

#[tokio::test]
async fn a_connection_is_known_by_the_name_that_its_application_gave_it() {
    let broker = Broker::start();
    let named = lapin::ConnectionProperties::default().with_connection_name("billing".into());
    let _connection = lapin::Connection::connect(&format!("amqp://{}/%2f", broker.address), named).await.unwrap();
    assert_eq!(broker.api("GET connections", json!({})).1[0]["user_provided_name"], "billing");
    assert!(broker.script("list_connections -s client_properties").contains("billing"));
    eventually(true, || broker.log().contains("billing"));
}
