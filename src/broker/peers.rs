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
