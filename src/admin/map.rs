//! `/api/map`: a vhost's exchanges, queues and consumers, with the rate on each edge between them.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, RawQuery};
use axum::response::{IntoResponse, Response};
use futures_util::future::OptionFuture;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Error, Others, Routes, State, Who};
use crate::broker::{Broker, Counts, Exchange, Freshness, Queue, Vhost};
use crate::client::Connections;
use crate::message::Millis;
use crate::metrics::{Reading, Readings, Stat};
use crate::routing::Destination;

const DEFAULT_LIMIT: usize = 60;
const MAX_LIMIT: usize = 500;
const KEYS_OF_AN_EDGE: usize = 5;
const CONNECTIONS_OF_A_QUEUE: usize = 8;

pub fn routes() -> Routes {
    Routes::new().get("/api/map/{vhost}", Who::Management, show)
}

#[derive(Deserialize)]
struct Choice {
    /// Part of a name, in any letter case.
    #[serde(default)]
    name: String,
    /// The most queues, and the most exchanges.
    limit: Option<usize>,
}

/// All the bindings from one exchange to one destination.
#[derive(Default)]
struct Edge {
    keys: Vec<String>,
    bindings: usize,
    rate: f64,
}

type Edges = BTreeMap<(String, Destination), Edge>;

/// An exchange or a queue that may be shown, with what decides whether there is room for it.
struct Candidate<T> {
    object: Arc<T>,
    traffic: Readings,
    /// Compared in order; the greater comes first.
    rank: [f64; 3],
}

async fn show(
    api: State,
    Path(vhost): Path<String>,
    Query(choice): Query<Choice>,
    RawQuery(query): RawQuery,
    others: Others,
) -> Result<Response, Error> {
    let (vhost, limit) = (api.broker.vhost(&vhost)?, choice.limit.unwrap_or(DEFAULT_LIMIT));
    if !(1..=MAX_LIMIT).contains(&limit) {
        return Err(Error::bad_request(format_args!("limit must be between 1 and {MAX_LIMIT}, not {limit}")));
    }
    // Also for a relayed request, so that all nodes choose the same queues.
    let counts = OptionFuture::from(api.cluster().map(|cluster| cluster.refresh_counts()));
    let (theirs, _) = tokio::join!(others.ask(query.as_deref().unwrap_or_default()), counts);
    let connections = api.connections.clone();
    let reply = move || {
        let mut map = draw(&connections, &vhost, &choice.name, limit);
        theirs.iter().for_each(|theirs| overlay(&mut map, theirs, limit));
        Json(map).into_response()
    };
    api.offload(reply).await
}

