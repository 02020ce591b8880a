//! `/api/shovels`: how each shovel is doing. One is defined as a [parameter](super::parameters).

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use serde_json::{Value, json};

use super::{Api, Caller, Error, Others, Routes, Scope, State, View, Who, change};
use crate::broker::{Definition, Key, ShovelSpec};
use crate::ops::definitions::{describe, forms};
use crate::ops::shovel::{self, Settings};

pub fn routes() -> Routes {
    const ONE: &str = "/api/shovels/vhost/{vhost}/{name}";
    Routes::new()
        .get("/api/shovels", Who::Monitoring, list)
        .get("/api/shovels/{vhost}", Who::Monitoring, list)
        .get(ONE, Who::Policymaker, show)
        .delete(ONE, Who::Policymaker, delete)
        .delete("/api/shovels/vhost/{vhost}/{name}/restart", Who::Policymaker, restart)
}

pub async fn put(api: &State, caller: &Caller, names: (String, String), value: Value) -> Result<StatusCode, Error> {
    let stored = api.broker.definition(&Key::Shovel { vhost: names.0.clone(), name: names.1.clone() });
    let definition = forms::shovel(names, value, caller.author(), stored).map_err(Error::bad_request)?;
    change::declare(api, definition).await
}

/// [`describe::parameter`], without the passwords of a shovel that the caller may not see.
pub fn as_parameter(caller: &Caller, mut definition: Definition) -> Option<Value> {
    if let Definition::Shovel { spec, .. } = &mut definition {
        hide_passwords(spec, caller);
    }
    describe::parameter(definition)
}

/// A password in a URI may open more than this vhost, so it is only for administrators and for whoever wrote it.
fn hide_passwords(spec: &mut ShovelSpec, caller: &Caller) {
    if caller.is(Who::Administrator) || caller.author() == spec.user {
        return;
    }
    for (_, given) in spec.value.as_object_mut().into_iter().flatten().filter(|(key, _)| key.ends_with("-uri")) {
        let uris = if let Value::Array(list) = given { &mut list[..] } else { std::slice::from_mut(given) };
        for uri in uris {
            // A user without a password is refused, so what is shown cannot replace the real URI by mistake.
            if let Some((login, host)) = uri.as_str().and_then(|text| text.rsplit_once('@')) {
                let scheme_and_user = Vec::from_iter(login.split(':').take(2)).join(":");
                *uri = format!("{scheme_and_user}@{host}").into();
            }
        }
    }
}

async fn list(api: State, scope: Scope, others: Others, view: View) -> Result<Response, Error> {
    let wanted = move |key: &Key| matches!(key, Key::Shovel { vhost, .. } if scope.has_vhost(vhost));
    let own = move || api.broker.definitions(wanted).iter().filter_map(|one| describe(&api, one)).collect();
    let name = |shovel: &Value| shovel["name"].as_str().unwrap_or_default().into();
    view.list_across((&others, "name"), own, name, |shovel, out| out.extend(shovel.clone())).await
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
            Ok(Definition::Shovel { vhost, spec: ShovelSpec { restarts: spec.restarts + 1, ..spec } })
        }
        _ => Err(key.not_found()),
    };
    change::update(&api, key.clone(), move |stored| restart(&key, stored)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// `None` unless this node runs it.
fn describe(api: &Api, definition: &Definition) -> Option<Value> {
    let Definition::Shovel { vhost, spec } = definition else { return None };
    let status = api.node.shovels.status(&definition.key()?)?;
    let (state, reason) = match status.state {
        shovel::State::Starting => ("starting", None),
        shovel::State::Running => ("running", (status.refused > 0).then_some(status.refusal)),
        shovel::State::Terminated(reason) => ("terminated", Some(reason)),
    };
    let since = humantime::format_rfc3339_seconds(status.since).to_string().replace('T', " ").replace('Z', "");
    let settings = Settings::read(&spec.value).ok();
    let mut described = json!({
        "node": api.name(),
        "timestamp": since,
        "name": spec.name,
        "vhost": vhost,
        "type": "dynamic",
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
    for (key, text) in settings.iter().flat_map(Settings::names).chain(reason.as_deref().map(|why| ("reason", why))) {
        described[key.replace('-', "_")] = text.into();
    }
    Some(described)
}
