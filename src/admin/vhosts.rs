//! `/api/vhosts`.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use serde_json::json;

use super::samples::Sampling;
use super::traffic::{self, Elsewhere};
use super::{Api, Body, Caller, Error, Object, Others, Precondition, Routes, Scope, State, View, Who};
use super::{change, placement};
use crate::auth::PermissionSpec;
use crate::broker::{Applied, Change, Definition, Key, Vhost, VhostSpec};
use crate::cluster::{self, NodeView};
use crate::message::Millis;
use crate::metrics::history::Subject;
use crate::ops::definitions::describe;
use crate::ops::definitions::forms::VhostSettings;

pub fn routes() -> Routes {
    const PROTECTION: &str = "/api/vhosts/{vhost}/deletion/protection";
    Routes::new()
        .get("/api/vhosts", Who::Observer, list)
        .get("/api/vhosts/{vhost}", Who::Administrator, show)
        .put("/api/vhosts/{vhost}", Who::Administrator, put)
        .delete("/api/vhosts/{vhost}", Who::Administrator, delete)
        .post(PROTECTION, Who::Administrator, async |api, name| protect(api, name, true).await)
        .delete(PROTECTION, Who::Administrator, async |api, name| protect(api, name, false).await)
}

async fn list(api: State, scope: Scope, others: Others, sampling: Sampling, view: View) -> Result<Response, Error> {
    let subject = |vhost: &Vhost| Subject::Vhost(vhost.name.clone());
    let samples =
        sampling.fetch(&api, &others, || scope.observed_vhosts().iter().map(|vhost| subject(vhost)).collect()).await?;
    let (elsewhere, ()) = tokio::join!(Elsewhere::ask(&others, &view), others.refresh_counts());
    let (observed, cluster) = (scope.observed_vhosts(), api.cluster().and_then(|cluster| cluster.view()));
    view.list(
        move || observed,
        |vhost| vhost.name.clone(),
        move |vhost, out| {
            describe(&api, cluster.as_ref(), vhost, &elsewhere, out);
            out.put_with("accessible", || scope.has_vhost(&vhost.name));
            samples.add_sums(&[subject(vhost)], &[], out);
        },
    )
    .await
}

async fn show(
    api: State,
    Path(name): Path<String>,
    others: Others,
    sampling: Sampling,
    view: View,
) -> Result<Response, Error> {
    let (vhost, subjects) = (api.broker.vhost(&name)?, [Subject::Vhost(name)]);
    let samples = sampling.fetch(&api, &others, || subjects.to_vec()).await?;
    let (elsewhere, ()) = tokio::join!(Elsewhere::ask(&others, &view), others.refresh_counts());
    view.show(move |out| {
        describe(&api, api.cluster().and_then(|cluster| cluster.view()).as_ref(), &vhost, &elsewhere, out);
        samples.add_sums(&subjects, &[], out);
        if out.has_stats() {
            out.put_with("retained_messages", || vhost.retained.count());
        }
    })
    .await
}

/// Whoever creates a vhost gets every permission in it.
async fn put(
    api: State,
    caller: Caller,
    Path(name): Path<String>,
    only: Precondition,
    Body(new): Body<VhostSettings>,
) -> Result<StatusCode, Error> {
    let broker = api.broker.clone();
    let applied = change::durably(&api, async move {
        let (tracing, key) = (new.tracing, Key::Vhost(name.clone()));
        let change = |current: Option<Definition>| {
            only.check(&key, current.as_ref())?;
            new.clone().onto(broker.new_vhost(name.clone()), current)
        };
        let applied = broker.update(&key, change).await.map_err(Precondition::refused)?;
        if let Some(on) = tracing {
            broker.vhost(&name)?.set_tracing(on);
        }
        let Some(user) = caller.stored_name().filter(|_| applied.changed) else { return Ok(applied) };
        let [configure, write, read] = [".*"; 3].map(String::from);
        let spec = PermissionSpec { user: user.into(), configure, write, read };
        let granted = broker.apply(Change::Declare(Definition::Permission { vhost: name, spec })).await?;
        Ok::<_, Error>(Applied { changed: true, ..granted })
    });
    Ok(change::put_status(applied.await?.changed))
}

async fn delete(api: State, Path(name): Path<String>) -> Result<StatusCode, Error> {
    change::remove(&api, Key::Vhost(name)).await.map_err(Error::bad_is_failed_condition)
}

async fn protect(api: State, Path(name): Path<String>, protected_from_deletion: bool) -> Result<StatusCode, Error> {
    let key = Key::Vhost(name);
    let missing = key.not_found();
    let update = move |current| match current {
        Some(Definition::Vhost(spec)) => Ok(Definition::Vhost(VhostSpec { protected_from_deletion, ..spec })),
        _ => Err(missing.clone()),
    };
    change::update(&api, key, update).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn describe(api: &Api, cluster: Option<&cluster::View>, vhost: &Vhost, elsewhere: &Elsewhere, out: &mut Object<'_>) {
    out.extend(describe::vhost(&vhost.spec()));
    out.put("tracing", vhost.is_tracing());
    out.put("protected_from_deletion", vhost.spec().protected_from_deletion);
    out.put_with("cluster_state", || {
        let state = |node: NodeView| (node.name, if node.running { "running" } else { "nodedown" });
        let nodes = api.cluster().and_then(|cluster| cluster.outline()).map(|view| view.nodes);
        nodes.map_or_else(|| json!({api.name(): "running"}), |nodes| nodes.into_iter().map(state).collect())
    });
    if out.has_stats() {
        let now = Millis::now();
        traffic::depths(&vhost.queues().iter().map(|queue| queue.traffic(now)).sum(), out);
        placement::qualify_totals(cluster, &vhost.queues(), out);
        out.nest("message_stats", |out| traffic::of_clients(&traffic::within(&api.connections, Some(vhost)), out));
        let (received, sent) = api.connections.bytes_in(vhost, now);
        out.meter("recv_oct", received);
        out.meter("send_oct", sent);
        elsewhere.add("", &vhost.name, out);
    }
}
