//! What a broker needs of the cluster that it is part of. A lone node has none of this.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::{Applied, Change, Queue, Receipt};
use crate::exception::Exception;
use crate::message::Entries;

/// While local metadata has this name, the node is in a cluster. It then starts with every queue idle.
pub const MEMBERSHIP_KEY: &str = "cluster";

pub trait Peers: Send + Sync {
    /// Has the change applied on every node, and resolves once it has been here. Dropping the future stops nothing.
    fn change(&self, change: Change) -> BoxFuture<'static, Result<Applied, Exception>>;

    /// The same, without waiting.
    fn change_soon(&self, change: Change);

    /// Resolves once the changes that nobody waits for have been applied.
    fn catch_up(&self) -> BoxFuture<'static, ()>;

    /// Resolves once this node has every change that the cluster had made by the call. That takes a majority.
    fn refresh_definitions(&self) -> BoxFuture<'static, Result<(), Exception>>;

    fn has_member(&self, node: &str) -> bool;

    /// Whether every member can read a message in the format of AMQP 1.0. Once true, it stays so.
    fn reads_amqp10(&self) -> bool;

    fn nodes_of(&self, queue: &Queue) -> QueueNodes;

    /// Of the other nodes that can be reached and are not drained, by name.
    fn stream_addresses(&self) -> BoxFuture<'static, Vec<(String, StreamAddresses)>>;

    /// The sum over the other nodes that answer, as of now.
    fn count_clients(&self, user: &str, vhost: &str) -> BoxFuture<'static, ClientCounts>;

    /// `None` if that node cannot be reached.
    fn line_to(&self, node: &str) -> Option<Box<dyn ReplyLine>>;
}

/// The names of the nodes that have a queue.
#[derive(Default)]
pub struct QueueNodes {
    /// `None` while none is known to serve it.
    pub leader: Option<String>,
    /// With the leader, and with those that are down.
    pub replicas: Vec<String>,
}

impl QueueNodes {
    pub fn only(node: &str) -> Self {
        Self { leader: Some(node.into()), replicas: vec![node.into()] }
    }
}

/// What counts towards the limits of one user and one vhost.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ClientCounts {
    pub vhost_connections: u64,
    pub user_connections: u64,
    pub user_channels: u64,
}

impl ClientCounts {
    pub fn plus(self, other: Self) -> Self {
        Self {
            vhost_connections: self.vhost_connections.saturating_add(other.vhost_connections),
            user_connections: self.user_connections.saturating_add(other.user_connections),
            user_channels: self.user_channels.saturating_add(other.user_channels),
        }
    }
}

/// Counts this node's clients, given the names of a user and a vhost.
pub type ClientCounter = Box<dyn Fn(&str, &str) -> ClientCounts + Send + Sync>;

/// The host and port that a node advertises for the stream protocol, if it listens for that.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StreamAddresses {
    pub plain: Option<(String, u16)>,
    pub tls: Option<(String, u16)>,
}

impl StreamAddresses {
    pub fn of(&self, is_tls: bool) -> Option<(String, u16)> {
        if is_tls { &self.tls } else { &self.plain }.clone()
    }
}

/// Carries direct replies to another node.
pub trait ReplyLine: Send + Sync {
    /// The reply counts against its publisher's `receipt` until it has been carried away.
    fn reply(&self, vhost: String, entries: Entries, receipt: Arc<Receipt>);
}
