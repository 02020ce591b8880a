//! The properties of AMQP 0-9-1 as the head of an AMQP 1.0 message. Messages from MQTT and STOMP are stored as those.

use foldhash::HashSet;

use super::ids::uuid;
use super::to_amqp091::{ENCODED_TYPE, TYPE};
use crate::message::amqp10::{self, BodyKind, CC, DEATHS, Header, Writer, exchange_address, queue_address, section};
use crate::message::content::Message;
use crate::message::deaths::DeathRecord;
use crate::message::mqtt_headers::{CORRELATION, OWN, REPLY_TO_TOPIC, USER_PROPERTY};
use crate::message::properties::Properties;
use crate::message::table::{RawTable, RawValue, Table, Value};

/// RabbitMQ takes a longer string in a table for binary.
const LONGEST_STRING: usize = 4096;

/// Appends the head as it would be stored. The message's body follows it unchanged.
pub fn write_head(message: &Message<'_>, out: &mut Vec<u8>) {
    let own = Properties::decode(message.properties).unwrap_or_default();
    let (headers, out) = (own.headers.unwrap_or_default(), &mut Writer::new(out));
    let mqtt = Mqtt::of(&own, message);
    Header { priority: own.priority, ..Header::default() }.write(out);
    out.described(section::MESSAGE_ANNOTATIONS).map(|map| write_annotations(&own, &mqtt, map));
    write_properties(&own, &mqtt, out);

    let mut seen = HashSet::default();
    let is_simple = |value: RawValue<'_>| value.as_array().is_none() && value.as_table().is_none();
    let mut fields =
        named(headers).filter(|&(name, value)| !is_annotation(name) && is_simple(value) && seen.insert(name));
    if let Some(first) = fields.next() {
        out.described(section::APPLICATION_PROPERTIES).map(|map| {
            [first].into_iter().chain(fields).for_each(|(name, value)| write_value(value, map.string(name)));
        });
    }
    let body = message.body.bytes();
    if own.kind != Some(ENCODED_TYPE) || BodyKind::of(body).is_err() {
        out.described(section::DATA).binary_start(body.len());
    }
}

/// What only a message from MQTT has.
struct Mqtt<'a> {
    /// The address of its response topic.
    reply_to: Option<String>,
    /// Correlation data that `correlation_id` could not hold.
    correlation: Option<&'a [u8]>,
}

impl<'a> Mqtt<'a> {
    fn of(own: &Properties<'a>, message: &Message<'a>) -> Self {
        let text = |name: &str| own.headers?.get(name.as_bytes())?.as_string();
        let exchange = || text("x-first-death-exchange").filter(|_| message.moved).unwrap_or(message.exchange);
        let topic = text(REPLY_TO_TOPIC).filter(|_| own.reply_to.is_none());
        // AMQP 0-9-1 applications use that name too, for short text.
        let correlation = text(CORRELATION).filter(|data| data.len() > 255 || str::from_utf8(data).is_err());
        Self {
            reply_to: topic.map(|key| exchange_address(exchange(), key)),
            correlation: correlation.filter(|_| own.correlation_id.is_none()),
        }
    }
}

/// The headers under the names that their publisher gave them.
fn named(headers: RawTable<'_>) -> impl Iterator<Item = (&str, RawValue<'_>)> {
    headers.iter().filter_map(|(name, value)| match str::from_utf8(name).ok()? {
        USER_PROPERTY => {
            let mut parts = RawValue::items(value.as_array()?);
            Some((str::from_utf8(parts.next()?.as_string()?).ok()?, parts.next()?))
        }
        name => (!name.starts_with(OWN)).then_some((name, value)),
    })
}

/// An annotation's key is a symbol, which is ASCII.
fn is_annotation(name: &str) -> bool {
    name.starts_with("x-") && name.is_ascii()
}

fn write_annotations(own: &Properties<'_>, mqtt: &Mqtt<'_>, map: &mut Writer<'_>) {
    let (headers, mut taken) = (own.headers.unwrap_or_default(), HashSet::default());
    taken.extend(mqtt.reply_to.as_ref().map(|_| REPLY_TO_TOPIC));
    taken.extend(mqtt.correlation.map(|_| CORRELATION));
    if let Some(kind) = own.kind {
        map.symbol(TYPE).put(text(kind));
        taken.insert(TYPE);
    }
    let history = headers.get(b"x-death").and_then(RawValue::as_array).map(RawValue::items);
    if let Some(history) = history.and_then(|items| items.map(DeathRecord::from_amqp091).collect::<Option<Vec<_>>>()) {
        DeathRecord::write_all(&history, map);
        taken.extend([DEATHS, "x-death"]);
    }
    for (name, value) in named(headers) {
        let key = if name == "CC" && value.as_array().is_some() { CC } else { name };
        if is_annotation(key) && taken.insert(key) {
            write_value(value, map.symbol(key));
        }
    }
}

