//! The shovels that this node runs. Each has its own series, since a sum would fall whenever one restarted.

use std::fmt;
use std::sync::Arc;

use super::page::{Labels, Metric, Page, counter, gauge};
use super::scrape::Scrape;
use crate::ops::shovel::{Kind, Shovel, State, Status};

const METRICS: &[Metric<Status>] = &[
    gauge("shovel_running", "1 while both ends work", |status| (status.state == State::Running).into()),
    counter("shovel_messages_forwarded", "Messages that the destination has confirmed", |status| status.forwarded),
    counter("shovel_messages_unroutable", "Forwarded messages that reached no queue", |status| status.unroutable),
    gauge("shovel_messages_pending", "Messages that are taken and not yet confirmed", |status| status.pending),
    gauge("shovel_messages_refused", "Pending messages that are set aside", |status| status.refused),
];

pub fn all(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    let mut shovels = scrape.api.node.shovels.all();
    shovels.retain(|shovel| scrape.vhosts.iter().any(|chosen| chosen.name == shovel.vhost));
    if shovels.is_empty() {
        return Ok(());
    }
    let labelled = |shovel: Arc<Shovel>| {
        let mut labels = Labels::from([("vhost", shovel.vhost.clone()), ("shovel", shovel.spec.name.clone())]);
        labels.extend(matches!(shovel.kind, Kind::Static).then(|| ("type", "static".into())));
        (labels, shovel.status.lock().clone())
    };
    page.each(METRICS, &Vec::from_iter(shovels.into_iter().map(labelled)))
}
