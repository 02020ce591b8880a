//! `/api/stream`: the clients of the stream protocol, what streams track, and super streams.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};

use super::connections;
use super::{Api, Body, Caller, Error, Object, Others, Routes, Scope, State, View, Who, change};
use crate::auth::Access;
use crate::broker::{Batch, Queue, Tracked};
use crate::client::{Connection, STREAM_PROTOCOL, SuperStream, stream_arguments};
use crate::message::Millis;
use crate::message::chunk::ChunkBuilder;

pub fn routes() -> Routes {
    Routes::new()
        .get("/api/stream/connections", Who::Management, list_connections)
        .get("/api/stream/connections/{vhost}", Who::Observer, list_connections)
        .get("/api/stream/connections/{vhost}/{name}", Who::Management, connections::show)
        .delete("/api/stream/connections/{vhost}/{name}", Who::Management, connections::close)
        .get("/api/stream/connections/{vhost}/{name}/publishers", Who::Management, list_publishers)
        .get("/api/stream/connections/{vhost}/{name}/consumers", Who::Management, list_consumers)
        .get("/api/stream/publishers", Who::Management, list_publishers)
        .get("/api/stream/publishers/{vhost}", Who::Observer, list_publishers)
        .get("/api/stream/publishers/{vhost}/{queue}", Who::Observer, list_publishers)
        .get("/api/stream/consumers", Who::Management, list_consumers)
        .get("/api/stream/consumers/{vhost}", Who::Observer, list_consumers)
        .get("/api/stream/consumers/{vhost}/{queue}", Who::Observer, list_consumers)
        .get("/api/stream/{vhost}/{queue}/tracking", Who::Management, show_tracking)
        .put("/api/stream/{vhost}/{queue}/tracking/{name}", Who::Management, store_offset)
        .put("/api/stream/super-streams/{vhost}/{name}", Who::Management, create_super_stream)
        .delete("/api/stream/super-streams/{vhost}/{name}", Who::Management, delete_super_stream)
}

/// The connection or the stream that a path names.
#[derive(Default, Deserialize)]
struct Only {
    name: Option<String>,
    queue: Option<String>,
}

fn stream_connections(api: &Api, scope: &Scope) -> Vec<Arc<Connection>> {
    let mut all = connections::within(api, scope);
    all.retain(|connection| connection.client.protocol == STREAM_PROTOCOL);
    all
}

async fn list_connections(api: State, scope: Scope, others: Others, view: View) -> Result<Response, Error> {
    connections::reply(api.clone(), stream_connections(&api, &scope), others, view).await
}

/// Lists the publishers or the subscriptions of the connections that the caller may see.
async fn list<T: Send + Sync + 'static>(
    (api, scope, only, others, view): (State, Scope, Option<Path<Only>>, Others, View),
    of: fn(&Connection) -> BTreeMap<u8, Arc<T>>,
    stream: fn(&T) -> &Queue,
    describe: fn(u8, &T, &mut Object<'_>),
) -> Result<Response, Error> {
    let (Only { name, queue }, mut all) =
        (only.map(|Path(only)| only).unwrap_or_default(), stream_connections(&api, &scope));
    all.retain(|connection| name.as_ref().is_none_or(|name| *name == connection.name()));
    let own = move || {
        let rows = all.iter().flat_map(|one| of(one).into_iter().map(|(id, record)| (one.clone(), id, record)));
        rows.filter(|(.., record)| queue.as_ref().is_none_or(|name| *name == stream(record).spec.name)).collect()
    };
    let name = move |(.., record): &(Arc<Connection>, u8, Arc<T>)| stream(record).spec.name.clone();
    let describe = move |(connection, id, record): &(Arc<Connection>, u8, Arc<T>), out: &mut Object<'_>| {
        let mut details = connections::details(connection);
        (details["user"], details["node"]) = (connection.user.as_str().into(), api.name().into());
        out.put("connection_details", details);
        out.put("connection_pid", connections::pid(&api, connection.id, 0));
        out.put("node", api.name());
        out.put("queue", json!({"name": stream(record).spec.name, "vhost": connection.vhost}));
        out.put("stream", &stream(record).spec.name);
        describe(*id, record, out);
    };
    view.list_across((&others, "stream"), own, name, describe).await
}

async fn list_publishers(
    api: State,
    scope: Scope,
    only: Option<Path<Only>>,
    others: Others,
    view: View,
) -> Result<Response, Error> {
    let of = |connection: &Connection| connection.stream_records().publishers;
    list(
        (api, scope, only, others, view),
        of,
        |one| &one.stream,
        |id, publisher, out| {
            let now = Millis::now();
            out.put("publisher_id", id);
            out.put("reference", &publisher.name);
            out.meter("published", publisher.published.read(now));
            out.meter("confirmed", publisher.confirmed.read(now));
            out.meter("errored", publisher.errored.read(now));
        },
    )
    .await
}

