//! `POST /api/queues/VHOST/QUEUE/get`.

use std::sync::Arc;

use axum::extract::Path;
use axum::response::Response;
use serde::Deserialize;
use serde_json::Value;

use super::shown::{self, Encoding, MAX_REPLY, ReplyPermit};
use super::{PROTOCOL, TIMEOUT};
use crate::admin::body::maybe_quoted;
use crate::admin::{Body, Caller, Error, State, change};
use crate::broker::{Got, Position, Queue, Settlement};
use crate::client::OneOff;
use crate::message::{Converted, Entry};

#[derive(Deserialize)]
pub struct Request {
    #[serde(deserialize_with = "maybe_quoted")]
    count: u64,
    ackmode: AckMode,
    encoding: Encoding,
    #[serde(default = "whole", deserialize_with = "maybe_quoted")]
    truncate: usize,
}

fn whole() -> usize {
    usize::MAX
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum AckMode {
    AckRequeueTrue,
    AckRequeueFalse,
    RejectRequeueTrue,
    RejectRequeueFalse,
}

pub async fn get(
    api: State,
    caller: Caller,
    Path((vhost, queue)): Path<(String, String)>,
    Body(request): Body<Request>,
) -> Result<Response, Error> {
    let session = caller.session(&api.connections, &vhost).await?;
    let queue = session.ask_readable_queue(&queue).await?;
    let permit = ReplyPermit::take().await?;
    // This runs to its end even if the client leaves, so no message stays without a settlement.
    let getting = async move { get_and_settle(OneOff::new(session, PROTOCOL), &queue, &request).await };
    Ok(permit.reply(change::durably(&api, getting).await?.0))
}

/// All stay unacked until the last has come, or one that is requeued would come again.
async fn get_and_settle(
    mut client: OneOff,
    queue: &Arc<Queue>,
    request: &Request,
) -> Result<(Vec<u8>, Position), Error> {
    let json = get_all(&mut client, queue, request).await;
    let position = client.settle(match request.ackmode {
        AckMode::AckRequeueFalse if json.is_ok() => Settlement::Ack,
        AckMode::RejectRequeueFalse if json.is_ok() => Settlement::Reject,
        AckMode::RejectRequeueTrue if json.is_ok() => Settlement::Requeue,
        // A look is no attempt to process the message, and neither is a get that has failed.
        _ => Settlement::Unseen,
    });
    Ok((json?, position))
}

async fn get_all(client: &mut OneOff, queue: &Arc<Queue>, request: &Request) -> Result<Vec<u8>, Error> {
    let (mut json, mut count) = (Vec::from(b"["), 0);
    while count < request.count && json.len() < MAX_REPLY {
        tokio::task::consume_budget().await;
        let late = |_| Error::unavailable("the queue has not answered in time");
        let Some(got) = tokio::time::timeout(TIMEOUT, client.get(queue)).await.map_err(late)?? else { break };
        for entry in got.delivery.entries.iter() {
            json.extend((count > 0).then_some(b','));
            serde_json::to_writer(&mut json, &describe(&got, &entry, request)).map_err(Error::internal)?;
            count += 1;
        }
    }
    json.push(b']');
    Ok(json)
}

fn describe(Got { delivery, left }: &Got, entry: &Entry<'_>, request: &Request) -> Value {
    let converted = &mut Converted::default();
    let message = delivery.to_amqp091(entry, converted);
    let mut described = shown::describe(&message, delivery.redelivered, request.encoding, request.truncate);
    described["message_count"] = (*left).into();
    described
}
