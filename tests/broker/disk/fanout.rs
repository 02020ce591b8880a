//! One large message in many queues.

use std::fs;
use std::path::Path;

use super::body;
use crate::support::*;

const QUEUES: usize = 100;
const MIB: u64 = 1 << 20;

pub fn size_of_files(folder: &Path) -> u64 {
    let sizes =
        fs::read_dir(folder).unwrap().flatten().filter_map(|entry| Some((entry.metadata().ok()?, entry.path())));
    sizes.map(|(about, path)| if about.is_dir() { size_of_files(&path) } else { about.len() }).sum()
}

fn names() -> impl Iterator<Item = String> {
    (0..QUEUES).map(|number| format!("q{number}"))
}

fn bound_queues(broker: &Broker, arguments: Value) -> Client {
    let mut client = broker.client();
    client.run(names().flat_map(|name| [queue(&name).args(arguments.clone()), bind(&name, "amq.fanout", "")]));
    client.run([confirm_select()]);
    client
}

#[track_caller]
fn assert_small(broker: &Broker) {
    // Without the program's own pages, of which a debug build has many.
    let memory = broker.status("VmHWM:").saturating_sub(broker.status("RssFile:")) / 1024;
    let disk = size_of_files(&broker.data()) / MIB;
    assert!(disk < 150 && memory < 80, "{disk} MiB of disk and {memory} MiB of memory");
}

#[test]
fn a_large_body_is_stored_once_and_shared_when_it_is_read_back() {
    let large = body(1, 8 << 20);
    for restart in [Broker::crash, Broker::restart] {
        let mut broker = Broker::start();
        let mut client = bound_queues(&broker, json!({}));
        client.send(&publish("amq.fanout", "", large.clone()));
        assert_eq!(client.confirms(1), [true]);
        assert_small(&broker);
        restart(&mut broker);

        // None of them reads, so the broker holds all of their deliveries at once.
        let mut consumers: Vec<_> = names().map(|name| (broker.client(), name)).collect();
        consumers.iter_mut().for_each(|(consumer, name)| consumer.send(&consume(name, "c").with(NoWait)));
        eventually(json!(QUEUES), || broker.http().get("overview")["queue_totals"]["messages_unacknowledged"].take());
        assert_small(&broker);
        for (consumer, _) in consumers.iter_mut().step_by(25) {
            assert!(consumer.receive(1)[0].text() == large);
        }
        broker.client().run(names().map(|name| delete(&name)));
        eventually(0, || size_of_files(&broker.data().join("segments")));
    }
}

#[test]
fn a_body_stays_one_when_every_queue_dead_letters_it() {
    let mut broker = Broker::start();
    let mut client = bound_queues(&broker, dead_letters_to("dead", json!({"x-message-ttl": 0})));
    client.run([queue("dead"), publish("amq.fanout", "", body(1, 2 << 20))]);
    client.await_ready("dead", QUEUES as u32);
    broker.restart();
    assert!(size_of_files(&broker.data().join("segments")) < 10 * MIB);
    assert!(broker.client().fetch("dead").text() == body(1, 2 << 20));
}

#[test]
fn a_wide_fanout_shares_smaller_bodies_too_whether_persistent_or_not() {
    const SIZE: usize = 20_000;
    let mut broker = Broker::with_config("storage.page_memory = '1MiB'");
    let mut client = bound_queues(&broker, json!({}));
    let message = |number| publish("amq.fanout", "", body(number, SIZE));
    client.run((0..40).map(|number| if number % 2 == 0 { message(number) } else { message(number).transient() }));
    client.confirms(40);
    let holds = |client: &mut Client, name, step| {
        let bodies = client.fetch_all(name).into_iter().map(|delivery| delivery.body);
        assert!(bodies.eq((0..40).step_by(step).map(|number| body(number, SIZE).into_bytes())), "{name}");
    };
    holds(&mut client, "q0", 1);
    broker.restart();
    assert!(size_of_files(&broker.data().join("segments")) < 3 * MIB);
    holds(&mut broker.client(), "q99", 2);
}

#[test]
fn a_body_in_many_replicated_queues_is_stored_once_on_each_node() {
    let (mut cluster, large) = (Cluster::start(3), body(1, 8 << 20));
    let mut client = bound_queues(&cluster[0], json!({"x-queue-type": "quorum"}));
    client.send(&publish("amq.fanout", "", large.clone()));
    assert_eq!(client.confirms(1), [true]);
    // One node has to apply the entries again. The others get as far as a checkpoint.
    cluster[2].crash();
    for node in &cluster.nodes[..2] {
        eventually(true, || size_of_files(&node.data().join("segments")) >= 8 * MIB);
        // Until that checkpoint ends, the log has the body for each Raft entry that names it.
        eventually(true, || size_of_files(&node.data()) < 150 * MIB);
        assert_small(node);
    }
    cluster[1].restart();
    cluster[0].kill();
    for node in [1, 2] {
        let mut client = cluster[node].client();
        assert!(names().skip(node).step_by(10).all(|name| client.fetch(&name).text() == large));
        eventually(true, || size_of_files(&cluster[node].data()) < 150 * MIB);
    }
}

#[test]
fn a_body_stays_one_when_its_queues_move_to_replicas_and_when_a_snapshot_brings_them() {
    let (cluster, large) = (Cluster::start(2), body(1, 512 << 10));
    let mut client = bound_queues(&cluster[0], json!({}));
    client.send(&publish("amq.fanout", "", large.clone()));
    assert_eq!(client.confirms(1), [true]);
    cluster[0].ctl(&["set_policy", "everywhere", "^q", r#"{"ha-mode": "all"}"#]);
    eventually(QUEUES, || cluster[0].log().matches("a queue has moved").count());
    // Joining returns once the node has caught up.
    let mut cluster = cluster.grown(1, "");
    for node in [1, 2] {
        cluster[node].terminate();
        assert!(size_of_files(&cluster[node].data().join("segments")) < 10 * MIB, "node {node}");
        cluster.resume(node);
    }
    cluster[0].kill();
    let mut client = cluster[2].client();
    assert!(names().step_by(10).all(|name| client.fetch(&name).text() == large));
}

#[test]
fn a_body_goes_to_the_node_of_its_queues_once() {
    let (mut cluster, large) = (Cluster::start(2), body(1, 8 << 20));
    bound_queues(&cluster[0], json!({}));
    let mut client = cluster[1].client();
    client.run([confirm_select(), publish("amq.fanout", "", large.clone())]);
    assert_eq!(client.confirms(1), [true]);
    [0, 1].into_iter().for_each(|node| assert_small(&cluster[node]));
    cluster[0].crash();
    let mut client = cluster[0].client();
    assert!(["q0", "q1", "q99"].iter().all(|name| client.fetch(name).text() == large));
}
