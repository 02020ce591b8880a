//! Restores into a cluster that is running.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, thread};

use super::*;
use crate::mqtt::client::{RETAIN, message, v5};
use crate::sifting::peeked;

const MQTT: &str = "mqtt.listen = '127.0.0.1:0'";

#[test]
fn everything_comes_back_through_any_node_and_is_on_a_majority_at_once() {
    let source = Broker::with_config(MQTT);
    source.script("add_vhost shop\nadd_user ann secret\nset_permissions -p shop ann .* .* .*");
    source.script(r#"set_policy ha ^mirrored$ {"ha-mode":"all"}"#);
    let (mut client, large) = (source.client(), "x".repeat(100_000));
    let stream = queue("stream").args(json!({"x-queue-type": "stream", "x-max-length-bytes": 2}));
    let deduplicating = queue("q").args(json!({"x-queue-type": "quorum", "x-deduplication-window": 3_600_000}));
    client.run([queue("classic"), queue("mirrored"), typed("quorum", "quorum"), stream, deduplicating]);
    client.run([delayed_exchange("later", "topic"), later("far", 3_600_000), once("seen")]);
    client.run(["classic", "mirrored", "quorum"].map(|name| bind(name, "amq.fanout", "")));
    client.run([publish("amq.fanout", "", "small"), publish("amq.fanout", "", large.clone())]);
    client.run([queue("short").args(json!({"x-queue-type": "quorum", "x-max-length": 1})), consume("short", "s")]);
    client.fill("stream", "0 1 2 3");
    client.fill("short", "1 2");
    client.expect("1 2");
    assert_eq!(source.client().drain("q"), "seen");
    let sleeper = v5("sleeper").resuming(600);
    sleeper.to(&source).subscribed("news", 2).disconnect();
    v5("p").to(&source).publish(message("news", "kept", 2).flagged(RETAIN));
    let file = back_up(&source);

    let mut cluster = Cluster::empty().grown(3, MQTT);
    let mut waiting = cluster[0].client();
    waiting.run([typed("quorum", "quorum"), consume("quorum", "waiting")]);
    let outcome = restore(&cluster[2], &file, &["--with-access"]);
    outcome.assert_fails(0, "queue 'short' in vhost '/' is over its length limit");
    waiting.expect(&format!("small* {large}*"));
    drop(waiting);
    assert_eq!(cluster[1].client().drain("classic"), format!("small* {large}*"));
    cluster[2].kill();

    let mut client = cluster[1].client();
    for name in ["mirrored", "quorum"] {
        assert_eq!([client.fetch(name).text(), client.fetch(name).text()], ["small", &large], "{name}");
    }
    assert_eq!(client.drain("short"), "1* 2*");
    let offsets = read_stream(&cluster[0], "stream").into_iter().map(|one| one.headers()["x-stream-offset"].clone());
    assert_eq!(Vec::from_iter(offsets), [2, 3]);
    client.run([confirm_select(), once("seen"), once("new")]);
    assert_eq!((client.confirms(2), client.drain("q").replace('*', "")), (vec![true; 2], "new".into()));
    eventually(json!(1), || cluster[0].api("GET exchanges/%2F/later", Value::Null).1["messages_delayed"].take());
    assert_eq!(peeked(&cluster[0], "amq.delayed.later"), "far");
    let mut sleeper = sleeper.to(&cluster[1]);
    assert_eq!((sleeper.session_present(), sleeper.receive().payload), (true, b"kept".into()));
    v5("newcomer").to(&cluster[0]).subscribed("news", 1).expect("news=kept/1r");
    cluster[0].login("ann", "secret", "shop").unwrap();

    let again = restore(&cluster[0], &file, &[]);
    again.assert_fails(70, "queue 'mirrored' in vhost '/' has had messages in this cluster");
    again.assert_fails(70, "queue 'classic' in vhost '/' is down");
}

#[test]
fn a_new_cluster_gets_the_access_too_and_a_named_queue_comes_back_under_traffic() {
    let source = Broker::start();
    source.script("add_user ann secret\nset_permissions ann .* .* .*");
    source.client().run([typed("jobs", "quorum"), queue("other"), bind("jobs", "amq.fanout", "")]);
    ["jobs", "other"].into_iter().for_each(|name| fill(&source, name, 0..50, 1));
    let (file, cluster) = (back_up(&source), Cluster::start(3));
    restore(&cluster[1], &file, &[]).output();
    cluster[2].login("ann", "secret", "/").unwrap();

    cluster[0].client().run([delete("jobs"), delete("other")]);
    let (mut publisher, is_restored) = (cluster[0].client(), AtomicBool::new(false));
    publisher.run([confirm_select()]);
    let outcome = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_restored.load(Relaxed) {
                publisher.send(&put("jobs", "999"));
                publisher.send(&publish("amq.fanout", "", "999"));
                assert_eq!(publisher.confirms(2), [true; 2]);
            }
        });
        let outcome = restore(&cluster[2], &file, &["--queue", "jobs"]);
        is_restored.store(true, Relaxed);
        outcome
    });
    assert_eq!(outcome.output(), "/\tjobs\t50\t0\n");
    let jobs = take_all(&cluster[1], "jobs");
    assert!(jobs[..50].iter().copied().eq(0..50) && jobs[50..].iter().all(|&number| number == 999), "{jobs:?}");
    assert!(!cluster[1].client().exists(queue("other")));
}

