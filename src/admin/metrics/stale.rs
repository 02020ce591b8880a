//! The queues that nobody serves with a majority. Without series of theirs, a sum over the nodes would say that they are empty.

use std::fmt;

use super::page::{Metric, Object, Page, gauge};
use super::scrape::{QueueFigures, Scrape};
use crate::broker::Freshness;

/// Writes the `metrics` of the queues that are served here, and the last known of those that this node speaks for.
pub fn with_last_known(scrape: &Scrape<'_>, page: &mut Page<'_>, metrics: &[Metric<QueueFigures>]) -> fmt::Result {
    const MARKS: &[Metric<Freshness>] = &[
        gauge("queue_stale", "Queues whose figures are the last known ones", |&is| (is == Freshness::Stale).into()),
        gauge("queue_unknown", "Queues that have no figures, and that sums lack", |&is| {
            (is == Freshness::Unknown).into()
        }),
    ];
    let Some(stale) = scrape.stale_queues() else { return scrape.gauges(page, metrics, scrape.queues()) };
    let ids = foldhash::HashSet::from_iter(stale.iter().map(|(_, one)| one.queue.id));
    let current = scrape.queues().iter().filter(|(_, one)| !ids.contains(&one.queue.id));
    let mark = |one: &Object<QueueFigures>| match one.1.queue.freshness() {
        Freshness::Unknown => Freshness::Unknown,
        Freshness::Current | Freshness::Stale => Freshness::Stale,
    };
    let all =
        Vec::from_iter(current.map(|one| (one, Freshness::Current)).chain(stale.iter().map(|one| (one, mark(one)))));
    let known = all.iter().filter(|(_, freshness)| *freshness != Freshness::Unknown).map(|(one, _)| (*one).clone());
    scrape.gauges(page, metrics, &Vec::from_iter(known))?;
    scrape.gauges(page, MARKS, &Vec::from_iter(all.iter().map(|((labels, _), freshness)| (labels.clone(), *freshness))))
}
