//! `/api/federation-links`: how each link is doing. Upstreams are [parameters](super::parameters).

use std::sync::Arc;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use super::{Error, Object, Others, Routes, Scope, State, View, Who};
use crate::ops::federation::Link;
use crate::ops::shovel;

pub fn routes() -> Routes {
    let down = |api, scope, others, view| list(api, scope, others, view, true);
    let all = |api, scope, others, view| list(api, scope, others, view, false);
    Routes::new()
        .get("/api/federation-links", Who::Monitoring, all)
        .get("/api/federation-links/{vhost}", Who::Monitoring, all)
        .get("/api/federation-links/state/down", Who::Monitoring, down)
        .get("/api/federation-links/{vhost}/state/down", Who::Monitoring, down)
        .delete("/api/federation-links/vhost/{vhost}/{id}/{node}/restart", Who::Policymaker, restart)
}

pub fn state_name(state: &shovel::State) -> &'static str {
    match state {
        shovel::State::Starting => "starting",
        shovel::State::Running => "running",
        shovel::State::Terminated(_) => "error",
    }
}

async fn list(api: State, scope: Scope, others: Others, view: View, only_down: bool) -> Result<Response, Error> {
    let is_down = |link: &Link| matches!(link.status().state, shovel::State::Terminated(_));
    let mut links = api.node.federation.links();
    links.retain(|link| scope.has_vhost(&link.key.vhost) && (!only_down || is_down(link)));
    let describe = move |link: &Arc<Link>, out: &mut Object<'_>| {
        let (key, status) = (&link.key, link.status());
        out.put("node", api.name());
        out.put("id", key.id());
        out.put("type", key.kind);
        out.put("vhost", &key.vhost);
        out.put("name", &key.name);
        if key.kind == "queue" {
            out.put("queue", &key.name);
            out.put("upstream_queue", &key.name_there);
            out.put("consumer_tag", link.consumer_tag());
        } else {
            out.put("exchange", &key.name);
            out.put("upstream_exchange", &key.name_there);
        }
        out.put("upstream", &key.upstream);
        out.put("uri", &status.uris[0]);
        out.put("status", state_name(&status.state));
        out.put("timestamp", status.timestamp());
        status.trouble().inspect(|reason| out.put("error", reason));
        out.put("blocked", status.blocked);
        out.put("forwarded", status.forwarded);
        out.put("pending", status.pending);
        out.put("refused", status.refused);
    };
    view.list_across((&others, "name"), || links, |link| link.key.name.clone(), describe).await
}

/// Whichever node runs it now answers.
async fn restart(
    api: State,
    Path((vhost, id, _node)): Path<(String, String, String)>,
    others: Others,
) -> Result<Response, Error> {
    let Some(link) =
        api.node.federation.links().into_iter().find(|link| link.key.vhost == vhost && link.key.id() == id)
    else {
        let missing = Error::not_found(format_args!("no federation link '{id}' in vhost '{vhost}'"));
        return others.fall_back(missing).await;
    };
    api.node.federation.restart(&link);
    Ok(StatusCode::NO_CONTENT.into_response())
}
