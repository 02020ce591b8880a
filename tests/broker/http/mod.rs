//! The HTTP API, over TCP.

mod conditions;
mod listeners;
mod lists;
mod login;
mod messages;
mod node;
mod remote;
mod tags;
mod tools;
mod topology;

use crate::support::*;

/// One field of every object in a list, with spaces between them.
fn column(list: &Value, field: &str) -> String {
    let cells = list.as_array().unwrap().iter().map(|row| &row[field]);
    Vec::from_iter(cells.map(|cell| cell.as_str().map_or_else(|| cell.to_string(), Into::into))).join(" ")
}

/// Sends each row's request and body in turn, and checks the status and part of the reply.
#[track_caller]
fn assert_answers(http: &Http, rows: &[(&str, Value, u16, &str)]) {
    for (request, body, status, part) in rows {
        let reply = http.send(request, &body.to_string());
        assert!(reply.status == *status && reply.text.contains(part), "{request} {body}: {reply:?}");
    }
}
