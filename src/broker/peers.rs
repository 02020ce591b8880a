//! What a broker needs of the cluster that it is part of. A lone node has none of this.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::BoxFuture;

use super::queue::remote::Line;
use super::{Applied, Broker, Change};
use crate::exception::Exception;

/// While a note has this name, the node is in a cluster. It then starts with every queue idle.
pub const MEMBERSHIP_KEY: &str = "cluster";

pub trait Peers: Send + Sync {
    /// Has the change applied on every node, and resolves once it has been here. Dropping the future stops nothing.
    fn change(&self, change: Change) -> BoxFuture<'static, Result<Applied, Exception>>;

    /// The same, without waiting.
    fn change_soon(&self, change: Change);

    /// Resolves once the changes that nobody waits for have been applied.
    fn catch_up(&self) -> BoxFuture<'static, ()>;

    /// `None` if that node cannot be reached.
    fn line_to(&self, node: &str) -> Option<Line>;
}

/// Which definitions the journal has.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Keeping {
    #[default]
    Durable,
    /// In a cluster, transient ones outlast any one node.
    All,
    /// A RAM node's.
    Nothing,
}

impl Broker {
    #[inline]
    pub fn is_clustered(&self) -> bool {
        self.clustered.load(Relaxed)
    }

    /// With `None`, a member refuses every change.
    pub fn set_peers(&self, peers: Option<Arc<dyn Peers>>) {
        *self.peers.write() = peers;
    }

    /// Resolves once the auto-deletions that this node has set off are made, so that a client's next request sees them.
    pub async fn catch_up(&self) {
        if let Some(peers) = self.peers() {
            peers.catch_up().await;
        }
    }

    pub(super) fn peers(&self) -> Option<Arc<dyn Peers>> {
        self.peers.read().clone()
    }
}
