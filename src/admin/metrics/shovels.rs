//! The shovels that this node runs. Each has its own series, since a sum would fall whenever one restarted.

use std::fmt;

use super::page::{Labels, Metric, Page, counter, gauge};
use super::scrape::Scrape;
use crate::ops::shovel::{State, Status};

const METRICS: &[Metric<Status>] = &[
    gauge("shovel_running", "1 while both ends work", |status| (status.state == State::Running).into()),
    counter("shovel_messages_forwarded", "Messages that the destination has confirmed", |status| status.forwarded),
    counter("shovel_messages_unroutable", "Forwarded messages that reached no queue", |status| status.unroutable),
    gauge("shovel_messages_pending", "Messages that are taken and not yet confirmed", |status| status.pending),
    gauge("shovel_messages_refused", "Pending messages that are set aside", |status| status.refused),
];

pub fn all(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    let mut shovels = scrape.api.node.shovels.statuses();
    shovels.retain(|(vhost, ..)| scrape.vhosts.iter().any(|chosen| chosen.name == *vhost));
    if shovels.is_empty() {
        return Ok(());
    }
    let labelled = |(vhost, name, status)| (Labels::from([("vhost", vhost), ("shovel", name)]), status);
    page.each(METRICS, &Vec::from_iter(shovels.into_iter().map(labelled)))
}
