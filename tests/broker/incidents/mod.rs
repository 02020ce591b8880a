//! What an operator has after an incident: the event log, the history, the doctor's findings, and rewind.

mod doctor;
mod event_exchange;
mod events;
mod history;
mod rewind;

use crate::support::*;

fn quorum(name: &str, mut arguments: Value) -> Request {
    arguments["x-queue-type"] = "quorum".into();
    queue(name).args(arguments)
}

/// Each as `KIND NAME`, with `xN` if it has affected messages.
fn events(http: &Http, query: &str) -> Vec<String> {
    let line = |event: &Value| {
        let count = event["messages"].as_u64().filter(|&count| count > 0).map(|count| format!(" x{count}"));
        format!(
            "{} {}{}",
            event["kind"].as_str().unwrap(),
            event["name"].as_str().unwrap_or_default(),
            count.unwrap_or_default()
        )
    };
    http.get(&format!("events?{query}"))["events"].as_array().unwrap().iter().map(line).collect()
}

fn last_event(broker: &Broker, query: &str) -> Value {
    broker.http().get(&format!("events?limit=1&{query}"))["events"][0].clone()
}

fn run_and_close(mut client: Client, requests: impl IntoIterator<Item = Request>) {
    client.run(requests);
    client.channel = 0;
    client.run([connection_close()]);
}
