use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use super::*;

#[test]
fn a_restored_node_has_the_definitions_and_messages_and_keeps_them_through_a_crash() {
    let source = Broker::start();
    source.script("add_vhost shop\nadd_user ann secret\nset_permissions -p shop ann .* .* .*");
    source.ctl(&["set_policy", "short", "^none$", r#"{"max-length": 3}"#]);
    let (mut client, large) = (source.client(), "x".repeat(100_000));
    client.run([
        queue("orders").args(json!({"x-max-priority": 5})),
        typed("quorum", "quorum"),
        queue("stream").args(json!({"x-queue-type": "stream", "x-max-length-bytes": 2})),
        queue("private").with(Exclusive),
        bind("private", "amq.topic", "#"),
        bind("orders", "amq.topic", "order.*"),
        put("orders", "held"),
        put("orders", "acked"),
        put("orders", "transient").transient(),
        publish("amq.topic", "order.new", "routed").headers(json!({"n": 1})).expiration("600000"),
        put("orders", large.clone()),
    ]);
    client.fill("quorum", "returned fresh");
    client.fill("stream", "0 1 2 3");
    let [_, acked, returned] = ["orders", "orders", "quorum"].map(|queue| client.fetch(queue).tag);
    client.run([ack(acked), nack(returned).with(Requeue), put("orders", "urgent").priority(5)]);
    let file = back_up(&source);
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    let mut target = Broker::start();
    let rows = "/\torders\t5\t0\n/\tquorum\t2\t0\n/\tstream\t2\t0\n";
    assert_eq!(restore(&target, &file, &["--dry-run"]).output(), rows);
    assert_eq!(target.ctl(&["list_queues", "-s"]), "");
    assert_eq!(restore(&target, &file, &[]).output(), rows);
    assert_eq!(target.ctl(&["export_definitions", "-"]), source.ctl(&["export_definitions", "-"]));
    let mut client = target.client();
    assert_eq!(summary(&[(); 3].map(|()| client.fetch("orders"))), "urgent* held* transient*");

    target.crash();
    let mut client = target.client();
    let orders = client.fetch_all("orders");
    assert_eq!(summary(&orders), format!("urgent* held* routed* {large}*"));
    let Delivery { exchange, key, properties, .. } = &orders[2];
    assert_eq!((exchange.as_str(), key.as_str(), orders[2].headers()), ("amq.topic", "order.new", json!({"n": 1})));
    assert_eq!(properties.expiration(), &Some("600000".into()));
    let quorum = client.fetch_all("quorum");
    assert_eq!((summary(&quorum), quorum[0].headers()), ("returned* fresh*".into(), json!({"x-delivery-count": 1})));
    let offsets = read_stream(&target, "stream").into_iter().map(|one| one.headers()["x-stream-offset"].clone());
    assert_eq!(Vec::from_iter(offsets), [2, 3]);
    target.login("ann", "secret", "shop").unwrap();
}

#[test]
fn deadlines_and_limits_hold_for_restored_messages_with_a_warning() {
    let (source, target) = (Broker::start(), Broker::start());
    let mut client = source.client();
    // It is declared before the queue that it dead-letters to, and so is filled first.
    client.run([queue("q").args(dead_letters_to("dead", json!({}))), queue("dead"), put("dead", "old")]);
    client.run([consume("q", "c"), put("q", "soon").expiration("200"), put("q", "late").expiration("600000")]);
    client.expect("soon late");
    // What is unacknowledged does not count towards the limit, until it comes back.
    client.run([queue("short").args(json!({"x-max-length": 1})), consume("short", "s")]);
    client.run([put("short", "1"), put("short", "2")]);
    client.expect("1 2");
    let file = back_up(&source);
    client.outlast(200);
    let outcome = restore(&target, &file, &[]);
    outcome.assert_fails(0, "queue 'q' in vhost '/' has messages that are past their deadline (1)");
    outcome.assert_fails(0, "queue 'short' in vhost '/' is over its length limit");
    assert_eq!(outcome.stderr.lines().count(), 2, "{outcome:?}");
    let mut client = target.client();
    assert_eq!(client.drain("short"), "1* 2*");
    assert_eq!(client.drain("q"), "late*");
    client.await_ready("dead", 2);
    assert_eq!(client.drain("dead"), "old* soon");
}

#[test]
fn delayed_messages_and_retries_keep_their_due_times() {
    let (source, mut target) = (Broker::start(), Broker::start());
    let retrying = queue("retrying").args(json!({"x-delayed-retry-type": "all", "x-delayed-retry-min": 3_600_000}));
    let mut client = source.client();
    client.run([delayed_exchange("later", "topic"), queue("q"), bind("q", "later", "#"), retrying]);
    client.run([put("retrying", "failed"), later("far", 3_600_000)]);
    let failed = client.fetch("retrying").tag;
    client.run([nack(failed).with(Requeue), put("retrying", "fresh")]);
    let peek = |broker: &Broker| broker.try_ctl(&["peek", "amq.delayed.later", "--formatter", "json"]).json();
    let (due, start) = (peek(&source)[0]["due_at"].take(), Instant::now());
    client.run([later("soon", 1200)]);
    let file = back_up(&source);

    target.client().run([exchange("later", "topic")]);
    restore(&target, &file, &[]).assert_fails(70, "exchange 'later' in vhost '/' is not of type 'x-delayed-message'");
    assert_eq!(target.api("DELETE exchanges/%2F/later", Value::Null).0, 204);
    restore(&target, &file, &[]).output();
    restore(&target, &file, &[]).assert_fails(70, "exchange 'later' in vhost '/' has had delayed messages");
    target.client().await_ready("q", 1);
    assert!(start.elapsed() >= Duration::from_millis(1200));
    target.crash();
    let mut client = target.client();
    client.await_ready("q", 1);
    let waiting = peek(&target);
    assert_eq!((waiting.as_array().unwrap().len(), &waiting[0]["payload"]), (1, &json!("far")));
    assert!(due.is_string() && waiting[0]["due_at"] == due, "{waiting}");
    assert_eq!([client.fetch("q").text(), client.fetch("retrying").text()], ["soon", "fresh"]);
    assert_eq!(client.drain("retrying"), "");
}

#[test]
fn a_queue_keeps_its_altered_arguments_and_the_ids_that_it_has_seen() {
    let (source, mut target) = (Broker::start(), Broker::start());
    let declared = |most: u32| queue("q").args(json!({"x-deduplication-window": 3_600_000, "x-max-length": most}));
    let mut client = source.client();
    client.run([declared(9), once("gone")]);
    assert_eq!(client.drain("q"), "gone");
    client.run([once("kept")]);
    source.script("alter_queue q x-max-length=2");
    assert_eq!(restore(&target, &back_up(&source), &[]).output(), "/\tq\t1\t0\n");
    assert_eq!(target.script("list_queues -s messages deduplication_ids"), "1\t2\n");
    target.crash();
    let mut client = target.client();
    client.run([declared(9), declared(2), once("new"), once("newer"), once("gone"), once("kept")]);
    assert_eq!(client.drain("q"), "new newer");
}

#[test]
fn what_a_vhost_was_given_later_does_not_change_its_queues() {
    let (source, target) = (Broker::start(), Broker::start());
    source.client().run([queue("a"), queue("b"), put("a", "1"), put("b", "2")]);
    source.script(r#"set_vhost_limits {"max-queues":1}"#);
    source.script("update_vhost_metadata / --default-queue-type quorum");
    restore(&target, &back_up(&source), &[]).output();
    assert_eq!(target.ctl(&["list_queues", "-s", "name", "type", "messages"]), "a\tclassic\t1\nb\tclassic\t1\n");
    assert_eq!(target.ctl(&["export_definitions", "-"]), source.ctl(&["export_definitions", "-"]));
}

#[test]
fn a_shovel_finds_its_queues_restored() {
    let (source, target) = (Broker::start(), Broker::start());
    let mut client = source.client();
    client.run([queue("from"), queue("to").args(json!({"x-max-priority": 2})), put("to", "old")]);
    let shovel = json!({"src-uri": "amqp://", "src-queue": "from", "dest-uri": "amqp://", "dest-queue": "to"});
    source.ctl(&["set_parameter", "shovel", "s", &shovel.to_string()]);
    restore(&target, &back_up(&source), &[]).output();
    let mut client = target.client();
    client.run([queue("to").args(json!({"x-max-priority": 2})), put("from", "new")]);
    client.await_ready("to", 2);
    assert_eq!(client.drain("to"), "old* new");
}

#[test]
fn a_restore_doubles_no_message() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("a"), queue("b"), queue("c"), put("a", "1"), put("b", "2"), put("c", "3")]);
    let file = back_up(&broker);
    assert_eq!(client.drain("a"), "1");
    client.run([delete("b"), delete("c"), typed("c", "stream")]);
    let refusal = restore(&broker, &file, &[]);
    refusal.assert_fails(70, "queue 'a' in vhost '/' has had messages");
    refusal.assert_fails(70, "'x-queue-type' for queue 'c'");
    assert!(!client.exists(queue("b")));

    // An application has declared it again, and waits.
    client.run([queue("b"), consume("b", "waiting")]);
    let outcome = restore(&broker, &file, &["--skip-used"]);
    assert_eq!((outcome.code, outcome.stdout.as_str()), (Some(0), "/\ta\t0\t1\n/\tb\t1\t0\n/\tc\t0\t1\n"));
    client.expect("2*");
    assert_eq!(client.drain("a"), "");
}

