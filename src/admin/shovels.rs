//! `/api/shovels`: how each shovel is doing. One is defined as a [parameter](super::parameters).

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use serde_json::{Value, json};

use super::parameters::as_parameter;
use super::{Api, Caller, Error, Others, Routes, Scope, State, View, Who, change};
use crate::broker::{Definition, Key, ParameterSpec};
use crate::ops::shovel::{self, Kind, Settings, Shovel};

pub fn routes() -> Routes {
    const ONE: &str = "/api/shovels/vhost/{vhost}/{name}";
    Routes::new()
        .get("/api/shovels", Who::Monitoring, list)
        .get("/api/shovels/{vhost}", Who::Monitoring, list)
        .get(ONE, Who::Policymaker, show)
        .delete(ONE, Who::Policymaker, delete)
        .delete("/api/shovels/vhost/{vhost}/{name}/restart", Who::Policymaker, restart)
}

async fn list(api: State, scope: Scope, others: Others, view: View) -> Result<Response, Error> {
    let own = move || {
        api.node.shovels.all().iter().filter(|one| scope.has_vhost(&one.vhost)).map(|one| describe(&api, one)).collect()
    };
    let name = |shovel: &Value| shovel["name"].as_str().unwrap_or_default().into();
    view.list_across((&others, "name"), own, name, |shovel, out| out.extend(shovel.clone())).await
}

/// The names of the static shovels on the nodes in reach.
pub async fn statics(api: &Api, others: &Others) -> BTreeSet<String> {
    let own = Value::from_iter(api.node.shovels.all().iter().map(|one| describe(api, one)));
    let theirs = others.ask_at("/api/shovels").await;
    let all = theirs.iter().chain([&own]).filter_map(Value::as_array).flatten();
    all.filter(|one| one["type"] == "static").filter_map(|one| Some(one["name"].as_str()?.into())).collect()
}

/// As in RabbitMQ, this is the parameter.
async fn show(api: State, caller: Caller, Path((vhost, name)): Path<(String, String)>) -> Result<Json<Value>, Error> {
    let key = Key::Shovel { vhost, name };
    let found = api.broker.definition(&key).and_then(|shovel| as_parameter(&caller, shovel));
    Ok(Json(found.ok_or_else(|| key.not_found())?))
}

async fn delete(api: State, Path((vhost, name)): Path<(String, String)>) -> Result<StatusCode, Error> {
    change::remove(&api, Key::Shovel { vhost, name }).await
}

/// It is a change of the definition, so it reaches whichever node runs the shovel.
async fn restart(api: State, Path((vhost, name)): Path<(String, String)>) -> Result<StatusCode, Error> {
    let key = Key::Shovel { vhost, name };
    let restart = move |key: &Key, stored| match stored {
        Some(Definition::Shovel { vhost, spec }) => {
            Ok(Definition::Shovel { vhost, spec: ParameterSpec { restarts: spec.restarts + 1, ..spec } })
        }
        _ => Err(key.not_found()),
    };
    change::update(&api, key.clone(), move |stored| restart(&key, stored)).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn describe(api: &Api, Shovel { kind, vhost, spec, status, .. }: &Shovel) -> Value {
    let status = status.lock().clone();
    let state = match status.state {
        shovel::State::Starting => "starting",
        shovel::State::Running => "running",
        shovel::State::Terminated(_) => "terminated",
    };
    let settings = Settings::read(&spec.value).ok();
    let mut described = json!({
        "node": api.name(),
        "timestamp": status.timestamp(),
        "name": spec.name,
        "vhost": vhost,
        "type": if let Kind::Static = kind { "static" } else { "dynamic" },
        "state": state,
        "blocked_status": if status.blocked { "blocked" } else { "running" },
        "forwarded": status.forwarded,
        "unroutable": status.unroutable,
        "pending": status.pending,
        "refused": status.refused,
        "remaining": status.remaining.map_or(json!("unlimited"), Value::from),
        "src_protocol": settings.as_ref().map(|settings| settings.source.protocol),
        "src_uri": status.uris[0],
        "dest_protocol": settings.as_ref().map(|settings| settings.destination.protocol),
        "dest_uri": status.uris[1],
    });
    for (key, text) in settings.iter().flat_map(Settings::names).chain(status.trouble().map(|why| ("reason", why))) {
        described[key.replace('-', "_")] = text.into();
    }
    described
}
