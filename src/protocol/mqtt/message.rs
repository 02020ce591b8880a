//! A PUBLISH as one of the broker's messages, and back.

use std::borrow::Cow;

use rmqtt_codec::v5::PublishProperties;

use super::codec::{expiry_seconds, property, put_binary};
use super::fault::{Fault, Reason};
use super::topic;
use crate::broker::Envelope;
use crate::broker::mqtt::PUBLISH_ID;
use crate::exception::Exception;
use crate::message::amqp10::{self, Head, key_of_address};
use crate::message::mqtt_headers::{
    CORRELATION, OWN, PUBLISHER, QOS, REPLY_TO_TOPIC, RETAIN, USER_PROPERTY, UTF8_PAYLOAD, VERBATIM,
};
use crate::message::{Body, Format, Message, Millis, Properties, RawTable, RawValue, Table, Value, id_bytes};

/// The properties of a message that has only a delivery mode, for QoS 0 and 1.
const PLAIN: [&[u8]; 2] = [&[0x10, 0, 1], &[0x10, 0, 2]];
/// The longest `expiration` that the broker takes, ten years.
const MAX_EXPIRY: u32 = 315_360_000;
/// The content type of a payload that is AMQP 1.0's sections, still encoded.
const ENCODED: &[u8] = b"message/vnd.rabbitmq.amqp";

fn is_reserved(name: &[u8]) -> bool {
    name.starts_with(OWN.as_bytes()) || ["CC", "BCC", REPLY_TO_TOPIC, CORRELATION].map(str::as_bytes).contains(&name)
}

/// `publisher` is the id of a client that must know its own messages when they come back. `publish_id` is for QoS 2.
#[inline]
pub fn encode_properties(
    (qos, retain): (u8, bool),
    given: Option<&PublishProperties>,
    publisher: Option<&str>,
    publish_id: Option<String>,
) -> Result<Cow<'static, [u8]>, Fault> {
    if qos < 2 && !retain && given.is_none() && publisher.is_none() {
        return Ok(PLAIN[usize::from(qos)].into());
    }
    let none = PublishProperties::default();
    let given = given.unwrap_or(&none);
    check(given)?;
    let mut headers: Vec<(&str, Value)> = Vec::new();
    for (name, value) in &given.user_properties {
        let (name, value): (&str, Value) = (name, (**value).into());
        let fits = name.len() <= 255 && !is_reserved(name.as_bytes());
        headers.push(if fits { (name, value) } else { (USER_PROPERTY, Value::Array(vec![name.into(), value])) });
    }
    let correlation = given.correlation_data.as_deref();
    let correlation_id = correlation.filter(|data| data.len() <= 255 && str::from_utf8(data).is_ok());
    let own = [
        (CORRELATION, correlation.filter(|_| correlation_id.is_none()).map(|data| Value::String(data.into()))),
        (REPLY_TO_TOPIC, given.response_topic.as_ref().map(|name| topic::key(name).as_str().into())),
        (QOS, (qos == 2).then_some(Value::I8(2))),
        (PUBLISH_ID, publish_id.as_deref().map(Value::from)),
        (RETAIN, retain.then_some(Value::Bool(true))),
        (UTF8_PAYLOAD, given.is_utf8_payload.then_some(Value::Bool(true))),
        (PUBLISHER, publisher.map(Value::from)),
        (VERBATIM, texts(given).any(|text| !is_plain_text(text.as_bytes())).then_some(Value::Bool(true))),
    ];
    headers.extend(own.into_iter().filter_map(|(name, value)| Some((name, value?))));
    let (headers, mut buffer) = (Table::from_iter(headers), Vec::new());
    let expiry = given.message_expiry_interval.map(|read| expiry_seconds(read).min(MAX_EXPIRY));
    let expiration = expiry.map(|seconds| (u64::from(seconds) * 1000).to_string());
    let properties = Properties {
        content_type: given.content_type.as_ref().map(|text| str::as_bytes(text)),
        headers: (!headers.is_empty()).then(|| headers.to_raw(&mut buffer)),
        delivery_mode: Some(qos.min(1) + 1),
        correlation_id,
        expiration: expiration.as_deref().map(str::as_bytes),
        timestamp: expiration.is_some().then(|| Millis::now().seconds()),
        ..Properties::default()
    };
    Ok(properties.encode().into())
}

