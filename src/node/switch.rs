//! Enables and disables plugins while the node runs.

use std::path::Path;

use anyhow::Context;

use super::app::App;
use super::events;
use super::http::Web;
use super::plugins::{Addresses, OF_PROCESS, set_listed, switches};
use crate::admin::ListenerPlugin;
use crate::broker::{Broker, Change, EVENT_PLUGIN, MetadataWrite, SWITCHES_KEY};
use crate::config::Config;
use crate::flavor::enabled_plugins;

/// Changes nothing unless it can open every listener. The app is running.
pub async fn run(plugins: &[ListenerPlugin], on: bool, app: &mut App, web: &mut Web) -> anyhow::Result<()> {
    let starting = plugins.iter().filter(|&&plugin| on && !app.servers.has(plugin) && !web.servers.has(plugin));
    let bound = starting.flat_map(|&plugin| Vec::from_iter(Addresses::of(plugin, &app.config).bind()));
    let sockets = bound.map(|(_, socket)| socket).collect::<anyhow::Result<Vec<_>>>()?;

    match app.config.enabled_plugins_file.clone() {
        Some(file) => list_in(&file, plugins, on, &mut app.config),
        None => store(plugins, on, &app.broker).await?,
    }
    for socket in sockets {
        match socket.protocol.plugin() {
            Some(plugin) if OF_PROCESS.contains(&plugin) => web.open(socket, app),
            _ => app.open(socket),
        }
    }
    if !on {
        web.close(plugins).await;
        app.close(plugins).await;
    }
    Ok(())
}

/// It holds for the whole cluster.
pub async fn event_exchange(on: bool, app: &mut App) -> anyhow::Result<()> {
    match on {
        true => events::declare_exchange(&app.config, &app.broker).await?,
        false => app.broker.synced(app.broker.apply(Change::DeleteEventExchange).await?.position).await?,
    }
    if let Some(listed) = &mut app.config.plugins {
        listed.retain(|name| name != EVENT_PLUGIN);
        listed.extend(on.then(|| EVENT_PLUGIN.into()));
    }
    app.config.enabled_plugins_file.iter().for_each(|file| write_list(file, &[EVENT_PLUGIN], on));
    Ok(())
}

async fn store(plugins: &[ListenerPlugin], on: bool, broker: &Broker) -> anyhow::Result<()> {
    let mut switches = switches(broker)?;
    switches.extend(plugins.iter().map(|&plugin| (plugin, on)));
    let position = broker.write_metadata([MetadataWrite::new(SWITCHES_KEY, &switches)]);
    broker.synced(position).await.context("cannot store which plugins are enabled")?;
    for plugin in plugins {
        tracing::info!("{} is {}, and stays so whatever flags and settings say", plugin.name(), state(on));
    }
    Ok(())
}

fn list_in(file: &Path, plugins: &[ListenerPlugin], on: bool, config: &mut Config) {
    for &plugin in plugins {
        set_listed(config, plugin, on);
        tracing::info!("{} is {}", plugin.name(), state(on));
    }
    write_list(file, &Vec::from_iter(plugins.iter().map(|plugin| plugin.name())), on);
}

/// The file may be root's, and is then written by `rabbitmq-plugins` alone.
fn write_list(file: &Path, names: &[&str], on: bool) {
    if let Err(error) = enabled_plugins::switch(file, names, on) {
        tracing::warn!("{error}; unless rabbitmq-plugins writes it, this lasts only until the next start");
    }
}

fn state(on: bool) -> &'static str {
    if on { "enabled" } else { "disabled" }
}
