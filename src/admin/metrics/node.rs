//! The metrics of the node as a whole.

use std::collections::HashSet;
use std::fmt;

use rustix::process::{Resource, getrlimit};

use super::objects::total;
use super::page::{Histogram, Labels, Metric, Object, Page, age, counter, gauge};
use super::scrape::Scrape;
use crate::auth::AttemptCounts;
use crate::broker::{QueueType, SyncTimes};
use crate::client::Totals;
use crate::metrics::{Churn, SIZE_BOUNDS, Stat};
use crate::protocol::amqp::RABBITMQ_VERSION;
use crate::resources::Alarms;

/// RabbitMQ's dashboards join every other metric to these.
pub fn identity(scrape: &Scrape<'_>, page: &mut Page<'_>, endpoint: &str) -> fmt::Result {
    let labels =
        |pairs: &[(&'static str, &str)]| Labels::from_iter(pairs.iter().map(|&(key, text)| (key, text.into())));
    let build = [
        ("rabbitmq_version", RABBITMQ_VERSION),
        ("erlang_version", "none"),
        ("product_name", env!("CARGO_PKG_NAME")),
        ("product_version", env!("CARGO_PKG_VERSION")),
    ];
    page.info("build_info", "What the node runs, and the RabbitMQ that it stands in for", [labels(&build)])?;
    let (node, cluster) = (scrape.api.name(), &*scrape.api.broker.cluster_name());
    let identity = [("rabbitmq_node", node), ("rabbitmq_cluster", cluster), ("rabbitmq_endpoint", endpoint)];
    page.info("identity_info", "Which node this is", [labels(&identity)])
}

pub fn totals(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    const ALARMS: &[Metric<Alarms>] = &[
        gauge("alarms_memory_used_watermark", "1 during a memory alarm", |alarms| alarms.memory.into()),
        gauge("alarms_free_disk_space_watermark", "1 during a disk alarm", |alarms| alarms.disk.into()),
    ];
    let channels = scrape.connections().iter().map(|(_, connection)| connection.channels().len()).sum();
    let consumers = scrape.queues().iter().map(|(_, queue)| queue.counts.consumers).sum();
    for (name, help, count) in [
        ("connections", "Open connections", scrape.connections().len()),
        ("channels", "Open channels", channels),
        ("consumers", "Consumers", consumers),
        ("queues", "Queues", scrape.queues().len()),
    ] {
        page.one(&[gauge(name, help, |count: &usize| *count as u64)], &count)?;
    }
    page.one(ALARMS, &scrape.resources().alarms)?;
    by_protocol(scrape, page)
}

fn by_protocol(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    const METRICS: &[Metric<Totals>] = &[
        gauge("global_publishers", "Open channels that have published", |t| t.publishers),
        gauge("global_consumers", "Consumers", |t| t.consumers),
        counter("global_messages_received", "Messages published", |t| total(&t.traffic, Stat::Publish)),
        counter("global_messages_received_confirm", "Messages published in confirm mode", |t| {
            total(&t.traffic, Stat::PublishConfirming)
        }),
        counter("global_messages_confirmed", "Publishes confirmed", |t| total(&t.traffic, Stat::Confirm)),
        counter("global_messages_routed", "Arrivals in queues", |t| total(&t.traffic, Stat::Routed)),
        counter("global_messages_unroutable_dropped", "Publishes that reached no queue and were dropped", |t| {
            total(&t.traffic, Stat::DropUnroutable)
        }),
        counter("global_messages_unroutable_returned", "Publishes that reached no queue and were returned", |t| {
            total(&t.traffic, Stat::ReturnUnroutable)
        }),
        counter("global_messages_delivered", "Messages handed out", |t| t.traffic.deliver_get().total as u64),
        counter("global_messages_delivered_consume_manual_ack", "Deliveries to be acknowledged", |t| {
            total(&t.traffic, Stat::Deliver)
        }),
        counter("global_messages_delivered_consume_auto_ack", "Deliveries with no-ack", |t| {
            total(&t.traffic, Stat::DeliverNoAck)
        }),
        counter("global_messages_delivered_get_manual_ack", "Messages got, to be acknowledged", |t| {
            total(&t.traffic, Stat::Get)
        }),
        counter("global_messages_delivered_get_auto_ack", "Messages got with no-ack", |t| {
            total(&t.traffic, Stat::GetNoAck)
        }),
        counter("global_messages_get_empty", "Gets that found nothing", |t| total(&t.traffic, Stat::GetEmpty)),
        counter("global_messages_redelivered", "Messages handed out again", |t| total(&t.traffic, Stat::Redeliver)),
        counter("global_messages_acknowledged", "Messages acknowledged", |t| total(&t.traffic, Stat::Ack)),
    ];
    let mut totals = scrape.totals().clone();
    // A series that begins with the first client would hide that client's first messages from `rate`.
    totals.entry("AMQP 0-9-1").or_default();
    let protocols: Vec<Object<Totals>> = totals.into_iter().map(|(name, totals)| (protocol(name), totals)).collect();
    page.each(METRICS, &protocols)?;
    let bounds = &SIZE_BOUNDS.map(|bound| bound as f64);
    let sizes = protocols.iter().map(|(labels, Totals { sizes, .. })| {
        (labels.clone(), Histogram { bounds, counts: &sizes.buckets, sum: sizes.sum as f64 })
    });
    page.histogram("message_size_bytes", "Sizes of published bodies", &Vec::from_iter(sizes))
}

/// `AMQP 0-9-1` is `amqp091`.
fn protocol(name: &str) -> Labels {
    vec![("protocol", name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), ""))]
}

