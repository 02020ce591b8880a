//! The events of connections, channels and consumers, with the details that RabbitMQ gives them.

use serde_json::json;

use super::registry::Connection;
use crate::broker::Consumer;
use crate::events::Event;
use crate::message::json::to_json;

impl Connection {
    fn event(&self, kind: &'static str, name: String) -> Event {
        Event::new(kind).of(&self.vhost, name).by(Some(&self.actor())).with(json!({"user": self.user}))
    }

    fn described(&self, kind: &'static str) -> Event {
        let client = &self.client;
        self.event(kind, self.name()).with(json!({
            "peer_host": client.peer.ip(), "peer_port": client.peer.port(), "host": client.local.ip(),
            "port": client.local.port(), "user_provided_name": client.provided_name().map(|name| format!("{name:.255}")),
        }))
    }

    pub(super) fn opened(&self) -> Event {
        let client = &self.client;
        self.described("connection.created").with(json!({
            "type": "network", "protocol": client.protocol, "auth_mechanism": client.mechanism, "ssl": client.tls.is_some(),
            "channel_max": client.channel_max, "frame_max": client.frame_max, "timeout": client.heartbeat,
            "client_properties": to_json(&client.properties), "connected_at": self.connected_at.unix_millis(),
        }))
    }

    /// The messages that it affects are the deliveries that go back to their queues.
    pub(super) fn closed(&self) -> Event {
        let (cause, unacked) = self.end();
        self.described("connection.closed")
            .affecting(unacked)
            .because(cause)
            .with(json!({"login": self.backend.qualify(&self.user)}))
    }

    pub(super) fn channel_event(&self, kind: &'static str, number: u16) -> Event {
        self.event(kind, format!("{} ({number})", self.name()))
            .with(json!({"connection": self.name(), "number": number}))
    }

    pub(super) fn consumer_event(&self, kind: &'static str, Consumer { spec, queue, .. }: &Consumer) -> Event {
        self.event(kind, spec.tag.clone()).with(json!({
            "consumer_tag": spec.tag, "queue": queue.spec.name, "channel": format!("{} ({})", self.name(), spec.channel),
            "exclusive": spec.exclusive, "ack_required": !spec.no_ack, "prefetch_count": spec.prefetch,
            "arguments": to_json(&spec.arguments),
        }))
    }
}
