//! The one command that works on a stopped node's files.

use std::path::Path;

use serde_json::Value;

use super::Context;
use super::client::Client;
use super::failure::{Exit, Failure};
use super::formats::Cell;

/// Reads a data directory and reports on it. The binary supplies it, since ctl knows nothing of the formats.
pub type CheckData = fn(&Path) -> Result<Value, String>;

pub async fn check(check_data: CheckData, Context { client, output, .. }: &Context) -> Result<(), Failure> {
    let directory = match client {
        Client::Local(directory) => directory.clone(),
        Client::Remote(_) | Client::Member(_) => {
            return Err(Exit::Usage.because("check_data reads files, so it takes no --url".into()));
        }
    };
    output.banner(format_args!("Checking the data in {} ...", directory.display()))?;
    let checked = tokio::task::spawn_blocking(move || check_data(&directory)).await;
    let report =
        checked.unwrap_or_else(|error| Err(error.to_string())).map_err(|why| Exit::Unavailable.because(why))?;
    let damage: String = report["damage"].as_array().into_iter().flatten().map(describe).collect();
    let (definitions, messages) = (&report["definitions"], &report["messages"]);
    output.report(&report, &format!("Definitions: {definitions}\nReadable messages: {messages}\n{damage}"))?;
    match damage.is_empty() {
        true => Ok(()),
        false => Err(Exit::DAMAGED.because("the data is damaged; a node started on it keeps what is readable".into())),
    }
}

fn describe(damage: &Value) -> String {
    let [file, vhost, queue, messages] = ["file", "vhost", "queue", "messages"].map(|name| Cell(&damage[name]));
    let place = if damage["file"].is_null() { "the log".into() } else { file.to_string() };
    match (damage.get("blocks"), damage["queue"].is_null()) {
        (Some(blocks), _) => format!("Damage in {place}: blocks lost: {blocks}\n"),
        _ if !damage["entries"].is_null() => format!("Damage in {place}: Raft entries lost: {}\n", damage["entries"]),
        (None, true) if !damage["vhost"].is_null() => {
            format!("Damage in {place}: retained messages lost in vhost '{vhost}': {messages}\n")
        }
        (None, true) => format!("Damage in {place}: messages lost with their queue's definition: {messages}\n"),
        (None, false) => {
            format!("Damage in {place}: messages lost from queue '{queue}' in vhost '{vhost}': {messages}\n")
        }
    }
}
