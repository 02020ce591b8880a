//! RabbitMQ's event exchange. While it exists, each node publishes its own events to it.

use std::sync::{Arc, Weak};

use serde_json::{Map, Value as Json};
use tokio::sync::mpsc;

use super::batch::Batch;
use super::envelope::Envelope;
use super::exchange::EVENT_EXCHANGE;
use super::state::Broker;
use crate::events::Event;
use crate::message::{Message, Millis, Properties, Table, Value, json};

const BATCH: usize = 256;
/// With more, the largest are left out, so that the headers fit the smallest usual frame.
const MAX_HEADERS: usize = 64 * 1024;

impl Broker {
    pub(super) fn start_event_exchange(self: &Arc<Self>, vhost: &str) {
        self.runtime.spawn(publish(Arc::downgrade(self), vhost.into(), self.events.watch(vhost)));
    }

    /// The vhost that has it.
    pub fn event_exchange_vhost(&self) -> Option<String> {
        self.vhosts().iter().find(|vhost| vhost.exchange(EVENT_EXCHANGE).is_ok()).map(|vhost| vhost.name.clone())
    }
}

async fn publish(broker: Weak<Broker>, vhost: String, mut events: mpsc::Receiver<Event>) {
    let mut some = Vec::new();
    while events.recv_many(&mut some, BATCH).await > 0 {
        let Some(broker) = broker.upgrade() else { return };
        broker.journal.room().await;
        let (Ok(vhost), mut batch) = (broker.vhost(&vhost), Batch::default()) else { return };
        batch.route.start_at(vhost.exchange(EVENT_EXCHANGE).ok());
        for event in some.drain(..) {
            let (key, now) = (event.kind.clone(), Millis::now());
            let own = Properties { delivery_mode: Some(2), timestamp: Some(now.seconds()), ..Properties::default() };
            let properties = &own.encode_with_headers(|table| *table = headers(event, now));
            let (exchange, routing_key) = (EVENT_EXCHANGE.as_bytes(), key.as_bytes());
            let message = Message { exchange, routing_key, properties, persistent: true, ..Message::default() };
            batch.publish(&vhost, &Envelope::stored(message), |_| true);
        }
        batch.flush();
    }
}

fn headers(
    Event { kind, node, vhost, name, user, protocol, messages, reason, details, .. }: Event,
    now: Millis,
) -> Table {
    let performer = user.unwrap_or_else(|| if protocol.is_some() { "rmq-cli" } else { "rmq-internal" }.into());
    let error = reason.clone().filter(|_| kind == "user.authentication.failure");
    let common = [("name", name), ("vhost", vhost), ("node", Some(node)), ("reason", reason), ("error", error)];
    let mut fields = Map::from_iter(common.into_iter().map(|(key, value)| (key.into(), value.into())));
    fields.insert("user_who_performed_action".into(), performer.into());
    fields.insert("messages".into(), messages.into());
    fields.extend(details);
    let most = MAX_HEADERS / fields.len();
    let is_large = Json::Object(fields.clone()).to_string().len() > MAX_HEADERS;
    fields.retain(|_, value| !(value.is_null() || is_large && value.to_string().len() > most));
    // One by one, so that a value that no table can hold costs only itself.
    let mut table = Table::default();
    for (key, value) in fields {
        let converted = json::from_json(&Map::from_iter([(key.clone(), value)])).ok();
        converted.and_then(|mut one| one.remove(&key)).into_iter().for_each(|value| table.insert(&key, value));
    }
    table.insert("timestamp_in_ms", Value::I64(now.unix_millis() as i64));
    table
}
