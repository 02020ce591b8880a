//! The node's event log and its event exchange.

use std::sync::Arc;

use anyhow::Context;
use serde_json::json;

use crate::broker::{Broker, Change, Definition, EVENT_PLUGIN, ExchangeSpec};
use crate::config::Config;
use crate::events::{Class, Event, Limits};

/// A node that cannot keep events still serves its clients.
pub fn open_log(config: &Config, broker: &Broker) {
    let limits = Limits { max_size: config.events.max_size, max_age: config.events.max_age };
    if let Err(error) = broker.events.open(&config.data_dir.join("events"), limits, tokio::runtime::Handle::current()) {
        tracing::error!(%error, "cannot open the event log; events are not kept until the next start");
    }
    let started = Event::new("node.started").named(&broker.node_name);
    let started = started.with(json!({"version": env!("CARGO_PKG_VERSION"), "unclean": broker.journal.had_crashed()}));
    let reason = broker.journal.had_crashed().then(|| "after an unclean stop".into());
    broker.events.record(Class::Node, Event { reason, ..started });
}

pub fn close_log(broker: &Broker) {
    broker.events.record(Class::Node, Event::new("node.stopped").named(&broker.node_name));
    broker.events.close();
}

/// For a start, if the list of plugins has it. That is no use of a new node.
pub async fn declare_listed_exchange(config: &Config, broker: &Arc<Broker>) -> anyhow::Result<()> {
    if config.plugins.iter().flatten().any(|name| name == EVENT_PLUGIN) {
        let was_new = broker.is_new();
        declare_exchange(config, broker).await?;
        if was_new {
            broker.mark_as_new();
        }
    }
    Ok(())
}

/// Like RabbitMQ, it makes the vhost if that is missing.
pub async fn declare_exchange(config: &Config, broker: &Arc<Broker>) -> anyhow::Result<()> {
    if broker.event_exchange_vhost().is_some() {
        return Ok(());
    }
    let vhost = config.events.exchange_vhost.as_ref().unwrap_or(&config.default_vhost).clone();
    let missing = broker.vhost(&vhost).is_err().then(|| Definition::Vhost(broker.new_vhost(vhost.clone())));
    for definition in missing.into_iter().chain([Definition::Exchange { vhost, spec: ExchangeSpec::for_events() }]) {
        let applied = broker.apply(Change::Declare(definition)).await.context("cannot declare the event exchange")?;
        broker.synced(applied.position).await?;
    }
    Ok(())
}