fn write_properties(own: &Properties<'_>, mqtt: &Mqtt<'_>, out: &mut Writer<'_>) {
    use amqp10::Value::{Binary, Symbol, Timestamp, Uuid};
    let [message_uuid, correlation_uuid] = [own.message_id, own.correlation_id].map(|id| uuid(id?));
    let correlation_id = match mqtt.reply_to {
        Some(_) => own.correlation_id.map(Binary),
        None => own.correlation_id.map(text),
    };
    let reply_to = own.reply_to.map(queue_address);
    let properties = amqp10::Properties {
        message_id: message_uuid.as_ref().map(Uuid).or(own.message_id.map(text)).into(),
        user_id: own.user_id.map(Binary).into(),
        reply_to: reply_to.as_deref().or(mqtt.reply_to.as_deref()).into(),
        correlation_id: correlation_uuid.as_ref().map(Uuid).or(correlation_id).or(mqtt.correlation.map(Binary)).into(),
        content_type: own.content_type.filter(|text| text.is_ascii()).map(Symbol).into(),
        content_encoding: own.content_encoding.filter(|text| text.is_ascii()).map(Symbol).into(),
        creation_time: own.timestamp.and_then(millis).map(Timestamp).into(),
        group_id: own.app_id.and_then(|id| str::from_utf8(id).ok()).into(),
        ..amqp10::Properties::default()
    };
    if properties != amqp10::Properties::default() {
        properties.write(out);
    }
}

fn millis(seconds: u64) -> Option<i64> {
    i64::try_from(seconds).ok()?.checked_mul(1000)
}

/// A string, if it can be one.
fn text(bytes: &[u8]) -> amqp10::Value<'_> {
    let is_string = bytes.len() <= LONGEST_STRING && !bytes.contains(&0) && str::from_utf8(bytes).is_ok();
    if is_string { amqp10::Value::String(bytes) } else { amqp10::Value::Binary(bytes) }
}

impl Table {
    /// As a map whose keys are strings.
    pub fn write_amqp10(&self, out: &mut Writer<'_>) {
        let mut buffer = Vec::new();
        out.map(|map| {
            self.to_raw(&mut buffer).iter().for_each(|(name, value)| write_value(value, map.put(text(name))))
        });
    }
}

fn write_value(value: RawValue<'_>, out: &mut Writer<'_>) {
    if let Some(bytes) = value.as_string() {
        out.put(text(bytes));
    } else if let Some(items) = value.as_array() {
        out.list(|list| RawValue::items(items).for_each(|item| write_value(item, list)));
    } else if let Some(table) = value.as_table() {
        out.map(|map| {
            let mut seen = HashSet::default();
            for (name, value) in table.iter().filter(|&(name, _)| seen.insert(name)) {
                write_value(value, map.put(if name.is_ascii() { amqp10::Value::Symbol(name) } else { text(name) }));
            }
        });
    } else {
        out.put(scalar(&value.decode()));
    }
}

fn scalar(value: &Value) -> amqp10::Value<'_> {
    use amqp10::Value as Target;
    match *value {
        Value::Bool(flag) => Target::Bool(flag),
        Value::I8(number) => Target::Byte(number),
        Value::U8(number) => Target::UByte(number),
        Value::I16(number) => Target::Short(number),
        Value::U16(number) => Target::UShort(number),
        Value::I32(number) => Target::Int(number),
        Value::U32(number) => Target::UInt(number),
        Value::I64(number) => Target::Long(number),
        Value::F32(number) => Target::Float(number),
        Value::F64(_) | Value::Decimal { .. } => value.as_float().into(),
        Value::Timestamp(seconds) => millis(seconds).map_or(Target::ULong(seconds), Target::Timestamp),
        Value::Bytes(ref bytes) => Target::Binary(bytes),
        Value::Void | Value::String(_) | Value::Array(_) | Value::Table(_) => Target::Null,
    }
}
