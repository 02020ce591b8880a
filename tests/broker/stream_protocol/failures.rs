//! Every confirmed message is accounted for, through crashes, failovers, a failing disk and a backup.

use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

use super::*;

const FRAME: u64 = 50;

fn advertised(broker: &Broker) -> Option<String> {
    broker.listener("stream").map(|address| format!("localhost:{}", address.port()))
}

fn numbered(first: u64) -> Vec<Vec<u8>> {
    (first..first + FRAME).map(|id| entry(&format!("{id:0100}"))).collect()
}

/// Sends 40 frames on from what the stream has, and returns the highest id once a few are confirmed.
fn publish_partly(broker: &Broker, confirmed: u64) -> (StreamClient, u64) {
    let mut writer = StreamClient::writer(broker, "w", "s");
    eventually(true, || writer.sequence("w", "s").is_ok());
    assert!(writer.sequence("w", "s").unwrap() >= confirmed);
    // What it has beyond that is sent again.
    for frame in 0..40 {
        let first = confirmed + 1 + frame * FRAME;
        writer.publish(0, first, &numbered(first));
        if frame == 10 {
            writer.until(|writer| !writer.answers.is_empty());
        }
    }
    assert!(writer.answers.values().all(|&code| code == OK));
    let highest = *writer.answers.last_key_value().unwrap().0;
    (writer, highest)
}

#[track_caller]
fn assert_has_each_once(broker: &Broker, highest: u64) {
    let read = StreamClient::reader(broker, "s", First).read(highest as usize);
    assert!((0..).zip(read).all(|(offset, message)| message == format!("{offset}:{:0100}", offset + 1)));
}

#[test]
fn no_confirmed_message_is_lost_or_repeated_by_crashes() {
    let (mut broker, mut confirmed) = (start(), 0);
    for _ in 0..5 {
        let _writer;
        (_writer, confirmed) = publish_partly(&broker, confirmed);
        broker.crash();
    }
    assert_has_each_once(&broker, confirmed);
}

#[test]
fn no_confirmed_message_is_lost_or_repeated_by_failovers() {
    let (mut cluster, mut confirmed) = (Cluster::empty().grown(3, STREAM), 0);
    let addresses = |cluster: &Cluster| [0, 1, 2].map(|node| advertised(&cluster[node]));
    StreamClient::writer(&cluster[0], "", "s");
    for round in 0..3 {
        let (mut client, mut found) = (StreamClient::connect(&cluster[round]), None);
        eventually(2, || {
            let Metadata { leader, replicas, .. } = client.metadata("s");
            found = leader;
            replicas.len()
        });
        let leader = addresses(&cluster).iter().position(|address| *address == found).unwrap();
        let mut writer;
        (writer, confirmed) = publish_partly(&cluster[(leader + round) % 3], confirmed);
        writer.store_offset("r", "s", confirmed);
        assert_eq!(writer.offset("r", "s"), Ok(confirmed));
        let next = confirmed + 1 + 40 * FRAME;
        (confirmed + 1..next).step_by(FRAME as usize).for_each(|first| writer.publish(0, first, &numbered(first)));
        cluster[leader].kill();
        let mut survivor = StreamClient::connect(&cluster[(leader + 1) % 3]);
        eventually(Ok(confirmed), || survivor.offset("r", "s"));
        cluster.resume(leader);
    }
    (0..3).for_each(|node| assert_has_each_once(&cluster[node], confirmed));
}

#[test]
fn a_replica_serves_its_readers_without_the_leader_and_nothing_is_confirmed_without_a_majority() {
    let cluster = Cluster::empty().grown(3, STREAM);
    let mut writer = StreamClient::writer(&cluster[0], "", "s");
    writer.store(0, "a b");
    let mut reader = StreamClient::connect(&cluster[1]);
    assert_eq!(reader.subscribe(0, "s", (First, 0), &[]), OK);
    StreamClient::reader(&cluster[1], "s", First).expect_messages("0:a 1:b");
    cluster[0].freeze();
    cluster[2].freeze();
    reader.credit(0, 9);
    reader.expect_messages("0:a 1:b");
    cluster[1].freeze();
    cluster[0].thaw();

    writer.publish(0, 0, &[entry("c")]);
    eventually(UNAVAILABLE, || writer.metadata("s").code);
    assert!(!writer.answers.values().any(|&code| code == OK));
    cluster[1].thaw();
    cluster[2].thaw();
}

#[test]
fn a_node_without_a_copy_sends_readers_on() {
    let cluster = Cluster::empty().grown(2, STREAM);
    assert_eq!(StreamClient::connect(&cluster[0]).create("s", &[("initial-cluster-size", "1")]), OK);
    let mut client = StreamClient::writer(&cluster[1], "", "s");
    client.store(0, "a");
    assert_eq!(client.subscribe(0, "s", (First, 1), &[]), UNAVAILABLE);
    assert_eq!(client.metadata("s").leader, advertised(&cluster[0]));
}

#[test]
fn a_write_that_fails_is_not_confirmed_and_can_be_sent_again() {
    let mut broker = start();
    let mut writer = StreamClient::writer(&broker, "w", "s");
    writer.store(1, "a");
    let usual = getrlimit(Resource::Fsize);
    prlimit(Some(broker.pid()), Resource::Fsize, Rlimit { current: Some(100_000), ..usual }).unwrap();
    let large = "b".repeat(200_000);
    writer.publish(0, 2, &[entry(&large)]);
    writer.expect("lost s");
    assert_eq!(writer.answers.len(), 0);

    prlimit(Some(broker.pid()), Resource::Fsize, usual).unwrap();
    eventually(true, || broker.log().contains("the disk works again"));
    StreamClient::writer(&broker, "w", "s").store(2, &format!("{large} c"));
    broker.crash();
    assert!(StreamClient::reader(&broker, "s", First).read(3) == ["0:a", &format!("1:{large}"), "2:c"]);
}

#[test]
fn a_backup_has_the_chunks_the_offsets_and_the_sequences() {
    let source = start();
    let (mut writer, packed) = (StreamClient::writer(&source, "w", "s"), sub_entry(1, "a b", gzip));
    writer.store_offset("r", "s", 1);
    writer.publish(0, 5, std::slice::from_ref(&packed));
    writer.answered(1);
    writer.store(6, "c d");
    let file = source.data().with_file_name("backup");
    source.ctl(&["backup", file.to_str().unwrap()]);

    let (alone, cluster) = (start(), Cluster::empty().grown(3, STREAM));
    for target in [&alone, &cluster[1]] {
        target.ctl(&["restore", file.to_str().unwrap()]);
        let mut writer = StreamClient::writer(target, "w", "s");
        assert_eq!([writer.offset("r", "s"), writer.sequence("w", "s")], [Ok(1), Ok(7)]);
        writer.store(7, "again e");
        let mut reader = StreamClient::reader(target, "s", First);
        assert_eq!(reader.chunk().data, packed);
        reader.expect_messages("2:c 3:d 4:e");
    }
}
