//! Large transactions, huge messages and many dead letters, and what they cost everybody else.

use std::thread;
use std::time::{Duration, Instant};

use super::*;
use crate::dead_letter::pending::{insisting, open_route};

const MIB: usize = 1 << 20;

fn term(node: &Broker, queue: &str) -> Value {
    node.http().get(&format!("queues/%2F/{queue}"))["term"].take()
}

fn slowed(pause: Duration) -> Cluster {
    let cluster = Cluster::proxied(0).grown(3, "amqp.max_message_size = '128MiB'");
    (0..9).for_each(|way| cluster.network().slow_down(way / 3, way % 3, pause));
    cluster
}

/// Consumes so many messages, each of which starts with a number of eight digits, and returns those.
fn numbers(node: &Broker, queue: &str, count: usize) -> Vec<usize> {
    let mut client = node.client();
    client.run([consume(queue, "c").with(NoAck)]);
    (0..count).map(|_| client.receive(1)[0].text()[..8].parse().unwrap()).collect()
}

#[test]
fn a_large_transaction_is_committed_in_order_and_in_bounded_memory_even_under_an_alarm() {
    const SIZE: usize = 8 << 10;
    const COUNT: usize = 8000;
    let cluster = Cluster::empty().grown(3, "[storage]\npage_memory = '2MiB'");
    for (node, name) in [(0, "q"), (2, "r")] {
        cluster[node].client().run([quorum(name), bind(name, "amq.fanout", "")]);
    }
    cluster[0].client().run([quorum("jobs")]);
    store(&cluster[1], "jobs", "job");
    let peak = |node: usize| (cluster[node].status("VmHWM:") << 10) as usize;
    let (before, terms) = ([0, 1, 2].map(peak), ["q", "r"].map(|name| term(&cluster[1], name)));

    let mut client = cluster[1].client();
    let job = client.fetch("jobs");
    client.run([tx_select(), ack(job.tag)]);
    client.run((0..COUNT).map(|number| publish("amq.fanout", "", format!("{number:08}").repeat(SIZE / 8))));
    cluster[0].script("set_vm_memory_high_watermark 0");
    client.run([commit()]);
    client.reopen();

    // Only the client's node holds the transaction, and only once.
    let growth = [0, 1, 2].map(|node| peak(node).saturating_sub(before[node]));
    let most = [1, 2, 1].map(|times| times * COUNT * SIZE);
    assert!(growth.iter().zip(most).all(|(&growth, most)| growth < most), "{growth:?}");
    assert_eq!(["q", "r"].map(|name| term(&cluster[1], name)), terms);
    assert_eq!(["jobs", "q", "r"].map(|name| client.ready(name) as usize), [0, COUNT, COUNT]);
    assert!(numbers(&cluster[0], "q", COUNT).into_iter().eq(0..COUNT));
}

#[test]
fn a_huge_message_holds_up_no_other_queue_of_its_link_or_group() {
    // At most 10 MiB/s, so the message takes 4 s or more to reach the leader, and as long to reach the followers.
    let mut cluster = slowed(Duration::from_millis(6));
    let huge = Vec::from_iter((0..40 * MIB).map(|index| (index % 251) as u8));
    cluster[0].client().run([quorum("q"), quorum("bystander")]);
    store(&cluster[1], "bystander", "first");
    let before = term(&cluster[1], "q");

    let (mut publisher, mut longest) = (cluster[1].client(), Duration::ZERO);
    publisher.run([confirm_select(), put("q", huge.clone())]);
    let start = Instant::now();
    thread::scope(|scope| {
        // A later publish to the same queue stays behind it.
        let later = scope.spawn(|| {
            store(&cluster[1], "q", "behind");
            assert_eq!(publisher.confirms(1), [true]);
        });
        while !later.is_finished() {
            let asked = Instant::now();
            store(&cluster[1], "bystander", "m");
            longest = longest.max(asked.elapsed());
        }
    });
    assert!(longest < start.elapsed() / 3, "{longest:?} of {:?}", start.elapsed());
    assert_eq!(term(&cluster[1], "q"), before);

    cluster.network().heal();
    cluster[0].kill();
    let bodies = Vec::from_iter(cluster[2].client().fetch_all("q").into_iter().map(|delivery| delivery.body));
    assert!(bodies == [huge, b"behind".to_vec()]);
}

