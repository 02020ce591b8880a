//! A disk that fills.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::{fs, thread};

use super::{await_log, body, work_off};
use crate::support::*;

/// The alarm would stop publishers long before the journal met a full disk.
const NO_ALARM: &str = "alarms.disk_free_limit = '0B'";
const MIB: usize = 1 << 20;

/// A tmpfs in a namespace that a process holds open, and that others reach through that process's directory.
pub struct SmallDisk(Child);

impl SmallDisk {
    pub fn mount(mebibytes: usize) -> Self {
        Self::mount_as("tmpfs", mebibytes)
    }

    fn mount_as(kind: &str, mebibytes: usize) -> Self {
        let script = format!("mount -t {kind} -o size={mebibytes}m small /mnt && cd /mnt && echo mounted && exec cat");
        let mut command = Command::new("unshare");
        command.args(["--user", "--map-root-user", "--mount", "sh", "-c", &script]);
        let (mut holder, mut said) =
            (command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap(), String::new());
        BufReader::new(holder.stdout.take().unwrap()).read_line(&mut said).unwrap();
        let disk = Self(holder);
        assert!(!said.is_empty(), "cannot mount a {kind}; the tests need user namespaces");
        disk
    }

    fn path(&self) -> PathBuf {
        format!("/proc/{}/cwd", self.0.id()).into()
    }

    pub fn broker(&self, config: &str) -> Broker {
        let script = r#"mkdir "$0/data" && ln -s "$0/data" data && exec "$@""#;
        Broker::wrapped(config, &["sh", "-c", script, self.path().to_str().unwrap()])
    }

    fn free(&self) -> usize {
        let space = rustix::fs::statvfs(self.path()).unwrap();
        (space.f_bavail * space.f_frsize) as usize
    }

    /// As another program would.
    fn fill_to_the_last_byte(&self) {
        let mut filler = fs::File::options().create(true).append(true).open(self.path().join("filler")).unwrap();
        while filler.write_all(&[1; 4096]).is_ok() {}
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        // This closes its input, which ends it.
        _ = self.0.wait();
    }
}

#[test]
fn a_backlog_that_fills_the_disk_pauses_its_publisher_until_it_is_drained() {
    const SIZE: usize = 100_000;
    const COUNT: usize = 400;
    for persistent in [true, false] {
        let disk = SmallDisk::mount(32);
        let broker = disk.broker(NO_ALARM);
        let mut publisher = broker.client();
        publisher.run([queue("orders"), confirm_select()]);
        // Transient messages also fill the memory budget before they fill the disk.
        let count = if persistent { COUNT } else { 2 * COUNT };
        let publishing = thread::spawn(move || {
            for number in 0..count {
                let message = put("orders", body(number, SIZE));
                publisher.send(&if persistent { message } else { message.transient() });
                publisher.confirms(number + 1);
            }
        });
        await_log(&broker, "the disk is full");
        assert!(!publishing.is_finished());
        assert_eq!(work_off(&mut broker.client(), count, SIZE), Vec::from_iter(0..count));
        publishing.join().unwrap();
        await_log(&broker, "the disk has room again");
    }
}

#[test]
fn a_disk_alarm_that_the_log_alone_has_raised_clears() {
    // Not enough for a checkpoint.
    const COUNT: usize = 380;
    let disk = SmallDisk::mount(32);
    let broker = disk.broker("");
    let limit = disk.free() - 5 * MIB / 2;
    broker.ctl(&["set_disk_free_limit", &limit.to_string()]);
    let mut client = broker.client();
    client.run([queue("orders").args(json!({"x-max-length": 1})), confirm_select()]);
    // The first round may meet the checkpoint that follows the declare.
    for round in 0..2 {
        for number in round * COUNT..(round + 1) * COUNT {
            client.send(&put("orders", body(number, 10_000)));
            client.confirms(number + 1);
        }
        eventually(true, || disk.free() >= limit);
    }
}

#[test]
fn a_disk_that_something_else_fills_is_drained_and_used_again() {
    const SIZE: usize = 100_000;
    let disk = SmallDisk::mount(32);
    let broker = disk.broker(NO_ALARM);
    let mut publisher = broker.client();
    publisher.run([queue("orders"), confirm_select()]);
    let mut publish = move |numbers: std::ops::Range<usize>| {
        for number in numbers {
            publisher.send(&put("orders", body(number, SIZE)));
            publisher.confirms(number + 1);
        }
    };
    publish(0..20);
    let filler = disk.path().join("filler");
    // Room is left for a checkpoint under way, since a failed write to the manifest ends the process.
    let space = rustix::fs::statvfs(filler.parent().unwrap()).unwrap();
    fs::write(&filler, vec![1; (space.f_bavail * space.f_frsize) as usize - (3 << 20)]).unwrap();
    let publishing = thread::spawn(move || publish(20..100));
    await_log(&broker, "the disk is full");

    let mut consumer = broker.client();
    assert_eq!(work_off(&mut consumer, 20, SIZE), Vec::from_iter(0..20));
    consumer.run([cancel("c")]);
    consumer.reopen();
    assert!(!publishing.is_finished());
    fs::remove_file(filler).unwrap();
    publishing.join().unwrap();
    await_log(&broker, "the disk has room again");
    assert_eq!(work_off(&mut broker.client(), 80, SIZE), Vec::from_iter(20..100));
}

