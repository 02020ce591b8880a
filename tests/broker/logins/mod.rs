//! The chain of login back ends, tried with the HTTP one.

mod api;
mod chain;
pub mod service;
mod throttle;
mod waiting;

use crate::support::*;
use service::{PASSWORD, Service};

const LISTEN: &str = "mqtt.listen = '127.0.0.1:0'\nstomp.listen = '127.0.0.1:0'\n";
const REFUSED: &str = "connection 403 ACCESS_REFUSED - Login was refused";

/// A broker that asks the service first, and then its own users.
fn start(config: &str) -> (Service, Broker) {
    let service = Service::start();
    let broker = Broker::with_config(&format!("{LISTEN}{config}\n{}", service.config("'http', 'internal'")));
    (service, broker)
}

fn add_user(broker: &Broker, name: &str, password: &str, tags: &str, vhost: &str) {
    broker.api(&format!("PUT vhosts/{vhost}"), json!({}));
    assert_eq!(broker.api(&format!("PUT users/{name}"), json!({"password": password, "tags": tags})).0, 201);
    let all = json!({"configure": ".*", "write": ".*", "read": ".*"});
    assert_eq!(broker.api(&format!("PUT permissions/{vhost}/{name}"), all).0, 201);
}
