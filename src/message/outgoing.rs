//! A stored message in the format that its reader wants. Only one of the other format is converted.

use std::borrow::Cow;

use bytes::Bytes;

use super::amqp10::{Facts, Head, Header};
use super::content::{Body, Message};
use super::convert::{id_bytes, to_amqp10, to_amqp091};
use super::format::Format;
use super::properties::Properties;
use super::table::Value;

/// Holds the parts of a message that a conversion has made.
#[derive(Default)]
pub struct Converted {
    properties: Vec<u8>,
    body: Option<Bytes>,
}

impl<'a> Message<'a> {
    /// `added` is a header that its queue gives it.
    #[inline(always)]
    pub fn to_amqp091<'b>(self, added: Option<(&str, i64)>, converted: &'b mut Converted) -> Message<'b>
    where
        'a: 'b,
    {
        if self.format == Format::Amqp091 && added.is_none() { self } else { converted.amqp091(self, added) }
    }

    /// The properties of AMQP 0-9-1 by which an AMQP 1.0 message is routed. An id of any type counts as one.
    pub fn routing_properties(&self) -> Vec<u8> {
        let head = Head::stored(self.properties);
        let (own, encoded) = (head.properties(), to_amqp091::properties(self, &head, self.is_encoded()));
        let [message_id, correlation_id] = [own.message_id, own.correlation_id].map(id_bytes);
        let (message_id, correlation_id) = (message_id.as_deref(), correlation_id.as_deref());
        Properties { message_id, correlation_id, ..Properties::decode(&encoded).unwrap_or_default() }.encode()
    }

    /// Its head in AMQP 1.0, as a first delivery has it but for the annotations that a delivery adds. Only a message of
    /// AMQP 0-9-1 uses `scratch`.
    #[inline]
    pub fn head<'b>(&self, scratch: &'b mut Vec<u8>) -> Head<'b>
    where
        'a: 'b,
    {
        let mut head = match self.format {
            Format::Amqp10 => Head::stored(self.properties),
            Format::Amqp091 => {
                scratch.clear();
                to_amqp10::write_head(self, scratch);
                Head::stored(scratch)
            }
        };
        head.header = Header {
            durable: self.persistent,
            priority: head.header.priority,
            ttl: self.ttl.map(|ttl| ttl.try_into().unwrap_or(u32::MAX)),
            first_acquirer: self.deaths == 0,
            delivery_count: 0,
        };
        head
    }

    /// Appends the start of a transfer's payload, and returns the rest of it.
    #[inline]
    pub fn write_amqp10(&self, facts: &Facts, out: &mut Vec<u8>) -> Body<'a> {
        self.head(&mut Vec::new()).write_delivery((self.exchange, self.routing_key), facts, out);
        self.body
    }
}

impl Converted {
    fn amqp091<'a>(&'a mut self, mut message: Message<'a>, added: Option<(&str, i64)>) -> Message<'a> {
        let with_header = |encoded: &[u8], (name, number): (&str, i64)| {
            let properties = Properties::decode(encoded).unwrap_or_default();
            properties.encode_with_headers(|headers| headers.insert(name, Value::I64(number)))
        };
        if message.format == Format::Amqp091 {
            self.properties =
                added.map_or_else(|| message.properties.into(), |added| with_header(message.properties, added));
            return Message { properties: &self.properties, ..message };
        }
        self.properties = to_amqp091::properties(&message, &Head::stored(message.properties), message.is_encoded());
        if let Some(added) = added {
            self.properties = with_header(&self.properties, added);
        }
        message.body = match (message.payload(), message.body) {
            (Cow::Borrowed(part), Body::Borrowed(_)) => Body::Borrowed(part),
            (Cow::Borrowed(part), Body::Shared(whole)) => Body::Shared(self.body.insert(whole.slice_ref(part))),
            (Cow::Owned(joined), _) => Body::Shared(self.body.insert(joined.into())),
        };
        Message { format: Format::Amqp091, properties: &self.properties, ..message }
    }
}
