//! `/api/exchanges` and `/api/bindings`.

use std::sync::Arc;

use axum::extract::Path;
use axum::response::Response;
use serde_json::{Value, json};

use super::{Error, State, fields, listing};
use crate::broker::{BindingSpec, Destination, Exchange, ExchangeSpec, Vhost};
use crate::message::Table;

pub async fn list(api: State, Path(vhost): Path<String>) -> Result<Response, Error> {
    let vhost = api.broker.vhost(&vhost)?;
    listing(move || by_name(&vhost).iter().map(|exchange| describe(&exchange.spec, &vhost.name)).collect()).await
}

pub async fn list_bindings(api: State, Path(vhost): Path<String>) -> Result<Response, Error> {
    let vhost = api.broker.vhost(&vhost)?;
    listing(move || {
        let declared = by_name(&vhost).into_iter().flat_map(|exchange| api.broker.bindings(&exchange));
        default_bindings(&vhost).chain(declared).map(|binding| describe_binding(&binding, &vhost.name)).collect()
    })
    .await
}

fn by_name(vhost: &Vhost) -> Vec<Arc<Exchange>> {
    let mut exchanges = vhost.exchanges();
    exchanges.sort_unstable_by(|a, b| a.spec.name.cmp(&b.spec.name));
    exchanges
}

/// Every queue is bound to the default exchange by its name.
fn default_bindings(vhost: &Vhost) -> impl Iterator<Item = BindingSpec> {
    let mut names: Vec<_> = vhost.queues().iter().map(|queue| queue.spec.name.clone()).collect();
    names.sort_unstable();
    names.into_iter().map(|name| BindingSpec {
        source: String::new(),
        destination: Destination::Queue(name.clone()),
        routing_key: name,
        arguments: Table::default(),
    })
}

fn describe(exchange: &ExchangeSpec, vhost: &str) -> Value {
    json!({
        "name": exchange.name,
        "vhost": vhost,
        "type": exchange.kind,
        "durable": exchange.durable,
        "auto_delete": exchange.auto_delete,
        "internal": exchange.internal,
        "arguments": fields::to_json(&exchange.arguments),
    })
}

fn describe_binding(binding: &BindingSpec, vhost: &str) -> Value {
    let (kind, destination) = match &binding.destination {
        Destination::Queue(name) => ("queue", name),
        Destination::Exchange(name) => ("exchange", name),
    };
    json!({
        "source": binding.source,
        "vhost": vhost,
        "destination": destination,
        "destination_type": kind,
        "routing_key": binding.routing_key,
        "arguments": fields::to_json(&binding.arguments),
    })
}
