//! A shovel's definition, read from RabbitMQ's keys.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use tokio::sync::{Notify, watch};

use super::declaration::Declaration;
use super::incoming::Incoming;
use super::keys::Keys;
use super::sections::SetSections;
use super::uri::Uri;
use crate::message::{Properties, Table};

/// Each key's name before RabbitMQ 3.7. If both are given, the new one holds.
const OLD_KEYS: [(&str, &str); 5] = [
    ("prefetch-count", "src-prefetch-count"),
    ("delete-after", "src-delete-after"),
    ("add-forward-headers", "dest-add-forward-headers"),
    ("add-timestamp-header", "dest-add-timestamp-header"),
    ("publish-properties", "dest-publish-properties"),
];

const AMQP091: &str = "amqp091";
pub const AMQP10: &str = "amqp10";
/// The protocol of an end that is this broker, whatever host its URI names.
const LOCAL: &str = "local";

pub const PREFETCH: u16 = 1000;
/// In seconds.
pub const RECONNECT_DELAY: u32 = 5;

const TEXT_PROPERTIES: [&str; 9] = [
    "content_type",
    "content_encoding",
    "correlation_id",
    "reply_to",
    "expiration",
    "message_id",
    "type",
    "user_id",
    "app_id",
];

#[derive(Clone, Copy, PartialEq)]
pub enum AckMode {
    OnConfirm,
    OnPublish,
    NoAck,
}

