//! A message's head: the sections before its body. The broker rewrites only the header and the message annotations.

use foldhash::HashSet;

use super::encoding::code::{DESCRIBED, ULONG8};
use super::encoding::{DecodeError, Split};
use super::value::{List, Map, Value};
use super::writer::Writer;

/// The annotation with more routing keys.
pub const CC: &str = "x-cc";
/// The annotation that says where and why a message was dead-lettered.
pub const DEATHS: &str = "x-opt-deaths";
const EXCHANGE: &str = "x-exchange";
const ROUTING_KEY: &str = "x-routing-key";
const RETURNS: &str = "x-delivery-count";
const STREAM_OFFSET: &str = "x-stream-offset";

/// The sections' descriptors, in the order in which a message has them.
pub mod section {
    pub const HEADER: u64 = 0x70;
    pub const DELIVERY_ANNOTATIONS: u64 = 0x71;
    pub const MESSAGE_ANNOTATIONS: u64 = 0x72;
    pub const PROPERTIES: u64 = 0x73;
    pub const APPLICATION_PROPERTIES: u64 = 0x74;
    pub const DATA: u64 = 0x75;
    pub const SEQUENCE: u64 = 0x76;
    pub const VALUE: u64 = 0x77;
    pub const FOOTER: u64 = 0x78;
}

const SECTION_NAMES: [&str; 9] = [
    "amqp:header:list",
    "amqp:delivery-annotations:map",
    "amqp:message-annotations:map",
    "amqp:properties:list",
    "amqp:application-properties:map",
    "amqp:data:binary",
    "amqp:amqp-sequence:list",
    "amqp:amqp-value:*",
    "amqp:footer:map",
];

/// Reads the descriptor that a section begins with.
#[inline(always)]
pub(super) fn section_code(input: &[u8]) -> Split<'_, u64> {
    match *input {
        [DESCRIBED, ULONG8, code @ 0x70..=0x78, ref rest @ ..] => Ok((code.into(), rest)),
        _ => long_section_code(input),
    }
}

fn long_section_code(input: &[u8]) -> Split<'_, u64> {
    let [DESCRIBED, rest @ ..] = input else { return Err(DecodeError::NoSection) };
    let (descriptor, rest) = Value::read(rest)?;
    let code = match descriptor {
        Value::ULong(code @ section::HEADER..=section::FOOTER) => Some(code),
        Value::Symbol(name) => {
            (section::HEADER..).zip(SECTION_NAMES).find_map(|(code, known)| (known.as_bytes() == name).then_some(code))
        }
        _ => None,
    };
    Ok((code.ok_or(DecodeError::NoSection)?, rest))
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Header {
    pub durable: bool,
    pub priority: Option<u8>,
    /// In milliseconds.
    pub ttl: Option<u32>,
    pub first_acquirer: bool,
    pub delivery_count: u32,
}

impl Header {
    /// Its priority, or the specification's default if it states none.
    #[inline]
    pub fn effective_priority(&self) -> u8 {
        self.priority.unwrap_or(4)
    }

    #[inline]
    fn read(list: List<'_>) -> Result<Self, DecodeError> {
        let mut items = list.iter();
        Ok(Self {
            durable: nullable("durable", items.next().unwrap_or_default(), Value::as_bool)?.unwrap_or(false),
            priority: nullable("priority", items.next().unwrap_or_default(), unsigned)?,
            ttl: nullable("ttl", items.next().unwrap_or_default(), unsigned)?,
            first_acquirer: nullable("first-acquirer", items.next().unwrap_or_default(), Value::as_bool)?
                .unwrap_or(false),
            delivery_count: nullable("delivery-count", items.next().unwrap_or_default(), unsigned)?.unwrap_or(0),
        })
    }

    /// Writes the section.
    #[inline]
    pub fn write(&self, out: &mut Writer<'_>) {
        out.composite(section::HEADER, |fields| {
            fields.put(self.durable).put(self.priority).put(self.ttl).put(self.first_acquirer).put(self.delivery_count);
        });
    }
}

