//! Where a queue asks a cluster to place it.

use super::Queue;
use crate::message::Value;
use crate::queue::{QueueType, Replicas, mqtt};

const USUAL_REPLICAS: u64 = 3;

impl Queue {
    /// `None` for a queue that lives on one node.
    pub fn replicas(&self) -> Option<Replicas> {
        // An MQTT client may resume its session through any node, and its publishers cannot route around it.
        let is_session = self.spec.is_stored() && mqtt::is_subscription(&self.spec.name);
        self.declared_replicas().or(is_session.then_some(Replicas::Count(USUAL_REPLICAS)))
    }

    /// Those that its type, its arguments and its policy ask for.
    pub fn declared_replicas(&self) -> Option<Replicas> {
        let policy = self.policy().definition;
        let count = |argument: &str, key: &str| {
            let own = self.argument(argument).as_ref().and_then(Value::as_integer).map(i64::unsigned_abs);
            Replicas::count(own.or_else(|| policy.get(key)?.as_u64()).unwrap_or(USUAL_REPLICAS))
        };
        match self.kind {
            QueueType::Quorum => Some(count("x-quorum-initial-group-size", "target-group-size")),
            QueueType::Stream => Some(count("x-initial-cluster-size", "initial-cluster-size")),
            QueueType::Classic => Replicas::mirrored(&policy).ok().flatten().filter(|_| self.spec.owner.is_none()),
        }
    }

    /// Whether it asks to be led by the node that it is declared on.
    pub fn is_client_local(&self) -> bool {
        let policy = self.policy().definition;
        ["queue-leader-locator", "queue-master-locator"].into_iter().any(|key| {
            let own = self.argument(&format!("x-{key}"));
            own.as_ref().and_then(Value::as_str).or_else(|| policy.get(key)?.as_str()) == Some("client-local")
        })
    }
}
