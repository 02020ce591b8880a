//! `events`: the event log, one event to a line.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use serde::Deserialize;
use serde_json::Value;

use super::failure::{Exit, Failure};
use super::output::{Format, print};
use super::{Context, streaming};
use crate::events::{Event, parse_time};
use crate::text::Printable;

const POLL: Duration = Duration::from_millis(500);
/// Each request of `--follow` reaches back so far, since the nodes' clocks differ.
const OVERLAP: Duration = Duration::from_secs(5);
const MAX_LIMIT: u64 = 10_000;
const COLUMNS: [&str; 10] =
    ["time", "kind", "node", "vhost", "name", "user", "address", "protocol", "messages", "reason"];

#[derive(clap::Args)]
pub struct Options {
    /// From this long ago, such as 10m, or from this time in UTC, such as 2026-03-01T03:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<String>,
    /// Up to then
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with = "follow")]
    until: Option<String>,
    /// Only what this user has done
    #[arg(long, value_name = "NAME", value_parser = NonEmpty::new())]
    user: Option<String>,
    /// Only those of the queue, exchange or other thing with this name
    #[arg(long, value_name = "NAME", value_parser = NonEmpty::new())]
    name: Option<String>,
    /// Only these kinds, such as queue or queue.deleted, between commas
    #[arg(long, value_name = "KINDS", value_parser = NonEmpty::new())]
    kind: Option<String>,
    /// The newest so many [default: 1000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=MAX_LIMIT))]
    limit: Option<u64>,
    /// Go on with new ones, until interrupted
    #[arg(long)]
    follow: bool,
}

/// The node reads it again, by its own clock.
pub fn time(text: &str) -> Result<String, String> {
    parse_time(text).map(|_| text.into())
}

#[derive(Deserialize)]
struct Page {
    events: Vec<Event>,
    more: bool,
    unreachable: Vec<String>,
}

/// For all vhosts, unless one is given. `--timeout` bounds each request, and not the whole.
pub async fn run(context: Context, vhost: Option<String>, mut options: Options) -> Result<(), Failure> {
    let Context { client, output, timeout, .. } = &context;
    if options.follow && output.format == Format::Csv {
        return Err(Exit::Usage.because("--follow has no CSV format; use --formatter json".into()));
    }
    let (mut shown, mut unreachable) = (BTreeMap::new(), Vec::new());
    loop {
        let Options { since, until, user, name, kind, limit, follow } = &options;
        let limit = &limit.map(|limit| limit.to_string());
        let given = [
            ("since", since),
            ("until", until),
            ("vhost", &vhost),
            ("user", user),
            ("name", name),
            ("kind", kind),
            ("limit", limit),
        ];
        let given = given.into_iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
        let reply = tokio::time::timeout(*timeout, client.query::<Page>(&["events"], &query)).await;
        let mut page = reply.map_err(|_| streaming::silent(*timeout))??;
        if page.more {
            eprintln!("Older events are left out. Narrow the search, or raise --limit.");
        }
        if page.unreachable != unreachable && !page.unreachable.is_empty() {
            eprintln!("Events that only these nodes know are missing: {}", Printable(page.unreachable.join(", ")));
        }
        unreachable = page.unreachable;
        page.events.retain(|event| shown.insert(event.id.clone(), event.time.clone()).is_none());
        show(&context, &page.events, *follow)?;
        if !follow {
            return Ok(());
        }
        let times = shown
            .values()
            .min()
            .cloned()
            .zip(shown.values().max().and_then(|time| humantime::parse_rfc3339(time).ok()));
        if let Some((oldest, newest)) = times {
            let before =
                |time| humantime::format_rfc3339_millis(newest.checked_sub(time).unwrap_or(newest)).to_string();
            // What the first request has left out stays out.
            options.since = Some(before(OVERLAP).max(oldest));
            // Each node has its own time for an event, so ids are remembered for longer.
            let forgotten = before(2 * OVERLAP);
            shown.retain(|_, time| *time >= forgotten);
        }
        options.limit = Some(MAX_LIMIT);
        tokio::time::sleep(POLL).await;
    }
}

fn show(Context { output, .. }: &Context, events: &[Event], follow: bool) -> Result<(), Failure> {
    let json = || events.iter().map(|event| serde_json::json!(event));
    match output.format {
        Format::Table => print(|out| events.iter().try_for_each(|event| writeln!(out, "{}", Printable(line(event))))),
        Format::Json if follow => print(|out| json().try_for_each(|event| writeln!(out, "{event}"))),
        Format::Json => print(|out| writeln!(out, "{}", Value::from_iter(json()))),
        Format::Csv => {
            output.table(&COLUMNS.map(String::from), json().map(|event| COLUMNS.map(|key| event[key].clone()).into()))
        }
    }
}

/// Names are quoted as in JSON, so that none can pass for another field.
fn line(event: &Event) -> String {
    let (mut line, fields) = (format!("{} {}", event.time, event.kind), serde_json::json!(event));
    let common =
        ["name", "vhost", "messages", "user", "address", "protocol", "node", "reason"].map(|key| (key, &fields[key]));
    let is_news = |(key, value): &(&str, &Value)| {
        !["user", "login", "peer_host", "peer_port", "host", "port", "destination_name"].contains(key)
            && value.as_object().is_none_or(|all| !all.is_empty())
    };
    let details = event.details.iter().map(|(key, value)| (key.as_str(), value)).filter(is_news);
    for (key, value) in common.into_iter().chain(details).filter(|(_, value)| !value.is_null()) {
        _ = write!(line, " {key}={value}");
    }
    line
}