fn draw(connections: &Connections, vhost: &Vhost, name: &str, limit: usize) -> Value {
    let (now, exchanges, queues) = (Millis::now(), vhost.exchanges(), vhost.queues());
    let edges = edges(&connections.broker, &exchanges, &queues, now);
    let name = name.to_lowercase();
    let matches = |candidate: &str| candidate.to_lowercase().contains(&name);
    // The ends of every edge that touches a match.
    let mut near = BTreeSet::new();
    for (source, to) in edges.keys().filter(|(source, to)| matches(source) || matches(name_of(to))) {
        near.extend([Destination::Exchange(source.clone()), to.clone()]);
    }

    let queues = queues.into_iter().filter_map(|object| {
        let (matched, traffic) = (matches(&object.spec.name), object.traffic(now));
        let busy = traffic[Stat::Publish].rate + traffic.deliver_get().rate;
        let rank = [matched.into(), busy, traffic.depth().total as f64];
        (matched || near.contains(&Destination::Queue(object.spec.name.clone()))).then_some(Candidate {
            object,
            traffic,
            rank,
        })
    });
    let (queues, omitted_queues) = highest_ranked(queues.collect(), limit, |queue| &queue.spec.name);
    let mut shown = BTreeSet::from_iter(queues.iter().map(|one| Destination::Queue(one.object.spec.name.clone())));

    let dead_letter_routes = queues.iter().filter_map(|one| one.object.dead_letter_route());
    near.extend(dead_letter_routes.map(|(exchange, _)| Destination::Exchange(exchange)));

    let feeders = BTreeSet::from_iter(edges.keys().filter(|(_, to)| shown.contains(to)).map(|(source, _)| source));
    let exchanges = exchanges.into_iter().filter_map(|object| {
        let (own, traffic) = (&object.spec.name, object.traffic(now));
        let unused = (own.is_empty() || own.starts_with("amq.")) && traffic[Stat::Publish].total == 0;
        let rank = [matches(own).into(), feeders.contains(own).into(), traffic[Stat::Publish].rate];
        ((matches(own) && !unused) || near.contains(&Destination::Exchange(own.clone()))).then_some(Candidate {
            object,
            traffic,
            rank,
        })
    });
    let (exchanges, omitted_exchanges) = highest_ranked(exchanges.collect(), limit, |exchange| &exchange.spec.name);
    shown.extend(exchanges.iter().map(|one| Destination::Exchange(one.object.spec.name.clone())));

    let (mut consumers, mut omitted_consumers) = (Vec::new(), 0);
    for queue in &queues {
        let mut all = consumers_of(connections, &queue.object, now);
        omitted_consumers += all.len().saturating_sub(CONNECTIONS_OF_A_QUEUE);
        all.truncate(CONNECTIONS_OF_A_QUEUE);
        consumers.append(&mut all);
    }
    let mut rates_out = BTreeMap::<&str, f64>::new();
    edges.iter().for_each(|((source, _), edge)| *rates_out.entry(source).or_default() += edge.rate);
    let describe_exchange = |Candidate { object, traffic, .. }: &Candidate<Exchange>| {
        let (spec, rate_in) = (&object.spec, traffic[Stat::Publish].rate);
        let rate_out = rates_out.get(spec.name.as_str()).unwrap_or(&0.0);
        json!({"name": spec.name, "type": spec.kind, "rate_in": rate_in, "rate_out": rate_out})
    };
    let drawn = edges
        .iter()
        .filter(|((source, to), _)| shown.contains(to) && shown.contains(&Destination::Exchange(source.clone())));
    json!({
        "exchanges": Value::from_iter(exchanges.iter().map(describe_exchange)),
        "queues": Value::from_iter(queues.iter().map(describe_queue)),
        "bindings": Value::from_iter(drawn.map(|((source, to), edge)| describe_edge(source, to, edge))),
        "consumers": consumers,
        "omitted": {"exchanges": omitted_exchanges, "queues": omitted_queues, "consumers": omitted_consumers},
    })
}

/// Adds another node's map, which has the consumers and the routing of that node's clients.
fn overlay(map: &mut Value, theirs: &Value, limit: usize) {
    join(map, theirs, ("exchanges", &["name"], &["rate_in", "rate_out"]), |count, _| count < limit);
    let names = |part: &str| {
        let all = map[part].as_array().into_iter().flatten();
        BTreeSet::from_iter(all.map(|one| one["name"].to_string()))
    };
    let (exchanges, queues) = (names("exchanges"), names("queues"));
    let has = |shown: &BTreeSet<String>, name: &Value| shown.contains(&name.to_string());
    join(map, theirs, ("bindings", &["source", "destination", "destination_type"], &["rate"]), |_, edge| {
        let targets = if edge["destination_type"] == "queue" { &queues } else { &exchanges };
        has(&exchanges, &edge["source"]) && has(targets, &edge["destination"])
    });
    join(map, theirs, ("consumers", &["queue", "connection"], &[]), |_, one| has(&queues, &one["queue"]));
    let omitted = [&*map, theirs].map(|map| map["omitted"]["consumers"].as_u64().unwrap_or_default());
    map["omitted"]["consumers"] = omitted.iter().sum::<u64>().into();
}

/// Rows of a part that agree in `keys` have their `rates` summed. Another is added if it `fits` beside so many.
fn join(
    map: &mut Value,
    theirs: &Value,
    (part, keys, rates): (&str, &[&str], &[&str]),
    fits: impl Fn(usize, &Value) -> bool,
) {
    let (Some(own), Some(theirs)) = (map[part].as_array_mut(), theirs[part].as_array()) else { return };
    let key = |row: &Value| Vec::from_iter(keys.iter().map(|&key| row[key].to_string()));
    let places: BTreeMap<_, usize> = own.iter().map(key).zip(0..).collect();
    for row in theirs {
        match places.get(&key(row)) {
            Some(&at) => {
                for &rate in rates {
                    own[at][rate] = [&own[at], row].iter().filter_map(|row| row[rate].as_f64()).sum::<f64>().into();
                }
            }
            None if fits(own.len(), row) => own.push(row.clone()),
            None => {}
        }
    }
}

