//! Findings about backlogs and unroutable messages.

use std::time::Duration;

use super::finding::{Finding, Kind, REPORTED_FOR, Severity, counted};
use crate::broker::{Exchange, Queue, QueueType, TRACE_EXCHANGE};
use crate::message::Millis;
use crate::metrics::{Readings, Stat};

/// A growing queue has at least this many messages ready,
const BACKLOG: u64 = 100;
/// the oldest has waited this many milliseconds, by when one burst has left the rates,
const WAIT: u64 = 6000;
/// and at least this share of what arrives stays.
const GROWTH_RATIO: f64 = 0.05;

pub fn backlog(queue: &Queue, now: Millis) -> Option<Finding> {
    let counts = queue.counts();
    // A stream keeps its messages whether or not they have been read.
    if counts.ready == 0 || queue.kind == QueueType::Stream {
        return None;
    }
    let (traffic, waiting) = (queue.traffic(now), counted(counts.ready, "message"));
    let (arriving, growth) = (traffic[Stat::Publish].rate, traffic[Stat::Ready].rate);
    let finding = if counts.consumers > 0 || is_polled(&traffic) {
        let behind = counts.ready >= BACKLOG && arriving > 0.0 && growth >= arriving * GROWTH_RATIO;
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

pub fn unroutable(exchange: &Exchange, now: Millis) -> Option<Finding> {
    // Copies for the firehose are made whether or not anybody wants them.
    let last = exchange.last_unroutable(now).filter(|_| exchange.spec.name != TRACE_EXCHANGE)?;
    let (reading, since) = (exchange.traffic(now)[Stat::DropUnroutable], now.0.saturating_sub(last.0));
    let (size, ago) = (reading.total as u64, humantime::format_duration(Duration::from_secs(since / 1000)));
    let (severity, when) = match since {
        _ if reading.rate > 0.0 => (Severity::Warning, format!("{:.1} a second now", reading.rate)),
        ..REPORTED_FOR => (Severity::Notice, format!("the last about {ago} ago")),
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
