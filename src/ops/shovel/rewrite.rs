//! What a shovel changes of a message: its address, and the properties that its definition sets or adds.

use super::settings::Settings;
use super::status::Shovel;
use crate::message::{Millis, Properties, Table, Value};
use crate::wire::Method;

const CC: &str = "CC";
const BCC: &str = "BCC";

pub struct Rewrite<'a> {
    settings: &'a Settings,
    /// What is added to `x-shovelled`.
    hop: Option<Table>,
}

impl<'a> Rewrite<'a> {
    pub fn new(shovel: &'a Shovel, settings: &'a Settings, node: &str, [source, destination]: [String; 2]) -> Self {
        let own = [
            ("shovelled-by", node),
            ("shovel-type", "dynamic"),
            ("shovel-name", &shovel.spec.name),
            ("shovel-vhost", &shovel.vhost),
            ("src-uri", &source),
            ("dest-uri", &destination),
        ];
        let fields = own.into_iter().chain(settings.names()).map(|(key, text)| (key, Value::from(text)));
        Self { settings, hop: settings.forward_headers.then(|| fields.collect()) }
    }

    /// It is mandatory, or one that reaches no queue would be confirmed like any other.
    pub fn publish<'m>(&'m self, exchange: &'m [u8], routing_key: &'m [u8]) -> Method<'m> {
        let end = &self.settings.destination;
        let given = |name: &'m Option<String>| name.as_deref().map(str::as_bytes);
        let (exchange, routing_key) = match given(&end.queue) {
            Some(queue) => (&b""[..], queue),
            None => (given(&end.exchange).unwrap_or(exchange), given(&end.exchange_key).unwrap_or(routing_key)),
        };
        Method::BasicPublish { ticket: 0, exchange, routing_key, mandatory: true, immediate: false }
    }

    /// `None` if they stay as they are.
    pub fn properties(&self, encoded: &[u8]) -> Option<Vec<u8>> {
        let Settings { properties: set, timestamp_header, .. } = self.settings;
        let own = Properties::decode(encoded)?;
        let header = |name: &str| own.headers?.get(name.as_bytes());
        // The default exchange would also send the message to the queues that it names, of which the source may be one.
        // A `BCC`, or a `CC` that is no array, is an application property of AMQP 1.0, and was never meant to route.
        let drops_cc =
            header(CC).is_some_and(|keys| self.settings.destination.queue.is_some() || keys.as_array().is_none());
        let dropped = [drops_cc.then_some(CC), header(BCC).map(|_| BCC)];
        let edits_headers = self.hop.is_some() || *timestamp_header || dropped != [None; 2];
        if set.is_none() && !edits_headers {
            return None;
        }
        let set = set.as_deref().and_then(Properties::decode).unwrap_or_default();
        let properties = Properties {
            content_type: set.content_type.or(own.content_type),
            content_encoding: set.content_encoding.or(own.content_encoding),
            headers: set.headers.or(own.headers),
            delivery_mode: set.delivery_mode.or(own.delivery_mode),
            priority: set.priority.or(own.priority),
            correlation_id: set.correlation_id.or(own.correlation_id),
            reply_to: set.reply_to.or(own.reply_to),
            expiration: set.expiration.or(own.expiration),
            message_id: set.message_id.or(own.message_id),
            timestamp: set.timestamp.or(own.timestamp),
            kind: set.kind.or(own.kind),
            user_id: set.user_id.or(own.user_id),
            app_id: set.app_id.or(own.app_id),
            cluster_id: set.cluster_id.or(own.cluster_id),
        };
        Some(if edits_headers {
            properties.encode_with_headers(|headers| self.edit_headers(headers, dropped))
        } else {
            properties.encode()
        })
    }

    fn edit_headers(&self, headers: &mut Table, dropped: [Option<&str>; 2]) {
        dropped.into_iter().flatten().for_each(|name| _ = headers.remove(name));
        if let Some(hop) = &self.hop {
            let mut hops = if let Some(Value::Array(hops)) = headers.remove("x-shovelled") { hops } else { Vec::new() };
            hops.push(Value::Table(hop.clone()));
            headers.insert("x-shovelled", Value::Array(hops));
        }
        if self.settings.timestamp_header {
            headers.insert("x-shovelled-timestamp", Value::I64(Millis::now().seconds() as i64));
        }
    }
}
