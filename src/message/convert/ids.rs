//! Message ids and correlation ids, which have a type only in AMQP 1.0.

use std::borrow::Cow;

use crate::message::amqp10::Value;

/// An id of any of the four types, as the protocols without types have it.
pub fn id_bytes(id: Value<'_>) -> Option<Cow<'_, [u8]>> {
    match id {
        Value::Uuid(uuid) => Some(urn(uuid).into_bytes().into()),
        Value::String(bytes) | Value::Symbol(bytes) | Value::Binary(bytes) => Some(bytes.into()),
        _ => id.as_integer().map(|number| number.to_string().into_bytes().into()),
    }
}

pub(super) fn urn(uuid: &[u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(*uuid));
    format!("urn:uuid:{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}

pub(super) fn uuid(text: &[u8]) -> Option<[u8; 16]> {
    let digits = text.strip_prefix(b"urn:uuid:").filter(|digits| digits.len() == 36)?;
    let number = digits.iter().enumerate().try_fold(0_u128, |number, (index, &digit)| match index {
        8 | 13 | 18 | 23 => (digit == b'-').then_some(number),
        _ => Some(number << 4 | u128::from(char::from(digit).to_digit(16)?)),
    });
    number.map(u128::to_be_bytes)
}
