//! The `list_` commands. A column is the API's field of the same name, unless `cell` says otherwise.

use serde_json::Value;

use super::Context;
use super::failure::Failure;

pub const QUEUE_COLUMNS: [&str; 12] = [
    "name",
    "messages",
    "messages_ready",
    "messages_unacknowledged",
    "consumers",
    "durable",
    "auto_delete",
    "exclusive",
    "arguments",
    "type",
    "state",
    "memory",
];
pub const EXCHANGE_COLUMNS: [&str; 6] = ["name", "type", "durable", "auto_delete", "internal", "arguments"];
pub const BINDING_COLUMNS: [&str; 6] =
    ["source_name", "source_kind", "destination_name", "destination_kind", "routing_key", "arguments"];

pub async fn queues(context: &Context, columns: &[String]) -> Result<(), Failure> {
    context.output.banner(format_args!("Timeout: {:.1} seconds ...", context.timeout.as_secs_f64()))?;
    context.output.banner(format_args!("Listing queues for vhost {} ...", context.vhost))?;
    list(context, &["queues", &context.vhost], columns).await
}

pub async fn exchanges(context: &Context, columns: &[String]) -> Result<(), Failure> {
    context.output.banner(format_args!("Listing exchanges for vhost {} ...", context.vhost))?;
    list(context, &["exchanges", &context.vhost], columns).await
}

pub async fn bindings(context: &Context, columns: &[String]) -> Result<(), Failure> {
    // rabbitmqctl has no space before these dots.
    context.output.banner(format_args!("Listing bindings for vhost {}...", context.vhost))?;
    list(context, &["bindings", &context.vhost], columns).await
}

async fn list(context: &Context, path: &[&str], columns: &[String]) -> Result<(), Failure> {
    let objects: Vec<Value> = context.client.get(path).await?;
    let rows = objects.iter().map(|object| columns.iter().map(|column| cell(object, column)).collect());
    context.output.table(columns, rows)
}

fn cell(object: &Value, column: &str) -> Value {
    match column {
        "source_name" => object["source"].clone(),
        "source_kind" => "exchange".into(),
        "destination_name" => object["destination"].clone(),
        "destination_kind" => object["destination_type"].clone(),
        field => object[field].clone(),
    }
}
