//! A published message, with the properties that the broker acts on read out of it.

use crate::exception::{Exception, ReplyCode};
use crate::message::amqp10::{self, Sections};
use crate::message::{Body, Format, Message, Properties, RawTable, RawValue};
use crate::queue::MAX_TTL;

#[derive(Clone, Copy, Debug)]
pub struct Envelope<'a> {
    pub message: Message<'a>,
    /// Empty for AMQP 1.0, whose headers are converted only for an exchange that reads them.
    pub headers: RawTable<'a>,
    /// The items of the `CC` header or the `x-cc` annotation.
    pub(super) cc: &'a [u8],
    pub user_id: Option<&'a [u8]>,
    /// The one that it came on, for a trace.
    pub channel: u16,
}

impl<'a> Envelope<'a> {
    /// `properties` is `encoded`, decoded. If they have to change, the new form is kept in `rewritten`.
    #[inline]
    pub fn new(
        (exchange, routing_key): (&'a [u8], &'a [u8]),
        (encoded, properties): (&'a [u8], &Properties<'a>),
        body: Body<'a>,
        rewritten: &'a mut Vec<u8>,
    ) -> Result<Self, Exception> {
        let message = Message {
            exchange,
            routing_key,
            properties: encoded,
            body,
            persistent: properties.delivery_mode == Some(2),
            priority: properties.priority.unwrap_or(0),
            ttl: properties.expiration.map(ttl).transpose()?,
            ..Message::default()
        };
        let headers = properties.headers.unwrap_or_default();
        let mut envelope = Self { message, headers, cc: &[], user_id: properties.user_id, channel: 0 };
        let (mut has_cc, mut has_bcc) = (false, false);
        for (name, value) in headers.iter() {
            match name {
                // The first of two, as when it is routed again: the keys that are checked must be those that are used.
                b"CC" if !has_cc => (envelope.cc, has_cc) = (keys("CC", value)?, true),
                b"BCC" => (envelope.message.bcc, has_bcc) = (keys("BCC", value)?, true),
                _ => {}
            }
        }
        if has_bcc {
            *rewritten = properties.encode_with_headers(|headers| _ = headers.remove("BCC"));
            envelope.message.properties = rewritten;
        }
        Ok(envelope)
    }

    #[inline]
    pub fn amqp10((exchange, routing_key): (&'a [u8], &'a [u8]), sections: &Sections<'a>) -> Result<Self, Exception> {
        if exchange.len().max(routing_key.len()) > 255 {
            return Err(
                ReplyCode::PreconditionFailed.because("an exchange's name or a routing key has at most 255 bytes")
            );
        }
        let header = sections.head.header;
        let message = Message {
            format: Format::Amqp10,
            exchange,
            routing_key,
            properties: sections.stored_head,
            body: Body::Borrowed(sections.stored_body),
            persistent: header.durable,
            priority: header.effective_priority(),
            ttl: header.ttl.map(u64::from),
            ..Message::default()
        };
        let cc = sections.head.annotations.get(amqp10::CC).map(annotated_keys).transpose()?.unwrap_or_default();
        Ok(Self { message, headers: RawTable::default(), cc, user_id: sections.user_id, channel: 0 })
    }

    /// For a message that the broker has made, or has accepted before.
    pub fn stored(message: Message<'a>) -> Self {
        if message.format == Format::Amqp10 {
            return Self { message, headers: RawTable::default(), cc: message.cc(), user_id: None, channel: 0 };
        }
        let headers = Properties::decode(message.properties).and_then(|all| all.headers).unwrap_or_default();
        let cc = headers.get(b"CC").and_then(RawValue::as_array).unwrap_or_default();
        Self { message, headers, cc, user_id: None, channel: 0 }
    }

    pub(super) fn has_one_key(&self) -> bool {
        self.cc.is_empty() && self.message.bcc.is_empty()
    }

    pub fn routing_keys(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let more = self.message.format.keys(self.cc).chain(Format::Amqp091.keys(self.message.bcc));
        [self.message.routing_key].into_iter().chain(more)
    }
}

fn keys<'a>(header: &str, value: RawValue<'a>) -> Result<&'a [u8], Exception> {
    value.as_array().ok_or_else(|| {
        let kind = value.decode().type_name();
        ReplyCode::PreconditionFailed
            .because(format_args!("invalid message: {{unacceptable_type_in_header,\"{header}\",{kind}}}"))
    })
}

fn annotated_keys(value: amqp10::Value<'_>) -> Result<&[u8], Exception> {
    let keys = value.as_list().filter(|list| list.iter().all(|key| matches!(key, amqp10::Value::String(_))));
    let refusal =
        || ReplyCode::PreconditionFailed.because("bad value for 'x-cc' message-annotation: not a list of strings");
    Ok(keys.ok_or_else(refusal)?.content())
}

fn ttl(expiration: &[u8]) -> Result<u64, Exception> {
    let text = String::from_utf8_lossy(expiration);
    let sign = usize::from(text.starts_with(['+', '-']));
    let (number, rest) = text.split_at(sign + text[sign..].bytes().take_while(u8::is_ascii_digit).count());
    let why = match number.parse::<i64>() {
        _ if number.len() == sign => "no_integer".into(),
        _ if !rest.is_empty() => format!("{{leftover_string,\"{rest}\"}}"),
        Ok(ttl @ 0..=MAX_TTL) => return Ok(ttl as u64),
        _ if number.starts_with('-') => format!("{{value_negative,{number}}}"),
        _ => format!("{{value_too_large,{number}}}"),
    };
    Err(ReplyCode::PreconditionFailed.because(format_args!("invalid expiration '{text}': {why}")))
}
