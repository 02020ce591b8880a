//! The metrics of queues, exchanges, channels and connections.

use std::fmt;
use std::sync::Arc;

use super::page::{Labels, Metric, Object, Page, age, counter, gauge};
use super::scrape::{QueueFigures, Scrape};
use super::stale::with_last_known;
use crate::broker::Exchange;
use crate::client::{ChannelReport, Connection};
use crate::metrics::{DropReason, Readings, Stat};

pub fn total(traffic: &Readings, stat: Stat) -> u64 {
    traffic[stat].total as u64
}

pub fn queue_depths(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    const METRICS: &[Metric<QueueFigures>] = &[
        gauge("queue_messages_ready", "Messages that wait for a consumer", |q| q.counts.ready),
        gauge("queue_messages_unacked", "Messages delivered and not yet acknowledged", |q| q.counts.unacked),
        gauge("queue_messages", "All messages that queues hold", |q| q.counts.messages()),
        gauge("queue_messages_delayed", "Messages that wait for a retry or until they are due", |q| q.counts.delayed),
        gauge("queue_messages_overdue", "Delayed messages that are due and wait for their queue", |q| q.counts.overdue),
        gauge("queue_messages_dlx", "Dead letters that have yet to leave their queue", |q| q.counts.dead_letters),
    ];
    const OLDEST: Metric<u64> =
        age("queue_oldest_message_age_seconds", "How long the oldest message has been in its queue", |age| *age);
    with_last_known(scrape, page, METRICS)?;
    scrape.gauges(page, &[OLDEST], &scrape.oldest_messages())?;
    queue_drops(scrape, page)?;
    queue_info(scrape, page)
}

/// The node has a series for every reason. A queue has one only for those that have occurred.
fn queue_drops(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    let series = |labels: &Labels, reason: DropReason, count| {
        ([&labels[..], &[("reason", reason.name().into())]].concat(), count)
    };
    let (mut all, mut dead) = (Vec::new(), Vec::new());
    if scrape.per_object {
        for (labels, one) in scrape.queues() {
            let drops = one.queue.drops();
            all.extend(drops.by_reason().map(|(reason, count)| series(labels, reason, count)));
            dead.extend(drops.dead_lettered_by_reason().map(|(reason, count)| series(labels, reason, count)));
        }
    } else {
        let drops = scrape.api.broker.drops();
        all.extend(DropReason::ALL.map(|reason| series(&Labels::new(), reason, drops[reason])));
        dead.extend(DropReason::DEATHS.map(|reason| series(&Labels::new(), reason, drops.dead_lettered(reason))));
    }
    page.each(
        &[counter("queue_messages_dead_lettered", "Messages that a queue has dead-lettered", |count: &u64| *count)],
        &dead,
    )?;
    page.each(&[counter("queue_messages_dropped", "Messages that a queue has dropped", |count: &u64| *count)], &all)
}

pub fn queue_consumers(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    const CONSUMERS: Metric<QueueFigures> = gauge("queue_consumers", "Consumers", |q| q.counts.consumers as u64);
    with_last_known(scrape, page, &[CONSUMERS])?;
    queue_info(scrape, page)
}

pub fn queue_contents(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    const METRICS: &[Metric<QueueFigures>] = &[
        gauge("queue_process_memory_bytes", "Memory that messages take", |q| q.counts.memory as u64),
        gauge("queue_messages_persistent", "Messages that outlast a restart", |q| q.counts.persistent),
        gauge("queue_messages_persistent_bytes", "Size of persistent bodies", |q| q.counts.persistent_bytes),
        gauge("queue_messages_kept", "Messages that are kept for a rewind", |q| q.counts.kept),
        gauge("queue_messages_kept_bytes", "Size of their bodies", |q| q.counts.kept_bytes),
        gauge("queue_messages_bytes", "Size of all bodies", |q| q.counts.bytes),
        gauge("queue_messages_ready_bytes", "Size of ready bodies", |q| q.counts.ready_bytes),
        gauge("queue_messages_unacked_bytes", "Size of unacknowledged bodies", |q| q.counts.unacked_bytes()),
    ];
    const HEAD: Metric<u64> = gauge("queue_head_message_timestamp", "The oldest message's timestamp", |time| *time);
    scrape.gauges(page, METRICS, scrape.queues())?;
    if scrape.per_object {
        let head = |(labels, one): &Object<QueueFigures>| {
            Some((labels.clone(), one.queue.oldest().and_then(|_| one.queue.head_timestamp())?))
        };
        page.each(&[HEAD], &Vec::from_iter(scrape.queues().iter().filter_map(head)))?;
    }
    queue_consumers(scrape, page)
}