#[test]
fn a_restore_whose_node_is_killed_leaves_no_half_filled_queue_and_can_be_run_again() {
    const COUNT: usize = 2500;
    const NAMES: [&str; 2] = ["classic", "quorum"];
    let source = Broker::start();
    source.client().run(NAMES.map(|name| typed(name, name)));
    NAMES.into_iter().for_each(|name| fill(&source, name, 0..COUNT, 4000));
    let file = back_up(&source);

    for returns in [true, false] {
        let mut cluster = Cluster::empty().grown(3, "storage.page_memory = '1 MiB'");
        let mut command = leveretctl(file.parent().unwrap());
        command.arg("--data-dir").arg(cluster[1].data()).args(["restore", "-s", "backup"]);
        let mut ctl = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        eventually(true, || fs::read_dir(cluster[2].data().join("segments")).unwrap().count() > 0);
        cluster[1].kill();
        assert!(!ctl.wait().unwrap().success());
        if returns {
            cluster.resume(1);
            assert_eq!(cluster[0].client().ready("classic"), 0);
        }
        assert_eq!(cluster[0].client().ready("quorum"), 0);

        restore(&cluster[2], &file, &[]).output();
        if !returns {
            cluster.resume(1);
        }
        for name in NAMES {
            assert!(take_all(&cluster[1], name).into_iter().eq(0..COUNT), "{name}");
        }
    }
}

#[test]
fn many_retained_messages_pass_through_a_backup_in_little_memory() {
    const COUNT: usize = 200;
    const SIZE: usize = 100_000;
    let config = format!("{MQTT}\nstorage.page_memory = '1 MiB'");
    let (source, target) = (Broker::with_config(&config), Broker::with_config(&config));
    let mut publisher = v5("p").to(&source);
    (0..COUNT).for_each(|topic| _ = publisher.publish(message(&topic.to_string(), vec![7; SIZE], 1).flagged(RETAIN)));
    let before = [&source, &target].map(|broker| broker.status("VmHWM:"));
    restore(&target, &back_up(&source), &[]).output();
    for (broker, before) in [&source, &target].into_iter().zip(before) {
        let grown = (broker.status("VmHWM:") - before) as usize * 1024;
        assert!(grown < COUNT * SIZE, "{grown}");
    }
    assert_eq!(target.api("GET vhosts/%2F", Value::Null).1["retained_messages"], COUNT);
    assert_eq!(v5("s").to(&target).subscribed("17", 1).receive().payload, vec![7; SIZE]);
}
