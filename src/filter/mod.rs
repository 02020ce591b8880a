//! Which of a stream's messages a consumer wants.
//!
//! A filter is written in the consumer's arguments, whatever its protocol, so it reaches every node that serves the
//! stream. A message of any format is tested as an AMQP 1.0 client would receive it.

mod field;
mod operand;
mod properties;
mod sql;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use crate::message::chunk::FILTER_VALUE;
use crate::message::{Message, Table, Value};
pub use properties::{PropertyFilter, Section};
pub use sql::{Sql, SqlError};

/// The names of the arguments.
pub const VALUES: &str = "x-stream-filter";
pub const MATCH_UNFILTERED: &str = "x-stream-match-unfiltered";
pub const SQL: &str = "x-stream-sql-filter";

/// A message has to pass each of its parts.
#[derive(Debug)]
pub struct StreamFilter {
    values: Option<HashSet<Vec<u8>>>,
    /// Whether a message without a filter value passes the `values`.
    match_unfiltered: bool,
    properties: Vec<PropertyFilter>,
    sql: Option<Sql>,
}

#[derive(Debug)]
pub struct BadArgument {
    pub key: &'static str,
    pub why: String,
}

impl StreamFilter {
    /// `None` if a consumer with these arguments wants every message.
    pub fn new(arguments: &Table) -> Result<Option<Self>, BadArgument> {
        let sql =
            |value: &Value| Sql::parse(value.as_str().ok_or("expected a string")?).map_err(|error| error.to_string());
        let mut filter = Self {
            values: read(arguments, VALUES, values)?,
            match_unfiltered: read(arguments, MATCH_UNFILTERED, flag)?.unwrap_or(false),
            properties: Vec::new(),
            sql: read(arguments, SQL, sql)?,
        };
        for section in Section::ALL {
            let decode = |value: &Value| match value {
                Value::Bytes(encoded) => PropertyFilter::decode(section, encoded),
                _ => Err("expected a byte array with an AMQP 1.0 map".into()),
            };
            filter.properties.extend(read(arguments, section.argument(), decode)?);
        }
        Ok((filter.values.is_some() || filter.has_expression()).then_some(filter))
    }

    fn has_expression(&self) -> bool {
        self.sql.is_some() || !self.properties.is_empty()
    }

    /// About how many times a test may read each byte of a message's properties.
    pub fn weight(&self) -> usize {
        1 + self.properties.iter().map(PropertyFilter::weight).sum::<usize>() + self.sql.as_ref().map_or(0, Sql::weight)
    }

    /// RabbitMQ does not tell a missing filter value from an empty one.
    pub fn passes(&self, value: &[u8]) -> bool {
        self.values.as_ref().is_none_or(|values| value.is_empty() && self.match_unfiltered || values.contains(value))
    }

    /// `now` is in milliseconds since 1970. `scratch` is for a message that has to be converted.
    pub fn matches(&self, message: &Message<'_>, now: u64, scratch: &mut Vec<u8>) -> bool {
        if self.values.is_some() && !self.passes(message.text_header(FILTER_VALUE).unwrap_or_default()) {
            return false;
        } else if !self.has_expression() {
            return true;
        }
        let head = message.head(scratch);
        self.properties.iter().all(|filter| filter.matches(&head))
            && self.sql.as_ref().is_none_or(|sql| sql.matches(&head, now))
    }
}

/// Clients write an option that is not set as void.
fn read<T>(
    arguments: &Table,
    key: &'static str,
    parse: impl FnOnce(&Value) -> Result<T, String>,
) -> Result<Option<T>, BadArgument> {
    let value = arguments.get(key).filter(|value| **value != Value::Void);
    value.map(parse).transpose().map_err(|why| BadArgument { key, why })
}

fn values(value: &Value) -> Result<HashSet<Vec<u8>>, String> {
    let one = |value: &Value| match value {
        Value::String(text) | Value::Bytes(text) => Ok(text.clone()),
        other => Err(format!("expected a string or an array of strings, not a {}", other.type_name())),
    };
    let all = if let Value::Array(all) = value { all } else { std::slice::from_ref(value) };
    if all.is_empty() { Err("expected at least one value".into()) } else { all.iter().map(one).collect() }
}

fn flag(value: &Value) -> Result<bool, String> {
    if let Value::Bool(flag) = value { Ok(*flag) } else { Err(format!("expected a bool, not a {}", value.type_name())) }
}
