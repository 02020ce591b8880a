//! Findings about messages that a queue drops, or that are on their way to another.

use std::time::Duration;

use super::finding::{Finding, Kind, REPORTED_FOR, Severity, counted};
use crate::broker::{Counts, Obstacle, Queue, delay};
use crate::message::Millis;
use crate::metrics::{DropReason, Drops};

/// For how many milliseconds after the last drop it counts as going on, so that a check each minute sees it.
const RECENT: u64 = 60_000;

pub fn findings(queue: &Queue, now: Millis) -> impl Iterator<Item = Finding> {
    let counts = queue.counts();
    let found = match delay::exchange_of(&queue.spec.name) {
        // The exchange has a finding for those that are unroutable.
        Some(exchange) => [overdue(exchange, &counts), None, None],
        None => {
            let (stuck, dropped) = (stuck(&counts), dropped(queue, now));
            let dead_end = if stuck.is_none() && dropped.is_none() { dead_end(queue) } else { None };
            [stuck.or(dead_end), dropped, dropped_by_rule(queue, now)]
        }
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

fn dead_end(queue: &Queue) -> Option<Finding> {
    let exchange = queue.dead_end()?;
    let summary = "Its dead-letter exchange is missing, or leads to no queue".into();
    let remedy = "Declare that exchange, and bind a queue to it. Until then no dead letter arrives anywhere.";
    Some(Finding { exchange: Some(exchange), ..Finding::new(Kind::DeadEnd, Severity::Warning, summary, remedy) })
}

fn dropped_by_rule(queue: &Queue, now: Millis) -> Option<Finding> {
    let drops = queue.drops();
    let (severity, size, reasons) = recent(&drops, &DropReason::BY_RULE, drops.last_by_rule?, now)?;
    let remedy = match DropReason::BY_RULE.into_iter().max_by_key(|&reason| drops[reason])? {
        DropReason::Rejected | DropReason::DeliveryLimit => {
            "Give the queue a dead-letter exchange to keep them, and find out why its consumers turn them down."
        }
        DropReason::Expired => "Add consumers, raise the time to live, or give the queue a dead-letter exchange.",
        _ => "Add consumers, raise the queue's limit, or give it a dead-letter exchange.",
    };
    let summary = format!("Dropped {} {reasons}", counted(size, "message"));
    Some(Finding { size, ..Finding::new(Kind::Dropping, severity, summary, remedy) })
}

/// Also returns how many have been dropped for these reasons, and words for which and when.
fn recent(drops: &Drops, reasons: &[DropReason], last: Millis, now: Millis) -> Option<(Severity, u64, String)> {
    let since = now.0.saturating_sub(last.0);
    let severity = match since {
        ..RECENT => Severity::Warning,
        RECENT..REPORTED_FOR => Severity::Notice,
        _ => return None,
    };
    let by_reason = Vec::from_iter(drops.by_reason().filter(|(reason, _)| reasons.contains(reason)));
    let reasons = Vec::from_iter(by_reason.iter().map(|(reason, count)| format!("{}: {count}", reason.name())));
    let ago = humantime::format_duration(Duration::from_secs(since / 1000));
    Some((
        severity,
        by_reason.iter().map(|(_, count)| count).sum(),
        format!("({}), the last about {ago} ago", reasons.join(", ")),
    ))
}

fn dropped(queue: &Queue, now: Millis) -> Option<Finding> {
    let drops = queue.drops();
    let (severity, size, reasons) = recent(&drops, &DropReason::IN_TRANSIT, drops.last_in_transit?, now)?;
    let summary = format!("Dropped {} {reasons}", counted(size, "dead letter"));
    let remedy = "See to it that the dead-letter exchange routes them to a queue with room, and not in a cycle. A \
                  quorum queue with the dead-letter strategy at-least-once keeps them until it does.";
    Some(Finding { size, ..Finding::new(Kind::DeadLettersDropped, severity, summary, remedy) })
}
