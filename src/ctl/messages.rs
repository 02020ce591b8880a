//! `peek`, `redrive`, `rewind` and `delete_messages`.

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use serde_json::{Map, Value, json};

use super::failure::{Exit, Failure};
use super::formats::Cell;
use super::input::name_and_value;
use super::output::{Format, print};
use super::progress::Progress;
use super::{Context, events, streaming};
use crate::text::Printable;

/// How much of a body is shown to a person.
const SHOWN_BYTES: usize = 1000;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// Show a queue's waiting messages, and change nothing
    Peek {
        #[command(flatten)]
        selection: Selection,
        /// Only the message at this place, from 1
        #[arg(conflicts_with = "limit", value_parser = clap::value_parser!(u64).range(1..))]
        position: Option<u64>,
        /// Show those that consumers hold instead, with who has held each and for how long
        #[arg(long, conflicts_with = "kept")]
        unacked: bool,
        /// Show those that have left since then instead, and are kept for a rewind
        #[arg(long, value_name = "SINCE", value_parser = events::time)]
        kept: Option<String>,
    },
    /// Put back messages that were acked, purged, expired or dropped. The queue must have x-rewind-window
    Rewind {
        #[command(flatten)]
        selection: Selection,
        /// Those that left from this long ago, such as 10m, or from this time in UTC, such as 2026-03-01T03:00:00Z
        #[arg(long, value_name = "TIME", value_parser = events::time)]
        since: String,
        /// Up to then
        #[arg(long, value_name = "TIME", value_parser = events::time)]
        until: Option<String>,
        /// Only those that were purged or deleted
        #[arg(long)]
        purged: bool,
        /// Put them in this queue instead
        #[arg(long, value_name = "QUEUE", value_parser = NonEmpty::new())]
        to: Option<String>,
        /// Only count them
        #[arg(long = "dry-run")]
        dry_run: bool,
    },
    /// Move dead letters back to the queues that they died in
    Redrive {
        #[command(flatten)]
        selection: Selection,
        /// Move them to this queue instead
        #[arg(long, value_name = "QUEUE", value_parser = NonEmpty::new())]
        to: Option<String>,
        /// Only count them
        #[arg(long = "dry-run")]
        dry_run: bool,
    },
    /// Remove waiting messages from a queue
    DeleteMessages {
        #[command(flatten)]
        selection: Selection,
        /// Only count them
        #[arg(long = "dry-run")]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
pub struct Selection {
    #[arg(value_parser = NonEmpty::new())]
    queue: String,
    /// At most this many [default: 10 for peek, or else all]
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Only those with this header; may be repeated
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = name_and_value)]
    headers: Vec<(String, String)>,
    /// Only those with this in their body
    #[arg(long, value_name = "TEXT", value_parser = NonEmpty::new())]
    contains: Option<String>,
}

/// `--timeout` bounds each request, and not the whole.
pub async fn run(context: Context, command: Command) -> Result<(), Failure> {
    match command {
        Command::Peek { selection, position, unacked, kept } => {
            let (route, request) = match kept {
                Some(since) => ("peek-kept", json!({"since": since})),
                None => (if unacked { "peek-unacked" } else { "peek" }, json!({})),
            };
            peek(&context, (route, request), selection, position).await
        }
        Command::Rewind { selection, since, until, purged, to, dry_run } => {
            let request = json!({"since": since, "until": until, "purged": purged, "to": to, "dry_run": dry_run});
            show_redriven(&context, &browse(&context, "rewind", "Rewinding", selection, request, drop).await?, dry_run)
        }
        Command::Redrive { selection, to, dry_run } => {
            let report =
                browse(&context, "redrive", "Redriving", selection, json!({"to": to, "dry_run": dry_run}), drop);
            show_redriven(&context, &report.await?, dry_run)
        }
        Command::DeleteMessages { selection, dry_run } => {
            let report =
                browse(&context, "delete-messages", "Deleting", selection, json!({"dry_run": dry_run}), drop).await?;
            let (verb, count) = (if dry_run { "Would delete" } else { "Deleted" }, &report["deleted"]);
            let prose = format!("{verb} {} of the {} looked at\n", messages(count), report["seen"]);
            context.output.report(&json!({"deleted": count, "seen": report["seen"], "dry_run": dry_run}), &prose)
        }
    }
}

/// Repeats the request until the node has finished, and returns its last report. `each` is given each reply's messages.
async fn browse(
    Context { client, vhost, timeout, .. }: &Context,
    route: &str,
    verb: &'static str,
    Selection { queue, limit, headers, contains }: Selection,
    mut request: Value,
    mut each: impl FnMut(Value),
) -> Result<Value, Failure> {
    let mut wanted = Map::new();
    for (name, value) in headers {
        if wanted.insert(name.clone(), value.into()).is_some() {
            return Err(Exit::Usage.because(format!("the header '{name}' is given twice")));
        }
    }
    (request["limit"], request["headers"], request["contains"]) = (limit.into(), wanted.into(), contains.into());
    let (path, mut progress) = (["queues", vhost, &queue, route], Progress::new(verb));
    loop {
        let reply = client.post(&path, request.clone());
        let mut report = tokio::time::timeout(*timeout, reply).await.map_err(|_| streaming::silent(*timeout))??;
        let Some(fields) = report.as_object_mut() else { return Ok(report) };
        fields.remove("messages").into_iter().for_each(&mut each);
        request["cursor"] = fields.remove("cursor").into();
        if request["cursor"].is_null() {
            return Ok(report);
        }
        progress.show(report["seen"].as_u64().unwrap_or(0), report["total"].as_u64().unwrap_or(0));
    }
}

