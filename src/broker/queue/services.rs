//! What a queue needs of the broker that it belongs to.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use super::mover::Mover;
use super::{Condition, Queue, QueueProxy};
use crate::broker::KeyValue;
use crate::events::EventLog;
use crate::journal::{Journal, LaneId, Position};
use crate::metrics::Drops;
use crate::queue::Settings;

/// Apart from the two that say otherwise, these may be called while the queue is locked.
pub trait Services: Send + Sync {
    fn journal(&self) -> &Journal;

    fn runtime(&self) -> &Handle;

    /// Whether clients are being served. Otherwise no task is started, and no queue deletes itself.
    fn is_serving(&self) -> bool;

    fn is_clustered(&self) -> bool;

    /// What a timeout that suits fast disks and links comes to in this cluster.
    fn extended(&self, limit: Duration) -> Duration;

    /// For a queue of a clustered node, until the cluster says where it is served.
    fn new_proxy(&self) -> Box<dyn QueueProxy>;

    fn count_drops(&self, settings: &Settings, drops: Drops);

    /// For its history.
    fn note_change(&self, queue: &Arc<Queue>);

    fn events(&self) -> &EventLog;

    /// Asks for a sample of memory and disk, because messages are coming in.
    fn watch_resources(&self);

    /// Whether it is certain that no message to this exchange, with this key if one is given, reaches a queue.
    fn routes_nothing(&self, vhost: &str, exchange: &str, key: Option<&str>) -> bool;

    /// Starts a task that moves the queue's dead letters until none is pending.
    fn start_dead_lettering(self: Arc<Self>, queue: Arc<Queue>, mover: Arc<Mover>);

    /// On a lone node, moves them until the mover's progress is `goal` or one has to wait. It locks the queue.
    fn dead_letter_now(&self, queue: &Arc<Queue>, mover: &Mover, goal: u64);

    /// Starts a task that moves a wheel's messages on, for as long as any are due.
    fn start_moving_due(self: Arc<Self>, queue: Arc<Queue>, epoch: u64);

    /// Starts a task that offers the overdue messages of one of its lanes again.
    fn start_moving_overdue(self: Arc<Self>, queue: Arc<Queue>, epoch: u64, lane: LaneId);

    /// It may lock the queue.
    fn delete_soon(self: Arc<Self>, queue: &Queue, condition: Condition);

    fn discard_soon(self: Arc<Self>, record: KeyValue);
}

/// Resolves once everything up to `position` is on disk, however long the disk fails first.
pub async fn synced_at_last(journal: &Journal, position: Position) {
    while journal.synced(position).await.is_err() {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
