//! What a shovel changes of a message: its format, its address, and the properties that its definition sets or adds.

use super::incoming::Incoming;
use super::sections;
use super::settings::{AMQP10, Settings};
use super::status::{Kind, Shovel};
use crate::message::amqp10::{self, Facts, Head};
use crate::message::{Format, Millis, Properties, Table, Value};
use crate::wire::{ContentHeader, Method};

const CC: &str = "CC";
const BCC: &str = "BCC";
const SHOVELLED: &str = "x-shovelled";

pub struct Rewrite<'a> {
    settings: &'a Settings,
    /// What is added to `x-shovelled`.
    hop: Option<Table>,
}

impl<'a> Rewrite<'a> {
    pub fn new(shovel: &'a Shovel, settings: &'a Settings, node: &str, [source, destination]: [String; 2]) -> Self {
        let own = [
            ("shovelled-by", node),
            ("shovel-type", if let Kind::Static = shovel.kind { "static" } else { "dynamic" }),
            ("shovel-name", &shovel.spec.name),
            ("shovel-vhost", &shovel.vhost),
            ("src-uri", &source),
            ("dest-uri", &destination),
        ];
        let fields = own.into_iter().chain(settings.names()).map(|(key, text)| (key, Value::from(text)));
        Self { settings, hop: settings.forward_headers.then(|| fields.collect()) }
    }

    /// Converts a message for a destination of AMQP 1.0. Any other says only when it connects which formats it takes.
    pub fn convert(&self, incoming: &mut Incoming) {
        if self.settings.destination.protocol != AMQP10 || incoming.format == Format::Amqp10 {
            return;
        }
        let (mut message, mut head) = (incoming.message(), Vec::new());
        let own = Properties::decode(message.properties).unwrap_or_default();
        (message.persistent, message.priority) = (own.delivery_mode == Some(2), own.priority.unwrap_or(0));
        message.ttl = own.expiration.and_then(|text| str::from_utf8(text).ok()?.parse().ok());
        message.write_amqp10(&Facts::default(), &mut head);
        (incoming.format, incoming.properties) = (Format::Amqp10, head);
    }

    /// What takes the place of the properties, for a leveret that gets an AMQP 1.0 message unconverted. `None` if the
    /// definition sets properties that only AMQP 0-9-1 has.
    pub fn unconverted(&self, incoming: &Incoming) -> Option<Vec<u8>> {
        let set = self.settings.properties.as_deref().and_then(Properties::decode).unwrap_or_default();
        if (Properties { delivery_mode: None, priority: None, ..set }) != Properties::default() {
            return None;
        }
        let mut head = Head::stored(&incoming.properties);
        head.header.durable = set.delivery_mode.map_or(head.header.durable, |mode| mode == 2);
        head.header.priority = set.priority.or(head.header.priority);
        let earlier = self.hop.as_ref().and_then(|_| incoming.header(SHOVELLED));
        let mut headers = Table::from_iter(earlier.map(|hops| (SHOVELLED, hops)));
        self.edit_headers(&mut headers, [None; 2]);
        // As with `CC`. A stream or another broker may also deliver one that is no list of keys, which would be refused.
        let is_key = |key| matches!(key, amqp10::Value::String(_));
        let keys = head.annotations.get(amqp10::CC).and_then(amqp10::Value::as_list);
        let keeps_cc = self.settings.destination.queue.is_none() && keys.is_some_and(|keys| keys.iter().all(is_key));
        let head = sections::with_headers(&head, &headers, (!keeps_cc).then_some(amqp10::CC));
        Some([ContentHeader::AMQP10, &head[..]].concat())
    }

    /// The sections before the body, for a destination of AMQP 1.0.
    pub fn head(&self, head: &[u8], body_size: usize) -> Vec<u8> {
        let Settings { sections, timestamp_header, .. } = self.settings;
        let annotated = Head::stored(head).annotated(None, |map| {
            sections.annotations.iter().for_each(|(key, text)| _ = map.symbol(key).string(text));
            for key in ["shovelled-by", "shovel-type", "shovel-name"] {
                if let Some(text) = self.hop.as_ref().and_then(|hop| hop.get(key)?.as_str()) {
                    map.symbol(format!("x-opt-{key}")).string(text);
                }
            }
            if *timestamp_header {
                map.symbol("x-opt-shovelled-timestamp").put(amqp10::Value::Long(Millis::now().unix_millis() as i64));
            }
        });
        sections.with_properties(&annotated, body_size).unwrap_or(annotated)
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
        // A `BCC`, or a `CC` that is no array, is an application property of AMQP 1.0, which the destination would refuse.
        let removes_cc =
            header(CC).is_some_and(|keys| self.settings.destination.queue.is_some() || keys.as_array().is_none());
        let removed = [removes_cc.then_some(CC), header(BCC).map(|_| BCC)];
        let edits_headers = self.hop.is_some() || *timestamp_header || removed != [None; 2];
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
            properties.encode_with_headers(|headers| self.edit_headers(headers, removed))
        } else {
            properties.encode()
        })
    }

    fn edit_headers(&self, headers: &mut Table, removed: [Option<&str>; 2]) {
        for name in removed.into_iter().flatten() {
            // Only an array holds routing keys. Anything else is the application's data.
            if let Some(value) = headers.remove(name).filter(|value| !matches!(value, Value::Array(_))) {
                headers.insert(&format!("{SHOVELLED}-{}", name.to_lowercase()), value);
            }
        }
        if let Some(hop) = &self.hop {
            let mut hops = if let Some(Value::Array(hops)) = headers.remove(SHOVELLED) { hops } else { Vec::new() };
            hops.push(Value::Table(hop.clone()));
            headers.insert(SHOVELLED, Value::Array(hops));
        }
        if self.settings.timestamp_header {
            headers.insert("x-shovelled-timestamp", Value::I64(Millis::now().seconds() as i64));
        }
    }
}
