//! What a broker does for its queues.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use super::forward::delayed::{self, Source};
use super::forward::{dead_letters, overdue};
use super::queue::{Condition, Mover, Queue, QueueProxy, Services};
use super::request::Change;
use super::state::Broker;
use super::{Amendment, KeyValue};
use crate::events::{Actor, EventLog};
use crate::journal::{Journal, LaneId};
use crate::metrics::Drops;
use crate::queue::Settings;

impl Services for Broker {
    fn journal(&self) -> &Journal {
        &self.journal
    }

    fn runtime(&self) -> &Handle {
        &self.runtime
    }

    fn is_serving(&self) -> bool {
        Broker::is_serving(self)
    }

    fn is_clustered(&self) -> bool {
        Broker::is_clustered(self)
    }

    fn extended(&self, limit: Duration) -> Duration {
        Broker::extended(self, limit)
    }

    fn new_proxy(&self) -> Box<dyn QueueProxy> {
        (self.new_proxy)()
    }

    fn count_drops(&self, settings: &Settings, drops: Drops) {
        self.drops.lock()[settings.kind as usize][usize::from(settings.at_least_once)] += drops;
    }

    fn note_change(&self, queue: &Arc<Queue>) {
        self.changed_queues.add(queue.id, Arc::downgrade(queue));
    }

    fn events(&self) -> &EventLog {
        &self.events
    }

    fn watch_resources(&self) {
        Broker::watch_resources(self);
    }

    fn routes_nothing(&self, vhost: &str, exchange: &str, key: Option<&str>) -> bool {
        self.vhost(vhost).is_ok_and(|vhost| vhost.routes_nothing(exchange, key))
    }

    fn start_dead_lettering(self: Arc<Self>, queue: Arc<Queue>, mover: Arc<Mover>) {
        self.runtime.spawn(dead_letters::run(self.clone(), queue, mover));
    }

    fn dead_letter_now(&self, queue: &Arc<Queue>, mover: &Mover, goal: u64) {
        dead_letters::move_now(self, queue, mover, goal);
    }

    fn start_moving_due(self: Arc<Self>, queue: Arc<Queue>, epoch: u64) {
        self.runtime.spawn(delayed::run(Source { broker: self.clone(), queue, epoch }));
    }

    fn start_moving_overdue(self: Arc<Self>, queue: Arc<Queue>, epoch: u64, lane: LaneId) {
        self.runtime.spawn(overdue::run(Source { broker: self.clone(), queue, epoch }, lane));
    }

    fn delete_soon(self: Arc<Self>, queue: &Queue, condition: Condition) {
        let change = Change::DeleteQueue { vhost: queue.vhost.clone(), name: queue.spec.name.clone(), condition };
        Actor::sync_scope(None, || self.apply_soon(change));
    }

    fn discard_soon(self: Arc<Self>, record: KeyValue) {
        // On a task of its own, since the lock on definitions comes before a queue's.
        let KeyValue { vhost, name, value, .. } = record;
        let discard = Change::Amend { vhost, name, amendment: Amendment::Discard(value) };
        self.runtime.clone().spawn(async move { self.apply_soon(discard) });
    }
}
