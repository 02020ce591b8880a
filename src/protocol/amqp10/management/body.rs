//! Reads the map in a request.

use super::reply::{Failure, Status};
use crate::message::amqp10::{Map, Value};
use crate::message::{HeaderValue, Table};

/// A field that is null counts as absent.
pub struct Body<'a> {
    /// What RabbitMQ calls a field in its errors, such as "queue property".
    noun: &'static str,
    map: Map<'a>,
}

impl<'a> Body<'a> {
    /// Refuses any key but the `known` ones.
    pub fn new(value: Value<'a>, noun: &'static str, known: &[&str]) -> Result<Self, Failure> {
        let not_map = || Status::BadRequest.because(format_args!("the body is a {}, not a map", value.type_name()));
        let map = value.as_map().ok_or_else(not_map)?;
        let mut names = map.iter().map(|(key, _)| key.as_str().unwrap_or(key.type_name()));
        match names.find(|name| !known.contains(name)) {
            Some(name) => Err(Status::BadRequest.because(format_args!("bad {noun} '{name:.300}'"))),
            None => Ok(Self { noun, map }),
        }
    }

    fn read<T>(&self, key: &str, kind: &str, read: impl Fn(Value<'a>) -> Option<T>) -> Result<Option<T>, Failure> {
        let bad = || Status::BadRequest.because(format_args!("bad {} '{key}': expected {kind}", self.noun));
        self.map.get(key).filter(|value| !value.is_null()).map(|value| read(value).ok_or_else(bad)).transpose()
    }

    pub fn flag(&self, key: &str, default: bool) -> Result<bool, Failure> {
        Ok(self.read(key, "a boolean", Value::as_bool)?.unwrap_or(default))
    }

    pub fn text(&self, key: &str) -> Result<Option<&'a str>, Failure> {
        self.read(key, "a string", Value::as_str)
    }

    pub fn arguments(&self) -> Result<Table, Failure> {
        let argument = |(key, value): (Value<'a>, Value<'a>)| match key.as_text() {
            Some(name) if name.len() <= 255 && !matches!(value, Value::Decimal(_)) => {
                Ok((name, HeaderValue::Amqp10(value).decode()))
            }
            _ => Err(Status::BadRequest
                .because("unsupported argument: its name is a string of up to 255 bytes, and its value is no decimal")),
        };
        self.read("arguments", "a map", Value::as_map)?.unwrap_or_default().iter().map(argument).collect()
    }
}
