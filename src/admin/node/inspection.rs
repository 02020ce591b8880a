//! What the process was started with, its log, and the sizes of its messages.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use axum::Json;
use axum::extract::Query;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::admin::{Error, Others, Routes, State, Who};
use crate::message::Millis;
use crate::metrics::SIZE_BOUNDS;

/// The most of the log that one reply holds.
const MAX_LOG_BYTES: u64 = 1 << 20;
/// A variable whose name has one of these may hold a secret.
const SECRET: [&str; 6] = ["PASS", "COOKIE", "SECRET", "TOKEN", "_ARGS", "_URL"];

pub fn routes() -> Routes {
    Routes::new()
        .get("/api/node/environment", Who::Administrator, environment)
        .get("/api/node/log", Who::Administrator, log)
        .get("/api/node/message-sizes", Who::Administrator, message_sizes)
}

async fn environment(api: State) -> Json<Value> {
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
    let variables = variables.filter(|(name, _)| name.starts_with("RABBITMQ_") || name.starts_with("LEVERET_"));
    let variables = variables.map(|(name, value)| match may_hold_secret(&name, &value) {
        true => (name, "(hidden)".to_owned()),
        false => (name, value),
    });
    Json(json!({
        "settings": api.node.settings,
        "variables": Value::from_iter(variables),
        "arguments": Value::from_iter(std::env::args_os().map(text)),
    }))
}

/// Whatever its name, a URI may have a password.
fn may_hold_secret(name: &str, value: &str) -> bool {
    SECRET.iter().any(|part| name.contains(part)) || value.contains("://")
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Part {
    /// The `end` of an earlier reply. Without it, the reply has the file's last lines.
    from: Option<u64>,
}

async fn log(api: State, Query(Part { from }): Query<Part>) -> Result<Json<Value>, Error> {
    let file = api.node.log_file.clone().ok_or_else(|| Error::bad_request("this node logs to no file"))?;
    let read = tokio::task::spawn_blocking(move || read_lines(&file, from)).await.map_err(Error::internal)?;
    let (text, end) = read.map_err(|cause| Error::internal(format_args!("cannot read the log: {cause}")))?;
    Ok(Json(json!({"text": text, "end": end})))
}

/// Whole lines, and where they end. A file that has become shorter has been rotated, and is read from its start.
fn read_lines(path: &Path, from: Option<u64>) -> io::Result<(String, u64)> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    let size = file.metadata()?.len();
    let start = from.map_or(size.saturating_sub(MAX_LOG_BYTES), |from| if from > size { 0 } else { from });
    file.seek(SeekFrom::Start(start))?;
    file.take(MAX_LOG_BYTES).read_to_end(&mut bytes)?;
    let unbroken = if bytes.len() as u64 == MAX_LOG_BYTES { bytes.len() } else { 0 };
    let end = memchr::memrchr(b'\n', &bytes).map_or(unbroken, |last| last + 1);
    let begins_in_a_line = from.is_none() && start > 0;
    let first = memchr::memchr(b'\n', &bytes).filter(|_| begins_in_a_line).map_or(0, |first| first + 1);
    Ok((String::from_utf8_lossy(&bytes[first..end]).into(), start + end as u64))
}

/// Of the whole cluster. The last count is of the messages beyond the last bound.
async fn message_sizes(api: State, others: Others) -> Json<Value> {
    let (theirs, own) = (others.ask("").await, api.connections.totals(None, Millis::now()));
    let count = |index: usize| -> u64 {
        let theirs = theirs.iter().filter_map(|answer| answer["counts"][index].as_u64());
        own.values().map(|totals| totals.sizes.buckets[index]).chain(theirs).sum()
    };
    Json(json!({"bounds": SIZE_BOUNDS, "counts": Value::from_iter((0..=SIZE_BOUNDS.len()).map(count))}))
}
