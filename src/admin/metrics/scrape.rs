//! What one scrape reads from the broker. Each part is read once, and only if a family needs it.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::page::{Labels, Metric, Object, Page};
use crate::admin::Api;
use crate::admin::connections::pid;
use crate::broker::{Counts, Exchange, Queue, QueueType, Vhost};
use crate::client::{ChannelReport, Connection, Totals};
use crate::message::Millis;
use crate::metrics::Readings;
use crate::resources::Resources;

/// What a scrape covers, by name. An empty list stands for all.
#[derive(Debug, Default)]
pub struct Selection {
    pub vhosts: Vec<String>,
    pub queues: Vec<String>,
}

pub struct Scrape<'a> {
    pub api: &'a Api,
    pub now: Millis,
    pub per_object: bool,
    pub vhosts: Vec<Arc<Vhost>>,
    only: &'a Selection,
    resources: OnceCell<Resources>,
    totals: OnceCell<BTreeMap<&'static str, Totals>>,
    queues: OnceCell<Vec<Object<QueueFigures>>>,
    connections: OnceCell<Vec<Object<Arc<Connection>>>>,
}

#[derive(Clone)]
pub struct QueueFigures {
    pub queue: Arc<Queue>,
    pub counts: Counts,
}

impl<'a> Scrape<'a> {
    pub fn new(api: &'a Api, per_object: bool, only: &'a Selection) -> Self {
        let mut chosen = api.broker.vhosts();
        chosen.retain(|vhost| only.vhosts.is_empty() || only.vhosts.contains(&vhost.name));
        chosen.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let (resources, totals, queues, connections) = Default::default();
        Self { api, now: Millis::now(), per_object, vhosts: chosen, only, resources, totals, queues, connections }
    }

    pub fn has_queue(&self, queue: &Queue) -> bool {
        let is_among = |names: &[String], name: &str| names.is_empty() || names.iter().any(|one| one == name);
        is_among(&self.only.vhosts, &queue.vhost) && is_among(&self.only.queues, &queue.spec.name)
    }

    pub fn gauges<T>(&self, page: &mut Page<'_>, metrics: &[Metric<T>], objects: &[Object<T>]) -> fmt::Result {
        if self.per_object { page.each(metrics, objects) } else { page.together(metrics, objects) }
    }

    /// A sum over objects would fall whenever one of them went, so the node's own totals stand for it.
    pub fn traffic(
        &self,
        page: &mut Page<'_>,
        metrics: &[Metric<Readings>],
        objects: impl FnOnce() -> Vec<Object<Readings>>,
    ) -> fmt::Result {
        if self.per_object {
            page.each(metrics, &objects())
        } else {
            page.one(metrics, &self.totals().values().map(|totals| totals.traffic).sum())
        }
    }

    /// Only a scrape per object has labels.
    pub fn labels(&self, make: impl FnOnce() -> Labels) -> Labels {
        if self.per_object { make() } else { Labels::new() }
    }

    pub fn resources(&self) -> &Resources {
        self.resources.get_or_init(|| self.api.broker.resources())
    }

    /// By protocol.
    pub fn totals(&self) -> &BTreeMap<&'static str, Totals> {
        self.totals.get_or_init(|| self.api.connections.totals(None, self.now))
    }

    pub fn chosen_queues(&self) -> impl Iterator<Item = Arc<Queue>> {
        self.vhosts.iter().flat_map(|vhost| vhost.queues()).filter(|queue| self.has_queue(queue))
    }

    /// Those that are served here, so that a sum over the nodes counts each once.
    pub fn queues(&self) -> &[Object<QueueFigures>] {
        self.queues.get_or_init(|| self.measure(Queue::is_served_here))
    }

    /// Those that nobody serves with a majority, and that this node speaks for. `None` on a lone node.
    pub fn stale_queues(&self) -> Option<Vec<Object<QueueFigures>>> {
        let stale = self.api.cluster()?.stale_queues();
        Some(self.measure(|queue| stale.contains(&queue.id)))
    }

    fn measure(&self, wanted: impl Fn(&Queue) -> bool) -> Vec<Object<QueueFigures>> {
        let measure = |queue: Arc<Queue>| {
            let labels = self.labels(|| vec![("vhost", queue.vhost.clone()), ("queue", queue.spec.name.clone())]);
            (labels, QueueFigures { counts: queue.counts(), queue })
        };
        self.chosen_queues().filter(|queue| wanted(queue)).map(measure).collect()
    }

    /// In milliseconds. A stream keeps what has been read, so its age would hide every other in a summed scrape.
    pub fn oldest_messages(&self) -> Vec<Object<u64>> {
        let counted = self.queues().iter().filter(|(_, one)| self.per_object || one.queue.kind != QueueType::Stream);
        let age = |queue: &Queue| queue.oldest().map_or(0, |arrived| self.now.0.saturating_sub(arrived.0));
        counted.map(|(labels, one)| (labels.clone(), age(&one.queue))).collect()
    }

    pub fn exchanges(&self) -> impl Iterator<Item = Object<Arc<Exchange>>> {
        self.vhosts.iter().flat_map(|vhost| {
            let labels = |name: &String| vec![("vhost", vhost.name.clone()), ("exchange", name.clone())];
            vhost.exchanges().into_iter().map(move |exchange| (labels(&exchange.spec.name), exchange))
        })
    }

    /// RabbitMQ calls a connection's label `channel` too.
    pub fn connections(&self) -> &[Object<Arc<Connection>>] {
        self.connections.get_or_init(|| {
            let mut all = self.api.connections.all();
            all.retain(|one| self.vhosts.binary_search_by(|vhost| vhost.name.cmp(&one.vhost)).is_ok());
            all.into_iter().map(|one| (self.labels(|| vec![("channel", pid(self.api, one.id, 0))]), one)).collect()
        })
    }

    pub fn channels(&self) -> Vec<Object<ChannelReport>> {
        let labels = |of: &Connection, number| self.labels(|| vec![("channel", pid(self.api, of.id, number))]);
        self.each_channel(|connection, number, report| (labels(connection, number), report))
    }

    pub fn channel_traffic(&self) -> Vec<Object<Readings>> {
        self.each_channel(|connection, number, _| {
            let labels = vec![("channel", pid(self.api, connection.id, number)), ("vhost", connection.vhost.clone())];
            (labels, connection.traffic(Some(number), self.now))
        })
    }

    fn each_channel<T>(&self, read: impl Fn(&Connection, u16, ChannelReport) -> T) -> Vec<T> {
        let mut all = Vec::new();
        for (_, connection) in self.connections() {
            all.extend(connection.channels().into_iter().map(|(number, report)| read(connection, number, report)));
        }
        all
    }
}
