//! Federation between leverets.

mod exchanges;
mod failures;
mod operating;
mod queues;

use std::collections::BTreeSet;

use crate::support::*;

/// It keeps its address when it starts again.
struct Site {
    broker: Broker,
    port: Port,
}

impl std::ops::Deref for Site {
    type Target = Broker;

    fn deref(&self) -> &Broker {
        &self.broker
    }
}

impl Site {
    fn start(name: &str) -> Self {
        let port = Port::claim();
        let broker =
            Broker::wrapped(&format!("cluster_name = '{name}'"), &Self::wrapper(&port).each_ref().map(String::as_str));
        Self { broker, port }
    }

    /// Puts the port in place of the free one that AMQP is given.
    fn wrapper(port: &Port) -> [String; 4] {
        let script = r#"program=$1 config=$3; shift 5; exec "$program" --config "$config" --amqp-listen "$0" "$@""#;
        ["sh".into(), "-c".into(), script.into(), port.address().to_string()]
    }

    fn resume(&mut self) {
        self.broker.resume_wrapped(&Self::wrapper(&self.port).each_ref().map(String::as_str));
    }

    fn crash(&mut self) {
        self.broker.kill();
        self.resume();
    }

    fn uri(&self) -> String {
        format!("amqp://guest:guest@{}", self.port.address())
    }
}

#[track_caller]
fn set_upstream(broker: &Broker, name: &str, uri: String, mut settings: Value) {
    (settings["uri"], settings["reconnect-delay"]) = (uri.into(), 0.into());
    broker.ctl(&["set_parameter", "federation-upstream", name, &settings.to_string()]);
}

/// From every upstream.
#[track_caller]
fn federate(broker: &Broker, pattern: &str) {
    broker.ctl(&["set_policy", "federated", pattern, r#"{"federation-upstream-set": "all"}"#]);
}

fn links(broker: &Broker) -> Vec<Value> {
    serde_json::from_value(broker.api("GET federation-links", Value::Null).1).unwrap()
}

#[track_caller]
fn await_running(broker: &Broker, count: usize) {
    eventually(Ok(count), || {
        let links = links(broker);
        if links.iter().all(|link| link["status"] == "running") { Ok(links.len()) } else { Err(links) }
    });
}

/// The keys with which links are bound to that exchange, in order.
fn bound_keys(broker: &Broker, exchange: &str) -> String {
    let bindings = broker.api(&format!("GET exchanges/%2F/{exchange}/bindings/source"), Value::Null).1;
    let of_links =
        bindings.as_array().into_iter().flatten().filter(|binding| binding["destination_type"] == "exchange");
    let mut keys = Vec::from_iter(of_links.map(|binding| binding["routing_key"].as_str().unwrap()));
    keys.sort_unstable();
    keys.join(" ")
}

/// Publishes on a connection of its own, and waits for the confirms.
#[track_caller]
fn store(broker: &Broker, messages: impl IntoIterator<Item = Request>) {
    let mut client = broker.client();
    client.run([confirm_select()]);
    let count = messages.into_iter().map(|message| client.send(&message)).count();
    assert!(!client.confirms(count).contains(&false));
}

/// The topic exchange `x`, and the queue `q` with that key.
fn subscriber(broker: &Broker, key: &str) -> Client {
    let mut client = broker.client();
    client.run([exchange("x", "topic"), queue("q"), bind("q", "x", key)]);
    client
}