#[test]
fn a_node_starts_deletes_and_drains_with_no_byte_free_and_again_when_that_room_is_taken_too() {
    const SIZE: usize = 100_000;
    for stop in [Broker::kill, Broker::terminate] {
        let disk = SmallDisk::mount(200);
        let mut broker = disk.broker("");
        let mut client = broker.client();
        client.run([queue("orders"), queue("a"), queue("b"), confirm_select()]);
        for (name, count) in [("orders", 50), ("a", 300), ("b", 1)] {
            client.run((0..count).map(|number| put(name, body(number, SIZE))));
        }
        client.confirms(351);
        stop(&mut broker);
        for _ in 0..3 {
            disk.fill_to_the_last_byte();
            broker.resume();
            broker.kill();
        }
        disk.fill_to_the_last_byte();
        broker.resume();
        disk.fill_to_the_last_byte();

        broker.client().run([delete("b"), delete("a")]);
        assert_eq!(work_off(&mut broker.client(), 50, SIZE), Vec::from_iter(0..50));
        eventually(true, || disk.free() > 15 * MIB);
        broker.crash();
        assert!(!broker.client().exists(queue("a")));
    }
}

#[test]
fn what_the_disk_can_never_hold_is_refused_and_costs_nobody_else() {
    let disk = SmallDisk::mount(64);
    let mut broker = disk.broker("amqp.max_message_size = '128MiB'");
    let mut client = broker.client();
    client.run([queue("orders"), confirm_select(), put("orders", "before")]);
    client.run([put("orders", vec![0; 70 * MIB])]);
    client.run([put("orders", "after")]);
    assert_eq!(client.confirms(3), [true, false, true]);

    // Headers are not shared, so this is small until it fans out.
    for name in (0..700).map(|number| format!("q{number}")) {
        client.send(&queue(&name).with(NoWait));
        client.send(&bind(&name, "amq.fanout", "").with(NoWait));
    }
    let wide = || publish("amq.fanout", "", "").headers(json!({"padding": "x".repeat(100_000)}));
    client.send(&wide());
    assert_eq!(client.confirms(4), [true, false, true, false]);

    let mut worker = broker.client();
    let taken = worker.fetch("orders");
    assert_refused(worker.attempt([tx_select(), ack(taken.tag), wide(), commit()]), "channel 406");
    client.run([delete("q0")]);
    broker.crash();
    let mut client = broker.client();
    assert_eq!((client.drain("orders"), client.ready("q1")), ("before* after*".into(), 0));
}

fn cluster_on(disks: &[SmallDisk]) -> Cluster {
    let mut cluster = Cluster::empty();
    for disk in disks {
        let start = |config: &str| Broker::with_cookie_in(config, &disk.path());
        cluster.add_with("amqp.max_message_size = '128MiB'", start);
    }
    (1..disks.len()).for_each(|node| cluster.join(node, 0));
    cluster
}

#[test]
fn a_cluster_refuses_a_fanout_that_its_disks_cannot_hold_and_still_deletes_and_drains() {
    let disks = [200; 3].map(SmallDisk::mount);
    let (mut cluster, names) = (cluster_on(&disks), Vec::from_iter((0..24).map(|number| format!("q{number}"))));
    let quorum = |name: &str| queue(name).args(json!({"x-queue-type": "quorum"}));
    let mut client = cluster[0].client();
    client.run(names.iter().flat_map(|name| [quorum(name), bind(name, "amq.fanout", "")]));
    client.run([quorum("orders"), confirm_select(), put("orders", "before")]);
    client.send(&publish("amq.fanout", "", body(1, 8 * MIB)));
    assert_eq!(client.confirms(2), [true, true]);
    client.send(&publish("amq.fanout", "", vec![0; 60 * MIB]));
    client.send(&put("orders", "after"));
    assert_eq!(client.confirms(4), [true, true, false, true]);

    client.run([delete("q0")]);
    cluster.nodes.iter_mut().for_each(Broker::kill);
    (0..3).for_each(|node| cluster.resume(node));
    let mut client = cluster[1].client();
    assert_eq!(client.drain("orders").replace('*', ""), "before after");
    assert!(client.fetch("q23").text() == body(1, 8 * MIB));
    client.run(names[1..].iter().map(|name| delete(name)));
    eventually(true, || disks.iter().all(|disk| disk.free() > 120 * MIB));
}