fn name_of(destination: &Destination) -> &str {
    let (Destination::Queue(name) | Destination::Exchange(name)) = destination;
    name
}

/// The candidates of the highest rank, and how many others there are.
fn highest_ranked<T>(mut all: Vec<Candidate<T>>, limit: usize, name: fn(&T) -> &str) -> (Vec<Candidate<T>>, usize) {
    all.sort_unstable_by(|a, b| {
        b.rank.partial_cmp(&a.rank).unwrap_or(Ordering::Equal).then_with(|| name(&a.object).cmp(name(&b.object)))
    });
    let omitted = all.len().saturating_sub(limit);
    all.truncate(limit);
    (all, omitted)
}

fn edges(broker: &Broker, exchanges: &[Arc<Exchange>], queues: &[Arc<Queue>], now: Millis) -> Edges {
    let mut edges = Edges::new();
    for binding in exchanges.iter().flat_map(|exchange| broker.bindings(exchange)) {
        let edge = edges.entry((binding.source, binding.destination)).or_default();
        edge.bindings += 1;
        if edge.keys.len() < KEYS_OF_AN_EDGE && !edge.keys.contains(&binding.routing_key) {
            edge.keys.push(binding.routing_key);
        }
    }
    // Messages also travel where there is no binding: from the default exchange, and to an alternate one.
    let mut add = |to: Destination, incoming: Vec<(String, Reading)>| {
        for (source, reading) in incoming.into_iter().filter(|(source, seen)| source.is_empty() || seen.rate > 0.0) {
            edges.entry((source, to.clone())).or_default().rate = reading.rate;
        }
    };
    queues.iter().for_each(|queue| add(Destination::Queue(queue.spec.name.clone()), queue.incoming(now)));
    exchanges.iter().for_each(|one| add(Destination::Exchange(one.spec.name.clone()), one.incoming(now)));
    edges
}

/// One for each connection, the busiest first.
fn consumers_of(connections: &Connections, queue: &Queue, now: Millis) -> Vec<Value> {
    let mut by_session = BTreeMap::<_, (u64, f64)>::new();
    for (consumer, _) in queue.consumers() {
        let (count, rate) = by_session.entry(consumer.spec.session).or_default();
        (*count, *rate) = (*count + 1, *rate + consumer.delivered.read(now).rate);
    }
    let mut all = Vec::from_iter(by_session);
    all.sort_by(|(_, (_, a)), (_, (_, b))| b.total_cmp(a));
    let describe = |(session, (count, rate))| {
        let connection = connections.get(session)?;
        Some(json!({
            "queue": queue.spec.name,
            "connection": connection.name(),
            "name": connection.client.provided_name(),
            "count": count,
            "rate": rate,
        }))
    };
    all.into_iter().filter_map(describe).collect()
}

fn describe_queue(Candidate { object: queue, traffic, .. }: &Candidate<Queue>) -> Value {
    let counts @ Counts { unacked, consumers, .. } = queue.counts();
    let is_known = queue.freshness() != Freshness::Unknown;
    let (exchange, routing_key) = queue.dead_letter_route().unzip();
    json!({
        "name": queue.spec.name,
        "type": queue.kind.name(),
        "stale": queue.freshness() != Freshness::Current,
        "messages": is_known.then(|| counts.messages()),
        "messages_unacknowledged": is_known.then_some(unacked),
        "consumers": is_known.then_some(consumers),
        "rate_in": traffic[Stat::Publish].rate,
        "rate_out": traffic.deliver_get().rate,
        "dead_letter_exchange": exchange,
        "dead_letter_routing_key": routing_key.flatten(),
        "dead_end": queue.dead_end().is_some(),
    })
}

fn describe_edge(source: &str, to: &Destination, edge: &Edge) -> Value {
    json!({
        "source": source,
        "destination": name_of(to),
        "destination_type": if matches!(to, Destination::Queue(_)) { "queue" } else { "exchange" },
        "routing_keys": edge.keys,
        "count": edge.bindings,
        "rate": edge.rate,
    })
}
