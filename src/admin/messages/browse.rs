//! `peek`, `redrive` and `delete-messages` under `/api/queues/VHOST/QUEUE`. A request works for about a second. If it
//! has not finished by then, its reply has a `cursor`, and the same request with that cursor carries on.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::shown::{self, Encoding, MAX_REPLY, ReplyPermit};
use crate::admin::{Api, Caller, Error, Others, body, placement};
use crate::broker::{Filter, Found, Queue};
use crate::client::Session;
use crate::message::Millis;
use crate::ops::browse::Browser;

const DEFAULT_PEEK_LIMIT: u64 = 10;

/// What every one of these requests may have.
#[derive(Deserialize)]
struct Selection {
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

/// A request that has come to the node which serves its queue.
pub struct Browsing<T> {
    options: T,
    session: Session,
    browser: Browser,
}

/// The rejection may be the answer of the queue's node.
impl<T: DeserializeOwned + Send> FromRequest<Arc<Api>> for Browsing<T> {
    type Rejection = Response;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Self, Response> {
        let (mut parts, body) = request.into_parts();
        let (Path((vhost, name)), caller, others) =
            <(Path<(String, String)>, Caller, Others)>::from_request_parts(&mut parts, api).await?;
        let arrive = async {
            let session = caller.session(&api.connections, &vhost).await?;
            let queue = session.ask_readable_queue(&name).await?;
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
    others.forward_to(&node, json).await.map_err(|error| if error.is_not_found() { out_of_reach() } else { error })
}

impl<T: DeserializeOwned> Browsing<T> {
    fn new(session: Session, queue: Arc<Queue>, json: &[u8]) -> Result<Self, Error> {
        let Selection { limit, headers, contains, cursor, others } =
            body::parse(if json.is_empty() { b"{}" } else { json }).map_err(Error::bad_request)?;
        let options = serde_path_to_error::deserialize(Value::Object(others)).map_err(Error::bad_request)?;
        let as_text = |(name, value)| match value {
            Value::String(text) => Ok((name, text)),
            Value::Number(_) | Value::Bool(_) => Ok((name, value.to_string())),
            _ => Err(Error::bad_request(format_args!("headers.{name}: expected text, a number or a boolean"))),
        };
        let headers = headers.into_iter().map(as_text).collect::<Result<_, _>>()?;
        let filter = Filter { headers, contains: contains.into() };
        Ok(Self { options, session, browser: Browser::new(queue, filter, limit, cursor.as_deref())? })
    }
}

pub async fn peek(
    Browsing { options: Peek { encoding, truncate }, mut browser, .. }: Browsing<Peek>,
) -> Result<Response, Error> {
    let (permit, mut messages, mut size) = (ReplyPermit::take().await?, Vec::new(), 0);
    browser.limit.get_or_insert(DEFAULT_PEEK_LIMIT);
    // As JSON values they take several times their size.
    while size < MAX_REPLY / 16
        && let Some(found) = browser.next_matches().await?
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
    let mut report = browser.report()?;
    report["messages"] = messages.into();
    Ok(permit.reply(serde_json::to_vec(&report).map_err(Error::internal)?))
}

pub async fn redrive(Browsing { options, session, browser }: Browsing<Move>) -> Result<Json<Value>, Error> {
    // On a task of its own, so that it runs to its end even if the client leaves.
    let work = tokio::spawn(browser.redrive(session, options.to, options.dry_run));
    Ok(Json(work.await.map_err(Error::internal)??))
}

pub async fn delete(Browsing { options, browser, .. }: Browsing<Delete>) -> Result<Json<Value>, Error> {
    Ok(Json(browser.delete(options.dry_run).await?))
}
