//! Commands about the node itself.

use std::time::Duration;

use hyper::Method;
use serde_json::{Value, json};

use super::Context;
use super::client::Client;
use super::failure::Failure;
use super::formats::Cell;
use crate::flavor::Flavor;
use crate::protocol::amqp::RABBITMQ_VERSION;

pub const POLL: Duration = Duration::from_millis(20);
pub const STATUS: &[&str] = &["node", "status"];

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Unit {
    /// For sizes
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    unit: Scale,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Scale {
    Bytes,
    #[value(alias = "kilobytes")]
    Kb,
    #[value(alias = "megabytes")]
    Mb,
    #[default]
    #[value(alias = "gigabytes")]
    Gb,
}

impl Unit {
    pub fn show(self, bytes: &Value) -> String {
        match (bytes.as_f64(), self.unit) {
            (None, _) => "unknown".into(),
            (Some(bytes), Scale::Bytes) => format!("{bytes} bytes"),
            (Some(bytes), Scale::Kb) => format!("{:.4} kb", bytes / 1e3),
            (Some(bytes), Scale::Mb) => format!("{:.4} mb", bytes / 1e6),
            (Some(bytes), Scale::Gb) => format!("{:.4} gb", bytes / 1e9),
        }
    }
}

pub async fn status(Context { client, output, flavor, .. }: &Context, unit: Unit) -> Result<(), Failure> {
    let status: Value = client.get(STATUS).await?;
    output.banner(format_args!("Status of node {} ...", Cell(&status["name"])))?;
    output.report(&status, &describe(&status, unit, *flavor))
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

pub fn version(Context { output, flavor, .. }: &Context) -> Result<(), Failure> {
    let version = if *flavor == Flavor::RabbitMq { RABBITMQ_VERSION } else { env!("CARGO_PKG_VERSION") };
    output.report(&json!({"result": "ok", "value": version}), &format!("{version}\n"))
}

pub async fn await_startup(Context { client, output, .. }: &Context) -> Result<(), Failure> {
    while client.get::<Value>(STATUS).await?["running"] == false {
        tokio::time::sleep(POLL).await;
    }
    output.done()
}

/// Says whether the app is running.
pub fn running(status: &Value) -> Result<String, String> {
    let subject = format!("RabbitMQ on node {}", Cell(&status["name"]));
    match status["running"] == true {
        true => Ok(format!("{subject} is fully booted and running")),
        false => Err(format!("{subject} is not running or has not fully booted yet (check with is_booting)")),
    }
}

/// What follows the label `Interface`.
pub fn listener(listener: &Value, with_purpose: bool) -> String {
    let [interface, port, protocol, purpose] =
        ["interface", "port", "protocol", "purpose"].map(|name| Cell(&listener[name]));
    let purpose = if with_purpose { format!(", purpose: {purpose}") } else { String::new() };
    format!("{interface}, port: {port}, protocol: {protocol}{purpose}")
}

pub fn alarm(alarm: &Value) -> String {
    match alarm["resource"].as_str() {
        Some("memory") => format!("Memory alarm on node {}\n", Cell(&alarm["node"])),
        _ => format!("Free disk space alarm on node {}\n", Cell(&alarm["node"])),
    }
}

/// The sections and labels are rabbitmqctl's, since scripts search for them.
fn describe(status: &Value, unit: Unit, flavor: Flavor) -> String {
    let field = |label, value| format!("{label}: {}\n", Cell(value));
    let each = |name, line: &dyn Fn(&Value) -> String| match status[name].as_array() {
        Some(items) if !items.is_empty() => items.iter().map(line).collect(),
        _ => "(none)\n".to_owned(),
    };
    let interface = |one: &Value| format!("Interface: {}\n", listener(one, flavor == Flavor::RabbitMq));
    let (bullet, files) = (|name: &Value| format!(" * {}\n", Cell(name)), &status["file_descriptors"]);
    let runtime = [
        field("OS PID", &status["pid"]),
        field("OS", &status["os"]),
        field("Uptime (seconds)", &status["uptime"]),
        field("Is under maintenance?", &status["is_under_maintenance"]),
        field("RabbitMQ version", &status["rabbitmq_version"]),
        field("Product name", &status["product_name"]),
        field("Product version", &status["product_version"]),
        field("Node name", &status["name"]),
        status.get("waiting_for_peers").map(|reason| field("Waiting for its peers", reason)).unwrap_or_default(),
    ];
    let size = |label, bytes: &Value| format!("{label}: {}\n", unit.show(bytes));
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
        ("Plugins", format!("Enabled plugins:\n\n{}", each("active_plugins", &bullet))),
        ("Data directory", field("Node data directory", &status["data_directory"])),
        ("Config files", each("config_files", &bullet)),
        ("Log file(s)", each("log_files", &bullet)),
        ("Alarms", each("alarms", &alarm)),
        ("Memory", memory.concat()),
        (
            "File Descriptors",
            format!("Total: {}, limit: {}\n", Cell(&files["total_used"]), Cell(&files["total_limit"])),
        ),
        ("Free Disk Space", disk.concat()),
        ("Totals", totals.concat()),
        ("Listeners", each("listeners", &interface)),
    ]
    .map(|(title, lines)| format!("{title}\n\n{lines}"))
    .join("\n")
}
