//! `/api/exchanges`.

use std::sync::Arc;

use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::body::maybe_quoted;
use super::{Body, Caller, Error, Object, Others, Routes, Scope, State, View, Who, change, fields, sorted, traffic};
use crate::broker::{Exchange, ExchangeSpec, Freshness, Vhost};
use crate::exception::Resource;
use crate::message::Millis;
use crate::metrics::{Reading, Stat};
use crate::ops::definitions::describe;

pub fn routes() -> Routes {
    Routes::new()
        .get("/api/exchanges", Who::Management, list)
        .get("/api/exchanges/{vhost}", Who::Management, list)
        .get("/api/exchanges/{vhost}/{exchange}", Who::Management, show)
        .put("/api/exchanges/{vhost}/{exchange}", Who::Management, declare)
        .delete("/api/exchanges/{vhost}/{exchange}", Who::Management, delete)
        .conditional()
}

/// An exchange's name in a path, where `amq.default` stands for the empty one.
#[derive(Deserialize)]
#[serde(from = "String")]
pub struct Name(pub String);

impl From<String> for Name {
    fn from(name: String) -> Self {
        Self(if name == "amq.default" { String::new() } else { name })
    }
}

pub type VhostAndName = Path<(String, Name)>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Declaration {
    r#type: Option<String>,
    #[serde(deserialize_with = "maybe_quoted")]
    durable: bool,
    #[serde(deserialize_with = "maybe_quoted")]
    auto_delete: bool,
    #[serde(deserialize_with = "maybe_quoted")]
    internal: bool,
    arguments: Map<String, Value>,
}

async fn list(scope: Scope, others: Others, view: View) -> Result<Response, Error> {
    let (elsewhere, ()) = tokio::join!(traffic::Elsewhere::ask(&others, &view), others.refresh_counts());
    let of = |vhost: Arc<Vhost>| sorted::exchanges(&vhost).into_iter().map(move |exchange| (vhost.clone(), exchange));
    let all = move || scope.vhosts().into_iter().flat_map(of).collect();
    let describe = move |(vhost, one): &(Arc<Vhost>, Arc<Exchange>), out: &mut Object<'_>| {
        describe(vhost, one, out);
        elsewhere.add(&vhost.name, &one.spec.name, out);
    };
    view.list(all, |(_, exchange)| exchange.spec.name.clone(), describe).await
}

async fn show(
    api: State,
    Path((vhost, Name(name))): VhostAndName,
    others: Others,
    view: View,
) -> Result<Response, Error> {
    let vhost = api.broker.vhost(&vhost)?;
    let exchange = vhost.exchange(&name)?;
    let theirs = others.ask_and_count("columns=message_stats,incoming,outgoing").await;
    view.show(move |out| {
        describe(&vhost, &exchange, out);
        if out.has_stats() {
            out.put_with("incoming", || traffic::incoming(&vhost.name, exchange.incoming(Millis::now())));
            out.put_with("outgoing", || outgoing(&vhost, &name));
            theirs.iter().for_each(|theirs| out.add(theirs));
        }
    })
    .await
}

async fn declare(
    api: State,
    caller: Caller,
    Path((vhost, Name(name))): VhostAndName,
    Body(Declaration { r#type, durable, auto_delete, internal, arguments }): Body<Declaration>,
) -> Result<StatusCode, Error> {
    let session = caller.session(&api.connections, &vhost).await?;
    let arguments = fields::from_json(&arguments).map_err(Error::bad_request)?;
    let spec =
        ExchangeSpec { name, kind: r#type.unwrap_or("direct".into()), durable, auto_delete, internal, arguments };
    Ok(change::put_status(change::durably(&api, async move { session.declare_exchange(spec).await }).await?.changed))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
struct Conditions {
    if_unused: bool,
}

async fn delete(
    api: State,
    caller: Caller,
    Path((vhost, Name(name))): VhostAndName,
    Query(only): Query<Conditions>,
) -> Result<StatusCode, Error> {
    let (session, missing) =
        (caller.session(&api.connections, &vhost).await?, Resource::exchange(&vhost, &name).not_found());
    change::delete(&api, missing, async move { session.delete_exchange(&name, only.if_unused).await }).await
}

fn describe(vhost: &Vhost, exchange: &Exchange, out: &mut Object<'_>) {
    out.extend(describe::exchange(&vhost.name, &exchange.spec));
    out.put_with("policy", || exchange.policy().policy);
    if let Some(Ok(queue)) = exchange.spec.delay_queue_name().map(|name| vhost.queue(&name)) {
        out.put("delay_queue", &queue.spec.name);
        out.put("messages_delayed", (queue.freshness() != Freshness::Unknown).then(|| queue.counts().delayed));
        out.put("stale", queue.freshness() != Freshness::Current);
    }
    if out.has_stats() {
        out.nest("message_stats", |out| {
            let readings = exchange.traffic(Millis::now());
            out.meter("publish_in", readings[Stat::Publish]);
            out.meter("publish_out", readings[Stat::Routed]);
            out.meter("unroutable", readings[Stat::DropUnroutable]);
        });
    }
}

/// It is the receiving end that counts, so each is asked.
fn outgoing(vhost: &Arc<Vhost>, source: &str) -> Vec<Value> {
    let now = Millis::now();
    let flow = |kind, name: &str, incoming: Vec<(String, Reading)>| {
        let (_, reading) = incoming.into_iter().find(|(from, _)| from == source)?;
        Some(traffic::flow(kind, &vhost.name, name, reading))
    };
    let (queues, exchanges) = (sorted::queues(std::slice::from_ref(vhost)), sorted::exchanges(vhost));
    let to_queues = queues.iter().filter_map(|queue| flow("queue", &queue.spec.name, queue.incoming(now)));
    to_queues.chain(exchanges.iter().filter_map(|one| flow("exchange", &one.spec.name, one.incoming(now)))).collect()
}
