//! The queues of MQTT's subscriptions, which are known by their names.

pub const QUEUE_PREFIX: &str = "mqtt-subscription-";
/// A header that is the same each time that one QoS 2 publish is repeated, by its client or between nodes.
pub const PUBLISH_ID: &str = "x-mqtt-publish-id";

pub fn is_subscription(queue: &str) -> bool {
    queue.starts_with(QUEUE_PREFIX)
}
