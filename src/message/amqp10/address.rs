//! The addresses that stand in a message's `reply-to`.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};

/// All but RFC 3986's unreserved characters.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub fn queue_address(name: &[u8]) -> String {
    format!("/queues/{}", percent_encode(name, ESCAPED))
}

pub fn exchange_address(exchange: &[u8], key: &[u8]) -> String {
    format!("/exchanges/{}/{}", percent_encode(exchange, ESCAPED), percent_encode(key, ESCAPED))
}

pub fn queue_of_address(address: &[u8]) -> Option<Cow<'_, [u8]>> {
    Some(percent_decode(address.strip_prefix(b"/queues/")?).into())
}

/// The routing key, if the address is one of that exchange.
pub fn key_of_address<'a>(address: &'a [u8], exchange: &[u8]) -> Option<Cow<'a, [u8]>> {
    let mut parts = address.strip_prefix(b"/exchanges/")?.splitn(2, |&byte| byte == b'/');
    let (name, key) = (parts.next()?, parts.next()?);
    percent_decode(name).eq(exchange.iter().copied()).then(|| percent_decode(key).into())
}
