//! `/api/queues`.

use std::cell::LazyCell;
use std::sync::Arc;

use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::body::maybe_quoted;
use super::http::Figures;
use super::losses::LimitChange;
use super::samples::{self, Sampling};
use super::{
    Api, Body, Caller, Error, Object, Others, Routes, Scope, State, View, Who, change, connections, consumers, fields,
    placement, sorted, traffic,
};
use crate::broker::{Alteration, Condition, Counts, Freshness, Queue, QueueSpec, QueueType, SessionId};
use crate::cluster;
use crate::exception::Resource;
use crate::message::Millis;
use crate::metrics::{Reading, Stat};
use crate::ops::definitions::describe;
use crate::queue::arguments;

/// What each node knows a part of, since it concerns that node's clients.
const RELATIONS: &str = "columns=consumer_details,incoming,deliveries,exclusive_consumer_tag,single_active_consumer_tag,owner_pid,owner_pid_details";
const OWNER: &str = "owner_pid_details";

pub fn routes() -> Routes {
    Routes::new()
        .get("/api/queues", Who::Management, list)
        .get("/api/queues/detailed", Who::Management, list)
        .get("/api/queues/{vhost}", Who::Management, list)
        .get("/api/queues/{vhost}/{queue}", Who::Management, show)
        .put("/api/queues/{vhost}/{queue}", Who::Management, declare)
        .patch("/api/queues/{vhost}/{queue}", Who::Management, alter)
        .conditional()
        .delete("/api/queues/{vhost}/{queue}", Who::Management, delete)
        .conditional()
        .delete("/api/queues/{vhost}/{queue}/contents", Who::Management, purge)
        .conditional()
}

type VhostAndName = Path<(String, String)>;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Declaration {
    #[serde(deserialize_with = "maybe_quoted")]
    durable: bool,
    #[serde(deserialize_with = "maybe_quoted")]
    auto_delete: bool,
    arguments: serde_json::Map<String, Value>,
    node: Option<String>,
}

/// An argument that is null is taken away.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Changes {
    arguments: serde_json::Map<String, Value>,
}

