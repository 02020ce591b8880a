//! A message as it reached the client.

use lapin::BasicProperties;
use serde_json::Value;

use super::to_json;

#[derive(Debug, Default)]
pub struct Delivery {
    pub consumer: String,
    pub tag: u64,
    pub redelivered: bool,
    pub exchange: String,
    pub key: String,
    pub properties: BasicProperties,
    pub body: Vec<u8>,
}

impl Delivery {
    pub fn headers(&self) -> Value {
        self.properties.headers().as_ref().map_or(Value::Null, to_json)
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

/// The bodies in order, with a star on each that was redelivered: `"a* b c"`.
pub fn summary(deliveries: &[Delivery]) -> String {
    let word = |delivery: &Delivery| format!("{}{}", delivery.text(), if delivery.redelivered { "*" } else { "" });
    deliveries.iter().map(word).collect::<Vec<_>>().join(" ")
}
