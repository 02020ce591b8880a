//! A dead letter's history, as an item of AMQP 1.0's `x-opt-deaths` and of AMQP 0-9-1's `x-death`.

use super::amqp10::{self, DEATHS, Head, Map, Writer};
use super::table::{RawValue, Value};

/// How often a message has died in one queue for one reason.
#[derive(Clone, Debug, PartialEq)]
pub struct DeathRecord<'a> {
    pub queue: &'a [u8],
    pub reason: &'a [u8],
    pub count: u64,
    /// In milliseconds since 1970, like `last_time`.
    pub first_time: i64,
    pub last_time: i64,
    pub exchange: &'a [u8],
    pub routing_keys: Vec<&'a [u8]>,
    /// What the message had until its first death.
    pub ttl: Option<u32>,
}

impl<'a> DeathRecord<'a> {
    /// The most recent first. A publisher may have set the annotation, so what is no record is passed over.
    pub fn all(head: &Head<'a>) -> Vec<Self> {
        let items = head.annotations.get(DEATHS).unwrap_or_default().multiple();
        items.filter_map(|item| Self::from_amqp10(item.as_map()?)).collect()
    }

    fn from_amqp10(map: Map<'a>) -> Option<Self> {
        let time = |key: &str| if let amqp10::Value::Timestamp(millis) = map.get(key)? { Some(millis) } else { None };
        Some(Self {
            queue: map.get("queue")?.as_text()?,
            reason: map.get("reason")?.as_text()?,
            count: map.get("count")?.as_integer()?.try_into().ok()?,
            first_time: time("first-time")?,
            last_time: time("last-time")?,
            exchange: map.get("exchange")?.as_text()?,
            routing_keys: map.get("routing-keys")?.multiple().filter_map(amqp10::Value::as_text).collect(),
            ttl: map.get("ttl").and_then(|ttl| ttl.as_integer()?.try_into().ok()),
        })
    }

    /// `x-death` has one time, that of the first death, in seconds.
    pub(super) fn from_amqp091(item: RawValue<'a>) -> Option<Self> {
        let table = item.as_table()?;
        let text = |key: &str| table.get(key.as_bytes())?.as_string();
        let Value::Timestamp(seconds) = table.get(b"time")?.decode() else { return None };
        let time = i64::try_from(seconds).ok()?.checked_mul(1000)?;
        let ttl = text("original-expiration").and_then(|text| str::from_utf8(text).ok()?.parse::<u64>().ok());
        Some(Self {
            queue: text("queue")?,
            reason: text("reason").filter(|reason| reason.is_ascii())?,
            count: table.get(b"count")?.as_integer()?.try_into().ok()?,
            first_time: time,
            last_time: time,
            exchange: text("exchange")?,
            routing_keys: RawValue::items(table.get(b"routing-keys")?.as_array()?)
                .filter_map(RawValue::as_string)
                .collect(),
            ttl: ttl.map(|ttl| ttl.try_into().unwrap_or(u32::MAX)),
        })
    }

    /// Writes the annotation, key and value. RabbitMQ reads a record only with its keys in this order.
    pub fn write_all(history: &[Self], annotations: &mut Writer<'_>) {
        annotations.symbol(DEATHS).maps(history, |map, record| {
            let text = String::from_utf8_lossy;
            if let Some(ttl) = record.ttl {
                map.symbol("ttl").put(ttl);
            }
            map.symbol("queue").put(&*text(record.queue));
            map.symbol("reason").symbol(record.reason);
            map.symbol("count").put(record.count);
            map.symbol("first-time").put(amqp10::Value::Timestamp(record.first_time));
            map.symbol("last-time").put(amqp10::Value::Timestamp(record.last_time));
            map.symbol("exchange").put(&*text(record.exchange));
            map.symbol("routing-keys").strings(record.routing_keys.iter().map(|key| text(key).into_owned()));
        });
    }

    pub(super) fn to_amqp091(&self, time: Value) -> Value {
        let text = |bytes: &[u8]| Value::String(bytes.into());
        let fields = [
            ("count", Value::I64(self.count.try_into().unwrap_or(i64::MAX))),
            ("reason", text(self.reason)),
            ("queue", text(self.queue)),
            ("time", time),
            ("exchange", text(self.exchange)),
            ("routing-keys", Value::Array(self.routing_keys.iter().map(|key| text(key)).collect())),
        ];
        let expiration = self.ttl.map(|ttl| ("original-expiration", text(ttl.to_string().as_bytes())));
        Value::Table(fields.into_iter().chain(expiration).collect())
    }
}
