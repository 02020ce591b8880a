//! `peek`, `redrive` and `delete-messages` under `/api/queues/VHOST/QUEUE`. A request works for about a second. If it
//! has not finished by then, its reply has a `cursor`, and the same request with that cursor carries on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::shown::{self, Encoding, MAX_REPLY, Turn};
use crate::admin::{Api, Caller, Error, Others, body, placement};
use crate::broker::{Filter, Found, Queue, Redrive, Redriven, Walk};
use crate::client::Session;
use crate::message::Millis;

const SHIFT: Duration = Duration::from_secs(1);
const PEEKED: u64 = 10;

/// What every one of these requests may have.
#[derive(Deserialize)]
struct Choice {
    limit: Option<u64>,
    #[serde(default)]
    headers: BTreeMap<String, Value>,
    #[serde(default)]
    contains: String,
    cursor: Option<String>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Peek {
    #[serde(default)]
    encoding: Encoding,
    truncate: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Move {
    to: Option<String>,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delete {
    #[serde(default)]
    dry_run: bool,
}

/// What a cursor holds.
#[derive(Serialize, Deserialize)]
struct Progress {
    walk: Walk,
    matched: u64,
    deleted: u64,
    redriven: Redriven,
}

/// A request that has come to the node which serves its queue.
pub struct Sifting<T> {
    options: T,
    session: Session,
    pass: Pass,
}

struct Pass {
    queue: Arc<Queue>,
    filter: Filter,
    limit: Option<u64>,
    progress: Progress,
    began: Instant,
    finished: bool,
}

/// The rejection may be the answer of the queue's node.
impl<T: DeserializeOwned + Send> FromRequest<Arc<Api>> for Sifting<T> {
    type Rejection = Response;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Self, Response> {
        let (mut parts, body) = request.into_parts();
        let (Path((vhost, name)), caller, others) =
            <(Path<(String, String)>, Caller, Others)>::from_request_parts(&mut parts, api).await?;
        let arrive = async {
            let session = caller.session(&api.connections, &vhost)?;
            let queue = session.readable_queue(&name)?;
            let json = body::read(Request::from_parts(parts, body), body::MAX_SIZE).await?;
            match queue.is_served_here() {
                true => Self::new(session, queue, &json).map(Ok),
                false => relay(api, &others, &queue, json).await.map(Err),
            }
        };
        arrive.await.map_err(IntoResponse::into_response)?
    }
}

async fn relay(api: &Api, others: &Others, queue: &Queue, json: Bytes) -> Result<Response, Error> {
    let out_of_reach = || Error::unavailable(format_args!("{} is down", queue.resource()));
    let node = placement::serving_node(api, queue).ok_or_else(out_of_reach)?;
    others.pass_to(&node, json).await.map_err(|error| if error.is_not_found() { out_of_reach() } else { error })
}

impl<T: DeserializeOwned> Sifting<T> {
    fn new(session: Session, queue: Arc<Queue>, json: &[u8]) -> Result<Self, Error> {
        let Choice { limit, headers, contains, cursor, others } =
            body::parse(if json.is_empty() { b"{}" } else { json }).map_err(Error::bad_request)?;
        let options = serde_path_to_error::deserialize(Value::Object(others)).map_err(Error::bad_request)?;
        let as_text = |(name, value)| match value {
            Value::String(text) => Ok((name, text)),
            Value::Number(_) | Value::Bool(_) => Ok((name, value.to_string())),
            _ => Err(Error::bad_request(format_args!("headers.{name}: expected text, a number or a boolean"))),
        };
        let headers = headers.into_iter().map(as_text).collect::<Result<_, _>>()?;
        let progress = match cursor {
            Some(text) => {
                (BASE64_URL_SAFE_NO_PAD.decode(text).ok().and_then(|bytes| postcard::from_bytes(&bytes).ok()))
                    .ok_or_else(|| Error::bad_request("cursor: no reply has given this one"))?
            }
            None => Progress { walk: queue.walk()?, matched: 0, deleted: 0, redriven: Redriven::default() },
        };
        let filter = Filter { headers, contains: contains.into() };
        Ok(Self {
            options,
            session,
            pass: Pass { queue, filter, limit, progress, began: Instant::now(), finished: false },
        })
    }
}

impl Pass {
    /// The next few messages that match. `None` when this request has done its share.
    async fn next(&mut self) -> Result<Option<Vec<Found>>, Error> {
        let Progress { walk, matched, .. } = &mut self.progress;
        let most = self.limit.unwrap_or(u64::MAX).saturating_sub(*matched);
        if most > 0 && self.began.elapsed() > SHIFT {
            return Ok(None);
        }
        let found = if most > 0 { self.queue.step(walk, &self.filter, most).await? } else { None };
        *matched += found.as_ref().map_or(0, Vec::len) as u64;
        self.finished = found.is_none();
        Ok(found)
    }

    fn report(&self) -> Result<Value, Error> {
        let Progress { walk, matched, .. } = &self.progress;
        let cursor = BASE64_URL_SAFE_NO_PAD.encode(postcard::to_stdvec(&self.progress).map_err(Error::internal)?);
        let cursor = (!self.finished).then_some(cursor);
        Ok(json!({"seen": walk.seen, "total": walk.total, "matched": matched, "cursor": cursor}))
    }
}

pub async fn peek(
    Sifting { options: Peek { encoding, truncate }, mut pass, .. }: Sifting<Peek>,
) -> Result<Response, Error> {
    let (turn, mut messages, mut size) = (Turn::take().await?, Vec::new(), 0);
    pass.limit.get_or_insert(PEEKED);
    // As JSON values they take several times their size.
    while size < MAX_REPLY / 16
        && let Some(found) = pass.next().await?
    {
        for Found { redelivered, returns, due, death, entries, .. } in found {
            let Some(entry) = entries.iter().next() else { continue };
            let mut message = shown::describe(&entry.message(), redelivered, encoding, truncate.unwrap_or(usize::MAX));
            message["delivery_count"] = returns.into();
            message["arrived_at"] = entry.stamp().time().to_rfc3339().into();
            message["due_at"] = due.map(Millis::to_rfc3339).into();
            message["dead_letter_reason"] = death.into();
            size += 256 + entry.span() + message["payload"].as_str().map_or(0, str::len);
            messages.push(message);
        }
    }
    let mut report = pass.report()?;
    report["messages"] = messages.into();
    Ok(turn.reply(serde_json::to_vec(&report).map_err(Error::internal)?))
}

pub async fn redrive(Sifting { options, session, mut pass }: Sifting<Move>) -> Result<Json<Value>, Error> {
    // This runs to its end even if the client leaves, so no message stays taken out.
    let work = tokio::spawn(async move {
        let (queue, so_far) = (pass.queue.clone(), std::mem::take(&mut pass.progress.redriven));
        let find_target = |name: &str| session.writable_queue(name);
        let mut redrive = Redrive::new(&session.broker, &find_target, &queue, options.to.as_deref(), options.dry_run)?;
        redrive.report = so_far;
        while let Some(found) = pass.next().await? {
            redrive.carry(found).await?;
        }
        queue.stored().await?;
        pass.progress.redriven = redrive.report;
        let (mut report, Redriven { moved, left }) = (pass.report()?, &pass.progress.redriven);
        (report["moved"], report["left"]) = (json!(moved), json!(left));
        Ok(Json(report))
    });
    work.await.map_err(Error::internal)?
}

pub async fn delete(Sifting { options, mut pass, .. }: Sifting<Delete>) -> Result<Json<Value>, Error> {
    // A stream is refused although nothing matches.
    pass.queue.delete(&[])?;
    while let Some(found) = pass.next().await? {
        let count = if options.dry_run { found.len() as u64 } else { pass.queue.delete(&found)? };
        pass.progress.deleted = pass.progress.deleted.saturating_add(count);
    }
    pass.queue.stored().await?;
    let mut report = pass.report()?;
    report["deleted"] = pass.progress.deleted.into();
    Ok(Json(report))
}