fn messages(count: &Value) -> String {
    format!("{count} message{}", if count == 1 { "" } else { "s" })
}

async fn peek(
    context: &Context,
    (route, mut request): (&str, Value),
    mut selection: Selection,
    position: Option<u64>,
) -> Result<(), Failure> {
    let (Context { output, vhost, .. }, mut all) = (context, Vec::new());
    if output.format == Format::Csv {
        return Err(Exit::Usage.because("peek has no CSV format; use --formatter json".into()));
    }
    output.banner(format_args!("Peeking at queue '{}' in vhost '{vhost}' ...", selection.queue))?;
    request["truncate"] = (output.format == Format::Table).then_some(SHOWN_BYTES).into();
    let (first, mut numbers) = (position.unwrap_or(1), 1..);
    let keep = |some: Value| {
        let numbered = some.as_array().into_iter().flatten().zip(&mut numbers);
        all.extend(numbered.filter(|&(_, number)| number >= first).map(|(message, _)| message.clone()));
    };
    selection.limit = position.or(selection.limit);
    browse(context, route, "Searching", selection, request, keep).await?;
    if position.is_some() && all.is_empty() {
        return Err(Exit::Unavailable.because("Target queue does not have a message at that position".into()));
    }
    if output.format == Format::Json {
        return print(|out| writeln!(out, "{}", Value::Array(all)));
    }
    print(|out| (first..).zip(&all).try_for_each(|(number, message)| write_message(out, number, message)))
}

fn write_message(out: &mut dyn std::io::Write, number: u64, message: &Value) -> std::io::Result<()> {
    let [exchange, key, size, arrived] =
        ["exchange", "routing_key", "payload_bytes", "arrived_at"].map(|field| Cell(&message[field]));
    write!(out, "{number}. exchange '{exchange}', key '{key}', {size} bytes, arrived {arrived}")?;
    let notes = [
        (message["redelivered"] == true).then(|| "redelivered".to_owned()),
        message["delivery_count"].as_u64().filter(|&count| count > 0).map(|count| format!("delivery count {count}")),
        message["due_at"].as_str().map(|due| format!("due {due}")),
        message["dead_letter_reason"].as_str().map(|reason| format!("pending dead letter ({reason})")),
        message["left_at"].as_str().map(|time| format!("left {time}")),
        message.get("holder").map(holder),
    ];
    notes.iter().flatten().try_for_each(|note| write!(out, ", {}", Printable(note)))?;
    writeln!(out)?;
    let properties = message["properties"].as_object().into_iter().flatten().filter(|(name, _)| *name != "headers");
    let headers = message["properties"]["headers"].as_object().into_iter().flatten();
    for (kind, (name, value)) in properties.map(|one| ("", one)).chain(headers.map(|one| ("header ", one))) {
        writeln!(
            out,
            "   {kind}{}: {}",
            Printable(name),
            Printable(value.as_str().map_or(value.to_string(), Into::into))
        )?;
    }
    let kind = if message["payload_encoding"] == "base64" { "body in Base64" } else { "body" };
    let cut = if message["payload_bytes"].as_u64() > Some(SHOWN_BYTES as u64) { " ..." } else { "" };
    writeln!(out, "   {kind}: {}{cut}", Cell(&message["payload"]))
}

fn holder(holder: &Value) -> String {
    let text = |field: &str| holder[field].as_str();
    let Some(channel) = text("channel") else { return "on its way to or from a consumer".into() };
    let time = holder["held_for"].as_u64().map(|millis| humantime::format_duration(Duration::from_secs(millis / 1000)));
    let time = time.map(|time| format!(" for {time}")).unwrap_or_default();
    let who = text("consumer_tag").map_or("a get".into(), |tag| format!("consumer '{tag}'"));
    format!("held{time} by {who} of user '{}' on channel {channel}", text("user").unwrap_or_default())
}

/// Fails if a message that was chosen had to stay.
fn show_redriven(Context { output, .. }: &Context, report: &Value, dry_run: bool) -> Result<(), Failure> {
    let (moved, left) = (&report["moved"], &report["left"]);
    let entries = |counts: &Value| counts.as_object().cloned().unwrap_or_default();
    let verb = if dry_run { "Would move" } else { "Moved" };
    let line = |(queue, count): (String, Value)| format!("{verb} {} to '{}'\n", messages(&count), Printable(queue));
    let prose = match report["matched"] == 0 {
        true => "No message matches\n".into(),
        false => String::from_iter(entries(moved).into_iter().map(line)),
    };
    output.report(&json!({"moved": moved, "left": left, "seen": report["seen"], "dry_run": dry_run}), &prose)?;
    let reasons = Vec::from_iter(entries(left).iter().map(|(why, count)| format!("{}: {why}", messages(count))));
    if reasons.is_empty() {
        Ok(())
    } else {
        Err(Exit::Unavailable.because(format!("not moved: {}", reasons.join("; "))))
    }
}
