//! Reads the keys of a shovel's or an upstream's definition. No error quotes a value, since URIs hold passwords.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::uri::Uri;
use crate::message::{Table, json};
use crate::ops::json::pairs_as_object;

/// The keys that have not been read yet.
pub struct Keys(pub Map<String, Value>);

impl Keys {
    pub fn read<T>(&mut self, key: &str, kind: &str, read: impl Fn(Value) -> Option<T>) -> Result<Option<T>, String> {
        let value = self.0.shift_remove(key).filter(|value| !value.is_null());
        value.map(|value| read(value).ok_or_else(|| format!("{key} must be {kind}"))).transpose()
    }

    pub fn take<T: DeserializeOwned>(&mut self, key: &str, kind: &str) -> Result<Option<T>, String> {
        self.read(key, kind, |value| serde_json::from_value(value).ok())
    }

    pub fn flag(&mut self, key: &str) -> Result<bool, String> {
        Ok(self.take(key, "true or false")?.unwrap_or(false))
    }

    pub fn name(&mut self, key: &str) -> Result<Option<String>, String> {
        self.read(key, "a string of at most 255 bytes", |value| {
            value.as_str().filter(|name| name.len() <= 255).map(Into::into)
        })
    }

    pub fn object(&mut self, key: &str) -> Result<Option<Map<String, Value>>, String> {
        self.read(key, "an object", |value| serde_json::from_value(pairs_as_object(value)).ok())
    }

    pub fn table(&mut self, key: &str) -> Result<Table, String> {
        let fields = self.object(key)?.unwrap_or_default();
        json::from_json(&fields).map_err(|why| format!("{key}: {why}"))
    }

    pub fn finish(&self) -> Result<(), String> {
        self.0.keys().next().map_or(Ok(()), |key| Err(format!("the key '{key}' is not supported")))
    }

    /// One or more.
    pub fn uris(&mut self, key: &str, parse: fn(&str) -> Result<Uri, String>) -> Result<Vec<Uri>, String> {
        let texts = self.read(key, "a URI or a list of them", |value| match value {
            Value::String(text) => Some(vec![text]),
            list => serde_json::from_value(list).ok().filter(|texts: &Vec<String>| !texts.is_empty()),
        })?;
        let texts = texts.ok_or_else(|| format!("{key} is missing"))?;
        texts.iter().map(|text| parse(text).map_err(|why| format!("{key} is invalid: {why}"))).collect()
    }
}
