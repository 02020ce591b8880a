//! `/api/parameters`, `/api/global-parameters` and `/api/cluster-name`.
//!
//! A runtime parameter is a shovel, an upstream or a set of those, or another view of a policy or of a vhost's limits.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Api, Body, Caller, Error, Routes, Scope, State, View, Who, change, limits};
use crate::broker::{CLUSTER_NAME, Definition, Key, ParameterSpec, UPSTREAM, UPSTREAM_SET, VhostSpec};
use crate::exception::{Exception, ReplyCode};
use crate::ops::definitions::describe::{self, LIMITS, LIMITS_NAME, OPERATOR_POLICY, POLICY, SHOVEL};
use crate::ops::definitions::forms::{self, Policy};
use crate::ops::definitions::limits::{Changes, none as no_limits};

pub fn routes() -> Routes {
    const ONE: &str = "/api/parameters/{component}/{vhost}/{name}";
    Routes::new()
        .get("/api/parameters", Who::Policymaker, list)
        .get("/api/parameters/{component}", Who::Policymaker, list)
        .get("/api/parameters/{component}/{vhost}", Who::Policymaker, list)
        .get(ONE, Who::Policymaker, show)
        .put(ONE, Who::Policymaker, put)
        .delete(ONE, Who::Policymaker, clear)
        .get("/api/global-parameters", Who::Policymaker, list_global)
        .get("/api/global-parameters/{name}", Who::Policymaker, show_global)
        .put("/api/global-parameters/{name}", Who::Administrator, put_global)
        .delete("/api/global-parameters/{name}", Who::Administrator, clear_global)
        .get("/api/cluster-name", Who::Management, show_cluster_name)
        .put("/api/cluster-name", Who::Administrator, put_cluster_name)
}

#[derive(Deserialize)]
struct Component {
    component: Option<String>,
}

#[derive(Deserialize)]
struct Target {
    component: String,
    vhost: String,
    name: String,
}

#[derive(Deserialize)]
struct Setting {
    value: Value,
}

#[derive(Deserialize)]
struct ClusterName {
    name: String,
}

impl Target {
    /// Of the definition that holds it, if there can be one.
    fn key(&self) -> Option<Key> {
        let Self { component, vhost, name } = self;
        match component.as_str() {
            LIMITS if name == LIMITS_NAME => Some(Key::Vhost(vhost.clone())),
            POLICY | OPERATOR_POLICY => {
                Some(Key::Policy { vhost: vhost.clone(), operator: component == OPERATOR_POLICY, name: name.clone() })
            }
            _ => forms::link_key(component, vhost, name),
        }
    }

    fn find(&self, api: &Api, caller: &Caller) -> Result<Value, Exception> {
        let Self { component, vhost, name } = self;
        let found = self.key().and_then(|key| api.broker.definition(&key)).and_then(|one| as_parameter(caller, one));
        found.ok_or_else(|| {
            ReplyCode::NotFound.because(format_args!("no {component} parameter '{name}' in vhost '{vhost}'"))
        })
    }

    /// RabbitMQ lets a policymaker change limits and operator policies this way, though they exist to bind one.
    fn writable_key(&self, caller: &Caller) -> Result<Key, Error> {
        match (self.component.as_str(), self.key()) {
            (POLICY, _) => Err(Error::bad_request("policies are not set as parameters")),
            (SHOVEL | UPSTREAM | UPSTREAM_SET, Some(key)) => Ok(key),
            (_, Some(key)) => caller.require(Who::Administrator).map(|()| key),
            (LIMITS, None) => Err(Error::bad_request(format_args!("the one {LIMITS} parameter is '{LIMITS_NAME}'"))),
            (other, None) => Err(Error::bad_request(format_args!(
                "component {other} not found: leveret has {UPSTREAM}, {UPSTREAM_SET}, {OPERATOR_POLICY}, {SHOVEL} and {LIMITS}"
            ))),
        }
    }
}

/// [`describe::parameter`], without the passwords that the caller may not see.
pub fn as_parameter(caller: &Caller, mut definition: Definition) -> Option<Value> {
    if let Definition::Shovel { spec, .. } | Definition::Upstream { spec, .. } = &mut definition {
        hide_passwords(spec, caller);
    }
    describe::parameter(definition)
}

