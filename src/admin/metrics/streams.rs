//! How far this node's readers of streams are behind.

use std::collections::BTreeMap;
use std::fmt;

use super::page::{Labels, Metric, Page, gauge};
use super::scrape::Scrape;

const METRICS: &[Metric<u64>] =
    &[gauge("stream_consumer_max_offset_lag", "Messages that the slowest reader has yet to be sent", |lag| *lag)];

pub fn lags(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    let mut largest = BTreeMap::<_, u64>::new();
    for connection in scrape.api.connections.all() {
        for subscription in connection.stream_records().subscriptions.values() {
            let (stream, Some(lag)) = (&subscription.stream, subscription.lag()) else { continue };
            if scrape.has_queue(stream) {
                let labels =
                    scrape.labels(|| vec![("vhost", stream.vhost.to_string()), ("queue", stream.spec.name.clone())]);
                largest.entry(labels).and_modify(|most| *most = lag.max(*most)).or_insert(lag);
            }
        }
    }
    if largest.is_empty() { Ok(()) } else { page.each(METRICS, &Vec::<(Labels, u64)>::from_iter(largest)) }
}
