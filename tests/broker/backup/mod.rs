//! Messages leaving one node for another: in a backup, or by a migration.

mod in_transit;
mod in_use;
mod into_cluster;
mod limits;
mod links;
mod migrate;
mod restore;
mod shared_bodies;
mod stopped;
mod traffic;

use std::path::{Path, PathBuf};

use crate::deduplication::once;
use crate::delays::{delayed_exchange, later};
use crate::support::*;

/// Returns the file, which is beside the data directory.
#[track_caller]
fn back_up(broker: &Broker) -> PathBuf {
    let file = broker.data().with_file_name("backup");
    broker.ctl(&["backup", file.to_str().unwrap()]);
    file
}

fn restore(broker: &Broker, file: &Path, options: &[&str]) -> Ended {
    broker.try_ctl(&[&["restore", "-s", file.to_str().unwrap()], options].concat())
}

fn typed(name: &str, kind: &str) -> Request {
    queue(name).args(json!({"x-queue-type": kind}))
}

/// Publishes messages of `size` bytes that start with these numbers, and waits for their confirms.
fn fill(broker: &Broker, queue: &str, numbers: std::ops::Range<usize>, size: usize) {
    let (mut client, count) = (broker.client(), numbers.len());
    client.run([confirm_select()].into_iter().chain(numbers.map(|number| put(queue, format!("{number:<size$}")))));
    assert!(client.confirms(count).into_iter().all(|acked| acked));
}

fn numbers(deliveries: &[Delivery]) -> Vec<usize> {
    deliveries.iter().map(|delivery| delivery.text().trim().parse().unwrap()).collect()
}

/// Empties the queue.
fn take_all(broker: &Broker, queue: &str) -> Vec<usize> {
    let mut client = broker.client();
    let count = client.ready(queue);
    client.run([consume(queue, "all").with(NoAck)]);
    numbers(&client.receive(count as usize))
}

fn read_stream(broker: &Broker, name: &str) -> Vec<Delivery> {
    let mut client = broker.client();
    let count = client.ready(name);
    client.run([qos(60_000), consume(name, "all").args(json!({"x-stream-offset": "first"}))]);
    client.receive(count as usize)
}
