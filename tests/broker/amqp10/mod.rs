//! AMQP 1.0, through the client library fe2o3-amqp and through frames that are made by hand.

mod bad_input;
pub mod client;
mod cluster;
mod credit;
mod filters;
mod logins;
pub mod management;
mod messages;
mod operating;
mod outcomes;
pub mod raw;
mod termini;

use crate::support::*;

/// A queue of this type. In a cluster it is led by the node that it is declared on.
pub fn typed(name: &str, kind: &str, mut arguments: Value) -> Request {
    arguments["x-queue-type"] = json!(kind);
    arguments["x-queue-leader-locator"] = json!("client-local");
    queue(name).args(arguments)
}
