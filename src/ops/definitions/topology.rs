//! A file's exchange types, exchanges, queues and bindings.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::read::{Entry, Outcome};
use crate::broker::{BindingSpec, Definition, ExchangeSpec, QueueSpec};
use crate::message::json as fields;
use crate::routing::{Destination, PluginSpec};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Options {
    durable: bool,
    auto_delete: bool,
    internal: bool,
    routing_key: String,
    arguments: Map<String, Value>,
}

pub fn plugin(entry: &mut Entry<'_, '_>) -> Outcome {
    entry.add(Definition::Plugin(entry.parse::<PluginSpec>()?))
}

pub fn exchange(entry: &mut Entry<'_, '_>) -> Outcome {
    let Options { durable, auto_delete, internal, arguments, .. } = entry.parse()?;
    let (name, kind, arguments) = (entry.text("name")?, entry.text("type")?, fields::from_json(&arguments)?);
    let spec = ExchangeSpec { name, kind, durable, auto_delete, internal, arguments };
    entry.add(Definition::Exchange { vhost: entry.vhost()?, spec })
}

pub fn queue(entry: &mut Entry<'_, '_>) -> Outcome {
    const TYPE: &str = "x-queue-type";
    let Options { durable, auto_delete, mut arguments, .. } = entry.parse()?;
    // Some versions write this for a queue that was declared without a type.
    arguments.retain(|key, value| key != TYPE || value != "undefined");
    // `rabbitmqctl` 3.x gives the type beside the arguments too, under the name of its module.
    if let Some(Value::String(kind)) = entry.fields.get("type") {
        arguments.entry(TYPE).or_insert_with(|| kind.trim_start_matches("rabbit_").trim_end_matches("_queue").into());
    }
    let (name, arguments) = (entry.text("name")?, fields::from_json(&arguments)?);
    let spec = QueueSpec {
        server_named: name.starts_with("amq.gen-"),
        name,
        durable,
        auto_delete,
        arguments,
        ..QueueSpec::default()
    };
    entry.add(Definition::Queue { vhost: entry.vhost()?, spec })
}

pub fn binding(entry: &mut Entry<'_, '_>) -> Outcome {
    let Options { routing_key, arguments, .. } = entry.parse()?;
    let destination = match entry.text("destination_type")?.as_str() {
        "queue" => Destination::Queue,
        "exchange" => Destination::Exchange,
        other => return Err(format!("destination_type: '{other}' is neither 'queue' nor 'exchange'").into()),
    }(entry.text("destination")?);
    let (source, arguments) = (entry.text("source")?, fields::from_json(&arguments)?);
    let spec = BindingSpec { source, destination, routing_key, arguments };
    entry.add(Definition::Binding { vhost: entry.vhost()?, spec })
}
