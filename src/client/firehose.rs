//! RabbitMQ's firehose: a copy of each publish and each delivery, sent to `amq.rabbitmq.trace`.

use super::Session;
use crate::broker::{Batch, Envelope, Queue, TRACE_EXCHANGE, TraceEventRef, TraceKind};
use crate::message::{Converted, Message, Properties, RawTable, Table, Value};

/// What fits the usual frame size.
const MAX_HEADERS: usize = 128 * 1024 - 64;

impl Session {
    /// `batch` has just routed the message.
    #[cold]
    pub(super) fn trace_publish(&self, batch: &Batch, envelope: &Envelope<'_>) {
        let (queues, message): (Vec<_>, _) = (batch.last_reached().collect(), &envelope.message);
        let what = if queues.is_empty() { TraceKind::Unroutable } else { TraceKind::Published };
        self.vhost.tracer.tell(&TraceEventRef::of(what, message, &queues));
        if self.vhost.is_tracing() {
            let routed = ("routed_queues", Value::Array(queues.into_iter().map(Value::from).collect()));
            self.copy_to_firehose(&format!("publish.{}", String::from_utf8_lossy(message.exchange)), envelope, routed);
        }
    }

    /// For each message that is handed to a client, if the vhost is tracing.
    #[cold]
    pub(super) fn trace_delivery(&self, channel: u16, queue: &Queue, message: &Message<'_>, redelivered: bool) {
        let (key, mut envelope) = (format!("deliver.{}", queue.spec.name), Envelope::stored(*message));
        envelope.channel = channel;
        self.copy_to_firehose(&key, &envelope, ("redelivered", Value::I32(redelivered.into())));
    }

    fn copy_to_firehose(&self, routing_key: &str, traced: &Envelope<'_>, particular: (&str, Value)) {
        let converted = &mut Converted::default();
        let Message { exchange, properties, body, .. } = traced.message.to_amqp091(None, converted);
        if exchange == TRACE_EXCHANGE.as_bytes() {
            return;
        }
        let connection = self.connections.get(self.id).map(|connection| connection.name());
        let mut headers = Table::from_iter([
            ("exchange_name", Value::String(exchange.into())),
            ("routing_keys", Value::Array(traced.routing_keys().map(|key| Value::String(key.into())).collect())),
            ("properties", Value::Table(property_table(properties))),
            ("node", self.broker.node_name.as_str().into()),
            ("vhost", self.vhost.name.as_str().into()),
            ("connection", connection.as_deref().unwrap_or_default().into()),
            ("channel", Value::I32(traced.channel.into())),
            ("user", self.user().into()),
            particular,
        ]);
        // A header cannot be split over frames, and a client may hang up on one that is too large.
        let mut buffer = Vec::new();
        for part in ["routed_queues", "properties", "routing_keys"] {
            let encoded = headers.to_raw(&mut buffer).bytes();
            // The message's own headers lie two levels deeper here.
            let too_deep = part == "properties" && RawTable::new(encoded).is_none();
            if (too_deep || encoded.len() > MAX_HEADERS) && headers.remove(part).is_some() {
                headers.insert("truncated", Value::Bool(true));
            }
        }
        let properties = &Properties::default().encode_with_headers(|own| *own = headers);
        // With its prefix, a long name no longer fits a routing key.
        let routing_key = &routing_key.as_bytes()[..routing_key.floor_char_boundary(255)];
        let exchange = TRACE_EXCHANGE.as_bytes();
        let copy = Envelope::stored(Message { exchange, routing_key, properties, body, ..Message::default() });
        let mut batch = Batch::default();
        batch.route.start_at(self.vhost.exchange(TRACE_EXCHANGE).ok());
        batch.publish(&self.vhost, &copy, |_| true);
        batch.flush();
    }
}

/// RabbitMQ gives a timestamp as a plain integer here.
fn property_table(encoded: &[u8]) -> Table {
    let properties = Properties::decode(encoded).unwrap_or_default();
    let mut table = properties.to_table();
    if let Some(seconds) = properties.timestamp {
        table.insert("timestamp", i32::try_from(seconds).map_or(Value::I64(seconds as i64), Value::I32));
    }
    table
}
