//! One Raft group on this node.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::Notify;

use super::layout::GroupId;
use super::net::Progress;
use super::raft::{Log, Raft};
use crate::broker::{Broker, Queue};

pub const LOG_PREFIX: &str = "log/";
/// A leader gives up when an entry has waited this long for its commit, or its queues would fill its memory.
pub const STALLED: Duration = Duration::from_secs(10);
/// How long consumers have to finish before their queue is handed over all the same.
const WIND_DOWN: Duration = Duration::from_secs(1);
/// A replica has caught up if it lacks no more than this of the committed log.
const CLOSE: u64 = 4 << 20;

pub struct Group {
    pub id: GroupId,
    pub raft: Raft,
    pub log: Log,
    /// Notified when the log can let go of something.
    pub materialised: Arc<Notify>,
    /// How many snapshots are on their way to followers.
    pub snapshots: Arc<AtomicUsize>,
    /// How long the last entry that this node proposed took to commit.
    pub commit_latency: parking_lot::Mutex<Option<Duration>>,
    /// Whether this node has refused the last messages that the leader sent.
    pub lacks_room: AtomicBool,
}

/// Stops deliveries and publishes, and returns once nothing is under way in these queues, or they have had their time.
pub async fn wind_down(broker: &Broker, queues: &[Arc<Queue>]) {
    // Publishes last, since a consumer or a dead letter may need one of them to be confirmed before it is settled.
    for (halt, limit) in [(Queue::halt_deliveries as fn(&_) -> _, WIND_DOWN), (Queue::halt_publishes, STALLED)] {
        let quiet = async {
            while queues.iter().filter(|queue| !halt(queue)).count() > 0 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        if broker.timeout(limit, quiet).await.is_err() {
            tracing::warn!("handing queues over with messages under way, which may be repeated");
        }
    }
}

impl Group {
    pub fn progress(&self, term: u64) -> Progress {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let (end, membership) =
            (metrics.last_log_index.map_or(0, |index| index + 1), metrics.membership_config.membership());
        let replicas = metrics.replication.iter().flatten().map(|(&id, matched)| {
            (id, membership.voter_ids().any(|voter| voter == id), end.saturating_sub(matched.next_index()))
        });
        let committed = metrics.last_applied.next_index();
        let close = metrics.replication.iter().flatten().filter(|(id, matched)| {
            **id == metrics.id || self.log.holds_within(matched.next_index()..committed, CLOSE)
        });
        Progress { group: self.id, term, replicas: replicas.collect(), close: close.map(|(&id, _)| id).collect() }
    }
}
