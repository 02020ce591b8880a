//! Findings about messages on their way from one queue to another.

use std::time::Duration;

use super::finding::{Finding, Kind, REPORTED_FOR, Severity, counted};
use crate::broker::{Counts, Obstacle, Queue, delay};
use crate::message::Millis;
use crate::metrics::DropReason;

/// For how many milliseconds after the last drop it counts as going on, as with a rate.
const RECENT: u64 = 6000;

pub fn findings(queue: &Queue, now: Millis) -> impl Iterator<Item = Finding> {
    let counts = queue.counts();
    let found = match delay::exchange_of(&queue.spec.name) {
        // The exchange has a finding for those that are unroutable.
        Some(exchange) => [overdue(exchange, &counts), None],
        None => [stuck(&counts), dropped(queue, now)],
    };
    found.into_iter().flatten().map(|finding| Finding { queue: Some(queue.spec.name.clone()), ..finding })
}

fn overdue(exchange: &str, counts: &Counts) -> Option<Finding> {
    let summary =
        format!("Due, and waiting for a queue that is full or out of reach: {}", counted(counts.overdue, "message"));
    let remedy =
        "Consume from the full queues that are bound to the exchange, raise their limits, or bring their nodes back.";
    let finding = Finding::new(Kind::Overdue, Severity::Warning, summary, remedy);
    (counts.overdue > 0).then(|| Finding { exchange: Some(exchange.into()), size: counts.overdue, ..finding })
}

fn stuck(counts: &Counts) -> Option<Finding> {
    let (cause, remedy) = match counts.obstacle? {
        Obstacle::NoExchange => {
            ("the queue no longer has a dead-letter exchange", "Give it one again, or redrive or delete them.")
        }
        Obstacle::NoRoute => (
            "the dead-letter exchange is missing, or routes them to no queue",
            "Declare the exchange and bind a queue to it. Peek at the queue for their routing keys.",
        ),
        Obstacle::TargetFull => {
            ("a queue that they go to, or the disk, is full", "Consume from that queue, or raise its limit.")
        }
        Obstacle::Unreachable => {
            ("a queue that they go to is out of reach", "Bring that queue's nodes back, or unbind it.")
        }
        Obstacle::PluginFailed => {
            ("the dead-letter exchange fails to route them", "See the log, and replace the exchange's plugin.")
        }
    };
    let summary = format!("{} cannot leave: {cause}", counted(counts.dead_letters, "dead letter"));
    let finding = Finding::new(Kind::DeadLettersStuck, Severity::Warning, summary, remedy);
    Some(Finding { size: counts.dead_letters, ..finding })
}

fn dropped(queue: &Queue, now: Millis) -> Option<Finding> {
    let drops = queue.drops();
    let since = now.0.saturating_sub(drops.last_in_transit?.0);
    let severity = match since {
        ..RECENT => Severity::Warning,
        RECENT..REPORTED_FOR => Severity::Notice,
        _ => return None,
    };
    let by_reason = Vec::from_iter(drops.by_reason().filter(|(reason, _)| DropReason::IN_TRANSIT.contains(reason)));
    let size = by_reason.iter().map(|(_, count)| count).sum();
    let reasons = Vec::from_iter(by_reason.iter().map(|(reason, count)| format!("{}: {count}", reason.name())));
    let ago = humantime::format_duration(Duration::from_secs(since / 1000));
    let summary =
        format!("Dropped {} ({}), the last about {ago} ago", counted(size, "dead letter"), reasons.join(", "));
    let remedy = "See to it that the dead-letter exchange routes them to a queue with room, and not in a cycle. A \
                  quorum queue with the dead-letter strategy at-least-once keeps them until it does.";
    Some(Finding { size, ..Finding::new(Kind::DeadLettersDropped, severity, summary, remedy) })
}
