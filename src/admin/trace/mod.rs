//! `/api/trace`: what happens to a vhost's messages on any node, as it happens, in one line of JSON for each event.

mod elsewhere;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::FutureExt;
use futures_util::stream::{self, StreamExt};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::sleep;

use super::exchanges::Name;
use super::http::Standing;
use super::{Api, Error, Others, Routes, State, Who};
use crate::auth::Access;
use crate::broker::{TraceEvent, TraceFilter, Watch};
use crate::client::Session;
use elsewhere::{Elsewhere, WATCHING};

/// Between two writes. With the watch's backlog, it bounds the time that the fastest reader can take from traffic.
const PAUSE: Duration = Duration::from_millis(50);
const KEEP_ALIVE: Duration = Duration::from_secs(2);

pub fn routes() -> Routes {
    Routes::new().get("/api/trace/{vhost}", Who::Management, follow)
}

/// A misspelt filter would otherwise show everything.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Filter {
    exchange: Option<String>,
    queue: Option<String>,
    routing_key: Option<String>,
}

impl TryFrom<Filter> for TraceFilter {
    type Error = Error;

    /// A form sends its blank fields too, so the default exchange goes by `amq.default`, as it does in paths.
    fn try_from(filter: Filter) -> Result<Self, Error> {
        let given =
            [filter.exchange, filter.queue, filter.routing_key].map(|text| text.filter(|text| !text.is_empty()));
        if given.iter().flatten().any(|text| text.len() > 255) {
            return Err(Error::bad_request("a name or a routing key has at most 255 bytes"));
        }
        let [exchange, queue, routing_key] = given;
        let exchange = exchange.map(|name| Name::from(name).0);
        Ok(Self { exchange, queue, routing_key })
    }
}

async fn follow(
    api: State,
    login: Standing,
    Path(vhost): Path<String>,
    Query(filter): Query<Filter>,
    others: Others,
) -> Result<impl IntoResponse, Error> {
    let session = login.caller.session(&api.connections, &vhost).await?;
    let watch = session.watch(filter.try_into()?).await?;
    let elsewhere = Elsewhere::begin(api.0.clone(), others, &login.caller).await;
    let unreachable = elsewhere.unreachable();
    let first = watching(&unreachable);
    let rest =
        stream::unfold(Follower { api: api.0, login, session, watch, elsewhere, unreachable }, async |mut follower| {
            let stop = follower.api.stop.clone();
            Some((stop.run_until_cancelled(follower.next_lines()).await??, follower))
        });
    let lines = stream::iter([first]).chain(rest).map(Ok::<_, Infallible>);
    // The last asks nginx to pass each line on at once.
    let headers = [(header::CONTENT_TYPE.as_str(), "application/x-ndjson"), ("x-accel-buffering", "no")];
    Ok((headers, Body::from_stream(lines)))
}

fn watching(unreachable: &[String]) -> Vec<u8> {
    match unreachable {
        [] => WATCHING.into(),
        _ => format!("{}\n", json!({"event": "watching", "unreachable": unreachable})).into(),
    }
}

struct Follower {
    api: Arc<Api>,
    login: Standing,
    session: Session,
    watch: Watch,
    elsewhere: Elsewhere,
    /// As the caller was last told.
    unreachable: Vec<String>,
}