async fn list_consumers(
    api: State,
    scope: Scope,
    only: Option<Path<Only>>,
    others: Others,
    view: View,
) -> Result<Response, Error> {
    let of = |connection: &Connection| connection.stream_records().subscriptions;
    list(
        (api, scope, only, others, view),
        of,
        |one| &one.stream,
        |id, subscription, out| {
            let is_active = subscription.is_active.load(Relaxed);
            let status = match (is_active, &subscription.group) {
                (false, _) => "waiting",
                (true, Some(_)) => "single_active",
                (true, None) => "up",
            };
            out.put("subscription_id", id);
            out.put("credits", subscription.credit.load(Relaxed));
            out.meter("consumed", subscription.consumed.read(Millis::now()));
            out.put("offset", subscription.position.load(Relaxed).saturating_sub(1));
            out.put("offset_lag", subscription.lag());
            out.put("active", is_active);
            out.put("activity_status", status);
            out.put("group", &subscription.group);
            out.put("partition_index", subscription.partition);
            out.put("properties", &subscription.properties);
        },
    )
    .await
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kinds {
    #[default]
    All,
    Offset,
    Writer,
}

#[derive(Deserialize)]
struct Wanted {
    #[serde(default, rename = "type")]
    kinds: Kinds,
}

async fn show_tracking(
    api: State,
    Path((vhost, queue)): Path<(String, String)>,
    Query(Wanted { kinds }): Query<Wanted>,
) -> Result<Json<Value>, Error> {
    let (stream, mut tracking) = (api.broker.vhost(&vhost)?.stream(&queue)?, json!({}));
    let all = [("offsets", Tracked::Offset), ("writers", Tracked::Sequence)];
    let wanted = match kinds {
        Kinds::All => &all[..],
        Kinds::Offset => &all[..1],
        Kinds::Writer => &all[1..],
    };
    for &(field, kind) in wanted {
        let values = stream.tracked(kind, None).await?.into_iter();
        tracking[field] = values.map(|(name, value)| (String::from_utf8_lossy(&name).into_owned(), value)).collect();
    }
    Ok(Json(tracking))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    offset: u64,
}

async fn store_offset(
    api: State,
    caller: Caller,
    Path((vhost, queue, name)): Path<(String, String, String)>,
    Body(Stored { offset }): Body<Stored>,
) -> Result<StatusCode, Error> {
    let (session, mut batch) = (caller.session(&api.connections, &vhost).await?, Batch::default());
    session.ask_queue(Access::Read, &queue).await?;
    api.broker.check_amqp10()?;
    if name.len() > 255 {
        return Err(Error::bad_request("a name has at most 255 bytes"));
    }
    batch.put_chunk(&session.find_stream(&queue)?, &ChunkBuilder::offset_to_store(name.as_bytes(), offset).finish(&[]));
    match session.stored(batch.flush()).await?.refused[..] {
        [] => Ok(StatusCode::NO_CONTENT),
        _ => Err(Error::internal("the stream is not available")),
    }
}

#[derive(Deserialize)]
struct Declaration {
    partitions: Option<Value>,
    #[serde(rename = "binding-keys")]
    binding_keys: Option<String>,
    #[serde(default)]
    arguments: BTreeMap<String, Value>,
}

/// A number may come quoted.
fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

async fn create_super_stream(
    api: State,
    caller: Caller,
    Path((vhost, name)): Path<(String, String)>,
    Body(Declaration { partitions, binding_keys, arguments }): Body<Declaration>,
) -> Result<StatusCode, Error> {
    let session = Arc::new(caller.session(&api.connections, &vhost).await?);
    let texts = Vec::from_iter(arguments.iter().map(|(key, value)| (key.trim_start_matches("x-"), text(value))));
    let arguments = stream_arguments(texts.iter().map(|(key, text)| (*key, text.as_str())))?;
    let new = match (partitions, binding_keys) {
        (Some(count), None) => {
            let count: u32 = text(&count).parse().map_err(|_| Error::bad_request("partitions must be a number"))?;
            SuperStream::with_keys(&name, (0..count).map(|key| key.to_string()), arguments)
        }
        (None, Some(keys)) => {
            let keys = keys.split(',').map(str::trim).filter(|key| !key.is_empty());
            SuperStream::with_keys(&name, keys.map(String::from), arguments)
        }
        _ => return Err(Error::bad_request("give either partitions or binding-keys")),
    };
    match change::durably(&api, async move { session.create_super_stream(new).await }).await? {
        (true, _) => Ok(StatusCode::NO_CONTENT),
        (false, _) => Err(Error::bad_request(format_args!("'{name}' or one of its partitions exists already"))),
    }
}

async fn delete_super_stream(
    api: State,
    caller: Caller,
    Path((vhost, name)): Path<(String, String)>,
) -> Result<StatusCode, Error> {
    let session = caller.session(&api.connections, &vhost).await?;
    change::durably(&api, async move { session.delete_super_stream(&name).await.map(|position| ((), position)) })
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