#[test]
fn a_bad_file_is_refused_with_its_cause_and_changes_nothing() {
    let (source, target) = (Broker::start(), Broker::start());
    source.client().run([queue("q"), put("q", "message")]);
    let file = back_up(&source);
    let sound = fs::read(&file).unwrap();
    let flipped = |at: usize| [&sound[..at], &[sound[at] ^ 2], &sound[at + 1..]].concat();
    let (size, body) = (sound.len(), sound.windows(8).rposition(|bytes| bytes[1..] == *b"message").unwrap());
    let records = 40 + u32::from_le_bytes(sound[28..32].try_into().unwrap()) as usize;
    let mut contents: Value = serde_json::from_slice(&sound[40..records]).unwrap();
    contents["queues"] = json!([contents["queues"][0], contents["queues"][0]]);
    let contents = contents.to_string().into_bytes();
    let header = [1, 0, contents.len() as u32, crc32fast::hash(&contents)].map(u32::to_le_bytes).concat();
    let doubled = [&sound[..20], &header, &crc32fast::hash(&header).to_le_bytes(), &contents].concat();
    for (content, cause) in [
        (doubled, "a queue is listed twice"),
        (source.ctl(&["export_definitions", "-"]).into_bytes(), "it is not a leveret backup"),
        (Vec::new(), "cut short after 0 bytes"),
        ([&sound[..16], &[3], &sound[17..]].concat(), "it has format 3"),
        (sound[..size - 1].to_vec(), "cut short"),
        (sound[..size - 20].to_vec(), "cut short"),
        (flipped(body + 3), "its checksum is wrong"),
        (flipped(records + 11), "its header's checksum is wrong"),
        ([&sound[..records], &sound[size - 20..]].concat(), "its header's checksum is wrong"),
        ([&sound[..], b"\n"].concat(), "something follows the end"),
    ] {
        fs::write(&file, &content).unwrap();
        restore(&target, &file, &[]).assert_fails(65, cause);
        let head = target.http().request("POST restore", &" ".repeat(content.len()));
        let mut socket = target.http().open(head.trim_end_matches(' '));
        socket.write_all(&content).unwrap();
        let reply = Reply::read(socket);
        assert!(reply.status == 400 && reply.text.contains(cause), "{cause}: {reply:?}");
    }
    assert_eq!(target.ctl(&["list_queues", "-s"]), "");
    target.assert_ctl_fails(&[
        ("restore absent", 65, "cannot restore absent"),
        ("backup absent/file", 74, "cannot write absent/file"),
        ("backup data", 74, "regular file"),
        ("backup file -p /", 64, "all vhosts"),
    ]);
}

