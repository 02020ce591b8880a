//! Prometheus metrics, under RabbitMQ's names and in its families.

mod cluster;
mod dead_letters;
mod federation;
mod node;
mod objects;
mod page;
mod scrape;
mod shovels;
mod stale;
mod streams;

use std::fmt;
use std::sync::Arc;

use axum::extract::Query;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, prometheus_text};
use prometheus_client::registry::Registry;
use tokio::sync::Semaphore;

use super::{Api, Error, Routes, State, Who};
use page::Page;
use scrape::{Scrape, Selection};

/// A name that `/metrics/detailed` takes, and what writes its metrics.
type Family = (&'static str, fn(&Scrape<'_>, &mut Page<'_>) -> fmt::Result);

const FAMILIES: &[Family] = &[
    ("connection_churn_metrics", node::churn),
    ("node_coarse_metrics", node::usage),
    ("node_metrics", node::limits),
    ("node_persister_metrics", node::journal),
    ("auth_attempt_metrics", node::logins),
    ("ra_metrics", cluster::all),
    ("queue_coarse_metrics", objects::queue_depths),
    ("queue_consumer_count", objects::queue_consumers),
    ("queue_metrics", objects::queue_contents),
    ("queue_delivery_metrics", objects::queue_deliveries),
    ("queue_exchange_metrics", objects::queue_arrivals_by_exchange),
    ("channel_queue_exchange_metrics", objects::queue_arrivals),
    ("exchange_metrics", objects::exchange_traffic),
    ("channel_metrics", objects::channel_states),
    ("channel_exchange_metrics", objects::channel_publishes),
    ("channel_queue_metrics", objects::channel_deliveries),
    ("connection_coarse_metrics", objects::connection_bytes),
    ("connection_metrics", objects::connection_channels),
    ("stream_consumer_metrics", streams::lags),
    ("shovel_metrics", shovels::all),
    ("federation_metrics", federation::links),
];

/// These come only when they are asked for, and have a prefix of their own.
const CLUSTER_FAMILIES: &[Family] = &[
    ("vhost_status", objects::vhost_names),
    ("exchange_names", objects::exchange_names),
    ("exchange_bindings", objects::exchange_bindings),
];

/// Families of RabbitMQ's that have nothing here. A scrape that names one still gets the others.
const EMPTY_FAMILIES: &[&str] = &["auth_attempt_detailed_metrics", "channel_process_metrics"];

pub fn routes() -> Routes {
    Routes::new()
        .get("/metrics", Who::Anyone, |api: State| reply(api.0, Endpoint::Aggregated))
        .get("/metrics/per-object", Who::Anyone, |api: State| reply(api.0, Endpoint::PerObject))
        .get("/metrics/memory-breakdown", Who::Anyone, |api: State| reply(api.0, Endpoint::MemoryBreakdown))
        .get("/metrics/detailed", Who::Anyone, detailed)
}

#[derive(Debug)]
enum Endpoint {
    Aggregated,
    PerObject,
    MemoryBreakdown,
    Detailed { families: Vec<String>, only: Selection },
}

async fn detailed(api: State, Query(pairs): Query<Vec<(String, String)>>) -> Result<Response, Error> {
    let known = Vec::from_iter(FAMILIES.iter().chain(CLUSTER_FAMILIES).map(|(name, _)| *name));
    let (mut families, mut only) = (Vec::new(), Selection::default());
    for (key, value) in pairs {
        match (key.as_str(), value.as_str()) {
            ("vhost", _) => only.vhosts.push(value),
            ("queue", _) => only.queues.push(value),
            ("family", name) if known.contains(&name) || EMPTY_FAMILIES.contains(&name) => families.push(value),
            ("family", name) => {
                return Err(Error::bad_request(format_args!("no family '{name}': use {}", known.join(", "))));
            }
            _ => return Err(Error::bad_request(format_args!("no parameter '{key}': use family, vhost or queue"))),
        }
    }
    reply(api.0, Endpoint::Detailed { families, only }).await
}

/// Scrapes need no login, so they run one at a time, on a thread that carries no messages.
async fn reply(api: Arc<Api>, endpoint: Endpoint) -> Result<Response, Error> {
    static ONE_AT_A_TIME: Semaphore = Semaphore::const_new(1);
    let permit = ONE_AT_A_TIME.acquire().await.map_err(Error::internal)?;
    let encode = move || {
        let (_permit, mut registry, mut text) = (permit, Registry::default(), String::new());
        registry.register_collector(Box::new(Request { api, endpoint }));
        prometheus_text::encode(&mut text, &registry).map(|()| text)
    };
    let text = tokio::task::spawn_blocking(encode).await.map_err(Error::internal)?.map_err(Error::internal)?;
    Ok(([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text).into_response())
}

struct Request {
    api: Arc<Api>,
    endpoint: Endpoint,
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoint.fmt(f)
    }
}

impl Collector for Request {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let all = &Selection::default();
        let (name, per_object, only) = match &self.endpoint {
            Endpoint::Aggregated => ("aggregated", false, all),
            Endpoint::MemoryBreakdown => ("memory-breakdown", false, all),
            Endpoint::PerObject => ("per-object", true, all),
            Endpoint::Detailed { only, .. } => ("detailed", true, only),
        };
        let (scrape, page) = (&Scrape::new(&self.api, per_object, only), &mut Page::new(encoder, "rabbitmq_"));
        node::identity(scrape, page, name)?;
        if let Endpoint::MemoryBreakdown = self.endpoint {
            return node::memory(scrape, page);
        }
        let Endpoint::Detailed { families: chosen, .. } = &self.endpoint else {
            node::totals(scrape, page)?;
            dead_letters::totals(scrape, page)?;
            return FAMILIES.iter().try_for_each(|(_, write)| write(scrape, page));
        };
        for (prefix, families) in [("rabbitmq_detailed_", FAMILIES), ("rabbitmq_cluster_", CLUSTER_FAMILIES)] {
            page.prefix = prefix;
            for (_, write) in families.iter().filter(|(name, _)| chosen.iter().any(|one| one == name)) {
                write(scrape, page)?;
            }
        }
        Ok(())
    }
}
