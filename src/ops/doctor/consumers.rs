//! Findings about this node's clients: consumers that hang, messages that loop, and needless connections.

use std::sync::Arc;
use std::time::Duration;

use super::finding::{Finding, Kind, Severity, counted};
use crate::broker::{Broker, Consumer, Queue, QueueType};
use crate::client::Churner;
use crate::events::Actor;
use crate::message::Millis;

/// In milliseconds: for how long a consumer settles nothing before it is named, and a loop is after its last round.
const HUNG_AFTER: u64 = 30_000;
const LOOP_ENDS_AFTER: u64 = 30_000;
/// A consumer that holds so many keeps them waiting itself, even if its queue has no others.
const HOARD: u64 = 100;
const ROUNDS: u64 = 10;
/// Connections or channels in a minute.
const CHURN: u64 = 30;

pub fn findings(queue: &Queue, now: Millis) -> Vec<Finding> {
    // A stream's readers keep nothing from each other.
    if queue.kind == QueueType::Stream {
        return Vec::new();
    }
    let hung = queue.consumers().into_iter().filter_map(|(consumer, _)| hung(&consumer, now));
    hung.chain(looping(queue, now)).map(|finding| Finding { queue: Some(queue.spec.name.clone()), ..finding }).collect()
}

fn blame(tag: &str, actor: Option<&Arc<Actor>>, finding: Finding) -> Finding {
    Finding { consumer: Some(tag.into()), connection: actor.and_then(|actor| actor.connection.clone()), ..finding }
}

fn describe(tag: &str, actor: Option<&Arc<Actor>>) -> String {
    format!("'{tag}'{}", actor.map(|actor| format!(" on connection {actor},")).unwrap_or_default())
}

/// It has yet to be [judged](with_waiting).
fn hung(consumer: &Consumer, now: Millis) -> Option<Finding> {
    let idle = Some(now.0.saturating_sub(consumer.last_progress().0)).filter(|&idle| idle >= HUNG_AFTER)?;
    let held = Some(consumer.unacked()).filter(|&held| held > 0)?;
    let (tag, actor) = (&consumer.spec.tag, consumer.spec.actor.as_ref());
    let summary = format!(
        "Consumer {} holds {} and has settled none for {}",
        describe(tag, actor),
        counted(held, "message"),
        humantime::format_duration(Duration::from_secs(idle / 1000)),
    );
    let remedy = "Restart that application, or close its connection with close_connection, which requeues them. \
                  `peek --unacked` shows what it holds.";
    let finding = Finding::new(Kind::HungConsumer, Severity::Warning, summary, remedy);
    Some(blame(tag, actor, Finding { held: Some(held), size: held, ..finding }))
}

/// Drops a hung consumer that keeps nothing waiting. Only the node that has been asked has fresh counts of all queues.
pub fn with_waiting(broker: &Broker, finding: Finding) -> Option<Finding> {
    if finding.kind != Kind::HungConsumer {
        return Some(finding);
    }
    let queue = broker.vhost(finding.vhost.as_ref()?).ok()?.queue(finding.queue.as_ref()?).ok()?;
    let (held, waiting) = (finding.held?, queue.counts().ready);
    let summary = format!("{}, with {waiting} more waiting", finding.summary);
    (waiting > 0 || held >= HOARD).then_some(Finding { summary, size: held + waiting, ..finding })
}

fn looping(queue: &Queue, now: Millis) -> Option<Finding> {
    let repeat = queue.worst_repeat().filter(|one| one.count >= ROUNDS && now < one.last.plus(LOOP_ENDS_AFTER))?;
    let culprit = repeat.consumer.as_ref().map_or("a client that uses gets".into(), |(tag, actor)| {
        format!("consumer {}", describe(tag, actor.as_ref()).trim_end_matches(','))
    });
    let summary =
        format!("A message has been redelivered {} times, and was last given back by {culprit}", repeat.count);
    let remedy = "Find it with peek or `peek --unacked`, and mend the consumer or delete it. Set a delivery limit and a \
                  dead-letter exchange, so that the next one leaves by itself.";
    let finding = Finding { size: repeat.count, ..Finding::new(Kind::Redelivery, Severity::Warning, summary, remedy) };
    Some(match &repeat.consumer {
        Some((tag, actor)) => blame(tag, actor.as_ref(), finding),
        None => finding,
    })
}

pub fn churn(client: &Churner) -> Option<Finding> {
    let (size, thing) = [(client.connections(), "connection"), (client.channels(), "channel")]
        .into_iter()
        .find(|&(count, _)| count >= CHURN)?;
    let summary = format!(
        "A client opens a {thing} for each message: {size} within a minute, the last on connection {}",
        client.last
    );
    let remedy =
        format!("Have that application keep its {thing} open. Opening one costs many times what a message does.");
    let (vhost, connection) = (Some(client.vhost.clone()), client.last.connection.clone());
    Some(Finding { vhost, connection, size, ..Finding::new(Kind::Churn, Severity::Warning, summary, remedy) })
}
