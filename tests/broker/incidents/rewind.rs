//! Queues that keep what has left them.

use super::*;

fn keeping(name: &str, mut arguments: Value) -> Request {
    arguments["x-rewind-window"] = 3_600_000.into();
    queue(name).args(arguments)
}

fn figures(broker: &Broker) -> String {
    broker
        .script("list_queues -s name messages message_bytes messages_kept")
        .lines()
        .find(|line| line.starts_with("q\t"))
        .unwrap()[2..]
        .into()
}

fn drained(client: &mut Client, queue: &str) -> String {
    client.drain(queue).replace('*', "")
}

#[test]
fn whatever_has_left_comes_back_in_order_after_a_crash() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    client.run([keeping("q", json!({"x-max-length": 4})), confirm_select(), put("q", "expired").expiration("0")]);
    client.fill("q", "dropped acked rejected taken deleted");
    client.run([get("q"), get("q"), get("q").with(NoAck), reject(2), ack(1)]);
    broker.script("delete_messages q");
    client.fill("q", "purged");
    client.run([purge("q"), put("q", "waits")]);
    client.confirms(8);
    assert_eq!(figures(&broker), "1\t5\t7");
    broker.crash();

    eventually("1\t5\t7".into(), || figures(&broker));
    assert!(broker.http().get("queues/%2F/q")["oldest_message_age"].is_u64());
    broker.try_ctl(&["rewind", "q", "--since", "10m", "--dry-run"]).assert_fails(69, "4 messages");
    assert_eq!(broker.script("peek q --kept 10m").matches(", left 20").count(), 7);
    // A rewind pushes nothing out.
    broker.try_ctl(&["rewind", "q", "--since", "10m"]).assert_fails(69, "4 messages");
    let mut client = broker.client();
    client.run([queue("copy")]);
    broker.script("rewind q --since 10m --to copy");
    assert_eq!(drained(&mut client, "copy"), "rejected taken deleted purged");
    assert_eq!(drained(&mut client, "q"), "waits dropped acked");
    assert_eq!(events(&broker.http(), "kind=queue.rewound"), ["queue.rewound q x3", "queue.rewound q x4"]);
}

#[test]
fn times_and_filters_choose_and_wrong_ones_change_nothing() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q"), queue("plain"), put("q", "before"), purge("q")]);
    broker.ctl(&["set_policy", "keep", "^q$", r#"{"rewind-window": 86400000}"#]);
    let mut times = Vec::new();
    for bodies in ["a1 a2", "b1 b2", "c1 c2"] {
        client.fill("q", bodies);
        client.drain("q");
        client.outlast(250);
        times.push(humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string());
        client.outlast(5);
    }
    client.run([put("q", "p1"), put("q", "p2").headers(json!({"shop": "north"})), purge("q")]);
    broker.assert_ctl_fails(&[
        ("rewind q", 64, "--since"),
        ("rewind q --since 10", 64, "--since"),
        ("rewind q --since 2999-01-01T00:00:00Z", 69, "since"),
        ("rewind q --since 1m --until 2m", 69, "until"),
        ("rewind q --since 1m --header shop", 64, "--header"),
        ("rewind q --since 1m --to nowhere", 65, "nowhere"),
        ("rewind plain --since 1m", 69, "x-rewind-window"),
    ]);
    assert_eq!(broker.http().status("POST queues/%2F/q/rewind", json!({"since": "1m", "dryrun": true})), 400);
    for wrong in
        [queue("bad").args(json!({"x-rewind-window": "1h"})), keeping("bad", json!({"x-queue-type": "stream"}))]
    {
        assert_refused(
            broker.client().attempt([wrong]),
            "channel 406 PRECONDITION_FAILED - invalid arg 'x-rewind-window'",
        );
    }
    broker.script("add_user ann pw\nset_user_tags ann management\nset_permissions ann .* ^$ .*");
    assert_eq!(broker.http().login("ann", "pw").status("POST queues/%2F/q/rewind", json!({"since": "1m"})), 401);
    assert_eq!(figures(&broker), "0\t0\t8");

    broker.script(&format!("rewind q --since {} --until {}", times[0], times[1]));
    broker.script("rewind q --since 1h --header shop=north\nrewind q --since 1h --purged\nrewind q --since 1h --contains 2 --limit 1");
    assert_eq!(figures(&broker), "5\t10\t3");
    assert_eq!(drained(&mut client, "q"), "b1 b2 p2 p1 a2");
}

#[test]
fn kept_messages_go_after_their_window() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([keeping("q", json!({}))]);
    client.run((0..300).map(|number| put("q", vec![b'm'; 100_000 + number])));
    client.run([purge("q"), put("q", "stays")]);
    assert_eq!(figures(&broker), "1\t5\t300");
    broker.http().ok("PATCH queues/%2F/q", json!({"arguments": {"x-rewind-window": 100}}));
    eventually("1\t5\t0".into(), || figures(&broker));
    assert_eq!(client.drain("q"), "stays");
    eventually("0\t0\t0".into(), || figures(&broker));
}