#[test]
fn a_snapshot_sends_a_shared_body_once() {
    let mut cluster = Cluster::proxied(2);
    let (names, body) = (Vec::from_iter((0..50).map(|number| format!("q{number}"))), vec![7; 2 * MIB]);
    cluster[0].client().run(names.iter().flat_map(|name| [quorum(name), bind(name, "amq.fanout", "")]));
    assert_eq!(verdicts(&cluster[0], [publish("amq.fanout", "", body.clone())]), [true]);
    // A copy for each queue would take over a minute.
    cluster.network().slow_down(0, 2, Duration::from_millis(50));
    cluster = cluster.grown(1, "");
    eventually(200, || cluster[0].http().send("GET health/checks/node-is-quorum-critical", "").status);
    cluster[0].ctl(&["drain"]);
    cluster[1].ctl(&["drain"]);
    assert!(names.iter().step_by(7).all(|name| cluster[2].client().fetch(name).body == body));
}

#[test]
fn dead_letters_move_in_batches_each_once_and_in_order() {
    // One for each round trip would take minutes.
    const COUNT: usize = 3000;
    let cluster = slowed(Duration::from_millis(10));
    let fill = |queue| {
        let messages = (0..COUNT).map(|number| put(queue, format!("{number:08}")));
        assert!(!verdicts(&cluster[0], messages).contains(&false));
    };
    cluster[1].client().run([quorum("far")]);
    cluster[1].client().run([replicated(
        "small",
        "quorum",
        json!({"x-max-length": 1000, "x-overflow": "reject-publish"}),
    )]);
    let source = |name, target, mut arguments: Value| {
        arguments["x-dead-letter-strategy"] = json!("at-least-once");
        replicated(name, "quorum", dead_letters_to(target, arguments))
    };
    let mut client = cluster[0].client();

    client.run([source("expiring", "far", json!({"x-message-ttl": 0}))]);
    fill("expiring");
    assert!(numbers(&cluster[1], "far", COUNT).into_iter().eq(0..COUNT));

    // No two of these are neighbours when they die.
    client.run([source("rejecting", "far", json!({}))]);
    fill("rejecting");
    client.run([qos(COUNT as u16), consume("rejecting", "c")]);
    client.receive(COUNT);
    let order = Vec::from_iter((0..COUNT).rev());
    client.run(order.iter().map(|&number| reject(number as u64 + 1)));
    assert_eq!(numbers(&cluster[1], "far", COUNT), order);

    client.run([source("waiting", "small", json!({"x-message-ttl": 0}))]);
    fill("waiting");
    eventually(json!(COUNT - 1000), || cluster[0].http().get("queues/%2F/waiting")["messages_dlx"].take());
    assert!(numbers(&cluster[1], "small", COUNT).into_iter().eq(0..COUNT));
    for name in ["expiring", "rejecting", "waiting", "far", "small"] {
        eventually(json!(0), || cluster[0].http().get(&format!("queues/%2F/{name}"))["messages"].take());
    }
}

#[test]
fn the_next_leader_moves_a_backlog_of_dead_letters_in_batches_too() {
    const COUNT: usize = 3000;
    let mut cluster = slowed(Duration::from_millis(10));
    cluster[0].client().run([replicated("q", "quorum", insisting(json!({"x-message-ttl": 0})))]);
    // In two lanes, by turns.
    let messages = (0..COUNT).map(|number| put("q", format!("{number:08}")).priority(9 * (number % 2) as u8));
    assert!(!verdicts(&cluster[0], messages).contains(&false));
    cluster[0].terminate();
    let mut client = cluster[1].client();
    client.ready("q");
    open_route(&mut client);
    assert!(numbers(&cluster[1], "dead", COUNT).into_iter().eq(0..COUNT));
}