fn texts(given: &PublishProperties) -> impl Iterator<Item = &str> {
    let users = given.user_properties.iter().flat_map(|(name, value)| [name, value]);
    users.chain(&given.content_type).chain(&given.response_topic).map(|text| &**text)
}

fn check(given: &PublishProperties) -> Result<(), Fault> {
    if given.response_topic.as_ref().is_some_and(|name| !topic::is_name(name)) {
        Err(Reason::ProtocolError.because("the response topic is not a topic"))
    } else if texts(given).any(|text| text.contains('\0')) {
        Err(Reason::Malformed.because("a property has a null character"))
    } else if !given.subscription_ids.is_empty() {
        Err(Reason::ProtocolError.because("a client's PUBLISH has no subscription identifier"))
    } else if given.content_type.as_ref().is_some_and(|text| text.len() > 255) {
        Err(Reason::Unsupported.because("a content type has at most 255 bytes"))
    } else {
        Ok(())
    }
}

/// Hands the message to `publish`, which returns how many queues it reaches. The topic has been checked.
#[inline]
pub fn route(
    exchange: &str,
    topic: &str,
    properties: &[u8],
    payload: &[u8],
    publish: impl FnOnce(&mut Envelope<'_>) -> Result<usize, Exception>,
) -> Result<usize, Exception> {
    let (mut key, mut rewritten) = ([0; 255], Vec::new());
    let length = key.iter_mut().zip(topic.bytes()).map(|(place, byte)| *place = topic::swap(byte)).count();
    let (address, decoded) =
        ((exchange.as_bytes(), &key[..length]), Properties::decode(properties).unwrap_or_default());
    publish(&mut Envelope::new(address, (properties, &decoded), Body::Borrowed(payload), &mut rewritten)?)
}

/// What a message, from whichever protocol, says to an MQTT subscriber.
#[derive(Default)]
pub struct Reading<'a> {
    pub qos: u8,
    pub retain: bool,
    pub publisher: Option<&'a [u8]>,
}

impl<'a> Reading<'a> {
    /// Adds the properties of MQTT 5 to `out`, if that is given. `age` is in milliseconds, and `exchange` is MQTT's.
    #[inline]
    pub fn of(message: &Message<'a>, age: u64, exchange: &str, out: Option<&mut Vec<u8>>) -> Self {
        let mut reading = Self { qos: message.persistent.into(), ..Self::default() };
        if message.format == Format::Amqp10 {
            out.into_iter().for_each(|out| put_amqp10(out, message, age, exchange));
            return reading;
        } else if message.properties.len() <= PLAIN[0].len() {
            return reading;
        }
        let properties = Properties::decode(message.properties).unwrap_or_default();
        let headers = properties.headers.unwrap_or_default();
        let mut may_send: TextRule = is_plain_text;
        for (name, value) in headers.iter() {
            match str::from_utf8(name) {
                Ok(QOS) if message.persistent && value.as_integer() == Some(2) => reading.qos = 2,
                Ok(RETAIN) => reading.retain = value.decode() == Value::Bool(true),
                Ok(PUBLISHER) => reading.publisher = value.as_string(),
                Ok(VERBATIM) => may_send = is_text,
                _ => {}
            }
        }
        let Some(out) = out else { return reading };
        put_expiry(out, message, age);
        put(out, property::CONTENT_TYPE, properties.content_type.filter(|text| may_send(text)));
        let long = || headers.get(CORRELATION.as_bytes())?.as_string().filter(|data| data.len() <= 65_535);
        put(out, property::CORRELATION_DATA, properties.correlation_id.or_else(long));
        put_headers(out, headers, may_send);
        reading
    }
}

/// Whether a string may be sent to a subscriber.
type TextRule = fn(&[u8]) -> bool;

/// MQTT lets a client hang up on a control character or a noncharacter, and Mosquitto's do, at each redelivery.
fn is_plain_text(bytes: &[u8]) -> bool {
    let is_noncharacter = |letter: char| matches!(letter, '\u{fdd0}'..='\u{fdef}') || letter as u32 & 0xfffe == 0xfffe;
    let is_plain = |text: &str| !text.contains(|letter: char| letter.is_control() || is_noncharacter(letter));
    bytes.len() <= 65_535 && str::from_utf8(bytes).is_ok_and(is_plain)
}

fn is_text(bytes: &[u8]) -> bool {
    bytes.len() <= 65_535 && !bytes.contains(&0) && str::from_utf8(bytes).is_ok()
}