#[test]
fn kept_messages_give_way_before_publishers_are_blocked() {
    let disk = crate::disk::SmallDisk::mount(200);
    let broker = disk.broker("");
    let (mut client, mut consumer) = (broker.client(), broker.client());
    client.run([keeping("q", json!({})), confirm_select()]);
    consumer.run([consume("q", "c").with(NoAck)]);
    for count in 1..=1500 {
        client.send(&put("q", vec![0; 200_000]));
        assert!(client.confirms(count)[count - 1] && consumer.receive(1).len() == 1);
    }
    assert!(events(&broker.http(), "kind=alarm").is_empty());
    assert!(last_event(&broker, "kind=queue.rewind.shortened")["messages"].as_u64() > Some(0));
    assert!(broker.http().get("queues/%2F/q")["messages_kept"].as_u64() > Some(50));
}

#[test]
fn a_replicated_queue_rewinds_under_its_next_leader_and_from_a_backup() {
    let mut cluster = Cluster::start(3);
    let mut client = cluster[0].client();
    client.run([quorum("q", json!({"x-rewind-window": 3_600_000})), confirm_select()]);
    client.fill("q", "a b c d");
    client.confirms(4);
    client.run([get("q"), get("q"), ack(2), ack(1), purge("q"), put("q", "e")]);
    client.confirms(5);
    let file = cluster[1].data().with_file_name("backup");
    cluster[1].ctl(&["backup", file.to_str().unwrap()]);
    cluster[0].kill();
    eventually("1\t1\t4".into(), || figures(&cluster[1]));
    let restored = Broker::start();
    restored.ctl(&["restore", file.to_str().unwrap()]);

    for broker in [&cluster[2], &restored] {
        assert_eq!(broker.script("rewind q --since 10m -s"), "Moved 4 messages to 'q'\n");
        eventually("5\t5\t0".into(), || figures(broker));
        assert_eq!(drained(&mut broker.client(), "q"), "e a b c d");
    }
    assert_eq!(last_event(&cluster[1], "kind=queue.rewound")["protocol"], "leveretctl");
}

#[test]
fn every_message_is_in_the_queue_or_kept_whatever_happens() {
    for seed in 0..4 {
        let (mut random, mut broker) = (fastrand::Rng::with_seed(seed), Broker::start());
        let (mut client, mut all) = (broker.client(), Vec::new());
        client.run([keeping("q", json!({"x-max-priority": 2}))]);
        for _ in 0..60 {
            match random.u8(..12) {
                0 => client.run([purge("q")]),
                1 => drop(broker.script(&format!("rewind q --since 1h --limit {}", random.u8(1..9)))),
                2 => {
                    client.run([confirm_select(), put("q", "0")]);
                    all.push(0);
                    client.confirms(1);
                    broker.crash();
                    client = broker.client();
                }
                3..7 => {
                    for _ in 0..client.ready("q").min(random.u32(1..5)) {
                        let tag = client.fetch("q").tag;
                        client.run([[ack(tag), reject(tag), reject(tag).with(Requeue)][random.usize(..3)].clone()]);
                    }
                }
                _ => (0..random.usize(1..6)).for_each(|_| {
                    let number = *all.push_mut(all.len() + 1);
                    client.run([
                        put("q", format!("{number:0size$}", size = random.usize(1..50))).priority(random.u8(..3))
                    ]);
                }),
            }
        }
        broker.script("rewind q --since 1h");
        let got = client.fetch_all("q");
        let mut numbers = Vec::from_iter(got.iter().map(|one| one.text().parse::<usize>().unwrap()));
        numbers.sort_unstable();
        all.sort_unstable();
        assert_eq!(numbers, all, "seed {seed}");
        eventually(format!("0\t0\t{}", all.len()), || figures(&broker));
    }
}

