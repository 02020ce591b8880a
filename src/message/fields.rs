//! What the broker reads of a message and changes in it, whatever its format. It goes by AMQP 0-9-1's names.

use std::borrow::Cow;

use super::amqp10::{self, CC, Head, List, MAX_HEAD, Map, data_sections};
use super::content::Message;
use super::convert::{id_bytes, to_amqp091};
use super::format::Format;
use super::properties::Properties;
use super::table::{MAX_NESTING, RawValue, Table, Value};

/// A header, an annotation or an application property.
#[derive(Clone, Copy, Debug)]
pub enum HeaderValue<'a> {
    Amqp091(RawValue<'a>),
    Amqp10(amqp10::Value<'a>),
}

impl<'a> HeaderValue<'a> {
    pub fn as_string(self) -> Option<&'a [u8]> {
        match self {
            Self::Amqp091(value) => value.as_string(),
            Self::Amqp10(value) => value.as_text().or(value.as_binary()),
        }
    }

    pub fn decode(self) -> Value {
        match self {
            Self::Amqp091(value) => value.decode(),
            Self::Amqp10(value) => to_amqp091::field(value, MAX_NESTING).unwrap_or(Value::Void),
        }
    }
}

impl<'a> Message<'a> {
    /// In AMQP 1.0 an annotation goes before an application property of the same name.
    #[inline]
    pub fn header(&self, name: &str) -> Option<HeaderValue<'a>> {
        match self.format {
            Format::Amqp091 => {
                Properties::decode(self.properties)?.headers?.get(name.as_bytes()).map(HeaderValue::Amqp091)
            }
            Format::Amqp10 => {
                let head = Head::stored(self.properties);
                let annotation = to_amqp091::is_header(name.as_bytes()).then(|| head.annotations.get(name)).flatten();
                annotation.or_else(|| head.application_properties.get(name)).map(HeaderValue::Amqp10)
            }
        }
    }

    pub fn text_header(&self, name: &str) -> Option<&'a [u8]> {
        self.header(name)?.as_string()
    }

    pub fn message_id(&self) -> Option<Cow<'a, [u8]>> {
        match self.format {
            Format::Amqp091 => Properties::decode(self.properties)?.message_id.map(Cow::from),
            Format::Amqp10 => id_bytes(Head::stored(self.properties).property(0)),
        }
    }

    /// In seconds.
    pub fn timestamp(&self) -> Option<u64> {
        match self.format {
            Format::Amqp091 => Properties::decode(self.properties)?.timestamp,
            Format::Amqp10 => to_amqp091::timestamp(Head::stored(self.properties).properties().creation_time),
        }
    }

    /// The items of `CC` or `x-cc`, for [`Format::keys`].
    pub fn cc(&self) -> &'a [u8] {
        let items = match self.format {
            Format::Amqp091 => Properties::decode(self.properties).and_then(|all| all.headers?.get(b"CC")?.as_array()),
            Format::Amqp10 => {
                Head::stored(self.properties).annotations.get(CC).and_then(|keys| Some(keys.as_list()?.content()))
            }
        };
        items.unwrap_or_default()
    }

    /// The body as the protocols without sections have it: the bytes of its data sections, or else still encoded.
    #[inline]
    pub fn payload(&self) -> Cow<'a, [u8]> {
        let body = self.body.bytes();
        if self.format == Format::Amqp091 || Head::stored(self.properties).opens_data {
            return body.into();
        }
        let mut sections = data_sections(body);
        let Some(first) = sections.next() else { return body.into() };
        sections.fold(Cow::from(first), |mut all, next| {
            all.to_mut().extend_from_slice(next);
            all
        })
    }

    /// Whether [`Message::payload`] is still encoded.
    pub fn is_encoded(&self) -> bool {
        self.format == Format::Amqp10
            && !Head::stored(self.properties).opens_data
            && data_sections(self.body.bytes()).next().is_none()
    }

    /// Its `properties` with a number in an `x-` header or annotation.
    pub fn with_number(&self, name: &str, number: i64) -> Vec<u8> {
        let narrow = i32::try_from(number);
        match self.format {
            Format::Amqp091 => {
                self.with_headers(|headers| headers.insert(name, narrow.map_or(Value::I64(number), Value::I32)))
            }
            Format::Amqp10 => Head::stored(self.properties).annotated(None, |map| {
                map.symbol(name).put(narrow.map_or(amqp10::Value::Long(number), amqp10::Value::Int));
            }),
        }
    }

    /// Its `properties` with the annotations of a `modified` outcome, unless they would grow too large by them.
    pub fn with_annotations(&self, annotations: Map<'_>) -> Vec<u8> {
        let properties = match self.format {
            Format::Amqp091 => self.with_headers(|headers| {
                let added = annotations.modifications().filter(|(key, _)| key.len() <= 255);
                headers.merge(added.filter_map(|(key, value)| to_amqp091::annotation(key, value)).collect());
            }),
            Format::Amqp10 => Head::stored(self.properties).annotated(None, |map| {
                annotations.modifications().for_each(|(key, value)| _ = map.symbol(key).put(value));
            }),
        };
        if properties.len() > MAX_HEAD { self.properties.into() } else { properties }
    }

    fn with_headers(&self, edit: impl FnOnce(&mut Table)) -> Vec<u8> {
        Properties::decode(self.properties).unwrap_or_default().encode_with_headers(edit)
    }
}

impl Format {
    /// The routing keys among the items of a `CC`, a `BCC` or an `x-cc`.
    #[inline]
    pub fn keys(self, mut items: &[u8]) -> impl Iterator<Item = &[u8]> {
        let next = move || {
            let key;
            (key, items) = match self {
                _ if items.is_empty() => return None,
                Self::Amqp091 => {
                    RawValue::items(items).next().map(|item| (item.as_string(), &items[item.bytes().len()..]))?
                }
                Self::Amqp10 => List::split_first(items).map(|(item, rest)| (item.as_text(), rest))?,
            };
            Some(key)
        };
        std::iter::from_fn(next).flatten().filter(|key| key.len() <= 255)
    }
}