fn unsigned<T: TryFrom<u64>>(value: Value<'_>) -> Option<T> {
    value.as_u64()?.try_into().ok()
}

#[inline]
fn nullable<'a, T>(
    name: &'static str,
    value: Value<'a>,
    read: impl FnOnce(Value<'a>) -> Option<T>,
) -> Result<Option<T>, DecodeError> {
    if value.is_null() { Ok(None) } else { read(value).map(Some).ok_or(DecodeError::WrongType(name)) }
}

/// Each is null if it is absent, and otherwise of whatever type its sender gave it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Properties<'a> {
    pub message_id: Value<'a>,
    pub user_id: Value<'a>,
    pub to: Value<'a>,
    pub subject: Value<'a>,
    pub reply_to: Value<'a>,
    pub correlation_id: Value<'a>,
    pub content_type: Value<'a>,
    pub content_encoding: Value<'a>,
    pub absolute_expiry_time: Value<'a>,
    pub creation_time: Value<'a>,
    pub group_id: Value<'a>,
    pub group_sequence: Value<'a>,
    pub reply_to_group_id: Value<'a>,
}

impl Properties<'_> {
    /// Writes the section.
    pub fn write(&self, out: &mut Writer<'_>) {
        out.composite(section::PROPERTIES, |fields| {
            fields.put(self.message_id).put(self.user_id).put(self.to).put(self.subject).put(self.reply_to);
            fields.put(self.correlation_id).put(self.content_type).put(self.content_encoding);
            fields.put(self.absolute_expiry_time).put(self.creation_time);
            fields.put(self.group_id).put(self.group_sequence).put(self.reply_to_group_id);
        });
    }
}

/// What one delivery adds to a message.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts {
    pub redelivered: bool,
    /// How many deliveries have failed, and how often it has come back in any way.
    pub delivery_count: u32,
    pub returns: u32,
    pub stream_offset: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Head<'a> {
    pub header: Header,
    pub annotations: Map<'a>,
    pub application_properties: Map<'a>,
    properties: List<'a>,
    /// From the start of the bare message to the end of the head.
    bare: &'a [u8],
    /// Whether it ends with the start of a data section, so that the stored body is that section's bytes.
    pub opens_data: bool,
}

impl<'a> Head<'a> {
    /// Reads a stored message's `properties`, which were checked when it was published.
    #[inline]
    pub fn stored(bytes: &'a [u8]) -> Self {
        Self::read(bytes).unwrap_or_default()
    }

    #[inline]
    pub(super) fn read(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        let (mut head, mut rest) = (Self { bare: bytes, ..Self::default() }, bytes);
        while !rest.is_empty() {
            let (code, content) = section_code(rest)?;
            if code == section::DATA {
                head.opens_data = true;
                break;
            }
            let value;
            (value, rest) = Value::read(content)?;
            let list = |name| nullable(name, value, Value::as_list).map(Option::unwrap_or_default);
            let map = |name| nullable(name, value, Value::as_map).map(Option::unwrap_or_default);
            match code {
                section::HEADER => head.header = Header::read(list("header")?)?,
                section::MESSAGE_ANNOTATIONS => head.annotations = map("message-annotations section")?,
                section::PROPERTIES => head.properties = list("properties section")?,
                section::APPLICATION_PROPERTIES => head.application_properties = map("application-properties section")?,
                _ => _ = map("delivery-annotations section")?,
            }
            if code < section::PROPERTIES {
                head.bare = rest;
            }
        }
        Ok(head)
    }

