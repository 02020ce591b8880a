//! Property filters: a map of fields, all of which have to match.

use super::field::Field;
use super::operand::{Literal, Operand};
use crate::message::amqp10::{Head, Value};

const MAX_FIELDS: usize = 16;

/// The part of a message whose fields a filter names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Section {
    Properties,
    ApplicationProperties,
}

impl Section {
    pub const ALL: [Self; 2] = [Self::Properties, Self::ApplicationProperties];

    /// The consumer's argument that holds the encoded map.
    pub fn argument(self) -> &'static str {
        match self {
            Self::Properties => "x-stream-properties-filter",
            Self::ApplicationProperties => "x-stream-application-properties-filter",
        }
    }

    fn field(self, key: Value<'_>, wanted: Value<'_>) -> Result<Field, String> {
        match (self, key) {
            (Self::ApplicationProperties, Value::String(name)) => Ok(Field::ApplicationProperty(name.into())),
            (Self::ApplicationProperties, _) => Err(format!("a key is a {}, not a string", key.type_name())),
            (Self::Properties, Value::Symbol(name)) => {
                let name = String::from_utf8_lossy(name);
                let field = Field::property(&name).ok_or_else(|| format!("there is no property '{name}'"))?;
                if is_of_type(&name, wanted) { Ok(field) } else { Err(format!("{name} is no {}", wanted.type_name())) }
            }
            (Self::Properties, _) => Err(format!("a key is a {}, not a symbol", key.type_name())),
        }
    }
}

fn is_of_type(property: &str, value: Value<'_>) -> bool {
    match property {
        "message-id" | "correlation-id" => {
            matches!(value, Value::ULong(_) | Value::Uuid(_) | Value::Binary(_) | Value::String(_))
        }
        "user-id" => matches!(value, Value::Binary(_)),
        "content-type" | "content-encoding" => matches!(value, Value::Symbol(_)),
        "absolute-expiry-time" | "creation-time" => matches!(value, Value::Timestamp(_)),
        "group-sequence" => matches!(value, Value::UInt(_)),
        _ => matches!(value, Value::String(_)),
    }
}

#[derive(Debug)]
enum Condition {
    Present,
    Equal(Literal),
    Prefix(Box<[u8]>),
    Suffix(Box<[u8]>),
}

impl Condition {
    fn new(wanted: Value<'_>) -> Result<Self, String> {
        Ok(match wanted {
            Value::Null => Self::Present,
            Value::String([b'&', b'p', b':', prefix @ ..]) => Self::Prefix(prefix.into()),
            Value::String([b'&', b's', b':', suffix @ ..]) => Self::Suffix(suffix.into()),
            Value::String([b'&', text @ ..]) if text.starts_with(b"&") => Self::Equal(Operand::Bytes(text.into())),
            Value::String([b'&', ..]) => return Err("a string starts with &, but not with &p:, &s: or &&".into()),
            _ => Self::Equal(wanted.into()),
        })
    }

    fn is_met_by(&self, found: Value<'_>) -> bool {
        match (self, Operand::<&[u8]>::from(found)) {
            (Self::Present, _) => true,
            (Self::Equal(wanted), found) => wanted.borrowed().equals(found),
            (Self::Prefix(prefix), Operand::Bytes(bytes)) => bytes.starts_with(prefix),
            (Self::Suffix(suffix), Operand::Bytes(bytes)) => bytes.ends_with(suffix),
            (Self::Prefix(_) | Self::Suffix(_), _) => false,
        }
    }
}

#[derive(Debug)]
pub struct PropertyFilter(Vec<(Field, Condition)>);

impl PropertyFilter {
    /// From an encoded map.
    pub fn decode(section: Section, encoded: &[u8]) -> Result<Self, String> {
        let (value, _) = Value::decode(encoded).map_err(|error| error.to_string())?;
        let map = value.as_map().ok_or_else(|| format!("expected a map, not a {}", value.type_name()))?;
        if !(1..=MAX_FIELDS).contains(&map.len()) {
            return Err(format!("expected 1 to {MAX_FIELDS} fields, not {}", map.len()));
        }
        let conditions = map.iter().map(|(key, wanted)| Ok((section.field(key, wanted)?, Condition::new(wanted)?)));
        conditions.collect::<Result<_, String>>().map(Self)
    }

    pub(super) fn weight(&self) -> usize {
        self.0.len()
    }

    pub(super) fn matches(&self, head: &Head<'_>) -> bool {
        self.0.iter().all(|(field, condition)| field.find(head).is_some_and(|found| condition.is_met_by(found)))
    }
}