#[test]
fn a_node_sleeps_once_the_window_and_all_that_it_kept_have_gone() {
    let broker = Broker::start();
    let mut client = broker.client();
    broker.ctl(&["set_policy", "keep", "^q$", r#"{"rewind-window": 3600000}"#]);
    client.run([queue("q")]);
    client.fill("q", "a b c");
    // While one is unacked, the size of the kept ones stays a guess.
    client.run([get("q"), purge("q")]);
    broker.script("rewind q --since 1h --limit 1\nclear_policy keep");
    client.outlast(5000);
    eventually("2\t2\t0".into(), || figures(&broker));
    eventually(true, || {
        let before = broker.wake_ups();
        std::thread::sleep(std::time::Duration::from_millis(500));
        broker.wake_ups().abs_diff(before) < 10
    });
}

#[test]
fn a_restore_holds_kept_messages_against_no_limit() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([keeping("q", json!({"x-max-length": 2})), keeping("over", json!({"x-max-length": 2}))]);
    client.run([put("q", "expired").expiration("0")]);
    client.fill("q", "a b c d e");
    // Unacked ones come back as waiting ones, so this queue really is over its limit.
    client.fill("over", "a b");
    client.run([get("over"), get("over")]);
    client.fill("over", "c d");
    let file = broker.data().with_file_name("backup");
    broker.ctl(&["backup", file.to_str().unwrap()]);

    let restored = Broker::start();
    let Ended { stdout, stderr, .. } = restored.try_ctl(&["restore", file.to_str().unwrap()]);
    let said = stdout + &stderr;
    assert!(said.contains("queue 'over'") && !said.contains("queue 'q'"), "{said}");
    let mut client = restored.client();
    client.fill("q", "f g h");
    assert_eq!(drained(&mut client, "q"), "g h");
    assert_eq!(drained(&mut client, "over"), "a b c d");
    client.fill("over", "e f g");
    assert_eq!(drained(&mut client, "over"), "f g");
}

#[test]
fn a_purge_gives_way_by_halves_too() {
    let disk = crate::disk::SmallDisk::mount(200);
    let broker = disk.broker("");
    let mut client = broker.client();
    client.run([keeping("q", json!({})), queue("other"), confirm_select()]);
    let shortened = || events(&broker.http(), "kind=queue.rewind.shortened");
    for count in (1..1000).take_while(|_| shortened().is_empty()) {
        client.send(&put(if count <= 200 { "q" } else { "other" }, vec![0; 200_000]));
        client.confirms(count);
        if count == 200 {
            client.run([purge("q")]);
        }
    }
    assert_eq!(shortened()[0], "queue.rewind.shortened q x100");
}

#[test]
fn a_backup_and_a_restore_count_kept_messages_apart() {
    let (broker, restored) = (Broker::start(), Broker::start());
    let mut client = broker.client();
    client.run([keeping("q", json!({}))]);
    client.fill("q", "a b c");
    client.run([purge("q"), put("q", "d")]);
    let file = broker.data().with_file_name("backup");
    let printed = broker.script(&format!("backup {}", file.display()));
    assert!(printed.contains("Messages: 1, in ") && printed.ends_with("Also kept for a rewind: 3\n"), "{printed}");
    let printed = restored.script(&format!("restore {}", file.display()));
    assert!(printed.ends_with("/\tq\t1\t0\nAlso kept for a rewind: 3\n"), "{printed}");
    eventually("1\t1\t3".into(), || figures(&restored));
}