    pub fn properties(&self) -> Properties<'a> {
        let mut items = self.properties.iter();
        let mut next = || items.next().unwrap_or_default();
        Properties {
            message_id: next(),
            user_id: next(),
            to: next(),
            subject: next(),
            reply_to: next(),
            correlation_id: next(),
            content_type: next(),
            content_encoding: next(),
            absolute_expiry_time: next(),
            creation_time: next(),
            group_id: next(),
            group_sequence: next(),
            reply_to_group_id: next(),
        }
    }

    /// One field of [`Properties`], by its place there.
    #[inline]
    pub fn property(&self, index: usize) -> Value<'a> {
        self.properties.get(index)
    }

    #[inline]
    pub fn to(&self) -> Value<'a> {
        self.property(2)
    }

    #[inline]
    pub fn subject(&self) -> Value<'a> {
        self.property(3)
    }

    /// Whom the message claims to be from. A claim of any other type would reach consumers unchecked.
    #[inline]
    pub(super) fn user_id(&self) -> Result<Option<&'a [u8]>, DecodeError> {
        let claimed = nullable("user-id", self.property(1), |id| id.as_binary().or(id.as_text()))?;
        Ok(claimed.filter(|id| !id.is_empty()))
    }

    /// The head as it is stored, with the annotations that `entries` writes in place of those with the same keys, and
    /// without the annotation `removed`.
    pub fn annotated(&self, removed: Option<&str>, entries: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
        let (mut added, mut out) = (Vec::new(), Vec::new());
        Writer::new(&mut added).map(entries);
        let added = Value::read(&added).ok().and_then(|(value, _)| value.as_map()).unwrap_or_default();
        let removed = removed.map(str::as_bytes);
        self.write(&self.header, &mut out, |map| {
            let replaced = HashSet::from_iter(added.iter().filter_map(|(key, _)| key.as_text()).chain(removed));
            put_others(map, self.annotations, |key| replaced.contains(key));
            put_others(map, added, |_| false);
        });
        out
    }

    /// Appends the head of a transfer. The delivery annotations were for the broker, and are left out.
    #[inline]
    pub fn write_delivery(&self, (exchange, routing_key): (&[u8], &[u8]), facts: &Facts, out: &mut Vec<u8>) {
        let first_acquirer = self.header.first_acquirer && !facts.redelivered && facts.delivery_count == 0;
        let header = Header { first_acquirer, delivery_count: facts.delivery_count, ..self.header };
        let is_set = |key: &[u8]| {
            key == EXCHANGE.as_bytes()
                || key == ROUTING_KEY.as_bytes()
                || key == STREAM_OFFSET.as_bytes() && facts.stream_offset.is_some()
                || key == RETURNS.as_bytes() && facts.returns > 0
        };
        self.write(&header, out, |map| {
            put_others(map, self.annotations, is_set);
            // Other protocols allow any bytes here.
            map.symbol(EXCHANGE).put(&*String::from_utf8_lossy(exchange));
            map.symbol(ROUTING_KEY).put(&*String::from_utf8_lossy(routing_key));
            if facts.returns > 0 {
                map.symbol(RETURNS).put(i64::from(facts.returns));
            }
            if let Some(offset) = facts.stream_offset {
                map.symbol(STREAM_OFFSET).put(offset.cast_signed());
            }
        });
    }

    #[inline]
    fn write(&self, header: &Header, out: &mut Vec<u8>, annotations: impl FnOnce(&mut Writer<'_>)) {
        let mut writer = Writer::new(out);
        header.write(&mut writer);
        writer.described(section::MESSAGE_ANNOTATIONS).map(annotations);
        out.extend_from_slice(self.bare);
    }
}

impl<'a> Map<'a> {
    /// Those of a `modified` outcome's annotations that a consumer may set. It may not choose where a dead letter goes.
    pub fn modifications(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> + use<'a> {
        let is_free =
            |key: &&[u8]| key.starts_with(b"x-") && key.is_ascii() && ![CC, DEATHS].map(str::as_bytes).contains(key);
        self.iter().filter_map(move |(key, value)| Some((key.as_text().filter(is_free)?, value)))
    }
}

#[inline]
fn put_others(out: &mut Writer<'_>, map: Map<'_>, is_left_out: impl Fn(&[u8]) -> bool) {
    for (key, value) in map.iter().filter(|(key, _)| !key.as_text().is_some_and(&is_left_out)) {
        out.put(key).put(value);
    }
}
