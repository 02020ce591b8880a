//! Commands about the node itself.

use std::time::Duration;

use hyper::Method;
use serde_json::{Value, json};

use super::Context;
use super::client::Client;
use super::failure::Failure;
use super::output::Cell;

pub const POLL: Duration = Duration::from_millis(20);
pub const STATUS: &[&str] = &["node", "status"];

pub async fn status(Context { client, output, .. }: &Context) -> Result<(), Failure> {
    let status: Value = client.get(STATUS).await?;
    output.banner(format_args!("Status of node {} ...", Cell(&status["name"])))?;
    output.report(&status, &describe(&status))
}

pub async fn name(client: &Client) -> Result<String, Failure> {
    Ok(Cell(&client.get::<Value>(STATUS).await?["name"]).to_string())
}

pub async fn ping(Context { client, output, timeout, .. }: &Context) -> Result<(), Failure> {
    output.banner(format_args!("Will ping {}. Timeout: {} ms.", name(client).await?, timeout.as_millis()))?;
    output.report(&json!({"result": "ok"}), "Ping succeeded\n")
}

/// All that can be seen from afar of a node's end.
pub async fn await_silence(client: &Client) {
    while client.send(Method::GET, STATUS).await.is_ok() {
        tokio::time::sleep(POLL).await;
    }
}

pub fn version(Context { output, .. }: &Context) -> Result<(), Failure> {
    let version = env!("CARGO_PKG_VERSION");
    output.report(&json!({"result": "ok", "value": version}), &format!("{version}\n"))
}

pub async fn await_startup(Context { client, output, .. }: &Context) -> Result<(), Failure> {
    while client.get::<Value>(STATUS).await?["running"] == false {
        tokio::time::sleep(POLL).await;
    }
    output.done()
}

pub fn alarm(alarm: &Value) -> String {
    match alarm["resource"].as_str() {
        Some("memory") => format!("Memory alarm on node {}\n", Cell(&alarm["node"])),
        _ => format!("Free disk space alarm on node {}\n", Cell(&alarm["node"])),
    }
}

/// The sections and labels are rabbitmqctl's, since scripts search for them.
fn describe(status: &Value) -> String {
    let field = |label, value| format!("{label}: {}\n", Cell(value));
    let each = |name, line: fn(&Value) -> String| match status[name].as_array() {
        Some(items) if !items.is_empty() => items.iter().map(line).collect(),
        _ => "(none)\n".to_owned(),
    };
    let listener = |listener: &Value| {
        let [interface, port, protocol] = ["interface", "port", "protocol"].map(|name| Cell(&listener[name]));
        format!("Interface: {interface}, port: {port}, protocol: {protocol}\n")
    };
    let runtime = [
        field("OS PID", &status["pid"]),
        field("Uptime (seconds)", &status["uptime"]),
        field("Product name", &status["product_name"]),
        field("Product version", &status["product_version"]),
        field("Node name", &status["name"]),
    ];
    let size = |label, bytes: &Value| match bytes.as_f64() {
        Some(bytes) => format!("{label}: {:.4} gb\n", bytes / 1e9),
        None => format!("{label}: unknown\n"),
    };
    let memory = [
        size("Total memory used", &status["memory"]["total"]["rss"]),
        size("Memory high watermark", &status["vm_memory_high_watermark_limit"]),
    ];
    let disk = [
        size("Low free disk space watermark", &status["disk_free_limit"]),
        size("Free disk space", &status["disk_free"]),
    ];
    let totals = [
        field("Connection count", &status["totals"]["connection_count"]),
        field("Queue count", &status["totals"]["queue_count"]),
        field("Virtual host count", &status["totals"]["virtual_host_count"]),
    ];
    [
        ("Runtime", runtime.concat()),
        ("Data directory", field("Node data directory", &status["data_directory"])),
        ("Config files", each("config_files", |file| format!(" * {}\n", Cell(file)))),
        ("Alarms", each("alarms", alarm)),
        ("Memory", memory.concat()),
        ("Free Disk Space", disk.concat()),
        ("Totals", totals.concat()),
        ("Listeners", each("listeners", listener)),
    ]
    .map(|(title, lines)| format!("{title}\n\n{lines}"))
    .join("\n")
}
