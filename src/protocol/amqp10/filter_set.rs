//! A source's filter set, which becomes its consumer's arguments.
//!
//! A filter that cannot be applied is left out of the reply's set. That is how the specification tells the client.

use serde_json::json;

use super::properties::OwnMap;
use crate::broker::QueueType;
use crate::client::FilterRecord;
use crate::exception::{Exception, ReplyCode};
use crate::filter::{self, PropertyFilter, Section, Sql, SqlError};
use crate::message::amqp10::{Map, Value, Writer};
use crate::message::{self, HeaderValue, Table};
use crate::text::Printable;

const OFFSET: &str = "x-stream-offset";

pub struct InForce {
    pub arguments: Table,
    /// For the source in the reply.
    pub set: OwnMap,
    pub listed: Vec<FilterRecord>,
}

/// One entry of a filter set.
struct Filter<'a> {
    name: Value<'a>,
    descriptor: Value<'a>,
    value: Value<'a>,
}

enum Refusal {
    LeftOut(String),
    /// It refuses the link.
    TooLarge(SqlError),
}

impl<T: Into<String>> From<T> for Refusal {
    fn from(why: T) -> Self {
        Self::LeftOut(why.into())
    }
}

pub fn negotiate(set: Map<'_>, kind: QueueType) -> Result<InForce, Exception> {
    let (mut arguments, mut kept, mut first_refusal) = (Table::default(), Vec::new(), None);
    // Of two that exclude each other, RabbitMQ keeps the later.
    for filter in Vec::from_iter(set.iter().map(Filter::new)).into_iter().rev() {
        match filter.argument(kind, &arguments) {
            Ok((key, value)) => {
                arguments.insert(key, value);
                kept.insert(0, filter);
            }
            Err(Refusal::LeftOut(why)) => first_refusal = Some((filter.name(), why)),
            Err(Refusal::TooLarge(error)) => return Err(ReplyCode::PreconditionFailed.because(error)),
        }
    }
    if let Some((name, why)) = first_refusal {
        tracing::warn!("{}", Printable(format_args!("a link's filter '{name:.100}' is not in force: {why:.300}")));
    }
    let set = OwnMap::new(|map| {
        kept.iter().for_each(|filter| _ = map.put(filter.name).described_by(filter.descriptor).put(filter.value));
    });
    Ok(InForce { arguments, set, listed: kept.iter().map(Filter::record).collect() })
}

impl<'a> Filter<'a> {
    /// Older clients leave the descriptor out, and give it as the name.
    fn new((name, value): (Value<'a>, Value<'a>)) -> Self {
        match value.as_described() {
            Some(described) => Self { name, descriptor: described.descriptor(), value: described.value() },
            None => Self { name, descriptor: name, value },
        }
    }

    fn name(&self) -> &'a str {
        self.name.as_str().unwrap_or_default()
    }

    /// The consumer's argument that says the same, if it can have that beside the `others`.
    fn argument(&self, kind: QueueType, others: &Table) -> Result<(&'static str, message::Value), Refusal> {
        if kind != QueueType::Stream {
            return Err("only a stream has filters".into());
        }
        let has = |key| others.get(key).is_some();
        let (key, value) = match (self.descriptor.as_str(), self.descriptor.as_u64()) {
            (Some("rabbitmq:stream-offset-spec"), _) => (OFFSET, offset(self.value)?),
            (Some("rabbitmq:stream-filter"), _) => (filter::VALUES, values(self.value)?),
            (Some("rabbitmq:stream-match-unfiltered"), _) => {
                (filter::MATCH_UNFILTERED, message::Value::Bool(self.value.as_bool().ok_or("expected a boolean")?))
            }
            (Some("amqp:sql-filter"), _) | (_, Some(0x120)) => {
                let sql = self.sql()?;
                if Section::ALL.iter().any(|section| has(section.argument())) {
                    return Err("a link with a property filter has no SQL filter".into());
                }
                (filter::SQL, sql)
            }
            (Some("amqp:properties-filter"), _) | (_, Some(0x173)) => self.properties(Section::Properties, others)?,
            (Some("amqp:application-properties-filter"), _) | (_, Some(0x174)) => {
                self.properties(Section::ApplicationProperties, others)?
            }
            _ => return Err("its type is unknown".into()),
        };
        if has(key) { Err("the link has another of its type".into()) } else { Ok((key, value)) }
    }

    fn sql(&self) -> Result<message::Value, Refusal> {
        let text = self.value.as_str().ok_or("expected a string")?;
        match Sql::parse(text) {
            Err(error @ (SqlError::TooLong | SqlError::TooManyTokens)) => Err(Refusal::TooLarge(error)),
            Err(error @ SqlError::Invalid(_)) => Err(error.to_string().into()),
            Ok(_) if self.name() != "sql-filter" => Err("an SQL filter must be named sql-filter".into()),
            Ok(_) => Ok(text.into()),
        }
    }

    fn properties(&self, section: Section, others: &Table) -> Result<(&'static str, message::Value), Refusal> {
        if others.get(filter::SQL).is_some() {
            return Err("a link with an SQL filter has no property filter".into());
        }
        let mut encoded = Vec::new();
        Writer::new(&mut encoded).put(self.value);
        PropertyFilter::decode(section, &encoded)?;
        Ok((section.argument(), message::Value::Bytes(encoded)))
    }

    fn record(&self) -> FilterRecord {
        FilterRecord { name: self.name().into(), descriptor: to_json(self.descriptor), value: to_json(self.value) }
    }
}

/// A string is checked when the consumer starts, and refuses the link.
fn offset(value: Value<'_>) -> Result<message::Value, &'static str> {
    match (value, value.as_text(), value.as_integer()) {
        (Value::Timestamp(millis), ..) => Ok(message::Value::Timestamp(u64::try_from(millis).unwrap_or(0) / 1000)),
        (_, Some(text), _) => Ok(message::Value::String(text.into())),
        (.., Some(offset @ 0..)) => Ok(message::Value::I64(offset.try_into().unwrap_or(i64::MAX))),
        _ => Err("expected a string, a timestamp or an offset of 0 or more"),
    }
}

/// What is no string in a list could match no message.
fn values(value: Value<'_>) -> Result<message::Value, &'static str> {
    let texts =
        Vec::from_iter(value.multiple().filter_map(Value::as_text).map(|text| message::Value::String(text.into())));
    if texts.is_empty() { Err("expected a string or a list of strings") } else { Ok(message::Value::Array(texts)) }
}

/// In the form that RabbitMQ lists.
fn to_json(value: Value<'_>) -> serde_json::Value {
    match value {
        Value::Map(map) => {
            map.iter().map(|(key, value)| json!({"key": to_json(key), "value": to_json(value)})).collect()
        }
        Value::Timestamp(millis) => millis.into(),
        other => message::json::field(&HeaderValue::Amqp10(other).decode()),
    }
}
