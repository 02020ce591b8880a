//! The head of an AMQP 1.0 message as the properties of AMQP 0-9-1.

use std::borrow::Cow;

use foldhash::HashSet;

use super::ids::{id_bytes, urn};
use crate::message::amqp10::{self, CC, DEATHS, Head, queue_of_address};
use crate::message::content::Message;
use crate::message::deaths::DeathRecord;
use crate::message::mqtt_headers::CORRELATION;
use crate::message::properties::Properties;
use crate::message::table::{MAX_NESTING, Table, Value};

/// The `type` of a message whose body is AMQP 1.0's sections, still encoded.
pub const ENCODED_TYPE: &[u8] = b"amqp-1.0";
/// The annotation that holds any other `type`.
pub const TYPE: &str = "x-basic-type";
/// The end of the year 9999. Some clients drop their connection over a later timestamp.
const LAST_SECOND: u64 = 253_402_300_799;

pub fn properties(message: &Message<'_>, head: &Head<'_>, is_encoded: bool) -> Vec<u8> {
    let (own, mut buffer) = (head.properties(), Vec::new());
    let (message_id, correlation_id) = (short_id(own.message_id), short_id(own.correlation_id));
    let other_ids = [
        message_id.is_none().then(|| long_id("x-message-id", own.message_id)),
        correlation_id.is_none().then(|| long_id(CORRELATION, own.correlation_id)),
    ];
    let headers = table(
        (head.annotations.iter().filter_map(|(key, value)| annotation(key.as_text()?, value)))
            .chain(deaths(head))
            .chain(other_ids.into_iter().flatten().flatten())
            .chain(fields(head.application_properties, MAX_NESTING).filter(|field| !would_route(field))),
    );
    let reply_to = own.reply_to.as_text().map(|address| queue_of_address(address).unwrap_or(address.into()));
    let expiration = message.ttl.map(|ttl| ttl.to_string());
    let properties = Properties {
        content_type: short(own.content_type),
        content_encoding: short(own.content_encoding),
        headers: (!headers.is_empty()).then(|| headers.to_raw(&mut buffer)),
        delivery_mode: message.persistent.then_some(2),
        priority: head.header.priority,
        correlation_id: correlation_id.as_deref(),
        reply_to: reply_to.as_deref().filter(|name| is_short(name)),
        expiration: expiration.as_deref().map(str::as_bytes),
        message_id: message_id.as_deref(),
        timestamp: timestamp(own.creation_time),
        kind: if is_encoded { Some(ENCODED_TYPE) } else { head.annotations.get(TYPE).and_then(short) },
        user_id: own.user_id.as_binary().or(own.user_id.as_text()).filter(|id| !id.is_empty() && is_short(id)),
        app_id: short(own.group_id),
        cluster_id: None,
    };
    properties.encode()
}

/// Whether a client that passes the header on would send the message to keys which its publisher may not use.
fn would_route((name, value): &(&[u8], Value)) -> bool {
    matches!((*name, value), (b"CC" | b"BCC", Value::Array(_)))
}

fn is_short(bytes: &[u8]) -> bool {
    bytes.len() <= 255 && str::from_utf8(bytes).is_ok()
}

fn short(value: amqp10::Value<'_>) -> Option<&[u8]> {
    value.as_text().filter(|text| is_short(text))
}

fn short_id(id: amqp10::Value<'_>) -> Option<Cow<'_, [u8]>> {
    id_bytes(id).filter(|bytes| id.as_binary().is_none() && is_short(bytes))
}

/// The header for an id that no property can hold.
fn long_id<'a>(name: &'a str, id: amqp10::Value<'_>) -> Option<(&'a [u8], Value)> {
    let binary = id.as_binary().map(|bytes| Value::Bytes(bytes.into()));
    Some((name.as_bytes(), binary.or_else(|| Some(Value::String(id.as_text()?.into())))?))
}

/// In seconds.
pub fn timestamp(value: amqp10::Value<'_>) -> Option<u64> {
    let amqp10::Value::Timestamp(millis) = value else { return None };
    Some(u64::try_from(millis).ok()? / 1000).filter(|&seconds| seconds <= LAST_SECOND)
}

fn time(millis: i64) -> Value {
    timestamp(amqp10::Value::Timestamp(millis)).map_or(Value::I64(millis.div_euclid(1000)), Value::Timestamp)
}

/// Whether the annotation becomes the header of the same name.
pub fn is_header(key: &[u8]) -> bool {
    key.starts_with(b"x-")
        && !key.starts_with(b"x-basic-")
        && !matches!(key, b"x-exchange" | b"x-routing-key" | b"x-death")
}

fn deaths<'a>(head: &Head<'a>) -> Option<(&'a [u8], Value)> {
    let history = Vec::from_iter(DeathRecord::all(head).iter().map(|one| one.to_amqp091(time(one.first_time))));
    (!history.is_empty()).then_some((b"x-death", Value::Array(history)))
}

pub fn annotation<'a>(key: &'a [u8], value: amqp10::Value<'_>) -> Option<(&'a [u8], Value)> {
    match (str::from_utf8(key).ok()?, value) {
        (CC, _) => Some((b"CC", field(value, MAX_NESTING)?)),
        (DEATHS, _) => None,
        ("x-opt-rabbitmq-received-time", amqp10::Value::Timestamp(millis)) => {
            Some((b"timestamp_in_ms", Value::I64(millis)))
        }
        _ if is_header(key) => Some((key, field(value, MAX_NESTING)?)),
        _ => None,
    }
}

fn fields(map: amqp10::Map<'_>, depth: usize) -> impl Iterator<Item = (&[u8], Value)> {
    map.iter().filter_map(move |(key, value)| Some((key.as_text()?, field(value, depth)?)))
}

/// The first field of each name that a table can have.
fn table<'a>(fields: impl Iterator<Item = (&'a [u8], Value)>) -> Table {
    let mut seen = HashSet::default();
    fields.filter(|&(name, _)| is_short(name) && seen.insert(name)).collect()
}

/// `depth` is how many more levels may nest.
pub fn field(value: amqp10::Value<'_>, depth: usize) -> Option<Value> {
    use amqp10::Value as Source;
    let text = |text: String| Value::String(text.into());
    Some(match value {
        Source::Null => Value::Void,
        Source::Bool(flag) => Value::Bool(flag),
        Source::UByte(number) => Value::U8(number),
        Source::UShort(number) => Value::U16(number),
        Source::UInt(number) => Value::U32(number),
        Source::ULong(number) => number.try_into().map_or_else(|_| text(number.to_string()), Value::I64),
        Source::Byte(number) => Value::I8(number),
        Source::Short(number) => Value::I16(number),
        Source::Int(number) => Value::I32(number),
        Source::Long(number) => Value::I64(number),
        Source::Float(number) => Value::F32(number),
        Source::Double(number) => Value::F64(number),
        Source::Decimal(_) => return None,
        Source::Char(number) => text(char::from_u32(number)?.into()),
        Source::Timestamp(millis) => time(millis),
        Source::Uuid(uuid) => text(urn(uuid)),
        Source::Binary(bytes) | Source::String(bytes) | Source::Symbol(bytes) => Value::String(bytes.into()),
        Source::List(_) | Source::Array(_) => {
            let depth = depth.checked_sub(1)?;
            Value::Array(value.multiple().filter_map(|item| field(item, depth)).collect())
        }
        Source::Map(map) => Value::Table(table(fields(map, depth.checked_sub(1)?))),
        Source::Described(described) => return field(described.innermost(), depth),
    })
}