#[test]
fn a_follower_refuses_an_entry_that_its_disk_cannot_hold_and_keeps_serving() {
    let disks = [400, 400, 32].map(SmallDisk::mount);
    let cluster = cluster_on(&disks);
    let (mut near, mut far) = (cluster[0].client(), cluster[2].client());
    near.run([queue("large").args(json!({"x-queue-type": "quorum"})), confirm_select()]);
    near.send(&put("large", vec![0; 34 * MIB]));
    assert_eq!(near.confirms(1), [true]);
    await_log(&cluster[2], "no room for an entry");
    far.run([queue("own"), confirm_select(), put("own", "kept")]);
    assert_eq!(far.confirms(1), [true]);
    far.run([delete("large")]);
}

#[test]
fn a_follower_whose_disk_fills_as_it_catches_up_recovers_once_there_is_room_or_the_queue_is_drained() {
    const SIZE: usize = 200_000;
    let disks = [600, 600, 64].map(SmallDisk::mount);
    let mut cluster = cluster_on(&disks);
    let local = json!({"x-queue-type": "quorum", "x-queue-leader-locator": "client-local"});
    let mut publisher = cluster[0].client();
    publisher.run([queue("orders").args(local), confirm_select()]);
    let is_critical = |node: &Broker| node.http().send("GET health/checks/node-is-quorum-critical", "").status == 503;
    let filler = disks[2].path().join("filler");

    for (numbers, is_drained) in [(0..100, false), (100..400, true)] {
        eventually(false, || is_critical(&cluster[1]));
        // Not a clean stop, whose last checkpoint may still lack room after the first round.
        cluster[2].kill();
        for number in numbers {
            publisher.send(&put("orders", body(number, SIZE)));
            assert_eq!(publisher.confirms(number + 1).last(), Some(&true));
        }
        if !is_drained {
            fs::write(&filler, vec![1; disks[2].free() - 10 * MIB]).unwrap();
        }
        cluster.resume(2);
        await_log(&cluster[2], "no room for an entry");
        assert!(is_critical(&cluster[1]));
        match is_drained {
            true => assert_eq!(work_off(&mut cluster[1].client(), 390, SIZE), Vec::from_iter(0..390)),
            false => fs::remove_file(&filler).unwrap(),
        }
    }
    eventually(false, || is_critical(&cluster[1]));
    cluster[1].kill();
    publisher.send(&put("orders", body(400, SIZE)));
    assert_eq!(publisher.confirms(401).last(), Some(&true));
    cluster[0].ctl(&["drain"]);
    assert_eq!(cluster[2].http().get("queues/%2F/orders")["leader"], "n2");
    // The last acks may have gone with their connection.
    let left = cluster[2].client().fetch_all("orders");
    assert!(left.iter().rev().take(11).map(Delivery::text).eq((390..=400).rev().map(|number| body(number, SIZE))));
}

#[test]
fn dead_letters_that_the_disk_has_no_room_for_wait_and_hold_nothing_up() {
    let disk = SmallDisk::mount(64);
    let broker = disk.broker("");
    let mut client = broker.client();
    client.run([queue("source").args(dead_letters_to("dead", json!({}))), queue("dead"), queue("other")]);
    client.run([confirm_select(), put("source", vec![7; 10 * MIB])]);
    assert_eq!(client.confirms(1), [true]);
    let taken = client.fetch("source");
    let segments = || fs::read_dir(broker.data().join("segments")).unwrap().count();
    eventually(true, || segments() > 0);
    disk.fill_to_the_last_byte();
    client.run([reject(taken.tag), delete("other")]);
    assert_eq!(client.ready("dead"), 0);

    fs::remove_file(disk.path().join("filler")).unwrap();
    client.await_ready("dead", 1);
    assert!(client.fetch("dead").body == taken.body);
}

#[test]
fn the_default_alarm_leaves_room_for_a_checkpoint_on_any_disk() {
    for (mebibytes, limit) in [(1024, 128 * MIB), (200, 50 * MIB)] {
        let disk = SmallDisk::mount(mebibytes);
        let node = disk.broker("").http().get("nodes")[0].take();
        assert_eq!((&node["disk_free_limit"], &node["disk_free_alarm"]), (&json!(limit), &json!(false)));
    }
}

#[test]
fn the_reserve_takes_its_space_where_fallocate_is_missing() {
    // ramfs has no `fallocate`.
    let disk = SmallDisk::mount_as("ramfs", 0);
    let broker = disk.broker("");
    assert!(broker.data().join("reserve").metadata().unwrap().blocks() * 512 >= 64 * MIB as u64);
    let reserve = fs::read(broker.data().join("reserve")).unwrap();
    assert!(reserve.chunks(4096).all(|block| block.iter().any(|&byte| byte != 0)), "zeros would be compressed away");
}