pub fn churn(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    const METRICS: &[Metric<Churn>] = &[
        counter("connections_opened", "Connections opened", |c| c.connections_opened.total() as u64),
        counter("connections_closed", "Connections closed", |c| c.connections_closed.total() as u64),
        counter("channels_opened", "Channels opened", |c| c.channels_opened.total() as u64),
        counter("channels_closed", "Channels closed", |c| c.channels_closed.total() as u64),
        counter("queues_declared", "Declarations of queues, new or not", |c| c.queues_declared.total() as u64),
        counter("queues_created", "Queues created", |c| c.queues_created.total() as u64),
        counter("queues_deleted", "Queues deleted", |c| c.queues_deleted.total() as u64),
        counter("messages_trimmed", "Messages sent without some headers, to fit frame_max", |c| {
            c.headers_trimmed.total() as u64
        }),
        counter("mqtt_messages_unsendable", "Messages that an MQTT subscriber could not be sent", |c| {
            c.mqtt_unsendable.total() as u64
        }),
        counter("mqtt_repeats_dropped", "Messages at QoS 0 dropped since they had been sent before", |c| {
            c.mqtt_repeats_dropped.total() as u64
        }),
    ];
    page.one(METRICS, &scrape.api.broker.churn)
}

pub fn logins(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    const METRICS: &[Metric<AttemptCounts>] = &[
        counter("auth_attempts", "Logins tried", |counts| counts.succeeded + counts.failed),
        counter("auth_attempts_succeeded", "Logins admitted", |counts| counts.succeeded),
        counter("auth_attempts_failed", "Logins refused", |counts| counts.failed),
        counter("auth_attempts_throttled", "Logins that had to wait, after wrong ones", |counts| counts.throttled),
    ];
    let mut all = scrape.api.broker.login_attempts.read();
    all.entry("amqp091").or_default();
    page.each(METRICS, &Vec::from_iter(all.into_iter().map(|(name, counts)| (protocol(name), counts))))
}

pub fn usage(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    let (resources, open) = (scrape.resources(), std::fs::read_dir("/proc/self/fd").map(|all| all.count() as u64));
    known(page, "process_open_fds", "Open file descriptors", open.ok())?;
    known(page, "process_resident_memory_bytes", "Resident memory", resources.memory_used)?;
    known(page, "disk_space_available_bytes", "Free space for the data directory", resources.disk_free)
}

/// The messages in RAM by type of queue, and the rest. The names are RabbitMQ's.
pub fn memory(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    let (mut rest, mut bodies) = (scrape.resources().memory_used, HashSet::new());
    for (name, kind) in [
        ("memory_classic_queue_erlang_process_bytes", QueueType::Classic),
        ("memory_quorum_queue_erlang_process_bytes", QueueType::Quorum),
        ("memory_stream_erlang_process_bytes", QueueType::Stream),
    ] {
        let queues = scrape.chosen_queues().filter(|queue| queue.kind == kind);
        let bytes: u64 = queues.map(|queue| queue.store.memory_beyond(&mut bodies) as u64).sum();
        known(page, name, "Memory that the messages in queues of this type take", Some(bytes))?;
        // If messages take more than is resident, as when they are swapped out, the rest is not known.
        rest = rest.and_then(|rest| rest.checked_sub(bytes));
    }
    known(page, "memory_other_system_bytes", "Resident memory other than messages in queues", rest)
}

pub fn limits(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    let (resources, uptime) = (scrape.resources(), scrape.api.node.started.elapsed().as_millis() as u64);
    known(page, "process_max_fds", "The limit on file descriptors", getrlimit(Resource::Nofile).current)?;
    known(page, "resident_memory_limit_bytes", "Where the memory alarm begins", resources.memory_limit)?;
    known(page, "disk_space_available_limit_bytes", "Where the disk alarm begins", resources.disk_free_limit)?;
    page.one(&[age("erlang_uptime_seconds", "How long the node has run", |uptime: &u64| *uptime)], &uptime)
}

/// A figure that the system does not give is left out, since 0 would raise alerts.
fn known(page: &mut Page<'_>, name: &'static str, help: &'static str, figure: Option<u64>) -> fmt::Result {
    figure.map_or(Ok(()), |figure| page.one(&[gauge(name, help, |figure: &u64| *figure)], &figure))
}

pub fn journal(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    let times = scrape.api.broker.sync_times();
    let histogram = Histogram { bounds: &SyncTimes::BOUNDS, counts: &times.buckets, sum: times.sum.as_secs_f64() };
    let help = "How long the journal's commits take to write and sync";
    page.histogram("journal_sync_duration_seconds", help, &[(Labels::new(), histogram)])
}
