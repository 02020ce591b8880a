//! `/api/consumers`.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::response::Response;
use serde_json::{Value, json};

use super::{Api, Error, Others, Routes, Scope, State, View, Who, connections, fields, sorted};
use crate::broker::{Consumer, Queue, Vhost};
use crate::filter::Section;
use crate::message::{self, HeaderValue, Millis, Table, amqp10};
use crate::metrics::Reading;

pub fn routes() -> Routes {
    Routes::new().get("/api/consumers", Who::Observer, list).get("/api/consumers/{vhost}", Who::Observer, list)
}

/// A consumer, and whether it is active.
type Listed = (Arc<Consumer>, bool);

pub fn within(vhosts: &[Arc<Vhost>], wanted: impl Fn(&Consumer) -> bool) -> Vec<Listed> {
    sorted::queues(vhosts).iter().flat_map(|queue| queue.consumers()).filter(|(one, _)| wanted(one)).collect()
}

async fn list(api: State, scope: Scope, others: Others, view: View) -> Result<Response, Error> {
    let registry = api.connections.clone();
    let all = move || {
        let owner = |consumer: &Consumer| registry.get(consumer.spec.session);
        within(&scope.observed_vhosts(), |one| {
            owner(one).is_some_and(|owner| scope.caller.sees_user(&owner.user, owner.backend))
        })
    };
    let tag = |(one, _): &Listed| one.spec.tag.clone();
    view.list_across((&others, "consumer_tag"), all, tag, move |one, out| out.extend(describe(&api, one))).await
}

pub fn has_single_active(queue: &Queue) -> bool {
    queue.argument("x-single-active-consumer") == Some(message::Value::Bool(true))
}

/// What these consumers have been sent, summed by their `other_end`, which is shown under `name`.
pub fn deliveries(all: &[Listed], name: &str, other_end: impl Fn(&Consumer) -> Value) -> Vec<Value> {
    let mut sums = BTreeMap::<String, (Value, Reading)>::new();
    for (consumer, _) in all {
        let end = other_end(consumer);
        sums.entry(end.to_string()).or_insert((end, Reading::default())).1 += consumer.delivered.read(Millis::now());
    }
    let describe = |(end, sum): (Value, Reading)| json!({name: end, "stats": {"deliver_get": sum.total, "deliver_get_details": {"rate": sum.rate}}});
    sums.into_values().map(describe).collect()
}

pub fn channel(api: &Api, Consumer { spec, .. }: &Consumer) -> Value {
    let Some(connection) = api.connections.get(spec.session) else { return json!({}) };
    json!({
        "name": connections::channel_name(&connection, spec.channel),
        "number": spec.channel,
        "connection_name": connection.name(),
        "node": api.name(),
        "user": connection.user,
        "peer_host": connection.client.peer.ip(),
        "peer_port": connection.client.peer.port(),
    })
}

pub fn queue(Consumer { queue, .. }: &Consumer) -> Value {
    json!({"name": queue.spec.name, "vhost": queue.vhost})
}

/// A property filter is kept as an encoded map, which nobody could read.
fn arguments(table: &Table) -> Value {
    let mut listed = fields::to_json(table);
    for name in Section::ALL.map(Section::argument) {
        if let Some(message::Value::Bytes(encoded)) = table.get(name)
            && let Ok((map, _)) = amqp10::Value::decode(encoded)
        {
            listed[name] = fields::field(&HeaderValue::Amqp10(map).decode());
        }
    }
    listed
}

pub fn describe(api: &Api, (consumer, active): &Listed) -> Value {
    let spec = &consumer.spec;
    let usual_timeout = api.node.amqp.consumer_timeout.map(|timeout| timeout.as_millis() as u64);
    let delivered = consumer.delivered.read(Millis::now());
    json!({
        "consumer_tag": spec.tag,
        "queue": queue(consumer),
        "channel_pid": connections::pid(api, spec.session, spec.channel),
        "channel_details": channel(api, consumer),
        "ack_required": !spec.no_ack,
        "exclusive": spec.exclusive,
        "prefetch_count": spec.prefetch,
        "consumer_timeout": consumer.timeout().or(usual_timeout).unwrap_or(0),
        "messages_unacknowledged": consumer.unacked(),
        "active": active,
        "activity_status": match active {
            false => "waiting",
            true if has_single_active(&consumer.queue) => "single_active",
            true => "up",
        },
        "arguments": arguments(&spec.arguments),
        "message_stats": {"deliver_get": delivered.total, "deliver_get_details": {"rate": delivered.rate}},
    })
}
