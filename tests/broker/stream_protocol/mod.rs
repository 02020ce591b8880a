//! RabbitMQ's stream protocol.

pub mod client;
mod connections;
mod failures;
mod groups;
mod management;
mod other_protocols;
mod publishing;
mod reading;

use std::io::Write;

use crate::support::*;
use client::{Start::*, *};

pub const STREAM: &str = "stream.listen = '127.0.0.1:0'\n";

fn start() -> Broker {
    Broker::with_config(STREAM)
}

pub fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

/// Reads that many messages over AMQP 0-9-1.
fn over_amqp(broker: &Broker, stream: &str, arguments: Value, count: usize) -> Vec<Delivery> {
    let mut client = broker.client();
    client.run([qos(1000), consume(stream, "c").args(arguments)]);
    client.receive(count)
}