/// A password in a URI may open more than this vhost, so it is only for administrators and for whoever wrote it.
fn hide_passwords(spec: &mut ParameterSpec, caller: &Caller) {
    if caller.is(Who::Administrator) || caller.author() == spec.user {
        return;
    }
    for (_, given) in spec.value.as_object_mut().into_iter().flatten().filter(|(key, _)| key.ends_with("uri")) {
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

async fn list(api: State, scope: Scope, path: Option<Path<Component>>, view: View) -> Result<Response, Error> {
    let component = path.and_then(|Path(path)| path.component);
    // As in RabbitMQ, policies are listed only on request.
    let wanted = move |kind: &str| component.as_ref().map_or(kind != POLICY, |component| component == kind);
    view.values(move || {
        let all = api.broker.definitions(|key| match key {
            Key::Shovel { vhost, .. } => wanted(SHOVEL) && scope.has_vhost(vhost),
            Key::Upstream { vhost, is_set, .. } => {
                wanted(if *is_set { UPSTREAM_SET } else { UPSTREAM }) && scope.has_vhost(vhost)
            }
            Key::Vhost(vhost) => wanted(LIMITS) && scope.has_vhost(vhost),
            Key::Policy { vhost, operator, .. } => {
                wanted(if *operator { OPERATOR_POLICY } else { POLICY }) && scope.has_vhost(vhost)
            }
            _ => false,
        });
        all.into_iter().filter_map(|one| as_parameter(&scope.caller, one)).collect()
    })
    .await
}

async fn show(api: State, caller: Caller, Path(target): Path<Target>) -> Result<Json<Value>, Error> {
    Ok(Json(target.find(&api, &caller)?))
}

async fn put(
    api: State,
    caller: Caller,
    Path(target): Path<Target>,
    Body(Setting { value }): Body<Setting>,
) -> Result<StatusCode, Error> {
    let invalid = |error| Error::bad_request(format_args!("value: {error}"));
    match target.writable_key(&caller)? {
        Key::Policy { vhost, operator, name } => {
            let spec = Policy::deserialize(value).map_err(invalid)?.named(name, operator);
            change::declare(&api, Definition::Policy { vhost, spec }).await
        }
        key @ (Key::Shovel { .. } | Key::Upstream { .. }) => {
            let stored = api.broker.definition(&key);
            change::declare(&api, forms::link(key, value, caller.author(), stored).map_err(Error::bad_request)?).await
        }
        key => {
            let is_new = target.find(&api, &caller).is_err();
            replace_limits(&api, key, BTreeMap::deserialize(value).map_err(invalid)?).await?;
            Ok(change::put_status(is_new))
        }
    }
}

async fn clear(api: State, caller: Caller, Path(target): Path<Target>) -> Result<StatusCode, Error> {
    api.broker.find_to_delete(|| target.find(&api, &caller)).await?;
    match target.writable_key(&caller)? {
        key @ (Key::Policy { .. } | Key::Shovel { .. } | Key::Upstream { .. }) => change::remove(&api, key).await,
        key => replace_limits(&api, key, BTreeMap::new()).await,
    }
}

async fn replace_limits(api: &State, vhost: Key, given: Changes) -> Result<StatusCode, Error> {
    let unset = no_limits(Definition::Vhost(VhostSpec::default()));
    limits::update(api, vhost, unset.chain(given).collect()).await
}

async fn list_global(api: State, view: View) -> Result<Response, Error> {
    let wanted = |key: &Key| matches!(key, Key::GlobalParameter(_));
    view.values(move || api.broker.definitions(wanted).into_iter().filter_map(describe::parameter).collect()).await
}

async fn show_global(api: State, Path(name): Path<String>) -> Result<Json<Value>, Error> {
    let key = Key::GlobalParameter(name);
    Ok(Json(api.broker.definition(&key).and_then(describe::parameter).ok_or_else(|| key.not_found())?))
}

async fn put_global(
    api: State,
    Path(name): Path<String>,
    Body(Setting { value }): Body<Setting>,
) -> Result<StatusCode, Error> {
    change::declare(&api, Definition::GlobalParameter { name, value }).await
}

async fn clear_global(api: State, Path(name): Path<String>) -> Result<StatusCode, Error> {
    change::remove(&api, Key::GlobalParameter(name)).await
}

async fn show_cluster_name(api: State) -> Json<Value> {
    Json(json!({"name": api.broker.cluster_name()}))
}

async fn put_cluster_name(api: State, Body(ClusterName { name }): Body<ClusterName>) -> Result<StatusCode, Error> {
    change::declare(&api, Definition::GlobalParameter { name: CLUSTER_NAME.into(), value: name.into() }).await?;
    Ok(StatusCode::NO_CONTENT)
}
