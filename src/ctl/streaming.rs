//! Replies that take long, such as those to a restore. `--timeout` then bounds each silence of the node, and not the whole.

use std::io::{self, Write};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::Value;

use super::failure::{Exit, Failure};
use super::formats::Cell;
use super::output::Output;
use super::progress::Progress;

/// How much of the access that was left out is named.
const MOST_NAMED: usize = 10;

pub fn silent(limit: Duration) -> Failure {
    Exit::Timeout.because(format!("the node has been silent for {} s; see --timeout", limit.as_secs()))
}

/// `None` at the reply's end, whether or not that is its proper one.
pub async fn next_chunk(reply: &mut Incoming, limit: Duration) -> Result<Option<Bytes>, Failure> {
    let frame = tokio::time::timeout(limit, reply.frame()).await.map_err(|_| silent(limit))?;
    Ok(frame.and_then(Result::ok).map(|frame| frame.into_data().unwrap_or_default()))
}

/// Shows a request's progress, and returns its result.
pub async fn follow(mut reply: Incoming, verb: &'static str, limit: Duration) -> Result<Value, Failure> {
    let (mut line, mut progress) = (Vec::new(), Progress::new(verb));
    while let Some(bytes) = next_chunk(&mut reply, limit).await? {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            line.extend_from_slice(piece);
            if line.ends_with(b"\n") {
                let mut report: Value = serde_json::from_slice(&std::mem::take(&mut line))
                    .map_err(|error| Exit::Unavailable.because(format!("cannot read the node's reply: {error}")))?;
                if let Some(result) = report.get_mut("result") {
                    return Ok(result.take());
                } else if let Some(cause) = report.get("error") {
                    return Err(Exit::Unavailable.because(cause.as_str().unwrap_or_default().into()));
                }
                progress.show(report["done"].as_u64().unwrap_or(0), report["total"].as_u64().unwrap_or(0));
            }
        }
    }
    Err(Exit::Unavailable.because("the node has gone before the end; run the command again".into()))
}

/// The result of a restore or a migration.
pub fn show(output: &Output, result: &Value, columns: &[&str], dry_run: bool) -> Result<(), Failure> {
    let definitions = &result["definitions"];
    for warning in definitions["warnings"].as_array().into_iter().flatten() {
        _ = writeln!(io::stderr(), "Warning: {}", Cell(warning));
    }
    if let Some(left_out) = result["access_left_out"].as_array().filter(|all| !all.is_empty()) {
        let named = Vec::from_iter(left_out.iter().take(MOST_NAMED).filter_map(Value::as_str)).join(", ");
        let (count, more) = (left_out.len(), if left_out.len() > MOST_NAMED { ", ..." } else { "" });
        output.banner(format_args!(
            "This node is in use, and keeps its access. Only --with-access brings these {count}: {named}{more}"
        ))?;
    }
    let [added, updated, unchanged] = ["added", "updated", "unchanged"].map(|name| &definitions[name]);
    let start = if dry_run { "Nothing was changed. Definitions that would be" } else { "Definitions" };
    output.banner(format_args!("{start} added: {added}, updated: {updated}, unchanged: {unchanged}"))?;
    let queues = result["queues"].as_array().map_or(&[][..], Vec::as_slice);
    let rows = queues.iter().map(|queue| columns.iter().map(|&column| queue[column].clone()).collect());
    output.table(&Vec::from_iter(columns.iter().map(|&column| column.into())), rows)
}
