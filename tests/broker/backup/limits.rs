//! A restored queue that is over its length limit.

use super::*;

/// A backup in which the queue `q` has the messages 0 to 9, of 10 bytes each, which were all unacknowledged.
fn overfull(source: &Broker, arguments: Value) -> PathBuf {
    let mut client = source.client();
    client.run([queue("q").args(arguments), qos(100), consume("q", "c")]);
    for number in 0..10 {
        fill(source, "q", number..number + 1, 10);
        client.receive(1);
    }
    back_up(source)
}

fn restored(file: &Path, target: &Broker) {
    restore(target, file, &[]).assert_fails(0, "is over its length limit; it keeps its messages");
}

#[test]
fn it_keeps_its_messages_until_it_is_back_within_the_limit() {
    for (arguments, policy) in [
        (json!({"x-max-length": 3}), r#"{"expires":600000}"#),
        (json!({"x-max-length-bytes": 30, "x-queue-type": "quorum"}), r#"{"expires":600000}"#),
        (json!({}), r#"{"max-length":3}"#),
    ] {
        let (source, mut target) = (Broker::start(), Broker::start());
        source.ctl(&["set_policy", "p", ".", policy]);
        restored(&overfull(&source, arguments), &target);
        assert_eq!(target.client().ready("q"), 10);
        target.crash();
        assert_eq!(target.client().ready("q"), 10);
        // It is full, so one message makes way for one.
        fill(&target, "q", 10..11, 10);
        target.script("alter_queue q x-message-ttl=600000");
        target.restart();
        let mut client = target.client();
        let taken = [(); 7].map(|()| client.fetch("q"));
        assert!(numbers(&taken).into_iter().eq(1..8));
        client.run(taken.map(|delivery| ack(delivery.tag)));
        fill(&target, "q", 11..13, 10);
        assert_eq!(take_all(&target, "q"), [10, 11, 12]);
    }
}

#[test]
fn a_higher_limit_drops_nothing_and_a_lower_one_holds_at_once() {
    let (source, target) = (Broker::start(), Broker::start());
    restored(&overfull(&source, json!({"x-max-length": 3})), &target);
    assert!(!target.script("alter_queue q x-max-length=5").contains("dropped"));
    assert_eq!(target.client().ready("q"), 10);
    assert!(target.script("alter_queue q x-max-length=2").ends_with("Messages dropped: 8\n"));
    assert_eq!(take_all(&target, "q"), [8, 9]);
}

#[test]
fn so_do_its_replicas_once_other_nodes_have_joined() {
    let (source, mut cluster) = (Broker::start(), Cluster::empty().grown(1, ""));
    restored(&overfull(&source, json!({"x-max-length": 3, "x-queue-type": "quorum"})), &cluster[0]);
    cluster = cluster.grown(2, "");
    eventually(3, || cluster[1].try_ctl(&["quorum_status", "q"]).stdout.matches("voter").count());
    cluster[0].kill();
    assert!(take_all(&cluster[1], "q").into_iter().eq(0..10));
}
