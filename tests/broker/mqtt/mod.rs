//! MQTT, through a client that can send anything, and through Mosquitto's.

mod bad_input;
pub mod client;
mod cluster;
mod crossings;
mod messages;
mod mosquitto;
mod operating;
mod repeats;
mod retained;
mod sessions;
mod unsent;
mod websocket;

use crate::support::*;
use client::*;

const LISTEN: &str = "mqtt.listen = '127.0.0.1:0'\n";

fn start(config: &str) -> Broker {
    Broker::with_config(&format!("{LISTEN}{config}"))
}

/// The names of the queues, in order, with a space between them.
fn queues(broker: &Broker) -> String {
    let listed = broker.api("GET queues", Value::Null).1;
    let mut names: Vec<_> = listed.as_array().unwrap().iter().map(|queue| queue["name"].as_str().unwrap()).collect();
    names.sort_unstable();
    names.join(" ")
}

fn await_connections(broker: &Broker, count: usize) {
    eventually(count, || broker.api("GET connections", Value::Null).1.as_array().unwrap().len());
}
