//! Following messages, and turning the firehose on and off.

use std::fmt::{self, Display};
use std::io::{self, BufWriter, Write};

use http_body_util::BodyExt;
use hyper::Method;
use hyper::body::Incoming;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::json;

use super::Context;
use super::failure::{Exit, Failure};
use super::output::{Format, printed};
use crate::message::Millis;
use crate::text::{Printable, steers};

#[derive(clap::Args)]
pub struct Options {
    /// Only messages published to this exchange; amq.default is the default one
    #[arg(long, value_name = "NAME")]
    exchange: Option<String>,
    /// Only messages that reach this queue
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
    /// Only routing keys that match this pattern, with * and # as in a topic binding
    #[arg(long, value_name = "PATTERN")]
    routing_key: Option<String>,
    /// Stop after this many events
    #[arg(long, value_name = "N")]
    count: Option<u64>,
}

pub async fn set_firehose(Context { client, output, vhost, .. }: &Context, on: bool) -> Result<(), Failure> {
    let (doing, done) = if on { ("Starting", "enabled") } else { ("Stopping", "disabled") };
    output.banner(format_args!("{doing} tracing for vhost \"{vhost}\" ..."))?;
    // A PUT alone would create it.
    client.send(Method::GET, &["vhosts", vhost]).await?;
    client.put(&["vhosts", vhost], json!({"tracing": on})).await?;
    output.banner(format_args!("Trace {done} for vhost {vhost}"))?;
    output.done()
}

/// A trace that the node has begun.
pub struct Trace {
    lines: Incoming,
    as_json: bool,
    left: u64,
    /// The nodes whose events are missing, as was last said.
    unreachable: Vec<String>,
}

pub async fn begin(Context { client, output, vhost, .. }: &Context, options: Options) -> Result<Trace, Failure> {
    if output.format == Format::Csv {
        return Err(Exit::Usage.because("trace has no CSV format; use --formatter json".into()));
    }
    let exchange = options.exchange.map(|name| if name.is_empty() { "amq.default".into() } else { name });
    let filters = [("exchange", exchange), ("queue", options.queue), ("routing_key", options.routing_key)];
    let pair =
        |(key, value): (_, Option<String>)| Some(format!("{key}={}", utf8_percent_encode(&value?, NON_ALPHANUMERIC)));
    let query = Vec::from_iter(filters.into_iter().filter_map(pair)).join("&");
    let lines = client.stream(&["trace", vhost], &query).await?;
    output.banner(format_args!("Tracing messages in vhost \"{vhost}\" ..."))?;
    Ok(Trace {
        lines,
        as_json: output.format == Format::Json,
        left: options.count.unwrap_or(u64::MAX),
        unreachable: Vec::new(),
    })
}

impl Trace {
    pub async fn follow(mut self) -> Result<(), Failure> {
        let mut received = Vec::new();
        while self.left > 0 {
            let Some(Ok(frame)) = self.lines.frame().await else {
                let causes = "it has stopped, or the vhost or your permission has gone";
                return Err(Exit::Unavailable.because(format!("the node ended the trace: {causes}")));
            };
            received.extend(frame.data_ref().into_iter().flatten());
            let whole = memchr::memrchr(b'\n', &received).map_or(0, |last| last + 1);
            let written = self.show(&String::from_utf8_lossy(&received[..whole]));
            if written.is_err() {
                return printed(written);
            }
            received.drain(..whole);
        }
        Ok(())
    }

    fn show(&mut self, lines: &str) -> io::Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        for line in lines.lines() {
            let event: Event = serde_json::from_str(line)?;
            match event.event.as_str() {
                _ if self.left == 0 => break,
                "watching" => {
                    self.warn_of(event.unreachable);
                    continue;
                }
                "lost" => {}
                _ => self.left -= 1,
            }
            if self.as_json {
                writeln!(out, "{}", PrintableJson(line))
            } else {
                writeln!(out, "{}", Printable(event))
            }?;
        }
        out.flush()
    }

    fn warn_of(&mut self, unreachable: Vec<String>) {
        for node in unreachable.iter().filter(|node| !self.unreachable.contains(node)) {
            _ = writeln!(io::stderr(), "Warning: node {} is out of reach, and its events are missing", Printable(node));
        }
        for node in self.unreachable.iter().filter(|node| !unreachable.contains(node)) {
            _ = writeln!(io::stderr(), "Node {} is no longer missing from the trace", Printable(node));
        }
        self.unreachable = unreachable;
    }
}

/// The same JSON value. Of the characters that steer a terminal, JSON itself escapes only those of ASCII.
struct PrintableJson<'a>(&'a str);

impl Display for PrintableJson<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| if steers(c) { write!(f, "\\u{:04x}", u32::from(c)) } else { c.fmt(f) })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    event: String,
    time: u64,
    exchange: Option<String>,
    routing_key: Option<String>,
    queues: Vec<String>,
    more_queues: u64,
    size: Option<u64>,
    count: u64,
    consumer: Option<String>,
    reason: Option<String>,
    body: Option<String>,
    message_id: Option<String>,
    node: Option<String>,
    unreachable: Vec<String>,
}

/// Whatever a client chose is in quotes, so that it cannot pass for another field.
impl Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { event, count, more_queues, .. } = self;
        if event == "lost" {
            return write!(f, "... lost {count} events, which came faster than they were read");
        }
        let time = Millis::from_unix_millis(self.time).to_rfc3339();
        write!(f, "{time} {event:13}")?;
        let quoted = |f: &mut fmt::Formatter<'_>, name, text: &Option<String>| {
            text.iter().try_for_each(|text| write!(f, " {name}={text:?}"))
        };
        quoted(f, "node", &self.node)?;
        quoted(f, "exchange", &self.exchange)?;
        quoted(f, "key", &self.routing_key)?;
        self.queues.iter().try_for_each(|queue| write!(f, " queue={queue:?}"))?;
        if *more_queues > 0 {
            write!(f, " more_queues={more_queues}")?;
        }
        quoted(f, "consumer", &self.consumer)?;
        quoted(f, "id", &self.message_id)?;
        self.reason.iter().try_for_each(|reason| write!(f, " reason={reason}"))?;
        match self.size {
            Some(size) => write!(f, " size={size}")?,
            None => write!(f, " count={count}")?,
        }
        quoted(f, "body", &self.body)
    }
}
