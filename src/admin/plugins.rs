//! `/api/plugins`: the plugins that this node can switch on and off, and the exchange types that users have installed.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Request};
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Api, Body, Error, ListenerPlugin, NodeCommand, Routes, State, View, Who, body, change};
use crate::broker::{Definition, EVENT_PLUGIN, Key};
use crate::flavor::catalog;
use crate::routing::PluginSpec;

/// RabbitMQ's name for a plugin is this and leveret's.
const RABBITMQ: &str = "rabbitmq_";

impl ListenerPlugin {
    fn listeners(self, api: &Api) -> Vec<String> {
        let all = api.node.all_listeners().into_iter();
        all.filter(|listener| listener.plugin == Some(self)).map(|listener| listener.address.to_string()).collect()
    }

    fn describe(self, api: &Api) -> Value {
        let listeners = self.listeners(api);
        let state = if listeners.is_empty() { "disabled" } else { "enabled" };
        json!({"name": self.name(), "rabbitmq_name": rabbitmq_name(self.name()), "state": state, "listeners": listeners})
    }
}

fn rabbitmq_name(name: &str) -> String {
    format!("{RABBITMQ}{name}")
}

fn describe_built_in(name: &str) -> Value {
    json!({"name": name, "rabbitmq_name": rabbitmq_name(name), "state": "always on", "listeners": []})
}

fn describe_event_exchange(api: &Api) -> Value {
    let state = if api.broker.event_exchange_vhost().is_some() { "enabled" } else { "disabled" };
    json!({"name": EVENT_PLUGIN, "rabbitmq_name": rabbitmq_name(EVENT_PLUGIN), "state": state, "listeners": []})
}

fn describe_all(api: &Api) -> Vec<Value> {
    let installed = api.broker.plugin_names().into_iter().map(|name| {
        let failures = api.broker.plugin(&name).map(|plugin| plugin.failures());
        json!({"name": name, "rabbitmq_name": "", "state": "installed", "listeners": [], "failures": failures})
    });
    ListenerPlugin::ALL
        .into_iter()
        .map(|plugin| plugin.describe(api))
        .chain([describe_event_exchange(api)])
        .chain(catalog::built_in().map(describe_built_in))
        .chain(installed)
        .collect()
}

/// Under RabbitMQ's names, where it has them.
pub fn enabled(api: &Api) -> Vec<String> {
    let plugins =
        ListenerPlugin::ALL.into_iter().filter(|plugin| !plugin.listeners(api).is_empty()).map(ListenerPlugin::name);
    plugins
        .chain(api.broker.event_exchange_vhost().map(|_| EVENT_PLUGIN))
        .chain(catalog::built_in())
        .map(rabbitmq_name)
        .chain(api.broker.plugin_names())
        .collect()
}

pub fn routes() -> Routes {
    Routes::new()
        .get("/api/plugins", Who::Monitoring, list)
        .post("/api/plugins/enable", Who::Administrator, async |api, names| switch(api, names, true).await)
        .post("/api/plugins/disable", Who::Administrator, async |api, names| switch(api, names, false).await)
        .put("/api/plugins/installed/{name}", Who::Administrator, install)
        .delete("/api/plugins/installed/{name}", Who::Administrator, uninstall)
}

async fn list(api: State, view: View) -> Result<Response, Error> {
    view.values(move || describe_all(&api)).await
}

#[derive(Deserialize)]
struct Names {
    names: Vec<String>,
}

/// Switches all or none, and describes those that it concerned.
async fn switch(api: State, Body(Names { names }): Body<Names>, on: bool) -> Result<Json<Vec<Value>>, Error> {
    let (mut plugins, mut built_in, mut has_events) = (Vec::new(), Vec::new(), false);
    for given in &names {
        let name = given.strip_prefix(RABBITMQ).unwrap_or(given);
        let is_built_in = catalog::built_in().any(|known| known == name);
        if let Some(plugin) = ListenerPlugin::ALL.into_iter().find(|plugin| plugin.name() == name) {
            plugins.push(plugin);
            plugins.extend(plugin.dependent().filter(|dependent| !on && !dependent.listeners(&api).is_empty()));
        } else if name == EVENT_PLUGIN {
            has_events = true;
        } else if is_built_in && on {
            built_in.push(describe_built_in(name));
        } else if is_built_in {
            return Err(Error::bad_request(format_args!("{given} is built in, and cannot be disabled")));
        } else if api.broker.plugin(given).is_some() {
            return Err(Error::bad_request(format_args!("{given} is on for as long as it is installed")));
        } else {
            return Err(Error::not_found(format_args!(
                "no plugin '{given}'; `leveretctl plugins list` shows them all"
            )));
        }
    }
    plugins.sort_unstable();
    plugins.dedup();
    api.command(NodeCommand::Switch { plugins: plugins.clone(), on }).await?;
    if has_events {
        api.command(NodeCommand::SwitchEventExchange { on }).await?;
    }
    let events = has_events.then(|| describe_event_exchange(&api));
    Ok(Json(plugins.into_iter().map(|plugin| plugin.describe(&api)).chain(events).chain(built_in).collect()))
}

#[derive(Deserialize)]
struct Upload {
    module: Arc<str>,
}

async fn install(api: State, Path(name): Path<String>, request: Request) -> Result<StatusCode, Error> {
    let json = body::read(request, 2 * PluginSpec::MAX_SIZE).await?;
    let checked = tokio::task::spawn_blocking(move || {
        let Upload { module } = body::parse(&json).map_err(Error::bad_request)?;
        let definition = Definition::Plugin(PluginSpec { name, module });
        // First, so that what is no module holds up no other change, and is sent to no other node.
        definition.check(None)?;
        Ok::<_, Error>(definition)
    });
    change::declare(&api, checked.await.map_err(Error::internal)??).await
}

async fn uninstall(api: State, Path(name): Path<String>) -> Result<StatusCode, Error> {
    change::remove(&api, Key::Plugin(name)).await
}
