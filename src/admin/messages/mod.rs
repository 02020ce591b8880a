//! What an operator does with messages by hand.

mod browse;
mod explain;
mod get;
mod holders;
mod properties;
mod publish;
mod shown;

use std::time::Duration;

use super::{Routes, Who};

/// Under this the node's totals count what is done here.
const PROTOCOL: &str = "HTTP";
/// How long a request waits for a disk that is behind.
const TIMEOUT: Duration = Duration::from_secs(30);

pub fn routes() -> Routes {
    Routes::new()
        .post("/api/exchanges/{vhost}/{exchange}/publish", Who::Management, publish::publish)
        .post("/api/exchanges/{vhost}/{exchange}/explain", Who::Management, explain::explain)
        .post("/api/queues/{vhost}/{queue}/get", Who::Management, get::get)
        .post("/api/queues/{vhost}/{queue}/peek", Who::Management, browse::peek)
        .post("/api/queues/{vhost}/{queue}/peek-unacked", Who::Management, holders::peek)
        .post("/api/queues/{vhost}/{queue}/holders", Who::Management, holders::list)
        .post("/api/queues/{vhost}/{queue}/peek-kept", Who::Management, browse::peek_kept)
        .post("/api/queues/{vhost}/{queue}/rewind", Who::Management, browse::rewind)
        .post("/api/queues/{vhost}/{queue}/redrive", Who::Management, browse::redrive)
        .post("/api/queues/{vhost}/{queue}/delete-messages", Who::Management, browse::delete)
}
