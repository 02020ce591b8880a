//! Several real processes as one broker.

mod alarms;
mod boot;
mod bulk;
mod catching_up;
mod clock;
mod control;
mod faults;
mod features;
mod filters;
mod force;
mod forming;
mod in_transit;
mod limits;
mod remote;
mod replicated;
mod sole_replica;
mod stale;
mod traffic;
mod transactions;
mod versions;

use crate::support::*;

/// A queue that is led by the node that it is declared on.
fn replicated(name: &str, kind: &str, mut arguments: Value) -> Request {
    arguments["x-queue-type"] = json!(kind);
    arguments["x-queue-leader-locator"] = json!("client-local");
    queue(name).args(arguments)
}

fn quorum(name: &str) -> Request {
    replicated(name, "quorum", json!({}))
}

/// Publishes on a connection of its own, and tells which were acked.
#[track_caller]
fn verdicts(node: &Broker, messages: impl IntoIterator<Item = Request>) -> Vec<bool> {
    let mut client = node.client();
    client.run([confirm_select()]);
    let count = messages.into_iter().map(|message| client.send(&message)).count();
    client.confirms(count)
}

/// Publishes each word of `bodies`, and returns once all are confirmed.
#[track_caller]
fn store(node: &Broker, queue: &str, bodies: &str) {
    assert!(!verdicts(node, bodies.split_whitespace().map(|body| put(queue, body))).contains(&false));
}

/// Empties the queue. After a change of leader any message may be marked as redelivered, so that is not shown.
#[track_caller]
fn contents(node: &Broker, queue: &str) -> String {
    node.client().drain(queue).replace('*', "")
}

#[track_caller]
fn await_log(node: &Broker, text: &str) {
    eventually(true, || node.log().contains(text));
}