#[test]
fn a_damaged_segment_fails_the_backup_and_leaves_the_last_one() {
    let mut broker = Broker::start();
    broker.client().run([queue("q")]);
    fill(&broker, "q", 0..200, 1000);
    let file = back_up(&broker);
    let last = fs::read(&file).unwrap();
    broker.terminate();
    let segment = fs::read_dir(broker.data().join("segments")).unwrap().next().unwrap().unwrap().path();
    let mut bytes = fs::read(&segment).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(segment, bytes).unwrap();
    broker.resume();
    broker.try_ctl(&["backup", "backup"]).assert_fails(69, "queue 'q' in vhost '/': segments/");
    assert!(fs::read(&file).unwrap() == last);
    let mut names = fs::read_dir(file.parent().unwrap()).unwrap().map(|entry| entry.unwrap().file_name());
    assert!(!names.any(|name| name.to_string_lossy().starts_with(".leveret-backup")));
}

#[test]
fn a_restore_that_is_killed_leaves_all_messages_or_none() {
    const COUNT: usize = 4000;
    let (source, mut target) = (Broker::start(), Broker::with_config("storage.page_memory = '1 MiB'"));
    source.client().run([queue("q")]);
    fill(&source, "q", 0..COUNT, 4000);
    let file = back_up(&source);
    let mut command = leveretctl(file.parent().unwrap());
    command.arg("--data-dir").arg(target.data()).args(["restore", "-s", "backup"]);
    let mut ctl = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually(true, || fs::read_dir(target.data().join("segments")).unwrap().count() > 0);
    target.kill();
    let was_done = ctl.wait().unwrap().success();
    target.resume();
    if target.client().ready("q") == 0 {
        assert!(!was_done);
        restore(&target, &file, &[]).output();
        target.crash();
    }
    assert!(take_all(&target, "q").into_iter().eq(0..COUNT));
}
