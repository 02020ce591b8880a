//! Which headers are a message's properties, a queue's arguments or a consumer's, as RabbitMQ has it.

use super::destination::{PREFIXES, REPLY_QUEUE};
use super::frame::{Frame, Writer};
use super::refusal::Refusal;
use crate::filter;
use crate::message::{Properties, Table, Value};

/// A `SEND`'s other headers become the message's.
const NOT_HEADERS: [&str; 14] = [
    "destination",
    "content-length",
    "content-type",
    "content-encoding",
    "persistent",
    "priority",
    "correlation-id",
    "reply-to",
    "expiration",
    "amqp-message-id",
    "timestamp",
    "type",
    "user-id",
    "app-id",
];
/// Many clients heed the last of a repeated header, so a message's own must not repeat these.
const OF_DELIVERY: [&str; 4] = ["subscription", "message-id", "redelivered", "ack"];

const NUMBER_ARGUMENTS: [&str; 7] = [
    "x-expires",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-message-ttl",
    "x-stream-max-segment-size-bytes",
    "x-stream-filter-size-bytes",
];
const TEXT_ARGUMENTS: [&str; 5] =
    ["x-dead-letter-exchange", "x-dead-letter-routing-key", "x-max-age", "x-overflow", "x-queue-type"];

fn is_among(names: &[&str], name: &[u8]) -> bool {
    names.iter().any(|one| one.as_bytes() == name)
}

/// The headers are encoded into `buffer`.
pub fn properties<'a>(frame: &'a Frame, buffer: &'a mut Vec<u8>) -> Result<Properties<'a>, Refusal> {
    if frame.get("message-id").is_some() {
        return Err(Refusal::invalid_header("message-id", "is not allowed on 'SEND'."));
    } else if frame.headers.iter().any(|(name, _)| name.len() > 255) {
        return Err(Refusal::new("Invalid header", "a header's name has at most 255 bytes\n"));
    }
    let short = |name| match frame.get(name) {
        Some(value) if value.len() > 255 => Err(Refusal::invalid_header(name, "has at most 255 bytes")),
        value => Ok(value.map(|value| &value[..])),
    };
    let others = frame.headers.iter().filter(|(name, _)| !is_among(&NOT_HEADERS, name));
    let others: Table = others.map(|(name, value)| (&name[..], Value::String(value.to_vec()))).collect();
    Ok(Properties {
        content_type: short("content-type")?,
        content_encoding: short("content-encoding")?,
        headers: (!others.is_empty()).then(|| others.to_raw(buffer)),
        delivery_mode: (frame.parsed("persistent")? == Some(true)).then_some(2),
        priority: frame.parsed("priority")?,
        correlation_id: short("correlation-id")?,
        reply_to: short("reply-to")?,
        expiration: short("expiration")?,
        message_id: short("amqp-message-id")?,
        timestamp: frame.parsed("timestamp")?,
        kind: short("type")?,
        user_id: short("user-id")?,
        app_id: short("app-id")?,
        cluster_id: None,
    })
}

pub fn write_properties(frame: &mut Writer<'_>, properties: &Properties<'_>) {
    for (name, value) in properties.headers.unwrap_or_default().iter() {
        if name.is_empty() || is_among(&NOT_HEADERS, name) || is_among(&OF_DELIVERY, name) {
            continue;
        }
        match value.decode() {
            Value::String(bytes) | Value::Bytes(bytes) => _ = frame.header(name, bytes),
            Value::Void | Value::Decimal { .. } | Value::Array(_) | Value::Table(_) => {}
            scalar => _ = frame.header(name, scalar.to_string()),
        }
    }
    let is_destination = |text: &[u8]| PREFIXES.iter().any(|prefix| text.starts_with(prefix.as_bytes()));
    let reply_to = properties
        .reply_to
        .map(|to| if is_destination(to) { to.into() } else { [REPLY_QUEUE.as_bytes(), to].concat() });
    let persistent = properties.delivery_mode.map(|mode| if mode == 2 { "true" } else { "false" });
    let [priority, timestamp] =
        [properties.priority.map(u64::from), properties.timestamp].map(|number| Some(number?.to_string()));
    for (name, value) in [
        ("app-id", properties.app_id),
        ("user-id", properties.user_id),
        ("type", properties.kind),
        ("timestamp", timestamp.as_deref().map(str::as_bytes)),
        ("amqp-message-id", properties.message_id),
        ("expiration", properties.expiration),
        ("reply-to", reply_to.as_deref()),
        ("correlation-id", properties.correlation_id),
        ("priority", priority.as_deref().map(str::as_bytes)),
        ("persistent", persistent.map(str::as_bytes)),
        ("content-encoding", properties.content_encoding),
        ("content-type", properties.content_type),
    ] {
        if let Some(value) = value {
            frame.header(name, value);
        }
    }
}

pub fn queue_arguments(frame: &Frame) -> Result<Table, Refusal> {
    arguments(frame, &NUMBER_ARGUMENTS, &TEXT_ARGUMENTS)
}

pub fn consumer_arguments(frame: &Frame) -> Result<Table, Refusal> {
    let mut table = arguments(frame, &["x-priority"], &["x-stream-offset"])?;
    if let Some(values) = frame.text(filter::VALUES)? {
        table.insert(filter::VALUES, Value::Array(values.split(',').map(Value::from).collect()));
    }
    if let Some(wanted) = frame.parsed(filter::MATCH_UNFILTERED)? {
        table.insert(filter::MATCH_UNFILTERED, Value::Bool(wanted));
    }
    let number = match frame.text("x-stream-offset")?.and_then(|offset| offset.split_once('=')) {
        Some(("offset", number)) => number.parse().ok().map(Value::I64),
        Some(("timestamp", seconds)) => seconds.parse().ok().map(Value::Timestamp),
        _ => None,
    };
    number.into_iter().for_each(|number| table.insert("x-stream-offset", number));
    Ok(table)
}

fn arguments(frame: &Frame, numbers: &[&str], texts: &[&str]) -> Result<Table, Refusal> {
    let numbers = numbers.iter().map(|&name| Ok(frame.parsed(name)?.map(|number| (name, Value::I64(number)))));
    let texts = texts.iter().map(|&name| Ok(frame.text(name)?.map(|text| (name, Value::from(text)))));
    numbers.chain(texts).filter_map(Result::transpose).collect()
}
