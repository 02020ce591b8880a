//! What a shovel sets in a message of AMQP 1.0.

use std::collections::BTreeMap;

use super::keys::Keys;
use crate::message::Table;
use crate::message::amqp10::{Head, Properties, Value, Writer, section};
use crate::ops::json::pairs_as_object;

type Texts = BTreeMap<String, String>;

#[derive(Default)]
pub struct SetSections {
    pub annotations: Texts,
    properties: Texts,
    application_properties: Texts,
}

/// Returns false if there is no such property, or it is no text.
fn set<'a>(properties: &mut Properties<'a>, name: &str, text: &'a str) -> bool {
    let text = text.as_bytes();
    match name {
        "message_id" => properties.message_id = Value::String(text),
        "user_id" => properties.user_id = Value::Binary(text),
        "to" => properties.to = Value::String(text),
        "subject" => properties.subject = Value::String(text),
        "reply_to" => properties.reply_to = Value::String(text),
        "correlation_id" => properties.correlation_id = Value::String(text),
        "content_type" => properties.content_type = Value::Symbol(text),
        "content_encoding" => properties.content_encoding = Value::Symbol(text),
        "group_id" => properties.group_id = Value::String(text),
        "reply_to_group_id" => properties.reply_to_group_id = Value::String(text),
        _ => return false,
    }
    true
}

/// `head` with these headers as annotations, and without the annotation `removed`.
pub fn with_headers(head: &Head<'_>, headers: &Table, removed: Option<&str>) -> Vec<u8> {
    let mut encoded = Vec::new();
    headers.write_amqp10(&mut Writer::new(&mut encoded));
    let added = Value::decode(&encoded).ok().and_then(|(value, _)| value.as_map()).unwrap_or_default();
    head.annotated(removed, |map| {
        added.iter().for_each(|(key, value)| _ = map.symbol(key.as_text().unwrap_or_default()).put(value));
    })
}

/// `head` without its `user-id`, for a body of that size. `None` if it has none.
pub fn without_user_id(head: &[u8], body_size: usize) -> Option<Vec<u8>> {
    let (head, mut encoded) = (Head::stored(head), Vec::new());
    let properties = Some(head.properties()).filter(|properties| !properties.user_id.is_null())?;
    let mut out = Writer::new(&mut encoded);
    head.header.write(&mut out);
    out.described(section::MESSAGE_ANNOTATIONS).put(Value::Map(head.annotations));
    Properties { user_id: Value::Null, ..properties }.write(&mut out);
    if !head.application_properties.is_empty() {
        out.described(section::APPLICATION_PROPERTIES).put(Value::Map(head.application_properties));
    }
    if head.opens_data {
        out.described(section::DATA).binary_start(body_size);
    }
    Some(encoded)
}

impl SetSections {
    pub fn read(keys: &mut Keys) -> Result<Self, String> {
        let [annotations, properties, application_properties] =
            ["dest-message-annotations", "dest-properties", "dest-application-properties"].map(|key| {
                let texts =
                    keys.read(key, "an object of strings", |value| serde_json::from_value(pairs_as_object(value)).ok());
                texts.map(Option::<Texts>::unwrap_or_default)
            });
        let read = Self {
            annotations: annotations?,
            properties: properties?,
            application_properties: application_properties?,
        };
        match read.properties.keys().find(|name| !set(&mut Properties::default(), name, "")) {
            Some(name) => Err(format!("dest-properties: the key '{name}' is not supported")),
            None => Ok(read),
        }
    }

    /// `head` with these properties, for a body of that size. `None` if its bare part stays as it is.
    pub fn with_properties(&self, head: &[u8], body_size: usize) -> Option<Vec<u8>> {
        if self.properties.is_empty() && self.application_properties.is_empty() {
            return None;
        }
        let (head, mut encoded) = (Head::stored(head), Vec::new());
        let (mut properties, mut out) = (head.properties(), Writer::new(&mut encoded));
        self.properties.iter().for_each(|(name, text)| _ = set(&mut properties, name, text));
        head.header.write(&mut out);
        out.described(section::MESSAGE_ANNOTATIONS).put(Value::Map(head.annotations));
        properties.write(&mut out);
        let is_set = |key: Value<'_>| key.as_str().is_some_and(|key| self.application_properties.contains_key(key));
        out.described(section::APPLICATION_PROPERTIES).map(|map| {
            head.application_properties
                .iter()
                .filter(|&(key, _)| !is_set(key))
                .for_each(|(key, value)| _ = map.put(key).put(value));
            self.application_properties.iter().for_each(|(key, text)| _ = map.string(key).string(text));
        });
        if head.opens_data {
            out.described(section::DATA).binary_start(body_size);
        }
        Some(encoded)
    }
}
