//! A large body that several queues have stands once in a backup, and is shared again by a restore.

use super::*;
use crate::disk::fanout::size_of_files;

const SIZE: usize = 1 << 20;
const QUEUES: usize = 20;

fn body(number: usize) -> String {
    format!("{number}{}", " ".repeat(SIZE - 1))
}

/// Gives each queue a large, a small and another large message, with these three numbers.
fn fan_out(broker: &Broker, prefix: &str, first: usize) {
    let mut client = broker.client();
    client.run([exchange(prefix, "fanout")]);
    for name in (0..QUEUES).map(|nth| format!("{prefix}{nth}")) {
        client.run([queue(&name), bind(&name, prefix, "")]);
    }
    let bodies = [body(first), (first + 1).to_string(), body(first + 2)];
    client.run([confirm_select()].into_iter().chain(bodies.map(|body| publish(prefix, "", body))));
    assert_eq!(client.confirms(3), [true; 3]);
}

fn assert_restored(file: &Path, prefixes: [(&str, usize); 2]) {
    let size = file.metadata().unwrap().len();
    assert!(size < 5 * SIZE as u64, "{size} bytes");
    let mut target = Broker::start();
    restore(&target, file, &[]).output();
    target.restart();
    let size = size_of_files(&target.data().join("segments"));
    assert!(size < 9 * SIZE as u64, "{size} bytes");
    for (prefix, first) in prefixes {
        for nth in 0..QUEUES {
            let messages = target.client().fetch_all(&format!("{prefix}{nth}"));
            let bodies = Vec::from_iter(messages.iter().map(|message| message.text().to_string()));
            assert!(bodies == [body(first), (first + 1).to_string(), body(first + 2)], "{prefix}{nth}");
        }
    }
}

#[test]
fn a_body_stands_once_whether_it_is_in_memory_or_on_disk() {
    let mut source = Broker::start();
    fan_out(&source, "stored", 0);
    source.restart();
    fan_out(&source, "fresh", 3);
    assert_restored(&back_up(&source), [("stored", 0), ("fresh", 3)]);
}

#[test]
fn each_node_of_a_cluster_numbers_its_bodies_apart() {
    let cluster = Cluster::start(2);
    fan_out(&cluster[0], "here", 0);
    fan_out(&cluster[1], "there", 3);
    assert_restored(&back_up(&cluster[0]), [("here", 0), ("there", 3)]);
}