impl Follower {
    /// `None` once the caller could not begin this trace again.
    async fn next_lines(&mut self) -> Option<Vec<u8>> {
        sleep(PAUSE).await;
        let (mut events, mut pieces, mut lines) = (Vec::new(), Vec::new(), Vec::new());
        let (own, theirs) = (&mut self.watch.events, &mut self.elsewhere.pieces);
        tokio::select! {
            _ = own.recv_many(&mut events, usize::MAX) => {}
            _ = theirs.recv_many(&mut pieces, usize::MAX) => {}
            () = sleep(KEEP_ALIVE) => {}
        }
        // So that a busy side does not keep the other waiting.
        own.recv_many(&mut events, usize::MAX).now_or_never();
        theirs.recv_many(&mut pieces, usize::MAX).now_or_never();
        let lost = self.watch.take_lost();
        if !self.is_allowed().await {
            return None;
        }
        let (mut readable, node) = (Readable::default(), self.api.cluster().map(|_| self.api.name()));
        for event in &events {
            if readable.has(&self.session, event).await {
                serde_json::to_writer(&mut lines, &Line::of(event, node)).ok()?;
                lines.push(b'\n');
            }
        }
        if lost > 0 {
            lines.extend(format!("{{\"event\":\"lost\",\"count\":{lost}}}\n").bytes());
        }
        lines.extend(pieces.concat());
        self.elsewhere.reconnect(&self.login.caller);
        let before = std::mem::replace(&mut self.unreachable, self.elsewhere.unreachable());
        if lines.is_empty() || self.unreachable != before {
            lines.extend(watching(&self.unreachable));
        }
        Some(lines)
    }

    async fn is_allowed(&mut self) -> bool {
        let Self { api, login, session, .. } = self;
        let (Some(now), watched) = (login.again(api, Who::Management).await, session.vhost.clone()) else {
            return false;
        };
        // The console's token has been refreshed, and the session has the rights and the expiry of the old one.
        if now.expires() != login.caller.expires() {
            let Ok(renewed) = now.session(&api.connections, &watched.name).await else { return false };
            (*session, login.caller) = (renewed, now);
        }
        session.check_watch().await.is_ok()
            && api.broker.vhost(&watched.name).is_ok_and(|vhost| Arc::ptr_eq(&vhost, &watched))
            && api.node.is_running()
    }
}

/// What has been found out for one round of events, so that a back end is asked once about each name.
#[derive(Default)]
struct Readable<'a> {
    queues: BTreeMap<&'a str, bool>,
    exchanges: BTreeMap<&'a str, bool>,
}

impl<'a> Readable<'a> {
    /// An event is for those who may read one of its queues or, if it has none, its exchange.
    async fn has(&mut self, session: &Session, TraceEvent { queues, message, .. }: &'a TraceEvent) -> bool {
        if let ([], Some(message)) = (&queues[..], message) {
            let name = message.exchange.as_str();
            if !self.exchanges.contains_key(name) {
                self.exchanges.insert(name, session.ask_exchange(Access::Read, name).await.is_ok());
            }
            return self.exchanges[name];
        }
        for name in queues {
            if !self.queues.contains_key(name.as_str()) {
                self.queues.insert(name, session.ask_queue(Access::Read, name).await.is_ok());
            }
            if self.queues[name.as_str()] {
                return true;
            }
        }
        false
    }
}

#[derive(Serialize)]
struct Line<'a> {
    event: &'static str,
    time: u64,
    exchange: Option<&'a str>,
    routing_key: Option<&'a str>,
    queues: &'a [String],
    more_queues: usize,
    size: Option<usize>,
    count: u64,
    consumer: Option<&'a str>,
    reason: Option<&'static str>,
    body: Option<std::borrow::Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message_id: Option<&'a str>,
    /// Only in a cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<&'a str>,
}

impl<'a> Line<'a> {
    fn of(event: &'a TraceEvent, node: Option<&'a str>) -> Self {
        let message = event.message.as_ref();
        Self {
            event: event.what.name(),
            time: event.time.unix_millis(),
            exchange: message.map(|message| message.exchange.as_str()),
            routing_key: message.map(|message| message.routing_key.as_str()),
            queues: &event.queues,
            more_queues: event.more_queues,
            size: message.map(|message| message.size),
            count: event.count,
            consumer: event.consumer.as_deref(),
            reason: event.reason,
            body: message.map(|message| String::from_utf8_lossy(&message.body)),
            message_id: message.and_then(|message| message.message_id.as_deref()),
            node,
        }
    }
}
