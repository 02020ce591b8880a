//! A shovel's definition, read from RabbitMQ's keys. No error quotes a value, since URIs hold passwords.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::uri::Uri;
use crate::message::{Properties, Table, json};
use crate::ops::json::pairs_as_object;

/// Each key's name before RabbitMQ 3.7. If both are given, the new one holds.
const OLD_KEYS: [(&str, &str); 5] = [
    ("prefetch-count", "src-prefetch-count"),
    ("delete-after", "src-delete-after"),
    ("add-forward-headers", "dest-add-forward-headers"),
    ("add-timestamp-header", "dest-add-timestamp-header"),
    ("publish-properties", "dest-publish-properties"),
];

/// The protocol of an end that is this broker, whatever host its URI names.
const LOCAL: &str = "local";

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

#[derive(Clone, Copy, PartialEq)]
pub enum DeleteAfter {
    Never,
    QueueLength,
    Count(u64),
}

pub struct End {
    pub protocol: &'static str,
    /// At least one. Each attempt takes the next.
    pub uris: Vec<Uri>,
    pub queue: Option<String>,
    pub queue_arguments: Table,
    /// Whether a missing queue is an error, instead of being declared.
    pub predeclared: bool,
    pub exchange: Option<String>,
    pub exchange_key: Option<String>,
}

impl End {
    /// The URI to try after so many failures.
    pub fn uri(&self, failures: usize) -> &Uri {
        &self.uris[failures % self.uris.len()]
    }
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
    pub forward_headers: bool,
    pub timestamp_header: bool,
    /// Zero for never.
    pub reconnect_delay: Duration,
}

/// The keys that have not been read yet.
struct Keys(Map<String, Value>);

impl Keys {
    fn read<T>(&mut self, key: &str, kind: &str, read: impl Fn(Value) -> Option<T>) -> Result<Option<T>, String> {
        let value = self.0.shift_remove(key).filter(|value| !value.is_null());
        value.map(|value| read(value).ok_or_else(|| format!("{key} must be {kind}"))).transpose()
    }

    fn take<T: DeserializeOwned>(&mut self, key: &str, kind: &str) -> Result<Option<T>, String> {
        self.read(key, kind, |value| serde_json::from_value(value).ok())
    }

    fn flag(&mut self, key: &str) -> Result<bool, String> {
        Ok(self.take(key, "true or false")?.unwrap_or(false))
    }

    fn name(&mut self, key: &str) -> Result<Option<String>, String> {
        self.read(key, "a string of at most 255 bytes", |value| {
            value.as_str().filter(|name| name.len() <= 255).map(Into::into)
        })
    }

    fn object(&mut self, key: &str) -> Result<Option<Map<String, Value>>, String> {
        self.read(key, "an object", |value| serde_json::from_value(pairs_as_object(value)).ok())
    }

    fn table(&mut self, key: &str) -> Result<Table, String> {
        let fields = self.object(key)?.unwrap_or_default();
        json::from_json(&fields).map_err(|why| format!("{key}: {why}"))
    }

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

    fn finish(&self) -> Result<(), String> {
        self.0.keys().next().map_or(Ok(()), |key| Err(format!("the key '{key}' is not supported")))
    }

    /// `side` is `src` or `dest`.
    fn end(&mut self, side: &str) -> Result<End, String> {
        let key = |name| format!("{side}-{name}");
        let protocol = self.read(&key("protocol"), "amqp091 or local", |value| {
            ["amqp091", LOCAL].into_iter().find(|&name| value == name)
        })?;
        let protocol = protocol.unwrap_or("amqp091");
        let texts = self.read(&key("uri"), "a URI or a list of them", |value| match value {
            Value::String(text) => Some(vec![text]),
            list => serde_json::from_value(list).ok().filter(|texts: &Vec<String>| !texts.is_empty()),
        })?;
        let texts = texts.ok_or_else(|| format!("{side}-uri is missing"))?;
        let uris = texts.iter().map(|text| Uri::parse(text).map_err(|why| format!("{side}-uri is invalid: {why}")));
        let on_this_broker = |uri: Uri| if protocol == LOCAL { Uri { host: None, tls: None, ..uri } } else { uri };
        let mut end = End {
            protocol,
            uris: uris.map(|uri| uri.map(on_this_broker)).collect::<Result<_, _>>()?,
            queue: self.name(&key("queue"))?,
            queue_arguments: self.table(&key("queue-args"))?,
            predeclared: self.flag(&key("predeclared"))?,
            exchange: self.name(&key("exchange"))?,
            exchange_key: self.name(&key("exchange-key"))?,
        };
        // RabbitMQ's console sends the blank field of its form.
        end.exchange_key.take_if(|key| key.is_empty() && end.queue.is_some());
        match end.queue.as_deref() {
            Some("") => Err(format!("{side}-queue is empty")),
            Some(_) if end.exchange.is_some() || end.exchange_key.is_some() => {
                Err(format!("{side}-queue goes with neither {side}-exchange nor {side}-exchange-key"))
            }
            None if !end.queue_arguments.is_empty() => Err(format!("{side}-queue-args needs {side}-queue")),
            _ => Ok(end),
        }
    }
}

impl Settings {
    /// The queues, exchanges and routing keys that it names, under their keys.
    pub fn names(&self) -> impl Iterator<Item = (&str, &str)> {
        let Self { source, destination, .. } = self;
        let all = [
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
        let ack_mode = keys.read("ack-mode", "on-confirm, on-publish or no-ack", |value| match value.as_str()? {
            "on-confirm" => Some(AckMode::OnConfirm),
            "on-publish" => Some(AckMode::OnPublish),
            "no-ack" => Some(AckMode::NoAck),
            _ => None,
        })?;
        let delete_after =
            keys.read("src-delete-after", "never, queue-length or a count", |value| match value.as_str() {
                Some("never") => Some(DeleteAfter::Never),
                Some("queue-length") => Some(DeleteAfter::QueueLength),
                _ => value.as_u64().map(DeleteAfter::Count),
            })?;
        let properties = keys.object("dest-publish-properties")?.map(Keys);
        let properties =
            properties.map(Keys::properties).transpose().map_err(|why| format!("dest-publish-properties: {why}"))?;
        let seconds: Option<u32> = keys.take("reconnect-delay", "a whole number of seconds")?;
        let settings = Self {
            source: keys.end("src")?,
            destination: keys.end("dest")?,
            ack_mode: ack_mode.unwrap_or(AckMode::OnConfirm),
            prefetch: keys.take("src-prefetch-count", "a number from 0 to 65535")?.unwrap_or(1000),
            consumer_arguments: keys.table("src-consumer-args")?,
            delete_after: delete_after.unwrap_or(DeleteAfter::Never),
            properties,
            forward_headers: keys.flag("dest-add-forward-headers")?,
            timestamp_header: keys.flag("dest-add-timestamp-header")?,
            reconnect_delay: Duration::from_secs(seconds.unwrap_or(5).into()),
        };
        keys.finish()?;
        if settings.source.queue.is_none() && settings.source.exchange.is_none() {
            Err("either src-queue or src-exchange is needed".into())
        } else if settings.ack_mode == AckMode::NoAck && settings.delete_after != DeleteAfter::Never {
            Err("src-delete-after would lose messages with the ack-mode no-ack".into())
        } else {
            Ok(settings)
        }
    }
}
