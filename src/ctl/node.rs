//! Commands about the node itself.

use serde_json::Value;

use super::Context;
use super::failure::{Exit, Failure};
use super::output::Cell;

const STATUS: &[&str] = &["node", "status"];

/// Makes sure that a command meant for one node does not act on another.
pub async fn expect_name(context: &Context, name: &str) -> Result<(), Failure> {
    let status: Value = context.client.get(STATUS).await?;
    if status["name"] == name {
        return Ok(());
    }
    let (dir, found) = (Cell(&status["data_directory"]), Cell(&status["name"]));
    Err(Exit::Unavailable.because(format!("the node in {dir} is {found}, not {name}")))
}

pub async fn status(Context { client, output, .. }: &Context) -> Result<(), Failure> {
    let status: Value = client.get(STATUS).await?;
    output.banner(format_args!("Status of node {} ...", Cell(&status["name"])))?;
    output.report(&status, &describe(&status))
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
    let totals = [
        field("Queue count", &status["totals"]["queue_count"]),
        field("Virtual host count", &status["totals"]["virtual_host_count"]),
    ];
    [
        ("Runtime", runtime.concat()),
        ("Data directory", field("Node data directory", &status["data_directory"])),
        ("Config files", each("config_files", |file| format!(" * {}\n", Cell(file)))),
        ("Totals", totals.concat()),
        ("Listeners", each("listeners", listener)),
    ]
    .map(|(title, lines)| format!("{title}\n\n{lines}"))
    .join("\n")
}
