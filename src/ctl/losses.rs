//! Commands that may lower a queue's limits, and what they say about the messages that this drops.

use std::fmt::Write;

use hyper::Method;
use serde::Deserialize;
use serde_json::Value;

use super::Context;
use super::failure::{Exit, Failure};
use super::output::Format;
use crate::broker::Losses;
use crate::text::Printable;

#[derive(Clone, Copy, clap::Args)]
pub struct DryRun {
    /// Say how many messages this would drop, and change nothing
    #[arg(long = "dry-run")]
    dry_run: bool,
}

#[derive(Deserialize)]
struct Report {
    dropped: u64,
    complete: bool,
    queues: Vec<Row>,
    unknown: Vec<String>,
}

#[derive(Deserialize)]
struct Row {
    name: String,
    #[serde(flatten)]
    losses: Losses,
}

/// Sends the change, and ends the command.
pub async fn change(
    Context { client, output, .. }: &Context,
    (method, path, body): (Method, &[&str], Value),
    DryRun { dry_run }: DryRun,
) -> Result<(), Failure> {
    let query = if dry_run { "dry_run=true" } else { "report=true" };
    let reply = client.request(method, path, query, &[], body.to_string().into()).await?;
    // An older node, or RabbitMQ, ignores the query.
    if reply.is_empty() && dry_run {
        return Err(Exit::Unavailable.because("that node has no dry runs, and has made the change".into()));
    } else if reply.is_empty() {
        return output.done();
    }
    let unreadable = |error| Exit::Unavailable.because(format!("cannot read the node's reply: {error}"));
    let mut object: Value = serde_json::from_slice(&reply).map_err(unreadable)?;
    let report = Report::deserialize(&object).map_err(unreadable)?;
    object["result"] = "ok".into();
    let (lines, at_least) = (report.lines(), if report.complete { "" } else { "at least " });
    if dry_run {
        let summary = format!("Nothing was changed. Messages that would be dropped: {at_least}{}", report.dropped);
        output.report(&object, &lines.iter().chain([&summary]).map(|line| format!("{line}\n")).collect::<String>())
    } else if lines.is_empty() {
        output.done()
    } else if output.format == Format::Json {
        output.report(&object, "")
    } else {
        lines.iter().try_for_each(|line| output.banner(line))?;
        output.banner(format_args!("Messages dropped: {at_least}{}", report.dropped))
    }
}

impl Report {
    /// One for each queue that loses messages, or may.
    fn lines(&self) -> Vec<String> {
        let counted = self.queues.iter().filter_map(|Row { name, losses }| Some((name, describe(losses)?)));
        let unknown = self.unknown.iter().map(|name| (name, "unknown, since its node has not answered".into()));
        counted.chain(unknown).map(|(name, text)| format!("Queue '{}': {text}", Printable(name))).collect()
    }
}

fn describe(losses: &Losses) -> Option<String> {
    let &Losses { messages, expired, over_limit, dead_lettered, dead_letters, kept, deleted_in, complete } = losses;
    let causes = [(expired, "too old"), (over_limit, "over the limit")].into_iter().filter(|(count, _)| *count > 0);
    let mut parts = Vec::from_iter(causes.map(|(count, cause)| format!("{count} {cause}")));
    if let Some(last) = parts.last_mut() {
        _ = write!(last, ", of {messages}{}", if dead_lettered { ", to its dead-letter exchange" } else { "" });
    }
    parts.extend((dead_letters > 0).then(|| format!("{dead_letters} dead letters that cannot leave")));
    parts.extend((kept > 0).then(|| format!("up to {kept} that it keeps for a rewind")));
    parts.extend((!complete).then(|| "not counted to the end".into()));
    let seconds = deleted_in.filter(|_| messages > 0).map(|millis| millis.div_ceil(1000));
    parts.extend(
        seconds.map(|seconds| format!("deleted in {seconds} s unless used, with all its messages ({messages})")),
    );
    (!parts.is_empty()).then(|| parts.join(", "))
}
