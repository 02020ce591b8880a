//! What a request's message says.

use crate::message::amqp10::{DecodeError, Value, section};

/// Each is null if it is absent.
#[derive(Default)]
pub struct Request<'a> {
    pub id: Value<'a>,
    pub method: Value<'a>,
    pub target: Value<'a>,
    pub reply_to: Value<'a>,
    pub body: Value<'a>,
}

impl<'a> Request<'a> {
    /// Takes the sections in any order, since RabbitMQ's Python client sends a null body in place of the header.
    pub fn decode(mut message: &'a [u8]) -> Result<Self, DecodeError> {
        let mut request = Self::default();
        while !message.is_empty() {
            let next;
            (next, message) = Value::decode(message)?;
            let next = next.as_described().ok_or(DecodeError::WrongType("section"))?;
            if next.is(section::VALUE, "amqp:amqp-value:*") {
                request.body = next.value();
            } else if next.is(section::PROPERTIES, "amqp:properties:list") {
                let properties = next.value().as_list().ok_or(DecodeError::WrongType("properties"))?;
                [request.id, _, request.target, request.method, request.reply_to] = properties.fields();
            }
        }
        Ok(request)
    }
}
