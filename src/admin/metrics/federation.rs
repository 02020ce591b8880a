//! The federation links that this node runs.

use std::collections::BTreeMap;
use std::fmt;

use super::page::{Labels, Metric, Page, counter, gauge};
use super::scrape::Scrape;
use crate::admin::federation::state_name;
use crate::ops::shovel::{State, Status};

const BY_STATUS: &[Metric<u64>] = &[gauge("federation_links", "Federation links", |count| *count)];
const OF_LINK: &[Metric<Status>] = &[
    gauge("federation_link_running", "1 while the link works", |status| (status.state == State::Running).into()),
    counter("federation_messages_forwarded", "Messages that have been confirmed here", |status| status.forwarded),
    gauge("federation_messages_pending", "Messages that are taken and not yet confirmed", |status| status.pending),
];

pub fn links(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    let (mut counts, mut each) = (BTreeMap::<_, u64>::new(), Vec::new());
    for link in scrape.api.node.federation.links() {
        let (key, status) = (&link.key, link.status());
        if scrape.vhosts.iter().any(|chosen| chosen.name == key.vhost) {
            *counts.entry(Labels::from([("status", state_name(&status.state).into())])).or_default() += 1;
            let labels = [("vhost", &key.vhost), (key.kind, &key.name), ("upstream", &key.upstream), ("id", &key.id())];
            each.push((Labels::from(labels.map(|(name, text)| (name, text.clone()))), status));
        }
    }
    if each.is_empty() {
        return Ok(());
    }
    page.each(BY_STATUS, &Vec::from_iter(counts))?;
    page.each(OF_LINK, &each)
}
