//! `peek`, `redrive`, `rewind` and `delete-messages` under `/api/queues/VHOST/QUEUE`. A request works for about a second.
//! If it has not finished by then, its reply has a `cursor`, and the same request with that cursor carries on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep};

use super::shown::{self, Encoding, MAX_REPLY, ReplyPermit};
use crate::admin::{Api, Caller, Error, Others, State, body, placement};
use crate::broker::{Among, Filter, Found, Queue};
use crate::client::Session;
use crate::events::{Actor, parse_time};
use crate::message::Millis;
use crate::ops;
use crate::ops::browse::Browser;

const DEFAULT_PEEK_LIMIT: u64 = 10;
/// A queue that changes its leader has none for a moment.
const LEADER_TIMEOUT: Duration = Duration::from_secs(3);
const LEADER_CHECK_INTERVAL: Duration = Duration::from_millis(25);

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

/// A request about the messages that are kept for a rewind.
#[derive(Deserialize)]
pub struct Kept {
    since: String,
    until: Option<String>,
    #[serde(default)]
    purged: bool,
    #[serde(flatten)]
    others: Map<String, Value>,
}

/// A request that has come to the node which serves its queue.
pub struct Browsing<T> {
    options: T,
    session: Session,
    queue: Arc<Queue>,
    filter: Filter,
    limit: Option<u64>,
    cursor: Option<String>,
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
            let mut queue = session.ask_readable_queue(&name).await?;
            let json = body::read(Request::from_parts(parts, body), body::MAX_SIZE).await?;
            let deadline = Instant::now() + LEADER_TIMEOUT;
            while !queue.is_served_here() {
                if others.is_empty() && api.cluster().is_some() {
                    // The node that has relayed it asks again.
                    return Ok(Err(StatusCode::MISDIRECTED_REQUEST.into_response()));
                } else if let Some(answer) = relay(api, &others, &queue, json.clone()).await? {
                    return Ok(Err(answer));
                } else if Instant::now() >= deadline {
                    return Err(Error::unavailable(format_args!("{} is down", queue.resource())));
                }
                sleep(LEADER_CHECK_INTERVAL).await;
                queue = session.ask_readable_queue(&name).await?;
            }
            Self::new(session, queue, &json).map(Ok)
        };
        arrive.await.map_err(IntoResponse::into_response)?
    }
}

/// `None` if no other node has taken the request, so that it is safe to repeat.
async fn relay(api: &Api, others: &Others, queue: &Queue, json: Bytes) -> Result<Option<Response>, Error> {
    let Some(node) = placement::serving_node(api, queue) else { return Ok(None) };
    match others.forward_to(&node, json).await {
        Err(error) if error.is_not_found() => Ok(None),
        answer => Ok(Some(answer?).filter(|answer| answer.status() != StatusCode::MISDIRECTED_REQUEST)),
    }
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
        Ok(Self { options, session, queue, filter, limit, cursor })
    }

    fn begin(self, among: Among) -> Result<(T, Session, Browser), Error> {
        let Self { options, session, queue, filter, limit, cursor } = self;
        Ok((options, session, Browser::new(queue, (among, filter), limit, cursor.as_deref())?))
    }
}

impl Browsing<Kept> {
    fn narrowed<T: DeserializeOwned>(self) -> Result<(Browsing<T>, Among), Error> {
        let Self { options: Kept { since, until, purged, others }, session, queue, filter, limit, cursor } = self;
        let time = |name, text: &str| parse_time(text).map_err(|why| Error::bad_request(format_args!("{name}: {why}")));
        let (since, until) = (time("since", &since)?, until.map_or(Ok(Millis::now()), |text| time("until", &text))?);
        if since > Millis::now() {
            return Err(Error::bad_request("since: it is in the future"));
        } else if until < since {
            return Err(Error::bad_request("until: it is before since"));
        }
        let options = serde_path_to_error::deserialize(Value::Object(others)).map_err(Error::bad_request)?;
        Ok((
            Browsing { options, session, queue, filter, limit, cursor },
            Among::Kept { since, until, only_purged: purged },
        ))
    }
}

pub async fn peek(browsing: Browsing<Peek>) -> Result<Response, Error> {
    show(browsing, Among::Waiting).await
}

pub async fn peek_kept(browsing: Browsing<Kept>) -> Result<Response, Error> {
    let (browsing, among) = browsing.narrowed()?;
    show(browsing, among).await
}

pub async fn show(browsing: Browsing<Peek>, among: Among) -> Result<Response, Error> {
    let (Peek { encoding, truncate }, _, mut browser) = browsing.begin(among)?;
    let (permit, mut messages, mut size) = (ReplyPermit::take().await?, Vec::new(), 0);
    browser.limit.get_or_insert(DEFAULT_PEEK_LIMIT);
    // As JSON values they take several times their size.
    while size < MAX_REPLY / 16
        && let Some(found) = browser.next_matches().await?
    {
        for one in found {
            let selection = browser.selection(&one)?;
            let Found { lane, redelivered, returns, due, death, entries, left_at } = one;
            let Some(entry) = entries.iter().next() else { continue };
            let mut message = shown::describe(&entry.message(), redelivered, encoding, truncate.unwrap_or(usize::MAX));
            message["delivery_count"] = returns.into();
            message["arrived_at"] = entry.stamp().time().to_rfc3339().into();
            message["due_at"] = due.map(Millis::to_rfc3339).into();
            message["dead_letter_reason"] = death.into();
            message["selection"] = selection.into();
            match among {
                Among::Waiting => {}
                // The queue knows only that it has been delivered, and not whether that was the first time.
                Among::Unacked => (message["place"], message["redelivered"]) = (json!([lane, entry.id()]), Value::Null),
                Among::Kept { .. } => message["left_at"] = left_at.map(Millis::to_rfc3339).into(),
            }
            size += 256 + entry.span() + message["payload"].as_str().map_or(0, str::len);
            messages.push(message);
        }
    }
    let mut report = browser.report()?;
    report["messages"] = messages.into();
    Ok(permit.reply(serde_json::to_vec(&report).map_err(Error::internal)?))
}

pub async fn redrive(api: State, browsing: Browsing<Move>) -> Result<Json<Value>, Error> {
    let (Move { to, dry_run }, session, browser) = browsing.begin(Among::Waiting)?;
    learn_room(&api, dry_run).await;
    finish(browser.redrive(session, to, dry_run)).await
}

pub async fn rewind(api: State, browsing: Browsing<Kept>) -> Result<Json<Value>, Error> {
    let (browsing, among) = browsing.narrowed()?;
    let own = browsing.queue.spec.name.clone();
    let (Move { to, dry_run }, session, browser) = browsing.begin(among)?;
    learn_room(&api, dry_run).await;
    finish(browser.redrive(session, to.or(Some(own)), dry_run)).await
}

/// A dry run goes by the counts of its targets, which other nodes may serve.
async fn learn_room(api: &Api, dry_run: bool) {
    if let Some(cluster) = api.cluster().filter(|_| dry_run) {
        cluster.refresh_counts().await;
    }
}

pub async fn delete(browsing: Browsing<Delete>) -> Result<Json<Value>, Error> {
    let (Delete { dry_run }, session, browser) = browsing.begin(Among::Waiting)?;
    finish(browser.delete(session, dry_run)).await
}

/// On a task of its own, so that it runs to its end even if the client leaves.
async fn finish(work: impl Future<Output = Result<Value, ops::Error>> + Send + 'static) -> Result<Json<Value>, Error> {
    Ok(Json(tokio::spawn(Actor::inherit(work)).await.map_err(Error::internal)??))
}
