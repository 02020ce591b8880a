//! What MQTT 5 allows and rmqtt-codec refuses. The library gets a copy of the packet that it accepts.

use std::num::NonZeroU32;

use super::{CONNECT_FLAGS, binary, length, property};

const CLEAN_START: u8 = 0x02;
const HAS_WILL: u8 = 0x04;
/// Where a CONNECT has its properties, after its flags and its keep-alive.
const CONNECT_PROPERTIES: usize = CONNECT_FLAGS + 3;

/// The seconds of a Message Expiry Interval that the library has read. It cannot hold 0, so it was given one more.
pub fn expiry_seconds(read: NonZeroU32) -> u32 {
    read.get() - 1
}

/// A list of properties without its size, and what follows it.
fn split_properties(input: &[u8]) -> Option<(&[u8], &[u8])> {
    length(input).ok()?.and_then(|(size, rest)| rest.split_at_checked(size))
}

/// Adds one to the Message Expiry Interval among the properties of a PUBLISH or a will. `None` if it finds none.
pub fn raise_expiry(properties: &mut [u8]) -> Option<()> {
    let mut rest = &*properties;
    let start = loop {
        let (&id, value) = rest.split_first()?;
        rest = match id {
            property::MESSAGE_EXPIRY => break properties.len() - value.len(),
            property::UTF8_PAYLOAD => value.get(1..)?,
            property::TOPIC_ALIAS => value.get(2..)?,
            property::WILL_DELAY => value.get(4..)?,
            property::SUBSCRIPTION_ID => length(value).ok()??.1,
            property::CONTENT_TYPE | property::RESPONSE_TOPIC | property::CORRELATION_DATA => binary(value)?.1,
            property::USER => binary(binary(value)?.1)?.1,
            _ => return None,
        };
    };
    let seconds = properties[start..].first_chunk_mut()?;
    *seconds = u32::from_be_bytes(*seconds).saturating_add(1).to_be_bytes();
    Some(())
}

/// Adapts the body of a CONNECT. It stops at anything malformed, which the library then reports.
pub fn adapt_connect(body: &mut [u8]) -> Option<()> {
    let (_, rest) = split_properties(body.get(CONNECT_PROPERTIES..)?)?;
    let (client_id, rest) = binary(rest)?;
    let (is_unnamed, will_start) = (client_id.is_empty(), body.len() - rest.len());
    // The id that the broker assigns has no session to resume.
    if is_unnamed {
        body[CONNECT_FLAGS] |= CLEAN_START;
    }
    if body[CONNECT_FLAGS] & HAS_WILL == 0 {
        return Some(());
    }
    let (properties, rest) = split_properties(&body[will_start..])?;
    let end = body.len() - rest.len();
    let start = end - properties.len();
    raise_expiry(&mut body[start..end])
}