impl AckMode {
    pub fn read(keys: &mut Keys) -> Result<Self, String> {
        let mode = keys.read("ack-mode", "on-confirm, on-publish or no-ack", |value| match value.as_str()? {
            "on-confirm" => Some(Self::OnConfirm),
            "on-publish" => Some(Self::OnPublish),
            "no-ack" => Some(Self::NoAck),
            _ => None,
        });
        Ok(mode?.unwrap_or(Self::OnConfirm))
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum DeleteAfter {
    Never,
    QueueLength,
    Count(u64),
}

pub struct End {
    pub protocol: &'static str,
    /// At least one. Each attempt takes the next.
    pub uris: Vec<Uri>,
    /// In AMQP 1.0, in place of all that follows.
    pub address: Option<String>,
    pub declarations: Vec<Declaration>,
    /// An empty name stands for the last queue of the declarations.
    pub queue: Option<String>,
    /// What it is declared with, if it is missing.
    pub queue_arguments: Table,
    pub durable: bool,
    pub auto_delete: bool,
    /// Whether a missing queue is an error, instead of being declared.
    pub predeclared: bool,
    pub exchange: Option<String>,
    pub exchange_key: Option<String>,
}

impl End {
    pub fn new(uris: Vec<Uri>) -> Self {
        Self {
            protocol: AMQP091,
            uris,
            address: None,
            declarations: Vec::new(),
            queue: None,
            queue_arguments: Table::default(),
            durable: true,
            auto_delete: false,
            predeclared: false,
            exchange: None,
            exchange_key: None,
        }
    }

    /// The queue, unless each connection has another.
    pub fn lasting_queue(&self) -> Option<&str> {
        self.queue.as_deref().filter(|name| !name.is_empty())
    }

    /// The same, or the name that the declarations give it.
    pub fn queue_name(&self) -> Option<&str> {
        let declared = || self.declarations.iter().rev().find_map(Declaration::queue);
        self.lasting_queue().or_else(|| self.queue.as_ref().and_then(|_| declared()))
    }

    /// The URI to try after so many failures.
    pub fn uri(&self, failures: usize) -> &Uri {
        &self.uris[failures % self.uris.len()]
    }
}

/// Changes a message that has been delivered. If it returns false, the message is acked and goes no further.
pub type Intake = Box<dyn Fn(&mut Incoming) -> bool + Send + Sync>;
/// Is given the source's URI and its cluster's name.
pub type NewIntake = Box<dyn Fn(&Uri, Option<&str>) -> Intake + Send + Sync>;

/// What a federation link adds to a shovel.
pub struct ForLink {
    pub consumer_tag: String,
    /// It consumes only while this is true.
    pub demand: Option<watch::Receiver<bool>>,
    /// Asks it to use the source queue, which might otherwise expire during a pause.
    pub use_is_due: Arc<Notify>,
    pub new_intake: NewIntake,
}

pub struct Settings {
    pub source: End,
    pub destination: End,
    pub ack_mode: AckMode,
    pub prefetch: u16,
    pub consumer_arguments: Table,
    pub delete_after: DeleteAfter,
    /// In wire form. Those that are set replace a message's own.
    pub properties: Option<Vec<u8>>,
    /// The same for a destination of AMQP 1.0.
    pub sections: SetSections,
    pub forward_headers: bool,
    pub timestamp_header: bool,
    /// Zero for never.
    pub reconnect_delay: Duration,
    pub link: Option<ForLink>,
}

impl Keys {
    /// Reads all of the keys as a message's properties, and encodes them.
    fn properties(mut self) -> Result<Vec<u8>, String> {
        let (headers, mut buffer) = (self.table("headers")?, Vec::new());
        let [content_type, content_encoding, correlation_id, reply_to, expiration, message_id, kind, user_id, app_id] =
            TEXT_PROPERTIES.map(|key| self.name(key));
        let encoded = Properties {
            content_type: content_type?.as_deref().map(str::as_bytes),
            content_encoding: content_encoding?.as_deref().map(str::as_bytes),
            headers: (!headers.is_empty()).then(|| headers.to_raw(&mut buffer)),
            delivery_mode: self.take("delivery_mode", "1 or 2")?,
            priority: self.take("priority", "a number from 0 to 255")?,
            correlation_id: correlation_id?.as_deref().map(str::as_bytes),
            reply_to: reply_to?.as_deref().map(str::as_bytes),
            expiration: expiration?.as_deref().map(str::as_bytes),
            message_id: message_id?.as_deref().map(str::as_bytes),
            timestamp: self.take("timestamp", "a number of seconds")?,
            kind: kind?.as_deref().map(str::as_bytes),
            user_id: user_id?.as_deref().map(str::as_bytes),
            app_id: app_id?.as_deref().map(str::as_bytes),
            cluster_id: self.name("cluster_id")?.as_deref().map(str::as_bytes),
        }
        .encode();
        self.finish().map(|()| encoded)
    }

    /// `side` is `src` or `dest`.
    fn end(&mut self, side: &str) -> Result<End, String> {
        let key = |name| format!("{side}-{name}");
        let protocol = self.read(&key("protocol"), "amqp091, amqp10 or local", |value| {
            [AMQP091, AMQP10, LOCAL].into_iter().find(|&name| value == name)
        })?;
        let protocol = protocol.unwrap_or(AMQP091);
        if protocol == AMQP10 {
            let uris = self.uris(&key("uri"), Uri::parse_amqp10)?;
            let address =
                self.take(&key("address"), "a string")?.ok_or_else(|| format!("{side}-address is missing"))?;
            return Ok(End { protocol, address: Some(address), ..End::new(uris) });
        }
        let on_this_broker = |uri: Uri| if protocol == LOCAL { Uri { host: None, tls: None, ..uri } } else { uri };
        let uris = self.uris(&key("uri"), Uri::parse)?.into_iter().map(on_this_broker).collect();
        let declarations = self.take(&key("declarations"), "a list")?.unwrap_or(Value::Array(Vec::new()));
        let mut end = End {
            protocol,
            declarations: serde_json::from_value(declarations).map_err(|why| format!("{side}-declarations: {why}"))?,
            queue: self.name(&key("queue"))?,
            queue_arguments: self.table(&key("queue-args"))?,
            predeclared: self.flag(&key("predeclared"))?,
            exchange: self.name(&key("exchange"))?,
            exchange_key: self.name(&key("exchange-key"))?,
            ..End::new(uris)
        };
        // RabbitMQ's console sends the blank field of its form.
        end.exchange_key.take_if(|key| key.is_empty() && end.queue.is_some());
        match end.queue.as_deref() {
            Some("") if side == "dest" || end.declarations.is_empty() => Err(format!("{side}-queue is empty")),
            Some(_) if end.exchange.is_some() || end.exchange_key.is_some() => {
                Err(format!("{side}-queue goes with neither {side}-exchange nor {side}-exchange-key"))
            }
            None if !end.queue_arguments.is_empty() => Err(format!("{side}-queue-args needs {side}-queue")),
            _ => Ok(end),
        }
    }
}

impl Settings {
    /// With the defaults for all else.
    pub fn between(source: End, destination: End) -> Self {
        Self {
            source,
            destination,
            ack_mode: AckMode::OnConfirm,
            prefetch: PREFETCH,
            consumer_arguments: Table::default(),
            delete_after: DeleteAfter::Never,
            properties: None,
            sections: SetSections::default(),
            forward_headers: false,
            timestamp_header: false,
            reconnect_delay: Duration::from_secs(RECONNECT_DELAY.into()),
            link: None,
        }
    }

    /// The queues, exchanges and routing keys that it names, under their keys.
    pub fn names(&self) -> impl Iterator<Item = (&str, &str)> {
        let Self { source, destination, .. } = self;
        let all = [
            ("src-address", &source.address),
            ("dest-address", &destination.address),
            ("src-queue", &source.queue),
            ("src-exchange", &source.exchange),
            ("src-exchange-key", &source.exchange_key),
            ("dest-queue", &destination.queue),
            ("dest-exchange", &destination.exchange),
            ("dest-exchange-key", &destination.exchange_key),
        ];
        all.into_iter().filter_map(|(key, name)| Some((key, name.as_deref()?)))
    }

    pub fn read(value: &Value) -> Result<Self, String> {
        let mut keys = Keys(value.as_object().ok_or("a shovel's definition is an object")?.clone());
        for (old, new) in OLD_KEYS {
            if let Some(value) = keys.0.shift_remove(old) {
                keys.0.entry(new).or_insert(value);
            }
        }
        let delete_after =
            keys.read("src-delete-after", "never, queue-length or a count", |value| match value.as_str() {
                Some("never") => Some(DeleteAfter::Never),
                Some("queue-length") => Some(DeleteAfter::QueueLength),
                _ => value.as_u64().map(DeleteAfter::Count),
            })?;
        let (source, destination) = (keys.end("src")?, keys.end("dest")?);
        let (mut properties, mut sections) = (None, SetSections::default());
        if destination.protocol == AMQP10 {
            sections = SetSections::read(&mut keys)?;
        } else if let Some(given) = keys.object("dest-publish-properties")? {
            properties = Some(Keys(given).properties().map_err(|why| format!("dest-publish-properties: {why}"))?);
        }
        let consumer_arguments =
            if source.protocol == AMQP10 { Table::default() } else { keys.table("src-consumer-args")? };
        let seconds: Option<u32> = keys.take("reconnect-delay", "a whole number of seconds")?;
        let settings = Self {
            source,
            destination,
            ack_mode: AckMode::read(&mut keys)?,
            prefetch: keys.take("src-prefetch-count", "a number from 0 to 65535")?.unwrap_or(PREFETCH),
            consumer_arguments,
            delete_after: delete_after.unwrap_or(DeleteAfter::Never),
            properties,
            sections,
            forward_headers: keys.flag("dest-add-forward-headers")?,
            timestamp_header: keys.flag("dest-add-timestamp-header")?,
            reconnect_delay: Duration::from_secs(seconds.unwrap_or(RECONNECT_DELAY).into()),
            link: None,
        };
        keys.finish()?;
        if let End { queue: None, exchange: None, address: None, .. } = settings.source {
            Err("either src-queue or src-exchange is needed".into())
        } else if settings.source.protocol == AMQP10 && settings.delete_after == DeleteAfter::QueueLength {
            Err("AMQP 1.0 does not tell a queue's length, so src-delete-after must be never or a count".into())
        } else if settings.ack_mode == AckMode::NoAck && settings.delete_after != DeleteAfter::Never {
            Err("src-delete-after would lose messages with the ack-mode no-ack".into())
        } else {
            Ok(settings)
        }
    }
}
