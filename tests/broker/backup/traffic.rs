//! Backups of queues that do not stand still.

use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;

#[test]
fn a_backup_has_what_was_there_when_it_began_however_slowly_it_is_read() {
    const COUNT: usize = 4000;
    let (source, target) = (Broker::with_config("storage.page_memory = '1 MiB'"), Broker::start());
    source.client().run([queue("first"), queue("last"), queue("witness")]);
    fill(&source, "first", 0..COUNT, 4000);
    fill(&source, "last", 0..100, 1000);
    let segments = || fs::read_dir(source.data().join("segments")).unwrap().count();
    let begin = || {
        let mut socket = std::os::unix::net::UnixStream::connect(source.data().join("admin.sock")).unwrap();
        std::io::Write::write_all(&mut socket, b"GET /api/backup HTTP/1.0\r\n\r\n").unwrap();
        let mut reply = vec![0; 1];
        socket.read_exact(&mut reply).unwrap();
        (socket, reply)
    };
    let ((mut socket, mut reply), second) = (begin(), begin());
    // Publishers are held back while a part begins, so that does not wait for a turn.
    let asked = std::time::Instant::now();
    assert_eq!(source.http().send("POST backup/part", "").status, 503);
    assert!(asked.elapsed().as_secs() < 5);
    drop(second);

    // The witness's segment is newer than the backup, so its going shows that the others would have gone too.
    let names =
        || BTreeSet::from_iter(fs::read_dir(source.data().join("segments")).unwrap().map(|one| one.unwrap().path()));
    source.client().run([purge("first"), delete("last")]);
    let pinned = names();
    fill(&source, "witness", 0..500, 4000);
    eventually(false, || names().is_subset(&pinned));
    source.client().run([purge("witness")]);
    eventually(true, || names().is_subset(&pinned));

    socket.read_to_end(&mut reply).unwrap();
    let file = source.data().with_file_name("backup");
    fs::write(&file, &reply[reply.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4..]).unwrap();
    restore(&target, &file, &[]).output();
    assert!(take_all(&target, "first").into_iter().eq(0..COUNT));
    assert!(take_all(&target, "last").into_iter().eq(0..100));
    assert_eq!(target.client().ready("witness"), 0);
    eventually(0, segments);
}

/// Takes backups while `step` is repeated, and restores each to a new node.
pub fn while_repeating(source: &Broker, mut step: impl FnMut() + Send, check: impl Fn(&Broker)) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let stopped = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _stop = Stop(&stopped);
        scope.spawn(|| std::iter::from_fn(|| (!stopped.load(Relaxed)).then(&mut step)).count());
        for _ in 0..3 {
            let target = Broker::start();
            restore(&target, &back_up(source), &[]).output();
            check(&target);
        }
    });
}

/// Sends the messages of `a` to `b` and back, by rejecting them.
fn circulate(broker: &Broker) -> impl FnMut() + Send {
    let mut client = broker.client();
    client.run([qos(10), consume("a", "a"), consume("b", "b")]);
    move || client.receive(1).into_iter().for_each(|delivery| client.send(&reject(delivery.tag)))
}

fn take_circulated(broker: &Broker) -> Vec<usize> {
    // A declare lets the dead letters that were pending leave, which must not happen between the two reads.
    ["a", "b"].into_iter().for_each(|name| _ = broker.client().ready(name));
    [take_all(broker, "a"), take_all(broker, "b")].concat()
}

#[test]
fn no_move_or_transaction_is_in_a_backup_by_half() {
    let source = Broker::start();
    let mut client = source.client();
    client.run([queue("a").args(dead_letters_to("b", json!({}))), queue("debit")]);
    client.run((0..50).map(|filler| queue(format!("between-{filler}"))));
    client.run([queue("b").args(dead_letters_to("a", json!({}))), queue("credit"), tx_select()]);
    fill(&source, "a", 0..50, 1);
    let mut reject_one = circulate(&source);
    let step = || {
        (0..10).for_each(|_| reject_one());
        client.run([put("debit", "1"), put("credit", "1"), commit()]);
    };
    while_repeating(&source, step, |target| {
        let mut all = take_circulated(target);
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter(0..50));
        assert_eq!(target.client().ready("debit"), target.client().ready("credit"));
    });
}

#[test]
fn a_clusters_backup_has_every_nodes_queues_and_starts_a_new_cluster() {
    let mut cluster = Cluster::start(3);
    cluster[0].client().run([queue("a").args(dead_letters_to("b", json!({})))]);
    cluster[1].client().run([typed("quorum", "quorum"), typed("stream", "stream")]);
    let mut client = cluster[1].client();
    client.run([delayed_exchange("later", "topic"), queue("q").args(json!({"x-deduplication-window": 3_600_000}))]);
    client.run([confirm_select(), later("far", 3_600_000), once("seen")]);
    assert_eq!(client.confirms(2), [true; 2]);
    cluster[2].client().run([queue("b").args(dead_letters_to("a", json!({})))]);
    ["a", "quorum", "stream"].into_iter().for_each(|queue| fill(&cluster[0], queue, 0..50, 1));
    while_repeating(&cluster[0], circulate(&cluster[1]), |target| {
        let all = BTreeSet::from_iter(take_circulated(target));
        assert_eq!(all, BTreeSet::from_iter(0..50));
        assert!(take_all(target, "quorum").into_iter().eq(0..50));
        let counts = target.script("list_queues -s name messages deduplication_ids");
        assert!(counts.contains("amq.delayed.later\t1\t") && counts.contains("\nq\t1\t1\n"), "{counts}");
        assert!(numbers(&read_stream(target, "stream")).into_iter().eq(0..50));
    });
    let file = cluster[0].data().with_file_name("backup");
    restore(&cluster[1], &file, &[]).assert_fails(70, "has had messages in this cluster");

    cluster[2].kill();
    let mut new = Cluster::start(1);
    std::thread::scope(|scope| {
        scope.spawn(|| cluster[0].try_ctl(&["backup", "other"]).assert_fails(69, "is down, or has no leader"));
        restore(&new[0], &file, &[]).output();
        new = std::mem::replace(&mut new, Cluster::empty()).grown(1, "");
        assert!(take_all(&new[1], "quorum").into_iter().eq(0..50));
    });
}