/// A misspelt one must not delete the queue.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
struct Conditions {
    if_empty: bool,
    if_unused: bool,
    if_at_most: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct PurgeConditions {
    if_at_most: Option<u64>,
}

async fn list(api: State, scope: Scope, others: Others, sampling: Sampling, view: View) -> Result<Response, Error> {
    others.refresh_counts().await;
    let subjects = || sorted::queues(&scope.vhosts()).iter().map(|queue| samples::subject(queue)).collect();
    let samples = sampling.fetch(&api, &others, subjects).await?;
    let (all, cluster) = (move || sorted::queues(&scope.vhosts()), api.cluster().and_then(|cluster| cluster.view()));
    view.list(
        all,
        |queue| queue.spec.name.clone(),
        move |queue, out| {
            describe(&api, cluster.as_ref(), queue, out);
            samples.add_to_queue(queue, out);
        },
    )
    .await
}

async fn show(
    api: State,
    Path((vhost, queue)): VhostAndName,
    others: Others,
    sampling: Sampling,
    view: View,
) -> Result<Response, Error> {
    let queue = api.broker.vhost(&vhost)?.queue(&queue)?;
    let samples = sampling.fetch(&api, &others, || vec![samples::subject(&queue)]).await?;
    let theirs = others.ask_and_count(RELATIONS).await;
    view.show(move |out| {
        describe(&api, api.cluster().and_then(|cluster| cluster.view()).as_ref(), &queue, out);
        describe_arguments(&queue, out);
        describe_relations(&api, &queue, out);
        theirs.iter().for_each(|theirs| out.add(theirs));
        theirs.iter().filter_map(|theirs| theirs.get(OWNER)).for_each(|owner| out.put(OWNER, owner));
        samples.add_to_queue(&queue, out);
    })
    .await
}

async fn declare(
    api: State,
    caller: Caller,
    Path((vhost, name)): VhostAndName,
    others: Others,
    Body(declaration): Body<Declaration>,
) -> Result<Response, Error> {
    let session = caller.session(&api.connections, &vhost).await?;
    if let Some(node) = declaration.node.as_ref().filter(|&node| !node.is_empty() && node != api.name()) {
        return others.forward_to(node, json!(declaration).to_string().into()).await.map_err(Error::missing_is_bad);
    }
    let Declaration { durable, auto_delete, arguments, .. } = declaration;
    let arguments = fields::from_json(&arguments).map_err(Error::bad_request)?;
    let is_new = session.vhost.queue(&name).is_err();
    let spec = QueueSpec { name, durable, auto_delete, arguments, ..QueueSpec::default() };
    change::durably(&api, async move { Arc::new(session).declare_queue(spec).await }).await?;
    Ok(change::put_status(is_new).into_response())
}

async fn alter(
    api: State,
    caller: Caller,
    Path((vhost, name)): VhostAndName,
    request: LimitChange,
    Body(Changes { arguments }): Body<Changes>,
) -> Result<Response, Error> {
    let (session, body) = (caller.session(&api.connections, &vhost).await?, json!({"arguments": arguments}));
    let (unset, set): (serde_json::Map<_, _>, _) = arguments.into_iter().partition(|(_, value)| value.is_null());
    let (set, unset) = (fields::from_json(&set).map_err(Error::bad_request)?, unset.keys().cloned().collect());
    let alteration = Alteration { set, unset };
    let preview = session.preview_alteration(&name, &alteration).await.map(Vec::from_iter);
    let change = change::durably(&api, async move { session.alter_queue(&name, alteration).await });
    request.carry_out(body, move |_| preview, async { change.await.map(|_| StatusCode::NO_CONTENT) }).await
}

async fn delete(
    api: State,
    caller: Caller,
    Path((vhost, queue)): VhostAndName,
    Query(Conditions { if_empty, if_unused, if_at_most }): Query<Conditions>,
) -> Result<StatusCode, Error> {
    let (session, missing) =
        (caller.session(&api.connections, &vhost).await?, Resource::queue(&vhost, &queue).not_found());
    let condition = match if_at_most {
        Some(messages) => Condition::AtMost { messages, if_unused, if_empty },
        None => Condition::Asked { if_unused, if_empty },
    };
    let deleted = change::delete(&api, missing, async move { session.delete_queue_if(&queue, condition).await }).await;
    // RabbitMQ answers 400 if one of its own conditions fails.
    if if_at_most.is_some() { deleted.map_err(Error::bad_is_failed_condition) } else { deleted }
}

async fn purge(
    api: State,
    caller: Caller,
    Path((vhost, queue)): VhostAndName,
    Query(PurgeConditions { if_at_most }): Query<PurgeConditions>,
) -> Result<StatusCode, Error> {
    let session = caller.session(&api.connections, &vhost).await?;
    let queue = session.ask_readable_queue(&queue).await?;
    let purged = change::durably(&api, async move { session.purge(&queue, if_at_most).await }).await;
    purged.map_err(|error| if if_at_most.is_some() { error.bad_is_failed_condition() } else { error })?;
    Ok(StatusCode::NO_CONTENT)
}

fn describe(api: &Api, cluster: Option<&cluster::View>, queue: &Queue, out: &mut Object<'_>) {
    let (spec, policy) = (&queue.spec, LazyCell::new(|| queue.policy()));
    out.put("name", &spec.name);
    out.put("vhost", &queue.vhost);
    out.put("type", queue.kind.name());
    placement::describe(api, cluster, queue, out);
    out.put("durable", spec.durable);
    out.put("auto_delete", spec.auto_delete);
    out.put("exclusive", spec.owner.is_some());
    out.put_with("owner_pid", || owner(queue).map(|owner| connections::pid(api, owner, 0)));
    out.put_with("arguments", || describe::queue_arguments(queue));
    out.put_with("policy", || policy.policy.clone());
    out.put_with("operator_policy", || policy.operator_policy.clone());
    out.put_with("effective_policy_definition", || policy.definition.clone());
    if queue.kind == QueueType::Quorum || queue.delivery_limit().is_some() {
        out.put_with("delivery_limit", || queue.delivery_limit().map_or(json!("unlimited"), Value::from));
    }
    if let Some(window) = queue.rewind_window() {
        out.put("rewind_window", window);
    }
    let freshness = placement::freshness(cluster, queue);
    if out.figures != Figures::None {
        out.put("stale", freshness != Freshness::Current);
    }
    match out.figures {
        _ if freshness == Freshness::Unknown => {}
        Figures::None => {}
        Figures::QueueTotals => {
            let counts @ Counts { ready, unacked, .. } = queue.counts();
            out.put("messages", counts.messages());
            out.put("messages_ready", ready);
            out.put("messages_unacknowledged", unacked);
        }
        Figures::All if queue.freshness() == Freshness::Stale => describe_last_known(queue.counts(), out),
        Figures::All => describe_figures(queue, out),
    }
}

fn describe_arguments(queue: &Queue, out: &mut Object<'_>) {
    out.put_with("effective_arguments", || fields::to_json(&queue.effective_arguments()));
    out.put_with("unknown_arguments", || {
        let own = queue.arguments();
        Value::from_iter(
            own.iter().map(|(key, _)| String::from_utf8_lossy(key)).filter(|key| !arguments::is_known(key)),
        )
    });
}

fn describe_last_known(counts: Counts, out: &mut Object<'_>) {
    let at_rest = |count: u64| Reading { total: count as i64, rate: 0.0 };
    out.meter("messages", at_rest(counts.messages()));
    out.meter("messages_ready", at_rest(counts.ready));
    out.meter("messages_unacknowledged", at_rest(counts.unacked));
    out.put("messages_delayed", counts.delayed);
    out.put("messages_dlx", counts.dead_letters);
    out.put("message_bytes", counts.bytes);
    out.put("consumers", counts.consumers);
}

/// If it is a connection to this node.
fn owner(queue: &Queue) -> Option<SessionId> {
    queue.spec.owner.filter(|_| queue.is_served_here())
}

fn describe_figures(queue: &Queue, out: &mut Object<'_>) {
    let now = Millis::now();
    let (counts, readings) = (queue.counts(), queue.traffic(now));
    // The counts were read in one piece, so they add up.
    let depth = |count: u64, reading| Reading { total: count as i64, ..reading };
    out.meter("messages", depth(counts.messages(), readings.depth()));
    out.meter("messages_ready", depth(counts.ready, readings[Stat::Ready]));
    out.meter("messages_unacknowledged", depth(counts.unacked, readings[Stat::Unacked]));
    out.put("messages_delayed", counts.delayed);
    out.put("messages_overdue", counts.overdue);
    out.put("messages_parked", counts.parked);
    out.put("messages_dlx", counts.dead_letters);
    out.put("message_bytes_dlx", counts.dead_letter_bytes);
    let drops = queue.drops();
    out.put("messages_dropped", drops.total());
    out.put_with("messages_dropped_by_reason", || {
        Value::from_iter(drops.by_reason().map(|(reason, count)| (reason.name(), count)))
    });
    out.put("messages_dead_lettered", drops.dead_lettered_by_reason().map(|(_, count)| count).sum::<u64>());
    out.put_with("messages_dead_lettered_by_reason", || {
        Value::from_iter(drops.dead_lettered_by_reason().map(|(reason, count)| (reason.name(), count)))
    });
    out.put("messages_kept", counts.kept);
    out.put("message_bytes_kept", counts.kept_bytes);
    out.put("deduplication_ids", counts.ids);
    out.put("duplicates_dropped", counts.duplicates);
    out.put("messages_persistent", counts.persistent);
    out.put("message_bytes", counts.bytes);
    out.put("message_bytes_ready", counts.ready_bytes);
    out.put("message_bytes_unacknowledged", counts.unacked_bytes());
    out.put("message_bytes_persistent", counts.persistent_bytes);
    out.put("memory", counts.memory);
    out.put("consumers", counts.consumers);
    let capacity = if counts.has_ready_consumer { 1.0 } else { 0.0 };
    out.put("consumer_capacity", capacity);
    out.put("consumer_utilisation", capacity);
    out.put_with("oldest_message_age", || queue.oldest().map(|arrival| now.0.saturating_sub(arrival.0)));
    out.put_with("head_message_timestamp", || queue.oldest().and_then(|_| queue.head_timestamp()));
    traffic::idle_since(counts.last_active, out);
    out.nest("message_stats", |out| traffic::of_queue(&readings, out));
}

fn describe_relations(api: &Api, queue: &Queue, out: &mut Object<'_>) {
    let all = queue.consumers();
    let tag_of = |wanted: &dyn Fn(bool, bool) -> bool| {
        all.iter().find(|(one, active)| wanted(one.spec.exclusive, *active)).map(|(one, _)| one.spec.tag.clone())
    };
    out.put("exclusive_consumer_tag", tag_of(&|exclusive, _| exclusive));
    out.put("single_active_consumer_tag", tag_of(&|_, active| active && consumers::has_single_active(queue)));
    if let Some(owner) = owner(queue).and_then(|owner| api.connections.get(owner)) {
        out.put(OWNER, connections::details(&owner));
    }
    out.put_with("consumer_details", || Vec::from_iter(all.iter().map(|one| consumers::describe(api, one))));
    if out.has_stats() {
        out.put_with("incoming", || traffic::incoming(&queue.vhost, queue.incoming(Millis::now())));
        out.put_with("deliveries", || {
            consumers::deliveries(&all, "channel_details", |one| consumers::channel(api, one))
        });
    }
}
