//! `/api/queues`.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use serde_json::{Value, json};

use super::{Error, State, fields, listing};
use crate::broker::Queue;

pub async fn list(api: State, Path(vhost): Path<String>) -> Result<Response, Error> {
    let vhost = api.broker.vhost(&vhost)?;
    listing(move || {
        let mut queues = vhost.queues();
        queues.sort_unstable_by(|a, b| a.spec.name.cmp(&b.spec.name));
        queues.iter().map(|queue| describe(queue, &api.node.name)).collect()
    })
    .await
}

pub async fn purge(api: State, Path((vhost, queue)): Path<(String, String)>) -> Result<StatusCode, Error> {
    let (_, position) = api.broker.vhost(&vhost)?.queue(&queue)?.purge()?;
    api.broker.synced(position).await.map_err(Error::internal)?;
    Ok(StatusCode::NO_CONTENT)
}

fn describe(queue: &Queue, node: &str) -> Value {
    let (spec, counts) = (&queue.spec, queue.counts());
    // RabbitMQ shows the type among the arguments even if the declaration left it out.
    let mut arguments = fields::to_json(&spec.arguments);
    arguments["x-queue-type"] = queue.kind.name().into();
    json!({
        "name": spec.name,
        "vhost": queue.vhost,
        "node": node,
        "type": queue.kind.name(),
        "state": "running",
        "durable": spec.durable,
        "auto_delete": spec.auto_delete,
        "exclusive": spec.owner.is_some(),
        "arguments": arguments,
        "consumers": counts.consumers,
        "messages": counts.ready + counts.unacked,
        "messages_ready": counts.ready,
        "messages_unacknowledged": counts.unacked,
        "memory": counts.memory,
    })
}
