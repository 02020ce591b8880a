//! `/api/overview`, and the other routes that say what kind of server this is.

use axum::Json;
use axum::response::Response;
use serde_json::{Value, json};

use super::samples::Sampling;
use super::{Api, Error, Listener, Object, Others, Routes, Scope, State, View, Who, connections, placement, traffic};
use crate::message::Millis;
use crate::metrics::Readings;
use crate::metrics::history::Subject;
use crate::protocol::amqp::RABBITMQ_VERSION;
use crate::routing::{FEDERATION_UPSTREAM, KINDS};

/// What each node counts of its own clients.
const OF_CLIENTS: &str = "columns=listeners,message_stats,churn_rates,\
    object_totals.connections,object_totals.channels,object_totals.consumers";

pub fn routes() -> Routes {
    Routes::new()
        .get("/api/overview", Who::Management, show)
        .get("/api/version", Who::Anyone, async || Json(RABBITMQ_VERSION))
        .get("/api/extensions", Who::Management, async || Json(json!([])))
}

/// Clients choose their behaviour by RabbitMQ's version, and some refuse a reply without Erlang's.
pub fn versions(out: &mut Object<'_>) {
    out.put("product_name", env!("CARGO_PKG_NAME"));
    out.put("product_version", env!("CARGO_PKG_VERSION"));
    out.put("rabbitmq_version", RABBITMQ_VERSION);
    out.put("erlang_version", "none");
    out.put("erlang_full_version", "none");
    out.put("rates_mode", "basic");
}

async fn show(api: State, scope: Scope, others: Others, sampling: Sampling, view: View) -> Result<Response, Error> {
    let subjects = match scope.caller.is(Who::Monitoring) {
        true => vec![Subject::Node],
        false => scope.vhosts().iter().map(|vhost| Subject::Vhost(vhost.name.clone())).collect(),
    };
    let samples = sampling.fetch(&api, &others, || subjects.clone()).await?;
    let theirs = others.ask_and_count(OF_CLIENTS).await;
    view.show(move |out| {
        versions(out);
        out.put("management_version", RABBITMQ_VERSION);
        out.put("cluster_name", api.broker.cluster_name());
        out.put("node", api.name());
        out.extend(json!({
            "cluster_tags": {},
            "node_tags": {},
            "default_queue_type": "classic",
            "disable_stats": false,
            "enable_queue_totals": false,
            "is_op_policy_updating_enabled": true,
            "statistics_db_event_queue": 0,
        }));
        let kinds = KINDS
            .into_iter()
            .filter(|&kind| kind != FEDERATION_UPSTREAM)
            .map(String::from)
            .chain(api.broker.plugin_names());
        out.put("exchange_types", Vec::from_iter(kinds.map(|name| json!({"name": name, "enabled": true}))));
        if scope.caller.is(Who::Monitoring) {
            let listener = |Listener { protocol, address, tls, .. }| {
                let (ip, port) = (address.ip(), address.port());
                json!({"node": api.name(), "protocol": protocol, "ip_address": ip, "port": port, "tls": tls})
            };
            out.put("listeners", Value::from_iter(api.node.all_listeners().into_iter().map(listener)));
        }
        totals(&api, &scope, out);
        theirs.iter().for_each(|theirs| out.add(theirs));
        samples.add_sums(&subjects, &["queue_totals"], out);
    })
    .await
}

/// Of what the caller may observe.
fn totals(api: &Api, scope: &Scope, out: &mut Object<'_>) {
    let (vhosts, now) = (scope.observed_vhosts(), Millis::now());
    let queues = Vec::from_iter(vhosts.iter().flat_map(|vhost| vhost.queues()));
    out.nest("object_totals", |out| {
        let connections = connections::within(api, scope);
        let channels = Vec::from_iter(connections.iter().flat_map(|connection| connection.channels()));
        out.put("connections", connections.len());
        out.put("channels", channels.len());
        out.put("consumers", channels.iter().map(|(_, report)| report.consumers).sum::<usize>());
        out.put("exchanges", vhosts.iter().map(|vhost| vhost.exchanges().len()).sum::<usize>());
        out.put("queues", queues.len());
    });
    if !out.has_stats() {
        return;
    }
    out.nest("queue_totals", |out| {
        traffic::depths(&queues.iter().map(|queue| queue.traffic(now)).sum(), out);
        placement::qualify_totals(api.cluster().and_then(|cluster| cluster.view()).as_ref(), &queues, out);
    });
    out.nest("message_stats", |out| {
        let readings: Readings = match scope.caller.is(Who::Monitoring) {
            true => traffic::within(&api.connections, None),
            false => vhosts.iter().map(|vhost| traffic::within(&api.connections, Some(vhost))).sum(),
        };
        traffic::of_clients(&readings, out);
    });
    out.nest("churn_rates", |out| traffic::churn(&api.broker.churn, out));
}
