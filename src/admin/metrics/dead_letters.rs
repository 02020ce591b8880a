//! RabbitMQ's counts of the messages that have died, by reason, type of queue and dead-letter strategy.

use std::fmt;

use super::page::{Labels, Metric, Page, counter};
use super::scrape::Scrape;
use crate::broker::QueueType::{self, Classic, Quorum};
use crate::metrics::{DropReason, Drops};

/// In the order of [`DropReason::DEATHS`].
type Deaths = [u64; DropReason::DEATHS.len()];

const METRICS: &[Metric<Deaths>] = &[
    counter("global_messages_dead_lettered_rejected", "Messages that a consumer has rejected", |deaths| deaths[0]),
    counter("global_messages_dead_lettered_expired", "Messages that have expired", |deaths| deaths[1]),
    counter("global_messages_dead_lettered_maxlen", "Messages over a queue's limit", |deaths| deaths[2]),
    counter("global_messages_dead_lettered_delivery_limit", "Messages over a delivery limit", |deaths| deaths[3]),
];
const CONFIRMED: Metric<u64> =
    counter("global_messages_dead_lettered_confirmed", "Dead letters that their queues have taken", |count| *count);

fn labels(kind: QueueType, strategy: &str) -> Labels {
    vec![("queue_type", format!("rabbit_{}_queue", kind.name())), ("dead_letter_strategy", strategy.into())]
}

pub fn totals(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    let of = |kind, at_least_once| scrape.api.broker.drops_of(kind, at_least_once);
    let sent = |drops: Drops| DropReason::DEATHS.map(|reason| drops.dead_lettered(reason));
    let mut all = Vec::new();
    for kind in [Classic, Quorum] {
        let dropped = DropReason::DEATHS.map(|reason| of(kind, false)[reason] + of(kind, true)[reason]);
        all.extend([(labels(kind, "disabled"), dropped), (labels(kind, "at_most_once"), sent(of(kind, false)))]);
    }
    all.push((labels(Quorum, "at_least_once"), sent(of(Quorum, true))));
    page.each(METRICS, &all)?;
    page.each(&[CONFIRMED], &[(labels(Quorum, "at_least_once"), of(Quorum, true).passed_on)])
}
