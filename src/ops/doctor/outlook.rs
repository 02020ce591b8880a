//! Findings about what will stop the node unless somebody acts: a disk that is filling, and a certificate that expires.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;

use super::finding::{Finding, Kind, Severity};
use crate::broker::{Broker, Queue, Vhost};
use crate::message::Millis;
use crate::resources::Resources;

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;
const DISK_WARNING: u64 = 6 * HOUR;
const CERTIFICATE_WARNING: u64 = 30 * DAY;

/// In bytes a second.
fn growth(queue: &Queue, now: Millis) -> f64 {
    let rate = queue.traffic(now).depth().rate;
    if rate <= 0.0 {
        return 0.0;
    }
    let counts = queue.counts();
    rate * counts.bytes as f64 / counts.messages().max(1) as f64
}

/// Only a queue in one of the `visible` vhosts is named.
pub fn disk(broker: &Broker, resources: &Resources, visible: &[Arc<Vhost>], now: Millis) -> Option<Finding> {
    let room = resources.disk_free?.checked_sub(resources.disk_free_limit?).filter(|_| !resources.alarms.disk)?;
    let decline = broker.disk_decline().filter(|decline| room as f64 / decline.rate < DISK_WARNING as f64)?;
    let queues = broker.vhosts().into_iter().flat_map(|vhost| vhost.queues());
    let growing = Vec::from_iter(queues.map(|queue| (growth(&queue, now), queue)).filter(|(rate, _)| *rate > 0.0));
    let is_explained = growing.iter().map(|(rate, _)| rate).sum::<f64>() >= decline.rate / 4.0;
    // The commit log grows between checkpoints, and then shrinks again.
    if !is_explained && decline.bytes <= broker.journal.working_space() {
        return None;
    }
    let fastest = growing.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, queue)| queue);
    let fastest = fastest.filter(|queue| is_explained && visible.iter().any(|vhost| vhost.name == queue.vhost));
    let left = Duration::from_secs((room as f64 / decline.rate / 60.0).ceil() as u64 * 60);
    let summary = format!(
        "The disk loses {} a second, and will reach its limit in about {}{}",
        ByteSize(decline.rate as u64),
        humantime::format_duration(left),
        if fastest.is_some() { ". This queue grows fastest" } else { "" },
    );
    let remedy = match is_explained {
        true => {
            "Start or add consumers, give the queue a limit, or add disk space. At the limit publishers are blocked."
        }
        false => "The queues do not account for it. Look for what else writes to that disk, or add space.",
    };
    let (vhost, queue) = fastest.map(|queue| (queue.vhost.clone(), queue.spec.name.clone())).unzip();
    Some(Finding { vhost, queue, ..Finding::new(Kind::DiskFilling, Severity::Warning, summary, remedy) })
}

pub fn certificate(expires: SystemTime) -> Option<Finding> {
    let when = humantime::format_rfc3339_seconds(expires);
    let (severity, summary) = match expires.duration_since(SystemTime::now()).map(|left| left.as_secs()) {
        Err(_) => (Severity::Critical, format!("The node's certificate expired at {when}")),
        Ok(..CERTIFICATE_WARNING) => (Severity::Warning, format!("The node's certificate expires at {when}")),
        Ok(_) => return None,
    };
    let remedy = "Replace the certificate's file, and send the node SIGHUP. No connection is closed for that.";
    Some(Finding::new(Kind::Certificate, severity, summary, remedy))
}
