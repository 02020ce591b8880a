//! `POST /api/queues/VHOST/QUEUE/get`.

use std::sync::Arc;

use axum::extract::Path;
use axum::response::Response;
use serde::Deserialize;
use serde_json::Value;

use super::shown::{self, Encoding, MAX_REPLY, ReplyPermit};
use super::{PATIENCE, PROTOCOL};
use crate::admin::body::maybe_quoted;
use crate::admin::{Body, Caller, Error, State, change};
use crate::broker::{Batch, Got, InFlight, Position, Queue, Settlement};
use crate::client::Session;
use crate::message::{Entry, Message};
use crate::metrics::{Stat, Tally};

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
    let session = caller.session(&api.connections, &vhost)?;
    let queue = session.readable_queue(&queue)?;
    let permit = ReplyPermit::take().await?;
    // This runs to its end even if the client leaves, so no message stays without a settlement.
    let (json, _) = change::durably(&api, async move { Getter::new(session, queue).run(&request).await }).await?;
    Ok(permit.reply(json))
}

struct Getter {
    session: Session,
    queue: Arc<Queue>,
    held: Vec<InFlight>,
    tally: Tally,
}

impl Getter {
    fn new(session: Session, queue: Arc<Queue>) -> Self {
        Self { session, queue, held: Vec::new(), tally: Tally::default() }
    }

    /// All are held until the last has come, or one that is requeued would come again.
    async fn run(mut self, request: &Request) -> Result<(Vec<u8>, Position), Error> {
        let json = self.take(request).await;
        let settlement = match request.ackmode {
            AckMode::AckRequeueFalse if json.is_ok() => Settlement::Ack,
            AckMode::RejectRequeueFalse if json.is_ok() => Settlement::Reject,
            AckMode::RejectRequeueTrue => Settlement::Requeue,
            _ => Settlement::Return,
        };
        self.tally.add(Stat::Ack, if settlement == Settlement::Ack { self.held.len() as u64 } else { 0 });
        self.session.record(PROTOCOL, &mut self.tally);
        let mut batch = Batch::default();
        self.held.into_iter().for_each(|held| batch.settle(held, settlement));
        let position = batch.flush().position;
        Ok((json?, position))
    }

    async fn take(&mut self, request: &Request) -> Result<Vec<u8>, Error> {
        let mut json = Vec::from(b"[");
        while (self.held.len() as u64) < request.count && json.len() < MAX_REPLY {
            tokio::task::consume_budget().await;
            let Some(got) = self.next().await? else { break };
            for entry in got.delivery.entries.iter() {
                if self.session.vhost.is_tracing() {
                    self.session.trace_delivery(0, &self.queue, &entry.message(), got.delivery.redelivered);
                }
                json.extend((json.len() > 1).then_some(b','));
                serde_json::to_writer(&mut json, &describe(&got, &entry, request)).map_err(Error::internal)?;
            }
        }
        json.push(b']');
        Ok(json)
    }

    async fn next(&mut self) -> Result<Option<Got>, Error> {
        let late = |_| Error::unavailable("the queue has not answered in time");
        let got = tokio::time::timeout(PATIENCE, self.queue.get(false)).await.map_err(late)??;
        match &got {
            None => self.tally.add(Stat::GetEmpty, 1),
            Some(Got { delivery, .. }) => {
                self.tally.delivered(Stat::Get, delivery.count(), delivery.redelivered);
                self.held.extend(delivery.in_flight(&self.queue, None, false));
            }
        }
        Ok(got)
    }
}

fn describe(Got { delivery, left }: &Got, entry: &Entry<'_>, request: &Request) -> Value {
    let (message, annotated) = (entry.message(), delivery.annotated(entry));
    let message = Message { properties: annotated.as_deref().unwrap_or(message.properties), ..message };
    let mut described = shown::describe(&message, delivery.redelivered, request.encoding, request.truncate);
    described["message_count"] = (*left).into();
    described
}