fn queue_info(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    if !scrape.per_object {
        return Ok(());
    }
    let describe = |(labels, one): &Object<QueueFigures>| {
        [&labels[..], &[("queue_type", one.queue.kind.to_string()), ("membership", "leader".into())]].concat()
    };
    page.info("queue_info", "A queue's type", scrape.queues().iter().map(describe))
}

pub fn queue_deliveries(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    const METRICS: &[Metric<Readings>] = &[
        counter("queue_get_ack", "Messages got, to be acknowledged", |t| total(t, Stat::Get)),
        counter("queue_get", "Messages got with no-ack", |t| total(t, Stat::GetNoAck)),
        counter("queue_get_empty", "Gets that found nothing", |t| total(t, Stat::GetEmpty)),
        counter("queue_messages_delivered_ack", "Deliveries to be acknowledged", |t| total(t, Stat::Deliver)),
        counter("queue_messages_delivered", "Deliveries with no-ack", |t| total(t, Stat::DeliverNoAck)),
        counter("queue_messages_redelivered", "Messages handed out again", |t| total(t, Stat::Redeliver)),
        counter("queue_messages_acked", "Messages acknowledged", |t| total(t, Stat::Ack)),
    ];
    let read = |(labels, one): &Object<QueueFigures>| (labels.clone(), one.queue.traffic(scrape.now));
    scrape.traffic(page, METRICS, || scrape.queues().iter().map(read).collect())
}

const ARRIVALS: &str = "Messages routed to a queue";

pub fn queue_arrivals(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    arrivals(scrape, page, "queue_messages_published", &["queue_vhost", "exchange_vhost"])
}

pub fn queue_arrivals_by_exchange(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    arrivals(scrape, page, "queue_exchange_messages_published", &["vhost"])
}

/// RabbitMQ has this figure under two names, which differ in what they call the vhost.
fn arrivals(scrape: &Scrape<'_>, page: &mut Page<'_>, name: &'static str, vhost: &[&'static str]) -> fmt::Result {
    if !scrape.per_object {
        return scrape.traffic(page, &[counter(name, ARRIVALS, |t| total(t, Stat::Routed))], Vec::new);
    }
    let mut edges = Vec::new();
    // Arrivals are counted on the publisher's node, wherever the queue is.
    for queue in scrape.chosen_queues() {
        for (exchange, reading) in queue.incoming(scrape.now) {
            let vhost = vhost.iter().map(|&label| (label, queue.vhost.clone()));
            let labels = vhost.chain([("exchange", exchange), ("queue", queue.spec.name.clone())]);
            edges.push((labels.collect(), reading.total as u64));
        }
    }
    page.each(&[counter(name, ARRIVALS, |count: &u64| *count)], &edges)
}

pub fn exchange_traffic(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    const METRICS: &[Metric<Readings>] = &[
        counter("exchange_messages_published", "Messages that came in", |t| total(t, Stat::Publish)),
        counter("exchange_messages_unroutable", "Messages that reached no queue, returned or not", |t| {
            total(t, Stat::DropUnroutable) + total(t, Stat::ReturnUnroutable)
        }),
    ];
    let read = |(labels, exchange): Object<Arc<Exchange>>| (labels, exchange.traffic(scrape.now));
    scrape.traffic(page, METRICS, || scrape.exchanges().map(read).collect())
}

