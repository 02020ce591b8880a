//! Commands that move the watermarks of the memory and disk alarms.

use bytesize::ByteSize;
use serde_json::{Value, json};

use super::Context;
use super::failure::{Exit, Failure};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// Block publishers above this much memory, until the node reloads or restarts
    SetVmMemoryHighWatermark {
        /// A fraction, such as 0.6, or `absolute` and a size, such as 2GB
        #[arg(required = true, num_args = 1..=2)]
        value: Vec<String>,
    },
    /// Block publishers below this much free disk space, until the node reloads or restarts
    SetDiskFreeLimit {
        /// A size, such as 2GB, or `mem_relative` and a multiple of the memory, such as 1.5
        #[arg(required = true, num_args = 1..=2)]
        value: Vec<String>,
    },
}

pub async fn run(Context { client, output, .. }: &Context, command: Command) -> Result<(), Failure> {
    let (route, what, value, setting) = match &command {
        Command::SetVmMemoryHighWatermark { value } => {
            let setting = match value.as_slice() {
                [fraction] => relative(fraction, 1.0),
                [word, size] if word == "absolute" => absolute(size),
                _ => None,
            };
            let expected = "a fraction from 0 to 1, or `absolute` and a size such as 2GB";
            ("memory-high-watermark", "memory threshold", value, setting.ok_or(expected))
        }
        Command::SetDiskFreeLimit { value } => {
            let setting = match value.as_slice() {
                [size] => absolute(size),
                [word, factor] if word == "mem_relative" => relative(factor, f64::MAX),
                _ => None,
            };
            let expected = "a size such as 2GB, or `mem_relative` and a number such as 1.5";
            ("disk-free-limit", "disk free limit", value, setting.ok_or(expected))
        }
    };
    let value = value.join(" ");
    let setting = setting.map_err(|expected| Exit::DAMAGED.because(format!("expected {expected}, not '{value}'")))?;
    let value = match (&command, value.strip_prefix("mem_relative ")) {
        (_, Some(factor)) => format!("{factor} times the total RAM"),
        (Command::SetVmMemoryHighWatermark { .. }, _) if setting.get("relative").is_some() => value,
        _ => format!("{} bytes", value.trim_start_matches("absolute ")),
    };
    output.banner(format_args!("Setting {what} on {} to {value} ...", super::node::name(client).await?))?;
    client.put(&["node", route], setting).await?;
    output.done()
}

fn relative(text: &str, most: f64) -> Option<Value> {
    text.parse().ok().filter(|factor| (0.0..=most).contains(factor)).map(|factor: f64| json!({"relative": factor}))
}

fn absolute(text: &str) -> Option<Value> {
    // A fraction with no unit would be cut to whole bytes.
    let size = text.parse().ok().filter(|_| !text.contains('.') || text.ends_with(char::is_alphabetic));
    size.map(|ByteSize(bytes)| json!({"absolute": bytes}))
}
