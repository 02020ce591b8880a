//! `/api/attention`: what an operator should look at, and what to do about it.

mod cluster;
mod in_transit;
mod passwords;
mod patterns;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use serde::{Deserialize, Serialize};

use super::{Api, Error, Others, Routes, Scope, State, Who};
use crate::broker::{Exchange, Queue, QueueType, TRACE_EXCHANGE, Vhost};
use crate::client::Connection;
use crate::message::Millis;
use crate::metrics::{Readings, Stat};
use crate::resources::Alarms;

const MOST_OF_A_KIND: usize = 20;
/// A growing queue has at least this many messages ready,
const BACKLOG: u64 = 100;
/// the oldest has waited this many milliseconds, by when one burst has left the rates,
const WAIT: u64 = 6000;
/// and at least this share of what arrives stays.
const SHARE: f64 = 0.05;
/// For how many milliseconds an unroutable or dropped message is mentioned.
const MEMORY: u64 = 10 * 60 * 1000;

pub fn routes() -> Routes {
    Routes::new().get("/api/attention", Who::Management, list).get("/api/attention/{vhost}", Who::Management, list)
}

async fn list(api: State, scope: Scope, others: Others) -> Result<Json<Vec<Finding>>, Error> {
    let theirs = others.ask_and_count("").await;
    let look = move |api: &Api| {
        let mut connections = api.connections.all();
        connections.retain(|one| scope.caller.sees_user(&one.user) && scope.names_vhost(&one.vhost));
        let theirs = theirs.into_iter().flat_map(|list| Vec::<Finding>::deserialize(list).unwrap_or_default());
        let mut all = findings(api, &scope.vhosts(), &connections);
        all.extend(passwords::findings(api, &scope.caller));
        all.extend(patterns::findings(api, &scope.caller, &scope.vhosts()));
        all.extend(theirs.filter(|finding| finding.kind.is_local()));
        Json(worst(all))
    };
    api.clone().aside(move || look(&api)).await
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Severity {
    Critical,
    Warning,
    Notice,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Alarm,
    NoMajority,
    NoHome,
    NodeDown,
    Lagging,
    Blocked,
    DeadLettersStuck,
    DeadLettersDropped,
    Overdue,
    Growing,
    NoConsumers,
    Unroutable,
    BadPattern,
    DefaultPassword,
    Tracing,
    Drained,
}

impl Kind {
    /// Whether only the node that it happens on can know of it.
    fn is_local(self) -> bool {
        matches!(
            self,
            Self::Alarm | Self::Blocked | Self::Unroutable | Self::BadPattern | Self::DefaultPassword | Self::Tracing
        )
    }
}

#[derive(Serialize, Deserialize)]
pub struct Finding {
    kind: Kind,
    severity: Severity,
    /// Only in a cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<String>,
    vhost: Option<String>,
    queue: Option<String>,
    exchange: Option<String>,
    summary: String,
    remedy: Cow<'static, str>,
    /// How many messages or connections it concerns, to put the worst of a kind first.
    #[serde(skip)]
    size: u64,
}

impl Finding {
    fn new(kind: Kind, severity: Severity, summary: String, remedy: impl Into<Cow<'static, str>>) -> Self {
        Self {
            kind,
            severity,
            node: None,
            vhost: None,
            queue: None,
            exchange: None,
            summary,
            remedy: remedy.into(),
            size: 0,
        }
    }

    fn rank(&self) -> impl Ord {
        (self.kind, self.severity, Reverse(self.size), &self.vhost, &self.queue, &self.exchange)
    }
}

/// What is wrong with the node and its cluster, and with these of its vhosts and connections.
fn findings(api: &Api, vhosts: &[Arc<Vhost>], connections: &[Arc<Connection>]) -> Vec<Finding> {
    let (now, view) = (Millis::now(), api.cluster().and_then(|cluster| cluster.view()));
    let mut all = Vec::from_iter(alarms(api.broker.resources().alarms).chain(blocked(connections)));
    for vhost in vhosts {
        let (queues, exchanges) = (vhost.queues(), vhost.exchanges());
        let unserved = |queue| cluster::unserved(view.as_ref()?, queue);
        let found = queues.iter().filter_map(|queue| unserved(queue).or_else(|| backlog(queue, now)));
        let found = found.chain(queues.iter().flat_map(|queue| in_transit::findings(queue, now)));
        let found = found.chain(exchanges.iter().filter_map(|exchange| unroutable(exchange, now)));
        all.extend(found.chain(tracing(vhost)).map(|finding| Finding { vhost: Some(vhost.name.clone()), ..finding }));
    }
    if let Some(view) = &view {
        all.iter_mut().filter(|one| one.kind.is_local()).for_each(|one| one.node = Some(api.name().into()));
        all.extend(cluster::nodes(view));
    }
    all
}

/// The worst come first, and of each kind only a few.
fn worst(mut all: Vec<Finding>) -> Vec<Finding> {
    all.sort_unstable_by(|a, b| a.rank().cmp(&b.rank()));
    let mut kept = Vec::new();
    let mut all = all.into_iter().peekable();
    while let Some(kind) = all.peek().map(|finding| finding.kind) {
        let mut same = std::iter::from_fn(|| all.next_if(|finding| finding.kind == kind));
        kept.extend(same.by_ref().take(MOST_OF_A_KIND));
        if let Some(next) = same.next() {
            kept.push(Finding::new(kind, next.severity, more(kind, 1 + same.count() as u64), next.remedy));
        }
    }
    kept.sort_by_key(|finding| finding.severity);
    kept
}

fn more(kind: Kind, count: u64) -> String {
    let (things, state) = match kind {
        Kind::DeadLettersStuck => ("more queue", " with dead letters that cannot leave"),
        Kind::DeadLettersDropped => ("more queue", " with dropped dead letters"),
        Kind::Overdue => ("more exchange", " with overdue messages"),
        Kind::Growing => ("more queue", " with a growing backlog"),
        Kind::NoConsumers => ("more queue", " with messages and no consumer"),
        Kind::Unroutable => ("more exchange", " with unroutable messages"),
        Kind::BadPattern => ("more pattern", " with a failure"),
        Kind::DefaultPassword => ("more user", " with the default password"),
        Kind::Tracing => ("more vhost", " with the firehose on"),
        Kind::NoMajority => ("more queue", " without a leader"),
        Kind::NoHome => ("more queue", " on a node that is out of reach"),
        Kind::Alarm | Kind::Blocked | Kind::NodeDown | Kind::Lagging | Kind::Drained => ("more finding", ""),
    };
    format!("{}{state}", counted(count, things))
}

fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

fn alarms(alarms: Alarms) -> impl Iterator<Item = Finding> {
    let memory = "Look for clients with large messages or open transactions, or raise alarms.memory_high_watermark.";
    let disk = "Free space on the data directory's disk, drain or purge queues, or lower alarms.disk_free_limit.";
    [(alarms.memory, "memory", memory), (alarms.disk, "disk space", disk)].into_iter().filter(|(on, ..)| *on).map(
        |(_, resource, remedy)| {
            let summary = format!("The node is low on {resource}, so it takes no publishes");
            Finding::new(Kind::Alarm, Severity::Critical, summary, remedy)
        },
    )
}

fn blocked(connections: &[Arc<Connection>]) -> Option<Finding> {
    let count = connections.iter().filter(|connection| connection.is_blocked()).count() as u64;
    let summary = format!("An alarm blocks {}", counted(count, "publishing connection"));
    let remedy = "They carry on by themselves once the alarm clears.";
    (count > 0).then(|| Finding::new(Kind::Blocked, Severity::Warning, summary, remedy))
}

fn backlog(queue: &Queue, now: Millis) -> Option<Finding> {
    let counts = queue.counts();
    // A stream keeps its messages whether or not they have been read.
    if counts.ready == 0 || queue.kind == QueueType::Stream {
        return None;
    }
    let (traffic, waiting) = (queue.traffic(now), counted(counts.ready, "message"));
    let (arriving, growth) = (traffic[Stat::Publish].rate, traffic[Stat::Ready].rate);
    let finding = if counts.consumers > 0 || is_polled(&traffic) {
        let behind = counts.ready >= BACKLOG && arriving > 0.0 && growth >= arriving * SHARE;
        let waited = || queue.oldest().is_some_and(|arrived| arrived.plus(WAIT) <= now);
        let summary = format!("Consumers are falling behind: {waiting} ready, and {growth:.1} more each second");
        let remedy = "Add consumers, raise their prefetch, or find out why they are slow to acknowledge.";
        (behind && waited()).then(|| Finding::new(Kind::Growing, Severity::Warning, summary, remedy))?
    } else if only_delays(queue, &traffic) {
        return None;
    } else {
        let (severity, rest) =
            if arriving > 0.0 { (Severity::Warning, ", and more arriving") } else { (Severity::Notice, "") };
        let remedy = "Start a consumer. If nobody wants these messages, purge, unbind or delete the queue.";
        Finding::new(Kind::NoConsumers, severity, format!("No consumer for {waiting}{rest}"), remedy)
    };
    Some(Finding { queue: Some(queue.spec.name.clone()), size: counts.ready, ..finding })
}

/// Whether somebody takes its messages with gets. One who only looks and requeues does not count.
fn is_polled(traffic: &Readings) -> bool {
    traffic[Stat::GetNoAck].rate > 0.0 || (traffic[Stat::Get].rate > 0.0 && traffic[Stat::Ack].rate > 0.0)
}

/// A queue where messages wait out a time to live on their way elsewhere is meant to have no consumer.
fn only_delays(queue: &Queue, traffic: &Readings) -> bool {
    let policy = queue.policy().definition;
    let has = |key: &str| queue.argument(&format!("x-{key}")).is_some() || policy.contains_key(key);
    let consumed = traffic[Stat::Deliver].total + traffic[Stat::DeliverNoAck].total > 0;
    !consumed && has("message-ttl") && has("dead-letter-exchange")
}

fn unroutable(exchange: &Exchange, now: Millis) -> Option<Finding> {
    // Copies for the firehose are made whether or not anybody wants them.
    let last = exchange.last_unroutable(now).filter(|_| exchange.spec.name != TRACE_EXCHANGE)?;
    let (reading, since) = (exchange.traffic(now)[Stat::DropUnroutable], now.0.saturating_sub(last.0));
    let (size, ago) = (reading.total as u64, humantime::format_duration(Duration::from_secs(since / 1000)));
    let (severity, when) = match since {
        _ if reading.rate > 0.0 => (Severity::Warning, format!("{:.1} a second now", reading.rate)),
        ..MEMORY => (Severity::Notice, format!("the last about {ago} ago")),
        _ => return None,
    };
    let remedy = if exchange.is_default() {
        "Publishers name a queue that does not exist. Trace this exchange to see which, and run explain_route on it."
    } else {
        "Trace this exchange to see their routing keys, and run explain_route on one. Bind a queue for them, or set \
         an alternate exchange."
    };
    let summary = format!("{} reached no queue, {when}", counted(size, "message"));
    let finding = Finding::new(Kind::Unroutable, severity, summary, remedy);
    Some(Finding { exchange: Some(exchange.spec.name.clone()), size, ..finding })
}

fn tracing(vhost: &Vhost) -> Option<Finding> {
    let summary = "The firehose is on, and copies every publish and delivery";
    let remedy = "Run `leveretctl trace_off` for this vhost when you are done with it.";
    vhost.is_tracing().then(|| Finding::new(Kind::Tracing, Severity::Notice, summary.into(), remedy))
}