pub fn channel_states(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    const METRICS: &[Metric<ChannelReport>] = &[
        gauge("channel_consumers", "Consumers", |c| c.consumers as u64),
        gauge("channel_messages_unacked", "Deliveries not yet acknowledged", |c| c.unacked),
        gauge("channel_messages_unconfirmed", "Publishes not yet confirmed", |c| c.unconfirmed),
        gauge("channel_messages_uncommitted", "Publishes in an open transaction", |c| c.uncommitted_messages),
        gauge("channel_acks_uncommitted", "Acknowledgements in an open transaction", |c| c.uncommitted_acks),
        gauge("consumer_prefetch", "The prefetch limit of each consumer", |c| c.prefetch.into()),
        gauge("channel_prefetch", "The prefetch limit of the whole channel", |c| c.global_prefetch.into()),
    ];
    scrape.gauges(page, METRICS, &scrape.channels())
}

pub fn channel_publishes(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    const METRICS: &[Metric<Readings>] = &[
        counter("channel_messages_published", "Messages published", |t| total(t, Stat::Publish)),
        counter("channel_messages_confirmed", "Publishes confirmed", |t| total(t, Stat::Confirm)),
        counter("channel_messages_unroutable_returned", "Publishes returned", |t| total(t, Stat::ReturnUnroutable)),
        counter("channel_messages_unroutable_dropped", "Publishes dropped", |t| total(t, Stat::DropUnroutable)),
    ];
    scrape.traffic(page, METRICS, || scrape.channel_traffic())
}

pub fn channel_deliveries(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    const METRICS: &[Metric<Readings>] = &[
        counter("channel_get_ack", "Messages got, to be acknowledged", |t| total(t, Stat::Get)),
        counter("channel_get", "Messages got with no-ack", |t| total(t, Stat::GetNoAck)),
        counter("channel_get_empty", "Gets that found nothing", |t| total(t, Stat::GetEmpty)),
        counter("channel_messages_delivered_ack", "Deliveries to be acknowledged", |t| total(t, Stat::Deliver)),
        counter("channel_messages_delivered", "Deliveries with no-ack", |t| total(t, Stat::DeliverNoAck)),
        counter("channel_messages_redelivered", "Messages handed out again", |t| total(t, Stat::Redeliver)),
        counter("channel_messages_acked", "Messages acknowledged", |t| total(t, Stat::Ack)),
    ];
    scrape.traffic(page, METRICS, || scrape.channel_traffic())
}

pub fn connection_bytes(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    const METRICS: &[Metric<(u64, u64)>] = &[
        counter("connection_incoming_bytes", "Bytes received", |(received, _)| *received),
        counter("connection_outgoing_bytes", "Bytes sent", |(_, sent)| *sent),
    ];
    if !scrape.per_object {
        return page.one(METRICS, &scrape.api.connections.bytes());
    }
    let read = |(labels, one): &Object<Arc<Connection>>| (labels.clone(), one.bytes());
    page.each(METRICS, &Vec::from_iter(scrape.connections().iter().map(read)))
}

pub fn connection_channels(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    const CHANNELS: Metric<Arc<Connection>> = gauge("connection_channels", "Channels", |c| c.channels().len() as u64);
    scrape.gauges(page, &[CHANNELS], scrape.connections())
}

pub fn vhost_names(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    page.info("vhost_status", "A vhost that runs", scrape.vhosts.iter().map(|one| vec![("vhost", one.name.clone())]))
}

pub fn exchange_names(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    page.info("exchange_name", "An exchange", named_exchanges(scrape).map(|(labels, _)| labels))
}

pub fn exchange_bindings(scrape: &Scrape<'_>, page: &mut Page<'_>) -> fmt::Result {
    let counts = named_exchanges(scrape).map(|(labels, one)| (labels, scrape.api.broker.bindings(&one).len() as u64));
    page.each(&[gauge("exchange_bindings", "Bindings from an exchange", |count: &u64| *count)], &Vec::from_iter(counts))
}

fn named_exchanges(scrape: &Scrape<'_>) -> impl Iterator<Item = Object<Arc<Exchange>>> {
    scrape.exchanges().filter(|(_, exchange)| !exchange.is_default()).map(|(mut labels, exchange)| {
        labels.push(("type", exchange.spec.kind.clone()));
        (labels, exchange)
    })
}
