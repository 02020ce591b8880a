//! AMQP 1.0 messages through the broker's features, and between protocols.

mod features;
mod fidelity;
mod peer;
mod protocols;

use leveret::message::amqp10::{Properties, Value as V, Writer, section};

use crate::support::*;
use peer::{ACCEPTED, Peer, REJECTED, RELEASED, Received};

/// A durable message's sections, which follow its header.
fn durable(sections: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
    let mut out = Vec::new();
    sections(Writer::new(&mut out).composite(section::HEADER, |header| _ = header.put(true)));
    out
}

/// Its fields that start with `x-` are annotations, and the others are application properties.
fn message(properties: Properties<'_>, fields: &[(&str, V<'_>)], body: &str) -> Vec<u8> {
    let (annotations, others): (Vec<_>, Vec<_>) = fields.iter().copied().partition(|(key, _)| key.starts_with("x-"));
    durable(|out| {
        out.described(section::MESSAGE_ANNOTATIONS);
        out.map(|map| annotations.iter().for_each(|&(key, value)| _ = map.symbol(key).put(value)));
        properties.write(out);
        out.described(section::APPLICATION_PROPERTIES);
        out.map(|map| others.iter().for_each(|&(key, value)| _ = map.string(key).put(value)));
        out.described(section::DATA).binary(body.as_bytes());
    })
}

fn with_fields(fields: &[(&str, V<'_>)], body: &str) -> Vec<u8> {
    message(Properties::default(), fields, body)
}

/// Sends the messages on a connection of their own, and each must be accepted.
#[track_caller]
fn send(broker: &Broker, address: &str, messages: &[Vec<u8>]) {
    let mut peer = Peer::sender(broker, address);
    messages.iter().for_each(|message| assert_eq!(peer.send(message), ACCEPTED));
}

/// Receives a queue's next message, and settles it.
#[track_caller]
fn take(broker: &Broker, queue: &str, outcome: u64) -> Received {
    Peer::receiver(broker, queue).take(outcome)
}

fn decoded(encoded: &[u8]) -> V<'_> {
    V::decode(encoded).unwrap().0
}