fn put(out: &mut Vec<u8>, property: u8, value: Option<&[u8]>) {
    if let Some(value) = value {
        out.push(property);
        put_binary(out, value);
    }
}

fn put_expiry(out: &mut Vec<u8>, message: &Message<'_>, age: u64) {
    if let Some(ttl) = message.ttl {
        out.push(property::MESSAGE_EXPIRY);
        out.extend((ttl.saturating_sub(age).div_ceil(1000).max(ttl.min(1)) as u32).to_be_bytes());
    }
}

fn put_response_topic(out: &mut Vec<u8>, key: Option<&[u8]>, may_send: TextRule) {
    let name = key.and_then(topic::from_key);
    put(out, property::RESPONSE_TOPIC, name.as_deref().map(str::as_bytes).filter(|name| may_send(name)));
}

fn put_user_property(out: &mut Vec<u8>, (name, value): (&[u8], Cow<'_, [u8]>), may_send: TextRule) {
    if may_send(name) && may_send(&value) {
        put(out, property::USER, Some(name));
        put_binary(out, &value);
    }
}

fn put_amqp10(out: &mut Vec<u8>, message: &Message<'_>, age: u64, exchange: &str) {
    let head = Head::stored(message.properties);
    let own = head.properties();
    put_expiry(out, message, age);
    let content_type = if message.is_encoded() { Some(ENCODED) } else { own.content_type.as_text() };
    put(out, property::CONTENT_TYPE, content_type.filter(|text| is_plain_text(text)));
    put(out, property::CORRELATION_DATA, id_bytes(own.correlation_id).as_deref().filter(|data| data.len() <= 65_535));
    let reply_key = own.reply_to.as_text().and_then(|to| key_of_address(to, exchange.as_bytes()));
    put_response_topic(out, reply_key.as_deref(), is_plain_text);
    let annotations =
        head.annotations.iter().filter(|(key, _)| key.as_text().is_some_and(|key| key.starts_with(b"x-")));
    let fields = annotations.chain(head.application_properties.iter());
    fields
        .filter_map(|(key, value)| key.as_text().zip(spelled(value)))
        .for_each(|field| put_user_property(out, field, is_plain_text));
}

fn spelled(value: amqp10::Value<'_>) -> Option<Cow<'_, [u8]>> {
    let text = match value {
        amqp10::Value::String(text) | amqp10::Value::Symbol(text) => return Some(text.into()),
        amqp10::Value::Uuid(_) => return id_bytes(value),
        amqp10::Value::Null => String::new(),
        amqp10::Value::Bool(flag) => flag.to_string(),
        amqp10::Value::Float(number) => number.to_string(),
        amqp10::Value::Double(number) => number.to_string(),
        amqp10::Value::Char(number) => char::from_u32(number)?.into(),
        amqp10::Value::Timestamp(millis) => millis.div_euclid(1000).to_string(),
        _ => value.as_integer()?.to_string(),
    };
    Some(text.into_bytes().into())
}

fn put_headers(out: &mut Vec<u8>, headers: RawTable<'_>, may_send: TextRule) {
    put_response_topic(out, headers.get(REPLY_TO_TOPIC.as_bytes()).and_then(RawValue::as_string), may_send);
    if headers.get(UTF8_PAYLOAD.as_bytes()).is_some() {
        out.extend([property::UTF8_PAYLOAD, 1]);
    }
    headers
        .iter()
        .filter_map(|(name, value)| user_property(name, value))
        .for_each(|field| put_user_property(out, field, may_send));
}

fn user_property<'a>(name: &'a [u8], value: RawValue<'a>) -> Option<(&'a [u8], Cow<'a, [u8]>)> {
    if name == USER_PROPERTY.as_bytes() {
        let mut parts = RawValue::items(value.as_array()?).filter_map(RawValue::as_string);
        return Some((parts.next()?, parts.next()?.into()));
    }
    let spelled = || match value.decode() {
        Value::Bool(flag) => Some(flag.to_string()),
        Value::F32(number) => Some(number.to_string()),
        Value::F64(number) => Some(number.to_string()),
        Value::Timestamp(seconds) => Some(seconds.to_string()),
        other => other.as_integer().map(|number| number.to_string()),
    };
    let text = value.as_string().map(Cow::from).or_else(|| Some(spelled()?.into_bytes().into()));
    Some(name).filter(|name| !is_reserved(name)).zip(text)
}
