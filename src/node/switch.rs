//! Enables and disables plugins while the node runs.

use anyhow::Context;

use super::app::App;
use super::http::Web;
use super::plugins::{Addresses, OF_PROCESS, switches};
use crate::admin::ListenerPlugin;
use crate::broker::{MetadataWrite, SWITCHES_KEY};

/// Changes nothing unless it can open every listener. The app is running.
pub async fn run(plugins: &[ListenerPlugin], on: bool, app: &mut App, web: &mut Web) -> anyhow::Result<()> {
    let starting = plugins.iter().filter(|&&plugin| on && !app.servers.has(plugin) && !web.servers.has(plugin));
    let bound = starting.flat_map(|&plugin| Vec::from_iter(Addresses::of(plugin, &app.config).bind()));
    let sockets = bound.map(|(_, socket)| socket).collect::<anyhow::Result<Vec<_>>>()?;

    let mut switches = switches(&app.broker)?;
    switches.extend(plugins.iter().map(|&plugin| (plugin, on)));
    let position = app.broker.write_metadata([MetadataWrite::new(SWITCHES_KEY, &switches)]);
    app.broker.synced(position).await.context("cannot store which plugins are enabled")?;

    for plugin in plugins {
        let state = if on { "enabled" } else { "disabled" };
        tracing::info!("{} is {state}, and stays so whatever flags and settings say", plugin.name());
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
